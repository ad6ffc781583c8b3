package cache

import (
	"cmp"
	"container/heap"
	"container/list"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// diskLRU is a directory of files with a size limit. A file's name encodes its key digest, size
// and checksum, so there is no index to corrupt and nothing to sync: a file that a crash
// left incomplete fails its checksum when it is first opened.
type diskLRU struct {
	dir      string
	maxBytes int64

	mu        sync.Mutex
	items     map[keyDigest]*diskItem
	idleItems list.List // of unpinned *diskItem, least recently used first
	sizeBytes int64     // without the overflow
	overflow  overflow
	// prefetched has the unpinned items that are not in idleItems or overflow.
	prefetched prefetchQueue
}

type diskItem struct {
	digest   keyDigest
	size     int64
	builtAt  int64 // Unix nanoseconds: the order of eviction after a restart
	checksum uint32
	// verifiedModTime is the modification time that the file had when it last passed its checksum.
	verifiedModTime atomic.Int64

	pinCount    int
	listElement *list.Element // in idleItems or, if isOverflow, in overflow.items
	// lastUsedAt is set only for the files that Retain has marked.
	lastUsedAt            time.Time
	isRetainedUntilOpened bool
	isOverflow            bool
	prefetch              *prefetchState
}

func (item *diskItem) formatFileName() string {
	b := binary.BigEndian.AppendUint64(item.digest[:], uint64(item.size))
	b = binary.BigEndian.AppendUint64(b, uint64(item.builtAt))
	return hex.EncodeToString(binary.BigEndian.AppendUint32(b, item.checksum))
}

func parseFileName(fileName string) (*diskItem, bool) {
	b, err := hex.DecodeString(fileName)
	if err != nil || len(b) != len(keyDigest{})+20 {
		return nil, false
	}
	digest, b := keyDigest(b), b[len(keyDigest{}):]
	item := &diskItem{
		digest:   digest,
		size:     int64(binary.BigEndian.Uint64(b)),
		builtAt:  int64(binary.BigEndian.Uint64(b[8:])),
		checksum: binary.BigEndian.Uint32(b[16:]),
	}
	return item, item.size >= 0
}

func openDiskLRU(dir string, limit int64) *diskLRU {
	s := &diskLRU{dir: dir, maxBytes: limit, items: map[keyDigest]*diskItem{}}
	s.overflow.getFreeBytes = func() int64 { return getFreeBytes(dir) }
	makeDirectory(dir)
	entries, _ := os.ReadDir(dir)
	var items []*diskItem
	for _, entry := range entries {
		item, ok := parseFileName(entry.Name())
		if !ok || s.items[item.digest] != nil || !entry.Type().IsRegular() {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
			continue
		}
		s.items[item.digest] = item
		s.sizeBytes += item.size
		items = append(items, item)
	}
	slices.SortFunc(items, func(a, b *diskItem) int { return cmp.Compare(a.builtAt, b.builtAt) })
	for _, item := range items {
		item.listElement = s.idleItems.PushBack(item)
	}
	s.evictTo(limit)
	return s
}

func (s *diskLRU) getPath(item *diskItem) string { return s.dir + "/" + item.formatFileName() }

func (s *diskLRU) getUsage() (bytes, files int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sizeBytes + s.overflow.sizeBytes, int64(len(s.items))
}

// open returns a file that passes its checksum, and discards one that does not.
func (s *diskLRU) open(digest keyDigest) (*File, bool) {
	f, ok := s.openUnverified(digest)
	if !ok {
		return nil, false
	}
	if !f.isIntact() {
		s.discard(f.item)
		f.Close()
		return nil, false
	}
	return f, true
}

func (f *File) isIntact() bool {
	info, err := f.Stat()
	if err != nil || info.Size() != f.item.size {
		return false
	}
	modified := info.ModTime().UnixNano()
	if modified == f.item.verifiedModTime.Load() {
		return true
	}
	sum, _, err := f.item.digest.computeFileChecksum(f.File)
	if err != nil || sum != f.item.checksum {
		return false
	}
	f.item.verifiedModTime.Store(modified)
	return true
}

// read is open for a value, which it returns whole.
func (s *diskLRU) read(digest keyDigest) ([]byte, bool) {
	f, ok := s.openUnverified(digest)
	if !ok {
		return nil, false
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() == f.Size() {
		value := make([]byte, f.Size())
		if _, err := io.ReadFull(f, value); err == nil && digest.computeChecksum(value) == f.item.checksum {
			return value, true
		}
	}
	s.discard(f.item)
	return nil, false
}

func (s *diskLRU) openUnverified(digest keyDigest) (*File, bool) {
	item := s.pin(digest)
	if item == nil {
		return nil, false
	}
	f, err := os.Open(s.getPath(item))
	if err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			s.discard(item)
		}
		s.unpin(item)
		return nil, false
	}
	return &File{File: f, lru: s, item: item}, true
}

// buildFile stores the output of write under digest, replacing any previous file, and opens it.
func (s *diskLRU) buildFile(digest keyDigest, write func(*os.File) error) (*File, error) {
	item, err := s.writeTempFile(digest, write)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		// The disk filled up before maxBytes was reached. Free space for the next attempt.
		s.clearOverflow()
		bytes, _ := s.getUsage()
		s.evictTo(bytes / 2)
		return nil, fmt.Errorf("no space for the cache in %s: free disk space, or lower --cache-size: %w", s.dir, err)
	}
	if err != nil {
		return nil, err
	}
	f, err := os.Open(s.getPath(item))
	if err != nil {
		_ = os.Remove(s.getPath(item))
		return nil, fmt.Errorf("cannot read the cache: %w", err)
	}
	item.pinCount = 1
	s.insert(item)
	return &File{File: f, lru: s, item: item}, nil
}

// put needs no temporary file, because the checksum of value is known before the write.
func (s *diskLRU) put(digest keyDigest, value []byte) {
	item := &diskItem{digest: digest, size: int64(len(value)), builtAt: time.Now().UnixNano(), checksum: digest.computeChecksum(value)}
	if err := os.WriteFile(s.getPath(item), value, 0o600); err != nil {
		_ = os.Remove(s.getPath(item))
		return
	}
	s.insert(item)
}

func (s *diskLRU) insert(item *diskItem) {
	s.mu.Lock()
	old := s.items[item.digest]
	if old != nil {
		s.removeLocked(old)
	}
	s.items[item.digest] = item
	s.sizeBytes += item.size
	if item.pinCount == 0 {
		item.listElement = s.idleItems.PushBack(item)
	}
	s.mu.Unlock()
	if old != nil {
		_ = os.Remove(s.getPath(old))
	}
	s.evictTo(s.maxBytes)
}

func (s *diskLRU) createTemp() (*os.File, error) {
	w, err := os.CreateTemp(s.dir, "building-")
	if errors.Is(err, fs.ErrNotExist) {
		makeDirectory(s.dir)
		w, err = os.CreateTemp(s.dir, "building-")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write to the cache directory %s: %w", s.dir, err)
	}
	return w, nil
}

func (s *diskLRU) writeTempFile(digest keyDigest, write func(*os.File) error) (*diskItem, error) {
	w, err := s.createTemp()
	if err != nil {
		return nil, err
	}
	defer os.Remove(w.Name())
	defer w.Close()
	if err := write(w); err != nil {
		return nil, err
	}
	info, err := w.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > s.maxBytes {
		return nil, ErrTooLarge
	}
	item := &diskItem{digest: digest, builtAt: time.Now().UnixNano()}
	if item.checksum, item.size, err = digest.computeFileChecksum(w); err != nil {
		return nil, err
	}
	item.verifiedModTime.Store(info.ModTime().UnixNano())
	if err := w.Close(); err != nil {
		return nil, err
	}
	return item, os.Rename(w.Name(), s.getPath(item))
}

func (s *diskLRU) pin(digest keyDigest) *diskItem {
	s.mu.Lock()
	defer s.mu.Unlock()
	item := s.items[digest]
	if item != nil {
		item.pinCount++
		if item.isRetainedUntilOpened {
			s.recordUseLocked(item)
			item.lastUsedAt, item.isRetainedUntilOpened = time.Time{}, false
		}
		s.dequeueLocked(item)
	}
	return item
}

func (s *diskLRU) unpin(item *diskItem) {
	s.mu.Lock()
	if !item.lastUsedAt.IsZero() {
		s.recordUseLocked(item)
	}
	switch item.pinCount--; {
	case item.pinCount > 0 || s.items[item.digest] != item:
	case item.prefetch != nil:
		heap.Push(&s.prefetched, item)
	default:
		item.listElement = s.idleItems.PushBack(item)
	}
	s.mu.Unlock()
	s.evictTo(s.maxBytes)
}

func (s *diskLRU) discard(item *diskItem) {
	s.mu.Lock()
	if s.items[item.digest] == item {
		s.removeLocked(item)
	}
	s.mu.Unlock()
	_ = os.Remove(s.getPath(item))
}

// evictTo evicts until the files take at most limit, or all that remain are open.
func (s *diskLRU) evictTo(limit int64) {
	var evicted []*diskItem
	s.mu.Lock()
	for s.sizeBytes > limit {
		item := s.selectVictimLocked(limit)
		if item == nil {
			break
		}
		if !s.moveToOverflowLocked(item) {
			s.removeLocked(item)
			evicted = append(evicted, item)
		}
	}
	evicted = s.trimOverflowLocked(evicted)
	s.mu.Unlock()
	s.removeFiles(evicted)
}

func (s *diskLRU) removeLocked(item *diskItem) {
	s.dequeueLocked(item)
	delete(s.items, item.digest)
	s.sizeBytes -= item.size
}

func (s *diskLRU) dequeueLocked(item *diskItem) {
	if item.isOverflow {
		s.overflow.items.Remove(item.listElement)
		s.overflow.sizeBytes, s.sizeBytes = s.overflow.sizeBytes-item.size, s.sizeBytes+item.size
	} else if item.listElement != nil {
		s.idleItems.Remove(item.listElement)
	}
	item.listElement, item.isOverflow = nil, false
	s.prefetched.remove(item)
}
