package hadoop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

func (h *hadoopCatalog) Create(ctx context.Context, name catalog.Name, definition metadata.TableDefinition) (*metadata.Version, error) {
	dir, err := h.getNewDir(ctx, name)
	if err != nil {
		return nil, err
	}
	m, err := metadata.New(dir, definition.WithLogLimit())
	if err != nil {
		return nil, err
	}
	if err := checkMetadataPath(m); err != nil {
		return nil, err
	}
	if err := h.checkDirAvailable(ctx, name, dir); err != nil {
		return nil, err
	}
	version, err := h.publishVersion(ctx, dir, metadata.FormatHadoopName(1, metadata.GetFileSuffix(m)), m, &atomic.Pointer[time.Time]{})
	if errors.Is(err, fs.ErrExist) {
		return nil, catalog.NewTableExistsError(name)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot create table %s: %w", name, err)
	}
	h.writeHint(ctx, dir, version)
	return version, nil
}

func checkMetadataPath(m table.Metadata) error {
	if !storage.IsSameFile(metadata.GetDirectory(m), storage.Join(m.Location(), "metadata")) {
		return errkind.Invalid.Errorf("a table in a Hadoop catalog cannot set %s: Spark could no longer write to it", table.WriteMetadataPathKey)
	}
	return nil
}

// isWriterResidue reports whether a writer of a dropped table may have left info. It is false for part-* files, which also
// have a UUID but are Spark's output to a plain path.
func isWriterResidue(info storage.FileInfo) bool {
	return info.IsDir || strings.Contains(info.Name, "version-hint.text") ||
		metadata.IsWriterFileName(info.Name) && !strings.HasPrefix(info.Name, "part-") && !metadata.IsMetadataFile(info)
}

// checkDirAvailable fails unless dir is missing, is empty, or has only writer residue. A purge of the new table would delete
// any other file.
func (h *hadoopCatalog) checkDirAvailable(ctx context.Context, name catalog.Name, dir string) error {
	info, err := h.storage.Stat(ctx, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if isTable, err := h.isTable(ctx, dir); err != nil {
		return err
	} else if isTable || !info.IsDir {
		return errkind.Exists.Errorf("%s already exists", name)
	}
	return storage.Walk(ctx, h.storage, dir, func(location string, info storage.FileInfo) error {
		if location == storage.Join(dir, metadata.StateDirectoryName) && info.IsDir {
			return fs.SkipDir
		}
		isInTableDirs := storage.IsWithin(storage.Join(dir, "data"), location) || storage.IsWithin(storage.Join(dir, "metadata"), location)
		if !isInTableDirs || !isWriterResidue(info) {
			return errkind.Exists.Errorf("%s already exists: it contains %s", name, location)
		}
		return nil
	})
}

func (h *hadoopCatalog) Commit(ctx context.Context, name catalog.Name, base *metadata.Version,
	requirements []table.Requirement, updates []table.Update) (*metadata.Version, error) {
	if base.ReadOnly != nil {
		return nil, base.ReadOnly
	}
	dir, err := h.getDir(name)
	if err != nil {
		return nil, err
	}
	m, err := metadata.ApplyUpdates(base, requirements, updates)
	if err != nil {
		return nil, err
	}
	if err := checkMetadataPath(m); err != nil {
		return nil, err
	}
	errConflict := catalog.NewCommitConflictError(name)
	switch current, err := h.findCurrentFile(ctx, dir, base); {
	case err != nil:
		return nil, fmt.Errorf("cannot commit to %s: %w", name, err)
	case !current.Exists():
		return nil, catalog.NewNoSuchTableError(name)
	case current != base.FileID:
		return nil, errConflict
	}
	// The suffix depends on base, so that all concurrent commits of this version number compete for one name.
	nextName := metadata.FormatHadoopName(base.FileID.Number+1, metadata.GetFileSuffix(base.Metadata))
	next, err := h.publishVersion(ctx, dir, nextName, m, base.NextListingAt)
	if errors.Is(err, fs.ErrExist) {
		return nil, errConflict
	}
	if err != nil {
		return nil, fmt.Errorf("cannot commit to %s: %w", name, err)
	}
	ctx = context.WithoutCancel(ctx)
	// The number may have been free because old versions are deleted, or because the table was just dropped. If base still
	// exists, neither has happened: deletion removes a version before its successor.
	if actualID, err := h.statVersion(ctx, dir, base.FileID.Name); err != nil || actualID != base.FileID {
		return h.verifyCommit(ctx, name, dir, base, next)
	}
	h.writeHint(ctx, dir, next)
	metadata.DeleteOldFiles(ctx, base, next)
	return next, nil
}

func (h *hadoopCatalog) publishVersion(ctx context.Context, dir, name string, m table.Metadata,
	nextListingAt *atomic.Pointer[time.Time]) (*metadata.Version, error) {
	location := storage.Join(dir, "metadata", name)
	err := metadata.EncodeFile(m, location, func(data []byte) error {
		err := h.storage.Publish(ctx, location, data)
		if !errors.Is(err, errkind.CommitStateUnknown) {
			return err
		}
		ctx := context.WithoutCancel(ctx)
		switch found, readErr := h.storage.ReadFile(ctx, location); {
		case readErr != nil || len(found) == 0:
			return err // An absent file may still be published, and a tombstone may have replaced this version.
		case !bytes.Equal(found, data):
			return fs.ErrExist
		case h.storage.Sync(ctx, []string{location}) != nil:
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A failed stat must not fail the commit. Without a FileID, the next Load only reads the file again.
	file, _ := h.statVersion(context.WithoutCancel(ctx), dir, name)
	file.Name, file.Number = name, metadata.ParseHadoopNumber(name)
	version := metadata.NewVersion(h.storage, location, m)
	version.FileID, version.NextListingAt = file, nextListingAt
	return version, nil
}

// verifyCommit determines the state of a commit whose base was deleted during the publish. Either later commits descend from
// it, or it is an orphan file that must not become current.
func (h *hadoopCatalog) verifyCommit(ctx context.Context, name catalog.Name, dir string, base, published *metadata.Version) (*metadata.Version, error) {
	newUnknownError := func(cause error) error {
		return errkind.CommitStateUnknown.Errorf("cannot determine whether the commit to %s was applied: %w", name, cause)
	}
	newest, err := h.Load(ctx, name, nil)
	if err != nil {
		return nil, newUnknownError(err)
	}
	isDropped := newest.Metadata.TableUUID() != published.Metadata.TableUUID()
	if !isDropped && newest.FileID.Number <= published.FileID.Number {
		if isDropped, err = h.wasDropped(ctx, dir, base); err != nil {
			return nil, newUnknownError(err)
		}
	}
	if isDropped {
		if err := h.removeOrphanVersion(ctx, published); err != nil {
			return nil, newUnknownError(err)
		}
		return nil, errkind.Conflict.Errorf("table %s was dropped during the commit", name)
	}
	if newest.FileID.Number <= published.FileID.Number {
		return newest, nil
	}
	log := slices.Collect(newest.Metadata.PreviousFiles())
	if slices.Contains(log, table.MetadataLogEntry{MetadataFile: published.Location, TimestampMs: published.Metadata.LastUpdatedMillis()}) {
		return newest, nil
	}
	// A tombstone is deleted before its successor, so while base has one, the published number has not been used before.
	if !metadata.IsDeleteAfterCommitEnabled(newest.Metadata) {
		if tombstone, err := h.statVersion(ctx, dir, base.FileID.Name); err != nil {
			return nil, newUnknownError(err)
		} else if tombstone.Exists() {
			return newest, nil
		}
	}
	// A later version is current in both cases. Only the published snapshot, if there is one, can prove that the commit
	// failed.
	_ = h.storage.Remove(ctx, published.Location)
	for branchName, ref := range published.Metadata.Refs() {
		snapshot := published.Metadata.SnapshotByID(ref.SnapshotID)
		if snapshot != nil && base.Metadata.SnapshotByID(ref.SnapshotID) == nil && metadata.IsSuperseded(newest.Metadata, branchName, snapshot) {
			return nil, catalog.NewCommitConflictError(name)
		}
	}
	return nil, newUnknownError(errors.New("the metadata files that would record it have been deleted"))
}

// wasDropped reports whether the table of base was dropped, even though a successor of base exists: a drop removes the
// version hint, and a new table has another UUID in the file at base.Location.
func (h *hadoopCatalog) wasDropped(ctx context.Context, dir string, base *metadata.Version) (bool, error) {
	m, err := metadata.ReadFile(ctx, h.storage, base.Location, base)
	if metadata.IsMissingOrCorrupt(err) {
		hint, err := h.readHint(ctx, dir)
		return hint == "", err
	}
	return err == nil && m.TableUUID() != base.Metadata.TableUUID(), err
}

// removeOrphanVersion removes a version of a dropped table, unless the file is gone or now belongs to a new table.
func (h *hadoopCatalog) removeOrphanVersion(ctx context.Context, published *metadata.Version) error {
	m, err := metadata.ReadFile(ctx, h.storage, published.Location, published)
	if errors.Is(err, fs.ErrNotExist) || err == nil && m.TableUUID() != published.Metadata.TableUUID() {
		return nil
	}
	if err != nil {
		return err
	}
	return h.storage.Remove(ctx, published.Location)
}

// writeHint only logs a failure: readers probe upward from a stale hint.
func (h *hadoopCatalog) writeHint(ctx context.Context, dir string, version *metadata.Version) {
	if err := h.storage.Replace(context.WithoutCancel(ctx), getHintLocation(dir), []byte(strconv.Itoa(version.FileID.Number))); err != nil {
		slog.Warn("the version hint was not updated", "table", dir, "error", err)
	}
}
