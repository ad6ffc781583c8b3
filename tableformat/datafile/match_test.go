package datafile

import (
	"flag"
	"math"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// TestMain fixes the seed of the properties. -rapid.seed=0 picks a new one.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

var types = iceberg.PrimitiveTypes

func newField(t iceberg.Type, transform iceberg.Transform) partition.Field {
	return partition.Field{Name: transform.String(), SourceID: 1, Source: t, Transform: transform}
}

var (
	identity   iceberg.Transform = iceberg.IdentityTransform{}
	transforms                   = []iceberg.Transform{
		identity, iceberg.VoidTransform{},
		iceberg.YearTransform{}, iceberg.MonthTransform{}, iceberg.DayTransform{}, iceberg.HourTransform{},
		iceberg.BucketTransform{NumBuckets: 2}, iceberg.BucketTransform{NumBuckets: 3}, iceberg.BucketTransform{NumBuckets: 4},
		iceberg.TruncateTransform{Width: 1}, iceberg.TruncateTransform{Width: 2}, iceberg.TruncateTransform{Width: 10},
	}
)

func generateNear(step int64, centers ...int64) *rapid.Generator[batch.Value] {
	return rapid.Custom(func(t *rapid.T) batch.Value {
		return batch.Int(rapid.SampledFrom(centers).Draw(t, "centre") + step*rapid.Int64Range(-3, 3).Draw(t, "steps"))
	})
}

var domains = []struct {
	t      iceberg.Type
	values *rapid.Generator[batch.Value]
}{
	{types.Int32, generateNear(1, 0, 10, math.MinInt32+3, math.MaxInt32-3)},
	{types.Date, generateNear(1, 0, 31, -365, 365)},
	{types.TimestampTz, generateNear(1800e6, 0, 86400e6, -31*86400e6, 365*86400e6)},
	{types.TimestampNs, generateNear(1800e9, 0, -365*86400e9, 31*86400e9)},
	{types.String, rapid.Map(rapid.StringOfN(rapid.RuneFrom([]rune("ab地")), 0, 3, -1), batch.Bytes)},
	{types.Float64, rapid.Map(rapid.SampledFrom([]float64{0, math.Copysign(0, -1), 1, -1, math.NaN()}), batch.Float)},
}

// drawStats returns correct statistics for rows, with a random part omitted.
func drawStats(t *rapid.T, columnType iceberg.Type, rows []batch.Value) Stats {
	c := ColumnStats{ID: 1, Size: -1, ValueCount: int64(len(rows))}
	var comparableValues []batch.Value
	for _, v := range rows {
		switch {
		case v.IsNull():
			c.NullCount++
		case v == nanValue:
			c.NaNCount++
		default:
			comparableValues = append(comparableValues, v)
		}
	}
	if len(comparableValues) > 0 {
		c.Lower = batch.EncodeBound(columnType, slices.MinFunc(comparableValues, batch.Compare))
		c.Upper = batch.EncodeBound(columnType, slices.MaxFunc(comparableValues, batch.Compare))
	}
	switch rapid.IntRange(0, 7).Draw(t, "omission") {
	case 4:
		c.NullCount = -1
	case 5:
		c.NaNCount = -1
	case 6:
		c.Upper = nil
	case 7:
		return nil
	}
	return Stats(nil).Append(&c)
}

func TestMatchAndInferValueAgreeWithRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		domain := rapid.SampledFrom(domains).Draw(t, "domain")
		var fields []partition.Field
		for _, transform := range transforms {
			if transform.CanTransform(domain.t) {
				fields = append(fields, newField(domain.t, transform))
			}
		}
		transformValue := func(f partition.Field, v batch.Value) batch.Value {
			result, ok := applyTransform(f, v)
			require.True(t, ok)
			return result
		}
		values := rapid.OneOf(domain.values, domain.values, rapid.Just(batch.Value{}))
		all := rapid.SliceOfN(values, 1, 6).Draw(t, "rows")
		probes := append(rapid.SliceOfN(values, 4, 4).Draw(t, "probes"), all...)

		for _, written := range fields {
			spec, value := partition.Spec{Fields: []partition.Field{written}}, transformValue(written, all[0])
			rows := slices.DeleteFunc(slices.Clone(all), func(v batch.Value) bool { return transformValue(written, v) != value })
			f := File{Partition: []batch.Value{value}, RowCount: int64(len(rows)), Stats: drawStats(t, domain.t, rows)}
			var partitions []batch.Value
			for _, row := range all {
				partitions = append(partitions, transformValue(written, row))
			}
			summary := (&File{RowCount: int64(len(all)), Stats: drawStats(t, written.ResultType(), partitions)}).GetColumnRange(partition.Spec{}, 1, written.ResultType())

			for _, key := range fields {
				if v, ok := f.InferValue(spec, key); ok {
					for _, row := range rows {
						require.Equal(t, transformValue(key, row), v, "%s decided under %s", key.Name, written.Name)
					}
				}
				for _, probe := range probes {
					term := partition.Term{Field: key, Value: transformValue(key, probe)}
					satisfiesTerm := func(row batch.Value) bool { return transformValue(key, row) == term.Value }
					switch f.Match(spec, partition.Filter{term}) {
					case MatchNone:
						require.False(t, slices.ContainsFunc(rows, satisfiesTerm), "%v under %s", term, written.Name)
					case MatchAll:
						require.Empty(t, slices.DeleteFunc(slices.Clone(rows), satisfiesTerm), "%v under %s", term, written.Name)
					}
					if slices.ContainsFunc(all, satisfiesTerm) {
						require.True(t, summary.MayMatch(written, term), "%v in a manifest of %s", term, written.Name)
					}
				}
			}
		}
	})
}

func TestMatchPartitionAcrossTransforms(t *testing.T) {
	const day = 18980 // 2021-12-19
	for _, c := range []struct {
		t                iceberg.Type
		written, key     iceberg.Transform
		value, requested batch.Value
		expected         Match
	}{
		{types.Timestamp, iceberg.HourTransform{}, iceberg.DayTransform{}, batch.Int(day*24 + 5), batch.Int(day), MatchAll},
		{types.Timestamp, iceberg.DayTransform{}, iceberg.MonthTransform{}, batch.Int(day), batch.Int(51*12 + 11), MatchAll},
		{types.Timestamp, iceberg.MonthTransform{}, iceberg.YearTransform{}, batch.Int(-2), batch.Int(-1), MatchAll},
		{types.Timestamp, iceberg.MonthTransform{}, iceberg.DayTransform{}, batch.Int(51*12 + 11), batch.Int(day), MatchSome},
		{types.Timestamp, iceberg.MonthTransform{}, iceberg.DayTransform{}, batch.Int(51*12 + 10), batch.Int(day), MatchNone},
		{types.Date, iceberg.DayTransform{}, identity, batch.Int(day), batch.Int(day), MatchAll},
		{types.Int64, iceberg.BucketTransform{NumBuckets: 8}, iceberg.BucketTransform{NumBuckets: 4}, batch.Int(6), batch.Int(2), MatchAll},
		{types.Int64, iceberg.BucketTransform{NumBuckets: 4}, iceberg.BucketTransform{NumBuckets: 8}, batch.Int(1), batch.Int(6), MatchNone},
		{types.String, identity, iceberg.TruncateTransform{Width: 1}, batch.Bytes("地图"), batch.Bytes("地"), MatchAll},
		{types.String, iceberg.BucketTransform{NumBuckets: 4}, identity, batch.Value{}, batch.Value{}, MatchAll},
		{types.String, iceberg.VoidTransform{}, identity, batch.Value{}, batch.Value{}, MatchSome},
		// Old Java put the last hour of 1969 in hour 0.
		{types.Timestamp, iceberg.HourTransform{}, identity, batch.Int(0), batch.Int(-5), MatchSome},
		{types.Timestamp, iceberg.HourTransform{}, iceberg.YearTransform{}, batch.Int(0), batch.Int(0), MatchSome},
	} {
		spec := partition.Spec{Fields: []partition.Field{newField(c.t, c.written)}}
		actual := MatchPartition(spec, []batch.Value{c.value}, partition.Filter{{Field: newField(c.t, c.key), Value: c.requested}})
		assert.Equal(t, c.expected, actual, "%s requested of %s", c.key, c.written)
	}
}

func TestInferValueFromBoundsRequiresNoNulls(t *testing.T) {
	bound := func(days int64) []byte { return batch.EncodeBound(types.Date, batch.Int(days)) }
	for _, c := range []struct {
		values, nulls int64
		decided       bool
	}{{9, 0, true}, {9, 1, false}, {9, -1, false}, {8, 0, false}} {
		f := File{RowCount: 9, Stats: Stats(nil).Append(&ColumnStats{ID: 1, ValueCount: c.values, NullCount: c.nulls, Lower: bound(370), Upper: bound(700)})}
		// The bounds are from before the column was promoted.
		year, decided := f.InferValue(partition.Spec{}, newField(types.Timestamp, iceberg.YearTransform{}))
		assert.Equal(t, c.decided, decided, "%+v", c)
		assert.Equal(t, batch.Int(1), year)
	}
}

func TestStatsDistinguishUnknownFromEmptyBounds(t *testing.T) {
	columns := []ColumnStats{
		{ID: DeletedPathID, Size: math.MaxInt64, ValueCount: 0, NullCount: -1, NaNCount: -1, Lower: []byte{}, Upper: nil},
		{ID: 1, Size: -1, ValueCount: 3, NullCount: 2, NaNCount: 1, Lower: nil, Upper: []byte("z")},
	}
	var stats Stats
	for _, c := range columns {
		stats = stats.Append(&c)
	}
	assert.Equal(t, columns, stats.AppendAll(nil))
	_, ok := stats.FindColumn(2)
	assert.False(t, ok)
}
