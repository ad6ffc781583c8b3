// Package batch holds rows in memory as typed columns. Every reader produces this representation and every writer consumes it.
//
// A Vector is a column: plain slices that producers append to and consumers range over. A null row keeps its slot,
// so row i is always element i. A Value is one comparable scalar, for partition values, bounds and defaults.
package batch

import (
	"slices"

	"github.com/apache/iceberg-go"
)

// Batch holds Len rows of a schema, with one Vector for each top-level field, in schema order.
type Batch struct {
	Len     int
	Columns []*Vector
}

// Sink receives the batches of one input. Calls may be concurrent: seq counts 0, 1, 2... without gaps, empty
// batches included, and defines the row order. Write must not wait for an earlier seq, and must not retain b.
type Sink interface {
	Write(seq int, b *Batch) error
}

func New(schema *iceberg.Schema) *Batch {
	b := &Batch{Columns: make([]*Vector, schema.NumFields())}
	for i := range b.Columns {
		b.Columns[i] = NewVector(schema.Field(i).Type)
	}
	return b
}

// CloneEmpty returns an empty batch with the same column types.
func (b *Batch) CloneEmpty() *Batch {
	empty := &Batch{Columns: make([]*Vector, len(b.Columns))}
	for i, column := range b.Columns {
		empty.Columns[i] = NewVector(column.Type)
	}
	return empty
}

// Reset empties the batch and keeps its capacity.
func (b *Batch) Reset() {
	b.Len = 0
	for _, column := range b.Columns {
		column.Reset()
	}
}

// Take returns a new batch of the given rows.
func (b *Batch) Take(rows []int32) *Batch {
	taken := b.CloneEmpty()
	taken.AppendRows(b, rows)
	return taken
}

// AppendRows appends the given rows of src, which has the same column types.
func (b *Batch) AppendRows(src *Batch, rows []int32) {
	for i, column := range b.Columns {
		column.AppendRows(src.Columns[i], rows)
	}
	b.Len += len(rows)
}

// AppendRange appends rows [from, to) of src, which has the same column types.
func (b *Batch) AppendRange(src *Batch, from, to int) {
	for i, column := range b.Columns {
		column.AppendRange(src.Columns[i], from, to)
	}
	b.Len += to - from
}

// Size returns the memory size of the rows in bytes.
func (b *Batch) Size() int {
	size := 0
	for _, column := range b.Columns {
		size += column.Size()
	}
	return size
}

// FindLeaf returns the column with fieldID, or nil. It searches structs but not lists or maps. A row
// of the result is null if any parent is null. The result shares memory with b.
func (b *Batch) FindLeaf(schema *iceberg.Schema, fieldID int) *Vector {
	for i, column := range b.Columns {
		if found := findLeafIn(schema.Field(i).ID, column, fieldID); found != nil {
			return found
		}
	}
	return nil
}

func findLeafIn(id int, v *Vector, fieldID int) *Vector {
	if id == fieldID {
		return v
	}
	parent, ok := v.Type.(*iceberg.StructType)
	if !ok {
		return nil
	}
	for i, child := range v.Children {
		found := findLeafIn(parent.FieldList[i].ID, child, fieldID)
		if found == nil {
			continue
		}
		if len(v.Nulls) == 0 {
			return found
		}
		masked := *found
		masked.Nulls = slices.Clone(v.Nulls)
		for row, null := range found.Nulls {
			masked.Nulls[row] = masked.Nulls[row] || null
		}
		return &masked
	}
	return nil
}
