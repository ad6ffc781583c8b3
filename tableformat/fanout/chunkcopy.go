package fanout

import (
	"errors"
	"slices"
	"sync/atomic"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/partition"
)

// A file with more than maxSmallRowGroups row groups that average less than minCopiedRowGroupBytes is
// not copied, because it reads faster after a rewrite.
const (
	maxSmallRowGroups      = 8
	minCopiedRowGroupBytes = 256 << 10
)

// RowGroupReader yields the validated rows of one row group, in the table's schema. It is called
// concurrently, and more than once for a row group.
type RowGroupReader = func(group int, yield func(*batch.Batch) error) error

// CopyChunks adds the rows of a Parquet file that has a single partition, and copies its column chunks without re-encoding
// where possible. unchanged has, for each table column, the file's column if read does not alter its values, or else nil.
//
// It must precede any Write. If it returns false, it has changed nothing, and the caller must Write the rows.
func (w *Writer) CopyChunks(r *parquet.Reader, unchanged []*parquet.Field, read RowGroupReader) (isCopied bool, err error) {
	w.lifecycleMu.RLock()
	defer w.lifecycleMu.RUnlock()
	err = w.runUnlessFailed(func() error {
		if !w.hasCopyableRowGroups(r) {
			return nil
		}
		a := &chunkCopy{Writer: w, reader: r, read: read}
		if isOnePartition, err := a.sampleRows(); err != nil || !isOnePartition {
			return err
		}
		p, err := w.getOrCreatePartition(a.partition.Key, a.partition.Values)
		if err != nil {
			return err
		}
		if a.copiedColumns, err = w.encoder.SelectCopyableColumns(r, unchanged); err != nil {
			return err
		}
		isCopied = slices.ContainsFunc(a.copiedColumns, func(f *parquet.Field) bool { return f != nil }) && a.run(p)
		return nil
	})
	return isCopied && err == nil, err
}

func (w *Writer) hasCopyableRowGroups(r *parquet.Reader) bool {
	groups := r.Metadata().RowGroups
	if r.Metadata().NumRows == 0 || (len(groups) > maxSmallRowGroups && r.FooterOffset()/int64(len(groups)) < minCopiedRowGroupBytes) {
		return false
	}
	for _, group := range groups {
		size := int64(0)
		for i := range group.Columns {
			size += group.Columns[i].MetaData.TotalCompressedSize
		}
		if size > int64(w.options.TargetFileBytes) {
			return false
		}
	}
	return true
}

// chunkCopy is the state of one CopyChunks call.
type chunkCopy struct {
	*Writer
	reader        *parquet.Reader
	read          RowGroupReader
	copiedColumns []*parquet.Field
	// partition is that of the first rows.
	partition  partition.Group
	isRejected atomic.Bool
}

var errSampleComplete = errors.New("the row sample is complete")

// sampleRows checks the first batch of the first and last row groups. That detects most files with
// several partitions, shuffled or sorted, before anything is copied.
func (a *chunkCopy) sampleRows() (isOnePartition bool, err error) {
	if len(a.spec.Fields) == 0 {
		return true, nil
	}
	for _, group := range slices.Compact([]int{0, a.reader.RowGroupCount() - 1}) {
		err := budget.Decode.Run(a.ctx, a.reader.EstimateReadMemory(group), func() error {
			return a.read(group, func(b *batch.Batch) error {
				if err := a.checkPartition(b, a.partition.Values == nil); err != nil || b.Len == 0 {
					return err
				}
				return errSampleComplete
			})
		})
		if errors.Is(err, parquet.ErrChunksNotCopyable) {
			return false, nil
		}
		if err != nil && !errors.Is(err, errSampleComplete) {
			return false, err
		}
	}
	return a.partition.Values != nil, nil
}

// checkPartition fails unless all rows of b are in a.partition, which it sets if isFirstBatch.
func (a *chunkCopy) checkPartition(b *batch.Batch, isFirstBatch bool) error {
	if len(a.spec.Fields) == 0 || b.Len == 0 {
		return nil
	}
	s, err := a.takeSorter()
	if err != nil {
		return err
	}
	defer a.idleSorters.Put(s, 0)
	groups, err := s.grouper.Group(b)
	if err != nil {
		return err
	}
	if isFirstBatch {
		a.partition = groups[0]
	}
	if len(groups) > 1 || groups[0].Key != a.partition.Key {
		return parquet.ErrChunksNotCopyable
	}
	return nil
}

func (a *chunkCopy) run(p *partitionWriter) bool {
	pool := a.newWorkerPool(budget.Decode)
	var previous <-chan struct{}
	for group := 0; group < a.reader.RowGroupCount() && !a.isRejected.Load() && a.ctx.Err() == nil; group++ {
		previous = pool.startTask(previous, a.estimateMemory(group),
			func(wk *worker) error { return a.copyRowGroup(wk, group) },
			func(wk *worker) error {
				if a.isRejected.Load() {
					return nil
				}
				return a.files.appendRowGroup(p, &wk.rowGroup, group == a.reader.RowGroupCount()-1)
			})
	}
	pool.wait()
	if a.isRejected.Load() {
		a.files.wait()
		a.files.removeAll()
		p.file, p.rowGroupCount = nil, 0
	}
	return !a.isRejected.Load()
}

// estimateMemory returns the bytes that copyRowGroup needs for pages and for the columns that it re-encodes.
func (a *chunkCopy) estimateMemory(group int) int {
	size := a.reader.EstimateReadMemory(group)
	if slices.Contains(a.copiedColumns, nil) {
		size += 2 * min(a.reader.EstimateRowBytes(group), parquet.MaxReencodedBytes)
	}
	return size
}

func (a *chunkCopy) copyRowGroup(wk *worker, group int) error {
	if wk.rowGroup.RowCount = 0; a.reader.Metadata().RowGroups[group].NumRows == 0 {
		return nil
	}
	err := a.encoder.EncodeWithCopiedChunks(&wk.rowGroup, a.reader, group, a.copiedColumns, func(yield func(*batch.Batch) error) error {
		return a.read(group, func(b *batch.Batch) error {
			if a.isRejected.Load() || a.ctx.Err() != nil {
				return parquet.ErrChunksNotCopyable
			}
			if err := a.checkPartition(b, false); err != nil {
				return err
			}
			return yield(b)
		})
	})
	if errors.Is(err, parquet.ErrChunksNotCopyable) {
		a.isRejected.Store(true)
		return nil
	}
	return err
}
