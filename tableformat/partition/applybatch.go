package partition

import (
	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

// BatchTransformer applies a Field to whole batches. It is not safe for concurrent use.
type BatchTransformer struct {
	schema      *iceberg.Schema
	field       Field
	transform   compiledTransform
	transformed transformedColumn
	bytes       *batch.Vector
}

// NewBatchTransformer takes the schema of the batches, and a field that is not void.
func NewBatchTransformer(schema *iceberg.Schema, field Field) (*BatchTransformer, error) {
	transform, err := field.compile()
	if err != nil {
		return nil, err
	}
	return &BatchTransformer{schema: schema, field: field, transform: transform, bytes: batch.NewVector(field.Source)}, nil
}

// Apply returns the field's value for each row of b. A computed integer, date or 64-bit decimal has the type long.
// The value of a null row is undefined. The result is valid until the next call.
func (t *BatchTransformer) Apply(b *batch.Batch) (*batch.Vector, error) {
	source, err := t.field.findSourceColumn(t.schema, b)
	if err != nil || t.transform.op == opIdentity {
		return source, err
	}
	column := &t.transformed
	if column.compute(t.transform, source); !column.usesBytes {
		return &batch.Vector{Type: iceberg.Int64Type{}, Len: source.Len, Nulls: source.Nulls, Int64: column.words}, nil
	}
	v := t.bytes
	v.Len, v.Nulls, v.Bytes, v.Offsets = source.Len, source.Nulls, v.Bytes[:0], v.Offsets[:1]
	for row := range source.Len {
		v.Bytes = append(v.Bytes, column.getBytes(row)...)
		v.Offsets = append(v.Offsets, uint32(len(v.Bytes)))
	}
	return v, nil
}
