package parallel

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/progress"
)

func TestEachIndexIsProcessedOnce(t *testing.T) {
	for _, workerLimit := range []int{1, 2, 16} {
		for _, count := range []int{0, 1, 2, 63, 64, 65, 1001, 4096} {
			callCounts := make([]int, count)
			require.NoError(t, ForEachWithLimit(t.Context(), workerLimit, count, func(_ context.Context, index int) error {
				callCounts[index]++
				return nil
			}))
			assert.Equal(t, slices.Repeat([]int{1}, count), callCounts, "%d workers", workerLimit)
		}
	}
}

func TestErrorCancelsTheOtherWorkers(t *testing.T) {
	expected := errors.New("index 1 failed")
	assert.Equal(t, expected, ForEachWithLimit(t.Context(), 2, 10, func(ctx context.Context, index int) error {
		if index == 1 {
			return expected
		}
		assert.Zero(t, index)
		<-ctx.Done()
		return nil
	}))
}

func TestCancellationAndPanicAreErrors(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	assert.ErrorIs(t, ForEachWithLimit(ctx, 1, 2, func(context.Context, int) error { cancel(); return nil }), context.Canceled)
	for _, count := range []int{1, 2} {
		assert.ErrorContains(t, ForEach(t.Context(), count, func(context.Context, int) error { panic("bad page") }), "bad page")
	}
}

func TestProgressCountsEachItem(t *testing.T) {
	var doneSum atomic.Int64
	ctx := progress.WithListener(t.Context(), func(done, total int64, unit string) {
		doneSum.Add(done)
		assert.EqualValues(t, 3, total)
		assert.Equal(t, "files", unit)
	})
	require.NoError(t, ForEachWithProgress(ctx, []string{"a", "b", "c"}, "files", func(context.Context, string) error { return nil }))
	assert.EqualValues(t, 1+2+3, doneSum.Load())
}
