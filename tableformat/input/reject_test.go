package input

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
)

// readWithRejects returns the valid rows, and the others as "LINE: TEXT".
func readWithRejects(t *testing.T, name, data string, to Target) (rows, rejected, causes []string, err error) {
	to.Reject = func(row RejectedRow) error {
		rejected, causes = append(rejected, fmt.Sprintf("%d: %s", row.Line, row.Text)), append(causes, row.Cause)
		return nil
	}
	var sink collectingSink
	if err = ReadFile(t.Context(), createFile(t, data), mustGetFormat(name), to, &sink); err == nil {
		rows = sink.getRows()
	}
	return rows, rejected, causes, err
}

// rejectFixture is a text syntax. Its records are formats of an id, and each invalid one has a substring of its cause.
type rejectFixture struct {
	name, header, separator, footer string
	valid                           string // its row is "ID|a\nb|x"
	invalid                         [][2]string
}

var (
	invalidCSVRecords = [][2]string{
		{"x%d,a,x", "is not a valid"}, {"%d,a", "should have 3 fields"}, {"%d,\"a\nb\",x,y", "should have 3 fields"},
		{",%d,x", "required"}, {"%d,a,y", "contradicts the path"}, {"%d,\xff,x", "not UTF-8"}, {`%d,"5" by 6"",x`, "closing quote"},
	}
	invalidJSONRecords = [][2]string{
		{`{"id":"x%d"}`, "is not a valid"}, {`{"s":"%d"}`, "missing"}, {`{"id":%d,"loc":"y"}`, "contradicts the path"},
		{"{\"id\":%d,\"s\":\"\xff\"}", "not UTF-8"}, {`{"id":%d,}`, "invalid JSON"}, {`%d`, "not a JSON object"}, {`{"id":%d,"z":1}`, "no such column"},
	}
	rejectFixtures = []rejectFixture{
		{"a.csv", "id,s,loc\n", "\n", "", "%d,\"a\nb\",x", invalidCSVRecords},
		{"a.csv", "id,s,loc\r\n", "\r\n\r\n", "\r\n", "%d,\"a\nb\",x", invalidCSVRecords},
		{"a.json", "", "\n", "\n", `{"id":%d,"s":"a\nb"}`, append(invalidJSONRecords, [2]string{`{"id":%d,"s":"a`, "unterminated"})},
		{"a.json", "[", ",", "]", `{"id":%d,"s":"a\nb"}`, invalidJSONRecords},
		{"a.json", "[\n  ", ",\n  ", "\n]\n", "{\n\"id\":%d,\n\"s\":\"a\\nb\"}", invalidJSONRecords},
	}
)

// generate returns a file, its valid rows, and its invalid rows, of which there is one in about every period.
func (f rejectFixture) generate(random *rand.Rand, rowCount, period int) (data string, rows []string, rejected []RejectedRow) {
	var file strings.Builder
	line := int64(1)
	write := func(s string) {
		file.WriteString(s)
		line += int64(strings.Count(s, "\n"))
	}
	write(f.header)
	for id := range rowCount {
		record := fmt.Sprintf(f.valid, id)
		if id > 0 {
			write(f.separator)
		}
		if id > 0 && random.IntN(period) == 0 {
			invalid := f.invalid[random.IntN(len(f.invalid))]
			record = fmt.Sprintf(invalid[0], id)
			rejected = append(rejected, RejectedRow{Line: line, Cause: invalid[1], Text: []byte(record)})
		} else {
			rows = append(rows, fmt.Sprintf("%d|a\nb|x", id))
		}
		write(record)
	}
	return file.String() + f.footer, rows, rejected
}

func newRejectTarget() Target {
	return withPathValue(newTestTarget("id:int! s:string loc:string"), "loc", batch.Bytes("x"))
}

func TestValidAndRejectedRowsAreExactlyTheInput(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for i, fixture := range rejectFixtures {
		sizes := [][2]int{{5, 1}, {30, 2}, {300, 10}, {5000, 1}, {3000, 500}}
		if i%3 == 0 {
			sizes = append(sizes, [2]int{170_000 / (1 + i/3), 3000})
		}
		for _, size := range sizes {
			data, expectedRows, expected := fixture.generate(random, size[0], size[1])
			var rejected []RejectedRow
			var sink collectingSink
			to := newRejectTarget()
			to.Reject = func(row RejectedRow) error {
				rejected = append(rejected, row)
				return nil
			}
			require.NoError(t, streamText(t, fixture.name, data, 1+random.IntN(len(data)/10+1), to, &sink), "%.80q", data)
			require.True(t, slices.Equal(expectedRows, sink.getRows()), "%.80q", data)
			require.Len(t, rejected, len(expected))
			for i, row := range rejected {
				if row.Line != expected[i].Line || string(row.Text) != string(expected[i].Text) || !strings.Contains(row.Cause, expected[i].Cause) {
					require.Equal(t, expected[i], row)
				}
			}
		}
	}
}

func TestErrorFromRejectEndsTheLoadAfterTheFirstRows(t *testing.T) {
	data, _, expected := rejectFixtures[0].generate(rand.New(rand.NewPCG(7, 8)), 250_000, 5000)
	errLimit, limit := errors.New("too many invalid rows"), len(expected)/2
	var lines []int64
	to := newRejectTarget()
	to.Reject = func(row RejectedRow) error {
		if lines = append(lines, row.Line); len(lines) >= limit {
			return errLimit
		}
		return nil
	}
	require.Equal(t, errLimit, ReadFile(t.Context(), createFile(t, data), mustGetFormat("a.csv"), to, discardSink{}))
	require.Len(t, lines, limit)
	for i, line := range lines {
		require.Equal(t, expected[i].Line, line)
	}
}

func TestRejectedRowsOfSmallFiles(t *testing.T) {
	for _, e := range []struct{ name, data, rows, rejected, err string }{
		{name: "a.csv", data: "s,n\ra,x\rb,2\rc\r", rows: "b|2", rejected: "2: a,x / 4: c"},
		{name: "a.csv", data: "s,n\na,1\ns,n\nb,2\n", rows: "a|1 / b|2", rejected: "3: s,n"},
		{name: "a.csv", data: "s,n\r\nTotal,1\r\nb,2\r\nTotal,3\r\n\r\n", rows: "Total|1 / b|2", rejected: "4: Total,3"},
		{name: "a.csv", data: "s,n\nTotal,x1\n", rejected: "2: Total,x1"},
		{name: "a.json", data: "{\"s\":\"a\n{\"n\":1}\n", rows: "∅|1", rejected: `1: {"s":"a`},
		{name: "a.jsonl", data: "[INFO] start\n{\"n\":1}\n", rows: "∅|1", rejected: "1: [INFO] start"},
		{name: "a.csv", data: "s,n\na,x\n\"b,2\nc,3\n", rejected: "2: a,x", err: "line 3: a quoted field is never closed"},
		{name: "a.csv", data: "s,n\n\"a,1\n\"b\",2\nc,3\n", err: "line 2: a quoted field continues"},
		{name: "a.csv", data: "s,z\na,1\n", err: `line 1: column "z"`},
		{name: "a.json", data: "[{\"n\":1},\n{\"n\":2}", err: "truncated"},
	} {
		rows, rejected, _, err := readWithRejects(t, e.name, e.data, newTestTarget("s:string n:int"))
		if e.err == "" {
			require.NoError(t, err, e.data)
		} else {
			require.ErrorContains(t, err, e.err, e.data)
		}
		require.Equal(t, e.rows, strings.Join(rows, " / "), e.data)
		require.Equal(t, e.rejected, strings.Join(rejected, " / "), e.data)
	}
}

func TestRejectedRowsOfParquet(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 10))
	var lines strings.Builder
	var expectedRows, expected, expectedCauses []string
	invalid := [][2]string{
		{`{"id":null,"s":"%d","loc":"x"}`, "required"}, {`{"id":%d000000000000,"s":"1","loc":"x"}`, "out of the range"},
		{`{"id":%d,"s":"one","loc":"x"}`, "not a valid"}, {`{"id":%d,"s":"1","loc":"y"}`, "contradicts the path"},
	}
	for row := 1; row <= 20_000; row++ {
		line := fmt.Sprintf(`{"id":%d,"s":"1","loc":"x"}`, row)
		if row <= 50 || random.IntN(100) == 0 {
			choice := invalid[random.IntN(len(invalid))]
			line = fmt.Sprintf(choice[0], row)
			expected, expectedCauses = append(expected, fmt.Sprintf("%d: %s", row, line)), append(expectedCauses, choice[1])
		} else {
			expectedRows = append(expectedRows, fmt.Sprintf("%d|1|x", row))
		}
		lines.WriteString(line + "\n")
	}
	to := withPathValue(newTestTarget("id:int! s:int loc:string"), "loc", batch.Bytes("x"))
	rows, rejected, causes, err := readWithRejects(t, "a.parquet", buildParquetFromJSON(t, "id:long s:string loc:string", lines.String()), to)
	require.NoError(t, err)
	require.Equal(t, expectedRows, rows)
	require.Equal(t, expected, rejected)
	for i, cause := range causes {
		require.Contains(t, cause, expectedCauses[i])
	}
}

func TestSuppliedColumnsAreReported(t *testing.T) {
	for name, data := range map[string]string{
		"a.csv":     "id,b\n1,\n2,x\n",
		"a.jsonl":   "{\"id\":1}\n{\"id\":2,\"b\":\"x\"}\n{\"a\":1,\"loc\":\"y\"}\n{\"c\":\"\xff\"}\n{\"a\":1,\"id\":\"x\"}\n",
		"a.parquet": buildParquetFromJSON(t, "id:int b:string", "{\"id\":1}\n{\"id\":2,\"b\":\"x\"}\n"),
	} {
		to := withPathValue(newTestTarget("id:int a:int! b:string c:string=home loc:string"), "loc", batch.Bytes("x"))
		var mu sync.Mutex
		isSupplied := make([]bool, 5)
		to.ReportSupplied = func(fieldIndex int) {
			mu.Lock()
			defer mu.Unlock()
			isSupplied[fieldIndex] = true
		}
		rows, _, _, err := readWithRejects(t, name, data, to)
		require.NoError(t, err, name)
		require.Equal(t, []string{"1|∅|∅|∅|x", "2|∅|x|∅|x"}, rows, name)
		require.Equal(t, []bool{true, false, true, false, true}, isSupplied, name)
	}
}
