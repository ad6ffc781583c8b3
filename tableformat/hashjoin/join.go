// Package hashjoin joins two streams of batches on equal keys, in memory that does not depend on their size.
//
// It is a Grace hash join. Both sides are distributed by the hash of their key to buckets, which spill to local disk, and
// each bucket is joined alone. A Bloom filter of the build side drops most probe rows that have no match before they are stored.
//
// The first Config.KeyCount columns of every batch are its key, with the same types on both sides. No key is a float.
package hashjoin

import (
	"context"

	"icefs/tableformat/batch"
)

const (
	// defaultBucketBytes is the expected size of one bucket of the build side.
	defaultBucketBytes = 16 << 20
	// indexBytesPerRow is the memory of a keyIndex.
	indexBytesPerRow = 24
)

// Config describes a Join. The sizes may be estimates.
type Config struct {
	KeyCount                  int
	BuildRowCount, BuildBytes int64
	// SpillDir is a local directory. Empty means os.TempDir.
	SpillDir string
	// BucketBytes is 0 except in tests.
	BucketBytes int64
}

func (c Config) getIndexedBytes() int64 { return c.BuildBytes + indexBytesPerRow*c.BuildRowCount }

// EstimateMemory covers the buffers of both sides and one bucket, each with its spare capacity.
func (c Config) EstimateMemory() int { return 6 * int(min(c.getIndexedBytes(), defaultBucketBytes)) }

// Join takes all build rows, then all probe rows, and then yields its buckets. The caller must Close it.
type Join struct {
	keyCount     int
	filter       bloomFilter
	build, probe *bucketStore
}

func New(c Config) *Join {
	if c.BucketBytes == 0 {
		c.BucketBytes = defaultBucketBytes
	}
	bucketCount := 1 + int(c.getIndexedBytes()/c.BucketBytes)
	return &Join{
		keyCount: c.KeyCount, filter: newBloomFilter(c.BuildRowCount),
		build: newBucketStore(bucketCount, int(c.BucketBytes), c.SpillDir),
		probe: newBucketStore(bucketCount, int(c.BucketBytes), c.SpillDir),
	}
}

// AddBuildRows adds some rows of b, whose keys must not be null. Calls may be concurrent.
func (j *Join) AddBuildRows(b *batch.Batch, rows []int32) error {
	s := takeScratch()
	defer scratchPool.Put(s)
	s.hashKeys(b, j.keyCount)
	for _, row := range rows {
		j.filter.add(s.hashes[row])
	}
	return j.build.addRows(b, rows, s.hashes)
}

// AddProbeRows adds some rows of b. A null key matches nothing. Calls may be concurrent.
func (j *Join) AddProbeRows(b *batch.Batch, rows []int32) error {
	s := takeScratch()
	defer scratchPool.Put(s)
	s.hashKeys(b, j.keyCount)
	s.rows = s.rows[:0]
	for _, row := range rows {
		if j.filter.mayContain(s.hashes[row]) && !hasNullKey(b, j.keyCount, row) {
			s.rows = append(s.rows, row)
		}
	}
	return j.probe.addRows(b, s.rows, s.hashes)
}

// RepeatedKeyError has one of two build rows with the same key.
type RepeatedKeyError struct{ Row *batch.Batch }

func (*RepeatedKeyError) Error() string { return "two rows have the same key" }

// Bucket has build rows, and all probe rows that may match them.
type Bucket struct {
	Build *batch.Batch
	join  *Join
	id    int
	index *keyIndex
}

// ForEachBucket visits each bucket that has build rows. It fails with a *RepeatedKeyError if two of them have the same key.
func (j *Join) ForEachBucket(ctx context.Context, visit func(Bucket) error) error {
	index := &keyIndex{keyCount: j.keyCount}
	for id := range j.build.buckets {
		index.reset()
		if err := j.build.readBucket(ctx, id, index.addRows); err != nil {
			return err
		}
		if index.rows == nil || index.rows.Len == 0 {
			continue
		}
		if err := visit(Bucket{Build: index.rows, join: j, id: id, index: index}); err != nil {
			return err
		}
	}
	return nil
}

// ForEachMatch visits batches of probe rows: row probeRows[i] has the key of row buildRows[i] of b.Build.
// The arguments are valid until visit returns.
func (b Bucket) ForEachMatch(ctx context.Context, visit func(probe *batch.Batch, probeRows, buildRows []int32) error) error {
	var probeRows, buildRows []int32
	return b.join.probe.readBucket(ctx, b.id, func(probe *batch.Batch) error {
		probeRows, buildRows = b.index.findRows(probe, probeRows[:0], buildRows[:0])
		return visit(probe, probeRows, buildRows)
	})
}

// Close frees the spill files.
func (j *Join) Close() {
	j.build.close()
	j.probe.close()
}
