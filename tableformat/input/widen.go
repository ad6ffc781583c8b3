package input

import (
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/format/text"
)

const (
	maxDecimalPrecision = 38
	// doublePrecision is the number of decimal digits that always survive a round trip through a double.
	doublePrecision = 15
)

// findCommonType returns a type to which the values of a and b convert. The type unknown has no values.
func findCommonType(name string, a, b iceberg.Type) (iceberg.Type, error) {
	_, isNestedA := a.(iceberg.NestedType)
	_, isNestedB := b.(iceberg.NestedType)
	switch {
	case isUnknown(a):
		return b, nil
	case isUnknown(b):
		return a, nil
	case isNestedA && a.Type() == b.Type():
		return findCommonNestedType(name, a, b)
	case a.Equals(b):
		return a, nil
	case isBinary(a) && isBinary(b):
		return iceberg.BinaryType{}, nil
	case isNestedA, isNestedB, isBinary(a), isBinary(b):
		return nil, &text.ColumnError{Column: name, Cause: fmt.Errorf(
			"no type holds both its %s and its %s values; load the files separately, or create the table first", a.Type(), b.Type())}
	}
	if common := findCommonNumberType(a, b); common != nil {
		return common, nil
	}
	if common := pickWiderType(a, b, iceberg.DateType{}, iceberg.TimestampType{}, iceberg.TimestampTzType{}); common != nil {
		return common, nil
	}
	return iceberg.StringType{}, nil
}

func isUnknown(t iceberg.Type) bool { return t.Equals(iceberg.UnknownType{}) }

func findCommonNestedType(name string, a, b iceberg.Type) (_ iceberg.Type, err error) {
	switch a := a.(type) {
	case *iceberg.ListType:
		common := &iceberg.ListType{}
		common.Element, err = findCommonType(name, a.Element, b.(*iceberg.ListType).Element)
		return common, err
	case *iceberg.MapType:
		common, b := &iceberg.MapType{}, b.(*iceberg.MapType)
		if common.KeyType, err = findCommonType(name, a.KeyType, b.KeyType); err == nil {
			common.ValueType, err = findCommonType(name, a.ValueType, b.ValueType)
		}
		return common, err
	}
	common := &iceberg.StructType{}
	common.FieldList, err = mergeFields(name, a.(*iceberg.StructType).FieldList, b.(*iceberg.StructType).FieldList)
	return common, err
}

// mergeFields returns the union of two lists of fields, by name, with the order and spelling of a.
func mergeFields(parent string, a, b []iceberg.NestedField) (merged []iceberg.NestedField, err error) {
	merged, index := slices.Clone(a), text.NewNameIndex(a)
	for _, field := range b {
		i := index.Find(field.Name)
		if i < 0 {
			merged = append(merged, field)
		} else if merged[i].Type, err = findCommonType(text.JoinName(parent, a[i].Name), a[i].Type, field.Type); err != nil {
			return nil, err
		}
	}
	return merged, nil
}

// pickWiderType returns whichever of a and b is later in ascending, or nil unless both are in it.
func pickWiderType(a, b iceberg.Type, ascending ...iceberg.Type) iceberg.Type {
	i, j := slices.IndexFunc(ascending, a.Equals), slices.IndexFunc(ascending, b.Equals)
	if i < 0 || j < 0 {
		return nil
	}
	return ascending[max(i, j)]
}

// findCommonNumberType takes two different types. It returns nil unless both are numbers that one number type holds.
// A long with a float is a double, because pandas stores an integer column that has a null as doubles.
// replaceInexactDoubles checks the values.
func findCommonNumberType(a, b iceberg.Type) iceberg.Type {
	if common := pickWiderType(a, b, iceberg.Int32Type{}, iceberg.Int64Type{}); common != nil {
		return common
	}
	if isMachineNumber(a) && isMachineNumber(b) {
		return iceberg.Float64Type{}
	}
	digitsA, scaleA, isExactA := getDigitCounts(a)
	digitsB, scaleB, isExactB := getDigitCounts(b)
	scale := max(scaleA, scaleB)
	switch precision := max(digitsA, digitsB) + scale; {
	case isExactA && isExactB && precision <= maxDecimalPrecision:
		return iceberg.DecimalTypeOf(precision, scale)
	case (isExactA && isMachineNumber(b) || isExactB && isMachineNumber(a)) && precision <= doublePrecision:
		return iceberg.Float64Type{}
	}
	return nil
}

// getDigitCounts returns the maximum digits before and after the point, if t is an integer or a decimal.
func getDigitCounts(t iceberg.Type) (integerDigits, scale int, isExact bool) {
	switch t := t.(type) {
	case iceberg.Int32Type:
		return 10, 0, true
	case iceberg.Int64Type:
		return 19, 0, true
	case iceberg.DecimalType:
		return t.Precision() - t.Scale(), t.Scale(), true
	}
	return 0, 0, false
}

// mapLeafTypes returns a copy of fields in which convert has replaced each primitive type, except those in map keys.
func mapLeafTypes(fields []iceberg.NestedField, convert func(iceberg.Type) iceberg.Type) []iceberg.NestedField {
	var mapType func(iceberg.Type) iceberg.Type
	mapType = func(t iceberg.Type) iceberg.Type {
		switch t := t.(type) {
		case *iceberg.StructType:
			return &iceberg.StructType{FieldList: mapLeafTypes(t.FieldList, convert)}
		case *iceberg.ListType:
			mapped := *t
			mapped.Element = mapType(t.Element)
			return &mapped
		case *iceberg.MapType:
			mapped := *t
			mapped.ValueType = mapType(t.ValueType)
			return &mapped
		}
		return convert(t)
	}
	fields = slices.Clone(fields)
	for i := range fields {
		fields[i].Type = mapType(fields[i].Type)
	}
	return fields
}
