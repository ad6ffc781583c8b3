package evolve

import (
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
)

// SetIdentifierFields replaces the fields that identify a row.
type SetIdentifierFields struct{ Columns []Path }

func (e SetIdentifierFields) apply(d *draft) (err error) {
	d.identifierFieldIDs, err = bindIdentifierFields(d.columns, e.Columns)
	return err
}

// DropIdentifierFields removes some of the identifier fields. Their columns remain.
type DropIdentifierFields struct{ Columns []Path }

func (e DropIdentifierFields) apply(d *draft) error {
	for _, path := range e.Columns {
		n, err := d.columns.findDescendant(path)
		if err != nil {
			return err
		}
		if !d.isIdentifierField(n) {
			return errkind.Invalid.Errorf("%s is not an identifier field", n.getPath())
		}
		d.identifierFieldIDs = slices.DeleteFunc(d.identifierFieldIDs, func(id int) bool { return id == n.ID })
	}
	return nil
}

func (d *draft) isIdentifierField(n *schemaNode) bool {
	return slices.Contains(d.identifierFieldIDs, n.ID)
}

// DefineIdentifierFields returns the schema of a new table with the identifier fields columns. As a primary key does
// in SQL, it makes them required.
func DefineIdentifierFields(schema *iceberg.Schema, columns []Path) (*iceberg.Schema, error) {
	root := newSchemaTree(schema.Fields())
	for _, path := range columns {
		n, err := root.findDescendant(path)
		if err != nil {
			return nil, err
		}
		for ; n != root; n = n.parent {
			n.Required = true
		}
	}
	ids, err := bindIdentifierFields(root, columns)
	if err != nil {
		return nil, err
	}
	return iceberg.NewSchemaWithIdentifiers(schema.ID, ids, root.toChildFields()...), nil
}

func bindIdentifierFields(root *schemaNode, columns []Path) (ids []int, err error) {
	for _, path := range columns {
		n, err := root.findDescendant(path)
		if err == nil {
			err = checkIdentifierField(n)
		}
		if err != nil {
			return nil, err
		}
		if slices.Contains(ids, n.ID) {
			return nil, errkind.Invalid.Errorf("identifier field %s is given twice", n.getPath())
		}
		ids = append(ids, n.ID)
	}
	return ids, nil
}

func checkIdentifierField(field *schemaNode) error {
	_, isPrimitive := field.Type.(iceberg.PrimitiveType)
	switch {
	case field.isInCollection():
		return errkind.Invalid.Errorf("%s cannot be an identifier field: it is inside a list or map", field.getPath())
	case !isPrimitive || field.Type == iceberg.Float32Type{} || field.Type == iceberg.Float64Type{}:
		return errkind.Invalid.Errorf("%s cannot be an identifier field: its type is %s, and Iceberg requires a primitive type "+
			"other than float and double", field.getPath(), FormatType(field.toField().Type))
	}
	for n := field; n.parent != nil; n = n.parent {
		if !n.Required {
			remedy := ""
			if n == field {
				remedy = "run `alter column " + n.getPath().String() + " set not null` first, or "
			}
			return errkind.Invalid.Errorf("%s cannot be an identifier field: %s allows nulls; %sgive the key to each load with `icefs load --upsert --key`",
				field.getPath(), n.getPath(), remedy)
		}
	}
	return nil
}

// ListIdentifierFields returns the paths of the identifier fields, in the order of the schema.
func ListIdentifierFields(schema *iceberg.Schema) (paths []Path) {
	for n := range newSchemaTree(schema.Fields()).walk {
		if slices.Contains(schema.IdentifierFieldIDs, n.ID) {
			paths = append(paths, n.getPath())
		}
	}
	return paths
}

// isSameSchema ignores the order of the identifier fields, which are a set.
func isSameSchema(a, b *iceberg.Schema) bool {
	sortIDs := func(s *iceberg.Schema) []int { return slices.Sorted(slices.Values(s.IdentifierFieldIDs)) }
	return slices.Equal(sortIDs(a), sortIDs(b)) && iceberg.NewSchema(0, a.Fields()...).Equals(iceberg.NewSchema(0, b.Fields()...))
}
