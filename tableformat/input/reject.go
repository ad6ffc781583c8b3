package input

import (
	"bytes"
	"errors"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

const (
	// retryBlockBytes is how much of a failed span is decoded at a time, so that few valid rows take the slow path.
	retryBlockBytes = 8 << 10
	// maxPendingRejects bounds the rejected rows that one chunk holds in memory.
	maxPendingRejects = 4096
)

var errEarlierChunkFailed = errors.New("an earlier chunk of the file has failed")

// rejectQueue passes the invalid rows of one chunk to Target.Reject, after those of all earlier chunks.
type rejectQueue struct {
	pool *decoderPool
	// previous is closed when all earlier chunks have finished. It is nil if there are none.
	previous <-chan struct{}
	pending  []RejectedRow
}

func (q *rejectQueue) waitForEarlierChunks() {
	if q.previous != nil {
		<-q.previous
	}
}

// flush reports the pending rows, which belong to batch seq.
func (q *rejectQueue) flush(seq int) (err error) {
	defer errkind.Recover(&err)
	rows := q.pending
	if q.pending = nil; len(rows) == 0 {
		return nil
	}
	if q.waitForEarlierChunks(); q.pool.hasFailedBefore(seq) {
		return errEarlierChunkFailed
	}
	for _, row := range rows {
		if err := q.pool.target.Reject(row); err != nil {
			return err
		}
	}
	return nil
}

// decodeValidRecords fills state.batch with the valid rows of a span, and adds the others to q.
func (q *rejectQueue) decodeValidRecords(state *decoderState, buf []byte, span recordSpan) error {
	pool, valid := q.pool, batch.New(q.pool.target.Schema)
	defer func() { state.batch = valid }()
	terminator := []byte{'\n'}
	if !bytes.Contains(buf[span.start:span.end], terminator) {
		terminator[0] = '\r' // as countLines
	}
	line, lineOffset := span.line, span.start
	for offset, blockEnd := span.start, span.start; offset < span.end; {
		if offset >= blockEnd {
			blockEnd = offset + pool.syntax.findLastRecordEnd(buf[offset:min(span.end, offset+retryBlockBytes)])
			if _, err := pool.decodeRecords(state, buf, offset, blockEnd, false); err == nil && blockEnd > offset {
				valid.AppendRange(state.batch, 0, state.batch.Len)
				offset = blockEnd
				continue
			}
		}
		next, err := pool.decodeRecords(state, buf, offset, span.end, true)
		if err == nil {
			valid.AppendRange(state.batch, 0, state.batch.Len)
			offset = next
			continue
		}
		line, lineOffset = line+bytes.Count(buf[lineOffset:offset], terminator), offset
		if next == offset {
			next += findMisquotedLineEnd(pool.syntax, buf[offset:span.end])
		}
		if next == offset || errors.Is(err, text.ErrTooManyColumns) {
			return addLineNumber(line, err)
		}
		q.pending = append(q.pending, newRejectedRecord(pool.syntax, line, err, buf[offset:next]))
		if offset = next; len(q.pending) >= maxPendingRejects {
			if err := q.flush(span.seq); err != nil {
				return err
			}
		}
	}
	return nil
}

// findMisquotedLineEnd returns the length of the first line of data, a record with a misplaced quote, if it is certain
// that the record ends there: its quotes pair up, and none opens a field that continues. Otherwise it returns 0.
func findMisquotedLineEnd(syntax recordSyntax, data []byte) int {
	end := bytes.IndexAny(data, "\r\n")
	if end < 0 || bytes.Count(data[:end], []byte{'"'})%2 != 0 || syntax.findLastRecordEnd(append(data[:end:end], '\n')) == 0 {
		return 0
	}
	if bytes.HasPrefix(data[end:], []byte("\r\n")) {
		end++
	}
	return end + 1
}

func newRejectedRecord(syntax recordSyntax, line int, cause error, record []byte) RejectedRow {
	if _, isMarked := syntax.(jsonDocumentSyntax); isMarked {
		record = findFirstJSONValue(record)
	} else {
		record = bytes.TrimSuffix(bytes.TrimSuffix(record, []byte{'\n'}), []byte{'\r'})
	}
	return RejectedRow{Line: int64(line), Cause: cause.Error(), Text: bytes.Clone(record)}
}

// excludeInvalidLastLine returns the start of the last non-blank line of c.buf[start:end] if that line would be invalid as
// the last of the file, and otherwise end. Such a line can be rejected only while it has not been decoded.
func (c *chunker) excludeInvalidLastLine(start, end int) int {
	lineStart, line := c.findLastNonBlankLine(c.buf[start:end])
	if len(line) == 0 || c.syntax.checkLastLine(bytes.Clone(line)) == nil || c.syntax.findLastRecordEnd(c.buf[start:][:lineStart]) != lineStart {
		return end
	}
	return start + lineStart
}

// rejectLastLine rejects the line that excludeInvalidLastLine has left at the start of c.buf, and decodes the blank rows after it.
func (c *chunker) rejectLastLine() error {
	if err := c.decoders.wait(); err != nil {
		return err
	}
	_, line := c.findLastNonBlankLine(c.buf)
	cause := c.syntax.checkLastLine(bytes.Clone(line))
	end := bytes.IndexAny(c.buf, "\r\n") + 1
	if bytes.HasPrefix(c.buf[end-1:], []byte("\r\n")) {
		end++
	}
	if err := c.decoders.target.Reject(newRejectedRecord(c.syntax, c.line, cause, c.buf[:end])); err != nil {
		return err
	}
	c.buf, c.line, c.lastLine = append(c.buf[:0], c.buf[end:]...), c.line+1, nil
	return c.dispatchRecords(true, true)
}
