package input

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

func compress(t testing.TB, name, data string) string {
	var out bytes.Buffer
	var w io.WriteCloser
	var err error
	switch {
	case strings.HasSuffix(name, ".gz"):
		w, err = gzip.NewWriterLevel(&out, gzip.BestSpeed)
	case strings.HasSuffix(name, ".zst"):
		w, err = zstd.NewWriter(&out, zstd.WithEncoderLevel(zstd.SpeedFastest))
	default:
		return data
	}
	require.NoError(t, err)
	_, err = io.WriteString(w, data)
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}

func TestCompressedTextIsReadToItsEnd(t *testing.T) {
	for _, name := range []string{"a.csv.gz", "a.csv.zst", "000000_0.gz"} {
		first, second := compress(t, name, "\ufeffid\n1\n2"), compress(t, name, "3\n4\n")
		runCases(t, newTestTarget("id:int"), []testCase{
			{description: "two members", name: name, data: first + second, rows: "1 / 23 / 4"},
			{description: "truncated", name: name, data: first + second[:len(second)-2], err: "corrupt or truncated"},
			{description: "truncated in its header", name: name, data: first[:5], err: "corrupt or truncated"},
			{description: "trailing garbage", name: name, data: first + "and then some more", err: "corrupt"},
			{description: "wrong checksum", name: name, data: first[:len(first)-1] + "?", err: "corrupt"},
		})
	}
}

func TestWriteThatCompletesAnInvalidRecordFails(t *testing.T) {
	for _, e := range []struct{ name, good, bad string }{
		{"a.csv", "id,name\n", "x,a\n"},
		{"a.csv", "1,a,b\n", "2,a\n"},
		{"a.csv", "", "id,nick\n"},
		{"a.csv", "", "a,b\n1,2\n"},
		{"a.csv", "", "a,b,c\n"},
		{"a.csv.gz", "id\n1\n", "x\n"},
		{"a.csv.zst", "id\n1\n", "x\n"},
		{"a.jsonl", "{}\n", "{\"id\":true}\n"},
		{"a.csv", "id\n" + strings.Repeat("1234567\n", syncCheckedBytes/8-2), "x\n"},
	} {
		s := NewStream(t.Context(), mustGetFormat(e.name), newTestTarget(peopleColumns), discardSink{})
		_, err := s.Write([]byte(compress(t, e.name, e.good)))
		require.NoError(t, err)
		_, err = s.Write([]byte(compress(t, e.name, e.bad)))
		require.ErrorIs(t, err, errkind.Invalid, "%s %q", e.name, e.bad)
		_, again := s.Write([]byte("3\n"))
		require.Equal(t, err, again)
		require.Equal(t, err, s.Close())
	}
}

func TestHeaderOnlyFileYieldsAnEmptyBatch(t *testing.T) {
	for _, e := range []struct {
		name, data string
		batches    int
	}{{"a.csv", "", 0}, {"a.csv", "\ufeff\r\n \n", 0}, {"a.csv.gz", "", 0}, {"a.jsonl", "\n", 0}, {"a.csv", "id", 1}, {"a.csv", "id\n", 1}} {
		var sink collectingSink
		require.NoError(t, streamText(t, e.name, compress(t, e.name, e.data), 1, newTestTarget(peopleColumns), &sink))
		require.Len(t, sink.batches, e.batches, "%q", e.data)
		require.Empty(t, sink.getRows())
	}
}

// generateManyRows returns several chunks of records, with quoted line breaks and bare quotes that
// test the record boundary search.
func generateManyRows() (records, rows []string) {
	for i := range 120_000 {
		name, formatted := "plain text of some length", "plain text of some length"
		switch i % 7 {
		case 0:
			name, formatted = "a\n5,b,c\n", "\"a\n5,b,c\n\""
		case 3:
			name, formatted = `5"`, `5"`
		}
		records, rows = append(records, fmt.Sprintf("%d,%s,somewhere or other\r\n", i, formatted)), append(rows, fmt.Sprintf("%d|%s|somewhere or other", i, name))
	}
	return records, rows
}

func TestLargeFilesKeepRowOrderAndReportFirstError(t *testing.T) {
	records, expected := generateManyRows()
	var sink collectingSink
	require.NoError(t, streamText(t, "a.csv", strings.Join(records, ""), 128<<10, newTestTarget(peopleColumns), &sink))
	require.True(t, slices.Equal(expected, sink.getRows()))

	const first = 70_001
	for i := first; i < len(records); i += 1000 {
		records[i] = fmt.Sprintf("bad%d,a,b\r\n", i)
	}
	line := 1 + strings.Count(strings.Join(records[:first], ""), "\n")
	err := streamText(t, "a.csv", strings.Join(records, ""), 128<<10, newTestTarget(peopleColumns), discardSink{})
	require.EqualError(t, err, fmt.Sprintf(`line %d: column "id": "bad%d" is not a valid int`, line, first))
}

func TestLongRecordsAreReadUpToTheLimit(t *testing.T) {
	long := strings.Repeat("a\"\"\n", 3<<20/2)
	var sink collectingSink
	require.NoError(t, streamText(t, "a.csv", "id,name\n1,a\n2,\""+long+"\"\n3,b\n", 1<<20, newTestTarget("id:int name:string"), &sink))
	require.True(t, slices.Equal([]string{"1|a", "2|" + strings.ReplaceAll(long, `""`, `"`), "3|b"}, sink.getRows()))

	for name, start := range map[string]string{"a.csv.gz": "id,name\n1,\"", "a.jsonl.gz": "{}\n{\"name\":\"", "b.csv.gz": "\n"} {
		oversized := compress(t, name, start) + strings.Repeat(compress(t, name, strings.Repeat("a", 1<<20)), 1000)
		err := streamText(t, name, oversized, 1<<20, newTestTarget(peopleColumns), discardSink{})
		require.ErrorIs(t, err, errkind.TooLarge)
		require.ErrorContains(t, err, "limit of 64 MiB")
	}
}

type sinkFunc func(seq int, b *batch.Batch) error

func (f sinkFunc) Write(seq int, b *batch.Batch) error { return f(seq, b) }

func TestNarrowFileInWideTableHasBoundedBatchSize(t *testing.T) {
	var columns strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&columns, "c%d:long ", i)
	}
	rows := 0
	require.NoError(t, streamText(t, "a.csv", "c7\n"+strings.Repeat("1\n", 10_000), 1<<20, newTestTarget(columns.String()), sinkFunc(func(_ int, b *batch.Batch) error {
		require.Less(t, b.Size(), 10<<20)
		rows += b.Len
		return nil
	})))
	require.Equal(t, 10_000, rows)
}

func TestListsOfWideStructsHaveBoundedBatchSize(t *testing.T) {
	to := newTestTarget("l:[]{" + strings.Join(strings.Fields(repeatColumns("long", 1000)), ";") + "}")
	list := func(item, separator string, n int) string {
		return strings.Join(slices.Repeat([]string{item}, n), separator)
	}
	for name, file := range map[string]func(rows, items int) string{
		"a.jsonl": func(rows, items int) string { return strings.Repeat(`{"l":[`+list("{}", ",", items)+"]}\n", rows) },
		"a.csv": func(rows, items int) string {
			return "l\n" + strings.Repeat(`"[`+list("null", ",", items)+"]\"\n", rows)
		},
		"000000_0": func(rows, items int) string { return strings.Repeat(list(`\N`, "\x02", items)+"\n", rows) },
		"a.parquet": func(rows, items int) string {
			return buildParquetFromJSON(t, "l:[]{c7:long}", strings.Repeat(`{"l":[`+list("{}", ",", items)+"]}\n", rows))
		},
	} {
		var items atomic.Int64
		sink := sinkFunc(func(_ int, b *batch.Batch) error {
			if items.Add(int64(b.Columns[0].Children[0].Len)); b.Size() > 20<<20 {
				return fmt.Errorf("a batch has %d bytes", b.Size())
			}
			return nil
		})
		require.NoError(t, ReadFile(t.Context(), createFile(t, file(50, 100)), mustGetFormat(name), to, sink), name)
		require.EqualValues(t, 5000, items.Load(), name)
		require.ErrorIs(t, ReadFile(t.Context(), createFile(t, file(1, 100_000)), mustGetFormat(name), to, sink), errkind.TooLarge, name)
	}
}

func TestStreamStopsOnSinkErrorOrAbort(t *testing.T) {
	data := strings.Repeat("1,a,b\n", 1<<20)
	full := errors.New("the disk is full")
	err := streamText(t, "a.csv", data, 1<<20, newTestTarget(peopleColumns), sinkFunc(func(seq int, _ *batch.Batch) error {
		if seq >= 3 {
			return full
		}
		return nil
	}))
	require.Equal(t, full, err)

	s := NewStream(t.Context(), mustGetFormat("a.csv"), newTestTarget(peopleColumns), discardSink{})
	_, err = s.Write([]byte(data))
	require.NoError(t, err)
	s.Abort()
	require.ErrorIs(t, s.Close(), context.Canceled)
}
