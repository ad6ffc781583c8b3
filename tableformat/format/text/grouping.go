package text

import (
	"bytes"
	"fmt"

	"github.com/segmentio/asm/ascii"
	"golang.org/x/text/width"
)

var (
	errAmbiguousSeparator = fmt.Errorf("is ambiguous: its separator may be a decimal mark or a thousands separator; set %s to point or comma",
		PropertyDecimal)
	errDecimalComma = fmt.Errorf("appears to have a decimal comma; set %s to comma if the file uses decimal commas", PropertyDecimal)
)

// looksGrouped reports whether s, such as 1.234, could be an integer with one thousands separator.
func looksGrouped(s []byte, separator byte) bool {
	s = bytes.TrimLeft(normalizeSign(s), "+-")
	index := len(s) - 4
	if index < 1 || index > 3 || s[index] != separator || s[0] == '0' {
		return false
	}
	_, before := parseDigits(s[:index])
	_, after := parseDigits(s[index+1:])
	return before && after
}

// cutAccountingSign returns the magnitude of a negative number in the notation (19.99) or 19.99-.
func cutAccountingSign(s []byte) (magnitude []byte, found bool) {
	switch last := len(s) - 1; {
	case last > 1 && s[0] == '(' && s[last] == ')':
		magnitude = s[1:last]
	case last > 0 && s[last] == '-':
		magnitude = s[:last]
	default:
		return nil, false
	}
	return magnitude, isDigit(magnitude[0]) || magnitude[0] == '.'
}

// normalizeSign rewrites (19.99) and 19.99- as -19.99.
func normalizeSign(s []byte) []byte {
	if magnitude, found := cutAccountingSign(s); found {
		return append([]byte("-"), magnitude...)
	}
	return s
}

// thousandsSeparators are the separators that are never a decimal mark.
var thousandsSeparators = [][]byte{[]byte(" "), []byte("\u00a0"), []byte("\u202f"), []byte("'"), []byte("’")}

// normalizeNumber rewrites s without thousands separators, with a decimal point, and ASCII digits and signs. decimalMark is 0 if unknown.
func normalizeNumber(s []byte, decimalMark byte) ([]byte, error) {
	const maxGroupedBytes = 1 << 10
	if len(s) > maxGroupedBytes {
		return s, nil
	}
	if !ascii.Valid(s) {
		s = width.Fold.Bytes(s)
	}
	s = normalizeSign(s)
	if rest, ok := bytes.CutPrefix(s, []byte("−")); ok {
		s = append([]byte("-"), rest...)
	}
	if bytes.IndexFunc(s, func(r rune) bool {
		return r == ',' || r == ' ' || r == '\'' || r > 0x7f || r == '.' && decimalMark == ','
	}) < 0 {
		if bytes.Count(s, []byte(".")) > 1 && decimalMark == 0 {
			if _, ok := removeGrouping(s, '.', ','); ok {
				return nil, errDecimalComma
			}
		}
		return s, nil
	}
	for _, separator := range thousandsSeparators {
		if bytes.Contains(s, separator) {
			s = bytes.ReplaceAll(s, separator, []byte{' '})
		}
	}
	separators := ",." // thousands separators for a decimal point and for a decimal comma
	if bytes.IndexByte(s, ' ') >= 0 {
		separators = "  "
	}
	asPoint, pointOK := removeGrouping(s, separators[0], '.')
	asComma, commaOK := removeGrouping(s, separators[1], ',')
	switch {
	case decimalMark == ',' && commaOK:
		return asComma, nil
	case decimalMark == ',' && pointOK && bytes.IndexByte(s, ',') < 0:
		return asPoint, nil // the point in 12.5 cannot be a thousands separator
	case decimalMark == ',':
		return nil, errSyntax
	case decimalMark == 0 && pointOK && commaOK && !bytes.Equal(asPoint, asComma):
		return nil, errAmbiguousSeparator
	case pointOK:
		return asPoint, nil
	case decimalMark == 0 && commaOK:
		// Accepting 12,5 would misread 1.234 in the same file.
		return nil, errDecimalComma
	}
	return nil, errSyntax
}

// removeGrouping rewrites s with a decimal point and no separators. It fails if the digit groups are malformed.
func removeGrouping(s []byte, separator, decimalMark byte) ([]byte, bool) {
	unsigned := bytes.TrimLeft(s, "+-")
	plain := bytes.Clone(s[:len(s)-len(unsigned)])
	integer, fraction, hasDecimalMark := bytes.Cut(unsigned, []byte{decimalMark})
	groups := bytes.Split(integer, []byte{separator})
	for i, group := range groups {
		if len(groups) > 1 {
			_, ok := parseDigits(group)
			if !ok || i == 0 && (len(group) > 3 || group[0] == '0') || i > 0 && len(group) != 3 {
				return nil, false
			}
		}
		plain = append(plain, group...)
	}
	if hasDecimalMark {
		plain = append(append(plain, '.'), fraction...)
	}
	_, ok := splitNumber(plain)
	return plain, ok
}
