// Package scratch is the staging store. It keeps the files and directories with scratch names
// (see [IsScratchName]) as ordinary files in the state directory, until a rename commits them.
//
// Each directory of the mount that holds scratch has a root there. The root's children are top-level entries.
//
//	HASH/place     the directory's mount path
//	HASH/files/    its top-level entries
//	HASH/hex       present unless release 0.1.0, whose binary keys are in base64, made the root
//	intents/TOKEN  the write-ahead record of a directory that is being committed (intent.go)
//
// The tree is mirrored in memory, so that an [Entry] keeps its identity through renames.
//
// A file is converted to data files at its close, for the name that it will most likely get: the
// kernel holds directory locks during a rename, which should then only have to commit. The rename
// seals the entry, calls ingest.Commit and removes the entry (commit.go).
package scratch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"icefs/fusefs/activity"
	"icefs/fusefs/catalogcache"
	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/tableformat/base/localfile"
)

// Store is safe for concurrent use.
//
// A change of the tree holds changeMu throughout, and mu only while it updates memory, so readers, which
// take only mu, never wait for a removal or an fsync. Neither is held while rows are converted or committed.
type Store struct {
	dir      string
	catalog  *catalogcache.Cache
	activity *activity.Recorder
	// removeAll and syncPath are the slow disk operations, which tests replace.
	removeAll, syncPath func(path string) error

	changeMu sync.Mutex
	mu       sync.Mutex
	// roots are indexed by mount path.
	roots  map[string]*Entry
	lastID int64
	// entryBeingRemoved is detached, but may still be on disk.
	entryBeingRemoved *Entry
	// inDoubtIntents have an unknown commit state, and no request is working on them.
	inDoubtIntents []*intent
}

const (
	mountPathFile = "place"
	filesDir      = "files"
	hexMarkerFile = "hex"
)

// Open loads the scratch in the state directory of catalog. Call RecoverIntents next.
func Open(catalog *catalogcache.Cache, recorder *activity.Recorder) (*Store, error) {
	s := &Store{
		dir: filepath.Join(catalog.StateDir, "scratch", "v1"), catalog: catalog, activity: recorder,
		removeAll: os.RemoveAll, syncPath: localfile.SyncPath, roots: map[string]*Entry{},
	}
	rootDirs, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, rootDir := range rootDirs {
		// A file is missing if a crash came before the root was complete, and then it holds nothing.
		if err := s.loadRoot(filepath.Join(s.dir, rootDir.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("reading scratch: %w", err)
		}
	}
	return s, s.loadIntents()
}

func (s *Store) loadRoot(rootDir string) error {
	mountPath, err := os.ReadFile(filepath.Join(rootDir, mountPathFile))
	if err != nil || rootDir != s.getRootDir(string(mountPath)) {
		return err
	}
	root := &Entry{store: s, name: string(mountPath), children: map[string]*Entry{}, filesPath: filepath.Join(rootDir, filesDir)}
	_, markerErr := os.Stat(filepath.Join(rootDir, hexMarkerFile))
	if err := root.loadChildren(markerErr != nil); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.roots[root.name] = root
	s.removeRootIfEmpty(root)
	return nil
}

// loadChildren needs no lock, since the store is not shared yet.
func (e *Entry) loadChildren(hasBase64Keys bool) error {
	files, err := os.ReadDir(e.getDiskPathLocked())
	for _, file := range files {
		child := e.addChildLocked(file.Name(), file.IsDir())
		if hasBase64Keys {
			child.base64Name = child.name
		}
		if file.IsDir() {
			err = errors.Join(err, child.loadChildren(hasBase64Keys))
		}
	}
	return err
}

func (s *Store) getRootDir(mountPath string) string {
	sum := sha256.Sum256([]byte(mountPath))
	return filepath.Join(s.dir, hex.EncodeToString(sum[:16]))
}

// NewRoot returns a directory for Mkdir, Create or Move to put a top-level entry of target in.
// They store it only if target has no root yet.
func (s *Store) NewRoot(target ingest.Target) *Entry {
	return &Entry{store: s, name: target.CanonicalPath(), children: map[string]*Entry{}, target: target}
}

// changeDir calls change with changeMu held, and with e or, if e is from NewRoot, the stored root.
func (e *Entry) changeDir(change func(dir *Entry) error) error {
	s := e.store
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if e.parent != nil {
		return change(e)
	}
	root := s.roots[e.name]
	if root == nil {
		rootDir := s.getRootDir(e.name)
		root, e.filesPath = e, filepath.Join(rootDir, filesDir)
		if err := os.MkdirAll(e.filesPath, ownerDirBits); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(rootDir, hexMarkerFile), nil, ownerFileBits); err != nil {
			return err
		}
		if err := s.writeSynced(filepath.Join(rootDir, mountPathFile), []byte(e.name)); err != nil {
			return err
		}
	}
	s.mu.Lock()
	s.roots[e.name], root.target = root, e.target
	s.mu.Unlock()
	defer s.removeRootIfEmpty(root)
	return change(root)
}

// removeRootIfEmpty needs changeMu held, and mu not.
func (s *Store) removeRootIfEmpty(root *Entry) {
	if len(root.children) == 0 && s.roots[root.name] == root {
		s.mu.Lock()
		delete(s.roots, root.name)
		s.mu.Unlock()
		_ = s.removeAll(s.getRootDir(root.name)) // An empty root that stays is removed at the next start.
	}
}

func (s *Store) writeSynced(path string, content []byte) error {
	if err := os.WriteFile(path, content, 0o666); err != nil {
		return err
	}
	return s.syncPath(path)
}

// syncParents syncs the directories from path's up to the store's, any of which may be new.
func (s *Store) syncParents(path string) (err error) {
	for err == nil && path != s.dir {
		path = filepath.Dir(path)
		err = s.syncPath(path)
	}
	return err
}

// FindTopLevel returns the top-level entry name of target, or nil.
func (s *Store) FindTopLevel(target ingest.Target, name string) *Entry {
	if !IsScratchName(name) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	root := s.roots[target.CanonicalPath()]
	if root == nil {
		return nil
	}
	root.target = target
	return root.children[name]
}

// RemoveTopLevel removes the top-level entries at mountPath whose names match, unless they are being committed.
func (s *Store) RemoveTopLevel(mountPath string, matches func(name string) bool) (err error) {
	s.mu.Lock()
	var entries []*Entry
	if root := s.roots[mountPath]; root != nil {
		entries = slices.DeleteFunc(slices.Collect(maps.Values(root.children)), func(e *Entry) bool { return !matches(e.name) })
	}
	s.mu.Unlock()
	for _, e := range entries {
		// The state is read with changeMu held, since a commit may start between two removals.
		removeErr := e.removeIf(func() error {
			if e.state == sealed {
				return errSealed
			}
			return nil
		})
		if removeErr != errSealed && removeErr != errRemoved {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}

// ListMountPaths returns the sorted mount paths at or below dir that hold scratch.
func (s *Store) ListMountPaths(dir string) (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path := range s.roots {
		if mountpath.Contains(dir, path) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// ListRows returns the rows of .meta/scratch.csv: all scratch at and below dir, which no directory listing shows.
func (s *Store) ListRows(dir string) [][]string {
	rows, mountPaths := [][]string{{"path", "type", "size", "modified"}}, s.ListMountPaths(dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, mountPath := range mountPaths {
		if s.roots[mountPath] == nil {
			continue
		}
		for _, e := range s.roots[mountPath].listSubtreeLocked()[1:] {
			attr, kind := e.statLocked(), "file"
			if e.isDir() {
				attr.Size, kind = 0, "directory"
			}
			path := strings.TrimPrefix(e.getPathLocked()[len(dir):], "/")
			rows = append(rows, []string{path, kind, strconv.FormatInt(attr.Size, 10), attr.ModTime.UTC().Format(time.RFC3339)})
		}
	}
	return rows
}

// DiscardConversions removes the data files of scratch that was never renamed from the warehouse.
func (s *Store) DiscardConversions() {
	var stale inputFiles
	defer stale.discard()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, root := range s.roots {
		root.takeConversionsLocked(&stale)
	}
}
