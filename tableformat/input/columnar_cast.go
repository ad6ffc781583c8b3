package input

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	fastutf8 "github.com/segmentio/asm/utf8"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// valueCast converts values between types without loss. It is defined as formatting a value and
// parsing it as the other type, so binary formats and text follow the same rules. Common pairs of types have
// a fast path, which falls back to that definition if any value may be inexact.
type valueCast struct {
	name     string
	from, to iceberg.Type
	hasZone  bool // the table's time zone is not UTC

	formatter *text.Formatter
	parser    *text.Parser
	// Parsing a float rounds, so the result must also convert back to the original value.
	reverseFormatter *text.Formatter
	reverseParser    *text.Parser
}

func newValueCast(name string, from, to iceberg.Type, t *boundTarget) *valueCast {
	options := text.Options{Settings: t.settings, GetDefault: t.getDefault}
	if !isString(from) {
		options.Decimal = '.'
	}
	c := &valueCast{
		name: name, from: from, to: to, hasZone: t.settings.Zone != nil,
		formatter: text.NewFormatter(from), parser: text.NewParser(iceberg.NestedField{Name: name, Type: to}, options),
	}
	if layout := batch.GetLayout(to); !isString(from) && (layout == batch.LayoutFloat32 || layout == batch.LayoutFloat64) {
		c.reverseFormatter, c.reverseParser = text.NewFormatter(to), text.NewParser(iceberg.NestedField{Type: from}, options)
	}
	return c
}

// apply returns src converted to c.to. The result shares memory with src or out.
func (c *valueCast) apply(out, src *batch.Vector) (*batch.Vector, *rowError) {
	if c.canReinterpret(src) {
		reinterpreted := *src
		reinterpreted.Type = c.to
		return &reinterpreted, nil
	}
	if out.Reset(); c.castNumbers(out, src) {
		out.Len, out.Nulls = src.Len, append(out.Nulls, src.Nulls...)
		return out, nil
	}
	out.Reset()
	var formatted []byte
	roundTrip := batch.NewVector(c.from)
	for row := range src.Len {
		formatted = c.formatter.Append(formatted[:0], src, row)
		if err := c.castRow(out, src, row, formatted, roundTrip); err != nil {
			return nil, &rowError{row, err}
		}
	}
	return out, nil
}

func (c *valueCast) castRow(out, src *batch.Vector, row int, formatted []byte, roundTrip *batch.Vector) error {
	var cause error
	switch {
	case src.IsNull(row), isString(c.from) && len(formatted) == 0 && !text.HasEmptyValue(c.to):
		out.AppendNull()
		return nil
	case c.preservesBytes():
		if cause = c.checkBytes(src.BytesAt(row)); cause == nil {
			out.AppendValue(src.Value(row))
			return nil
		}
	case len(src.Children) > 0, isBinary(c.from), isBinary(c.to):
		cause = newTypeMismatchError(c.from, c.to)
	case isString(c.from) && !utf8.Valid(formatted):
		cause = newUTF8Error(formatted)
	case c.from.Equals(iceberg.TimeType{}) && uint64(src.Int64[row]) >= calendar.MicrosPerDay:
		cause = fmt.Errorf("%d microseconds is not a time of day", src.Int64[row])
	case c.from.Equals(iceberg.Float32Type{}) && c.to.Equals(iceberg.Float64Type{}):
		out.AppendValue(src.Value(row)) // Iceberg's type promotion, not a decimal round trip
		return nil
	default:
		if err := c.parser.Append(out, formatted); err != nil || c.reverseParser == nil {
			return err
		}
		roundTrip.Reset()
		rounded := c.reverseFormatter.Append(nil, out, row)
		if out.Value(row) == src.Value(row) || c.reverseParser.Append(roundTrip, rounded) == nil && roundTrip.Value(0) == src.Value(row) {
			return nil
		}
		cause = fmt.Errorf("%s would be rounded to %s in a %s", formatted, rounded, c.to)
	}
	return &text.ColumnError{Column: c.name, Cause: cause}
}

func isString(t iceberg.Type) bool { return t.Equals(iceberg.StringType{}) }
func isUUID(t iceberg.Type) bool   { return t.Equals(iceberg.UUIDType{}) }

func isBinary(t iceberg.Type) bool {
	_, isDecimal := t.(iceberg.DecimalType)
	return batch.GetLayout(t) == batch.LayoutBytes && !isDecimal && !isString(t) && !isUUID(t)
}

func isMachineNumber(t iceberg.Type) bool {
	return slices.Contains([]string{"int", "long", "float", "double"}, t.Type())
}

func isTimestamp(t iceberg.Type) bool { return batch.GetUnitsPerDay(t) >= calendar.MicrosPerDay }
func isNanos(t iceberg.Type) bool     { return batch.GetUnitsPerDay(t) > calendar.MicrosPerDay }

func isInstant(t iceberg.Type) bool {
	return t.Equals(iceberg.TimestampTzType{}) || t.Equals(iceberg.TimestampTzNsType{})
}

// isSameTimeBase reports whether both types are timestamps, and differ at most in their unit.
func (c *valueCast) isSameTimeBase() bool {
	return isTimestamp(c.from) && isTimestamp(c.to) && (!c.hasZone || isInstant(c.from) == isInstant(c.to))
}

// preservesBytes reports whether the cast leaves the bytes unchanged. Old writers store strings as unannotated binary.
func (c *valueCast) preservesBytes() bool {
	bothBytes := func(a, b iceberg.Type) bool { return isBinary(a) && (isBinary(b) || isString(b) || isUUID(b)) }
	return bothBytes(c.from, c.to) || bothBytes(c.to, c.from) || isString(c.from) && isString(c.to)
}

func (c *valueCast) checkBytes(value []byte) error {
	length := len(value)
	if fixed, ok := c.to.(iceberg.FixedType); ok {
		length = fixed.Len()
	} else if isUUID(c.to) {
		length = 16
	}
	if length != len(value) {
		return fmt.Errorf("%s has %d bytes, but the type %s requires %d", text.Quote(string(value)), len(value), c.to, length)
	}
	if isString(c.to) && !utf8.Valid(value) {
		return newUTF8Error(value)
	}
	return nil
}

func newUTF8Error(value []byte) error {
	return fmt.Errorf("%s is not UTF-8", text.Quote(string(value)))
}

// canReinterpret reports whether the buffers of src already hold valid values of c.to.
func (c *valueCast) canReinterpret(src *batch.Vector) bool {
	if c.isSameTimeBase() {
		return isNanos(c.from) == isNanos(c.to)
	}
	switch to := c.to.(type) {
	case iceberg.StringType:
		return c.preservesBytes() && areAllUTF8(src)
	case iceberg.BinaryType:
		return c.preservesBytes()
	case iceberg.DecimalType:
		from, ok := c.from.(iceberg.DecimalType)
		return ok && from.Scale() == to.Scale() && batch.GetLayout(from) == batch.GetLayout(to) && areWithinPrecision(src, to.Precision())
	case iceberg.TimeType:
		return c.from.Equals(to) && areInRange(src.Int64, 0, calendar.MicrosPerDay-1)
	}
	return c.from.Equals(c.to)
}

func areAllUTF8(v *batch.Vector) bool {
	if found := fastutf8.Validate(v.Bytes); found.IsASCII() || !found.IsUTF8() {
		return found.IsUTF8()
	}
	for _, start := range v.Offsets {
		if int(start) < len(v.Bytes) && !utf8.RuneStart(v.Bytes[start]) {
			return false
		}
	}
	return true
}

func areInRange(values []int64, low, high int64) bool {
	for _, n := range values {
		if uint64(n-low) > uint64(high-low) {
			return false
		}
	}
	return true
}

func areWithinPrecision(v *batch.Vector, precision int) bool {
	hi, lo := uint64(0), uint64(1)
	for range precision {
		overflow, product := bits.Mul64(lo, 10)
		hi, lo = hi*10+overflow, product
	}
	// The upper 64 bits decide all but the largest wide values, which take the slow path.
	for offset := 0; offset < len(v.Bytes); offset += 16 {
		upper, lower := int64(binary.BigEndian.Uint64(v.Bytes[offset:])), int64(binary.BigEndian.Uint64(v.Bytes[offset+8:]))
		if upper != lower>>63 && uint64(upper^upper>>63) >= hi {
			return false
		}
	}
	return areInRange(v.Int64, 1-int64(lo), int64(lo)-1)
}

// castNumbers fills the values of out, and reports whether all are exact.
func (c *valueCast) castNumbers(out, src *batch.Vector) bool {
	if c.isSameTimeBase() {
		return convertTimeUnit(out, src.Int64, isNanos(c.from))
	}
	return isMachineNumber(c.from) && isMachineNumber(c.to) &&
		castToVector(out, src.Int32) && castToVector(out, src.Int64) && castToVector(out, src.Float32) && castToVector(out, src.Float64)
}

func convertTimeUnit(out *batch.Vector, values []int64, fromNanos bool) bool {
	for _, n := range values {
		switch {
		case fromNanos && n%1000 == 0:
			out.Int64 = append(out.Int64, n/1000)
		case !fromNanos && n >= math.MinInt64/1000 && n <= math.MaxInt64/1000:
			out.Int64 = append(out.Int64, n*1000)
		default:
			return false
		}
	}
	return true
}

type machineNumber interface {
	int32 | int64 | float32 | float64
}

func castToVector[From machineNumber](out *batch.Vector, values []From) bool {
	switch batch.GetLayout(out.Type) {
	case batch.LayoutInt32:
		return castSlice(&out.Int32, values)
	case batch.LayoutInt64:
		return castSlice(&out.Int64, values)
	case batch.LayoutFloat32:
		return castSlice(&out.Float32, values)
	}
	return castSlice(&out.Float64, values)
}

func castSlice[To, From machineNumber](out *[]To, values []From) bool {
	for _, value := range values {
		// A conversion outside an integer's range may saturate, and then appear to round-trip.
		cast := To(value)
		if From(cast) != value || float64(cast) != float64(value) || float64(value) == 1<<63 {
			return false
		}
		*out = append(*out, cast)
	}
	return true
}
