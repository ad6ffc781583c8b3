// Package ttlmap provides a map whose entries expire individually. It starts no goroutine,
// so an unused map costs nothing.
package ttlmap

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// Map is safe for concurrent use. The zero value is empty.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]entry[V]
	// sweepSize is the entry count at which Put removes expired entries, in amortized constant time.
	sweepSize int
}

type entry[V any] struct {
	value     V
	expiresAt time.Time
}

// get returns the value, or the zero value and false after it has expired.
func (e entry[V]) get(now time.Time) (value V, isLive bool) {
	if isLive = now.Before(e.expiresAt); isLive {
		value = e.value
	}
	return value, isLive
}

// Put sets key to value for the duration ttl.
func (m *Map[K, V]) Put(key K, value V, ttl time.Duration) {
	m.Update(key, ttl, func(V) V { return value })
}

// Update is an atomic Get and Put. update must not use m.
func (m *Map[K, V]) Update(key K, ttl time.Duration, update func(previous V) V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if len(m.entries) >= m.sweepSize {
		m.removeExpiredLocked(now)
	}
	if m.entries == nil {
		m.entries = map[K]entry[V]{}
	}
	previous, _ := m.entries[key].get(now)
	m.entries[key] = entry[V]{update(previous), now.Add(ttl)}
}

// Get returns the value of key, unless it is missing or has expired.
func (m *Map[K, V]) Get(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[key].get(time.Now())
}

// Delete removes key, and returns what Get would have returned.
func (m *Map[K, V]) Delete(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer delete(m.entries, key)
	return m.entries[key].get(time.Now())
}

// Rename moves a live entry to another key. Its expiry time does not change.
func (m *Map[K, V]) Rename(from, to K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if moved := m.entries[from]; time.Now().Before(moved.expiresAt) {
		delete(m.entries, from)
		m.entries[to] = moved
	}
}

// ListKeys returns the keys of the live entries, in no particular order.
func (m *Map[K, V]) ListKeys() []K {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.removeExpiredLocked(time.Now())
	return slices.Collect(maps.Keys(m.entries))
}

// RemoveExpired releases the memory of expired entries without waiting for a Put.
func (m *Map[K, V]) RemoveExpired() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.removeExpiredLocked(time.Now())
}

func (m *Map[K, V]) removeExpiredLocked(now time.Time) {
	maps.DeleteFunc(m.entries, func(_ K, e entry[V]) bool { return !now.Before(e.expiresAt) })
	if len(m.entries) == 0 {
		m.entries = nil // A Go map does not shrink.
	}
	m.sweepSize = 2*len(m.entries) + 16
}
