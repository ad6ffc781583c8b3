package scan

import (
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
)

// isExact reports whether a reader that uses the file's own names and types gets columns.
// Such readers apply one file's schema to all files, so a type that only Iceberg readers
// convert, such as INT96 or an 8-bit integer, is not exact.
func (s *sourceFile) isExact(columns []boundColumn) bool {
	foreign := !hasIDs(s.parquet.Fields()) && slices.ContainsFunc(s.parquet.Metadata().KeyValueMetadata, overridesSchema)
	return !foreign && hasSameElements(listFileFields(columns), s.fields) && s.areColumnsExact(columns)
}

// overridesSchema reports whether some readers prefer this entry of a footer to
// its schema, and would see categories, indexes or other zones.
func overridesSchema(entry format.KeyValue) bool {
	return entry.Key == "ARROW:schema" || entry.Key == "pandas"
}

func (s *sourceFile) areColumnsExact(columns []boundColumn) bool {
	for _, c := range columns {
		switch {
		case isUnknown(c) && c.fileField == nil:
		case c.fileField == nil, c.isPruned, c.fileField.Name != c.tableField.Name, c.forbidsNulls():
			return false
		case len(c.children) > 0:
			if !s.areColumnsExact(c.children) {
				return false
			}
		case !s.hasExactType(c):
			return false
		}
	}
	return true
}

// isUnknown reports whether c has the type that no file stores.
func isUnknown(c boundColumn) bool { return c.tableField.Type.Equals(iceberg.UnknownType{}) }

// forbidsNulls reports whether the file declares a member of c required that
// the table does not, as Spark does when its input has no nulls. pyarrow then
// fails on a null in another file. A column or a list's element does no harm.
func (c boundColumn) forbidsNulls() bool {
	_, isList := c.tableField.Type.(*iceberg.ListType)
	return !isList && slices.ContainsFunc(c.children, func(member boundColumn) bool {
		return member.fileField != nil && member.fileField.Required && !member.tableField.Required
	})
}

func (s *sourceFile) getSchemaElement(c boundColumn) *format.SchemaElement {
	return &s.parquet.Metadata().Schema[c.fileField.ElementIndex]
}

func (s *sourceFile) hasExactType(c boundColumn) bool {
	element := s.getSchemaElement(c)
	if c.fileField.IsInt96 || isInMillis(element) || !c.fileField.Type.Equals(c.tableField.Type) {
		return false
	}
	switch logical := element.LogicalType.Value.(type) {
	case nil:
		needsAnnotation := isVariant(c.tableField) || batch.IsGeospatial(c.tableField.Type)
		return !needsAnnotation && (!element.ConvertedType.Valid || slices.Contains(plainConvertedTypes, element.ConvertedType.V))
	case *format.IntType:
		return logical.IsSigned && logical.BitWidth >= 32
	case *format.TimeType:
		return !logical.IsAdjustedToUTC && logical.Unit.Value.Duration() == time.Microsecond
	case *format.GeometryType, *format.GeographyType:
		return parquet.IsAnnotatedAs(element, c.tableField.Type)
	case *format.StringType, *format.DateType, *format.DecimalType, *format.TimestampType, *format.UUIDType, *format.VariantType:
		return true
	}
	return false
}

var plainConvertedTypes = []deprecated.ConvertedType{deprecated.UTF8, deprecated.Date, deprecated.Decimal, deprecated.Int32, deprecated.Int64}

func isInMillis(element *format.SchemaElement) bool {
	if logical, ok := element.LogicalType.Value.(*format.TimestampType); ok {
		return logical.Unit.Value.Duration() == time.Millisecond
	}
	return element.ConvertedType.Valid && element.ConvertedType.V == deprecated.TimestampMillis
}

func isInMicros(element *format.SchemaElement) bool {
	if logical, ok := element.LogicalType.Value.(*format.TimeType); ok {
		return logical.Unit.Value.Duration() == time.Microsecond
	}
	return element.ConvertedType.Valid && element.ConvertedType.V == deprecated.TimeMicros
}

func isUnsigned(element *format.SchemaElement) bool {
	if logical, ok := element.LogicalType.Value.(*format.IntType); ok {
		return !logical.IsSigned
	}
	return element.ConvertedType.Valid && element.ConvertedType.V == deprecated.Uint64
}
