package fanout

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/batch"
	"icefs/test/must"
)

// occupyBuffers leaves about freeBytes of the budget for the test's Writers.
func occupyBuffers(t *testing.T, freeBytes int) {
	occupied, size := budget.NewRowBuffer(func() {}), 0
	for ; !budget.AreBuffersFull(); size += 1 << 20 {
		occupied.Add(1 << 20)
	}
	occupied.Add(-freeBytes)
	t.Cleanup(func() { occupied.Add(freeBytes - size) })
}

func TestIdleWriterIsFlushedWhenBudgetIsFull(t *testing.T) {
	occupyBuffers(t, 11<<20)
	f := newFixture(t, 0, nil, payloadColumn)
	b := f.generateBatch(1000, func(row int) int { return row % 3 })
	b.Columns[1].Reset()
	b.Columns[1].AppendRepeat(batch.Bytes(strings.Repeat("x", 1000)), b.Len)
	other := newFixture(t, 0, nil, payloadColumn)
	idle, active := must.Get(New(t.Context(), f.Config)), must.Get(New(t.Context(), other.Config))
	for seq := range 5 {
		require.NoError(t, idle.Write(seq, b))
	}
	require.NotZero(t, idle.arena.mappedBytes)
	for seq := range 3 {
		require.NoError(t, active.Write(seq, b))
		assert.False(t, budget.AreBuffersFull())
	}
	assert.Zero(t, idle.arena.mappedBytes)
	f.assertRows(t, must.Get(idle.Close()), b, b, b, b, b)
	other.assertRows(t, must.Get(active.Close()), b, b, b)
}

func TestCrossWriterFlushesPreserveRowOrder(t *testing.T) {
	occupyBuffers(t, 2<<20)
	var writers errgroup.Group
	checks := slices.Repeat([]func(){func() {}}, 6)
	for seed := range checks {
		f := newFixture(t, seed, nil, payloadColumn)
		batches := f.generateBatches(20, 500, 5)
		writers.Go(func() error {
			w := must.Get(New(t.Context(), f.Config))
			w.arena.usedHeapBytes = maxHeapBytes
			if seed == 0 {
				defer w.Abort()
				return w.Write(0, batches[0])
			}
			files, err := writeAll(w, batches)
			checks[seed] = func() { f.assertRows(t, files, batches...) }
			return err
		})
	}
	require.NoError(t, writers.Wait())
	for _, check := range checks {
		check()
	}
}
