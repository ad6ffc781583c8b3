package partition

import (
	"fmt"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

// Term is the predicate Field = Value, where null equals null.
type Term struct {
	Field Field
	Value batch.Value
}

// Filter is a conjunction of terms. It selects the rows of one directory.
type Filter []Term

func (f Filter) Fields() []Field {
	fields := make([]Field, len(f))
	for i, term := range f {
		fields[i] = term.Field
	}
	return fields
}

func (f Filter) Values() []batch.Value {
	values := make([]batch.Value, len(f))
	for i, term := range f {
		values[i] = term.Value
	}
	return values
}

var transformedColumnPool = sync.Pool{New: func() any { return new(transformedColumn) }}

// Select returns the indexes of the matching rows of b in ascending order. It reuses the memory of dst.
func (f Filter) Select(schema *iceberg.Schema, b *batch.Batch, dst []int32) ([]int32, error) {
	rows := slices.Grow(dst[:0], b.Len)[:b.Len]
	for i := range rows {
		rows[i] = int32(i)
	}
	r := transformedColumnPool.Get().(*transformedColumn)
	defer transformedColumnPool.Put(r)
	for _, term := range f {
		t, err := term.Field.compile()
		if err != nil {
			return nil, err
		}
		if t.op == opVoid {
			if !term.Value.IsNull() {
				rows = rows[:0]
			}
			continue
		}
		source, err := term.Field.findSourceColumn(schema, b)
		if err != nil {
			return nil, err
		}
		r.compute(t, source)
		rows = r.filterEqual(t, term.Value, rows)
	}
	return rows, nil
}

func (f Field) findSourceColumn(schema *iceberg.Schema, b *batch.Batch) (*batch.Vector, error) {
	source := b.FindLeaf(schema, f.SourceID)
	if source == nil {
		return nil, fmt.Errorf("the batch has no source column (id %d) for partition field %q", f.SourceID, f.Name)
	}
	return source, nil
}

func (r *transformedColumn) filterEqual(t compiledTransform, expected batch.Value, rows []int32) []int32 {
	if expected.IsNull() {
		return slices.DeleteFunc(rows, func(row int32) bool { return !r.isNull(int(row)) })
	}
	if len(r.nulls) != 0 {
		rows = slices.DeleteFunc(rows, func(row int32) bool { return r.nulls[row] })
	}
	word, bytes := expected.Int(), expected.Bytes() // For a float, word equals getFloatBits.
	if t.op != opBucket && t.sourceClass == classDecimal {
		hi, lo := expected.Decimal()
		wide := encodeInt128(hi, lo)
		bytes = string(wide[:])
		if !r.usesBytes && hi != word>>63 {
			return rows[:0]
		}
	}
	if r.usesBytes {
		return slices.DeleteFunc(rows, func(row int32) bool { return string(r.getBytes(int(row))) != bytes })
	}
	return slices.DeleteFunc(rows, func(row int32) bool { return r.words[row] != word })
}
