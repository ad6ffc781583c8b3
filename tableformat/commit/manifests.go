package commit

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/parallel"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/tablestate"
)

// manifestKind is what the files of one manifest have in common.
type manifestKind struct {
	specID  int
	content iceberg.ManifestContent
}

func getManifestKind(m manifest.Manifest) manifestKind { return manifestKind{m.SpecID, m.Content} }

func getFileKind(f *datafile.File) manifestKind {
	if f.Content == iceberg.EntryContentData {
		return manifestKind{f.SpecID, iceberg.ManifestContentData}
	}
	return manifestKind{f.SpecID, iceberg.ManifestContentDeletes}
}

func groupByKind[T any](items []T, getKind func(T) manifestKind) map[manifestKind][]T {
	groups := map[manifestKind][]T{}
	for _, item := range items {
		groups[getKind(item)] = append(groups[getKind(item)], item)
	}
	return groups
}

// getManifestCapacity returns the maximum number of entries in a new manifest, for a table with manifests and
// fileCount other files. Every commit writes the whole manifest list, and every removal a whole manifest.
// Near the square root of the file count, the cost of neither is linear in the table's size.
func getManifestCapacity(manifests []manifest.Manifest, fileCount int64) int {
	for _, m := range manifests {
		fileCount += m.LiveFileCount()
	}
	return min(max(4*int(math.Sqrt(float64(fileCount))), 128), 8192)
}

// writeManifests sorts entries by partition, so that each manifest has a narrow range of partitions.
func (p *PendingSnapshot) writeManifests(
	ctx context.Context, state *tablestate.State, kind manifestKind, entries []manifest.Entry, capacity int,
) ([]manifest.Manifest, error) {
	slices.SortStableFunc(entries, func(a, b manifest.Entry) int {
		return slices.CompareFunc(a.File.Partition, b.File.Partition, batch.Compare)
	})
	written := make([]manifest.Manifest, (len(entries)+capacity-1)/capacity)
	err := parallel.ForEach(ctx, len(written), func(ctx context.Context, i int) (err error) {
		chunk := entries[i*len(entries)/len(written) : (i+1)*len(entries)/len(written)]
		written[i], err = state.Manifests.WriteManifest(ctx, p.newMetadataLocation(state, "%s-m%d.avro"), p.snapshotID, kind.specID, kind.content, chunk)
		return err
	})
	return written, err
}

func (p *PendingSnapshot) writeAddedManifests(ctx context.Context, state *tablestate.State, added []*datafile.File) ([]manifest.Manifest, error) {
	var manifests []manifest.Manifest
	for kind, files := range groupByKind(added, getFileKind) {
		entries := make([]manifest.Entry, len(files))
		for i, file := range files {
			entries[i] = manifest.Entry{Status: iceberg.EntryStatusADDED, File: file}
		}
		existingCount, _ := tablestate.GetSummaryCount(state.GetHeadSnapshot(), "total-data-files")
		written, err := p.writeManifests(ctx, state, kind, entries, getManifestCapacity(nil, int64(len(files))+max(existingCount, 0)))
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, written...)
	}
	return manifests, nil
}

// manifestKey identifies the decoded entries of a manifest. After an upgrade to
// format v3, the first commit assigns row IDs to manifests that had none.
type manifestKey struct {
	path      string
	hasRowIDs bool
}

func getManifestKey(m manifest.Manifest) manifestKey { return manifestKey{m.Path, m.FirstRowID != nil} }

// filterManifests replaces the manifests that have files which p removes.
func (p *PendingSnapshot) filterManifests(
	ctx context.Context, state *tablestate.State, manifests []manifest.Manifest,
) ([]manifest.Manifest, error) {
	if !p.change.hasRemovals() {
		return manifests, nil
	}
	removedIDs, byFilter := tablestate.CollectFileIDs(p.change.Removed), p.change.RemovedByFilter
	isRemoved := func(e manifest.Entry) bool {
		return e.Status != iceberg.EntryStatusDELETED &&
			(removedIDs[tablestate.GetFileID(e.File)] || byFilter.matches != nil && byFilter.matches(e.File))
	}
	filtersByKind := map[manifestKind]tablestate.PartitionFilters{}
	for kind, files := range groupByKind(p.change.ListRemovedSamples(), getFileKind) {
		var err error
		if filtersByKind[kind], err = state.BuildPartitionFilters(files); err != nil {
			return nil, err
		}
	}
	capacity := getManifestCapacity(manifests, 0)
	replacements := make([][]manifest.Manifest, len(manifests))
	err := parallel.ForEach(ctx, len(manifests), func(ctx context.Context, i int) (err error) {
		m, isCached := manifests[i], false
		if replacements[i], isCached = p.filteredManifests[getManifestKey(m)]; isCached {
			return nil
		}
		entries, err := markRemovedEntries(ctx, state, m, filtersByKind[getManifestKind(m)], isRemoved)
		if err == nil && entries != nil {
			replacements[i], err = p.writeManifests(ctx, state, getManifestKind(m), entries, capacity)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var result []manifest.Manifest
	var deletedCount int64
	for i, m := range manifests {
		p.filteredManifests[getManifestKey(m)] = replacements[i]
		if replacements[i] == nil {
			result = append(result, m)
		}
		for _, replacement := range replacements[i] {
			result = append(result, replacement)
			deletedCount += replacement.DeletedFiles
		}
	}
	if expectedCount := int64(len(removedIDs)) + byFilter.counts.countAllFiles(); deletedCount < expectedCount {
		return nil, fmt.Errorf("the manifests contain only %d of the %d files to remove", deletedCount, expectedCount)
	}
	return result, nil
}

// markRemovedEntries returns the live entries of m, with the status DELETED on the removed ones.
// It returns nil if no entry that matches filters is removed.
func markRemovedEntries(
	ctx context.Context, state *tablestate.State, m manifest.Manifest, filters tablestate.PartitionFilters, isRemoved func(manifest.Entry) bool,
) ([]manifest.Entry, error) {
	for _, filter := range filters {
		if !state.Manifests.MayMatch(m, filter) {
			continue
		}
		candidates, err := state.Manifests.SelectEntries(ctx, m, filter)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(candidates, isRemoved) {
			entries, err := state.ReadLiveEntries(ctx, m)
			for i, entry := range entries {
				if isRemoved(entry) {
					entries[i].Status = iceberg.EntryStatusDELETED
				}
			}
			return entries, err
		}
	}
	return nil, nil
}

// mergeManifests merges the small manifests of each kind, according to Java's commit.manifest properties.
func (p *PendingSnapshot) mergeManifests(ctx context.Context, state *tablestate.State, manifests []manifest.Manifest) ([]manifest.Manifest, error) {
	properties := state.Metadata.Properties()
	minCount := max(properties.GetInt("commit.manifest.min-count-to-merge", 100), 2)
	if len(manifests) < minCount || !properties.GetBool("commit.manifest-merge.enabled", true) {
		return manifests, nil
	}
	capacity := getManifestCapacity(manifests, 0)
	targetBytes := int64(properties.GetInt("commit.manifest.target-size-bytes", 8<<20))
	isSmall := func(m manifest.Manifest) bool {
		// This snapshot's own manifests have its DELETED entries, which must be kept.
		return m.LiveFileCount() < int64(capacity/2) && m.Length < targetBytes/2 && m.SnapshotID != p.snapshotID
	}
	groups := groupByKind(slices.DeleteFunc(slices.Clone(manifests), func(m manifest.Manifest) bool { return !isSmall(m) }), getManifestKind)
	maps.DeleteFunc(groups, func(kind manifestKind, group []manifest.Manifest) bool {
		return len(group) < minCount || !state.Manifests.CanWrite(kind.specID)
	})
	var merged []manifest.Manifest
	for kind, group := range groups {
		entries := make([][]manifest.Entry, len(group))
		err := parallel.ForEach(ctx, len(group), func(ctx context.Context, i int) (err error) {
			entries[len(group)-1-i], err = state.ReadLiveEntries(ctx, group[i]) // oldest first
			return err
		})
		if err != nil {
			return nil, err
		}
		written, err := p.writeManifests(ctx, state, kind, slices.Concat(entries...), capacity)
		if err != nil {
			return nil, err
		}
		merged = append(merged, written...)
	}
	return append(merged, slices.DeleteFunc(manifests, func(m manifest.Manifest) bool {
		return isSmall(m) && groups[getManifestKind(m)] != nil
	})...), nil
}
