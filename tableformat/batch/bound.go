package batch

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/apache/iceberg-go"
)

// DecodeBound decodes Iceberg's binary single-value serialization, which manifests use for bounds. It
// also accepts a bound written before the column was promoted to t.
func DecodeBound(t iceberg.Type, bound []byte) (Value, error) {
	switch t.(type) {
	case iceberg.BooleanType:
		if len(bound) == 1 {
			return Int(int64(min(bound[0], 1))), nil
		}
	case iceberg.DecimalType:
		if value, ok := DecimalFromBytes(bound); ok {
			return value, nil
		}
	case iceberg.Float32Type, iceberg.Float64Type:
		switch len(bound) {
		case 4:
			return Float(float64(math.Float32frombits(binary.LittleEndian.Uint32(bound)))), nil
		case 8:
			return Float(math.Float64frombits(binary.LittleEndian.Uint64(bound))), nil
		}
	case iceberg.StringType, iceberg.BinaryType, iceberg.FixedType, iceberg.UUIDType:
		return Bytes(string(bound)), nil
	default:
		layout := GetLayout(t)
		if len(bound) == 8 && layout == LayoutInt64 {
			return Int(int64(binary.LittleEndian.Uint64(bound))), nil
		}
		if len(bound) == 4 && (layout == LayoutInt32 || layout == LayoutInt64) {
			// A four-byte bound of a timestamp column was written while the column was a date.
			n, unit := int64(int32(binary.LittleEndian.Uint32(bound))), max(GetUnitsPerDay(t), 1)
			if n*unit/unit == n {
				return Int(n * unit), nil
			}
		}
	}
	return Value{}, fmt.Errorf("invalid bound of %d bytes for type %s", len(bound), t)
}

// EncodeBound returns Iceberg's binary single-value serialization of v. The result is nil only for null.
func EncodeBound(t iceberg.Type, v Value) []byte {
	if v.IsNull() {
		return nil
	}
	switch t.(type) {
	case iceberg.BooleanType:
		return []byte{byte(v.lo)}
	case iceberg.DecimalType:
		data := v.appendInt128(nil)
		for len(data) > 1 && int8(data[0]) == int8(data[1])>>7 {
			data = data[1:]
		}
		return data
	}
	switch GetLayout(t) {
	case LayoutInt32:
		return binary.LittleEndian.AppendUint32(nil, uint32(v.lo))
	case LayoutInt64, LayoutFloat64:
		return binary.LittleEndian.AppendUint64(nil, v.lo)
	case LayoutFloat32:
		return binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(v.Float())))
	}
	return append([]byte{}, v.bytes...)
}

// DecimalFromBytes decodes a big-endian two's complement number of any length, and reports whether it fits in 128 bits.
func DecimalFromBytes(data []byte) (Value, bool) {
	if len(data) == 0 {
		return Value{}, false
	}
	hi := int64(int8(data[0])) >> 63
	lo := uint64(hi)
	for _, b := range data {
		if hi>>55 != hi>>63 {
			return Value{}, false
		}
		hi, lo = hi<<8|int64(lo>>56), lo<<8|uint64(b)
	}
	return Decimal(hi, lo), true
}
