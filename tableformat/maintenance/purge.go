package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// DropTable removes a table from its catalog. With purge it also deletes the table's files.
func DropTable(ctx context.Context, w *tableformat.Warehouse, name catalog.Name, purge bool) error {
	unlock, err := w.LockTable(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	if !purge {
		return w.Catalog().Drop(ctx, name, false)
	}
	listed, err := loadForPurge(ctx, w, name, nil)
	if err != nil {
		return err
	}
	inventory, err := loadMetadataInventory(ctx, w, listed, nil, func() (*tableformat.State, error) {
		return loadForPurge(ctx, w, name, listed.Version)
	})
	if err != nil {
		return err
	}
	ownFiles, err := checkPurge(ctx, w, inventory)
	if err != nil {
		return err
	}
	if err := w.Catalog().Drop(ctx, name, true); err != nil {
		return err
	}
	if w.Catalog().Capabilities().PurgeScope != catalog.PurgeDirectory {
		cleanUpAfterPurge(context.WithoutCancel(ctx), inventory, ownFiles)
	}
	return nil
}

// loadForPurge also loads a corrupt table, as cached or else as its fallback version.
func loadForPurge(ctx context.Context, w *tableformat.Warehouse, name catalog.Name, cached *metadata.Version) (*tableformat.State, error) {
	version, err := w.Catalog().Load(ctx, name, cached)
	if corrupt, ok := errors.AsType[*catalog.CorruptTableError](err); ok {
		if version, err = cached, nil; cached == nil {
			version, err = corrupt.LoadFallback(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	return w.NewState(name, version), cmp.Or(version.ReadOnly, metadata.CheckGCEnabled(version.Metadata))
}

// checkPurge fails if a purge would delete another table's files, which cannot be skipped
// because the catalog deletes them. It returns the table's own files.
func checkPurge(ctx context.Context, w *tableformat.Warehouse, inventory *metadataInventory) (ownFiles []fileRef, err error) {
	state, purgeScope := inventory.state, w.Catalog().Capabilities().PurgeScope
	var externalLocation string
	referenced, locations := newFileNameSet(), metadata.ListLocations(state.Metadata)
	walker := reachableFileWalker{
		state: state, includesDeleted: true,
		visit: func(f fileRef) {
			referenced.add(f.location)
			if metadata.IsInLocations(locations, metadata.ResolveLocation(state.Metadata, f.location)) {
				ownFiles = append(ownFiles, f)
			} else if f.location != "" {
				externalLocation = f.location
			}
		},
		// The files of an unreadable manifest are checked only by a walk of the directory, and the catalog may be able to read it.
		isIgnorable: func(err error) bool {
			return errors.Is(err, fs.ErrNotExist) || purgeScope == catalog.PurgeDirectory && !isEnvironmentError(err)
		},
	}
	if err := walker.walkTable(ctx); err != nil {
		return nil, fmt.Errorf("cannot determine which files the purge would delete, so the table was not dropped: %w", err)
	}
	for _, file := range inventory.listUnloggedFiles() {
		walker.visit(file)
	}
	if externalLocation != "" && purgeScope == catalog.PurgeServerDefined {
		return nil, errkind.NotPermitted.Errorf(
			"the catalog would also delete %s, which is outside the table's locations: drop the table without purge", externalLocation)
	}
	if purgeScope == catalog.PurgeDirectory {
		// The fallback version of a corrupt table has no UUID to compare its own versions with.
		if err := inventory.checkNoOtherTable(func(f metadata.ListedFile) bool { return !metadata.IsHadoopVersionFile(f.Location) }); err != nil {
			return nil, err
		}
	}
	if err := checkNotShared(ctx, w, state, ownFiles, overlappingTables); err != nil || purgeScope == catalog.PurgeReferencedFiles {
		return ownFiles, err
	}
	var unreferenced []fileRef
	err = storage.Walk(ctx, state.Storage, state.Metadata.Location(), func(location string, info storage.FileInfo) error {
		if location == commit.GetStateDirectory(state.Metadata) {
			return fs.SkipDir
		}
		if subject := getChecksumSubject(location); !info.IsDir && !referenced.contains(subject) && !metadata.IsHadoopVersionFile(subject) {
			unreferenced = append(unreferenced, fileRef{location, info.Size})
		}
		return nil
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !isListingOptional(w, err) {
		return nil, err
	}
	return ownFiles, checkNotShared(ctx, w, state, unreferenced, allTables)
}

// cleanUpAfterPurge follows a catalog's purge of ownFiles. It deletes the unlogged metadata
// files, the state directory, and the directories that are left empty.
func cleanUpAfterPurge(ctx context.Context, inventory *metadataInventory, ownFiles []fileRef) {
	state := inventory.state
	locations := slices.Collect(maps.Values(commit.ListAttachments(state.Metadata)))
	var stateFiles fileListing
	_ = stateFiles.addStateFiles(ctx, state) // Without a listing, the attachments are still deleted.
	for _, file := range stateFiles {
		locations = append(locations, file.location)
	}
	for _, file := range inventory.listUnloggedFiles() {
		locations = append(locations, file.location, storage.GetChecksumLocation(file.location))
	}
	commit.RemoveUnusedFiles(ctx, state.Storage, locations)

	for _, file := range ownFiles {
		locations = append(locations, metadata.ResolveLocation(state.Metadata, file.location))
	}
	removeEmptyDirectories(ctx, state, locations)
}

// removeEmptyDirectories removes the table's location, and the ancestors of deletedFiles in it, if they are empty.
func removeEmptyDirectories(ctx context.Context, state *tableformat.State, deletedFiles []string) {
	root, isAncestor := state.Metadata.Location(), map[string]bool{}
	for _, file := range deletedFiles {
		dir := tableformat.GetParentLocation(storage.Canonicalize(file))
		for ; dir != "" && !isAncestor[dir]; dir = tableformat.GetParentLocation(dir) {
			isAncestor[dir] = true
		}
	}
	var directories []string
	hasOtherEntries := false
	err := storage.Walk(ctx, state.Storage, root, func(location string, info storage.FileInfo) error {
		if !info.IsDir || info.IsLink || !isAncestor[storage.Canonicalize(location)] {
			hasOtherEntries = true
			return fs.SkipDir
		}
		directories = append(directories, location)
		return nil
	})
	for _, directory := range slices.Backward(directories) {
		_ = state.Storage.Remove(ctx, directory) // It fails if the directory has entries, which do not belong to this table.
	}
	if err == nil && !hasOtherEntries {
		_ = state.Storage.Remove(ctx, root)
	}
}
