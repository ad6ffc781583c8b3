package parquet

import (
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// maxLevel bounds a schema's depth, so that a level fits a byte. A list takes two.
const maxLevel = 250

// NoFieldID is the id of a Field or a schema element that has none. 0 is a valid id.
const NoFieldID = -1

// Field is a column of a file, or a nested field of one.
type Field struct {
	Name     string
	ID       int // NoFieldID if the file gives none
	Required bool
	// Type is the Iceberg type that holds the values without loss: unsigned
	// numbers widen, and milliseconds become microseconds.
	Type iceberg.Type
	// Children are a struct's fields, a list's element, a map's key and value, or a variant's stored fields.
	Children []Field
	// ElementIndex is the field's index in the footer's schema. ColumnIndex is the index of its chunk in a row group, or -1 if it
	// has children.
	ElementIndex, ColumnIndex int
	// IsInt96 marks INT96 timestamps, which do not record whether they have a zone. Their Type is timestamptz, and the caller may
	// set it to any timestamp type. Excess fractional digits are truncated, or are an error with RequireExact.
	IsInt96, RequireExact bool
	// ReadError is the error that reading this field gives, or nil. Variants and
	// geospatial values are readable only through Reader.ConvertField.
	ReadError error

	// definitionLevel is the lowest level at which the field is not null. repetitionLevel is the number of enclosing lists.
	definitionLevel, repetitionLevel int32
	// nullIndicator is a leaf whose levels identify the null rows of a struct that is read without children.
	nullIndicator *Field
}

// ConvertField interprets f as a table column of type t. t supplies what the file may omit: the zone of an INT96, and that a group
// is a variant or a byte array is WKB.
func (r *Reader) ConvertField(f Field, t iceberg.Type) Field {
	element := &r.meta.Schema[f.ElementIndex]
	switch _, isVariant := t.(iceberg.VariantType); {
	case f.IsInt96 && batch.GetUnitsPerDay(t) > 1:
		f.Type = t
	case isVariant && isVariantGroup(f, element),
		batch.IsGeospatial(t) && f.ColumnIndex >= 0 && (isGeospatialElement(element) || f.ReadError == nil && f.Type.Equals(iceberg.BinaryType{})):
		f.Type, f.ReadError = t, nil
	}
	return f
}

// ListDescendants returns the schema elements below f, without field ids, and the indexes of their chunks.
func (r *Reader) ListDescendants(f *Field) (elements []format.SchemaElement, chunkIndexes []int) {
	for remaining := r.meta.Schema[f.ElementIndex].NumChildren.V; remaining > 0; remaining-- {
		element := r.meta.Schema[f.ElementIndex+1+len(elements)]
		element.FieldID = NoFieldID
		elements, remaining = append(elements, element), remaining+max(element.NumChildren.V, 0)
	}
	return elements, appendColumnIndexes(nil, f)
}

// schemaParser turns a footer's flattened tree into Fields.
type schemaParser struct {
	elements    []format.SchemaElement
	nextIndex   int
	columnCount int
}

func parseSchema(elements []format.SchemaElement) (fields []Field, columns int, err error) {
	if len(elements) == 0 {
		return nil, 0, newDamagedError("it has no schema")
	}
	p := schemaParser{elements: elements, nextIndex: 1}
	if fields, err = p.parseChildren(&elements[0], Field{}, 0); err != nil {
		return nil, 0, err
	}
	if p.nextIndex != len(elements) {
		return nil, 0, newDamagedError("its schema has more elements than num_children requires")
	}
	return fields, p.columnCount, nil
}

func (p *schemaParser) parseChildren(element *format.SchemaElement, parent Field, depth int) ([]Field, error) {
	if depth >= maxLevel {
		return nil, errkind.TooLarge.Errorf("the Parquet file's columns are nested more than %d deep", maxLevel/2)
	}
	var fields []Field
	for range element.NumChildren.V {
		if p.nextIndex == len(p.elements) {
			return nil, newDamagedError("its schema has fewer elements than num_children requires")
		}
		field, err := p.parseField(parent, depth)
		if err != nil {
			return nil, err
		}
		fields = append(fields, field)
	}
	return fields, nil
}

// parseField parses the next element. A repeated element is returned as a list of that element, which interpretGroup may
// reinterpret.
func (p *schemaParser) parseField(parent Field, depth int) (Field, error) {
	element := &p.elements[p.nextIndex]
	f := Field{
		Name: element.Name, ID: max(int(element.FieldID), NoFieldID), ElementIndex: p.nextIndex, ColumnIndex: -1,
		Required:        element.RepetitionType.V != format.Optional,
		definitionLevel: parent.definitionLevel, repetitionLevel: parent.repetitionLevel,
	}
	p.nextIndex++
	repeated := element.RepetitionType.V == format.Repeated
	if repeated || !f.Required {
		f.definitionLevel++
	}
	if repeated {
		f.repetitionLevel++
	}
	if element.NumChildren.V <= 0 && element.Type.Valid {
		f.ColumnIndex = p.columnCount
		p.columnCount++
		f.IsInt96 = element.Type.V == format.Int96
		if f.Type, _ = resolveLeafType(element); f.Type == nil {
			f.Type = iceberg.BinaryType{}
			f.ReadError = errkind.Unsupported.Errorf("column %q has the unsupported Parquet type %s", f.Name, describeUnsupportedType(element))
		}
	} else {
		var err error
		if f.Children, err = p.parseChildren(element, f, depth+1); err != nil {
			return f, err
		}
		p.interpretGroup(&f, element)
	}
	if !repeated {
		return f, nil
	}
	item := f
	item.ID = NoFieldID
	list := Field{
		Name: f.Name, ID: f.ID, Required: true, ElementIndex: f.ElementIndex, ColumnIndex: -1, Children: []Field{item},
		definitionLevel: parent.definitionLevel, repetitionLevel: parent.repetitionLevel,
	}
	list.Type = newNestedType(&iceberg.ListType{}, list.Children)
	return list, nil
}

// interpretGroup applies Parquet's rules for lists and maps, including the backward-compatibility rules.
func (p *schemaParser) interpretGroup(f *Field, element *format.SchemaElement) {
	var kind iceberg.Type = &iceberg.StructType{}
	var entry *Field // the repeated child, if it is the only child
	if len(f.Children) == 1 && p.elements[f.Children[0].ElementIndex].RepetitionType.V == format.Repeated {
		entry = &f.Children[0].Children[0]
	}
	switch getLogicalType(element).(type) {
	case *format.ListType:
		if entry == nil {
			break
		}
		kind = &iceberg.ListType{}
		if p.wrapsElement(f, entry) {
			f.Children = entry.Children
		} else {
			entry.ID = f.Children[0].ID
			f.Children = []Field{*entry}
		}
	case *format.MapType:
		if entry == nil || entry.Type.Type() != "struct" {
			break
		}
		switch f.Children = entry.Children; len(f.Children) {
		case 1:
			kind = &iceberg.ListType{}
		case 2:
			kind = &iceberg.MapType{}
		default:
			f.ReadError = newDamagedError("map %q does not have a key and a value", f.Name)
		}
	case *format.VariantType:
		f.Type = iceberg.VariantType{}
		f.ReadError = errkind.Unsupported.Errorf("column %q is a variant, which icefs cannot convert or insert", f.Name)
		return
	}
	f.Type = newNestedType(kind, f.Children)
	for i := range f.Children {
		if f.nullIndicator = findFirstLeaf(&f.Children[i]); f.nullIndicator != nil {
			break
		}
	}
}

// wrapsElement reports whether a list's repeated group is the middle of three
// levels, and not itself the element.
func (p *schemaParser) wrapsElement(list, entry *Field) bool {
	return entry.Type.Type() == "struct" && len(entry.Children) == 1 &&
		p.elements[entry.Children[0].ElementIndex].RepetitionType.V != format.Repeated &&
		!slices.Contains([]string{"array", list.Name + "_tuple"}, entry.Name)
}

// FindField returns the field with this id, looking through structs but not lists or maps.
// ReadRowGroup accepts it as a top-level field, which is null where any parent is.
func FindField(fields []Field, id int) (Field, bool) {
	for _, field := range fields {
		if field.ID == id {
			return field, true
		}
		if _, isStruct := field.Type.(*iceberg.StructType); isStruct {
			if found, ok := FindField(field.Children, id); ok {
				return found, true
			}
		}
	}
	return Field{}, false
}

func findFirstLeaf(f *Field) *Field {
	if f.ColumnIndex >= 0 {
		leaf := *f
		return &leaf
	}
	for i := range f.Children {
		if leaf := findFirstLeaf(&f.Children[i]); leaf != nil {
			return leaf
		}
	}
	return nil
}

// newNestedType returns a struct, list or map type, like kind, with these children.
func newNestedType(kind iceberg.Type, children []Field) iceberg.Type {
	switch kind.(type) {
	case *iceberg.ListType:
		element := children[0]
		return &iceberg.ListType{ElementID: element.ID, Element: element.Type, ElementRequired: element.Required}
	case *iceberg.MapType:
		key, value := children[0], children[1]
		return &iceberg.MapType{KeyID: key.ID, KeyType: key.Type, ValueID: value.ID, ValueType: value.Type, ValueRequired: value.Required}
	}
	fields := make([]iceberg.NestedField, len(children))
	for i, child := range children {
		fields[i] = iceberg.NestedField{ID: child.ID, Name: child.Name, Type: child.Type, Required: child.Required}
	}
	return &iceberg.StructType{FieldList: fields}
}

// getLogicalType returns the logical type of element, or the equivalent of its converted type, or nil.
func getLogicalType(element *format.SchemaElement) format.LogicalTypeValue {
	if element.LogicalType.Value != nil || !element.ConvertedType.Valid {
		return element.LogicalType.Value
	}
	millis, micros := format.TimeUnit{Value: &format.MilliSeconds{}}, format.TimeUnit{Value: &format.MicroSeconds{}}
	switch element.ConvertedType.V {
	case deprecated.UTF8, deprecated.Enum, deprecated.Json:
		return &format.StringType{}
	case deprecated.Map, deprecated.MapKeyValue:
		return &format.MapType{}
	case deprecated.List:
		return &format.ListType{}
	case deprecated.Decimal:
		return &format.DecimalType{Precision: element.Precision.V, Scale: element.Scale.V}
	case deprecated.Date:
		return &format.DateType{}
	case deprecated.TimeMillis:
		return &format.TimeType{Unit: millis}
	case deprecated.TimeMicros:
		return &format.TimeType{Unit: micros}
	case deprecated.TimestampMillis:
		return &format.TimestampType{IsAdjustedToUTC: true, Unit: millis}
	case deprecated.TimestampMicros:
		return &format.TimestampType{IsAdjustedToUTC: true, Unit: micros}
	case deprecated.Uint32:
		return &format.IntType{BitWidth: 32}
	case deprecated.Uint64:
		return &format.IntType{BitWidth: 64}
	}
	return nil
}
