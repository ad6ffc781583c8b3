package scan

import (
	"cmp"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/partition"
)

// schemaHistory is the schemas and specs that a table's files may have been written
// under. It is gathered once, because the metadata copies them on every call.
type schemaHistory struct {
	tableUUID string
	schemas   []*iceberg.Schema // the current one, then the newest first
	specs     map[int]partition.Spec
}

func newSchemaHistory(m table.Metadata) *schemaHistory {
	older := slices.Clone(m.Schemas())
	slices.SortFunc(older, func(a, b *iceberg.Schema) int { return cmp.Compare(b.ID, a.ID) })
	h := &schemaHistory{
		tableUUID: m.TableUUID().String(),
		schemas:   append([]*iceberg.Schema{m.CurrentSchema()}, older...),
		specs:     map[int]partition.Spec{},
	}
	for _, spec := range m.PartitionSpecs() {
		h.specs[spec.ID()] = partition.Bind(spec, h.schemas[0])
	}
	return h
}

// isPartitionField reports whether f is a field of any spec.
func (h *schemaHistory) isPartitionField(f partition.Field) bool {
	for _, spec := range h.specs {
		if slices.ContainsFunc(spec.Fields, f.IsEquivalent) {
			return true
		}
	}
	return false
}

// findPathToLeaf returns the top-level field that contains the column id, pruned to
// that column. It uses preferred or, for a dropped column, the latest schema that has it.
func (h *schemaHistory) findPathToLeaf(id int, preferred *iceberg.Schema) (iceberg.NestedField, bool) {
	if field, ok := pruneToLeaf(preferred.Fields(), id); ok {
		return field, true
	}
	for _, schema := range h.schemas {
		if field, ok := pruneToLeaf(schema.Fields(), id); ok {
			return field, true
		}
	}
	return iceberg.NestedField{}, false
}

// findLeaf returns the primitive column with this id, looking through structs.
func findLeaf(fields []iceberg.NestedField, id int) (iceberg.NestedField, bool) {
	field, ok := pruneToLeaf(fields, id)
	for ok && field.ID != id {
		field = field.Type.(*iceberg.StructType).FieldList[0]
	}
	_, isPrimitive := field.Type.(iceberg.PrimitiveType)
	return field, ok && isPrimitive
}

func pruneToLeaf(fields []iceberg.NestedField, id int) (iceberg.NestedField, bool) {
	for _, field := range fields {
		if field.ID == id {
			return field, true
		}
		if parent, ok := field.Type.(*iceberg.StructType); ok {
			if child, ok := pruneToLeaf(parent.FieldList, id); ok {
				field.Type = &iceberg.StructType{FieldList: []iceberg.NestedField{child}}
				return field, true
			}
		}
	}
	return iceberg.NestedField{}, false
}
