package input

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"icefs/tableformat/format/text"
)

// dialect defines how delimited text is split into fields. A quote opens a field only at its start,
// and is an ordinary character elsewhere. A record ends at LF, CRLF or CR.
type dialect struct {
	delimiter  byte
	hasQuoting bool // if false, a quote is always an ordinary character
	isPadded   bool // spaces around a field are not part of it
}

var (
	errUnclosedQuote  = errors.New("a quoted field is never closed")
	errAfterQuote     = errors.New(`a quoted field continues after its closing quote; write a quote inside a quoted field as ""`)
	errRepeatedHeader = errors.New("the header occurs below other rows, as if two files were concatenated; remove it or those rows")
	errBlankRow       = fmt.Errorf("a row of empty fields is ambiguous: it may be a row of nulls, or a blank row from a spreadsheet; "+
		"remove it, or set %s to keep or skip", text.PropertyBlankRows)
)

// opensField reports whether the quote at data[offset] starts a field. data starts at a record boundary.
func (d dialect) opensField(data []byte, offset int) bool {
	for d.isPadded && offset > 0 && data[offset-1] == ' ' {
		offset--
	}
	return d.hasQuoting && (offset == 0 || d.endsField(data[offset-1]))
}

func (d dialect) endsField(c byte) bool { return c == d.delimiter || c == '\n' || c == '\r' }

// findLastRecordEnd returns the end of the last complete record, or 0. data starts at a record boundary.
func (d dialect) findLastRecordEnd(data []byte) int {
	data = bytes.TrimSuffix(data, []byte{'\r'}) // its LF may follow in the next write
	if !d.hasQuoting {
		return findLastLineEnd(data)
	}
	// A line near the end starts either inside or outside quotes. Usually one assumption soon meets a
	// misplaced quote, and then the other is correct or the tokenizer rejects the file.
	const tail = 8 << 10
	if from := findLastLineEnd(data[:max(0, len(data)-tail)]); from > 0 {
		outside, isOutsideValid := d.scanQuotes(data, from, false)
		if inside, isInsideValid := d.scanQuotes(data, from, true); outside > 0 && isOutsideValid && (!isInsideValid || inside == outside) {
			return outside
		}
	}
	end, _ := d.scanQuotes(data, 0, false)
	return end
}

// scanQuotes jumps from quote to quote to find the last record end after offset.
func (d dialect) scanQuotes(data []byte, offset int, quoted bool) (end int, isWellFormed bool) {
	for isWellFormed = true; ; {
		quote := bytes.IndexByte(data[offset:], '"')
		stop := offset + quote
		if quote < 0 {
			stop = len(data)
		}
		if !quoted {
			if lineEnd := findLastLineEnd(data[offset:stop]); lineEnd > 0 {
				end = offset + lineEnd
			}
		}
		if offset = stop + 1; offset >= len(data) {
			return end, isWellFormed
		}
		switch {
		case !quoted:
			quoted = d.opensField(data, stop)
		case data[offset] == '"':
			offset++
		default:
			quoted, isWellFormed = false, isWellFormed && (data[offset] == ' ' || d.endsField(data[offset]))
		}
	}
}

// tokenizer finds the fields of records.
type tokenizer struct {
	dialect
	fieldCount        int            // 0 accepts any count
	blankRows         text.BlankRows // how to read a record of fieldCount empty fields
	hasRequiredColumn bool           // a row cannot be all nulls
	header            []byte         // a record that must not occur again

	data  []byte // the text, followed by the unescaped copies of fields with doubled quotes
	cells []text.Cell
}

// findSpecialBytes returns a bit for each byte of block that is the delimiter, a quote, or below 0x0e, which includes CR and LF.
func findSpecialBytes(block *[64]byte, delimiter byte) (mask uint64) {
	const ones = 0x0101010101010101
	delimiters := uint64(delimiter) * ones
	matchWord := func(word uint64) uint64 {
		low := word & (0x7f * ones)
		other := (low ^ delimiters + 0x7f*ones) & (low ^ '"'*ones + 0x7f*ones) & (low + (0x80-0x0e)*ones)
		return (^(other | word) & (0x80 * ones)) * 0x0002040810204081 >> 56
	}
	le := binary.LittleEndian
	return matchWord(le.Uint64(block[0:])) | matchWord(le.Uint64(block[8:]))<<8 |
		matchWord(le.Uint64(block[16:]))<<16 | matchWord(le.Uint64(block[24:]))<<24 |
		matchWord(le.Uint64(block[32:]))<<32 | matchWord(le.Uint64(block[40:]))<<40 |
		matchWord(le.Uint64(block[48:]))<<48 | matchWord(le.Uint64(block[56:]))<<56
}

// scan fills t.cells with the records that start in buf[offset:stop], and returns the offset of the
// next. No record may extend past end. buf must have 64 bytes of capacity after end.
func (t *tokenizer) scan(buf []byte, offset, stop, end int) (next int, err error) {
	t.data = buf
	var (
		cells     = t.cells[:0]
		delimiter = t.delimiter
		firstCell = 0      // the record's first cell
		start     = offset // of the field
		// In a quoted field, opened is the offset after the opening quote, and closed that of the candidate closing quote.
		opened, closed   = 0, 0
		hasDoubledQuotes bool
	)
	for base := offset; base < end; base += 64 {
		mask := findSpecialBytes((*[64]byte)(buf[base:base+64]), delimiter)
		if end-base < 64 {
			mask &= 1<<(end-base) - 1
		}
		if len(cells)-firstCell > text.MaxColumns {
			return offset, text.ErrTooManyColumns
		}
		for ; mask != 0; mask &= mask - 1 {
			pos := base + bits.TrailingZeros64(mask)
			c := buf[pos]
			switch {
			case c == delimiter && opened == 0:
				cells = append(cells, text.Cell{Start: uint32(start), End: uint32(pos)})
				start = pos + 1
				continue
			case c == '"':
				switch {
				case opened == 0:
					if t.hasQuoting && (pos == start || t.isPadded && isSpaces(buf[start:pos])) {
						opened = pos + 1
					}
				case closed == 0:
					closed = pos
				case closed == pos-1:
					closed, hasDoubledQuotes = 0, true
				default:
					return offset, errAfterQuote
				}
				continue
			case opened != 0 && closed == 0, c != delimiter && c != '\n' && c != '\r', pos < start:
				continue
			case opened == 0:
				cells = append(cells, text.Cell{Start: uint32(start), End: uint32(pos)})
			case pos != closed+1 && !isSpaces(buf[closed+1:pos]):
				return offset, errAfterQuote
			case hasDoubledQuotes:
				cells = append(cells, t.unescapeQuotes(buf[opened:closed]))
			default:
				cells = append(cells, text.Cell{Start: uint32(opened), End: uint32(closed), Quoted: true})
			}
			start, opened, closed, hasDoubledQuotes = pos+1, 0, 0, false
			if c == delimiter {
				continue
			}
			if c == '\r' && start < end && buf[start] == '\n' {
				start++
			}
			// checkRecord is needed only if the record may have another field count, be blank, or repeat the header.
			if len(cells)-firstCell != t.fieldCount || pos == offset || buf[offset] <= ' ' || buf[offset] == delimiter ||
				uint(pos-offset-len(t.header)) <= 3 {
				if cells, err = t.checkRecord(cells, firstCell, buf[offset:pos]); err != nil {
					return start, err
				}
			}
			if offset, firstCell = start, len(cells); offset >= stop {
				t.cells = cells
				return offset, nil
			}
		}
	}
	return offset, errUnclosedQuote
}

func isSpaces(s []byte) bool { return len(bytes.TrimLeft(s, " ")) == 0 }

func (t *tokenizer) unescapeQuotes(field []byte) text.Cell {
	start := len(t.data)
	t.data = slices.Grow(t.data, len(field))
	for {
		quote := bytes.IndexByte(field, '"')
		if quote < 0 {
			t.data = append(t.data, field...)
			return text.Cell{Start: uint32(start), End: uint32(len(t.data)), Quoted: true}
		}
		t.data, field = append(t.data, field[:quote+1]...), field[quote+2:]
	}
}

// checkRecord validates the last record, which is cells[first:], and drops it if it is blank.
func (t *tokenizer) checkRecord(cells []text.Cell, first int, line []byte) ([]text.Cell, error) {
	fieldCount := len(cells) - first
	isBlank := !slices.ContainsFunc(line, func(c byte) bool { return c != t.delimiter && c != ' ' && c != '\t' })
	switch {
	case t.fieldCount == 0:
	case isBlank && (fieldCount != t.fieldCount || t.blankRows == text.BlankRowsSkipped),
		isBlank && t.blankRows == text.BlankRowsUnknown && t.hasRequiredColumn && len(line) < fieldCount:
		return cells[:first], nil
	case isBlank && t.blankRows == text.BlankRowsUnknown:
		return nil, errBlankRow
	case fieldCount != t.fieldCount:
		return nil, fmt.Errorf("with the delimiter %q, the row should have %d fields but has %d: %s",
			t.delimiter, t.fieldCount, fieldCount, text.Quote(string(line)))
	case t.header != nil && bytes.Equal(bytes.TrimPrefix(line, []byte(text.ByteOrderMark)), t.header):
		return nil, errRepeatedHeader
	}
	return cells, nil
}

// getFirstLine returns data up to its first line terminator.
func getFirstLine(data []byte) []byte {
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
		return data[:end]
	}
	return data
}
