package parquet

import (
	"bytes"
	"encoding/binary"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
)

// footerBoundLength is the length to which string and binary bounds in a footer are truncated.
const footerBoundLength = 128

// leafStats is the statistics of a leaf column over a set of rows.
type leafStats struct {
	size, levelCount, nullCount, nanCount int64
	// lower and upper exclude NaN, and are null if there are no values. Truncated bounds still enclose all values.
	lower, upper batch.Value
}

func (s *leafStats) merge(other leafStats) {
	s.size += other.size
	s.levelCount += other.levelCount
	s.nullCount += other.nullCount
	s.nanCount += other.nanCount
	if other.lower.IsNull() {
		return
	}
	if s.lower.IsNull() || batch.Compare(other.lower, s.lower) < 0 {
		s.lower = other.lower
	}
	if batch.Compare(other.upper, s.upper) > 0 {
		s.upper = other.upper
	}
}

// computeStats returns the statistics of values. distinct contains each of them at least once.
func (l *leafColumn) computeStats(levels int, values, distinct *batch.Vector) leafStats {
	s := leafStats{levelCount: int64(levels), nullCount: int64(levels - values.Len)}
	if values.Len == 0 || batch.IsGeospatial(l.Type) { // WKB has no sort order.
		return s
	}
	_, isDecimal := l.Type.(iceberg.DecimalType)
	switch batch.GetLayout(l.Type) {
	case batch.LayoutInt32:
		s.lower, s.upper = findIntegerBounds(distinct.Int32)
	case batch.LayoutInt64:
		if s.lower, s.upper = findIntegerBounds(distinct.Int64); isDecimal {
			s.lower, s.upper = batch.Decimal(s.lower.Decimal()), batch.Decimal(s.upper.Decimal())
		}
	case batch.LayoutFloat32:
		s.lower, s.upper, s.nanCount = findFloatBounds(values.Float32)
	case batch.LayoutFloat64:
		s.lower, s.upper, s.nanCount = findFloatBounds(values.Float64)
	case batch.LayoutBytes:
		lower, upper := findByteBounds(distinct, uint64(boolToInt(isDecimal))<<63)
		if isDecimal {
			s.lower, _ = batch.DecimalFromBytes(lower)
			s.upper, _ = batch.DecimalFromBytes(upper)
			break
		}
		s.lower, s.upper = batch.Bytes(string(lower)), batch.Bytes(string(upper))
		if !l.metrics.hasBounds || l.metrics.boundLength > 0 {
			s.lower, s.upper, _ = l.truncateBounds(s.lower, s.upper, max(l.metrics.boundLength, footerBoundLength))
		}
	}
	return s
}

func findIntegerBounds[T int32 | int64](values []T) (lower, upper batch.Value) {
	minimum, maximum := values[0], values[0]
	for _, value := range values {
		minimum, maximum = min(minimum, value), max(maximum, value)
	}
	return batch.Int(int64(minimum)), batch.Int(int64(maximum))
}

// findFloatBounds takes -0 as less than 0, as Iceberg does.
func findFloatBounds[T float32 | float64](values []T) (lower, upper batch.Value, nans int64) {
	minimum, maximum := T(math.Inf(1)), T(math.Inf(-1))
	for _, value := range values {
		switch {
		case value > minimum && value < maximum:
		case value != value:
			nans++
		default:
			minimum, maximum = min(minimum, value), max(maximum, value)
		}
	}
	if nans == int64(len(values)) {
		return lower, upper, nans
	}
	return batch.Float(float64(minimum)), batch.Float(float64(maximum)), nans
}

// findByteBounds compares most values by their first eight bytes, with signBit flipped.
func findByteBounds(v *batch.Vector, signBit uint64) (lower, upper []byte) {
	data, offsets := v.Bytes, v.Offsets[:v.Len+1]
	lower, upper = v.BytesAt(0), v.BytesAt(0)
	minimum := loadPrefix(data, 0, int(offsets[1])) ^ signBit
	maximum := minimum
	for i := 2; i < len(offsets); i++ {
		start, end := int(offsets[i-1]), int(offsets[i])
		prefix := loadPrefix(data, start, end) ^ signBit
		if prefix < minimum || (prefix == minimum && bytes.Compare(data[start:end], lower) < 0) {
			minimum, lower = prefix, data[start:end]
		} else if prefix > maximum || (prefix == maximum && bytes.Compare(data[start:end], upper) > 0) {
			maximum, upper = prefix, data[start:end]
		}
	}
	return lower, upper
}

// loadPrefix returns the first eight bytes of data[start:end], padded with zeros, as a big-endian number.
func loadPrefix(data []byte, start, end int) uint64 {
	if start+8 > len(data) {
		data, start, end = append(data[start:end:end], 0, 0, 0, 0, 0, 0, 0, 0), 0, end-start
	}
	return binary.BigEndian.Uint64(data[start:]) &^ (math.MaxUint64 >> (8 * uint(end-start)))
}

// truncateBounds truncates the bounds of a string or binary column to length characters or bytes. If no truncated value is above
// upper, it returns upper unchanged and hasUpper false.
func (l *leafColumn) truncateBounds(lower, upper batch.Value, length int) (_, _ batch.Value, hasUpper bool) {
	_, isText := l.Type.(iceberg.StringType)
	if _, isBinary := l.Type.(iceberg.BinaryType); (!isText && !isBinary) || length == 0 || lower.IsNull() {
		return lower, upper, true
	}
	if head := truncateValue(lower.Bytes(), length, isText); head != lower.Bytes() {
		lower = batch.Bytes(strings.Clone(head))
	}
	head := truncateValue(upper.Bytes(), length, isText)
	if head == upper.Bytes() {
		return lower, upper, true
	}
	incremented, ok := incrementPrefix(head, isText)
	if !ok {
		return lower, upper, false
	}
	return lower, batch.Bytes(incremented), true
}

func truncateValue(s string, length int, isText bool) string {
	if !isText {
		return s[:min(length, len(s))]
	}
	for at := range s {
		if length--; length < 0 {
			return s[:at]
		}
	}
	return s
}

// incrementPrefix returns a value no longer than prefix that is greater than every value with that prefix.
func incrementPrefix(prefix string, isText bool) (string, bool) {
	for prefix != "" {
		last, size := utf8.DecodeLastRuneInString(prefix)
		if !isText || size == 1 && last == utf8.RuneError {
			end := len(prefix) - 1
			if !isText && prefix[end] < 0xff {
				return prefix[:end] + string([]byte{prefix[end] + 1}), true
			}
			prefix = prefix[:end]
			continue
		}
		if prefix = prefix[:len(prefix)-size]; last < utf8.MaxRune {
			if last++; !utf8.ValidRune(last) {
				last = 0xe000 // past the surrogates
			}
			return prefix + string(last), true
		}
	}
	return "", false
}

// hasBounds is false also for uuids of both signs: Java compares them as signed
// numbers, and would skip rows that lie between the bounds.
func (l *leafColumn) hasBounds(s leafStats) bool {
	_, isUUID := l.Type.(iceberg.UUIDType)
	return !l.metrics.isStatsDisabled && !s.lower.IsNull() && (!isUUID || s.lower.Bytes()[0]>>7 == s.upper.Bytes()[0]>>7)
}

// buildFooterStats returns a chunk's statistics as Parquet defines them.
func (l *leafColumn) buildFooterStats(s leafStats) format.Statistics {
	out := format.Statistics{NullCount: s.nullCount}
	// Engines that sort NaN last would skip NaN rows if the bounds excluded them.
	if !l.hasBounds(s) || s.nanCount > 0 {
		return out
	}
	lower, upper, _ := l.truncateBounds(s.lower, s.upper, footerBoundLength)
	if lower == batch.Float(0) {
		lower = batch.Float(math.Copysign(0, -1))
	}
	if upper == batch.Float(math.Copysign(0, -1)) {
		upper = batch.Float(0)
	}
	out.MinValue, out.MaxValue = l.encodePlainValue(lower), l.encodePlainValue(upper)
	if l.element.Type.V < format.ByteArray { // Old readers support only Min and Max, which use signed comparison.
		out.Min, out.Max = out.MinValue, out.MaxValue
	}
	return out
}

// encodePlainValue returns the plain encoding of value, which equals Iceberg's binary form except for decimals.
func (l *leafColumn) encodePlainValue(value batch.Value) []byte {
	if _, isDecimal := l.Type.(iceberg.DecimalType); !isDecimal {
		return batch.EncodeBound(l.Type, value)
	}
	hi, lo := value.Decimal()
	width := getPhysicalWidth(&l.element)
	if l.element.Type.V == format.FixedLenByteArray {
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(hi)), lo)[16-width:]
	}
	return binary.LittleEndian.AppendUint64(nil, lo)[:width]
}

// buildManifestStats returns a file's statistics as Iceberg defines them.
func (l *leafColumn) buildManifestStats(s leafStats) datafile.ColumnStats {
	out := datafile.ColumnStats{ID: l.ID, Size: s.size, ValueCount: -1, NullCount: -1, NaNCount: -1}
	if l.repetitionLevel > 0 { // Counts and bounds apply to rows, not to list elements.
		return out
	}
	out.ValueCount, out.NullCount = s.levelCount, s.nullCount
	if layout := batch.GetLayout(l.Type); layout == batch.LayoutFloat32 || layout == batch.LayoutFloat64 {
		out.NaNCount = s.nanCount
	}
	if !l.metrics.hasBounds || !l.hasBounds(s) {
		return out
	}
	lower, upper, hasUpper := l.truncateBounds(s.lower, s.upper, l.metrics.boundLength)
	if out.Lower = batch.EncodeBound(l.Type, lower); hasUpper {
		out.Upper = batch.EncodeBound(l.Type, upper)
	}
	return out
}
