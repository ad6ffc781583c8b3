package control

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/predicate"
)

// maxPredicateDepth limits the nesting of parentheses and NOT, and so the recursion over a predicate.
const maxPredicateDepth = 1000

// predicateBinder binds a parsed predicate to the current schema of a table.
type predicateBinder = func(table.Metadata) (predicate.Predicate, error)

// ParsePredicate parses text, the condition of a WHERE clause, and binds it to the current schema of m.
func ParsePredicate(text string, m table.Metadata) (predicate.Predicate, error) {
	expression, err := ParseExpression(text)
	if err != nil {
		return predicate.Predicate{}, err
	}
	return predicate.Bind(expression, m.CurrentSchema(), predicate.Options{Text: strings.TrimSpace(text), Properties: m.Properties()})
}

// ParseExpression parses text, the condition of a WHERE clause.
func ParseExpression(text string) (predicate.Expression, error) {
	if len(text) > MaxStatementBytes {
		return predicate.Expression{}, errkind.TooLarge.Errorf("the predicate has %d bytes; it can be at most 1 MiB long", len(text))
	}
	p := &parser{line: text}
	expression := p.parseDisjunction(0)
	if !p.isAtEnd() {
		p.failExpecting("`and`, `or` or the end of the predicate")
	}
	return expression, p.err
}

// parsePredicate parses the condition of a WHERE clause.
func (p *parser) parsePredicate() predicateBinder {
	return p.parsePredicateWithOptions(predicate.Options{})
}

// parseSparkPredicate is parsePredicate for a statement in Spark's syntax, where = always reads a time without a zone in UTC.
func (p *parser) parseSparkPredicate() predicateBinder {
	return p.parsePredicateWithOptions(predicate.Options{IsEqualityInUTC: true})
}

func (p *parser) parsePredicateWithOptions(options predicate.Options) predicateBinder {
	start := p.pos
	expression := p.parseDisjunction(0)
	options.Text = strings.TrimSpace(p.line[start:p.pos])
	return func(m table.Metadata) (predicate.Predicate, error) {
		options := options
		options.Properties = m.Properties()
		return predicate.Bind(expression, m.CurrentSchema(), options)
	}
}

func (p *parser) parseDisjunction(depth int) predicate.Expression {
	return p.parseChain(predicate.Or, "or", func() predicate.Expression {
		return p.parseChain(predicate.And, "and", func() predicate.Expression { return p.parseNegation(depth) })
	})
}

// parseChain parses terms that are separated by keyword.
func (p *parser) parseChain(operator predicate.Operator, keyword string, parseTerm func() predicate.Expression) predicate.Expression {
	first := parseTerm()
	if !p.peekKeywords(keyword) {
		return first
	}
	terms := []predicate.Expression{first}
	for p.acceptKeywords(keyword) {
		terms = append(terms, parseTerm())
	}
	return predicate.Expression{Operator: operator, Children: terms}
}

func (p *parser) parseNegation(depth int) predicate.Expression {
	switch {
	case depth > maxPredicateDepth:
		p.fail(errkind.Invalid.Errorf("the predicate has more than %d levels of parentheses and NOT", maxPredicateDepth))
		return predicate.Expression{}
	case p.acceptKeywords("not"):
		return negateIf(true, p.parseNegation(depth+1))
	case p.acceptSymbol("("):
		expression := p.parseDisjunction(depth + 1)
		if !p.acceptSymbol(")") {
			p.failExpecting("`and`, `or` or )")
		}
		return expression
	}
	return p.parseComparison()
}

func negateIf(isNegated bool, e predicate.Expression) predicate.Expression {
	if isNegated {
		return predicate.Expression{Operator: predicate.Not, Children: []predicate.Expression{e}}
	}
	return e
}

func newComparison(operator predicate.Operator, operands ...predicate.Operand) predicate.Expression {
	return predicate.Expression{Operator: operator, Operands: operands}
}

// comparisonSymbols has each symbol before its prefixes.
var comparisonSymbols = []struct {
	symbol    string
	operator  predicate.Operator
	isNegated bool
}{
	{"<=>", predicate.NullSafeEqual, false},
	{"<>", predicate.Equal, true},
	{"!=", predicate.Equal, true},
	{"<=", predicate.Greater, true},
	{">=", predicate.Less, true},
	{"==", predicate.Equal, false},
	{"=", predicate.Equal, false},
	{"<", predicate.Less, false},
	{">", predicate.Greater, false},
}

func (p *parser) parseComparison() predicate.Expression {
	left := p.parseOperand()
	for _, c := range comparisonSymbols {
		if p.acceptSymbol(c.symbol) {
			return negateIf(c.isNegated, newComparison(c.operator, left, p.parseOperand()))
		}
	}
	if p.acceptKeywords("is") {
		return p.parseIsTest(left)
	}
	switch isNegated := p.acceptKeywords("not"); {
	case p.acceptKeywords("in"):
		return negateIf(isNegated, p.parseInList(left))
	case p.acceptKeywords("like"):
		return negateIf(isNegated, p.parseLikePattern(left))
	case p.acceptKeywords("between"):
		isBelow := newComparison(predicate.Less, left, p.parseOperand())
		p.expectKeywords("and")
		isAbove := newComparison(predicate.Greater, left, p.parseOperand())
		return negateIf(!isNegated, predicate.Expression{Operator: predicate.Or, Children: []predicate.Expression{isBelow, isAbove}})
	case isNegated:
		p.failExpecting("`in`, `between` or `like`")
	case left.Kind > predicate.Boolean || !p.isAtStatementEnd() && p.skipSpace()[0] != ')' && !p.peekKeywords("and") && !p.peekKeywords("or"):
		p.failExpecting("=, !=, <, <=, >, >=, <=>, `in`, `between`, `like` or `is`")
	}
	return newComparison(predicate.IsTrue, left, trueLiteral)
}

// parseIsTest parses what follows IS.
func (p *parser) parseIsTest(left predicate.Operand) predicate.Expression {
	isNegated := p.acceptKeywords("not")
	if p.acceptKeywords("distinct from") {
		isNegated = !isNegated
	} else if !slices.ContainsFunc([]string{"null", "true", "false"}, p.peekKeywords) {
		p.failExpecting("`null`, `true`, `false` or `distinct from`")
	}
	return negateIf(isNegated, newComparison(predicate.NullSafeEqual, left, p.parseOperand()))
}

func (p *parser) parseInList(left predicate.Operand) predicate.Expression {
	operands := []predicate.Operand{left}
	p.parseEnclosedList(func() { operands = append(operands, p.parseOperand()) })
	if left.Kind == predicate.Column && !slices.ContainsFunc(operands[1:], func(o predicate.Operand) bool { return o.Kind == predicate.Column }) {
		return newComparison(predicate.In, operands...)
	}
	alternatives := predicate.Expression{Operator: predicate.Or}
	for _, right := range operands[1:] {
		alternatives.Children = append(alternatives.Children, newComparison(predicate.Equal, left, right))
	}
	return alternatives
}

// parseLikePattern parses what follows LIKE.
func (p *parser) parseLikePattern(left predicate.Operand) predicate.Expression {
	if p.acceptKeywords("null") {
		return newComparison(predicate.Equal, left, predicate.Operand{Kind: predicate.Null})
	}
	pattern, escape := p.parseString("a pattern"), []rune{'\\'}
	if p.acceptKeywords("escape") {
		if escape = []rune(p.parseString("an escape character")); len(escape) != 1 {
			p.fail(errkind.Invalid.Errorf("the ESCAPE of LIKE must be one character"))
			return predicate.Expression{}
		}
	}
	var prefix strings.Builder
	operator, isEscaped, isValid := predicate.EqualText, false, true
	for _, r := range pattern {
		switch {
		case !isEscaped && r == escape[0]:
			isEscaped = true
		case !isEscaped && r == '%':
			operator = predicate.StartsWith
		case !isEscaped && r == '_' || operator == predicate.StartsWith:
			p.fail(errkind.Invalid.Errorf("the LIKE pattern %q is not supported: the only wildcard is %% at the end; "+
				"write %c_ and %[2]c%% for those characters", truncateText(pattern, 80), escape[0]))
			return predicate.Expression{}
		default:
			isValid, isEscaped = isValid && (!isEscaped || r == '%' || r == '_' || r == escape[0]), false
			prefix.WriteRune(r)
		}
	}
	if isEscaped || !isValid {
		p.fail(errkind.Invalid.Errorf("the LIKE pattern %q is invalid: the escape character %c must precede %%, _ or itself",
			truncateText(pattern, 80), escape[0]))
	}
	return newComparison(operator, left, predicate.Operand{Kind: predicate.String, Text: prefix.String()})
}
