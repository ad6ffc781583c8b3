package fusefs

import (
	"context"
	"sync"
	"time"

	"icefs/fusefs/procfs"
)

// signalPollInterval bounds the delay between a termination signal and the cancellation of its request.
const signalPollInterval = 50 * time.Millisecond

// requestContext is cancelled when the caller has a pending termination signal.
//
// The kernel interrupts a request for any signal, also a shell's SIGCHLD or a runtime's timer,
// and few programs retry a stat or a readdir. Signals are watched only after a call of Done or an
// interrupt, because most requests never block, and even a timer costs a thread wake-up.
type requestContext struct {
	context.Context
	interrupted <-chan struct{}
	caller      procfs.Thread

	mu          sync.Mutex
	isFinished  bool
	cancellable context.Context
	cancel      context.CancelFunc
}

func newRequestContext(request context.Context) *requestContext {
	return &requestContext{Context: context.Background(), interrupted: request.Done(), caller: getThread(request)}
}

func (r *requestContext) Done() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.watchSignalsLocked().Done()
}

func (r *requestContext) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancellable == nil && !r.isFinished {
		select {
		case <-r.interrupted:
		default:
			return nil
		}
	}
	return r.watchSignalsLocked().Err()
}

// Value exposes r.cancellable to package context, so that a derived context needs no goroutine.
func (r *requestContext) Value(key any) any {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancellable == nil {
		return nil
	}
	return r.cancellable.Value(key)
}

func (r *requestContext) watchSignalsLocked() context.Context {
	if r.cancellable != nil {
		return r.cancellable
	}
	r.cancellable, r.cancel = context.WithCancel(r.Context)
	if r.isFinished {
		r.cancel()
		return r.cancellable
	}
	time.AfterFunc(signalPollInterval, func() {
		select {
		case <-r.cancellable.Done():
		case <-r.interrupted:
		}
		for r.cancellable.Err() == nil && !r.caller.HasPendingTerminationSignal() {
			time.Sleep(signalPollInterval)
		}
		r.cancel()
	})
	return r.cancellable
}

func (r *requestContext) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isFinished = true; r.cancel != nil {
		r.cancel()
	}
}
