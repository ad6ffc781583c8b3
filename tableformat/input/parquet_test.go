package input

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/parquet/parquettest"
)

// buildParquetFromJSON returns a file with these columns, and a row group for each JSON Lines text.
func buildParquetFromJSON(t *testing.T, columns string, groups ...string) string {
	from := newTestTarget(columns)
	batches := make([]*batch.Batch, len(groups))
	for i, group := range groups {
		batches[i] = batch.New(from.Schema)
		require.NoError(t, streamText(t, "a.jsonl", group, 1<<20, from, sinkFunc(func(_ int, b *batch.Batch) error {
			batches[i].AppendRange(b, 0, b.Len)
			return nil
		})))
	}
	return buildParquet(from, batches...)
}

func buildParquet(from Target, groups ...*batch.Batch) string {
	file, _ := parquettest.EncodeFile(from.Schema, parquet.Options{}, groups...)
	return string(file)
}

func TestParquetValuesAreCastOnlyWithoutLoss(t *testing.T) {
	var cases []testCase
	for _, c := range []struct{ from, value, to, expected, err string }{
		{from: "int", value: "-7", to: "long", expected: "-7"},
		{from: "long", value: "-7", to: "int", expected: "-7"},
		{from: "long", value: "2147483648", to: "int", err: "out of the range"},
		{from: "long", value: "9007199254740993", to: "double", err: "would be rounded"},
		{from: "long", value: "9223372036854775807", to: "double", err: "would be rounded"},
		{from: "int", value: "16777217", to: "float", err: "would be rounded"},
		{from: "long", value: "2018", to: "string", expected: "2018"},
		{from: "long", value: "5", to: "money", expected: "5.00"},
		{from: "long", value: "1608469830", to: "timestamp", expected: "2020-12-20T13:10:30"},
		{from: "long", value: "1608469830000", to: "timestamp", err: "epoch seconds"},
		{from: "long", value: "12", to: "binary", err: "the file has long where the table has binary"},
		{from: "double", value: "3", to: "int", expected: "3"},
		{from: "double", value: "3.125", to: "int", err: "not an integer"},
		{from: "double", value: "NaN", to: "long", err: "not a valid long"},
		{from: "double", value: "9223372036854775808", to: "long", err: "out of the range"},
		{from: "double", value: "0.1", to: "float", expected: "0.1"},
		{from: "double", value: "0.123456789012", to: "float", err: "would be rounded"},
		{from: "double", value: "19.99", to: "money", expected: "19.99"},
		{from: "double", value: "19.999", to: "money", err: "more digits"},
		{from: "float", value: "0.1", to: "double", expected: "0.10000000149011612"},
		{from: "float", value: "NaN", to: "double", expected: "NaN"},
		{from: "money", value: "-99.99", to: "cents", expected: "-99.99"},
		{from: "money", value: "100", to: "cents", err: "out of the range"},
		{from: "money", value: "1.5", to: "wide", expected: "1.5000000000"},
		{from: "wide", value: "1.001", to: "money", err: "more digits"},
		{from: "wide", value: "1234567890123456789.5", to: "double", err: "would be rounded"},
		{from: "money", value: "19.99", to: "double", expected: "19.99"},
		{from: "nanos", value: `"1969-12-31 23:59:59.999999"`, to: "timestamptz", expected: "1969-12-31T23:59:59.999999Z"},
		{from: "nanos", value: `"2021-03-04 00:00:00.000000001"`, to: "timestamp", err: "more digits"},
		{from: "timestamp", value: `"2300-01-01"`, to: "nanos", err: "out of the range"},
		{from: "timestamp", value: `"2021-03-04"`, to: "date", expected: "2021-03-04"},
		{from: "timestamp", value: `"2021-03-04 10:00"`, to: "date", err: "time of day"},
		{from: "date", value: `"2021-03-04"`, to: "timestamp", expected: "2021-03-04T00:00:00"},
		{from: "string", value: `"2021-03-04"`, to: "date", expected: "2021-03-04"},
		{from: "string", value: `"1,234"`, to: "int", err: "icefs.csv.decimal"},
		{from: "string", value: `"ab"`, to: "binary", expected: "6162"},
		{from: "binary", value: `"6162"`, to: "string", expected: "ab"},
		{from: "binary", value: `"ff"`, to: "string", err: "not UTF-8"},
		{from: "binary", value: `"ff"`, to: "fixed", err: "has 1 bytes"},
		{from: "binary", value: `"12"`, to: "int", err: "the file has binary"},
		{from: "[]long", value: "[1,null]", to: "[]int", expected: "[1,null]"},
		{from: "[]long", value: "[1,2,3,4,5000000000]", to: "[]int", err: `"c.element"`},
		{from: "[]long", value: "[1]", to: "int", err: "the file has list"},
		{from: "string>int", value: `{"1":2}`, to: "long>double", expected: `{"1":2.0}`},
		{from: "{B:int;a:string}", value: `{"B":1,"a":"x"}`, to: "{a:string;b:long!;c:int=4}", expected: `{"a":"x","b":1,"c":4}`},
		{from: "[]{key:string;value:int}", value: `[{"key":"a","value":2}]`, to: "string>long", expected: `{"a":2}`},
		{from: "[]{key:string;value:int}", value: `[null]`, to: "string>long", err: "required"},
		{from: "[]{key:string;value:int}", value: `[{"key":"a"},{"key":"b"},{"key":"a"}]`, to: "string>long", err: `the key "a" twice`},
		{from: "string>int", value: `{"1":2,"01":3}`, to: "int>int", err: `the key "1" twice`},
		{from: "[]{key:[]int;value:int}", value: `[{"key":[1]},{"key":[2]}]`, to: "[]{key:[]int;value:int}", expected: `[{"key":[1],"value":null},{"key":[2],"value":null}]`},
		{from: "{a:int}", value: `{"a":null}`, to: "{a:int!}", err: "required"},
	} {
		e := testCase{
			description: fmt.Sprintf("%s %s to %s", c.from, c.value, c.to), name: "a.parquet", target: newTestTarget("c:" + c.to), rows: "∅ / ∅ / " + c.expected,
			data: buildParquetFromJSON(t, "c:"+c.from, "{}", "{}\n{\"c\":"+c.value+"}"), err: c.err,
		}
		if cases = append(cases, e); c.err != "" {
			e.err = "row 3: column \"c"
			cases = append(cases, e)
		}
	}
	runCases(t, Target{}, cases)
}

func TestParquetColumnsMatchByName(t *testing.T) {
	file := buildParquetFromJSON(t, "LOC:string id:long", `{"LOC":"rome","id":1}`, `{"id":2}`)
	clock := buildParquetFromJSON(t, "ts:timestamp", `{"ts":"2021-03-04 08:00"}`)
	runCases(t, newTestTarget(peopleColumns), []testCase{
		{description: "another order", name: "a.parquet", data: file, rows: "1|∅|rome / 2|∅|∅"},
		{description: "under a Hive name", name: "000000_0", data: file, rows: "1|∅|rome / 2|∅|∅"},
		{description: "from the path", name: "a.parq", data: file, target: withPathValue(newTestTarget(peopleColumns), "name", batch.Bytes("x")), rows: "1|x|rome / 2|x|∅"},
		{description: "contradicts the path", name: "a.parquet", data: file, target: withPathValue(newTestTarget(peopleColumns), "loc", batch.Bytes("rome")), err: "row 2: column \"loc\": null contradicts"},
		{description: "required", name: "a.parquet", data: file, target: newTestTarget("id:int loc:string!"), err: "row 2: column \"loc\": the value is null"},
		{description: "unknown", name: "a.parquet", data: file, target: newTestTarget("id:int"), err: `column "LOC": the table has no such column`},
		{description: "wall clock in a zone", name: "a.parquet", data: clock, target: newTestTarget("ts:timestamptz", "icefs.timezone=+08:00"), rows: "2021-03-04T00:00:00Z"},
		{description: "truncated", name: "a.parquet", data: file[:len(file)-9], err: "Parquet"},
		{description: "text", name: "a.parquet", data: "id,name,loc\n1,a,b\n", err: "Parquet"},
		{description: "named as text", data: file, err: "*.parquet"},
	})
}

// withFooterMetadata adds K=V entries to a file's footer, and sets its schema name.
func withFooterMetadata(t *testing.T, file, schemaName string, entries ...string) string {
	r, err := parquet.Open(t.Context(), strings.NewReader(file), int64(len(file)))
	require.NoError(t, err)
	meta := r.Metadata()
	meta.Schema[0].Name = schemaName
	for _, entry := range entries {
		key, value, _ := strings.Cut(entry, "=")
		meta.KeyValueMetadata = append(meta.KeyValueMetadata, format.KeyValue{Key: key, Value: value})
	}
	footer, err := parquet.EncodeFooter(meta)
	require.NoError(t, err)
	return file[:r.FooterOffset()] + string(footer)
}

func TestLegacyCalendarsAreRebasedOrRejected(t *testing.T) {
	const (
		columns = "d:[]date ts:timestamptz"
		spark   = "org.apache.spark."
		// stored is how Spark writes the dates of rebased in the hybrid calendar.
		stored  = `["0000-12-30","1000-03-07","1000-03-05","1582-10-14","1582-10-15","-0044-03-13",null]`
		rebased = `["0001-01-01","1000-03-01","1000-02-28","1582-10-04","1582-10-15","-0044-03-15",null]`
	)
	dates := buildParquetFromJSON(t, columns, `{"d":`+stored+`}`)
	times := buildParquetFromJSON(t, columns, `{"ts":"1900-01-01"}`+"\n"+`{"ts":"1800-01-01"}`+"\n"+`{"ts":"0000-12-30"}`+"\n"+`{"ts":"1582-10-14 23:59:59"}`)
	cases := []testCase{
		{description: "Spark 3", data: withFooterMetadata(t, dates, "spark_schema", spark+"version=3.0.1"), rows: stored + "|∅"},
		{description: "Spark 2", data: withFooterMetadata(t, dates, "spark_schema", spark+"version=2.4.8"), rows: rebased + "|∅"},
		{description: "legacy mode", data: withFooterMetadata(t, dates, "spark_schema", spark+"version=4.1.0", spark+"legacyDateTime="), rows: rebased + "|∅"},
		{description: "older Spark", data: withFooterMetadata(t, dates, "spark_schema", spark+"sql.parquet.row.metadata={}"), err: `row 1: column "d.element": 0000-12-30 is ambiguous`},
		{description: "Hive, hybrid", data: withFooterMetadata(t, dates, "hive_schema", "writer.date.proleptic=false"), rows: rebased + "|∅"},
		{description: "Hive, Gregorian", data: withFooterMetadata(t, dates, "hive_schema", "writer.date.proleptic=true"), rows: stored + "|∅"},
		{description: "older Hive", data: withFooterMetadata(t, dates, "hive_schema"), err: "before 1582-10-15"},
		{description: "times in an unknown zone", data: withFooterMetadata(t, times, "spark_schema", spark+"version=2.4.8"), err: `row 2: column "ts": 1800-01-01T00:00:00Z is ambiguous`},
		{description: "times in UTC", data: withFooterMetadata(t, times, "spark_schema", spark+"version=3.5.0", spark+"legacyDateTime=", spark+"timeZone=UTC"),
			rows: "∅|1900-01-01T00:00:00Z / ∅|1800-01-01T00:00:00Z / ∅|0001-01-01T00:00:00Z / ∅|1582-10-04T23:59:59Z"},
	}
	for i := range cases {
		cases[i].name = "a.parquet"
	}
	runCases(t, newTestTarget(columns), cases)
}

func TestNamedPandasRangeIndexIsRejected(t *testing.T) {
	file := buildParquetFromJSON(t, "name:string", `{"name":"a"}`)
	indexed := func(index string) string {
		return withFooterMetadata(t, file, "schema", `pandas={"index_columns":[`+index+`]}`)
	}
	runCases(t, newTestTarget(peopleColumns), []testCase{
		{description: "named range", name: "a.parquet", data: indexed(`{"kind":"range","name":"id","start":1,"stop":2,"step":1}`), err: `column "id": pandas stored`},
		{description: "row numbers", name: "a.parquet", data: indexed(`{"kind":"range","name":null,"start":0,"stop":1,"step":1}`), rows: "∅|a|∅"},
		{description: "column", name: "a.parquet", data: indexed(`"name"`), rows: "∅|a|∅"},
	})
}

func TestParquetRowGroupsKeepTheirOrder(t *testing.T) {
	var groups, expected []string
	for group := range 12 {
		var lines strings.Builder
		for range 1 + group%3*9000 {
			fmt.Fprintf(&lines, "{\"id\":%d}\n", len(expected))
			expected = append(expected, fmt.Sprint(len(expected)))
		}
		groups = append(groups, lines.String())
	}
	file := buildParquetFromJSON(t, "id:long", groups...)
	rows, err := readRows(t, "a.parquet", file, newTestTarget("id:int"))
	require.NoError(t, err)
	require.True(t, slices.Equal(expected, rows))

	_, err = readRows(t, "a.parquet", file, newTestTarget("id:cents"))
	require.ErrorContains(t, err, "row 101:")
	err = ReadFile(t.Context(), createFile(t, file), mustGetFormat("a.parquet"), newTestTarget("id:int"), sinkFunc(func(int, *batch.Batch) error { return errkind.AccessDenied }))
	require.Equal(t, errkind.AccessDenied, err)
}

func TestParquetValuesInvalidForTheirTypeAreRejected(t *testing.T) {
	for typ, values := range map[string][]batch.Value{
		"string": {batch.Bytes("\xc3"), batch.Bytes("\xa9")},
		"cents":  {batch.Decimal(0, 10_000)},
		"wide":   {batch.Decimal(1<<63-1, 0)},
		"time":   {batch.Int(-1)},
	} {
		to := newTestTarget("c:" + typ)
		b := batch.New(to.Schema)
		for _, value := range values {
			b.Columns[0].AppendValue(value)
			b.Len++
		}
		_, err := readRows(t, "a.parquet", buildParquet(to, b), to)
		require.ErrorContains(t, err, `row 1: column "c"`, typ)
	}
}

func TestInferSchemaFromParquet(t *testing.T) {
	data := buildParquetFromJSON(t, "id:int! at:nanos m:string>[]money")
	schema, err := inferFile(t, "part-00000", data, "ID", "loc")
	require.NoError(t, err)
	require.Equal(t, newTestTarget("ID:int at:timestamp m:string>[]money loc:string").Schema.String(), schema.String())
}
