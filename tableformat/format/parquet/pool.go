package parquet

import "sync"

// pool is a typed sync.Pool, whose new values are zero.
type pool[T any] struct{ free sync.Pool }

func (p *pool[T]) get() *T {
	if value, ok := p.free.Get().(*T); ok {
		return value
	}
	return new(T)
}

func (p *pool[T]) put(value *T) { p.free.Put(value) }
