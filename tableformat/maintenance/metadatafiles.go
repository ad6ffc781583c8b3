package maintenance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// metadataInventory is the metadata files in a table's location, classified against state.
type metadataInventory struct {
	state *tableformat.State
	files []metadata.ListedFile
	// unconfirmed versions may be current in another catalog.
	unconfirmed []*metadata.Version
}

// loadMetadataInventory lists the metadata files of listed, adds extraFiles, and classifies them against the
// state that reload then returns. It fails if the table has commits in another catalog.
func loadMetadataInventory(
	ctx context.Context, w *tableformat.Warehouse, listed *tableformat.State, extraFiles []metadata.ListedFile,
	reload func() (*tableformat.State, error),
) (*metadataInventory, error) {
	files, err := metadata.ListFiles(ctx, listed.Version)
	if err != nil && !isListingOptional(w, err) {
		return nil, fmt.Errorf("cannot list the table's metadata files, so nothing was deleted: %w", err)
	}
	isListed := make(map[string]bool, len(files))
	for _, file := range files {
		isListed[storage.Canonicalize(file.Location)] = true
	}
	files = append(files, slices.DeleteFunc(extraFiles, func(f metadata.ListedFile) bool { return isListed[storage.Canonicalize(f.Location)] })...)
	state, err := reload()
	if err != nil {
		return nil, err
	}
	if err := commit.CheckSameTable(listed.Metadata, state.Metadata); err != nil {
		return nil, fmt.Errorf("nothing was deleted: %w", err)
	}
	if err := metadata.ClassifyFiles(ctx, state.Version, files); err != nil {
		return nil, fmt.Errorf("cannot read the table's metadata files, so nothing was deleted: %w", err)
	}
	unconfirmed, err := metadata.CheckNoFork(ctx, state.Version, files)
	return &metadataInventory{state: state, files: files, unconfirmed: unconfirmed}, err
}

// isListingOptional is true for a server that keeps its tables where its clients cannot list them.
func isListingOptional(w *tableformat.Warehouse, listErr error) bool {
	return w.Catalog().Capabilities().PurgeScope == catalog.PurgeServerDefined && !isEnvironmentError(listErr)
}

// checkNoOtherTable fails if the location has another table's metadata file for which isRelevant is true, as it does
// after a table is renamed in a metastore and its old name is reused. Each table would delete the other's files as orphans.
func (v *metadataInventory) checkNoOtherTable(isRelevant func(metadata.ListedFile) bool) error {
	for _, file := range v.files {
		if file.Relation == metadata.RelationOtherTable && isRelevant(file) {
			return errkind.NotPermitted.Errorf("%s belongs to another table at this location, so nothing was deleted; "+
				"if that table no longer exists, remove its metadata files", file.Location)
		}
	}
	return nil
}

// listObsoleteFiles returns the table's own metadata files that state no longer names, and that were modified before cutoff.
func (v *metadataInventory) listObsoleteFiles(state *tableformat.State, cutoff time.Time) (files []fileRef) {
	locations := metadata.ListLocations(state.Metadata)
	for _, file := range metadata.ListObsoleteFiles(state.Version, v.files) {
		if isOlder(file.ModTime, cutoff) && metadata.IsInLocations(locations, file.Location) {
			files = append(files, fileRef{file.Location, file.Size})
		}
	}
	return files
}

// listUnloggedFiles returns the table's own metadata files that are not in its log, so that no catalog's purge finds them.
func (v *metadataInventory) listUnloggedFiles() (files []fileRef) {
	logged, locations := newFileNameSet(), metadata.ListLocations(v.state.Metadata)
	for _, location := range v.state.ListLoggedFiles() {
		logged.add(location)
	}
	for _, file := range v.files {
		isOwn := file.Relation != metadata.RelationOtherTable && file.Relation != metadata.RelationIncomplete
		if isOwn && !logged.contains(file.Location) && metadata.IsInLocations(locations, file.Location) {
			files = append(files, fileRef{file.Location, file.Size})
		}
	}
	return files
}

// deleteMetadataFiles is deleteFiles for files of inventory.
//
// In a Hadoop table, a reader treats a version without a successor as the newest, and a commit succeeds
// if its version number is unused. So numbers are released lowest first, without a gap, and only
// after writeGracePeriod. Until then a tombstone reserves the number and frees the space.
func (d *DeletedFiles) deleteMetadataFiles(ctx context.Context, inventory *metadataInventory, files []fileRef) error {
	state := inventory.state
	selected := make(map[string]fileRef, len(files))
	for _, file := range files {
		selected[storage.Canonicalize(file.location)] = file
	}
	versions := slices.DeleteFunc(slices.Clone(inventory.files), func(f metadata.ListedFile) bool { return f.GetHadoopNumber(state.Version) == 0 })
	slices.SortFunc(versions, metadata.CompareVersionNumbers)
	cutoff, skipsGracePeriod := time.Now().Add(-writeGracePeriod), metadata.IsDeleteAfterCommitEnabled(state.Metadata)
	var tombstones []fileRef
	canRelease := true
	for i, version := range versions {
		file, isSelected := selected[storage.Canonicalize(version.Location)]
		delete(selected, storage.Canonicalize(version.Location))
		successor := versions[min(i+1, len(versions)-1)]
		canRelease = canRelease && isSelected && (skipsGracePeriod || isOlder(version.ModTime, cutoff) && isOlder(successor.ModTime, cutoff))
		if canRelease {
			if err := d.deleteFiles(ctx, state.Storage, []fileRef{file}); err != nil {
				return err
			}
		} else if isSelected && file.size > 0 {
			tombstones = append(tombstones, file)
		}
	}
	return errors.Join(
		d.deleteFiles(ctx, tombstoneStorage{state.Storage}, tombstones),
		d.deleteFiles(ctx, state.Storage, slices.Collect(maps.Values(selected))))
}

// tombstoneStorage replaces each removed file with a tombstone.
type tombstoneStorage struct{ storage.Storage }

func (s tombstoneStorage) Remove(ctx context.Context, location string) error {
	return metadata.WriteTombstone(ctx, s.Storage, location)
}
