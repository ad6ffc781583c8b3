package rewrite

import (
	"context"
	"slices"
	"sync/atomic"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/tablestate"
)

// listPartitionTasks returns the live files whose partition can have a key of the input.
func (p *upsertPlanner) listPartitionTasks(ctx context.Context, state *tablestate.State, key upsertKey) (tasks []datafile.Task, err error) {
	rowsBySpec := map[int]rowSet{}
	getInputPartitions := func(spec partition.Spec) (rows rowSet, err error) {
		rows, isCached := rowsBySpec[spec.ID]
		if isCached {
			return rows, nil
		}
		// Only a field of a key column has the same value in the old row as in the new one.
		rows.keys = slices.DeleteFunc(slices.Clone(spec.Fields), func(f partition.Field) bool { return !f.IsKey() || !key.hasColumn(f.SourceID) })
		if len(rows.keys) > 0 {
			if rows, err = rows.selectTuples(ctx, state, p.staged); errkind.GetKind(err) == errkind.TooLarge {
				rows, err = rowSet{}, nil
			}
		}
		rowsBySpec[spec.ID] = rows
		return rows, err
	}
	current, err := getInputPartitions(state.BindCurrentSpec())
	if err != nil {
		return nil, err
	}
	err = state.ForEachTask(ctx, current.buildPartitionFilters(), func(task datafile.Task) error {
		spec, err := state.Manifests.GetSpec(task.File.SpecID)
		if err != nil {
			return err
		}
		rows, err := getInputPartitions(spec)
		if err == nil && rows.matchByMetadata(spec, task.File) != datafile.MatchNone {
			tasks = append(tasks, task)
		}
		return err
	})
	return tasks, err
}

// boundsIndex finds the files whose bounds of one column contain any of a stream of values. The range from
// the least value to the greatest would exclude no file between two distant keys.
type boundsIndex struct {
	ranges []datafile.ValueRange // by file
	// bounds is sorted and distinct. Interval 2i+1 is the value bounds[i], and interval 2i is the values just below it.
	bounds   []batch.Value
	hasValue []atomic.Bool // by interval
}

func newBoundsIndex(state *tablestate.State, tasks []datafile.Task, column partition.Field) (*boundsIndex, error) {
	x := &boundsIndex{ranges: make([]datafile.ValueRange, len(tasks))}
	for i, task := range tasks {
		spec, err := state.Manifests.GetSpec(task.File.SpecID)
		if err != nil {
			return nil, err
		}
		if x.ranges[i] = task.File.GetColumnRange(spec, column.SourceID, column.Source); !x.ranges[i].Lower.IsNull() {
			x.bounds = append(x.bounds, x.ranges[i].Lower, x.ranges[i].Upper)
		}
	}
	slices.SortFunc(x.bounds, batch.Compare)
	x.bounds = slices.Compact(x.bounds)
	x.hasValue = make([]atomic.Bool, 2*len(x.bounds)+1)
	return x, nil
}

func (x *boundsIndex) findInterval(value batch.Value) int {
	index, isBound := slices.BinarySearchFunc(x.bounds, value, batch.Compare)
	if isBound {
		return 2*index + 1
	}
	return 2 * index
}

// addValues may be called concurrently.
func (x *boundsIndex) addValues(values *batch.Vector) {
	if len(x.bounds) == 0 {
		return
	}
	var lower, upper batch.Value // exclusive bounds of the latest interval, in which the next value often is
	for row := range values.Len {
		value := values.Value(row)
		if batch.Compare(lower, value) < 0 && batch.Compare(value, upper) < 0 {
			continue
		}
		interval := x.findInterval(value)
		if !x.hasValue[interval].Load() {
			x.hasValue[interval].Store(true)
		}
		if index := interval / 2; interval%2 == 0 && index > 0 && index < len(x.bounds) {
			lower, upper = x.bounds[index-1], x.bounds[index]
		}
	}
}

// excludeFiles sets the elements of isExcluded for the files that can have none of the values.
func (x *boundsIndex) excludeFiles(isExcluded []bool) {
	countBelow := make([]int, len(x.hasValue)+1) // of intervals with a value
	for interval := range x.hasValue {
		if countBelow[interval+1] = countBelow[interval]; x.hasValue[interval].Load() {
			countBelow[interval+1]++
		}
	}
	for i, r := range x.ranges {
		if r.IsEmpty || !r.Lower.IsNull() && countBelow[x.findInterval(r.Lower)] == countBelow[x.findInterval(r.Upper)+1] {
			isExcluded[i] = true
		}
	}
}
