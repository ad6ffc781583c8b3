package input

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
)

// Digest identifies a range of bytes. Load histories store the JSON forms of Digest and TextLayout.
type Digest struct {
	Size int64  `json:"size"`
	Hash string `json:"hash"`
}

// FormatHash returns the 128-bit sum of hasher in hexadecimal.
func FormatHash(hasher *xxh3.Hasher) string { return formatSum(hasher.Sum128()) }

func formatSum(sum xxh3.Uint128) string { return fmt.Sprintf("%x", sum.Bytes()) }

// TextLayout is the information from the start of a text file that is needed to parse the rest. It contains no row values.
type TextLayout struct {
	// Encoding is set only if the text has a byte-order mark.
	Encoding string `json:"encoding,omitempty"`
	// The other fields describe delimited text.
	Columns           []string `json:"columns,omitempty"`
	Delimiter         byte     `json:"delimiter,omitempty"`
	IsPadded          bool     `json:"padded,omitempty"`
	HasCarriageReturn bool     `json:"cr,omitempty"`
	SampleResult
}

// Equal accepts nil layouts.
func (l *TextLayout) Equal(other *TextLayout) bool {
	return l == other || l.HasSameHeader(other) && l.SampleResult == other.SampleResult
}

// HasSameHeader is Equal, but ignores what rows have settled.
func (l *TextLayout) HasSameHeader(other *TextLayout) bool {
	return l == other || l != nil && other != nil && slices.Equal(l.Columns, other.Columns) && l.Encoding == other.Encoding &&
		l.Delimiter == other.Delimiter && l.IsPadded == other.IsPadded && l.HasCarriageReturn == other.HasCarriageReturn
}

// Extend returns the layout of a name after a write with the layout next has continued it. Either may be nil.
func (l *TextLayout) Extend(next *TextLayout) *TextLayout {
	switch {
	case l == nil || next == nil || len(l.Columns) == 0:
		return cmp.Or(next, l)
	case !slices.Equal(l.Columns, next.Columns):
		// After two different headers, a row without one is ambiguous.
		return &TextLayout{Encoding: l.Encoding, SampleResult: next.SampleResult}
	}
	extended := *l
	extended.SampleResult = next.SampleResult
	return &extended
}

// PreviousLoad describes the text that was loaded earlier under an input's name. The zero value has none.
type PreviousLoad struct {
	// Parts are the consecutive ranges of that text. If they are a strict prefix of the input,
	// only the rows after them are kept.
	Parts []Digest
	// IsAppend is set if the input continues that text, and is parsed with Layout.
	IsAppend bool
	// Layout is nil if it was not recorded.
	Layout *TextLayout
	// IsUnterminated is set if that text has no final line terminator.
	IsUnterminated bool
}

// TextMatch is the relation of PreviousLoad.Parts to an input's text.
type TextMatch int

const (
	NoMatch TextMatch = iota
	EqualText
	StrictPrefix
)

// TextSummary describes an input's text, after decompression and decoding.
type TextSummary struct {
	Digest
	// Layout is nil for blank text.
	Layout         *TextLayout
	IsUnterminated bool
	// HasZeroFill is set for a run of NUL characters, or one at the end.
	HasZeroFill bool
	Match       TextMatch
}

// FingerprintSink is a sink that receives a hash of the first line of rows in a text, or of the start of
// the first Parquet row group. A rerun has the same hash, regardless of where either attempt stopped.
type FingerprintSink interface {
	SetFirstRowsHash(string)
}

// TextSink is a sink that can continue an earlier load. PreviousLoad.Parts is ignored without one.
type TextSink interface {
	batch.Sink
	// DiscardRows drops the batches so far. The next batch has sequence number 0.
	DiscardRows() error
	SetTextSummary(TextSummary)
}

var (
	errPrefixInsideRecord = errkind.NotPermitted.Errorf("the text loaded earlier under this name is a prefix of this file " +
		"and ends inside this record, so the table may hold a truncated row: " +
		"roll back that load (see .meta/loads.csv), then write the file again")
	errUnknownLayout = errkind.NotPermitted.Errorf("the column order of this name's earlier writes is ambiguous or not recorded: " +
		"start the appended text with a header")
)

// textTracker hashes text as it arrives, and compares it with the text that was loaded earlier.
type textTracker struct {
	summary TextSummary
	hasher  xxh3.Hasher
	// unmatched are the earlier parts still to compare. partSize bytes of the first are in partHasher.
	unmatched  []Digest
	partHasher xxh3.Hasher
	partSize   int64
	lastByte   byte
}

// add hashes the next text. If the earlier text is now known to be a strict prefix, it returns the
// index in data at which the prefix ends, and its last byte. Otherwise the index is -1.
func (t *textTracker) add(data []byte) (prefixEnd int, lastByte byte) {
	if len(data) == 0 {
		return -1, 0
	}
	_, _ = t.hasher.Write(data)
	t.summary.Size += int64(len(data))
	t.summary.HasZeroFill = t.summary.HasZeroFill || bytes.Contains(data, []byte{0, 0, 0, 0})
	lastByte, t.lastByte = t.lastByte, data[len(data)-1]
	for len(t.unmatched) > 0 && prefixEnd < len(data) {
		part := t.unmatched[0]
		size := int(min(max(part.Size-t.partSize, 0), int64(len(data)-prefixEnd)))
		_, _ = t.partHasher.Write(data[prefixEnd:][:size])
		if prefixEnd, t.partSize = prefixEnd+size, t.partSize+int64(size); t.partSize < part.Size {
			break
		}
		if t.unmatched = t.unmatched[1:]; FormatHash(&t.partHasher) != part.Hash {
			t.unmatched = nil
		} else if len(t.unmatched) == 0 {
			t.summary.Match = EqualText
		}
		t.partHasher.Reset()
		t.partSize = 0
	}
	if t.summary.Match != EqualText || prefixEnd == len(data) {
		return -1, 0
	}
	if t.summary.Match = StrictPrefix; prefixEnd > 0 {
		lastByte = data[prefixEnd-1]
	}
	return prefixEnd, lastByte
}

func (c *chunker) reportFirstRowHash(records []byte) {
	sink, isFingerprintSink := c.decoders.sink.(FingerprintSink)
	if end := bytes.IndexAny(records, "\r\n"); isFingerprintSink && !c.hasFirstRow && end >= 0 {
		c.hasFirstRow = true
		sink.SetFirstRowsHash(formatSum(xxh3.Hash128(records[:end])))
	}
}

func reportFirstRowGroupHash(file io.ReaderAt, reader *parquet.Reader, sink FingerprintSink) error {
	if reader.RowGroupCount() == 0 {
		return nil
	}
	const maxSize = 64 << 10
	var size int64
	for _, column := range reader.Metadata().RowGroups[0].Columns {
		size += min(max(column.MetaData.TotalCompressedSize, 0), maxSize)
	}
	hasher := xxh3.New()
	_, err := io.Copy(hasher, io.NewSectionReader(file, int64(len(parquetMagic)), min(size, maxSize)))
	sink.SetFirstRowsHash(FormatHash(hasher))
	return err
}

// trackText examines c.buf[from:], which has just been read. A match with the earlier text is known
// only at the end of that text, so its rows are converted first and discarded afterwards.
func (c *chunker) trackText(from int) (isResumed bool, err error) {
	prefixEnd, lastByte := c.tracker.add(c.buf[from:])
	if prefixEnd >= 0 {
		c.loadedBytes, c.unfinishedLine = from+prefixEnd, lastByte
		if !isLineTerminator(lastByte) && !isLineTerminator(c.buf[c.loadedBytes]) {
			return false, addLineNumber(c.line+countLines(c.buf[:c.loadedBytes]), errPrefixInsideRecord)
		}
		c.flushCoalescer()
		if err := c.decoders.wait(); err != nil {
			return false, err
		}
		c.seq = 0
		err = c.sink.DiscardRows()
	}
	// The terminator of the last loaded line must not be read as a blank row.
	for c.unfinishedLine != '\n' && c.loadedBytes < len(c.buf) {
		if next := c.buf[c.loadedBytes]; next == '\n' || next == '\r' && c.unfinishedLine != '\r' {
			c.loadedBytes, c.unfinishedLine = c.loadedBytes+1, next
		} else {
			c.unfinishedLine = '\n'
		}
	}
	return prefixEnd >= 0, err
}

func (c *chunker) buildSummary(src *textReader) TextSummary {
	summary := c.tracker.summary
	summary.Hash = FormatHash(&c.tracker.hasher)
	summary.IsUnterminated = !isLineTerminator(c.tracker.lastByte)
	summary.HasZeroFill = summary.HasZeroFill || summary.Size > 0 && c.tracker.lastByte == 0
	if c.hasReadHeader {
		layout := c.syntax.getLayout()
		layout.Encoding = src.bomEncoding
		summary.Layout = &layout
	}
	return summary
}
