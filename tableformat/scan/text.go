package scan

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"icefs/cache"
	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/text"
	"icefs/tableformat/predicate"
)

// SelectionIterator yields the same selections at each call. A table may have more than fit in memory.
type SelectionIterator func(ctx context.Context, yield func(Selection) error) error

// OpenText returns the rows of the selections as a file of text.
func (r *Reader) OpenText(ctx context.Context, encoding text.Encoding, schema *iceberg.Schema, selections SelectionIterator) (Content, error) {
	key := keyBuilder(nil).addString(encoding.String()).addString(hashSchema(schema)).addString(text.NewEncoder(encoding, schema, r.metadata.Properties()).CacheKey())
	var files, stored int64
	err := selections(ctx, func(s Selection) error {
		key, files, stored = key.addString(r.GetContentKey(s)), files+1, stored+s.Task.File.Size
		return nil
	})
	if err != nil {
		return nil, err
	}
	file, err := r.openOrBuild(ctx, r.getCacheKey("text", key.hash()), stored, func(ctx context.Context, w *os.File) error {
		withTotal := progress.WithListener(ctx, func(done, _ int64, unit string) { progress.Report(ctx, done, files, unit) })
		return r.WriteText(withTotal, &boundedWriter{w: w, remainingBytes: r.store.cache.Limit()}, TextOptions{Encoding: encoding, Schema: schema}, selections)
	})
	if err != nil {
		return nil, err
	}
	return cachedContent{file}, nil
}

// boundedWriter stops a file as soon as the cache could not keep it.
type boundedWriter struct {
	w              io.Writer
	remainingBytes int64
}

func (b *boundedWriter) Write(p []byte) (int, error) {
	if b.remainingBytes -= int64(len(p)); b.remainingBytes < 0 {
		return 0, cache.ErrTooLarge
	}
	return b.w.Write(p)
}

// A file's queue is bounded by its bytes. A bound on the count alone would stop all decoders but
// the first after a few batches, even if a predicate or a projection leaves those nearly empty.
const (
	maxQueuedBytes, maxQueuedChunks = 12 << 20, 256
	// chunkToRowsRatio covers the rows and their text.
	chunkToRowsRatio = 3
	maxChunkWeight   = maxQueuedBytes / 4
)

// textChunk is one batch and, once encoded is signalled, its text.
type textChunk struct {
	// weight estimates the capacity of the buffers, which never shrinks.
	weight  int64
	rows    *batch.Batch
	text    []byte
	err     error
	encoded chan struct{}
}

// textFile is the chunks of one data file, and the release of their memory reservation.
type textFile struct {
	queuedBytes *semaphore.Weighted
	chunks      chan *textChunk
	release     func()
	// err is set before chunks is closed.
	err error
}

// textPipeline decodes a few files ahead, encodes their batches on all cores,
// and writes in order. Every queue is short, which bounds the memory.
type textPipeline struct {
	reader     *Reader
	encoder    *text.Encoder
	options    TextOptions
	files      chan *textFile
	pending    chan *textChunk
	idleChunks sync.Pool
	// remainingRowCount is the part of the limit that writeAll has not used.
	remainingRowCount int64
}

// TextOptions specifies the output of WriteText.
type TextOptions struct {
	Encoding text.Encoding
	Schema   *iceberg.Schema
	// Columns are the top-level fields of Schema to write. Nil means all.
	Columns []iceberg.NestedField
	Where   predicate.Predicate
	// Limit is the maximum row count. Nil means no limit.
	Limit    *int64
	NoHeader bool
}

// errLimitReached cancels the pipeline.
var errLimitReached = errors.New("the row limit is reached")

// WriteText streams the rows of the selections, in order.
func (r *Reader) WriteText(ctx context.Context, w io.Writer, options TextOptions, selections SelectionIterator) error {
	if options.Columns == nil {
		options.Columns = options.Schema.Fields()
	}
	group, ctx := errgroup.WithContext(ctx)
	p := &textPipeline{
		reader:            r,
		encoder:           text.NewEncoder(options.Encoding, iceberg.NewSchema(0, options.Columns...), r.metadata.Properties()),
		options:           options,
		remainingRowCount: math.MaxInt64,
		files:             make(chan *textFile, workerCount),
		pending:           make(chan *textChunk, workerCount),
	}
	if options.Limit != nil {
		p.remainingRowCount = *options.Limit
	}
	for range workerCount {
		group.Go(func() error { p.encodeAll(); return nil })
	}
	group.Go(func() error { return p.decodeAll(ctx, selections) })
	group.Go(func() error { return p.writeAll(ctx, w) })
	if err := group.Wait(); !errors.Is(err, errLimitReached) {
		return err
	}
	return nil
}

func (p *textPipeline) decodeAll(ctx context.Context, selections SelectionIterator) (err error) {
	defer errkind.Recover(&err)
	var decoders sync.WaitGroup
	defer func() {
		close(p.files)
		decoders.Wait()
		close(p.pending)
	}()
	readAhead := budget.NewReadAhead()
	return selections(ctx, func(s Selection) error {
		spec, err := p.reader.getSpec(s.Task.File)
		if err != nil {
			return err
		}
		where := p.options.Where
		switch where.MatchFile(spec, s.Task.File) {
		case datafile.MatchNone:
			return nil
		case datafile.MatchAll:
			where = predicate.Predicate{}
		}
		s.Schema = p.options.Schema
		size := EstimateScanMemory(s)
		release, err := readAhead.Reserve(ctx, size+min(2*size, maxQueuedBytes))
		if err != nil {
			return err
		}
		file := &textFile{chunks: make(chan *textChunk, maxQueuedChunks), queuedBytes: semaphore.NewWeighted(maxQueuedBytes), release: release}
		if err := send(ctx, p.files, file); err != nil {
			return err
		}
		decoders.Go(func() {
			defer close(file.chunks)
			// writeFile reports the error in order, so a file after the limit cannot fail the output.
			file.err = p.reader.scanMatchingRows(ctx, s, p.options.Columns, where, func(b *batch.Batch, rows []int32) error {
				return p.enqueueRows(ctx, file, b, rows)
			})
		})
		return nil
	})
}

func (p *textPipeline) enqueueRows(ctx context.Context, file *textFile, b *batch.Batch, rows []int32) error {
	chunk, ok := p.idleChunks.Get().(*textChunk)
	if !ok {
		chunk = &textChunk{rows: b.CloneEmpty(), encoded: make(chan struct{}, 1)}
	}
	chunk.rows.Reset()
	if len(rows) == b.Len {
		chunk.rows.AppendRange(b, 0, b.Len)
	} else {
		chunk.rows.AppendRows(b, rows)
	}
	chunk.weight = min(max(chunk.weight, chunkToRowsRatio*int64(chunk.rows.Size())), maxChunkWeight)
	if err := file.queuedBytes.Acquire(ctx, chunk.weight); err != nil {
		return err
	}
	if err := send(ctx, p.pending, chunk); err != nil {
		return err
	}
	return send(ctx, file.chunks, chunk)
}

func (p *textPipeline) encodeAll() {
	for chunk := range p.pending {
		chunk.err = p.encode(chunk)
		chunk.encoded <- struct{}{}
	}
}

func (p *textPipeline) encode(chunk *textChunk) (err error) {
	defer errkind.Recover(&err)
	chunk.text, err = p.encoder.AppendRows(chunk.text[:0], chunk.rows)
	return err
}

func (p *textPipeline) writeAll(ctx context.Context, w io.Writer) error {
	if header := p.encoder.AppendHeader(nil); len(header) > 0 && !p.options.NoHeader {
		if _, err := w.Write(header); err != nil {
			return err
		}
	}
	if p.remainingRowCount == 0 {
		return errLimitReached
	}
	var done int64
	for file := range p.files {
		if err := p.writeFile(ctx, w, file); err != nil {
			return err
		}
		file.release()
		done++
		progress.Report(ctx, done, 0, "files")
	}
	return nil
}

func (p *textPipeline) writeFile(ctx context.Context, w io.Writer, file *textFile) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case chunk, more := <-file.chunks:
			if !more {
				return file.err
			}
			<-chunk.encoded
			if int64(chunk.rows.Len) > p.remainingRowCount {
				head := chunk.rows.CloneEmpty()
				head.AppendRange(chunk.rows, 0, int(p.remainingRowCount))
				chunk.rows = head
				chunk.err = p.encode(chunk)
			}
			if chunk.err != nil {
				return chunk.err
			}
			if _, err := w.Write(chunk.text); err != nil {
				return err
			}
			if p.remainingRowCount -= int64(chunk.rows.Len); p.remainingRowCount == 0 {
				return errLimitReached
			}
			file.queuedBytes.Release(chunk.weight)
			p.idleChunks.Put(chunk)
		}
	}
}

func send[T any](ctx context.Context, c chan<- T, value T) error {
	select {
	case c <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
