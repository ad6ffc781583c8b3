package input

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// Stream receives a text file as it is written. After the first error, every call returns that error.
// After Close or Abort returns, the sink gets no more calls.
type Stream interface {
	// Write consumes the next bytes. Within the first MiB of text, it returns only after the records that
	// they complete have been validated.
	Write(p []byte) (int, error)
	// Close reads the last record and waits until the sink has received all batches.
	Close() error
	// Abort cancels the stream. It may be called at any time, from any goroutine.
	Abort()
}

// coroutineStream runs a format's reader as a coroutine. Write resumes it with more bytes, and it
// yields when it has consumed them.
type coroutineStream struct {
	cancel context.CancelFunc

	mu      sync.Mutex
	resume  func() (struct{}, bool)
	yield   func(struct{}) bool
	pending []byte
	endErr  error // returned by Read after pending
	result  error
	// checkWrite, if set, is called when a Write has been consumed. Its error ends the stream.
	checkWrite func() error
}

var errClosed = errors.New("write after the input stream was closed")

// NewStream requires f.IsStreamable().
func NewStream(ctx context.Context, f Format, to Target, sink batch.Sink) Stream {
	var t *boundTarget
	s := startStream(ctx, func(ctx context.Context, r io.Reader) (err error) {
		if t, err = bindTarget(to); err != nil {
			return err
		}
		return f.text.read(ctx, r, t, sink)
	})
	s.checkWrite = func() (err error) {
		defer errkind.Recover(&err)
		if t.checkHeldRows == nil || t.IgnoresCloseError == nil || !t.IgnoresCloseError() {
			return nil
		}
		return t.checkHeldRows()
	}
	return s
}

// NewValidatorWithProperties validates the first file of a table that will have properties, and requires
// f.IsStreamable(). A Write fails if it completes a record for which InferTableSchema would reject the file.
func NewValidatorWithProperties(ctx context.Context, f Format, properties iceberg.Properties) Stream {
	return startStream(ctx, func(ctx context.Context, r io.Reader) error {
		in, err := newInference(InferOptions{Properties: properties})
		if err != nil {
			return err
		}
		in.target.ChecksEveryWrite = func() bool { return true }
		return f.text.infer(ctx, r, in)
	})
}

func startStream(ctx context.Context, read func(context.Context, io.Reader) error) *coroutineStream {
	ctx, cancel := context.WithCancel(ctx)
	s := &coroutineStream{cancel: cancel}
	s.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		defer errkind.Recover(&s.result)
		s.yield = yield
		s.result = read(ctx, s)
	})
	return s
}

// Read is the coroutine's side of Write.
func (s *coroutineStream) Read(p []byte) (int, error) {
	for len(s.pending) == 0 {
		if s.endErr != nil {
			return 0, s.endErr
		}
		s.yield(struct{}{})
	}
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

func (s *coroutineStream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = p
	_, isReading := s.resume()
	if s.pending = nil; !isReading {
		return 0, cmp.Or(s.result, errClosed)
	}
	if s.checkWrite != nil {
		if err := s.checkWrite(); err != nil {
			s.endErr = context.Canceled
			s.resume()
			s.result = err
			return 0, err
		}
	}
	return len(p), nil
}

func (s *coroutineStream) Close() error {
	defer s.cancel()
	return s.end(io.EOF)
}

func (s *coroutineStream) Abort() {
	s.cancel()
	_ = s.end(context.Canceled)
}

func (s *coroutineStream) end(cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endErr = cause
	s.resume()
	return s.result
}
