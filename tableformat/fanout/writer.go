// Package fanout writes batches of rows to the data files of their partitions, with memory that
// depends on neither the number of rows nor the number of partitions.
//
// Write sorts a batch by partition and packs it as a run. Each partition records its segment of the run. When
// the runs reach their limit, a background flush processes them. A partition with enough rows gets a row
// group in its file. The rows of any other partition are spilled to local disk until it has more. A partition
// therefore gets one file, up to the target size, for any input order, and its row groups grow with the file.
//
// All Writers share the memory of package budget. When it is full, the Writer with the most buffered
// rows is flushed, even if its input is idle.
package fanout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/cpu"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/partition"
	"icefs/tableformat/spill"
	"icefs/tableformat/storage"
)

// MaxPartitions is the maximum number of partitions of one Writer.
const MaxPartitions = 100_000

// limits are a Writer's thresholds, which tests reduce.
type limits struct {
	flushBytes    int // bytes of runs that start a flush
	backlogBytes  int // additional bytes of runs while a flush is in progress or an earlier seq is missing
	rowGroupBytes int // minimum bytes of rows in a file's first row groups
	openFiles     int
}

var defaultLimits = limits{flushBytes: 160 << 20, backlogBytes: 40 << 20, rowGroupBytes: 1 << 20, openFiles: 128}

const (
	// minFlushBytes is the smallest flush, unless the shared budget is full.
	minFlushBytes      = 8 << 20
	firstRowGroupBytes = 8 << 20
	maxWorkers         = 8
)

// Config describes the destination table.
type Config struct {
	Storage    storage.Storage
	Location   string // of the table
	Properties iceberg.Properties
	Schema     *iceberg.Schema
	Spec       partition.Spec
	// SpillDir is a local directory. Empty means os.TempDir.
	SpillDir string
	// CheckPartition, if set, validates each partition's values before its first row is buffered.
	CheckPartition func(values []batch.Value) error
}

// Writer is a batch.Sink. The caller must call Close or Abort. After the first error, every call returns that error.
type Writer struct {
	ctx               context.Context
	cancel            context.CancelCauseFunc
	schema            *iceberg.Schema
	spec              partition.Spec
	validatePartition func([]batch.Value) error
	options           parquet.Options
	encoder           *parquet.Encoder
	limits            limits
	workerCount       int
	files             *fileSet
	spill             spill.File
	arena             arena

	// lifecycleMu is read-locked by calls that add rows, and write-locked by Close and Abort.
	lifecycleMu sync.RWMutex
	isClosed    bool

	idleSorters budget.Pool[sorter]
	idleWorkers budget.Pool[worker]

	mu              sync.Mutex
	partitionsByKey map[string]*partitionWriter
	partitions      []*partitionWriter
	nextSeq         int
	earlyRuns       map[int]*sortedRun // runs that arrived before nextSeq, by seq
	earlyBytes      int
	current         generation
	flushDone       chan struct{} // closed when the latest flush ends; nil before the first
	flushingBytes   int           // of the latest flush
	flushedBytes    int           // of all flushes
}

var _ batch.Sink = (*Writer)(nil)

// partitionWriter is the state of one partition.
type partitionWriter struct {
	values    []batch.Value
	flushRank uint64
	segments  []segment // in the current generation
	// The running flush owns the remaining fields.
	spilled       spillChain
	file          *dataFileWriter
	rowGroupCount int
}

// generation holds the runs for the next flush.
type generation struct {
	runs           []*sortedRun
	partitionCount int // partitions that have segments
	size           int
}

// New validates the table's write properties. It performs no I/O.
func New(ctx context.Context, c Config) (*Writer, error) {
	options, err := parquet.ParseOptions(c.Properties)
	if err != nil {
		return nil, err
	}
	w := &Writer{
		schema: c.Schema, spec: c.Spec, validatePartition: c.CheckPartition, options: options, limits: defaultLimits,
		workerCount: min(cpu.Count, maxWorkers), spill: spill.File{Dir: c.SpillDir},
		partitionsByKey: map[string]*partitionWriter{}, earlyRuns: map[int]*sortedRun{},
	}
	if w.encoder, err = parquet.NewEncoder(c.Schema, options); err != nil {
		return nil, err
	}
	if _, err := w.takeSorter(); err != nil {
		return nil, err
	}
	locations, err := newLocationProvider(c)
	if err != nil {
		return nil, err
	}
	w.arena.buffer, w.arena.mapped = budget.NewRowBuffer(w.freeMemory), map[*slab]bool{}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.files = &fileSet{writer: w, storage: c.Storage, locationProvider: locations, prefix: uuid.NewString()}
	w.files.closing.SetLimit(maxConcurrentFileOps)
	return w, nil
}

var errClosed = errors.New("the data file writer is closed or aborted")

// Write adds a batch. Within a partition, rows are in seq order, unless more than limits.backlogBytes
// of later batches arrive before an earlier one.
func (w *Writer) Write(seq int, b *batch.Batch) error {
	w.lifecycleMu.RLock()
	defer w.lifecycleMu.RUnlock()
	defer budget.ReclaimBuffers()
	return w.runUnlessFailed(func() error {
		r, err := w.packBatch(b)
		if err != nil {
			return err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if err := w.reorderLocked(seq, r); err != nil {
			return err
		}
		w.flushIfNeededLocked()
		return nil
	})
}

// runUnlessFailed calls work unless the Writer has failed, and returns the Writer's first error.
func (w *Writer) runUnlessFailed(work func() error) error {
	if w.ctx.Err() == nil {
		if err := callWithRecover(work); err != nil {
			w.cancel(err)
		}
	}
	return context.Cause(w.ctx)
}

func callWithRecover(work func() error) (err error) {
	defer errkind.Recover(&err)
	return work()
}

// reorderLocked buffers r, and adds the runs whose predecessors have all arrived.
func (w *Writer) reorderLocked(seq int, r *sortedRun) error {
	if seq < w.nextSeq {
		return w.addRunLocked(r)
	}
	w.earlyRuns[seq] = r
	w.earlyBytes += r.size()
	for w.earlyRuns[w.nextSeq] != nil || w.earlyBytes > w.limits.backlogBytes+r.size() {
		if w.earlyRuns[w.nextSeq] == nil {
			w.nextSeq = slices.Min(slices.Collect(maps.Keys(w.earlyRuns)))
		}
		next := w.earlyRuns[w.nextSeq]
		delete(w.earlyRuns, w.nextSeq)
		w.nextSeq++
		w.earlyBytes -= next.size()
		if err := w.addRunLocked(next); err != nil {
			return err
		}
	}
	return nil
}

// addRunLocked adds r to the current generation, and its segments to their partitions.
func (w *Writer) addRunLocked(r *sortedRun) error {
	from := int32(0)
	for _, runPartition := range r.partitions {
		p, err := w.getOrCreatePartition(runPartition.key, runPartition.values)
		if err != nil {
			return err
		}
		if len(p.segments) == 0 {
			w.current.partitionCount++
		}
		p.segments = append(p.segments, segment{run: int32(len(w.current.runs)), from: from, to: from + runPartition.rowCount})
		from += runPartition.rowCount
	}
	w.current.size += r.size()
	w.current.runs = append(w.current.runs, r)
	r.partitions = nil
	return nil
}

func (w *Writer) getOrCreatePartition(key string, values []batch.Value) (*partitionWriter, error) {
	p := w.partitionsByKey[key]
	if p == nil {
		if len(w.partitions) == MaxPartitions {
			return nil, errkind.TooLarge.Errorf("the rows have more than %d partitions, the limit for one insert: "+
				"split the input, or use a coarser partition spec", MaxPartitions)
		}
		if w.validatePartition != nil {
			if err := w.validatePartition(values); err != nil {
				return nil, err
			}
		}
		p = &partitionWriter{values: values, flushRank: getFlushRank(key)}
		w.partitionsByKey[key], w.partitions = p, append(w.partitions, p)
	}
	return p, nil
}

// flushIfNeededLocked starts a flush when enough rows are buffered, and waits for the previous flush
// when the backlog is too large. A flush does not take w.mu, so it is held while waiting.
func (w *Writer) flushIfNeededLocked() {
	// Buffering more than one row group for each partition or worker has no benefit. The first row groups
	// are smaller, because a short input would spend more time on page faults than on its rows.
	targetBytes := max(w.current.partitionCount, w.workerCount) * min(w.options.RowGroupBytes/16*15, firstRowGroupBytes+w.flushedBytes/8)
	isDue := w.current.size >= min(w.limits.flushBytes, max(targetBytes, minFlushBytes))
	if isDue || w.flushingBytes+w.current.size >= w.limits.flushBytes+w.limits.backlogBytes {
		w.waitForFlushLocked()
	}
	if isDue {
		w.startFlushLocked(false)
	}
}

// startFlushLocked requires that the previous flush has ended.
func (w *Writer) startFlushLocked(isFinal bool) {
	f, done := w.newFlushLocked(isFinal), make(chan struct{})
	w.flushDone, w.flushingBytes, w.flushedBytes = done, f.size, w.flushedBytes+f.size
	go func() {
		defer close(done)
		f.run()
	}()
}

// freeMemory flushes early when all Writers together exceed the budget. Any Writer's goroutine may call it.
func (w *Writer) freeMemory() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waitForFlushLocked()
	w.arena.trim()
	if budget.AreBuffersFull() && len(w.current.runs) > 0 {
		w.startFlushLocked(false)
		w.waitForFlushLocked()
		w.arena.trim()
	}
}

// flushAll runs the final flush. It takes w.mu to exclude freeMemory.
func (w *Writer) flushAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waitForFlushLocked()
	w.startFlushLocked(true)
	w.waitForFlushLocked()
	w.arena.trim()
}

// Close writes the remaining rows and returns the files, which are not yet synced. On failure it removes them.
func (w *Writer) Close() ([]*datafile.File, error) {
	w.lifecycleMu.Lock()
	defer w.lifecycleMu.Unlock()
	if w.isClosed {
		return nil, context.Cause(w.ctx)
	}
	err := w.runUnlessFailed(func() error {
		if len(w.earlyRuns) > 0 {
			return fmt.Errorf("cannot close the data files: input batch %d was never written", w.nextSeq)
		}
		w.flushAll()
		w.files.wait()
		return nil
	})
	w.releaseResources()
	if err != nil {
		w.files.removeAll()
		return nil, err
	}
	return w.files.listFiles(), nil
}

// Abort removes every file written. It does nothing after Close, because the caller then owns the files and may commit them.
func (w *Writer) Abort() {
	w.cancel(errClosed)
	w.lifecycleMu.Lock()
	defer w.lifecycleMu.Unlock()
	if w.isClosed {
		return
	}
	w.releaseResources()
	w.files.removeAll()
}

func (w *Writer) waitForFlushLocked() {
	if w.flushDone != nil {
		<-w.flushDone
	}
}

// releaseResources frees everything except w.files.
func (w *Writer) releaseResources() {
	w.cancel(errClosed)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waitForFlushLocked()
	w.files.wait()
	w.isClosed = true
	w.arena.close()
	w.spill.Close()
	w.idleSorters.Clear()
	w.idleWorkers.Clear()
	w.partitionsByKey, w.partitions, w.earlyRuns, w.current = nil, nil, nil, generation{}
}
