package predicate

import (
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/datafile"
	"icefs/tableformat/evolve"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
	"icefs/test/must"
)

// generateRows returns rows of a column a (id 1) and a field s.b (id 3), with few distinct and often adjacent values.
func generateRows(g *batchtest.Generator, rowCount int) (*iceberg.Schema, *batch.Batch, []modelColumn) {
	nested := iceberg.NestedField{ID: 3, Name: "b", Type: batchtest.Pick(g, batchtest.Primitives...)}
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "a", Type: batchtest.Pick(g, batchtest.Primitives...)},
		iceberg.NestedField{ID: 2, Name: "s", Type: &iceberg.StructType{FieldList: []iceberg.NestedField{nested}}})
	b := batch.New(schema)
	columns := []modelColumn{{path: evolve.Path{"a"}, vector: b.Columns[0]}, {path: evolve.Path{"s", "b"}, vector: b.Columns[1].Children[0]}}
	for i := range columns {
		for t := columns[i].vector.Type; len(columns[i].samples) < 6; {
			value := g.GenerateValue(t)
			switch units := batch.GetUnitsPerDay(t); {
			case units > 0 && g.IntN(2) == 0: // at or just before the start of a day
				value = batch.Int((g.Int64N(800)-400)*units - g.Int64N(2))
			case t.Equals(iceberg.Int32Type{}) && g.IntN(2) == 0:
				value = batch.Int(batchtest.Pick[int64](g, math.MinInt32, math.MaxInt32, -11, -10, 0, 9, 10))
			case t.Equals(iceberg.Int64Type{}) && g.IntN(2) == 0:
				value = batch.Int(batchtest.Pick[int64](g, math.MinInt64, math.MaxInt64, 1<<53+1, 1<<53+2, 1<<53+3, 9, 10))
			case isFloat(t) && g.IntN(2) == 0:
				value = batch.Float(batchtest.Pick(g, 0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1)))
			}
			columns[i].samples = append(columns[i].samples, value)
		}
	}
	for ; b.Len < rowCount; b.Len++ {
		b.Columns[0].AppendValue(batchtest.Pick(g, append(columns[0].samples, batch.Value{})...))
		if g.IntN(8) == 0 {
			b.Columns[1].AppendNull()
			continue
		}
		columns[1].vector.AppendValue(batchtest.Pick(g, append(columns[1].samples, batch.Value{})...))
		b.Columns[1].EndRow()
	}
	return schema, b, columns
}

func TestSelectAgreesWithRowByRowEvaluation(t *testing.T) {
	for seed := range 1000 {
		g := batchtest.NewGenerator(seed)
		schema, b, columns := generateRows(g, 16)
		e := generateExpression(g, columns, g.IntN(5))
		p, err := Bind(e.Expression, schema, Options{})
		require.NoError(t, err, "seed %d", seed)
		var expected []int32
		for row := range b.Len {
			if e.evaluate(row) == sqlTrue {
				expected = append(expected, int32(row))
			}
		}
		actual := must.Get(p.Select(schema, b, nil))
		require.True(t, slices.Equal(expected, actual), "seed %d: rows %v, expected %v, for %+v", seed, actual, expected, e.Expression)

		var candidates []int32
		for _, filter := range p.ListPartitionFilters() {
			candidates = append(candidates, must.Get(filter.Select(schema, b, nil))...)
		}
		require.Subset(t, candidates, expected, "seed %d: the partition filters exclude a matching row", seed)
	}
}

func newField(schema *iceberg.Schema, id int, transform iceberg.Transform) partition.Field {
	source, _ := schema.FindTypeByID(id)
	return partition.Field{SourceID: id, Source: source, Transform: transform}
}

// computeStats returns the statistics of v, of which some are omitted or truncated.
func computeStats(g *batchtest.Generator, id int, v *batch.Vector) *datafile.ColumnStats {
	stats := &datafile.ColumnStats{ID: id, ValueCount: int64(v.Len)}
	var values []batch.Value
	for row := range v.Len {
		switch value := v.Value(row); {
		case value.IsNull():
			stats.NullCount++
		case value == nan:
			stats.NaNCount++
		default:
			values = append(values, value)
		}
	}
	if len(values) > 0 && g.IntN(3) > 0 {
		lower, upper := slices.MinFunc(values, batch.Compare), slices.MaxFunc(values, batch.Compare)
		if v.Type.Equals(iceberg.BinaryType{}) && len(upper.Bytes()) > 2 {
			lower, upper = batch.Bytes(lower.Bytes()[:min(2, len(lower.Bytes()))]), getPrefixEnd(upper.Bytes()[:2])
		}
		stats.Lower, stats.Upper = batch.EncodeBound(v.Type, lower), batch.EncodeBound(v.Type, upper)
	}
	stats.NullCount, stats.NaNCount = batchtest.Pick(g, stats.NullCount, stats.NullCount, -1), batchtest.Pick(g, stats.NaNCount, -1)
	return stats
}

func TestMatchFileAgreesWithSelect(t *testing.T) {
	transforms := []iceberg.Transform{
		iceberg.IdentityTransform{}, iceberg.VoidTransform{}, iceberg.BucketTransform{NumBuckets: 3}, iceberg.TruncateTransform{Width: 10},
		iceberg.TruncateTransform{Width: 1}, iceberg.HourTransform{}, iceberg.DayTransform{}, iceberg.MonthTransform{}, iceberg.YearTransform{},
	}
	countsByMatch := map[datafile.Match]int{}
	for seed := range 1500 {
		g := batchtest.NewGenerator(seed)
		schema, b, columns := generateRows(g, 8)
		var spec partition.Spec
		for range 4 {
			if field := newField(schema, batchtest.Pick(g, 1, 3), batchtest.Pick(g, transforms...)); field.Transform.CanTransform(field.Source) {
				spec.Fields = append(spec.Fields, field)
			}
		}
		p := must.Get(Bind(generateExpression(g, columns, g.IntN(3)).Expression, schema, Options{}))
		for _, group := range must.Get(must.Get(partition.NewGrouper(schema, spec.Fields)).Group(b)) {
			rows := b.Take(group.Rows)
			file := &datafile.File{Partition: group.Values, RowCount: int64(rows.Len)}
			for _, id := range []int{1, 3} {
				if g.IntN(2) == 0 {
					file.Stats = file.Stats.Append(computeStats(g, id, rows.FindLeaf(schema, id)))
				}
			}
			match, matchCount := p.MatchFile(spec, file), len(must.Get(p.Select(schema, rows, nil)))
			countsByMatch[match]++
			require.False(t, match == datafile.MatchNone && matchCount > 0 || match == datafile.MatchAll && matchCount < rows.Len,
				"seed %d: the result is %d, but %d of %d rows match", seed, match, matchCount, rows.Len)
			isKept := slices.ContainsFunc(p.ListPartitionFilters(), func(f partition.Filter) bool { return file.Match(spec, f) != datafile.MatchNone })
			require.True(t, isKept || matchCount == 0, "seed %d: the partition filters exclude a file with a matching row", seed)
		}
	}
	assert.Greater(t, min(countsByMatch[datafile.MatchNone], countsByMatch[datafile.MatchAll]), 1000)
}

// newComparison compares the column a with strings.
func newComparison(operator Operator, values ...string) Expression {
	e := Expression{Operator: operator, Operands: []Operand{{Kind: Column, Column: evolve.Path{"a"}}}}
	for _, value := range values {
		e.Operands = append(e.Operands, Operand{Kind: String, Text: value})
	}
	return e
}

func newSchema(t iceberg.Type) *iceberg.Schema {
	return iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "a", Type: t})
}

func negate(e Expression) Expression { return Expression{Operator: Not, Children: []Expression{e}} }

func TestPartitionValuesAloneDecideFiles(t *testing.T) {
	const none, some, all = datafile.MatchNone, datafile.MatchSome, datafile.MatchAll
	types, bucket := iceberg.PrimitiveTypes, iceberg.BucketTransform{NumBuckets: 16}
	for i, c := range []struct {
		columnType iceberg.Type
		transform  iceberg.Transform
		rowValue   string
		expression Expression
		expected   datafile.Match
	}{
		{types.TimestampTz, iceberg.DayTransform{}, "2020-12-31 12:00", newComparison(Less, "2021-01-01"), all},
		{types.TimestampTz, iceberg.DayTransform{}, "2021-01-01 12:00", newComparison(Less, "2021-01-01"), none},
		{types.TimestampTz, iceberg.DayTransform{}, "2021-01-01 12:00", newComparison(Greater, "2021-01-01"), some},
		{types.TimestampTz, iceberg.DayTransform{}, "2020-12-31 12:00", newComparison(Greater, "2020-12-31 23:59:59.999999"), none},
		{types.TimestampNs, iceberg.HourTransform{}, "2021-01-01 12:30", newComparison(Less, "2021-01-01 13:00"), all},
		{types.Date, iceberg.MonthTransform{}, "2020-02-10", negate(newComparison(Greater, "2020-02-29")), all},
		{types.Date, iceberg.MonthTransform{}, "2020-02-10", negate(newComparison(Greater, "2020-02-28")), some},
		{types.Date, iceberg.YearTransform{}, "2020-02-10", newComparison(Less, "2020-01-01"), none},
		{types.Date, iceberg.DayTransform{}, "1969-12-31", newComparison(Equal, "1969-12-30"), some}, // Java before 0.11 rounded up.
		{types.Int32, iceberg.TruncateTransform{Width: 10}, "15", newComparison(Greater, "9.5"), all},
		{types.Int32, iceberg.TruncateTransform{Width: 2}, "15", newComparison(In, "14", "15"), all},
		{iceberg.DecimalTypeOf(9, 2), iceberg.TruncateTransform{Width: 50}, "1.2", newComparison(Less, "1.5"), all},
		{types.String, iceberg.TruncateTransform{Width: 2}, "北京市", newComparison(StartsWith, "北京"), all},
		{types.String, iceberg.TruncateTransform{Width: 2}, "北京市", newComparison(StartsWith, "北京市"), some},
		{types.String, iceberg.TruncateTransform{Width: 2}, "北", newComparison(Equal, "北"), all},
		{types.Int64, bucket, "34", newComparison(In, "1", "2"), none},
		{types.Int64, bucket, "34", negate(newComparison(In, "1", "2")), all},
		{types.Int64, bucket, "34", newComparison(In, "1", "34"), some},
		{types.Float64, iceberg.IdentityTransform{}, "NaN", newComparison(Greater, "Infinity"), all},
		{types.Float64, iceberg.IdentityTransform{}, "-0.0", newComparison(Equal, "0"), all},
	} {
		schema := newSchema(c.columnType)
		field := newField(schema, 1, c.transform)
		file := &datafile.File{RowCount: 1, Partition: []batch.Value{must.Get(field.Apply(must.Get(text.Parse(c.columnType, c.rowValue))))}}
		p := must.Get(Bind(c.expression, schema, Options{}))
		assert.Equal(t, c.expected, p.MatchFile(partition.Spec{Fields: []partition.Field{field}}, file), "case %d", i)
	}
}

func TestTimeRangeGivesPartitionFilters(t *testing.T) {
	e := Expression{Operator: And, Children: []Expression{negate(newComparison(Less, "1970-01-03")), newComparison(Less, "1970-01-05")}}
	schema := newSchema(iceberg.TimestampTzType{})
	filters := must.Get(Bind(e, schema, Options{})).ListPartitionFilters()
	require.Len(t, filters, 2)
	for i, filter := range filters {
		assert.True(t, filter[0].Field.IsEquivalent(newField(schema, 1, iceberg.DayTransform{})))
		assert.Equal(t, []batch.Value{batch.Int(int64(2 + i))}, filter.Values())
	}
}

func TestRebindFollowsFieldIDs(t *testing.T) {
	p := must.Get(Bind(newComparison(Greater, "3000000000"), newSchema(iceberg.Int32Type{}), Options{}))
	promoted := iceberg.NewSchema(1, iceberg.NestedField{ID: 2, Name: "a", Type: iceberg.StringType{}},
		iceberg.NestedField{ID: 1, Name: "renamed", Type: iceberg.Int64Type{}})
	b := batch.New(promoted)
	b.Len = 2
	b.Columns[0].AppendNulls(2)
	b.Columns[1].AppendValue(batch.Int(3e9))
	b.Columns[1].AppendValue(batch.Int(3e9 + 1))
	_, err := p.Select(promoted, b, nil)
	require.ErrorContains(t, err, "of type int")

	p = must.Get(p.Rebind(promoted))
	assert.Equal(t, []int32{1}, must.Get(p.Select(promoted, b, nil)))
	intBound := batch.EncodeBound(iceberg.Int32Type{}, batch.Int(7))
	oldFile := &datafile.File{RowCount: 1, Stats: datafile.Stats{}.Append(&datafile.ColumnStats{ID: 1, ValueCount: 1, Lower: intBound, Upper: intBound})}
	assert.Equal(t, datafile.MatchNone, p.MatchFile(partition.Spec{}, oldFile))

	_, err = p.Rebind(iceberg.NewSchema(2, promoted.Field(0)))
	require.ErrorContains(t, err, "column a of the predicate has been dropped")
}

func TestZeroPredicateMatchesAllRows(t *testing.T) {
	var p Predicate
	schema, b, _ := generateRows(batchtest.NewGenerator(1), 3)
	assert.True(t, must.Get(p.Rebind(schema)).IsAlwaysTrue())
	assert.Equal(t, []int32{0, 1, 2}, must.Get(p.Select(schema, b, nil)))
	assert.Equal(t, datafile.MatchAll, p.MatchFile(partition.Spec{}, &datafile.File{}))
	assert.Equal(t, []partition.Filter{nil}, p.ListPartitionFilters())
}

func BenchmarkSelect(b *testing.B) {
	for _, columnType := range []iceberg.Type{iceberg.Int64Type{}, iceberg.Float64Type{}, iceberg.StringType{}} {
		g, schema := batchtest.NewGenerator(1), newSchema(columnType)
		rows := batch.New(schema)
		for ; rows.Len < 16<<10; rows.Len++ {
			rows.Columns[0].AppendValue(must.Get(text.Parse(columnType, strconv.Itoa(g.IntN(1e6)))))
		}
		var list []string
		for i := range 100_000 {
			list = append(list, strconv.Itoa(10*i))
		}
		for name, e := range map[string]Expression{"less": newComparison(Less, "500000"), "in": newComparison(In, list...)} {
			p := must.Get(Bind(e, schema, Options{}))
			b.Run(columnType.String()+"/"+name, func(b *testing.B) {
				var matches []int32
				for b.Loop() {
					matches = must.Get(p.Select(schema, rows, matches))
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows.Len), "ns/row")
			})
		}
	}
}
