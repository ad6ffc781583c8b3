package batch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"strings"
)

type valueKind uint8

const (
	kindNull valueKind = iota
	kindInt
	kindFloat
	kindBytes
	kindDecimal
)

// Value is one scalar, without its type. Values compare with == and can be map keys; the zero Value is null.
// Type promotion does not change a Value. As in Java's partition tuples, NaN equals NaN and -0 differs from 0.
type Value struct {
	kind  valueKind
	hi    int64
	lo    uint64
	bytes string
}

// Int returns the Value of a boolean (0 or 1), int, long, date, time or timestamp.
func Int(n int64) Value { return Value{kind: kindInt, hi: n >> 63, lo: uint64(n)} }

// Float returns the Value of a float or double.
func Float(f float64) Value {
	if f != f {
		return Value{kind: kindFloat, lo: canonicalNaN}
	}
	return Value{kind: kindFloat, lo: math.Float64bits(f)}
}

const canonicalNaN = 0x7ff8 << 48

// Bytes returns the Value of a string, binary, fixed or uuid.
func Bytes(s string) Value { return Value{kind: kindBytes, bytes: s} }

// Decimal returns the Value of a decimal of any precision, from the halves of its 128-bit unscaled value.
func Decimal(hi int64, lo uint64) Value { return Value{kind: kindDecimal, hi: hi, lo: lo} }

func (v Value) IsNull() bool { return v.kind == kindNull }

// Int returns the integer, or the unscaled value of a decimal that fits in 64 bits.
func (v Value) Int() int64 { return int64(v.lo) }

func (v Value) Float() float64 { return math.Float64frombits(v.lo) }

func (v Value) Bytes() string { return v.bytes }

func (v Value) Decimal() (hi int64, lo uint64) { return v.hi, v.lo }

// Compare orders values of one type as Iceberg does: null first, -0 before 0,
// NaN last, and bytes unsigned.
func Compare(a, b Value) int {
	switch {
	case a.kind != b.kind:
		return cmp.Compare(a.kind, b.kind)
	case a.kind == kindBytes:
		return strings.Compare(a.bytes, b.bytes)
	case a.kind == kindFloat:
		return cmp.Compare(getFloatSortKey(a.lo), getFloatSortKey(b.lo))
	}
	return cmp.Or(cmp.Compare(a.hi, b.hi), cmp.Compare(a.lo, b.lo))
}

func getFloatSortKey(bits uint64) int64 { return int64(bits) ^ int64(uint64(int64(bits)>>63)>>1) }

func (v Value) appendInt128(dst []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, uint64(v.hi)), v.lo)
}

// AppendKey appends a self-delimiting encoding of v. Two keys are equal if and only if their values are.
func (v Value) AppendKey(dst []byte) []byte {
	dst = append(dst, byte(v.kind))
	switch v.kind {
	case kindInt:
		return binary.AppendVarint(dst, v.Int())
	case kindFloat:
		return binary.BigEndian.AppendUint64(dst, v.lo)
	case kindBytes:
		return append(binary.AppendUvarint(dst, uint64(len(v.bytes))), v.bytes...)
	case kindDecimal:
		return v.appendInt128(dst)
	}
	return dst
}

var errCorruptKey = errors.New("corrupt key: the encoded value is truncated or has an unknown kind")

// ReadKey decodes the AppendKey encoding at the start of src, and returns the remaining bytes.
func ReadKey(src []byte) (Value, []byte, error) {
	if len(src) == 0 {
		return Value{}, nil, errCorruptKey
	}
	body := src[1:]
	switch valueKind(src[0]) {
	case kindNull:
		return Value{}, body, nil
	case kindInt:
		if n, size := binary.Varint(body); size > 0 {
			return Int(n), body[size:], nil
		}
	case kindFloat:
		if len(body) >= 8 {
			return Float(math.Float64frombits(binary.BigEndian.Uint64(body))), body[8:], nil
		}
	case kindBytes:
		if n, size := binary.Uvarint(body); size > 0 && n <= uint64(len(body)-size) {
			body = body[size:]
			return Bytes(string(body[:n])), body[n:], nil
		}
	case kindDecimal:
		if len(body) >= 16 {
			value, _ := DecimalFromBytes(body[:16])
			return value, body[16:], nil
		}
	}
	return Value{}, nil, errCorruptKey
}
