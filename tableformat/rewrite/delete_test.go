package rewrite_test

import (
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/scan"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestDeleteAppliesDeleteFilesAndRemovesDanglingOnes(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,A,us 2,A,eu 3,A,eu 4,A,eu")
		f.InsertRows("4,A,ap 5,A,ap")
		first := f.FindTaskWithID(1).File
		f.DeleteByPosition(first, 1)
		f.DeleteByID(first, 4)
		must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("region=us"), commit.SnapshotOptions{}))
		f.AssertRows("3,A,eu 5,A,ap")
		if format == 3 {
			f.AssertSummary(table.OpOverwrite, map[string]string{"removed-dvs": "1", "total-delete-files": "1", "total-position-deletes": "0"})
		}
		must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("region=ap"), commit.SnapshotOptions{}))
		f.AssertRows("3,A,eu")
		f.AssertSummary(table.OpDelete, map[string]string{"removed-equality-delete-files": "1", "total-delete-files": "0"})
		if live := f.ListLiveFiles(); len(live) != 1 {
			t.Errorf("%d files are live", len(live))
		}
	})
}

func TestEverySelectionOfOneFileCanBeDeletedSequentially(t *testing.T) {
	for _, partitionBy := range [][]string{nil, {"kind"}, {"region"}} {
		f := tabletest.NewFixture(t, 3, nil)
		f.InsertRows("1,A,us 2,B,us 3,C,eu 4,B,eu")
		f.InsertRows("5,B,us")
		for _, column := range partitionBy {
			f.Alter(evolve.AddField{Term: tabletest.NewIdentityTerm(column)})
		}
		listed := f.FindTaskWithID(1)
		remove := func(path string) error {
			_, err := rewrite.DeleteSelection(t.Context(), f.Table, scan.Selection{Task: listed, Filter: f.ParseFilter(path)})
			return err
		}
		require.NoError(f, remove("kind=A"))
		f.AssertErrorKind(remove("kind=A"), errkind.NotFound)
		require.NoError(f, remove("kind=B"))
		f.AssertRows("3,C,eu 5,B,us")
		require.NoError(f, remove("kind=C"))
		f.AssertRows("5,B,us")
		f.AssertNoOrphanOrMissingFiles()
	}
}

func TestDeleteSelectionConflictsIfAnotherWriterReplacedFile(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us 2,B,us")
	listed := f.FindTaskWithID(1)
	must.Get(rewrite.DeleteRows(t.Context(), f.OpenOtherClient().Table, f.ParseFilter("kind=B"), commit.SnapshotOptions{}))
	_, err := rewrite.DeleteSelection(t.Context(), f.Table, scan.Selection{Task: listed})
	f.AssertErrorKind(err, errkind.Conflict)
}

func TestDeleteByFilterCountsFilesWithoutRetainingThem(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	for range 3 {
		f.InsertRows("1,A,us 2,B,us 3,C,eu")
	}
	for path, expected := range map[string]int64{"": 9, "kind=A": 3, "region=us": 6} {
		c := must.Get(rewrite.PlanDelete(t.Context(), f.Table, f.ParseFilter(path)))
		if retainedCount := int64(len(c.ListRemovedSamples())); c.CountRemovedFiles().DataFiles != expected || retainedCount != expected/3 {
			t.Errorf("%q: counted %+v and retained %d files", path, c.CountRemovedFiles(), retainedCount)
		}
	}
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("region=us"), commit.SnapshotOptions{}))
	f.AssertSummary(table.OpDelete, map[string]string{"deleted-data-files": "6", "total-records": "3", "changed-partition-count": "2"})
	f.AssertRows("3,C,eu 3,C,eu 3,C,eu")
}

func TestRevertOfAppendKeepsOtherCommits(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,A,us")
		insert := f.InsertRows("2,A,us 3,B,us")
		f.OpenOtherClient().InsertRows("4,B,us")
		require.NoError(t, rewrite.RevertCommit(f.Context(), f.Table, insert, commit.SnapshotOptions{}))
		f.AssertRows("1,A,us 4,B,us")
		f.AssertErrorKind(rewrite.RevertCommit(f.Context(), f.Table, insert, commit.SnapshotOptions{}), errkind.Conflict)
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestRowsThatHaveMovedAreNotReverted(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us")
	insert := f.InsertRows("2,A,us 3,B,us")
	must.Get(rewrite.Compact(f.Context(), f.OpenOtherClient().Table, nil))
	f.AssertErrorKind(rewrite.RevertCommit(f.Context(), f.Table, insert, commit.SnapshotOptions{}), errkind.Conflict)
	f.AssertRows("1,A,us 2,A,us 3,B,us")
}

func TestAnOverwriteIsRevertedOnlyWhileItIsTheNewestCommit(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us 2,B,us")
	require.NoError(t, rewrite.RevertCommit(f.Context(), f.Table, f.Overwrite("3,A,us", "kind"), commit.SnapshotOptions{}))
	f.AssertRows("1,A,us 2,B,us")

	overwrite := f.Overwrite("4,A,us", "kind")
	f.OpenOtherClient().InsertRows("5,B,us")
	f.AssertErrorKind(rewrite.RevertCommit(f.Context(), f.Table, overwrite, commit.SnapshotOptions{}), errkind.Conflict)
	f.AssertRows("2,B,us 4,A,us 5,B,us")
}
