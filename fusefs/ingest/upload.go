package ingest

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/compat"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/procfs"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
	"icefs/tableformat/storage"
)

// uploadState is explained in the package comment.
type uploadState int

const (
	stateEmpty uploadState = iota
	stateNeedsTruncate
	stateStreaming
	stateSpooling
	stateFinished
	stateFailed
)

func (s uploadState) hasEnded() bool { return s >= stateFinished }

// Upload is a WrittenFile that is open for writing. It is safe for concurrent use.
type Upload struct {
	file           *WrittenFile
	nameFormat     input.Format
	opener         procfs.Process
	openerTool     compat.Tool
	repeat         RepeatRule
	duckDBDetector compat.DuckDBCopyDetector
	// isStandardOutput is set once the file is a writer's standard output. Each write is then validated at once.
	isStandardOutput atomic.Bool
	// ignoresCloseError is set once such a writer may not report an error from the last close.
	ignoresCloseError atomic.Bool

	mu      sync.Mutex
	state   uploadState
	failure activity.StickyError
	// size does not include repeat.appendOffset.
	size, receivedBytes int64
	// format is nameFormat, refined by the first write.
	format input.Format
	// head and tail are the first and last bytes.
	head []byte
	tail [2]byte
	// isSynced and isSizeSet record an fsync and an ftruncate since the last write.
	isSynced, isSizeSet bool
	writers             uploadWriters
	// textBuffer passes text on in order: to load and hasher, or to spool and validator.
	textBuffer reorderBuffer

	// In stateStreaming, load converts the text and compares it with earlier.
	load    *tableformat.Load
	hasher  *xxh3.Hasher
	earlier earlierLoad
	// In stateSpooling, validator is set for text if isStandardOutput is.
	spool     *os.File
	validator textValidator
}

// textValidator fails the Write that completes an invalid record.
type textValidator interface {
	io.Writer
	Abort()
}

var errAppendToOverwrite = errkind.NotPermitted.Errorf("each append would be an overwrite or upsert of its own, and could replace the rows of the one before: " +
	"write the whole file under a scratch name in the table, then rename it into this directory")

// StartUpload opens f for writing. If f is open already, as through /dev/stdout or /proc/self/fd, it returns that upload.
func (f *WrittenFile) StartUpload(ctx context.Context, flags OpenFlags) (*Upload, error) {
	if u := f.getUpload(); u != nil && !u.getState().hasEnded() {
		if flags.Truncate {
			return u, u.truncate(0)
		}
		return u, nil
	}
	if flags.Append && f.Target.ReplacesRows() {
		return nil, errAppendToOverwrite
	}
	in, size := f.Target.Ingester, f.Attr().Size
	format, _ := input.GetFormat(f.getName())
	u := &Upload{file: f, nameFormat: format, format: format, opener: caller.GetProcess(ctx)}
	if isVisible := u.opener.Exists() && u.opener.PID.CheckAccess() == nil; !isVisible && format.IsStreamable() {
		return nil, ErrWriterNotVisible
	}
	if err := CheckCommit(ctx, f.Target, CommitOptions{}); err != nil {
		return nil, err
	}
	u.openerTool, u.writers.withOpenOutput = compat.IdentifyTool(u.opener), map[procfs.Thread]redirectedWriter{}
	u.repeat = u.chooseRepeatRule(size, flags)
	if size > 0 && !flags.Truncate && !flags.Append && !u.openerTool.RewritesInPlace {
		u.state = stateNeedsTruncate
	} else {
		size = u.repeat.appendOffset
	}
	// The name is written again, or is about to be replaced, so its unlink no longer means a failed COPY.
	in.failedCopies.Delete(mountpath.Join(f.Target.Path(), compat.TrimDuckDBPrefix(f.getName())))

	f.mu.Lock()
	f.upload, f.attr.Size, f.isRecorded = u, size, f.isRecorded && size > 0
	f.mu.Unlock()
	in.activity.OpenUploads.Add(1)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.uploads[u] = struct{}{}
	return u, nil
}

// chooseRepeatRule takes the size that the name showed before it was opened.
func (u *Upload) chooseRepeatRule(size int64, flags OpenFlags) RepeatRule {
	target := u.file.Target
	replacer, wasUnlinked := target.Ingester.replacers.Delete(u.file.Path())
	switch {
	case flags.Append && !flags.Truncate && !flags.Exclusive:
		return RepeatRule{Policy: AppendRows, appendOffset: size}
	case u.openerTool.IsSynchronizer:
		return RepeatRule{Policy: Synchronize, NeedsHistory: !target.ReplacesRows()}
	case !flags.Exclusive || u.openerTool.Clobbers || wasUnlinked && replacer == u.opener:
		return RepeatRule{Policy: InsertUnlessRerun}
	case u.openerTool == compat.Tool{} && compat.HasDuckDB(u.opener):
		u.duckDBDetector.RecordExclusiveCreate()
		return RepeatRule{Policy: InsertUnlessRerun, finalName: compat.TrimDuckDBPrefix(u.file.getName())}
	}
	return RepeatRule{Policy: InsertIfAbsent, NeedsHistory: !target.ReplacesRows()}
}

func (u *Upload) getState() uploadState {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.state
}

// WriteAt fails the upload if it returns an error.
func (u *Upload) WriteAt(ctx context.Context, p []byte, offset int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.state.hasEnded() {
		u.endLocked(ErrWriterNotVisible) // In stateFinished, an earlier close was mistaken for the last.
	} else if err := u.writeLocked(ctx, p, offset-u.repeat.appendOffset); err != nil {
		u.endLocked(err)
	}
	return u.failure.Err()
}

func (u *Upload) writeLocked(ctx context.Context, p []byte, offset int64) (err error) {
	if offset < 0 || u.state == stateNeedsTruncate {
		return errChangeInPlace
	}
	u.recordWriteLocked(p, offset)
	if u.writers.hasInvisible && !u.mayHaveFooterLocked() {
		return ErrWriterNotVisible
	}
	if err := u.writers.checkClosedOutputs(); err != nil {
		return err
	}
	if u.state == stateEmpty {
		if err := u.startReceivingLocked(ctx); err != nil {
			return err
		}
	}
	if u.format.IsStreamable() {
		err = u.textBuffer.writeAt(p, offset) // to u.load or u.spool, as startReceivingLocked chose
	} else {
		_, err = u.spool.WriteAt(p, offset)
	}
	u.file.Target.Ingester.activity.BytesReceived.Add(int64(len(p)))
	u.file.setSize(u.repeat.appendOffset + u.size)
	return err
}

func (u *Upload) recordWriteLocked(p []byte, offset int64) {
	if offset == 0 {
		u.head = slices.Clone(p[:min(len(p), input.MagicSize)])
	}
	if end := offset + int64(len(p)); end > u.size {
		u.size = end
		for _, c := range p[max(len(p)-len(u.tail), 0):] {
			u.tail = [2]byte{u.tail[1], c}
		}
	}
	u.receivedBytes += int64(len(p))
	u.isSynced, u.isSizeSet = false, false
	u.duckDBDetector.RecordWrite()
}

// startReceivingLocked leaves stateEmpty. That waits for the first write, so that an empty file costs nothing.
func (u *Upload) startReceivingLocked(ctx context.Context) error {
	resolved, err := u.file.Target.ResolveForInsert(ctx)
	if err != nil {
		return err
	}
	u.format = u.format.ResolveByContent(u.head)
	u.textBuffer.tempDir = u.file.Target.Ingester.Entry.Cache.StateDir
	if resolved.Table == nil || !u.format.IsStreamable() || hasMergeSchemaProperty(resolved.State) {
		u.spool, err = storage.CreateUnlinkedTemp(u.textBuffer.tempDir)
		u.state, u.textBuffer.output = stateSpooling, u.spool
		if err != nil || !u.format.IsStreamable() || !u.isStandardOutput.Load() {
			return err
		}
		u.validator, err = u.newValidatorLocked(resolved)
		u.textBuffer.output = io.MultiWriter(u.spool, u.validator)
		return err
	}
	u.hasher = xxh3.New()
	u.load, err = resolved.Table.NewLoad(context.Background(), u.buildLoadOptionsLocked(resolved))
	u.state, u.textBuffer.output = stateStreaming, io.MultiWriter(u.hasher, u.load)
	return err
}

func (u *Upload) newValidatorLocked(resolved ResolvedDir) (textValidator, error) {
	if resolved.Table != nil {
		file := u.newInputFileLocked()
		validator, err := newMergeValidator(resolved.Table, file, u.spool, u.buildLoadOptionsLocked(resolved))
		file.earlier = u.earlier // The validator's load has just read it.
		return validator, err
	}
	properties, err := u.file.Target.Ingester.ReadPendingProperties()
	return input.NewValidatorWithProperties(context.Background(), u.format, properties), err
}

func (u *Upload) buildLoadOptionsLocked(resolved ResolvedDir) tableformat.LoadOptions {
	var keyFieldIDs []int
	if u.file.Target.isUpsert() {
		keyFieldIDs = resolved.State.Metadata.CurrentSchema().IdentifierFieldIDs
	}
	return tableformat.LoadOptions{
		Format: u.format, PartitionFilter: resolved.Dir.Filter(), ChecksEveryWrite: u.isStandardOutput.Load,
		IsUpsert: u.file.Target.isUpsert(), KeyFieldIDs: keyFieldIDs, IgnoresCloseError: u.ignoresCloseError.Load,
		GetPrevious: func(ctx context.Context) (_ input.PreviousLoad, err error) {
			u.earlier, err = u.newInputFileLocked().readEarlierLoad(ctx, resolved, "")
			return u.earlier.previous, err
		},
	}
}

func (u *Upload) newInputFileLocked() *InputFile {
	file := &InputFile{Target: u.file.Target, Name: u.file.getName(), Format: u.format, Attr: u.file.Attr(), Repeat: u.repeat}
	file.Attr.Size, file.Tool, file.convertedAfter = u.size, u.openerTool, u.earlier
	return file
}

func (u *Upload) truncate(size int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.duckDBDetector.RecordTruncate()
	switch start := u.repeat.appendOffset; {
	case u.state == stateNeedsTruncate && size == 0:
		u.state = stateEmpty
		u.file.setSize(0)
	case size == start+u.size:
		u.isSizeSet = true
	case u.state.hasEnded(), u.state == stateNeedsTruncate:
		return errChangeInPlace
	case u.state != stateSpooling || u.format.IsStreamable() || size < start:
		u.endLocked(newNotSequentialError("cannot change the size from %d to %d bytes", start+u.size, size))
	default:
		if err := u.spool.Truncate(size - start); err != nil {
			u.endLocked(err)
		}
		u.size = size - start
		u.file.setSize(size)
	}
	return u.failure.Err()
}

// Sync cannot commit, since more writes may follow. It returns any failure so far.
func (u *Upload) Sync() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.isSynced = true
	u.duckDBDetector.RecordSync()
	return u.failure.Err()
}

// NeedsFinish reports whether Finish has anything to commit or to report.
func (u *Upload) NeedsFinish() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.state.hasEnded() {
		return u.state == stateFailed
	}
	return u.size > 0 || u.file.Target.Mode == ModeOverwriteAll && u.state != stateNeedsTruncate
}

// Finish commits the file. Called again, it returns the same result.
func (u *Upload) Finish(ctx context.Context) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.state.hasEnded():
	case u.writers.hasInvisible && !u.hasFooterLocked():
		return errMissingFooter // The state stays, since this may not be the last close.
	default:
		// Any signal to the closing process cancels ctx, and must not interrupt a commit.
		u.endLocked(u.commitLocked(caller.WithProcess(context.WithoutCancel(ctx), u.opener)))
	}
	return u.failure.Err()
}

func (u *Upload) commitLocked(ctx context.Context) (err error) {
	defer errkind.Recover(&err)
	if err := u.textBuffer.checkComplete(); err != nil {
		return err
	}
	undecided, err := u.listUndecidedWritersLocked()
	if err != nil {
		return err
	}
	in, file := u.file.Target.Ingester, u.newInputFileLocked()
	defer in.activity.BeginCommit()()
	defer file.Discard()
	if u.state == stateStreaming {
		file.hash = input.FormatHash(u.hasher)
		if file.staged, err = u.load.Finish(); err != nil {
			return err
		}
	} else {
		file.WithContent = func(use func(*os.File) error) error { return use(u.spool) }
	}
	options := CommitOptions{Name: file.Name, IsWholeJob: u.openerTool.IsShell || u.writers.wasOpenerOutput}
	committed := committedUpload{path: u.file.Path(), opener: u.opener}
	if writers := u.writers.processes; len(undecided) == 0 {
		defer func() { in.writers.watchWriters(committed, writers) }()
	} else {
		provisional := in.writers.beginProvisional(undecided, file)
		options.snapshotID = provisional.snapshotID
		defer func() { go in.writers.keepOrRevert(provisional, committed, writers, in.activity.BeginCommit()) }()
	}

	committed.Result, err = Commit(ctx, file.Target, []*InputFile{file}, options)

	if committed.SnapshotID != 0 && u.duckDBDetector.IsFailedCopy() && !input.IsTruncationDetectable(u.head) {
		in.failedCopies.Put(committed.path, committed, placeholderTTL)
	}
	// A tree copier is not shown load records, and DuckDB's skipped tmp_NAME has none.
	isRecordHidden := u.openerTool.Clobbers || file.duplicate != nil && file.duplicate.Path != file.recordPath
	if (err == nil || u.size == 0) && (!committed.isRecorded || isRecordHidden) {
		u.file.addPlaceholder(u.opener, committed.isRecorded)
	}
	u.file.detachUpload(committed.isRecorded)
	return err
}

// Fail drops what was written, unless the upload has ended. Later calls return cause.
func (u *Upload) Fail(cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.state.hasEnded() {
		u.endLocked(cause)
	}
}

// Close ends an upload that Finish has not ended. Only an empty one succeeds.
func (u *Upload) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.state.hasEnded() {
		return nil
	}
	if u.size > 0 {
		u.endLocked(errors.New("the file was released before it was complete, so nothing was inserted"))
		return u.failure.Err()
	}
	if u.file.Attr().Size == 0 { // Otherwise the name has a load record, and must go when that does.
		u.file.addPlaceholder(u.opener, false)
	}
	u.file.detachUpload(false)
	u.endLocked(nil)
	return nil
}

// endLocked enters stateFailed, or stateFinished if cause is nil, and releases all resources.
func (u *Upload) endLocked(cause error) {
	hadEnded := u.state.hasEnded()
	u.state = stateFinished
	if u.failure.Set(cause); u.failure.IsSet() {
		u.state = stateFailed
	}
	if hadEnded {
		return
	}
	if u.load != nil {
		u.load.Abort() // After Finish it does nothing.
	}
	if u.validator != nil {
		u.validator.Abort()
	}
	if u.spool != nil {
		_ = u.spool.Close() // It is unlinked, and its bytes are no longer needed.
	}
	u.textBuffer.closeTempFile()
	u.textBuffer, u.load, u.spool, u.validator, u.hasher = reorderBuffer{}, nil, nil, nil, nil
	in := u.file.Target.Ingester
	in.activity.OpenUploads.Add(-1)
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.uploads, u)
}
