package layout

import (
	"context"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/partition"
)

// fileSet is a manifest group, one of its files, or a split of that file, at or below a directory.
type fileSet struct {
	group *manifest.PartitionFiles
	// isSingleFile restricts the set to the file that ref identifies.
	isSingleFile bool
	ref          manifest.FileRef
	// tuples is set after the file has been read. It has the key values, below the directory, of each leaf with rows of the file.
	tuples [][]batch.Value
	// isSplit is set if the file may have rows in more than one leaf.
	isSplit bool
}

func (s *fileSet) countFiles() int {
	if s.isSingleFile {
		return 1
	}
	return s.group.FileCount()
}

func (s *fileSet) estimateSize() int64 {
	if s.isSingleFile {
		return 64 + 100*int64(len(s.tuples))
	}
	return 64 + s.group.EstimateMemory()
}

func (d *Dir) forEachFile(ctx context.Context, set fileSet, detail manifest.DetailLevel, yield func(manifest.FileRef, datafile.Task) error) error {
	if !set.isSingleFile {
		return d.tree.files.ScanPartition(ctx, set.group, detail, yield)
	}
	task, err := d.tree.files.GetTask(ctx, set.ref)
	if err != nil {
		return err
	}
	return yield(set.ref, task)
}

// selectFileSets returns the files of groups that have rows in d. If isOneEnough is set, it reads
// no data file when metadata proves that one matches.
func (d *Dir) selectFileSets(ctx context.Context, groups []*manifest.PartitionFiles, isOneEnough bool) ([]fileSet, error) {
	var sets []fileSet
	resolver := &partitionResolver{dir: d}
	for _, g := range groups {
		if d.containsAllRows(g) {
			sets = append(sets, fileSet{group: g})
			continue
		}
		err := d.tree.files.ScanPartition(ctx, g, manifest.AllFields, func(ref manifest.FileRef, task datafile.Task) error {
			switch s := (fileSet{group: g, isSingleFile: true, ref: ref}); task.File.Match(*g.Spec, d.filter) {
			case datafile.MatchAll:
				sets = append(sets, s)
			case datafile.MatchSome:
				resolver.addFile(s, task.File)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if isOneEnough && len(sets) > 0 {
		return sets, nil
	}
	resolved, err := resolver.resolveFiles(ctx)
	return append(sets, resolved...), err
}

// listKeyValues groups sets by the values of the next partition key.
func (d *Dir) listKeyValues(ctx context.Context, sets []fileSet) (*listing, error) {
	key := d.subdirectoryKeys[0]
	if err := checkKeyType(key); err != nil {
		return nil, err
	}
	byValue := map[batch.Value][]fileSet{}
	resolver := &partitionResolver{dir: d}
	for _, s := range sets {
		if s.tuples != nil {
			groupTuples(byValue, s)
			continue
		}
		if v, ok := datafile.InferValueFromPartition(*s.group.Spec, s.group.Values, key); ok {
			byValue[v] = append(byValue[v], s)
			continue
		}
		err := d.forEachFile(ctx, s, manifest.AllFields, func(ref manifest.FileRef, task datafile.Task) error {
			singleFile := fileSet{group: s.group, isSingleFile: true, ref: ref}
			if v, ok := task.File.InferValue(*s.group.Spec, key); ok {
				byValue[v] = append(byValue[v], singleFile)
			} else {
				resolver.addFile(singleFile, task.File)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	resolved, err := resolver.resolveFiles(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range resolved {
		groupTuples(byValue, s)
	}

	subdirectories := make([]subdirectory, 0, len(byValue))
	for v, sets := range byValue {
		child, err := newSubdirectory(partition.Term{Field: key, Value: v}, sets)
		if err != nil {
			return nil, err
		}
		subdirectories = append(subdirectories, child)
	}
	return d.listSubdirectories(subdirectories), nil
}

// groupTuples adds set to byValue once for each first value of its tuples, with the remainders of those tuples.
func groupTuples(byValue map[batch.Value][]fileSet, set fileSet) {
	tuples := set.tuples
	set.tuples = nil
	for _, tuple := range tuples {
		sets := byValue[tuple[0]]
		if last := len(sets) - 1; last < 0 || sets[last].tuples == nil || sets[last].ref != set.ref {
			sets = append(sets, set)
			byValue[tuple[0]] = sets
		}
		child := &sets[len(sets)-1]
		child.tuples = append(child.tuples, tuple[1:])
	}
}
