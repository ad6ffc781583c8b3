package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// SkipSharedFileCheckProperty, if true, declares that no other table has files in the table's locations.
const SkipSharedFileCheckProperty = "icefs.sole-owner"

// scanScope selects the tables that a referenceScan reads.
type scanScope int

const (
	// overlappingTables share a directory with the owner. That suffices for files that the owner has referenced.
	overlappingTables scanScope = iota
	// allTables is for unreferenced files, which could belong to any table, since a table's former
	// locations are recorded only in its manifests. Every table must be readable.
	allTables
)

// referenceScan finds which of the files that owner is about to delete are referenced by other tables of the catalog.
type referenceScan struct {
	warehouse       *tableformat.Warehouse
	owner           *tableformat.State
	scope           scanScope
	locationsByName map[string][]string
	nameHashes      map[uint32]bool // of the keys of locationsByName
	overlap         *storage.OverlapChecker

	mu              sync.Mutex
	tableByLocation map[string]catalog.Name
}

// findSharedFiles maps the location of each file that another table references to such a table.
func findSharedFiles(
	ctx context.Context, w *tableformat.Warehouse, owner *tableformat.State, files []fileRef, scope scanScope,
) (map[string]catalog.Name, error) {
	if len(files) == 0 || owner.Metadata.Properties().GetBool(SkipSharedFileCheckProperty, false) {
		return nil, nil
	}
	s := &referenceScan{
		warehouse: w, owner: owner, scope: scope, overlap: storage.NewOverlapChecker(metadata.ListLocations(owner.Metadata)),
		locationsByName: map[string][]string{}, nameHashes: map[uint32]bool{}, tableByLocation: map[string]catalog.Name{},
	}
	for _, f := range files {
		name := path.Base(f.location)
		s.locationsByName[name], s.nameHashes[tableformat.HashFileName(name)] = append(s.locationsByName[name], f.location), true
	}
	names, err := s.listTablesToScan(ctx, nil)
	if err == nil {
		counter := progress.Counter{Unit: "other tables", Total: int64(len(names))}
		err = parallel.ForEachWithLimit(ctx, storage.MaxConcurrentRequests, len(names), func(ctx context.Context, i int) error {
			defer counter.Increment(ctx)
			return s.scanTable(ctx, names[i])
		})
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		// err is not wrapped, because its kind describes another table.
		return nil, errkind.NotPermitted.Errorf("cannot determine whether another table has files here: %v; if none has, set %s=true on this one",
			err, SkipSharedFileCheckProperty)
	}
	return s.tableByLocation, nil
}

// skipSharedFiles filters out, and counts, the files that other tables reference. It also filters out their checksums.
func (r *CleanupResult) skipSharedFiles(
	ctx context.Context, w *tableformat.Warehouse, owner *tableformat.State, files []fileRef, scope scanScope,
) ([]fileRef, error) {
	shared, err := findSharedFiles(ctx, w, owner, files, scope)
	r.SkippedSharedCount += int64(len(shared))
	return slices.DeleteFunc(files, func(f fileRef) bool {
		return shared[f.location] != nil || shared[getChecksumSubject(f.location)] != nil
	}), err
}

func checkNotShared(ctx context.Context, w *tableformat.Warehouse, owner *tableformat.State, files []fileRef, scope scanScope) error {
	shared, err := findSharedFiles(ctx, w, owner, files, scope)
	if len(shared) == 0 {
		return err
	}
	first := slices.Min(slices.Collect(maps.Keys(shared)))
	return errkind.NotPermitted.Errorf("table %s needs %s, which would be deleted with this one", shared[first], first)
}

// filterIgnorableError returns nil for the error of a table or namespace that need not be read.
func (s *referenceScan) filterIgnorableError(name catalog.Name, err error) error {
	if err == nil || errors.Is(err, errkind.NotFound) ||
		s.scope == overlappingTables && !isEnvironmentError(err) && !s.isKnownToOverlap(name, err) {
		return nil
	}
	return fmt.Errorf("reading %s: %w", cmp.Or(name.String(), "the catalog"), err)
}

// isKnownToOverlap reports whether a table that failed to load with err shares a directory with the owner.
func (s *referenceScan) isKnownToOverlap(name catalog.Name, err error) bool {
	if unusable, ok := errors.AsType[*metadata.UnusableError](err); ok && s.mayOverlap(unusable.ListLocations()) {
		return true
	}
	summary, isCached := s.warehouse.FindLocationSummary(name)
	return isCached && s.mayOverlap(summary.Directories)
}

func (s *referenceScan) mayOverlap(directories []string) bool {
	return slices.ContainsFunc(directories, s.overlap.MayOverlap)
}

// canSkipTable reports whether a table's LocationSummary is current, and shows that it references none of the files.
func (s *referenceScan) canSkipTable(ctx context.Context, name catalog.Name) bool {
	summary, isCached := s.warehouse.FindLocationSummary(name)
	if !isCached {
		return false
	}
	mayReference := summary.FileNameHashes == nil || slices.ContainsFunc(summary.FileNameHashes, func(h uint32) bool { return s.nameHashes[h] })
	if mayReference && (s.scope == allTables || s.mayOverlap(summary.Directories)) {
		return false
	}
	isCurrent, _ := s.warehouse.Catalog().IsCurrent(ctx, name, summary.Stamp) // scanTable reports the error.
	return isCurrent
}

// listTablesToScan lists namespace recursively.
func (s *referenceScan) listTablesToScan(ctx context.Context, namespace catalog.Name) (names []catalog.Name, err error) {
	tables, children, err := catalog.ListChildren(ctx, s.warehouse.Catalog(), namespace, s.canSkipTable)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // The directory was removed concurrently.
	}
	if err := s.filterIgnorableError(namespace, err); err != nil {
		return nil, err
	}
	for _, table := range tables {
		names = append(names, namespace.Child(table))
	}
	for _, child := range children {
		// A Hadoop catalog lists the many partition directories of a data path as namespaces.
		if s.scope == overlappingTables && strings.Contains(child, "=") && s.warehouse.Catalog().Capabilities().PurgeScope == catalog.PurgeDirectory {
			continue
		}
		descendants, err := s.listTablesToScan(ctx, namespace.Child(child))
		if err != nil {
			return nil, err
		}
		names = append(names, descendants...)
	}
	return names, nil
}

// scanTable retries after an error if the table has changed, as it does when its snapshots expire concurrently.
func (s *referenceScan) scanTable(ctx context.Context, name catalog.Name) error {
	const maxAttempts = 3
	var previous *metadata.Version
	var walkErr error
	for range maxAttempts {
		version, err := s.warehouse.Catalog().Load(ctx, name, previous)
		if err != nil && slices.Equal(name, s.owner.Name) {
			return nil // The owner is corrupt, and is being purged.
		} else if err != nil {
			return s.filterIgnorableError(name, err)
		}
		if version == previous {
			break
		}
		previous = version
		state := s.warehouse.NewState(name, version)
		if s.isOwner(state) || s.scope == overlappingTables && !s.mayOverlap(tableformat.NewLocationSummary(version).Directories) {
			return nil
		}
		var nameHashes []uint32
		walkErr = reachableFileWalker{state: state, visit: func(f fileRef) {
			for _, location := range listPathVariants(f.location) {
				nameHashes = append(nameHashes, tableformat.HashFileName(path.Base(location)))
				s.recordReference(state, location)
			}
		}}.walkTable(ctx)
		if walkErr == nil {
			s.warehouse.CacheFileNameHashes(state, nameHashes)
			return nil
		}
	}
	return fmt.Errorf("reading %s: %w", name, walkErr)
}

// isOwner ignores case, as a Hive Metastore does. A table that is registered under a second name is another table.
func (s *referenceScan) isOwner(state *tableformat.State) bool {
	return state.Metadata.TableUUID() == s.owner.Metadata.TableUUID() && slices.EqualFunc(state.Name, s.owner.Name, strings.EqualFold)
}

func (s *referenceScan) recordReference(state *tableformat.State, location string) {
	for _, candidate := range s.locationsByName[path.Base(location)] {
		// The directory must match too, since a copy of a table has the original's file names.
		if storage.MayContain(tableformat.GetParentLocation(candidate), storage.ResolveLocation(state.Storage, location)) {
			s.mu.Lock()
			s.tableByLocation[candidate] = state.Name
			s.mu.Unlock()
		}
	}
}
