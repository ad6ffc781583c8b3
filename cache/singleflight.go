package cache

import (
	"context"
	"sync"
)

// singleflightGroup lets concurrent callers share one computation for each key. Unlike
// x/sync/singleflight, it runs in the first caller's goroutine, and retries for the others
// if that caller is cancelled.
type singleflightGroup[K comparable, V any] struct {
	mu    sync.Mutex
	calls map[K]*singleflightCall[V]
}

type singleflightCall[V any] struct {
	done chan struct{}
	// hasResult is false if the leader was cancelled or panicked.
	hasResult bool
	value     V
	err       error
}

func (g *singleflightGroup[K, V]) do(ctx context.Context, key K, work func() (V, error)) (V, error) {
	for ctx.Err() == nil {
		call, isLeader := g.getOrAddCall(key)
		if isLeader {
			return g.runCall(ctx, key, call, work)
		}
		select {
		case <-call.done:
			if call.hasResult {
				return call.value, call.err
			}
		case <-ctx.Done():
		}
	}
	var none V
	return none, ctx.Err()
}

func (g *singleflightGroup[K, V]) getOrAddCall(key K) (call *singleflightCall[V], isLeader bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if call := g.calls[key]; call != nil {
		return call, false
	}
	if g.calls == nil {
		g.calls = map[K]*singleflightCall[V]{}
	}
	call = &singleflightCall[V]{done: make(chan struct{})}
	g.calls[key] = call
	return call, true
}

func (g *singleflightGroup[K, V]) runCall(ctx context.Context, key K, call *singleflightCall[V], work func() (V, error)) (V, error) {
	defer func() {
		g.mu.Lock()
		delete(g.calls, key)
		g.mu.Unlock()
		close(call.done)
	}()
	call.value, call.err = work()
	call.hasResult = call.err == nil || ctx.Err() == nil
	return call.value, call.err
}
