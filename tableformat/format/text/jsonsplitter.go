package text

import (
	"bytes"
	"errors"
	"fmt"
)

// A JSONSplitter encloses each row in these control characters, which valid JSON never contains.
const (
	JSONRowStart = 0x1e
	JSONRowEnd   = 0x1f
)

var (
	errTruncatedValue = errors.New("the JSON value that starts here never ends: the file is truncated, or lacks a bracket or a quote")
	errTruncatedArray = errors.New("the JSON array has no closing ]: the file is truncated, or lacks a bracket or a quote")
	errUnclosedString = errors.New(`a JSON string is not closed on its line; write a line break in a string as \n`)
)

// JSONSplitter finds the rows of a JSON document as it arrives: the elements of each top-level array, and every other
// top-level value. It only matches brackets and quotes, so that the rows can be validated in parallel.
type JSONSplitter struct {
	isInArray bool
	// The state of the current row:
	isInRow, isObjectOrArray, isInString, isEscaped bool
	depth                                           int

	lineCount int // of line feeds in earlier calls
	rowLine   int // at which the current row starts
}

// isStructuralByte marks the bytes that can change the state of a JSONSplitter inside an object or array.
var isStructuralByte = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true, JSONRowStart: true, JSONRowEnd: true}

// Split appends src to dst with each row between JSONRowStart and JSONRowEnd. After an error, row boundaries are unknown.
func (s *JSONSplitter) Split(dst, src []byte) (_ []byte, err error) {
	offset, rowStart := 0, -1
	for offset < len(src) && err == nil {
		var n int
		if s.isInRow {
			n, err = s.scanRow(src[offset:])
			if dst = append(dst, src[offset:offset+n]...); !s.isInRow {
				dst = append(dst, JSONRowEnd)
			}
		} else {
			n, err = s.scanSeparators(src[offset:])
			if dst = append(dst, src[offset:offset+n]...); s.isInRow {
				dst, rowStart = append(dst, JSONRowStart), offset+n
			}
		}
		offset += n
	}
	if s.isInRow && rowStart >= 0 {
		s.rowLine = s.lineCount + bytes.Count(src[:rowStart], []byte{'\n'}) + 1
	}
	if s.lineCount += bytes.Count(src[:offset], []byte{'\n'}); err != nil {
		err = fmt.Errorf("line %d: %w", s.lineCount+1, err)
	}
	return dst, err
}

// Finish ends the document, and rejects it if it is truncated.
func (s *JSONSplitter) Finish(dst []byte) ([]byte, error) {
	switch {
	case s.depth > 0, s.isInString:
		return dst, fmt.Errorf("line %d: %w", s.rowLine, errTruncatedValue)
	case s.isInArray:
		return dst, errTruncatedArray
	case s.isInRow:
		return append(dst, JSONRowEnd), nil
	}
	return dst, nil
}

// scanSeparators returns the number of bytes before the next row.
func (s *JSONSplitter) scanSeparators(data []byte) (int, error) {
	for i, c := range data {
		switch {
		case c == ' ', c == '\n', c == '\r', c == '\t', c == ',' && s.isInArray:
		case c == '[' && !s.isInArray, c == ']' && s.isInArray:
			s.isInArray = !s.isInArray
		case c == ',':
			return i, errors.New("a comma follows a top-level JSON value; enclose the objects in [ and ], or remove the commas between them")
		case c == ']', c == '}':
			return i, newUnmatchedBracketError(c)
		default:
			s.isInRow, s.isObjectOrArray = true, c == '{' || c == '['
			return i, nil
		}
	}
	return len(data), nil
}

func newUnmatchedBracketError(c byte) error {
	return fmt.Errorf("invalid JSON: %c has no opening bracket", c)
}

// scanRow returns the number of bytes that belong to the current row. A row that is not an object or an array ends before a separator.
func (s *JSONSplitter) scanRow(data []byte) (int, error) {
	for i := 0; i < len(data); i++ {
		switch {
		case s.isEscaped:
		case s.isInString:
			i += countUnescapedBytes(data[i:])
		case s.depth > 0:
			for i < len(data) && !isStructuralByte[data[i]] {
				i++
			}
		}
		if i == len(data) {
			break
		}
		switch c := data[i]; {
		case c == JSONRowStart, c == JSONRowEnd:
			return i, fmt.Errorf("invalid JSON: the control character %q is not escaped", c)
		case s.isInString && c == '\n':
			return i, errUnclosedString
		case s.isEscaped:
			s.isEscaped = false
		case c == '"':
			s.isInString = !s.isInString
		case s.isInString:
			s.isEscaped = c == '\\'
		case c == '{', c == '[':
			s.depth++
		case s.depth > 0:
			if s.depth--; s.depth == 0 && s.isObjectOrArray {
				s.isInRow = false
				return i + 1, nil
			}
		case c == '\n', c == '\r', c == '}', c == ']', c == ',' && s.isInArray:
			s.isInRow = false
			return i, nil
		}
	}
	return len(data), nil
}
