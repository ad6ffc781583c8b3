package text

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/bits"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
)

// Formatter formats the values of one type. It is safe for concurrent use.
type Formatter struct {
	typeInfo
	children []*Formatter
	jsonKey  string // for a struct field: its JSON name and colon
	// avoidGrouping writes 1.234 as 1.2340, for a table that would parse the point as a thousands separator.
	avoidGrouping bool
}

func NewFormatter(t iceberg.Type) *Formatter { return newFormatter(t, false) }

func newFormatter(t iceberg.Type, avoidGrouping bool) *Formatter {
	f := &Formatter{typeInfo: getTypeInfo(t), avoidGrouping: avoidGrouping}
	if nested, ok := t.(iceberg.NestedType); ok {
		for _, field := range nested.Fields() {
			child := newFormatter(field.Type, avoidGrouping)
			child.jsonKey = string(appendJSONString(nil, []byte(field.Name))) + ":"
			f.children = append(f.children, child)
		}
	}
	return f
}

// Append appends one row of v in a form that Parser.Append accepts. It appends nothing for null.
func (f *Formatter) Append(dst []byte, v *batch.Vector, row int) []byte {
	if v.IsNull(row) {
		return dst
	}
	switch f.kind {
	case kindBoolean:
		return strconv.AppendBool(dst, v.Int32[row] != 0)
	case kindInt:
		return appendInt(dst, int64(v.Int32[row]))
	case kindLong:
		return appendInt(dst, v.Int64[row])
	case kindFloat, kindDouble, kindDecimal, kindWideDecimal:
		start := len(dst)
		if dst = f.appendNonInteger(dst, v, row); f.avoidGrouping && looksGrouped(dst[start:], '.') {
			dst = append(dst, '0')
		}
		return dst
	case kindDate:
		return appendDate(dst, int64(v.Int32[row]))
	case kindTime:
		seconds, micros := calendar.FloorDivMod(v.Int64[row], 1e6)
		return appendTime(dst, uint64(seconds), uint64(micros), 6)
	case kindTimestamp:
		return f.appendTimestamp(dst, v.Int64[row])
	case kindString:
		return append(dst, v.BytesAt(row)...)
	case kindUUID:
		return append(dst, uuid.UUID(v.BytesAt(row)).String()...)
	case kindBinary:
		return hex.AppendEncode(dst, v.BytesAt(row))
	case kindStruct, kindList, kindMap:
		return f.appendJSON(dst, v, row)
	}
	return dst
}

func (f *Formatter) appendNonInteger(dst []byte, v *batch.Vector, row int) []byte {
	switch f.kind {
	case kindFloat:
		return appendFloat(dst, float64(v.Float32[row]), 32)
	case kindDouble:
		return appendFloat(dst, v.Float64[row], 64)
	case kindDecimal:
		return appendDecimal(dst, v.Int64[row], f.scale)
	}
	data := v.BytesAt(row)
	return appendWideDecimal(dst, binary.BigEndian.Uint64(data), binary.BigEndian.Uint64(data[8:]), f.scale)
}

func (f *Formatter) appendJSON(dst []byte, v *batch.Vector, row int) []byte {
	switch {
	case v.IsNull(row) || f.kind == kindOpaque:
		return append(dst, "null"...)
	case f.kind == kindString:
		return appendJSONString(dst, v.BytesAt(row))
	case f.kind == kindStruct:
		dst = append(dst, '{')
		for i, child := range f.children {
			dst = append(child.appendJSON(append(dst, child.jsonKey...), v.Children[i], row), ',')
		}
		return closeJSON(dst, '}')
	case f.kind == kindList:
		dst = append(dst, '[')
		for i := v.Offsets[row]; i < v.Offsets[row+1]; i++ {
			dst = append(f.children[0].appendJSON(dst, v.Children[0], int(i)), ',')
		}
		return closeJSON(dst, ']')
	case f.kind == kindMap:
		dst = append(dst, '{')
		var buffer [64]byte
		for i := v.Offsets[row]; i < v.Offsets[row+1]; i++ {
			dst = append(appendJSONString(dst, f.children[0].Append(buffer[:0], v.Children[0], int(i))), ':')
			dst = append(f.children[1].appendJSON(dst, v.Children[1], int(i)), ',')
		}
		return closeJSON(dst, '}')
	case f.kind == kindBoolean, f.isNumber():
		start := len(dst)
		if dst = f.Append(dst, v, row); f.kind == kindBoolean || isDigit(dst[len(dst)-1]) {
			return dst
		}
		dst = dst[:start] // JSON has no NaN or Infinity, so they are strings
	}
	return append(f.Append(append(dst, '"'), v, row), '"')
}

// closeJSON ends an array or object, and removes the comma after its last item.
func closeJSON(dst []byte, closingByte byte) []byte {
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, closingByte)
}

var jsonEscapes = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

func appendJSONString(dst, s []byte) []byte {
	dst = append(dst, '"')
	for {
		n := countUnescapedBytes(s)
		if dst = append(dst, s[:n]...); n == len(s) {
			return append(dst, '"')
		}
		if letter := jsonEscapes[s[n]]; letter != 0 {
			dst = append(dst, '\\', letter)
		} else {
			dst = hex.AppendEncode(append(dst, `\u00`...), s[n:n+1])
		}
		s = s[n+1:]
	}
}

// spreadDigits returns the eight decimal digits of n, one per byte, in little-endian order.
func spreadDigits(n uint64) uint64 {
	fours := n/10000 | n%10000<<32
	hundreds := fours * 10486 >> 20 & 0x0000007f0000007f
	twos := hundreds | (fours-100*hundreds)<<16
	tens := twos * 103 >> 10 & 0x000f000f000f000f
	return tens | (twos-10*tens)<<8
}

// appendPadded appends n, zero-padded to exactly width digits. n must fit.
func appendPadded(dst []byte, n uint64, width int) []byte {
	if width > 8 {
		dst, n, width = appendPadded(dst, n/1e8, width-8), n%1e8, 8
	}
	return binary.LittleEndian.AppendUint64(dst, (spreadDigits(n)|asciiZeros)>>(64-8*uint(width)))[:len(dst)+width]
}

func appendUint(dst []byte, n uint64) []byte {
	if n >= 1e8 {
		return appendPadded(appendUint(dst, n/1e8), n%1e8, 8)
	}
	word := spreadDigits(n)
	leading := bits.TrailingZeros64(word|1<<56) / 8
	return binary.LittleEndian.AppendUint64(dst, (word|asciiZeros)>>(8*uint(leading)&63))[:len(dst)+8-leading]
}

func appendSign(dst []byte, negative bool) []byte {
	return append(dst, '-')[:len(dst)+boolToInt(negative)]
}

func appendInt(dst []byte, n int64) []byte {
	return appendUint(appendSign(dst, n < 0), uint64(applySign(uint64(n), n < 0)))
}

func appendDecimal(dst []byte, unscaled int64, scale int) []byte {
	if scale == 0 {
		return appendInt(dst, unscaled)
	}
	dst = appendSign(dst, unscaled < 0)
	n := uint64(applySign(uint64(unscaled), unscaled < 0))
	return appendPadded(append(appendUint(dst, n/pow10[scale]), '.'), n%pow10[scale], scale)
}

func appendWideDecimal(dst []byte, hi, lo uint64, scale int) []byte {
	if int64(hi) == int64(lo)>>63 && scale < len(pow10) {
		return appendDecimal(dst, int64(lo), scale)
	}
	if int64(hi) < 0 {
		dst = append(dst, '-')
		hi, lo = negateInt128(hi, lo)
	}
	var buffer [48]byte
	upper, lower := bits.Div64(hi, lo, 1e19)
	digits := appendPadded(appendPadded(buffer[:0], upper, 20), lower, 19)
	for len(digits) > scale+1 && digits[0] == '0' {
		digits = digits[1:]
	}
	if dst = append(dst, digits[:len(digits)-scale]...); scale > 0 {
		dst = append(append(dst, '.'), digits[len(digits)-scale:]...)
	}
	return dst
}

// appendFloat appends the shortest text that reads back as f, and never looks like an integer.
func appendFloat(dst []byte, f float64, bitSize int) []byte {
	switch magnitude := math.Abs(f); {
	case bitSize == 64 && magnitude < 1e9 && float64(int64(magnitude*1e6+0.5))/1e6 == magnitude:
		// A representation with so few digits is the shortest one, if it round-trips.
		millionths := uint64(int64(magnitude*1e6 + 0.5))
		dst = appendUint(appendSign(dst, math.Signbit(f)), millionths/1e6)
		word := spreadDigits(millionths%1e6) >> 8
		return binary.LittleEndian.AppendUint64(dst, (word|asciiZeros)&^0xff|'.')[:len(dst)+8-bits.LeadingZeros64(word|1<<8)/8]
	case f != f:
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case f != 0 && (magnitude < 1e-5 || magnitude >= 1e16):
		return strconv.AppendFloat(dst, f, 'e', -1, bitSize)
	case f == math.Trunc(f):
		return strconv.AppendFloat(dst, f, 'f', 1, bitSize)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bitSize)
}

func appendDate(dst []byte, days int64) []byte {
	year, month, day := calendar.ToDate(days)
	if year < 0 {
		dst, year = append(dst, '-'), -year
	} else if year > 9999 {
		dst = append(dst, '+')
	}
	if year > 9999 {
		dst, year = appendInt(dst, year/10000), year%10000
	}
	word := spreadDigits(uint64(year)*10000+month*100+day) | asciiZeros
	dst = binary.LittleEndian.AppendUint64(dst, word&0xffffffff|'-'<<32|word&0xffff00000000<<8|'-'<<56)
	return binary.LittleEndian.AppendUint16(dst, uint16(word>>48))
}

func appendTime(dst []byte, seconds, fraction uint64, scale int) []byte {
	// The digits are hh0mm0ss, with the zeros replaced by colons.
	word := spreadDigits(seconds/3600%100*1e6+seconds/60%60*1e3+seconds%60) | asciiZeros | ':'<<16 | ':'<<40
	if dst = binary.LittleEndian.AppendUint64(dst, word); fraction != 0 {
		dst = appendPadded(append(dst, '.'), fraction, scale)
	}
	return dst
}

func (f *Formatter) appendTimestamp(dst []byte, ticks int64) []byte {
	seconds, fraction := calendar.FloorDivMod(ticks, 1e6)
	if f.scale == 9 {
		seconds, fraction = calendar.FloorDivMod(ticks, 1e9)
	}
	days, seconds := calendar.FloorDivMod(seconds, calendar.SecondsPerDay)
	dst = appendTime(append(appendDate(dst, days), 'T'), uint64(seconds), uint64(fraction), f.scale)
	if f.isInstant {
		dst = append(dst, 'Z')
	}
	return dst
}
