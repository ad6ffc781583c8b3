package avro

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/format/filefield"
)

// describeRecord returns the fields of a record as the columns that a Reader decodes.
func describeRecord(record *Type, depth int) []filefield.Field {
	fields := make([]filefield.Field, len(record.Fields))
	for i, field := range record.Fields {
		fields[i] = describeField(record.node.Fields[i].Name, field.ID, field.Type, depth+1)
		fields[i].Index = i
	}
	return fields
}

func describeField(name string, id int, t *Type, depth int) filefield.Field {
	f := filefield.Field{Name: name, ID: id}
	if t = resolveBranches(t); t == nil {
		f.Type = iceberg.UnknownType{}
		return f
	}
	node := t.node
	switch {
	case depth > filefield.MaxDepth:
		f.SetUnsupported(fmt.Sprintf("Avro type that is nested more than %d deep", filefield.MaxDepth))
	case t.Kind == Union:
		var names []string
		for _, branch := range t.Branches {
			names = append(names, branch.node.Type)
		}
		f.SetUnsupported("Avro union [" + strings.Join(names, ", ") + "]")
	case t.Kind == Record && len(t.Fields) == 0:
		f.SetUnsupported("Avro record without fields")
	case t.Kind == Record:
		f.Type, f.Children = &iceberg.StructType{}, describeRecord(t, depth)
	case t.Kind == Map:
		key := filefield.Field{Name: "key", ID: getID(node.Props, "key-id"), Type: iceberg.StringType{}}
		f.Type, f.Children = &iceberg.MapType{}, []filefield.Field{key, describeField("value", getID(node.Props, "value-id"), t.Items, depth+1)}
	case isPairArray(t):
		f.Type, f.Children = &iceberg.MapType{}, describeRecord(t.Items, depth)
	case t.Kind == Array:
		f.Type, f.Children = &iceberg.ListType{}, []filefield.Field{describeField("element", getID(node.Props, "element-id"), t.Items, depth+1)}
	default:
		if f.Type, _ = resolvePrimitiveType(t); f.Type == nil {
			f.SetUnsupported(strings.TrimSuffix(fmt.Sprintf("Avro type %s(%d,%d)", t.LogicalType, node.Precision, node.Scale), "(0,0)"))
		}
	}
	sparkType, _ := node.Props[filefield.SparkTypeKey].(string)
	f.CheckSparkType(sparkType)
	f.Type = f.ResolveType()
	return f
}

// resolveBranches returns the type of the values of t that are not null, or nil if it has none. As in Spark, a union
// of int and long is a long, and one of float and double is a double. Any other union is returned as it is.
func resolveBranches(t *Type) *Type {
	branches := []*Type{t}
	if t.Kind == Union {
		branches = slices.Clone(t.Branches)
	}
	switch branches = slices.DeleteFunc(branches, func(b *Type) bool { return b.Kind == Null }); len(branches) {
	case 0:
		return nil
	case 1:
		return branches[0]
	case 2:
		for i, wide := range branches {
			narrow := branches[1-i]
			pair := narrow.node.Type + " " + wide.node.Type + narrow.LogicalType + wide.LogicalType
			if pair == "int long" || pair == "float double" {
				return wide
			}
		}
	}
	return t
}

// isPairArray reports whether t is Iceberg's encoding of a map whose keys are not strings.
func isPairArray(t *Type) bool {
	return t.Kind == Array && t.LogicalType == "map" && t.Items.Kind == Record && len(t.Items.Fields) == 2 &&
		t.Items.node.Fields[0].Name == "key" && t.Items.node.Fields[1].Name == "value"
}

// temporalTypes is keyed by an underlying and a logical type. factor converts a value to the unit of the Iceberg type.
var temporalTypes = map[[2]string]struct {
	icebergType iceberg.Type
	factor      int64
}{
	{"int", "date"}:                    {iceberg.DateType{}, 1},
	{"int", "time-millis"}:             {iceberg.TimeType{}, 1000},
	{"long", "time-micros"}:            {iceberg.TimeType{}, 1},
	{"long", "timestamp-millis"}:       {iceberg.TimestampTzType{}, 1000},
	{"long", "timestamp-micros"}:       {iceberg.TimestampTzType{}, 1},
	{"long", "timestamp-nanos"}:        {iceberg.TimestampTzNsType{}, 1},
	{"long", "local-timestamp-millis"}: {iceberg.TimestampType{}, 1000},
	{"long", "local-timestamp-micros"}: {iceberg.TimestampType{}, 1},
	{"long", "local-timestamp-nanos"}:  {iceberg.TimestampNsType{}, 1},
}

// resolvePrimitiveType returns nil for a type that Iceberg lacks. An unknown logical type is ignored, as the
// specification requires.
func resolvePrimitiveType(t *Type) (_ iceberg.Type, factor int64) {
	node, logicalType := t.node, t.LogicalType
	if node.Props["adjust-to-utc"] == false { // Iceberg's attribute
		logicalType = "local-" + logicalType
	}
	if temporal, ok := temporalTypes[[2]string{node.Type, logicalType}]; ok {
		return temporal.icebergType, temporal.factor
	}
	isBinary := node.Type == "bytes" || t.Kind == Fixed
	switch {
	case isBinary && logicalType == "decimal" && node.Precision >= 1 && node.Precision <= 38 && node.Scale >= 0 && node.Scale <= node.Precision:
		return iceberg.DecimalTypeOf(node.Precision, node.Scale), 1
	case isBinary && slices.Contains([]string{"decimal", "big-decimal", "duration"}, logicalType):
		return nil, 0
	case t.Kind == Fixed && logicalType == "uuid" && t.Size == 16:
		return iceberg.UUIDType{}, 1
	case t.Kind == Fixed && t.Size > 0:
		return iceberg.FixedTypeOf(t.Size), 1
	case isBinary:
		return iceberg.BinaryType{}, 1
	case node.Type == "enum":
		return iceberg.StringType{}, 1
	}
	return icebergTypes[node.Type], 1
}
