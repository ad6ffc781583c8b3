package budget

import (
	"context"

	"golang.org/x/sync/semaphore"
)

var readAheadStage = newStage(readAheadBytes)

// ReadAhead admits items to a queue that a client drains, and may stop draining.
// One item at a time is always admitted, and more only while the budget has capacity,
// so a stalled client can slow other queues but not block them.
type ReadAhead struct{ guaranteedSlot *semaphore.Weighted }

// NewReadAhead returns the ReadAhead of one queue.
func NewReadAhead() ReadAhead { return ReadAhead{guaranteedSlot: semaphore.NewWeighted(1)} }

// Reserve admits an item of size bytes. The reservation ends with release, or else with ctx.
func (r ReadAhead) Reserve(ctx context.Context, size int) (release func(), err error) {
	free := func() { r.guaranteedSlot.Release(1) }
	if !r.guaranteedSlot.TryAcquire(1) {
		if releaseShared, ok := readAheadStage.TryReserve(size); ok {
			free = releaseShared
		} else if err := r.guaranteedSlot.Acquire(ctx, 1); err != nil {
			return nil, err
		}
	}
	stop := context.AfterFunc(ctx, free)
	return func() {
		if stop() {
			free()
		}
	}, nil
}
