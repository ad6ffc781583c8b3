package fanout

import (
	"slices"

	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/packed"
	"icefs/tableformat/format/parquet"
)

// rowRange is rows [from, to) of a packed batch.
type rowRange struct {
	data     packed.Batch
	from, to int
}

// worker holds reusable buffers for encode and spill tasks.
type worker struct {
	writer *Writer
	views  *batch.Batch
	rows   *batch.Batch
	// sharedVectors has one vector for all primitive columns of each layout, so that it stays in the CPU cache.
	sharedVectors [batch.LayoutStruct]batch.Vector
	record        []byte
	rowGroup      parquet.RowGroup
	// peakBytes is the size of the largest task, which the buffers have grown to fit.
	peakBytes int
}

func (w *Writer) takeWorker() *worker {
	if wk := w.idleWorkers.Take(); wk != nil {
		return wk
	}
	return &worker{writer: w, views: batch.New(w.schema), rows: batch.New(w.schema)}
}

func (wk *worker) gatherColumn(dst *batch.Vector, column int, ranges []rowRange) {
	view := wk.views.Columns[column]
	dst.Reset()
	for _, r := range ranges {
		r.data.View(column, view)
		dst.AppendRange(view, r.from, r.to)
	}
}

func countRows(ranges []rowRange) (rowCount int) {
	for _, r := range ranges {
		rowCount += r.to - r.from
	}
	return rowCount
}

// encodeRowGroup fills k.rowGroup, which has no rows if ranges is empty.
func (wk *worker) encodeRowGroup(ranges []rowRange) error {
	if wk.rowGroup.RowCount = 0; len(ranges) == 0 {
		return nil
	}
	return wk.writer.encoder.EncodeColumns(&wk.rowGroup, countRows(ranges), func(i int) *batch.Vector {
		v := wk.rows.Columns[i]
		if layout := batch.GetLayout(v.Type); layout < batch.LayoutStruct {
			shared := &wk.sharedVectors[layout]
			shared.Type, shared.Offsets = v.Type, append(shared.Offsets[:0], v.Offsets[:min(len(v.Offsets), 1)]...)
			v = shared
		}
		wk.gatherColumn(v, i, ranges)
		return v
	})
}

func (wk *worker) spillRows(p *partitionWriter, ranges []rowRange) error {
	for i, column := range wk.rows.Columns {
		wk.gatherColumn(column, i, ranges)
	}
	record := wk.resizeRecord(recordHeaderBytes + packed.GetSize(wk.rows))
	packed.Batch(record[recordHeaderBytes:]).Fill(wk.rows)
	return p.spilled.appendRecord(&wk.writer.spill, record, countRows(ranges))
}

func (wk *worker) resizeRecord(size int) []byte {
	wk.record = slices.Grow(wk.record[:0], size)[:size]
	return wk.record
}

// workerPool runs tasks on a bounded number of workers, and records any error in the Writer.
type workerPool struct {
	writer *Writer
	budget *budget.Stage
	tasks  errgroup.Group
}

func (w *Writer) newWorkerPool(stage *budget.Stage) *workerPool {
	pool := &workerPool{writer: w, budget: stage}
	pool.tasks.SetLimit(w.workerCount)
	return pool
}

// startTask waits for size bytes of budget and a free worker. The worker runs prepare immediately, and
// finish, if not nil, after previous is closed. The returned channel is closed when both have run.
func (pool *workerPool) startTask(previous <-chan struct{}, size int, prepare, finish func(*worker) error) <-chan struct{} {
	w, done := pool.writer, make(chan struct{})
	// Reserving in task order prevents a deadlock in which a task waits for a previous one that has no memory.
	release, err := pool.budget.Reserve(w.ctx, size)
	if err != nil { // The Writer has failed, so no later task does anything.
		close(done)
		return done
	}
	pool.tasks.Go(func() error {
		defer close(done)
		defer release()
		wk := w.takeWorker()
		wk.peakBytes = max(wk.peakBytes, size)
		defer w.idleWorkers.Put(wk, wk.peakBytes)
		err := w.runUnlessFailed(func() error { return prepare(wk) })
		if previous != nil {
			<-previous
		}
		if finish == nil {
			return err
		}
		return w.runUnlessFailed(func() error { return finish(wk) })
	})
	return done
}

func (pool *workerPool) wait() { _ = pool.tasks.Wait() }
