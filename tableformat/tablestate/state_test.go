package tablestate_test

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/evolve"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestFilterUsedSpecsNeedsACompleteHistory(t *testing.T) {
	f := tabletest.NewTimeFixture(t, 2, nil, iceberg.PrimitiveTypes.TimestampTz, "day(ts)") // spec 0 has no fields
	f.InsertTimeRows("1,A,2024-03-01")
	f.Alter(evolve.ReplaceField{Old: tabletest.ParseTerm("day(ts)"), New: tabletest.ParseTerm("month(ts)")})
	must.Get(rewrite.Compact(t.Context(), f.Table, nil))
	f.InsertTimeRows("2,A,2024-03-01")
	require.Equal(t, []int{1}, f.Refresh().FilterUsedSpecs(t.Context(), f.GetCurrentSnapshot(), []int{0, 1}))
	must.Get(maintenance.ExpireSnapshots(t.Context(), f.Table, 0, 1))
	require.Equal(t, []int{0, 1}, f.Refresh().FilterUsedSpecs(t.Context(), f.GetCurrentSnapshot(), []int{0, 1}))
}
