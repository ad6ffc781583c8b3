package cache

import (
	"context"
	"errors"
	"os"
	"sync"
)

// ErrTooLarge is returned for a single file that exceeds the Store's Limit.
var ErrTooLarge = errors.New("the file is larger than --cache-size")

// File is an open cached file. It cannot be evicted until it is closed.
type File struct {
	*os.File
	lru       *diskLRU
	item      *diskItem
	closeOnce sync.Once
}

// Size is the length of the file.
func (f *File) Size() int64 { return f.item.size }

// Close closes the file and lets it be evicted.
func (f *File) Close() error {
	f.closeOnce.Do(func() { f.lru.unpin(f.item) })
	return f.File.Close()
}

// Lookup opens the file under key if it is there.
func (s *Store) Lookup(key string) (*File, bool) {
	f, ok := s.files.open(hashKey(key))
	s.recordLookup(ok)
	return f, ok
}

// OpenOrBuild opens the file under key, and builds it first on a miss. build runs in the
// caller's goroutine and must not close w. Concurrent callers for key wait; if the
// builder is cancelled, one of them builds instead.
func (s *Store) OpenOrBuild(ctx context.Context, key string, build func(ctx context.Context, w *os.File) error) (*File, error) {
	digest := hashKey(key)
	f, hit := s.files.open(digest)
	s.recordLookup(hit)
	for f == nil {
		_, err := s.builds.do(ctx, key, func() (_ struct{}, err error) {
			if f, hit = s.files.open(digest); !hit {
				f, err = s.files.buildFile(digest, func(w *os.File) error { return build(ctx, w) })
			}
			return struct{}{}, err
		})
		if err != nil {
			return nil, err
		}
		if f == nil {
			f, _ = s.files.open(digest)
		}
	}
	return f, nil
}

// Remove deletes the file under key. Open handles stay readable.
func (s *Store) Remove(key string) {
	if item := s.files.pin(hashKey(key)); item != nil {
		s.files.discard(item)
	}
}

// CreateTempFile returns an empty, unlinked file on the disk of the cache. It does not count against Limit.
func (s *Store) CreateTempFile() (*os.File, error) {
	f, err := s.files.createTemp()
	if err == nil {
		_ = os.Remove(f.Name())
	}
	return f, err
}
