package batch_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
)

func TestSelectorEqualsTakeAtEveryDensity(t *testing.T) {
	for seed := range 20 {
		generator := batchtest.NewGenerator(seed)
		b := generator.GenerateBatch(generator.GenerateSchema(2), 100)
		var selector batch.Selector
		for _, omittedPercent := range []int{3, 50, 0, 100, 1} {
			var rows []int32
			for row := range int32(b.Len) {
				if generator.IntN(100) >= omittedPercent {
					rows = append(rows, row)
				}
			}
			require.Equal(t, batchtest.FormatRows(b.Take(rows)), batchtest.FormatRows(selector.SelectRows(b, rows)))
		}
	}
}
