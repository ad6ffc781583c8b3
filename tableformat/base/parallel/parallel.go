// Package parallel runs a loop body on several goroutines.
package parallel

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/cpu"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/progress"
)

// ForEach is ForEachWithLimit for CPU-bound work.
func ForEach(ctx context.Context, count int, process func(ctx context.Context, index int) error) error {
	return ForEachWithLimit(ctx, min(cpu.Count, 8), count, process)
}

// ForEachWithLimit calls process for each index below count, on at most workerLimit goroutines.
// It stops at the first error or panic. A nil result means that every index was processed.
func ForEachWithLimit(ctx context.Context, workerLimit, count int, process func(ctx context.Context, index int) error) (err error) {
	if count == 1 {
		defer errkind.Recover(&err)
		return process(ctx, 0)
	}
	// A worker takes adjacent indexes, whose data often shares cache lines.
	step := max(count/(32*workerLimit), 1)
	var nextIndex atomic.Int64
	workers, ctx := errgroup.WithContext(ctx)
	for range min(workerLimit, count) {
		workers.Go(func() (err error) {
			defer errkind.Recover(&err)
			for end := 0; end < count && err == nil; {
				end = int(nextIndex.Add(int64(step)))
				for index := end - step; index < min(end, count) && err == nil; index++ {
					if err = context.Cause(ctx); err == nil {
						err = process(ctx, index)
					}
				}
			}
			return err
		})
	}
	return workers.Wait()
}

// ForEachWithProgress is ForEach over items, and reports each as one unit of progress.
func ForEachWithProgress[T any](ctx context.Context, items []T, unit string, process func(context.Context, T) error) error {
	counter := progress.Counter{Unit: unit, Total: int64(len(items))}
	return ForEach(ctx, len(items), func(ctx context.Context, index int) error {
		defer counter.Increment(ctx)
		return process(ctx, items[index])
	})
}
