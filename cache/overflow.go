package cache

import (
	"container/list"
	"log/slog"
	"os"
	"time"
)

const (
	// scanTimeout is the time without any use of a retained file after which all scans count as finished.
	scanTimeout = 2 * time.Minute
	// maxRetention ends the retention of a file that running scans do not use.
	maxRetention = time.Hour
	// overflowCheckInterval is how soon an unused cache notices a timeout, or a disk that others have filled.
	overflowCheckInterval = 5 * time.Second
)

// overflow holds the retained files that the size limit would have evicted. diskLRU.mu guards it.
//
// If a table's file splits far exceed the limit, or are scanned in no particular order, every
// eviction order rebuilds most of them many times.
type overflow struct {
	items     list.List // of *diskItem, least recently used first
	sizeBytes int64
	// lastUsedAt is the latest use of any retained file.
	lastUsedAt       time.Time
	lastWarnedAt     time.Time
	isCheckScheduled bool
	getFreeBytes     func() int64
}

// Retain keeps the file on disk past the size bound while a scan is running, as long as
// the excess is no larger than the disk's free space.
func (f *File) Retain() {
	f.lru.mu.Lock()
	defer f.lru.mu.Unlock()
	f.lru.recordUseLocked(f.item)
}

func (s *diskLRU) recordUseLocked(item *diskItem) {
	item.lastUsedAt = time.Now()
	s.overflow.lastUsedAt = item.lastUsedAt
}

func (o *overflow) isRetained(item *diskItem) bool {
	return time.Since(o.lastUsedAt) < scanTimeout && time.Since(item.lastUsedAt) < maxRetention
}

// moveToOverflowLocked takes an idle file out of the size bound, if it is retained. The next pin moves it back.
func (s *diskLRU) moveToOverflowLocked(item *diskItem) bool {
	if !s.overflow.isRetained(item) {
		return false
	}
	s.dequeueLocked(item)
	item.listElement, item.isOverflow = s.overflow.items.PushBack(item), true
	s.overflow.sizeBytes, s.sizeBytes = s.overflow.sizeBytes+item.size, s.sizeBytes-item.size
	return true
}

// trimOverflowLocked removes the items that expired or exceed the free space, and appends them to evicted.
func (s *diskLRU) trimOverflowLocked(evicted []*diskItem) []*diskItem {
	o := &s.overflow
	if o.items.Len() == 0 {
		return evicted
	}
	limit := (o.sizeBytes + o.getFreeBytes() - minFreeBytes) / 2
	for o.items.Len() > 0 {
		oldest := o.items.Front().Value.(*diskItem)
		if o.sizeBytes <= limit && o.isRetained(oldest) {
			s.scheduleOverflowCheckLocked()
			break
		}
		if o.isRetained(oldest) && time.Since(o.lastWarnedAt) > scanTimeout {
			o.lastWarnedAt = time.Now()
			slog.Warn("the cache's disk is too full to keep a split table for its scan, which will be slow: free some space, or run compact", "dir", s.dir)
		}
		s.removeLocked(oldest)
		evicted = append(evicted, oldest)
	}
	return evicted
}

func (s *diskLRU) scheduleOverflowCheckLocked() {
	if s.overflow.isCheckScheduled {
		return
	}
	s.overflow.isCheckScheduled = true
	time.AfterFunc(overflowCheckInterval, func() {
		s.mu.Lock()
		s.overflow.isCheckScheduled = false
		evicted := s.trimOverflowLocked(nil)
		s.mu.Unlock()
		s.removeFiles(evicted)
	})
}

// clearOverflow ends the retention of all files, until one is used again.
func (s *diskLRU) clearOverflow() {
	s.mu.Lock()
	s.overflow.lastUsedAt = time.Time{}
	evicted := s.trimOverflowLocked(nil)
	s.mu.Unlock()
	s.removeFiles(evicted)
}

func (s *diskLRU) removeFiles(evicted []*diskItem) {
	for _, item := range evicted {
		_ = os.Remove(s.getPath(item))
	}
}
