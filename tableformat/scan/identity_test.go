package scan

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
)

func TestFileIsServedAsStoredExactlyWhenItHasItsPartitionValue(t *testing.T) {
	longText := strings.Repeat("x", 200)
	decimals := []batch.Value{{}, batch.Decimal(0, 0), batch.Decimal(0, 1), batch.Decimal(-1, math.MaxUint64)}
	for typeName, values := range map[string][]batch.Value{
		"string":         {{}, batch.Bytes(""), batch.Bytes("a"), batch.Bytes(longText + "a"), batch.Bytes(longText + "b")},
		"double":         {{}, batch.Float(0), batch.Float(math.Copysign(0, -1)), batch.Float(math.NaN())},
		"boolean":        {{}, batch.Int(0), batch.Int(1)},
		"timestamp":      {{}, batch.Int(0), batch.Int(-1)},
		"decimal(9, 2)":  decimals,
		"decimal(30, 2)": decimals,
	} {
		t.Run(typeName, func(t *testing.T) {
			schema := parseSchema(t, "0:k:"+typeName)
			f := newFixture(t, []*iceberg.Schema{schema}, nil, newIdentityField(schema, 0))
			rapid.Check(t, func(r *rapid.T) {
				partitionValue := rapid.SampledFrom(values).Draw(r, "partition value")
				value := rapid.OneOf(rapid.Just(partitionValue), rapid.SampledFrom(values))
				storedValues := rapid.SliceOfN(value, 1, 4).Draw(r, "stored values")
				var groups []*batch.Batch
				for pair := range slices.Chunk(storedValues, 2) {
					group := batch.New(schema)
					for _, v := range pair {
						group.Columns[0].AppendValue(v)
					}
					group.Len, groups = len(pair), append(groups, group)
				}
				file := f.writeGroups(schema, groups...)
				file.SpecID, file.Partition = 1, []batch.Value{partitionValue}
				selection := newSelection(file, schema)

				expected := slices.Repeat([]batch.Value{partitionValue}, len(storedValues))
				require.Equal(r, expected, f.readFirstColumn(file, schema))
				require.Equal(r, expected, f.readFirstColumn(f.storeFile(f.readBytes(selection), file.RowCount), schema))
				p, err := f.getPlan(f.Context(), selection)
				require.NoError(r, err)
				require.Equal(r, slices.Equal(storedValues, expected), p.mode == modeStored)
			})
		})
	}
}

func (f *fixture) readFirstColumn(file *datafile.File, schema *iceberg.Schema) (values []batch.Value) {
	require.NoError(f, f.ScanRows(f.Context(), newSelection(file, schema), func(b *batch.Batch) error {
		for row := range b.Len {
			values = append(values, b.Columns[0].Value(row))
		}
		return nil
	}))
	return values
}
