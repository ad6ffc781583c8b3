package input

import (
	"bufio"
	"bytes"
	"io"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// jsonDocumentSyntax is the recordSyntax of an array of objects, or of objects with any line breaks, as a splittingReader
// yields them. The text between two rows is a record without a row.
type jsonDocumentSyntax struct{ jsonLinesSyntax }

func (jsonDocumentSyntax) findLastRecordEnd(data []byte) int {
	return bytes.LastIndexByte(data, text.JSONRowEnd) + 1
}

func (s jsonDocumentSyntax) newDecoder() recordDecoder {
	decode := s.jsonLinesSyntax()
	return func(buf []byte, offset, end int, _ bool, b *batch.Batch) (int, error) {
		switch start := bytes.IndexByte(buf[offset:end], text.JSONRowStart); {
		case start < 0:
			return end, nil
		case start > 0:
			return offset + start, nil
		}
		value := findFirstJSONValue(buf[offset:end])
		next := offset + len(value) + 2
		if value[0] != '{' {
			return next, newNotObjectError(value)
		}
		return next, decode(value, b)
	}
}

// findFirstJSONValue returns the first row in the text of a splittingReader, without its marks.
func findFirstJSONValue(data []byte) []byte {
	_, data, _ = bytes.Cut(data, []byte{text.JSONRowStart})
	data, _, _ = bytes.Cut(data, []byte{text.JSONRowEnd})
	return data
}

// splittingReader applies a text.JSONSplitter to src.
type splittingReader struct {
	src      io.Reader
	splitter text.JSONSplitter
	in, out  []byte
	unread   []byte // the end of out
	err      error  // returned after unread
}

func newSplittingReader(src io.Reader) *splittingReader {
	return &splittingReader{src: src, in: make([]byte, 64<<10)}
}

func (r *splittingReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		var n int
		var syntaxErr error
		n, r.err = r.src.Read(r.in)
		if r.out, syntaxErr = r.splitter.Split(r.out[:0], r.in[:n]); syntaxErr == nil && r.err == io.EOF {
			r.out, syntaxErr = r.splitter.Finish(r.out)
		}
		if r.unread = r.out; syntaxErr != nil {
			r.err = classifyAsInvalid(syntaxErr)
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// isDocument reports whether the text needs a splittingReader, or is JSON Lines. JSON Lines is split faster, and
// a malformed line in it hides no other row. It reads as little as possible, because the text may still be being written.
func (f jsonFormat) isDocument(in *bufio.Reader) bool {
	first := skipBytes(in, " \t\r\n")
	_, _ = in.Discard(1)
	switch second := skipBytes(in, " \t\r"); {
	case first == '[':
		return second == '\n' || second == '{' || second == ']'
	case first != '{':
		return false
	case second == '\n':
		return true
	}
	rest, err := in.ReadBytes('\n')
	var splitter text.JSONSplitter
	split, splitErr := splitter.Split(nil, append([]byte{'{'}, rest...))
	switch rowCount := bytes.Count(split, []byte{text.JSONRowEnd}); {
	case rowCount > 0, !f.mayBeDocument:
		return splitErr == nil && rowCount > 1
	case err != nil:
		return true
	}
	// The first line is malformed if the second starts another object.
	return skipBytes(in, "\r\n") != '{'
}

// skipBytes discards the bytes that are in set, and returns the next one without consuming it, or 0 at the end.
func skipBytes(in *bufio.Reader, set string) byte {
	for {
		next, err := in.Peek(1)
		if err != nil {
			return 0
		}
		if !bytes.ContainsAny(next, set) {
			return next[0]
		}
		_, _ = in.Discard(1)
	}
}
