package extsort

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"icefs/tableformat/batch"
	"icefs/tableformat/spill"
)

// countMergeableRuns returns how many of the first runs one merge has memory for.
func (s *Sorter) countMergeableRuns(runs []*run) int {
	size := 0
	for i, r := range runs {
		// A cursor holds up to two blocks, and the buffer may get a copy of them.
		if size += 4 * r.maxBlockBytes; size > s.memoryBytes && i >= 2 {
			return i
		}
	}
	return len(runs)
}

// reduceRuns is one pass that merges adjacent runs. It stops when one more merge can take all runs.
func (s *Sorter) reduceRuns(ctx context.Context) error {
	for i := 0; i < len(s.runs)-1 && s.countMergeableRuns(s.runs) < len(s.runs); i++ {
		merged, end := &run{}, i+s.countMergeableRuns(s.runs[i:])
		if err := s.mergeRuns(ctx, s.runs[i:end], s.newRunWriter(merged)); err != nil {
			return err
		}
		s.runs = slices.Replace(s.runs, i, end, merged)
	}
	return nil
}

// cursor has the next rows of a run.
type cursor struct {
	rows         *batch.Batch
	nextRow      int
	unreadBlocks []spill.Batch
}

func (c *cursor) getLastKey() []byte { return getKeys(c.rows).BytesAt(c.rows.Len - 1) }

// refillCursor reads the next block when less than half of a usual one is left, so that each round of a merge takes many rows.
func (s *Sorter) refillCursor(c *cursor) error {
	leftCount := c.rows.Len - c.nextRow
	if len(c.unreadBlocks) == 0 || leftCount > 0 && 2*leftCount*c.rows.Size()/c.rows.Len >= s.memoryBytes/blocksPerMemory {
		return nil
	}
	s.block.Reset()
	s.block.AppendRange(c.rows, c.nextRow, c.rows.Len)
	err := s.file.ReadBatch(s.block, c.unreadBlocks[0], &s.fileBuffer)
	c.rows, s.block = s.block, c.rows
	c.nextRow, c.unreadBlocks = 0, c.unreadBlocks[1:]
	return err
}

// mergeRuns works on ranges of rows. Each round moves the rows that precede every unread row to the buffer, and sorts that.
func (s *Sorter) mergeRuns(ctx context.Context, runs []*run, write blockWriter) error {
	cursors := make([]*cursor, len(runs))
	for i, r := range runs {
		cursors[i] = &cursor{rows: s.block.CloneEmpty(), unreadBlocks: r.blocks}
	}
	for {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		// limiting is the first cursor with the smallest last key, among those with unread blocks.
		var limiting *cursor
		for _, c := range cursors {
			if err := s.refillCursor(c); err != nil {
				return err
			}
			if len(c.unreadBlocks) > 0 && (limiting == nil || bytes.Compare(c.getLastKey(), limiting.getLastKey()) < 0) {
				limiting = c
			}
		}
		s.bufferRowsUpTo(cursors, limiting)
		if err := s.writeSorted(write); err != nil || limiting == nil {
			return err
		}
	}
}

// bufferRowsUpTo takes the rows up to the last one of limiting or, if that is nil, all rows.
func (s *Sorter) bufferRowsUpTo(cursors []*cursor, limiting *cursor) {
	includesEqual := true // Equal keys of later runs must follow the unread ones of limiting.
	for _, c := range cursors {
		end := c.rows.Len
		if limiting != nil {
			keys, limit := getKeys(c.rows), limiting.getLastKey()
			end = c.nextRow + sort.Search(end-c.nextRow, func(i int) bool {
				order := bytes.Compare(keys.BytesAt(c.nextRow+i), limit)
				return order > 0 || order == 0 && !includesEqual
			})
		}
		s.buffered.AppendRange(c.rows, c.nextRow, end)
		c.nextRow, includesEqual = end, includesEqual && c != limiting
	}
}
