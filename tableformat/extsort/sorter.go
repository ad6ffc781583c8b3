// Package extsort sorts rows by a table's sort order in bounded memory. The sort is stable, and orders values as Spark does.
//
// Each row gets a normalized key, as an extra last column. Rows are buffered until the memory limit, sorted, and spilled as a
// run. The runs are then merged, in several passes if one block of each does not fit in memory.
package extsort

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/spill"
)

const (
	// MaxMemoryBytes is the largest useful Config.MemoryBytes. Its rows have indexes below rowMask.
	MaxMemoryBytes = 64 << 20
	// blocksPerMemory is the ratio of Config.MemoryBytes to the usual size of a block of a run.
	blocksPerMemory = 512
)

// Config describes one sort.
type Config struct {
	Schema *iceberg.Schema
	Fields []Field
	// MemoryBytes bounds the sort's memory, apart from a few batches.
	MemoryBytes int
	SpillDir    string
}

// Sorter is not safe for concurrent use. The caller must call Close.
type Sorter struct {
	memoryBytes int
	encoder     *keyEncoder
	sorter      keySorter
	// buffered has unsorted rows, and block is the output of writeSorted. Both have the key column.
	buffered, block *batch.Batch
	file            spill.File
	fileBuffer      spill.Buffer
	runs            []*run // in input order
}

// run is sorted rows in the spill file.
type run struct {
	blocks        []spill.Batch
	maxBlockBytes int
}

// blockWriter takes the next sorted rows, and must not retain them.
type blockWriter func(*batch.Batch) error

func New(config Config) (*Sorter, error) {
	encoder, err := newKeyEncoder(config.Schema, config.Fields)
	if err != nil {
		return nil, err
	}
	buffered := batch.New(config.Schema)
	buffered.Columns = append(buffered.Columns, batch.NewVector(iceberg.BinaryType{}))
	return &Sorter{
		memoryBytes: min(config.MemoryBytes, MaxMemoryBytes), encoder: encoder,
		buffered: buffered, block: buffered.CloneEmpty(), file: spill.File{Dir: config.SpillDir},
	}, nil
}

func getKeys(b *batch.Batch) *batch.Vector { return b.Columns[len(b.Columns)-1] }

// AddRows copies the rows of b.
func (s *Sorter) AddRows(b *batch.Batch) error {
	if b.Len == 0 {
		return nil
	}
	keys, err := s.encoder.encodeKeys(b)
	if err != nil {
		return err
	}
	keyed := &batch.Batch{Len: b.Len, Columns: append(slices.Clip(b.Columns), keys)}
	// Slices grow by doubling, so their capacity can be twice their size.
	if size := s.buffered.Size() + keyed.Size() + entryBytes*(s.buffered.Len+b.Len); size > s.memoryBytes/2 {
		if err := s.spillBuffered(); err != nil {
			return err
		}
	}
	s.buffered.AppendRange(keyed, 0, b.Len)
	return nil
}

func (s *Sorter) spillBuffered() error {
	if s.buffered.Len == 0 {
		return nil
	}
	spilled := &run{}
	s.runs = append(s.runs, spilled)
	return s.writeSorted(s.newRunWriter(spilled))
}

func (s *Sorter) newRunWriter(r *run) blockWriter {
	return func(b *batch.Batch) error {
		block, err := s.file.WriteBatch(b, &s.fileBuffer)
		r.blocks, r.maxBlockBytes = append(r.blocks, block), max(r.maxBlockBytes, b.Size())
		return err
	}
}

// writeSorted passes the buffered rows to write in order, and empties the buffer.
func (s *Sorter) writeSorted(write blockWriter) error {
	defer s.buffered.Reset()
	blockBytes := s.memoryBytes / blocksPerMemory
	usualRowCount := max(s.buffered.Len*blockBytes/s.buffered.Size(), 1)
	for rows := s.sorter.sortRows(getKeys(s.buffered)); len(rows) > 0; rows = rows[s.block.Len:] {
		// The sort may bring the largest rows together.
		for rowCount := min(usualRowCount, len(rows)); ; rowCount /= 2 {
			s.block.Reset()
			if s.block.AppendRows(s.buffered, rows[:rowCount]); rowCount == 1 || s.block.Size() <= 2*blockBytes {
				break
			}
		}
		if err := write(s.block); err != nil {
			return err
		}
	}
	return nil
}

// ReadSorted yields all rows in order. A batch is valid until yield returns. No row may be added afterwards.
func (s *Sorter) ReadSorted(ctx context.Context, yield func(*batch.Batch) error) error {
	write := func(b *batch.Batch) error {
		return yield(&batch.Batch{Len: b.Len, Columns: b.Columns[:len(b.Columns)-1]})
	}
	if len(s.runs) == 0 {
		return s.writeSorted(write)
	}
	if err := s.spillBuffered(); err != nil {
		return err
	}
	for s.countMergeableRuns(s.runs) < len(s.runs) {
		if err := s.reduceRuns(ctx); err != nil {
			return err
		}
	}
	return s.mergeRuns(ctx, s.runs, write)
}

// Close deletes the spill file.
func (s *Sorter) Close() { s.file.Close() }
