package rewrite

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/partition"
	"icefs/tableformat/predicate"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// maxCompactAttempts bounds how often a compaction rewrites files that other commits have changed.
const maxCompactAttempts = 10

// fileGroup is data files that are rewritten together.
type fileGroup struct {
	inputs      []datafile.Task
	outputs     []*datafile.File
	isRewritten bool
}

// compactionFile is a data file of the current spec.
type compactionFile struct {
	datafile.Task
	isSmall bool
	// needsRewrite is set if the file is rewritten even if it is alone in its partition.
	needsRewrite bool
}

// taskSelector visits the live data files that a compaction considers.
type taskSelector func(state *tablestate.State, visit func(datafile.Task) error) error

// Compact rewrites, in one commit, these files among those that may have rows that match filter: files of older
// specs, files that must be materialized to be read, small files that share a partition, and files that are not
// in the table's sort order. The Result is zero if there are none.
func Compact(ctx context.Context, t *tableformat.Table, filter partition.Filter) (commit.Result, error) {
	return compactTasks(ctx, t, func(state *tablestate.State, visit func(datafile.Task) error) error {
		rebound, err := state.RebindFilter(filter)
		if err != nil {
			return err
		}
		return state.ForEachTask(ctx, tablestate.PartitionFilters{rebound}, visit)
	})
}

// CompactWhere is Compact for the files that may have rows that match where.
func CompactWhere(ctx context.Context, t *tableformat.Table, where predicate.Predicate) (commit.Result, error) {
	return compactTasks(ctx, t, func(state *tablestate.State, visit func(datafile.Task) error) error {
		rebound, err := where.Rebind(state.Metadata.CurrentSchema())
		if err != nil {
			return err
		}
		return state.ForEachTask(ctx, rebound.ListPartitionFilters(), func(task datafile.Task) error {
			spec, err := state.Manifests.GetSpec(task.File.SpecID)
			if err != nil || rebound.MatchFile(spec, task.File) == datafile.MatchNone {
				return err
			}
			return visit(task)
		})
	})
}

func compactTasks(ctx context.Context, t *tableformat.Table, selectTasks taskSelector) (_ commit.Result, err error) {
	state, err := t.RefreshForWrite(ctx)
	if err != nil {
		return commit.Result{}, err
	}
	groups, err := planCompaction(ctx, state, selectTasks)
	if err != nil || len(groups) == 0 {
		return commit.Result{}, err
	}
	defer func() {
		if err != nil && !errors.Is(err, errkind.CommitStateUnknown) {
			_, outputs := flattenGroups(groups)
			commit.RemoveUnusedFiles(ctx, state.Storage, commit.ListPaths(outputs))
		}
	}()
	for attempt := 1; ; attempt++ {
		if err := rewriteGroups(ctx, t, state, groups); err != nil {
			return commit.Result{}, err
		}
		result, commitErr := commitGroups(ctx, t, state, groups)
		if errkind.GetKind(commitErr) != errkind.Conflict || attempt == maxCompactAttempts {
			return result, commitErr
		}
		next, err := t.RefreshForWrite(ctx)
		if err != nil {
			return commit.Result{}, err
		}
		if commit.CheckAddable(state.Metadata, next.Metadata) != nil {
			return commit.Result{}, commitErr
		}
		if err := resetChangedGroups(ctx, next, groups); err != nil {
			return commit.Result{}, err
		}
		state = next
	}
}

func flattenGroups(groups []*fileGroup) (inputs []datafile.Task, outputs []*datafile.File) {
	for _, group := range groups {
		inputs, outputs = append(inputs, group.inputs...), append(outputs, group.outputs...)
	}
	return inputs, outputs
}

func planCompaction(ctx context.Context, state *tablestate.State, selectTasks taskSelector) (groups []*fileGroup, err error) {
	options, err := parquet.ParseOptions(state.Metadata.Properties())
	if err != nil {
		return nil, err
	}
	sortFields, err := bindSortOrder(state)
	if err != nil {
		slog.Warn("compact does not apply the table's sort order", "table", state.Name.String(), "error", err)
	}
	targetBytes := int64(options.TargetFileBytes)
	oldSpecTasks, partitions, err := findCompactionCandidates(ctx, state, selectTasks, targetBytes, len(sortFields) > 0)
	if err != nil {
		return nil, err
	}
	spec, oldSpecGroup := state.BindCurrentSpec(), &fileGroup{inputs: oldSpecTasks}
	for _, files := range partitions {
		// In separate groups, files and the partition's rows from older specs would become two small files.
		if overlaps, err := mayHaveRows(state, oldSpecTasks, tablestate.BuildPartitionFilter(spec, files[0].File)); err != nil {
			return nil, err
		} else if overlaps {
			oldSpecGroup.inputs = appendTasks(oldSpecGroup.inputs, files)
			continue
		}
		if len(sortFields) > 0 {
			files = selectFilesToSort(files, spec, sortFields, targetBytes)
		} else if len(files) == 1 && !files[0].needsRewrite {
			files = nil
		}
		if len(files) > 0 {
			groups = append(groups, &fileGroup{inputs: appendTasks(nil, files)})
		}
	}
	if len(oldSpecTasks) > 0 {
		groups = append(groups, oldSpecGroup)
	}
	return groups, nil
}

func appendTasks(tasks []datafile.Task, files []compactionFile) []datafile.Task {
	for _, file := range files {
		tasks = append(tasks, file.Task)
	}
	return tasks
}

// findCompactionCandidates returns the files of older specs and, by partition, those of the current spec
// that are small or need a rewrite. With isSorted it returns the other files too, whose ranges they may overlap.
func findCompactionCandidates(
	ctx context.Context, state *tablestate.State, selectTasks taskSelector, targetBytes int64, isSorted bool,
) (oldSpecTasks []datafile.Task, partitions [][]compactionFile, err error) {
	indexByPartition := map[string]int{}
	err = selectTasks(state, func(task datafile.Task) (err error) {
		file, hasOldSpec := task.File, task.File.SpecID != state.Metadata.DefaultPartitionSpec()
		switch {
		case file.Format != iceberg.ParquetFile && (hasOldSpec || len(task.Deletes) > 0):
			return errkind.Unsupported.Errorf("%s is %s, which icefs cannot rewrite: use Spark's rewrite_data_files", file.Path, file.Format)
		case file.Format != iceberg.ParquetFile:
			return nil
		case hasOldSpec:
			oldSpecTasks = append(oldSpecTasks, task)
			return nil
		}
		key := partition.EncodeKey(file.Partition)
		index, hasPartition := indexByPartition[key]
		candidate := compactionFile{
			Task:         task,
			isSmall:      file.Size < targetBytes/4*3, // Spark's threshold
			needsRewrite: isSorted && (file.SortOrderID == nil || *file.SortOrderID != state.Metadata.DefaultSortOrder()),
		}
		// Without a sort order, a small file that shares its partition is rewritten anyway, so its footer is not read.
		if !candidate.needsRewrite && (isSorted || !candidate.isSmall || !hasPartition) {
			if candidate.needsRewrite, err = needsMaterialization(ctx, state, task); err != nil {
				return err
			}
		}
		if !isSorted && !candidate.isSmall && !candidate.needsRewrite {
			return nil
		}
		if !hasPartition {
			index = len(partitions)
			indexByPartition[key], partitions = index, append(partitions, nil)
		}
		partitions[index] = append(partitions[index], candidate)
		return nil
	})
	return oldSpecTasks, partitions, err
}

// needsMaterialization reports whether reading task as a plain Parquet file needs a rewritten copy in the cache.
func needsMaterialization(ctx context.Context, state *tablestate.State, task datafile.Task) (bool, error) {
	if len(task.Deletes) > 0 || len(state.Metadata.Schemas()) == 1 {
		return len(task.Deletes) > 0, nil
	}
	return state.Scanner.NeedsRewrite(ctx, scan.Selection{Task: task, Schema: state.Metadata.CurrentSchema()})
}

// mayHaveRows reports whether any of tasks may have rows that match filter.
func mayHaveRows(state *tablestate.State, tasks []datafile.Task, filter partition.Filter) (bool, error) {
	for _, task := range tasks {
		spec, err := state.Manifests.GetSpec(task.File.SpecID)
		if err != nil || task.File.Match(spec, filter) != datafile.MatchNone {
			return err == nil, err
		}
	}
	return false, nil
}

// rewriteGroups writes the outputs of the groups that have not been rewritten yet.
func rewriteGroups(ctx context.Context, t *tableformat.Table, state *tablestate.State, groups []*fileGroup) error {
	groups = slices.DeleteFunc(slices.Clone(groups), func(group *fileGroup) bool { return group.isRewritten })
	inputs, _ := flattenGroups(groups)
	sortFields, _ := bindSortOrder(state) // planCompaction has logged the error.
	counter := progress.Counter{Unit: "files", Total: int64(len(inputs))}
	return parallel.ForEach(ctx, len(groups), func(ctx context.Context, i int) (err error) {
		group := groups[i]
		// Oldest first, which keeps rows in insertion order unless the sort order differs.
		slices.SortStableFunc(group.inputs, func(a, b datafile.Task) int { return int(a.File.DataSequence - b.File.DataSequence) })
		groupCtx := progress.WithListener(ctx, func(int64, int64, string) { counter.Increment(ctx) })
		if len(sortFields) > 0 {
			group.outputs, err = rewriteSorted(groupCtx, t, state, group.inputs, sortFields)
		} else {
			group.outputs, err = rewriteFiles(groupCtx, t, state, group.inputs, nil)
		}
		group.isRewritten = err == nil
		return err
	})
}

// commitGroups replaces the inputs of groups, as read from base, with their outputs. It fails with errkind.Conflict
// if an input has changed since. The caller deletes the outputs after any error but errkind.CommitStateUnknown.
func commitGroups(ctx context.Context, t *tableformat.Table, base *tablestate.State, groups []*fileGroup) (commit.Result, error) {
	inputs, outputs := flattenGroups(groups)
	pending := commit.NewPendingSnapshot(commit.SnapshotOptions{})
	pending.Plan = func(ctx context.Context, state *tablestate.State) (commit.Change, error) {
		if err := commit.CheckAddable(base.Metadata, state.Metadata); err != nil {
			return commit.Change{}, err
		}
		live, err := state.FindLiveTasks(ctx, listDataFiles(inputs))
		if err != nil {
			return commit.Change{}, err
		}
		current := make([]datafile.Task, len(inputs))
		for i, input := range inputs {
			current[i] = live[tablestate.GetFileID(input.File)]
			if err := checkTaskUnchanged(input, current[i]); err != nil {
				return commit.Change{}, err
			}
		}
		removed, err := listFilesToRemove(ctx, state, current)
		return commit.Change{Operation: table.OpReplace, Added: outputs, Removed: removed}, err
	}
	return t.CommitSnapshot(ctx, pending)
}

// checkTaskUnchanged compares input with its current version, whose File is nil if it has been removed.
// A removed delete file is a change too: after a rollback, its rows are live again.
func checkTaskUnchanged(input, current datafile.Task) error {
	var action string
	appliedDeletes := tablestate.CollectFileIDs(input.Deletes)
	isNewDelete := func(f *datafile.File) bool { return !appliedDeletes[tablestate.GetFileID(f)] }
	switch {
	case current.File == nil:
		action = "removed"
	case len(current.Deletes) != len(input.Deletes) || slices.ContainsFunc(current.Deletes, isNewDelete):
		action = "changed the delete files of"
	case !tablestate.IsSameID(input.File.FirstRowID, current.File.FirstRowID):
		action = "assigned row IDs to"
	default:
		return nil
	}
	return errkind.Conflict.Errorf("another commit has %s %s while it was being rewritten", action, input.File.Path)
}

// resetChangedGroups deletes the outputs of each group with an input that has changed in state,
// and replaces its inputs with those that are still live.
func resetChangedGroups(ctx context.Context, state *tablestate.State, groups []*fileGroup) error {
	inputs, _ := flattenGroups(groups)
	live, err := state.FindLiveTasks(ctx, listDataFiles(inputs))
	if err != nil {
		return err
	}
	for _, group := range groups {
		var liveInputs []datafile.Task
		for _, input := range group.inputs {
			current := live[tablestate.GetFileID(input.File)]
			if group.isRewritten = group.isRewritten && checkTaskUnchanged(input, current) == nil; current.File != nil {
				liveInputs = append(liveInputs, current)
			}
		}
		if !group.isRewritten {
			commit.RemoveUnusedFiles(ctx, state.Storage, commit.ListPaths(group.outputs))
			group.inputs, group.outputs = liveInputs, nil
		}
	}
	return nil
}
