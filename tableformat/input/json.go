package input

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// jsonFormat has one JSON object for each row, in UTF-8: JSON Lines, an array, or objects that span lines.
type jsonFormat struct {
	// mayBeDocument is set unless the file name says JSON Lines, in which the first line is a row even if
	// it is malformed, or is an object that appears to contain the rows.
	mayBeDocument bool
}

// open detects the file's syntax. columns are those of the table, if it exists.
func (f jsonFormat) open(
	r io.Reader, previous PreviousLoad, columns []iceberg.NestedField, lines jsonLinesSyntax,
) (*textReader, recordSyntax, error) {
	src, err := openText(r, nil, previous)
	if err != nil {
		return nil, nil, err
	}
	removeCodeFence(src)
	if f.mayBeDocument && !previous.IsAppend {
		if err := peekText(src, func(in *bufio.Reader) error { return checkSingleObject(in, columns) }); err != nil {
			src.close()
			return nil, nil, err
		}
	}
	if !peekText(src, f.isDocument) {
		return src, lines, nil
	}
	src.Reader = newSplittingReader(src.Reader)
	return src, jsonDocumentSyntax{lines}, nil
}

// peekText lets inspect read up to a record's maximum size from the start of src, which then yields those bytes again.
func peekText[T any](src *textReader, inspect func(*bufio.Reader) T) T {
	var consumed bytes.Buffer
	result := inspect(bufio.NewReader(io.TeeReader(io.LimitReader(src.Reader, maxRecordBytes), &consumed)))
	src.Reader = io.MultiReader(&consumed, src.Reader)
	return result
}

func (f jsonFormat) read(ctx context.Context, r io.Reader, t *boundTarget, sink batch.Sink) error {
	var parser atomic.Pointer[text.Parser]
	setNotation := func(n text.Notation) {
		row := iceberg.NestedField{ID: -1, Type: &iceberg.StructType{FieldList: t.fields}}
		parser.Store(text.NewParser(row, text.Options{Settings: t.settings.WithNotation(n), GetDefault: t.getDefault}))
	}
	setNotation(0)
	src, syntax, err := f.open(r, t.Previous, t.fields, func() objectDecoder { return newRowDecoder(t, &parser).appendRow })
	if err != nil {
		return err
	}
	src.Reader = sampleDates(src.Reader, syntax, t, setNotation)
	return readRecords(ctx, src, syntax, t, sink, getParallelism()+1)
}

// objectDecoder processes one JSON object. It is not safe for concurrent use.
type objectDecoder func(object []byte, b *batch.Batch) error

// rowDecoder appends JSON objects to a batch as rows.
type rowDecoder struct {
	target *boundTarget
	parser *atomic.Pointer[text.Parser] // replaced by a dateSampler
	// These are by field, and nil without Target.ReportSupplied. hasField describes the current object.
	hasField, isReportedSupplied, isReportedOmitted []bool
}

func newRowDecoder(t *boundTarget, parser *atomic.Pointer[text.Parser]) *rowDecoder {
	d := &rowDecoder{target: t, parser: parser}
	if count := len(t.fields); t.ReportSupplied != nil {
		d.hasField, d.isReportedSupplied, d.isReportedOmitted = make([]bool, count), make([]bool, count), make([]bool, count)
	}
	return d
}

func (d *rowDecoder) appendRow(object []byte, b *batch.Batch) error {
	rows := batch.Vector{Len: b.Len, Children: b.Columns}
	b.Len++
	clear(d.hasField)
	if err := d.parser.Load().AppendJSONRow(&rows, object, d.hasField); err != nil || !d.hasUnreportedField() {
		return err
	}
	// A row that the decoderPool rejects later must report no column.
	if !utf8.Valid(object) || d.target.checkPathFilter(b.Take([]int32{int32(b.Len - 1)}), new([]int32)) != nil {
		return nil
	}
	for i, hasField := range d.hasField {
		if hasField && !d.isReportedSupplied[i] {
			d.isReportedSupplied[i] = true
			d.target.ReportSupplied(i)
		} else if !hasField && !d.isReportedOmitted[i] {
			d.isReportedOmitted[i] = true
			if _, isInPath := d.target.getPathValue(d.target.fields[i]); !isInPath && d.target.ReportOmitted != nil {
				d.target.ReportOmitted(i)
			}
		}
	}
	return nil
}

func (d *rowDecoder) hasUnreportedField() bool {
	for i, hasField := range d.hasField {
		if hasField && !d.isReportedSupplied[i] || !hasField && !d.isReportedOmitted[i] {
			return true
		}
	}
	return false
}

func (f jsonFormat) infer(ctx context.Context, r io.Reader, in *inference) error {
	t, err := in.bindFields(nil)
	if err != nil {
		return err
	}
	observe := func(object []byte, _ *batch.Batch) error {
		// A row that is skipped must add no column.
		if t.Reject != nil {
			if err := cmp.Or(checkEncoding(object, false), in.columns.CheckObject(object)); err != nil {
				return err
			}
		}
		return in.columns.ObserveObject(object, in.settings.DateOrder)
	}
	src, syntax, err := f.open(r, PreviousLoad{}, in.tableFields, func() objectDecoder { return observe })
	if err != nil {
		return err
	}
	// A single worker keeps the columns in order of first occurrence.
	return readRecords(ctx, src, syntax, t, discardingSink{}, 1)
}

type discardingSink struct{}

func (discardingSink) Write(int, *batch.Batch) error { return nil }

// jsonLinesSyntax is the recordSyntax of JSON Lines. The function returns a decoder for one goroutine.
type jsonLinesSyntax func() objectDecoder

func (jsonLinesSyntax) readHeader(head []byte, _ bool) (int, bool, error) {
	return 0, len(bytes.TrimSpace(head)) > 0, nil
}

func (jsonLinesSyntax) findLastRecordEnd(data []byte) int { return bytes.LastIndexByte(data, '\n') + 1 }

func (jsonLinesSyntax) getLayout() TextLayout { return TextLayout{} }

func (jsonLinesSyntax) checkLastLine([]byte) error { return nil }

func (newObjectDecoder jsonLinesSyntax) newDecoder() recordDecoder {
	decode := newObjectDecoder()
	return func(buf []byte, offset, end int, _ bool, b *batch.Batch) (int, error) {
		line, _, _ := bytes.Cut(buf[offset:end], []byte{'\n'})
		next := min(end, offset+len(line)+1)
		switch line = bytes.TrimSpace(line); {
		case len(line) == 0:
			return next, nil
		case line[0] != '{':
			return next, newNotObjectError(line)
		case len(line) == 1:
			return next, errors.New(`"{" is not a complete JSON object, and JSON Lines has one on each line; jq -c . converts the file`)
		}
		return next, decode(line, b)
	}
}

func newNotObjectError(value []byte) error {
	const message = "%s is not a JSON object; each row must be an object with the column names as keys"
	if value[0] == '[' {
		return fmt.Errorf(message+`, as pandas' to_json(orient="records") writes`, text.Quote(string(value)))
	}
	return fmt.Errorf(message, text.Quote(string(value)))
}
