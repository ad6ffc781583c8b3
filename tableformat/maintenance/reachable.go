package maintenance

import (
	"context"
	"hash/maphash"
	"maps"
	"net/url"
	"path"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/manifest"
)

// fileNameSet is a set of files, identified by the hashes of their base names.
//
// One file has many locations: with or without a scheme or an authority, through a symbolic link
// or a mount table, percent-encoded or not. Its base name is the same in all, and writers put a
// UUID in it. A collision of names or hashes only keeps a file that could have been deleted.
type fileNameSet map[uint64]struct{}

var fileNameSetSeed = maphash.MakeSeed()

// newFileNameSet returns a set with the version hint, which no metadata file names.
func newFileNameSet() fileNameSet {
	names := fileNameSet{}
	names.add("version-hint.text")
	return names
}

func (s fileNameSet) add(location string) {
	for _, name := range listPathVariants(path.Base(location)) {
		s[maphash.String(fileNameSetSeed, name)] = struct{}{}
	}
}

func (s fileNameSet) addFile(file fileRef) { s.add(file.location) }

func (s fileNameSet) contains(location string) bool {
	_, exists := s[maphash.String(fileNameSetSeed, path.Base(location))]
	return exists
}

// listPathVariants returns location and, for writers that percent-encode, its decoded form.
func listPathVariants(location string) []string {
	if decoded, err := url.PathUnescape(location); err == nil && decoded != location {
		return []string{location, decoded}
	}
	return []string{location}
}

// collectReachableFiles reads every snapshot of state, and fails if any part of one cannot be read.
func collectReachableFiles(ctx context.Context, state *tableformat.State) (fileNameSet, error) {
	names := newFileNameSet()
	return names, reachableFileWalker{state: state, visit: names.addFile}.walkTable(ctx)
}

// reachableFileWalker visits the manifest lists, manifests and live files of snapshots, some more
// than once. It reads each manifest once, and never calls its functions concurrently.
type reachableFileWalker struct {
	state *tableformat.State
	visit func(fileRef)
	// includesDeleted adds the files that manifests record as DELETED, as a purge does.
	includesDeleted  bool
	skippedManifests fileNameSet
	// isIgnorable, if set, accepts the errors after which to continue without a manifest or manifest list.
	isIgnorable func(error) bool
}

// walkTable walks all snapshots, and also visits the metadata and statistics files.
func (w reachableFileWalker) walkTable(ctx context.Context) error {
	for _, location := range w.state.ListLoggedFiles() {
		w.visit(fileRef{location, unknownSize})
	}
	w.visitStatisticsFiles()
	return w.walkSnapshots(ctx, w.state.Metadata.Snapshots())
}

func (w reachableFileWalker) visitStatisticsFiles() {
	for s := range w.state.Metadata.Statistics() {
		w.visit(fileRef{s.StatisticsPath, s.FileSizeInBytes})
	}
	for s := range w.state.Metadata.PartitionStatistics() {
		w.visit(fileRef{s.StatisticsPath, s.FileSizeInBytes})
	}
}

func (w reachableFileWalker) walkSnapshots(ctx context.Context, snapshots []table.Snapshot) error {
	var mu sync.Mutex
	manifests := map[string]manifest.Manifest{}
	err := parallel.ForEachWithProgress(ctx, snapshots, "snapshots", func(ctx context.Context, s table.Snapshot) error {
		list, err := w.state.Manifests.ReadList(ctx, &s)
		mu.Lock()
		defer mu.Unlock()
		if s.ManifestList != "" {
			w.visit(fileRef{s.ManifestList, unknownSize})
		}
		if err != nil {
			return w.filterError(ctx, err)
		}
		for _, m := range list {
			manifests[m.Path] = m
		}
		return nil
	})
	if err != nil {
		return err
	}
	maps.DeleteFunc(manifests, func(location string, _ manifest.Manifest) bool { return w.skippedManifests.contains(location) })
	unread := slices.Collect(maps.Values(manifests))
	return parallel.ForEachWithProgress(ctx, unread, "manifests", func(ctx context.Context, m manifest.Manifest) error {
		entries, err := w.state.Manifests.ReadEntries(ctx, m)
		mu.Lock()
		defer mu.Unlock()
		w.visit(fileRef{m.Path, m.Length})
		if err != nil {
			return w.filterError(ctx, err)
		}
		for _, e := range entries {
			if e.Status != iceberg.EntryStatusDELETED || w.includesDeleted {
				w.visit(fileRef{e.File.Path, e.File.Size})
			}
		}
		return nil
	})
}

func (w reachableFileWalker) filterError(ctx context.Context, err error) error {
	if w.isIgnorable != nil && w.isIgnorable(err) {
		return ctx.Err()
	}
	return err
}
