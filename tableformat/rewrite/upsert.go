package rewrite

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"

	"icefs/tableformat"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/batch"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/tablestate"
)

// Upsert is a tableformat.Overwriter with the result of SQL's MERGE: each row of the table whose key is in the input
// takes the columns that the input has, and the other input rows are inserted. Its inputs need LoadOptions.IsUpsert.
//
// Each attempt has three steps, and reuses what earlier attempts have done for unchanged files:
//
//  1. findMatches joins the input's keys with the key columns of the files that metadata cannot rule out.
//  2. writeMergedRows joins the input's rows with the columns that updated rows keep, if the staged files are not the result.
//  3. The matched rows are removed, by copy-on-write or with delete files.
type Upsert struct {
	// KeyColumns is nil for the table's identifier fields.
	KeyColumns []string
}

// upsertPlanner plans one Upsert.
type upsertPlanner struct {
	Upsert
	table   *tableformat.Table
	pending *commit.PendingSnapshot
	write   tableformat.Write
	staged  []*datafile.File
	// keyIDs are resolved by the first attempt.
	keyIDs []int

	// positions has the matching rows of each task that has been searched, or nil if it has none.
	positions map[taskKey]*dv.RoaringPositionBitmap
	// mayMatchTwice is set unless each input row is known to match at most one row.
	mayMatchTwice, hasMatches bool

	merged      mergedFiles
	rewritten   resultCache[taskKey, []*datafile.File]
	deleteFiles *deleteFilePlanner
}

func (Upsert) IsUpsert() bool { return true }

func (Overwrite) IsUpsert() bool { return false }

// NewPlanner implements tableformat.Overwriter.
func (u Upsert) NewPlanner(
	t *tableformat.Table, pending *commit.PendingSnapshot, w tableformat.Write, added []*datafile.File,
) (commit.Planner, error) {
	pending.TakeOwnership(added)
	p := &upsertPlanner{
		Upsert: u, table: t, pending: pending, write: w, staged: added,
		positions: map[taskKey]*dv.RoaringPositionBitmap{}, deleteFiles: newDeleteFilePlanner(t, pending),
	}
	return p.plan, nil
}

func (p *upsertPlanner) plan(ctx context.Context, state *tablestate.State) (change commit.Change, err error) {
	if err := p.write.CheckAddable(state); err != nil || len(p.staged) == 0 {
		return change, err
	}
	key, err := p.bindKey(state)
	if err != nil {
		return change, err
	}
	matches, err := p.findMatches(ctx, state, key)
	if err != nil {
		return change, err
	}
	added, err := p.getOrWriteNewFiles(ctx, state, key, matches)
	if err != nil {
		return change, err
	}
	if isMergeOnRead(state.Metadata, "write.merge.mode") {
		change, err = p.deleteFiles.planDeleteFiles(ctx, state, matches)
	} else {
		change, err = p.planCopyOnWrite(ctx, state, matches)
	}
	// Without Replacements, rm of a path that was listed earlier fails, instead of leaving the updated rows.
	change.Added, change.Replacements = slices.Concat(added, change.Added), nil
	if change.Operation, change.Summary = table.OpOverwrite, p.write.Summary; len(matches) == 0 {
		change.Operation = table.OpAppend // as in Java, so that an incremental scan reads it
	}
	return change, err
}

// planCopyOnWrite rewrites the files of matches without the matching rows.
func (p *upsertPlanner) planCopyOnWrite(ctx context.Context, state *tablestate.State, matches []deletedPositions) (commit.Change, error) {
	tasks, plans := make([]datafile.Task, len(matches)), make([]taskPlan, len(matches))
	counter := progress.Counter{Unit: "files", Total: int64(len(matches))}
	err := parallel.ForEach(ctx, len(matches), func(ctx context.Context, i int) (err error) {
		defer counter.Increment(ctx)
		if tasks[i], plans[i].isAffected = matches[i].task, true; matches[i].positions.Cardinality() == tasks[i].File.RowCount {
			return nil
		}
		plans[i].remainingFiles, err = p.rewritten.getOrCompute(getTaskKey(state, tasks[i]), func() ([]*datafile.File, error) {
			files, err := rewriteFiles(ctx, p.table, state, tasks[i:i+1], matches[i].newMarker())
			p.pending.TakeOwnership(files)
			return files, err
		})
		return err
	})
	if err != nil {
		return commit.Change{}, err
	}
	return buildCopyOnWriteChange(ctx, state, tasks, plans)
}

// newMarker returns a marker for one pass over all rows of the file.
func (d deletedPositions) newMarker() rowMarker {
	isKept := d.positions.KeepMaskBytes(d.task.File.RowCount)
	var position int
	var isDeleted []bool
	return func(b *batch.Batch) ([]bool, error) {
		isDeleted = isDeleted[:0]
		for end := position + b.Len; position < end; position++ {
			isDeleted = append(isDeleted, isKept[position>>3]>>(position&7)&1 == 0)
		}
		return isDeleted, nil
	}
}
