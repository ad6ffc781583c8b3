package parquet

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/batch"
	"icefs/tableformat/storage"
	"icefs/test/must"
)

func TestLargePagesGiveTheSameRowsFromMemoryAndFromSpillFiles(t *testing.T) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.Int64Type{}, Required: true})
	rows := batch.New(schema)
	for ; rows.Len < 2*maxHeapPageBytes/8+50_000; rows.Len++ {
		rows.Columns[0].AppendValue(batch.Int(int64(rows.Len) * 1_000_003))
	}
	checkIDs := func(r *Reader) {
		var ids []int64
		require.NoError(t, r.ReadRowGroup(t.Context(), 0, r.Fields(), func(b *batch.Batch) error {
			ids = append(ids, b.Columns[0].Int64...)
			return nil
		}))
		require.True(t, slices.Equal(rows.Columns[0].Int64, ids), "the ids differ")
	}
	for _, codec := range []string{"zstd", "snappy", "uncompressed"} {
		file, _ := writeFile(t, schema, Options{Codec: codec, PageBytes: maxHeapPageBytes + 1000}, rows)
		r, spillCount := must.Get(openBytes(file)), 0
		r.CreateSpillFile = func() (*os.File, error) { spillCount++; return storage.CreateUnlinkedTemp(t.TempDir()) }
		assert.Greater(t, r.EstimateReadMemory(0), maxHeapPageBytes)
		checkIDs(r)
		assert.Zero(t, spillCount)

		release := must.Get(budget.LargePages.Reserve(t.Context(), 1<<40))
		checkIDs(r)
		assert.Equal(t, 4, spillCount, "each of the two large pages has an input and an output file")
		r.CreateSpillFile = func() (*os.File, error) { return nil, syscall.ENOSPC }
		_, err := readRows(r, r.Fields())
		release()
		require.ErrorIs(t, err, syscall.ENOSPC)
	}
}
