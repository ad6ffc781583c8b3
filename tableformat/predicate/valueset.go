package predicate

import (
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

// valueSet is a set of values of one type, in the order of batch.Compare. Every value has a successor, so the set is a
// union of half-open intervals.
type valueSet struct {
	hasNull bool
	// hasMinimum tells whether the set has the values below the first boundary.
	hasMinimum bool
	// boundaries ascend strictly. Each is the first value of an interval or of a gap, alternately.
	boundaries []batch.Value
}

// interval is the values from start up to, but excluding, end. A null start or end is unbounded.
type interval struct{ start, end batch.Value }

// newSetFrom returns the values that are at least start. A null start is above all values.
func newSetFrom(start batch.Value) valueSet {
	if start.IsNull() {
		return valueSet{}
	}
	return valueSet{boundaries: []batch.Value{start}}
}

// newSetOfRanges returns the union of ranges, which it reorders.
func newSetOfRanges(ranges []equalRange) valueSet {
	ranges = slices.DeleteFunc(ranges, func(r equalRange) bool { return r.start == r.end })
	slices.SortFunc(ranges, func(a, b equalRange) int { return batch.Compare(a.start, b.start) })
	boundaries := make([]batch.Value, 0, 2*len(ranges))
	for _, r := range ranges {
		last := len(boundaries) - 1
		if last < 0 || batch.Compare(r.start, boundaries[last]) > 0 {
			boundaries = append(boundaries, r.start, r.end)
		} else if r.end.IsNull() || batch.Compare(r.end, boundaries[last]) > 0 {
			boundaries[last] = r.end
		}
		if r.end.IsNull() {
			return valueSet{boundaries: boundaries[:len(boundaries)-1]}
		}
	}
	return valueSet{boundaries: boundaries}
}

// invertValues returns the complement among the values that are not null.
func (s valueSet) invertValues() valueSet {
	s.hasMinimum = !s.hasMinimum
	return s
}

// countBoundaries returns the number of boundaries that are at most v.
func (s valueSet) countBoundaries(v batch.Value) int {
	count, isBoundary := slices.BinarySearchFunc(s.boundaries, v, batch.Compare)
	if isBoundary {
		count++
	}
	return count
}

// hasSegment reports whether the set has the values that are at least exactly boundaryCount boundaries.
func (s valueSet) hasSegment(boundaryCount int) bool { return s.hasMinimum != (boundaryCount&1 == 1) }

func (s valueSet) contains(v batch.Value) bool {
	if v.IsNull() {
		return s.hasNull
	}
	return s.hasSegment(s.countBoundaries(v))
}

// combineSets returns the union or the intersection of one or more sets.
func combineSets(isUnion bool, sets []valueSet) valueSet {
	if len(sets) == 1 {
		return sets[0]
	}
	combine := func(a, b bool) bool { return a && b || isUnion && (a || b) }
	a, b := combineSets(isUnion, sets[:len(sets)/2]), combineSets(isUnion, sets[len(sets)/2:])
	result := valueSet{
		hasNull: combine(a.hasNull, b.hasNull), hasMinimum: combine(a.hasMinimum, b.hasMinimum),
		boundaries: make([]batch.Value, 0, len(a.boundaries)+len(b.boundaries)),
	}
	for i, j := 0, 0; i < len(a.boundaries) || j < len(b.boundaries); {
		var next batch.Value
		if j == len(b.boundaries) || i < len(a.boundaries) && batch.Compare(a.boundaries[i], b.boundaries[j]) <= 0 {
			next = a.boundaries[i]
			i++
		} else {
			next = b.boundaries[j]
		}
		if j < len(b.boundaries) && b.boundaries[j] == next {
			j++
		}
		if combine(a.hasSegment(i), b.hasSegment(j)) != result.hasSegment(len(result.boundaries)) {
			result.boundaries = append(result.boundaries, next)
		}
	}
	return result
}

// listValues returns the members of a set without hasMinimum, or the non-members of one with it, other than null.
// It fails if there are more than maxCount.
func (s valueSet) listValues(t iceberg.Type, maxCount int) (values []batch.Value, isComplete bool) {
	if len(s.boundaries)%2 == 1 || isFloat(t) {
		return nil, false
	}
	for pair := range slices.Chunk(s.boundaries, 2) {
		if isBytes(t) && getSuccessor(t, pair[0]) != pair[1] {
			return nil, false
		}
		for v := pair[0]; v != pair[1]; v = getSuccessor(t, v) {
			if len(values) == maxCount {
				return nil, false
			}
			values = append(values, v)
		}
	}
	return values, true
}

var nan = batch.Float(math.NaN())

// getSuccessor returns the lowest value of type t above v, or null if there is none.
func getSuccessor(t iceberg.Type, v batch.Value) batch.Value {
	switch {
	case isBytes(t):
		return batch.Bytes(v.Bytes() + "\x00")
	case isDecimal(t):
		return addToDecimal(v, 1)
	case !isFloat(t) && v.Int() < math.MaxInt64:
		return batch.Int(v.Int() + 1)
	case !isFloat(t) || v == nan:
		return batch.Value{}
	case math.IsInf(v.Float(), 1):
		return nan
	}
	return batch.Float(math.Nextafter(v.Float(), math.Inf(1)))
}

// getPrefixEnd returns the lowest value above all that start with prefix, or null if there is none.
func getPrefixEnd(prefix string) batch.Value {
	for strings.HasSuffix(prefix, "\xff") {
		prefix = prefix[:len(prefix)-1]
	}
	if prefix == "" {
		return batch.Value{}
	}
	end := []byte(prefix)
	end[len(end)-1]++
	return batch.Bytes(string(end))
}

func addToDecimal(v batch.Value, unscaled uint64) batch.Value {
	hi, lo := v.Decimal()
	lo, carry := bits.Add64(lo, unscaled, 0)
	return batch.Decimal(hi+int64(carry), lo)
}

func isDecimal(t iceberg.Type) bool {
	_, ok := t.(iceberg.DecimalType)
	return ok
}

func isBytes(t iceberg.Type) bool { return batch.GetLayout(t) == batch.LayoutBytes && !isDecimal(t) }

func isFloat(t iceberg.Type) bool {
	layout := batch.GetLayout(t)
	return layout == batch.LayoutFloat32 || layout == batch.LayoutFloat64
}
