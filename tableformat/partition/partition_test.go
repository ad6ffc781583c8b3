package partition

import (
	"math"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"pgregory.net/rapid"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
)

var types = iceberg.PrimitiveTypes

// microsLimit is about 9,000 years.
const microsLimit = 1 << 58

func drawType(t *rapid.T) iceberg.Type {
	return rapid.SampledFrom([]iceberg.Type{
		types.Bool, types.Int32, types.Int64, types.Float32, types.Float64, types.Date, types.Time,
		types.Timestamp, types.TimestampTz, types.TimestampNs, types.TimestampTzNs, types.String, types.Binary,
		types.UUID, iceberg.FixedTypeOf(3), iceberg.DecimalTypeOf(18, 2), iceberg.DecimalTypeOf(38, 10),
	}).Draw(t, "type")
}

func drawField(t *rapid.T, sourceID int) Field {
	source := drawType(t)
	n := rapid.OneOf(rapid.IntRange(1, 12), rapid.IntRange(1, math.MaxInt32)).Draw(t, "n")
	transforms := slices.DeleteFunc([]iceberg.Transform{
		iceberg.BucketTransform{NumBuckets: n}, iceberg.TruncateTransform{Width: n}, iceberg.IdentityTransform{},
		iceberg.YearTransform{}, iceberg.MonthTransform{}, iceberg.DayTransform{}, iceberg.HourTransform{},
		iceberg.VoidTransform{},
	}, func(transform iceberg.Transform) bool { return !transform.CanTransform(source) })
	return Field{Name: "key", SourceID: sourceID, Source: source, Transform: rapid.SampledFrom(transforms).Draw(t, "transform")}
}

func drawValue(t *rapid.T, source iceberg.Type) batch.Value {
	drawInt := func(low, high int64) batch.Value { return batch.Int(rapid.Int64Range(low, high).Draw(t, "int")) }
	drawBytes := func(low, high int) batch.Value {
		return batch.Bytes(string(rapid.SliceOfN(rapid.Byte(), low, high).Draw(t, "bytes")))
	}
	switch source := source.(type) {
	case iceberg.BooleanType:
		return drawInt(0, 1)
	case iceberg.Int32Type:
		return drawInt(math.MinInt32, math.MaxInt32)
	case iceberg.DateType:
		return drawInt(-4e6, 4e6)
	case iceberg.TimeType:
		return drawInt(0, calendar.MicrosPerDay-1)
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return drawInt(-microsLimit, microsLimit)
	case iceberg.Float32Type, iceberg.Float64Type:
		special := rapid.SampledFrom([]float32{float32(math.NaN()), float32(math.Inf(-1)), float32(math.Copysign(0, -1))})
		return batch.Float(float64(rapid.OneOf(rapid.Float32(), special).Draw(t, "float")))
	case iceberg.StringType:
		return batch.Bytes(rapid.StringOf(rapid.RuneFrom([]rune("ab\x00é地😀"))).Draw(t, "string"))
	case iceberg.BinaryType:
		return drawBytes(0, 20)
	case iceberg.UUIDType:
		return drawBytes(16, 16)
	case iceberg.FixedType:
		return drawBytes(source.Len(), source.Len())
	case iceberg.DecimalType:
		if source.Precision() > batch.MaxInt64Precision {
			return batch.Decimal(rapid.Int64Range(-1e18, 1e18).Draw(t, "hi"), rapid.Uint64().Draw(t, "lo"))
		}
		return newDecimal(drawInt(-1e17, 1e17).Int())
	}
	return drawInt(math.MinInt64, math.MaxInt64)
}

func newDecimal(unscaled int64) batch.Value { return batch.Decimal(unscaled>>63, uint64(unscaled)) }

func TestTransformsMatchIcebergGo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			f := drawField(t, 1)
			v := drawValue(t, f.Source)
			var expected batch.Value
			if out := f.Transform.Apply(iceberg.Optional[iceberg.Literal]{Valid: true, Val: batchtest.ToLiteral(v, f.Source)}); out.Valid {
				expected = batchtest.FromLiteral(out.Val)
			}
			if actual, err := f.Apply(v); err != nil || actual != expected {
				t.Fatalf("%s of %s %v = %v, %v; expected %v", f.Transform, f.Source, v, actual, err, expected)
			}
		}
	})
}

func TestBucketHashesMatchTheSpecification(t *testing.T) {
	for _, c := range []struct {
		source iceberg.Type
		value  batch.Value
		hash   int32
	}{
		{types.Int32, batch.Int(34), 2017239379},
		{types.Int64, batch.Int(34), 2017239379},
		{iceberg.DecimalTypeOf(9, 2), newDecimal(1420), -500754589},
		{types.Date, batch.Int(17486), -653330422},
		{types.Time, batch.Int(81068e6), -662762989},
		{types.Timestamp, batch.Int(1510871468e6), -2047944441},
		{types.TimestampNs, batch.Int(1510871468e9 + 1001), -1207196810},
		{types.String, batch.Bytes("iceberg"), 1210000089},
		{types.Binary, batch.Bytes("\x00\x01\x02\x03"), -188683207},
	} {
		f := Field{Source: c.source, Transform: iceberg.BucketTransform{NumBuckets: math.MaxInt32}}
		if actual, err := f.Apply(c.value); err != nil || actual.Int() != int64(c.hash&math.MaxInt32) {
			t.Errorf("bucket of %s = %d, %v; expected %d", c.source, actual.Int(), err, c.hash&math.MaxInt32)
		}
	}
}

func TestUncomputableFieldsReturnErrors(t *testing.T) {
	zorder, err := iceberg.ParseTransform("zorder")
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range []Field{
		{Name: "unknown", Source: types.Int32, Transform: zorder},
		{Name: "dropped", Transform: iceberg.BucketTransform{NumBuckets: 8}},
		{Name: "mistyped", Source: types.Date, Transform: iceberg.HourTransform{}},
	} {
		if _, err := f.Apply(batch.Int(1)); err == nil {
			t.Errorf("the %s field gave a value", f.Name)
		}
		if _, err := NewGrouper(iceberg.NewSchema(0), []Field{f}); err == nil {
			t.Errorf("the %s field gave a grouper", f.Name)
		}
	}
}

// drawRows returns rows that repeat a few values, with each row's partition values.
func drawRows(t *rapid.T, schema *iceberg.Schema, fields []Field) (*batch.Batch, [][]batch.Value) {
	b := batch.New(schema)
	b.Len = rapid.IntRange(0, 200).Draw(t, "rows")
	partitions := make([][]batch.Value, b.Len)
	for i, f := range fields {
		pool := make([]batch.Value, rapid.IntRange(1, 20).Draw(t, "distinct"))
		for j := range pool[1:] {
			pool[j] = drawValue(t, f.Source)
		}
		for row := range b.Len {
			v := rapid.SampledFrom(pool).Draw(t, "value")
			b.Columns[i].AppendValue(v)
			result, err := f.Apply(v)
			if err != nil {
				t.Fatal(err)
			}
			partitions[row] = append(partitions[row], result)
		}
	}
	return b, partitions
}

func TestGroupsAndFiltersAgreeWithApply(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			fields  []Field
			columns []iceberg.NestedField
		)
		for i := range rapid.IntRange(0, 3).Draw(t, "fields") {
			fields = append(fields, drawField(t, i+1))
			columns = append(columns, iceberg.NestedField{ID: i + 1, Name: string(rune('a' + i)), Type: fields[i].Source})
		}
		schema := iceberg.NewSchema(0, columns...)
		grouper, err := NewGrouper(schema, fields)
		if err != nil {
			t.Fatal(err)
		}
		for range 3 {
			b, partitions := drawRows(t, schema, fields)
			expected := map[string][]int32{}
			for row, values := range partitions {
				expected[EncodeKey(values)] = append(expected[EncodeKey(values)], int32(row))
			}
			groups, err := grouper.Group(b)
			if err != nil || len(groups) != len(expected) {
				t.Fatalf("%d groups, %v; expected %d", len(groups), err, len(expected))
			}
			for _, group := range groups {
				if group.Key != EncodeKey(group.Values) || !slices.Equal(group.Rows, expected[group.Key]) {
					t.Fatalf("group %v has rows %v, expected %v", group.Values, group.Rows, expected[group.Key])
				}
				var filter Filter
				for i, f := range fields {
					filter = append(filter, Term{f, group.Values[i]})
				}
				if rows, err := filter.Select(schema, b, nil); err != nil || !slices.Equal(rows, group.Rows) {
					t.Fatalf("filter %v selects %v, %v; expected %v", group.Values, rows, err, group.Rows)
				}
			}
		}
	})
}

func TestGrouperCacheResetKeepsPartitionsDistinct(t *testing.T) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: types.Int64})
	grouper, err := NewGrouper(schema, []Field{{SourceID: 1, Source: types.Int64, Transform: iceberg.IdentityTransform{}}})
	if err != nil {
		t.Fatal(err)
	}
	b := batch.New(schema)
	for first := 0; first < 2*maxCachedGroups; first += b.Len {
		b.Reset()
		for b.Len = 0; b.Len < 50000; b.Len++ {
			b.Columns[0].AppendValue(batch.Int(int64(first + b.Len)))
		}
		groups, err := grouper.Group(b)
		if err != nil || len(groups) != b.Len {
			t.Fatalf("%d groups, %v", len(groups), err)
		}
		for _, group := range groups {
			if group.Values[0].Int() != int64(first)+int64(group.Rows[0]) {
				t.Fatalf("row %d is in partition %v", group.Rows[0], group.Values)
			}
		}
	}
}

func BenchmarkGroup(b *testing.B) {
	const rows = 8192
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "short", Type: types.String},
		iceberg.NestedField{ID: 2, Name: "long", Type: types.String},
		iceberg.NestedField{ID: 3, Name: "ts", Type: types.TimestampTz})
	input := batch.New(schema)
	for input.Len = 0; input.Len < rows; input.Len++ {
		random := int64(uint32(input.Len) * 2654435761 >> 8)
		input.Columns[0].AppendValue(batch.Bytes("city" + string(rune('a'+random%16))))
		input.Columns[1].AppendValue(batch.Bytes("a longer name " + string(rune('a'+random%16))))
		input.Columns[2].AppendValue(batch.Int(16e14 + random*8e6))
	}
	for name, f := range map[string]Field{
		"short":  {SourceID: 1, Source: types.String, Transform: iceberg.IdentityTransform{}},
		"long":   {SourceID: 2, Source: types.String, Transform: iceberg.IdentityTransform{}},
		"month":  {SourceID: 3, Source: types.TimestampTz, Transform: iceberg.MonthTransform{}},
		"bucket": {SourceID: 3, Source: types.TimestampTz, Transform: iceberg.BucketTransform{NumBuckets: 16}},
	} {
		b.Run(name, func(b *testing.B) {
			grouper, err := NewGrouper(schema, []Field{f})
			if err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				if _, err := grouper.Group(input); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/row")
		})
	}
}
