package predicate

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

const (
	maxPrecision         = 38
	maxExactDoubleDigits = 15
)

var (
	errNotNumber = errors.New("the value is not a number")
	// The limits bound the cost of exact arithmetic.
	exactNumberPattern = regexp.MustCompile(`^[+-]?(\d{1,200}(\.\d{0,200})?|\.\d{1,200})([eE][+-]?\d{1,3})?$`)
	bigOne             = big.NewInt(1)
)

func isApproximate(literal Operand) bool { return literal.Kind == Float || literal.Kind == Double }

func parseDouble(literal Operand) (float64, error) {
	bitSize := 64
	if literal.Kind == Float {
		bitSize = 32
	}
	value, err := strconv.ParseFloat(strings.TrimSpace(literal.Text), bitSize)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("the number %s is out of the range of a %d-bit float", describeLiteral(literal), bitSize)
	case err != nil:
		return 0, errNotNumber
	}
	return value, nil
}

func parseExactNumber(literal Operand) (*big.Rat, error) {
	digits := strings.TrimSpace(literal.Text)
	if exactNumberPattern.MatchString(digits) {
		if value, ok := new(big.Rat).SetString(digits); ok {
			return value, nil
		}
	}
	return nil, errors.New("the value is not a number of at most 200 digits")
}

// compareNumbers orders two numeric literals.
func compareNumbers(left, right Operand) (int, error) {
	if isApproximate(left) || isApproximate(right) {
		a, leftErr := parseDouble(left)
		b, rightErr := parseDouble(right)
		return batch.Compare(getEqualFloats(a).start, getEqualFloats(b).start), errors.Join(leftErr, rightErr)
	}
	a, leftErr := parseExactNumber(left)
	b, rightErr := parseExactNumber(right)
	if err := errors.Join(leftErr, rightErr); err != nil {
		return 0, err
	}
	return a.Cmp(b), nil
}

// convertNumber is convertLiteral for a numeric type. As in Spark, the comparison is in doubles if either side is a
// float or a double, and otherwise exact.
func convertNumber(t iceberg.Type, literal Operand) (equalRange, error) {
	if literal.Kind != ExactNumber && literal.Kind != String && !isApproximate(literal) {
		return equalRange{}, errTypeMismatch
	}
	if isFloat(t) || isApproximate(literal) {
		value, err := parseDouble(literal)
		if isFloat(t) {
			return getEqualFloats(value), err
		}
		return getValuesRoundingTo(t, value), err
	}
	if n, err := strconv.ParseInt(literal.Text, 10, 64); err == nil && !isDecimal(t) {
		return newSingleRange(t, batch.Int(n)), nil
	}
	value, err := parseExactNumber(literal)
	if err != nil {
		return equalRange{}, err
	}
	return newUnscaledRange(t, getUnscaledBoundary(t, value, true), getUnscaledBoundary(t, value, false)), nil
}

// getEqualFloats follows Spark: NaN equals itself and is above infinity, and -0 equals 0.
func getEqualFloats(value float64) equalRange {
	equal := newSingleRange(iceberg.PrimitiveTypes.Float64, batch.Float(value))
	if value == 0 {
		equal.start = batch.Float(math.Copysign(0, -1))
	}
	return equal
}

// getValuesRoundingTo returns the values of an integer or decimal type whose nearest double is value.
func getValuesRoundingTo(t iceberg.Type, value float64) equalRange {
	if math.IsNaN(value) || math.Abs(value) > 1e39 {
		return equalRange{isBelowAll: value < 0}
	}
	getMidpoint := func(direction int) *big.Rat {
		sum := new(big.Rat).SetFloat64(math.Nextafter(value, math.Inf(direction)))
		sum.Add(sum, new(big.Rat).SetFloat64(value))
		return sum.Quo(sum, big.NewRat(2, 1))
	}
	hasMidpoints := math.Float64bits(value)&1 == 0 // A tie rounds to the even double.
	return newUnscaledRange(t, getUnscaledBoundary(t, getMidpoint(-1), hasMidpoints), getUnscaledBoundary(t, getMidpoint(1), !hasMidpoints))
}

// getUnscaledBoundary returns the lowest unscaled value of type t that is above limit or, if isInclusive, equal to it.
func getUnscaledBoundary(t iceberg.Type, limit *big.Rat, isInclusive bool) *big.Int {
	numerator := new(big.Int).Set(limit.Num())
	if decimal, ok := t.(iceberg.DecimalType); ok {
		numerator.Mul(numerator, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(decimal.Scale())), nil))
	}
	floor, remainder := numerator.DivMod(numerator, limit.Denom(), new(big.Int))
	if isInclusive && remainder.Sign() == 0 {
		return floor
	}
	return floor.Add(floor, bigOne)
}

// newUnscaledRange clamps the range from start up to end to 64 bits, or to 128 bits for a decimal type.
func newUnscaledRange(t iceberg.Type, start, end *big.Int) equalRange {
	magnitudeBits := uint(63)
	if isDecimal(t) {
		magnitudeBits = 127
	}
	limit := new(big.Int).Lsh(bigOne, magnitudeBits)
	minimum := new(big.Int).Neg(limit)
	toValue := func(n *big.Int) batch.Value {
		if n.Cmp(minimum) < 0 {
			n = minimum
		}
		switch {
		case n.Cmp(limit) >= 0:
			return batch.Value{}
		case !isDecimal(t):
			return batch.Int(n.Int64())
		}
		return batch.Decimal(new(big.Int).Rsh(n, 64).Int64(), new(big.Int).And(n, new(big.Int).SetUint64(math.MaxUint64)).Uint64())
	}
	return equalRange{start: toValue(start), end: toValue(end), isBelowAll: end.Cmp(minimum) <= 0}
}
