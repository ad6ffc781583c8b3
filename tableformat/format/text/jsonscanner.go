package text

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"icefs/tableformat/base/errkind"
)

var (
	errTooDeep   = errkind.TooLarge.Errorf("the value is nested more than the limit of %d deep", MaxDepth)
	errSurrogate = errors.New(`a \u escape is an unpaired surrogate, which is not a valid character`)
)

// jsonScanner reads JSON, and also NaN and Infinity, which Python writes.
type jsonScanner struct {
	data      []byte
	offset    int
	unescaped []byte
	itemBytes int    // minimum memory of the list and map items so far
	hasField  []bool // see AppendJSONRow
	dateOrder string // see ObserveObject
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *jsonScanner) peek() byte {
	for ; s.offset < len(s.data); s.offset++ {
		if c := s.data[s.offset]; c > ' ' || c != ' ' && c != '\t' && c != '\r' && c != '\n' {
			return c
		}
	}
	return 0
}

func (s *jsonScanner) skip(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.offset++
	return true
}

func (s *jsonScanner) newSyntaxError(expected string) error {
	if s.peek(); s.offset >= len(s.data) {
		return fmt.Errorf("the JSON ends unexpectedly: expected %s", expected)
	}
	return fmt.Errorf("invalid JSON at %s: expected %s", Quote(unsafeString(s.data[s.offset:])), expected)
}

func (s *jsonScanner) checkEnd() error {
	if s.peek(); s.offset < len(s.data) {
		return s.newSyntaxError("the end of the value")
	}
	return nil
}

// nextItem reports whether an array or object has another item, and consumes the comma or closingByte.
func (s *jsonScanner) nextItem(first bool, closingByte byte) (bool, error) {
	switch c := s.peek(); {
	case c == closingByte:
		s.offset++
		return false, nil
	case first:
		return true, nil
	case c == ',':
		s.offset++
		return true, nil
	}
	return false, s.newSyntaxError("a comma or " + string(closingByte))
}

// readKey reads a member name and its colon. The result is valid until the next readString.
func (s *jsonScanner) readKey() ([]byte, error) {
	if c := s.peek(); c == '}' {
		return nil, errors.New("invalid JSON: a comma follows the last member of an object; remove it")
	} else if c != '"' {
		return nil, s.newSyntaxError("a name in double quotes")
	}
	name, err := s.readString()
	if err == nil && !s.skip(':') {
		err = s.newSyntaxError("a colon")
	}
	return name, err
}

// countUnescapedBytes returns the length of the prefix of s that needs no escaping in a JSON string.
func countUnescapedBytes(s []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(s); n += 8 {
		word := binary.LittleEndian.Uint64(s[n:])
		if found := ((word ^ '"'*ones - ones) | (word ^ '\\'*ones - ones) | (word - ' '*ones)) &^ word & highs; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(s) && s[n] >= ' ' && s[n] != '"' && s[n] != '\\' {
		n++
	}
	return n
}

// readString reads the string at s.offset. The result is valid until the next call.
func (s *jsonScanner) readString() ([]byte, error) {
	s.offset++
	for escaped := false; ; escaped = true {
		span := s.data[s.offset:]
		span = span[:countUnescapedBytes(span)]
		s.offset += len(span)
		if s.offset == len(s.data) || s.data[s.offset] < ' ' {
			return nil, errors.New("a JSON string is unterminated or contains an unescaped control character")
		}
		closed := s.data[s.offset] == '"'
		s.offset++
		if closed && !escaped {
			return span, nil
		}
		if !escaped {
			s.unescaped = s.unescaped[:0]
		}
		if s.unescaped = append(s.unescaped, span...); closed {
			return s.unescaped, nil
		}
		r, err := s.readEscape()
		if err != nil {
			return nil, err
		}
		s.unescaped = utf8.AppendRune(s.unescaped, r)
	}
}

var jsonUnescapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// readEscape reads what follows a backslash.
func (s *jsonScanner) readEscape() (rune, error) {
	if s.offset < len(s.data) && jsonUnescapes[s.data[s.offset]] != 0 {
		s.offset++
		return rune(jsonUnescapes[s.data[s.offset-1]]), nil
	}
	r, ok := s.readCodeUnit("u")
	if !ok {
		return 0, s.newSyntaxError("an escape sequence")
	}
	if utf16.IsSurrogate(r) {
		low, _ := s.readCodeUnit(`\u`)
		if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
			return 0, errSurrogate
		}
	}
	return r, nil
}

func (s *jsonScanner) readCodeUnit(prefix string) (rune, bool) {
	start := s.offset + len(prefix)
	if start+4 > len(s.data) || unsafeString(s.data[s.offset:start]) != prefix {
		return 0, false
	}
	n, err := strconv.ParseUint(unsafeString(s.data[start:start+4]), 16, 16)
	if err != nil {
		return 0, false
	}
	s.offset = start + 4
	return rune(n), true
}

// readLiteral reads a number, true, false or null.
func (s *jsonScanner) readLiteral() ([]byte, error) {
	rest := s.data[s.offset:]
	in := cursor{rest: rest}
	in.skip('-')
	if integer := in.readDigits(); len(integer) > 0 {
		ok := integer[0] != '0' || len(integer) == 1
		if in.skip('.') {
			ok = ok && len(in.readDigits()) > 0
		}
		if in.skip('e') || in.skip('E') {
			in.skipSign()
			ok = ok && len(in.readDigits()) > 0
		}
		if ok {
			s.offset += len(rest) - len(in.rest)
			return rest[:len(rest)-len(in.rest)], nil
		}
	}
	for _, word := range [...]string{"null", "true", "false", "NaN", "Infinity", "-Infinity"} {
		if len(rest) >= len(word) && unsafeString(rest[:len(word)]) == word {
			s.offset += len(word)
			return rest[:len(word)], nil
		}
	}
	return nil, s.newSyntaxError("a value")
}

// readRawValue validates any JSON value and returns its source text.
func (s *jsonScanner) readRawValue(depth int) (raw []byte, err error) {
	firstByte := s.peek()
	start := s.offset
	switch firstByte {
	case '"':
		_, err = s.readString()
	case '{', '[':
		err = s.forEachItem(depth, func([]byte) error {
			_, err := s.readRawValue(depth + 1)
			return err
		})
	default:
		_, err = s.readLiteral()
	}
	return s.data[start:s.offset], err
}

// forEachItem calls read at each value of the array or object at s.offset, with its member name.
func (s *jsonScanner) forEachItem(depth int, read func(name []byte) error) error {
	if depth > MaxDepth {
		return errTooDeep
	}
	closingByte := s.data[s.offset] + '}' - '{' // in ASCII, ']'-'[' equals '}'-'{'
	s.offset++
	for first := true; ; first = false {
		more, err := s.nextItem(first, closingByte)
		if !more {
			return err
		}
		var name []byte
		if closingByte == '}' {
			if name, err = s.readKey(); err != nil {
				return err
			}
		}
		if err := read(name); err != nil {
			return err
		}
	}
}
