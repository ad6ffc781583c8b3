package cache

import (
	"container/list"
	"context"
	"sync"
)

// LRU keeps the most recently used values in memory, up to maxWeight in total. The newest
// value stays even if it alone exceeds that. It is safe for concurrent use.
type LRU[K comparable, V any] struct {
	maxWeight int64
	getWeight func(V) int64
	loads     singleflightGroup[K, V]

	mu      sync.Mutex
	byKey   map[K]*list.Element
	entries list.List // of *lruEntry, newest first
	weight  int64
}

type lruEntry[K comparable, V any] struct {
	key    K
	value  V
	weight int64
}

// NewLRU returns an empty LRU.
func NewLRU[K comparable, V any](maxWeight int64, getWeight func(V) int64) *LRU[K, V] {
	return &LRU[K, V]{maxWeight: maxWeight, getWeight: getWeight, byKey: map[K]*list.Element{}}
}

// Get returns the value under key if it is there.
func (m *LRU[K, V]) Get(key K) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	element, ok := m.byKey[key]
	if !ok {
		return value, false
	}
	m.entries.MoveToFront(element)
	return element.Value.(*lruEntry[K, V]).value, true
}

// Put stores value, and evicts the least recently used values down to maxWeight.
func (m *LRU[K, V]) Put(key K, value V) {
	entry := &lruEntry[K, V]{key: key, value: value, weight: m.getWeight(value)}
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, ok := m.byKey[key]; ok {
		m.removeLocked(old)
	}
	m.byKey[key] = m.entries.PushFront(entry)
	m.weight += entry.weight
	for m.weight > m.maxWeight && m.entries.Len() > 1 {
		m.removeLocked(m.entries.Back())
	}
}

func (m *LRU[K, V]) removeLocked(element *list.Element) {
	entry := m.entries.Remove(element).(*lruEntry[K, V])
	delete(m.byKey, entry.key)
	m.weight -= entry.weight
}

// GetOrCompute returns the value under key. Concurrent callers share one call of compute.
// Errors are not cached, and one caller's cancellation does not fail the others.
func (m *LRU[K, V]) GetOrCompute(ctx context.Context, key K, compute func() (V, error)) (V, error) {
	if value, ok := m.Get(key); ok {
		return value, nil
	}
	return m.loads.do(ctx, key, func() (V, error) {
		if value, ok := m.Get(key); ok {
			return value, nil
		}
		value, err := compute()
		if err == nil {
			m.Put(key, value)
		}
		return value, err
	})
}
