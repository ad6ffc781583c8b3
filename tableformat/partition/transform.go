package partition

import (
	"encoding/binary"
	"math"
	"math/bits"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	"github.com/twmb/murmur3"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

type transformOp uint8

const (
	opUnknown transformOp = iota
	opVoid
	opIdentity
	opBucket
	opTruncate
	opYear
	opMonth
	opDay
	opHour
)

// typeClass groups the source types that transforms treat alike.
type typeClass uint8

const (
	classLong typeClass = iota // and the types that have only the identity transform
	classInt
	classDate
	classMicros
	classNanos
	classDecimal
	classString
	classBinary
)

// compiledTransform is a validated Field, reduced to the inputs of its arithmetic.
type compiledTransform struct {
	op          transformOp
	sourceClass typeClass
	parameter   int64 // the number of buckets, or the width
}

func getTransformOp(t iceberg.Transform) (transformOp, int) {
	switch t := t.(type) {
	case iceberg.VoidTransform:
		return opVoid, 0
	case iceberg.IdentityTransform:
		return opIdentity, 0
	case iceberg.BucketTransform:
		return opBucket, t.NumBuckets
	case iceberg.TruncateTransform:
		return opTruncate, t.Width
	case iceberg.YearTransform:
		return opYear, 0
	case iceberg.MonthTransform:
		return opMonth, 0
	case iceberg.DayTransform:
		return opDay, 0
	case iceberg.HourTransform:
		return opHour, 0
	}
	return opUnknown, 0
}

func getTypeClass(t iceberg.Type) typeClass {
	switch t.(type) {
	case iceberg.Int32Type:
		return classInt
	case iceberg.DateType:
		return classDate
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return classMicros
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return classNanos
	case iceberg.DecimalType:
		return classDecimal
	case iceberg.StringType:
		return classString
	case iceberg.BinaryType, iceberg.FixedType, iceberg.UUIDType:
		return classBinary
	}
	return classLong
}

func (f Field) compile() (compiledTransform, error) {
	op, n := getTransformOp(f.Transform)
	switch {
	case op == opVoid:
		return compiledTransform{op: opVoid}, nil
	case op == opUnknown, (op == opBucket || op == opTruncate) && n <= 0:
		return compiledTransform{}, errkind.Unsupported.Errorf("partition field %q has the unknown transform %s, so icefs cannot compute its values",
			f.Name, f.Transform)
	case f.Source == nil:
		return compiledTransform{}, errkind.Unsupported.Errorf("the source column of partition field %q was dropped", f.Name)
	case !f.Transform.CanTransform(f.Source):
		return compiledTransform{}, errkind.Invalid.Errorf("partition field %q: %s does not apply to a column of type %s",
			f.Name, f.Transform, f.Source)
	}
	return compiledTransform{op: op, sourceClass: getTypeClass(f.Source), parameter: int64(n)}, nil
}

// Apply returns the partition value of a value of the source column.
func (f Field) Apply(v batch.Value) (batch.Value, error) {
	t, err := f.compile()
	if err != nil {
		return batch.Value{}, err
	}
	return t.apply(v), nil
}

func (t compiledTransform) apply(v batch.Value) batch.Value {
	switch {
	case t.op == opVoid || v.IsNull():
		return batch.Value{}
	case t.op == opIdentity:
		return v
	}
	switch t.sourceClass {
	case classDecimal:
		hi, lo := v.Decimal()
		if t.op == opBucket {
			return batch.Int(t.computeDecimalBucket(hi, lo))
		}
		return batch.Decimal(t.truncateDecimal(hi, lo))
	case classString, classBinary:
		s := v.Bytes()
		if t.op == opBucket {
			return batch.Int(t.hashToBucket(murmur3.StringSum32(s)))
		}
		return batch.Bytes(s[:t.getTruncatedLength([]byte(s))])
	}
	values := [1]int64{v.Int()}
	t.applyInts(values[:])
	return batch.Int(values[0])
}

// applyInts transforms integers, dates, times and 64-bit decimals in place.
func (t compiledTransform) applyInts(values []int64) {
	if t.op == opIdentity {
		return
	}
	if t.sourceClass == classNanos {
		for i, v := range values {
			values[i] = calendar.FloorDiv(v, 1000)
		}
	}
	switch t.op {
	case opBucket:
		t.applyBucketToInts(values)
	case opTruncate:
		t.applyTruncateToInts(values)
	case opHour:
		for i, v := range values {
			values[i] = int64(int32(calendar.FloorDiv(v, calendar.MicrosPerDay/24)))
		}
	default:
		t.applyCalendarToInts(values)
	}
}

func (t compiledTransform) applyBucketToInts(values []int64) {
	if t.sourceClass == classDecimal {
		for i, v := range values {
			values[i] = t.computeDecimalBucket(v>>63, uint64(v))
		}
		return
	}
	var buf [8]byte
	for i, v := range values {
		binary.LittleEndian.PutUint64(buf[:], uint64(v))
		values[i] = t.hashToBucket(murmur3.Sum32(buf[:]))
	}
}

func (t compiledTransform) applyTruncateToInts(values []int64) {
	if t.sourceClass == classInt {
		width := int32(t.parameter)
		for i, v := range values {
			values[i] = int64(int32(v) - (int32(v)%width+width)%width)
		}
		return
	}
	for i, v := range values {
		remainder := v % t.parameter
		values[i] = v - remainder - t.parameter&(remainder>>63)
	}
}

func (t compiledTransform) applyCalendarToInts(values []int64) {
	if t.sourceClass != classDate {
		for i, v := range values {
			values[i] = calendar.FloorDiv(v, calendar.MicrosPerDay)
		}
	}
	switch t.op {
	case opMonth:
		for i, days := range values {
			values[i] = calendar.ToMonths(days)
		}
	case opYear:
		for i, days := range values {
			values[i] = calendar.FloorDiv(calendar.ToMonths(days), 12)
		}
	}
}

func (t compiledTransform) hashToBucket(hash uint32) int64 {
	return int64(hash & math.MaxInt32 % uint32(t.parameter))
}

// computeDecimalBucket hashes the shortest two's-complement form of the unscaled value.
func (t compiledTransform) computeDecimalBucket(hi int64, lo uint64) int64 {
	sign := uint64(hi >> 63)
	significant := bits.Len64(lo ^ sign)
	if uint64(hi) != sign {
		significant = 64 + bits.Len64(uint64(hi)^sign)
	}
	buf := encodeInt128(hi, lo)
	return t.hashToBucket(murmur3.Sum32(buf[15-significant/8:]))
}

func (t compiledTransform) truncateDecimal(hi int64, lo uint64) (int64, uint64) {
	high := hi % t.parameter
	high += t.parameter & (high >> 63)
	lo, borrow := bits.Sub64(lo, bits.Rem64(uint64(high), lo, uint64(t.parameter)), 0)
	return hi - int64(borrow), lo
}

func encodeInt128(hi int64, lo uint64) (buf [16]byte) {
	binary.BigEndian.PutUint64(buf[:8], uint64(hi))
	binary.BigEndian.PutUint64(buf[8:], lo)
	return buf
}

// getTruncatedLength returns the byte length of b after truncation. The width of a string is in code points.
func (t compiledTransform) getTruncatedLength(b []byte) int {
	if t.sourceClass == classBinary || int64(len(b)) <= t.parameter {
		return int(min(int64(len(b)), t.parameter))
	}
	remaining := t.parameter
	for i, c := range b {
		if utf8.RuneStart(c) {
			if remaining == 0 {
				return i
			}
			remaining--
		}
	}
	return len(b)
}
