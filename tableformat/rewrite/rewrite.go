// Package rewrite has the operations that remove or replace a table's data files: Overwrite, Upsert, the
// deletes, Compact and RevertCommit.
//
// Each is a commit.Planner, which the table's commit.Pipeline calls again after a conflict. Rows are
// selected by their values (rowSet), so an operation means the same for files of every partition spec.
// A file with both selected and other rows is rewritten (copy-on-write) or gets a delete file (merge-on-read).
package rewrite

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/batch"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/fanout"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// getRewriteSchema returns the current schema and, from format v3 on, the row lineage columns.
func getRewriteSchema(m table.Metadata) *iceberg.Schema {
	schema := m.CurrentSchema()
	if m.Version() < 3 {
		return schema
	}
	return iceberg.NewSchema(schema.ID, append(schema.Fields(), iceberg.RowID(), iceberg.LastUpdatedSequenceNumber())...)
}

// writeDataFiles returns the files of the rows that write adds, which have the columns of getRewriteSchema.
// The caller owns them; after an error there are none.
func writeDataFiles(ctx context.Context, t *tableformat.Table, state *tablestate.State, write func(*fanout.Writer) error) (_ []*datafile.File, err error) {
	writer, err := fanout.New(ctx, t.NewWriterConfig(state, getRewriteSchema(state.Metadata)))
	if err != nil {
		return nil, err
	}
	defer writer.Abort()
	defer errkind.Recover(&err)
	if err := write(writer); err != nil {
		return nil, err
	}
	return writer.Close()
}

// scanTask is Scanner.ScanBatches within the memory budget.
func scanTask(ctx context.Context, state *tablestate.State, selection scan.Selection, yield func(b *batch.Batch, liveRows []int32) error) error {
	return budget.Decode.Run(ctx, scan.EstimateScanMemory(selection), func() error { return state.Scanner.ScanBatches(ctx, selection, yield) })
}

// rewriteFiles copies the live rows of tasks, with their lineage, to new files of the current schema and spec.
// It omits the rows that markOmitted marks, unless that is nil. markOmitted gets every row in order, deleted or not.
func rewriteFiles(
	ctx context.Context, t *tableformat.Table, state *tablestate.State, tasks []datafile.Task, markOmitted rowMarker,
) ([]*datafile.File, error) {
	return writeDataFiles(ctx, t, state, func(writer *fanout.Writer) error {
		return scanKeptRows(ctx, state, tasks, markOmitted, newSequentialWriter(writer))
	})
}

// newSequentialWriter returns a function that writes batches in the order of its calls.
func newSequentialWriter(writer *fanout.Writer) func(*batch.Batch) error {
	batchIndex := -1
	return func(b *batch.Batch) error {
		batchIndex++
		return writer.Write(batchIndex, b)
	}
}

// scanKeptRows yields the rows that rewriteFiles copies.
func scanKeptRows(ctx context.Context, state *tablestate.State, tasks []datafile.Task, markOmitted rowMarker, yield func(*batch.Batch) error) error {
	schema := getRewriteSchema(state.Metadata)
	var selector batch.Selector
	for i, task := range tasks {
		err := scanTask(ctx, state, scan.Selection{Task: task, Schema: schema}, func(b *batch.Batch, rows []int32) error {
			if markOmitted != nil {
				isOmitted, err := markOmitted(b)
				if err != nil {
					return err
				}
				rows = slices.DeleteFunc(rows, func(row int32) bool { return isOmitted[row] })
			}
			return yield(selector.SelectRows(b, rows))
		})
		if err != nil {
			return fmt.Errorf("cannot rewrite %s: %w", task.File.Path, err)
		}
		if markOmitted == nil {
			progress.Report(ctx, int64(i+1), int64(len(tasks)), "files")
		}
	}
	return nil
}

func listDataFiles(tasks []datafile.Task) []*datafile.File {
	files := make([]*datafile.File, len(tasks))
	for i, task := range tasks {
		files[i] = task.File
	}
	return files
}

// planRemoval returns a delete operation that removes the live files of tasks.
func planRemoval(ctx context.Context, state *tablestate.State, tasks []datafile.Task) (change commit.Change, err error) {
	change.Operation = table.OpDelete
	if err = countAlreadyDeletedRows(ctx, state, tasks, &change); err == nil {
		change.Removed, err = listFilesToRemove(ctx, state, tasks)
	}
	return change, err
}

// countAlreadyDeletedRows records in change how many rows the delete files of tasks have deleted. A read
// error does not fail the commit, because deleting a damaged file is the way to repair its table.
func countAlreadyDeletedRows(ctx context.Context, state *tablestate.State, tasks []datafile.Task, change *commit.Change) error {
	var count atomic.Int64
	var hasUnreadable atomic.Bool
	schema := state.Metadata.CurrentSchema()
	err := parallel.ForEach(ctx, len(tasks), func(ctx context.Context, i int) error {
		if len(tasks[i].Deletes) == 0 {
			return nil
		}
		liveCount, err := state.Scanner.CountLiveRows(ctx, tasks[i], schema)
		switch {
		case err == nil:
			count.Add(tasks[i].File.RowCount - liveCount)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !hasUnreadable.Swap(true):
			slog.Warn("cannot apply delete files, so the count of removed rows is an upper bound", "file", tasks[i].File.Path, "error", err)
		}
		return nil
	})
	change.AlreadyDeletedRowCount, change.HasUnreadableDeletes = count.Load(), hasUnreadable.Load()
	return err
}

// listFilesToRemove returns the data files of tasks, and the delete files that apply to no other data file.
func listFilesToRemove(ctx context.Context, state *tablestate.State, tasks []datafile.Task) ([]*datafile.File, error) {
	dataFiles := listDataFiles(tasks)
	var deleteFiles []*datafile.File
	isDangling := map[tablestate.FileID]bool{}
	for _, task := range tasks {
		for _, file := range task.Deletes {
			if id := tablestate.GetFileID(file); !isDangling[id] {
				isDangling[id], deleteFiles = true, append(deleteFiles, file)
			}
		}
	}
	if len(deleteFiles) == 0 {
		return dataFiles, nil
	}
	// A delete file applies only within its partition, or to the whole table if it is unpartitioned.
	filters, err := state.BuildPartitionFilters(deleteFiles)
	if err != nil {
		return nil, err
	}
	isRemoved := tablestate.CollectFileIDs(dataFiles)
	err = state.ForEachTask(ctx, filters, func(task datafile.Task) error {
		if !isRemoved[tablestate.GetFileID(task.File)] {
			for _, file := range task.Deletes {
				delete(isDangling, tablestate.GetFileID(file))
			}
		}
		return nil
	})
	return append(dataFiles, slices.DeleteFunc(deleteFiles, func(f *datafile.File) bool { return !isDangling[tablestate.GetFileID(f)] })...), err
}
