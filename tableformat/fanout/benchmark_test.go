package fanout

import (
	"fmt"
	"os"
	"testing"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/test/must"
)

func BenchmarkWrite(b *testing.B) {
	var columns []iceberg.NestedField
	for i, typ := range []iceberg.Type{iceberg.Int64Type{}, iceberg.Int32Type{}, iceberg.Float64Type{}, iceberg.DateType{}, iceberg.StringType{}} {
		columns = append(columns, iceberg.NestedField{ID: i + 1, Name: fmt.Sprint("c", i), Type: typ, Required: true})
	}
	for _, c := range []struct{ batches, rows, partitions int }{{1, 100, 1}, {100, 10_000, 1}, {100, 10_000, 64}, {100, 10_000, 5000}} {
		b.Run(fmt.Sprintf("rows=%d/partitions=%d", c.batches*c.rows, c.partitions), func(b *testing.B) {
			f := newFixture(b, 0, nil, columns...)
			var batches []*batch.Batch
			for range c.batches {
				batches = append(batches, f.generateBatch(c.rows, func(int) int { return f.IntN(c.partitions) }))
			}
			b.ReportAllocs()
			for b.Loop() {
				for _, file := range must.Get(writeAll(must.Get(New(b.Context(), f.Config)), batches)) {
					must.Do(os.Remove(file.Path))
				}
			}
		})
	}
}
