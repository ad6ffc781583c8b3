package scan

import (
	"context"
	"fmt"

	"icefs/tableformat/base/parallel"
	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// Each run has a fixed cost, so with many splits several batches are sorted as one.
const (
	minRunRows       = 24
	maxUnsortedBytes = 12 << 20
)

// window holds consecutive rows of a file until they are encoded. Each batch is sorted by
// split while it is in the CPU cache, so that a split is later gathered from long runs.
type window struct {
	pass     *rewritePass
	grouper  *partition.Grouper
	nextPart spooledPart // its row group and window index
	// seenBytes and seenRows count the file's rows, selected or not.
	seenBytes, seenRows int
	peakBytes           int
	// batches[batchCount:] are allocations to reuse.
	batches     []*batch.Batch
	batchCount  int
	runsBySplit [][]rowRun

	// unsorted collects batches that are too short to sort, and unsortedSelection has its selected rows.
	unsorted          *batch.Batch
	unsortedSelection []int32

	isSelected []bool
	sortedRows []int32
	// rowsBySplit has the rows of the batch being added, and is all nil between calls.
	rowsBySplit [][]int32
}

// rowRun is some consecutive rows of one of a window's batches.
type rowRun struct{ batch, from, to int32 }

func newWindow(p *rewritePass) (*window, error) {
	grouper, err := partition.NewGrouper(p.scanner.schema, p.splitFields)
	return &window{pass: p, grouper: grouper, runsBySplit: make([][]rowRun, len(p.splits)), rowsBySplit: make([][]int32, len(p.splits))}, err
}

// add buffers selectedRows of b, which has the scanner's columns.
func (w *window) add(b *batch.Batch, selectedRows []int32) error {
	w.seenBytes, w.seenRows = w.seenBytes+w.pass.scanner.selectOutputColumns(b).Size(), w.seenRows+b.Len
	minRows := minRunRows * len(w.runsBySplit)
	if w.unsorted == nil {
		w.unsorted = b.CloneEmpty()
	}
	if w.unsorted.Len == 0 && b.Len >= minRows {
		return w.sortRows(b, selectedRows)
	}
	for _, row := range selectedRows {
		w.unsortedSelection = append(w.unsortedSelection, int32(w.unsorted.Len)+row)
	}
	w.unsorted.AppendRange(b, 0, b.Len)
	if w.unsorted.Len < minRows && w.unsorted.Size() < maxUnsortedBytes {
		return nil
	}
	return w.sortUnsorted()
}

func (w *window) sortUnsorted() error {
	err := w.sortRows(w.unsorted, w.unsortedSelection)
	w.unsorted.Reset()
	w.unsortedSelection = w.unsortedSelection[:0]
	return err
}

// sortRows buffers selectedRows of b as one batch, ordered by split.
func (w *window) sortRows(b *batch.Batch, selectedRows []int32) error {
	groups, err := w.grouper.Group(b)
	if err != nil {
		return err
	}
	w.isSelected = append(w.isSelected[:0], make([]bool, b.Len)...)
	for _, row := range selectedRows {
		w.isSelected[row] = true
	}
	w.sortedRows = w.sortedRows[:0]
	for _, group := range groups {
		split, ok := w.pass.splitIndexByKey[group.Key]
		if !ok {
			return fmt.Errorf("%s has changed since it was listed", w.pass.scanner.source.file.Path)
		}
		w.rowsBySplit[split] = group.Rows
	}
	for split, rows := range w.rowsBySplit {
		w.rowsBySplit[split] = nil
		from := len(w.sortedRows)
		for _, row := range rows {
			if w.isSelected[row] {
				w.sortedRows = append(w.sortedRows, row)
			}
		}
		if len(w.sortedRows) > from {
			w.runsBySplit[split] = append(w.runsBySplit[split], rowRun{int32(w.batchCount), int32(from), int32(len(w.sortedRows))})
		}
	}

	output := w.pass.scanner.selectOutputColumns(b)
	if w.batchCount == len(w.batches) {
		w.batches = append(w.batches, output.CloneEmpty())
	}
	w.batches[w.batchCount].Reset()
	w.batches[w.batchCount].AppendRows(output, w.sortedRows)
	w.batchCount++
	return nil
}

// flush spools one part for each split that has rows in the window, and empties the window.
func (w *window) flush(ctx context.Context) error {
	if w.seenRows == 0 {
		return nil
	}
	if w.unsorted.Len > 0 {
		if err := w.sortUnsorted(); err != nil {
			return err
		}
	}
	err := parallel.ForEach(ctx, len(w.pass.splits), w.flushSplit)
	w.peakBytes = max(w.peakBytes, w.seenBytes)
	w.nextPart.windowIndex, w.batchCount, w.seenBytes, w.seenRows = w.nextPart.windowIndex+1, 0, 0, 0
	return err
}

func (w *window) flushSplit(ctx context.Context, index int) error {
	runs, spilled := w.runsBySplit[index], w.nextPart
	if len(runs) == 0 {
		return nil
	}
	w.runsBySplit[index] = runs[:0]
	for _, r := range runs {
		spilled.rowCount += int(r.to - r.from)
	}
	// The mean is over all of the window's rows, so it does not depend on which splits are made.
	size := spilled.rowCount * w.seenBytes / w.seenRows
	spilled.isPacked = size < minEncodedPartBytes
	err := w.pass.spillPart(ctx, &spilled, size, func(column int, dst *batch.Vector) {
		for _, r := range runs {
			dst.AppendRange(w.batches[r.batch].Columns[column], int(r.from), int(r.to))
		}
	})
	split := w.pass.splits[index]
	split.mu.Lock()
	defer split.mu.Unlock()
	split.parts = append(split.parts, spilled)
	return err
}
