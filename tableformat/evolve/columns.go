package evolve

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
)

// Position locates a column among its siblings. The zero value is last.
type Position struct {
	First bool
	After string
}

// AddColumn adds Field to the struct at Parent, or to the table. The ids in Field are ignored.
type AddColumn struct {
	Parent   Path
	Field    iceberg.NestedField
	Position Position
}

func (e AddColumn) apply(d *draft) error {
	parent, err := d.columns.findDescendant(e.Parent)
	if err != nil {
		return err
	}
	parent = parent.unwrapCollection()
	added := newSchemaNode(e.Field, parent)
	switch {
	case !parent.isStruct():
		return errkind.Invalid.Errorf("cannot add a field to %s, which is not a struct", e.Parent)
	case parent.isInMapKey():
		return newMapKeyError(parent)
	case parent.findChild(added.Name) != nil:
		return errkind.Exists.Errorf("column %s already exists", parent.findChild(added.Name).getPath())
	case added.Required:
		return errkind.Invalid.Errorf("cannot add %s as not null: existing rows have no value for it", added.getPath())
	}
	d.lastColumnID++
	added.ID = d.lastColumnID
	added.assignChildIDs(&d.lastColumnID)
	if err := parent.insertChild(added, e.Position); err != nil {
		return err
	}
	return d.updateNameMapping(added, added.Name, nil, map[int][]iceberg.NestedField{parent.ID: {added.toField()}})
}

func (n *schemaNode) insertChild(child *schemaNode, position Position) error {
	index := len(n.children)
	if position.First {
		index = 0
	} else if position.After != "" {
		sibling := n.findChild(position.After)
		if sibling == nil {
			return errkind.Invalid.Errorf("cannot position %s after %s%s", child.getPath(), QuoteName(position.After), n.describeChildren())
		}
		index = slices.Index(n.children, sibling) + 1
	}
	n.children = slices.Insert(n.children, index, child)
	return nil
}

func (n *schemaNode) removeFromParent() {
	n.parent.children = slices.DeleteFunc(n.parent.children, func(sibling *schemaNode) bool { return sibling == n })
}

func newMapKeyError(n *schemaNode) error {
	return errkind.Invalid.Errorf("cannot change %s: the keys of a map are immutable", n.getPath())
}

// findMutableColumn rejects a path that is a map key or is inside one.
func (d *draft) findMutableColumn(path Path) (*schemaNode, error) {
	n, err := d.columns.findDescendant(path)
	if err == nil && n.isInMapKey() {
		return nil, newMapKeyError(n)
	}
	return n, err
}

// findStructField also rejects a list element and a map value, which have no name or position to edit.
func (d *draft) findStructField(path Path) (*schemaNode, error) {
	n, err := d.findMutableColumn(path)
	if err == nil && !n.parent.isStruct() {
		return nil, errkind.Invalid.Errorf("%s is a list element or map value; only its type can change", n.getPath())
	}
	return n, err
}

// DropColumn removes a column. Its id is never reused, so its old values stay hidden.
type DropColumn struct {
	Column   Path
	IfExists bool
}

func (e DropColumn) apply(d *draft) error {
	if _, err := d.columns.findDescendant(e.Column); err != nil && e.IfExists {
		return nil
	}
	dropped, err := d.findStructField(e.Column)
	if err != nil {
		return err
	}
	for n := range dropped.walk {
		if dependency := d.describeDependency(n); dependency != "" {
			return errkind.Invalid.Errorf("cannot drop column %s: %s %s", dropped.getPath(), n.getPath(), dependency)
		}
		d.moveColumnProperties(n.getFullName(), "")
	}
	dropped.removeFromParent()
	return nil
}

// describeDependency returns the reason why n cannot be dropped, or "".
func (d *draft) describeDependency(n *schemaNode) string {
	for _, field := range d.partitionFields {
		if slices.Contains(field.SourceIDs, n.ID) && !IsVoid(field) {
			return fmt.Sprintf("is the source of partition field %s; drop that field first", QuoteName(field.Name))
		}
	}
	for _, field := range d.sortFields {
		if slices.Contains(field.SourceIDs, n.ID) {
			return "is part of the table's sort order; run `write unordered` or `write ordered by` first"
		}
	}
	if d.isIdentifierField(n) {
		return "is an identifier field; run `drop identifier fields` first"
	}
	return ""
}

// RenameColumn gives a column another name under the same parent.
type RenameColumn struct {
	Column Path
	To     string
}

func (e RenameColumn) apply(d *draft) error {
	renamed, err := d.findStructField(e.Column)
	if err != nil {
		return err
	}
	if other := renamed.parent.findChild(e.To); other != nil && other != renamed {
		return errkind.Exists.Errorf("column %s already exists", other.getPath())
	}
	oldNames := map[*schemaNode]string{}
	for n := range renamed.walk {
		oldNames[n] = n.getFullName()
	}
	formerName := renamed.Name
	renamed.Name = e.To
	for n, oldName := range oldNames {
		d.moveColumnProperties(oldName, n.getFullName())
	}
	return d.updateNameMapping(renamed, formerName, map[int]iceberg.NestedField{renamed.ID: renamed.toField()}, nil)
}

// PromoteColumn widens a column's type.
type PromoteColumn struct {
	Column Path
	To     iceberg.Type
}

func (e PromoteColumn) apply(d *draft) error {
	n, err := d.findMutableColumn(e.Column)
	if err != nil {
		return err
	}
	from := n.toField().Type
	if from.Equals(e.To) {
		return nil
	}
	if !isPromotion(from, e.To) {
		return errkind.Invalid.Errorf("cannot change %s from %s to %s: Iceberg allows int to bigint, float to double, "+
			"and more precision for a decimal of the same scale", n.getPath(), FormatType(from), FormatType(e.To))
	}
	if _, wasFloat := from.(iceberg.Float32Type); wasFloat {
		n.InitialDefault, n.WriteDefault = widenFloat(n.InitialDefault), widenFloat(n.WriteDefault)
	}
	n.Type = e.To
	return nil
}

func isPromotion(from, to iceberg.Type) bool {
	switch from := from.(type) {
	case iceberg.Int32Type:
		return to.Equals(iceberg.PrimitiveTypes.Int64)
	case iceberg.Float32Type:
		return to.Equals(iceberg.PrimitiveTypes.Float64)
	case iceberg.DecimalType:
		to, ok := to.(iceberg.DecimalType)
		return ok && to.Scale() == from.Scale() && to.Precision() >= from.Precision()
	}
	return false
}

// widenFloat preserves the value of a JSON default: 0.1 as a float differs from 0.1 as a double.
func widenFloat(value any) any {
	if number, err := strconv.ParseFloat(fmt.Sprint(value), 32); err == nil {
		return number
	}
	return value
}

// AllowNulls makes a required column optional.
type AllowNulls struct{ Column Path }

func (e AllowNulls) apply(d *draft) error {
	column, err := d.findMutableColumn(e.Column)
	if err != nil {
		return err
	}
	for n := range column.walk {
		if d.isIdentifierField(n) {
			return errkind.Invalid.Errorf("cannot allow nulls in %s: %s is an identifier field", column.getPath(), n.getPath())
		}
	}
	column.Required = false
	return nil
}

// ForbidNulls makes an optional column required.
type ForbidNulls struct {
	Column Path
	// CheckNoNulls must prove that no existing row has a null in the field. It returns errkind.Invalid if it cannot.
	CheckNoNulls func(fieldID int) error
}

func (e ForbidNulls) apply(d *draft) error {
	n, err := d.findMutableColumn(e.Column)
	if err != nil || n.Required {
		return err
	}
	if _, isPrimitive := n.Type.(iceberg.PrimitiveType); !isPrimitive || n.isInCollection() {
		return errkind.Invalid.Errorf("cannot set %s not null: only a primitive column outside lists and maps has a null count", n.getPath())
	}
	if err := e.CheckNoNulls(n.ID); errkind.GetKind(err) == errkind.Invalid {
		return fmt.Errorf("cannot set %s not null: %w; delete the rows with nulls, `compact`, and `expire` the older snapshots, "+
			"which a rollback could restore", n.getPath(), err)
	} else if err != nil {
		return err
	}
	n.Required = true
	return nil
}

// CommentColumn sets a column's documentation.
type CommentColumn struct {
	Column  Path
	Comment string
}

func (e CommentColumn) apply(d *draft) error {
	n, err := d.findStructField(e.Column)
	if err != nil {
		return err
	}
	n.Doc = e.Comment
	return nil
}

// MoveColumn reorders a column among its siblings.
type MoveColumn struct {
	Column   Path
	Position Position
}

func (e MoveColumn) apply(d *draft) error {
	n, err := d.findStructField(e.Column)
	if err != nil {
		return err
	}
	n.removeFromParent()
	return n.parent.insertChild(n, e.Position)
}
