package scan

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/partition"
)

// A pass divides the file into ranges of row groups, which are read in parallel, and a range
// into windows, which bound the memory. Each window yields one spooledPart for each split.
// Both sizes count all rows of the file, so that a split has the same bytes whether it is
// built alone or with its siblings.
const (
	rowGroupRangeBytes = 80 << 20
	windowBytes        = 96 << 20
)

// rewritePass reads a data file once, for all of its splits.
type rewritePass struct {
	scanner         *rowScanner
	encoder         *parquet.Encoder
	splitFields     []partition.Field
	splits          []*fileSplit
	splitIndexByKey map[string]int
	spool           *spool
	idleWindows     budget.Pool[window]
	encoders        budget.Pool[partEncoder]
}

// fileSplit is the rows of one data file that belong in one directory.
type fileSplit struct {
	selection    Selection
	partitionKey string

	mu    sync.Mutex
	parts []spooledPart
}

func (r *Reader) newRewritePass(ctx context.Context, s Selection) (_ *rewritePass, err error) {
	outputFields := s.listOutputFields()
	p := &rewritePass{splitIndexByKey: map[string]int{}}
	// The table's write properties can change, and these bytes must not.
	if p.encoder, err = parquet.NewEncoder(iceberg.NewSchema(0, outputFields...), parquet.Options{}); err != nil {
		return nil, fmt.Errorf("%s must be rewritten: %w", s.Task.File.Path, err)
	}
	extraIDs := listSourceIDs(s.Filter.Fields())
	if p.splits, p.splitFields, s.Filter, err = r.listSplits(ctx, s); err != nil {
		return nil, err
	}
	for i, split := range p.splits {
		p.splitIndexByKey[split.partitionKey] = i
	}
	src, err := r.openSource(ctx, s.Task.File)
	if err != nil {
		return nil, err
	}
	if p.scanner, err = r.newRowScanner(ctx, src, s, outputFields, extraIDs); err != nil {
		src.close()
		return nil, err
	}
	return p, nil
}

func (p *rewritePass) run(ctx context.Context) error {
	defer p.idleWindows.Clear()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(workerCount)
	file := p.scanner.source.parquet
	for from, to := 0, 0; from < file.RowGroupCount() && groupCtx.Err() == nil; from = to {
		size := file.EstimateRowBytes(from)
		for to = from + 1; to < file.RowGroupCount() && size+file.EstimateRowBytes(to) <= rowGroupRangeBytes; to++ {
			size += file.EstimateRowBytes(to)
		}
		from, to := from, to
		group.Go(func() (err error) {
			defer errkind.Recover(&err)
			return budget.Decode.Run(groupCtx, min(size, windowBytes)+file.EstimateReadMemory(from), func() error {
				return p.readRowGroups(groupCtx, from, to)
			})
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func (p *rewritePass) readRowGroups(ctx context.Context, from, to int) (err error) {
	w := p.idleWindows.Take()
	if w == nil {
		if w, err = newWindow(p); err != nil {
			return err
		}
	}
	w.nextPart = spooledPart{rowGroupIndex: from}
	err = p.scanner.read(ctx, from, to, func(b *batch.Batch, rows []int32) error {
		if err := w.add(b, rows); err != nil || w.seenBytes < windowBytes {
			return err
		}
		return w.flush(ctx)
	})
	if err == nil {
		err = w.flush(ctx)
	}
	if err == nil {
		p.idleWindows.Put(w, w.peakBytes)
	}
	return err
}
