package cache

import (
	"container/heap"
	"time"
)

const (
	// prefetchTimeout is how long a prefetched file keeps its priority without being opened.
	prefetchTimeout = 10 * time.Minute
	// idleReserveDivisor gives the fraction of the limit that prefetched files leave to those already read.
	idleReserveDivisor = 8
)

// prefetchQueue holds the files that were built before their first use. It is a heap with
// the file that will be needed last on top. diskLRU.mu guards it.
//
// LRU order would evict exactly the files that a scan needs next.
type prefetchQueue struct {
	items     []*diskItem
	sizeBytes int64
	checkedAt time.Time
}

// prefetchState is the state of an item that has not been opened since MarkPrefetched.
type prefetchState struct {
	sortKey  string
	markedAt time.Time
	// index is in the queue, or -1 while the item is open.
	index int
}

func (q *prefetchQueue) Len() int { return len(q.items) }

func (q *prefetchQueue) Less(i, j int) bool {
	return q.items[i].prefetch.sortKey > q.items[j].prefetch.sortKey
}

func (q *prefetchQueue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	q.items[i].prefetch.index, q.items[j].prefetch.index = i, j
}

func (q *prefetchQueue) Push(value any) {
	item := value.(*diskItem)
	item.prefetch.index, q.items, q.sizeBytes = len(q.items), append(q.items, item), q.sizeBytes+item.size
}

func (q *prefetchQueue) Pop() any {
	last := len(q.items) - 1
	item := q.items[last]
	q.items[last] = nil
	q.items, q.sizeBytes = q.items[:last], q.sizeBytes-item.size
	return item
}

func (q *prefetchQueue) remove(item *diskItem) {
	if item.prefetch != nil && item.prefetch.index >= 0 {
		heap.Remove(q, item.prefetch.index)
	}
	item.prefetch = nil
}

// MarkPrefetched declares that the file will be opened again, after the files with a lower sortKey.
// Until then it is evicted only in favor of those or, if isRetained, kept as by Retain.
func (f *File) MarkPrefetched(sortKey string, isRetained bool) {
	f.lru.mu.Lock()
	defer f.lru.mu.Unlock()
	f.item.prefetch = &prefetchState{sortKey: sortKey, markedAt: time.Now(), index: -1}
	f.item.lastUsedAt, f.item.isRetainedUntilOpened = time.Time{}, isRetained
	if isRetained {
		f.lru.recordUseLocked(f.item)
	}
}

// Probe does not count as a use. isPrefetched is true from MarkPrefetched to the next open.
func (s *Store) Probe(key string) (exists, isPrefetched bool) {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	item := s.files.items[hashKey(key)]
	return item != nil, item != nil && item.prefetch != nil
}

// selectVictimLocked returns the next file to evict on the way to limit, or nil if all are open.
func (s *diskLRU) selectVictimLocked(limit int64) *diskItem {
	s.expirePrefetchedLocked()
	q := &s.prefetched
	switch {
	case q.Len() > 0 && (q.sizeBytes > limit-limit/idleReserveDivisor || s.idleItems.Len() == 0):
		return q.items[0]
	case s.idleItems.Len() > 0:
		return s.idleItems.Front().Value.(*diskItem)
	}
	return nil
}

func (s *diskLRU) expirePrefetchedLocked() {
	q := &s.prefetched
	if time.Since(q.checkedAt) < prefetchTimeout/10 {
		return
	}
	q.checkedAt = time.Now()
	var expired []*diskItem
	for _, item := range q.items {
		if time.Since(item.prefetch.markedAt) > prefetchTimeout {
			expired = append(expired, item)
		}
	}
	for _, item := range expired {
		q.remove(item)
		item.listElement = s.idleItems.PushFront(item)
	}
}
