package parquet

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/apache/arrow-go/v18/arrow/float16"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// A valueConverter appends physical values to dst, a vector of the field's type. The caller updates dst.Len.
type valueConverter func(dst, stored *batch.Vector, f *Field) error

// typesByPhysicalType are Iceberg types with the layout of each physical type.
var typesByPhysicalType = map[format.Type]iceberg.Type{
	format.Boolean: iceberg.BooleanType{}, format.Int32: iceberg.Int32Type{}, format.Int64: iceberg.Int64Type{},
	format.Float: iceberg.Float32Type{}, format.Double: iceberg.Float64Type{},
	format.Int96: iceberg.BinaryType{}, format.ByteArray: iceberg.BinaryType{}, format.FixedLenByteArray: iceberg.BinaryType{},
}

// isAnnotationApplicable reports whether the format defines the logical type of a leaf for its physical type.
func isAnnotationApplicable(element *format.SchemaElement) bool {
	physical := element.Type.V
	isInteger, isFixed := physical == format.Int32 || physical == format.Int64, physical == format.FixedLenByteArray
	switch logical := getLogicalType(element).(type) {
	case nil, *format.NullType:
		return true
	case *format.StringType, *format.EnumType, *format.JsonType, *format.BsonType:
		return physical == format.ByteArray || isFixed
	case *format.GeometryType, *format.GeographyType:
		return physical == format.ByteArray
	case *format.UUIDType:
		return isFixed && element.TypeLength.V == 16
	case *format.Float16Type:
		return isFixed && element.TypeLength.V == 2
	case *format.DateType:
		return physical == format.Int32
	case *format.IntType:
		return isInteger
	case *format.DecimalType:
		return isInteger || physical == format.ByteArray || isFixed
	case *format.TimeType:
		_, isMillis := logical.Unit.Value.(*format.MilliSeconds)
		return isInteger && isMillis == (physical == format.Int32)
	case *format.TimestampType:
		return physical == format.Int64
	}
	return false
}

func isInterval(element *format.SchemaElement) bool {
	return element.ConvertedType.Valid && element.ConvertedType.V == deprecated.Interval &&
		element.Type.V == format.FixedLenByteArray && element.TypeLength.V == 12
}

// resolveLeafType returns the Iceberg type of a leaf, or nil if there is none, and the conversion that its values need, if
// any. Like Arrow, it ignores an annotation that is not applicable.
func resolveLeafType(element *format.SchemaElement) (iceberg.Type, valueConverter) {
	physical, length := element.Type.V, int(element.TypeLength.V)
	isFixed := physical == format.FixedLenByteArray
	if typesByPhysicalType[physical] == nil || (isFixed && length <= 0) || isInterval(element) {
		return nil, nil
	}
	if physical == format.Int96 {
		return iceberg.TimestampTzType{}, convertInt96
	}
	var annotation format.LogicalTypeValue
	if isAnnotationApplicable(element) {
		annotation = getLogicalType(element)
	}
	switch logical := annotation.(type) {
	case nil, *format.BsonType:
		if isFixed {
			return iceberg.FixedTypeOf(length), nil
		}
		return typesByPhysicalType[physical], nil
	case *format.NullType:
		return iceberg.UnknownType{}, func(_, _ *batch.Vector, _ *Field) error {
			return newDamagedError("a column of the null type has a value")
		}
	case *format.StringType, *format.EnumType, *format.JsonType:
		return iceberg.StringType{}, nil
	case *format.UUIDType:
		return iceberg.UUIDType{}, nil
	case *format.Float16Type:
		return iceberg.Float32Type{}, convertFloat16
	case *format.DateType:
		return iceberg.DateType{}, nil
	case *format.IntType:
		return resolveIntegerType(physical, logical)
	case *format.DecimalType:
		return resolveDecimalType(physical, logical)
	case *format.TimeType:
		return resolveTimeType(logical)
	case *format.TimestampType:
		if logical.Unit.Value != nil {
			return resolveTimestampType(logical)
		}
	}
	return nil, nil
}

// describeUnsupportedType names the type of a leaf for which resolveLeafType returns nil, and the remedy.
func describeUnsupportedType(element *format.SchemaElement) string {
	switch logical := getLogicalType(element).(type) {
	case *format.DecimalType:
		return fmt.Sprintf("DECIMAL(%d,%d): an Iceberg decimal has at most 38 digits and a scale from 0 to its precision; "+
			"cast the column to such a decimal or to a string", logical.Precision, logical.Scale)
	case *format.GeometryType:
		return "GEOMETRY: write the column as WKB in a binary column"
	case *format.GeographyType:
		return "GEOGRAPHY: write the column as WKB in a binary column"
	case *format.TimeType:
		return "TIME, with an unknown unit"
	case *format.TimestampType:
		return "TIMESTAMP, with an unknown unit"
	}
	if isInterval(element) {
		return "INTERVAL: Iceberg has no such type; cast the column to a string or to a number of seconds"
	}
	return fmt.Sprintf("number %d with length %d, which is not a valid physical type", element.Type.V, element.TypeLength.V)
}

func resolveIntegerType(physical format.Type, logical *format.IntType) (iceberg.Type, valueConverter) {
	switch {
	case logical.IsSigned || logical.BitWidth < 32:
		return typesByPhysicalType[physical], nil
	case physical == format.Int32:
		return iceberg.Int64Type{}, func(dst, stored *batch.Vector, _ *Field) error {
			for _, n := range stored.Int32 {
				dst.Int64 = append(dst.Int64, int64(uint32(n)))
			}
			return nil
		}
	}
	return iceberg.DecimalTypeOf(20, 0), func(dst, stored *batch.Vector, _ *Field) error {
		for _, n := range stored.Int64 {
			appendWideDecimal(dst, 0, uint64(n))
		}
		return nil
	}
}

func resolveDecimalType(physical format.Type, logical *format.DecimalType) (iceberg.Type, valueConverter) {
	if logical.Precision < 1 || logical.Precision > 38 || logical.Scale < 0 || logical.Scale > logical.Precision {
		return nil, nil
	}
	t := iceberg.DecimalTypeOf(int(logical.Precision), int(logical.Scale))
	fitsInt64 := logical.Precision <= batch.MaxInt64Precision
	switch {
	case physical == format.Int32 && fitsInt64:
		return t, newInt32Scaler(1)
	case physical == format.Int64 && fitsInt64:
		return t, nil
	case physical == format.ByteArray || physical == format.FixedLenByteArray:
		return t, convertDecimalBytes
	}
	// The precision exceeds the physical type's. Ignoring the annotation would drop the scale.
	return t, func(dst, stored *batch.Vector, _ *Field) error {
		for i := range stored.Len {
			hi, lo := stored.Value(i).Decimal()
			appendWideDecimal(dst, hi, lo)
		}
		return nil
	}
}

func resolveTimeType(logical *format.TimeType) (iceberg.Type, valueConverter) {
	switch logical.Unit.Value.(type) {
	case *format.MilliSeconds:
		return iceberg.TimeType{}, newInt32Scaler(1000)
	case *format.MicroSeconds:
		return iceberg.TimeType{}, nil
	case *format.NanoSeconds:
		return iceberg.TimeType{}, convertTimeNanos
	}
	return nil, nil
}

func resolveTimestampType(logical *format.TimestampType) (iceberg.Type, valueConverter) {
	var micros, nanos iceberg.Type = iceberg.TimestampType{}, iceberg.TimestampNsType{}
	if logical.IsAdjustedToUTC {
		micros, nanos = iceberg.TimestampTzType{}, iceberg.TimestampTzNsType{}
	}
	switch logical.Unit.Value.Duration() {
	case time.Millisecond:
		return micros, convertMillis
	case time.Microsecond:
		return micros, nil
	}
	return nanos, nil
}

func newInt32Scaler(factor int64) valueConverter {
	return func(dst, stored *batch.Vector, _ *Field) error {
		for _, n := range stored.Int32 {
			dst.Int64 = append(dst.Int64, int64(n)*factor)
		}
		return nil
	}
}

func convertMillis(dst, stored *batch.Vector, _ *Field) error {
	for _, n := range stored.Int64 {
		if n > math.MaxInt64/1000 || n < math.MinInt64/1000 {
			return errkind.Invalid.Errorf("the timestamp of %d milliseconds is out of Iceberg's range", n)
		}
		dst.Int64 = append(dst.Int64, n*1000)
	}
	return nil
}

func convertTimeNanos(dst, stored *batch.Vector, _ *Field) error {
	for _, n := range stored.Int64 {
		if n%1000 != 0 {
			return errkind.Invalid.Errorf("the time %s is finer than the microseconds that Iceberg keeps", time.Unix(0, n).UTC().Format("15:04:05.000000000"))
		}
		dst.Int64 = append(dst.Int64, n/1000)
	}
	return nil
}

func convertFloat16(dst, stored *batch.Vector, _ *Field) error {
	for i := range stored.Len {
		bits := binary.LittleEndian.Uint16(stored.BytesAt(i))
		value := float16.FromBits(bits).Float32()
		if bits&0x7c00 == 0 { // The library misreads subnormal numbers.
			value = float32(math.Copysign(math.Ldexp(float64(bits&0x3ff), -24), float64(int16(bits))))
		}
		dst.Float32 = append(dst.Float32, value)
	}
	return nil
}

func convertDecimalBytes(dst, stored *batch.Vector, f *Field) error {
	fitsInt64 := batch.GetLayout(dst.Type) == batch.LayoutInt64
	for i := range stored.Len {
		data := stored.BytesAt(i)
		if fitsInt64 && len(data) >= 1 && len(data) <= 8 && cap(data) >= 8 {
			dst.Int64 = append(dst.Int64, int64(binary.BigEndian.Uint64(data[:8]))>>(64-8*len(data)))
			continue
		}
		value, ok := batch.DecimalFromBytes(data)
		hi, lo := value.Decimal()
		switch {
		case !ok || (fitsInt64 && hi != int64(lo)>>63):
			return newDamagedError("a value does not fit %s", f.Type)
		case fitsInt64:
			dst.Int64 = append(dst.Int64, int64(lo))
		default:
			appendWideDecimal(dst, hi, lo)
		}
	}
	return nil
}

func appendWideDecimal(dst *batch.Vector, hi int64, lo uint64) {
	dst.Bytes = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst.Bytes, uint64(hi)), lo)
	dst.Offsets = append(dst.Offsets, uint32(len(dst.Bytes)))
}

// convertInt96 reads the nanoseconds of a Julian day. It never passes through
// nanoseconds since 1970, which end in the year 2262.
func convertInt96(dst, stored *batch.Vector, f *Field) error {
	const julianDayOf1970 = 2440588
	earliest, latest, inNanos := time.UnixMicro(math.MinInt64), time.UnixMicro(math.MaxInt64), false
	switch f.Type.(type) {
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		earliest, latest, inNanos = time.Unix(0, math.MinInt64), time.Unix(0, math.MaxInt64), true
	}
	for i := range stored.Len {
		data := stored.BytesAt(i)
		days := int64(int32(binary.LittleEndian.Uint32(data[8:]))) - julianDayOf1970
		t := time.Unix(days*86400, int64(binary.LittleEndian.Uint64(data)))
		switch {
		case t.Before(earliest) || t.After(latest):
			return errkind.Invalid.Errorf("the timestamp %s is out of the range of %s", t.UTC().Format(time.RFC3339Nano), f.Type)
		case inNanos:
			dst.Int64 = append(dst.Int64, t.UnixNano())
		case f.RequireExact && t.Nanosecond()%1000 != 0:
			return errkind.Invalid.Errorf("the timestamp %s is finer than the microseconds of %s", t.UTC().Format(time.RFC3339Nano), f.Type)
		default:
			dst.Int64 = append(dst.Int64, t.UnixMicro())
		}
	}
	return nil
}
