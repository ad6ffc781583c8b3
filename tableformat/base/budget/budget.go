// Package budget bounds the memory of all row pipelines of the process together.
//
// The budget is divided by pipeline stage, which rules out deadlock:
//
//   - Join, Decode, Ingest, ReclaimBuffers and Encode block. Only work that ends without a
//     client's help may hold a reservation, and it may wait only for a later one of these.
//   - Memory that stays while a client is idle blocks no other client. Any writer can flush
//     any other's RowBuffer, a Pool drops its oldest items, and a ReadAhead always
//     admits one item.
package budget

import (
	"context"

	"golang.org/x/sync/semaphore"
)

const (
	joinBytes      = 128 << 20
	ingestBytes    = 64 << 20
	decodeBytes    = 224 << 20
	bufferBytes    = 256 << 20
	encodeBytes    = 160 << 20
	poolBytes      = 64 << 20
	readAheadBytes = 96 << 20
	largePageBytes = 192 << 20

	// maxUnreservedBytes is the size of work that never queues, so that a small insert does not wait for large ones.
	maxUnreservedBytes = 256 << 10
)

var (
	// Join is for the hash joins of upserts, and the sorts of compactions.
	Join = newStage(joinBytes)
	// Decode is for Parquet row groups that are being read.
	Decode = newStage(decodeBytes)
	// Ingest is for chunks of text and decoded batches, until their rows are in a RowBuffer.
	Ingest = newStage(ingestBytes)
	// Encode is for compressing a row group, or decompressing a large page.
	Encode = newStage(encodeBytes)
	// LargePages bounds the Parquet pages outside the heap, also of readers that do not hold Decode.
	// It is only for TryReserve: a page that does not fit goes to a spill file.
	LargePages = newStage(largePageBytes)
)

// Stage is the memory of one pipeline stage. Reservations are granted in order of arrival.
type Stage struct {
	capacity  int64
	semaphore *semaphore.Weighted
}

func newStage(capacity int64) *Stage {
	return &Stage{capacity: capacity, semaphore: semaphore.NewWeighted(capacity)}
}

// Reserve waits until size bytes are free. A size above the capacity reserves the whole stage.
func (s *Stage) Reserve(ctx context.Context, size int) (release func(), err error) {
	if size <= maxUnreservedBytes {
		return func() {}, nil
	}
	weight := min(int64(size), s.capacity)
	if err := s.semaphore.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	return func() { s.semaphore.Release(weight) }, nil
}

// TryReserve is Reserve for optional work. It fails if size bytes are not free now, or other work is queued.
func (s *Stage) TryReserve(size int) (release func(), ok bool) {
	if !s.semaphore.TryAcquire(int64(size)) {
		return nil, false
	}
	return func() { s.semaphore.Release(int64(size)) }, true
}

// Run calls work while size bytes are reserved.
func (s *Stage) Run(ctx context.Context, size int, work func() error) error {
	release, err := s.Reserve(ctx, size)
	if err != nil {
		return err
	}
	defer release()
	return work()
}
