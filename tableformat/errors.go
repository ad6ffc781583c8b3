package tableformat

import (
	"fmt"

	"icefs/tableformat/base/errkind"
)

// These errors, and the types below, have a remedy that depends on the user interface. The caller adds it.
var (
	// ErrNoPartitionKeys is returned for an overwrite by partition that has no keys.
	ErrNoPartitionKeys = errkind.NotPermitted.Errorf("the table has no partitions to overwrite")
	// ErrBlankOverwrite is returned for an overwrite of a whole scope whose input has neither rows nor a header.
	ErrBlankOverwrite = errkind.NotPermitted.Errorf("an empty file replaces nothing")
	// ErrProtectedRows is returned for an overwrite that would replace rows of a protected data file.
	ErrProtectedRows = errkind.NotPermitted.Errorf("this would replace rows that the same command has just written")
	// ErrRefNotFound and ErrSnapshotNotFound are wrapped by the methods that change a tag or branch.
	ErrRefNotFound      = errkind.Invalid.Errorf("no tag or branch")
	ErrSnapshotNotFound = errkind.Invalid.Errorf("no snapshot")
)

// AmbiguousKeysError is returned for an overwrite that would remove rows which the keys of another
// partition spec would keep, or if that cannot be checked. The caller must choose the spec explicitly.
type AmbiguousKeysError struct {
	TableName     string // without its namespace
	CurrentSpecID int
	Err           error
}

func (e *AmbiguousKeysError) Error() string { return e.Err.Error() }
func (e *AmbiguousKeysError) Unwrap() error { return e.Err }

// LocalPeriodError is returned for an overwrite of UTC partitions that would remove rows of a local
// hour, day, month or year that the input lacks.
type LocalPeriodError struct{ ZoneProperty, Zone, Period string }

func (e *LocalPeriodError) Error() string {
	return fmt.Sprintf("partitions are in UTC and %s is %s, so the overwrite would remove rows of %s, for which the input has none",
		e.ZoneProperty, e.Zone, e.Period)
}
func (e *LocalPeriodError) Unwrap() error { return errkind.NotPermitted }

// NotAncestorError is returned for a fast-forward of Branch to Source that could lose commits of Branch.
type NotAncestorError struct {
	Branch, Source string
	// HasExpired is set if Branch may be an ancestor, and the snapshots that would show it have expired.
	HasExpired bool
}

func (e *NotAncestorError) Error() string {
	if e.HasExpired {
		return fmt.Sprintf("cannot verify that %s is an ancestor of %s, because snapshots of %[2]s have expired", e.Branch, e.Source)
	}
	return fmt.Sprintf("%s is not an ancestor of %s: it has commits that %[2]s lacks", e.Branch, e.Source)
}
func (e *NotAncestorError) Unwrap() error { return errkind.NotPermitted }
