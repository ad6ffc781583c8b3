package input

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/text/transform"

	"icefs/tableformat/format/text"
)

var errBackslash = fmt.Errorf(`a backslash between quotes is ambiguous: Spark writes \" and \\ for " and \ `+
	`unless its option escape is "; set %s to backslash or quote`, text.PropertyEscape)

// unescaper rewrites Spark's quoted fields for the tokenizer: \" becomes "", and \\ becomes \. Outside
// quotes, a backslash is an ordinary character.
type unescaper struct {
	transform.NopResetter
	// escape, if unknown, is detected from the first quoted field that is unambiguous.
	escape    text.Escape
	fieldEnds string
	inQuotes  bool
	previous  byte // 0 at the start of the file
	lineCount int
}

func newUnescaper(s text.Settings) *unescaper {
	return &unescaper{escape: s.Escape, fieldEnds: text.Delimiters + "\r\n\x00" + string(s.Delimiter)}
}

func (u *unescaper) Transform(dst, src []byte, atEnd bool) (written, read int, err error) {
	defer func() { u.lineCount += bytes.Count(src[:read], []byte{'\n'}) }()
	for read < len(src) {
		rest := src[read:]
		out, used := rest[:u.countUnchangedBytes(rest[:min(len(rest), len(dst)-written)])], 0
		switch {
		case len(dst)-written < 2:
			return written, read, transform.ErrShortDst
		case len(out) > 0:
			used = len(out)
		default:
			if out, used, err = u.rewriteSpecial(rest, atEnd); err == errBackslash {
				err = addLineNumber(1+u.lineCount+bytes.Count(src[:read], []byte{'\n'}), err)
			}
			if err != nil {
				return written, read, err
			}
		}
		written, read, u.previous = written+copy(dst[written:], out), read+used, rest[used-1]
	}
	return written, read, nil
}

// countUnchangedBytes returns the length of the prefix of s that needs no rewrite and changes no state.
func (u *unescaper) countUnchangedBytes(s []byte) int {
	if u.escape == text.EscapeQuote {
		return len(s)
	}
	s, _, _ = bytes.Cut(s, []byte{'"'})
	if u.inQuotes {
		s, _, _ = bytes.Cut(s, []byte{'\\'})
	}
	return len(s)
}

func (u *unescaper) endsField(c byte) bool { return strings.IndexByte(u.fieldEnds, c) >= 0 }

// rewriteSpecial rewrites the quote or backslash at s[0], and returns the number of bytes that it consumed.
func (u *unescaper) rewriteSpecial(s []byte, atEnd bool) (out []byte, used int, err error) {
	if !u.inQuotes {
		u.inQuotes = u.endsField(u.previous)
		return s[:1], 1, nil
	}
	// A line terminator ends the lookahead, so a complete record never waits for the next write.
	lookahead := [3]byte{'\n', '\n', '\n'}
	if copy(lookahead[:], s) < len(lookahead) && !atEnd && !bytes.ContainsAny(s, "\r\n") {
		return nil, 0, transform.ErrShortSrc
	}
	switch pair := string(lookahead[:2]); {
	case pair == `""`:
		u.setEscapeIfUnknown(text.EscapeQuote)
		return s[:2], 2, nil
	case s[0] == '"':
		u.inQuotes = false
		return s[:1], 1, nil
	case pair != `\"` && pair != `\\`:
		u.setEscapeIfUnknown(text.EscapeQuote)
		return s[:1], 1, nil
	case pair == `\"` && lookahead[2] != '"' && !u.endsField(lookahead[2]):
		u.setEscapeIfUnknown(text.EscapeBackslash)
	}
	switch {
	case u.escape == text.EscapeUnknown:
		return nil, 0, errBackslash
	case s[1] == '"':
		return []byte(`""`), 2, nil
	}
	return s[:1], 2, nil
}

func (u *unescaper) setEscapeIfUnknown(escape text.Escape) {
	if u.escape == text.EscapeUnknown {
		u.escape = escape
	}
}

// addBackslashHint suggests text.PropertyEscape if the first line of data, the record that caused err, contains \".
func addBackslashHint(err error, data []byte) error {
	if err == nil || !bytes.Contains(getFirstLine(data), []byte(`\"`)) {
		return err
	}
	return fmt.Errorf(`%w; if the file writes a quote as \", as Spark does, set %s to backslash`, err, text.PropertyEscape)
}
