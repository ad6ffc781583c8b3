package input

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/test/must"
)

func TestJSONValues(t *testing.T) {
	runCases(t, newTestTarget("id:long tags:[]string at:{x:double;when:date}"), []testCase{
		{description: "nested", name: "a.jsonl", data: "\ufeff{\"id\":1,\"tags\":[\"a\",null],\"at\":{\"x\":NaN}}\r\n\n { \"AT\" : null , \"Id\": \"2\" }",
			rows: `1|["a",null]|{"x":"NaN","when":null} / 2|∅|∅`},
		{description: "numbers ignore the decimal comma", name: "a.ndjson", target: newTestTarget("x:double", "icefs.csv.decimal=comma"),
			data: "{\"x\":1.234}\n{\"x\":\"1.234\"}\n", rows: "1.234 / 1234.0"},
		{description: "bad nested value", name: "a.jsonl", data: "{}\n{\"at\":{\"when\":\"03/04/2021\"}}\n", err: `line 2: column "at.when": "03/04/2021" is ambiguous`},
		{description: "unknown key", name: "a.jsonl", data: `{"id":1,"extra":2}`, err: `line 1: column "extra"`},
		{description: "null words", name: "a.jsonl", data: `{"id":"N/A","tags":["NA"],"at":{"x":"null"}}`, rows: `∅|["NA"]|{"x":null,"when":null}`},
		{description: "trailing comma", name: "a.jsonl", data: `{"id":1,}`, err: "a comma follows the last member"},
		{description: "carriage returns", name: "a.jsonl", data: "{\"id\":1}\r{\"id\":2}\r", rows: "1|∅|∅ / 2|∅|∅"},
		{description: "empty key", name: "a.jsonl", data: `{"at":{"":2}}`, err: `line 1: column "at": a JSON key is empty`},
		{description: "repeated key", name: "a.jsonl", data: `{"id":1,"id":2}`, err: "occurs twice"},
		{description: "two objects", name: "a.jsonl", data: "{}\n" + `{"id":1}{"id":2}`, err: "expected the end of the value"},
		{description: "truncated", name: "a.jsonl", data: "{\"id\":1}\n{\"id\":", err: "line 2: column \"id\": the JSON ends"},
		{description: "indented after a line", name: "a.jsonl", data: "{}\n{\n\"id\":1}", err: "one on each line"},
		{description: "not UTF-8", name: "a.jsonl", data: "{\"tags\":[\"\xe9\"]}", err: "not UTF-8"},
	})
}

func TestOtherJSONRowsSettleTheDateOrder(t *testing.T) {
	const ambiguous, dayFirst, monthFirst = `{"d":"03/04/2021"}`, `{"d":"24/03/2021"}`, `{"d":"03/24/2021"}`
	joinLines := func(lines ...string) string { return strings.Join(lines, "\n") }
	runCases(t, newTestTarget("d:date s:string"), []testCase{
		{description: "later row", name: "a.jsonl", data: joinLines(ambiguous, "{}", dayFirst), rows: "2021-04-03|∅ / ∅|∅ / 2021-03-24|∅"},
		{description: "earlier row", name: "a.json", data: "[" + monthFirst + "," + ambiguous + "]", rows: "2021-03-24|∅ / 2021-03-04|∅"},
		{description: "both orders", name: "a.jsonl", data: joinLines(dayFirst, monthFirst), rows: "2021-03-24|∅ / 2021-03-24|∅"},
		{description: "ambiguous after both", name: "a.jsonl", data: joinLines(dayFirst, monthFirst, ambiguous), err: "line 3"},
		{description: "contradiction", name: "a.jsonl", data: joinLines(ambiguous, dayFirst, monthFirst), err: `line 3: column "d": "03/24/2021" contradicts`},
		{description: "a string column", name: "a.jsonl", data: joinLines(ambiguous, `{"s":"24/03/2021"}`), err: "line 1"},
		{description: "after the sample", name: "a.jsonl", data: ambiguous + strings.Repeat(" ", sampleBytes) + "\n" + dayFirst, err: "line 1"},
		{description: "used after the sample", name: "a.jsonl", data: dayFirst + "\n" + strings.Repeat(" ", sampleBytes) + ambiguous,
			rows: "2021-03-24|∅ / 2021-04-03|∅"},
	})
}

func TestJSONDocuments(t *testing.T) {
	cases := []testCase{
		{description: "lines", data: "{\"id\":1}\n{\"id\":2}\n", rows: "1|∅ / 2|∅"},
		{description: "array on one line", data: `[{"id":1,"s":"]},\"{\\"},{"id":2}]`, rows: `1|]},"{\ / 2|∅`},
		{description: "indented array", data: "\ufeff\r\n[\r\n  {\r\n    \"id\": 1\r\n  },\r\n  {}\r\n]\r\n", rows: "1|∅ / ∅|∅"},
		{description: "array named jsonl", name: "a.jsonl", data: `[ {"id":1} ]`, rows: "1|∅"},
		{description: "indented objects named jsonl", name: "a.jsonl", data: "{\n\"id\":1}\n{\n\"id\":2\n}\n", rows: "1|∅ / 2|∅"},
		{description: "two arrays", data: "[{\"id\":1}]\n[{\"id\":2}]\n", rows: "1|∅ / 2|∅"},
		{description: "objects without separators", data: "{\"id\":1}{\"id\":2}\n{\"id\":3}", rows: "1|∅ / 2|∅ / 3|∅"},
		{description: "one object", data: "{\"id\": 1,\n \"s\": [{\"a\": 1}]}", rows: `1|[{"a": 1}]`},
		{description: "empty array", data: "[]\n"},
		{description: "line of a bad value", data: "[\n{\"id\":1},\n\n  {\n\"id\":\"x\"}]", err: `line 4: column "id": "x" is not a valid`},
		{description: "array of arrays", data: "[[1,2],[3,4]]", err: `is not a JSON object; each row must be an object`},
		{description: "array with a number", data: `[{"id":1}, 2]`, err: `"2" is not a JSON object`},
		{description: "truncated in a row", data: "[\n{\"id\":1},\n{\"id\":\n2", err: "line 3: the JSON value that starts here never ends"},
		{description: "truncated after a row", data: "[\n{\"id\":1}\n", err: "no closing ]"},
		{description: "no opening bracket", data: "{\n\"id\":1},\n{\"id\":2}]", err: "line 2: a comma follows"},
		{description: "extra brace", data: `[{"id":1}}]`, err: "} has no opening bracket"},
		{description: "line break in a string", data: "[{\"s\":\"a\nb\"}]", err: "not closed on its line"},
		{description: "control character", data: "[{\"s\":\"a\x1f\"}]", err: "control character"},
	}
	for i := range cases {
		if cases[i].name == "" {
			cases[i].name = "a.json"
		}
	}
	runCases(t, newTestTarget("id:long s:string"), cases)
}

func TestObjectThatContainsTheRowsIsRefused(t *testing.T) {
	for data, expected := range map[string]string{
		`{"count": 1, "results": [{"a": "x"}]}`:                "jq -c '.\"results\"[]'",
		"{\n\"hits\": {\"hits\": [{\"a\": \"x\"}]}\n}\n":       "jq -c '.\"hits\".\"hits\"[]'",
		`{"a":{"0":"x","1":"y"},"b":{"0":"z","1":"w"}}` + "\n": `orientation "columns" or "index"; write it with to_json(orient="records")`,
		`{"a":{"0":"x"}}`:                              `orientation "columns"`,
		`{"0":{"a":"x"},"1":{"a":"y"}}`:                `orientation "columns" or "index"`,
		`{"columns":["a"],"index":[0],"data":[["x"]]}`: `orientation "split"`,
		`{"a":["x","y"],"b":["z","w"]}`:                "an array of values for each column",
	} {
		_, err := readRows(t, "a.json", data, newTestTarget("a:string b:string"))
		require.ErrorContains(t, err, expected)
		_, err = inferFile(t, "a.json", data)
		require.ErrorContains(t, err, expected)
		for name, data := range map[string]string{"a.jsonl": data, "part-00000-5d1f-c000.json": data, "a.json": data + "\n" + data} {
			_, err = inferFile(t, name, data)
			require.NoError(t, err, "%s: %s", name, data)
		}
	}
	rows, err := readRows(t, "a.json", `{"id":1,"items":[{"a":2}]}`, newTestTarget("id:int items:[]{a:int}"))
	require.NoError(t, err)
	require.Equal(t, []string{`1|[{"a":2}]`}, rows)
}

func TestRandomJSONArraysAreReadAndTheirPrefixesRefused(t *testing.T) {
	random, to := rand.New(rand.NewPCG(3, 4)), newTestTarget("s:string l:[]{s:string}")
	type item struct {
		S string `json:"s"`
	}
	type row struct {
		item
		L []item `json:"l"`
	}
	generateItem := func() (result item) {
		for range random.IntN(12) {
			result.S += string(`"\[]{},: a`[random.IntN(10)])
		}
		return result
	}
	for range 100 {
		var rows []row
		var lines string
		for range 1 + random.IntN(4) {
			rows = append(rows, row{generateItem(), []item{generateItem(), generateItem()}[:random.IntN(3)]})
			lines += string(must.Get(json.Marshal(rows[len(rows)-1]))) + "\n"
		}
		var expected, actual collectingSink
		require.NoError(t, streamText(t, "a.jsonl", lines, 1<<10, to, &expected))
		data := string([][]byte{must.Get(json.Marshal(rows)), must.Get(json.MarshalIndent(rows, "", " "))}[random.IntN(2)])
		require.NoError(t, streamText(t, "a.json", data, 1+random.IntN(20), to, &actual))
		require.Equal(t, expected.getRows(), actual.getRows(), data)
		prefix := data[:1+random.IntN(len(data)-1)]
		require.ErrorIs(t, streamText(t, "a.json", prefix, 1<<10, to, discardSink{}), errkind.Invalid, prefix)
	}
}

func TestJSONArrayOnOneLineHasBoundedBatchSize(t *testing.T) {
	var mu sync.Mutex
	rowCount := 0
	data := "[" + strings.Repeat(`{"c7":1},`, 2999) + "{}]"
	require.NoError(t, streamText(t, "a.json", data, 1<<20, newTestTarget(repeatColumns("long", 1000)), sinkFunc(func(_ int, b *batch.Batch) error {
		mu.Lock()
		defer mu.Unlock()
		if rowCount += b.Len; b.Size() > 10<<20 {
			return fmt.Errorf("a batch has %d bytes", b.Size())
		}
		return nil
	})))
	require.Equal(t, 3000, rowCount)
}
