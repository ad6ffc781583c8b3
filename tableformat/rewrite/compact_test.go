package rewrite_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func assertFileCount(f *tabletest.Fixture, expected int) {
	f.Helper()
	if actual := len(f.ListTasks()); actual != expected {
		f.Errorf("the table has %d data files, expected %d", actual, expected)
	}
}

func TestCompactMergesSmallFilesAndSkipsTheRest(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,A,us 2,B,us 3,C,us")
		f.InsertRows("4,A,eu 5,B,eu")
		if result := f.Compact("kind=A"); result.RemovedFileCount != 2 || result.AddedFileCount != 1 {
			t.Errorf("compacting one partition gave %+v", result)
		}
		var reported atomic.Int64
		ctx := progress.WithListener(t.Context(), func(done, total int64, _ string) { reported.Store(100 * done / total) })
		if result := must.Get(rewrite.Compact(ctx, f.Table, nil)); result.RemovedFileCount != 2 || reported.Load() != 100 {
			t.Errorf("compacting the rest gave %+v, and reached %d%%", result, reported.Load())
		}
		if result := f.Compact(""); result != (commit.Result{}) {
			t.Errorf("a compact table gave %+v", result)
		}
		f.AssertRows("1,A,us 2,B,us 3,C,us 4,A,eu 5,B,eu")
		assertFileCount(f, 3)
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestCompactSkipsFilesNearTargetSize(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{"write.target-file-size-bytes": "100"})
	f.InsertRows("1,A,us")
	f.InsertRows("2,A,us")
	if result := f.Compact(""); result != (commit.Result{}) {
		t.Errorf("full files were rewritten: %+v", result)
	}
}

func TestCompactMovesRowsIntoTheCurrentSpecInOnePass(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil)
		f.InsertRows("1,A,us 2,B,us")
		f.AddPartitionField("kind")
		f.InsertRows("3,A,eu 4,Z,eu")
		unchangedPath := f.FindTaskWithID(4).File.Path
		f.Compact("")
		f.AssertRows("1,A,us 2,B,us 3,A,eu 4,Z,eu")
		assertFileCount(f, 3)
		if f.FindTaskWithID(4).File.Path != unchangedPath || f.FindTaskWithID(2).File.SpecID != 1 || f.Compact("") != (commit.Result{}) {
			t.Error("expected exactly the old file and the file of its partition rewritten, once")
		}
	})
}

func TestCompactAppliesDeletesAndKeepsRowLineage(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,A,us 2,A,us 3,B,us 4,B,us 5,C,us")
		f.InsertRows("6,A,eu")
		f.DeleteByPosition(f.FindTaskWithID(1).File, 0)
		f.DeleteByID(f.FindTaskWithID(3).File, 4)
		f.DeleteByPosition(f.FindTaskWithID(5).File, 0)
		lineage := f.ReadLineage()
		f.Compact("")
		f.AssertRows("2,A,us 3,B,us 6,A,eu")
		if left := f.ListLiveFiles(); len(left) != 2 {
			t.Errorf("%d data and delete files are left, expected 2", len(left))
		}
		if actual := f.ReadLineage(); format == 3 && actual != lineage {
			t.Errorf("the lineage is %q, and was %q", actual, lineage)
		}
	})
}

func TestCompactRetryRewritesOnlyChangedGroups(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,A,us 2,A,us 3,B,us 4,C,us")
		f.InsertRows("5,A,eu 6,B,eu 7,C,eu")
		otherClient := f.OpenOtherClient()
		var hasInterfered atomic.Bool
		var writtenToC atomic.Int32
		f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
			if call.Method == "Create" && strings.Contains(call.Locations[0], "kind=C") {
				writtenToC.Add(1)
			}
			if call.Method == "Publish" && !hasInterfered.Swap(true) {
				otherClient.DeleteByPosition(otherClient.FindTaskWithID(1).File, 0)
				must.Get(rewrite.DeleteRows(t.Context(), otherClient.Table, otherClient.ParseFilter("kind=B"), commit.SnapshotOptions{}))
				otherClient.InsertRows("8,C,us")
			}
			return proceed()
		})
		f.Compact("")
		f.AssertRows("2,A,us 4,C,us 5,A,eu 7,C,eu 8,C,us")
		assertFileCount(f, 3)
		f.AssertNoOrphanOrMissingFiles()
		if writtenToC.Load() != 1 {
			t.Errorf("the unchanged partition was written %d times", writtenToC.Load())
		}
	})
}

func TestFailedCompactLeavesNoFile(t *testing.T) {
	for _, failingLocation := range []string{"kind=B", "-m0.avro", ".metadata.json"} {
		f := tabletest.NewFixture(t, 2, nil, "kind")
		f.InsertRows("1,A,us 2,B,us")
		f.InsertRows("3,A,eu 4,B,eu")
		f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
			if (call.Method == "Create" || call.Method == "Publish") && strings.Contains(call.Locations[0], failingLocation) {
				return errors.New("injected storage failure")
			}
			return proceed()
		})
		if _, err := rewrite.Compact(t.Context(), f.Table, nil); err == nil {
			t.Errorf("compact succeeded without %s", failingLocation)
		}
		assertFileCount(f, 4)
		f.AssertNoOrphanOrMissingFiles()
	}
}

// rewriteAllFiles copies the whole table, and returns the function that commits the copy.
func rewriteAllFiles(f *tabletest.Fixture) func() (commit.Result, error) {
	return must.Get(rewrite.RewriteTasks(f.Context(), f.Table, f.ListTasks()))
}

func TestRewriteNeverRestoresOrLosesRowsAfterConcurrentCommit(t *testing.T) {
	for name, c := range map[string]struct {
		commitConcurrently func(*tabletest.Fixture, *datafile.File)
		expectedKind       errkind.Kind
		rows               string
	}{
		"an append":          {func(f *tabletest.Fixture, _ *datafile.File) { f.InsertRows("4,A,us") }, "", "1,A,us 2,A,us 4,A,us"},
		"a position delete":  {func(f *tabletest.Fixture, file *datafile.File) { f.DeleteByPosition(file, 0) }, errkind.Conflict, "2,A,us"},
		"an equality delete": {func(f *tabletest.Fixture, file *datafile.File) { f.DeleteByID(file, 2) }, errkind.Conflict, "1,A,us"},
		"an overwrite":       {func(f *tabletest.Fixture, _ *datafile.File) { f.Overwrite("4,A,us", "kind") }, errkind.Conflict, "4,A,us"},
		"a rollback": {func(f *tabletest.Fixture, _ *datafile.File) {
			require.NoError(f, f.Table.Rollback(f.Context(), "whole"))
		},
			errkind.Conflict, "1,A,us 2,A,us 3,A,us"},
	} {
		t.Run(name, func(t *testing.T) {
			tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
				f := tabletest.NewFixture(t, format, nil, "kind")
				f.InsertRows("1,A,us 2,A,us 3,A,us")
				require.NoError(f, tabletest.CreateTag(t.Context(), f.Table, "whole"))
				file := f.FindTaskWithID(1).File
				f.DeleteByID(file, 3)
				commitRewrite := rewriteAllFiles(f)
				f.RunBeforePublish(func() { c.commitConcurrently(f.OpenOtherClient(), file) })
				if _, err := commitRewrite(); errkind.GetKind(err) != c.expectedKind || (err == nil) != (c.expectedKind == "") {
					t.Errorf("unexpected result: %v", err)
				}
				f.AssertRows(c.rows)
			})
		})
	}
}
