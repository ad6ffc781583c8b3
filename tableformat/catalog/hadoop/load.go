package hadoop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

func getHintLocation(dir string) string { return storage.Join(dir, "metadata", "version-hint.text") }

func (h *hadoopCatalog) Load(ctx context.Context, name catalog.Name, known *metadata.Version) (*metadata.Version, error) {
	dir, err := h.getDir(name)
	if err != nil {
		return nil, err
	}
	if len(name) == 0 {
		return nil, catalog.NewNoSuchTableError(name)
	}
	var unreadableID metadata.FileID
	for {
		file, err := h.findCurrentFile(ctx, dir, known)
		switch {
		case err != nil:
			return nil, fmt.Errorf("cannot load table %s: %w", name, err)
		case !file.Exists():
			return nil, catalog.NewNoSuchTableError(name)
		case known != nil && file == known.FileID:
			return h.checkListing(ctx, dir, known)
		}
		version, err := h.readVersion(ctx, dir, file, known)
		if err == nil {
			return h.checkListing(ctx, dir, version)
		}
		if !metadata.IsMissingOrCorrupt(err) || file == unreadableID {
			return nil, err
		}
		unreadableID = file // Retry once: a later commit may have deleted it, or replaced it with a tombstone.
	}
}

// findCurrentFile returns the ID of the current metadata file. The hint is written after the commit, so it may be stale or
// missing: it is only the number at which probing starts.
func (h *hadoopCatalog) findCurrentFile(ctx context.Context, dir string, known *metadata.Version) (metadata.FileID, error) {
	hint, err := h.readHint(ctx, dir)
	for err == nil {
		if file, err := h.findCurrentByProbing(ctx, dir, hint, known); err != nil || file.Exists() {
			return file, err
		}
		file, listErr := h.findCurrentByListing(ctx, dir, hint)
		// A listing can miss every version while commits delete old ones. Such commits update the hint first.
		previousHint := hint
		if hint, err = h.readHint(ctx, dir); err == nil && hint == previousHint {
			return file, listErr
		}
	}
	return metadata.FileID{}, err
}

// findCurrentByProbing probes upward from hint or known. It returns the zero FileID if it starts at a missing file or meets
// a tombstone.
func (h *hadoopCatalog) findCurrentByProbing(ctx context.Context, dir, hint string, known *metadata.Version) (metadata.FileID, error) {
	start, _ := strconv.Atoi(hint)
	if known != nil && known.FileID.Number >= max(start, 1) {
		next, err := h.probeVersion(ctx, dir, known.FileID.Number+1)
		if err != nil {
			return metadata.FileID{}, err
		}
		if !next.Exists() {
			// Versions are deleted oldest first: if this one still exists, no successor has been created and deleted.
			if actualID, err := h.statVersion(ctx, dir, known.FileID.Name); err != nil || actualID == known.FileID {
				return actualID, err
			}
		}
		start = max(start, next.Number)
	}
	var found metadata.FileID
	for number := start; number > 0; number++ {
		next, err := h.probeVersion(ctx, dir, number)
		if err != nil {
			return metadata.FileID{}, err
		}
		if !next.Exists() {
			break
		}
		if next.Size == 0 {
			return metadata.FileID{}, nil
		}
		found = next
	}
	return found, nil
}

func (h *hadoopCatalog) readHint(ctx context.Context, dir string) (string, error) {
	text, err := h.storage.ReadFile(ctx, getHintLocation(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}

// probeVersion looks for version number with each of metadata.Suffixes, concurrently on a remote store.
func (h *hadoopCatalog) probeVersion(ctx context.Context, dir string, number int) (metadata.FileID, error) {
	files, errs := make([]metadata.FileID, len(metadata.Suffixes)), make([]error, len(metadata.Suffixes))
	var probes sync.WaitGroup
	for i, suffix := range metadata.Suffixes {
		stat := func() { files[i], errs[i] = h.statVersion(ctx, dir, metadata.FormatHadoopName(number, suffix)) }
		if scheme, _, _ := storage.SplitLocation(dir); scheme == "file" {
			stat()
		} else {
			probes.Go(stat)
		}
	}
	probes.Wait()
	return cmp.Or(files...), cmp.Or(errs...)
}

func (h *hadoopCatalog) statVersion(ctx context.Context, dir, name string) (metadata.FileID, error) {
	info, err := h.storage.Stat(ctx, storage.Join(dir, "metadata", name))
	if errors.Is(err, fs.ErrNotExist) {
		return metadata.FileID{}, nil
	}
	return metadata.NewFileID(info), err
}

func (h *hadoopCatalog) listMetadataDir(ctx context.Context, dir string) ([]storage.FileInfo, error) {
	entries, err := h.storage.List(ctx, storage.Join(dir, "metadata"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// findCurrentByListing needs no valid hint, and is slower than probing.
func (h *hadoopCatalog) findCurrentByListing(ctx context.Context, dir, hint string) (metadata.FileID, error) {
	entries, err := h.listMetadataDir(ctx, dir)
	if err != nil {
		return metadata.FileID{}, err
	}
	var newest metadata.FileID
	otherCatalogName := ""
	for _, entry := range entries {
		if !metadata.IsMetadataFile(entry) {
			continue
		}
		file := metadata.NewFileID(entry)
		if file.Number == 0 {
			otherCatalogName = file.Name
		}
		isHinted := hint == file.Name || hint+metadata.PlainSuffix == file.Name || hint+metadata.GzipSuffix == file.Name
		if file.Number > newest.Number || isHinted && !newest.Exists() {
			newest = file
		}
	}
	switch {
	case newest.Exists():
		// A listing's ModTime may be less precise than that of Stat.
		if exact, err := h.statVersion(ctx, dir, newest.Name); err != nil || exact.Exists() {
			return exact, err
		}
	case otherCatalogName != "":
		return newest, errkind.Unsupported.Errorf("%s belongs to another catalog, and only that catalog records its current version: "+
			"mount with --catalog, or write the name of that file (such as %s) to metadata/version-hint.text", dir, otherCatalogName)
	case hint != "":
		return newest, fmt.Errorf("%s has a version hint but no metadata file", dir)
	}
	return newest, nil
}

func (h *hadoopCatalog) readVersion(ctx context.Context, dir string, file metadata.FileID, known *metadata.Version) (*metadata.Version, error) {
	location := storage.Join(dir, "metadata", file.Name)
	m, err := metadata.ReadFile(ctx, h.storage, location, known)
	if errors.Is(err, metadata.ErrCorrupt) {
		loadFallback := func(ctx context.Context) (*metadata.Version, error) { return h.loadFallback(ctx, dir) }
		return nil, &catalog.CorruptTableError{Err: err, LoadFallback: loadFallback}
	}
	if err != nil {
		return nil, err
	}
	version := metadata.NewVersion(h.storage, location, m)
	version.FileID, version.NextListingAt, m = file, &atomic.Pointer[time.Time]{}, version.Metadata
	if known != nil && known.NextListingAt != nil && known.Metadata.TableUUID() == m.TableUUID() {
		version.NextListingAt = known.NextListingAt
	}
	switch {
	case !storage.IsSameFile(m.Location(), dir):
		version.Storage = storage.NewRelocated(h.storage, m.Location(), dir)
		version.ReadOnly = errkind.ReadOnly.Errorf("the table at %s records its location as %s, so it is read-only here", dir, m.Location())
	case file.Number == 0:
		version.ReadOnly = errkind.ReadOnly.Errorf("the table at %s belongs to another catalog, so it is read-only here", dir)
	}
	return version, nil
}

// IsCurrent skips the search for a successor while the metadata directory is unmodified.
func (h *hadoopCatalog) IsCurrent(ctx context.Context, name catalog.Name, stamp *catalog.VersionStamp) (bool, error) {
	dir, err := h.getDir(name)
	if err != nil {
		return false, err
	}
	modTimeNs := h.getStableModTime(ctx, storage.Join(dir, "metadata"))
	var file metadata.FileID
	if modTimeNs != 0 && modTimeNs == stamp.DirectoryModTimeNs.Load() {
		file, err = h.statVersion(ctx, dir, stamp.FileID.Name)
	} else {
		file, err = h.findCurrentFile(ctx, dir, &metadata.Version{FileID: stamp.FileID})
	}
	if err != nil || !file.Exists() || file != stamp.FileID {
		return false, err
	}
	stamp.DirectoryModTimeNs.Store(modTimeNs)
	return true, nil
}

// getStableModTime returns the mtime of a local directory if it is old enough that any later change would alter it, or else
// 0.
func (h *hadoopCatalog) getStableModTime(ctx context.Context, directory string) int64 {
	if scheme, _, _ := storage.SplitLocation(directory); scheme != "file" {
		return 0
	}
	info, err := h.storage.Stat(ctx, directory)
	resolution := 50 * time.Millisecond
	if info.ModTime.Nanosecond() == 0 {
		resolution = 2 * time.Second
	}
	if err != nil || time.Since(info.ModTime) < resolution {
		return 0
	}
	return info.ModTime.UnixNano()
}
