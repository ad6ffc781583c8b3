// Package maintenance deletes the files that a table no longer needs: ExpireSnapshots, RemoveOrphans and DropTable.
//
// A file is deleted only if no snapshot reaches it (reachableFileWalker), no other table of the catalog
// references it (referenceScan), and no other catalog has commits in the table's location
// (metadataInventory). If one of these cannot be determined, nothing is deleted.
package maintenance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"icefs/tableformat"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// writeGracePeriod is how long any engine may take to commit a file that it has written.
// Until then the file cannot be distinguished from an orphan.
const writeGracePeriod = 24 * time.Hour

// CleanupResult is the result of ExpireSnapshots or RemoveOrphans.
type CleanupResult struct {
	ExpiredSnapshotCount int64
	Deleted              DeletedFiles
	// DeletedMetadata counts the obsolete metadata files that ExpireSnapshots deleted in addition.
	DeletedMetadata DeletedFiles
	// These count the unused files that were kept because they may belong to a write in progress,
	// are outside the table's locations, or are referenced by another table.
	SkippedRecentCount, SkippedExternalCount, SkippedSharedCount int64
}

// DeletedFiles is the number and total size of deleted files.
type DeletedFiles struct{ Count, Bytes int64 }

func (r CleanupResult) String() string {
	message := fmt.Sprintf("deleted %d files (%d bytes)", r.Deleted.Count, r.Deleted.Bytes)
	if r.ExpiredSnapshotCount > 0 {
		message = fmt.Sprintf("expired %d snapshots, %s", r.ExpiredSnapshotCount, message)
	}
	if r.DeletedMetadata.Count > 0 {
		message += fmt.Sprintf(" and %d old metadata files (%d bytes)", r.DeletedMetadata.Count, r.DeletedMetadata.Bytes)
	}
	if r.SkippedRecentCount > 0 {
		message += fmt.Sprintf("; left %d that are under %.0f hours old and may belong to a write in flight",
			r.SkippedRecentCount, writeGracePeriod.Hours())
	}
	if r.SkippedExternalCount > 0 {
		message += fmt.Sprintf("; left %d that are outside the table's locations", r.SkippedExternalCount)
	}
	if r.SkippedSharedCount > 0 {
		message += fmt.Sprintf("; left %d that other tables need", r.SkippedSharedCount)
	}
	return message
}

// fileRef is a file that a table or a listing names.
type fileRef struct {
	location string
	size     int64 // or unknownSize
}

const unknownSize = -1

// deleteFiles deletes files and adds them to d. It continues after a file that cannot be deleted.
func (d *DeletedFiles) deleteFiles(ctx context.Context, store storage.Storage, files []fileRef) error {
	var workers errgroup.Group
	var mu sync.Mutex
	total := d.Count + int64(len(files))
	workers.SetLimit(storage.MaxConcurrentRequests)
	for _, file := range files {
		if ctx.Err() != nil {
			break
		}
		workers.Go(func() error {
			if file.size < 0 {
				info, _ := store.Stat(ctx, file.location) // An error only makes d.Bytes too low.
				file.size = info.Size
			}
			if err := store.Remove(ctx, file.location); err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			d.Count, d.Bytes = d.Count+1, d.Bytes+file.size
			progress.Report(ctx, d.Count, total, "files")
			return nil
		})
	}
	if err := errors.Join(workers.Wait(), ctx.Err()); err != nil {
		return fmt.Errorf("deleted only %d of %d unused files; `remove orphans` will find the rest: %w", d.Count, total, err)
	}
	return nil
}

// refreshForCleanup returns the current state, or an error if the table's files must not be deleted.
func refreshForCleanup(ctx context.Context, t *tableformat.Table) (*tableformat.State, error) {
	state, err := t.RefreshForWrite(ctx)
	if err != nil {
		return nil, err
	}
	return state, metadata.CheckGCEnabled(state.Metadata)
}

// isTableLocation reports whether directory is the location of some Iceberg table.
func isTableLocation(ctx context.Context, store storage.Storage, directory string) (bool, error) {
	entries, err := store.List(ctx, storage.Join(directory, "metadata"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.ContainsFunc(entries, func(e storage.FileInfo) bool { return metadata.HasFileSuffix(e.Name) }), err
}

// isOlder is false if the store does not report a modification time.
func isOlder(modTime, cutoff time.Time) bool { return modTime.Unix() > 0 && !modTime.After(cutoff) }

var environmentErrors = []error{
	context.Canceled, context.DeadlineExceeded, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.EIO, syscall.ESTALE,
}

// isEnvironmentError reports whether err is independent of the requested file or table.
func isEnvironmentError(err error) bool {
	return retry.IsTransient(err) || slices.ContainsFunc(environmentErrors, func(target error) bool { return errors.Is(err, target) })
}
