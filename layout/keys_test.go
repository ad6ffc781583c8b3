package layout

import (
	"flag"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// TestMain fixes the seed of the properties. -rapid.seed=0 picks a new one.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

func TestSegmentEscaping(t *testing.T) {
	formatSegment := func(key string, v batch.Value) string {
		return partition.Term{Field: partition.Field{Name: key, Source: types.String, Transform: identity}, Value: v}.FormatDirectoryName()
	}
	assert.Equal(t, "s=__HIVE_DEFAULT_PARTITION__", formatSegment("s", batch.Value{}))
	for value, expected := range map[string]string{
		"":                           "",
		"null":                       "%6Eull",
		"NULL":                       "%4EULL",
		"nullable":                   "nullable",
		"__HIVE_DEFAULT_PARTITION__": "%5F_HIVE_DEFAULT_PARTITION__",
		"11/12/13":                   "11%2F12%2F13",
		"2024-10-24 10:02:04":        "2024-10-24%2010%3A02%3A04",
		"a+b=100%":                   "a%2Bb%3D100%25",
		"北京\xff":                     "北京%FF",
	} {
		assert.Equal(t, "s="+expected, formatSegment("s", batch.Bytes(value)))
	}
	for key, expected := range map[string]string{"my loc": "my loc", "地": "地", "_x_y": "%5Fx_y", ".x": "%2Ex", "a/b=c:d": "a%2Fb%3Dc%3Ad"} {
		assert.Equal(t, expected+"=v", formatSegment(key, batch.Bytes("v")))
	}
	assert.Equal(t, "100% a+b%zz%4", partition.Unescape("100% a+b%zz%4"))
}

func TestKeyValuesRoundTripThroughDirNames(t *testing.T) {
	ints := func(low, high int64) *rapid.Generator[batch.Value] {
		return rapid.Map(rapid.Int64Range(low, high), batch.Int)
	}
	bytes := func(low, high int) *rapid.Generator[batch.Value] {
		return rapid.Map(rapid.SliceOfN(rapid.Byte(), low, high), func(b []byte) batch.Value { return batch.Bytes(string(b)) })
	}
	floats := rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.NaN(), math.Inf(-1), math.Copysign(0, -1)}))
	decimals := rapid.Map(rapid.Int64(), func(n int64) batch.Value { return batch.Decimal(n>>63, uint64(n)) })
	domains := []struct {
		t      iceberg.Type
		values *rapid.Generator[batch.Value]
	}{
		{types.Bool, ints(0, 1)}, {types.Int32, ints(math.MinInt32, math.MaxInt32)}, {types.Int64, ints(math.MinInt64, math.MaxInt64)},
		{types.Date, ints(math.MinInt32, math.MaxInt32)}, {types.Time, ints(0, 86400e6-1)},
		{types.Timestamp, ints(math.MinInt64, math.MaxInt64)}, {types.TimestampTz, ints(math.MinInt64, math.MaxInt64)},
		{types.TimestampNs, ints(math.MinInt64, math.MaxInt64)}, {types.TimestampTzNs, ints(math.MinInt64, math.MaxInt64)},
		{types.Float64, rapid.Map(floats, batch.Float)},
		{types.Float32, rapid.Map(floats, func(f float64) batch.Value { return batch.Float(float64(float32(f))) })},
		{iceberg.DecimalTypeOf(20, 0), decimals}, {iceberg.DecimalTypeOf(20, 3), decimals}, {iceberg.DecimalTypeOf(38, 30), decimals},
		{types.String, rapid.OneOf(bytes(0, 8), rapid.Map(rapid.StringN(0, 20, -1), batch.Bytes))},
		{types.Binary, bytes(0, 8)}, {iceberg.FixedTypeOf(3), bytes(3, 3)}, {types.UUID, bytes(16, 16)},
	}
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringN(1, 8, -1).Draw(t, "key")
		for _, domain := range domains {
			source := domain.values.Draw(t, domain.t.String())
			for _, transform := range []iceberg.Transform{identity, years, months, days, iceberg.HourTransform{}, newBucketTransform(7), newTruncateTransform(3)} {
				if !transform.CanTransform(domain.t) {
					continue
				}
				key := partition.Field{Name: name, SourceID: 1, Source: domain.t, Transform: transform}
				value, err := key.Apply(source)
				require.NoError(t, err)
				expected := partition.Term{Field: key, Value: value}
				dirName := expected.FormatDirectoryName()
				require.True(t, utf8.ValidString(dirName) && !strings.ContainsAny(dirName, "/:\x00") && strings.Count(dirName, "=") == 1, dirName)
				actual, err := (&partitionKeyIndex{fields: []partition.Field{key}}).parseFilter([]string{dirName})
				require.NoError(t, err, "%s of %s", transform, domain.t)
				require.Equal(t, partition.Filter{expected}, actual, dirName)
			}
		}
	})
}

func TestOverlongDirNameFailsListing(t *testing.T) {
	f := newFixture(t, 2, newAddField(identity, "loc"))
	longest := strings.Repeat("x", partition.MaxDirectoryNameBytes-len("loc="))
	f.insertRows("1,a," + longest + ",2021-01-01")
	assert.Equal(t, idsByLeaf{"loc=" + longest: {1}}, f.readLeaves(f.openTree("t"), ""))
	spec := partition.Spec{Fields: f.openTree("t").Keys()}
	assert.NoError(t, spec.CheckDirectoryNames([]batch.Value{batch.Bytes(longest)}))
	assert.ErrorIs(t, spec.CheckDirectoryNames([]batch.Value{batch.Bytes(longest[1:] + " ")}), errkind.TooLarge)

	f.alterTable(newDropField(identity, "loc"))
	f.insertRows("2,a," + longest + "x,2021-01-01")
	_, err := f.parseDir(f.openTree("t"), "").List(t.Context())
	assert.ErrorIs(t, err, errkind.TooLarge)
	assert.ErrorContains(t, err, "1024")
	assert.Equal(t, []int{1, 2}, f.readSelectedIDs(f.parseDir(f.openTree("t"), "")))
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"s=a%2Fb/n=1", "T=2021-12-19 10:00", "s=%", "n=__HIVE_DEFAULT_PARTITION__", "d=1e-3", "=", "%73=null"} {
		f.Add(seed)
	}
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "s", Type: types.String}, iceberg.NestedField{ID: 2, Name: "n", Type: types.Int64},
		iceberg.NestedField{ID: 3, Name: "t", Type: types.TimestampTz}, iceberg.NestedField{ID: 4, Name: "d", Type: iceberg.DecimalTypeOf(9, 8)})
	f.Fuzz(func(t *testing.T, path string) {
		filter, err := ParsePath(schema, splitPath(path))
		if err != nil {
			require.NotEmpty(t, errkind.GetKind(err))
			return
		}
		for _, term := range filter {
			if name := term.FormatDirectoryName(); len(name) <= partition.MaxDirectoryNameBytes {
				reparsed, err := ParsePath(schema, []string{name})
				require.NoError(t, err)
				require.Equal(t, partition.Filter{term}, reparsed)
			}
		}
	})
}
