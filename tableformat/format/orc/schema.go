package orc

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/filefield"
)

// typeKind is ORC's Type.Kind.
type typeKind uint64

const (
	kindBoolean typeKind = iota
	kindByte
	kindShort
	kindInt
	kindLong
	kindFloat
	kindDouble
	kindString
	kindBinary
	kindTimestamp
	kindList
	kindMap
	kindStruct
	kindUnion
	kindDecimal
	kindDate
	kindVarchar
	kindChar
	kindInstant
)

// exactTypes are the primitive kinds that Iceberg itself writes.
var exactTypes = map[typeKind]iceberg.Type{
	kindBoolean: iceberg.BooleanType{}, kindInt: iceberg.Int32Type{}, kindLong: iceberg.Int64Type{},
	kindFloat: iceberg.Float32Type{}, kindDouble: iceberg.Float64Type{}, kindString: iceberg.StringType{}, kindBinary: iceberg.BinaryType{},
	kindDate: iceberg.DateType{}, kindTimestamp: iceberg.TimestampType{}, kindInstant: iceberg.TimestampTzType{},
}

// widenedTypes are the other primitive kinds.
var widenedTypes = map[typeKind]iceberg.Type{
	kindByte: iceberg.Int32Type{}, kindShort: iceberg.Int32Type{}, kindVarchar: iceberg.StringType{}, kindChar: iceberg.StringType{},
}

func (r *Reader) parseSchema(types [][]byte) {
	root := r.parseField(types, 0)
	if r.kinds[0] != kindStruct {
		abort(errkind.Unsupported.Errorf("the rows of the ORC file are not structs, so it has no column names"))
	}
	r.fields = root.Children
}

// parseField parses the next of types, which are in pre-order, and its descendants.
func (r *Reader) parseField(types [][]byte, depth int) filefield.Field {
	const kindField, subtypes, fieldNames, attributesField = 1, 2, 3, 7
	field := filefield.Field{ID: filefield.NoID, Index: len(r.kinds)}
	if field.Index == len(types) || depth > filefield.MaxDepth {
		abortAsDamaged("its schema is incomplete, or is nested more than %d deep", filefield.MaxDepth)
	}
	message := parseMessage(types[field.Index])
	kind, attributes := typeKind(message.varints[kindField]), message.getPairs(attributesField)
	r.kinds = append(r.kinds, kind)
	if id, hasID := attributes["iceberg.id"]; hasID {
		var err error
		if field.ID, err = strconv.Atoi(id); err != nil {
			abortAsDamaged("the field id %q is not a number", id)
		}
		r.isIcebergWriter = true
	}
	var names []string
	switch kind {
	case kindList:
		field.Type, names = &iceberg.ListType{}, []string{"element"}
	case kindMap:
		field.Type, names = &iceberg.MapType{}, []string{"key", "value"}
	case kindStruct:
		field.Type = &iceberg.StructType{}
		for _, name := range message.byteFields[fieldNames] {
			names = append(names, string(name))
		}
	case kindUnion:
		names = make([]string, min(message.countPacked(subtypes), len(types)))
	default:
		r.resolvePrimitiveType(&field, message, attributes)
	}
	for _, name := range names {
		child := r.parseField(types, depth+1)
		child.Name = name
		field.Children = append(field.Children, child)
	}
	switch {
	case kind == kindUnion:
		field.SetUnsupported("ORC type uniontype")
	case kind == kindStruct && len(names) == 0:
		field.SetUnsupported("ORC type struct<>")
	}
	field.CheckSparkType(attributes[filefield.SparkTypeKey])
	field.Type = field.ResolveType()
	return field
}

func (r *Reader) resolvePrimitiveType(field *filefield.Field, message protoMessage, attributes map[string]string) {
	const precisionField, scaleField = 5, 6
	kind, sparkType := r.kinds[field.Index], attributes[filefield.SparkTypeKey]
	field.Type, field.HasNanos = cmp.Or(exactTypes[kind], widenedTypes[kind]), kind == kindTimestamp || kind == kindInstant
	switch precision, scale := message.varints[precisionField], message.varints[scaleField]; {
	case kind == kindDecimal && precision == 0: // Hive 0.11 and 0.12 have no precision. This is Java's default.
		field.Type = iceberg.DecimalTypeOf(38, 10)
	case kind == kindDecimal && (precision > 38 || scale > precision):
		field.SetUnsupported(fmt.Sprintf("ORC type decimal(%d,%d)", precision, scale))
	case kind == kindDecimal:
		field.Type = iceberg.DecimalTypeOf(int(precision), int(scale))
	case kind == kindTimestamp && r.isSparkWriter: // Spark stores its instants as times in the JVM's zone.
		field.Type = iceberg.TimestampTzType{}
	case kind == kindLong && sparkType == "timestamp_ntz":
		field.Type = iceberg.TimestampType{}
	case kind == kindLong && strings.HasPrefix(sparkType, "time("):
		field.ReadError = errkind.Unsupported.Errorf("icefs cannot read the Spark type %s; cast the column to a string", sparkType)
	case kind == kindLong && attributes["iceberg.long-type"] == "TIME":
		field.Type = iceberg.TimeType{}
	case kind == kindBinary && attributes["iceberg.binary-type"] == "UUID":
		field.Type = iceberg.UUIDType{}
	case field.Type == nil:
		field.SetUnsupported(fmt.Sprintf("ORC type of kind %d", kind))
	}
}

// ReadFields returns the columns of file as they are stored, without regard to the writer's attributes.
// A missing field id is -1, and a type that Iceberg does not write is nil.
func ReadFields(file io.ReaderAt, size int64) ([]iceberg.NestedField, error) {
	r, err := Open(file, size)
	if err != nil {
		return nil, err
	}
	root := filefield.Field{Type: &iceberg.StructType{}, Children: r.fields}
	r.setStoredTypes(root.Children)
	return root.ResolveType().(*iceberg.StructType).FieldList, nil
}

func (r *Reader) setStoredTypes(fields []filefield.Field) {
	for i, field := range fields {
		r.setStoredTypes(field.Children)
		if kind := r.kinds[field.Index]; field.ReadError != nil || len(field.Children) == 0 && kind != kindDecimal {
			fields[i].Type = exactTypes[kind]
		}
	}
}

// GetStoredType returns the type that ReadFields reports for a column of type t.
func GetStoredType(t iceberg.Type) iceberg.Type {
	switch t.(type) {
	case iceberg.TimeType:
		return iceberg.Int64Type{}
	case iceberg.UUIDType, iceberg.FixedType:
		return iceberg.BinaryType{}
	case iceberg.TimestampNsType:
		return iceberg.TimestampType{}
	case iceberg.TimestampTzNsType:
		return iceberg.TimestampTzType{}
	}
	return t
}
