package commit_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestContendedAppendsFromSeveralClientsAreEachCommittedOnce(t *testing.T) {
	const clientCount, writerCount, commitCount = 3, 2, 20
	f := tabletest.NewFixture(t, 3, iceberg.Properties{
		"commit.manifest.min-count-to-merge":         "10",
		"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1",
	}, "kind")
	var rows []string
	var writers sync.WaitGroup
	for range clientCount {
		client := f.OpenOtherClient()
		for range writerCount {
			for range commitCount {
				rows = append(rows, fmt.Sprintf("%d,A,us", len(rows)))
			}
			writerRows := rows[len(rows)-commitCount:]
			writers.Go(func() {
				for _, row := range writerRows {
					if _, err := client.Table.Commit(t.Context(), tableformat.Write{Inputs: client.StageRows(row)}); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	writers.Wait()
	f.AssertRows(strings.Join(rows, " "))
	rowIDs := map[string]bool{}
	for row := range strings.FieldsSeq(f.ReadLineage()) {
		rowIDs[strings.Split(row, ",")[1]] = true
	}
	if snapshots := len(f.Refresh().Metadata.Snapshots()); snapshots != len(rows) || len(rowIDs) != len(rows) {
		t.Errorf("%d rows have %d snapshots and %d row ids", len(rows), snapshots, len(rowIDs))
	}
}

func TestRetryAssignsNewRowIDsAndDeletesFilesOfFirstAttempt(t *testing.T) {
	f := tabletest.NewFixture(t, 3, nil)
	f.RunBeforePublish(func() { f.OpenOtherClient().InsertRows("1,A,us 2,A,us") })
	f.InsertRows("3,A,us")
	if actual := f.ReadLineage(); actual != "1,0,1 2,1,1 3,2,2" {
		t.Errorf("the lineage is %s", actual)
	}
	f.AssertNoOrphanOrMissingFiles()
}

func TestOverwriteIsPlannedAgainAfterConflict(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil)
		f.InsertRows("1,A,us 2,B,us 3,B,us")
		mixedFile := f.FindTaskWithID(1).File
		f.RunBeforePublish(func() {
			otherClient := f.OpenOtherClient()
			otherClient.DeleteByPosition(mixedFile, 1)
			otherClient.Alter(evolve.AddField{Term: tabletest.NewIdentityTerm("region")})
			otherClient.InsertRows("4,A,us 5,B,us")
		})
		f.Overwrite("6,A,us", "kind")
		f.AssertRows("3,B,us 5,B,us 6,A,us")
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestConcurrentOverwritesLeaveRowsOfOneWriter(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("0,B,us")
	var writers sync.WaitGroup
	var outcomes []string
	for writer := 1; writer <= 4; writer++ {
		client, rows := f.OpenOtherClient(), fmt.Sprintf("%d,A,eu %[1]d,A,us", writer)
		outcomes = append(outcomes, "0,B,us "+rows)
		writers.Go(func() {
			for range 5 {
				client.Overwrite(rows, "kind")
			}
		})
	}
	writers.Wait()
	if actual := f.ReadRows(); !slices.Contains(outcomes, actual) {
		t.Errorf("the table has %s", actual)
	}
	f.AssertNoOrphanOrMissingFiles()
}

// commitAsGroup makes appends wait for the commit lock at the same time.
func commitAsGroup(f *tabletest.Fixture, staged ...[]*tableformat.StagedFiles) []error {
	unlock := must.Get(f.Table.LockCommits(f.Context()))
	errs := make([]error, len(staged))
	var writers sync.WaitGroup
	for i := range staged {
		writers.Go(func() { _, errs[i] = f.Table.Commit(f.Context(), tableformat.Write{Inputs: staged[i]}) })
		waitForQueueLength(f, i+1)
	}
	unlock()
	writers.Wait()
	return errs
}

func waitForQueueLength(f *tabletest.Fixture, length int) {
	for f.Table.GetQueueLength() < length {
		time.Sleep(time.Millisecond)
	}
}

func TestGroupCommitWritesOneVersionWithOneSnapshotPerAppend(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, iceberg.Properties{"commit.manifest.min-count-to-merge": "2"})
		require.NoError(f, errors.Join(commitAsGroup(f, f.StageRows("1,A,us"), f.StageRows("2,A,us 3,A,us"), f.StageRows("4,A,us"))...))
		state := f.Refresh()
		if !strings.HasSuffix(state.Location, "/v2.metadata.json") || len(state.Metadata.Snapshots()) != 3 {
			t.Errorf("%s has %d snapshots", state.Location, len(state.Metadata.Snapshots()))
		}
		if actual := f.ReadLineage(); format == 3 && actual != "1,0,1 2,1,2 3,2,2 4,3,3" {
			t.Errorf("the lineage is %s", actual)
		}
		f.AssertSummary("append", map[string]string{"added-records": "1", "total-records": "4"})
		require.NoError(f, f.Table.Rollback(t.Context(), fmt.Sprint(*f.GetCurrentSnapshot().ParentSnapshotID)))
		f.AssertRows("1,A,us 2,A,us 3,A,us")
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestFailedAppendDoesNotFailItsGroup(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	bad := f.StageRows("2,A,us")
	f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
		if call.Method == "Sync" {
			require.NoError(f, os.RemoveAll(bad[0].Files[0].Path))
		}
		return proceed()
	})
	if errs := commitAsGroup(f, f.StageRows("1,A,us"), bad, f.StageRows("3,A,us")); errs[0] != nil || errs[1] == nil || errs[2] != nil {
		t.Errorf("unexpected result: %v", errs)
	}
	bad[0].Discard()
	f.AssertRows("1,A,us 3,A,us")
	f.AssertNoOrphanOrMissingFiles()
}

// failSyncOnce acts as the kernel does, which reports a failed write to one fsync only.
func failSyncOnce(f *tabletest.Fixture, location string) {
	var reported atomic.Bool
	f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
		if call.Method == "Sync" && slices.Contains(call.Locations, location) && !reported.Swap(true) {
			return &fs.PathError{Op: "sync", Path: location, Err: tabletest.ErrInjected}
		}
		return proceed()
	})
}

func TestFileIsNeverCommittedAfterFailedSync(t *testing.T) {
	t.Run("in a group", func(t *testing.T) {
		f := tabletest.NewFixture(t, 2, nil)
		bad := f.StageRows("2,A,us")
		failSyncOnce(f, bad[0].Files[0].Path)
		if errs := commitAsGroup(f, f.StageRows("1,A,us"), bad); !errors.Is(errs[1], tabletest.ErrInjected) {
			t.Errorf("unexpected result: %v", errs)
		}
		if rows := f.ReadRows(); strings.Contains(rows, "2,A,us") {
			t.Errorf("the table has %s", rows)
		}
		f.AssertNoOrphanOrMissingFiles()
	})
	t.Run("on a retry", func(t *testing.T) {
		f := tabletest.NewFixture(t, 2, nil)
		bad := f.StageRows("2,A,us")
		failSyncOnce(f, bad[0].Files[0].Path)
		for range 2 {
			if _, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: bad}); err == nil || bad[0].IsValidFor(f.Refresh()) {
				t.Errorf("unexpected result: %v, and the files are valid: %t", err, bad[0].IsValidFor(f.Refresh()))
			}
		}
		f.AssertRows("")
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestCancelledAppendIsDequeued(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	staged := f.StageRows("1,A,us")
	unlock := must.Get(f.Table.LockCommits(t.Context()))
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		waitForQueueLength(f, 1)
		staged[0].Discard() // takes effect when the commit has failed
		interrupt()
	}()
	if _, err := f.Table.Commit(ctx, tableformat.Write{Inputs: staged}); !errors.Is(err, context.Canceled) {
		t.Errorf("unexpected result: %v", err)
	}
	unlock()
	f.InsertRows("2,A,us")
	f.AssertRows("2,A,us")
	f.AssertNoOrphanOrMissingFiles()
}

func TestEveryNewFileIsSyncedBeforeItsVersionIsPublished(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{"commit.manifest.min-count-to-merge": "2"})
	var mu sync.Mutex
	synced, durable := map[string]bool{}, map[string]bool{}
	f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
		err := proceed()
		mu.Lock()
		defer mu.Unlock()
		for _, location := range call.Locations {
			synced[location] = synced[location] || call.Method == "Sync"
		}
		for location, done := range synced {
			durable[location] = durable[location] || done && call.Method == "Publish"
		}
		return err
	})
	for step := range 4 {
		if step < 3 {
			f.InsertRows("1,A,us 2,B,us")
		} else {
			f.Overwrite("3,A,us", "kind")
		}
		for location := range f.CollectReferencedFiles() {
			if !durable[location] {
				t.Errorf("%s was published before it was synced", location)
			}
		}
	}
}

func TestCommitIsAtomicWhenAnyStorageCallFails(t *testing.T) {
	const before = "1,A,us 2,B,us"
	for isOverwrite, after := range map[bool]string{false: "1,A,us 2,B,us 3,A,us", true: "2,B,us 3,A,us"} {
		f := tabletest.NewFixture(t, 3, iceberg.Properties{"commit.manifest.min-count-to-merge": "2"})
		f.InsertRows("1,A,us 2,B,us")
		f.InsertRows("9,C,us")
		f.DeleteByPosition(f.FindTaskWithID(9).File, 0)
		require.NoError(f, tabletest.CreateTag(t.Context(), f.Table, "before"))
		for failingCall := int64(1); ; failingCall++ {
			var calls atomic.Int64
			var failed atomic.Pointer[tabletest.StorageCall]
			f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
				if calls.Add(1) == failingCall {
					failed.Store(&call)
					return tabletest.ErrInjected
				}
				return proceed()
			})
			staged, err := f.StageText(tabletest.FormatCSV("3,A,us"))
			if err == nil {
				write := tableformat.Write{Inputs: []*tableformat.StagedFiles{staged}}
				if isOverwrite {
					write.Overwrite = rewrite.Overwrite{Mode: rewrite.OverwritePartitions, Keys: f.BuildIdentityKeys("kind")}
				}
				_, err = f.Table.Commit(t.Context(), write)
				staged.Discard()
			}
			f.Storage.SetHook(nil)
			if actual := f.ReadRows(); err == nil && actual != after || err != nil && (actual != before || !errors.Is(err, tabletest.ErrInjected)) {
				t.Fatalf("failing %v gave %v and %s", failed.Load(), err, actual)
			}
			if f.AssertNoOrphanOrMissingFiles(); t.Failed() {
				t.Fatalf("failing %v", failed.Load())
			}
			if failed.Load() == nil {
				break
			}
			require.NoError(f, f.Table.Rollback(t.Context(), "before"))
		}
	}
}

func TestStagedFilesCanBeCommittedAfterFailure(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	staged := f.StageRows("1,A,us")
	f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
		if call.Method == "Publish" {
			return tabletest.ErrInjected
		}
		return proceed()
	})
	_, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged})
	f.AssertErrorKind(err, "")
	f.Storage.SetHook(nil)
	must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged}))
	f.AssertRows("1,A,us")
	f.AssertNoOrphanOrMissingFiles()
}

func TestLostReplyNeverDuplicatesRowsOrDeletesFiles(t *testing.T) {
	errNoReply := errkind.CommitStateUnknown.Errorf("no reply")
	for name, c := range map[string]struct {
		publish func(f *tabletest.Fixture, attempt int, delayedPublish *func() error, publish func() error) error
		// failedReadCount is the number of reads that fail after the first attempt.
		failedReadCount int64
		expectedKind    errkind.Kind
		rows            string
	}{
		"applied": {failedReadCount: 1, rows: "1,A,us 2,A,us", publish: func(_ *tabletest.Fixture, _ int, _ *func() error, publish func() error) error {
			return errors.Join(publish(), errNoReply)
		}},
		"request lost": {rows: "1,A,us 2,A,us", publish: func(_ *tabletest.Fixture, attempt int, _ *func() error, publish func() error) error {
			if attempt == 1 {
				return errNoReply
			}
			return publish()
		}},
		"applied during the retry": {rows: "1,A,us 2,A,us", publish: func(f *tabletest.Fixture, attempt int, delayedPublish *func() error, publish func() error) error {
			if attempt == 1 {
				*delayedPublish = publish
				return errNoReply
			}
			require.NoError(f, (*delayedPublish)())
			return publish()
		}},
		"conflict with another writer": {failedReadCount: 1, rows: "1,A,us 2,A,us 3,A,us", publish: func(f *tabletest.Fixture, attempt int, _ *func() error, publish func() error) error {
			if attempt == 1 {
				f.OpenOtherClient().InsertRows("3,A,us")
				return errNoReply
			}
			return publish()
		}},
		"applied, then storage is unavailable": {failedReadCount: 1000, expectedKind: errkind.CommitStateUnknown, rows: "1,A,us 2,A,us", publish: func(_ *tabletest.Fixture, _ int, _ *func() error, publish func() error) error {
			return errors.Join(publish(), errNoReply)
		}},
		"no attempt gets a reply": {expectedKind: errkind.CommitStateUnknown, rows: "1,A,us", publish: func(*tabletest.Fixture, int, *func() error, func() error) error {
			return errNoReply
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, nil)
			f.InsertRows("1,A,us")
			staged := f.StageRows("2,A,us")
			var delayedPublish func() error
			var attempts int
			var failedReadCount atomic.Int64
			f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
				switch {
				case call.Method == "Publish":
					if attempts++; attempts == 1 {
						failedReadCount.Store(c.failedReadCount)
					}
					return c.publish(f, attempts, &delayedPublish, proceed)
				case call.Method == "Remove":
					t.Errorf("%v was deleted", call.Locations)
				case call.Method == "ReadFile" && failedReadCount.Add(-1) >= 0:
					return tabletest.ErrInjected
				}
				return proceed()
			})
			_, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged})
			if errkind.GetKind(err) != c.expectedKind || (err == nil) != (c.expectedKind == "") {
				t.Errorf("unexpected result: %v", err)
			}
			staged[0].Discard()
			f.Storage.SetHook(nil)
			must.Get(os.Stat(staged[0].Files[0].Path))
			f.AssertRows(c.rows)
		})
	}
}

func TestCommitFailsAfterTotalTimeout(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{"commit.retry.total-timeout-ms": "0"})
	staged := f.StageRows("1,A,us")
	f.RunBeforePublish(func() { f.OpenOtherClient().InsertRows("2,A,us") })
	_, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged})
	f.AssertErrorKind(err, errkind.Conflict)
	staged[0].Discard()
	f.AssertRows("2,A,us")
	f.AssertNoOrphanOrMissingFiles()
}
