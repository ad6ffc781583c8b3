package text

import (
	"bytes"
	"errors"
	"strconv"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
)

// valueClass is a bit set of value kinds.
type valueClass uint16

const (
	classBoolean valueClass = 1 << iota
	classInteger
	classFraction // digits with a point
	classFloat    // an exponent, NaN or infinity
	classDate
	classLocalTimestamp
	classInstant
	classString
	classObject
	classArray

	classNumber = classInteger | classFraction | classFloat
)

const maxDecimalPrecision = 38

// TypeInferrer infers a type that holds all observed values without loss. Only canonical notations, and those that
// FieldOptions settle, count as numbers and times: 001 and +86 are strings.
type TypeInferrer struct {
	seen valueClass

	// Statistics of the numbers:
	integerDigits, scale int // maximum digits before and after the point
	hasMixedScales       bool
	hasTrailingZero      bool
	exceedsDouble        bool // a double would lose digits of a value
	spellings            spellingSet

	names   []string
	fields  []*TypeInferrer
	index   map[string]int // by folded name and by exact name
	element *TypeInferrer
}

// FieldOptions describe the file of a delimited field.
type FieldOptions struct {
	Settings
	// ColumnCount divides the memory that detects numbers with two spellings.
	ColumnCount int
}

// Observe records the text of one delimited field.
func (ti *TypeInferrer) Observe(s []byte, o *FieldOptions) {
	if len(s) == 0 || ti.seen&classString != 0 || isNullWord(s) {
		return
	}
	if hasLocalDateNotation(s) {
		// Without a date order, the file has both orders or settles none.
		if o.DateOrder == "" && detectDateOrder(s) != 0 {
			ti.seen |= classString
		}
		ti.seen |= classifyDateTime(s, o.DateOrder)
		return
	}
	// Without a decimal mark, (1) may be a footnote and 2020- a range.
	if _, isNegative := cutAccountingSign(s); isNegative && hasDecimalMark(s) {
		s = normalizeSign(s)
	}
	if o.hasLocalNumberNotation(s) {
		if o.detected&DecimalComma != 0 && detectDecimalMark(s) == DecimalPoint {
			ti.seen |= classString
			return
		}
		if plain, err := normalizeNumber(s, o.Decimal); err == nil {
			s = plain
		}
	}
	n, isNumber := splitNumber(s)
	if !isNumber {
		ti.observeLiteral(s)
		return
	}
	ti.seen |= ti.classifyNumber(s, n)
	ti.spellings.add(s, n, min(maxColumnSpellings, maxFileSpellings/max(o.ColumnCount, 1)))
}

// hasLocalNumberNotation reports whether s, if it is a number, needs normalizeNumber. Phone numbers are also grouped by ASCII spaces.
func (o *FieldOptions) hasLocalNumberNotation(s []byte) bool {
	for _, c := range s {
		if c >= utf8.RuneSelf || c == ',' && o.Decimal != 0 || c == '.' && o.Decimal == ',' {
			return true
		}
	}
	return false
}

// hasLocalDateNotation reports whether s, if it is a date, is spelled as 24/03/2021, 2021/03/24 or with a month name.
func hasLocalDateNotation(s []byte) bool {
	in := cursor{rest: s}
	switch digits := len(in.readDigits()); {
	case digits == 0:
		return in.readName(monthNames) > 0
	case digits == 4:
		return in.skip('/') || in.skipWord("年")
	case digits > 2 || in.isAtEnd():
		return false
	}
	separator := in.readBytes(1)[0]
	return in.readName(monthNames) > 0 || separator != ' ' && separator != ',' && len(in.readDigits()) <= 2 && in.skip(separator)
}

// observeLiteral records a value in canonical notation.
func (ti *TypeInferrer) observeLiteral(s []byte) {
	if len(s) == 0 || ti.seen&classString != 0 {
		return
	}
	var buffer [9]byte
	switch unsafeString(toLowerASCII(buffer[:], s)) {
	case "true", "false":
		ti.seen |= classBoolean
	case "nan", "inf", "-inf", "infinity", "-infinity":
		ti.seen |= classFloat
	default:
		if n, ok := splitNumber(s); ok {
			ti.seen |= ti.classifyNumber(s, n)
		} else {
			ti.seen |= classifyTime(s)
		}
	}
}

func (ti *TypeInferrer) classifyNumber(s []byte, n numberParts) valueClass {
	mantissa := len(n.integer) + len(n.fraction) + min(len(n.fraction), 1)
	rest := bytes.TrimPrefix(s, []byte("-"))[mantissa:]
	hasLeadingZero := len(n.integer) > 1 && n.integer[0] == '0'
	if s[0] == '+' || hasLeadingZero || unsafeString(s) == "-0" || len(rest) > 0 && rest[0] == '.' {
		return classString
	}
	ti.hasMixedScales = ti.hasMixedScales || ti.seen&classNumber != 0 && len(n.fraction) != ti.scale
	ti.integerDigits, ti.scale = max(ti.integerDigits, len(n.integer), 1), max(ti.scale, len(n.fraction))
	ti.hasTrailingZero = ti.hasTrailingZero || bytes.HasSuffix(n.fraction, []byte("0"))
	ti.exceedsDouble = ti.exceedsDouble || (mantissa > 15 || len(rest) > 0) && !fitsDouble(s, n)
	switch {
	case len(rest) > 0 && len(n.fraction) == 0 && isDigit(rest[1]):
		return classString // 12E3 is as likely to be an identifier
	case len(rest) > 0:
		return classFloat
	case len(n.fraction) > 0:
		return classFraction
	}
	if _, err := parseLong(s, '.'); err != nil {
		return classString
	}
	return classInteger
}

// fitsDouble reports whether n's significant digits survive a round trip through float64.
func fitsDouble(s []byte, n numberParts) bool {
	f, err := parseFloat(s, '.', 64)
	first, second, _ := n.getSignificantDigits()
	count := len(first) + len(second)
	if err != nil || count > 17 {
		return false
	}
	var buffer [32]byte
	parsed, _ := splitNumber(strconv.AppendFloat(buffer[:0], f, 'e', max(count-1, 0), 64))
	roundedFirst, roundedSecond, _ := parsed.getSignificantDigits()
	return string(first)+string(second) == string(roundedFirst)+string(roundedSecond)
}

func classifyTime(s []byte) valueClass {
	if len(s) < 10 {
		return classString
	}
	if _, ok := parseISODate(s); !ok || !isDigit(s[len(s)-1]) && s[len(s)-1] != 'Z' {
		return classString
	}
	return classifyDateTime(s, "")
}

func classifyDateTime(s []byte, order string) valueClass {
	m, err := parseDateTime(s, order, 0)
	switch {
	case err != nil, m.nanos%1000 != 0:
		return classString
	case bytes.IndexByte(s, ':') < 0 && m.seconds%calendar.SecondsPerDay == 0 && !m.isInstant:
		return classDate
	case m.isInstant:
		return classInstant
	}
	return classLocalTimestamp
}

// InferFields returns the fields of the observed objects in order of first occurrence, without ids.
func (ti *TypeInferrer) InferFields() []iceberg.NestedField {
	fields := make([]iceberg.NestedField, len(ti.fields))
	for i, field := range ti.fields {
		fields[i] = iceberg.NestedField{Name: ti.names[i], Type: field.InferType()}
	}
	return fields
}

// InferType returns a type that holds the observed values. The fallback is string.
func (ti *TypeInferrer) InferType() iceberg.Type {
	switch ti.seen {
	case classBoolean:
		return iceberg.BooleanType{}
	case classInteger:
		return iceberg.Int64Type{}
	case classDate:
		return iceberg.DateType{}
	case classLocalTimestamp, classLocalTimestamp | classDate:
		return iceberg.TimestampType{}
	case classInstant:
		return iceberg.TimestampTzType{}
	case classArray:
		return &iceberg.ListType{Element: ti.element.InferType()}
	case classObject:
		if len(ti.fields) > 0 {
			return &iceberg.StructType{FieldList: ti.InferFields()}
		}
	}
	if ti.seen&^classNumber == 0 && ti.integerDigits > 0 && !ti.spellings.hasTwoSpellings() {
		return ti.inferNumberType()
	}
	return iceberg.StringType{}
}

func (ti *TypeInferrer) inferNumberType() iceberg.Type {
	// A column of 12.50 and 3.25 is a decimal, which preserves trailing zeros.
	fixedPoint := ti.scale >= 2 && !ti.hasMixedScales && ti.hasTrailingZero
	fitsDecimal := ti.seen&classFloat == 0 && ti.integerDigits+ti.scale <= maxDecimalPrecision
	switch {
	case fitsDecimal && fixedPoint && max(ti.integerDigits, 10)+ti.scale <= batch.MaxInt64Precision:
		return iceberg.DecimalTypeOf(batch.MaxInt64Precision, ti.scale)
	case !ti.exceedsDouble:
		return iceberg.Float64Type{}
	case fitsDecimal:
		return iceberg.DecimalTypeOf(maxDecimalPrecision, ti.scale)
	}
	return iceberg.StringType{}
}

// LooksLikeValue reports whether s is a boolean, null marker, number, date, time or UUID, and so unlikely to be a column name.
func LooksLikeValue(s string) bool {
	data := bytes.TrimSpace([]byte(s))
	var buffer [5]byte
	if word := unsafeString(toLowerASCII(buffer[:], data)); word == "true" || word == "false" || unsafeString(data) == HiveNull {
		return true
	}
	if _, isNegative := cutAccountingSign(data); isNegative && !hasDecimalMark(data) {
		return false // (1) and 2020- also name columns
	}
	_, _, numberErr := parseUnscaled(data, 0, 38, 0)
	_, dateTimeErr := parseDateTime(data, "", 0)
	_, timeErr := parseTime(data)
	return !errors.Is(numberErr, errSyntax) || dateTimeErr == nil || errors.Is(dateTimeErr, errDateOrder) ||
		timeErr == nil || uuid.Validate(unsafeString(data)) == nil
}

// IsNullWord reports whether s means null in a delimited column that is not a string.
func IsNullWord(s string) bool { return isNullWord([]byte(s)) }

// LooksLikeDate reports whether s is a date or a timestamp, other than a number.
func LooksLikeDate(s string) bool {
	_, isNumber := splitNumber([]byte(s))
	_, err := parseDateTime([]byte(s), "", 0)
	return !isNumber && (err == nil || errors.Is(err, errDateOrder))
}
