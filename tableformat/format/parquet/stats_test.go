package parquet

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/datafile"
	"icefs/test/must"
)

func TestStatisticsDescribeRandomRows(t *testing.T) {
	for seed := range 400 {
		s := batchtest.NewGenerator(seed)
		schema, mode := s.GenerateSchema(2), batchtest.Pick(s, "full", "truncate(1)", "truncate(16)", "truncate(130)")
		b := s.GenerateBatch(schema, batchtest.Pick(s, 1, 5, 300))
		o := must.Get(ParseOptions(iceberg.Properties{metricsProperty: mode, "write.parquet.row-group-size-bytes": "9000"}))
		_, result := writeFile(t, schema, o, b)
		for _, column := range result.Stats.AppendAll(nil) {
			leaf := b.FindLeaf(schema, column.ID)
			if leaf == nil {
				if column.ValueCount != -1 || column.NullCount != -1 || column.Lower != nil || column.Upper != nil {
					t.Errorf("seed %d: a column within a list has %+v", seed, column)
				}
			} else if err := checkStatistics(column, leaf, mode == "full"); err != nil {
				t.Errorf("seed %d, %s, %s: %v", seed, leaf.Type, mode, err)
			}
		}
	}
}

func checkStatistics(column datafile.ColumnStats, v *batch.Vector, isFullMode bool) error {
	var values []batch.Value
	var nulls, nans int64
	for i := range v.Len {
		switch value := v.Value(i); value {
		case batch.Value{}:
			nulls++
		case batch.Float(math.NaN()):
			nans++
		default:
			values = append(values, value)
		}
	}
	if column.ValueCount != int64(v.Len) || column.NullCount != nulls || max(column.NaNCount, 0) != nans || column.Size <= 0 {
		return fmt.Errorf("the counts are %+v, expected %d nulls and %d NaNs", column, nulls, nans)
	}
	isTruncated := !isFullMode && (v.Type == iceberg.StringType{} || v.Type == iceberg.BinaryType{})
	if len(values) == 0 {
		if column.Lower != nil || column.Upper != nil {
			return errors.New("there are bounds without values")
		}
		return nil
	}
	for side, bound := range map[int][]byte{-1: column.Lower, 1: column.Upper} {
		if bound == nil {
			if (isTruncated && side == 1) || (v.Type == iceberg.UUIDType{}) {
				continue
			}
			return errors.New("a bound is missing")
		}
		extreme := slices.MaxFunc(values, func(a, b batch.Value) int { return side * batch.Compare(a, b) })
		order := side * batch.Compare(must.Get(batch.DecodeBound(v.Type, bound)), extreme)
		if order < 0 || (order > 0 && !isTruncated) || (v.Type == iceberg.StringType{} && !utf8.Valid(bound)) {
			return fmt.Errorf("the bound %q does not fit %v", bound, extreme)
		}
	}
	return nil
}

func TestStringBoundsAreTruncatedByCharacter(t *testing.T) {
	o := must.Get(ParseOptions(iceberg.Properties{metricsProperty: "truncate(2)"}))
	for text, expected := range map[string][2]string{
		"ab":                    {"ab", "ab"},
		"abc":                   {"ab", "ac"},
		"北京市":                   {"北京", "北亭"},
		"a\ud7ffz":              {"a\ud7ff", "a\ue000"},
		"a\U0010ffffz":          {"a\U0010ffff", "b"},
		"\U0010ffff\U0010ffffz": {"\U0010ffff\U0010ffff", ""},
	} {
		schema, b := newColumnBatch(iceberg.StringType{}, batch.Bytes(text))
		_, result := writeFile(t, schema, o, b)
		if column, _ := result.Stats.FindColumn(1); [2]string{string(column.Lower), string(column.Upper)} != expected {
			t.Errorf("%q: got %q and %q, expected %q", text, column.Lower, column.Upper, expected)
		}
	}
}

func TestFooterBoundsCoverBothZerosAndAreOmittedWithNaN(t *testing.T) {
	bounds := func(values ...batch.Value) string {
		schema, b := newColumnBatch(iceberg.Float64Type{}, values...)
		file, _ := writeFile(t, schema, Options{}, b)
		stats := must.Get(openBytes(file)).Metadata().RowGroups[0].Columns[0].MetaData.Statistics
		return fmt.Sprintf("%x %x", stats.MinValue, stats.MaxValue)
	}
	for _, zero := range []float64{0, math.Copysign(0, -1)} {
		if actual := bounds(batch.Float(zero)); actual != "0000000000000080 0000000000000000" {
			t.Errorf("%v: %s", zero, actual)
		}
	}
	if actual := bounds(batch.Float(1), batch.Float(math.NaN())); actual != " " {
		t.Errorf("with a NaN: %s", actual)
	}
}

func TestMetricsModesSelectStatistics(t *testing.T) {
	var fields []iceberg.NestedField
	for i, name := range []string{"a", "b", "c"} {
		fields = append(fields, iceberg.NestedField{ID: i + 1, Name: name, Type: iceberg.Int32Type{}, Required: true})
	}
	schema := iceberg.NewSchema(0, fields...)
	for expected, props := range map[string]iceberg.Properties{
		"1:bounds 2:bounds 3:bounds": {},
		"1:counts 3:bounds":          {metricsProperty: "Counts", columnMetricsPrefix + "b": "none", columnMetricsPrefix + "c": "full"},
		"1:bounds 3:counts":          {"write.metadata.metrics.max-inferred-column-defaults": "1", columnMetricsPrefix + "c": "counts"},
	} {
		_, result := writeFile(t, schema, must.Get(ParseOptions(props)), batchtest.NewGenerator(0).GenerateBatch(schema, 3))
		var actual []string
		for _, column := range result.Stats.AppendAll(nil) {
			actual = append(actual, fmt.Sprint(column.ID, ":", map[bool]string{true: "counts", false: "bounds"}[column.Lower == nil]))
		}
		if strings.Join(actual, " ") != expected {
			t.Errorf("%v: got %s, expected %s", props, actual, expected)
		}
	}
}

func TestInvalidPropertyErrorIncludesKey(t *testing.T) {
	for key, value := range map[string]string{
		codecProperty: "lzo", metricsProperty: "truncate(0)", "write.target-file-size-bytes": "0", "write.parquet.compression-level": "high",
	} {
		if _, err := ParseOptions(iceberg.Properties{key: value}); errkind.GetKind(err) == "" || !strings.Contains(err.Error(), key) {
			t.Errorf("%s=%s: %v", key, value, err)
		}
	}
}
