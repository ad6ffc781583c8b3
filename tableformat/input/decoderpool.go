package input

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	fastutf8 "github.com/segmentio/asm/utf8"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/cpu"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// getParallelism returns how many chunks or row groups are decoded concurrently. The limit bounds memory.
func getParallelism() int { return min(cpu.Count, 32) }

// ingestExpansion is the memory for each byte of a chunk or batch, including the copies made by parsing and sorting.
const ingestExpansion = 3

// decoderPool decodes chunks into batches concurrently, and writes them to sink.
type decoderPool struct {
	ctx          context.Context
	syntax       recordSyntax
	isTranscoded bool
	target       *boundTarget
	sink         batch.Sink
	// semaphore has an element for each decoderState in use.
	semaphore chan struct{}
	idle      budget.Pool[decoderState]
	running   sync.WaitGroup
	// lastChunkDone is closed when all chunks so far have finished. It is nil without Target.Reject.
	lastChunkDone chan struct{}

	failed atomic.Bool
	mu     sync.Mutex
	err    error // of all errors, the earliest in the file
	errSeq int
}

type decoderState struct {
	decode recordDecoder
	batch  *batch.Batch
	rows   []int32
}

// reportError records the error of batch seq, unless an earlier batch has failed.
func (pool *decoderPool) reportError(seq int, err error) {
	if err == nil {
		return
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.err == nil || seq < pool.errSeq {
		pool.errSeq, pool.err = seq, err
	}
	pool.failed.Store(true)
}

func (pool *decoderPool) hasFailedBefore(seq int) bool {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	return pool.err != nil && pool.errSeq < seq
}

// acquire waits for an idle decoderState. The caller must release it.
func (pool *decoderPool) acquire() *decoderState {
	pool.semaphore <- struct{}{}
	if state := pool.idle.Take(); state != nil {
		return state
	}
	return pool.newDecoderState()
}

func (pool *decoderPool) release(state *decoderState) {
	pool.idle.Put(state, max(state.batch.Size(), chunkSize))
	<-pool.semaphore
}

func (pool *decoderPool) newDecoderState() *decoderState {
	return &decoderState{decode: pool.syntax.newDecoder(), batch: batch.New(pool.target.Schema)}
}

// processChunk decodes c and takes ownership of its buffer. It runs in the background unless wait is set.
func (pool *decoderPool) processChunk(c chunk, wait bool) {
	release, err := budget.Ingest.Reserve(pool.ctx, ingestExpansion*len(c.buf))
	if err != nil {
		pool.reportError(math.MaxInt, err)
		return
	}
	state := pool.acquire()
	// Oversized records are decoded one at a time, and their buffers are not reused.
	isOversized := len(c.buf) > 4*chunkSize
	rejects := &rejectQueue{pool: pool, previous: pool.lastChunkDone}
	if pool.target.Reject != nil {
		pool.lastChunkDone = make(chan struct{})
	}
	done := pool.lastChunkDone
	work := func() {
		if done != nil {
			defer close(done)
			defer rejects.waitForEarlierChunks()
		}
		defer release()
		for _, span := range c.spans {
			err := pool.decodeSpan(state, c.buf, span, rejects)
			if err == nil {
				err = pool.writeBatch(span.seq, state.batch)
			}
			// The rejected rows precede a record that fails the file.
			err = cmp.Or(rejects.flush(span.seq), err)
			if pool.reportError(span.seq, err); err != nil {
				break
			}
		}
		if freeBuffer(c.buf); isOversized {
			state = pool.newDecoderState()
		}
		pool.release(state)
	}
	if wait || isOversized {
		work()
	} else {
		pool.running.Go(work)
	}
}

func (pool *decoderPool) wait() error {
	pool.running.Wait()
	return pool.err
}

// decodeSpan fills state.batch. rejects may be nil without Target.Reject.
func (pool *decoderPool) decodeSpan(state *decoderState, buf []byte, span recordSpan, rejects *rejectQueue) (err error) {
	defer errkind.Recover(&err)
	if err := pool.ctx.Err(); err != nil {
		return err
	}
	switch _, err := pool.decodeRecords(state, buf, span.start, span.end, false); {
	case err == nil:
		return nil
	case pool.target.Reject != nil:
		return rejects.decodeValidRecords(state, buf, span)
	default:
		return cmp.Or(pool.locateError(state, buf, span), addLineNumber(span.line, err))
	}
}

func (pool *decoderPool) writeBatch(seq int, b *batch.Batch) (err error) {
	defer errkind.Recover(&err)
	return pool.sink.Write(seq, b)
}

// decodeRecords fills state.batch from all records of buf[start:end], or from only the first.
func (pool *decoderPool) decodeRecords(state *decoderState, buf []byte, start, end int, isSingleRecord bool) (next int, err error) {
	state.batch.Reset()
	for next = start; err == nil && next < end && (next == start || !isSingleRecord); {
		next, err = state.decode(buf, next, end, isSingleRecord, state.batch)
	}
	// An encoding error takes precedence, because it explains any other error in its record.
	if err = cmp.Or(checkEncoding(buf[start:next], pool.isTranscoded), err); err != nil {
		return next, err
	}
	if rowErr := pool.target.checkPathFilter(state.batch, &state.rows); rowErr != nil {
		return next, rowErr.err
	}
	return next, nil
}

// locateError decodes a span record by record, and returns the first error with its line number.
func (pool *decoderPool) locateError(state *decoderState, buf []byte, span recordSpan) error {
	for offset := span.start; offset < span.end; {
		next, err := pool.decodeRecords(state, buf, offset, span.end, true)
		if err != nil {
			return addLineNumber(span.line+countLines(buf[span.start:offset]), err)
		}
		offset = next
	}
	return nil
}

func checkEncoding(data []byte, isTranscoded bool) error {
	if isTranscoded && bytes.ContainsRune(data, utf8.RuneError) {
		return fmt.Errorf("the text has bytes that are invalid in its encoding; check %s", text.PropertyEncoding)
	}
	if fastutf8.Valid(data) {
		return nil
	}
	offset := 0
	for r, size := utf8.DecodeRune(data); r != utf8.RuneError || size > 1; r, size = utf8.DecodeRune(data[offset:]) {
		offset += size
	}
	return fmt.Errorf("the text is not UTF-8 at %s; save it as UTF-8, or for delimited text set %s (for example to windows-1252 or gbk)",
		text.Quote(string(data[max(0, offset-10):min(len(data), offset+10)])), text.PropertyEncoding)
}
