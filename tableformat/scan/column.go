package scan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/text"
)

// boundColumn maps a field of the table to its values in one file.
type boundColumn struct {
	tableField iceberg.NestedField
	// fileField has only the children of tableField, in their order. It is nil if the file
	// lacks the column, or its partition value overrides it.
	fileField *parquet.Field
	// isPruned is set if the file's field has other children, or another order.
	isPruned bool
	children []boundColumn
	promote  promotion
	// constant is set if fileField is nil. Row 0 is the value, and row 1 is null.
	constant *batch.Vector
}

// bindColumns matches tableFields with fileFields by field ID.
func (s *sourceFile) bindColumns(tableFields []iceberg.NestedField, fileFields []parquet.Field) ([]boundColumn, error) {
	byID := make(map[int]*parquet.Field, len(fileFields))
	for i := range fileFields {
		byID[fileFields[i].ID] = &fileFields[i]
	}
	columns := make([]boundColumn, len(tableFields))
	for i, field := range tableFields {
		var err error
		if columns[i], err = s.bindColumn(field, byID[field.ID]); err != nil {
			return nil, fmt.Errorf("column %q: %w", field.Name, err)
		}
	}
	return columns, nil
}

func (s *sourceFile) bindColumn(tableField iceberg.NestedField, fileField *parquet.Field) (c boundColumn, err error) {
	c.tableField = tableField
	if _, isIdentity := s.identityValues[tableField.ID]; isIdentity || fileField == nil {
		c.constant, err = s.newConstantVector(tableField)
		return c, err
	}
	converted := s.parquet.ConvertField(*fileField, tableField.Type)
	c.fileField = &converted
	nested, isNested := tableField.Type.(iceberg.NestedType)
	switch {
	case converted.ReadError != nil:
		// Only reading it fails.
	case converted.Type.Equals(iceberg.UnknownType{}):
		c.promote = setAllNull
	case !isNested:
		c.promote, err = getPromotion(converted.Type, tableField.Type)
	case converted.Type.Type() != tableField.Type.Type():
		err = newTypeMismatchError(converted.Type, tableField.Type)
	default:
		err = s.bindChildren(&c, nested.Fields())
	}
	return c, err
}

func (s *sourceFile) bindChildren(c *boundColumn, tableFields []iceberg.NestedField) (err error) {
	fileChildren := c.fileField.Children
	if _, isStruct := c.tableField.Type.(*iceberg.StructType); isStruct {
		if c.children, err = s.bindColumns(tableFields, fileChildren); err != nil {
			return err
		}
	} else {
		// An element, key or value cannot be replaced, and some writers give it no id.
		c.children = make([]boundColumn, len(tableFields))
		for i := range tableFields {
			if c.children[i], err = s.bindColumn(tableFields[i], &fileChildren[i]); err != nil {
				return err
			}
		}
	}
	c.fileField.Children = listFileFields(c.children)
	c.isPruned = !hasSameElements(c.fileField.Children, fileChildren)
	return nil
}

func isVariant(f iceberg.NestedField) bool { return f.Type.Equals(iceberg.VariantType{}) }

func hasSameElements(a, b []parquet.Field) bool {
	return slices.EqualFunc(a, b, func(a, b parquet.Field) bool { return a.ElementIndex == b.ElementIndex })
}

// newConstantVector follows the specification: the partition's value, else the
// initial default, else null.
func (s *sourceFile) newConstantVector(tableField iceberg.NestedField) (*batch.Vector, error) {
	constant := batch.NewVector(tableField.Type)
	if value, ok := s.identityValues[tableField.ID]; ok {
		constant.AppendValue(value)
	} else {
		initial, err := text.DecodeDefault(tableField, true)
		if err != nil {
			return nil, err
		}
		if tableField.Required && initial.IsNull(0) {
			return nil, errors.New("it is required, but the file lacks it and it has no default")
		}
		constant.AppendRange(initial, 0, 1)
	}
	constant.AppendNull()
	return constant, nil
}

// listFileFields returns the fields to read for columns.
func listFileFields(columns []boundColumn) []parquet.Field {
	var fields []parquet.Field
	for _, c := range columns {
		if c.fileField != nil {
			fields = append(fields, *c.fileField)
		}
	}
	return fields
}

// projectColumns converts the n rows in read to vectors of the table's types, sharing
// memory where possible. nulls are those of an enclosing struct.
func projectColumns(columns []boundColumn, read []*batch.Vector, n int, nulls []bool) ([]*batch.Vector, error) {
	vectors := make([]*batch.Vector, len(columns))
	for i := range columns {
		c := &columns[i]
		if c.fileField == nil {
			vectors[i] = c.repeatConstant(n, nulls)
			continue
		}
		var err error
		if vectors[i], err = c.convert(read[0]); err != nil {
			return nil, fmt.Errorf("column %q: %w", c.tableField.Name, err)
		}
		read = read[1:]
	}
	return vectors, nil
}

func (c *boundColumn) convert(read *batch.Vector) (_ *batch.Vector, err error) {
	v := *read
	v.Type = c.tableField.Type
	switch layout := batch.GetLayout(v.Type); {
	case c.promote != nil:
		err = c.promote(&v)
	case layout == batch.LayoutStruct && !isVariant(c.tableField):
		v.Children, err = projectColumns(c.children, read.Children, read.Len, read.Nulls)
	case layout == batch.LayoutList:
		v.Children, err = projectColumns(c.children, read.Children, read.Children[0].Len, nil)
	}
	return &v, err
}

func (c *boundColumn) repeatConstant(n int, nulls []bool) *batch.Vector {
	v := batch.NewVector(c.tableField.Type)
	if c.constant.IsNull(0) {
		v.AppendNulls(n)
		return v
	}
	rows := make([]int32, n)
	for i, null := range nulls {
		if null {
			rows[i] = 1
		}
	}
	v.AppendRows(c.constant, rows)
	return v
}
