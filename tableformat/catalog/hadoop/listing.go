package hadoop

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

const (
	// The interval between listings grows with the entry count, which bounds their cost per second.
	minListingInterval      = 250 * time.Millisecond
	listingIntervalPerEntry = time.Millisecond
	// maxForkCandidates is how many of the lowest, and of the highest, metastore-named files a refresh inspects.
	maxForkCandidates = 8
)

// checkListing lists the metadata directory, if that is due, for what probing cannot find: a later version after a gap in
// the numbers, which it returns, and commits in another catalog.
func (h *hadoopCatalog) checkListing(ctx context.Context, dir string, version *metadata.Version) (*metadata.Version, error) {
	if dueAt := version.NextListingAt.Load(); version.FileID.Number == 0 || dueAt != nil && time.Now().Before(*dueAt) {
		return version, nil
	}
	entries, err := h.listMetadataDir(ctx, dir)
	if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, errkind.AccessDenied) { // A reader needs no permission to list.
		return nil, err
	}
	files := metadata.SelectFiles(storage.Join(dir, "metadata"), entries)
	var highest metadata.FileID
	for _, file := range files {
		if metadata.ParseHadoopNumber(file.Name) > max(highest.Number, version.FileID.Number) {
			highest = metadata.NewFileID(file.FileInfo)
		}
	}
	if highest.Exists() {
		if version, err = h.readLaterVersion(ctx, dir, highest.Name, version); err != nil {
			return nil, err
		}
	}
	files = slices.DeleteFunc(files, func(file metadata.ListedFile) bool { return metadata.ParseMetastoreNumber(file.Name) < 0 })
	if len(files) > 0 {
		slices.SortFunc(files, metadata.CompareVersionNumbers)
		// metadata.CheckNoFork also needs the lowest numbers, to detect a new registration.
		if len(files) > 2*maxForkCandidates {
			files = slices.Delete(files, maxForkCandidates, len(files)-maxForkCandidates)
		}
		if err := metadata.ClassifyFiles(ctx, version, files); err != nil {
			return nil, err
		}
		if _, err := metadata.CheckNoFork(ctx, version, files); err != nil {
			return nil, err
		}
	}
	version.NextListingAt.Store(new(time.Now().Add(minListingInterval + time.Duration(len(entries))*listingIntervalPerEntry)))
	return version, nil
}

// readLaterVersion returns the version in the file name, or known if that file is missing, corrupt or from a dropped table.
func (h *hadoopCatalog) readLaterVersion(ctx context.Context, dir, name string, known *metadata.Version) (*metadata.Version, error) {
	file, err := h.statVersion(ctx, dir, name)
	if err != nil || !file.Exists() {
		return known, err
	}
	later, err := h.readVersion(ctx, dir, file, known)
	if metadata.IsMissingOrCorrupt(err) || err == nil && later.Metadata.TableUUID() != known.Metadata.TableUUID() {
		return known, nil
	}
	return later, err
}
