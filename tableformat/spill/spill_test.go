package spill

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/test/must"
)

func TestBatchesRoundTripAndLeaveNoName(t *testing.T) {
	file := File{Dir: filepath.Join(t.TempDir(), "missing")}
	defer file.Close()
	var buffer Buffer
	for seed := range 50 {
		generator := batchtest.NewGenerator(seed)
		schema := generator.GenerateSchema(2)
		first, second := generator.GenerateBatch(schema, seed), generator.GenerateBatch(schema, 7)
		read := batch.New(schema)
		for _, spilled := range []Batch{must.Get(file.WriteBatch(first, &buffer)), must.Get(file.WriteBatch(second, &buffer))} {
			require.NoError(t, file.ReadBatch(read, spilled, &buffer))
		}
		require.Equal(t, append(batchtest.FormatRows(first), batchtest.FormatRows(second)...), batchtest.FormatRows(read))
	}
	require.Empty(t, must.Get(os.ReadDir(file.Dir)))
}
