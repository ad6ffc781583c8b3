package input

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"icefs/tableformat/format/text"
)

// quoting is how the rows of a tab-delimited file use quotes. pandas, Excel and DuckDB quote fields as in CSV, and
// databases and shell tools never do. It is empty until a row has settled it.
type quoting string

const (
	quoted   quoting = "double"
	unquoted quoting = "none"
	// presumedQuoted is for rows that are valid either way. Their quotes are removed, but never merge lines that could be rows.
	presumedQuoted quoting = "presumed"
)

// maxUnclosedBytes is how many bytes of well-formed lines must follow a quote, at the end of the sample, to prove that it opens no field.
const maxUnclosedBytes = 64 << 10

var errMergedRows = fmt.Errorf("a quote is ambiguous: it may open a field with line breaks, or be an ordinary character in one of several rows; "+
	"set %s to double or none", text.PropertyQuote)

// detectsQuoting reports whether the rows decide if text with this delimiter has quoted fields.
func (d delimitedFormat) detectsQuoting(delimiter byte) bool {
	return delimiter == '\t' && d.quoting == text.QuotingUnknown && !d.isHive && !d.isSpark
}

// quoteEvidence describes the records that are valid with and without quoting.
type quoteEvidence struct {
	// offset is the end of the examined rows. The record at multilineOffset is the first that has several lines, if hasMultiline.
	offset, multilineOffset int
	hasMultiline            bool
	isIncomplete            bool // the record at offset has a quote that is not closed yet
	hasQuotedField          bool
	hasDoubledQuote         bool
	hasBareQuote            bool // inside an unquoted field, where a writer that quotes has none
}

func (e *quoteEvidence) suggestsNoQuoting() bool { return e.hasBareQuote && !e.hasDoubledQuote }

// isFullyQuoted reports whether a record has several quoted fields and no other value, which stray quotes do not produce.
func isFullyQuoted(cells []text.Cell) bool {
	quotedCount := 0
	for _, cell := range cells {
		if !cell.Quoted && !cell.IsNull() {
			return false
		}
		quotedCount += boolToInt(cell.Quoted)
	}
	return quotedCount > 1
}

func (f *delimitedFile) isQuotingOpen() bool {
	return f.layout.Quoting == "" && f.format.detectsQuoting(f.delimiter)
}

// setQuoting applies q, unless a property or the file name decides.
func (f *delimitedFile) setQuoting(q quoting) {
	if f.format.detectsQuoting(f.delimiter) {
		f.layout.Quoting, f.hasQuoting = q, q != unquoted
	}
}

// observeQuotes examines the lines of rows[:end], until a record is valid in only one reading.
func (f *delimitedFile) observeQuotes(rows []byte, end int, isLast, atEnd bool) {
	e := &f.sample.quotes
	t := tokenizer{dialect: f.dialect}
	for e.isIncomplete = false; f.isQuotingOpen() && e.offset < end; {
		quote := bytes.IndexByte(rows[e.offset:end], '"')
		if quote < 0 {
			e.offset = end
			break
		}
		start := e.offset + findLastLineEnd(rows[e.offset:e.offset+quote])
		next, err := t.scan(rows, start, start+1, end)
		if errors.Is(err, errUnclosedQuote) && !isLast {
			e.offset, e.isIncomplete = start, true
			return
		}
		if err != nil {
			next = start + bytes.IndexAny(rows[start:end], "\r\n") + 1
		}
		record := rows[start:next]
		fitsQuoted, fitsUnquoted := err == nil && len(t.cells) == f.fieldCount, f.areLinesRows(record)
		switch e.offset = next; {
		case errors.Is(err, errUnclosedQuote) && !atEnd && (end-start < maxUnclosedBytes || !f.areLinesRows(rows[start:end])):
			e.offset = end
		case err != nil && bytes.Contains(record, []byte(`\"`)), fitsQuoted && !fitsUnquoted,
			fitsQuoted && hasSeveralLines(record) && isFullyQuoted(t.cells):
			f.setQuoting(quoted) // for \", the error then names text.PropertyEscape
		case fitsUnquoted && !fitsQuoted:
			f.setQuoting(unquoted)
		case !fitsQuoted:
		case !slices.ContainsFunc(t.cells, func(cell text.Cell) bool { return cell.Quoted }):
			e.hasBareQuote = true
		default:
			e.hasQuotedField, e.hasDoubledQuote = true, e.hasDoubledQuote || len(t.data) > len(rows)
			if !e.hasMultiline && hasSeveralLines(record) {
				e.hasMultiline, e.multilineOffset = true, start
			}
		}
	}
	switch {
	case !isLast || !f.isQuotingOpen():
	case e.suggestsNoQuoting():
		f.setQuoting(unquoted)
	case e.hasQuotedField:
		f.setQuoting(presumedQuoted)
	}
}

func hasSeveralLines(record []byte) bool {
	return bytes.ContainsAny(bytes.TrimRight(record, "\r\n"), "\r\n")
}

// areLinesRows reports whether each line of record that is not empty has the file's field count without quoting.
func (f *delimitedFile) areLinesRows(record []byte) bool {
	for line := range bytes.FieldsFuncSeq(record, func(r rune) bool { return r == '\r' || r == '\n' }) {
		if bytes.Count(line, []byte{f.delimiter}) != f.fieldCount-1 {
			return false
		}
	}
	return true
}

// mayBeUnquoted reports whether quotes are removed without proof that the file's writer quotes fields.
func (f *delimitedFile) mayBeUnquoted() bool {
	return f.hasQuoting && f.layout.Quoting != quoted && f.format.detectsQuoting(f.delimiter)
}

// checkNoMergedRows rejects a record in buf[offset:end] whose lines could be rows. rowCount is the count of its records.
func (f *delimitedFile) checkNoMergedRows(buf []byte, offset, end, rowCount int) error {
	block := buf[offset:end]
	if !f.mayBeUnquoted() || bytes.IndexByte(block, '"') < 0 {
		return nil
	}
	if bytes.Count(block, []byte{'\n'})+bytes.Count(block, []byte{'\r'})-bytes.Count(block, []byte("\r\n")) == rowCount {
		return nil
	}
	// The tokenizer writes past the end of its input, where the caller has unescaped fields.
	block = append(make([]byte, 0, 2*len(block)+64), block...)
	t := tokenizer{dialect: f.dialect}
	for start := 0; start < len(block); {
		next, err := t.scan(block, start, start+1, len(block))
		if err != nil {
			return err
		}
		if record := block[start:next]; hasSeveralLines(record) && f.areLinesRows(record) && !isFullyQuoted(t.cells) {
			return errMergedRows
		}
		start = next
	}
	return nil
}

// addQuotingHint suggests text.PropertyQuote if the first line of data, the record that caused err, is a row without quoting.
func (f *delimitedFile) addQuotingHint(err error, data []byte) error {
	if err == nil || !f.hasQuoting {
		return err
	}
	if line := getFirstLine(data); bytes.IndexByte(line, '"') < 0 || !f.areLinesRows(line) {
		return err
	}
	return fmt.Errorf("%w; if quotes are ordinary characters in this file, set %s to none", err, text.PropertyQuote)
}
