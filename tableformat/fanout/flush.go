package fanout

import (
	"cmp"
	"slices"

	"icefs/tableformat/base/budget"
)

const (
	// minSplitBytes is the smallest row group that is split off only to use another worker.
	minSplitBytes = 8 << 20
	// minBytesPerColumn keeps the row groups of wide tables large relative to their footer metadata.
	minBytesPerColumn = 4 << 10
)

// flush encodes or spills the rows of one generation.
type flush struct {
	*Writer
	generation
	isFinal bool
	tasks   []partitionTask
}

type partitionTask struct {
	partition *partitionWriter
	segments  []segment
}

// newFlushLocked takes over the current generation. The final flush also includes partitions without
// new rows, to close their files.
func (w *Writer) newFlushLocked(isFinal bool) *flush {
	f := &flush{Writer: w, generation: w.current, isFinal: isFinal}
	slices.SortFunc(w.partitions, func(a, b *partitionWriter) int { return cmp.Compare(a.flushRank, b.flushRank) })
	for _, p := range w.partitions {
		if isFinal || len(p.segments) > 0 {
			f.tasks = append(f.tasks, partitionTask{p, p.segments})
			p.segments = nil
		}
	}
	w.current = generation{}
	return f
}

// run records any error in the Writer.
func (f *flush) run() {
	pool := f.newWorkerPool(budget.Encode)
	for i, task := range f.tasks {
		if f.ctx.Err() != nil {
			break
		}
		f.tasks[i].segments = nil
		f.flushPartition(pool, task.partition, task.segments)
	}
	pool.wait()
	for _, r := range f.runs {
		f.arena.releaseSlab(r.slab)
	}
}

// estimateSize estimates the bytes of segments from the average row size of their runs.
func (f *flush) estimateSize(segments ...segment) (size int) {
	for _, s := range segments {
		r := f.runs[s.run]
		size += len(r.data) * int(s.to-s.from) / r.rowCount
	}
	return size
}

// flushPartition starts the tasks of one partition.
func (f *flush) flushPartition(pool *workerPool, p *partitionWriter, segments []segment) {
	size := p.spilled.size + f.estimateSize(segments...)
	if !f.isFinal && size < f.getMinRowGroupBytes(p) {
		pool.startTask(nil, 2*(size-p.spilled.size), func(wk *worker) error { return wk.spillRows(p, f.appendRanges(nil, segments)) }, nil)
		return
	}
	maxGroupBytes := min(f.options.RowGroupBytes, max(f.size/f.workerCount+1, minSplitBytes))
	groupCount := max((size+maxGroupBytes-1)/maxGroupBytes, 1)
	spilled := p.spilled
	p.spilled = spillChain{}
	var previous <-chan struct{}
	for isFirst := true; isFirst || len(segments) > 0; isFirst = false {
		var head []segment
		// A small remainder is rounding error, and does not get its own row group.
		if head, segments = f.splitSegments(segments, size/groupCount-spilled.size); 16*f.estimateSize(segments...) <= size/groupCount {
			head, segments = append(head, segments...), nil
		}
		spilledRows, isLast := spilled, f.isFinal && len(segments) == 0
		previous = pool.startTask(previous, estimateEncodeMemory(size/groupCount)+spilledRows.size,
			func(wk *worker) error {
				ranges, err := spilledRows.readRows(&f.spill, wk.resizeRecord(spilledRows.size))
				if err != nil {
					return err
				}
				return wk.encodeRowGroup(f.appendRanges(ranges, head))
			},
			func(wk *worker) error { return f.files.appendRowGroup(p, &wk.rowGroup, isLast) })
		spilled = spillChain{}
	}
}

// estimateEncodeMemory adds the pages and the compressor's state to a row group of size bytes.
func estimateEncodeMemory(size int) int {
	const maxOverheadBytes = 10 << 20
	return size + min(4*size, maxOverheadBytes)
}

// getMinRowGroupBytes grows with p.rowGroupCount, so that a long input does not produce many small row groups.
func (f *flush) getMinRowGroupBytes(p *partitionWriter) int {
	size := max(f.limits.rowGroupBytes, minBytesPerColumn*f.encoder.ColumnCount())
	return min(size*(1+p.rowGroupCount/4), f.options.RowGroupBytes/2)
}

// splitSegments returns the first size bytes of segments, rounded up to a row, and the rest.
func (f *flush) splitSegments(segments []segment, size int) (head, rest []segment) {
	for i, s := range segments {
		segmentSize := f.estimateSize(s)
		if size <= 0 {
			return slices.Clip(segments[:i]), segments[i:]
		}
		if middle := s.from + int32(size*int(s.to-s.from)/max(segmentSize, size)) + 1; middle < s.to {
			head = append(slices.Clone(segments[:i]), segment{s.run, s.from, middle})
			segments[i].from = middle
			return head, segments[i:]
		}
		size -= segmentSize
	}
	return segments, nil
}

func (f *flush) appendRanges(dst []rowRange, segments []segment) []rowRange {
	dst = slices.Grow(dst, len(segments))
	for _, s := range segments {
		dst = append(dst, rowRange{f.runs[s.run].data, int(s.from), int(s.to)})
	}
	return dst
}
