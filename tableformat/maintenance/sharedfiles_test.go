package maintenance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestFilesOfOtherTableAreNotOrphans(t *testing.T) {
	for name, dataPath := range map[string]func(f *tabletest.Fixture) string{
		"inside":           func(f *tabletest.Fixture) string { return getTablePath(f, "theirs") },
		"same data path":   func(f *tabletest.Fixture) string { return "file://" + getTablePath(f, "data") },
		"former data path": func(f *tabletest.Fixture) string { return getTablePath(f, "theirs") },
		"through a link": func(f *tabletest.Fixture) string {
			link := filepath.Join(f.TempDir(), "link")
			require.NoError(f, os.Symlink(getTablePath(f, "data"), link))
			return link
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, nil)
			f.InsertRows("1,A,us")
			other := createOtherTable(f, iceberg.Properties{table.WriteDataPathKey: dataPath(f)})
			other.InsertRows("2,A,us")
			require.NoError(other, tabletest.CreateTag(t.Context(), other.Table, "old"))
			must.Get(rewrite.DeleteRows(t.Context(), other.Table, nil, commit.SnapshotOptions{}))
			if name == "former data path" {
				commitUpdates(other, table.NewRemovePropertiesUpdate([]string{table.WriteDataPathKey}))
			}
			orphan := createFile(f, getTablePath(f, "data/orphan"))
			backdateFiles(f)
			if result := must.Get(RemoveOrphans(t.Context(), f.Table, 0)); result.Deleted.Count != 1 || result.SkippedSharedCount != 1 {
				t.Errorf("unexpected result: %v", result)
			}
			assertFilesExist(f, false, orphan)
			f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
			f.AssertRows("1,A,us")
			require.NoError(other, other.Table.Rollback(t.Context(), "old"))
			other.AssertRows("2,A,us")

			require.NoError(other, purgeTable(other))
			f.AssertRows("1,A,us")
			require.NoError(f, purgeTable(f))
		})
	}
}

func TestReferenceScanIncludesNamespaceNamedLikePartition(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	w, name := f.Table.Warehouse(), catalog.Name{"env=prod", "u"}
	require.NoError(f, w.Catalog().CreateNamespace(t.Context(), name.Parent()))
	other := *f
	other.Table = must.Get(w.CreateTable(t.Context(), name, tabletest.NewDefinition(2, iceberg.Properties{table.WriteDataPathKey: getTablePath(f, "data")})))
	other.InsertRows("2,A,us")
	backdateFiles(f)
	if result := must.Get(RemoveOrphans(t.Context(), f.Table, 0)); result.SkippedSharedCount != 1 {
		t.Errorf("unexpected result: %v", result)
	}
	f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
	other.AssertRows("2,A,us")
}

func TestManifestsOfOtherTableAreNotOrphans(t *testing.T) {
	f := newSQLFixture(t)
	other := createOtherTable(f, iceberg.Properties{table.WriteMetadataPathKey: getTablePath(f, "theirs")})
	other.InsertRows("2,A,us")
	stored := f.ListStoredFiles()
	backdateFiles(f)
	_, err := RemoveOrphans(t.Context(), f.Table, 0)
	f.AssertErrorKind(err, errkind.NotPermitted)
	assertFilesExist(f, true, stored...)
	// This catalog's purge deletes only the files that the table refers to.
	require.NoError(f, purgeTable(f))
	assertFilesExist(f, true, other.Refresh().Location, other.GetCurrentSnapshot().ManifestList)
}

func TestFileReferencedByTwoTablesIsNotDeleted(t *testing.T) {
	for name, f := range map[string]*tabletest.Fixture{"hadoop": tabletest.NewFixture(t, 2, nil), "sql": newSQLFixture(t)} {
		t.Run(name, func(t *testing.T) {
			shared := t.TempDir()
			f.Alter(evolve.SetProperty{Key: table.WriteDataPathKey, Value: shared})
			other := createOtherTable(f, iceberg.Properties{table.WriteDataPathKey: shared})
			other.InsertRows("2,A,us")
			f.InsertRows("1,A,us")
			ownFile, otherTableFile := f.FindTaskWithID(1).File, other.FindTaskWithID(2).File
			f.RegisterFile(*otherTableFile, otherTableFile.Path)
			f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)

			must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
			if result := expireSnapshots(f, 0); result.SkippedSharedCount != 1 {
				t.Errorf("unexpected result: %v", result)
			}
			assertFilesExist(f, false, ownFile.Path)
			// The newest manifest still records the file, as deleted.
			f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
			assertFilesExist(f, true, otherTableFile.Path)
		})
	}
}

func TestCopyOfTableDoesNotRetainFilesOfOriginal(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	file := f.FindTaskWithID(1).File.Path
	require.NoError(f, os.CopyFS(getTablePath(f, "../backup"), os.DirFS(getTablePath(f))))
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
	expireSnapshots(f, 0)
	assertFilesExist(f, false, file)
	createFile(f, file)
	backdateFiles(f)
	must.Get(RemoveOrphans(t.Context(), f.Table, 0))
	assertFilesExist(f, false, file)
	require.NoError(f, purgeTable(f))
	assertFilesExist(f, true, strings.Replace(file, "/t/", "/backup/", 1))
}

func TestUnreadableTableBlocksOnlyDeletionOfUnreferencedFiles(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
	other := createOtherTable(f, nil)
	require.NoError(f, os.Truncate(other.Refresh().Location, 10))
	if result := expireSnapshots(f, 0); result.Deleted.Count == 0 {
		t.Errorf("unexpected result: %v", result)
	}
	orphan := createFile(f, getTablePath(f, "data/orphan"))
	_, err := RemoveOrphans(t.Context(), f.Table, 0)
	f.AssertErrorKind(err, errkind.NotPermitted)
	f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
	assertFilesExist(f, true, orphan)

	f.Alter(evolve.SetProperty{Key: SkipSharedFileCheckProperty, Value: "true"})
	must.Get(RemoveOrphans(t.Context(), f.Table, 0))
	assertFilesExist(f, false, orphan)
	require.NoError(f, purgeTable(other))
}
