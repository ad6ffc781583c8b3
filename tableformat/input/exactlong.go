package input

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// typedSource is a binary file and its own columns.
type typedSource struct {
	Source
	fields []iceberg.NestedField
}

// replaceInexactDoubles changes a double in fields to a string if a binary file has a long there that a double would
// round. The types alone cannot show that, so it reads the files that have such a column.
func (in *inference) replaceInexactDoubles(ctx context.Context, fields []iceberg.NestedField) error {
	for _, source := range in.typedSources {
		to := Target{Schema: iceberg.NewSchema(0, source.fields...), Properties: in.target.Properties, Reject: ignoreRejectedRow}
		needsValues := false
		forEachLongInDouble(source.fields, batch.New(to.Schema).Columns, fields, func(*batch.Vector, *iceberg.Type) { needsValues = true })
		if !needsValues {
			continue
		}
		sink := &exactnessSink{from: source.fields, to: fields}
		if err := source.WithContent(func(file *os.File) error { return ReadFile(ctx, file, source.Format, to, sink) }); err != nil {
			return err
		}
	}
	return nil
}

// exactnessSink receives rows with the fields from, and changes the types in to that would round them.
type exactnessSink struct {
	mu       sync.Mutex
	from, to []iceberg.NestedField
}

func (s *exactnessSink) Write(_ int, b *batch.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	forEachLongInDouble(s.from, b.Columns, s.to, func(v *batch.Vector, to *iceberg.Type) {
		if doubles := slices.Grow([]float64(nil), v.Len); !castSlice(&doubles, v.Int64) {
			*to = iceberg.StringType{}
		}
	})
	return nil
}

// forEachLongInDouble calls visit with each column, or nested field, that is a long in from and a double in to.
func forEachLongInDouble(from []iceberg.NestedField, columns []*batch.Vector, to []iceberg.NestedField, visit func(*batch.Vector, *iceberg.Type)) {
	var visitType func(v *batch.Vector, to *iceberg.Type)
	visitType = func(v *batch.Vector, to *iceberg.Type) {
		switch t := (*to).(type) {
		case iceberg.Float64Type:
			if v.Type.Equals(iceberg.Int64Type{}) {
				visit(v, to)
			}
		case *iceberg.StructType:
			if from, ok := v.Type.(*iceberg.StructType); ok {
				forEachLongInDouble(from.FieldList, v.Children, t.FieldList, visit)
			}
		case *iceberg.ListType:
			if v.Type.Type() == t.Type() {
				visitType(v.Children[0], &t.Element)
			}
		case *iceberg.MapType:
			if v.Type.Type() == t.Type() {
				visitType(v.Children[1], &t.ValueType)
			}
		}
	}
	index := text.NewNameIndex(to)
	for i, field := range from {
		if found := index.Find(field.Name); found >= 0 {
			visitType(columns[i], &to[found].Type)
		}
	}
}
