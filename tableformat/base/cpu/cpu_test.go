package cpu

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRaiseGOMAXPROCSIsIdempotent(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	RaiseGOMAXPROCS()
	RaiseGOMAXPROCS()
	assert.Equal(t, Count+2, runtime.GOMAXPROCS(0))
}
