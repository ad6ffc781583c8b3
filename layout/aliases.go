package layout

import (
	"slices"

	"icefs/tableformat/partition"
)

// maxPathAliases bounds the combinations of former key names in one path.
const maxPathAliases = 64

// ListPathAliases returns Path, followed by the same path under the former names of its keys.
func (d *Dir) ListPathAliases() []string {
	aliases, separator := []string{""}, ""
	for _, term := range d.filter {
		var extended []string
		for _, term.Field.Name = range d.tree.listKeyNames(term.Field) {
			for _, parent := range aliases[:min(len(aliases), maxPathAliases-len(extended))] {
				extended = append(extended, parent+separator+term.FormatDirectoryName())
			}
		}
		aliases, separator = extended, "/"
	}
	return aliases
}

// listKeyNames returns the current name of key, followed by its former names.
func (t *Tree) listKeyNames(key partition.Field) []string {
	names := []string{key.Name}
	add := func(name string) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	metadata := t.state.Metadata
	if key.IsIdentity() {
		for _, schema := range metadata.Schemas() {
			if name, exists := schema.FindColumnName(key.SourceID); exists {
				add(name)
			}
		}
		return names
	}
	for _, spec := range metadata.PartitionSpecs() {
		for _, field := range partition.Bind(spec, t.schema).Fields {
			if field.IsEquivalent(key) {
				add(field.Name)
				add(addIDSuffix(field).Name)
			}
		}
	}
	return names
}
