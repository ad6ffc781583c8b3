package scratch

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
)

// Entry is a scratch file or directory, or a root. Store.mu guards its fields.
// Writing parent, name or children needs changeMu too, so either lock allows reading them.
type Entry struct {
	// Identity is unique within the mount, and constant.
	Identity string

	store    *Store
	parent   *Entry
	name     string // For a root, its mount path.
	children map[string]*Entry
	// A root has the directory that it belongs to, and the disk path of its children.
	target    ingest.Target
	filesPath string

	// base64Name is the name that the entry had at the start of the mount, if release 0.1.0 may have stored it.
	base64Name string
	// removedAttr holds the last attributes of an entry that is removed but may still be open.
	removedAttr *ingest.FileAttr
	state       sealState
	// writers are the handles that the kernel has not released.
	writers []*Writer
	// changeCount counts writes and truncates, so that a conversion can tell that it is stale.
	changeCount int64
	converted   *ingest.InputFile
}

type sealState int

const (
	unsealed sealState = iota
	// sealed is the state during and after a commit.
	sealed
	// inDoubt follows a commit of unknown state. The entry may only be removed, or committed again.
	inDoubt
)

var (
	errRemoved = errkind.NotFound.Errorf("no such file or directory")
	errSealed  = errkind.NotPermitted.Errorf("this scratch is being inserted, or has been, so it cannot be changed")
	errInDoubt = errkind.NotPermitted.Errorf("the commit state of this scratch is unknown, so it cannot be changed: " +
		"repeat its rename, which inserts no row twice, or remove it")
)

// The daemon must be able to read and remove what it stores, whatever mode a user sets.
const (
	ownerFileBits = 0o600
	ownerDirBits  = 0o700
)

func (e *Entry) isDir() bool { return e.children != nil }

func (e *Entry) lockStore() (unlock func()) {
	e.store.mu.Lock()
	return e.store.mu.Unlock
}

func (e *Entry) addChildLocked(name string, isDir bool) *Entry {
	e.store.lastID++
	child := &Entry{Identity: "\x00scratch" + strconv.FormatInt(e.store.lastID, 10), store: e.store, parent: e, name: name}
	if isDir {
		child.children = map[string]*Entry{}
	}
	e.children[name] = child
	return child
}

// getTopLevelLocked returns e or its ancestor whose parent is a root.
func (e *Entry) getTopLevelLocked() *Entry {
	for e.parent.parent != nil {
		e = e.parent
	}
	return e
}

func (e *Entry) getRootLocked() *Entry { return e.getTopLevelLocked().parent }

func (e *Entry) getPathLocked() string {
	if e.parent == nil {
		return e.name
	}
	return mountpath.Join(e.parent.getPathLocked(), e.name)
}

func (e *Entry) getDiskPathLocked() string {
	if e.parent == nil {
		return e.filesPath
	}
	return filepath.Join(e.parent.getDiskPathLocked(), e.name)
}

// listSubtreeLocked returns e and its descendants, parents first and in order of name.
func (e *Entry) listSubtreeLocked() []*Entry {
	entries := []*Entry{e}
	for _, name := range slices.Sorted(maps.Keys(e.children)) {
		entries = append(entries, e.children[name].listSubtreeLocked()...)
	}
	return entries
}

func (e *Entry) checkChangeableLocked() error {
	if e.removedAttr != nil {
		return errRemoved
	}
	for ; e != nil; e = e.parent {
		switch e.state {
		case inDoubt:
			return errInDoubt
		case sealed:
			return errSealed
		}
	}
	return nil
}

func (e *Entry) statLocked() (attr ingest.FileAttr) {
	if e.removedAttr != nil {
		return *e.removedAttr
	}
	if info, err := os.Lstat(e.getDiskPathLocked()); err == nil {
		attr = ingest.FileAttr{Mode: info.Mode().Perm(), Size: info.Size(), ModTime: info.ModTime()}
	}
	if e.isDir() {
		attr.Mode |= fs.ModeDir
	}
	return attr
}

func (e *Entry) Path() string {
	defer e.lockStore()()
	return e.getPathLocked()
}

// Stat returns the attributes, whose Mode has fs.ModeDir for a directory.
func (e *Entry) Stat() ingest.FileAttr {
	defer e.lockStore()()
	return e.statLocked()
}

func (e *Entry) SetAttr(change ingest.AttrChange) error {
	if change.Size != nil {
		if err := e.truncateFile(*change.Size); err != nil && !errors.Is(err, errRemoved) {
			return err
		}
	}
	defer e.lockStore()()
	if e.removedAttr != nil {
		return nil // Tools set the mode or time through a descriptor after they have renamed the file.
	}
	if change.Mode != nil {
		if err := e.chmodLocked(*change.Mode); err != nil {
			return err
		}
	}
	if change.ModTime != nil {
		return os.Chtimes(e.getDiskPathLocked(), time.Time{}, *change.ModTime)
	}
	return nil
}

func (e *Entry) chmodLocked(mode fs.FileMode) error {
	if e.isDir() {
		mode |= ownerDirBits
	}
	return os.Chmod(e.getDiskPathLocked(), mode.Perm()|ownerFileBits)
}

// FindChild returns nil if the directory has no such name.
func (e *Entry) FindChild(name string) *Entry {
	defer e.lockStore()()
	if e.removedAttr != nil {
		return nil
	}
	return e.children[name]
}

// List returns the children in order of name.
func (e *Entry) List() (entries []layout.Entry) {
	defer e.lockStore()()
	for _, name := range slices.Sorted(maps.Keys(e.children)) {
		entries = append(entries, layout.Entry{Name: name, IsDir: e.children[name].isDir()})
	}
	return entries
}

func (e *Entry) Mkdir(name string, mode fs.FileMode) (child *Entry, err error) {
	err = e.changeDir(func(dir *Entry) error {
		defer dir.lockStore()()
		if err := dir.checkChangeableLocked(); err != nil {
			return err
		}
		if err := os.Mkdir(filepath.Join(dir.getDiskPathLocked(), name), ownerDirBits); err != nil {
			return err
		}
		child = dir.addChildLocked(name, true)
		return child.chmodLocked(mode)
	})
	return child, err
}

// Create adds a file and opens it.
func (e *Entry) Create(name string, mode fs.FileMode) (child *Entry, writer *Writer, err error) {
	err = e.changeDir(func(dir *Entry) error {
		defer dir.lockStore()()
		if err := dir.checkChangeableLocked(); err != nil {
			return err
		}
		file, err := os.OpenFile(filepath.Join(dir.getDiskPathLocked(), name), os.O_RDWR|os.O_CREATE|os.O_EXCL, ownerFileBits)
		if err != nil {
			return err
		}
		child = dir.addChildLocked(name, false)
		if err := child.chmodLocked(mode); err != nil {
			return errors.Join(err, file.Close())
		}
		writer = child.addWriterLocked(file)
		return nil
	})
	return child, writer, err
}

// Remove removes a file or an empty directory.
func (e *Entry) Remove() error {
	return e.removeIf(func() error {
		if err := e.checkChangeableLocked(); err != nil && e.state != inDoubt {
			return err
		} else if len(e.children) > 0 {
			return syscall.ENOTEMPTY
		}
		return nil
	})
}

// removeSubtree removes e and its descendants, also if they are sealed.
func (e *Entry) removeSubtree() error { return e.removeIf(func() error { return nil }) }

// removeIf detaches e first, so that no reader finds an entry whose file is gone.
func (e *Entry) removeIf(checkLocked func() error) error {
	s := e.store
	var stale inputFiles
	defer stale.discard()
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	s.mu.Lock()
	err := errRemoved
	if e.removedAttr == nil {
		err = checkLocked()
	}
	if err == nil {
		s.entryBeingRemoved = e
		e.detachLocked(&stale)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	err = s.removeAll(e.getDiskPathLocked())
	defer s.removeRootIfEmpty(e.getRootLocked())
	defer e.lockStore()()
	if s.entryBeingRemoved = nil; err != nil {
		e.reattachLocked()
	}
	return err
}

// detachLocked takes e, which is still on disk, out of the tree.
func (e *Entry) detachLocked(stale *inputFiles) {
	delete(e.parent.children, e.name)
	e.takeConversionsLocked(stale)
	for _, descendant := range e.listSubtreeLocked() {
		descendant.removedAttr = new(descendant.statLocked())
	}
}

// reattachLocked undoes detachLocked after the disk operation has failed.
func (e *Entry) reattachLocked() {
	e.parent.children[e.name] = e
	for _, descendant := range e.listSubtreeLocked() {
		descendant.removedAttr = nil
	}
}

// Move renames e to name in dir, and replaces a file or an empty directory of that name.
func (e *Entry) Move(dir *Entry, name string) error {
	var stale inputFiles
	defer stale.discard()
	return dir.changeDir(func(dir *Entry) error {
		defer e.store.removeRootIfEmpty(e.getRootLocked())
		newPath := filepath.Join(dir.getDiskPathLocked(), name)
		// While a replaced file is open, the rename does not free its blocks with mu held.
		if file, err := os.Open(newPath); err == nil {
			defer file.Close()
		}
		defer e.lockStore()()
		replaced := dir.children[name]
		err := cmp.Or(e.checkChangeableLocked(), dir.checkChangeableLocked())
		if err == nil && replaced != nil {
			err = replaced.checkChangeableLocked()
		}
		if err != nil || replaced == e {
			return err
		}
		if replaced != nil {
			replaced.detachLocked(&stale)
		}
		// Not os.Rename, which does not replace an empty directory.
		if err := syscall.Rename(e.getDiskPathLocked(), newPath); err != nil {
			if replaced != nil {
				replaced.reattachLocked()
			}
			return err
		}
		delete(e.parent.children, e.name)
		e.parent, e.name, dir.children[name] = dir, name, e
		return nil
	})
}
