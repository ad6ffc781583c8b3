package control

import (
	"encoding/hex"
	"regexp"
	"strings"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/predicate"
)

var (
	trueLiteral = predicate.Operand{Kind: predicate.Boolean, Text: "true"}
	// numberPattern captures the digits, the exponent and the type suffix. Its last group is text that makes the number invalid.
	numberPattern = regexp.MustCompile(`^([+-]?(?:\d+\.?\d*|\.\d+))([eE][+-]?\d+)?((?i:bd|[lsyfd])?)([\pL\pN_.:/]|-\d)?`)

	literalKindsByType = map[string]predicate.OperandKind{
		"date": predicate.Date, "timestamp": predicate.Timestamp, "timestamp_ltz": predicate.Timestamp, "timestamp_ntz": predicate.Timestamp,
		"time": predicate.String, "float": predicate.Float, "real": predicate.Float, "double": predicate.Double,
	}
)

// parseOperand parses a column or a literal.
func (p *parser) parseOperand() predicate.Operand {
	if p.peekString() {
		return predicate.Operand{Kind: predicate.String, Text: p.parseString("a value")}
	}
	if p.peekNumber() {
		return p.parseNumber()
	}
	start := *p
	word := strings.ToLower(p.readWord())
	kind, isType := literalKindsByType[word]
	switch {
	case word == "null":
		return predicate.Operand{Kind: predicate.Null}
	case word == "true" || word == "false":
		return predicate.Operand{Kind: predicate.Boolean, Text: word}
	case word == "x" && p.peekString():
		digits := p.parseString("hexadecimal digits")
		value, err := hex.DecodeString(strings.Repeat("0", len(digits)%2) + digits)
		if err != nil {
			*p = start
			p.failExpecting("hexadecimal digits in X'…'")
		}
		return predicate.Operand{Kind: predicate.Binary, Text: string(value)}
	case isType && p.peekString():
		return predicate.Operand{Kind: kind, Text: p.parseString("a value")}
	case word != "" && p.acceptSymbol("("):
		return p.parseCast(word)
	}
	*p = start
	return predicate.Operand{Kind: predicate.Column, Column: p.parsePath("a column name or a value")}
}

func (p *parser) peekNumber() bool {
	rest := p.skipSpace()
	return rest != "" && strings.IndexByte("+-.0123456789", rest[0]) >= 0
}

func (p *parser) parseNumber() predicate.Operand {
	rest := p.skipSpace()
	// A long IN list is mostly plain integers, for which the pattern is slow.
	if after := strings.TrimLeft(rest, "0123456789"); len(after) < len(rest) && after != "" && strings.IndexByte(" ,)", after[0]) >= 0 {
		p.pos += len(rest) - len(after)
		return predicate.Operand{Kind: predicate.ExactNumber, Text: rest[:len(rest)-len(after)]}
	}
	if end := strings.IndexAny(rest, " ,)"); end >= 0 {
		rest = rest[:end] // The matcher clears memory in proportion to the length of its input.
	}
	groups := numberPattern.FindStringSubmatch(rest)
	if groups == nil || groups[4] != "" {
		p.failExpecting("a number; put a date or a string in single quotes, and a column's name that starts with a digit in backquotes")
		return predicate.Operand{}
	}
	p.pos += len(groups[0])
	number := predicate.Operand{Kind: predicate.ExactNumber, Text: groups[1] + groups[2]}
	switch suffix := strings.ToLower(groups[3]); {
	case suffix == "f":
		number.Kind = predicate.Float
	case suffix == "d", suffix == "" && groups[2] != "":
		number.Kind = predicate.Double
	}
	return number
}

// parseCast parses what follows the parenthesis in CAST(VALUE AS TYPE) or TYPE(VALUE).
func (p *parser) parseCast(function string) predicate.Operand {
	typeName := function
	var value predicate.Operand
	if _, isType := literalKindsByType[function]; isType || function == "cast" {
		if p.peekString() {
			value = predicate.Operand{Kind: predicate.String, Text: p.parseString("a value")}
		} else if p.peekNumber() {
			value = p.parseNumber()
		}
		if function == "cast" && p.acceptKeywords("as") {
			typeName = strings.ToLower(p.readWord())
		}
	}
	kind, isType := literalKindsByType[typeName]
	isNumberCast := value.Kind == predicate.ExactNumber && (kind == predicate.Float || kind == predicate.Double)
	if !isType || value.Kind != predicate.String && !isNumberCast {
		p.fail(errkind.Invalid.Errorf("%s(…) is not supported: a predicate compares columns with values, and can cast only a value "+
			"to float, double, date or timestamp", truncateText(function, 30)))
	}
	p.expectSymbol(")")
	return predicate.Operand{Kind: kind, Text: value.Text}
}
