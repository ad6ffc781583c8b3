package ingest

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/catalogcache"
	"icefs/fusefs/loadhistory"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/procfs"
	"icefs/tableformat"
	"icefs/tableformat/commit"
)

const (
	// exitTimeout is how long after its close a writer's failure reverts a provisional commit.
	exitTimeout = time.Second
	// maxWatchedRecords bounds the record IDs kept for one long-lived writer.
	maxWatchedRecords = 10_000
)

// writerMonitor handles the writers of one table that fail after their file has been committed. See the package comment.
type writerMonitor struct {
	entry    *catalogcache.Entry
	activity *activity.Recorder

	mu          sync.Mutex
	provisional map[int64]*provisionalCommit // by snapshot ID
	watched     map[procfs.Process]*watchedWriter
}

// committedUpload is the result of an upload, with what its log lines need.
type committedUpload struct {
	Result
	path   string
	opener procfs.Process
}

// provisionalCommit is reverted if one of its writers fails within exitTimeout.
type provisionalCommit struct {
	snapshotID    int64
	canonicalPath string
	isOverwrite   bool
	writers       []writerProcess
	decided       chan struct{}
}

func (c *provisionalCommit) hasWriter(process procfs.Process) bool {
	return slices.ContainsFunc(c.writers, func(writer writerProcess) bool { return writer.Process == process })
}

// watchedWriter is a running process whose failure would mark the load records recordIDs.
type watchedWriter struct {
	exit      *procfs.ExitWatch
	recordIDs []loadhistory.RecordID
	handled   chan struct{}
}

// beginProvisional is called before the commit, so that no reader sees its snapshot too early.
func (m *writerMonitor) beginProvisional(writers []writerProcess, file *InputFile) *provisionalCommit {
	commit := &provisionalCommit{
		snapshotID: commit.NewSnapshotID(), canonicalPath: mountpath.Join(file.Target.CanonicalPath(), file.Name),
		isOverwrite: file.Target.ReplacesRows(), writers: writers, decided: make(chan struct{}),
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.provisional[commit.snapshotID] = commit
	return commit
}

// keepOrRevert keeps or reverts commit. upload.Result is zero if the commit has failed.
func (m *writerMonitor) keepOrRevert(commit *provisionalCommit, upload committedUpload, allWriters []writerProcess, endInFlight func()) {
	defer endInFlight()
	if upload.SnapshotID == 0 || !m.revertIfWriterFails(upload, commit.writers) {
		m.watchWriters(upload, allWriters)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.provisional, commit.snapshotID)
	close(commit.decided)
}

// commitFilter selects the provisional commits that a request waits for.
type commitFilter func(*provisionalCommit) bool

func isAnyCommit(*provisionalCommit) bool { return true }

// WaitForFinalState returns the newest state of table, once that has no commit that may still be reverted.
func (in *Ingester) WaitForFinalState(ctx context.Context, table *tableformat.Table) (*tableformat.State, error) {
	return in.writers.waitForFinalState(ctx, table, isAnyCommit)
}

// waitForFinalState does not make a writer wait for its own commit, which would keep it from exiting.
func (m *writerMonitor) waitForFinalState(ctx context.Context, table *tableformat.Table, mustWait commitFilter) (*tableformat.State, error) {
	for {
		// A revert precedes the removal from m.provisional, so under the lock the state and the map agree.
		m.mu.Lock()
		state := table.State()
		commits := slices.Collect(maps.Values(m.provisional))
		m.mu.Unlock()
		index := slices.IndexFunc(commits, func(commit *provisionalCommit) bool {
			return mustWait(commit) && state.Metadata.SnapshotByID(commit.snapshotID) != nil && !commit.hasWriter(caller.GetProcess(ctx))
		})
		if index < 0 {
			return state, nil
		}
		select {
		case <-commits[index].decided:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// revertIfWriterFails waits up to exitTimeout for writers to exit.
func (m *writerMonitor) revertIfWriterFails(upload committedUpload, writers []writerProcess) (isReverted bool) {
	timeout, cancel := context.WithTimeout(context.Background(), exitTimeout)
	defer cancel()
	for _, writer := range writers {
		select {
		case <-writer.exit.Done():
		case <-timeout.Done():
		}
		if !writer.exit.IsDone() {
			continue
		}
		status, err := writer.exit.WaitForStatus()
		if err != nil {
			m.logWarning(upload, "the rows stay, since the writer's exit status is unknown", err.Error())
		} else if procfs.IsFailure(status) {
			err := m.revertCommit(upload, procfs.DescribeExit(writer.PID, status))
			if err != nil {
				m.activity.Failures.Add(1)
				m.activity.Log(slog.LevelError, "revert failed", upload.path, slog.String("error", err.Error()))
			}
			return err == nil
		}
	}
	return false
}

func (m *writerMonitor) revertCommit(upload committedUpload, cause string) error {
	if err := upload.history.RevertLoad(context.Background(), upload.Result.Result); err != nil {
		return fmt.Errorf("%s, but the rows of snapshot %d stay: %w", cause, upload.SnapshotID, AddRemedy(err))
	}
	m.activity.Commits.Add(1)
	m.logWarning(upload, "reverted, since its writer failed", cause)
	return nil
}

func (m *writerMonitor) logWarning(upload committedUpload, message, cause string) {
	m.activity.Log(slog.LevelWarn, message, upload.path,
		slog.Int64("rows", upload.AddedRowCount), slog.Int64("snapshot", upload.SnapshotID), slog.String("cause", cause))
}

// watchWriters marks the upload's load record if one of writers fails, however much later.
func (m *writerMonitor) watchWriters(upload committedUpload, writers []writerProcess) {
	if !upload.isRecorded || upload.recordID == (loadhistory.RecordID{}) {
		return
	}
	upload.history = nil // A long-lived writer must not keep every table that it has written in memory.
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, writer := range writers {
		watched := m.watched[writer.Process]
		if watched == nil {
			watched = &watchedWriter{exit: writer.exit, handled: make(chan struct{})}
			m.watched[writer.Process] = watched
			go m.handleExit(writer.Process, watched, upload)
		}
		watched.recordIDs = append(watched.recordIDs[max(len(watched.recordIDs)+1-maxWatchedRecords, 0):], upload.recordID)
	}
}

func (m *writerMonitor) handleExit(process procfs.Process, watched *watchedWriter, firstUpload committedUpload) {
	status, err := watched.exit.WaitForStatus()
	defer m.activity.BeginCommit()()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watched, process)
		close(watched.handled)
	}()
	if err != nil || !procfs.IsFailure(status) {
		return
	}
	m.mu.Lock()
	recordIDs := slices.Clone(watched.recordIDs)
	m.mu.Unlock()
	m.logWarning(firstUpload, "the rows stay, since the file was closed before its writer failed", procfs.DescribeExit(process.PID, status))
	table, err := m.entry.GetTable(context.Background())
	if err == nil {
		err = m.entry.GetLoadHistory(table).MarkWriterFailed(context.Background(), recordIDs)
	}
	if err != nil {
		m.logWarning(firstUpload, "the writer's failure was not saved in the load history", err.Error())
	}
}

// isWriterOf reports whether process, which is still running, has written the file of record.
func (m *writerMonitor) isWriterOf(process procfs.Process, record loadhistory.Record) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if watched := m.watched[process]; watched != nil && slices.Contains(watched.recordIDs, record.ID) {
		return true
	}
	commit := m.provisional[record.SnapshotID]
	return commit != nil && commit.hasWriter(process)
}

// waitForExited returns once the failure of every writer that has exited is in the load history.
func (m *writerMonitor) waitForExited() {
	m.mu.Lock()
	writers := slices.Collect(maps.Values(m.watched))
	m.mu.Unlock()
	for _, writer := range writers {
		if writer.exit.IsDone() {
			<-writer.handled
		}
	}
}
