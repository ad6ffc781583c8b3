package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMemoryLimitScalesWithLiveHeap(t *testing.T) {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		t.Skip("the collector is tuned by the environment")
	}
	getLimitAfterGC := func() int64 {
		runtime.GC()
		return debug.SetMemoryLimit(-1)
	}
	live := make([]byte, minMemoryLimit)
	require.Eventually(t, func() bool { return getLimitAfterGC() >= minMemoryLimit*3/2 }, time.Minute, time.Millisecond)
	runtime.KeepAlive(live)
	require.Eventually(t, func() bool { return getLimitAfterGC() == minMemoryLimit }, time.Minute, time.Millisecond)
}
