package avro

import (
	"cmp"
	"fmt"
	"io"

	"github.com/apache/iceberg-go"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
)

// ReadFields returns the columns that the header of a data file declares.
// A missing field id is -1, and a type that Iceberg lacks is nil.
func ReadFields(file io.Reader) ([]iceberg.NestedField, error) {
	reader, err := ocf.NewReader(file, ocf.WithSchemaOpts(laxNames))
	if err != nil {
		return nil, fmt.Errorf("cannot read the Avro header: %w", err)
	}
	defer reader.Close()
	return convertFields(reader.Schema().Root().ExpandReferences()), nil
}

func convertFields(record *avro.SchemaNode) (fields []iceberg.NestedField) {
	for _, field := range record.Fields {
		fields = append(fields, iceberg.NestedField{ID: getID(field.Props, "field-id"), Name: field.Name, Type: convertType(&field.Type)})
	}
	return fields
}

var icebergTypes = map[string]iceberg.Type{
	"boolean": iceberg.BooleanType{}, "int": iceberg.Int32Type{}, "long": iceberg.Int64Type{},
	"float": iceberg.Float32Type{}, "double": iceberg.Float64Type{}, "string": iceberg.StringType{}, "bytes": iceberg.BinaryType{},
	"date": iceberg.DateType{}, "time-micros": iceberg.TimeType{}, "uuid": iceberg.UUIDType{},
	"timestamp-micros": iceberg.TimestampType{}, "timestamp-nanos": iceberg.TimestampNsType{},
}

var zonedTypes = map[string]iceberg.Type{"timestamp-micros": iceberg.TimestampTzType{}, "timestamp-nanos": iceberg.TimestampTzNsType{}}

func convertType(node *avro.SchemaNode) iceberg.Type {
	name := cmp.Or(node.LogicalType, node.Type)
	switch {
	case len(node.Branches) == 1, len(node.Branches) == 2 && node.Branches[1].Type == "null":
		return convertType(&node.Branches[0])
	case len(node.Branches) == 2 && node.Branches[0].Type == "null":
		return convertType(&node.Branches[1])
	case name == "record":
		return &iceberg.StructType{FieldList: convertFields(node)}
	case name == "array":
		return &iceberg.ListType{ElementID: getID(node.Props, "element-id"), Element: convertType(node.Items)}
	case name == "map" && node.Values != nil:
		return &iceberg.MapType{
			KeyID: getID(node.Props, "key-id"), KeyType: iceberg.StringType{},
			ValueID: getID(node.Props, "value-id"), ValueType: convertType(node.Values),
		}
	case name == "map" && node.Items != nil: // A map whose keys are not strings is an array of pairs.
		if pair := convertFields(node.Items); len(pair) == 2 && pair[0].Name == "key" && pair[1].Name == "value" {
			return &iceberg.MapType{KeyID: pair[0].ID, KeyType: pair[0].Type, ValueID: pair[1].ID, ValueType: pair[1].Type}
		}
	case name == "decimal" && node.Precision >= 1 && node.Precision <= 38:
		return iceberg.DecimalTypeOf(node.Precision, node.Scale)
	case name == "fixed":
		return iceberg.FixedTypeOf(node.Size)
	case zonedTypes[name] != nil && node.Props["adjust-to-utc"] == true:
		return zonedTypes[name]
	}
	return icebergTypes[name]
}
