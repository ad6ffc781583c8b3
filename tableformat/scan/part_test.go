package scan

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/partition"
	"icefs/test/must"
)

func selectSplit(whole Selection, keyID, key int) Selection {
	whole.Filter = partition.Filter{{Field: newIdentityField(whole.Schema, keyID), Value: batch.Int(int64(key))}}
	return whole
}

func TestSmallPartsOfManyWindowsBecomeOneRowGroup(t *testing.T) {
	const groupCount, groupRows, smallPieceCount = 3, 45_000, 400
	schema := parseSchema(t, "1:id:long", "2:key:int", "3:filler:string")
	// Key 0 is large in the second row group only, so its parts are packed, encoded and packed.
	getKey := func(id int) int {
		if id/groupRows == 1 && id%2 == 0 {
			return 0
		}
		return id % smallPieceCount
	}
	var groups []*batch.Batch
	for id := 0; len(groups) < groupCount; {
		b := batch.New(schema)
		for ; b.Len < groupRows; b.Len, id = b.Len+1, id+1 {
			b.Columns[0].AppendValue(batch.Int(int64(id)))
			b.Columns[1].AppendValue(batch.Int(int64(getKey(id))))
			b.Columns[2].AppendValue(batch.Bytes(fmt.Sprint(id, strings.Repeat("x", 1000))))
		}
		groups = append(groups, b)
	}
	f := newFixture(t, []*iceberg.Schema{schema}, nil, newIdentityField(schema, 2))
	whole := newSelection(f.writeGroups(schema, groups...), schema)
	for key, expectedGroupCount := range []int{3, 1} {
		data := f.readBytes(selectSplit(whole, 2, key))
		src := must.Get(f.openSource(t.Context(), f.storeFile(data, 0)))
		defer src.close()
		require.Equal(t, expectedGroupCount, src.parquet.RowGroupCount())
		expected := []string{"id"}
		for id := range groupCount * groupRows {
			if getKey(id) == key {
				expected = append(expected, fmt.Sprint(id))
			}
		}
		require.Equal(t, expected, strings.Fields(f.readCSV(newSelection(src.file, parseSchema(t, "1:id:long")))))
		alone := newFixture(t, []*iceberg.Schema{schema}, nil)
		require.True(t, bytes.Equal(data, alone.readBytes(selectSplit(whole, 2, key))), "key %d has other bytes without its siblings", key)
	}
}

func TestSplitsOfAnySchemaHaveTheirRowsAndAreRebuiltIdentically(t *testing.T) {
	const keyID, pieceCount, rowCount = 999, 7, 100
	for seed := range 10 {
		random := batchtest.NewGenerator(seed)
		keyField := iceberg.NestedField{ID: keyID, Name: "key", Type: iceberg.Int32Type{}}
		schema := iceberg.NewSchema(0, append([]iceberg.NestedField{keyField}, random.GenerateSchema(2).Fields()...)...)
		expected := make([][]string, pieceCount)
		var groups []*batch.Batch
		for range 3 {
			b := random.GenerateBatch(schema, rowCount)
			b.Columns[0].Reset()
			for range rowCount {
				b.Columns[0].AppendValue(batch.Int(int64(random.IntN(pieceCount))))
			}
			for i, row := range batchtest.FormatRows(b) {
				key := b.Columns[0].Int32[i]
				expected[key] = append(expected[key], row)
			}
			groups = append(groups, b)
		}
		f := newFixture(t, []*iceberg.Schema{schema}, nil, newIdentityField(schema, keyID))
		whole := newSelection(f.writeGroups(schema, groups...), schema)
		for key := range pieceCount {
			split := selectSplit(whole, keyID, key)
			data := f.readBytes(split)
			var actual []string
			require.NoError(t, f.ScanRows(t.Context(), newSelection(f.storeFile(data, int64(len(expected[key]))), schema), func(b *batch.Batch) error {
				actual = append(actual, batchtest.FormatRows(b)...)
				return nil
			}))
			require.Equal(t, expected[key], actual, "seed %d", seed)

			f.cache.Remove(f.getFileCacheKey(split))
			openCount := f.disk.opens.Load()
			require.Equal(t, data, f.readBytes(split), "seed %d", seed)
			require.Equal(t, openCount+1, f.disk.opens.Load(), "the split was not rebuilt")
		}
	}
}
