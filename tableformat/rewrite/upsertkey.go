package rewrite

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/evolve"
	"icefs/tableformat/format/text"
	"icefs/tableformat/hashjoin"
	"icefs/tableformat/partition"
	"icefs/tableformat/tablestate"
)

// ErrNoUpsertKey is returned for an Upsert without KeyColumns in a table without identifier fields.
var ErrNoUpsertKey = errkind.Invalid.Errorf("an upsert needs a key, and the table has no identifier fields")

// CheckUpsertKey fails if an Upsert with keyColumns would, whatever its rows.
func CheckUpsertKey(m table.Metadata, keyColumns []string) error {
	_, err := resolveKeyColumns(m.CurrentSchema(), keyColumns)
	return err
}

func resolveKeyColumns(schema *iceberg.Schema, names []string) (ids []int, err error) {
	if len(names) == 0 && len(schema.IdentifierFieldIDs) == 0 {
		return nil, ErrNoUpsertKey
	}
	if len(names) == 0 {
		ids = schema.IdentifierFieldIDs
	}
	for _, name := range names {
		column, err := evolve.FindColumn(schema, evolve.Path{name})
		if err != nil {
			column, err = evolve.FindColumn(schema, strings.Split(name, "."))
		}
		if err != nil {
			return nil, fmt.Errorf("invalid key: %w", err)
		}
		if !slices.Contains(ids, column.ID) {
			ids = append(ids, column.ID)
		}
	}
	_, err = bindKeyColumns(schema, ids)
	return ids, err
}

// upsertKey has an identity field for each key column.
type upsertKey []partition.Field

func bindKeyColumns(schema *iceberg.Schema, ids []int) (key upsertKey, err error) {
	emptyBatch := batch.New(schema)
	for _, id := range ids {
		name, exists := schema.FindColumnName(id)
		if !exists {
			return nil, errkind.Conflict.Errorf("the key column with field ID %d has been dropped", id)
		}
		column := emptyBatch.FindLeaf(schema, id)
		if column == nil {
			return nil, errkind.Invalid.Errorf("column %q cannot be a key, because it is inside a list or map", name)
		}
		switch batch.GetLayout(column.Type) {
		case batch.LayoutInt32, batch.LayoutInt64, batch.LayoutBytes:
			key = append(key, partition.Field{Name: name, SourceID: id, Source: column.Type, Transform: iceberg.IdentityTransform{}})
		default: // Iceberg excludes floats from identifier fields too.
			return nil, errkind.Invalid.Errorf("column %q cannot be a key, because its type is %s", name, evolve.FormatType(column.Type))
		}
	}
	return key, nil
}

// bindKey returns the key with the types of state. It fails if an input lacks a key column.
func (p *upsertPlanner) bindKey(state *tablestate.State) (_ upsertKey, err error) {
	schema := state.Metadata.CurrentSchema()
	if p.keyIDs == nil {
		if p.keyIDs, err = resolveKeyColumns(schema, p.KeyColumns); err != nil {
			return nil, err
		}
	}
	key, err := bindKeyColumns(schema, p.keyIDs)
	for _, field := range schema.Fields() {
		for _, input := range p.write.Inputs {
			if _, isSupplied := input.SuppliedColumns[field.ID]; !isSupplied && len(input.Files) > 0 && key.isInField(field) {
				return nil, errkind.Invalid.Errorf("the input lacks the key column %q", field.Name)
			}
		}
	}
	return key, err
}

// isInField reports whether field is a key column, or a struct with one.
func (k upsertKey) isInField(field iceberg.NestedField) bool {
	if parent, isStruct := field.Type.(*iceberg.StructType); isStruct {
		return slices.ContainsFunc(parent.FieldList, k.isInField)
	}
	return k.hasColumn(field.ID)
}

// selectFields returns the top-level fields of schema that contain a key column.
func (k upsertKey) selectFields(schema *iceberg.Schema) []iceberg.NestedField {
	return slices.DeleteFunc(schema.Fields(), func(f iceberg.NestedField) bool { return !k.isInField(f) })
}

func (k upsertKey) hasColumn(id int) bool {
	return slices.ContainsFunc(k, func(column partition.Field) bool { return column.SourceID == id })
}

// buildJoinBatch returns the key columns of b, followed by payload.
func (k upsertKey) buildJoinBatch(schema *iceberg.Schema, b *batch.Batch, payload ...*batch.Vector) *batch.Batch {
	joined := &batch.Batch{Len: b.Len}
	for _, column := range k {
		joined.Columns = append(joined.Columns, b.FindLeaf(schema, column.SourceID))
	}
	joined.Columns = append(joined.Columns, payload...)
	return joined
}

// checkNotNull takes a result of buildJoinBatch.
func (k upsertKey) checkNotNull(b *batch.Batch) error {
	for i, column := range k {
		if slices.Contains(b.Columns[i].Nulls, true) {
			return errkind.Invalid.Errorf("the key column %q is null in a row of the input", column.Name)
		}
	}
	return nil
}

// formatRow takes a result of buildJoinBatch.
func (k upsertKey) formatRow(b *batch.Batch, row int) string {
	terms := make([]string, len(k))
	for i, column := range k {
		terms[i] = column.Name + "=" + text.Quote(text.Format(column.Source, b.Columns[i].Value(row)))
	}
	return strings.Join(terms, ", ")
}

// explainJoinError adds the column names to a hashjoin.RepeatedKeyError.
func (k upsertKey) explainJoinError(err error) error {
	if repeated, isRepeated := errors.AsType[*hashjoin.RepeatedKeyError](err); isRepeated {
		return errkind.Invalid.Errorf("the key %s is repeated in the input: keep one row for each key", k.formatRow(repeated.Row, 0))
	}
	return err
}
