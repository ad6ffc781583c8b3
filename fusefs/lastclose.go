package fusefs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"

	"icefs/fusefs/ingest"
	"icefs/fusefs/procfs"
	"icefs/fusefs/vfs"
)

// writeHandle is a file that is open for writing. At each FLUSH it makes two checks in /proc.
//
// If the closing process is exiting with a failure, the file may be incomplete and its transaction is aborted:
// for a non-zero status of the opener or a writer, and for a signal other than SIGPIPE in any process.
//
// If no process has the file open any more, this is the last close. vfs.Writer.Finish then runs
// in the FLUSH request, whose error close returns.
type writeHandle struct {
	fileHandle
	writer    vfs.Writer
	openCount int // Guarded by writeHandleTable.

	mu sync.Mutex
	// users has the threads that have opened or written the file.
	users map[procfs.Thread]fileUser
}

type fileUser struct {
	process    procfs.Process // zero if the thread is invisible
	hasWritten bool
}

var (
	_ fs.FileWriter  = (*writeHandle)(nil)
	_ fs.FileFlusher = (*writeHandle)(nil)
)

// execTimeout is how long a close waits for a forked child to call exec, which closes its O_CLOEXEC copy of the descriptor.
const execTimeout = time.Second

func (f *writeHandle) getFileID() procfs.FileID {
	return procfs.FileID{Device: f.node.server.device.Load(), Inode: f.node.StableAttr().Ino}
}

func (f *writeHandle) addUser(thread procfs.Thread, isWrite bool) {
	f.mu.Lock()
	user, isKnown := f.users[thread]
	f.mu.Unlock()
	if isKnown && (user.hasWritten || !isWrite) {
		return
	}
	process := user.process
	if !isKnown {
		process = thread.ReadProcess()
	}
	// An opener's access is checked again at its first write, because it may have run exec since.
	if !process.Exists() || thread.CheckAccess() != nil {
		process = procfs.Process{}
		f.noteInvisibleUser()
	} else if upload, isUpload := f.writer.(vfs.Upload); isUpload && isWrite {
		upload.AddWriter(process, f.getFileID())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users[thread] = fileUser{process: process, hasWritten: isWrite}
}

// listUserPIDs returns the visible processes that have opened or written the file.
func (f *writeHandle) listUserPIDs() (pids []procfs.Thread) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for user := range maps.Values(f.users) {
		if user.process.Exists() {
			pids = append(pids, user.process.PID)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// abortTransaction has no effect on a scratch file, which keeps what was written.
func (f *writeHandle) abortTransaction(cause error) {
	if transaction, isTransaction := f.writer.(vfs.Transaction); isTransaction {
		transaction.Fail(cause)
	}
}

func (f *writeHandle) noteInvisibleUser() {
	if upload, isUpload := f.writer.(vfs.Upload); isUpload {
		upload.RecordInvisibleProcess()
	} else {
		f.abortTransaction(ingest.ErrWriterNotVisible)
	}
}

func (f *writeHandle) Write(request context.Context, data []byte, off int64) (uint32, syscall.Errno) {
	errno := f.serveRequest(request, opWrite, func(ctx context.Context) error {
		f.addUser(getThread(request), true)
		defer f.invalidateDentries(ctx)
		return f.writer.WriteAt(ctx, data, off)
	})
	if errno != 0 {
		return 0, errno
	}
	return uint32(len(data)), 0
}

func (f *writeHandle) invalidateDentries(ctx context.Context) {
	if invalidator, ok := f.writer.(vfs.Invalidator); ok && invalidator.NeedsInvalidation() {
		f.node.server.dentries.invalidateRemoved(ctx, invalidator.AffectsPath)
	}
}

func (f *writeHandle) Fsync(request context.Context, _ uint32) syscall.Errno {
	return f.serveRequest(request, opWrite, func(context.Context) error { return f.writer.Sync() })
}

func (f *writeHandle) Flush(request context.Context) syscall.Errno {
	return f.serveRequest(request, opClose, func(ctx context.Context) error {
		closer := f.abortIfCloserDied(getThread(request))
		if !f.writer.NeedsFinish() || f.isStillOpen(closer) {
			return nil
		}
		return f.finishWriting(ctx)
	})
}

// abortIfCloserDied returns the PID of the closing thread, or 0 if that is invisible.
func (f *writeHandle) abortIfCloserDied(closer procfs.Thread) (pid procfs.Thread) {
	state, err := closer.ReadState()
	if err != nil {
		f.noteInvisibleUser()
		return 0
	}
	status := state.ExitStatus
	if status.Signaled() && procfs.IsFailure(status) || status != 0 && slices.Contains(f.listUserPIDs(), state.PID) {
		f.abortTransaction(ingest.NewWriterFailedError(state.PID, status))
	} else if upload, isUpload := f.writer.(vfs.Upload); isUpload {
		upload.RecordClose(closer, state, f.getFileID())
	}
	return state.PID
}

// isStillOpen reports whether a later close is known to follow.
func (f *writeHandle) isStillOpen(closer procfs.Thread) bool {
	users := f.listUserPIDs()
	if closer != 0 && !slices.Contains(users, closer) {
		users = append(users, closer)
	}
	for deadline := time.Now().Add(execTimeout); ; time.Sleep(time.Millisecond) {
		// A program that spawns a child shares its descriptors with it until exec.
		// The program's own close must still be the one that returns the result.
		switch state, err := f.node.server.scanner.FindOpenState(f.getFileID(), users); {
		case errors.Is(err, procfs.ErrNoAccess), errors.Is(err, procfs.ErrNotFound):
			f.noteInvisibleUser()
			return false
		case err != nil:
			// Waiting for RELEASE would let the writer exit 0 before its rows are committed.
			f.abortTransaction(fmt.Errorf("cannot determine whether another process has the file open, so nothing was committed: %w", err))
			return false
		case state != procfs.OpenUntilExec || time.Now().After(deadline):
			return state != procfs.Closed
		}
	}
}

func (f *writeHandle) finishWriting(ctx context.Context) error {
	// An exiting process loses its descriptors before its FLUSH arrives. One that is not found has already sent it.
	for _, pid := range f.listUserPIDs() {
		if state, err := pid.ReadState(); errors.Is(err, procfs.ErrNoAccess) {
			f.noteInvisibleUser()
		} else if state.ExitStatus != 0 {
			f.abortTransaction(ingest.NewWriterFailedError(pid, state.ExitStatus))
		}
	}
	defer f.invalidateDentries(ctx)
	return f.writer.Finish(ctx)
}

// Release finishes a transaction whose last close was not detected, such as a .ctl that another process also had open.
func (f *writeHandle) Release(request context.Context) syscall.Errno {
	if !f.node.server.writeHandles.release(f.writer) {
		return 0
	}
	if _, isTransaction := f.writer.(vfs.Transaction); isTransaction && f.writer.NeedsFinish() {
		_ = f.serveRequest(request, opClose, f.finishWriting) // serveRequest logs the error, which RELEASE cannot return.
	}
	return f.fileHandle.Release(request)
}

// writeHandleTable gives all opens of one vfs.Writer the same writeHandle, so that it has the users of all of them.
type writeHandleTable struct {
	mu       sync.Mutex
	byWriter map[vfs.Writer]*writeHandle
}

func (w *writeHandleTable) acquire(base fileHandle, writer vfs.Writer, opener procfs.Thread) *writeHandle {
	w.mu.Lock()
	f := w.byWriter[writer]
	if f == nil {
		f = &writeHandle{fileHandle: base, writer: writer, users: map[procfs.Thread]fileUser{}}
		w.byWriter[writer] = f
	}
	f.openCount++
	w.mu.Unlock()
	f.addUser(opener, false)
	return f
}

// release reports whether it has ended the last open of writer.
func (w *writeHandleTable) release(writer vfs.Writer) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.byWriter[writer]
	if f.openCount--; f.openCount == 0 {
		delete(w.byWriter, writer)
	}
	return f.openCount == 0
}
