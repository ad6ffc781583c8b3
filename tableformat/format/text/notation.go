package text

import (
	"bytes"
	"fmt"
)

// Notation is a set of facts about the dates and numbers of one file. Load histories store its value.
type Notation uint8

const (
	DayFirst     Notation = 1 << iota // 24/03/2021
	MonthFirst                        // 03/24/2021
	EitherOrder                       // 03/04/2021
	DecimalPoint                      // 12.5 or 1,234,567
	DecimalComma                      // 12,5 or 1.234.567
	EitherMark                        // 1,234 or 1.234

	dateOrders   = DayFirst | MonthFirst
	decimalMarks = DecimalPoint | DecimalComma
)

// Add records the notation of the file's next value. The first decimal mark is final. The first date order is final
// once a value depends on it, so a file may mix both orders if none of its dates is ambiguous.
func (n Notation) Add(value Notation) Notation {
	if n.hasFinalOrder() {
		value &^= dateOrders
	}
	if n&decimalMarks != 0 {
		value &^= decimalMarks
	}
	return n | value
}

func (n Notation) hasFinalOrder() bool {
	return n&dateOrders == dateOrders || n&dateOrders != 0 && n&EitherOrder != 0
}

// IsAmbiguous reports whether a later value could change how an earlier one is read.
func (n Notation) IsAmbiguous() bool {
	return n&(EitherOrder|dateOrders) == EitherOrder || n&(EitherMark|decimalMarks) == EitherMark
}

// Finalize returns a notation under which the values so far keep their reading, whatever is added to it.
func (n Notation) Finalize() Notation {
	if n&dateOrders != 0 {
		n |= EitherOrder
	}
	if n&(EitherMark|decimalMarks) == EitherMark {
		n |= decimalMarks
	}
	return n
}

// ListOutcomes returns notations that settle n. A value that is invalid under all of them can never be valid.
func (n Notation) ListOutcomes() []Notation {
	if n&dateOrders == 0 {
		n |= DayFirst
	}
	return []Notation{n.Add(DecimalPoint), n.Add(DecimalComma)}
}

// WithNotation returns s with the date order and the decimal mark of n, unless a property sets them.
func (s Settings) WithNotation(n Notation) Settings {
	if s.detected&dateOrders != 0 {
		s.DateOrder = ""
	}
	if s.detected&decimalMarks != 0 {
		s.Decimal = 0
	}
	s.detected = 0
	if order := n & dateOrders; s.DateOrder == "" && order != 0 && order != dateOrders {
		s.DateOrder, s.detected = map[Notation]string{DayFirst: "dmy", MonthFirst: "mdy"}[order], s.detected|order
	}
	if mark := n & decimalMarks; s.Decimal == 0 && mark != 0 && mark != decimalMarks {
		s.Decimal, s.detected = map[Notation]byte{DecimalPoint: '.', DecimalComma: ','}[mark], s.detected|mark
	}
	return s
}

// WithNotation returns a parser that reads the column's dates or numbers in the notation n. It does not apply to nested values.
func (p *Parser) WithNotation(n Notation) *Parser {
	if !p.isNumber() && !p.hasDate() {
		return p
	}
	changed := *p
	changed.settings = p.settings.WithNotation(n)
	return &changed
}

// CanChangeNotation reports whether a value of the parser's column could add a fact to n that no property overrides.
func (p *Parser) CanChangeNotation(n Notation) bool {
	if p.isNumber() {
		return p.settings.Decimal == 0 && n&decimalMarks == 0
	}
	return p.hasDate() && (p.settings.DateOrder == "" || p.settings.detected&dateOrders != 0) && !n.hasFinalOrder()
}

func (p *Parser) hasDate() bool { return p.kind == kindDate || p.kind == kindTimestamp }

// DetectNotation returns the notation of s as a value of the parser's column, or 0 if it reveals none.
func (p *Parser) DetectNotation(s []byte) Notation {
	switch {
	case p.isNumber():
		return detectDecimalMark(s)
	case p.hasDate():
		return detectDateOrder(s)
	}
	return 0
}

func detectDateOrder(s []byte) Notation {
	if len(s) < len("1/2/2021") || isDigit(s[0]) && isDigit(s[1]) && isDigit(s[2]) {
		return 0
	}
	dayFirst, dayErr := parseDateTime(s, "dmy", 0)
	monthFirst, monthErr := parseDateTime(s, "mdy", 0)
	switch {
	case dayErr == nil && monthErr != nil:
		return DayFirst
	case dayErr != nil && monthErr == nil:
		return MonthFirst
	case dayErr == nil && dayFirst != monthFirst:
		return EitherOrder
	}
	return 0
}

func detectDecimalMark(s []byte) Notation {
	if !hasDecimalMark(s) {
		return 0
	}
	s = bytes.TrimSpace(s)
	if looksGrouped(s, '.') || looksGrouped(s, ',') {
		return EitherMark
	}
	if _, ok := splitNumber(s); ok {
		return DecimalPoint
	}
	for _, mark := range []byte{'.', ','} {
		if plain, err := normalizeNumber(s, mark); err == nil {
			if _, ok := splitNumber(plain); ok {
				return [...]Notation{DecimalPoint, DecimalComma}[boolToInt(mark == ',')]
			}
		}
	}
	return 0
}

func hasDecimalMark(s []byte) bool {
	for _, c := range s {
		if c == '.' || c == ',' {
			return true
		}
	}
	return false
}

// checkNotation returns an error if s has the opposite of a notation that other rows have settled.
func (p *Parser) checkNotation(s []byte) error {
	var others, property string
	switch own, settled := p.DetectNotation(s), p.settings.detected; {
	case own == MonthFirst && settled&DayFirst != 0:
		others, property = "the day first", PropertyDateOrder
	case own == DayFirst && settled&MonthFirst != 0:
		others, property = "the month first", PropertyDateOrder
	case own == DecimalComma && settled&DecimalPoint != 0:
		others, property = "a decimal point", PropertyDecimal
	case own == DecimalPoint && settled&DecimalComma != 0:
		others, property = "a decimal comma", PropertyDecimal
	default:
		return nil
	}
	return &ColumnError{p.name, fmt.Errorf("%s contradicts other rows, which have %s; use one notation in all rows, or set %s",
		Quote(string(s)), others, property)}
}

// ColumnNotation collects the notation of a column whose type is not known yet.
type ColumnNotation struct {
	seen         Notation
	hasComma     bool
	hasBothMarks bool // as in 1.234,5, which cannot be a list
	isString     bool
}

// Observe records the text of one delimited field.
func (c *ColumnNotation) Observe(s []byte) {
	if c.isString || len(s) == 0 || isNullWord(s) {
		return
	}
	notation := detectDecimalMark(s)
	if notation == 0 {
		notation = detectDateOrder(s)
	}
	c.seen, c.hasComma = c.seen|notation, c.hasComma || bytes.IndexByte(s, ',') >= 0
	c.hasBothMarks = c.hasBothMarks || notation == DecimalComma && bytes.IndexByte(s, '.') >= 0 && bytes.IndexByte(s, ',') >= 0
	if notation == 0 {
		if _, err := parseFloat(s, '.', 64); err != nil {
			_, err = parseDateTime(s, "", 0)
			c.isString = err != nil
		}
	}
}

// CombineNotations returns the notation on which a file's columns of dates and numbers agree.
func CombineNotations(columns []ColumnNotation, delimiter byte) (n Notation) {
	hasDefaultPoint, hasBothMarks := false, false
	for _, c := range columns {
		switch isMixed := c.seen&dateOrders == dateOrders || c.seen&decimalMarks == decimalMarks; {
		case c.isString, isMixed:
		case !c.hasComma && c.seen&DecimalComma != 0: // 192.168.100.200 is not a number
		case !c.hasComma && c.seen == EitherMark && delimiter != ';':
			hasDefaultPoint = true // a list such as 1,2 in another column must not turn 1.234 into 1234
		default:
			n, hasBothMarks = n|c.seen, hasBothMarks || c.hasBothMarks
		}
	}
	if hasDefaultPoint && !hasBothMarks && n&DecimalComma != 0 {
		n |= DecimalPoint
	}
	return n
}
