package maintenance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/metadata"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

var minimalLogProperties = iceberg.Properties{metadata.MaxLogBytesProperty: "1"}

// Between a committer's check and its publication, or before a reader's refresh, any number of versions may be created and deleted.
func TestPausedCommitterAndStaleReaderSurviveDeletedVersions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	slow := tabletest.NewFixture(t, 2, minimalLogProperties)
	fast := slow.OpenOtherClient()
	var rows []string
	newRow := func() string {
		rows = append(rows, fmt.Sprintf("%d,A,us", len(rows)))
		return rows[len(rows)-1]
	}
	for range 8 {
		stale, releasesNumbers := slow.OpenOtherClient(), random.IntN(2) == 0
		slow.RunBeforePublish(func() {
			for range 1 + random.IntN(7) {
				fast.InsertRows(newRow())
			}
			if releasesNumbers {
				expireSnapshots(fast, 0)
				backdateFiles(fast)
				expireSnapshots(fast, 0)
			}
		})
		row := newRow()
		if _, err := slow.Table.Commit(t.Context(), tableformat.Write{Inputs: slow.StageRows(row)}); err != nil {
			// The versions and snapshots that would show the conflict have been deleted.
			require.True(t, releasesNumbers)
			require.ErrorIs(t, err, errkind.CommitStateUnknown)
			slow.InsertRows(row)
		}
		require.NoError(t, os.WriteFile(getTablePath(slow, "metadata/version-hint.text"), fmt.Append(nil, 1+random.IntN(len(rows))), 0o666))
		stale.AssertRows(strings.Join(rows, " "))
		slow.OpenOtherClient().AssertRows(strings.Join(rows, " "))
	}
}

func TestCommitIsConfirmedAfterItsVersionBecameATombstone(t *testing.T) {
	for _, reply := range []error{nil, errkind.CommitStateUnknown.Errorf("no reply")} {
		f := tabletest.NewFixture(t, 2, minimalLogProperties)
		otherClient := f.OpenOtherClient()
		f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
			if call.Method != "Publish" {
				return proceed()
			}
			require.NoError(t, proceed())
			for i := range 7 {
				otherClient.Alter(evolve.SetProperty{Key: "counter", Value: fmt.Sprint(i)})
			}
			return reply
		})
		f.InsertRows("1,A,us")
		f.AssertRows("1,A,us")
		require.Zero(t, must.Get(os.Stat(getTablePath(f, "metadata/v2.metadata.json"))).Size())
	}
}

func TestVersionBeyondAGapIsFound(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	f.InsertRows("2,A,us")
	require.NoError(t, os.Remove(getTablePath(f, "metadata/v2.metadata.json")))
	require.NoError(t, os.WriteFile(getTablePath(f, "metadata/version-hint.text"), []byte("1"), 0o666))
	f.OpenOtherClient().AssertRows("1,A,us 2,A,us")
}

func TestRefreshOfALargeTableDoesNotListItEachTime(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	for i := range 2000 {
		createFile(f, getTablePath(f, "metadata", fmt.Sprint(i, ".avro")))
	}
	f = f.OpenOtherClient()
	require.Less(t, f.CountCalls("List", "metadata", func() {
		for range 100 {
			f.Refresh()
		}
	}), 10)
}

func TestMaintenanceNeverReadsWholeOldMetadataFiles(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{table.MetadataDeleteAfterCommitEnabledKey: "false", table.MetadataPreviousVersionsMaxKey: "1"})
	for i := range 6 {
		f.InsertRows(fmt.Sprintf("%d,A,us", i))
	}
	require.Zero(t, f.CountCalls("ReadFile", ".metadata.json", func() {
		f.Alter(evolve.SetProperty{Key: SkipSharedFileCheckProperty, Value: "true"})
		require.EqualValues(t, 6, must.Get(RemoveOrphans(t.Context(), f.Table, 0)).Deleted.Count)
	}))
}

// commitInOtherCatalog writes the metadata file that another metastore would for a commit on base.
func commitInOtherCatalog(f *tabletest.Fixture, base *metadata.Version) *metadata.Version {
	m := must.Get(metadata.ApplyUpdates(base, nil, []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{"commit": uuid.NewString()})}))
	location := must.Get(metadata.WriteFile(f.Context(), base.Storage, m, base.Location))
	return &metadata.Version{Location: location, Metadata: m, Storage: base.Storage}
}

// waitForNextMillisecond gives the next version a later time than version's.
func waitForNextMillisecond(version *metadata.Version) *metadata.Version {
	time.Sleep(time.Until(time.UnixMilli(version.Metadata.LastUpdatedMillis() + 1)))
	return version
}

func requireDeletionRejected(f *tabletest.Fixture) {
	f.Helper()
	backdateFiles(f)
	stored := f.ListStoredFiles()
	_, expireErr := ExpireSnapshots(f.Context(), f.Table, 0, 0)
	_, orphansErr := RemoveOrphans(f.Context(), f.Table, 0)
	for _, err := range []error{expireErr, orphansErr, purgeTable(f)} {
		require.ErrorContains(f, err, "commits in another catalog")
	}
	require.Equal(f, stored, f.ListStoredFiles())
}

func TestForkOfHadoopTableIsDetectedBeyondMetadataLog(t *testing.T) {
	f := tabletest.NewFixture(t, 2, minimalLogProperties)
	f.InsertRows("1,A,us")
	f.InsertRows("2,A,us")
	forked := must.Get(os.ReadFile(f.Refresh().Location))
	require.NoError(t, os.Remove(f.Refresh().Location))
	require.NoError(t, os.WriteFile(getTablePath(f, "metadata/version-hint.text"), []byte("2"), 0o666))
	f = f.OpenOtherClient()
	for i := range 6 {
		f.InsertRows(fmt.Sprintf("%d,B,us", 3+i))
	}
	require.NoError(t, os.WriteFile(getTablePath(f, "metadata", "00000-"+uuid.NewString()+".metadata.json"), forked, 0o666))
	requireDeletionRejected(f)
}

func TestMetastoreTableDistinguishesForkFromFailedCommit(t *testing.T) {
	f := newSQLFixture(t)
	f.InsertRows("1,A,us")
	first := commitInOtherCatalog(f, waitForNextMillisecond(f.Refresh().Version))
	backdateFiles(f)
	must.Get(RemoveOrphans(t.Context(), f.Table, 0))
	assertFilesExist(f, true, first.Location)

	second := commitInOtherCatalog(f, waitForNextMillisecond(first))
	requireDeletionRejected(f)

	require.NoError(t, os.Remove(waitForNextMillisecond(second).Location))
	f.InsertRows("2,A,us")
	must.Get(RemoveOrphans(t.Context(), f.Table, 0))
	assertFilesExist(f, false, first.Location)
}

func TestMetadataFileOfFailedCreateIsKeptAndDoesNotBlockCleanup(t *testing.T) {
	f := newSQLFixture(t)
	m := must.Get(metadata.New(getTablePath(f), tabletest.NewDefinition(2, nil)))
	uncommitted := &metadata.Version{Location: must.Get(metadata.WriteFile(t.Context(), f.Refresh().Storage, m, "")), Metadata: m, Storage: f.Refresh().Storage}
	orphan := createFile(f, getTablePath(f, "data/orphan"))
	backdateFiles(f)
	must.Get(RemoveOrphans(t.Context(), f.Table, 0))
	assertFilesExist(f, false, orphan)
	assertFilesExist(f, true, uncommitted.Location)

	commitInOtherCatalog(f, uncommitted)
	_, err := RemoveOrphans(t.Context(), f.Table, 0)
	require.ErrorContains(t, err, "belongs to another table")
}

func TestReferenceScanRereadsOnlyChangedTables(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
	other := createOtherTable(f, nil)
	other.InsertRows("2,A,us")
	otherVersions := filepath.Join("inner", "u", "metadata", "v")
	countReads := func(run func()) int {
		return f.CountCalls("ReadFile", otherVersions+"2", run)
	}
	require.Zero(t, countReads(func() { expireSnapshots(f, 0) }))
	for _, expected := range []int{1, 0} {
		createFile(f, getTablePath(f, "data/orphan"))
		require.Equal(t, expected, countReads(func() { require.EqualValues(t, 1, must.Get(RemoveOrphans(t.Context(), f.Table, 0)).Deleted.Count) }))
	}

	// Another process moves the other table's data path here.
	otherClient := *other
	otherClient.Table = must.Get(otherClient.NewWarehouse().OpenTable(t.Context(), other.Table.Name()))
	otherClient.Alter(evolve.SetProperty{Key: table.WriteDataPathKey, Value: getTablePath(f, "data")})
	otherClient.InsertRows("3,A,us")
	f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
	otherClient.AssertRows("2,A,us 3,A,us")
}

func TestReferenceScanDoesNotIgnoreResourceError(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	createOtherTable(f.OpenOtherClient(), nil)
	f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
		if call.Method == "ReadFile" && strings.Contains(call.Locations[0], "inner") {
			return syscall.EMFILE
		}
		return proceed()
	})
	f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
	f.AssertRows("1,A,us")
}
