package text

import (
	"bytes"
	"math"
	"slices"
)

// Limits on the distinct numbers whose spellings are stored, for one column and for all columns of a file.
const (
	maxColumnSpellings = 1 << 16
	maxFileSpellings   = 1 << 21
)

// spellingSet detects a number that has two spellings, such as 1.1 and 1.10. Its result does not depend on the order of the values.
type spellingSet struct {
	// lengths has the length of each number's first spelling, by the number's bits. It is nil after an overflow.
	lengths       map[uint64]int32
	hasOverflowed bool
	hasDuplicate  bool
	// styles bound the result after an overflow.
	styles []numberStyle
}

// numberStyle is the range of the numbers that have the same sign and digit counts after the point.
type numberStyle struct {
	significantDigits, trailingZeros int
	lacksInteger                     bool // as in .5
	isNegative                       bool
	low, high                        float64
}

// add records the spelling s of a number. limit is the maximum count of stored numbers.
func (set *spellingSet) add(s []byte, n numberParts, limit int) {
	value, err := parseFloat(s, '.', 64)
	if err != nil {
		return
	}
	if n.exponent == 0 && len(n.fraction) <= maxDecimalPrecision {
		set.addStyle(n, value)
	}
	if set.hasOverflowed || len(s) > 15 && !fitsDouble(s, n) {
		return
	}
	switch length, found := set.lengths[math.Float64bits(value)]; {
	case found:
		set.hasDuplicate = set.hasDuplicate || int(length) != len(s)
	case len(set.lengths) >= limit:
		set.lengths, set.hasOverflowed = nil, true
	case set.lengths == nil:
		set.lengths = map[uint64]int32{math.Float64bits(value): int32(len(s))}
	default:
		set.lengths[math.Float64bits(value)] = int32(len(s))
	}
}

func (set *spellingSet) addStyle(n numberParts, value float64) {
	digits := len(bytes.TrimRight(n.fraction, "0"))
	added := numberStyle{digits, len(n.fraction) - digits, len(n.integer) == 0, n.negative, value, value}
	for i := range set.styles {
		style := &set.styles[i]
		if style.significantDigits == digits && style.trailingZeros == added.trailingZeros && style.lacksInteger == added.lacksInteger &&
			style.isNegative == added.isNegative {
			style.low, style.high = min(style.low, value), max(style.high, value)
			return
		}
	}
	set.styles = append(set.styles, added)
}

// hasTwoSpellings is exact until an overflow. After one, it reports whether two styles could spell the same number.
func (set *spellingSet) hasTwoSpellings() bool {
	if !set.hasOverflowed {
		return set.hasDuplicate
	}
	for i, a := range set.styles {
		if slices.ContainsFunc(set.styles[:i], func(b numberStyle) bool {
			return a.significantDigits == b.significantDigits && a.low <= b.high && b.low <= a.high
		}) {
			return true
		}
	}
	return false
}
