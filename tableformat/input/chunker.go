package input

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

const (
	maxRecordBytes = 64 << 20
	// syncCheckedBytes is how much text is validated before Write returns, because shells ignore an error from close.
	syncCheckedBytes = 1 << 20
	chunkSize        = 1 << 20
	// chunkPadding is spare capacity after a chunk, which decoders over-read and use as scratch space.
	chunkPadding = 128 << 10
)

// recordSyntax describes the records of one text file.
type recordSyntax interface {
	// readHeader reads what precedes the rows, and returns its length. If it needs more text, it returns
	// false and is called again. With atEnd, false means that the file is empty.
	readHeader(head []byte, atEnd bool) (skip int, ok bool, err error)
	// findLastRecordEnd returns the end of the last complete record, or 0. data starts at a record boundary.
	findLastRecordEnd(data []byte) int
	// checkLastLine validates a prefix of the file's last non-blank line, at the end of the file.
	checkLastLine(last []byte) error
	// newDecoder returns a decoder for one goroutine.
	newDecoder() recordDecoder
	// getLayout is valid once readHeader has returned true.
	getLayout() TextLayout
}

// recordDecoder appends the first records of buf[offset:end] to b, or only one if isSingleRecord. It
// returns the offset of the next record. It may use buf past its length.
type recordDecoder func(buf []byte, offset, end int, isSingleRecord bool, b *batch.Batch) (next int, err error)

// chunk holds complete records, divided into one span for each batch.
type chunk struct {
	buf   []byte
	spans []recordSpan
}

// recordSpan is the byte range, first line number and sequence number of one batch.
type recordSpan struct{ start, end, line, seq int }

var bufferPool = sync.Pool{New: func() any { return new([chunkSize + chunkPadding]byte) }}

func newBuffer(size int) []byte {
	if size > chunkSize {
		return make([]byte, 0, size+chunkPadding)
	}
	return bufferPool.Get().(*[chunkSize + chunkPadding]byte)[:0]
}

func freeBuffer(buf []byte) {
	if cap(buf) == chunkSize+chunkPadding {
		bufferPool.Put((*[chunkSize + chunkPadding]byte)(buf[:cap(buf)]))
	}
}

// chunker splits a file's text into chunks for a decoderPool.
type chunker struct {
	syntax    recordSyntax
	decoders  *decoderPool
	maxRows   int
	itemBytes int // of the largest struct in a list or map

	buf           []byte // text that is not yet in a chunk; starts at a record boundary
	hasReadHeader bool
	line          int // of buf's first byte
	seq           int

	lastLine       []byte // a prefix of the last non-blank line so far
	lastLineNumber int

	// coalescer is active if Target.ChecksEveryWrite has returned true.
	coalescer coalescer

	sink        TextSink // nil if the sink does not implement TextSink
	tracker     textTracker
	hasFirstRow bool
	// The first loadedBytes of buf were loaded earlier. unfinishedLine is the last of those bytes while
	// the rest of its line terminator may follow, and otherwise a line feed.
	loadedBytes    int
	unfinishedLine byte
}

// readRecords sends the rows of src to sink, and closes src.
func readRecords(ctx context.Context, src *textReader, s recordSyntax, t *boundTarget, sink batch.Sink, workerCount int) error {
	defer src.close()
	pool := &decoderPool{ctx: ctx, syntax: s, isTranscoded: src.isTranscoded, target: t, sink: sink}
	pool.semaphore = make(chan struct{}, workerCount)
	c := &chunker{syntax: s, decoders: pool, maxRows: t.getMaxBatchRows(), buf: newBuffer(chunkSize), line: 1}
	c.itemBytes = t.getMaxItemSize(t.fields, false)
	c.sink, _ = sink.(TextSink)
	if c.tracker.unmatched = t.Previous.Parts; !t.Previous.IsAppend || !t.Previous.IsUnterminated {
		c.unfinishedLine = '\n'
	}
	defer func() { freeBuffer(c.buf) }()
	defer pool.idle.Clear()
	defer pool.running.Wait()
	err := c.run(ctx, src)
	// A decoder's error is earlier in the file than the chunker's.
	if workerErr := pool.wait(); workerErr != nil {
		return workerErr
	}
	if err == nil && c.sink != nil {
		c.sink.SetTextSummary(c.buildSummary(src))
	}
	return err
}

func (c *chunker) run(ctx context.Context, src io.Reader) error {
	for totalBytes := 0; !c.decoders.failed.Load(); {
		if err := ctx.Err(); err != nil {
			return err
		}
		before, size := len(c.buf), cap(c.buf)-chunkPadding
		n, err := src.Read(c.buf[before:size])
		c.buf = c.buf[:before+n]
		if c.sink != nil {
			if isResumed, err := c.trackText(before); err != nil {
				return err
			} else if isResumed {
				totalBytes = 0
			}
		}
		if t := c.decoders.target; !c.coalescer.isActive && totalBytes >= syncCheckedBytes && t.ChecksEveryWrite != nil && t.Reject == nil {
			c.coalescer.isActive = t.ChecksEveryWrite()
		}
		isSynchronous := totalBytes < syncCheckedBytes || c.coalescer.isActive
		totalBytes += n
		switch {
		case err == io.EOF:
			return c.finish()
		case err == nil && (len(c.buf) == size || isSynchronous && bytes.ContainsAny(c.buf[max(0, before-1):], "\r\n")):
			err = c.dispatchRecords(false, isSynchronous)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *chunker) finish() error {
	if len(c.buf) > 0 && c.buf[len(c.buf)-1] != '\n' {
		c.buf = append(c.buf, '\n')
	}
	if err := c.dispatchRecords(true, true); err != nil || !c.hasReadHeader {
		return err
	}
	if len(c.buf) > 0 {
		if err := c.rejectLastLine(); err != nil {
			return err
		}
	}
	if c.flushCoalescer(); c.seq == 0 {
		return c.decoders.sink.Write(0, batch.New(c.decoders.target.Schema))
	}
	return addLineNumber(c.lastLineNumber, c.syntax.checkLastLine(c.lastLine))
}

// dispatchRecords passes the complete records in buf to a decoder, and makes space for more text. If
// wait is set, they are validated before it returns.
func (c *chunker) dispatchRecords(atEnd, wait bool) error {
	start := 0
	if !c.hasReadHeader {
		var err error
		if start, c.hasReadHeader, err = c.syntax.readHeader(c.buf, atEnd); err != nil {
			return classifyAsInvalid(err)
		} else if !c.hasReadHeader {
			return c.growBuffer(atEnd)
		}
	}
	if err := c.prepareSample(); err != nil {
		return classifyAsInvalid(err)
	}
	start, c.loadedBytes = max(start, c.loadedBytes), 0
	c.line += countLines(c.buf[:start])
	if isHeld, err := c.sampleRows(start, atEnd); isHeld || err != nil {
		return err
	}
	end := len(c.buf)
	if !atEnd {
		end = start + c.syntax.findLastRecordEnd(c.buf[start:])
	}
	if c.decoders.target.Reject != nil {
		end = c.excludeInvalidLastLine(start, end)
	}
	if end == 0 {
		return c.growBuffer(atEnd)
	}
	records, rest := chunk{buf: c.buf[:end]}, c.buf[end:]
	c.buf = append(newBuffer(min(2*len(rest), maxRecordBytes+len("\r\n"))), rest...)
	firstSeq := c.seq
	c.addSpans(&records, start, end)
	c.saveLastLine(records.buf[start:])
	if !c.hasFirstRow {
		c.reportFirstRowHash(c.selectFirstRow(records.buf[start:]))
	}
	if c.coalescer.isActive {
		c.seq = firstSeq
		return c.coalesce(records)
	}
	c.decoders.processChunk(records, wait)
	return nil
}

// selectFirstRow returns text whose first line identifies the first row of records.
func (c *chunker) selectFirstRow(records []byte) []byte {
	if _, isMarked := c.syntax.(jsonDocumentSyntax); !isMarked {
		return records
	}
	value := findFirstJSONValue(records)
	if len(value) == 0 {
		return nil
	}
	return append(bytes.Join(bytes.Fields(value[:min(len(value), maxSampleBytes)]), nil), '\n')
}

func (c *chunker) saveLastLine(records []byte) {
	if start, line := c.findLastNonBlankLine(records); len(line) > 0 {
		c.lastLine = append(c.lastLine[:0], line...)
		c.lastLineNumber = c.line - countLines(records[start:])
	}
}

// findLastNonBlankLine returns the offset and a prefix of the last line that has more than delimiters and spaces.
// It finds none in a JSON document, which has no check of its last line and may be one line.
func (c *chunker) findLastNonBlankLine(records []byte) (start int, prefix []byte) {
	const maxBytes = 4 << 10
	if _, isMarked := c.syntax.(jsonDocumentSyntax); isMarked {
		return 0, nil
	}
	trimmed := bytes.TrimRight(records, text.Delimiters+" \r\n")
	start = findLastLineEnd(trimmed)
	return start, trimmed[start:min(len(trimmed), start+maxBytes)]
}

// growBuffer enlarges buf if an incomplete record fills it.
func (c *chunker) growBuffer(atEnd bool) error {
	const maxBytes = maxRecordBytes + len("\r\n")
	switch {
	case atEnd, len(c.buf) < cap(c.buf)-chunkPadding:
	case len(c.buf) >= maxBytes:
		return addLineNumber(c.line, errkind.TooLarge.Errorf(
			"the record exceeds the limit of %d MiB; check for an unclosed quote", maxRecordBytes>>20))
	default:
		old, size := c.buf, 4*len(c.buf)
		if size >= maxRecordBytes {
			size = maxBytes
		}
		c.buf = append(newBuffer(size), old...)
		freeBuffer(old)
	}
	return nil
}

// addSpans adds records.buf[start:end] as spans of at most maxRows records, whose lists fit in a batch.
func (c *chunker) addSpans(records *chunk, start, end int) {
	if start == end {
		return
	}
	data := records.buf[start:end]
	lineFeeds, carriageReturns := bytes.Count(data, []byte{'\n'}), bytes.Count(data, []byte{'\r'})
	maxRecords := max(lineFeeds, carriageReturns)
	if _, isMarked := c.syntax.(jsonDocumentSyntax); isMarked {
		maxRecords = bytes.Count(data, []byte{text.JSONRowEnd})
	}
	if maxRecords > c.maxRows || maxRecords > 1 && c.hasWideLists(data) {
		for excess := len(data) / 2; excess > 0; excess /= 2 {
			if middle := c.syntax.findLastRecordEnd(data[:len(data)-excess]); middle > 0 {
				c.addSpans(records, start, start+middle)
				c.addSpans(records, start+middle, end)
				return
			}
		}
	}
	records.spans = append(records.spans, recordSpan{start, end, c.line, c.seq})
	c.seq++
	c.line += cmp.Or(lineFeeds, carriageReturns) // as countLines
}

// hasWideLists reports whether the struct items in data could exceed maxDefaultedBytes in memory.
func (c *chunker) hasWideLists(data []byte) bool {
	if len(data)*c.itemBytes <= maxDefaultedBytes {
		return false
	}
	items := 0
	for _, item := range []string{"{", "null", `""`, text.HiveNull, "\x02"} {
		items += bytes.Count(data, []byte(item))
	}
	return items*c.itemBytes > maxDefaultedBytes
}

// countLines counts as sed and editors do: carriage returns count only if there is no line feed.
func countLines(data []byte) int {
	return cmp.Or(bytes.Count(data, []byte{'\n'}), bytes.Count(data, []byte{'\r'}))
}

// findLastLineEnd returns the offset after the last line terminator in data, or 0.
func findLastLineEnd(data []byte) int {
	for i, c := range slices.Backward(data) {
		if isLineTerminator(c) {
			return i + 1
		}
	}
	return 0
}

// addLineNumber returns nil if err is nil.
func addLineNumber(line int, err error) error {
	if err == nil {
		return nil
	}
	return classifyAsInvalid(fmt.Errorf("line %d: %w", line, err))
}

// addLineNumberAt is addLineNumber for the line of head[offset], where head is the start of the text.
func addLineNumberAt(head []byte, offset int, err error) error {
	return addLineNumber(1+countLines(head[:offset]), err)
}

func isLineTerminator(c byte) bool { return c == '\n' || c == '\r' }
