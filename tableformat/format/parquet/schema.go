package parquet

import (
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// schemaNode is a field of the schema being written.
type schemaNode struct {
	iceberg.NestedField
	dottedName                       string // as in table properties
	definitionLevel, repetitionLevel uint8  // as in Field
	children                         []*schemaNode
	leaf                             *leafColumn // nil for nested types, and for unknown, which is not stored
}

// leafColumn is a primitive column, which has one chunk in each row group.
type leafColumn struct {
	*schemaNode
	index   int
	path    []string
	element format.SchemaElement
	metrics metricsMode
}

// fileSchema is the Parquet form of an Iceberg schema, as the Iceberg specification defines it.
type fileSchema struct {
	elements []format.SchemaElement
	roots    []*schemaNode
	leaves   []*leafColumn
}

// BuildSchemaElements returns the Parquet schema of files with these columns.
func BuildSchemaElements(schema *iceberg.Schema) ([]format.SchemaElement, error) {
	s, err := buildFileSchema(schema.Fields())
	return s.elements, err
}

func buildFileSchema(fields []iceberg.NestedField) (*fileSchema, error) {
	s := &fileSchema{}
	var err error
	s.roots, err = s.addGroup(format.SchemaElement{Name: "table", FieldID: NoFieldID}, fields, &schemaNode{}, nil)
	return s, err
}

// addGroup adds an element and then the fields as its children.
func (s *fileSchema) addGroup(group format.SchemaElement, fields []iceberg.NestedField, parent *schemaNode, path []string) ([]*schemaNode, error) {
	at := len(s.elements)
	s.elements = append(s.elements, group)
	nodes, stored := make([]*schemaNode, len(fields)), int32(0)
	for i, field := range fields {
		before := len(s.elements)
		var err error
		if nodes[i], err = s.addField(field, parent, path); err != nil {
			return nil, err
		}
		stored += int32(boolToInt(len(s.elements) > before))
	}
	if stored == 0 {
		return nil, errkind.Unsupported.Errorf("Parquet cannot store %q, which has no field of a known type", group.Name)
	}
	s.elements[at].NumChildren = thrift.New(stored)
	return nodes, nil
}

func (s *fileSchema) addField(field iceberg.NestedField, parent *schemaNode, path []string) (n *schemaNode, err error) {
	n = &schemaNode{NestedField: field, dottedName: field.Name, definitionLevel: parent.definitionLevel, repetitionLevel: parent.repetitionLevel}
	if len(path) > 0 {
		n.dottedName = parent.dottedName + "." + field.Name
	}
	if path = append(slices.Clip(path), field.Name); len(path) > maxLevel {
		return nil, errkind.TooLarge.Errorf("column %q is nested more than %d deep", path[0], maxLevel/2)
	}
	element := format.SchemaElement{Name: field.Name, FieldID: int32(field.ID), RepetitionType: thrift.New(format.Required)}
	if !field.Required {
		element.RepetitionType.V = format.Optional
		n.definitionLevel++
	}
	switch t := field.Type.(type) {
	case iceberg.UnknownType:
	case *iceberg.StructType:
		n.children, err = s.addGroup(element, t.FieldList, n, path)
	case iceberg.VariantType:
		element.LogicalType.Value = &format.VariantType{SpecificationVersion: variantVersion}
		n.children, err = s.addGroup(element, variantFields, n, path)
	case *iceberg.ListType:
		setLogicalType(&element, &format.ListType{}, deprecated.List)
		n.children, err = s.addRepeated(element, "list", t.Fields(), n, path)
	case *iceberg.MapType:
		setLogicalType(&element, &format.MapType{}, deprecated.Map)
		n.children, err = s.addRepeated(element, "key_value", t.Fields(), n, path)
	default:
		if !setLeafType(&element, t) {
			return nil, errkind.Unsupported.Errorf("column %q has the type %s, which icefs cannot write", n.dottedName, t)
		}
		n.leaf = &leafColumn{schemaNode: n, index: len(s.leaves), path: path, element: element}
		s.elements, s.leaves = append(s.elements, element), append(s.leaves, n.leaf)
	}
	return n, err
}

func (s *fileSchema) addRepeated(
	outer format.SchemaElement, name string, fields []iceberg.NestedField, n *schemaNode, path []string,
) ([]*schemaNode, error) {
	outer.NumChildren = thrift.New[int32](1)
	s.elements = append(s.elements, outer)
	entry := &schemaNode{dottedName: n.dottedName, definitionLevel: n.definitionLevel + 1, repetitionLevel: n.repetitionLevel + 1}
	group := format.SchemaElement{Name: name, FieldID: NoFieldID, RepetitionType: thrift.New(format.Repeated)}
	return s.addGroup(group, fields, entry, append(path, name))
}

func setLogicalType(element *format.SchemaElement, logical format.LogicalTypeValue, converted deprecated.ConvertedType) {
	element.LogicalType.Value, element.ConvertedType = logical, thrift.New(converted)
}

var physicalTypesByLayout = map[batch.Layout]format.Type{
	batch.LayoutInt32: format.Int32, batch.LayoutInt64: format.Int64,
	batch.LayoutFloat32: format.Float, batch.LayoutFloat64: format.Double, batch.LayoutBytes: format.ByteArray,
}

// setLeafType sets an element's types, and reports whether t can be written.
func setLeafType(element *format.SchemaElement, t iceberg.Type) bool {
	element.Type.V, element.Type.Valid = physicalTypesByLayout[batch.GetLayout(t)]
	fixed := func(length int) {
		element.Type.V, element.TypeLength = format.FixedLenByteArray, thrift.New(int32(length))
	}
	micros, nanos := format.TimeUnit{Value: &format.MicroSeconds{}}, format.TimeUnit{Value: &format.NanoSeconds{}}
	switch t := t.(type) {
	case iceberg.BooleanType:
		element.Type.V = format.Boolean
	case iceberg.DateType:
		setLogicalType(element, &format.DateType{}, deprecated.Date)
	case iceberg.TimeType:
		setLogicalType(element, &format.TimeType{Unit: micros}, deprecated.TimeMicros)
	case iceberg.TimestampType, iceberg.TimestampTzType:
		setLogicalType(element, &format.TimestampType{IsAdjustedToUTC: t == iceberg.TimestampTzType{}, Unit: micros}, deprecated.TimestampMicros)
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		element.LogicalType.Value = &format.TimestampType{IsAdjustedToUTC: t == iceberg.TimestampTzNsType{}, Unit: nanos}
	case iceberg.StringType:
		setLogicalType(element, &format.StringType{}, deprecated.UTF8)
	case iceberg.UUIDType:
		element.LogicalType.Value = &format.UUIDType{}
		fixed(16)
	case iceberg.FixedType:
		fixed(t.Len())
	case iceberg.GeometryType, iceberg.GeographyType:
		element.LogicalType.Value = getGeospatialAnnotation(t)
	case iceberg.DecimalType:
		precision, scale := int32(t.Precision()), int32(t.Scale())
		setLogicalType(element, &format.DecimalType{Precision: precision, Scale: scale}, deprecated.Decimal)
		element.Precision, element.Scale = thrift.New(precision), thrift.New(scale)
		if precision <= 9 {
			element.Type.V = format.Int32
		} else if precision > batch.MaxInt64Precision {
			fixed(batch.GetDecimalSize(t))
		}
	}
	return element.Type.Valid
}

// hasWriterLayout reports whether the chunks of f have exactly the layout that an Encoder writes for expected, so that they are
// valid under its schema elements. Children are matched by position.
func (r *Reader) hasWriterLayout(f *Field, expected *schemaNode) bool {
	if f.ReadError != nil || f.definitionLevel != int32(expected.definitionLevel) || f.repetitionLevel != int32(expected.repetitionLevel) ||
		f.Type.Type() != expected.Type.Type() || len(f.Children) != len(expected.children) {
		return false
	}
	if f.ColumnIndex >= 0 {
		element := &r.meta.Schema[f.ElementIndex]
		stored, convert := resolveLeafType(element)
		_, isDecimal := stored.(iceberg.DecimalType)
		return expected.leaf != nil && stored.Equals(expected.Type) && element.Type == expected.leaf.element.Type &&
			getPhysicalWidth(element) == getPhysicalWidth(&expected.leaf.element) && (convert == nil || isDecimal)
	}
	for i := range f.Children {
		if !r.hasWriterLayout(&f.Children[i], expected.children[i]) {
			return false
		}
	}
	return true
}
