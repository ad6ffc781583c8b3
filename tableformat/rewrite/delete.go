package rewrite

import (
	"context"
	"maps"
	"path"
	"slices"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/predicate"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// DeleteRows removes the rows that match filter, under any spec. An empty filter matches all.
// It is always copy-on-write, and makes no snapshot if no file is affected.
func DeleteRows(ctx context.Context, t *tableformat.Table, filter partition.Filter, options commit.SnapshotOptions) (commit.Result, error) {
	return deleteRowSet(ctx, t, rowSet{scope: filter}, options)
}

// DeleteWhere removes the rows that match where, in the table's write.delete.mode. It makes no snapshot if there are none.
func DeleteWhere(ctx context.Context, t *tableformat.Table, where predicate.Predicate) (commit.Result, error) {
	return deleteRowSet(ctx, t, rowSet{where: where}, commit.SnapshotOptions{})
}

func deleteRowSet(ctx context.Context, t *tableformat.Table, rows rowSet, options commit.SnapshotOptions) (commit.Result, error) {
	pending, filterState := commit.NewPendingSnapshot(options), t.State()
	deletion := newDeletePlanner(t, pending, rows)
	pending.Plan = func(ctx context.Context, state *tablestate.State) (commit.Change, error) {
		if err := commit.CheckSameTable(filterState.Metadata, state.Metadata); err != nil {
			return commit.Change{}, err
		}
		return deletion.planTable(ctx, state)
	}
	return t.CommitSnapshot(ctx, pending)
}

// DeleteSelection removes the rows of one data file that match the selection's filter.
//
// That rewrites the file's other rows, for which the caller may already hold selections, as rm -r does.
// So selection may be of an older state: its rows are traced to the files that t has moved them to.
// It fails with errkind.NotFound if they have been deleted, and with errkind.Conflict if another
// writer or a compaction has moved them.
func DeleteSelection(ctx context.Context, t *tableformat.Table, selection scan.Selection) (commit.Result, error) {
	pending := commit.NewPendingSnapshot(commit.SnapshotOptions{})
	deletion := newDeletePlanner(t, pending, rowSet{scope: selection.Filter})
	pending.Plan = func(ctx context.Context, state *tablestate.State) (commit.Change, error) {
		tasks, err := resolveSelection(ctx, t, state, selection)
		if err != nil {
			return commit.Change{}, err
		}
		change, err := deletion.planTasks(ctx, state, tasks)
		if err == nil && change.IsEmpty() {
			err = errkind.NotFound.Errorf("the rows of %s have been deleted already", path.Base(selection.Task.File.Path))
		}
		return change, err
	}
	return t.CommitSnapshot(ctx, pending)
}

// resolveSelection returns the live files that may have the remaining rows of selection. They have no rows from other files.
func resolveSelection(ctx context.Context, t *tableformat.Table, state *tablestate.State, selection scan.Selection) ([]datafile.Task, error) {
	var tasks []datafile.Task
	for files := []*datafile.File{selection.Task.File}; len(files) > 0; {
		live, err := state.FindLiveTasks(ctx, files)
		if err != nil {
			return nil, err
		}
		var next []*datafile.File
		for _, file := range files {
			if task, isLive := live[tablestate.GetFileID(file)]; isLive {
				tasks = append(tasks, task)
				continue
			}
			replacements, isKnown := t.FindReplacementFiles(file)
			if !isKnown {
				return nil, errkind.Conflict.Errorf("another commit has replaced %s since it was listed: list the directory again",
					path.Base(file.Path))
			}
			for _, replacement := range replacements {
				spec, err := state.Manifests.GetSpec(replacement.SpecID)
				if err != nil {
					return nil, err
				}
				if replacement.Match(spec, selection.Filter) != datafile.MatchNone {
					next = append(next, replacement)
				}
			}
		}
		files = next
	}
	return tasks, nil
}

// RevertCommit undoes one Table.Commit: an append by a new snapshot with options, and an overwrite by a
// rollback. It fails with errkind.Conflict if the rows have moved since, or if any commit has followed an overwrite.
func RevertCommit(ctx context.Context, t *tableformat.Table, reverted commit.Result, options commit.SnapshotOptions) error {
	if reverted.HasRemovals() {
		return t.RollbackToParent(ctx, reverted.SnapshotID)
	}
	pending := commit.NewPendingSnapshot(options)
	pending.Plan = func(ctx context.Context, state *tablestate.State) (commit.Change, error) {
		snapshot := state.Metadata.SnapshotByID(reverted.SnapshotID)
		if snapshot == nil {
			return commit.Change{}, errkind.Conflict.Errorf("snapshot %d has expired", reverted.SnapshotID)
		}
		added, err := state.Manifests.ReadChanges(ctx, snapshot, func(*datafile.File) {})
		if err != nil {
			return commit.Change{}, err
		}
		live, err := state.FindLiveTasks(ctx, added)
		if err != nil {
			return commit.Change{}, err
		}
		if len(live) != len(added) {
			return commit.Change{}, errkind.Conflict.Errorf("another commit has rewritten or removed the data files of snapshot %d",
				reverted.SnapshotID)
		}
		return planRemoval(ctx, state, slices.Collect(maps.Values(live)))
	}
	_, err := t.CommitSnapshot(ctx, pending)
	return err
}
