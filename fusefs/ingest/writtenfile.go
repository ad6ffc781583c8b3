package ingest

import (
	"context"
	"io/fs"
	"sync"
	"time"

	"icefs/fusefs/caller"
	"icefs/fusefs/compat"
	"icefs/fusefs/loadhistory"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/procfs"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
)

// FileAttr is what stat shows of an input file.
type FileAttr struct {
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
}

func (a FileAttr) toRecordAttributes() loadhistory.Attributes {
	return loadhistory.NewAttributes(a.Mode, a.ModTime)
}

// AttrChange is a chmod, utimes or truncate. Nil fields stay as they are.
type AttrChange struct {
	Mode    *fs.FileMode
	ModTime *time.Time
	Size    *int64
}

// OpenFlags say how a file is opened.
type OpenFlags struct{ Write, Truncate, Append, Exclusive bool }

// WrittenFile is the name and attributes under which an input file is being, or has been, written.
// Every lookup returns a new one, so two programs that copy to one name at once never share an upload.
type WrittenFile struct {
	Target Target

	mu     sync.Mutex
	name   string
	attr   FileAttr
	upload *Upload
	// isRecorded is set when changes of attr must reach the load history.
	isRecorded bool
}

// placeholder keeps a name resolving that has no load record. Tools reopen or chmod a file by name just after they close it.
type placeholder struct {
	file *WrittenFile
	// onlyFor, if set, is the one process that sees the name.
	onlyFor *procfs.Process
}

const placeholderTTL = time.Minute

var errChangeInPlace = errkind.NotPermitted.Errorf("the file was inserted, and cannot be changed in place: append to it, or write it again")

// NewFile returns an empty file, whose name resolves once StartUpload is called.
func (t Target) NewFile(name string, mode fs.FileMode) *WrittenFile {
	return &WrittenFile{Target: t, name: name, attr: FileAttr{Mode: mode.Perm(), ModTime: time.Now()}}
}

// FindFile looks for an open upload, then a load record, then a placeholder. It returns nil if there is none.
func (t Target) FindFile(ctx context.Context, name string) (*WrittenFile, error) {
	if _, isData := input.GetFormat(name); !isData {
		return nil, nil
	}
	in, path := t.Ingester, mountpath.Join(t.Path(), name)
	if uploads := in.listUploadsAt(path); len(uploads) > 0 {
		return &WrittenFile{Target: t, name: name, attr: uploads[0].file.Attr()}, nil
	}
	resolved, err := t.Resolve(ctx)
	if resolved.IsInvalidPath(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	record, err := t.findLoadRecord(ctx, resolved, name)
	if err != nil {
		return nil, err
	}
	if record != nil && !in.isAboutToReplace(ctx, path) {
		return &WrittenFile{Target: t, name: name, attr: FileAttr{record.Mode.Perm(), record.Size, record.GetModTime()}, isRecorded: true}, nil
	}
	if p, exists := in.placeholders.Get(path); exists && (p.onlyFor == nil || *p.onlyFor == caller.GetProcess(ctx)) {
		return &WrittenFile{Target: t, name: name, attr: p.file.Attr()}, nil
	}
	return nil, nil
}

// isAboutToReplace reports whether the caller will create path with O_EXCL, in order to replace it.
func (in *Ingester) isAboutToReplace(ctx context.Context, path string) bool {
	replacer, exists := in.replacers.Get(path)
	return exists && replacer == caller.GetProcess(ctx) || in.treeCopiers.Get(ctx).Clobbers
}

// UnlinkFile removes a written name. It removes no rows but those of an open upload, or of DuckDB's failed COPY.
func (t Target) UnlinkFile(ctx context.Context, resolved ResolvedDir, name string) error {
	in, path, process := t.Ingester, mountpath.Join(t.Path(), name), caller.GetProcess(ctx)
	for _, u := range in.listUploadsAt(path) {
		u.Fail(errkind.NotPermitted.Errorf("the file was removed before it was closed, so nothing was inserted"))
	}
	in.placeholders.Delete(path)
	// Other programs also remove a name to use it again, so no other unlink reverts a commit.
	if upload, exists := in.failedCopies.Delete(path); exists && upload.opener == process {
		defer in.activity.BeginCommit()()
		if resolved.Table != nil {
			defer in.onCommit(ctx, resolved.Table, nil)
		}
		return in.writers.revertCommit(upload, "DuckDB removed the file of a failed COPY")
	}
	history := t.getLoadHistory(resolved)
	if history == nil {
		return nil
	}
	if compat.IdentifyTool(process).UnlinksToReplace() {
		in.replacers.Put(path, process, placeholderTTL)
		return nil
	}
	recordPaths := resolved.listRecordPaths(name)
	newest, err := history.FindNewest(ctx, recordPaths)
	if err != nil || newest == nil {
		return err
	}
	defer in.activity.BeginCommit()()
	// A writer that removes its own output may be failing, and its rerun must still find the rows.
	if in.writers.isWriterOf(process, *newest) {
		return history.MarkUnlinked(context.WithoutCancel(ctx), recordPaths)
	}
	return history.RemoveRecords(context.WithoutCancel(ctx), recordPaths)
}

// Rename renames the open uploads, the placeholder and the load records of f within its directory. It moves no rows.
func (f *WrittenFile) Rename(ctx context.Context, resolved ResolvedDir, newName string) error {
	in, oldName, oldPath := f.Target.Ingester, f.getName(), f.Path()
	format, _ := input.GetFormat(newName)
	for _, u := range in.listUploadsAt(oldPath) {
		if u.nameFormat != format {
			return errkind.NotPermitted.Errorf("the file is being inserted in the format of its name %q: keep the extension", oldName)
		}
		u.file.mu.Lock()
		u.file.name = newName
		u.file.mu.Unlock()
	}
	in.placeholders.Rename(oldPath, mountpath.Join(f.Target.Path(), newName))
	history := f.Target.getLoadHistory(resolved)
	if history == nil {
		return nil
	}
	defer in.activity.BeginCommit()()
	return history.RenameRecords(context.WithoutCancel(ctx), resolved.listRecordPaths(oldName), newName)
}

func (f *WrittenFile) getName() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.name
}

func (f *WrittenFile) Path() string { return mountpath.Join(f.Target.Path(), f.getName()) }

func (f *WrittenFile) Attr() FileAttr {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.attr
}

// getUpload returns nil if f has not been opened for writing, or has been committed.
func (f *WrittenFile) getUpload() *Upload {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.upload
}

// RecordStat records an fstat, which tells a complete DuckDB COPY from a failed one.
func (f *WrittenFile) RecordStat(ctx context.Context) {
	if u := f.getUpload(); u != nil {
		u.duckDBDetector.RecordStat(func() bool { return caller.GetProcess(ctx) == u.opener })
	}
}

// SetAttr applies change, also to the load record.
func (f *WrittenFile) SetAttr(ctx context.Context, change AttrChange) error {
	switch u := f.getUpload(); {
	case change.Size == nil:
	case u != nil:
		if err := u.truncate(*change.Size); err != nil {
			return err
		}
	case *change.Size != f.Attr().Size:
		return errChangeInPlace
	}
	f.mu.Lock()
	if change.Mode != nil {
		f.attr.Mode = change.Mode.Perm()
	}
	if change.ModTime != nil {
		f.attr.ModTime = *change.ModTime
	}
	name, attributes, isRecorded := f.name, f.attr.toRecordAttributes(), f.isRecorded
	f.mu.Unlock()
	if !isRecorded || change.Mode == nil && change.ModTime == nil {
		return nil
	}
	resolved, err := f.Target.ResolveForWrite(ctx)
	if err != nil {
		return err
	}
	record, err := f.Target.findLoadRecord(ctx, resolved, name)
	if record != nil && record.Attributes != attributes {
		return f.Target.getLoadHistory(resolved).SetAttributes(ctx, record.ID, attributes)
	}
	return err
}

// setSize records a write or truncate.
func (f *WrittenFile) setSize(size int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.attr.Size, f.attr.ModTime, f.isRecorded = size, time.Now(), false
}

// detachUpload lets the upload be collected, since the kernel may keep f for much longer.
func (f *WrittenFile) detachUpload(isRecorded bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.upload, f.isRecorded = nil, f.isRecorded || isRecorded
}

// addPlaceholder shows the name only to writer if isPrivate is set, and in an overwrite directory,
// where the next rsync would otherwise skip its overwrite.
func (f *WrittenFile) addPlaceholder(writer procfs.Process, isPrivate bool) {
	p := placeholder{file: f}
	if isPrivate || f.Target.ReplacesRows() {
		p.onlyFor = &writer
	}
	f.Target.Ingester.placeholders.Put(f.Path(), p, placeholderTTL)
}
