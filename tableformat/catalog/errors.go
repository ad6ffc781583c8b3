package catalog

import (
	"context"
	"fmt"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/metadata"
)

// NewNoSuchNamespaceError returns an errkind.NotFound.
func NewNoSuchNamespaceError(name Name) error {
	return errkind.NotFound.Errorf("there is no namespace %s", name)
}

// NewNoSuchTableError returns an errkind.NotFound.
func NewNoSuchTableError(name Name) error {
	return errkind.NotFound.Errorf("there is no table %s", name)
}

// NewNamespaceExistsError returns an errkind.Exists.
func NewNamespaceExistsError(name Name) error {
	return errkind.Exists.Errorf("namespace %s already exists", name)
}

// NewTableExistsError returns an errkind.Exists.
func NewTableExistsError(name Name) error {
	return errkind.Exists.Errorf("table %s already exists", name)
}

// NewCommitConflictError is the error for a commit whose base is no longer current.
func NewCommitConflictError(name Name) error {
	return errkind.Conflict.Errorf("another writer has committed to %s", name)
}

// NewTableReplacedError is the error for a drop that finds a different table UUID under name.
func NewTableReplacedError(name Name) error {
	return errkind.Conflict.Errorf("table %s was replaced by another table during the drop", name)
}

// CorruptTableError is the error for a Hadoop table whose current metadata file is corrupt. The table can still be dropped.
type CorruptTableError struct {
	Err error
	// LoadFallback returns the version to which the safety checks of a purge apply.
	LoadFallback func(context.Context) (*metadata.Version, error)
}

func (e *CorruptTableError) Error() string { return e.Err.Error() }
func (e *CorruptTableError) Unwrap() error { return e.Err }

// AddServiceName prefixes err with serviceName, unless its kind shows that it concerns a table or namespace.
func AddServiceName(serviceName string, err error) error {
	if kind := errkind.GetKind(err); err != nil && (kind == "" || kind == errkind.AccessDenied || kind == errkind.CommitStateUnknown) {
		return fmt.Errorf("%s: %w", serviceName, err)
	}
	return err
}
