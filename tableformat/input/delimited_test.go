package input

import (
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

const peopleColumns = "id:int name:string loc:string"

func TestCSVDialectsYieldTheSameRows(t *testing.T) {
	const clean = "id,name,loc\n1,张三,beijing\n2,,shanghai\n"
	replace := func(old, with string) string { return strings.ReplaceAll(clean, old, with) }
	utf16, err := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(replace(",", "\t"))
	require.NoError(t, err)
	cases := []testCase{
		{description: "clean", data: clean},
		{description: "byte-order mark", data: "\ufeff" + clean},
		{description: "UTF-16", name: "a.txt", data: utf16},
		{description: "CRLF", data: replace("\n", "\r\n")},
		{description: "CR", data: replace("\n", "\r")},
		{description: "no final newline", data: strings.TrimSpace(clean)},
		{description: "blank rows", data: "\n" + replace("\n", "\n\n  \n,\r\n")},
		{description: "a spreadsheet's blank rows", data: replace("\n", "\n,,\r\n"), target: newTestTarget(peopleColumns, "icefs.csv.blank-rows=skip")},
		{description: "blank rows that cannot be rows", data: replace("\n", "\n,,\n"), target: newTestTarget("id:int! name:string loc:string")},
		{description: "semicolons", data: replace(",", ";")},
		{description: "tabs in a csv", data: replace(",", "\t")},
		{description: "commas in a tsv", name: "A.TSV", data: clean},
		{description: "pipes", name: "a.txt", data: replace(",", "|")},
		{description: "separator line", data: "sep=:\r\n" + replace(",", ":")},
		{description: "padding", data: replace(",", " , ")},
		{description: "padded quotes", data: "\"id\", \"name\", \"loc\"\n1, \"张三\" , beijing\n2, , \"shanghai\"\n"},
		{description: "trailing delimiters", data: replace("\n", ",\n")},
		{description: "quotes", data: "\"id\",\"name\",\"loc\"\n\"1\",\"张三\",\"beijing\"\n\"2\",,\"shanghai\""},
		{description: "header in another case and order", data: "LOC ,Name,Id\nbeijing,张三,1\nshanghai,,2\n"},
		{description: "title", data: "People of 2021,,\n,,\n" + clean},
		{description: "export notes", data: "# Exported: 2021-03-04\nSource,crm\n\n" + replace(",", ";")},
		{description: "no header", data: replace("id,name,loc\n", "")},
		{description: "no header, trailing delimiters", data: "1|张三|beijing|\n2||shanghai|\n"},
		{description: "Hive", name: "000000_0", data: "1\x01张三\x01beijing\n2\x01\\N\x01shanghai\n"},
		{description: "Hive with commas", name: "part-00000", data: "1,张三,beijing\n2,\\N,shanghai\n"},
		{description: "Hive name with a header", name: "part-00000", data: clean},
		{description: "database dump", name: "a.tsv", data: "1\t张三\tbeijing\n2\t\\N\tshanghai\n"},
		{description: "GBK", data: replace("张三", "\xd5\xc5\xc8\xfd"), target: newTestTarget(peopleColumns, "icefs.csv.encoding=gbk")},
		{description: "byte-order mark overrides property", data: "\ufeff" + clean, target: newTestTarget(peopleColumns, "icefs.csv.encoding=gbk")},
		{description: "delimiter property", data: replace(",", "~"), target: newTestTarget(peopleColumns, "icefs.csv.delimiter=~")},
		{description: "null property", data: replace(",,", ",NULL,"), target: newTestTarget(peopleColumns, "icefs.csv.null=NULL")},
	}
	for i := range cases {
		cases[i].rows = "1|张三|beijing / 2|∅|shanghai"
	}
	runCases(t, newTestTarget(peopleColumns), cases)
}

func TestFieldValuesArePreserved(t *testing.T) {
	runCases(t, newTestTarget("id:int s:string"), []testCase{
		{description: "empty string beside null", data: "id,s\n1,\"\"\n2,\n\"\",x\n", rows: "1| / 2|∅ / ∅|x"},
		{description: "quoted specials", data: "id,s\n1,\"a,\"\"b\"\"\r\nc\"\n2,\"\"\"\"\n", rows: "1|a,\"b\"\r\nc / 2|\""},
		{description: "bare quotes", data: "id,s\n1,5\" pipe\n2,6\"\n", rows: `1|5" pipe / 2|6"`},
		{description: "spaces", data: "id,s\n 1 , a \n  ,b\n", rows: "1| a  / ∅|b"},
		{description: "null-like words", data: "id,s\n1,NULL\n2,\\N\n3,NA\n", rows: `1|NULL / 2|\N / 3|NA`},
		{description: "quoted null marker", name: "a.tsv", data: "id\ts\n1\t\"\\N\"\n\\N\t\\N\n", rows: `1|\N / ∅|∅`},
		{description: "Hive has no quotes", name: "000000_0", data: "1\x01\"a\n2\x01\n\\N\x01\\N\n", rows: `1|"a / 2| / ∅|∅`},
		{description: "Hive's nested and binary values", name: "000000_0", target: newTestTarget("l:[]int m:string>[]date s:{a:int;b:binary}"),
			data: "1\x02\\N\x01k\x032021-03-04\x042021-03-05\x02j\x03\x017\x02AP8=\n\x01\\N\x01\\N\n",
			rows: `[1,null]|{"k":["2021-03-04","2021-03-05"],"j":[]}|{"a":7,"b":"00ff"} / []|∅|∅`},
		{description: "rows named Total", target: newTestTarget("s:string n:int"), data: "s,n\nTotal,1\n\"Total\",2\n", rows: "Total|1 / Total|2"},
		{description: "rows of nulls among strings", target: newTestTarget("a:string b:string"), data: "a,b\n,\n\nx,\n", rows: "∅|∅ / x|∅"},
		{description: "rows of nulls by table property", target: newTestTarget("a:int b:int", "icefs.csv.blank-rows=keep"), data: "a,b\n,\n\n", rows: "∅|∅"},
		{description: "nested values as JSON", target: newTestTarget("l:[]int m:string>int"), data: "l,m\n\"[1,2]\",{\"a\":1}\n[],\n", rows: `[1,2]|{"a":1} / []|∅`},
		{description: "names that differ in case", target: Target{Schema: iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "a", Type: iceberg.Int32Type{}}, iceberg.NestedField{ID: 2, Name: "A", Type: iceberg.Int32Type{}},
		)}, data: "A,a\n1,2\n", rows: "2|1"},
	})
}

const sparkFile = "part-00000-d5ee9784-d0ba-c000.csv"

func TestNullRowsAreNeverSilentlyDropped(t *testing.T) {
	const ambiguous = "a row of empty fields is ambiguous: it may be a row of nulls"
	keep := "icefs.csv.blank-rows=keep"
	runCases(t, newTestTarget("id:int s:string"), []testCase{
		{description: "among rows", data: "id,s\n1,a\n,\n2,b\n", err: "line 3: " + ambiguous},
		{description: "last", data: "id;s\r\n1;a\r\n;", err: "icefs.csv.blank-rows"},
		{description: "first without a header", data: "\t\n1\ta\n", err: "line 1: " + ambiguous},
		{description: "alone", data: ",\n,\n", err: "line 1: " + ambiguous},
		{description: "alone and kept", target: newTestTarget("id:int s:string", keep), data: ",\n,\n", rows: "∅|∅ / ∅|∅"},
		{description: "alone in quotes", data: "\"\",\"\"\n", rows: "∅|"},
		{description: "spaces that may be a value", target: newTestTarget("id:int s:string!"), data: "id,s\n,  \n", err: ambiguous},
		{description: "one column", target: newTestTarget("id:int"), data: "id\n1\n\n2\n", err: "line 3: " + ambiguous},
		{description: "one column kept", target: newTestTarget("id:int", keep), data: "id\n\n1\n\n", rows: "∅ / 1 / ∅"},
		{description: "one of the table's columns", data: "s\na\n\n", err: ambiguous},
		{description: "strings from a spreadsheet", target: newTestTarget("a:string b:string"), data: "a,b\r\nx,y\r\n,\r\n", err: ambiguous},
		{description: "strings skipped", target: newTestTarget("a:string b:string", "icefs.csv.blank-rows=skip"), data: "a,b\nx,y\n,\n", rows: "x|y"},
		{description: "from Spark", name: sparkFile, data: ",\n1,a\n,\n", rows: "∅|∅ / 1|a / ∅|∅"},
		{description: "alone from Spark", name: sparkFile, data: ",\n", rows: "∅|∅"},
		{description: "alone from Hive", name: "000000_0", data: "\x01\n", rows: "∅|"},
	})
}

func TestBackslashEscapesAreNeverGuessed(t *testing.T) {
	const (
		escaped = "id,s\n" + `1,"a\\b,c"` + "\n" + `2,a\\b\` + "\n" + `3,"a\""` + "\n" + `4,"\",\\"` + "\n" + `5,""` + "\n"
		doubled = "id,s\n" + `1,"a\b,c"` + "\n" + `2,a\\b\` + "\n" + `3,"a"""` + "\n" + `4,""",\"` + "\n" + `5,""` + "\n"
		rows    = `1|a\b,c / 2|a\\b\ / 3|a" / 4|",\ / 5|`
	)
	backslash := newTestTarget("id:int s:string", "icefs.csv.escape=backslash")
	long := strings.Repeat(`a\"`, 10_000)
	runCases(t, newTestTarget("id:int s:string"), []testCase{
		{description: "by table property", target: backslash, data: escaped, rows: rows},
		{description: "long", target: backslash, data: "1,\"" + long + "\"", rows: "1|" + strings.ReplaceAll(long, `\`, "")},
		{description: "beside bare and doubled quotes", target: backslash, data: `1,5"\\` + "\n" + `2,"""\\"`, rows: `1|5"\\ / 2|"\`},
		{description: "byte-order mark overrides property", target: backslash, data: "\ufeff" + doubled, rows: rows},
		{description: "doubled by default", data: doubled, rows: rows},
		{description: "Spark's, doubled", name: sparkFile, data: doubled, rows: rows},
		{description: "Spark's, detected by one quote", name: sparkFile, data: `1,"{\"a\":\"\\\"}"`, rows: `1|{"a":"\"}`},
		{description: "Spark's, detected by doubled quotes", name: sparkFile, data: `1,"{""a"":""\\""}"`, rows: `1|{"a":"\\"}`},
		{description: "Spark's, undetectable", name: sparkFile, data: escaped, err: "line 2: a backslash between quotes is ambiguous"},
		{description: "Spark's, by table property", name: sparkFile, target: newTestTarget("id:int s:string", "icefs.csv.escape=quote"), data: `1,"\\"`, rows: `1|\\`},
		{description: "within a field", data: "id,s\n" + `1,"a\"b"`, err: "icefs.csv.escape"},
		{description: "at a field's end", data: "id,s\n" + `1,"a\""`, err: "icefs.csv.escape"},
		{description: "before a delimiter", data: "id,s\n" + `1,"a\",b"`, err: "icefs.csv.escape"},
		{description: "in the first row", data: `1,"a\"b"`, err: "icefs.csv.escape"},
	})
}

func TestInvalidTextErrorsNameLineAndCause(t *testing.T) {
	words := newTestTarget("name:string loc:string")
	runCases(t, newTestTarget(peopleColumns), []testCase{
		{description: "bad value", data: "id,name,loc\n1,\"a\nb\",c\n\nx,d,e\n", err: `line 5: column "id": "x" is not a valid int`},
		{description: "lines with CR", data: "id,name,loc\r1,a,b\rx,d,e\r", err: "line 3:"},
		{description: "earlier row of a later column", target: newTestTarget("a:int b:int"), data: "a,b\n1,x\ny,2\n", err: `line 2: column "b"`},
		{description: "short row", data: "id,name,loc\n1,a\n", err: "line 2: with the delimiter ',', the row should have 3 fields but has 2"},
		{description: "long row", data: "id,name,loc\n1,Smith, John,\n", err: "but has 4"},
		{description: "open quote", data: "id,name,loc\n1,a,b\n2,\"a,b\n3,a,b\n", err: "line 3: a quoted field is never closed"},
		{description: "backslash quotes", data: "id,name,loc\n1,\"a \\\"b\\\"\",c\n", err: "line 2: a quoted field continues"},
		{description: "unknown column", data: "id,nick,loc\n", err: `line 1: column "nick": the table has no such column; it has "id", "name", "loc"`},
		{description: "unknown column under a title", data: "Report\nid,nick,x,y\n1,2,3,4\n", err: `line 2: column "nick"`},
		{description: "repeated column", data: "id,name,ID\n", err: `column "ID": the name occurs twice`},
		{description: "unnamed column", data: "id,,name\n1,0,a\n", err: "line 2: field 2 has the value \"0\", but its column has no name"},
		{description: "concatenated files", target: words, data: "name,loc\na,b\n\ufeffname,loc\n", err: "line 3: the header occurs below other rows"},
		{description: "header under what may be a row", target: words, data: "Exported,2021-03-04\nname,loc\n", err: "line 2: the header occurs below other rows"},
		{description: "totals", target: newTestTarget("name:string loc:string n:int"), data: "name,loc,n\na,b,1\nTotal,,1\n,\n\n", err: "line 3: the last row appears"},
		{description: "row that may be a header", target: words, data: "alice,paris\nbob,rome\n", err: "icefs.csv.header"},
		{description: "row above the header", target: newTestTarget("name:string age:int loc:string"), data: "alice,30\nname,age\n", err: "line 1: this line may be a row or a title"},
		{description: "header required", target: newTestTarget(peopleColumns, "icefs.csv.header=true"), data: "1,a,b\n", err: `column "1"`},
		{description: "no header, too narrow", data: "1,a\n", err: "line 1: there is no header"},
		{description: "not UTF-8", data: "id,name,loc\n1,a,b\n2,Zo\xeb,c\n", err: "line 3: the text is not UTF-8"},
		{description: "header not UTF-8", data: "id,n\xe4me,loc\n", err: "icefs.csv.encoding"},
		{description: "UTF-16 without a byte-order mark", data: "i\x00d\x00,\x00n\x00\n\x00", err: "UTF-16"},
		{description: "not GBK", target: newTestTarget(peopleColumns, "icefs.csv.encoding=gbk"), data: "id,name,loc\n1,\xff\xff,c\n", err: "line 2: the text has bytes"},
		{description: "workbook", data: "PK\x03\x04rest", err: "workbook"},
		{description: "ORC", name: "000000_0", data: "ORC\x00\x01", err: "ORC"},
		{description: "bad property", target: newTestTarget(peopleColumns, "icefs.timezone=Mars"), data: "id\n", err: "icefs.timezone"},
		{description: "too many blank lines", data: strings.Repeat("\n", 1<<20), err: "limit of 1000 blank lines"},
		{description: "too many columns", data: strings.Repeat("a,", 10_100) + "\n", err: "limit of 10000 columns"},
	})
}

func TestMissingColumnsComeFromThePathOrTheSchema(t *testing.T) {
	beijing := withPathValue(newTestTarget(peopleColumns), "loc", batch.Bytes("beijing"))
	partitioned := newTestTarget(peopleColumns)
	partitioned.Spec.Fields = []partition.Field{newPartitionField(partitioned, "loc", iceberg.BucketTransform{NumBuckets: 4})}
	voided := newTestTarget(peopleColumns)
	voided.Spec.Fields = []partition.Field{newPartitionField(voided, "loc", iceberg.VoidTransform{})}
	year := newTestTarget("ts:timestamp")
	year.Path = partition.Filter{{Field: newPartitionField(year, "ts", iceberg.YearTransform{}), Value: batch.Int(51)}}
	nested := withPathValue(newTestTarget("id:int at:{city:string;zip:int}"), "at.city", batch.Bytes("rome"))
	runCases(t, beijing, []testCase{
		{description: "from the path", data: "id,name\n1,a\n", rows: "1|a|beijing"},
		{description: "from the path by position", data: "1,a\n", rows: "1|a|beijing"},
		{description: "from the path in JSON", name: "a.jsonl", data: `{"id":1}` + "\n" + `{"loc":"beijing"}`, rows: "1|∅|beijing / ∅|∅|beijing"},
		{description: "from the path into a struct", target: nested, data: "id\n1\n", rows: `1|{"city":"rome","zip":null}`},
		{description: "from the path into a JSON struct", target: nested, name: "a.jsonl", data: `{"at":{"zip":5}}`, rows: `∅|{"city":"rome","zip":5}`},
		{description: "matches the path", data: "id,loc\n1,beijing\n", rows: "1|∅|beijing"},
		{description: "contradicts the path", data: "id,loc\n1,beijing\n2,rome\nx,beijing\n", err: `line 3: column "loc": "rome" contradicts the path`},
		{description: "null contradicts the path", data: "id,loc\n1,\n", err: `line 2: column "loc": null contradicts`},
		{description: "contradicts a transform", target: year, data: "ts\n2021-12-31\n2022-01-01\n", err: "line 3:"},
		{description: "default", target: newTestTarget("id:int loc:string!=home"), data: "id\n1\n", rows: "1|home"},
		{description: "null is not the default", target: newTestTarget("id:int loc:string=home"), data: "id,loc\n1,\n", rows: "1|∅"},
		{description: "required", target: newTestTarget("id:int loc:string!"), data: "id\n", err: `line 1: column "loc": the column is missing from the file`},
		{description: "required string is null", target: newTestTarget("id:int loc:string!"), data: "id,loc\n1,\"\"\n2,\n", err: "line 3: column \"loc\": the value is null"},
		{description: "required number is null", target: newTestTarget("id:int! loc:string"), data: "id,loc\n,a\n", err: "line 2: column \"id\": the value is null"},
		{description: "partition source", target: partitioned, data: "id\n1\n", err: "partitioned by it"},
		{description: "source of a void field", target: voided, data: "id\n1\n", rows: "1|∅|∅"},
		{description: "no header, by table property", target: newTestTarget("a:string b:string", "icefs.csv.header=false"), data: "a,x\n", rows: "a|x"},
	})
}

func TestInferredSchemaAcceptsItsFile(t *testing.T) {
	for _, e := range []struct{ name, data, expected string }{
		{"a.csv", "id,Code ,price,day,ok\n1,001,2.5,2021-03-04,true\n", "id:long Code:string price:double day:date ok:boolean loc:string"},
		{"a.csv", "Sales;;\n;;\nid;amount;LOC;\n1;2,5;x;\n", "id:long amount:double loc:string"},
		{"a.csv", "# made today\nid\tnote\n1\ta,b\n", "id:long note:string loc:string"},
		{"a.csv", "note\na;b\n", "note:string loc:string"},
		{"a.csv", "id,name\n", "id:string name:string loc:string"},
		{"a.csv", "id\n" + strings.Repeat("1\n", 600_000) + "x\n", "id:string loc:string"},
		{"000000_0", "1\x01a,b\n\\N\x01c\n", "_col0:long _col1:string loc:string"},
		{"a.jsonl", `{"a":1,"s":"7","l":[]}` + "\n" + `{"A":1.5,"l":[{"t":"2021-03-04T10:00:00Z"}],"mixed":1}` + "\n" + `{"mixed":{}}`,
			"a:double s:string l:[]{t:timestamptz} mixed:string loc:string"},
	} {
		file := createFile(t, e.data)
		schema, err := inferFile(t, e.name, e.data, "loc")
		require.NoError(t, err, e.expected)
		require.Equal(t, newTestTarget(e.expected).Schema.String(), schema.String())
		require.NoError(t, ReadFile(t.Context(), file, mustGetFormat(e.name), withPathValue(Target{Schema: schema}, "loc", batch.Bytes("x")), discardSink{}), e.expected)
	}
	for data, cause := range map[string]string{
		"alice,30\n": "no header", "a,A\n": "occurs twice", "a,,b\n0,1,2\n": "no name", "\n": "empty", "a,b\n1\n": "line 2", "\xe9,b\n": "UTF-8",
	} {
		_, err := inferFile(t, "a.csv", data)
		require.ErrorContains(t, err, cause)
	}
}

type discardSink struct{}

func (discardSink) Write(int, *batch.Batch) error { return nil }
