package caller

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"icefs/fusefs/procfs"
)

func TestGetProcessReadsThreadUnlessOverridden(t *testing.T) {
	assert.False(t, GetProcess(t.Context()).Exists())
	thread := procfs.Thread(os.Getpid())
	ctx := WithThread(t.Context(), thread)
	assert.Equal(t, thread, GetProcess(ctx).PID)

	ctx = WithProcess(ctx, procfs.Process{PID: 7})
	assert.Equal(t, procfs.Process{PID: 7}, GetProcess(ctx))
	assert.Equal(t, thread, GetThread(ctx))
}

func TestMapKeepsValueForItsProcessUntilExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var values Map[string]
		owner := WithProcess(t.Context(), procfs.Process{PID: 7})
		assert.Empty(t, values.Get(owner))
		values.Put(GetProcess(owner), "value", time.Minute)
		assert.Equal(t, "value", values.Get(owner))
		assert.Empty(t, values.Get(WithProcess(t.Context(), procfs.Process{PID: 8})))
		time.Sleep(time.Minute)
		assert.Empty(t, values.Get(owner))
	})
}
