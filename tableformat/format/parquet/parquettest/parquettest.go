// Package parquettest makes Parquet files for tests.
package parquettest

import (
	"bytes"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
	"icefs/test/must"
)

// EncodeFile returns a file with a row group for each batch that has rows.
func EncodeFile(schema *iceberg.Schema, o parquet.Options, groups ...*batch.Batch) ([]byte, parquet.FileSummary) {
	var file bytes.Buffer
	var group parquet.RowGroup
	encoder := must.Get(parquet.NewEncoder(schema, o))
	w := encoder.NewWriter(&file)
	for _, b := range groups {
		if b.Len > 0 {
			must.Do(encoder.EncodeColumns(&group, b.Len, func(i int) *batch.Vector { return b.Columns[i] }))
			must.Do(w.Append(&group))
		}
	}
	result := must.Get(w.Close())
	return file.Bytes(), result
}
