package ingest

import (
	"slices"
	"syscall"

	"icefs/fusefs/compat"
	"icefs/fusefs/procfs"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
)

// uploadWriters is what an upload knows about the processes that write it. The upload's lock guards it.
type uploadWriters struct {
	// processes may omit writers that have exited successfully.
	processes []writerProcess
	// withOpenOutput have the file as their standard output, and withClosedOutput are those that have closed it.
	withOpenOutput   map[procfs.Thread]redirectedWriter
	withClosedOutput []writerProcess
	// wasOpenerOutput is set once the file has been seen as its opener's standard output.
	wasOpenerOutput bool
	hasInvisible    bool
}

// writerProcess is a process that has written to an upload.
type writerProcess struct {
	procfs.Process
	exit *procfs.ExitWatch
}

type redirectedWriter struct {
	writerProcess
	// isInherited is set for a program, other than a shell, that did not open the file itself.
	isInherited bool
}

// ErrWriterNotVisible refuses a file whose last close, or whose writer's success, could only be guessed.
var ErrWriterNotVisible = errkind.NotPermitted.Errorf("icefs cannot see a process that holds this file " +
	"(another PID namespace or user, or no ptrace access), so it cannot determine whether the file is complete: " +
	"write it under a scratch name and rename it, or use `icefs load`")

var errMissingFooter = errkind.Invalid.Errorf("the file has no Parquet or ORC footer, so it is incomplete and was not inserted")

// NewWriterFailedError refuses a file that a process did not finish.
func NewWriterFailedError(pid procfs.Thread, status syscall.WaitStatus) error {
	return errkind.NotPermitted.Errorf("%s while it held the file, so nothing was committed", procfs.DescribeExit(pid, status))
}

// AddWriter is called before the first write of each visible thread. file identifies the upload in /proc.
func (u *Upload) AddWriter(process procfs.Process, file procfs.FileID) {
	writer := writerProcess{process, procfs.WatchExit(process)}
	isOutput, isOpenerOutput := process.PID.HasStandardOutput(file), u.opener.PID.HasStandardOutput(file)
	tool := compat.IdentifyTool(process)
	// If the opener was a shell and the writer is not, it has run exec.
	isInherited := (process != u.opener || u.openerTool.IsShell) && !tool.IsShell
	u.mu.Lock()
	defer u.mu.Unlock()
	w := &u.writers
	w.processes = slices.DeleteFunc(w.processes, func(other writerProcess) bool { return other.Process == process || other.hasSucceeded() })
	w.processes, w.wasOpenerOutput = append(w.processes, writer), w.wasOpenerOutput || isOpenerOutput
	// ssh writes through a duplicate, and has replaced descriptor 1 by then.
	if isOutput || isInherited && w.wasOpenerOutput {
		w.withOpenOutput[process.PID] = redirectedWriter{writer, isInherited}
		u.isStandardOutput.Store(true)
		// The last close is the opener's.
		if !tool.ClosesStandardOutput || process != u.opener {
			u.ignoresCloseError.Store(true)
		}
	}
}

func (w writerProcess) hasSucceeded() bool {
	if !w.exit.IsDone() {
		return false
	}
	status, err := w.exit.WaitForStatus()
	return err == nil && !procfs.IsFailure(status)
}

// RecordClose is called for each close by a visible thread that has not failed.
func (u *Upload) RecordClose(thread procfs.Thread, state procfs.State, file procfs.FileID) {
	// A shell closes its first descriptor once it has duplicated that to 1.
	isOpenerOutput := u.openerTool.IsShell && state.PID == u.opener.PID && u.file.Attr().Size == u.repeat.appendOffset &&
		thread.HasStandardOutput(file)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writers.wasOpenerOutput = u.writers.wasOpenerOutput || isOpenerOutput
	writer, isRedirected := u.writers.withOpenOutput[state.PID]
	switch {
	case u.state.hasEnded():
	case state.IsExiting && state.PID == u.opener.PID && u.openerTool.ClosesWhenComplete:
		u.endLocked(errkind.NotPermitted.Errorf("the SFTP server (process %d) exited without closing the file, "+
			"so the transfer was interrupted and nothing was committed", state.PID))
	case state.IsExiting:
		delete(u.writers.withOpenOutput, state.PID)
	case isRedirected && (writer.isInherited || thread.HasClosedStandardOutput()):
		// A program does that as it exits. An opener that only ends a redirection restores descriptor 1 instead.
		delete(u.writers.withOpenOutput, state.PID)
		u.writers.withClosedOutput = append(u.writers.withClosedOutput, writer.writerProcess)
	}
}

// RecordInvisibleProcess records that Finish may be called before the last close, or after a writer has failed.
func (u *Upload) RecordInvisibleProcess() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.writers.hasInvisible = true; !u.state.hasEnded() && !u.mayHaveFooterLocked() {
		u.endLocked(ErrWriterNotVisible)
	}
}

// mayHaveFooterLocked reports whether the file is Parquet or ORC, or may turn out to be. Its footer then proves it complete.
func (u *Upload) mayHaveFooterLocked() bool {
	return !u.format.IsStreamable() && (u.head == nil || input.MayHaveFooter(u.head))
}

// hasFooterLocked reports whether a Parquet or ORC file is complete.
func (u *Upload) hasFooterLocked() bool {
	return u.spool != nil && u.receivedBytes >= u.size && input.HasFooter(u.spool, u.size)
}

// checkClosedOutputs fails if a writer has closed its standard output and then failed.
func (w *uploadWriters) checkClosedOutputs() error {
	w.withClosedOutput = slices.DeleteFunc(w.withClosedOutput, writerProcess.hasSucceeded)
	for _, writer := range w.withClosedOutput {
		if !writer.exit.IsDone() {
			continue
		}
		if status, err := writer.exit.WaitForStatus(); err == nil && procfs.IsFailure(status) {
			return errkind.NotPermitted.Errorf("%s after it wrote the file as its standard output, so nothing was committed",
				procfs.DescribeExit(writer.PID, status))
		}
	}
	return nil
}

// listUndecidedWritersLocked returns the writers whose exit status will say whether the file is complete.
func (u *Upload) listUndecidedWritersLocked() ([]writerProcess, error) {
	if err := u.writers.checkClosedOutputs(); err != nil {
		return nil, err
	}
	undecided := slices.Clone(u.writers.withClosedOutput)
	transfer := compat.Transfer{
		Size: u.repeat.appendOffset + u.size, MayBeTruncated: input.MayBeTruncated(u.head, u.tail[:]) && !u.hasFooterLocked(),
		IsSynced: u.isSynced, IsSizeSet: u.isSizeSet,
	}
	switch u.openerTool.AssessTransfer(transfer, u.opener.ListInputFiles) {
	case compat.Incomplete:
		return nil, errkind.NotPermitted.Errorf("the transfer stopped after %d bytes, before the end of its source, "+
			"so nothing was committed", transfer.Size)
	case compat.CompleteUnlessFailed:
		return append(undecided, u.writers.processes...), nil
	}
	return undecided, nil
}
