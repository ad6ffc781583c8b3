package parquet

import (
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/datafile"
)

// GetRowGroupStats converts the footer's statistics of a leaf outside lists and maps to Iceberg's form for field.Type.
// It omits bounds whose order or encoding is not Iceberg's.
func (r *Reader) GetRowGroupStats(group int, field Field) datafile.ColumnStats {
	chunk, element := &r.meta.RowGroups[group].Columns[field.ColumnIndex].MetaData, &r.meta.Schema[field.ElementIndex]
	stats := datafile.ColumnStats{ID: field.ID, Size: -1, ValueCount: chunk.NumValues, NullCount: chunk.Statistics.NullCount, NaNCount: -1}
	lower, upper := chunk.Statistics.MinValue, chunk.Statistics.MaxValue
	// An empty bound is indistinguishable from an absent one.
	if field.ColumnIndex >= len(r.meta.ColumnOrders) || len(lower) == 0 || len(upper) == 0 || !isAnnotationApplicable(element) {
		return stats
	}
	if _, isOrdered := r.meta.ColumnOrders[field.ColumnIndex].Value.(*format.TypeDefinedOrder); !isOrdered {
		return stats
	}
	_, isDecimal := getLogicalType(element).(*format.DecimalType)
	switch _, convert := resolveLeafType(element); {
	case isDecimal && (element.Type.V == format.Int32 || element.Type.V == format.Int64):
		stats.Lower, stats.Upper = convertDecimalBound(element, lower), convertDecimalBound(element, upper)
	case isDecimal || convert == nil:
		stats.Lower, stats.Upper = lower, upper
	}
	return stats
}

// convertDecimalBound converts a little-endian integer to Iceberg's big-endian form. It returns nil for a damaged bound.
func convertDecimalBound(element *format.SchemaElement, bound []byte) []byte {
	if len(bound) != getPhysicalWidth(element) {
		return nil
	}
	converted := slices.Clone(bound)
	slices.Reverse(converted)
	return converted
}
