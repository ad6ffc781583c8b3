package layout

import (
	"context"
	"slices"

	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/partition"
	"icefs/tableformat/scan"
)

// Unpartitioned is the directory, in a stored view, for files that would otherwise be siblings of
// directories, where Spark silently skips them.
const Unpartitioned = "unpartitioned"

// getStoredPath returns the directory of group in a stored view.
func (t *Tree) getStoredPath(group *manifest.PartitionFiles) (path partition.Filter) {
	for i, field := range group.Spec.Fields {
		if field.IsKey() && !hasKey(path, field) {
			path = append(path, partition.Term{Field: t.keys.getCanonicalKey(field), Value: group.Values[i]})
		}
	}
	return path
}

func (d *Dir) findStoredFileSets(ctx context.Context) ([]fileSet, error) {
	groups, err := d.tree.files.ListPartitions(ctx, d.filter)
	if err != nil {
		return nil, err
	}
	var direct, nested []fileSet
	for _, g := range groups {
		path := d.tree.getStoredPath(g)
		switch {
		case len(path) < len(d.filter) || !slices.EqualFunc(path[:len(d.filter)], d.filter, isSameTerm):
		case len(path) == len(d.filter):
			direct = append(direct, fileSet{group: g})
		default:
			nested = append(nested, fileSet{group: g})
		}
	}
	switch {
	case !d.isUnpartitioned:
		return append(direct, nested...), nil
	case len(nested) == 0:
		return nil, nil
	}
	return direct, nil
}

func isSameTerm(a, b partition.Term) bool { return a.Field.IsEquivalent(b.Field) && a.Value == b.Value }

func (d *Dir) listStored(ctx context.Context, sets []fileSet) (*listing, error) {
	var direct []fileSet
	var subdirectories []subdirectory
	indexByName := map[string]int{}
	for _, s := range sets {
		path := d.tree.getStoredPath(s.group)
		if len(path) == len(d.filter) {
			direct = append(direct, s)
			continue
		}
		child, err := newSubdirectory(path[len(d.filter)], nil)
		if err != nil {
			return nil, err
		}
		i, seen := indexByName[child.name]
		if !seen {
			i = len(subdirectories)
			indexByName[child.name], subdirectories = i, append(subdirectories, child)
		}
		subdirectories[i].fileSets = append(subdirectories[i].fileSets, s)
	}
	if len(subdirectories) == 0 {
		return d.listFiles(ctx, direct)
	}
	if len(direct) > 0 {
		subdirectories = append(subdirectories, subdirectory{Unpartitioned, direct})
	}
	return d.listSubdirectories(subdirectories), nil
}

// forEachStoredSelection does not use the parent's listing, so that its order is deterministic.
func (d *Dir) forEachStoredSelection(ctx context.Context, yield func(scan.Selection) error) error {
	sets, err := d.findStoredFileSets(ctx)
	for i := 0; i < len(sets) && err == nil; i++ {
		err = d.forEachFile(ctx, sets[i], manifest.AllFields, func(_ manifest.FileRef, task datafile.Task) error {
			return yield(d.newSelection(task, false, nil))
		})
	}
	return err
}
