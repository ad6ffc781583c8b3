package datafile

import (
	"math"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// ValueRange bounds the values of a field in a set of rows.
type ValueRange struct {
	MayHaveNull, MayHaveNaN bool
	// IsEmpty is set if every value is null or NaN.
	IsEmpty bool
	// Lower and Upper bound the other values. They are null if unknown.
	Lower, Upper batch.Value
}

var unknownRange = ValueRange{MayHaveNull: true, MayHaveNaN: true}

// ParseValueRange decodes bounds in Iceberg's binary form. Missing, damaged or unreliable bounds give an unbounded range.
func ParseValueRange(t iceberg.Type, mayHaveNull, mayHaveNaN bool, lower, upper []byte) ValueRange {
	if t == nil {
		return unknownRange
	}
	s := ValueRange{MayHaveNull: mayHaveNull, MayHaveNaN: mayHaveNaN && isFloat(t)}
	if lower == nil || upper == nil {
		return s
	}
	lo, loErr := batch.DecodeBound(t, lower)
	hi, hiErr := batch.DecodeBound(t, upper)
	switch {
	case loErr != nil || hiErr != nil || batch.Compare(lo, hi) > 0 || lo == nanValue || hi == nanValue:
		return s
	case t.Equals(iceberg.PrimitiveTypes.UUID) && lo != hi:
		return s // Java orders UUIDs by signed halves, everyone else by bytes.
	case isFloat(t):
		// Writers disagree on the sign of a zero bound.
		if lo.Float() == 0 {
			lo = batch.Float(math.Copysign(0, -1))
		}
		if hi.Float() == 0 {
			hi = batch.Float(0)
		}
	}
	s.Lower, s.Upper = lo, hi
	return s
}

var nanValue = batch.Float(math.NaN())

func (s ValueRange) isBounded() bool { return !s.Lower.IsNull() }

func (s ValueRange) contains(v batch.Value) bool {
	switch {
	case v.IsNull():
		return s.MayHaveNull
	case v == nanValue:
		return s.MayHaveNaN
	case s.IsEmpty:
		return false
	}
	return !s.isBounded() || batch.Compare(s.Lower, v) <= 0 && batch.Compare(v, s.Upper) <= 0
}

// Overlaps reports whether two ranges of one field may have a value in common.
func (s ValueRange) Overlaps(other ValueRange) bool {
	switch {
	case s.MayHaveNull && other.MayHaveNull, s.MayHaveNaN && other.MayHaveNaN:
		return true
	case s.IsEmpty || other.IsEmpty:
		return false
	case !s.isBounded() || !other.isBounded():
		return true
	}
	return batch.Compare(s.Lower, other.Upper) <= 0 && batch.Compare(other.Lower, s.Upper) <= 0
}

// getSingleValue returns the only value in the range, if there is exactly one.
func (s ValueRange) getSingleValue() (batch.Value, bool) {
	if s.IsEmpty {
		return batch.Value{}, s.MayHaveNull && !s.MayHaveNaN
	}
	return s.Lower, s.isBounded() && s.Lower == s.Upper && !s.MayHaveNull && !s.MayHaveNaN
}

// projectToField converts a range of field from to a range of field to, which has the same source column.
func (s ValueRange) projectToField(from, to partition.Field) ValueRange {
	if from.IsUnknown() || to.IsUnknown() {
		return unknownRange
	}
	out := ValueRange{MayHaveNull: s.MayHaveNull, MayHaveNaN: s.MayHaveNaN, IsEmpty: s.IsEmpty}
	if !s.isBounded() || s.Lower != s.Upper && (isBucket(from) || isBucket(to)) {
		return out
	}
	lo, loOK := deriveValue(from, getLowestActualValue(from, s.Lower), to)
	hi, hiOK := deriveValue(from, s.Upper, to)
	_, truncates := to.Transform.(iceberg.TruncateTransform)
	hasOverflowed := truncates && batch.Compare(lo, s.Lower) > 0
	if loOK && hiOK && !hasOverflowed && batch.Compare(lo, hi) <= 0 {
		out.Lower, out.Upper = lo, hi
	}
	return out
}

func isBucket(f partition.Field) bool {
	_, ok := f.Transform.(iceberg.BucketTransform)
	return ok
}

// MayMatch reports whether files whose values of field are in s may have rows that satisfy term.
func (s ValueRange) MayMatch(field partition.Field, term partition.Term) bool {
	switch {
	case field.SourceID != term.Field.SourceID || !field.IsKey() || term.Field.IsVoid():
		return true
	case field.IsEquivalent(term.Field):
		return s.contains(term.Value)
	}
	field.Source = term.Field.Source // term may have the column's type from before a promotion.
	if v, ok := deriveValue(term.Field, term.Value, field); ok {
		roundedUp := getTimeUnit(field) != notTime && v.Int() < 0
		return s.contains(v) || roundedUp && s.contains(batch.Int(v.Int()+1))
	}
	return s.projectToField(field, term.Field).contains(term.Value)
}

func newSingleValueRange(v batch.Value) ValueRange {
	if v.IsNull() || v == nanValue {
		return ValueRange{MayHaveNull: v.IsNull(), MayHaveNaN: !v.IsNull(), IsEmpty: true}
	}
	return ValueRange{Lower: v, Upper: v}
}

// GetColumnRange bounds the values of column id in f, whose partition spec is spec. In a data file, an identity partition value
// overrides the stored column and its statistics.
func (f *File) GetColumnRange(spec partition.Spec, id int, t iceberg.Type) ValueRange {
	for i, field := range spec.Fields {
		if field.SourceID == id && field.IsIdentity() && f.Content == iceberg.EntryContentData {
			return newSingleValueRange(f.Partition[i])
		}
	}
	return f.getStoredRange(id, t)
}

// MatchStoredColumn compares the column that f stores with value, by its statistics alone.
func (f *File) MatchStoredColumn(id int, t iceberg.Type, value batch.Value) Match {
	return f.getStoredRange(id, t).matchValue(value)
}

func (s ValueRange) matchValue(value batch.Value) Match {
	if !s.contains(value) {
		return MatchNone
	}
	if _, ok := s.getSingleValue(); ok {
		return MatchAll
	}
	return MatchSome
}

func (f *File) getStoredRange(id int, t iceberg.Type) ValueRange {
	c, ok := f.Stats.FindColumn(id)
	switch {
	case !ok:
		return unknownRange
	case c.NullCount == f.RowCount:
		return ValueRange{MayHaveNull: true, IsEmpty: true}
	}
	// Some writers leave the rows where an enclosing struct is null out of both counts.
	null := c.NullCount != 0 || c.ValueCount >= 0 && c.ValueCount != f.RowCount
	return ParseValueRange(t, null, c.NaNCount != 0, c.Lower, c.Upper)
}
