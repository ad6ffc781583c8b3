package partition

import (
	"math"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"pgregory.net/rapid"

	"icefs/tableformat/batch"
)

func TestStoragePathMatchesJava(t *testing.T) {
	identity := iceberg.IdentityTransform{}
	for _, c := range []struct {
		source    iceberg.Type
		transform iceberg.Transform
		value     batch.Value
		expected  string
	}{
		{types.TimestampTz, iceberg.HourTransform{}, batch.Int(-1), "1969-12-31-23"},
		{types.TimestampTz, iceberg.DayTransform{}, batch.Int(-1), "1969-12-31"},
		{types.TimestampNs, iceberg.MonthTransform{}, batch.Int(-1), "1969-12"},
		{types.Date, iceberg.YearTransform{}, batch.Int(-719162), "0001"},
		{types.TimestampTz, identity, batch.Int(1729764124e6), "2024-10-24T10%3A02%3A04%2B00%3A00"},
		{types.Timestamp, identity, batch.Int(120), "1970-01-01T00%3A00%3A00.00012"},
		{types.Time, identity, batch.Int(3600e6), "01%3A00"},
		{types.Time, identity, batch.Int(100e3), "00%3A00%3A00.100"},
		{types.Float64, identity, batch.Float(1), "1.0"},
		{types.Float64, identity, batch.Float(1e7), "1.0E7"},
		{types.Float64, identity, batch.Float(-0.00012), "-1.2E-4"},
		{types.Float32, identity, batch.Float(float64(float32(0.1))), "0.1"},
		{types.Float64, identity, batch.Float(math.Inf(-1)), "-Infinity"},
		{iceberg.DecimalTypeOf(9, 2), iceberg.TruncateTransform{Width: 50}, newDecimal(-1), "-0.50"},
		{iceberg.DecimalTypeOf(20, 8), identity, newDecimal(100), "0.00000100"},
		{iceberg.DecimalTypeOf(20, 8), identity, newDecimal(12), "1.2E-7"},
		{iceberg.DecimalTypeOf(20, 8), identity, newDecimal(0), "0E-8"},
		{types.Binary, identity, batch.Bytes("\xff\xfe"), "%2F%2F4%3D"},
		{types.String, identity, batch.Bytes("../a b*~地"), "..%2Fa+b*%7E%E5%9C%B0"},
		{types.String, iceberg.VoidTransform{}, batch.Bytes("x"), "null"},
	} {
		f := Field{Name: "k", Source: c.source, Transform: c.transform}
		v, err := f.Apply(c.value)
		if actual := (Spec{Fields: []Field{f}}).FormatStoragePath([]batch.Value{v}); err != nil || actual != "k="+c.expected {
			t.Errorf("%s of %s is %s, %v; expected k=%s", c.transform, c.source, actual, err, c.expected)
		}
	}
}

func TestLongPathSegmentsAreShortenedAndDistinct(t *testing.T) {
	spec := Spec{Fields: []Field{{Name: "s", Source: types.String, Transform: iceberg.IdentityTransform{}}}}
	longValue := strings.Repeat("地", 100)
	a := spec.FormatStoragePath([]batch.Value{batch.Bytes(longValue + "a")})
	b := spec.FormatStoragePath([]batch.Value{batch.Bytes(longValue + "b")})
	if len(a) > maxSegmentBytes || a == b {
		t.Errorf("got %s and %s", a, b)
	}
}

func TestFormatHumanRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			f := drawField(t, 1)
			v, err := f.Apply(drawValue(t, f.Source))
			if err != nil {
				t.Fatal(err)
			}
			if v.IsNull() {
				continue
			}
			if actual, err := f.ParseHuman(f.FormatHuman(v), nil); err != nil || actual != v {
				t.Fatalf("%s of %s: %q parses as %v, %v; expected %v", f.Transform, f.Source, f.FormatHuman(v), actual, err, v)
			}
		}
	})
}

func TestParseHumanRejectsInvalidValues(t *testing.T) {
	for s, transform := range map[string]iceberg.Transform{
		"21": iceberg.YearTransform{}, "2021-13": iceberg.MonthTransform{}, "2021": iceberg.MonthTransform{},
		"2021-02-29": iceberg.DayTransform{}, "2021-01-01-24": iceberg.HourTransform{}, "": iceberg.YearTransform{},
		"8": iceberg.BucketTransform{NumBuckets: 8}, "-1": iceberg.BucketTransform{NumBuckets: 8},
	} {
		if v, err := (Field{Source: types.Timestamp, Transform: transform}).ParseHuman(s, nil); err == nil {
			t.Errorf("%q parses under %s as %v", s, transform, v)
		}
	}
}
