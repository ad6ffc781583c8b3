package commit_test

import (
	"os"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/commit"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestAppendMakesOneSnapshotWithJavaSummary(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,a:b,us")
		result := must.Get(f.Table.Commit(t.Context(), tableformat.Write{
			Inputs:  slices.Concat(f.StageRows("2,a:b,us 3,B,eu"), f.StageRows("4,B,eu")),
			Summary: map[string]string{"note": "kept"},
		}))
		if expected := (commit.Result{SnapshotID: f.Table.State().Metadata.CurrentSnapshot().SnapshotID, AddedRowCount: 3, AddedFileCount: 3}); result != expected {
			t.Errorf("unexpected result: %+v, expected %+v", result, expected)
		}
		f.AssertSummary(table.OpAppend, map[string]string{
			"added-records": "3", "added-data-files": "3", "total-records": "4", "total-data-files": "4", "total-delete-files": "0",
			"changed-partition-count": "2", "deleted-records": "", "note": "kept",
		})
		f.AssertRows("1,a:b,us 2,a:b,us 3,B,eu 4,B,eu")
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestRowCountsOmitCopiedAndAlreadyDeletedRows(t *testing.T) {
	for name, c := range map[string]struct {
		run            func(*tabletest.Fixture) commit.Result
		added, removed int64
	}{
		"overwrite of a whole file": {func(f *tabletest.Fixture) commit.Result { return f.Overwrite("9,A,us", "kind") }, 1, 3},
		"overwrite of part of one":  {func(f *tabletest.Fixture) commit.Result { return f.Overwrite("9,A,us", "kind", "region") }, 1, 1},
		"overwrite of all": {func(f *tabletest.Fixture) commit.Result {
			return must.Get(f.Table.Commit(f.Context(), tableformat.Write{Inputs: f.StageRows("9,A,us"), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll}}))
		}, 1, 4},
		"delete": {func(f *tabletest.Fixture) commit.Result {
			return must.Get(rewrite.DeleteRows(f.Context(), f.Table, f.ParseFilter("region=eu"), commit.SnapshotOptions{}))
		}, 0, 2},
		"delete of deleted rows": {func(f *tabletest.Fixture) commit.Result {
			return must.Get(rewrite.DeleteRows(f.Context(), f.Table, f.ParseFilter("id=1"), commit.SnapshotOptions{}))
		}, 0, 0},
		"truncate": {func(f *tabletest.Fixture) commit.Result {
			return must.Get(rewrite.DeleteRows(f.Context(), f.Table, nil, commit.SnapshotOptions{}))
		}, 0, 4},
		"compact": {func(f *tabletest.Fixture) commit.Result { return must.Get(rewrite.Compact(f.Context(), f.Table, nil)) }, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
				f := tabletest.NewFixture(t, format, nil, "kind")
				f.RequireNetRows(f.InsertRows("1,A,us 2,A,us 3,A,eu 4,A,eu 5,A,eu 6,B,us 7,B,us"), 7, 0)
				f.DeleteByPosition(f.FindTaskWithID(1).File, 0)
				f.DeleteByID(f.FindTaskWithID(1).File, 1) // deleted twice, counted once
				f.DeleteByID(f.FindTaskWithID(1).File, 3)
				f.DeleteByPosition(f.FindTaskWithID(6).File, 1)
				f.RequireNetRows(c.run(f), c.added, c.removed)
			})
		})
	}
}

func TestRowCountsAreThoseOfTheAttemptThatCommits(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us 2,A,us 3,A,us")
	otherClient := f.OpenOtherClient()
	f.RunBeforePublish(func() { otherClient.DeleteByPosition(otherClient.FindTaskWithID(1).File, 0) })
	f.RequireNetRows(f.Overwrite("9,A,us", "kind"), 1, 2)
}

func TestSummaryHasNetRowKeysOnlyWhereIcebergsCountsDiffer(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us 2,B,us 3,B,eu")
	f.Overwrite("4,A,us", "kind")
	f.AssertSummary(table.OpOverwrite, map[string]string{"icefs.added-rows": "", "icefs.removed-rows": ""})
	f.Overwrite("5,B,us", "kind", "region")
	f.AssertSummary(table.OpOverwrite, map[string]string{"added-records": "2", "deleted-records": "2", "icefs.added-rows": "1", "icefs.removed-rows": "1"})
}

func TestUnreadableDeleteFileDoesNotPreventTruncate(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us 2,A,us")
	f.DeleteByPosition(f.FindTaskWithID(1).File, 0)
	require.NoError(t, os.Remove(f.FindTaskWithID(1).Deletes[0].Path))
	result := must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
	require.True(t, result.IsRemovedRowCountUpperBound)
	require.EqualValues(t, 2, result.RemovedRowCount)
	_, removed := commit.GetNetRowCounts(f.GetCurrentSnapshot().Summary)
	require.Nil(t, removed)
}

func TestNetRowCountsOfOtherEngines(t *testing.T) {
	counts := iceberg.Properties{"added-data-files": "1", "added-records": "5"}
	for operation, expected := range map[table.Operation][2]*int64{
		table.OpAppend:    {new(int64(5)), new(int64(0))},
		table.OpReplace:   {new(int64(0)), new(int64(0))},
		table.OpOverwrite: {},
		table.OpDelete:    {},
	} {
		added, removed := commit.GetNetRowCounts(&table.Summary{Operation: operation, Properties: counts})
		require.Equal(t, expected, [2]*int64{added, removed}, operation)
	}
}
