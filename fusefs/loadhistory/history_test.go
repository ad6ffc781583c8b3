package loadhistory

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/catalog/hadoop"
	"icefs/tableformat/commit"
	"icefs/tableformat/input"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/metadata"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

// fixture is one mount's view of a table. Calls on table alone act as another engine does.
type fixture struct {
	*testing.T
	root, stateDirectory string
	cache                *cache.Store
	table                *tableformat.Table
	history              *History
}

var tableName = catalog.Name{"db", "t"}

func newFixture(t *testing.T, format int) *fixture {
	f := &fixture{T: t, root: t.TempDir(), cache: must.Get(cache.Open(t.TempDir(), 1<<20))}
	t.Cleanup(func() { f.cache.Close() })
	warehouse := f.openWarehouse()
	require.NoError(t, warehouse.Catalog().CreateNamespace(t.Context(), tableName.Parent()))
	must.Get(warehouse.CreateTable(t.Context(), tableName, metadata.TableDefinition{
		Schema:     iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32}),
		Properties: iceberg.Properties{"format-version": fmt.Sprint(format)},
	}))
	return f.openMount(t.TempDir())
}

func (f *fixture) openWarehouse() *tableformat.Warehouse {
	return tableformat.NewWarehouse(hadoop.New(storage.New(nil, f.cache), f.root), f.cache, tableformat.WarehouseOptions{})
}

// openMount returns another process's view, with nothing in memory.
func (f *fixture) openMount(stateDirectory string) *fixture {
	other := *f
	other.stateDirectory, other.table = stateDirectory, must.Get(f.openWarehouse().OpenTable(f.Context(), tableName))
	other.history = New(other.table, Options{StateDirectory: stateDirectory})
	return &other
}

func (f *fixture) commitRow(options commit.SnapshotOptions) (commit.Result, error) {
	format, _ := input.GetFormat("a.csv")
	load := must.Get(f.table.NewLoad(f.Context(), tableformat.LoadOptions{Format: format}))
	must.Get(load.Write([]byte("id\n1\n")))
	return f.table.Commit(f.Context(), tableformat.Write{SnapshotOptions: options, Inputs: []*tableformat.StagedFiles{must.Get(load.Finish())}})
}

func (f *fixture) commitChange(change Change) (commit.Result, error) {
	options, release := f.history.AttachChange(commit.NewSnapshotID(), change)
	defer release()
	return f.commitRow(options)
}

func (f *fixture) commitLoad(path Path) commit.Result {
	return must.Get(f.commitChange(Change{Records: []Record{{Path: path}}}))
}

func (f *fixture) insertForeign() int64 {
	return must.Get(f.commitRow(commit.SnapshotOptions{})).SnapshotID
}

func (f *fixture) rollback(snapshotID int64) {
	require.NoError(f, f.table.Rollback(f.Context(), fmt.Sprint(snapshotID)))
}

func (f *fixture) expireSnapshots(keep int) {
	time.Sleep(2 * time.Millisecond) // Only snapshots older than now expire.
	must.Get(maintenance.ExpireSnapshots(f.Context(), f.table, 0, keep))
}

func (f *fixture) listPaths() string {
	must.Get(f.table.Refresh(f.Context()))
	var paths []string
	for _, record := range must.Get(f.history.ListRecords(f.Context())) {
		paths = append(paths, string(record.Path))
	}
	return strings.Join(paths, " ")
}

// assertPaths checks this mount and a new one.
func (f *fixture) assertPaths(expected string) {
	f.Helper()
	require.Equal(f, expected, f.listPaths())
	require.Equal(f, expected, f.openMount(f.TempDir()).listPaths(), "in a new mount")
}

func (f *fixture) listSegmentFiles() []string {
	return must.Get(filepath.Glob(filepath.Join(f.root, "db/t/_icefs/*/*")))
}

func (f *fixture) removeEarlierMetadata() {
	for version := range must.Get(f.table.Refresh(f.Context())).Metadata.PreviousFiles() {
		require.NoError(f, os.RemoveAll(version.MetadataFile))
	}
}

func runForEachFormat(t *testing.T, test func(f *fixture)) {
	for format := 1; format <= 2; format++ {
		t.Run(fmt.Sprint("v", format), func(t *testing.T) { test(newFixture(t, format)) })
	}
}

// Another engine commits, rolls back and expires without updating the history.
func TestRecordsFollowTheBranchThroughForeignRollbacksAndExpiry(t *testing.T) {
	runForEachFormat(t, func(f *fixture) {
		random := rand.New(rand.NewPCG(7, 1))
		other := f.openMount(f.TempDir())
		var paths []string
		pathsAt := map[int64][]string{}
		for step := range 120 {
			committer := []*fixture{f, other}[random.IntN(2)]
			snapshots := must.Get(committer.table.Refresh(f.Context())).Metadata.Snapshots()
			switch choice := random.IntN(12); {
			case choice < 4 || len(snapshots) == 0:
				paths = append(slices.Clip(paths), fmt.Sprint(step))
				pathsAt[committer.commitLoad(Path(fmt.Sprint(step))).SnapshotID] = paths
			case choice < 8:
				pathsAt[committer.insertForeign()] = paths
			case choice < 10:
				id := snapshots[random.IntN(len(snapshots))].SnapshotID
				committer.rollback(id)
				paths = pathsAt[id]
			case choice < 11:
				committer.expireSnapshots(1 + random.IntN(3))
			default:
				committer.insertForeign()
				pathsAt[committer.table.State().Metadata.CurrentSnapshot().SnapshotID] = paths
				paths = nil
				pathsAt[must.Get(committer.history.TruncateTable(f.Context())).SnapshotID] = nil
			}
			if random.IntN(4) == 0 {
				f.assertPaths(strings.Join(paths, " "))
			}
		}
	})
}

func TestWithoutEarlierMetadataOnlyAnUnrecordedRollbackIsMissed(t *testing.T) {
	for isRecorded, expected := range map[bool]string{true: "a", false: "a b"} {
		runForEachFormat(t, func(f *fixture) {
			first := f.commitLoad("a")
			f.commitLoad("b")
			f.rollback(first.SnapshotID)
			if isRecorded {
				f.history.RecordMainHead(f.Context())
			}
			time.Sleep(2 * time.Millisecond) // Format v1 orders by time.
			f.insertForeign()
			f.insertForeign()
			f.expireSnapshots(1)
			f.removeEarlierMetadata()
			assert.Equal(f, expected, f.openMount(f.TempDir()).listPaths())
		})
	}
}

func TestCheckpointKeepsTheAncestryOfATag(t *testing.T) {
	runForEachFormat(t, func(f *fixture) {
		first := f.commitLoad("a")
		second := f.commitLoad("b")
		f.rollback(first.SnapshotID)
		f.insertForeign()
		tagged := f.insertForeign()
		require.NoError(f, tabletest.CreateTag(f.Context(), f.table, "side"))
		f.rollback(second.SnapshotID)
		require.NoError(f, f.history.Checkpoint(f.Context()))
		f.expireSnapshots(1)
		f.assertPaths("a b")
		f.rollback(tagged)
		f.removeEarlierMetadata()
		f.assertPaths("a")
	})
}

func TestOperationsThatEndRecords(t *testing.T) {
	f, ctx := newFixture(t, 2), t.Context()
	f.commitLoad("k=1/a")
	f.commitLoad("k=1/j=2/b")
	f.commitLoad("k=10/\xff")
	last := f.commitLoad("d")
	must.Get(rewrite.DeleteRows(ctx, f.table, nil, commit.SnapshotOptions{}))
	f.assertPaths("k=1/a k=1/j=2/b k=10/\xff d")

	require.NoError(t, f.history.ClearDirectory(ctx, "k=1"))
	require.NoError(t, f.history.RenameRecords(ctx, []Path{"d"}, "e"))
	f.assertPaths("k=10/\xff e")
	assert.Zero(t, must.Get(f.history.TruncateTable(ctx)).SnapshotID, "the table has no rows")
	f.assertPaths("")

	f.rollback(last.SnapshotID)
	require.NoError(t, f.history.RemoveRecords(ctx, []Path{"renamed=1/a", "k=1/a"}))
	f.assertPaths("k=1/j=2/b k=10/\xff e")
	require.NoError(t, f.history.RevertLoad(ctx, last))
	f.assertPaths("k=1/j=2/b k=10/\xff")

	require.NoError(t, f.history.Reset(ctx))
	f.assertPaths("")
	assert.Len(t, f.listSegmentFiles(), 1)
}

func TestConcurrentLoadsLeaveALogarithmicNumberOfFiles(t *testing.T) {
	f := newFixture(t, 2)
	mounts := []*fixture{f, f.openMount(t.TempDir())}
	const writerCount, loadsEach = 6, 20
	var writers sync.WaitGroup
	for writer := range writerCount {
		writers.Go(func() {
			for load := range loadsEach {
				path := Path(fmt.Sprint(writer, "-", load))
				mounts[writer%2].commitLoad(path)
				assert.NotNil(t, must.Get(mounts[writer%2].history.FindNewest(t.Context(), []Path{path})))
			}
		})
	}
	writers.Wait()
	assert.Len(t, strings.Fields(f.openMount(t.TempDir()).listPaths()), writerCount*loadsEach)
	assert.Len(t, f.listSegmentFiles(), len(commit.ListAttachments(must.Get(f.table.Refresh(t.Context())).Metadata)))
	assert.LessOrEqual(t, len(f.listSegmentFiles()), 2*bits.Len(writerCount*loadsEach))
}

func TestAMissingOrDamagedSegmentIsRestoredFromACopy(t *testing.T) {
	for _, damage := range []func(path string) error{os.Remove, func(path string) error { return os.Truncate(path, 30) }} {
		f := newFixture(t, 2)
		f.commitLoad("a")
		f.commitLoad("b")
		require.NoError(t, damage(f.listSegmentFiles()[0]))

		mountWithoutCopy := f.openMount(t.TempDir())
		assert.ErrorIs(t, mountWithoutCopy.history.CheckComplete(t.Context()), errkind.NotPermitted)
		mountWithoutCopy.insertForeign()
		mountWithoutCopy.commitLoad("c")
		assert.Equal(t, "a b c", f.openMount(f.stateDirectory).listPaths())
		require.NoError(t, mountWithoutCopy.history.CheckComplete(t.Context()))
		mountWithoutCopy.assertPaths("a b c")
	}
}

func TestASegmentOfANewerVersionIsNotReplaced(t *testing.T) {
	f := newFixture(t, 2)
	f.commitLoad("a")
	newer := getEncoder().EncodeAll([]byte(`{"version":3}`), nil)
	require.NoError(t, os.WriteFile(f.listSegmentFiles()[0], newer, 0o600))
	assert.ErrorContains(t, f.openMount(f.stateDirectory).history.CheckComplete(t.Context()), "newer release")
	assert.Equal(t, newer, must.Get(os.ReadFile(f.listSegmentFiles()[0])))
}

func TestAnUnwritableHistoryRejectsOnlyTheLoadsThatNeedIt(t *testing.T) {
	f := newFixture(t, 2)
	blockingFile := filepath.Join(f.root, "db/t/_icefs")
	require.NoError(t, os.WriteFile(blockingFile, nil, 0o600))
	_, err := f.commitChange(Change{Records: []Record{{Path: "refused"}}, IsRequired: true})
	assert.ErrorContains(t, err, "needs write access")
	for _, path := range []Path{"a", "b", "c", "d"} {
		f.commitLoad(path)
	}
	assert.Equal(t, "a b c d", f.listPaths())
	assert.Len(t, commit.ListAttachments(f.table.State().Metadata), 1)
	assert.ErrorIs(t, f.openMount(t.TempDir()).history.CheckComplete(t.Context()), errkind.NotPermitted)

	require.NoError(t, os.Remove(blockingFile))
	f.openMount(f.stateDirectory).assertPaths("a b c d")
}

func TestRecordsStayLiveAcrossForeignSnapshotIDZero(t *testing.T) {
	f := newFixture(t, 2)
	first := f.commitLoad("a.csv")
	id, location := f.insertForeign(), strings.TrimPrefix(f.table.State().Location, "file:")
	require.NoError(t, os.WriteFile(location, []byte(strings.NewReplacer(":"+fmt.Sprint(id), ":0").Replace(string(must.Get(os.ReadFile(location))))), 0o600))
	f = f.openMount(t.TempDir())
	require.Zero(t, f.table.State().Metadata.CurrentSnapshot().SnapshotID)
	f.assertPaths("a.csv")

	require.NoError(t, f.history.CommitChange(t.Context(), Change{Records: []Record{{Path: "header.csv"}}}, nil))
	f.commitLoad("b.csv")
	f.assertPaths("a.csv header.csv b.csv")
	f.rollback(first.SnapshotID)
	f.assertPaths("a.csv")
}
