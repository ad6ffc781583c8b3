// Package predicate evaluates SQL conditions on rows and on the metadata of data files, with Spark's results.
//
// Bind converts an Expression to a tree of AND and OR whose leaves test whether a column is in a set of values. It moves
// each NOT into the leaves and keeps only the rows for which the expression is TRUE, so evaluation has two truth values,
// and every comparison, IN list and LIKE prefix is the same operation.
package predicate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
	"icefs/tableformat/partition"
)

// Predicate is an Expression bound to the field IDs of a schema. It is immutable. The zero Predicate matches all rows.
type Predicate struct {
	root       node
	expression Expression
	options    Options
	// columnsByPath has the columns that expression names, by evolve.Path.String.
	columnsByPath map[string]iceberg.NestedField
}

// Options are the inputs of Bind other than the expression and the schema.
type Options struct {
	// Text is the source text of the expression.
	Text string
	// Properties are the table's. With icefs.timezone, a time that differs between that zone and UTC is refused.
	Properties iceberg.Properties
	// IsEqualityInUTC makes = read such a time in UTC instead.
	IsEqualityInUTC bool
}

// Bind resolves the columns of expression in schema, and converts its literals to their types.
func Bind(expression Expression, schema *iceberg.Schema, options Options) (Predicate, error) {
	return bindPredicate(expression, schema, options, map[string]iceberg.NestedField{})
}

func bindPredicate(expression Expression, schema *iceberg.Schema, options Options, columnsByPath map[string]iceberg.NestedField) (Predicate, error) {
	b, err := newBinder(schema, options, columnsByPath)
	if err != nil {
		return Predicate{}, err
	}
	root, err := b.bindExpression(expression, true)
	if err != nil {
		return Predicate{}, err
	}
	root.forEachLeaf((*leaf).compile)
	return Predicate{root, expression, options, columnsByPath}, nil
}

// Rebind returns the predicate for another schema of the table, in which its columns may be renamed or promoted.
func (p Predicate) Rebind(schema *iceberg.Schema) (Predicate, error) {
	columnsByPath, isPromoted := maps.Clone(p.columnsByPath), false
	for path, column := range p.columnsByPath {
		current, exists := schema.FindFieldByID(column.ID)
		if !exists {
			return Predicate{}, errkind.Conflict.Errorf("column %s of the predicate has been dropped", path)
		}
		columnsByPath[path], isPromoted = current, isPromoted || !current.Type.Equals(column.Type)
	}
	if !isPromoted {
		return p, nil
	}
	return bindPredicate(p.expression, schema, p.options, columnsByPath)
}

// IsAlwaysTrue reports whether the predicate is known to match every row, regardless of its values.
func (p Predicate) IsAlwaysTrue() bool { return p.root.isConstant(true) }

// Fields returns the identity field of each column that Select reads.
func (p Predicate) Fields() []partition.Field {
	var fields []partition.Field
	p.root.forEachLeaf(func(l *leaf) {
		if !slices.ContainsFunc(fields, func(f partition.Field) bool { return f.SourceID == l.column.SourceID }) {
			fields = append(fields, l.column)
		}
	})
	return fields
}

// String returns the source text.
func (p Predicate) String() string { return cmp.Or(p.options.Text, "true") }

// Operator is the operation of an Expression.
type Operator uint8

const (
	And Operator = iota
	Or
	Not
	Equal
	// NullSafeEqual is <=>. With a Null literal, it is IS NULL.
	NullSafeEqual
	// IsTrue is Equal for an operand that must be a boolean.
	IsTrue
	Less
	Greater
	// In tests whether the column Operands[0] equals any other operand. Those are literals.
	In
	// StartsWith tests whether the column Operands[0] has the String literal Operands[1] as a prefix.
	StartsWith
	// EqualText is Equal for a column that must be a string: LIKE without a wildcard.
	EqualText
)

// Expression is an unbound condition. And, Or and Not have Children, and the other operators have Operands.
type Expression struct {
	Operator Operator
	Children []Expression
	Operands []Operand
}

// Operand is a column or a literal.
type Operand struct {
	Kind   OperandKind
	Column evolve.Path
	// Text is the value of a literal: the digits of a number, the content of a string or the bytes of a Binary.
	Text string
}

// OperandKind is Column, or the SQL type of a literal.
type OperandKind uint8

const (
	Column OperandKind = iota
	Null
	Boolean
	// ExactNumber is an integer or a decimal.
	ExactNumber
	Float
	Double
	String
	Binary
	Date
	Timestamp
)
