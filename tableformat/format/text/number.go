package text

import (
	"bytes"
	"errors"
	"math"
	"math/bits"
	"strconv"
)

var (
	errSyntax      = errors.New("syntax") // newValueError replaces these two messages with ones that name the type
	errRange       = errors.New("range")
	errExcessScale = errors.New("has more digits after the point than the column's type stores")
)

// numberParts is a decimal number of any size: integer.fraction × 10^exponent.
type numberParts struct {
	negative          bool
	integer, fraction []byte
	exponent          int
}

func splitNumber(s []byte) (n numberParts, ok bool) {
	in := cursor{rest: s}
	n.negative, _ = in.skipSign()
	n.integer = in.readDigits()
	if in.skip('.') {
		n.fraction = in.readDigits()
	}
	if in.skip('e') || in.skip('E') {
		negative, _ := in.skipSign()
		exponent, ok := parseDigits(in.readDigits())
		if !ok {
			return n, false
		}
		n.exponent = int(applySign(min(exponent, 1e9), negative))
	}
	return n, in.isAtEnd() && len(n.integer)+len(n.fraction) > 0
}

// getSignificantDigits returns the digits of n from the first to the last non-zero one, in two parts,
// and the power of ten of the last.
func (n numberParts) getSignificantDigits() (first, second []byte, exponent int) {
	first, second = bytes.TrimLeft(n.integer, "0"), bytes.TrimRight(n.fraction, "0")
	exponent = n.exponent - len(second)
	if len(second) == 0 {
		trimmed := bytes.TrimRight(first, "0")
		return trimmed, nil, exponent + len(first) - len(trimmed)
	}
	if len(first) == 0 {
		second = bytes.TrimLeft(second, "0")
	}
	return first, second, exponent
}

// toUnscaled returns n × 10^scale in 128 bits, if that is an integer of at most precision digits.
func (n numberParts) toUnscaled(precision, scale int) (hi int64, lo uint64, err error) {
	first, second, exponent := n.getSignificantDigits()
	count, shift := len(first)+len(second), exponent+scale
	switch {
	case count == 0:
		return 0, 0, nil
	case shift < 0:
		return 0, 0, errExcessScale
	case count+shift > precision:
		return 0, 0, errRange
	}
	var high uint64
	appendDigit := func(digit byte) {
		overflow, product := bits.Mul64(lo, 10)
		var carry uint64
		lo, carry = bits.Add64(product, uint64(digit-'0'), 0)
		high = high*10 + overflow + carry
	}
	for _, digit := range first {
		appendDigit(digit)
	}
	for _, digit := range second {
		appendDigit(digit)
	}
	for range shift {
		appendDigit('0')
	}
	if n.negative {
		high, lo = negateInt128(high, lo)
	}
	return int64(high), lo, nil
}

func negateInt128(hi, lo uint64) (uint64, uint64) {
	lo, borrow := bits.Sub64(0, lo, 0)
	return -hi - borrow, lo
}

func parseUnscaled(s []byte, decimalMark byte, precision, scale int) (hi int64, lo uint64, err error) {
	if s, err = normalizeNumber(bytes.TrimSpace(s), decimalMark); err != nil {
		return 0, 0, err
	}
	n, ok := splitNumber(s)
	if !ok {
		return 0, 0, errSyntax
	}
	return n.toUnscaled(precision, scale)
}

func parseLong(s []byte, decimalMark byte) (int64, error) {
	if n, fraction, negative, ok := parseShortNumber(s); ok && fraction == 0 {
		return applySign(n, negative), nil
	}
	if n, err := strconv.ParseInt(unsafeString(s), 10, 64); err == nil {
		return n, nil
	}
	// 4.000 is 4 or 4000, depending on the locale.
	if decimalMark == 0 && looksGrouped(bytes.TrimSpace(s), '.') {
		return 0, errAmbiguousSeparator
	}
	hi, lo, err := parseUnscaled(s, decimalMark, 19, 0)
	if err == nil && hi != int64(lo)>>63 {
		err = errRange
	}
	return int64(lo), err
}

func parseInt(s []byte, decimalMark byte) (int32, error) {
	n, err := parseLong(s, decimalMark)
	if err == nil && n != int64(int32(n)) {
		err = errRange
	}
	return int32(n), err
}

// parseDecimal reads a decimal of at most 18 digits.
func parseDecimal(s []byte, decimalMark byte, precision, scale int) (int64, error) {
	n, fraction, negative, ok := parseShortNumber(s)
	if shift := scale - fraction; ok && shift >= 0 && shift <= precision && n < pow10[precision-shift] && (decimalMark != ',' || fraction != 3) {
		return applySign(n*pow10[shift], negative), nil
	}
	_, lo, err := parseUnscaled(s, decimalMark, precision, scale)
	return int64(lo), err
}

// divideToFloat returns n/d with a single rounding to a float of bitSize bits.
func divideToFloat(n, d uint64, bitSize int) float64 {
	if bitSize == 64 && n < 1<<53 {
		return float64(int64(n)) / float64(int64(d)) // both are exact
	}
	// Divide to 62 or 63 bits, and set the lowest as a sticky bit if there is a remainder.
	nShift, dShift := bits.LeadingZeros64(n), bits.LeadingZeros64(d)
	n <<= nShift
	q, rest := bits.Div64(n>>2, n<<62, d<<dShift)
	scaled, unit := int64(q|min(rest, 1)), math.Float64frombits(uint64(1023-62-nShift+dShift)<<52)
	if bitSize == 32 {
		return float64(float32(scaled)) * unit
	}
	return float64(scaled) * unit
}

// parseFloat rounds s to the nearest float of 32 or 64 bits.
func parseFloat(s []byte, decimalMark byte, bitSize int) (float64, error) {
	if n, fraction, negative, ok := parseShortNumber(s); ok && (decimalMark != ',' || fraction != 3) {
		return math.Float64frombits(math.Float64bits(divideToFloat(n, pow10[fraction], bitSize)) | uint64(boolToInt(negative))<<63), nil
	}
	f, err := strconv.ParseFloat(unsafeString(s), bitSize)
	if err != nil || decimalMark == ',' {
		if s, err = normalizeNumber(bytes.TrimSpace(s), decimalMark); err != nil {
			return 0, err
		}
		f, err = strconv.ParseFloat(unsafeString(s), bitSize)
	}
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, errRange
	case err != nil, len(s) > 2 && (s[1]|0x20 == 'x' || s[2]|0x20 == 'x'), bytes.IndexByte(s, '_') >= 0:
		return 0, errSyntax
	case f == 0:
		n, _ := splitNumber(s)
		if first, second, _ := n.getSignificantDigits(); len(first)+len(second) > 0 {
			return 0, errRange
		}
	case f != f:
		return math.NaN(), nil
	}
	return f, nil
}

func parseBoolean(s []byte) (int32, error) {
	switch unsafeString(s) {
	case "true":
		return 1, nil
	case "false":
		return 0, nil
	}
	var buffer [5]byte
	switch unsafeString(toLowerASCII(buffer[:], bytes.TrimSpace(s))) {
	case "true", "t", "yes", "y", "on", "1":
		return 1, nil
	case "false", "f", "no", "n", "off", "0":
		return 0, nil
	}
	return 0, errSyntax
}

// toLowerASCII copies s to buffer in lower case. It returns nil if s does not fit.
func toLowerASCII(buffer, s []byte) []byte {
	if len(s) > len(buffer) {
		return nil
	}
	for i, c := range s {
		if c-'A' < 26 {
			c += 'a' - 'A'
		}
		buffer[i] = c
	}
	return buffer[:len(s)]
}
