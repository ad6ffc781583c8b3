package evolve

import (
	"encoding/json"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
)

// updateNameMapping adds the new name of n to the name mapping, which applies to files without field ids.
// renamed is keyed by the field's id, and added by the parent's id.
//
// A name that is already mapped keeps its field. Java reassigns it, which shows the values of a dropped
// or different column in the new one.
func (d *draft) updateNameMapping(n *schemaNode, formerName string,
	renamed map[int]iceberg.NestedField, added map[int][]iceberg.NestedField) error {
	stored, ok := d.properties[table.DefaultNameMappingKey]
	if !ok {
		return nil
	}
	var mapping iceberg.NameMapping
	err := json.Unmarshal([]byte(stored), &mapping)
	if err == nil {
		siblings := findMappedChildren(mapping, n.parent)
		isMapped := func(name string) bool {
			return slices.ContainsFunc(siblings, func(f iceberg.MappedField) bool { return slices.Contains(f.Names, name) })
		}
		if isMapped(n.Name) {
			return nil
		}
		// A field that was added under a mapped name has no entry to rename.
		if isMapped(formerName) && !slices.ContainsFunc(siblings, func(f iceberg.MappedField) bool { return f.ID() == n.ID }) {
			renamed, added = nil, map[int][]iceberg.NestedField{n.parent.ID: {n.toField()}}
		}
		mapping, err = iceberg.UpdateNameMapping(mapping, renamed, added)
	}
	if err != nil {
		return errkind.Invalid.Errorf("property %s is not a name mapping; set or unset it first: %w", table.DefaultNameMappingKey, err)
	}
	encoded, err := json.Marshal(mapping)
	d.properties[table.DefaultNameMappingKey] = string(encoded)
	return err
}

// findMappedChildren returns the mapping's entries for the current and former fields of n.
func findMappedChildren(mapping iceberg.NameMapping, n *schemaNode) []iceberg.MappedField {
	if n.parent == nil {
		return mapping
	}
	for _, sibling := range findMappedChildren(mapping, n.parent) {
		if sibling.ID() == n.ID {
			return sibling.Fields
		}
	}
	return nil
}
