package rewrite

import (
	"context"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/predicate"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// rowSet is the rows that match scope and where and, if there are keys, have one of tuples as their values
// of keys. It is defined by values alone, so it means the same under every spec.
type rowSet struct {
	scope  partition.Filter
	where  predicate.Predicate // always true if there are keys
	keys   []partition.Field
	tuples map[string][]batch.Value // by partition.Key
}

func (r rowSet) hasPredicate() bool { return !r.where.IsAlwaysTrue() }

func (r rowSet) isWholeTable() bool { return len(r.scope)+len(r.keys) == 0 && !r.hasPredicate() }

// selectTuples returns r with the tuples that the rows of files have.
func (r rowSet) selectTuples(ctx context.Context, state *tablestate.State, files []*datafile.File) (rowSet, error) {
	rows, err := r.rebind(state)
	if err != nil {
		return rowSet{}, err
	}
	schema := state.Metadata.CurrentSchema()
	tuplesByFile := make([][][]batch.Value, len(files))
	err = parallel.ForEach(ctx, len(files), func(ctx context.Context, i int) error {
		spec, err := state.Manifests.GetSpec(files[i].SpecID)
		if err != nil {
			return err
		}
		if tuple, isDecided := (rowClassifier{keys: rows.keys}).decideTuple(spec, files[i]); isDecided {
			tuplesByFile[i] = [][]batch.Value{tuple}
			return nil
		}
		tuplesByFile[i], err = state.Scanner.ReadPartitionTuples(ctx, files[i], schema, rows.keys)
		return err
	})
	rows.tuples = map[string][]batch.Value{}
	for _, tuple := range slices.Concat(tuplesByFile...) {
		rows.tuples[partition.EncodeKey(tuple)] = tuple
	}
	return rows, err
}

// rebind returns r with the column types of state.
func (r rowSet) rebind(state *tablestate.State) (_ rowSet, err error) {
	r.keys = slices.Clone(r.keys)
	for i := range r.keys {
		if err := state.RebindField(&r.keys[i]); err != nil {
			return r, err
		}
	}
	if r.where, err = r.where.Rebind(state.Metadata.CurrentSchema()); err != nil {
		return r, err
	}
	r.scope, err = state.RebindFilter(r.scope)
	return r, err
}

// buildPartitionFilters returns filters that match every file with rows of r.
func (r rowSet) buildPartitionFilters() tablestate.PartitionFilters {
	var filters []partition.Filter
	if len(r.keys) == 0 {
		for _, filter := range r.where.ListPartitionFilters() {
			filters = append(filters, slices.Concat(r.scope, filter))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.tuples)) {
		filter := slices.Clip(r.scope)
		for i, value := range r.tuples[key] {
			filter = append(filter, partition.Term{Field: r.keys[i], Value: value})
		}
		filters = append(filters, filter)
	}
	return tablestate.NewPartitionFilters(filters)
}

// matchByMetadata reports how many rows of file are in r, from its partition values and bounds.
func (r rowSet) matchByMetadata(spec partition.Spec, file *datafile.File) datafile.Match {
	match := min(file.Match(spec, r.scope), r.where.MatchFile(spec, file))
	if len(r.keys) == 0 {
		return match
	}
	tuple, isDecided := rowClassifier{keys: r.keys}.decideTuple(spec, file)
	switch {
	case !isDecided:
		return min(match, datafile.MatchSome)
	case r.tuples[partition.EncodeKey(tuple)] == nil:
		return datafile.MatchNone
	}
	return match
}

// matchByReading reads the columns that define r if the metadata of task does not decide. If r has a
// predicate and the result is MatchSome, it also returns the positions of the live rows in r.
func (r rowSet) matchByReading(ctx context.Context, state *tablestate.State, task datafile.Task) (datafile.Match, *dv.RoaringPositionBitmap, error) {
	spec, err := state.Manifests.GetSpec(task.File.SpecID)
	if err != nil {
		return 0, nil, err
	}
	match := r.matchByMetadata(spec, task.File)
	switch {
	case match != datafile.MatchSome:
		return match, nil, nil
	case !r.hasPredicate():
		match, err = r.matchStoredRows(ctx, state, task.File)
		return match, nil, err
	}
	positions, liveCount, err := r.findLivePositions(ctx, state, task)
	if err != nil || positions.IsEmpty() {
		return datafile.MatchNone, nil, err
	}
	return classifyMatch(positions.Cardinality(), liveCount), positions, nil
}

// findLivePositions returns the positions of the live rows of task that are in r, and the number of all its live rows.
func (r rowSet) findLivePositions(
	ctx context.Context, state *tablestate.State, task datafile.Task,
) (positions *dv.RoaringPositionBitmap, liveCount int64, err error) {
	fields, schema := slices.Concat(r.where.Fields(), r.scope.Fields(), r.keys), state.Metadata.CurrentSchema()
	release, err := budget.Decode.Reserve(ctx, scan.EstimateScanMemory(scan.Selection{Task: task, Schema: schema}))
	if err != nil {
		return nil, 0, err
	}
	defer release()
	positions = dv.NewRoaringPositionBitmap()
	var markRows rowMarker
	var firstPosition uint64
	err = state.Scanner.ScanSourceColumns(ctx, task, schema, fields, func(batchSchema *iceberg.Schema, b *batch.Batch, liveRows []int32) (err error) {
		if markRows == nil {
			if markRows, err = r.newMarker(batchSchema); err != nil {
				return err
			}
		}
		isInSet, err := markRows(b)
		if err != nil {
			return err
		}
		for _, row := range liveRows {
			if isInSet[row] {
				positions.Set(firstPosition + uint64(row))
			}
		}
		firstPosition, liveCount = firstPosition+uint64(b.Len), liveCount+int64(len(liveRows))
		return nil
	})
	return positions, liveCount, err
}

// matchStoredRows ignores delete files, as the directory tree does: otherwise an
// emptied partition could still list a file with only deleted rows.
func (r rowSet) matchStoredRows(ctx context.Context, state *tablestate.State, file *datafile.File) (datafile.Match, error) {
	schema := state.Metadata.CurrentSchema()
	if len(r.keys) == 0 {
		matchCount, err := state.Scanner.CountMatchingRows(ctx, file, schema, r.scope)
		return classifyMatch(matchCount, file.RowCount), err
	}
	fields, scopeValues := slices.Concat(r.keys, r.scope.Fields()), r.scope.Values()
	tuples, err := state.Scanner.ReadPartitionTuples(ctx, file, schema, fields)
	var matchCount int64
	for _, tuple := range tuples {
		if r.tuples[partition.EncodeKey(tuple[:len(r.keys)])] != nil && slices.Equal(tuple[len(r.keys):], scopeValues) {
			matchCount++
		}
	}
	return classifyMatch(matchCount, int64(len(tuples))), err
}

func classifyMatch(matchCount, totalCount int64) datafile.Match {
	switch matchCount {
	case totalCount:
		return datafile.MatchAll
	case 0:
		return datafile.MatchNone
	}
	return datafile.MatchSome
}

// rowMarker reports for each row of a batch whether it is in a set. The result is valid until its next call.
type rowMarker func(*batch.Batch) ([]bool, error)

func (r rowSet) newMarker(schema *iceberg.Schema) (rowMarker, error) {
	grouper, err := partition.NewGrouper(schema, r.keys)
	if err != nil {
		return nil, err
	}
	var selectedRows []int32
	var isInScope, isInSet []bool
	return func(b *batch.Batch) (_ []bool, err error) {
		if selectedRows, err = r.scope.Select(schema, b, selectedRows); err != nil {
			return nil, err
		}
		isInScope = append(isInScope[:0], make([]bool, b.Len)...)
		for _, row := range selectedRows {
			isInScope[row] = true
		}
		if selectedRows, err = r.where.Select(schema, b, selectedRows); err != nil {
			return nil, err
		}
		isInSet = append(isInSet[:0], make([]bool, b.Len)...)
		for _, row := range selectedRows {
			isInSet[row] = isInScope[row]
		}
		if len(r.keys) == 0 {
			return isInSet, nil
		}
		groups, err := grouper.Group(b)
		for _, group := range groups {
			if r.tuples[group.Key] == nil {
				for _, row := range group.Rows {
					isInSet[row] = false
				}
			}
		}
		return isInSet, err
	}, nil
}
