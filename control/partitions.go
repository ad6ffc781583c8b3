package control

import (
	"math"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/evolve"
)

const termSyntax = "COLUMN, years(C), months(C), days(C), hours(C), bucket(N, C) or truncate(W, C)"

func init() {
	registerRules(
		&syntaxRule{keywords: "add", usage: "add FIELD [as NAME]", parse: parseAddField},
		&syntaxRule{keywords: "drop", usage: "drop FIELD", parse: parseDropField},
		&syntaxRule{keywords: "replace", usage: "replace FIELD with FIELD [as NAME]", parse: parseReplaceField},
	)
}

func parseAddField(p *parser) statement {
	p.acceptKeywords("partition field")
	add := evolve.AddField{Term: p.parseTerm(), Name: p.parseFieldAlias()}
	if !p.isAtStatementEnd() {
		p.usage += ", or add column NAME TYPE"
	}
	return newEditStatement(add, "added partition field "+add.Term.String())
}

func parseDropField(p *parser) statement {
	p.acceptKeywords("partition field")
	term := p.parseTerm()
	return newEditStatement(evolve.DropField{Term: term}, "dropped partition field "+term.String())
}

func parseReplaceField(p *parser) statement {
	p.acceptKeywords("partition field")
	replace := evolve.ReplaceField{Old: p.parseTerm()}
	p.expectKeywords("with")
	replace.New, replace.Name = p.parseTerm(), p.parseFieldAlias()
	return newEditStatement(replace, "replaced partition field "+replace.Old.String()+" with "+replace.New.String())
}

// ParsePartitionFields parses the comma-separated fields of `partitioned by`, without the parentheses.
func ParsePartitionFields(text string) (fields []evolve.AddField, err error) {
	p := &parser{line: text}
	p.parseList(func() { fields = append(fields, evolve.AddField{Term: p.parseTerm(), Name: p.parseFieldAlias()}) })
	if !p.isAtEnd() {
		p.failExpecting("a comma or `as NAME`")
	}
	if p.err != nil {
		return nil, p.err
	}
	return fields, nil
}

func (p *parser) parseFieldAlias() string {
	if !p.acceptKeywords("as") {
		return ""
	}
	return p.parseName("a name for the field")
}

var unaryTransforms = map[string]iceberg.Transform{
	"identity": iceberg.IdentityTransform{},
	"year":     iceberg.YearTransform{}, "years": iceberg.YearTransform{},
	"month": iceberg.MonthTransform{}, "months": iceberg.MonthTransform{},
	"day": iceberg.DayTransform{}, "days": iceberg.DayTransform{}, "date": iceberg.DayTransform{},
	"hour": iceberg.HourTransform{}, "hours": iceberg.HourTransform{}, "date_hour": iceberg.HourTransform{},
}

// parseTerm parses a column or a transform of one.
func (p *parser) parseTerm() evolve.Term {
	term := evolve.Term{Transform: iceberg.IdentityTransform{}}
	lookahead := *p
	function := strings.ToLower(lookahead.readWord())
	if !lookahead.acceptSymbol("(") {
		term.Column = p.parsePath(termSyntax)
		return term
	}
	var argument int
	switch transform, isKnown := unaryTransforms[function]; {
	case isKnown:
		*p = lookahead
		term.Transform, term.Column = transform, p.parsePath("a column name")
	case function == "bucket":
		*p = lookahead
		argument, term.Column = p.parseIntAndColumn("a number of buckets")
		term.Transform = iceberg.BucketTransform{NumBuckets: argument}
	case function == "truncate":
		*p = lookahead
		argument, term.Column = p.parseIntAndColumn("a width")
		term.Transform = iceberg.TruncateTransform{Width: argument}
	default:
		p.failExpecting(termSyntax)
	}
	p.expectSymbol(")")
	return term
}

// parseIntAndColumn accepts the two arguments in either order, as Spark does.
func (p *parser) parseIntAndColumn(description string) (n int, column evolve.Path) {
	lookahead := *p
	if strings.Trim(lookahead.readWord(), "0123456789") == "" && !strings.HasPrefix(p.skipSpace(), "`") {
		n = p.parseInt(description, 1, math.MaxInt32)
		p.expectSymbol(",")
		return n, p.parsePath("a column name")
	}
	column = p.parsePath("a column name")
	if !p.acceptSymbol(",") {
		p.failExpecting("a comma and " + description)
	}
	return p.parseInt(description, 1, math.MaxInt32), column
}
