package text

import (
	"bytes"
	"encoding/binary"
	"slices"

	"icefs/tableformat/batch"
)

// Cell is the byte range of one field of delimited text, without its quotes.
type Cell struct {
	Start, End uint32
	// Quoted is set for a field that is not null even if it is empty or equals the null marker.
	Quoted bool
}

func (c Cell) IsNull() bool { return c.Start == c.End && !c.Quoted }

// Cells is one column of a block of rows: the elements 0, Stride, 2*Stride... of All.
type Cells struct {
	Data   []byte
	All    []Cell
	Stride int
	// IsHive selects Hive's encoding of binary and nested values.
	IsHive bool
}

func (c *Cells) countRows() int { return (len(c.All) + c.Stride - 1) / c.Stride }

// AppendCells appends a column of cells. An empty cell is null, unless it is
// quoted and the type has an empty value. So is a null word, unless the type is string.
func (p *Parser) AppendCells(v *batch.Vector, c Cells) (err error) {
	mark := p.settings.Decimal
	// The number parsers accept 12.5 beside decimal commas, which is safe only if a property has set the mark.
	for index := 0; p.settings.detected&DecimalComma != 0 && p.isNumber() && index < len(c.All); index += c.Stride {
		if s := c.Data[c.All[index].Start:c.All[index].End]; bytes.IndexByte(s, '.') >= 0 {
			if err := p.checkNotation(s); err != nil {
				return err
			}
		}
	}
	switch p.kind {
	case kindString:
		err = p.appendStrings(v, &c)
	case kindDecimal:
		v.Int64, err = appendNumbers(p, v, v.Int64, &c, func(s []byte) (int64, error) { return parseDecimal(s, mark, p.precision, p.scale) })
	case kindBoolean, kindInt, kindDate:
		v.Int32, err = appendNumbers(p, v, v.Int32, &c, func(s []byte) (int32, error) { return p.parseInt32(s, mark) })
	case kindLong, kindTime, kindTimestamp:
		v.Int64, err = appendNumbers(p, v, v.Int64, &c, func(s []byte) (int64, error) { return p.parseInt64(s, mark) })
	case kindFloat:
		v.Float32, err = appendNumbers(p, v, v.Float32, &c, func(s []byte) (float32, error) {
			f, err := parseFloat(s, mark, 32)
			return float32(f), err
		})
	case kindDouble:
		v.Float64, err = appendNumbers(p, v, v.Float64, &c, func(s []byte) (float64, error) { return parseFloat(s, mark, 64) })
	default:
		for index := 0; index < len(c.All) && err == nil; index += c.Stride {
			cell := c.All[index]
			switch s := c.Data[cell.Start:cell.End]; {
			case c.IsHive && !cell.IsNull():
				err = p.appendHive(v, s, hiveSeparators)
			case cell.IsNull(), !p.hasEmptyValue() && isBlank(s), isNullWord(s):
				err = p.AppendNull(v)
			default:
				err = p.Append(v, s)
			}
		}
	}
	return err
}

func isBlank(s []byte) bool { return len(bytes.TrimSpace(s)) == 0 }

// isNullWord reports whether s is how R, a spreadsheet or a database writes null.
func isNullWord(s []byte) bool {
	var buffer [4]byte
	switch unsafeString(toLowerASCII(buffer[:], bytes.TrimSpace(s))) {
	case "na", "n/a", "#n/a", "null":
		return true
	}
	return unsafeString(s) == HiveNull
}

func appendNumbers[T int32 | int64 | float32 | float64](
	p *Parser, v *batch.Vector, values []T, c *Cells, parse func([]byte) (T, error),
) ([]T, error) {
	rows := c.countRows()
	values = slices.Grow(values, rows)[:v.Len+rows]
	added := values[v.Len:]
	isInteger := p.kind == kindInt || p.kind == kindLong
	for row := range added {
		cell := c.All[row*c.Stride]
		s := c.Data[cell.Start:cell.End]
		if isInteger && len(s) > 0 && len(s) <= 8 && cap(s) >= 8 {
			word := binary.LittleEndian.Uint64(s[:8])
			negative := byte(word) == '-'
			if n, ok := parseEightDigits(padWithZeros(word+uint64(boolToInt(negative))*('0'-'-'), len(s))); ok && len(s) > boolToInt(negative) {
				added[row] = T(applySign(n, negative))
				continue
			}
		}
		if len(s) > 0 {
			value, err := parse(s)
			if added[row] = value; err == nil {
				continue
			}
			if !isBlank(s) && !isNullWord(s) {
				return values, p.newValueError(s, err)
			}
		}
		if p.required {
			return values, &ColumnError{p.name, ErrRequired}
		}
		added[row] = 0
		v.Nulls = padNulls(v.Nulls, len(values))
		v.Nulls[v.Len+row] = true
	}
	if v.Len += rows; len(v.Nulls) > 0 {
		v.Nulls = padNulls(v.Nulls, v.Len)
	}
	return values, nil
}

func padNulls(nulls []bool, n int) []bool { return append(nulls, make([]bool, n-len(nulls))...) }

func (p *Parser) appendStrings(v *batch.Vector, c *Cells) error {
	// Most strings are short, and one fixed-size move is faster than a call to copy.
	type block = [32]byte
	const blockSize = uint32(len(block{}))
	rows, data := c.countRows(), c.Data[:cap(c.Data)]
	v.Offsets = slices.Grow(v.Offsets, rows)[:v.Len+1+rows]
	ends := v.Offsets[v.Len+1:]
	out, end := v.Bytes[:cap(v.Bytes)], uint32(len(v.Bytes))
	shortest := blockSize
	for row := range ends {
		cell := c.All[row*c.Stride]
		size := cell.End - cell.Start
		if int(end+size+blockSize) > len(out) {
			out = slices.Grow(out[:end], int(size+blockSize))
			out = out[:cap(out)]
		}
		if size <= blockSize && int(cell.Start+blockSize) <= len(data) {
			copied := *(*block)(data[cell.Start:])
			*(*block)(out[end:]) = copied
		} else {
			copy(out[end:], data[cell.Start:cell.End])
		}
		end += size
		ends[row], shortest = end, min(shortest, size)
	}
	v.Bytes = out[:end]
	if shortest == 0 || len(v.Nulls) > 0 {
		v.Nulls = padNulls(v.Nulls, v.Len+rows)
		nulls := v.Nulls[v.Len:]
		for row := range nulls {
			nulls[row] = c.All[row*c.Stride].IsNull()
		}
		if !slices.Contains(v.Nulls, true) {
			v.Nulls = v.Nulls[:0]
		} else if p.required {
			return &ColumnError{p.name, ErrRequired}
		}
	}
	v.Len += rows
	return nil
}
