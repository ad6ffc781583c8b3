package rewrite

import (
	"context"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/tablestate"
)

// deletePlanner plans the removal of a rowSet. A file with only such rows is removed. A file with others too is
// rewritten or, under merge-on-read, gets a delete file. The new files are reused when it plans on a later state.
type deletePlanner struct {
	table       *tableformat.Table
	pending     *commit.PendingSnapshot
	rows        rowSet
	isProtected func(location string) bool // may be nil

	deleteFiles *deleteFilePlanner
	planned     resultCache[taskPlanKey, taskPlan]
}

// taskPlan is what a delete does to one data file.
type taskPlan struct {
	// isAffected is false if the file has no row to delete.
	isAffected bool
	// Under copy-on-write, remainingFiles have the rows that are not deleted.
	remainingFiles []*datafile.File
	positionDelete positionDelete
}

type taskPlanKey struct {
	task            taskKey
	usesDeleteFiles bool
}

func newDeletePlanner(t *tableformat.Table, pending *commit.PendingSnapshot, rows rowSet) *deletePlanner {
	return &deletePlanner{table: t, pending: pending, rows: rows, deleteFiles: newDeleteFilePlanner(t, pending)}
}

func (d *deletePlanner) checkUnprotected(file *datafile.File) error {
	if d.isProtected != nil && d.isProtected(file.Path) {
		return tableformat.ErrProtectedRows
	}
	return nil
}

// planTable plans the delete over all files of state.
func (d *deletePlanner) planTable(ctx context.Context, state *tablestate.State) (commit.Change, error) {
	if d.rows.isWholeTable() {
		return d.planTruncate(ctx, state)
	}
	rows, err := d.rows.rebind(state)
	if err != nil {
		return commit.Change{}, err
	}
	byFilter := commit.NewDeleteByFilter(func(file *datafile.File) bool {
		spec, err := state.Manifests.GetSpec(file.SpecID)
		return err == nil && file.Content == iceberg.EntryContentData && rows.matchByMetadata(spec, file) == datafile.MatchAll
	})
	var tasks []datafile.Task
	var emptiedIDs []tablestate.FileID
	err = state.ForEachTask(ctx, rows.buildPartitionFilters(), func(task datafile.Task) error {
		spec, err := state.Manifests.GetSpec(task.File.SpecID)
		if err != nil {
			return err
		}
		switch match := rows.matchByMetadata(spec, task.File); {
		case match == datafile.MatchAll && len(task.Deletes) == 0:
			if byFilter.RecordFile(task.File); len(emptiedIDs) < commit.MaxReplacementFiles {
				emptiedIDs = append(emptiedIDs, tablestate.GetFileID(task.File))
			}
			return d.checkUnprotected(task.File)
		case match != datafile.MatchNone:
			tasks = append(tasks, task)
		}
		return nil
	})
	if err != nil {
		return commit.Change{}, err
	}
	change, err := d.planTasks(ctx, state, tasks)
	if err != nil {
		return commit.Change{}, err
	}
	change.RemovedByFilter = byFilter
	for _, id := range emptiedIDs {
		change.Replacements[id] = nil
	}
	return change, nil
}

func (d *deletePlanner) planTruncate(ctx context.Context, state *tablestate.State) (commit.Change, error) {
	change := commit.Change{Operation: table.OpDelete, RemovedByFilter: commit.NewDeleteByFilter(func(*datafile.File) bool { return true })}
	hasDeleteFiles := false
	err := state.ForEachLiveFile(ctx, func(file *datafile.File) error {
		change.RemovedByFilter.RecordFile(file)
		hasDeleteFiles = hasDeleteFiles || file.Content != iceberg.EntryContentData
		return d.checkUnprotected(file)
	})
	if err != nil || !hasDeleteFiles {
		return change, err
	}
	var tasksWithDeletes []datafile.Task
	err = state.ForEachTask(ctx, tablestate.PartitionFilters{nil}, func(task datafile.Task) error {
		if len(task.Deletes) > 0 {
			tasksWithDeletes = append(tasksWithDeletes, task)
		}
		return nil
	})
	if err == nil {
		err = countAlreadyDeletedRows(ctx, state, tasksWithDeletes, &change)
	}
	return change, err
}

// planTasks plans the delete over some live files of state.
func (d *deletePlanner) planTasks(ctx context.Context, state *tablestate.State, tasks []datafile.Task) (commit.Change, error) {
	rows, err := d.rows.rebind(state)
	if err != nil {
		return commit.Change{}, err
	}
	// A directory is listed while a data file has its rows, deleted or not. So only a rewrite can remove it.
	usesDeleteFiles := rows.hasPredicate() && isMergeOnRead(state.Metadata, table.WriteDeleteModeKey)
	plans := make([]taskPlan, len(tasks))
	counter := progress.Counter{Unit: "files", Total: int64(len(tasks))}
	err = parallel.ForEach(ctx, len(tasks), func(ctx context.Context, i int) (err error) {
		defer counter.Increment(ctx)
		plans[i], err = d.planned.getOrCompute(taskPlanKey{getTaskKey(state, tasks[i]), usesDeleteFiles}, func() (taskPlan, error) {
			return d.planTask(ctx, state, rows, tasks[i], usesDeleteFiles)
		})
		return err
	})
	switch {
	case err != nil:
		return commit.Change{}, err
	case !usesDeleteFiles:
		return buildCopyOnWriteChange(ctx, state, tasks, plans)
	}
	var deletes []positionDelete
	for i, plan := range plans {
		if plan.isAffected {
			plan.positionDelete.task = tasks[i]
			deletes = append(deletes, plan.positionDelete)
		}
	}
	return d.deleteFiles.buildChange(ctx, state, deletes)
}

func (d *deletePlanner) planTask(ctx context.Context, state *tablestate.State, rows rowSet, task datafile.Task, usesDeleteFiles bool) (taskPlan, error) {
	match, positions, err := rows.matchByReading(ctx, state, task)
	if err != nil || match == datafile.MatchNone {
		return taskPlan{}, err
	}
	plan := taskPlan{isAffected: true}
	switch err = d.checkUnprotected(task.File); {
	case err != nil || match == datafile.MatchAll:
	case usesDeleteFiles:
		plan.positionDelete, err = d.deleteFiles.planPositionDelete(ctx, state, deletedPositions{task, positions})
	default:
		plan.remainingFiles, err = d.rewriteTask(ctx, state, rows, task)
	}
	return plan, err
}

// rewriteTask returns new files with the live rows of task that are not in rows.
func (d *deletePlanner) rewriteTask(ctx context.Context, state *tablestate.State, rows rowSet, task datafile.Task) ([]*datafile.File, error) {
	markDeleted, err := rows.newMarker(getRewriteSchema(state.Metadata))
	if err != nil {
		return nil, err
	}
	files, err := rewriteFiles(ctx, d.table, state, []datafile.Task{task}, markDeleted)
	d.pending.TakeOwnership(files)
	return files, err
}

// buildCopyOnWriteChange takes one plan for each of tasks.
func buildCopyOnWriteChange(ctx context.Context, state *tablestate.State, tasks []datafile.Task, plans []taskPlan) (commit.Change, error) {
	var removed []datafile.Task
	var added []*datafile.File
	replacements := map[tablestate.FileID][]*datafile.File{}
	for i, plan := range plans {
		if plan.isAffected {
			removed, added = append(removed, tasks[i]), append(added, plan.remainingFiles...)
			replacements[tablestate.GetFileID(tasks[i].File)] = plan.remainingFiles
		}
	}
	change, err := planRemoval(ctx, state, removed)
	change.Added, change.Replacements, change.CopiedRowCount = added, replacements, commit.CountFiles(added).Records
	if len(added) > 0 {
		change.Operation = table.OpOverwrite
	}
	return change, err
}
