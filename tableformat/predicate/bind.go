package predicate

import (
	"cmp"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/evolve"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
)

// binder converts expressions to nodes. Its methods return the node that matches the rows for which the expression has
// the value truth. So a row for which it is NULL matches neither node.
type binder struct {
	schema          *iceberg.Schema
	columnsByPath   map[string]iceberg.NestedField
	zoneSettings    text.Settings
	isEqualityInUTC bool
}

func newBinder(schema *iceberg.Schema, options Options, columnsByPath map[string]iceberg.NestedField) (*binder, error) {
	settings, err := text.ParseSettings(iceberg.Properties{text.PropertyTimezone: cmp.Or(options.Properties[text.PropertyTimezone], "UTC")})
	return &binder{schema, columnsByPath, settings, options.IsEqualityInUTC}, err
}

func (b *binder) bindExpression(e Expression, truth bool) (node, error) {
	switch e.Operator {
	case Not:
		return b.bindExpression(e.Children[0], !truth)
	case And, Or:
		children := make([]node, len(e.Children))
		for i, child := range e.Children {
			var err error
			if children[i], err = b.bindExpression(child, truth); err != nil {
				return node{}, err
			}
		}
		return combineNodes((e.Operator == Or) == truth, children), nil
	}
	left, right := e.Operands[0], e.Operands[1]
	switch {
	case left.Kind == Column && right.Kind == Column:
		return node{}, errkind.Invalid.Errorf("cannot compare column %s with column %s: one side must be a value; put a string in single quotes",
			left.Column, right.Column)
	case left.Kind == Column:
		return b.bindComparison(e.Operator, left.Column, e.Operands[1:], truth)
	case right.Kind == Column:
		return b.bindComparison(swapSides(e.Operator), right.Column, e.Operands[:1], truth)
	}
	return bindConstants(e.Operator, left, right, truth)
}

func swapSides(operator Operator) Operator {
	switch operator {
	case Less:
		return Greater
	case Greater:
		return Less
	}
	return operator
}

// bindConstants evaluates a comparison such as 1 = 1. It refuses strings: "a" <> 'b' is a misquoted column that would match all rows.
func bindConstants(operator Operator, left, right Operand, truth bool) (node, error) {
	var order int
	switch {
	case left.Kind > Double || right.Kind > Double || min(left.Kind, right.Kind) == Boolean && left.Kind != right.Kind:
		return node{}, errkind.Invalid.Errorf("the comparison of %s with %s has no column; write a column's name without quotes, or in backquotes",
			describeLiteral(left), describeLiteral(right))
	case left.Kind == Null || right.Kind == Null:
		return newConstant(operator == NullSafeEqual && (left.Kind == right.Kind) == truth), nil
	case left.Kind == Boolean:
		order = cmp.Compare(left.Text, right.Text)
	default:
		var err error
		if order, err = compareNumbers(left, right); err != nil {
			return node{}, errkind.Invalid.Errorf("%w", err)
		}
	}
	return newConstant((order == map[Operator]int{Less: -1, Greater: 1}[operator]) == truth), nil
}

// findColumn returns the identity field of the column at path.
func (b *binder) findColumn(path evolve.Path) (partition.Field, error) {
	name := path.String()
	column, isKnown := b.columnsByPath[name]
	if !isKnown {
		var err error
		if column, err = evolve.FindColumn(b.schema, path); err != nil {
			return partition.Field{}, err
		}
		if batch.New(b.schema).FindLeaf(b.schema, column.ID) == nil {
			return partition.Field{}, errkind.Invalid.Errorf("cannot compare %s, which is inside a list or map", name)
		}
		b.columnsByPath[name] = column
	}
	return partition.Field{Name: column.Name, SourceID: column.ID, Source: column.Type, Transform: iceberg.IdentityTransform{}}, nil
}

// bindComparison binds the comparison of a column with one literal, or with the list of an In.
func (b *binder) bindComparison(operator Operator, path evolve.Path, literals []Operand, truth bool) (node, error) {
	column, err := b.findColumn(path)
	if err != nil {
		return node{}, err
	}
	if operator == IsTrue && !column.Source.Equals(iceberg.PrimitiveTypes.Bool) {
		return node{}, errkind.Invalid.Errorf("column %s is not a condition, because its type is %s; compare it with a value",
			path, evolve.FormatType(column.Source))
	}
	valueType, isDouble := getComparisonType(column.Source, literals), slices.ContainsFunc(literals, isApproximate)
	ranges := make([]equalRange, 0, len(literals))
	for _, literal := range literals {
		if literal.Kind == Null {
			continue
		}
		if isDouble && literal.Kind == ExactNumber {
			literal.Kind = Double
		}
		equal, err := b.convertOperand(operator, valueType, literal, operator == Equal && truth && b.isEqualityInUTC)
		if err != nil {
			return node{}, errkind.Invalid.Errorf("cannot compare column %s, whose type is %s, with %s: %w",
				path, evolve.FormatType(column.Source), describeLiteral(literal), err)
		}
		ranges = append(ranges, equal)
	}
	hasNullLiteral := len(ranges) < len(literals)
	values := selectValues(operator, ranges)
	switch {
	case operator == NullSafeEqual:
		if values.hasNull = hasNullLiteral == truth; !truth {
			values = values.invertValues()
		}
	case !truth && hasNullLiteral:
		values = valueSet{}
	case !truth:
		values = values.invertValues()
	}
	return newLeaf(column, valueType, values), nil
}

// convertOperand is convertLiteral, except that a LIKE pattern gives the strings that match it.
func (b *binder) convertOperand(operator Operator, t iceberg.Type, literal Operand, isUTC bool) (equalRange, error) {
	switch {
	case (operator == StartsWith || operator == EqualText) && !t.Equals(iceberg.PrimitiveTypes.String):
		return equalRange{}, errLikeType
	case operator == StartsWith:
		return equalRange{start: batch.Bytes(literal.Text), end: getPrefixEnd(literal.Text)}, nil
	}
	return b.convertLiteral(t, literal, isUTC)
}

// selectValues returns the values for which a comparison is true. ranges has an element for each literal that is not null.
func selectValues(operator Operator, ranges []equalRange) valueSet {
	switch {
	case len(ranges) == 0 || operator != Less && operator != Greater:
		return newSetOfRanges(ranges)
	case ranges[0].isBelowAll:
		return valueSet{hasMinimum: operator == Greater}
	case operator == Less:
		return newSetFrom(ranges[0].start).invertValues()
	}
	return newSetFrom(ranges[0].end)
}
