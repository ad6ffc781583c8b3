package control

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/evolve"
)

// parser is a position in a line. It has no lexer, because tokens depend on the statement: loc=a/b is one
// token in a path and five elsewhere. Lookahead uses a copy. The first error is sticky and moves the
// position to the end of the line, so callers need not check for errors.
//
// An accept method consumes its token if it is next, an expect method fails otherwise, and a peek method
// consumes nothing. The parameter description names the expected token in an error message.
type parser struct {
	line  string
	pos   int
	usage string
	err   error
}

// skipSpace skips white space and comments, and returns the rest of the line.
func (p *parser) skipSpace() string {
	rest := strings.TrimLeftFunc(p.line[p.pos:], unicode.IsSpace)
	for strings.HasPrefix(rest, "#") || strings.HasPrefix(rest, "--") {
		_, rest, _ = strings.Cut(rest, "\n")
		rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
	}
	p.pos = len(p.line) - len(rest)
	return rest
}

func (p *parser) isAtEnd() bool { return p.skipSpace() == "" }

func (p *parser) isAtStatementEnd() bool { return p.isAtEnd() || p.skipSpace()[0] == ';' }

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
	p.pos = len(p.line)
}

func (p *parser) failExpecting(description string) {
	if p.err != nil {
		return
	}
	message := "expected " + description
	switch rest := p.skipSpace(); {
	case rest == "":
		message += " at the end of the line"
	case redact.IsSecretKey(p.line) || redact.URIs(p.line) != p.line:
		message += fmt.Sprintf(" at character %d", utf8.RuneCountInString(p.line[:p.pos])+1)
	default:
		message += fmt.Sprintf(", found %q", truncateText(strings.TrimSpace(rest), 30))
	}
	if p.usage != "" {
		message += "; usage: " + p.usage
	}
	p.fail(errkind.Invalid.Errorf("%s", message))
}

func (p *parser) acceptSymbol(s string) bool {
	found := strings.HasPrefix(p.skipSpace(), s)
	if found {
		p.pos += len(s)
	}
	return found
}

func (p *parser) expectSymbol(s string) {
	if !p.acceptSymbol(s) {
		p.failExpecting(s)
	}
}

// readUntil consumes the text before the first rune for which isEnd is true.
func (p *parser) readUntil(isEnd func(rune) bool) string {
	text := p.line[p.pos:]
	if end := strings.IndexFunc(text, isEnd); end >= 0 {
		text = text[:end]
	}
	p.pos += len(text)
	return text
}

// readWord consumes zero or more letters, digits and underscores.
func (p *parser) readWord() string {
	p.skipSpace()
	return p.readUntil(func(r rune) bool { return r != '_' && !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) })
}

// acceptKeywords consumes all of the space-separated words, or none.
func (p *parser) acceptKeywords(words string) bool {
	lookahead := *p
	for word := range strings.FieldsSeq(words) {
		text := lookahead.readWord()
		if strings.Contains(word, "-") && lookahead.acceptSymbol("-") {
			text += "-" + lookahead.readWord()
		}
		if !strings.EqualFold(text, word) {
			return false
		}
	}
	*p = lookahead
	return true
}

func (p *parser) peekKeywords(words string) bool {
	lookahead := *p
	return lookahead.acceptKeywords(words)
}

func (p *parser) expectKeywords(words string) {
	if !p.acceptKeywords(words) {
		p.failExpecting("`" + words + "`")
	}
}

// parseName parses a word or a name in backquotes.
func (p *parser) parseName(description string) string {
	if !p.acceptSymbol("`") {
		word := p.readWord()
		if word == "" {
			p.failExpecting(description)
		}
		return word
	}
	var name strings.Builder
	for {
		name.WriteString(p.readUntil(func(r rune) bool { return r == '`' }))
		if !strings.HasPrefix(p.line[p.pos:], "``") {
			break
		}
		name.WriteByte('`')
		p.pos += 2
	}
	if !p.acceptSymbol("`") {
		p.failExpecting("a closing backquote")
	} else if name.Len() == 0 {
		p.fail(errkind.Invalid.Errorf("%s cannot be empty", description))
	}
	return name.String()
}

// parsePath parses names separated by dots. The result is never empty.
func (p *parser) parsePath(description string) evolve.Path {
	path := evolve.Path{p.parseName(description)}
	for p.acceptSymbol(".") {
		path = append(path, p.parseName(description))
	}
	return path
}

func (p *parser) parseInt(description string, minValue, maxValue int) int {
	lookahead := *p
	n, err := strconv.Atoi(lookahead.readWord())
	if err != nil || n < minValue || n > maxValue {
		p.failExpecting(fmt.Sprintf("%s from %d to %d", description, minValue, maxValue))
		return minValue
	}
	*p = lookahead
	return n
}

// parseList calls parseItem once, and again after each comma.
func (p *parser) parseList(parseItem func()) {
	for parseItem(); p.acceptSymbol(","); {
		parseItem()
	}
}

func (p *parser) parseEnclosedList(parseItem func()) {
	p.expectSymbol("(")
	p.parseList(parseItem)
	p.expectListEnd(")")
}

func (p *parser) expectListEnd(bracket string) {
	if !p.acceptSymbol(bracket) {
		p.failExpecting("a comma or " + bracket)
	}
}

func truncateText(text string, maxRunes int) string {
	if truncated := fmt.Sprintf("%.*s", maxRunes, text); len(truncated) < len(text) {
		return truncated + "…"
	}
	return text
}
