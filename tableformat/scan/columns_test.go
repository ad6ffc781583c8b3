package scan

import (
	"bytes"
	"os"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
)

func TestEvolvedColumnsUseTheCheapestExactMode(t *testing.T) {
	written := parseSchema(t, "1:id!:int", "2:name:string", "3:x:float", "4:d:decimal(5,2)", "5:day:date")
	f := newFixture(t, []*iceberg.Schema{written}, nil)
	file := f.write(written,
		`{"id":1,"name":"a","x":0.5,"d":-1.28,"day":"1969-12-31"}`, `{"id":2}`, `{"id":3,"name":"c","x":2,"d":3,"day":"2021-12-19"}`)
	for name, c := range map[string]struct {
		fields   []string
		mode     servingMode
		expected []string
	}{
		"renamed and dropped": {[]string{"1:key!:int", "2:label:string"}, modeSpliced, []string{"key:int32 label:utf8", `1 "a"`, "2 null", `3 "c"`}},
		"swapped names":       {[]string{"2:x:string", "3:name:float"}, modeSpliced, []string{"x:utf8 name:float32", `"a" 0.5`, "null null", `"c" 2`}},
		"reordered":           {[]string{"3:x:float", "1:id!:int"}, modeSpliced, []string{"x:float32 id:int32", "0.5 1", "null 2", "2 3"}},
		"dropped and added again": {[]string{"1:id!:int", "6:name:string", "7:tags:" + formatListType(8, `"int"`)}, modeSpliced,
			[]string{"id:int32 name:utf8 tags:list", "1 null null", "2 null null", "3 null null"}},
		"only new columns": {[]string{"6:n:long"}, modeSpliced, []string{"n:int64", "null", "null", "null"}},
		"defaults": {[]string{`{"id":6,"name":"n","required":true,"type":"string","initial-default":"old","write-default":"new"}`, "1:id!:int"},
			modeSpliced, []string{"n:utf8 id:int32", `"old" 1`, `"old" 2`, `"old" 3`}},
		"decimal widened in place": {[]string{"4:d:decimal(9,2)"}, modeSpliced, []string{"d:decimal", `"-1.28"`, "null", `"3"`}},
		"made optional":            {[]string{"1:id:int"}, modeSpliced, []string{"id:int32", "1", "2", "3"}},
		"promoted": {[]string{"1:id!:long", "3:x:double", "4:d:decimal(30,2)", "5:day:timestamp"}, modeRewritten, []string{
			"id:int64 x:float64 d:decimal day:timestamp", `1 0.5 "-1.28" "1969-12-31T00:00:00"`, "2 null null null", `3 2 "3" "2021-12-19T00:00:00"`}},
	} {
		t.Run(name, func(t *testing.T) {
			sub := *f
			sub.TB = t
			sub.assertContent(newSelection(file, parseSchema(t, c.fields...)), c.mode, c.expected...)
		})
	}

	stored, err := os.ReadFile(file.Path)
	require.NoError(t, err)
	if !bytes.Equal(f.readBytes(newSelection(file, written)), stored) {
		t.Error("a file with the table's columns is not served byte for byte")
	}
	f.assertFails(newSelection(file, parseSchema(t, "6:n!:int")), "required")
	f.assertFails(newSelection(file, parseSchema(t, "2:name:int")), "the file holds string")
}

func TestNestedColumnsEvolve(t *testing.T) {
	nest := func(point string) *iceberg.Schema {
		return parseSchema(t, "1:m:"+formatMapType(2, formatListType(4, point)))
	}
	written := nest(formatStructType("5:x:int", "6:y:int"))
	f := newFixture(t, []*iceberg.Schema{written}, nil)
	file := f.write(written, `{"m":{"k":[{"x":1,"y":2},null,{"y":3}]}}`, `{}`, `{"m":{}}`)
	expect := func(point string, mode servingMode, first string) {
		t.Helper()
		f.assertContent(newSelection(file, nest(point)), mode, "m:map", `[{"key":"k","value":`+first+`}]`, "null", "[]")
	}
	expect(formatStructType("5:x:int", "6:y:int"), modeStored, `[{"x":1,"y":2},null,{"x":null,"y":3}]`)
	expect(formatStructType("6:x:int", "5:y:int"), modeSpliced, `[{"x":2,"y":1},null,{"x":3,"y":null}]`)
	expect(formatStructType("6:y:int"), modeSpliced, `[{"y":2},null,{"y":3}]`)
	expect(formatStructType("7:x:int", "6:y:long"), modeRewritten, `[{"x":null,"y":2},null,{"x":null,"y":3}]`)
	expect(formatStructType(`{"id":7,"name":"z","required":true,"type":"int","initial-default":9}`), modeRewritten, `[{"z":9},null,{"z":9}]`)
}

func TestOnlyARequiredMemberOfAStructNeedsARewrite(t *testing.T) {
	tableSchema := parseSchema(t, "1:id:int", "2:s:"+formatStructType("3:x:int"))
	f := newFixture(t, []*iceberg.Schema{tableSchema}, nil)
	const row = `{"id":1,"s":{"x":2}}`
	file := f.write(parseSchema(t, "1:id!:int", "2:s!:"+formatStructType("3:x:int")), row)
	f.assertContent(newSelection(file, tableSchema), modeStored, "id:int32 s:struct", `1 {"x":2}`)
	file = f.write(parseSchema(t, "1:id:int", "2:s:"+formatStructType("3:x!:int")), row)
	f.assertContent(newSelection(file, tableSchema), modeRewritten, "id:int32 s:struct", `1 {"x":2}`)
}

func TestHiveViewLeavesKeysOutUnlessNothingRemains(t *testing.T) {
	schema := parseSchema(t, "1:id:int", "2:loc:string")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	s := newSelection(f.write(schema, `{"id":1,"loc":"a"}`), schema)
	s.OmittedFieldIDs = []int{2}
	f.assertContent(s, modeSpliced, "id:int32", "1")
	s.OmittedFieldIDs = []int{1, 2}
	f.assertContent(s, modeStored, "id:int32 loc:utf8", `1 "a"`)
}

func TestMigratedFilesAreReadThroughTheNameMapping(t *testing.T) {
	schema := parseSchema(t, "1:key:int", "2:tags:"+formatListType(4, `"string"`), "3:part:date")
	mapping := `[{"field-id":1,"names":["id","key"]},{"field-id":2,"names":["tags"],"fields":[{"field-id":4,"names":["element"]}]}]`
	f := newFixture(t, []*iceberg.Schema{schema}, iceberg.Properties{table.DefaultNameMappingKey: mapping}, newIdentityField(schema, 3))
	file := f.writeArrow([]arrow.Field{
		{Name: "tags", Type: arrow.ListOf(arrow.BinaryTypes.Binary), Nullable: true},
		{Name: "unmapped", Type: arrow.PrimitiveTypes.Int32, Nullable: true},
		{Name: "id", Type: arrow.PrimitiveTypes.Int8, Nullable: true},
	}, `[{"id":-1,"unmapped":7,"tags":["YQ=="]},{"id":2},{"id":3,"tags":[]}]`, pqarrow.WithStoreSchema())
	file.SpecID, file.Partition = 1, []batch.Value{batch.Int(1)}
	s := newSelection(file, schema)
	f.assertContent(s, modeSpliced, "key:int32 tags:list part:date32", `-1 ["a"] "1970-01-02"`, `2 null "1970-01-02"`, `3 [] "1970-01-02"`)

	if remapped := newFixture(t, []*iceberg.Schema{schema}, iceberg.Properties{table.DefaultNameMappingKey: "[]"}); remapped.GetContentKey(s) == f.GetContentKey(s) {
		t.Error("another name mapping gives the same key")
	}
}

func TestOtherTimeUnitsAreRewrittenAsMicroseconds(t *testing.T) {
	schema := parseSchema(t, "1:ts:timestamptz")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	for _, c := range []struct {
		unit            arrow.TimeUnit
		int96           bool
		value, expected string
	}{
		{arrow.Millisecond, false, "-1", `"1969-12-31T23:59:59.999Z"`},
		{arrow.Nanosecond, false, "-1", `"1969-12-31T23:59:59.999999Z"`},
		{arrow.Nanosecond, true, "1999", `"1970-01-01T00:00:00.000001Z"`},
	} {
		fields := []arrow.Field{{Name: "ts", Type: &arrow.TimestampType{Unit: c.unit, TimeZone: "UTC"}, Nullable: true}}
		file := f.writeArrow(fields, `[{"ts":`+c.value+`}]`, pqarrow.WithDeprecatedInt96Timestamps(c.int96))
		f.assertContent(newSelection(file, schema), modeRewritten, "ts:timestamp", c.expected)
	}
}
