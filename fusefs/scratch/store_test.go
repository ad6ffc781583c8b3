package scratch

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/fusefs/ingest"
	"icefs/fusefs/warehousetest"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
	"icefs/test/must"
)

func TestStoredLayoutIsThatOfReleasedVersions(t *testing.T) {
	f := newFixture(t)
	i := must.Get(f.store.writeIntent(f.writeJob(), warehousetest.TableName))
	rootDir := filepath.Join(f.stateDir, "scratch/v1/d3ba7042b9fce800785d6313be9098cc") // The first half of the SHA-256 of "db/t".
	assert.Equal(t, "db/t", string(must.Get(os.ReadFile(rootDir+"/place"))))
	assert.FileExists(t, rootDir+"/hex")
	assert.FileExists(t, rootDir+"/files/_job/loc=y/b.csv")
	assert.JSONEq(t, `{"version": 2, "table": ["db", "t"], "place": "ZGIvdA==", "path": "X2pvYg=="}`,
		string(must.Get(os.ReadFile(filepath.Join(f.stateDir, "scratch/v1/intents", i.token)))))
}

func TestMoveReplacesFileAndRemovesEmptyRoot(t *testing.T) {
	f := newFixture(t)
	partition := f.target.WithChild("loc=x")
	source := f.writeFile(f.newRoot(), "a.csv.tmp", "id,loc\n1,x\n")
	replaced := f.writeFile(f.store.NewRoot(partition), "b.csv.tmp", "id\n22\n")
	require.Len(t, f.ListDataFiles(), 2)

	require.NoError(t, source.Move(f.store.NewRoot(partition), "b.csv.tmp"))
	assert.Same(t, source, f.store.FindTopLevel(partition, "b.csv.tmp"))
	assert.Equal(t, []string{"db/t/loc=x"}, f.store.ListMountPaths(""))
	assert.NoDirExists(t, f.store.getRootDir("db/t"))
	assert.EqualValues(t, 6, replaced.Stat().Size, "a replaced file keeps its attributes for open handles")
	assert.Len(t, f.ListDataFiles(), 1)
	f.store.DiscardConversions()
	assert.Empty(t, f.ListDataFiles())
}

func TestNonEmptyDirectoryIsNeitherRemovedNorReplaced(t *testing.T) {
	f := newFixture(t)
	job := f.writeJob()
	assert.ErrorIs(t, job.Remove(), syscall.ENOTEMPTY)
	assert.ErrorIs(t, must.Get(f.newRoot().Mkdir("_other", 0o755)).Move(f.newRoot(), "_job"), syscall.ENOTEMPTY)
	require.NoError(t, f.commitJob())
	f.assertRows(jobRows...)
}

func TestChangeOfFileDiscardsItsConversion(t *testing.T) {
	for name, change := range map[string]func(*Entry) error{
		"truncate": func(e *Entry) error { return e.SetAttr(ingest.AttrChange{Size: new(int64(11))}) },
		"write": func(e *Entry) error {
			writer := must.Get(e.OpenWriter(true))
			defer writer.Close()
			return writer.WriteAt(t.Context(), []byte("id,loc\n1,x\n"), 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			entry := f.writeFile(f.newRoot(), "a.csv.tmp", "id,loc\n1,x\n2,x\n")
			require.Len(t, f.ListDataFiles(), 1)
			require.NoError(t, change(entry))
			assert.Empty(t, f.ListDataFiles())
			format, _ := input.GetFormat("a.csv")
			require.NoError(t, entry.CommitFile(t.Context(), f.target, "a.csv", format))
			f.assertRows("1,x")
		})
	}
}

func TestFailedCommitLeavesDirectoryChangeable(t *testing.T) {
	f := newFixture(t)
	invalid := f.writeFile(f.writeJob(), "c.csv", "id,loc\nthree,z\n")
	assert.ErrorIs(t, f.commitJob(), errkind.Invalid)
	assert.Empty(t, f.listIntents())
	f.assertRows()
	require.NoError(t, invalid.Remove())
	require.NoError(t, f.commitJob())
	f.assertRows(jobRows...)
}

func TestDirectoryIsSealedButReadableDuringCommit(t *testing.T) {
	f := newFixture(t)
	job := f.writeJob()
	blocked, release := f.BlockNext("Publish")
	var commit sync.WaitGroup
	commit.Go(func() { assert.NoError(t, f.commitJob()) })
	<-blocked
	file := job.FindChild("a.csv")
	assert.NoError(t, file.WithContent(func(*os.File) error { return nil }))
	_, err := file.OpenWriter(false)
	assert.ErrorIs(t, err, errSealed)
	assert.ErrorIs(t, file.Remove(), errSealed)
	assert.NoError(t, f.store.RemoveTopLevel("db/t", func(string) bool { return true }))
	assert.Same(t, job, f.findJob())
	release()
	commit.Wait()
	f.assertRows(jobRows...)
}

// The readers run inside each fsync and removal, so they would deadlock on a lock that is held across it.
func TestReadersProceedDuringEveryFsyncAndRemoval(t *testing.T) {
	f := newFixture(t)
	partition := f.target.WithChild("loc=z")
	dir := must.Get(f.store.NewRoot(partition).Mkdir("_kept", 0o755))
	file := f.writeFile(dir, "notes", "text")
	withReaders := func(operation func(string) error, callCount *int) func(string) error {
		return func(path string) error {
			*callCount++
			assert.Same(t, dir, f.store.FindTopLevel(partition, "_kept"))
			assert.Same(t, file, dir.FindChild("notes"))
			assert.Equal(t, []layout.Entry{{Name: "notes"}}, dir.List())
			assert.EqualValues(t, 4, file.Stat().Size)
			assert.NoError(t, file.WithContent(func(*os.File) error { return nil }))
			assert.Len(t, f.store.ListRows("db/t/loc=z"), 3)
			return operation(path)
		}
	}
	var syncCount, removalCount int
	f.store.syncPath, f.store.removeAll = withReaders(f.store.syncPath, &syncCount), withReaders(f.store.removeAll, &removalCount)

	require.NoError(t, f.writeFile(f.newRoot(), "_temporary", "text").Remove())
	f.writeJob()
	require.NoError(t, f.commitJob())
	assert.Positive(t, syncCount)
	assert.Positive(t, removalCount)
}

func TestGuessFinalName(t *testing.T) {
	for name, expected := range map[string]string{
		"a.csv.tmp": "a.csv", "a.parquet._COPYING_": "a.parquet", ".a.csv.Xy12Zq": "a.csv", ".a.csv.crc": "", "_SUCCESS": "", "notes.tmp": "",
	} {
		assert.True(t, IsScratchName(name), name)
		finalName, _, isData := GuessFinalName(name)
		assert.Equal(t, expected != "", isData, name)
		if isData {
			assert.Equal(t, expected, finalName)
		}
	}
}

func TestRemoveTopLevelSkipsEntrySealedAfterListing(t *testing.T) {
	f := newFixture(t)
	entries := []*Entry{f.writeFile(f.newRoot(), "_first", "text"), f.writeFile(f.newRoot(), "_second", "text")}
	var sealedEntry *Entry
	f.store.removeAll = func(path string) error {
		if sealedEntry == nil { // Simulate a rename that acquires changeMu between the two removals.
			if sealedEntry = entries[0]; filepath.Base(path) == "_first" {
				sealedEntry = entries[1]
			}
			defer sealedEntry.lockStore()()
			sealedEntry.setStateLocked(sealed)
		}
		return os.RemoveAll(path)
	}
	require.NoError(t, f.store.RemoveTopLevel("db/t", func(string) bool { return true }))
	assert.NoError(t, sealedEntry.WithContent(func(*os.File) error { return nil }))
}
