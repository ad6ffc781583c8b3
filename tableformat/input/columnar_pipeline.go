package input

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

const (
	readAheadBatches = 2
	// maxGroupParallelism is enough readers, and enough senders, to keep the sink's encoders busy.
	maxGroupParallelism = 4
	// maxReadAheadBytes bounds the memory of one file's prefetched row groups.
	maxReadAheadBytes = 128 << 20
)

// prefetchedGroup is a row group that is read while earlier ones are sent to the sink.
type prefetchedGroup struct {
	batches chan convertedBatch
	err     error // set when batches is closed

	reservedBytes int
	release       func()
}

// convertedBatch has the valid and the rejected rows of a range of the file.
type convertedBatch struct {
	rows     *batch.Batch
	rejected []RejectedRow
}

// groupPipeline reads row groups in parallel, within the memory budget.
type groupPipeline struct {
	rows      *columnarReader
	readers   sync.WaitGroup
	batchPool budget.Pool[batch.Batch]
	// queue has the row groups that are being read, in order. nextGroup follows its last.
	queue         []*prefetchedGroup
	nextGroup     int
	reservedBytes int
}

// sendAll writes the batches of all row groups to sink, with sequence numbers in file order.
func (f *columnarReader) sendAll(ctx context.Context, sink batch.Sink) error {
	ctx, cancel := context.WithCancel(ctx)
	p := &groupPipeline{rows: f}
	defer p.close()
	defer cancel()
	senders, ctx := errgroup.WithContext(ctx)
	senders.SetLimit(min(getParallelism(), maxGroupParallelism))

	var readErr error
	seq := 0
	for group := 0; group < f.file.GetGroupCount() && readErr == nil; group++ {
		if readErr = p.fillQueue(ctx); readErr != nil {
			break
		}
		for converted := range p.queue[0].batches {
			for _, row := range converted.rejected {
				if err := f.target.Reject(row); err != nil {
					return cmp.Or(senders.Wait(), err)
				}
			}
			b, batchSeq := converted.rows, seq
			seq++
			release, err := budget.Ingest.Reserve(ctx, ingestExpansion*b.Size())
			if err != nil {
				return cmp.Or(senders.Wait(), err)
			}
			senders.Go(func() (err error) {
				defer release()
				defer errkind.Recover(&err)
				defer p.batchPool.Put(b, b.Size())
				return sink.Write(batchSeq, b)
			})
		}
		readErr = p.queue[0].err
		p.popGroup()
	}
	if err := cmp.Or(senders.Wait(), readErr); err != nil || seq > 0 {
		return err
	}
	return sink.Write(0, batch.New(f.target.Schema))
}

// fillQueue starts reading as many row groups as fit. It waits for memory only while it holds none.
func (p *groupPipeline) fillQueue(ctx context.Context) (err error) {
	file := p.rows.file
	for len(p.queue) < min(getParallelism(), maxGroupParallelism) && p.nextGroup < file.GetGroupCount() {
		prefetched := &prefetchedGroup{batches: make(chan convertedBatch, readAheadBatches), reservedBytes: file.EstimateReadMemory(p.nextGroup)}
		isReserved := false
		switch {
		case len(p.queue) == 0:
			prefetched.release, err = budget.Decode.Reserve(ctx, prefetched.reservedBytes)
			isReserved = err == nil
		case p.reservedBytes+prefetched.reservedBytes <= maxReadAheadBytes:
			prefetched.release, isReserved = budget.Decode.TryReserve(prefetched.reservedBytes)
		}
		if !isReserved {
			return err
		}
		group := p.nextGroup
		p.readers.Go(func() { p.readGroup(ctx, group, prefetched) })
		p.queue, p.nextGroup, p.reservedBytes = append(p.queue, prefetched), group+1, p.reservedBytes+prefetched.reservedBytes
	}
	return nil
}

func (p *groupPipeline) readGroup(ctx context.Context, group int, prefetched *prefetchedGroup) {
	defer close(prefetched.batches)
	prefetched.err = p.rows.readValidRows(ctx, group, func(b *batch.Batch, rejected []RejectedRow) error {
		copied := p.batchPool.Take()
		if copied == nil {
			copied = batch.New(p.rows.target.Schema)
		}
		copied.Reset()
		copied.AppendRange(b, 0, b.Len)
		select {
		case prefetched.batches <- convertedBatch{copied, rejected}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (p *groupPipeline) popGroup() {
	p.queue[0].release()
	p.queue, p.reservedBytes = p.queue[1:], p.reservedBytes-p.queue[0].reservedBytes
}

// close requires that the readers' context is cancelled.
func (p *groupPipeline) close() {
	p.readers.Wait()
	for len(p.queue) > 0 {
		p.popGroup()
	}
	p.batchPool.Clear()
}
