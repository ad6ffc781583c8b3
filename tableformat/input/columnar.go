package input

import (
	"cmp"
	"context"
	"fmt"
	"sort"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/text"
)

// columnarFile is an open Parquet, ORC or Avro file. It is safe for concurrent use.
type columnarFile interface {
	// GetGroupCount returns the number of row groups, stripes or runs of blocks, which can be read independently.
	GetGroupCount() int
	GetRowCount(group int) int64
	EstimateReadMemory(group int) int
	// ReadGroup yields batches with every column of the file. A batch is valid until yield returns.
	ReadGroup(ctx context.Context, group int, yield func(*batch.Batch) error) error
}

// fileColumn is a column of a columnarFile, or a nested field of one.
type fileColumn struct {
	name     string
	dataType iceberg.Type
	// children are a struct's fields, a list's element, or a map's key and value.
	children []fileColumn
	// readError, if set, is why the column cannot be inserted.
	readError error
	calendar  calendarKind
	// selectNanos is set for timestamps that have both the precision of nanoseconds and the range of microseconds. They
	// are read as exact microseconds, unless it is called. It returns the new dataType.
	selectNanos func() iceberg.Type
}

// columnarReader reads a columnarFile in the table's schema.
type columnarReader struct {
	target      *boundTarget
	file        columnarFile
	plan        *columnPlan
	columnNames []string // of the file
}

// newColumnarReader matches the columns of file with the table's, and plans their conversion as one struct.
func (t *boundTarget) newColumnarReader(file columnarFile, columns []fileColumn) (*columnarReader, error) {
	if len(columns) > text.MaxColumns {
		return nil, classifyAsInvalid(text.ErrTooManyColumns)
	}
	from := fileColumn{dataType: &iceberg.StructType{}, children: columns}
	plan, err := t.planColumn("", from, iceberg.NestedField{Type: &iceberg.StructType{FieldList: t.fields}})
	reader := &columnarReader{target: t, file: file, plan: plan}
	for _, column := range columns {
		reader.columnNames = append(reader.columnNames, column.name)
	}
	return reader, classifyAsInvalid(err)
}

// readGroup is readValidRows for a sink that copies column chunks, and so cannot omit a rejected row.
func (f *columnarReader) readGroup(ctx context.Context, group int, yield func(*batch.Batch) error) error {
	return f.readValidRows(ctx, group, func(b *batch.Batch, rejected []RejectedRow) error {
		if len(rejected) > 0 {
			return parquet.ErrChunksNotCopyable
		}
		return yield(b)
	})
}

// readValidRows yields the valid rows of a row group, and with Target.Reject the others. A batch is valid until yield returns.
func (f *columnarReader) readValidRows(ctx context.Context, group int, yield func(*batch.Batch, []RejectedRow) error) (err error) {
	defer errkind.Recover(&err)
	c := &rowConverter{columnarReader: f, converter: newColumnConverter(f.plan)}
	for previous := range group {
		c.rowsBefore += f.file.GetRowCount(previous)
	}
	var yieldErr error
	err = f.file.ReadGroup(ctx, group, func(b *batch.Batch) error {
		for from, to := 0, 0; from < b.Len; from = to {
			to = f.findBatchEnd(b, from)
			rows, rowErr := c.convertRange(b, from, to)
			var rejected []RejectedRow
			if rowErr != nil && f.target.Reject == nil {
				return fmt.Errorf("row %d: %w", c.rowsBefore+int64(from+rowErr.row)+1, rowErr.err)
			} else if rowErr != nil {
				rows, rejected = c.separateInvalidRows(b, from, to)
			}
			if yieldErr = yield(rows, rejected); yieldErr != nil {
				return yieldErr
			}
		}
		c.rowsBefore += int64(b.Len)
		return nil
	})
	return cmp.Or(yieldErr, classifyAsInvalid(err))
}

// rowConverter converts the batches of one row group.
type rowConverter struct {
	*columnarReader
	converter  *columnConverter
	rowsBefore int64 // in the file, before the current batch
	subBatch   *batch.Batch
	scratch    []int32
}

// convertRange returns the rows [from, to) of b in the table's schema, valid until the next call. The row of an error is relative to from.
func (c *rowConverter) convertRange(b *batch.Batch, from, to int) (*batch.Batch, *rowError) {
	if to-from == 1 && c.plan.getDefaultedSize(&batch.Vector{Children: b.Columns}, from, to) > text.MaxRowBytes {
		return nil, &rowError{0, text.ErrRowTooLarge}
	}
	if to-from < b.Len {
		if c.subBatch == nil {
			c.subBatch = b.CloneEmpty()
		}
		c.subBatch.Reset()
		c.subBatch.AppendRange(b, from, to)
		b = c.subBatch
	}
	rows, rowErr := c.converter.convert(&batch.Vector{Len: b.Len, Children: b.Columns}, nil)
	if rowErr != nil {
		return nil, rowErr
	}
	b = &batch.Batch{Len: b.Len, Columns: rows.Children}
	return b, c.target.checkPathFilter(b, &c.scratch)
}

// separateInvalidRows converts the rows [from, to) of b. It restarts with one row after each
// invalid one, and doubles that count after each success, so that its time is linear.
func (c *rowConverter) separateInvalidRows(b *batch.Batch, from, to int) (valid *batch.Batch, rejected []RejectedRow) {
	valid = batch.New(c.target.Schema)
	rowType := &iceberg.StructType{}
	for i, v := range b.Columns {
		rowType.FieldList = append(rowType.FieldList, iceberg.NestedField{Name: c.columnNames[i], Type: v.Type})
	}
	formatter, source := text.NewFormatter(rowType), &batch.Vector{Len: b.Len, Children: b.Columns}
	for rowCount := 1; from < to; {
		rowCount = min(rowCount, to-from)
		switch rows, rowErr := c.convertRange(b, from, from+rowCount); {
		case rowErr == nil:
			valid.AppendRange(rows, 0, rows.Len)
			from, rowCount = from+rowCount, 2*rowCount
		case rowCount > 1:
			rowCount = max(rowErr.row, 1)
		default:
			rejected = append(rejected, RejectedRow{
				Line: c.rowsBefore + int64(from) + 1, Cause: rowErr.err.Error(), Text: formatter.Append(nil, source, from),
			})
			from++
		}
	}
	return valid, rejected
}

// findBatchEnd returns the end of the rows of b, starting at from, that fit in maxDefaultedBytes after
// conversion. It includes at least one row.
func (f *columnarReader) findBatchEnd(b *batch.Batch, from int) int {
	rows := &batch.Vector{Children: b.Columns}
	if f.plan.getDefaultedSize(rows, from, b.Len) <= maxDefaultedBytes {
		return b.Len
	}
	extraRows := sort.Search(b.Len-from-1, func(n int) bool { return f.plan.getDefaultedSize(rows, from, from+n+2) > maxDefaultedBytes })
	return from + 1 + extraRows
}

func inferFields(parent string, columns []fileColumn) ([]iceberg.NestedField, error) {
	fields := make([]iceberg.NestedField, len(columns))
	for i, column := range columns {
		name := text.JoinName(parent, column.name)
		if column.readError != nil {
			return nil, classifyAsInvalid(&text.ColumnError{Column: name, Cause: column.readError})
		}
		inner, err := inferFields(name, column.children)
		if err != nil {
			return nil, err
		}
		fields[i] = iceberg.NestedField{Name: column.name, Type: column.dataType}
		switch column.dataType.(type) {
		case *iceberg.StructType:
			fields[i].Type = &iceberg.StructType{FieldList: inner}
		case *iceberg.ListType:
			fields[i].Type = &iceberg.ListType{Element: inner[0].Type}
		case *iceberg.MapType:
			fields[i].Type = &iceberg.MapType{KeyType: inner[0].Type, ValueType: inner[1].Type}
		// Format v2 has no nanosecond types. A value that needs nanoseconds is rejected when it is inserted.
		case iceberg.TimestampNsType:
			fields[i].Type = iceberg.TimestampType{}
		case iceberg.TimestampTzNsType:
			fields[i].Type = iceberg.TimestampTzType{}
		}
	}
	return fields, nil
}
