package fanout

import (
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/packed"
	"icefs/tableformat/partition"
)

// The memory of a run beyond its rows, in bytes: once for the run, and once for each of its partitions.
const (
	runOverhead     = 256
	segmentOverhead = 48
)

// sortedRun is one batch, sorted by partition.
type sortedRun struct {
	data       packed.Batch
	slab       *slab
	rowCount   int
	partitions []runPartition // until addRunLocked
}

// runPartition is the number of consecutive rows of a run that belong to one partition.
type runPartition struct {
	key      string
	values   []batch.Value
	rowCount int32
}

// segment is rows [from, to) of one of a generation's runs.
type segment struct{ run, from, to int32 }

func (r *sortedRun) size() int { return len(r.data) + runOverhead + segmentOverhead*len(r.partitions) }

// sorter holds reusable buffers for sorting batches.
type sorter struct {
	grouper         *partition.Grouper
	buckets, starts []int32
	ordered         []partition.Group
	rows            []int32
	sorted          *batch.Batch
}

func (w *Writer) takeSorter() (*sorter, error) {
	if s := w.idleSorters.Take(); s != nil {
		return s, nil
	}
	grouper, err := partition.NewGrouper(w.schema, w.spec.Fields)
	return &sorter{grouper: grouper}, err
}

func (w *Writer) packBatch(b *batch.Batch) (*sortedRun, error) {
	r := &sortedRun{rowCount: b.Len}
	if b.Len == 0 {
		return r, nil
	}
	s, err := w.takeSorter()
	if err != nil {
		return nil, err
	}
	defer w.idleSorters.Put(s, b.Size())
	groups, err := s.grouper.Group(b)
	if err != nil {
		return nil, err
	}
	groups = s.orderByRank(groups)
	r.partitions = make([]runPartition, len(groups))
	for i, group := range groups {
		r.partitions[i] = runPartition{key: group.Key, values: group.Values, rowCount: int32(len(group.Rows))}
	}
	if len(groups) > 1 {
		b = s.sort(b, groups)
	}
	if r.data, r.slab, err = w.arena.allocate(packed.GetSize(b)); err != nil {
		return nil, err
	}
	r.data.Fill(b)
	return r, nil
}

// getFlushRank returns the sort key by which a flush orders partitions.
func getFlushRank(key string) uint64 { return xxh3.HashString(key) }

// orderByRank sorts groups approximately by flush rank. A flush then reads each run almost
// sequentially, which helps the CPU cache when segments have few rows.
func (s *sorter) orderByRank(groups []partition.Group) []partition.Group {
	width := bits.Len(uint(len(groups)))
	s.buckets, s.starts = s.buckets[:0], append(s.starts[:0], make([]int32, 1<<width+1)...)
	for _, group := range groups {
		bucket := int32(getFlushRank(group.Key) >> (64 - width))
		s.buckets = append(s.buckets, bucket)
		s.starts[bucket+1]++
	}
	for i := 1; i < len(s.starts); i++ {
		s.starts[i] += s.starts[i-1]
	}
	s.ordered = slices.Grow(s.ordered[:0], len(groups))[:len(groups)]
	for i, bucket := range s.buckets {
		s.ordered[s.starts[bucket]] = groups[i]
		s.starts[bucket]++
	}
	return s.ordered
}

func (s *sorter) sort(b *batch.Batch, groups []partition.Group) *batch.Batch {
	s.rows = s.rows[:0]
	for _, group := range groups {
		s.rows = append(s.rows, group.Rows...)
	}
	if s.sorted == nil {
		s.sorted = b.CloneEmpty()
	}
	s.sorted.Reset()
	s.sorted.AppendRows(b, s.rows)
	return s.sorted
}
