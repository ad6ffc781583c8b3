package control

import (
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
)

// scopeKind is the kind of directory in which a statement is valid.
type scopeKind int

const (
	tableScope scopeKind = iota
	namespaceScope
	anyScope
)

// syntaxRule parses the statements that start with its keywords.
type syntaxRule struct {
	keywords     string
	scope        scopeKind
	usage        string // listed by .ctl, and shown with a syntax error
	isSparkAlias bool   // not listed by .ctl
	// matches, if set, distinguishes the keywords from an identical name. Its parser is positioned after the keywords.
	matches func(parser) bool
	parse   func(*parser) statement
}

// statement has either edits and their summary, or run. The message of run is ignored if it returns an error.
type statement struct {
	rule    *syntaxRule
	table   evolve.Path // nil unless the statement names a table
	edits   []evolve.Edit
	summary string
	run     func(context.Context, Scope) (message string, err error)
}

var syntaxRules []*syntaxRule

func registerRules(rules ...*syntaxRule) { syntaxRules = append(syntaxRules, rules...) }

func parseLine(line string) ([]statement, error) {
	if len(line) > MaxStatementBytes {
		return nil, errkind.TooLarge.Errorf("the line has %d bytes; a statement can be at most 1 MiB long", len(line))
	}
	if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
		return nil, errkind.Invalid.Errorf("a statement must be UTF-8 text; data files go in the table's directory, not in .ctl")
	}
	p := &parser{line: strings.TrimPrefix(line, "\ufeff")}
	var statements []statement
	for {
		for p.acceptSymbol(";") {
		}
		if p.isAtEnd() {
			break
		}
		s := p.parseStatement()
		if !p.isAtStatementEnd() {
			p.failExpecting("the end of the statement")
		}
		statements = append(statements, s)
	}
	if p.err != nil {
		return nil, p.err
	}
	if i := slices.IndexFunc(statements, func(s statement) bool { return s.run != nil }); i >= 0 && len(statements) > 1 {
		return nil, errkind.Invalid.Errorf("`%s` needs a line of its own: only statements that change the definition of the table can be joined by ;",
			statements[i].rule.keywords)
	}
	return statements, nil
}

// parseStatement uses the rule with the longest matching keywords.
func (p *parser) parseStatement() statement {
	var bestRule *syntaxRule
	var afterBest parser
	for _, rule := range syntaxRules {
		lookahead := *p
		isMatch := lookahead.acceptKeywords(rule.keywords) && (rule.matches == nil || rule.matches(lookahead))
		if isMatch && (bestRule == nil || lookahead.pos > afterBest.pos) {
			bestRule, afterBest = rule, lookahead
		}
	}
	if bestRule == nil {
		p.failExpectingKeyword()
		return statement{}
	}
	*p = afterBest
	p.usage = bestRule.usage
	s := bestRule.parse(p)
	if s.rule == nil {
		s.rule = bestRule
	}
	return s
}

// failExpectingKeyword lists the keywords that are valid at this position.
func (p *parser) failExpectingKeyword() {
	var firstWords, nextWords []string
	p.usage = ""
	for _, rule := range syntaxRules {
		word, rest, _ := strings.Cut(rule.keywords, " ")
		firstWords = append(firstWords, word)
		if p.peekKeywords(word) {
			nextWords = append(nextWords, rest)
		}
	}
	if len(nextWords) > 0 {
		p.readWord()
		p.failExpecting(joinWithOr(nextWords))
		return
	}
	slices.Sort(firstWords)
	p.failExpecting("a statement that starts with " + joinWithOr(slices.Compact(firstWords)))
}

func joinWithOr(words []string) string {
	if len(words) == 1 {
		return words[0]
	}
	return strings.Join(words[:len(words)-1], ", ") + " or " + words[len(words)-1]
}

func newEditStatement(e evolve.Edit, summary string) statement {
	return statement{edits: []evolve.Edit{e}, summary: summary}
}

// parseEditList parses comma-separated edits, optionally in parentheses, as one statement.
func (p *parser) parseEditList(verb string, parseItem func() (e evolve.Edit, subject string)) statement {
	var s statement
	var subjects []string
	p.parseOptionallyEnclosedList(func() {
		e, subject := parseItem()
		s.edits, subjects = append(s.edits, e), append(subjects, subject)
	})
	s.summary = verb + " " + truncateText(strings.Join(subjects, ", "), 200)
	return s
}

func (p *parser) parseOptionallyEnclosedList(parseItem func()) {
	isEnclosed := p.acceptSymbol("(")
	if p.parseList(parseItem); isEnclosed {
		p.expectListEnd(")")
	}
}
