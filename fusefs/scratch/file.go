package scratch

import (
	"context"
	"errors"
	"os"
	"slices"

	"icefs/fusefs/ingest"
)

// inputFiles collects conversions for removal after the locks are released, since that is storage I/O.
type inputFiles []*ingest.InputFile

func (files *inputFiles) discard() {
	for _, file := range *files {
		file.Discard()
	}
}

// takeConversionsLocked moves the conversions of e and its descendants to stale.
func (e *Entry) takeConversionsLocked(stale *inputFiles) {
	if e.converted != nil {
		*stale, e.converted = append(*stale, e.converted), nil
	}
	for _, child := range e.children {
		child.takeConversionsLocked(stale)
	}
}

// WithContent calls use with the open file, wherever it has been moved by then.
func (e *Entry) WithContent(use func(*os.File) error) error {
	reader, err := e.OpenReader()
	if err != nil {
		return err
	}
	return errors.Join(use(reader.file), reader.Close())
}

func (e *Entry) OpenReader() (Reader, error) {
	defer e.lockStore()()
	if e.removedAttr != nil {
		return Reader{}, errRemoved
	}
	file, err := os.Open(e.getDiskPathLocked())
	return Reader{file}, err
}

// OpenWriter opens the file for reading and writing.
func (e *Entry) OpenWriter(mustTruncate bool) (*Writer, error) {
	if mustTruncate {
		if err := e.truncateFile(0); err != nil {
			return nil, err
		}
	}
	defer e.lockStore()()
	if err := e.checkChangeableLocked(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(e.getDiskPathLocked(), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return e.addWriterLocked(file), nil
}

func (e *Entry) addWriterLocked(file *os.File) *Writer {
	w := &Writer{Reader: Reader{file}, entry: e, released: make(chan struct{})}
	e.writers = append(e.writers, w)
	return w
}

// truncateFile holds changeMu, which keeps a commit from starting meanwhile.
func (e *Entry) truncateFile(size int64) error {
	var stale inputFiles
	defer stale.discard()
	e.store.changeMu.Lock()
	defer e.store.changeMu.Unlock()
	unlock := e.lockStore()
	err := e.checkChangeableLocked()
	unlock()
	if err != nil {
		return err
	}
	err = os.Truncate(e.getDiskPathLocked(), size)
	// Only now, so that a conversion that ran meanwhile is dropped too.
	defer e.lockStore()()
	e.changeCount++
	e.takeConversionsLocked(&stale)
	return err
}

// Reader is a scratch file that is open for reading.
type Reader struct{ file *os.File }

func (r Reader) ReadAt(_ context.Context, p []byte, offset int64) (int, error) {
	return r.file.ReadAt(p, offset)
}

func (r Reader) Close() error { return r.file.Close() }

// Writer is a scratch file that is open for writing.
type Writer struct {
	Reader
	entry    *Entry
	released chan struct{}
	// isSynced and isFinished record an fsync and an apparent last close since the last write. Store.mu guards them.
	isSynced, isFinished bool
}

// WriteAt discards the file's conversion.
func (w *Writer) WriteAt(_ context.Context, p []byte, offset int64) error {
	e := w.entry
	var stale inputFiles
	e.store.mu.Lock()
	err := e.checkChangeableLocked()
	if e.removedAttr != nil && e.state == unsealed {
		err = nil // An unlinked file stays writable, as in any filesystem.
	}
	if err == nil {
		e.changeCount++
		w.isSynced, w.isFinished = false, false
		e.takeConversionsLocked(&stale)
	}
	e.store.mu.Unlock()
	if err != nil {
		return err
	}
	stale.discard()
	e.store.activity.BytesReceived.Add(int64(len(p)))
	_, err = w.file.WriteAt(p, offset)
	return err
}

// Sync makes the file and its name durable.
func (w *Writer) Sync() error {
	unlock := w.entry.lockStore()
	path, isRemoved := w.entry.getDiskPathLocked(), w.entry.removedAttr != nil
	w.isSynced = true
	unlock()
	if isRemoved {
		return nil
	}
	return errors.Join(w.file.Sync(), w.entry.store.syncParents(path))
}

// NeedsFinish reports whether Finish has yet to be called for the latest write.
func (w *Writer) NeedsFinish() bool {
	defer w.entry.lockStore()()
	return !w.isFinished
}

// Finish converts the file. It never fails: scratch may hold anything, and an invalid file is refused at its rename.
func (w *Writer) Finish(ctx context.Context) error {
	e := w.entry
	unlock := e.lockStore()
	w.isFinished = true
	file, changeCount := e.predictInputFileLocked(), e.changeCount
	unlock()
	if file == nil {
		return nil
	}
	defer e.store.activity.BeginCommit()()
	file.ConvertEarly(ctx)
	unlock = e.lockStore()
	isCurrent := e.changeCount == changeCount && e.converted == nil && e.checkChangeableLocked() == nil
	if isCurrent {
		e.converted = file
	}
	unlock()
	if !isCurrent {
		file.Discard()
	}
	return nil
}

// predictInputFileLocked returns the input file that e will most likely be at its rename, or nil if there is nothing to convert.
func (e *Entry) predictInputFileLocked() *ingest.InputFile {
	name, format, isData := GuessFinalName(e.name)
	attr, topLevel := e.statLocked(), e.getTopLevelLocked()
	if !isData || e.converted != nil || e.removedAttr != nil || attr.Size == 0 {
		return nil
	}
	root := topLevel.parent
	file := &ingest.InputFile{Target: e.getTargetLocked(root, root.target), Name: name, Format: format, Attr: attr, WithContent: e.WithContent}
	if e == topLevel {
		file.Repeat.Policy = ingest.Synchronize
	}
	return file
}

func (w *Writer) Close() error {
	unlock := w.entry.lockStore()
	w.entry.writers = slices.DeleteFunc(w.entry.writers, func(other *Writer) bool { return other == w })
	unlock()
	close(w.released)
	return w.file.Close()
}
