package rewrite

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"

	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/scan"
	"icefs/tableformat/storage"
	"icefs/tableformat/tablestate"
)

// isMergeOnRead reports whether property, such as write.delete.mode, selects delete files.
// Format v1 has none, so it is always copy-on-write.
func isMergeOnRead(m table.Metadata, property string) bool {
	return m.Version() >= 2 && strings.EqualFold(m.Properties()[property], table.WriteModeMergeOnRead)
}

// deletedPositions are live rows of a data file.
type deletedPositions struct {
	task      datafile.Task
	positions *dv.RoaringPositionBitmap
}

// positionDelete is the planned removal of rowCount live rows from a data file.
type positionDelete struct {
	task     datafile.Task
	rowCount int64
	// deleteFile is nil if no live row remains, in which case the data file is removed.
	deleteFile *datafile.File
}

// deleteFilePlanner plans the merge-on-read deletes of one pending snapshot. It is safe for concurrent use.
type deleteFilePlanner struct {
	writer *deleteFileWriter
	// planned lets a later attempt reuse a delete file.
	planned resultCache[positionsKey, positionDelete]
}

// positionsKey has all inputs of a delete file.
type positionsKey struct {
	task          taskKey
	positionsHash [sha256.Size]byte
}

// taskKey has all that the files written from a task depend on.
type taskKey struct {
	fileID                tablestate.FileID
	contentKey            string
	specID, formatVersion int
	hasRowIDs             bool
}

func getTaskKey(state *tablestate.State, task datafile.Task) taskKey {
	m := state.Metadata
	contentKey := state.Scanner.GetContentKey(scan.Selection{Task: task, Schema: m.CurrentSchema()})
	return taskKey{tablestate.GetFileID(task.File), contentKey, m.DefaultPartitionSpec(), m.Version(), task.File.FirstRowID != nil}
}

// resultCache keeps the results of one attempt for the next. The zero value is empty.
type resultCache[K comparable, V any] struct{ results sync.Map }

func (c *resultCache[K, V]) getOrCompute(key K, compute func() (V, error)) (V, error) {
	if cached, isCached := c.results.Load(key); isCached {
		return cached.(V), nil
	}
	result, err := compute()
	if err == nil {
		c.results.Store(key, result)
	}
	return result, err
}

func newDeleteFilePlanner(t *tableformat.Table, pending *commit.PendingSnapshot) *deleteFilePlanner {
	return &deleteFilePlanner{writer: &deleteFileWriter{table: t, pending: pending}}
}

// planDeleteFiles returns a delete operation that removes the rows of deletions, which has at
// most one element for each task of state. The caller may append data files to its Added.
func (p *deleteFilePlanner) planDeleteFiles(ctx context.Context, state *tablestate.State, deletions []deletedPositions) (commit.Change, error) {
	deletions = slices.DeleteFunc(slices.Clone(deletions), func(d deletedPositions) bool { return d.positions.IsEmpty() })
	deletes := make([]positionDelete, len(deletions))
	err := parallel.ForEachWithLimit(ctx, storage.MaxConcurrentRequests, len(deletions), func(ctx context.Context, i int) error {
		d, hash := deletions[i], sha256.New()
		err := d.positions.Serialize(hash)
		if err != nil {
			return err
		}
		key := positionsKey{getTaskKey(state, d.task), [sha256.Size]byte(hash.Sum(nil))}
		deletes[i], err = p.planned.getOrCompute(key, func() (positionDelete, error) {
			return p.planPositionDelete(ctx, state, d)
		})
		deletes[i].task = d.task
		return err
	})
	if err != nil {
		return commit.Change{}, err
	}
	return p.buildChange(ctx, state, deletes)
}

// planPositionDelete writes the delete file of deletion, unless it leaves no live row.
func (p *deleteFilePlanner) planPositionDelete(ctx context.Context, state *tablestate.State, deletion deletedPositions) (_ positionDelete, err error) {
	task := deletion.task
	result := positionDelete{task: task, rowCount: deletion.positions.Cardinality()}
	liveCount := task.File.RowCount
	if len(task.Deletes) > 0 {
		if liveCount, err = state.Scanner.CountLiveRows(ctx, task, state.Metadata.CurrentSchema()); err != nil {
			return result, err
		}
	}
	if result.rowCount == liveCount {
		return result, nil
	}
	// Readers ignore all other position deletes of a data file that has a deletion vector.
	merged := task
	if state.Metadata.Version() < 3 {
		merged.Deletes = listSupersededDeletes(task)
	}
	positions := dv.NewRoaringPositionBitmap()
	positions.Or(deletion.positions)
	if err = state.Scanner.ForEachDeletedPosition(ctx, merged, positions.Set); err == nil {
		result.deleteFile, err = p.writer.writeDeleteFile(ctx, state, task.File, positions)
	}
	return result, err
}

// listSupersededDeletes returns the delete files that a new one replaces: those that apply only to the data file of task.
func listSupersededDeletes(task datafile.Task) []*datafile.File {
	return slices.DeleteFunc(slices.Clone(task.Deletes), func(f *datafile.File) bool { return f.GetOnlyReferencedPath() == "" })
}

// buildChange returns the delete operation of deletes, and completes their delete files.
func (p *deleteFilePlanner) buildChange(ctx context.Context, state *tablestate.State, deletes []positionDelete) (commit.Change, error) {
	if err := p.writer.flushVectors(ctx, state); err != nil {
		return commit.Change{}, err
	}
	var emptiedTasks []datafile.Task
	var added, superseded []*datafile.File
	var rowCount int64
	hasDeleteFile, replacements := map[string]bool{}, map[tablestate.FileID][]*datafile.File{}
	for _, d := range deletes {
		switch path := d.task.File.Path; {
		case d.deleteFile == nil:
			emptiedTasks, replacements[tablestate.GetFileID(d.task.File)] = append(emptiedTasks, d.task), nil
		case hasDeleteFile[path]:
			return commit.Change{}, errkind.Unsupported.Errorf("%s was added to the table twice, and a delete file cannot distinguish "+
				"the copies: run compact first, or use copy-on-write", path)
		default:
			hasDeleteFile[path], rowCount = true, rowCount+d.rowCount
			added, superseded = append(added, d.deleteFile), append(superseded, listSupersededDeletes(d.task)...)
		}
	}
	change, err := planRemoval(ctx, state, emptiedTasks)
	change.Added, change.Removed = added, append(change.Removed, superseded...)
	change.NewlyDeletedRowCount, change.Replacements = rowCount, replacements
	return change, err
}
