package rewrite

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/text"
	"icefs/tableformat/predicate"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// maxReportedRowRunes bounds the text of a row in an error message.
const maxReportedRowRunes = 2000

// checkAllRowsMatch fails if a row of the new data files does not match where.
// A rerun of the overwrite would not replace that row, and so would insert it twice.
func checkAllRowsMatch(ctx context.Context, state *tablestate.State, files []*datafile.File, where predicate.Predicate) error {
	rows, err := rowSet{where: where}.rebind(state)
	if err != nil || !rows.hasPredicate() {
		return err
	}
	return parallel.ForEach(ctx, len(files), func(ctx context.Context, i int) error {
		task := datafile.Task{File: files[i]}
		match, _, err := rows.matchByReading(ctx, state, task)
		if err != nil || match == datafile.MatchAll {
			return err
		}
		row, err := formatFirstExcludedRow(ctx, state, task, rows)
		return cmp.Or(err, newExcludedRowError(where, row))
	})
}

func newExcludedRowError(where predicate.Predicate, row []byte) error {
	return errkind.Invalid.Errorf("the input has a row that does not match the overwrite's predicate (%s): %.*s; "+
		"remove such rows, or widen the predicate", where, maxReportedRowRunes, row)
}

// formatFirstExcludedRow returns the first row of task that is not in rows, as JSON.
func formatFirstExcludedRow(ctx context.Context, state *tablestate.State, task datafile.Task, rows rowSet) (row []byte, err error) {
	schema := state.Metadata.CurrentSchema()
	markRows, err := rows.newMarker(schema)
	if err != nil {
		return nil, err
	}
	errFound := errors.New("found the row")
	err = state.Scanner.ScanRows(ctx, scan.Selection{Task: task, Schema: schema}, func(b *batch.Batch) error {
		isInSet, err := markRows(b)
		index := slices.Index(isInSet, false)
		if err != nil || index < 0 {
			return err
		}
		row, err = text.NewEncoder(text.JSONL, schema, state.Metadata.Properties()).AppendRows(nil, b.Take([]int32{int32(index)}))
		return cmp.Or(err, errFound)
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return bytes.TrimSpace(row), err
}
