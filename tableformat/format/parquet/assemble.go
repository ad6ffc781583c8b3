package parquet

import (
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// levelScope selects the level pairs of a leaf that start a row of an ancestor's vector: those that are defined in the nearest
// enclosing list, and do not repeat a deeper list.
type levelScope struct{ definition, repetition int32 }

func (s levelScope) startsRow(definition, repetition int32) bool {
	return definition >= s.definition && repetition <= s.repetition
}

// fieldAssembler builds one field's vector from the levels and values of its leaves.
type fieldAssembler struct {
	field    Field
	vector   *batch.Vector
	scope    levelScope
	children []*fieldAssembler
	// column reads this leaf, or a descendant leaf whose levels give this field's nulls and offsets.
	column *columnReader
	// ownsColumn is set if this assembler, not a child, advances column.
	ownsColumn bool
	// variant is set for a variant, whose only child reads its stored fields as a struct.
	variant *variantAssembler
}

func (p *rowGroupReader) addField(field Field, scope levelScope) (*fieldAssembler, error) {
	if field.ReadError != nil {
		return nil, field.ReadError
	}
	a := &fieldAssembler{field: field, scope: scope}
	if field.ColumnIndex >= 0 {
		a.column, a.ownsColumn = p.addColumn(field), true
		a.vector = a.column.values
		return a, nil
	}
	if _, isVariant := field.Type.(iceberg.VariantType); isVariant {
		return a, p.addVariant(a)
	}
	a.vector = &batch.Vector{}
	if batch.GetLayout(field.Type) == batch.LayoutList {
		scope = a.getElementScope()
		a.vector.Offsets = []uint32{0}
	}
	typed := slices.Clone(field.Children)
	for i, childField := range field.Children {
		child, err := p.addField(childField, scope)
		if err != nil {
			return nil, err
		}
		a.children = append(a.children, child)
		a.vector.Children = append(a.vector.Children, child.vector)
		typed[i].Type = child.vector.Type
	}
	a.vector.Type = newNestedType(field.Type, typed)
	switch {
	case len(a.children) > 0:
		a.column = a.children[0].column
	case field.nullIndicator == nil:
		return nil, errkind.Unsupported.Errorf("column %q is a struct with no fields", field.Name)
	case field.nullIndicator.ReadError != nil && !isGeospatialElement(&p.reader.meta.Schema[field.nullIndicator.ElementIndex]):
		return nil, field.nullIndicator.ReadError
	default:
		a.column, a.ownsColumn = p.addColumn(*field.nullIndicator), true
	}
	return a, nil
}

func (a *fieldAssembler) getElementScope() levelScope {
	return levelScope{a.field.definitionLevel + 1, a.field.repetitionLevel + 1}
}

// readRows fills the vector from the next rows of the row group.
func (a *fieldAssembler) readRows(rows int, isLastBatch bool) error {
	if a.ownsColumn {
		if err := a.column.readRows(rows, isLastBatch); err != nil {
			return err
		}
	}
	for _, child := range a.children {
		if err := child.readRows(rows, isLastBatch); err != nil {
			return err
		}
	}
	if a.variant != nil {
		return a.variant.assembleRows(a.vector)
	}
	v, definitions, repetitions := a.vector, a.column.definitions, a.column.repetitions
	v.Nulls = v.Nulls[:0]
	if len(repetitions) == 0 {
		v.Nulls = resize(v.Nulls, len(definitions))
		nulls, present := v.Nulls, a.field.definitionLevel
		for i, definition := range definitions {
			nulls[i] = definition < present
		}
	} else {
		for i, definition := range definitions {
			if a.scope.startsRow(definition, repetitions[i]) {
				v.Nulls = append(v.Nulls, definition < a.field.definitionLevel)
			}
		}
		rows = len(v.Nulls)
	}
	if !slices.Contains(v.Nulls, true) {
		v.Nulls = v.Nulls[:0]
	}
	if a.field.ColumnIndex >= 0 {
		insertNullSlots(v, rows)
		return nil
	}
	v.Len = rows
	if _, isStruct := v.Type.(*iceberg.StructType); !isStruct {
		rows = a.computeOffsets()
	}
	for _, child := range v.Children {
		if child.Len != rows {
			return newDamagedError("a child of %q has %d values, expected %d", a.field.Name, child.Len, rows)
		}
	}
	return nil
}

// computeOffsets sets the offsets of a list or map, and returns its number of elements.
func (a *fieldAssembler) computeOffsets() int {
	offsets, elements, count := a.vector.Offsets[:0], a.getElementScope(), uint32(0)
	for i, definition := range a.column.definitions {
		repetition := a.column.repetitions[i]
		if a.scope.startsRow(definition, repetition) {
			offsets = append(offsets, count)
		}
		if elements.startsRow(definition, repetition) {
			count++
		}
	}
	a.vector.Offsets = append(offsets, count)
	return int(count)
}

// insertNullSlots expands the non-null values of v in place, to add a slot for each null.
func insertNullSlots(v *batch.Vector, rows int) {
	if v.Len == rows {
		return
	}
	switch batch.GetLayout(v.Type) {
	case batch.LayoutInt32:
		v.Int32 = insertZeroSlots(v.Int32, v.Nulls)
	case batch.LayoutInt64:
		v.Int64 = insertZeroSlots(v.Int64, v.Nulls)
	case batch.LayoutFloat32:
		v.Float32 = insertZeroSlots(v.Float32, v.Nulls)
	case batch.LayoutFloat64:
		v.Float64 = insertZeroSlots(v.Float64, v.Nulls)
	case batch.LayoutBytes:
		offsets, next := resize(v.Offsets, rows+1), v.Len
		for i := rows - 1; i >= 0; i-- {
			offsets[i+1] = offsets[next]
			next -= 1 - boolToInt(v.Nulls[i])
		}
		v.Offsets = offsets
	}
	v.Len = rows
}

func insertZeroSlots[T int32 | int64 | float32 | float64](values []T, nulls []bool) []T {
	next := len(values)
	values = resize(values, len(nulls))
	for i := len(nulls) - 1; i >= 0; i-- {
		var value T
		if !nulls[i] {
			next--
			value = values[next]
		}
		values[i] = value
	}
	return values
}
