package parquet

import (
	"bytes"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/test/must"
)

// editFooter returns file with a changed footer.
func editFooter(file []byte, edit func(*format.FileMetaData)) []byte {
	r := must.Get(openBytes(file))
	edit(r.Metadata())
	return slices.Concat(file[:r.FooterOffset()], must.Get(EncodeFooter(r.Metadata())))
}

func readInput(t *testing.T, file []byte) ([]string, error) {
	r, err := OpenInput(t.Context(), bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, err
	}
	rows, err := readRows(r, r.Fields())
	if err == nil {
		assert.EqualValues(t, len(rows), r.Metadata().NumRows)
	}
	return rows, err
}

func TestInputWithWrongRowCountsGivesAllRowsOrFails(t *testing.T) {
	flat := iceberg.NestedField{ID: 1, Name: "a", Type: iceberg.Int32Type{}}
	list := iceberg.NestedField{ID: 2, Name: "b", Type: &iceberg.ListType{ElementID: 3, Element: iceberg.StringType{}}}
	for _, schema := range []*iceberg.Schema{iceberg.NewSchema(0, flat), iceberg.NewSchema(0, list, flat), iceberg.NewSchema(0, list)} {
		g := batchtest.NewGenerator(1)
		file, _ := writeFile(t, schema, Options{}, g.GenerateBatch(schema, 5), g.GenerateBatch(schema, 5))
		expected := must.Get(readFile(file))
		_, hasFlatColumn := schema.FindFieldByID(flat.ID)
		for _, fileCount := range []int64{0, 5, 10, 12} {
			for _, groupCount := range []int64{0, 3, 5, 7} {
				edited := editFooter(file, func(meta *format.FileMetaData) { meta.NumRows, meta.RowGroups[1].NumRows = fileCount, groupCount })
				if rows, err := readInput(t, edited); hasFlatColumn || groupCount == 5 {
					require.NoError(t, err)
					assert.Equal(t, expected, rows)
				} else {
					require.ErrorContains(t, err, "damaged")
				}
				_, err := readFile(edited)
				assert.Equal(t, fileCount == 10 && groupCount == 5, err == nil, "a table's file with the counts %d and %d", fileCount, groupCount)
			}
		}
		for omitted := range 2 {
			_, err := readInput(t, editFooter(file, func(meta *format.FileMetaData) { meta.RowGroups = slices.Delete(meta.RowGroups, omitted, omitted+1) }))
			require.ErrorContains(t, err, "its footer counts 10 rows, but its row groups have 5")
		}
	}
}

func TestInputWithWrongValueCountGivesAllRows(t *testing.T) {
	schema, b := newColumnBatch(iceberg.Int32Type{}, batch.Int(1), batch.Value{}, batch.Int(2))
	file, _ := writeFile(t, schema, Options{}, b)
	rows, err := readInput(t, editFooter(file, func(meta *format.FileMetaData) { meta.RowGroups[0].Columns[0].MetaData.NumValues = 2 }))
	require.NoError(t, err)
	assert.Equal(t, batchtest.FormatRows(b), rows)
}

func TestInapplicableAnnotationIsIgnored(t *testing.T) {
	schema, b := newColumnBatch(iceberg.Int32Type{}, batch.Int(-7))
	file, _ := writeFile(t, schema, Options{}, b)
	annotate := func(annotation format.LogicalTypeValue) *Reader {
		return must.Get(openBytes(editFooter(file, func(meta *format.FileMetaData) { meta.Schema[1].LogicalType.Value = annotation })))
	}
	micros := format.TimeUnit{Value: &format.MicroSeconds{}}
	for _, annotation := range []format.LogicalTypeValue{
		&format.UUIDType{}, &format.StringType{}, &format.Float16Type{}, &format.ListType{}, &format.TimeType{Unit: micros}, &format.TimestampType{Unit: micros},
	} {
		r := annotate(annotation)
		assert.Equal(t, iceberg.Int32Type{}, r.Fields()[0].Type)
		assert.Equal(t, batchtest.FormatRows(b), must.Get(readRows(r, r.Fields())))
		assert.Nil(t, r.GetRowGroupStats(0, r.Fields()[0]).Lower)
	}

	r := annotate(&format.DecimalType{Precision: 20, Scale: 2})
	_, decimals := newColumnBatch(iceberg.DecimalTypeOf(20, 2), batch.Decimal(batch.Int(-7).Decimal()))
	assert.Equal(t, batchtest.FormatRows(decimals), must.Get(readRows(r, r.Fields())))
	assert.ErrorContains(t, annotate(&format.DecimalType{Precision: 40, Scale: 2}).Fields()[0].ReadError, "DECIMAL(40,2)")
}

func TestRowGroupStatsEncloseTheRows(t *testing.T) {
	for seed, columnType := range slices.Concat(batchtest.Primitives, batchtest.Primitives, batchtest.Primitives) {
		schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "a", Type: columnType, Required: true})
		b := batchtest.NewGenerator(seed).GenerateBatch(schema, 5)
		file, _ := writeFile(t, schema, Options{}, b)
		r := must.Get(openBytes(file))
		stats := r.GetRowGroupStats(0, r.Fields()[0])
		if _, isDecimal := columnType.(iceberg.DecimalType); stats.Lower == nil && !isDecimal {
			continue
		}
		lower, upper := must.Get(batch.DecodeBound(columnType, stats.Lower)), must.Get(batch.DecodeBound(columnType, stats.Upper))
		for row := range b.Len {
			value := b.Columns[0].Value(row)
			assert.True(t, batch.Compare(lower, value) <= 0 && batch.Compare(value, upper) <= 0, "seed %d, type %s", seed, columnType)
		}
	}
}
