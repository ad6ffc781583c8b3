package scan

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/partition"
	"icefs/tableformat/predicate"
)

// scanMatchingRows yields batches of columns, with the indexes of the rows that are live and match both the selection's
// filter and where. It skips the row groups whose statistics exclude where. A batch is valid until yield returns.
func (r *Reader) scanMatchingRows(ctx context.Context, s Selection, columns []iceberg.NestedField, where predicate.Predicate,
	yield func(b *batch.Batch, rows []int32) error) (err error) {
	defer errkind.Recover(&err)
	if s, err = r.simplifyFilter(s); err != nil {
		return err
	}
	spec, err := r.getSpec(s.Task.File)
	if err != nil {
		return err
	}
	src, err := r.openSource(ctx, s.Task.File)
	if err != nil {
		return err
	}
	defer src.close()
	scanner, err := r.newRowScanner(ctx, src, s, columns, listSourceIDs(where.Fields()))
	if err != nil {
		return err
	}
	var matches []int32
	for group := range src.parquet.RowGroupCount() {
		match := src.matchRowGroup(spec, group, where)
		if match == datafile.MatchNone {
			continue
		}
		err := scanner.read(ctx, group, group+1, func(b *batch.Batch, rows []int32) (err error) {
			if match != datafile.MatchAll {
				if matches, err = where.Select(scanner.schema, b, matches); err != nil {
					return err
				}
				rows = intersectRows(matches, rows)
			}
			if len(rows) == 0 {
				return nil
			}
			return yield(scanner.selectOutputColumns(b), rows)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// matchRowGroup evaluates where on the footer's statistics of one row group.
func (s *sourceFile) matchRowGroup(spec partition.Spec, group int, where predicate.Predicate) datafile.Match {
	rows := *s.file
	rows.RowCount, rows.Stats = s.parquet.Metadata().RowGroups[group].NumRows, nil
	for _, column := range where.Fields() {
		field, ok := parquet.FindField(s.fields, column.SourceID)
		if ok && field.ColumnIndex >= 0 && field.ReadError == nil && field.Type.Equals(column.Source) {
			rows.Stats = rows.Stats.Append(new(s.parquet.GetRowGroupStats(group, field)))
		}
	}
	return where.MatchFile(spec, &rows)
}

// intersectRows keeps, in place, the elements of rows that are in others. Both ascend.
func intersectRows(rows, others []int32) []int32 {
	return slices.DeleteFunc(rows, func(row int32) bool {
		for len(others) > 0 && others[0] < row {
			others = others[1:]
		}
		return len(others) == 0 || others[0] != row
	})
}
