package hashjoin

import (
	"context"
	"sync"

	"icefs/tableformat/batch"
	"icefs/tableformat/spill"
)

// bucketStore holds the rows of one side of a join.
type bucketStore struct {
	maxPendingBytes int

	mu           sync.Mutex
	buckets      []storedBucket
	pendingBytes int
	spill        spill.File
	spillBuffer  spill.Buffer
	// loaded receives spilled rows. It is nil until there are rows.
	loaded *batch.Batch
}

type storedBucket struct {
	spilled []spill.Batch
	pending *batch.Batch // may be nil
	rows    []int32      // of the batch that is being added
}

func newBucketStore(bucketCount, maxPendingBytes int, spillDir string) *bucketStore {
	return &bucketStore{buckets: make([]storedBucket, bucketCount), maxPendingBytes: maxPendingBytes, spill: spill.File{Dir: spillDir}}
}

// addRows takes the hash of every row of b.
func (s *bucketStore) addRows(b *batch.Batch, rows []int32, hashes []uint64) error {
	if len(rows) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loaded == nil {
		s.loaded = b.CloneEmpty()
	}
	for _, row := range rows {
		bucket := &s.buckets[scaleHash(hashes[row], len(s.buckets))]
		bucket.rows = append(bucket.rows, row)
	}
	for i := range s.buckets {
		bucket := &s.buckets[i]
		if len(bucket.rows) == 0 {
			continue
		}
		if bucket.pending == nil {
			bucket.pending = b.CloneEmpty()
		}
		s.pendingBytes -= bucket.pending.Size()
		bucket.pending.AppendRows(b, bucket.rows)
		s.pendingBytes += bucket.pending.Size()
		bucket.rows = bucket.rows[:0]
	}
	if s.pendingBytes > s.maxPendingBytes {
		return s.spillLocked()
	}
	return nil
}

func (s *bucketStore) spillLocked() error {
	s.pendingBytes = 0
	for i := range s.buckets {
		bucket := &s.buckets[i]
		if bucket.pending == nil || bucket.pending.Len == 0 {
			continue
		}
		spilled, err := s.spill.WriteBatch(bucket.pending, &s.spillBuffer)
		if err != nil {
			return err
		}
		bucket.spilled = append(bucket.spilled, spilled)
		// With skewed keys, each bucket in turn would keep the capacity of a whole spill.
		if bucket.pending.Size() > 2*s.maxPendingBytes/len(s.buckets) {
			bucket.pending = nil
		} else {
			bucket.pending.Reset()
		}
	}
	return nil
}

// readBucket visits the rows of one bucket, after all have been added. A batch is valid until visit returns.
func (s *bucketStore) readBucket(ctx context.Context, id int, visit func(*batch.Batch) error) error {
	bucket := s.buckets[id]
	for _, spilled := range bucket.spilled {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		s.loaded.Reset()
		if err := s.spill.ReadBatch(s.loaded, spilled, &s.spillBuffer); err != nil {
			return err
		}
		if err := visit(s.loaded); err != nil {
			return err
		}
	}
	if bucket.pending == nil || bucket.pending.Len == 0 {
		return nil
	}
	return visit(bucket.pending)
}

func (s *bucketStore) close() { s.spill.Close() }
