// Package progress reports the progress of a long operation to a listener in its context.
package progress

import (
	"context"
	"sync/atomic"
)

// Listener receives the amount of work done so far, out of total, in a unit such as "files".
// It may be called from several goroutines.
type Listener func(done, total int64, unit string)

type contextKey struct{}

// WithListener returns a context whose operations report to f.
func WithListener(ctx context.Context, f Listener) context.Context {
	return context.WithValue(ctx, contextKey{}, f)
}

// Report calls the listener of ctx, if there is one.
func Report(ctx context.Context, done, total int64, unit string) {
	if f, ok := ctx.Value(contextKey{}).(Listener); ok {
		f(done, total, unit)
	}
}

// Counter reports the progress of several goroutines as one total.
type Counter struct {
	Unit  string
	Total int64
	done  atomic.Int64
}

// Increment reports one more completed unit.
func (c *Counter) Increment(ctx context.Context) { Report(ctx, c.done.Add(1), c.Total, c.Unit) }
