package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// ExpireSnapshots removes the snapshots older than olderThan, except the newest keepCount of each branch
// and those that a tag or a branch's own settings retain. Then it deletes the files that only those
// snapshots needed, and the metadata files older than olderThan that are no longer in the metadata log.
//
// It commits first and then reads which files to keep: after the commit, no writer can
// start to need a file that the table does not reference.
func ExpireSnapshots(ctx context.Context, t *tableformat.Table, olderThan time.Duration, keepCount int) (CleanupResult, error) {
	now := time.Now()
	listed, err := refreshForCleanup(ctx, t)
	if err != nil {
		return CleanupResult{}, err
	}
	inventory, err := loadMetadataInventory(ctx, t.Warehouse(), listed, nil, func() (*tableformat.State, error) {
		return refreshForCleanup(ctx, t)
	})
	if err != nil {
		return CleanupResult{}, err
	}
	var before *tableformat.State
	var plan expiryPlan
	err = t.AlterMetadata(ctx, func(state *tableformat.State) (_ []table.Requirement, _ []table.Update, err error) {
		m := state.Metadata
		if err := cmp.Or(commit.CheckSameTable(listed.Metadata, m), metadata.CheckGCEnabled(m)); err != nil {
			return nil, nil, err
		}
		requirements := []table.Requirement{table.AssertTableUUID(m.TableUUID())}
		for name, ref := range m.Refs() {
			requirements = append(requirements, table.AssertRefSnapshotID(name, &ref.SnapshotID))
		}
		before = state
		plan, err = planExpiry(m, now, olderThan, keepCount)
		return requirements, plan.buildUpdates(), err
	})
	if err != nil {
		return CleanupResult{}, err
	}
	result := CleanupResult{ExpiredSnapshotCount: int64(len(plan.snapshots))}
	var unused []fileRef
	after := before
	if len(plan.snapshots) > 0 {
		if after, err = t.Refresh(ctx); err == nil {
			unused, err = listExpiredFiles(ctx, t.Warehouse(), before, after, plan)
		}
	}
	if err == nil {
		unused, err = result.skipExternalFiles(ctx, before, unused)
	}
	if err == nil {
		unused = append(unused, inventory.listObsoleteFiles(after, now.Add(-olderThan))...)
		unused, err = result.skipSharedFiles(ctx, t.Warehouse(), before, unused, overlappingTables)
	}
	if err != nil {
		return result, fmt.Errorf("expired %d snapshots, but deleted no file: %w", result.ExpiredSnapshotCount, err)
	}
	isMetadata := func(f fileRef) bool { return metadata.HasFileSuffix(f.location) }
	metadataFiles := slices.DeleteFunc(slices.Clone(unused), func(f fileRef) bool { return !isMetadata(f) })
	err = result.DeletedMetadata.deleteMetadataFiles(ctx, inventory, metadataFiles)
	err = errors.Join(err, result.Deleted.deleteFiles(ctx, before.Storage, slices.DeleteFunc(unused, isMetadata)))
	return result, err
}

// listExpiredFiles returns the files of the expired snapshots that the table no longer needs.
func listExpiredFiles(ctx context.Context, w *tableformat.Warehouse, before, after *tableformat.State, plan expiryPlan) ([]fileRef, error) {
	if err := commit.CheckSameTable(before.Metadata, after.Metadata); err != nil {
		return nil, err
	}
	if w.Catalog().Capabilities().RebasesCommits {
		if err := checkNoRefLost(ctx, before, after, plan); err != nil {
			return nil, err
		}
	}
	reachable, err := collectReachableFiles(ctx, after)
	if err != nil {
		return nil, err
	}
	var expired []fileRef
	isListed := map[string]bool{}
	walker := reachableFileWalker{
		state: before, skippedManifests: reachable,
		visit: func(f fileRef) {
			if !reachable.contains(f.location) && !isListed[f.location] {
				expired, isListed[f.location] = append(expired, f), true
			}
		},
		// A concurrent expiry may have deleted the file. What the walk misses becomes an orphan.
		isIgnorable: func(error) bool { return true },
	}
	walker.visitStatisticsFiles()
	err = walker.walkSnapshots(ctx, plan.snapshots)
	return expired, err
}

// checkNoRefLost fails if the expiry removed a tag or branch that was created concurrently. A REST catalog applies
// updates to its newest version and has no requirement for "no new refs", so every version since before is read.
func checkNoRefLost(ctx context.Context, before, after *tableformat.State, plan expiryPlan) error {
	const cannotCheck = "cannot check whether a tag or branch was created during the expiry"
	isExpired := map[int64]bool{}
	for _, s := range plan.snapshots {
		isExpired[s.SnapshotID] = true
	}
	for location, err := range after.WalkLog(ctx) {
		var m table.Metadata
		if err == nil && location == before.Location {
			return nil
		} else if err == nil {
			m, err = metadata.ReadFile(ctx, after.Storage, location, before.Version)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", cannotCheck, err)
		}
		for name, ref := range m.Refs() {
			if isExpired[ref.SnapshotID] && !slices.Contains(plan.refNames, name) {
				return errkind.Conflict.Errorf("the catalog dropped %s %q, which was created during the expiry; %s still has it",
					ref.SnapshotRefType, name, location)
			}
		}
	}
	return fmt.Errorf("%s: the metadata log does not reach back to %s", cannotCheck, before.Location)
}

// skipExternalFiles filters out, and counts, the files that are outside the table's
// locations or inside a table nested in them. Spark's add_files registers such files.
func (r *CleanupResult) skipExternalFiles(ctx context.Context, state *tableformat.State, files []fileRef) (ownFiles []fileRef, err error) {
	m := state.Metadata
	tableLocation, resultByDirectory := storage.Canonicalize(m.Location()), map[string]bool{}
	var isInNestedTable func(directory string) (bool, error)
	isInNestedTable = func(directory string) (bool, error) {
		if isNested, isCached := resultByDirectory[directory]; isCached || storage.Canonicalize(directory) == tableLocation {
			return isNested, nil
		}
		isNested, err := isTableLocation(ctx, state.Storage, directory)
		if parent := tableformat.GetParentLocation(directory); err == nil && !isNested && parent != "" && metadata.IsInTableLocations(m, parent) {
			isNested, err = isInNestedTable(parent)
		}
		resultByDirectory[directory] = isNested
		return isNested, err
	}
	for _, f := range files {
		isExternal := !metadata.IsInTableLocations(m, f.location)
		if !isExternal {
			if isExternal, err = isInNestedTable(tableformat.GetParentLocation(metadata.ResolveLocation(m, f.location))); err != nil {
				return nil, err
			}
		}
		if isExternal {
			r.SkippedExternalCount++
		} else {
			ownFiles = append(ownFiles, f)
		}
	}
	return ownFiles, nil
}
