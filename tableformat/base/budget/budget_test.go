package budget

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/test/must"
)

func TestStageNeverExceedsItsCapacityAndAdmitsAllWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity, taskCount = 10 << 20, 200
		stage, random := newStage(capacity), rand.New(rand.NewPCG(1, 2))
		var reservedBytes, doneCount atomic.Int64
		var tasks sync.WaitGroup
		for range taskCount {
			size := maxUnreservedBytes + 1 + random.IntN(capacity*3/2)
			tasks.Go(func() {
				assert.NoError(t, stage.Run(t.Context(), size, func() error {
					assert.LessOrEqual(t, reservedBytes.Add(int64(min(size, capacity))), int64(capacity))
					time.Sleep(time.Second)
					reservedBytes.Add(-int64(min(size, capacity)))
					doneCount.Add(1)
					return nil
				}))
			})
		}
		tasks.Wait()
		assert.EqualValues(t, taskCount, doneCount.Load())
	})
}

func TestFullStageAdmitsSmallWorkAndCanBeInterrupted(t *testing.T) {
	stage := newStage(1 << 20)
	defer must.Get(stage.Reserve(t.Context(), 1<<20))()
	must.Get(stage.Reserve(t.Context(), maxUnreservedBytes))()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	_, err := stage.Reserve(ctx, 1<<20)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestReclaimFlushesTheLargestBuffersUntilAllFit(t *testing.T) {
	var flushedSizes []int
	addBuffer := func(size int, canFlush bool) {
		var b *RowBuffer
		b = NewRowBuffer(func() {
			if flushedSizes = append(flushedSizes, size); canFlush {
				b.Add(-size)
			}
		})
		b.Add(size)
		t.Cleanup(func() { b.Add(-b.size) })
	}
	addBuffer(bufferBytes/8, true)
	addBuffer(bufferBytes/2, true)
	addBuffer(bufferBytes*3/4, false)
	ReclaimBuffers()
	assert.Equal(t, []int{bufferBytes * 3 / 4, bufferBytes / 2}, flushedSizes)
	assert.Equal(t, bufferBytes*7/8, GetBufferedBytes())
}

func TestPoolsDropTheOldestItemOfAnyOwner(t *testing.T) {
	var idle Pool[int]
	var busy Pool[string]
	idle.Put(new(1), poolBytes/2)
	idle.Put(new(2), poolBytes/4)
	busy.Put(new("a"), poolBytes/2)
	assert.Equal(t, new(2), idle.Take())
	assert.Nil(t, idle.Take())
	busy.Clear()
	assert.Zero(t, pools.size)
}

func TestStalledReadAheadDoesNotBlockAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalledCtx, cancel := context.WithCancel(t.Context())
		stalled, other := NewReadAhead(), NewReadAhead()
		must.Get(stalled.Reserve(stalledCtx, readAheadBytes))
		must.Get(stalled.Reserve(stalledCtx, readAheadBytes))

		release := must.Get(other.Reserve(t.Context(), readAheadBytes))
		var isAdmitted atomic.Bool
		go func() {
			must.Get(other.Reserve(t.Context(), readAheadBytes))()
			isAdmitted.Store(true)
		}()
		synctest.Wait()
		require.False(t, isAdmitted.Load(), "a second item was admitted past the budget")
		release()
		synctest.Wait()
		require.True(t, isAdmitted.Load())

		cancel()
		synctest.Wait()
		release, ok := readAheadStage.TryReserve(readAheadBytes)
		require.True(t, ok, "a cancelled queue kept its reservation")
		release()
	})
}
