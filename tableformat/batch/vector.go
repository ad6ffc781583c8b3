package batch

import (
	"encoding/binary"

	"github.com/apache/iceberg-go"
)

// Layout selects the slices of a Vector that hold a type's values.
type Layout uint8

const (
	// LayoutNone stores no values. It is for the type unknown, which is always null.
	LayoutNone Layout = iota
	LayoutInt32
	LayoutInt64
	LayoutFloat32
	LayoutFloat64
	LayoutBytes
	// LayoutStruct is a struct, or an unshredded variant with the binary children metadata and value.
	LayoutStruct
	// LayoutList is a list or a map.
	LayoutList
)

// MaxInt64Precision is the maximum precision of a decimal that is stored in Vector.Int64.
const MaxInt64Precision = 18

func GetLayout(t iceberg.Type) Layout {
	switch t := t.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.DateType:
		return LayoutInt32
	case iceberg.Int64Type, iceberg.TimeType, iceberg.TimestampType, iceberg.TimestampTzType,
		iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return LayoutInt64
	case iceberg.Float32Type:
		return LayoutFloat32
	case iceberg.Float64Type:
		return LayoutFloat64
	case iceberg.DecimalType:
		if t.Precision() <= MaxInt64Precision {
			return LayoutInt64
		}
		return LayoutBytes
	case iceberg.StringType, iceberg.BinaryType, iceberg.FixedType, iceberg.UUIDType, iceberg.GeometryType, iceberg.GeographyType:
		return LayoutBytes
	case *iceberg.StructType, iceberg.VariantType:
		return LayoutStruct
	case *iceberg.ListType, *iceberg.MapType:
		return LayoutList
	}
	return LayoutNone
}

// Vector is one column of Len rows. Only the slices of its type's Layout are used.
type Vector struct {
	Type iceberg.Type
	Len  int
	// Nulls has Len elements, or may be empty if no row is null. A null row still has a zero or empty value.
	Nulls   []bool
	Int32   []int32 // boolean (0 or 1), int, date
	Int64   []int64 // long, time, timestamps, decimals up to MaxInt64Precision
	Float32 []float32
	Float64 []float64
	// Offsets has Len+1 elements and starts with 0. It indexes Bytes, or the children of a list or map.
	Offsets []uint32
	// Bytes holds strings, binaries, fixeds, uuids, WKB and wider decimals (16 bytes, big-endian).
	Bytes []byte
	// Children are a struct's fields (Len rows each), a list's element, or a map's key and value.
	Children []*Vector
}

func NewVector(t iceberg.Type) *Vector {
	v := &Vector{Type: t}
	if layout := GetLayout(t); layout == LayoutBytes || layout == LayoutList {
		v.Offsets = []uint32{0}
	}
	switch t := t.(type) {
	case *iceberg.StructType:
		for _, field := range t.FieldList {
			v.Children = append(v.Children, NewVector(field.Type))
		}
	case iceberg.VariantType:
		v.Children = []*Vector{NewVector(iceberg.BinaryType{}), NewVector(iceberg.BinaryType{})}
	case *iceberg.ListType:
		v.Children = []*Vector{NewVector(t.Element)}
	case *iceberg.MapType:
		v.Children = []*Vector{NewVector(t.KeyType), NewVector(t.ValueType)}
	}
	return v
}

// Reset empties the vector and keeps its capacity.
func (v *Vector) Reset() { v.Truncate(0) }

// Truncate keeps the first n rows.
func (v *Vector) Truncate(n int) {
	v.Len = n
	v.Nulls = truncateSlice(v.Nulls, n)
	v.Int32, v.Int64 = truncateSlice(v.Int32, n), truncateSlice(v.Int64, n)
	v.Float32, v.Float64 = truncateSlice(v.Float32, n), truncateSlice(v.Float64, n)
	if len(v.Offsets) > 0 {
		v.Offsets = v.Offsets[:n+1]
		n = int(v.Offsets[n])
		v.Bytes = truncateSlice(v.Bytes, n)
	}
	for _, child := range v.Children {
		child.Truncate(n)
	}
}

func truncateSlice[T any](s []T, n int) []T { return s[:min(n, len(s))] }

// Size returns the memory size of the rows in bytes.
func (v *Vector) Size() int {
	size := len(v.Nulls) + len(v.Bytes) +
		4*(len(v.Int32)+len(v.Float32)+len(v.Offsets)) + 8*(len(v.Int64)+len(v.Float64))
	for _, child := range v.Children {
		size += child.Size()
	}
	return size
}

func (v *Vector) IsNull(i int) bool { return len(v.Nulls) > 0 && v.Nulls[i] }

// BytesAt returns row i of a vector of LayoutBytes, without copying.
func (v *Vector) BytesAt(i int) []byte { return v.Bytes[v.Offsets[i]:v.Offsets[i+1]] }

// Value returns row i of a vector of a primitive type.
func (v *Vector) Value(i int) Value {
	if v.IsNull(i) {
		return Value{}
	}
	_, isDecimal := v.Type.(iceberg.DecimalType)
	switch GetLayout(v.Type) {
	case LayoutInt32:
		return Int(int64(v.Int32[i]))
	case LayoutInt64:
		if isDecimal {
			return Decimal(v.Int64[i]>>63, uint64(v.Int64[i]))
		}
		return Int(v.Int64[i])
	case LayoutFloat32:
		return Float(float64(v.Float32[i]))
	case LayoutFloat64:
		return Float(v.Float64[i])
	case LayoutBytes:
		data := v.BytesAt(i)
		if isDecimal {
			return Decimal(int64(binary.BigEndian.Uint64(data)), binary.BigEndian.Uint64(data[8:]))
		}
		return Bytes(string(data))
	}
	return Value{}
}

// EndRow updates Len, Nulls and Offsets for a non-null row whose value the caller has appended: a
// number, bytes, one row in each field of a struct, or the items of a list or map.
func (v *Vector) EndRow() {
	if len(v.Offsets) > 0 {
		end := len(v.Bytes)
		if len(v.Children) > 0 {
			end = v.Children[0].Len
		}
		v.Offsets = append(v.Offsets, uint32(end))
	}
	if len(v.Nulls) > 0 {
		v.Nulls = append(v.Nulls, false)
	}
	v.Len++
}

// AppendNull appends a null row. The fields of a null struct are null too.
func (v *Vector) AppendNull() { v.AppendNulls(1) }

func (v *Vector) AppendNulls(n int) {
	if n == 0 {
		return
	}
	v.Nulls = appendRepeat(v.materializeNulls(), true, n)
	switch GetLayout(v.Type) {
	case LayoutInt32:
		v.Int32 = appendRepeat(v.Int32, 0, n)
	case LayoutInt64:
		v.Int64 = appendRepeat(v.Int64, 0, n)
	case LayoutFloat32:
		v.Float32 = appendRepeat(v.Float32, 0, n)
	case LayoutFloat64:
		v.Float64 = appendRepeat(v.Float64, 0, n)
	case LayoutBytes, LayoutList:
		v.Offsets = appendRepeat(v.Offsets, v.Offsets[v.Len], n)
	case LayoutStruct:
		for _, child := range v.Children {
			child.AppendNulls(n)
		}
	}
	v.Len += n
}

// AppendValue appends a row to a vector of a primitive type.
func (v *Vector) AppendValue(value Value) { v.AppendRepeat(value, 1) }

// AppendRepeat appends n rows of one value to a vector of a primitive type.
func (v *Vector) AppendRepeat(value Value, n int) {
	if value.IsNull() {
		v.AppendNulls(n)
		return
	}
	switch GetLayout(v.Type) {
	case LayoutInt32:
		v.Int32 = appendRepeat(v.Int32, int32(value.Int()), n)
	case LayoutInt64:
		v.Int64 = appendRepeat(v.Int64, value.Int(), n)
	case LayoutFloat32:
		v.Float32 = appendRepeat(v.Float32, float32(value.Float()), n)
	case LayoutFloat64:
		v.Float64 = appendRepeat(v.Float64, value.Float(), n)
	case LayoutBytes:
		for range n {
			if value.kind == kindBytes {
				v.Bytes = append(v.Bytes, value.bytes...)
			} else {
				v.Bytes = value.appendInt128(v.Bytes)
			}
			v.Offsets = append(v.Offsets, uint32(len(v.Bytes)))
		}
	}
	if len(v.Nulls) > 0 {
		v.Nulls = appendRepeat(v.Nulls, false, n)
	}
	v.Len += n
}

// materializeNulls returns Nulls with an element for every row.
func (v *Vector) materializeNulls() []bool {
	return appendRepeat(v.Nulls, false, v.Len-len(v.Nulls))
}

func appendRepeat[T any](s []T, value T, n int) []T {
	s, added := extendSlice(s, n)
	for i := range added {
		added[i] = value
	}
	return s
}

// extendSlice lengthens s by n elements without clearing them, and also returns those elements.
func extendSlice[T any](s []T, n int) (all, added []T) {
	all = Grow(s, n)[:len(s)+n]
	return all, all[len(s):]
}

// Grow ensures capacity for n more elements. It at least doubles the capacity and does not touch the new
// memory: with the smaller growth factor of append, a large slice faults in five times its size in pages.
func Grow[T any](s []T, n int) []T {
	if n <= cap(s)-len(s) {
		return s
	}
	return append(make([]T, 0, len(s)+max(n+n/8, len(s))), s...)
}

func appendSlice[T any](s, more []T) []T { return append(Grow(s, len(more)), more...) }
