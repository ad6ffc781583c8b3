package parquet

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet/variant"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

const variantVersion = 1

// variantFields are the stored fields of a variant that is not shredded. Readers find them by name.
var variantFields = []iceberg.NestedField{
	{ID: NoFieldID, Name: "metadata", Type: iceberg.BinaryType{}, Required: true},
	{ID: NoFieldID, Name: "value", Type: iceberg.BinaryType{}, Required: true},
}

// encodedNull is the variant null, which differs from a null row.
var encodedNull = []byte{0}

func indexOfChild(f Field, name string) int {
	return slices.IndexFunc(f.Children, func(child Field) bool { return child.Name == name })
}

// isVariantGroup also accepts a group without the annotation, which early writers omit.
func isVariantGroup(f Field, element *format.SchemaElement) bool {
	switch logical := getLogicalType(element).(type) {
	case *format.VariantType:
		return logical.SpecificationVersion <= variantVersion
	case nil:
		return f.Type.Type() == "struct" && indexOfChild(f, "metadata") >= 0
	}
	return false
}

// variantAssembler turns the stored fields of a variant, shredded or not, into metadata and value.
type variantAssembler struct {
	stored, metadata *batch.Vector
	root             *shreddedValue
}

// shreddedValue is a group with a value, a typed_value or both, as Parquet's variant shredding defines it.
type shreddedValue struct {
	name string // of an object's field
	// Either is nil if the group lacks it.
	value, typedValue *batch.Vector
	// children are the fields of a typed object, or the element of a typed array.
	children []*shreddedValue
	// primitive is the variant type of any other typedValue.
	primitive variant.PrimitiveType
}

func (p *rowGroupReader) addVariant(a *fieldAssembler) error {
	asStruct := a.field
	asStruct.Type = &iceberg.StructType{}
	stored, err := p.addField(asStruct, a.scope)
	if err != nil {
		return err
	}
	metadataIndex := indexOfChild(asStruct, "metadata")
	if metadataIndex < 0 || !asStruct.Children[metadataIndex].Type.Equals(iceberg.BinaryType{}) {
		return newDamagedError("variant %q has no binary field metadata", a.field.Name)
	}
	metadata := stored.children[metadataIndex].vector
	root, err := p.planShreddedValue(asStruct.Name, slices.Delete(slices.Clone(stored.children), metadataIndex, metadataIndex+1))
	a.vector, a.column, a.children = batch.NewVector(a.field.Type), stored.column, []*fieldAssembler{stored}
	a.variant = &variantAssembler{stored: stored.vector, metadata: metadata, root: root}
	return err
}

func (p *rowGroupReader) planShreddedValue(name string, members []*fieldAssembler) (*shreddedValue, error) {
	s := &shreddedValue{name: name}
	for _, member := range members {
		switch {
		case member.field.Name == "value" && member.field.Type.Equals(iceberg.BinaryType{}):
			s.value = member.vector
		case member.field.Name == "typed_value":
			if err := p.planTypedValue(s, member); err != nil {
				return nil, err
			}
		default:
			return nil, errkind.Unsupported.Errorf("the variant group %q has the unexpected field %q of type %s", name, member.field.Name, member.field.Type)
		}
	}
	if s.value == nil && s.typedValue == nil {
		return nil, newDamagedError("the variant group %q has neither value nor typed_value", name)
	}
	return s, nil
}

func (p *rowGroupReader) planTypedValue(s *shreddedValue, typed *fieldAssembler) error {
	s.typedValue = typed.vector
	if kind := typed.field.Type.Type(); kind != "struct" && kind != "list" {
		if s.primitive = getVariantPrimitive(typed.field.Type, &p.reader.meta.Schema[typed.field.ElementIndex]); s.primitive == variant.PrimitiveInvalid {
			return errkind.Unsupported.Errorf("the variant group %q is shredded as %s, which is not a variant type", s.name, typed.field.Type)
		}
	}
	for _, group := range typed.children {
		child, err := p.planShreddedValue(group.field.Name, group.children)
		if err != nil {
			return err
		}
		s.children = append(s.children, child)
	}
	return nil
}

var variantPrimitives = map[string]variant.PrimitiveType{
	"boolean": variant.PrimitiveBoolTrue, "int": variant.PrimitiveInt32, "long": variant.PrimitiveInt64,
	"float": variant.PrimitiveFloat, "double": variant.PrimitiveDouble,
	"date": variant.PrimitiveDate, "time": variant.PrimitiveTimeMicrosNTZ,
	"timestamp": variant.PrimitiveTimestampMicrosNTZ, "timestamptz": variant.PrimitiveTimestampMicros,
	"timestamp_ns": variant.PrimitiveTimestampNanosNTZ, "timestamptz_ns": variant.PrimitiveTimestampNanos,
	"binary": variant.PrimitiveBinary, "string": variant.PrimitiveString, "uuid": variant.PrimitiveUUID,
}

// getVariantPrimitive returns the variant type that a leaf was shredded from, with its width.
func getVariantPrimitive(t iceberg.Type, element *format.SchemaElement) variant.PrimitiveType {
	_, isDecimal := t.(iceberg.DecimalType)
	integer, _ := getLogicalType(element).(*format.IntType)
	hasWidth := func(bits int8, converted deprecated.ConvertedType) bool {
		return integer != nil && integer.BitWidth == bits || element.ConvertedType.Valid && element.ConvertedType.V == converted
	}
	primitive, isKnown := variantPrimitives[t.String()]
	switch {
	case integer != nil && !integer.IsSigned, !isKnown && !isDecimal:
		return variant.PrimitiveInvalid
	case isDecimal && element.Type.V == format.Int32:
		return variant.PrimitiveDecimal4
	case isDecimal && element.Type.V == format.Int64:
		return variant.PrimitiveDecimal8
	case isDecimal:
		return variant.PrimitiveDecimal16
	case hasWidth(8, deprecated.Int8):
		return variant.PrimitiveInt8
	case hasWidth(16, deprecated.Int16):
		return variant.PrimitiveInt16
	}
	return primitive
}

// assembleRows replaces the rows of out with the current batch.
func (a *variantAssembler) assembleRows(out *batch.Vector) error {
	out.Reset()
	for row := range a.stored.Len {
		if a.stored.IsNull(row) {
			out.AppendNull()
			continue
		}
		if a.metadata.IsNull(row) {
			return newDamagedError("a variant has no metadata")
		}
		metadata, value := a.metadata.BytesAt(row), a.root.getValue(row)
		if hasValueAt(a.root.typedValue, row) {
			unshredded, err := a.root.unshred(metadata, row)
			if err != nil {
				return newDamagedError("a shredded variant is invalid: %v", err)
			}
			metadata, value = unshredded.Metadata().Bytes(), unshredded.Bytes()
		}
		for i, data := range [][]byte{metadata, value} {
			child := out.Children[i]
			if len(child.Bytes)+len(data) > maxBatchColumnBytes {
				return errRowsTooLarge
			}
			child.Bytes = append(child.Bytes, data...)
			child.EndRow()
		}
		out.EndRow()
	}
	return nil
}

func hasValueAt(v *batch.Vector, row int) bool { return v != nil && !v.IsNull(row) }

// getValue returns the encoded value, where a missing one is the variant null.
func (s *shreddedValue) getValue(row int) []byte {
	if hasValueAt(s.value, row) {
		return s.value.BytesAt(row)
	}
	return encodedNull
}

func (s *shreddedValue) unshred(encodedMetadata []byte, row int) (variant.Value, error) {
	metadata, err := variant.NewMetadata(encodedMetadata)
	if err != nil {
		return variant.Value{}, err
	}
	// The builder keeps the dictionary's ids, so encoded values are copied as they are.
	builder := variant.NewBuilderFromMeta(metadata)
	if err := s.buildValue(builder, metadata, row); err != nil {
		return variant.Value{}, err
	}
	return builder.Build()
}

func (s *shreddedValue) buildValue(builder *variant.Builder, metadata variant.Metadata, row int) error {
	if !hasValueAt(s.typedValue, row) {
		return builder.UnsafeAppendEncoded(s.getValue(row))
	}
	switch layout := batch.GetLayout(s.typedValue.Type); {
	case layout == batch.LayoutStruct:
		return s.buildObject(builder, metadata, row)
	case hasValueAt(s.value, row):
		return errkind.Invalid.Errorf("%q has both a value and a typed_value", s.name)
	case layout != batch.LayoutList:
		return s.buildPrimitive(builder, row)
	}
	start := builder.Offset()
	var offsets []int
	for element := s.typedValue.Offsets[row]; element < s.typedValue.Offsets[row+1]; element++ {
		offsets = append(offsets, builder.NextElement(start))
		if err := s.children[0].buildValue(builder, metadata, int(element)); err != nil {
			return err
		}
	}
	return builder.FinishArray(start, offsets)
}

// buildObject merges the shredded fields with the others, which value holds as an object.
func (s *shreddedValue) buildObject(builder *variant.Builder, metadata variant.Metadata, row int) error {
	start := builder.Offset()
	var fields []variant.FieldEntry
	for _, child := range s.children {
		if hasValueAt(child.value, row) || hasValueAt(child.typedValue, row) {
			fields = append(fields, builder.NextField(start, child.name))
			if err := child.buildValue(builder, metadata, row); err != nil {
				return err
			}
		}
	}
	if hasValueAt(s.value, row) {
		residual, err := variant.NewWithMetadata(metadata, s.value.BytesAt(row))
		if err != nil {
			return err
		}
		if residual.BasicType() != variant.BasicObject {
			return errkind.Invalid.Errorf("%q has shredded fields, but its value is not an object", s.name)
		}
		for name, value := range residual.Value().(variant.ObjectValue).Values() {
			fields = append(fields, builder.NextField(start, name))
			if err := builder.UnsafeAppendEncoded(value.Bytes()); err != nil {
				return err
			}
		}
	}
	return builder.FinishObject(start, fields)
}

// buildPrimitive encodes numbers itself, because the builder narrows integers.
func (s *shreddedValue) buildPrimitive(builder *variant.Builder, row int) error {
	v := s.typedValue
	encoded := []byte{byte(s.primitive) << 2}
	if decimal, ok := v.Type.(iceberg.DecimalType); ok {
		encoded = append(encoded, byte(decimal.Scale()))
	}
	value, size := v.Value(row), 8
	high, low := value.Decimal()
	switch s.primitive {
	case variant.PrimitiveBoolTrue:
		return builder.AppendBool(value.Int() != 0)
	case variant.PrimitiveString:
		return builder.AppendString(value.Bytes())
	case variant.PrimitiveBinary:
		return builder.AppendBinary(v.BytesAt(row))
	case variant.PrimitiveUUID:
		return builder.UnsafeAppendEncoded(append(encoded, v.BytesAt(row)...))
	case variant.PrimitiveFloat:
		low, size = uint64(math.Float32bits(v.Float32[row])), 4
	case variant.PrimitiveDouble:
		low = math.Float64bits(v.Float64[row])
	case variant.PrimitiveInt8:
		size = 1
	case variant.PrimitiveInt16:
		size = 2
	case variant.PrimitiveInt32, variant.PrimitiveDate, variant.PrimitiveDecimal4:
		size = 4
	case variant.PrimitiveDecimal16:
		size = 16
	default:
	}
	digits := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, low), uint64(high))
	return builder.UnsafeAppendEncoded(append(encoded, digits[:size]...))
}
