// Package retry limits the duration of calls to a server. A call without progress times out,
// and one that fails transiently is repeated for a limited time.
//
// Only timeouts and errors from MarkTransient are retried. Use DoMutation for a call that is not idempotent.
package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"icefs/tableformat/base/errkind"
)

// The properties that set a Policy, as durations such as "30s".
const (
	TimeoutProperty          = "icefs.remote.timeout"
	MaxRetryDurationProperty = "icefs.remote.retry-for"
)

const (
	initialDelay = 50 * time.Millisecond
	maxDelay     = 2 * time.Second
)

// Policy governs the calls to one server. It is safe for concurrent use.
//
// maxRetryDuration is measured from the server's first failure, across calls. After it, each
// call makes one attempt until one succeeds. Otherwise a failed insert would wait that long
// again for each file that it cleans up.
type Policy struct {
	timeout, maxRetryDuration time.Duration

	mu                            sync.Mutex
	firstFailureAt, lastFailureAt time.Time
}

// NewPolicy reads a Policy from properties.
func NewPolicy(props map[string]string) (*Policy, error) {
	p := &Policy{timeout: 15 * time.Second, maxRetryDuration: 20 * time.Second}
	for name, setting := range map[string]*time.Duration{TimeoutProperty: &p.timeout, MaxRetryDurationProperty: &p.maxRetryDuration} {
		text, ok := props[name]
		if !ok {
			continue
		}
		value, err := time.ParseDuration(text)
		if err != nil || value <= 0 {
			return nil, errkind.Invalid.Errorf("property %s is %q: expected a positive duration such as 30s", name, text)
		}
		*setting = value
	}
	return p, nil
}

type transientError struct{ error }

func (t transientError) Unwrap() error { return t.error }

// MarkTransient marks an error as retryable, such as a refused connection.
func MarkTransient(err error) error {
	if err == nil {
		return nil
	}
	return transientError{err}
}

// IsTransient reports whether err is from MarkTransient, or is a timeout of Do.
func IsTransient(err error) bool {
	return errors.As(err, &transientError{})
}

type (
	singleAttemptKey struct{}
	resetTimeoutKey  struct{}
)

// WithSingleAttempt returns a context whose calls get one attempt, for checking an address.
func WithSingleAttempt(ctx context.Context) context.Context {
	return context.WithValue(ctx, singleAttemptKey{}, true)
}

// ResetIdleTimeout restarts the timeout of the attempt that ctx belongs to. A long transfer
// calls it as bytes move.
func ResetIdleTimeout(ctx context.Context) {
	if restart, ok := ctx.Value(resetTimeoutKey{}).(func()); ok {
		restart()
	}
}

// NewKeepAliveWriter returns a writer that calls ResetIdleTimeout at each write.
func NewKeepAliveWriter(ctx context.Context, w io.Writer) io.Writer { return keepAliveWriter{ctx, w} }

type keepAliveWriter struct {
	ctx context.Context
	w   io.Writer
}

func (l keepAliveWriter) Write(p []byte) (int, error) {
	ResetIdleTimeout(l.ctx)
	return l.w.Write(p)
}

var errTimeout = errors.New("no response")

// IsTimedOut reports whether the idle timeout cancelled the attempt that ctx belongs to.
func IsTimedOut(ctx context.Context) bool {
	return context.Cause(ctx) == errTimeout
}

// Do runs call until it succeeds, fails permanently or ctx is cancelled. call must return
// soon after its own context is cancelled.
func (p *Policy) Do(ctx context.Context, call func(ctx context.Context) error) error {
	startedAt := time.Now()
	for delay := initialDelay; ; delay = min(2*delay, maxDelay) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err := p.runAttempt(ctx, call)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !IsTransient(err) {
			p.recordSuccess()
			return err
		}
		if outage := p.recordFailure(); ctx.Value(singleAttemptKey{}) != nil || max(outage, time.Since(startedAt)) >= p.maxRetryDuration {
			return err
		}
		if err := SleepWithJitter(ctx, delay); err != nil {
			return err
		}
	}
}

// DoMutation is Do for a call that fails with errRepeated once it has been applied, as
// a create fails with errkind.Exists. call must mark with errkind.CommitStateUnknown every failure
// after which its request may have been applied, and no other.
//
// After such a failure, errRepeated is a success with isInferred set: the requested
// state holds, but another client may have caused it. Any other error is then errkind.CommitStateUnknown.
func (p *Policy) DoMutation(ctx context.Context, errRepeated error, call func(ctx context.Context) error) (isInferred bool, err error) {
	mayBeApplied := false
	err = p.Do(ctx, func(ctx context.Context) error {
		err := call(ctx)
		mayBeApplied = mayBeApplied || errors.Is(err, errkind.CommitStateUnknown)
		return err
	})
	switch {
	case err == nil || !mayBeApplied:
		return false, err
	case errors.Is(err, errRepeated):
		return true, nil
	}
	return false, errkind.CommitStateUnknown.Errorf("the request may or may not have been applied: %v", err)
}

// DoValue is Do for a call with a result.
func DoValue[T any](ctx context.Context, p *Policy, call func(ctx context.Context) (T, error)) (T, error) {
	var result T
	err := p.Do(ctx, func(ctx context.Context) (err error) {
		result, err = call(ctx)
		return err
	})
	return result, err
}

func (p *Policy) runAttempt(ctx context.Context, call func(context.Context) error) (err error) {
	defer errkind.Recover(&err)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(p.timeout, func() { cancel(errTimeout) })
	defer watchdog.Stop()
	err = call(context.WithValue(ctx, resetTimeoutKey{}, func() { watchdog.Reset(p.timeout) }))
	if err != nil && IsTimedOut(ctx) {
		// err is not wrapped, because context.Canceled would look like a cancellation by the caller.
		return MarkTransient(fmt.Errorf("%w for %s (property %s)", errTimeout, p.timeout, TimeoutProperty))
	}
	return err
}

func (p *Policy) recordSuccess() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastFailureAt = time.Time{}
}

// recordFailure returns the duration of the current outage.
func (p *Policy) recordFailure() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.lastFailureAt) > p.maxRetryDuration+p.timeout {
		p.firstFailureAt = now
	}
	p.lastFailureAt = now
	return now.Sub(p.firstFailureAt)
}

// SleepWithJitter waits for a random duration in [delay/2, delay], or returns context.Cause(ctx).
func SleepWithJitter(ctx context.Context, delay time.Duration) error {
	timer := time.NewTimer(delay/2 + rand.N(delay/2+1))
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
