package tablestate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tablestate"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestManyPartitionFiltersAreReducedToTheirCommonTerms(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	var filters []partition.Filter
	for i := range 100 {
		filters = append(filters, f.ParseFilter(fmt.Sprintf("id=%d/kind=A", i)))
	}
	require.Equal(t, tablestate.PartitionFilters(filters[:2]), tablestate.NewPartitionFilters(filters[:2]))
	require.Equal(t, tablestate.PartitionFilters{f.ParseFilter("kind=A")}, tablestate.NewPartitionFilters(filters))
}

func TestForEachTaskVisitsFileOnceWithOverlappingFilters(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us 2,B,eu")
	var visited []string
	filters := tablestate.PartitionFilters{f.ParseFilter("kind=A"), f.ParseFilter("region=us")}
	require.NoError(t, f.Refresh().ForEachTask(t.Context(), filters, func(task datafile.Task) error {
		visited = append(visited, task.File.Path)
		return nil
	}))
	require.Equal(t, []string{f.FindTaskWithID(1).File.Path}, visited)
}

func TestFindLiveTasksOmitsRemovedFilesAndHasCurrentDeletes(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us 2,A,us 3,B,us 4,C,us")
	kept, removed := f.FindTaskWithID(1).File, f.FindTaskWithID(3).File
	f.DeleteByPosition(kept, 0)
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("kind=B"), commit.SnapshotOptions{}))
	live := must.Get(f.Refresh().FindLiveTasks(t.Context(), []*datafile.File{kept, removed}))
	require.Len(t, live, 1)
	require.Len(t, live[tablestate.GetFileID(kept)].Deletes, 1)
}
