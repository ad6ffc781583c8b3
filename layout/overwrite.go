package layout

import (
	"context"
	"maps"
	"slices"

	"icefs/tableformat"
	"icefs/tableformat/partition"
	"icefs/tableformat/rewrite"
)

// NewOverwrite returns the overwrite that replaces d or the leaves below it.
func (d *Dir) NewOverwrite(mode rewrite.OverwriteMode) rewrite.Overwrite {
	overwrite := rewrite.Overwrite{Mode: mode, Scope: d.Filter(), Keys: d.ListLeafKeys()}
	if !d.tree.version.View.HasSpec { // else the user has chosen the keys
		overwrite.ListGuardSpecs = d.listGuardSpecs
	}
	return overwrite
}

// listGuardSpecs returns the specs that would give the leaves of d more keys, either in state
// or if compaction had not removed their files. state may be newer than the tree of d.
func (d *Dir) listGuardSpecs(ctx context.Context, state *tableformat.State) ([]partition.Spec, error) {
	if len(state.Metadata.PartitionSpecs()) == 1 {
		return nil, nil
	}
	version, err := resolveVersion(state, d.tree.version.View)
	if err != nil {
		return nil, err
	}
	tree, err := OpenAt(ctx, state, version)
	if err != nil || !version.HasSnapshot {
		return nil, err
	}
	keys, leafKeys := tree.keys, d.ListLeafKeys()
	findGuardSpecs := func(retiredIDs []int) (specs []partition.Spec) {
		for _, id := range keys.listLeafSpecs(d.filter, retiredIDs) {
			if len(partition.AppendDistinct(slices.Clip(leafKeys), keys.keysBySpec[id]...)) > len(leafKeys) {
				specs = append(specs, partition.Spec{ID: id, Fields: keys.keysBySpec[id]})
			}
		}
		return specs
	}
	retiredIDs := slices.DeleteFunc(slices.Sorted(maps.Keys(keys.keysBySpec)), func(id int) bool { return slices.Contains(keys.listedSpecs, id) })
	if len(findGuardSpecs(retiredIDs)) == 0 {
		return nil, nil // the history cannot matter, so it is not read
	}
	return findGuardSpecs(state.FilterUsedSpecs(ctx, state.Metadata.SnapshotByID(version.SnapshotID), retiredIDs)), nil
}

// listLeafSpecs returns, in order, the specs whose keys listSubdirectoryKeys could return for path if any
// subset of retiredIDs were listed too. Its cases mirror that function's.
func (k *partitionKeyIndex) listLeafSpecs(path partition.Filter, retiredIDs []int) []int {
	allIDs := slices.Sorted(slices.Values(slices.Concat(k.listedSpecs, retiredIDs)))

	// The longest listing that can start with path has each retired spec that does not contradict path.
	var ids []int
	var listed []partition.Field
	for _, id := range allIDs {
		extended := partition.AppendDistinct(slices.Clip(listed), k.keysBySpec[id]...)
		if !slices.Contains(retiredIDs, id) || hasKeyPrefix(extended, path[:min(len(path), len(extended))]) {
			ids, listed = append(ids, id), extended
		}
	}
	if !hasKeyPrefix(listed, path) {
		ids = nil
	}
	switch {
	case k.isWholeSpec(path):
		return ids
	case slices.ContainsFunc(k.specs, func(keys []partition.Field) bool { return hasKeyPrefix(keys, path) }):
		return slices.DeleteFunc(allIDs, func(id int) bool {
			canDefineLevels := id == k.currentSpec || slices.Contains(retiredIDs, id)
			return !slices.Contains(ids, id) && (!canDefineLevels || !hasKeyPrefix(k.keysBySpec[id], path))
		})
	}
	return allIDs
}
