package maintenance

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/tableformat/metadata"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestExpireDeletesFilesReachableOnlyFromExpiredSnapshots(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,a:b,us 2,B,us")
		require.NoError(f, tabletest.CreateTag(t.Context(), f.Table, "first"))
		tagged, escaped := f.FindTaskWithID(2).File.Path, f.FindTaskWithID(1).File.Path
		f.InsertRows("3,C,us")
		deletedFile, list := f.FindTaskWithID(3).File.Path, f.GetCurrentSnapshot().ManifestList
		must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("kind=B"), commit.SnapshotOptions{}))
		must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("kind=C"), commit.SnapshotOptions{}))
		statistics := addStatistics(f)

		if result := must.Get(ExpireSnapshots(t.Context(), f.Table, time.Hour, 0)); result != (CleanupResult{}) {
			t.Errorf("recent snapshots gave: %v", result)
		}
		expired := expireSnapshots(f, 0)
		if expired.ExpiredSnapshotCount != 2 {
			t.Errorf("unexpected result: %v", expired)
		}
		assertFilesExist(f, true, tagged, escaped, statistics[0], statistics[3])
		assertFilesExist(f, false, deletedFile, list, statistics[1], statistics[2])
		f.AssertRows("1,a:b,us")
		backdateFiles(f)
		if result := must.Get(RemoveOrphans(t.Context(), f.Table, 0)); result != (CleanupResult{Deleted: DeletedFiles{Count: expired.DeletedMetadata.Count}}) {
			t.Errorf("the expiry left orphans other than its %d tombstones: %v", expired.DeletedMetadata.Count, result)
		}
		require.NoError(f, f.Table.Rollback(t.Context(), "first"))
		f.AssertRows("1,a:b,us 2,B,us")
	})
}

func TestExpireAppliesRetentionSettings(t *testing.T) {
	const hour = int64(time.Hour / time.Millisecond)
	f := tabletest.NewFixture(t, 2, nil)
	var ids []int64
	for i := range 6 {
		ids = append(ids, f.InsertRows(fmt.Sprintf("%d,A,us", i)).SnapshotID)
	}
	ref := func(name string, at int, kind table.RefType, refAge, snapshotAge int64, minCount int) table.Update {
		return table.NewSetSnapshotRefUpdate(name, ids[at], kind, refAge, snapshotAge, minCount)
	}
	set := func(key, value string) table.Update {
		return table.NewSetPropertiesUpdate(iceberg.Properties{key: value})
	}
	for _, c := range []struct {
		name          string
		updates       []table.Update
		olderThan     time.Duration
		keep          int
		kept, expired string // snapshots by position, refs by name
	}{
		{name: "defaults", kept: "5"},
		{name: "keep", keep: 3, kept: "345"},
		{name: "recent", olderThan: 3 * time.Hour, kept: "012345"},
		{name: "the table's count", updates: []table.Update{set(table.MinSnapshotsToKeepKey, "2")}, kept: "45"},
		{name: "a tag", updates: []table.Update{ref("t", 2, table.TagRef, 0, 0, 0)}, keep: 2, kept: "245"},
		{name: "an old tag", updates: []table.Update{ref("t", 2, table.TagRef, hour, 0, 0)}, kept: "5", expired: "t"},
		{name: "the table's ref age", updates: []table.Update{set(table.MaxRefAgeMsKey, "1"), ref("a", 1, table.TagRef, 0, 0, 0), ref("b", 2, table.TagRef, 3*hour, 0, 0)}, kept: "25", expired: "a"},
		{name: "a branch's count", updates: []table.Update{ref("b", 2, table.BranchRef, 0, 0, 2)}, kept: "125"},
		{name: "a branch's age", updates: []table.Update{ref("b", 2, table.BranchRef, 0, 3*hour, 0)}, kept: "0125"},
		{name: "recent and rolled back", updates: []table.Update{ref("main", 3, table.BranchRef, 0, hour, 0)}, olderThan: 3 * time.Hour, kept: "345"},
	} {
		m := must.Get(metadata.ApplyUpdates(f.Refresh().Version, nil, c.updates))
		plan, kept := must.Get(planExpiry(m, time.Now().Add(2*time.Hour), c.olderThan, c.keep)), ""
		for i, id := range ids {
			if !slices.ContainsFunc(plan.snapshots, func(s table.Snapshot) bool { return s.SnapshotID == id }) {
				kept += fmt.Sprint(i)
			}
		}
		if kept != c.kept || strings.Join(plan.refNames, "") != c.expired {
			t.Errorf("%s: kept %s and expired the refs %v, expected %s and %q", c.name, kept, plan.refNames, c.kept, c.expired)
		}
	}
	commitUpdates(f, set(table.MinSnapshotsToKeepKey, "ten"))
	_, err := ExpireSnapshots(t.Context(), f.Table, 0, 0)
	f.AssertErrorKind(err, errkind.Invalid)
}

func TestExpireKeepsSnapshotOfConcurrentlyCreatedRef(t *testing.T) {
	for name, kind := range map[string]table.RefType{"tag": table.TagRef, "branch": table.BranchRef, table.MainBranch: table.BranchRef} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, nil)
			first := f.InsertRows("1,A,us").SnapshotID
			must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows("2,A,us"), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll}}))
			otherClient := f.OpenOtherClient()
			f.RunBeforePublish(func() { commitUpdates(otherClient, table.NewSetSnapshotRefUpdate(name, first, kind, 0, 0, 0)) })
			expireSnapshots(f, 0)
			require.NoError(f, f.Table.Rollback(t.Context(), name))
			f.AssertRows("1,A,us")
		})
	}
}

// rebasingCatalog applies a commit to the newest version, as a REST catalog does, after another client's commit.
type rebasingCatalog struct {
	catalog.Catalog
	beforeCommit func()
}

func (rebasingCatalog) Capabilities() catalog.Capabilities {
	return catalog.Capabilities{PurgeScope: catalog.PurgeServerDefined, RebasesCommits: true}
}

func (c rebasingCatalog) Commit(ctx context.Context, name catalog.Name, _ *metadata.Version, requirements []table.Requirement, updates []table.Update) (*metadata.Version, error) {
	c.beforeCommit()
	// Java drops the refs of removed snapshots.
	updates = append([]table.Update{table.NewRemoveSnapshotRefUpdate("late")}, updates...)
	return c.Catalog.Commit(ctx, name, must.Get(c.Load(ctx, name, nil)), requirements, updates)
}

func TestExpireKeepsTheFilesOfATagThatTheCatalogDropped(t *testing.T) {
	for name, c := range map[string]struct {
		properties iceberg.Properties
		expected   string
	}{
		"a long log":  {nil, `tag "late"`},
		"a short log": {iceberg.Properties{table.MetadataPreviousVersionsMaxKey: "1"}, `tag "late"`},
		"deleted versions": {
			iceberg.Properties{table.MetadataPreviousVersionsMaxKey: "1", table.MetadataDeleteAfterCommitEnabledKey: "true"}, "deleted no file",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, c.properties)
			first := f.InsertRows("1,A,us").SnapshotID
			file, otherClient := f.FindTaskWithID(1).File.Path, f.OpenOtherClient()
			must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
			f.Reopen(rebasingCatalog{f.Table.Warehouse().Catalog(), func() {
				commitUpdates(otherClient, table.NewSetPropertiesUpdate(iceberg.Properties{"busy": "yes"}))
				commitUpdates(otherClient, table.NewSetSnapshotRefUpdate("late", first, table.TagRef, 0, 0, 0))
			}}, false)
			if _, err := ExpireSnapshots(t.Context(), f.Table, 0, 0); err == nil || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("unexpected result: %v", err)
			}
			assertFilesExist(f, true, file)
		})
	}
}

func TestExpireOnARebasingCatalogDeletesIfNoRefWasLost(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{table.MetadataPreviousVersionsMaxKey: "1"})
	f.InsertRows("1,A,us")
	file, otherClient := f.FindTaskWithID(1).File.Path, f.OpenOtherClient()
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
	f.Reopen(rebasingCatalog{f.Table.Warehouse().Catalog(), func() { require.NoError(otherClient, tabletest.CreateTag(t.Context(), otherClient.Table, "newest")) }}, false)
	expireSnapshots(f, 0)
	assertFilesExist(f, false, file)
}

func TestExpireKeepsPuffinFileWithLiveDeletionVector(t *testing.T) {
	f := tabletest.NewFixture(t, 3, nil, "kind")
	f.InsertRows("1,A,us 2,A,us 3,B,us 4,B,us")
	first := f.GetCurrentSnapshot().SnapshotID
	f.DeleteByPosition(f.FindTaskWithID(1).File, 0)
	vector := *f.FindTaskWithID(1).Deletes[0]
	require.NoError(f, f.Table.Rollback(t.Context(), fmt.Sprint(first)))
	blob := must.Get(os.ReadFile(vector.Path))
	require.NoError(f, os.WriteFile(vector.Path, append(blob, blob...), 0o666))
	vector.Size *= 2
	for _, task := range f.ListTasks() {
		vector.ReferencedFile, vector.Partition = task.File.Path, task.File.Partition
		f.RegisterFile(vector, vector.Path)
		vector.ContentOffset += int64(len(blob))
	}
	f.Compact("kind=A")
	expireSnapshots(f, 0)
	assertFilesExist(f, true, vector.Path)
	f.Compact("")
	expireSnapshots(f, 0)
	assertFilesExist(f, false, vector.Path)
	f.AssertRows("2,A,us 4,B,us")
}

func TestExpireDeletesNothingOutsideTheTable(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	otherLocation := filepath.Join(f.WarehouseDir, "elsewhere")
	commitUpdates(f, table.NewSetPropertiesUpdate(iceberg.Properties{table.WriteDataPathKey: otherLocation}))
	f.InsertRows("1,A,us")
	own := f.FindTaskWithID(1).File.Path
	var externalFiles []string
	for _, path := range []string{getTablePath(f) + "2/a.parquet", getTablePath(f, "inner/data/b.parquet"), otherLocation + "/other/data/c.parquet"} {
		externalFiles = append(externalFiles, importRows(f, "2,A,us", path, path))
	}
	externalFiles = append(externalFiles, importRows(f, "2,A,us", getTablePath(f, "../d.parquet"), getTablePath(f)+"/../d.parquet"))
	createFile(f, getTablePath(f, "inner/metadata/v1.metadata.json"))
	createFile(f, otherLocation+"/other/metadata/00000-x.metadata.json")
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
	if result := expireSnapshots(f, 0); result.SkippedExternalCount != int64(len(externalFiles)) {
		t.Errorf("unexpected result: %v", result)
	}
	assertFilesExist(f, true, externalFiles...)
	assertFilesExist(f, false, own)
}
