package catalog

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"icefs/tableformat/manifest"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// PurgeFiles deletes the files of a dropped table: those that it refers to and that are inside its locations. It deletes
// nothing else there, since other tables may share a location.
func PurgeFiles(ctx context.Context, version *metadata.Version) error {
	m := version.Metadata
	if err := metadata.CheckGCEnabled(m); err != nil {
		return err
	}
	files := map[string]bool{}
	for _, location := range version.ListLoggedFiles() {
		files[location] = true
	}
	for statistics := range m.Statistics() {
		files[statistics.StatisticsPath] = true
	}
	for statistics := range m.PartitionStatistics() {
		files[statistics.StatisticsPath] = true
	}
	if err := addSnapshotFiles(ctx, version, files); err != nil {
		return err
	}
	locations := metadata.ListLocations(m)
	removals, ctx := errgroup.WithContext(ctx)
	removals.SetLimit(storage.MaxConcurrentRequests)
	for file := range files {
		if metadata.IsInLocations(locations, metadata.ResolveLocation(m, file)) {
			removals.Go(func() error { return storage.RemoveWithChecksum(ctx, version.Storage, file) })
		}
	}
	return removals.Wait()
}

// addSnapshotFiles skips missing manifests and manifest lists, whose files cannot be identified.
func addSnapshotFiles(ctx context.Context, version *metadata.Version, files map[string]bool) error {
	reader := manifest.NewStore(nil).NewReader(version.Storage, version.Metadata)
	for _, snapshot := range version.Metadata.Snapshots() {
		manifests, err := reader.ReadList(ctx, &snapshot)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		files[snapshot.ManifestList] = true
		for _, m := range manifests {
			if files[m.Path] {
				continue
			}
			files[m.Path] = true
			entries, err := reader.ReadEntries(ctx, m)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			for _, entry := range entries {
				files[entry.File.Path] = true
			}
		}
	}
	return nil
}
