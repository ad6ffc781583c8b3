package control

import (
	"strings"
	"unicode"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
)

func init() {
	registerRules(
		&syntaxRule{keywords: "set", usage: "set KEY=VALUE (quote a value that has spaces)", parse: parseSet},
		&syntaxRule{keywords: "unset", usage: "unset KEY", parse: parseUnset},
	)
}

func parseSet(p *parser) statement {
	isEnclosed := p.acceptKeywords("tblproperties") || strings.HasPrefix(p.skipSpace(), "(")
	properties := iceberg.Properties{}
	s := p.parseEditList("set", func() (evolve.Edit, string) {
		key, value := p.parseProperty(isEnclosed)
		properties[key] = value
		return evolve.SetProperty{Key: key, Value: value}, key + "=" + evolve.QuoteString(redact.Value(key, value))
	})
	s.summary += describeIgnoredProperties(properties)
	return s
}

func parseUnset(p *parser) statement {
	p.acceptKeywords("tblproperties")
	p.acceptKeywords("if exists")
	return p.parseEditList("unset", func() (evolve.Edit, string) {
		key := p.parseText("a property name", ",)=")
		if commit.IsAttachmentProperty(key) {
			p.fail(errkind.NotPermitted.Errorf("the property %s names a file of the load history: use `reset load history`", truncateText(key, 80)))
		}
		return evolve.UnsetProperty{Key: key}, key
	})
}

// parseProperty parses and validates KEY=VALUE. Within Spark's parentheses, = is optional.
func (p *parser) parseProperty(isEnclosed bool) (key, value string) {
	key = p.parseText("a property name", ",)=")
	if !p.acceptSymbol("=") && !isEnclosed {
		p.failExpecting("=")
	}
	if isEnclosed {
		value = p.parseText("a value", ",)")
	} else {
		value = p.parseBareValue()
	}
	if key == "" {
		p.fail(errkind.Invalid.Errorf("a property's name cannot be empty"))
	}
	if p.err == nil {
		if err := checkProperty(key, value); err != nil {
			p.fail(err)
		}
	}
	return key, value
}

// parseBareValue parses the value in `set KEY=VALUE`. It may be empty, be ; or #, and contain
// commas. Only a comma before a space ends it.
func (p *parser) parseBareValue() string {
	unskipped := p.line[p.pos:]
	switch {
	case strings.HasPrefix(unskipped, "#") || strings.HasPrefix(unskipped, "--"):
		return p.readUntil(func(r rune) bool { return r == ';' || unicode.IsSpace(r) })
	case strings.HasPrefix(unskipped, ";"):
		p.pos++
		return ";"
	case p.isAtEnd():
		return ""
	case p.peekString() || p.skipSpace()[0] == '`':
		return p.parseText("a value", "")
	}
	value := p.parseText("a value", "")
	if lookahead := *p; len(value) > 1 && strings.HasSuffix(value, ",") && !lookahead.isAtStatementEnd() {
		p.pos--
		return value[:len(value)-1]
	}
	return value
}

// PropertyEdits are the `set` and `unset` statements of one line, for a table that does not exist yet.
type PropertyEdits struct {
	edits   []evolve.Edit
	Summary string
}

// ParsePropertyEdits fails unless line is valid, and only sets or unsets properties. Execute handles any other line.
func ParsePropertyEdits(line string) (parsed PropertyEdits, ok bool) {
	statements, err := parseLine(line)
	var summaries []string
	for _, s := range statements {
		if s.table != nil || s.rule.keywords != "set" && s.rule.keywords != "unset" {
			return parsed, false
		}
		parsed.edits, summaries = append(parsed.edits, s.edits...), append(summaries, s.summary)
	}
	parsed.Summary = strings.Join(summaries, "; ")
	return parsed, err == nil && len(statements) > 0
}

// ApplyTo modifies properties, and fails if no table could be created with the result.
func (e PropertyEdits) ApplyTo(properties iceberg.Properties) error {
	for _, edit := range e.edits {
		switch edit := edit.(type) {
		case evolve.SetProperty:
			properties[edit.Key] = edit.Value
		case evolve.UnsetProperty:
			delete(properties, edit.Key)
		default:
			return errkind.Invalid.Errorf("only table properties can be set before the table exists")
		}
	}
	_, _, err := evolve.Define([]iceberg.NestedField{{Name: "column", Type: iceberg.StringType{}}}, nil, properties)
	return err
}
