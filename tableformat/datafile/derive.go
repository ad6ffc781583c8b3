package datafile

import (
	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// deriveValue returns the value of field to in the rows where field from has value v, if it is unique: a day determines its month,
// but not the reverse.
func deriveValue(from partition.Field, v batch.Value, to partition.Field) (batch.Value, bool) {
	switch {
	case from.SourceID != to.SourceID || from.IsVoid() || to.IsVoid():
		return batch.Value{}, false
	case from.IsEquivalent(to):
		return v, true
	case to.Source == nil || from.IsUnknown() || to.IsUnknown():
		return batch.Value{}, false
	case v.IsNull():
		return v, true
	case from.IsIdentity():
		return applyTransform(to, v)
	}
	switch a := from.Transform.(type) {
	case iceberg.BucketTransform:
		if b, ok := to.Transform.(iceberg.BucketTransform); ok && b.NumBuckets > 0 && a.NumBuckets%b.NumBuckets == 0 {
			return batch.Int(v.Int() % int64(b.NumBuckets)), true
		}
	case iceberg.TruncateTransform:
		if b, ok := to.Transform.(iceberg.TruncateTransform); ok && isPrefixType(to.Source) && b.Width <= a.Width {
			return applyTransform(to, v)
		}
	default:
		return deriveTimeValue(from, v, to)
	}
	return batch.Value{}, false
}

func deriveTimeValue(from partition.Field, v batch.Value, to partition.Field) (batch.Value, bool) {
	if to.Source.Equals(iceberg.PrimitiveTypes.Date) && to.IsIdentity() {
		return v, getTimeUnit(from) == days
	}
	if getTimeUnit(to) <= getTimeUnit(from) {
		return batch.Value{}, false
	}
	switch getTimeUnit(from) {
	case hours:
		to.Source = iceberg.PrimitiveTypes.Timestamp
		return applyTransform(to, batch.Int(v.Int()*3600e6))
	case days:
		to.Source = iceberg.PrimitiveTypes.Date
		return applyTransform(to, v)
	}
	months := v.Int()
	if months < 0 {
		months -= 11
	}
	return batch.Int(months / 12), true
}

type timeUnit int

const (
	notTime timeUnit = iota
	hours
	days
	months
	years
)

func getTimeUnit(f partition.Field) timeUnit {
	switch f.Transform.(type) {
	case iceberg.HourTransform:
		return hours
	case iceberg.DayTransform:
		return days
	case iceberg.MonthTransform:
		return months
	case iceberg.YearTransform:
		return years
	}
	return notTime
}

// getLowestActualValue returns the lowest value of f among the rows of a file with partition value v. Before 0.11, Iceberg for
// Java rounded times before 1970 up.
func getLowestActualValue(f partition.Field, v batch.Value) batch.Value {
	if getTimeUnit(f) != notTime && !v.IsNull() && v.Int() <= 0 {
		return batch.Int(v.Int() - 1)
	}
	return v
}

func isPrefixType(t iceberg.Type) bool {
	return t.Equals(iceberg.PrimitiveTypes.String) || t.Equals(iceberg.PrimitiveTypes.Binary)
}

func isFloat(t iceberg.Type) bool {
	return t.Equals(iceberg.PrimitiveTypes.Float32) || t.Equals(iceberg.PrimitiveTypes.Float64)
}

func applyTransform(f partition.Field, v batch.Value) (batch.Value, bool) {
	result, err := f.Apply(v)
	return result, err == nil
}
