package evolve

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
)

// Path identifies a column or a nested field. A list has the field "element", and a map has "key" and "value".
// "element" and "value" may be omitted before one of their fields. Case is ignored if no name matches exactly.
type Path []string

// schemaNode is a mutable schema field. The root is the struct of all columns.
// For a nested type, Type gives only the kind; children has the current fields.
type schemaNode struct {
	iceberg.NestedField
	parent   *schemaNode
	children []*schemaNode
}

func newSchemaTree(columns []iceberg.NestedField) *schemaNode {
	return newSchemaNode(iceberg.NestedField{ID: -1, Type: &iceberg.StructType{FieldList: columns}}, nil)
}

func newSchemaNode(field iceberg.NestedField, parent *schemaNode) *schemaNode {
	n := &schemaNode{NestedField: field, parent: parent}
	if nested, ok := field.Type.(iceberg.NestedType); ok {
		for _, child := range nested.Fields() {
			n.children = append(n.children, newSchemaNode(child, n))
		}
	}
	return n
}

func (n *schemaNode) toChildFields() []iceberg.NestedField {
	fields := make([]iceberg.NestedField, len(n.children))
	for i, child := range n.children {
		fields[i] = child.toField()
	}
	return fields
}

func (n *schemaNode) toField() iceberg.NestedField {
	field, children := n.NestedField, n.toChildFields()
	switch n.Type.(type) {
	case *iceberg.StructType:
		field.Type = &iceberg.StructType{FieldList: children}
	case *iceberg.ListType:
		field.Type = &iceberg.ListType{ElementID: children[0].ID, Element: children[0].Type, ElementRequired: children[0].Required}
	case *iceberg.MapType:
		field.Type = &iceberg.MapType{KeyID: children[0].ID, KeyType: children[0].Type,
			ValueID: children[1].ID, ValueType: children[1].Type, ValueRequired: children[1].Required}
	}
	return field
}

// assignChildIDs assigns ids after lastID to all descendants: siblings first, then their children.
func (n *schemaNode) assignChildIDs(lastID *int) {
	for _, child := range n.children {
		*lastID++
		child.ID = *lastID
	}
	for _, child := range n.children {
		child.assignChildIDs(lastID)
	}
}

// walk is an iterator over n and its descendants, in preorder.
func (n *schemaNode) walk(yield func(*schemaNode) bool) { n.visit(yield) }

func (n *schemaNode) visit(yield func(*schemaNode) bool) bool {
	return yield(n) && !slices.ContainsFunc(n.children, func(child *schemaNode) bool { return !child.visit(yield) })
}

func (n *schemaNode) isStruct() bool {
	_, ok := n.Type.(*iceberg.StructType)
	return ok
}

// unwrapCollection returns the element of a list, the value of a map, and otherwise n.
func (n *schemaNode) unwrapCollection() *schemaNode {
	if n.isStruct() || len(n.children) == 0 {
		return n
	}
	return n.children[len(n.children)-1]
}

// isInCollection reports whether n is, or is inside, a list element, a map key or a map value.
func (n *schemaNode) isInCollection() bool {
	return n.parent != nil && (!n.parent.isStruct() || n.parent.isInCollection())
}

func (n *schemaNode) isInMapKey() bool {
	for ; n.parent != nil; n = n.parent {
		if _, isMap := n.parent.Type.(*iceberg.MapType); isMap && n.parent.children[0] == n {
			return true
		}
	}
	return false
}

func (n *schemaNode) getPath() Path {
	if n.parent == nil {
		return nil
	}
	return append(n.parent.getPath(), n.Name)
}

// getFullName returns the dotted name that Iceberg uses in partition names and properties.
func (n *schemaNode) getFullName() string { return strings.Join(n.getPath(), ".") }

func (n *schemaNode) findChild(name string) *schemaNode {
	var caseInsensitiveMatch *schemaNode
	for _, child := range n.children {
		if child.Name == name {
			return child
		}
		if caseInsensitiveMatch == nil && strings.EqualFold(child.Name, name) {
			caseInsensitiveMatch = child
		}
	}
	return caseInsensitiveMatch
}

func (n *schemaNode) findDescendant(path Path) (*schemaNode, error) {
	for _, name := range path {
		next := n.findChild(name)
		if next == nil {
			next = n.unwrapCollection().findChild(name)
		}
		if next == nil {
			return nil, errkind.Invalid.Errorf("there is no column %s%s", path, n.unwrapCollection().describeChildren())
		}
		n = next
	}
	return n, nil
}

// describeChildren returns a suffix for an error message.
func (n *schemaNode) describeChildren() string {
	const maxNames = 20
	if len(n.children) == 0 {
		return ""
	}
	var names []string
	for _, child := range n.children[:min(maxNames, len(n.children))] {
		names = append(names, child.getPath().String())
	}
	if len(n.children) > maxNames {
		names = append(names, "…")
	}
	return "; expected one of " + strings.Join(names, ", ")
}

// FindColumn returns the column or field of schema at path.
func FindColumn(schema *iceberg.Schema, path Path) (iceberg.NestedField, error) {
	n, err := newSchemaTree(schema.Fields()).findDescendant(path)
	if err != nil {
		return iceberg.NestedField{}, err
	}
	return n.NestedField, nil
}
