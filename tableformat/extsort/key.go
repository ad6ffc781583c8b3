package extsort

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// Field is a field of a sort order, bound to a schema.
type Field struct {
	partition.Field
	IsDescending, HasNullsLast bool
}

// BindOrder returns the fields of order that are not void. It fails if a field has values that cannot be computed or compared.
func BindOrder(order table.SortOrder, schema *iceberg.Schema) (fields []Field, err error) {
	for _, f := range order.Fields() {
		transform := partition.GetTransform(iceberg.PartitionField{SourceIDs: f.SourceIDs, Transform: f.Transform})
		field := partition.Field{SourceID: f.SourceID(), Transform: transform}
		field.Name, _ = schema.FindColumnName(field.SourceID)
		field.Source, _ = schema.FindTypeByID(field.SourceID)
		switch layout := batch.GetLayout(field.Source); {
		case field.IsVoid():
		case field.IsUnknown() || layout == batch.LayoutNone || layout > batch.LayoutBytes || batch.IsGeospatial(field.Source):
			return nil, errkind.Unsupported.Errorf("cannot sort by the transform %s of column %s, whose type is %v", transform, field.Name, field.Source)
		default:
			fields = append(fields, Field{field, f.Direction == table.SortDESC, f.NullOrder == table.NullsLast})
		}
	}
	return fields, nil
}

// keyEncoder computes normalized keys: byte strings that compare as their rows do, and of which none is a prefix of another.
//
// Each field is a null marker and a value. A number is big-endian with its sign bit flipped. Bytes end in a terminator,
// which is escaped within them. A descending field has every bit of its value inverted.
type keyEncoder struct {
	fields       []Field
	transformers []*partition.BatchTransformer
	values       []*batch.Vector // by field
	keys         *batch.Vector
	// cursors has the index in keys.Bytes at which each row's next field starts.
	cursors []uint32
}

const (
	nullFirstMarker, valueMarker, nullLastMarker = 0, 1, 2
	// The bytes terminator and escape are written as escape, followed by their value plus 1.
	terminator, escape = 0, 1
	signBit            = 1 << 63
)

func newKeyEncoder(schema *iceberg.Schema, fields []Field) (*keyEncoder, error) {
	e := &keyEncoder{fields: fields, values: make([]*batch.Vector, len(fields)), keys: batch.NewVector(iceberg.BinaryType{})}
	for _, field := range fields {
		transformer, err := partition.NewBatchTransformer(schema, field.Field)
		if err != nil {
			return nil, err
		}
		e.transformers = append(e.transformers, transformer)
	}
	return e, nil
}

// encodeKeys returns the key of each row of b. The result is valid until the next call.
func (e *keyEncoder) encodeKeys(b *batch.Batch) (_ *batch.Vector, err error) {
	keys := e.keys
	keys.Len, keys.Offsets = b.Len, slices.Grow(keys.Offsets[:0], b.Len+1)[:b.Len+1]
	clear(keys.Offsets)
	for i, transformer := range e.transformers {
		if e.values[i], err = transformer.Apply(b); err != nil {
			return nil, err
		}
		addEncodedSizes(keys.Offsets[1:], e.values[i])
	}
	for row := range b.Len {
		keys.Offsets[row+1] += keys.Offsets[row]
	}
	size := int(keys.Offsets[b.Len])
	keys.Bytes, e.cursors = slices.Grow(keys.Bytes[:0], size)[:size], append(e.cursors[:0], keys.Offsets[:b.Len]...)
	for i, field := range e.fields {
		e.encodeField(field, e.values[i])
	}
	return keys, nil
}

// getFixedWidth returns the size of an encoded value of v, or 0 if that varies.
func getFixedWidth(v *batch.Vector) uint32 {
	if batch.GetLayout(v.Type) != batch.LayoutBytes {
		return 8
	}
	if _, isDecimal := v.Type.(iceberg.DecimalType); isDecimal {
		return 16
	}
	return 0
}

func needsEscaping(data []byte) bool {
	return bytes.IndexByte(data, terminator) >= 0 || bytes.IndexByte(data, escape) >= 0
}

// addEncodedSizes adds the size of each row's marker and value. A null has only the marker.
func addEncodedSizes(sizes []uint32, v *batch.Vector) {
	width := getFixedWidth(v)
	isEscaped := width == 0 && needsEscaping(v.Bytes)
	for row := range sizes {
		switch sizes[row]++; {
		case v.IsNull(row):
		case width > 0:
			sizes[row] += width
		default:
			value := v.BytesAt(row)
			sizes[row] += uint32(len(value) + 1)
			if isEscaped {
				sizes[row] += uint32(bytes.Count(value, []byte{terminator}) + bytes.Count(value, []byte{escape}))
			}
		}
	}
}

func (e *keyEncoder) encodeField(field Field, v *batch.Vector) {
	var mask uint64
	if field.IsDescending {
		mask = math.MaxUint64
	}
	nullMarker, keys := byte(nullFirstMarker), e.keys.Bytes
	if field.HasNullsLast {
		nullMarker = nullLastMarker
	}
	layout, width := batch.GetLayout(v.Type), getFixedWidth(v)
	isEscaped := width == 0 && needsEscaping(v.Bytes)
	for row, cursor := range e.cursors {
		if v.IsNull(row) {
			keys[cursor], e.cursors[row] = nullMarker, cursor+1
			continue
		}
		dst := append(keys[:cursor], valueMarker)
		switch {
		case layout == batch.LayoutInt64:
			dst = binary.BigEndian.AppendUint64(dst, uint64(v.Int64[row])^signBit^mask)
		case layout == batch.LayoutInt32:
			dst = binary.BigEndian.AppendUint64(dst, uint64(v.Int32[row])^signBit^mask)
		case layout == batch.LayoutFloat64:
			dst = binary.BigEndian.AppendUint64(dst, normalizeFloat(v.Float64[row])^mask)
		case layout == batch.LayoutFloat32:
			dst = binary.BigEndian.AppendUint64(dst, normalizeFloat(float64(v.Float32[row]))^mask)
		case width > 0:
			value := v.BytesAt(row)
			dst = binary.BigEndian.AppendUint64(dst, binary.BigEndian.Uint64(value)^signBit^mask)
			dst = binary.BigEndian.AppendUint64(dst, binary.BigEndian.Uint64(value[8:])^mask)
		default:
			dst = appendBytes(dst, v.BytesAt(row), isEscaped, field.IsDescending)
		}
		e.cursors[row] = uint32(len(dst))
	}
}

// normalizeFloat orders as Spark does: -0 equals 0, and every NaN is equal and above infinity.
func normalizeFloat(x float64) uint64 {
	switch {
	case math.IsNaN(x):
		return math.MaxUint64
	case x < 0:
		return ^math.Float64bits(x)
	}
	return math.Float64bits(x) | signBit
}

func appendBytes(dst, value []byte, isEscaped, isInverted bool) []byte {
	start := len(dst)
	if isEscaped {
		for _, c := range value {
			if c <= escape {
				dst, c = append(dst, escape), c+1
			}
			dst = append(dst, c)
		}
	} else {
		dst = append(dst, value...)
	}
	if dst = append(dst, terminator); isInverted {
		for i := start; i < len(dst); i++ {
			dst[i] = ^dst[i]
		}
	}
	return dst
}
