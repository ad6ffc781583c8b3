package predicate

import (
	"math"
	"slices"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// MatchFile evaluates the predicate on the partition values and statistics of file, whose partition spec is spec.
// It returns MatchNone or MatchAll only if that holds for every row.
func (p Predicate) MatchFile(spec partition.Spec, file *datafile.File) datafile.Match {
	return p.root.matchFile(spec, file)
}

func (n node) matchFile(spec partition.Spec, file *datafile.File) datafile.Match {
	if n.leaf != nil {
		return n.leaf.matchFile(spec, file)
	}
	result, decisive := datafile.MatchAll, datafile.MatchNone
	if n.isOr {
		result, decisive = decisive, result
	}
	for _, child := range n.children {
		switch match := child.matchFile(spec, file); match {
		case decisive:
			return match
		case datafile.MatchSome:
			result = match
		}
	}
	return result
}

// outcomes records which results a leaf may have in the rows of a file.
type outcomes struct{ mayMatch, mayFail bool }

func (o *outcomes) add(isMatch bool) {
	o.mayMatch, o.mayFail = o.mayMatch || isMatch, o.mayFail || !isMatch
}

func (l *leaf) matchFile(spec partition.Spec, file *datafile.File) datafile.Match {
	t := l.column.Source
	stored := file.GetColumnRange(spec, l.column.SourceID, t)
	var bounds interval
	if !stored.Lower.IsNull() {
		bounds = interval{stored.Lower, getSuccessor(t, stored.Upper)}
	}
	avoidsListedValues := false
	for i, field := range spec.Fields {
		if field.SourceID != l.column.SourceID || !field.IsKey() {
			continue
		}
		value := file.Partition[i]
		if value.IsNull() {
			stored = datafile.ValueRange{MayHaveNull: true, IsEmpty: true}
			break
		}
		stored.MayHaveNull = false
		bounds = bounds.intersect(getSourceInterval(field.Transform, t, value))
		if bucket, ok := field.Transform.(iceberg.BucketTransform); ok && l.castParser == nil {
			buckets := l.listBuckets(bucket)
			_, isListed := slices.BinarySearch(buckets, value.Int())
			avoidsListedValues = avoidsListedValues || buckets != nil && !isListed
		}
	}

	var o outcomes
	if stored.MayHaveNull {
		o.add(l.values.hasNull)
	}
	if stored.MayHaveNaN && isFloat(t) {
		o.add(l.values.contains(nan))
	}
	switch {
	case stored.IsEmpty:
	case l.castParser != nil && (bounds.start.IsNull() || getSuccessor(t, bounds.start) != bounds.end):
		return datafile.MatchSome
	case l.castParser != nil:
		v := batch.NewVector(t)
		v.AppendValue(bounds.start)
		o.add(l.values.contains(l.castStrings(v).Value(0)))
	case avoidsListedValues:
		o.add(l.values.hasMinimum)
	default:
		l.values.addOutcomes(&o, bounds)
	}
	switch {
	case o.mayMatch == o.mayFail: // Neither is possible only if the metadata contradicts itself.
		return datafile.MatchSome
	case o.mayMatch:
		return datafile.MatchAll
	}
	return datafile.MatchNone
}

// addOutcomes adds the results of testing each value of bounds.
func (s valueSet) addOutcomes(o *outcomes, bounds interval) {
	first, last := s.countBoundaries(bounds.start), len(s.boundaries)
	if !bounds.end.IsNull() {
		last, _ = slices.BinarySearchFunc(s.boundaries, bounds.end, batch.Compare)
	}
	o.add(s.hasSegment(first))
	if first != last {
		o.add(!s.hasSegment(first))
	}
}

func (a interval) intersect(b interval) interval {
	if batch.Compare(b.start, a.start) > 0 {
		a.start = b.start
	}
	if a.end.IsNull() || !b.end.IsNull() && batch.Compare(b.end, a.end) < 0 {
		a.end = b.end
	}
	return a
}

// maxRangeValues bounds the values of ranges that are hashed. A longer range is likely to cover all buckets.
const maxRangeValues = 256

// listBuckets returns the sorted buckets of the leaf's listValues, or nil if there are too many values.
func (l *leaf) listBuckets(transform iceberg.BucketTransform) []int64 {
	if cached, ok := l.bucketsByCount.Load(transform.NumBuckets); ok {
		return cached.([]int64)
	}
	field := l.column
	field.Transform = transform
	values, _ := l.values.listValues(l.valueType, len(l.values.boundaries)+maxRangeValues)
	var buckets []int64
	for _, value := range values {
		bucket, err := field.Apply(value)
		if err != nil {
			break
		}
		buckets = append(buckets, bucket.Int())
	}
	slices.Sort(buckets)
	buckets = slices.Clone(slices.Compact(buckets))
	l.bucketsByCount.Store(transform.NumBuckets, buckets)
	return buckets
}

// getSourceInterval bounds the values of type t that transform maps to value, which is not null.
func getSourceInterval(transform iceberg.Transform, t iceberg.Type, value batch.Value) interval {
	var getFirstHour func(period int64) int64
	switch transform := transform.(type) {
	case iceberg.TruncateTransform:
		return getTruncatedInterval(int64(transform.Width), t, value)
	case iceberg.HourTransform:
		getFirstHour = func(hours int64) int64 { return hours }
	case iceberg.DayTransform:
		getFirstHour = func(days int64) int64 { return days * 24 }
	case iceberg.MonthTransform:
		getFirstHour = getFirstHourOfMonth
	case iceberg.YearTransform:
		getFirstHour = func(years int64) int64 { return getFirstHourOfMonth(years * 12) }
	default:
		return interval{}
	}
	unitsPerDay := batch.GetUnitsPerDay(t)
	getStart := func(period int64) batch.Value {
		switch hour := getFirstHour(period); {
		case unitsPerDay == 1:
			return batch.Int(hour / 24)
		case unitsPerDay == 0 || max(hour, -hour) > math.MaxInt64/(unitsPerDay/24):
			return batch.Value{}
		default:
			return batch.Int(hour * (unitsPerDay / 24))
		}
	}
	first := value.Int()
	if first <= 0 {
		first-- // Before 0.11, Iceberg for Java rounded times before 1970 up.
	}
	bounds := interval{getStart(first), getStart(value.Int() + 1)}
	// The hour of a timestamp wraps at 32 bits, which maps the extreme timestamps to hours more than 190,000 years from 1970.
	if transform.Equals(iceberg.HourTransform{}) && max(first, -first) > 1<<32-math.MaxInt64/3_600_000_000-3 {
		return interval{}
	}
	return bounds
}

func getFirstHourOfMonth(months int64) int64 {
	years, month := calendar.FloorDivMod(months, 12)
	days, _ := calendar.ToDays(int(1970+years), int(month+1), 1)
	return days * 24
}

func getTruncatedInterval(width int64, t iceberg.Type, value batch.Value) interval {
	switch {
	case width <= 0:
		return interval{}
	case isDecimal(t):
		return interval{value, addToDecimal(value, uint64(width))}
	case isBytes(t):
		length := len(value.Bytes())
		if t.Equals(iceberg.PrimitiveTypes.String) {
			length = utf8.RuneCountInString(value.Bytes())
		}
		if int64(length) < width {
			return interval{value, getSuccessor(t, value)}
		}
		return interval{value, getPrefixEnd(value.Bytes())}
	}
	// Java's arithmetic wraps the lowest integers into the highest partition. A long column may have been an int.
	start := value.Int()
	if width > 1<<30 || start > math.MaxInt64-width || start <= math.MaxInt32 && start > math.MaxInt32-width {
		return interval{}
	}
	return interval{value, batch.Int(start + width)}
}
