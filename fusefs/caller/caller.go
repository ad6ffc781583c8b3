// Package caller carries the thread that made a request in the request's context. Finding the
// thread's process costs system calls, so that is deferred until a caller of GetProcess needs it.
package caller

import (
	"context"
	"sync/atomic"
	"time"

	"icefs/fusefs/procfs"
	"icefs/tableformat/base/ttlmap"
)

type (
	threadKey  struct{}
	processKey struct{}
)

// WithThread attributes a request to thread.
func WithThread(ctx context.Context, thread procfs.Thread) context.Context {
	return context.WithValue(ctx, threadKey{}, thread)
}

// WithProcess overrides the result of GetProcess.
func WithProcess(ctx context.Context, process procfs.Process) context.Context {
	return context.WithValue(ctx, processKey{}, process)
}

// GetThread returns 0 if the request has no thread.
func GetThread(ctx context.Context) procfs.Thread {
	thread, _ := ctx.Value(threadKey{}).(procfs.Thread)
	return thread
}

// GetProcess returns the zero Process for a caller outside the daemon's PID namespace.
func GetProcess(ctx context.Context) procfs.Process {
	if process, isSet := ctx.Value(processKey{}).(procfs.Process); isSet {
		return process
	}
	return GetThread(ctx).ReadProcess()
}

// Map holds an expiring value for each process. The zero value is empty.
type Map[V any] struct {
	values ttlmap.Map[procfs.Process, V]
	isUsed atomic.Bool
}

// Put sets the value of process for the duration ttl.
func (m *Map[V]) Put(process procfs.Process, value V, ttl time.Duration) {
	m.values.Put(process, value, ttl)
	m.isUsed.Store(true)
}

// Get returns the caller's value or the zero value. Before the first Put it does not read /proc.
func (m *Map[V]) Get(ctx context.Context) (value V) {
	if m.isUsed.Load() {
		value, _ = m.values.Get(GetProcess(ctx))
	}
	return value
}

// RemoveExpired releases the memory of expired values.
func (m *Map[V]) RemoveExpired() { m.values.RemoveExpired() }
