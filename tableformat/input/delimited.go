package input

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"golang.org/x/text/transform"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

const hiveDelimiter = '\x01'

// delimitedFormat is CSV, TSV or Hive text.
type delimitedFormat struct {
	// From the file name:
	defaultDelimiter byte // used unless the first rows have another delimiter
	alwaysQuotes     bool // even with hiveDelimiter
	isHive           bool // there is no quoting, a header is rare, and \N is null
	isSpark          bool // quotes may be escaped with a backslash, and empty rows are not a spreadsheet's

	// From withSettings:
	delimiter byte
	header    text.Header
	quoting   text.Quoting
}

func (d delimitedFormat) withSettings(s text.Settings) delimitedFormat {
	d.delimiter, d.header, d.quoting = s.Delimiter, s.Header, s.Quoting
	if s.Escape == text.EscapeBackslash {
		d.quoting = cmp.Or(d.quoting, text.QuotingDouble)
	}
	return d
}

// hasHiveValues reports whether text with this delimiter has Hive's empty strings, binary values and nested values.
func (d delimitedFormat) hasHiveValues(delimiter byte) bool {
	return delimiter == hiveDelimiter && !d.alwaysQuotes
}

func (d delimitedFormat) getDialect(delimiter byte) dialect {
	return dialect{delimiter: delimiter, hasQuoting: !d.isHive && !d.hasHiveValues(delimiter) && d.quoting != text.QuotingNone}
}

// expectsNoHeader reports whether the table properties or the file name indicate a file without a header.
func (d delimitedFormat) expectsNoHeader() bool {
	return d.header == text.HeaderAbsent || d.header == text.HeaderUnknown && d.isHive
}

// open returns the text of r, with backslash escapes converted to doubled quotes where they apply.
func (d delimitedFormat) open(r io.Reader, s text.Settings, previous PreviousLoad) (*textReader, error) {
	src, err := openText(r, s.Encoding, previous)
	if err == nil && !previous.IsAppend && !d.expectsNoHeader() {
		removeCodeFence(src)
	}
	if err == nil && src.bomEncoding == "" && !d.isHive && s.Quoting != text.QuotingNone &&
		(s.Escape == text.EscapeBackslash || s.Escape == text.EscapeUnknown && d.isSpark) {
		src.Reader = transform.NewReader(src.Reader, newUnescaper(s))
	}
	return src, err
}

func (d delimitedFormat) read(ctx context.Context, r io.Reader, t *boundTarget, sink batch.Sink) error {
	return newDelimitedFile(d, t).read(ctx, r, sink)
}

func (f *delimitedFile) read(ctx context.Context, r io.Reader, sink batch.Sink) error {
	src, err := f.format.open(r, f.target.settings, f.target.Previous)
	if err != nil {
		return err
	}
	// One extra worker keeps every core busy while the next chunk is read.
	return readRecords(ctx, src, f, f.target, sink, getParallelism()+1)
}

// delimitedFile is the recordSyntax of one delimited file. header.go finds its columns, and sample.go settles how its rows are read.
type delimitedFile struct {
	format delimitedFormat
	target *boundTarget

	tokenizer // each decoder has a copy
	columnMapping
	headerRecord   headRecord     // without fields if there is no header
	parsers        []*text.Parser // by table field; nil if the file lacks it
	unnamedColumns []int          // columns that are not stored
	nullMarkers    []string       // the unquoted texts that mean null
	hasHiveValues  bool
	layout         TextLayout
	sample         sample
}

func newDelimitedFile(d delimitedFormat, t *boundTarget) *delimitedFile {
	return &delimitedFile{format: d.withSettings(t.settings), target: t}
}

func (f *delimitedFile) getLayout() TextLayout { return f.layout }

// bindColumns maps the file's columns to the table's. A column named "" results from an extra delimiter, or has row labels.
func (f *delimitedFile) bindColumns(first headRecord, names []string) (err error) {
	t, d := f.target, first.dialect
	if f.columnMapping, err = t.mapColumns("", t.fields, t.nameIndexColumn(names)); err != nil {
		return err
	}
	f.dialect, f.fieldCount, f.hasHiveValues = d, len(names), f.format.hasHiveValues(d.delimiter)
	f.layout = TextLayout{Columns: names, Delimiter: d.delimiter, IsPadded: d.isPadded, HasCarriageReturn: first.endsWithCR}
	f.unnamedColumns = nil
	for column, name := range t.nameIndexColumn(names) {
		if name == "" {
			f.unnamedColumns = append(f.unnamedColumns, column)
		}
	}
	// If all columns are strings, .rows.csv must write a row of nulls as bare delimiters, because "" is a
	// value in every column. Spreadsheets, whose blank rows look the same, end their lines with CR or CRLF.
	isOnlyNullRowForm := !first.endsWithCR
	f.parsers = make([]*text.Parser, len(t.fields))
	for i, field := range t.fields {
		if f.fileColumns[i] >= 0 {
			f.parsers[i] = t.newParser(field)
			f.hasRequiredColumn = f.hasRequiredColumn || field.Required
			isOnlyNullRowForm = isOnlyNullRowForm && text.HasEmptyValue(field.Type) && !field.Required
		} else if _, inPath := t.getPathValue(field); !inPath {
			isOnlyNullRowForm = false
		}
	}
	f.blankRows = t.settings.BlankRows
	if f.hasHiveValues || f.blankRows == text.BlankRowsUnknown && (isOnlyNullRowForm || f.format.isHive || f.format.isSpark) {
		f.blankRows = text.BlankRowsNull
	}
	f.nullMarkers = t.settings.ListNullValues()
	if !t.settings.HasNull && (f.format.isHive || d.delimiter == hiveDelimiter || d.delimiter == '\t') {
		f.nullMarkers = []string{text.HiveNull}
	}
	return nil
}

var errTotalsRow = errors.New("the last row appears to be a spreadsheet's totals; remove it, or quote its label if it is data")

// checkLastLine rejects a totals label followed by numbers, which would be a valid row if the first column is a string.
func (f *delimitedFile) checkLastLine(last []byte) error {
	label, _, _ := bytes.Cut(last, []byte{f.delimiter})
	if f.format.isHive || !text.IsTotalLabel(string(label)) {
		return nil
	}
	r, err := readRecord(f.dialect, append(slices.Grow(last, 65), '\n'), 0)
	if err != nil || len(r.nonEmpty) < 2 || slices.ContainsFunc(r.nonEmpty[1:], func(s string) bool { return !text.LooksLikeValue(s) }) {
		return nil
	}
	return errTotalsRow
}

func (f *delimitedFile) newDecoder() recordDecoder {
	t := f.tokenizer
	// A block's text and cells stay in the CPU cache while its columns are parsed in turn.
	block := max(32<<10, 256*f.fieldCount)
	return func(buf []byte, offset, end int, isSingleRecord bool, b *batch.Batch) (int, error) {
		stop := min(end, offset+block)
		if isSingleRecord {
			stop = offset + 1
		}
		t.dialect = f.dialect // the sample may have changed it
		t.fieldCount = f.fieldCount
		next, err := t.scan(buf, offset, stop, end)
		if err != nil || len(t.cells) == 0 {
			return next, f.addQuotingHint(addBackslashHint(err, buf[offset:end]), buf[offset:end])
		}
		if err := f.checkNoMergedRows(buf, offset, next, len(t.cells)/f.fieldCount); err != nil {
			return next, err
		}
		f.normalizeCells(t.data, t.cells)
		return next, f.appendRows(b, t.data, t.cells)
	}
}

// normalizeCells trims padded cells, and applies nullMarkers.
func (f *delimitedFile) normalizeCells(data []byte, cells []text.Cell) {
	if !f.isPadded && len(f.nullMarkers) == 0 {
		return
	}
	for i := range cells {
		cell := &cells[i]
		if cell.Quoted {
			continue
		}
		for f.isPadded && cell.Start < cell.End && data[cell.Start] == ' ' {
			cell.Start++
		}
		for f.isPadded && cell.Start < cell.End && data[cell.End-1] == ' ' {
			cell.End--
		}
		cell.Quoted = f.hasHiveValues // there, an empty cell is the empty string and not null
		for _, marker := range f.nullMarkers {
			if int(cell.End-cell.Start) == len(marker) && string(data[cell.Start:cell.End]) == marker {
				cell.End, cell.Quoted = cell.Start, false
			}
		}
	}
}

func (f *delimitedFile) appendRows(b *batch.Batch, data []byte, cells []text.Cell) error {
	for _, column := range f.unnamedColumns {
		for row := range slices.Chunk(cells, f.fieldCount) {
			if err := f.checkUnnamedValue(column, bytes.TrimSpace(data[row[column].Start:row[column].End])); err != nil {
				return err
			}
		}
	}
	rows := len(cells) / f.fieldCount
	for i, v := range b.Columns {
		if f.fileColumns[i] < 0 {
			appendRepeated(v, f.defaults[i], rows)
			continue
		}
		column := text.Cells{Data: data, All: cells[f.fileColumns[i]:], Stride: f.fieldCount, IsHive: f.hasHiveValues}
		if err := f.parsers[i].AppendCells(v, column); err != nil {
			return err
		}
	}
	b.Len += rows
	return nil
}
