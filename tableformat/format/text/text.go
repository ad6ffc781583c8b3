// Package text parses and formats Iceberg values as text.
//
// Parsing accepts the common notations. It rejects a value that is ambiguous (03/04/2021, 1,234)
// unless the table's Settings resolve it, and a value that would be rounded (1.005 as a decimal of
// scale 2). Formatting uses one notation, which parses back to the same value under any Settings.
//
// A Parser appends the values of one column to a batch.Vector, from delimited cells or from JSON. An Encoder writes batches
// as CSV or JSON Lines. A TypeInferrer infers a column's type from its values. Parse and Format handle a single value.
package text

import (
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"
	"unsafe"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// Limits on input files.
const (
	MaxColumns = 10_000
	MaxDepth   = 100
	// MaxRowBytes bounds the memory of one row's lists and maps, which can be far larger than their text.
	MaxRowBytes = 64 << 20
)

var (
	ErrRowTooLarge = errkind.TooLarge.Errorf("the row's lists and maps, with all the fields of their items, exceed the limit of %d MiB",
		MaxRowBytes>>20)
	ErrTooManyColumns = errkind.TooLarge.Errorf("the file exceeds the limit of %d columns", MaxColumns)
)

// GetNullSize returns the memory size of one null, which has a slot in every field of a struct.
func GetNullSize(t iceberg.Type) int {
	v := batch.NewVector(t)
	empty := v.Size()
	v.AppendNull()
	return v.Size() - empty
}

// Parse parses one value of a primitive type. A time without an offset is UTC.
func Parse(t iceberg.Type, s string) (batch.Value, error) { return Settings{}.Parse(t, s) }

// Parse parses one value of a primitive type as an insert with these settings would.
func (s Settings) Parse(t iceberg.Type, value string) (batch.Value, error) {
	p := NewParser(iceberg.NestedField{Type: t}, Options{Settings: s})
	v := batch.NewVector(t)
	if err := p.Append(v, []byte(value)); err != nil {
		return batch.Value{}, errkind.Invalid.Errorf("%w", errors.Unwrap(err))
	}
	return v.Value(0), nil
}

// Format formats one value of a primitive type so that Parse accepts it. Null is the empty string.
func Format(t iceberg.Type, value batch.Value) string {
	v := batch.NewVector(t)
	v.AppendValue(value)
	return string(NewFormatter(t).Append(nil, v, 0))
}

// typeKind identifies an Iceberg type without the cost of a type switch.
type typeKind uint8

const (
	kindOpaque typeKind = iota // no text form: unknown and variant
	kindBoolean
	kindInt
	kindLong
	kindFloat
	kindDouble
	kindDecimal
	kindWideDecimal
	kindDate
	kindTime
	kindTimestamp
	kindString
	kindUUID
	kindBinary
	kindStruct
	kindList
	kindMap
)

// typeInfo holds the attributes of a type that parsing and formatting need.
type typeInfo struct {
	kind      typeKind
	precision int  // of a decimal
	scale     int  // digits after the point, of a decimal, time or timestamp
	length    int  // of a fixed; -1 for other bytes
	isInstant bool // for a timestamp with time zone
}

func getTypeInfo(t iceberg.Type) typeInfo {
	switch t := t.(type) {
	case iceberg.BooleanType:
		return typeInfo{kind: kindBoolean}
	case iceberg.Int32Type:
		return typeInfo{kind: kindInt}
	case iceberg.Int64Type:
		return typeInfo{kind: kindLong}
	case iceberg.Float32Type:
		return typeInfo{kind: kindFloat}
	case iceberg.Float64Type:
		return typeInfo{kind: kindDouble}
	case iceberg.DecimalType:
		if t.Precision() > batch.MaxInt64Precision {
			return typeInfo{kind: kindWideDecimal, precision: t.Precision(), scale: t.Scale()}
		}
		return typeInfo{kind: kindDecimal, precision: t.Precision(), scale: t.Scale()}
	case iceberg.DateType:
		return typeInfo{kind: kindDate}
	case iceberg.TimeType:
		return typeInfo{kind: kindTime, scale: 6}
	case iceberg.TimestampType:
		return typeInfo{kind: kindTimestamp, scale: 6}
	case iceberg.TimestampTzType:
		return typeInfo{kind: kindTimestamp, scale: 6, isInstant: true}
	case iceberg.TimestampNsType:
		return typeInfo{kind: kindTimestamp, scale: 9}
	case iceberg.TimestampTzNsType:
		return typeInfo{kind: kindTimestamp, scale: 9, isInstant: true}
	case iceberg.StringType:
		return typeInfo{kind: kindString}
	case iceberg.UUIDType:
		return typeInfo{kind: kindUUID}
	case iceberg.FixedType:
		return typeInfo{kind: kindBinary, length: t.Len()}
	case iceberg.BinaryType, iceberg.GeometryType, iceberg.GeographyType:
		return typeInfo{kind: kindBinary, length: -1}
	case *iceberg.StructType:
		return typeInfo{kind: kindStruct}
	case *iceberg.ListType:
		return typeInfo{kind: kindList}
	case *iceberg.MapType:
		return typeInfo{kind: kindMap}
	}
	return typeInfo{}
}

func (f typeInfo) isNumber() bool { return f.kind >= kindInt && f.kind <= kindWideDecimal }
func (f typeInfo) isNested() bool { return f.kind >= kindStruct }

func (f typeInfo) hasEmptyValue() bool {
	return f.kind == kindString || f.kind == kindBinary && f.length <= 0
}

// HasEmptyValue reports whether "" is a value of the type. For other types it is null.
func HasEmptyValue(t iceberg.Type) bool { return getTypeInfo(t).hasEmptyValue() }

// ColumnError reports an invalid column, or an invalid value in it.
type ColumnError struct {
	Column string
	Cause  error
}

func (e *ColumnError) Error() string { return fmt.Sprintf("column %s: %v", Quote(e.Column), e.Cause) }
func (e *ColumnError) Unwrap() error { return e.Cause }

// Quote escapes user text for an error message, and truncates it if it is long.
func Quote(s string) string {
	const maxBytes = 80
	if len(s) <= maxBytes {
		return strconv.Quote(s)
	}
	end := maxBytes
	for end > maxBytes-utf8.UTFMax && !utf8.RuneStart(s[end]) {
		end--
	}
	return strconv.Quote(s[:end]) + "..."
}

// unsafeString returns s as a string without copying. The result must not be retained.
func unsafeString(s []byte) string { return unsafe.String(unsafe.SliceData(s), len(s)) }
