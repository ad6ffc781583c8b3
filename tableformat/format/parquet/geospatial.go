package parquet

import (
	"cmp"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
)

func isGeospatialElement(element *format.SchemaElement) bool {
	switch element.LogicalType.Value.(type) {
	case *format.GeometryType, *format.GeographyType:
		return element.Type.V == format.ByteArray
	}
	return false
}

// getGeospatialAnnotation returns the logical type of a geometry or geography, and nil for any other type.
func getGeospatialAnnotation(t iceberg.Type) format.LogicalTypeValue {
	switch t := t.(type) {
	case iceberg.GeometryType:
		return &format.GeometryType{CRS: t.CRS()}
	case iceberg.GeographyType:
		logical := &format.GeographyType{CRS: t.CRS()}
		if logical.Algorithm.FromString(t.Algorithm()) == nil {
			return logical
		}
	}
	return nil
}

// IsAnnotatedAs reports whether element declares the geospatial type t, with its CRS and edge algorithm.
func IsAnnotatedAs(element *format.SchemaElement, t iceberg.Type) bool {
	hasCRS := func(stored, expected string) bool {
		return strings.EqualFold(cmp.Or(stored, format.GeometryDefaultCRS), expected)
	}
	switch stored := element.LogicalType.Value.(type) {
	case *format.GeometryType:
		expected, ok := t.(iceberg.GeometryType)
		return ok && hasCRS(stored.CRS, expected.CRS())
	case *format.GeographyType:
		expected, ok := t.(iceberg.GeographyType)
		return ok && hasCRS(stored.CRS, expected.CRS()) && strings.EqualFold(stored.Algorithm.String(), expected.Algorithm())
	}
	return false
}
