package metastore

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// commitMetadata writes m as the successor of previousLocation ("" for a new table), and calls setLocation to make it
// current.
//
// After a lost response it calls setLocation again. That either succeeds, or finds that the location has changed. The first
// request can then no longer take effect, and the metadata log shows whether it did.
func (c *metastoreCatalog) commitMetadata(ctx context.Context, name catalog.Name, previousLocation string, m table.Metadata,
	setLocation func(context.Context, *metadata.Version) error) (*metadata.Version, error) {
	next := metadata.NewVersion(c.storage, previousLocation, m)
	location, err := metadata.WriteFile(ctx, next.Storage, next.Metadata, previousLocation)
	if err != nil {
		return nil, err
	}
	next.Location = location
	mayBeApplied, isRejected := false, false
	err = c.callWithRetry(ctx, func(ctx context.Context) error {
		err := setLocation(ctx, next)
		mayBeApplied = mayBeApplied || errors.Is(err, errkind.CommitStateUnknown)
		isCancelled := errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))
		isRejected = err != nil && !errors.Is(err, errkind.Conflict) && !retry.IsTransient(err) && !isCancelled
		return err
	})
	if err == nil {
		return next, nil
	}
	errUnknown := errkind.CommitStateUnknown.Errorf("the change to %s may or may not have been committed: %v", name, err)
	if mayBeApplied {
		// Only a conflict proves that the commit failed.
		statusErr := c.checkCommitStatus(ctx, name, previousLocation, next)
		if statusErr == nil {
			return next, nil
		}
		if !errors.Is(statusErr, errkind.Conflict) && !errors.Is(statusErr, errkind.Exists) {
			return nil, errUnknown
		}
		err = statusErr
	} else if isRejected {
		// A metastore can return an error for an applied change: it retries internally, and runs listeners after its commit.
		statusErr := c.checkCommitStatus(ctx, name, previousLocation, next)
		if statusErr == nil {
			return next, nil
		}
		if retry.IsTransient(statusErr) || errors.Is(statusErr, errkind.CommitStateUnknown) || ctx.Err() != nil {
			return nil, errUnknown
		}
	}
	// If the removal fails, the file is an orphan.
	_ = next.Storage.Remove(retry.WithSingleAttempt(context.WithoutCancel(ctx)), location)
	return nil, err
}

// checkCommitStatus returns nil if pending is or was the table's current version, errkind.Conflict or errkind.Exists if
// another commit succeeded instead, and errkind.CommitStateUnknown if the metadata log shows neither.
func (c *metastoreCatalog) checkCommitStatus(ctx context.Context, name catalog.Name, previousLocation string, pending *metadata.Version) error {
	version, err := c.Load(ctx, name, pending)
	switch {
	case err != nil:
		return err
	case version.Location == previousLocation:
		return errors.New("the metadata location is unchanged, and the request may still be in progress")
	case previousLocation == "" && version.Metadata.TableUUID() == pending.Metadata.TableUUID():
		return nil
	case previousLocation == "":
		return catalog.NewTableExistsError(name)
	}
	if version.Location == pending.Location {
		return nil
	}
	for location, err := range version.WalkLog(ctx) {
		switch {
		case err != nil: // Later commits may have deleted the file.
			return errkind.CommitStateUnknown.Errorf("cannot read the metadata log of %s: %w", name, err)
		case location == pending.Location:
			return nil
		case location == previousLocation:
			return catalog.NewCommitConflictError(name)
		}
	}
	return errkind.CommitStateUnknown.Errorf("the metadata log of %s no longer contains %s", name, previousLocation)
}
