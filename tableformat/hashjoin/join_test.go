package hashjoin

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
)

var keyTypes = []iceberg.Type{iceberg.PrimitiveTypes.Int32, iceberg.PrimitiveTypes.Int64, iceberg.PrimitiveTypes.String}

// newRows returns a row for each key: its parts under keyTypes, and its index. A negative key is null.
func newRows(keys []int) (b *batch.Batch, rows []int32) {
	b = &batch.Batch{Len: len(keys)}
	for _, t := range append(keyTypes[:3:3], iceberg.PrimitiveTypes.Int32) {
		b.Columns = append(b.Columns, batch.NewVector(t))
	}
	for i, key := range keys {
		values := []batch.Value{batch.Int(int64(key % 7)), batch.Int(int64(key / 7 % 11)), batch.Bytes(strings.Repeat("x", key&0xffff/77))}
		if key < 0 {
			values = []batch.Value{batch.Int(0), {}, batch.Bytes("")} // Its stored values are those of key 0.
		}
		for column, value := range append(values, batch.Int(int64(i))) {
			b.Columns[column].AppendValue(value)
		}
		rows = append(rows, int32(i))
	}
	return b, rows
}

func TestJoinAgreesWithMapAtEveryBucketSize(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		buildKeys, probeKeys := random.Perm(2000)[:random.IntN(1500)], make([]int, random.IntN(3000))
		for i := range probeKeys {
			probeKeys[i] = random.IntN(2050) - 50
		}
		build, buildRows := newRows(buildKeys)
		probe, probeRows := newRows(probeKeys)
		join := New(Config{
			KeyCount: len(keyTypes), BuildRowCount: int64(build.Len) >> (seed % 3 * 4), BuildBytes: int64(build.Size()),
			SpillDir: t.TempDir(), BucketBytes: 1 << (10 + seed%10),
		})
		defer join.Close()
		for _, side := range []struct {
			b    *batch.Batch
			rows []int32
			add  func(*batch.Batch, []int32) error
		}{{build, buildRows, join.AddBuildRows}, {probe, probeRows, join.AddProbeRows}} {
			for rows := side.rows; len(rows) > 0; {
				count := min(len(rows), 1+random.IntN(400))
				require.NoError(t, side.add(side.b, rows[:count]))
				rows = rows[count:]
			}
		}

		indexByKey, expected, actual, buildCount := map[int]int32{}, map[int32]int32{}, map[int32]int32{}, 0
		for i, key := range buildKeys {
			indexByKey[key] = int32(i)
		}
		for i, key := range probeKeys {
			if index, exists := indexByKey[key]; exists {
				expected[int32(i)] = index
			}
		}
		require.NoError(t, join.ForEachBucket(t.Context(), func(bucket Bucket) error {
			buildCount += bucket.Build.Len
			return bucket.ForEachMatch(t.Context(), func(probe *batch.Batch, probeRows, buildRows []int32) error {
				for i, row := range probeRows {
					index := probe.Columns[3].Int32[row]
					if _, isRepeated := actual[index]; isRepeated {
						return fmt.Errorf("probe row %d matched twice", index)
					}
					actual[index] = bucket.Build.Columns[3].Int32[buildRows[i]]
				}
				return nil
			})
		}))
		require.Equal(t, len(buildKeys), buildCount, "seed %d", seed)
		require.Equal(t, expected, actual, "seed %d", seed)
	}
}

func TestRepeatedKeyIsFoundAcrossSpills(t *testing.T) {
	join := New(Config{KeyCount: len(keyTypes), BuildBytes: 1000, SpillDir: t.TempDir(), BucketBytes: 100})
	defer join.Close()
	for _, keys := range [][]int{{1, 2, 3, 4, 5, 85}, {6, 7, 8, 9, 10, 11}, {85}} {
		require.NoError(t, join.AddBuildRows(newRows(keys)))
	}
	repeated, isRepeated := errors.AsType[*RepeatedKeyError](join.ForEachBucket(t.Context(), func(Bucket) error { return nil }))
	require.True(t, isRepeated)
	expected, _ := newRows([]int{85})
	require.Equal(t, batchtest.FormatRows(expected), batchtest.FormatRows(repeated.Row))
}
