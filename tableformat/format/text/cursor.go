package text

import "strings"

// cursor consumes a short text from left to right.
type cursor struct{ rest []byte }

func (c *cursor) isAtEnd() bool { return len(c.rest) == 0 }

func (c *cursor) skip(b byte) bool {
	if len(c.rest) == 0 || c.rest[0] != b {
		return false
	}
	c.rest = c.rest[1:]
	return true
}

func (c *cursor) skipSign() (negative, found bool) {
	negative = c.skip('-')
	return negative, negative || c.skip('+')
}

func (c *cursor) readBytes(n int) []byte {
	prefix := c.rest[:n]
	c.rest = c.rest[n:]
	return prefix
}

// skipAny skips the bytes that are in set.
func (c *cursor) skipAny(set string) {
	for len(c.rest) > 0 && strings.IndexByte(set, c.rest[0]) >= 0 {
		c.rest = c.rest[1:]
	}
}

// skipWord consumes word, which is in lower case, ignoring case.
func (c *cursor) skipWord(word string) bool {
	if len(c.rest) < len(word) || !strings.EqualFold(unsafeString(c.rest[:len(word)]), word) {
		return false
	}
	c.readBytes(len(word))
	return true
}

func (c *cursor) readDigits() []byte {
	n := 0
	for n < len(c.rest) && isDigit(c.rest[n]) {
		n++
	}
	return c.readBytes(n)
}

// readNumber reads consecutive digits, and returns their value and count.
func (c *cursor) readNumber() (value, length int) {
	span := c.readDigits()
	n, _ := parseDigits(span)
	return int(n), len(span)
}

// readName reads one of names, or a prefix of at least three letters, and returns its 1-based index, or 0.
func (c *cursor) readName(names []string) int {
	n := 0
	for n < len(c.rest) && (c.rest[n]|0x20)-'a' < 26 {
		n++
	}
	for i, name := range names {
		if n >= 3 && n <= len(name) && c.skipWord(name[:n]) {
			return i + 1
		}
	}
	return 0
}
