// Package activity records what a mount does, for its users: the log, the counters of status.json,
// the latest result of each process, and the commits that an unmount must wait for.
package activity

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"icefs/fusefs/caller"
	"icefs/fusefs/mountpath"
)

const (
	// SourcePathKey names an attribute with a second mount path, whose log has the line too.
	SourcePathKey = "renamed_from"
	// maxLogLines bounds .meta/log. The daemon's log file has every line.
	maxLogLines = 5000
	// resultTTL need not be long, because a client reads its result right after the operation.
	resultTTL = 5 * time.Minute
)

// Recorder is safe for concurrent use.
type Recorder struct {
	Commits, Statements, RowsInserted, BytesInserted, BytesReceived, Failures, OpenUploads atomic.Int64

	results caller.Map[Result]

	// outputMu guards formatted and is held across a write to output, which may rotate a file.
	outputMu  sync.Mutex
	logger    *slog.Logger
	formatted bytes.Buffer
	output    io.Writer

	mu       sync.Mutex
	logLines []logLine
	// inFlight has a channel for each running commit. Unlike a WaitGroup, it may grow during a wait.
	inFlight map[chan struct{}]struct{}
}

// Result is the result or the progress of a process's latest operation.
type Result struct {
	Message string `json:"message,omitempty"`
	Error   string `json:"error,omitempty"`
	Done    int64  `json:"done,omitempty"`
	Total   int64  `json:"total,omitempty"`
	Unit    string `json:"unit,omitempty"`
}

type logLine struct {
	paths []string
	text  string
}

// NewRecorder copies every log line to output, which may be nil.
func NewRecorder(output io.Writer) *Recorder {
	r := &Recorder{output: output, inFlight: map[chan struct{}]struct{}{}}
	r.logger = slog.New(slog.NewTextHandler(&r.formatted, nil))
	return r
}

// Log adds a line about the mount path path.
func (r *Recorder) Log(level slog.Level, message, path string, attrs ...slog.Attr) {
	paths := []string{path}
	for _, attr := range attrs {
		if attr.Key == SourcePathKey {
			paths = append(paths, attr.Value.String())
		}
	}
	r.outputMu.Lock()
	defer r.outputMu.Unlock()
	r.formatted.Reset()
	r.logger.LogAttrs(context.Background(), level, message, append([]slog.Attr{slog.String("path", path)}, attrs...)...)
	r.mu.Lock()
	r.logLines = append(r.logLines[max(len(r.logLines)+1-maxLogLines, 0):], logLine{paths, r.formatted.String()})
	r.mu.Unlock()
	if r.output != nil {
		_, _ = r.output.Write(r.formatted.Bytes()) // A full log disk must not fail requests.
	}
}

// ReadLog returns the lines about dir, the paths below it, and its views.
func (r *Recorder) ReadLog(dir string) (text []byte) {
	isInDir := func(path string) bool { return mountpath.Contains(dir, path) || strings.HasPrefix(path, dir+"@") }
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.logLines {
		if slices.ContainsFunc(line.paths, isInDir) {
			text = append(text, line.text...)
		}
	}
	return text
}

// ReportFailure puts err in the log and in the caller's result, since an errno says little.
func (r *Recorder) ReportFailure(ctx context.Context, operation, path string, err error, attrs ...slog.Attr) {
	if _, isUnlogged := errors.AsType[unloggedError](err); !isUnlogged {
		r.Failures.Add(1)
		r.Log(slog.LevelError, operation+" failed", path, append(attrs, slog.String("error", err.Error()))...)
		r.SetResult(ctx, Result{Error: err.Error()})
	}
}

// SetResult replaces the caller's result.
func (r *Recorder) SetResult(ctx context.Context, result Result) {
	r.results.Put(caller.GetProcess(ctx), result, resultTTL)
}

func (r *Recorder) GetResult(ctx context.Context) Result { return r.results.Get(ctx) }

// BeginCommit registers an operation that an unmount must wait for.
func (r *Recorder) BeginCommit() (end func()) {
	done := make(chan struct{})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inFlight[done] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.inFlight, done)
		close(done)
	}
}

// ListCommits returns a channel for each commit in flight, which is closed at its end.
func (r *Recorder) ListCommits() []chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.inFlight))
}

type unloggedError struct{ error }

func (e unloggedError) Unwrap() error { return e.error }

// SuppressLog returns err in a form that ReportFailure ignores.
func SuppressLog(err error) error { return unloggedError{err} }

// StickyError keeps the first error of a handle, since shells go on writing after one. Its owner locks it.
type StickyError struct {
	cause      error
	isReturned bool
}

// Set records cause unless an error is set already.
func (s *StickyError) Set(cause error) {
	if s.cause == nil {
		s.cause = cause
	}
}

func (s *StickyError) IsSet() bool { return s.cause != nil }

// Err returns the error. Only its first return is logged.
func (s *StickyError) Err() error {
	if s.isReturned {
		return SuppressLog(s.cause)
	}
	s.isReturned = s.cause != nil
	return s.cause
}
