package budget

import (
	"container/list"
	"slices"
	"sync"
)

// Pool keeps one owner's working memory between uses. All Pools share one size
// limit, past which the item that has been idle longest is dropped. The zero Pool is empty.
type Pool[T any] struct {
	items []*pooledItem[T] // oldest first, guarded by pools.mu
}

type pooledItem[T any] struct {
	pool    *Pool[T]
	value   *T
	size    int
	element *list.Element
}

type removable interface{ remove() }

var pools struct {
	mu    sync.Mutex
	items list.List // of removable, oldest first
	size  int
}

func (item *pooledItem[T]) remove() {
	index := slices.Index(item.pool.items, item)
	item.pool.items = slices.Delete(item.pool.items, index, index+1)
	pools.items.Remove(item.element)
	pools.size -= item.size
}

// Take returns the newest item, or nil if there is none.
func (p *Pool[T]) Take() *T {
	pools.mu.Lock()
	defer pools.mu.Unlock()
	if len(p.items) == 0 {
		return nil
	}
	item := p.items[len(p.items)-1]
	item.remove()
	return item.value
}

// Put keeps value, which holds about size bytes. The newest item stays even if it alone exceeds the limit.
func (p *Pool[T]) Put(value *T, size int) {
	pools.mu.Lock()
	defer pools.mu.Unlock()
	item := &pooledItem[T]{pool: p, value: value, size: size}
	item.element = pools.items.PushBack(item)
	p.items, pools.size = append(p.items, item), pools.size+size
	for pools.size > poolBytes && pools.items.Len() > 1 {
		pools.items.Front().Value.(removable).remove()
	}
}

// Clear drops all items. The owner calls it when it ends.
func (p *Pool[T]) Clear() {
	for p.Take() != nil {
	}
}
