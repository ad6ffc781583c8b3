package text

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/segmentio/asm/utf8"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// Encoding is a text format for rows.
type Encoding uint8

const (
	CSV Encoding = iota
	JSONL
	// TSV is CSV with tabs.
	TSV
)

// String returns the encoding's file extension.
func (e Encoding) String() string { return [...]string{CSV: "csv", JSONL: "jsonl", TSV: "tsv"}[e] }

// ByteOrderMark identifies text as UTF-8, regardless of the table's properties.
const ByteOrderMark = "\ufeff"

// Encoder writes rows as text that, when inserted, yields the same rows. It is safe for concurrent use.
//
// CSV and TSV are always UTF-8 with their own delimiter, so that an input property does not break a table's readers. Where a property
// would change how such a file is parsed, the output overrides it with quotes, a byte-order mark or a trailing zero.
type Encoder struct {
	encoding     Encoding
	settings     Settings
	nullValues   []string
	fields       []iceberg.NestedField
	rowFormatter *Formatter
	err          error

	delimiter    byte
	specialBytes string    // bytes that require quoting
	isSpecial    [256]bool // specialBytes as a lookup table
	// quotedNullColumn is the column that is written as "" in a row of nulls, or -1. A line of only commas
	// could be a spreadsheet's blank row.
	quotedNullColumn int
}

// NewEncoder returns an encoder for batches of schema, in a table with these properties.
func NewEncoder(encoding Encoding, schema *iceberg.Schema, props iceberg.Properties) *Encoder {
	settings, _ := ParseSettings(props) // an invalid property fails inserts, but not reads
	e := &Encoder{encoding: encoding, settings: settings, nullValues: settings.ListNullValues(), fields: schema.Fields(), delimiter: ','}
	if encoding == TSV {
		e.delimiter = '\t'
	}
	e.specialBytes = string(e.delimiter) + "\"\r\n"
	e.rowFormatter = newFormatter(&iceberg.StructType{FieldList: e.fields}, settings.Decimal == ',')
	e.err = checkTextForm("", e.fields)
	if len(e.fields) == 1 && settings.Delimiter != 0 {
		e.specialBytes += string(settings.Delimiter) // a one-column header does not reveal the delimiter
	}
	if len(e.fields) == 1 && encoding == TSV {
		e.specialBytes += ","
	}
	for _, c := range []byte(e.specialBytes) {
		e.isSpecial[c] = true
	}
	e.quotedNullColumn = slices.IndexFunc(e.rowFormatter.children, func(f *Formatter) bool { return !f.hasEmptyValue() })
	return e
}

func checkTextForm(parent string, fields []iceberg.NestedField) error {
	for _, field := range fields {
		switch t := field.Type.(type) {
		case iceberg.VariantType:
			return errkind.Unsupported.Errorf("column %s is a variant, which icefs cannot write as text", Quote(JoinName(parent, field.Name)))
		case iceberg.NestedType:
			if err := checkTextForm(JoinName(parent, field.Name), t.Fields()); err != nil {
				return err
			}
		}
	}
	return nil
}

// CacheKey is equal for two encoders of one schema only if their output is equal.
func (e *Encoder) CacheKey() string {
	s := e.settings
	return fmt.Sprintf("%s %q %q %t %t %t %t", e.encoding, e.specialBytes, s.Null, e.needsByteOrderMark(), s.Decimal == ',', e.skipsNullRows(),
		e.needsQuotedHeader())
}

// needsQuotedHeader reports whether the header must show that the file uses quotes.
func (e *Encoder) needsQuotedHeader() bool {
	return e.settings.Quoting == QuotingNone || e.encoding == TSV && len(e.fields) == 1
}

// needsByteOrderMark reports whether CSV needs a byte-order mark to be read as UTF-8 with doubled quotes.
func (e *Encoder) needsByteOrderMark() bool {
	return e.settings.Encoding != nil || e.settings.Escape == EscapeBackslash
}

// skipsNullRows reports whether an insert would skip the only CSV form of a row of nulls.
func (e *Encoder) skipsNullRows() bool {
	return e.quotedNullColumn < 0 && e.settings.BlankRows == BlankRowsSkipped
}

var errNullRow = errkind.Unsupported.Errorf("a row of null strings has no CSV form while %s is skip; read the rows as JSON Lines",
	PropertyBlankRows)

// AppendHeader appends the byte-order mark and header line, if the encoding has them.
func (e *Encoder) AppendHeader(dst []byte) []byte {
	if e.encoding == JSONL {
		return dst
	}
	if e.needsByteOrderMark() {
		dst = append(dst, ByteOrderMark...)
	}
	for i, field := range e.fields {
		if i > 0 {
			dst = append(dst, e.delimiter)
		}
		name := field.Name
		if e.needsQuotedHeader() || strings.ContainsAny(name, e.specialBytes+Delimiters+ByteOrderMark+"=") || name != strings.TrimSpace(name) {
			dst = appendQuoted(dst, []byte(name))
		} else {
			dst = append(dst, name...)
		}
	}
	return append(dst, '\n')
}

func (e *Encoder) AppendRows(dst []byte, b *batch.Batch) ([]byte, error) {
	if e.err != nil {
		return dst, e.err
	}
	start := len(dst)
	if e.encoding != JSONL {
		var err error
		if dst, err = e.appendCSV(dst, b); err != nil {
			return dst[:start], err
		}
	} else {
		rows := &batch.Vector{Len: b.Len, Children: b.Columns}
		for row := range b.Len {
			dst = append(e.rowFormatter.appendJSON(dst, rows, row), '\n')
		}
	}
	if !utf8.Valid(dst[start:]) {
		return dst[:start], errkind.Unsupported.Errorf("a string in the table is not UTF-8, so it has no text form; read the Parquet files")
	}
	return dst, nil
}

func (e *Encoder) appendCSV(dst []byte, b *batch.Batch) ([]byte, error) {
	// One scan of all bytes of a column replaces a scan of each value.
	isPlain := make([]bool, len(b.Columns))
	for i, v := range b.Columns {
		isPlain[i] = e.rowFormatter.children[i].kind == kindString && !e.containsSpecial(v.Bytes)
	}
	for row := range b.Len {
		rowStart := len(dst)
		dst = e.appendFields(dst, b, row, isPlain, false)
		// A record with a quoted tab and a line break can look like several rows of TSV without quoting.
		if record := dst[rowStart:]; e.encoding == TSV && bytes.Count(record, []byte{'\t'}) > len(b.Columns) && bytes.ContainsAny(record, "\r\n") {
			dst = e.appendFields(dst[:rowStart], b, row, isPlain, true)
		}
		switch {
		case len(dst)-rowStart > len(b.Columns):
		case e.quotedNullColumn >= 0:
			dst = slices.Insert(dst, rowStart+e.quotedNullColumn, '"', '"')
		case e.skipsNullRows():
			return dst, errNullRow
		}
		dst[len(dst)-1] = '\n'
	}
	return dst, nil
}

// appendFields appends each field of a row and a delimiter. quotesAll quotes every field that keeps its value in quotes.
func (e *Encoder) appendFields(dst []byte, b *batch.Batch, row int, isPlain []bool, quotesAll bool) []byte {
	checksAllTypes := quotesAll || e.settings.Null != "" || len(e.fields) == 1
	for i, f := range e.rowFormatter.children {
		switch v := b.Columns[i]; {
		case v.IsNull(row):
			if quotesAll && !f.hasEmptyValue() {
				dst = appendQuoted(dst, nil)
			}
		case f.kind == kindString:
			if s := v.BytesAt(row); quotesAll || e.needsQuotes(s, i, isPlain[i]) {
				dst = appendQuoted(dst, s)
			} else {
				dst = append(dst, s...)
			}
		case checksAllTypes || f.kind >= kindBinary:
			start := len(dst)
			if dst = f.Append(dst, v, row); quotesAll || e.needsQuotes(dst[start:], i, false) {
				dst = appendQuoted(dst[:start], bytes.Clone(dst[start:]))
			}
		default:
			dst = f.Append(dst, v, row)
		}
		dst = append(dst, e.delimiter)
	}
	return dst
}

func (e *Encoder) containsSpecial(s []byte) bool {
	if len(s) < 32 {
		return slices.ContainsFunc(s, func(c byte) bool { return e.isSpecial[c] })
	}
	for i := range len(e.specialBytes) {
		if bytes.IndexByte(s, e.specialBytes[i]) >= 0 {
			return true
		}
	}
	return false
}

// needsQuotes reports whether s, unquoted, would be parsed as several fields, a null, a blank, the
// header or a totals label. isPlain means that s is known to contain no special byte.
func (e *Encoder) needsQuotes(s []byte, column int, isPlain bool) bool {
	return len(s) == 0 || s[0] <= ' ' || unsafeString(s) == HiveNull || slices.Contains(e.nullValues, unsafeString(s)) ||
		column == 0 && (unsafeString(s) == e.fields[0].Name || IsTotalLabel(unsafeString(s))) || !isPlain && e.containsSpecial(s)
}

// IsTotalLabel reports whether s is what spreadsheets put before a row of sums.
func IsTotalLabel(s string) bool {
	switch s {
	case "Total", "TOTAL", "Totals", "Total:", "Grand Total", "Grand total", "合计", "总计":
		return true
	}
	return false
}

func appendQuoted(dst, s []byte) []byte {
	dst = append(dst, '"')
	for {
		quote := bytes.IndexByte(s, '"')
		if quote < 0 {
			return append(append(dst, s...), '"')
		}
		dst, s = append(append(dst, s[:quote+1]...), '"'), s[quote+1:]
	}
}
