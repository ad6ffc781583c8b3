package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// RenameWithRetry implements Catalog.Rename. send makes one request to rename the table whose current version it is given. It
// returns errkind.Conflict if that version is no longer current, and errkind.CommitStateUnknown if it may have been applied.
//
// The table's UUID shows whether a request without a reply was applied, and keeps a retry from renaming another table.
func RenameWithRetry(ctx context.Context, c Catalog, policy *retry.Policy, from, to Name,
	send func(context.Context, *metadata.Version) error) error {
	if err := CheckTableName(to, errkind.Unsupported); err != nil {
		return err
	}
	original, err := c.Load(ctx, from, nil)
	if err != nil {
		return err
	}
	if err := checkRenameTarget(ctx, c, to); err != nil {
		return err
	}
	isOriginal := func(v *metadata.Version) bool { return v.Metadata.TableUUID() == original.Metadata.TableUUID() }
	isSent, mayBeApplied := false, false
	err = policy.Do(ctx, func(ctx context.Context) error {
		current, err := c.Load(retry.WithSingleAttempt(ctx), from, original)
		if err != nil {
			return err
		}
		if !isOriginal(current) {
			return errkind.Conflict.Errorf("table %s was replaced by another table during the rename", from)
		}
		isSent, err = true, send(ctx, current)
		mayBeApplied = mayBeApplied || errors.Is(err, errkind.CommitStateUnknown)
		if errkind.GetKind(err) == errkind.Conflict {
			return retry.MarkTransient(err)
		}
		return err
	})
	if err == nil || !isSent {
		return err
	}
	// A server can also return an error for a change that it has applied.
	if renamed, loadErr := c.Load(ctx, to, original); loadErr == nil && isOriginal(renamed) {
		return nil
	}
	if mayBeApplied {
		return errkind.CommitStateUnknown.Errorf("table %s may or may not have been renamed to %s: %v", from, to, err)
	}
	return err
}

// checkRenameTarget gives the same errors for every catalog. The rename itself must still refuse to replace a table.
func checkRenameTarget(ctx context.Context, c Catalog, to Name) error {
	if hasParent, err := c.HasNamespace(ctx, to.Parent()); err != nil {
		return err
	} else if !hasParent {
		return NewNoSuchNamespaceError(to.Parent())
	}
	if isNamespace, err := c.HasNamespace(ctx, to); err != nil {
		return err
	} else if isNamespace {
		return NewNamespaceExistsError(to)
	}
	_, err := c.Load(ctx, to, nil)
	switch {
	case err == nil:
		return NewTableExistsError(to)
	case errors.Is(err, errkind.NotFound):
		return nil
	}
	return err
}

// FindUnusedLocation returns defaultLocation for a new table or, if that has metadata files, a unique location beside it. A table
// keeps its location when it is renamed, and the next table with its old name must not share that.
func FindUnusedLocation(ctx context.Context, s storage.Storage, defaultLocation string) string {
	// If the listing fails for another reason than a missing directory, the first write reports the cause.
	entries, _ := s.List(ctx, storage.Join(defaultLocation, "metadata"))
	if !slices.ContainsFunc(entries, func(entry storage.FileInfo) bool { return strings.Contains(entry.Name, ".metadata.json") }) {
		return defaultLocation
	}
	return defaultLocation + "-" + strings.ToLower(rand.Text())
}
