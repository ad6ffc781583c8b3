// Package errkind classifies errors, so that lower layers need not know errnos and the FUSE
// adapter need not parse messages. An error without a Kind is an I/O failure.
package errkind

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
)

// Kind is a class of failure. Test for one with errors.Is.
type Kind string

const (
	// Invalid is bad input: a row, a name, a statement.
	Invalid Kind = "invalid input"
	// NotFound is a name that does not exist. A missing file that a table references must
	// not have this kind, because readers silently skip ENOENT.
	NotFound Kind = "not found"
	// Exists is a name that already exists.
	Exists Kind = "already exists"
	// NotEmpty is a directory or namespace that has entries.
	NotEmpty Kind = "not empty"
	// ReadOnly is a write to a read-only mount, view or table.
	ReadOnly Kind = "read-only"
	// NotPermitted is a well-formed request that would be unsafe.
	NotPermitted Kind = "refused"
	// AccessDenied is a caller or credential without access.
	AccessDenied Kind = "access denied"
	// Unsupported is something that icefs cannot do exactly.
	Unsupported Kind = "not supported"
	// TooLarge is a request past a documented limit.
	TooLarge Kind = "too large"
	// Conflict is a commit that was certainly not applied, because of a concurrent commit.
	Conflict Kind = "commit conflict"
	// CommitStateUnknown is a commit that may have been applied. Its files must be kept.
	CommitStateUnknown Kind = "commit outcome unknown"
)

func (k Kind) Error() string { return string(k) }

// Errorf is fmt.Errorf for an error of this kind. The kind is not part of the message.
func (k Kind) Errorf(format string, args ...any) error {
	return &kindError{kind: k, cause: fmt.Errorf(format, args...)}
}

type kindError struct {
	kind  Kind
	cause error
}

func (c *kindError) Error() string   { return c.cause.Error() }
func (c *kindError) Unwrap() []error { return []error{c.kind, c.cause} }

// GetKind returns the outermost kind of err, or "" if it has none.
func GetKind(err error) Kind {
	var kind Kind
	errors.As(err, &kind)
	return kind
}

// Recover, when deferred, logs a panic and turns it into an error. Decoders panic
// on some damaged files, and that must fail one request, not the daemon.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("damaged input or internal error: %s", LogPanic(cause))
	}
}

// LogPanic logs the result of recover with the stack, and returns it as one line for an
// error message. Call it in the deferred function, while the stack has the panicking frames.
func LogPanic(cause any) string {
	message := strings.Join(strings.Fields(fmt.Sprint(cause)), " ")
	slog.Error("recovered from a panic", "cause", message, "stack", string(debug.Stack()))
	return message
}
