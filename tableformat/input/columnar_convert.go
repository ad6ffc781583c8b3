package input

import (
	"errors"
	"fmt"
	"sort"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// columnPlan describes the conversion of a fileColumn to a table column.
type columnPlan struct {
	name string
	to   iceberg.NestedField

	// If both types have the same nesting, children has a plan for each field that the file has.
	columnMapping
	children   []*columnPlan
	isPairList bool // the file stores a map as a list of structs, as polars does
	// Otherwise cast converts the values.
	cast     *valueCast
	calendar calendarKind
	// nestedNullSize is the memory size of a null, if the table's type is nested and the file's is not.
	nestedNullSize int
}

// rowError is the first row of a batch that cannot be inserted.
type rowError struct {
	row int
	err error
}

func (t *boundTarget) planColumn(name string, from fileColumn, to iceberg.NestedField) (*columnPlan, error) {
	if from.readError != nil {
		return nil, &text.ColumnError{Column: name, Cause: from.readError}
	}
	if from.selectNanos != nil && isNanos(to.Type) {
		from.dataType = from.selectNanos()
	}
	c := &columnPlan{name: name, to: to}
	nested, ok := to.Type.(iceberg.NestedType)
	if c.isPairList = ok && nested.Type() == "map" && isListOfPairs(from); !ok || !c.isPairList && from.dataType.Type() != nested.Type() {
		c.cast, c.calendar = newValueCast(name, from.dataType, to.Type, t), from.calendar
		if ok {
			c.nestedNullSize = text.GetNullSize(to.Type)
		}
		return c, nil
	}
	fields := nested.Fields()
	c.fileColumns = []int{0, 1}
	if batch.GetLayout(to.Type) == batch.LayoutStruct {
		names := make([]string, len(from.children))
		for i, child := range from.children {
			if names[i] = child.name; child.name == "" {
				return nil, errors.New("a column has no name")
			}
		}
		var err error
		if c.columnMapping, err = t.mapColumns(name, fields, names); err != nil {
			return nil, err
		}
	}
	columns := from.children
	if c.isPairList {
		columns = columns[0].children
	}
	c.children = make([]*columnPlan, len(fields))
	for i, field := range fields {
		if column := c.fileColumns[i]; column >= 0 {
			child, err := t.planColumn(text.JoinName(name, field.Name), columns[column], field)
			if err != nil {
				return nil, err
			}
			c.children[i] = child
		}
	}
	return c, nil
}

func isListOfPairs(c fileColumn) bool {
	if c.dataType.Type() != "list" || c.children[0].dataType.Type() != "struct" {
		return false
	}
	pair := c.children[0].children
	return len(pair) == 2 && pair[0].name == "key" && pair[1].name == "value"
}

func (c *columnPlan) isIdentity() bool {
	if c == nil || c.isPairList || c.calendar == calendarHybrid {
		return false
	}
	if c.cast != nil {
		return c.cast.from.Equals(c.to.Type)
	}
	for i, child := range c.children {
		if c.fileColumns[i] != i || !child.isIdentity() {
			return false
		}
	}
	return true
}

// columnConverter executes a columnPlan. It is not safe for concurrent use.
type columnConverter struct {
	*columnPlan
	childConverters []*columnConverter
	out             *batch.Vector // buffer for results that cannot share the input's memory
}

func newColumnConverter(c *columnPlan) *columnConverter {
	converter := &columnConverter{columnPlan: c, childConverters: make([]*columnConverter, len(c.children)), out: batch.NewVector(c.to.Type)}
	for i, child := range c.children {
		if child != nil {
			converter.childConverters[i] = newColumnConverter(child)
		}
	}
	return converter
}

// convert returns src in the table's type, valid until the next call. parent is the enclosing struct, if any.
func (c *columnConverter) convert(src, parent *batch.Vector) (out *batch.Vector, rowErr *rowError) {
	if c.cast != nil {
		if c.calendar == calendarHybrid {
			// Rebasing works in place, and a batch with an invalid row is converted again.
			copied := batch.NewVector(src.Type)
			copied.AppendRange(src, 0, src.Len)
			src = copied
		}
		calendarErr := c.calendar.rebaseToGregorian(src, c.name)
		out, rowErr = c.cast.apply(c.out, src)
		rowErr = pickEarlier(calendarErr, rowErr)
	} else {
		out, rowErr = c.convertChildren(src)
	}
	if !c.to.Required {
		return out, rowErr
	}
	nulls := src.Nulls
	if rowErr == nil {
		nulls = out.Nulls
	}
	for row, null := range nulls {
		if null && (parent == nil || !parent.IsNull(row)) {
			return nil, pickEarlier(rowErr, &rowError{row, &text.ColumnError{Column: c.name, Cause: text.ErrRequired}})
		}
	}
	return out, rowErr
}

func pickEarlier(a, b *rowError) *rowError {
	if a == nil || b != nil && b.row < a.row {
		return b
	}
	return a
}

func (c *columnConverter) convertChildren(src *batch.Vector) (*batch.Vector, *rowError) {
	out := *src
	out.Type, out.Children = c.to.Type, make([]*batch.Vector, len(c.childConverters))
	items := src.Children
	if c.isPairList {
		items = items[0].Children
	}
	var first *rowError
	for i, inner := range c.childConverters {
		var rowErr *rowError
		switch {
		case inner == nil:
			out.Children[i] = c.fillDefault(i, src)
		case batch.GetLayout(c.to.Type) == batch.LayoutStruct:
			out.Children[i], rowErr = inner.convert(src.Children[c.fileColumns[i]], src)
		default:
			if out.Children[i], rowErr = inner.convert(items[i], nil); rowErr != nil {
				rowErr.row = sort.Search(src.Len, func(row int) bool { return int(src.Offsets[row+1]) > rowErr.row })
			}
		}
		first = pickEarlier(first, rowErr)
	}
	if _, isMap := c.to.Type.(*iceberg.MapType); isMap && first == nil {
		for row := range out.Len {
			if err := text.CheckUniqueKeys(out.Children[0], int(out.Offsets[row]), int(out.Offsets[row+1])); err != nil {
				return nil, &rowError{row, &text.ColumnError{Column: c.name, Cause: err}}
			}
		}
	}
	return &out, first
}

// getDefaultedSize returns the memory that defaults for missing fields add to the rows [from, to) of src.
func (c *columnPlan) getDefaultedSize(src *batch.Vector, from, to int) (size int) {
	if c.cast != nil {
		return (to - from) * c.nestedNullSize
	}
	items := src.Children
	if len(src.Offsets) > 0 {
		from, to = int(src.Offsets[from]), int(src.Offsets[to])
	}
	if c.isPairList {
		items = items[0].Children
	}
	for i, child := range c.children {
		if child == nil {
			size += (to - from) * c.defaults[i].Size()
		} else {
			size += child.getDefaultedSize(items[c.fileColumns[i]], from, to)
		}
	}
	return size
}

// fillDefault returns the column for a field that the file's struct lacks. It is null where parent is null.
func (c *columnConverter) fillDefault(field int, parent *batch.Vector) *batch.Vector {
	v := c.out.Children[field]
	v.Reset()
	if len(parent.Nulls) == 0 {
		appendRepeated(v, c.defaults[field], parent.Len)
	}
	for _, null := range parent.Nulls {
		if null {
			v.AppendNull()
		} else {
			v.AppendRange(c.defaults[field], 0, 1)
		}
	}
	return v
}

func newTypeMismatchError(from, to iceberg.Type) error {
	return fmt.Errorf("the file has %s where the table has %s", from.Type(), to.Type())
}
