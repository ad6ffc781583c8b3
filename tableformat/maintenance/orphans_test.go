package maintenance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestMaintenanceRecognizesEveryLocationVariantOfFile(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(f, os.Symlink(getTablePath(f), link))
	var files []string
	for i, variant := range []string{"file:" + getTablePath(f), "file://" + getTablePath(f), "file://host" + getTablePath(f), link, getTablePath(f) + "//.", "viewfs://cluster/t", "s3a://b/t"} {
		name := fmt.Sprintf("/data/k=a%%3Ab/%d.parquet", i)
		files = append(files, importRows(f, "1,A,us", getTablePath(f)+name, variant+name))
	}
	files = append(files, importRows(f, "1,A,us", getTablePath(f, "data/a b.parquet"), "file:"+getTablePath(f, "data/a%20b.parquet")))
	// The same files again, by their canonical paths, in snapshots that will expire.
	variantSnapshotID := f.GetCurrentSnapshot().SnapshotID
	for _, path := range files {
		f.RegisterFile(*f.ListTasks()[0].File, path)
	}
	require.NoError(f, f.Table.Rollback(t.Context(), fmt.Sprint(variantSnapshotID)))
	expireSnapshots(f, 0)
	backdateFiles(f)
	must.Get(RemoveOrphans(t.Context(), f.Table, 0))
	assertFilesExist(f, true, files...)
}

func TestRemoveOrphansDeletesOnlyUnreferencedFiles(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{table.MetadataPreviousVersionsMaxKey: "1"}, "kind")
	f.InsertRows("1,a:b,us")
	f.InsertRows("2,B,us")
	f.InsertRows("3,B,us")
	outside := createFile(f, filepath.Join(f.WarehouseDir, "outside", "x"))
	require.NoError(f, errors.Join(os.Symlink(filepath.Dir(outside), getTablePath(f, "data/linked")), os.Symlink(outside, getTablePath(f, "link"))))
	kept := append(f.ListStoredFiles(), createFile(f, getTablePath(f, "metadata/.v4.metadata.json.crc")), createFile(f, getTablePath(f, "_SUCCESS")), createFile(f, getTablePath(f, "._SUCCESS.crc")),
		createFile(f, getTablePath(f, "_temporary/0/x")), createFile(f, getTablePath(f, "data/inner/metadata/v1.metadata.json")), createFile(f, getTablePath(f, "data/inner/data/x")))
	orphans := []string{
		getTablePath(f, "metadata/v1.metadata.json"), getTablePath(f, "metadata/v2.metadata.json"), createFile(f, getTablePath(f, "metadata/.v1.metadata.json.crc")),
		createFile(f, getTablePath(f, "metadata/.ABC.tmp")), createFile(f, getTablePath(f, "metadata/00001-cut.metadata.json")), createFile(f, getTablePath(f, "data/_k=1/x")), f.StageRows("9,B,us")[0].Files[0].Path,
	}
	kept = slices.DeleteFunc(kept, func(path string) bool { return slices.Contains(orphans, path) })
	old := time.Now().AddDate(0, 0, -7)
	for _, path := range slices.Concat(kept, orphans) {
		require.NoError(f, os.Chtimes(path, old, old))
	}
	recentFile, inFlight := createFile(f, getTablePath(f, "data/young.parquet")), f.OpenOtherClient().StageRows("4,C,us")

	if result := must.Get(RemoveOrphans(t.Context(), f.Table, 72*time.Hour)); result.Deleted.Count != int64(len(orphans)) {
		t.Errorf("unexpected result: %v", result)
	}
	assertFilesExist(f, false, orphans...)
	if result := must.Get(RemoveOrphans(t.Context(), f.Table, 0)); result.Deleted.Count != 1 || result.SkippedRecentCount != 1 {
		t.Errorf("with no age: %v", result)
	}
	assertFilesExist(f, false, recentFile)
	assertFilesExist(f, true, kept...)
	must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: inFlight}))
	f.AssertRows("1,a:b,us 2,B,us 3,B,us 4,C,us")
}

func TestRemoveOrphansKeepsFileCommittedDuringListing(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	otherClient := f.OpenOtherClient()
	staged := otherClient.StageRows("1,A,us")
	backdateFiles(f)
	f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
		if call.Method == "List" && call.Locations[0] == getTablePath(f, "data") {
			must.Get(otherClient.Table.Commit(t.Context(), tableformat.Write{Inputs: staged}))
		}
		return proceed()
	})
	must.Get(RemoveOrphans(t.Context(), f.Table, 0))
	f.AssertRows("1,A,us")
}

func TestMaintenanceDeletesNothingIfPreconditionFails(t *testing.T) {
	for name, breakPrecondition := range map[string]func(f *tabletest.Fixture){
		"gc.enabled": func(f *tabletest.Fixture) {
			commitUpdates(f, table.NewSetPropertiesUpdate(iceberg.Properties{"gc.enabled": "no"}))
		},
		"read-only": func(f *tabletest.Fixture) { f.Reopen(f.Table.Warehouse().Catalog(), true) },
		"unreadable manifest list": func(f *tabletest.Fixture) {
			require.NoError(f, os.Truncate(f.GetCurrentSnapshot().ManifestList, 10))
			f.Cache = tabletest.NewFixture(f.TB, 2, nil).Cache // an empty one
			f.Table = f.OpenOtherClient().Table
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, nil)
			f.InsertRows("1,A,us")
			must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows("2,A,us"), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll}}))
			createFile(f, getTablePath(f, "data/orphan"))
			breakPrecondition(f)
			stored := f.ListStoredFiles()
			_, expireErr := ExpireSnapshots(t.Context(), f.Table, 0, 0)
			if _, err := RemoveOrphans(t.Context(), f.Table, 0); err == nil || expireErr == nil {
				t.Errorf("expire gave %v, and remove orphans %v", expireErr, err)
			}
			assertFilesExist(f, true, stored...)
		})
	}
}

func TestRemoveOrphansRejectsLocationSharedByTwoTables(t *testing.T) {
	f, other := tabletest.NewFixture(t, 2, nil), tabletest.NewFixture(t, 2, nil)
	require.NoError(f, os.Rename(other.Refresh().Location, getTablePath(f, "metadata", "00000-other.metadata.json")))
	otherTableFile := createFile(f, getTablePath(f, "data/theirs.parquet"))
	_, err := RemoveOrphans(t.Context(), f.Table, 0)
	f.AssertErrorKind(err, errkind.NotPermitted)
	assertFilesExist(f, true, otherTableFile)
}
