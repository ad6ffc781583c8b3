// Package cache stores bytes by immutable key. A key always has the same content, so entries
// are evicted but never invalidated.
//
// Values (decoded manifests, footers, partition tuples) are read whole. Files (materialized
// files and blocks of remote files) are opened, count against --cache-size, and are not evicted
// while open. LRU is the in-memory tier that callers put in front of either.
//
// Every entry is checksummed. Corruption, a full disk or a directory of another cache version
// causes misses, never wrong content.
package cache

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
)

// versionDirectory contains all entries. Raise its number when the bytes under an
// existing key change: Open removes the directories of other versions.
const versionDirectory = "icefs-cache-1"

var versionDirectoryPattern = regexp.MustCompile(`^icefs-cache-\d+$`)

// Store is a cache directory. It is safe for concurrent use by one process.
type Store struct {
	lockFile    *os.File
	smallValues *database
	largeValues *diskLRU
	files       *diskLRU

	builds       singleflightGroup[string, struct{}]
	hits, misses atomic.Int64
	closeOnce    sync.Once
}

// Open opens or creates the cache in dir, whose files may take maxFileBytes.
func Open(dir string, maxFileBytes int64) (*Store, error) {
	lock, err := lockDirectory(dir)
	if err != nil {
		return nil, err
	}
	removeOtherVersions(dir)
	root := filepath.Join(dir, versionDirectory)
	makeDirectory(root)
	return &Store{
		lockFile:    lock,
		smallValues: openDatabase(filepath.Join(root, "badger")),
		largeValues: openDiskLRU(filepath.Join(root, "values"), maxLargeValueBytes),
		files:       openDiskLRU(filepath.Join(root, "files"), maxFileBytes),
	}, nil
}

func lockDirectory(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the cache directory %s: %w", dir, err)
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open the cache directory: %w", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("the cache directory %s is in use by another mount: give each its own --cache-dir", dir)
		}
		return nil, fmt.Errorf("cannot lock the cache directory %s: %w", dir, err)
	}
	return lock, nil
}

func removeOtherVersions(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != versionDirectory && versionDirectoryPattern.MatchString(entry.Name()) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

// makeDirectory replaces any non-directory at path. It ignores errors, because
// later writes to path fail and report the cause.
func makeDirectory(path string) {
	if info, err := os.Lstat(path); err == nil && !info.IsDir() {
		_ = os.Remove(path)
	}
	_ = os.MkdirAll(path, 0o700)
}

// Close releases the directory. Files that are open stay readable.
func (s *Store) Close() (err error) {
	s.closeOnce.Do(func() {
		s.files.clearOverflow()
		s.smallValues.close()
		err = s.lockFile.Close()
	})
	return err
}

// Limit is the maximum total size of the files that are neither open nor retained.
func (s *Store) Limit() int64 { return s.files.maxBytes }

// Usage is the size and count of cached files, and the lookup counts of files and values.
type Usage struct {
	Bytes, Files, Hits, Misses int64
}

func (s *Store) GetUsage() Usage {
	bytes, files := s.files.getUsage()
	return Usage{Bytes: bytes, Files: files, Hits: s.hits.Load(), Misses: s.misses.Load()}
}

func (s *Store) recordLookup(hit bool) {
	if hit {
		s.hits.Add(1)
	} else {
		s.misses.Add(1)
	}
}
