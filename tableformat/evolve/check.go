package evolve

import (
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
)

// Limits of a schema.
const (
	MaxColumns      = 10_000
	MaxNestingDepth = 100
)

// checkSchema rejects a schema that engines cannot read or that the format version does not support.
func checkSchema(root *schemaNode, version int) error {
	if len(root.children) == 0 {
		return errkind.Invalid.Errorf("a table needs at least one column")
	}
	leafCount := 0
	fullNames := map[string]*schemaNode{}
	for n := range root.walk {
		if n == root {
			continue
		}
		path := n.getPath()
		if len(n.children) == 0 {
			leafCount++
		}
		switch {
		case n.isStruct() && len(n.children) == 0:
			return errkind.Invalid.Errorf("struct %s needs at least one field", path)
		case leafCount > MaxColumns:
			return errkind.TooLarge.Errorf("a table can have at most %d columns", MaxColumns)
		case len(path) > MaxNestingDepth+1:
			return errkind.TooLarge.Errorf("column %s is nested more than %d levels deep", path[:1], MaxNestingDepth)
		case n.Name == "":
			return errkind.Invalid.Errorf("a column's name cannot be empty")
		case version < 3 && (n.Type == iceberg.TimestampNsType{} || n.Type == iceberg.TimestampTzNsType{}):
			return errkind.Invalid.Errorf("column %s is a %s, which needs format-version 3; the table has %d",
				path, FormatType(n.Type), version)
		}
		name := strings.ToLower(strings.Join(path, "."))
		if other := fullNames[name]; other != nil {
			return errkind.Invalid.Errorf("columns %s and %s would have the same name", other.getPath(), path)
		}
		fullNames[name] = n
	}
	return nil
}

// checkPartitionNames rejects a column with the name of a partition field that has a different
// source column. Java cannot load such a table.
func checkPartitionNames(root *schemaNode, fields []iceberg.PartitionField) error {
	byID, byName := map[int]*schemaNode{}, map[string]*schemaNode{}
	for n := range root.walk {
		byID[n.ID], byName[n.getFullName()] = n, n
	}
	for _, field := range fields {
		source, sameNameColumn := byID[field.SourceID()], byName[field.Name]
		if source != nil && sameNameColumn != nil && sameNameColumn != source {
			return errkind.Invalid.Errorf("%s would name both a column and a current or former partition field of column %s; "+
				"Spark cannot load such a table, so choose another name", QuoteName(field.Name), source.getPath())
		}
	}
	return nil
}
