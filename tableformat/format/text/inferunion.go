package text

import (
	"github.com/apache/iceberg-go"
)

// SkipKnownValues stops the observation of the primitive and map columns in fields, whose types are already decided.
func (ti *TypeInferrer) SkipKnownValues(fields []iceberg.NestedField) {
	for _, field := range fields {
		ti.GetField(field.Name).skipKnownType(field.Type)
	}
}

func (ti *TypeInferrer) skipKnownType(t iceberg.Type) {
	switch t := t.(type) {
	case *iceberg.StructType:
		ti.SkipKnownValues(t.FieldList)
	case *iceberg.ListType:
		ti.element = new(TypeInferrer)
		ti.element.skipKnownType(t.Element)
	default:
		ti.seen = classString
	}
}

// InferFieldsBeside is InferFields for columns that typed files may also have, as others. Of the types that hold the
// observed values, it prefers one that combines with the other type. A field without values has the type unknown.
func (ti *TypeInferrer) InferFieldsBeside(others []iceberg.NestedField) []iceberg.NestedField {
	fields, index := make([]iceberg.NestedField, len(ti.fields)), NewNameIndex(others)
	for i, field := range ti.fields {
		var other iceberg.Type
		if found := index.Find(ti.names[i]); found >= 0 {
			other = others[found].Type
		}
		fields[i] = iceberg.NestedField{Name: ti.names[i], Type: field.inferTypeBeside(other)}
	}
	return fields
}

func (ti *TypeInferrer) inferTypeBeside(other iceberg.Type) iceberg.Type {
	if ti.seen == 0 {
		return iceberg.UnknownType{}
	}
	otherStruct, _ := other.(*iceberg.StructType)
	otherList, _ := other.(*iceberg.ListType)
	inferred, info := ti.InferType(), getTypeInfo(other)
	isNumber := getTypeInfo(inferred).isNumber()
	switch {
	case ti.seen == classObject && otherStruct != nil:
		return &iceberg.StructType{FieldList: ti.InferFieldsBeside(otherStruct.FieldList)}
	case ti.seen == classArray && otherList != nil:
		return &iceberg.ListType{Element: ti.element.inferTypeBeside(otherList.Element)}
	case info.isNested(), info.kind == kindBinary:
		return other // text spells these as JSON or hexadecimal, which the insert validates
	case isNumber && info.precision > 0 && ti.seen&classFloat == 0 && ti.integerDigits+ti.scale <= 38:
		return iceberg.DecimalTypeOf(ti.integerDigits+ti.scale, ti.scale)
	case isNumber && (info.kind == kindFloat || info.kind == kindDouble) && ti.exceedsDouble:
		return iceberg.StringType{}
	case isNumber && (info.kind == kindFloat || info.kind == kindDouble):
		return iceberg.Float64Type{}
	}
	return inferred
}
