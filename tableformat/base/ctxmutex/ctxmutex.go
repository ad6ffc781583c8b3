// Package ctxmutex provides mutexes whose Lock returns when a context is cancelled, so that
// a signal can interrupt a request that is queued behind a slow server.
package ctxmutex

import (
	"context"
	"sync"
)

// Mutex is a first-in, first-out mutex. The zero value is unlocked.
type Mutex struct {
	once  sync.Once
	token chan struct{}
}

// Lock acquires m, or returns context.Cause(ctx).
func (m *Mutex) Lock(ctx context.Context) error {
	m.once.Do(func() { m.token = make(chan struct{}, 1) })
	select {
	case m.token <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Unlock releases m. Any goroutine may call it.
func (m *Mutex) Unlock() { <-m.token }

// Keyed is one mutex for each key. It uses no memory for a key that is unlocked.
type Keyed struct{ released sync.Map }

// Lock acquires the mutex of key, or returns context.Cause(ctx).
func (k *Keyed) Lock(ctx context.Context, key string) (unlock func(), err error) {
	released := make(chan struct{})
	for {
		existing, isLocked := k.released.LoadOrStore(key, released)
		if !isLocked {
			return func() { k.released.Delete(key); close(released) }, nil
		}
		select {
		case <-existing.(chan struct{}):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
