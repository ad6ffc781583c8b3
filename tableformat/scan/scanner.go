package scan

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// ScanRows yields the live rows that meet the selection's filter, in the file's
// order, with the columns that it shows. The schema may have the fields _row_id
// and _last_updated_sequence_number. A batch is valid until yield returns.
func (r *Reader) ScanRows(ctx context.Context, s Selection, yield func(*batch.Batch) error) error {
	var selector batch.Selector
	return r.ScanBatches(ctx, s, func(b *batch.Batch, rows []int32) error {
		if len(rows) == 0 {
			return nil
		}
		return yield(selector.SelectRows(b, rows))
	})
}

// ScanBatches is ScanRows without a copy: it yields every row of the file, with the indexes of those that ScanRows would yield.
func (r *Reader) ScanBatches(ctx context.Context, s Selection, yield func(b *batch.Batch, rows []int32) error) (err error) {
	defer errkind.Recover(&err)
	if s, err = r.simplifyFilter(s); err != nil {
		return err
	}
	src, err := r.openSource(ctx, s.Task.File)
	if err != nil {
		return err
	}
	defer src.close()
	scanner, err := r.newRowScanner(ctx, src, s, s.listOutputFields(), nil)
	if err != nil {
		return err
	}
	return scanner.read(ctx, 0, src.parquet.RowGroupCount(), func(b *batch.Batch, rows []int32) error {
		return yield(scanner.selectOutputColumns(b), rows)
	})
}

// scanAllRows yields some columns of every row of a file, deleted or not.
func (r *Reader) scanAllRows(ctx context.Context, f *datafile.File, schema *iceberg.Schema, ids []int, yield func(*iceberg.Schema, *batch.Batch) error) error {
	return r.scanColumns(ctx, datafile.Task{File: f}, schema, ids, func(batchSchema *iceberg.Schema, b *batch.Batch, _ []int32) error {
		return yield(batchSchema, b)
	})
}

// rowScanner reads a file's rows under the table's columns. Its row groups can be
// read concurrently.
type rowScanner struct {
	source *sourceFile
	// schema has the output columns, then the hidden ones that only filters and deletes need.
	schema            *iceberg.Schema
	outputColumnCount int
	columns           []boundColumn
	// hiddenColumnPaths has, for each hidden column, the structs that contain it.
	hiddenColumnPaths []*iceberg.Schema

	filter          partition.Filter
	liveRows        liveRowBitmap
	equalityDeletes []equalityDeletes
}

// newRowScanner prepares to read outputFields, extraIDs, and the columns that the
// selection's filter and deletes need.
func (r *Reader) newRowScanner(ctx context.Context, src *sourceFile, s Selection, outputFields []iceberg.NestedField, extraIDs []int) (_ *rowScanner, err error) {
	scanner := &rowScanner{source: src, outputColumnCount: len(outputFields), filter: s.Filter}
	if scanner.liveRows, err = r.readLiveRowBitmap(ctx, s.Task, src.parquet.Metadata().NumRows); err != nil {
		return nil, err
	}
	if scanner.equalityDeletes, err = r.loadEqualityDeletes(ctx, s.Task, s.Schema); err != nil {
		return nil, err
	}
	extraIDs = slices.Concat(extraIDs, listSourceIDs(s.Filter.Fields()))
	for _, deletes := range scanner.equalityDeletes {
		extraIDs = append(extraIDs, deletes.fieldIDs...)
	}
	flat, toRead := slices.Clip(outputFields), slices.Clip(outputFields)
	for _, id := range extraIDs {
		path, known := r.getHistory().findPathToLeaf(id, s.Schema)
		if !known {
			return nil, fmt.Errorf("%s: a filter or delete uses field id %d, which is not in any schema of the table", src.file.Path, id)
		}
		if _, ok := pruneToLeaf(flat, id); !ok {
			schema := iceberg.NewSchema(0, path)
			leaf, _ := schema.FindFieldByID(id)
			flat, toRead, scanner.hiddenColumnPaths = append(flat, leaf), append(toRead, path), append(scanner.hiddenColumnPaths, schema)
		}
	}
	scanner.schema = iceberg.NewSchema(0, flat...)
	scanner.columns, err = src.bindColumns(toRead, src.fields)
	return scanner, src.wrapError(err)
}

func (scanner *rowScanner) selectOutputColumns(b *batch.Batch) *batch.Batch {
	return &batch.Batch{Len: b.Len, Columns: b.Columns[:scanner.outputColumnCount]}
}

// read yields every row of the row groups [from, to), and which of them are
// live and meet the filter.
func (scanner *rowScanner) read(ctx context.Context, from, to int, yield func(b *batch.Batch, rows []int32) error) error {
	var (
		position int64
		rows     []int32
		yieldErr error
		fields   = listFileFields(scanner.columns)
	)
	for _, group := range scanner.source.parquet.Metadata().RowGroups[:from] {
		position += group.NumRows
	}
	for group := from; group < to; group++ {
		err := scanner.source.parquet.ReadRowGroup(ctx, group, fields, func(read *batch.Batch) (err error) {
			b, err := scanner.project(read)
			if err != nil {
				return err
			}
			scanner.inheritLineage(b, position)
			if rows, err = scanner.filter.Select(scanner.schema, b, rows); err != nil {
				return err
			}
			rows = scanner.liveRows.filterRows(rows, position)
			for i := range scanner.equalityDeletes {
				rows = scanner.equalityDeletes[i].filterRows(rows, scanner.schema, b)
			}
			position += int64(b.Len)
			yieldErr = yield(b, rows)
			return yieldErr
		})
		if yieldErr != nil {
			return yieldErr
		}
		if err != nil {
			return scanner.source.wrapError(err)
		}
	}
	return nil
}

// project converts a batch from the file to the columns of the scanner's schema.
func (scanner *rowScanner) project(read *batch.Batch) (*batch.Batch, error) {
	columns, err := projectColumns(scanner.columns, read.Columns, read.Len, nil)
	if err != nil {
		return nil, err
	}
	for i, path := range scanner.hiddenColumnPaths {
		at := scanner.outputColumnCount + i
		columns[at] = (&batch.Batch{Columns: columns[at : at+1]}).FindLeaf(path, scanner.schema.Field(at).ID)
	}
	return &batch.Batch{Len: read.Len, Columns: columns}, nil
}

// inheritLineage fills in the row lineage that the file leaves to its manifest.
func (scanner *rowScanner) inheritLineage(b *batch.Batch, position int64) {
	file := scanner.source.file
	if file.FirstRowID == nil {
		return
	}
	for i, stored := range b.Columns {
		var first, step int64
		switch scanner.columns[i].tableField.ID {
		case iceberg.RowIDFieldID:
			first, step = *file.FirstRowID+position, 1
		case iceberg.LastUpdatedSequenceNumberFieldID:
			first = file.DataSequence
		default:
			continue
		}
		values := slices.Clone(stored.Int64)
		for row, null := range stored.Nulls {
			if null {
				values[row] = first + step*int64(row)
			}
		}
		b.Columns[i] = &batch.Vector{Type: stored.Type, Len: b.Len, Int64: values}
	}
}
