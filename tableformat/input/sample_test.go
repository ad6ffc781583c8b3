package input

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
	"icefs/test/must"
)

func TestRowLabelsAreDroppedOnlyIfTheyArePositions(t *testing.T) {
	const rows, mayBeData = "Ann|5 / Bo|∅", "which may be data and not a row number"
	runCases(t, newTestTarget("name:string n:int"), []testCase{
		{description: "pandas", data: ",name,n\n0,Ann,5\n1,Bo,\n", rows: rows},
		{description: "pandas after a sort and a filter", data: ",name,n\n17,Ann,5\n2,Bo,\n", rows: rows},
		{description: "write.csv", data: "\"\",\"name\",\"n\"\n\"1\",\"Ann\",5\n\"2\",\"Bo\",NA\n", rows: rows},
		{description: "write.table", name: "a.txt", data: "\"name\" \"n\"\n\"1\" \"Ann\" 5\n\"2\" \"Bo\" NA\n", rows: rows},
		{description: "write.table with commas", data: "\"name\",\"n\"\r\n\"1\",\"Ann\",5\r\n\"2\",\"Bo\",NA\r\n", rows: rows},
		{description: "write.table without quotes", name: "a.tsv", data: "name\tn\n1\tAnn\t5\n2\tBo\tNA\n", rows: rows},
		{description: "empty first column", data: ",name,n\n,Ann,5\n,Bo,\n", rows: rows},
		{description: "words", data: ",name,n\n0,Ann,5\nx,Bo,\n", err: `line 3: field 1 has the value "x", ` + mayBeData},
		{description: "years", data: ",name,n\n2020,Ann,5\n2021,Bo,\n", err: `line 2: field 1 has the value "2020", ` + mayBeData},
		{description: "codes", data: ",name,n\n001,Ann,5\n", err: mayBeData},
		{description: "values of a missing column", data: ",name\n1,Ann\n5,Bo\n", err: `line 3: field 1 has the value "5", ` + mayBeData},
		{description: "values of the first column", data: ",n\n1,5\n2,6\n", err: mayBeData},
		{description: "short header, labels with a gap", name: "a.tsv", data: "name\tn\n2\t7\t5\n1\t8\t6\n", err: mayBeData},
		{description: "short header, missing column", name: "a.tsv", target: newTestTarget("a:int b:int c:int"), data: "a\tb\n1\t7\t5\n", err: mayBeData},
		{description: "stored", target: newTestTarget("_index:string n:int"), data: ",n\nx,1\n", rows: "x|1"},
		{description: "an extra comma", data: "name,n\n1,Ann,5\n", err: "should have 2 fields but has 3"},
	})
}

func TestNullWordsAreNullUnlessTheColumnIsAString(t *testing.T) {
	to := newTestTarget("a:int b:double c:date d:boolean e:uuid f:[]int s:string")
	for _, word := range []string{"NA", "N/A", "n/a", "#N/A", "NULL", "null", `\N`} {
		runCases(t, to, []testCase{{description: word, data: "a,b,c,d,e,f,s\n" + strings.Repeat(word+",", 6) + word, rows: "∅|∅|∅|∅|∅|∅|" + word}})
	}
	several := newTestTarget("n:int s:string", "icefs.csv.null="+text.JoinNullValues([]string{"-", "?"}))
	runCases(t, several, []testCase{
		{description: "several null values", data: "n,s\n-,?\n?,\"-\"\nNA,NA\n", rows: "∅|∅ / ∅|- / ∅|NA"},
		{description: "required", target: newTestTarget("n:int!"), data: "n\nNA\n", err: "the column is required"},
	})
}

func TestOtherRowsSettleTheDateOrderAndDecimalMark(t *testing.T) {
	filler := strings.Repeat("2021-01-01;"+strings.Repeat("0", 100)+"\n", sampleBytes/100)
	runCases(t, newTestTarget("d:date x:double"), []testCase{
		{description: "day first", data: "d;x\n03/04/2021;1\n24/03/2021;2\n", rows: "2021-04-03|1.0 / 2021-03-24|2.0"},
		{description: "month first", data: "d;x\n3/24/2021;1\n3/4/2021;2\n", rows: "2021-03-24|1.0 / 2021-03-04|2.0"},
		{description: "both orders, no ambiguous date", data: "d;x\n3/24/2021;1\n24/3/2021;2\n", rows: "2021-03-24|1.0 / 2021-03-24|2.0"},
		{description: "both orders, then an ambiguous date", data: "d;x\n3/24/2021;1\n24/3/2021;2\n3/4/2021;3\n", err: `line 4: column "d": "3/4/2021" is ambiguous`},
		{description: "contradicted order", data: "d;x\n3/4/2021;1\n24/3/2021;2\n3/24/2021;3\n", err: `line 4: column "d": "3/24/2021" contradicts`},
		{description: "contradicted after the sample", data: "d;x\n24/3/2021;2\n" + filler + "3/24/2021;3\n", err: "contradicts"},
		{description: "settled too late", data: "d;x\n3/4/2021;1\n" + filler + "24/3/2021;2\n", err: `line 2: column "d": "3/4/2021" is ambiguous`},
		{description: "comma", data: "d;x\n;1.234\n;1,234\n;12,5\n", rows: "∅|1234.0 / ∅|1.234 / ∅|12.5"},
		{description: "point", data: "d;x\n;1.234\n;1,234\n;.097\n", rows: "∅|1.234 / ∅|1234.0 / ∅|0.097"},
		{description: "accounting signs", data: "d;x\n;(1.234)\n;12,5-\n;(4)\n", rows: "∅|-1234.0 / ∅|-12.5 / ∅|-4.0"},
		{description: "unsettled mark in parentheses", target: newTestTarget("n:int"), data: "n\n(4.000)\n", err: text.PropertyDecimal},
		{description: "point by default", data: "d;x\n;1.234\n", rows: "∅|1.234"},
		{description: "unsettled mark", data: "d;x\n;1,234\n", err: text.PropertyDecimal},
		{description: "contradicted comma", data: "d;x\n;12,5\n;12.5\n", err: `line 3: column "x": "12.5" contradicts`},
		{description: "contradicted point", data: "d;x\n;12.5\n;12,5\n", err: `line 3: column "x": "12,5" contradicts`},
		{description: "comma after the sample", data: "d;x\n;1.234\n" + filler + ";12,5\n", err: "appears to have a decimal comma"},
		{description: "another column", target: newTestTarget("n:int x:money"), data: "n;x\n1.200;3\n1;0,5\n", rows: "1200|3.00 / 1|0.50"},
		{description: "not a string column", target: newTestTarget("x:double s:string"), data: "x;s\n1.234;1,5\n", rows: "1.234|1,5"},
		{description: "the property wins", target: newTestTarget("d:date", "icefs.csv.date-order=mdy"), data: "d\n24/3/2021\n", err: "when icefs.csv.date-order is mdy"},
	})
}

func TestWriteOfAnInvalidRecordFailsWhileRowsAreHeldBack(t *testing.T) {
	for _, held := range []string{"id,d,x\n1,3/4/2021,1\n", "id,d,x\n1,,1.234\n", ",id,d,x\n9,1,,1\n", "id\td\tx\n\"1\"\t\t1\n"} {
		s := NewStream(t.Context(), mustGetFormat("a.csv"), newTestTarget("id:int d:date x:money"), discardSink{})
		must.Get(s.Write([]byte(held)))
		_, err := s.Write([]byte("x\n"))
		assert.ErrorIs(t, err, errkind.Invalid, held)
		assert.ErrorContains(t, err, "line 3", held)
		s.Abort()
	}
}

func TestUnsettledRowFailsItsWriteIfTheCloseErrorIsIgnored(t *testing.T) {
	to := newTestTarget("d:date x:double s:string")
	to.IgnoresCloseError = func() bool { return true }
	for _, c := range []struct{ name, valid, unsettled, settling, err string }{
		{"a.csv", "d,x\n,1.234\n", "3/4/2021,1\n", "24/3/2021,1\n", `line 3: column "d": "3/4/2021" is ambiguous`},
		{"a.csv", "d;x\n", ";1,234\n", ";0,5\n", `line 2: column "x": "1,234" is ambiguous`},
		{"a.csv", ",d,x,s\n", "2,,,a\n", "0,,,b\n", "line 2: field 1"},
		{"a.tsv", "x\ts\n1\t\"a\n", "2\tb\"\n", "3\t5\" pipe\n", "line 2: a quote is ambiguous"},
		{"a.jsonl", "{}\n", `{"d":"3/4/2021"}` + "\n", `{"d":"24/3/2021"}` + "\n", `line 2: column "d": "3/4/2021" is ambiguous`},
	} {
		s := NewStream(t.Context(), mustGetFormat(c.name), to, discardSink{})
		must.Get(s.Write([]byte(c.valid)))
		_, err := s.Write([]byte(c.unsettled))
		assert.ErrorIs(t, err, errkind.Invalid)
		assert.ErrorContains(t, err, c.err)
		assert.Equal(t, err, s.Close())
		assert.NoError(t, streamText(t, c.name, c.valid+c.unsettled+c.settling, sampleBytes, to, discardSink{}), c.err)
	}
}

func TestQuotesInTSVNeverMergeRows(t *testing.T) {
	const columns, ambiguous = "id:int s:string", "set icefs.csv.quote to double or none"
	filler := strings.Repeat("0\t"+strings.Repeat("x", 100)+"\n", sampleBytes/100)
	cases := []testCase{
		{description: "text after a quote", data: "id\ts\n1\t\"Hi\"\n2\t\"Go\" home\n", rows: `1|"Hi" / 2|"Go" home`},
		{description: "unclosed quote", data: "id\ts\n1\t\"a\n2\tb\n", rows: `1|"a / 2|b`},
		{description: "bare quote", data: "id\ts\n1\t\"a\n2\tb\"\n3\t5\" pipe\n", rows: `1|"a / 2|b" / 3|5" pipe`},
		{description: "no header", data: "1\t\"Go\" home\n", rows: `1|"Go" home`},
		{description: "no header, unclosed quote", data: "1\t\"a\n2\tb\n", rows: `1|"a / 2|b`},
		{description: "pandas", data: "id\ts\n1\t\"a\"\"b\"\n2\t\"c\nd\"\n3\t\"e\tf\"\n", rows: "1|a\"b / 2|c\nd / 3|e\tf"},
		{description: "valid either way", data: "id\ts\n1\t\"Hi\"\n2\t\"\"\n", rows: "1|Hi / 2|"},
		{description: "two readings", data: "id\ts\n1\t\"a\n2\tb\"\n", err: ambiguous},
		{description: "two readings after the sample", data: "id\ts\n" + filler + "1\t\"a\n2\tb\"\n", err: ambiguous},
		{description: "text after a quote after the sample", data: "id\ts\n" + filler + "1\t\"a\" b\n", err: "set icefs.csv.quote to none"},
		{description: "quoted header", data: "\"id\"\t\"s\"\n1\t\"a\n2\tb\"\n", rows: "1|a\n2\tb"},
		{description: "all fields quoted", data: "id\ts\n\"1\"\t\"a\n2\tb\"\n", rows: "1|a\n2\tb"},
		{description: "all fields quoted after the sample", data: "id\ts\n" + filler + "\"1\"\t\"a\n2\tb\"\nx\t\n", err: `"x" is not a valid int`},
		{description: "long field at the end of the sample", data: "id\ts\n1\t\"" + strings.Repeat("a\n", sampleBytes) + "\"\nx\t\n", err: `"x" is not a valid int`},
		{description: "backslashes", data: "id\ts\n1\t\"a \\\"b\\\"\"\n", err: text.PropertyEscape},
		{description: "double", target: newTestTarget(columns, "icefs.csv.quote=double"), data: "id\ts\n1\t\"a\n2\tb\"\n", rows: "1|a\n2\tb"},
		{description: "none", target: newTestTarget(columns, "icefs.csv.quote=none"), data: "id\ts\n1\t\"a\n2\tb\"\n3\t\n", rows: `1|"a / 2|b" / 3|∅`},
		{description: "none in CSV", name: "a.csv", target: newTestTarget(columns, "icefs.csv.quote=none"), data: "1,\"a\"\n", rows: `1|"a"`},
		{description: "quoted header overrides none", target: newTestTarget(columns, "icefs.csv.quote=none"), data: "\"id\",\"s\"\n1,\"a,b\"\n", rows: "1|a,b"},
		{description: "Hive name with tabs", name: "000000_0", data: "1\t\"a\n2\tb\"\n3\t\"c\"\n", rows: `1|"a / 2|b" / 3|"c"`},
		{description: "Hive name with commas", name: "part-00000", data: "1,\"a\n2,b\"\n", rows: `1|"a / 2|b"`},
	}
	for i := range cases {
		cases[i].name = cmp.Or(cases[i].name, "a.tsv")
	}
	runCases(t, newTestTarget(columns), cases)
}

// Whether or not its writer quotes, a TSV file never yields another row count, and a quoted one is exact or refused as ambiguous.
func TestRandomTSVKeepsItsRows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	to := newTestTarget("a:string id:int b:string")
	for round := range 600 {
		isQuoted, tokens := round%2 == 0, []string{"x", "x", `"`, `"`, " y"}
		if isQuoted {
			tokens = append(tokens, "\t", "\n")
		}
		generateField := func() (field string) {
			for range 1 + random.IntN(3) {
				field += tokens[random.IntN(len(tokens))]
			}
			return field
		}
		var data strings.Builder
		var expected []string
		data.WriteString("a\tid\tb\n")
		writer := csv.NewWriter(&data)
		writer.Comma = '\t'
		for id := range 1 + random.IntN(4) {
			record := []string{generateField(), fmt.Sprint(id), generateField()}
			if expected = append(expected, strings.Join(record, "|")); isQuoted {
				must.Do(writer.WriteAll([][]string{record}))
			} else {
				data.WriteString(strings.Join(record, "\t") + "\n")
			}
		}
		var whole, split collectingSink
		err := streamText(t, "a.tsv", data.String(), 1<<20, to, &whole)
		require.Equal(t, err == nil, streamText(t, "a.tsv", data.String(), 1+random.IntN(9), to, &split) == nil, "%q", &data)
		if err != nil {
			require.ErrorIs(t, err, errMergedRows, "%q", &data)
			continue
		}
		require.Equal(t, whole.getRows(), split.getRows(), "%q", &data)
		if require.Len(t, whole.getRows(), len(expected), "%q", &data); isQuoted {
			require.Equal(t, expected, whole.getRows(), "%q", &data)
		}
	}
}

func TestSampleDoesNotDependOnWriteBoundaries(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(items ...string) string { return items[random.IntN(len(items))] }
	for range 400 {
		terminator := pick("\n", "\r\n", "\r")
		data := "\ts\td\tx" + terminator
		for range 1 + random.IntN(5) {
			data += strings.Join([]string{
				pick("0", "2", "3"), pick("a", "Total", `"a"`, `"a" b`, `a"`, `"a`, "\"a\nb\""),
				pick("", "3/4/2021", "3/4/2021", "24/3/2021", "3/24/2021"), pick("1", "1.234", "1,234", "12,5", "12.5"),
			}, "\t") + terminator
		}
		load := func(writeSize int, hasReject bool) []string {
			to, sink := newTestTarget("s:string d:date x:double"), &collectingSink{}
			var rejected []string
			if hasReject {
				to.Reject = func(row RejectedRow) error {
					rejected = append(rejected, string(row.Text))
					return nil
				}
			}
			if streamText(t, "a.tsv", data, writeSize, to, sink) != nil {
				return nil
			}
			return append(sink.getRows(), rejected...)
		}
		for _, hasReject := range []bool{false, true} {
			require.Equal(t, load(len(data), hasReject), load(1+random.IntN(20), hasReject), "%q, Reject: %t", data, hasReject)
		}
	}
}

func TestLaterWritesOfANameKeepTheSampleResult(t *testing.T) {
	to := newTestTarget("d:date x:double s:string")
	for _, c := range []struct{ first, later, rows, err string }{
		{first: "d;x\n24/3/2021;12,5\n", later: "3/4/2021;1.234\n", rows: "2021-04-03|1234.0|∅"},
		{first: "d;x\n24/3/2021;1\n", later: "3/24/2021;1\n", err: "contradicts"},
		{first: "d;x\n;1.234\n", later: ";12,5\n", err: "appears to have a decimal comma"},
		{first: "d;x\n;1\n", later: "3/4/2021;1,234\n24/3/2021;0,5\n", rows: "2021-04-03|1.234|∅ / 2021-03-24|0.5|∅"},
		{first: "x\ts\n1\t\"Go\" home\n", later: "2\t\"Hi\"\n", rows: `∅|2.0|"Hi"`},
		{first: ",d,x,s\n0,,1,a\n", later: "5000,,2,b\n", rows: "∅|2.0|b"},
		{first: "\"x\" \"s\"\n\"1\" 1 \"a\"\n", later: "\"2\" 2 \"b\"\n", rows: "∅|2.0|b"},
	} {
		first := must.Get(loadText(t, "a.csv", c.first, 3, to, PreviousLoad{})).summary
		for _, writeSize := range []int{1, 1000} {
			for data, previous := range map[string]PreviousLoad{
				c.later:           {IsAppend: true, Layout: first.Layout},
				c.first + c.later: {Parts: []Digest{first.Digest}, Layout: first.Layout},
			} {
				sink, err := loadText(t, "a.csv", data, writeSize, to, previous)
				if c.err != "" {
					assert.ErrorContains(t, err, c.err, "%q", data)
				} else if assert.NoError(t, err, "%q", data) {
					assert.Equal(t, c.rows, strings.Join(sink.getRows(), " / "), "%q", data)
				}
			}
		}
	}
}

func TestOrdinaryFilesCreateATable(t *testing.T) {
	for _, c := range []struct{ name, property, data, columns, rows, err string }{
		{data: ",name\n0,Ann\n1,Bo\n", columns: "name:string", rows: "Ann / Bo"},
		{data: ",name\n0,Ann\n7,Bo\n", columns: "_index:long name:string", rows: "0|Ann / 7|Bo"},
		{data: "\"\",\"n\"\n\"Mazda\",5\n", columns: "_index:string n:long", rows: "Mazda|5"},
		{name: "a.txt", data: "\"name\" \"n\"\n\"1\" \"Ann\" NA\n\"2\" \"Bo\" 5\n", columns: "name:string n:long", rows: "Ann|∅ / Bo|5"},
		{name: "a.tsv", data: "a\tb\ngene\t1\t2\n", columns: "_index:string a:long b:long", rows: "gene|1|2"},
		{data: ",0,1\n0,5,6\n", columns: "0:long 1:long", rows: "5|6"},
		{data: "state,2021,2022\nOhio,1950,11\n", columns: "state:string 2021:long 2022:long", rows: "Ohio|1950|11"},
		{data: "state,2022-01-31\nOhio,3\n", columns: "state:string 2022-01-31:long", rows: "Ohio|3"},
		{data: "id,1,2\n7,8,9\n", columns: "id:long 1:long 2:long", rows: "7|8|9"},
		{data: "alice,2022\nbob,2021\n", err: "no header"},
		{data: "alice,30\nbob,2.5\n", err: "no header"},
		{data: "Ann,unknown,5\nBo,3,6\n", err: "no header"},
		{data: "Ann,-,5,6\nBo,3,6,7\n", err: "no header"},
		{data: "A12,5,true\n123,6,false\n", err: "no header"},
		{name: sparkFile, data: "Ann,NaN\nBo,3.5\n", err: "Spark writes no header by default"},
		{data: "a,b,,\nx,,,\np,q,,\n", columns: "a:string b:string", rows: "x|∅ / p|q"},
		{data: "a,,\nx,,\ny,,\n", columns: "a:string", rows: "x / y"},
		{data: "name\nSmith,John\nDoe,Jane\n", err: "should have 1 fields"},
		{data: "x,(1),years\n(19.99),(2),2020-\n0.5-,3,2021-\n", columns: "x:double (1):string years:string", rows: "-19.99|(2)|2020- / -0.5|3|2021-"},
		{data: "```csv\nid,s\n1,\"a\n```\n\nb\"\n```\n\n", columns: "id:long s:string", rows: "1|a\n```\n\nb"},
		{data: "```\r\ns\r\nx\r\n```", columns: "s:string", rows: "x"},
		{name: "a.json", data: "```json\n[{\"id\": 1}]\n```\n", columns: "id:long", rows: "1"},
		{property: "icefs.csv.header=false", data: "```\nx\n```\n", columns: "_col0:string", rows: "``` / x / ```"},
		{data: "2100,a\n2101,b\n", err: "no header"},
		{data: "NA,1\n2,3\n", err: "no header"},
		{property: "icefs.csv.header=true", data: "a,30\nb,25\n", columns: "a:string 30:long", rows: "b|25"},
		{property: "icefs.csv.header=false", data: "a,30\n", columns: "_col0:string _col1:long", rows: "a|30"},
		{property: "icefs.csv.delimiter=~", data: "a,b~c\nx,y~3\n", columns: "a,b:string c:long", rows: "x,y|3"},
		{data: "Sales report\nname,city\nAnn,Rome\n", columns: "name:string city:string", rows: "Ann|Rome"},
		{data: "Sales, by region\n2024-01-05\nid;name;n\n1;Ann;2\n", columns: "id:long name:string n:long", rows: "1|Ann|2"},
		{data: "Who,,Sums,\nid,name,n,m\n1,Ann,2,3\n", columns: "id:long name:string n:long m:long", rows: "1|Ann|2|3"},
		{data: "Population,\nstate,2022\nOhio,11\n", columns: "state:string 2022:long", rows: "Ohio|11"},
		{name: "a.tsv", data: "\"Top\" films\nid\ttitle\n1\t\"Go\" home\n", columns: "id:long title:string", rows: `1|"Go" home`},
		{name: "a.tsv", data: "Films\ntitle\tid\n\"Go\" home\t1\n", columns: "title:string id:long", rows: `"Go" home|1`},
		{name: "a.tsv", data: "title\t2022\n\"Go\t1\nUp\t2\n", columns: "title:string 2022:long", rows: `"Go|1 / Up|2`},
		{data: "name\nSmith, John\nDoe, Jane\n", err: "should have 1 fields"},
		{data: "note\na\nb\nc,d\n", err: "should have 1 fields"},
		{data: "x,n\n1.234,\"1,200\"\n", columns: "x:double n:string", rows: "1.234|1,200"},
		{data: "a,b\nx,y,z\np,q,r\n", err: "should have 2 fields"},
		{name: sparkFile, data: "alice,paris\nbob,rome\n", err: "Spark writes no header by default"},
		{name: sparkFile, data: "alice,paris\n", err: "Spark writes no header by default"},
		{name: sparkFile, data: "name,n\nbob,1\n", columns: "name:string n:long", rows: "bob|1"},
		{data: "c,n\nNA,NA\nUS,.097\n", columns: "c:string n:double", rows: "NA|∅ / US|0.097"},
		{data: "d;n;x\n03.04.2021;1.200;1\n24.03.2021;3;1.234,5\n", columns: "d:date n:long x:double", rows: "2021-04-03|1200|1.0 / 2021-03-24|3|1234.5"},
		{data: "d\n03/04/2021\n", columns: "d:string", rows: "03/04/2021"},
		{data: "d\n24/03/2021\n03/24/2021\n", columns: "d:string", rows: "24/03/2021 / 03/24/2021"},
		{data: "x,ids\n1.234,\"1,2\"\n", columns: "x:double ids:string", rows: "1.234|1,2"},
		{name: "a.tsv", data: "n\tx\n1.200\t1.219,5\n", columns: "n:long x:double", rows: "1200|1219.5"},
		{data: "ip;x\n192.168.100.200;1.234\n", columns: "ip:string x:double", rows: "192.168.100.200|1.234"},
	} {
		t.Run(c.data, func(t *testing.T) {
			name, to := cmp.Or(c.name, "a.csv"), newTestTarget(c.columns, c.property)
			schema, err := InferTableSchema(t.Context(), []Source{newSource(t, name, c.data)}, InferOptions{Properties: to.Properties})
			if c.err != "" {
				require.ErrorContains(t, err, c.err)
				return
			}
			require.NoError(t, err)
			require.Equal(t, to.Schema.String(), schema.String())
			runCases(t, to, []testCase{{description: "insert", name: name, data: c.data, rows: c.rows}})
		})
	}
}
