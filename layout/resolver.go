package layout

import (
	"context"
	"slices"
	"sync/atomic"

	"icefs/tableformat/base/cpu"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// maxFileSplits bounds the memory of one listing.
const maxFileSplits = 2_000_000

// partitionResolver collects the files whose partitions metadata does not determine. It reads
// the keys of all levels in one pass, so that no subdirectory reads a file again.
type partitionResolver struct {
	dir *Dir
	// leafKeys are the keys of the path, followed by those of the levels below it.
	leafKeys           []partition.Field
	fileSets           []fileSet
	estimatedReadBytes int64
}

func (p *partitionResolver) addFile(set fileSet, file *datafile.File) {
	if file.RowCount == 0 {
		return
	}
	if p.leafKeys == nil {
		p.leafKeys = p.dir.ListLeafKeys()
	}
	p.fileSets = append(p.fileSets, set)

	var columns []int
	for _, key := range p.leafKeys {
		if _, ok := file.InferValue(*set.group.Spec, key); ok || slices.Contains(columns, key.SourceID) {
			continue
		}
		columns = append(columns, key.SourceID)
		switch c, ok := file.Stats.FindColumn(key.SourceID); {
		case ok && c.Size >= 0:
			p.estimatedReadBytes += c.Size
		case ok || len(file.Stats) == 0:
			// Assume an average column if its size is unknown. A column without statistics
			// was most likely added after the file was written, and costs nothing.
			p.estimatedReadBytes += file.Size / int64(max(1, p.dir.tree.schema.NumFields()))
		}
	}
}

// resolveFiles reads the collected files, and returns those that have rows in the directory.
func (p *partitionResolver) resolveFiles(ctx context.Context) ([]fileSet, error) {
	if len(p.fileSets) == 0 {
		return nil, nil
	}
	if err := p.dir.tree.state.Scanner.CheckFitsCache(p.estimatedReadBytes); err != nil {
		return nil, err
	}
	counter := progress.Counter{Unit: "files", Total: int64(len(p.fileSets))}
	var splitCount atomic.Int64
	err := parallel.ForEachWithLimit(ctx, max(8, cpu.Count), len(p.fileSets), func(ctx context.Context, i int) error {
		defer counter.Increment(ctx)
		err := p.readTuples(ctx, &p.fileSets[i])
		if splitCount.Add(int64(len(p.fileSets[i].tuples))) > maxFileSplits {
			return errkind.TooLarge.Errorf("listing this directory would create more than %d file splits: "+
				"read TABLE@stored, run compact, or stream the rows with icefs cat", maxFileSplits)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(p.fileSets, func(s fileSet) bool { return s.tuples == nil }), ctx.Err()
}

// readTuples sets set.tuples, which stays nil if the file has no rows in the directory.
func (p *partitionResolver) readTuples(ctx context.Context, set *fileSet) error {
	tree, path := p.dir.tree, p.dir.filter
	task, err := tree.files.GetTask(ctx, set.ref)
	if err != nil {
		return err
	}
	var (
		keyValues = make([]batch.Value, len(p.leafKeys))
		// The partition fields that metadata does not determine, and their indexes in leafKeys.
		undecidedKeys    []partition.Field
		undecidedIndexes []int
		// Any other column may have a distinct value in each row, so it is only compared with the path's value.
		columnFilter partition.Filter
	)
	for i, key := range p.leafKeys {
		var isDecided bool
		switch keyValues[i], isDecided = task.File.InferValue(*set.group.Spec, key); {
		case isDecided:
		case slices.ContainsFunc(tree.keys.fields, key.IsEquivalent):
			undecidedKeys, undecidedIndexes = append(undecidedKeys, key), append(undecidedIndexes, i)
		default:
			keyValues[i], columnFilter = path[i].Value, append(columnFilter, path[i])
		}
	}
	distinctTuples := [][]batch.Value{nil}
	if len(undecidedKeys) > 0 {
		if distinctTuples, err = tree.state.Scanner.ReadPartitionTuples(ctx, task.File, tree.schema, undecidedKeys); err != nil {
			return err
		}
	}
	set.isSplit = len(distinctTuples) > 1 || len(columnFilter) > 0
	for _, values := range distinctTuples {
		for i, v := range values {
			keyValues[undecidedIndexes[i]] = v
		}
		if !slices.EqualFunc(path, keyValues[:len(path)], func(term partition.Term, v batch.Value) bool { return term.Value == v }) {
			continue
		}
		if len(columnFilter) > 0 {
			filter := slices.Clone(columnFilter)
			for i, v := range values {
				filter = append(filter, partition.Term{Field: undecidedKeys[i], Value: v})
			}
			rowCount, err := tree.state.Scanner.CountMatchingRows(ctx, task.File, tree.schema, filter)
			if err != nil {
				return err
			}
			if rowCount == 0 {
				continue
			}
		}
		set.tuples = append(set.tuples, slices.Clone(keyValues[len(path):]))
	}
	return nil
}
