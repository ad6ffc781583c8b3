package extsort

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/partition"
	"icefs/test/must"
)

// compareAsSpark is the reference for the normalized keys.
func compareAsSpark(field Field, a, b batch.Value) int {
	if a.IsNull() != b.IsNull() {
		if a.IsNull() == field.HasNullsLast {
			return 1
		}
		return -1
	}
	normalizeZero := func(v batch.Value) batch.Value {
		if v == batch.Float(math.Copysign(0, -1)) {
			return batch.Float(0)
		}
		return v
	}
	if field.IsDescending {
		a, b = b, a
	}
	return batch.Compare(normalizeZero(a), normalizeZero(b))
}

// sortBatch adds the rows of input in batches of 50, and returns the output.
func sortBatch(t *testing.T, config Config, input *batch.Batch) (*batch.Batch, *Sorter) {
	config.SpillDir = t.TempDir()
	sorter := must.Get(New(config))
	defer sorter.Close()
	for from := 0; from < input.Len; from += 50 {
		part := input.CloneEmpty()
		part.AppendRange(input, from, min(from+50, input.Len))
		require.NoError(t, sorter.AddRows(part))
	}
	output := input.CloneEmpty()
	require.NoError(t, sorter.ReadSorted(t.Context(), func(b *batch.Batch) error {
		output.AppendRange(b, 0, b.Len)
		return nil
	}))
	return output, sorter
}

func sortByReference(config Config, input *batch.Batch) *batch.Batch {
	rows, values := make([]int32, input.Len), make([][]batch.Value, input.Len)
	for _, field := range config.Fields {
		column := input.FindLeaf(config.Schema, field.SourceID)
		for row := range rows {
			rows[row], values[row] = int32(row), append(values[row], must.Get(field.Apply(column.Value(row))))
		}
	}
	slices.SortStableFunc(rows, func(a, b int32) (order int) {
		for i, field := range config.Fields {
			order = cmp.Or(order, compareAsSpark(field, values[a][i], values[b][i]))
		}
		return order
	})
	return input.Take(rows)
}

func listLeaves(fields []iceberg.NestedField) (leaves []iceberg.NestedField) {
	for _, field := range fields {
		if nested, isStruct := field.Type.(*iceberg.StructType); isStruct {
			leaves = append(leaves, listLeaves(nested.FieldList)...)
		} else if layout := batch.GetLayout(field.Type); layout > batch.LayoutNone && layout <= batch.LayoutBytes {
			leaves = append(leaves, field)
		}
	}
	return leaves
}

func TestRandomOrdersEqualAStableReferenceSort(t *testing.T) {
	spilledCount := 0
	for seed := range 100 {
		generator := batchtest.NewGenerator(seed)
		config := Config{Schema: generator.GenerateSchema(1), MemoryBytes: batchtest.Pick(generator, 16<<10, 64<<10, MaxMemoryBytes)}
		leaves := listLeaves(config.Schema.Fields())
		for range min(len(leaves), 1+generator.IntN(3)) {
			leaf := batchtest.Pick(generator, leaves...)
			transform := batchtest.Pick[iceberg.Transform](generator, iceberg.IdentityTransform{}, iceberg.IdentityTransform{},
				iceberg.BucketTransform{NumBuckets: 3}, iceberg.TruncateTransform{Width: 2}, iceberg.YearTransform{})
			if !transform.CanTransform(leaf.Type) {
				transform = iceberg.IdentityTransform{}
			}
			field := partition.Field{SourceID: leaf.ID, Source: leaf.Type, Transform: transform}
			config.Fields = append(config.Fields, Field{field, generator.IntN(2) == 0, generator.IntN(2) == 0})
		}
		if len(config.Fields) == 0 {
			continue
		}
		input := generator.GenerateBatch(config.Schema, generator.IntN(500))
		output, sorter := sortBatch(t, config, input)
		require.Equal(t, batchtest.FormatRows(sortByReference(config, input)), batchtest.FormatRows(output), "seed %d", seed)
		spilledCount += min(len(sorter.runs), 1)
	}
	require.Greater(t, spilledCount, 15)
}

// newSingleKeyInput returns rows of a key and their input position.
func newSingleKeyInput(keyType iceberg.Type, keys []batch.Value) (Config, *batch.Batch) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "key", Type: keyType},
		iceberg.NestedField{ID: 2, Name: "position", Type: iceberg.Int64Type{}})
	input := batch.New(schema)
	for i, key := range keys {
		input.Columns[0].AppendValue(key)
		input.Columns[1].AppendValue(batch.Int(int64(i)))
		input.Len++
	}
	field := Field{Field: partition.Field{SourceID: 1, Source: keyType, Transform: iceberg.IdentityTransform{}}}
	return Config{Schema: schema, Fields: []Field{field}, MemoryBytes: MaxMemoryBytes}, input
}

func TestSpecialFloatsAreOrderedAsInSpark(t *testing.T) {
	config, input := newSingleKeyInput(iceberg.Float64Type{}, slices.Repeat([]batch.Value{batch.Float(0)}, 7))
	negativeNaN := math.Copysign(math.NaN(), -1)
	input.Columns[0].Float64 = []float64{math.NaN(), 0, negativeNaN, math.Inf(1), math.Copysign(0, -1), math.Inf(-1), -1}
	output, _ := sortBatch(t, config, input)
	require.Equal(t, []int64{5, 6, 1, 4, 3, 0, 2}, output.Columns[1].Int64)
}

func TestMergesKeepEqualKeysInOrderAndBoundTheirBlocks(t *testing.T) {
	generator := batchtest.NewGenerator(1)
	keys := make([]batch.Value, 30_000)
	for i := range keys {
		keys[i] = batch.Bytes("a common prefix" + batchtest.Pick(generator, "", "\x00", "\x00\x00", "\x01", "\x01\x00", "\x02", "é", "\xff"))
		if i%500 == 0 {
			keys[i] = batch.Bytes(strings.Repeat("z", 1000))
		}
	}
	for _, isDescending := range []bool{false, true} {
		config, input := newSingleKeyInput(iceberg.BinaryType{}, keys)
		config.MemoryBytes, config.Fields[0].IsDescending = 512<<10, isDescending
		output, sorter := sortBatch(t, config, input)
		require.Equal(t, sortByReference(config, input).Columns[1].Int64, output.Columns[1].Int64)
		require.Greater(t, len(sorter.runs), 4)
		for _, r := range sorter.runs {
			require.Less(t, r.maxBlockBytes, 2100, "a block has one large row, or at most twice the usual size")
		}
	}
}

func TestCancellationEndsAMerge(t *testing.T) {
	config, input := newSingleKeyInput(iceberg.Int64Type{}, slices.Repeat([]batch.Value{batch.Int(1)}, 1000))
	config.MemoryBytes, config.SpillDir = 1<<10, t.TempDir()
	sorter := must.Get(New(config))
	defer sorter.Close()
	require.NoError(t, sorter.AddRows(input))
	require.NoError(t, sorter.AddRows(input))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.ErrorIs(t, sorter.ReadSorted(ctx, func(*batch.Batch) error { cancel(); return nil }), context.Canceled)
}
