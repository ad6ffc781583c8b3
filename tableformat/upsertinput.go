package tableformat

import (
	"errors"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// upsertInput records which columns the input of an upsert has. It may lack any, since updated rows keep their values.
type upsertInput struct {
	fields []iceberg.NestedField

	mu      sync.Mutex
	columns []inputColumn
}

type inputColumn struct {
	SuppliedColumn
	isSupplied, hasPlaceholders bool
}

// SuppliedColumn describes a top-level column that the input of an upsert has.
type SuppliedColumn struct {
	MemoryBytes int64
	// IsOmittedInSomeRows is set if a JSON object lacks the column. Its value is then null.
	IsOmittedInSomeRows bool
}

func newUpsertInput(schema *iceberg.Schema) *upsertInput {
	return &upsertInput{fields: schema.Fields(), columns: make([]inputColumn, schema.NumFields())}
}

func (u *upsertInput) markSupplied(fieldIndex int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.columns[fieldIndex].isSupplied = true
}

func (u *upsertInput) markOmitted(fieldIndex int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.columns[fieldIndex].IsOmittedInSomeRows = true
}

// recordBatch returns b with placeholders in each required column that it lacks, since a data file cannot have nulls there.
func (u *upsertInput) recordBatch(b *batch.Batch) *batch.Batch {
	u.mu.Lock()
	defer u.mu.Unlock()
	b = &batch.Batch{Len: b.Len, Columns: slices.Clone(b.Columns)}
	for i, column := range b.Columns {
		u.columns[i].MemoryBytes += int64(column.Size())
		if u.fields[i].Required && slices.Contains(column.Nulls, true) {
			u.columns[i].hasPlaceholders, b.Columns[i] = true, batch.NewVector(column.Type)
			b.Columns[i].AppendRows(newPlaceholder(column.Type), make([]int32, b.Len))
		}
	}
	return b
}

// newPlaceholder returns one row that is not null.
func newPlaceholder(t iceberg.Type) *batch.Vector {
	row := batch.NewVector(t)
	switch t := t.(type) {
	case *iceberg.StructType:
		for i, field := range t.FieldList {
			row.Children[i] = newPlaceholder(field.Type)
		}
		row.EndRow()
	case iceberg.FixedType:
		row.AppendValue(batch.Bytes(string(make([]byte, t.Len()))))
	case iceberg.UUIDType:
		row.AppendValue(batch.Bytes(string(uuid.Nil[:])))
	case iceberg.DecimalType:
		row.AppendValue(batch.Decimal(0, 0))
	default: // zero or empty
		row.AppendNull()
		row.Nulls = nil
	}
	return row
}

// errPartlySupplied is only for JSON: in other formats, all rows have the same columns.
var errPartlySupplied = errors.New("the column is required, and only some objects of the file have it; add it to the others, " +
	"or put them in a separate file")

// listSuppliedColumns returns the value of StagedFiles.SuppliedColumns, after the last batch.
func (u *upsertInput) listSuppliedColumns() (map[int]SuppliedColumn, error) {
	supplied := map[int]SuppliedColumn{}
	for i, column := range u.columns {
		if column.isSupplied && column.hasPlaceholders {
			return nil, errkind.Invalid.Errorf("%w", &text.ColumnError{Column: u.fields[i].Name, Cause: errPartlySupplied})
		}
		if column.isSupplied {
			supplied[u.fields[i].ID] = column.SuppliedColumn
		}
	}
	return supplied, nil
}
