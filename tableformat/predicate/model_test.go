package predicate

import (
	"cmp"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/evolve"
	"icefs/tableformat/format/text"
)

// truthValue orders SQL's truth values so that AND is the minimum, OR the maximum and NOT the negation.
type truthValue int

const (
	sqlFalse truthValue = iota - 1
	sqlNull
	sqlTrue
)

// modelExpression is an Expression with its naive evaluation on one row.
type modelExpression struct {
	Expression
	evaluate func(row int) truthValue
}

// modelLiteral is a literal with the order of a column's value relative to it. compare is nil for NULL.
type modelLiteral struct {
	Operand
	compare func(batch.Value) int
}

// modelColumn is a primitive column, with values from which literals are derived.
type modelColumn struct {
	path    evolve.Path
	vector  *batch.Vector
	samples []batch.Value
}

func generateExpression(g *batchtest.Generator, columns []modelColumn, depth int) modelExpression {
	if depth == 0 {
		return generateComparison(g, batchtest.Pick(g, columns...))
	}
	e := Expression{Operator: batchtest.Pick(g, And, Or, Not)}
	var children []modelExpression
	for len(children) == 0 || e.Operator != Not && g.IntN(len(children)+1) < 2 {
		child := generateExpression(g, columns, g.IntN(depth))
		children, e.Children = append(children, child), append(e.Children, child.Expression)
	}
	return modelExpression{e, func(row int) truthValue {
		result := children[0].evaluate(row)
		for _, child := range children[1:] {
			if e.Operator == And {
				result = min(result, child.evaluate(row))
			} else {
				result = max(result, child.evaluate(row))
			}
		}
		if e.Operator == Not {
			return -result
		}
		return result
	}}
}

func generateComparison(g *batchtest.Generator, column modelColumn) modelExpression {
	t, operator := column.vector.Type, batchtest.Pick(g, Equal, NullSafeEqual, Less, Greater, In)
	isDouble := g.IntN(4) == 0
	literals := []modelLiteral{generateLiteral(g, column, isDouble)}
	for operator == In && g.IntN(4) > 0 {
		literals = append(literals, generateLiteral(g, column, isDouble))
	}
	if t.Equals(iceberg.StringType{}) && literals[0].compare != nil && g.IntN(4) == 0 {
		runes := []rune(literals[0].Text)
		operator, literals = StartsWith, literals[:1]
		literals[0].Text = string(runes[:g.IntN(len(runes)+1)])
	}
	e := Expression{Operator: operator, Operands: []Operand{{Kind: Column, Column: column.path}}}
	for _, literal := range literals {
		e.Operands = append(e.Operands, literal.Operand)
	}
	expectedOrder := map[Operator]int{Less: -1, Greater: 1}[operator]
	if operator != In && operator != StartsWith && g.IntN(3) == 0 {
		e.Operands[0], e.Operands[1], expectedOrder = e.Operands[1], e.Operands[0], -expectedOrder
	}
	return modelExpression{e, func(row int) truthValue {
		value, result := column.vector.Value(row), sqlFalse
		for _, literal := range literals {
			switch {
			case operator == NullSafeEqual && (value.IsNull() || literal.compare == nil):
				if value.IsNull() && literal.compare == nil {
					return sqlTrue
				}
			case value.IsNull() || literal.compare == nil:
				result = sqlNull
			case operator == StartsWith && strings.HasPrefix(value.Bytes(), literal.Text),
				operator != StartsWith && literal.compare(value) == expectedOrder:
				return sqlTrue
			}
		}
		return result
	}}
}

func generateLiteral(g *batchtest.Generator, column modelColumn, isDouble bool) modelLiteral {
	t, value := column.vector.Type, batchtest.Pick(g, column.samples...)
	if g.IntN(12) == 0 {
		return modelLiteral{Operand: Operand{Kind: Null}}
	}
	compare := func(v batch.Value) int { return batch.Compare(v, value) }
	switch t.(type) {
	case iceberg.BinaryType, iceberg.FixedType:
		return modelLiteral{Operand{Kind: Binary, Text: value.Bytes()}, compare}
	case iceberg.Float32Type, iceberg.Float64Type:
		return newDoubleLiteral(value.Float(), batch.Value.Float)
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.DecimalType:
		toRat := func(v batch.Value) *big.Rat {
			n, _ := new(big.Rat).SetString(text.Format(t, v))
			return n
		}
		offset, _ := new(big.Rat).SetString(batchtest.Pick(g, "0", "0", "0", "0", "1", "-1", "0.5", "-1e-11", "1e19", "-1e19", "1e45", "-1e45"))
		n := offset.Add(offset, toRat(value))
		if isDouble {
			rounded, _ := n.Float64()
			return newDoubleLiteral(rounded, func(v batch.Value) float64 {
				f, _ := toRat(v).Float64()
				return f
			})
		}
		digitCount, _ := n.FloatPrec()
		return modelLiteral{Operand{Kind: ExactNumber, Text: n.FloatString(digitCount)}, func(v batch.Value) int { return toRat(v).Cmp(n) }}
	}
	return modelLiteral{Operand{Kind: String, Text: text.Format(t, value)}, compare}
}

func newDoubleLiteral(literal float64, toDouble func(batch.Value) float64) modelLiteral {
	return modelLiteral{Operand{Kind: Double, Text: strconv.FormatFloat(literal, 'g', -1, 64)}, func(v batch.Value) int {
		if f := toDouble(v); !math.IsNaN(f) && !math.IsNaN(literal) {
			return cmp.Compare(f, literal)
		}
		return -cmp.Compare(toDouble(v), literal) // cmp.Compare puts NaN first.
	}}
}
