package control

import (
	"strconv"
	"strings"
	"unicode"
)

var shortEscapes = map[byte]rune{'\\': '\\', '\'': '\'', '"': '"', 'n': '\n', 'r': '\r', 't': '\t'}

func (p *parser) peekString() bool {
	rest := p.skipSpace()
	return rest != "" && (rest[0] == '\'' || rest[0] == '"')
}

// parseString parses a string in single or double quotes.
func (p *parser) parseString(description string) string {
	if !p.peekString() {
		p.failExpecting(description + " in quotes")
		return ""
	}
	quote := p.line[p.pos : p.pos+1]
	p.pos++
	var text strings.Builder
	for {
		text.WriteString(p.readUntil(func(r rune) bool { return r == '\\' || r == rune(quote[0]) }))
		switch rest := p.line[p.pos:]; {
		case rest == "":
			p.failExpecting("a closing " + quote)
			return ""
		case rest[0] == '\\':
			r, size := decodeEscape(rest)
			text.WriteRune(r)
			p.pos += size
		case strings.HasPrefix(rest, quote+quote):
			text.WriteString(quote)
			p.pos += 2
		default:
			p.pos++
			return text.String()
		}
	}
}

// decodeEscape decodes the escape sequence at the start of text. Any other backslash is literal, so '\N' is Hive's null marker.
func decodeEscape(text string) (r rune, size int) {
	if len(text) < 2 {
		return '\\', 1
	}
	if r, ok := shortEscapes[text[1]]; ok {
		return r, 2
	}
	if strings.ContainsRune("ux0123", rune(text[1])) {
		if r, _, tail, err := strconv.UnquoteChar(text, 0); err == nil {
			return r, len(text) - len(tail)
		}
	}
	return '\\', 1
}

// parseText parses a string, a name in backquotes, or the text before the next space, semicolon or rune of
// terminators. A # in that text starts no comment: truncating `delete k=a#b` would delete other rows.
func (p *parser) parseText(description, terminators string) string {
	if p.peekString() {
		return p.parseString(description)
	}
	if strings.HasPrefix(p.skipSpace(), "`") {
		return p.parseName(description)
	}
	text := p.readUntil(func(r rune) bool { return r == ';' || unicode.IsSpace(r) || strings.ContainsRune(terminators, r) })
	if text == "" {
		p.failExpecting(description)
	}
	return text
}
