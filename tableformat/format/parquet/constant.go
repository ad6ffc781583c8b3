package parquet

import (
	"bytes"
	"context"
	"errors"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/batch"
)

var errOtherValue = errors.New("found another value")

// IsConstant reports whether a leaf outside lists and maps has this value in every row.
// It reads only the row groups whose statistics do not prove that.
func (r *Reader) IsConstant(ctx context.Context, field Field, value batch.Value) (bool, error) {
	for i := range r.meta.RowGroups {
		if r.isConstantByStatistics(&r.meta.RowGroups[i].Columns[field.ColumnIndex].MetaData, field, value) {
			continue
		}
		err := r.ReadRowGroup(ctx, i, []Field{field}, func(b *batch.Batch) error {
			for row := range b.Len {
				if b.Columns[0].Value(row) != value {
					return errOtherValue
				}
			}
			return nil
		})
		if errors.Is(err, errOtherValue) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

func (r *Reader) isConstantByStatistics(chunk *format.ColumnMetaData, field Field, value batch.Value) bool {
	stats, element := &chunk.Statistics, &r.meta.Schema[field.ElementIndex]
	if value.IsNull() {
		return stats.NullCount == chunk.NumValues
	}
	_, isDecimal := getLogicalType(element).(*format.DecimalType)
	_, convert := resolveLeafType(element)
	switch physical := element.Type.V; {
	case physical == format.Float, physical == format.Double: // Bounds omit NaN and the sign of zero.
		return false
	case convert != nil && (!isDecimal || physical == format.ByteArray): // Bounds are in another encoding.
		return false
	}
	encoded := (&leafColumn{schemaNode: &schemaNode{NestedField: iceberg.NestedField{Type: field.Type}}, element: *element}).encodePlainValue(value)
	// An empty bound is indistinguishable from an absent one.
	return stats.NullCount == 0 && len(encoded) > 0 && bytes.Equal(stats.MinValue, encoded) && bytes.Equal(stats.MaxValue, encoded)
}
