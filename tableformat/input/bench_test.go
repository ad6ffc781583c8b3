package input

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

const eventColumns = "id:long user:int loc:string ts:timestamp amount:money qty:int status:string url:string note:string"

func generateEventRow(r *rand.Rand, id int) []string {
	note := [...]string{"", "", "", fmt.Sprint("note ", r.IntN(5000)), `left at door, ring "twice"`}[min(r.IntN(10), 3)+r.IntN(10)/9]
	return []string{
		fmt.Sprint(id), fmt.Sprint(r.IntN(1e6)), [...]string{"xian", "beijing", "shanghai"}[r.IntN(3)],
		time.Unix(1546300800+r.Int64N(1e8), 0).UTC().Format(time.DateTime), fmt.Sprintf("%.2f", r.Float64()*1e4), fmt.Sprint(r.IntN(20)),
		[...]string{"new", "paid", "returned"}[r.IntN(3)], fmt.Sprintf("/item/%d?ref=%012x", r.IntN(5e5), r.Int64N(1<<48)), note,
	}
}

func repeatColumns(typ string, n int) (columns string) {
	for i := range n {
		columns += fmt.Sprintf("c%d:%s ", i, typ)
	}
	return columns
}

// forEachDataset runs a benchmark on each dataset in each encoding.
func forEachDataset(b *testing.B, run func(b *testing.B, to Target, rows *batch.Batch, encoding text.Encoding, data []byte)) {
	for _, dataset := range []struct {
		name, columns string
		quoteAll      bool
		field         func(r *rand.Rand) string
	}{
		{name: "events", columns: eventColumns},
		{name: "quoted", columns: eventColumns, quoteAll: true},
		{name: "floats", columns: repeatColumns("double", 8), field: func(r *rand.Rand) string { return fmt.Sprint(r.NormFloat64() * 100) }},
		{name: "prices", columns: repeatColumns("double", 8), field: func(r *rand.Rand) string { return fmt.Sprintf("%.2f", r.NormFloat64()*100) }},
		{name: "wide", columns: repeatColumns("int", 1000), field: func(r *rand.Rand) string { return fmt.Sprint(r.IntN(2000) - 500) }},
		{name: "chinese", columns: repeatColumns("string", 3), field: func(r *rand.Rand) string { return strings.Repeat("北京市海淀区 é", 1+r.IntN(12)) }},
	} {
		b.Run(dataset.name, func(b *testing.B) {
			to, r := newTestTarget(dataset.columns), rand.New(rand.NewPCG(1, 2))
			csv := text.NewEncoder(text.CSV, to.Schema, nil).AppendHeader(nil)
			for id := 0; len(csv) < 16<<20; id++ {
				fields := generateEventRow(r, id)
				for i := range to.Schema.NumFields() {
					if dataset.field != nil {
						fields = append(fields[:i], dataset.field(r))
					}
					if dataset.quoteAll || strings.Contains(fields[i], ",") {
						fields[i] = `"` + strings.ReplaceAll(fields[i], `"`, `""`) + `"`
					}
				}
				csv = append(append(csv, strings.Join(fields, ",")...), '\n')
			}
			first := batch.New(to.Schema)
			require.NoError(b, streamText(b, "a.csv", string(csv), 1<<20, to, sinkFunc(func(seq int, rows *batch.Batch) error {
				if seq == 2 {
					first.AppendRange(rows, 0, rows.Len)
				}
				return nil
			})))
			jsonl, err := text.NewEncoder(text.JSONL, to.Schema, nil).AppendRows(nil, first)
			require.NoError(b, err)
			b.Run("csv", func(b *testing.B) { run(b, to, first, text.CSV, csv) })
			b.Run("jsonl", func(b *testing.B) { run(b, to, first, text.JSONL, bytes.Repeat(jsonl, 8)) })
		})
	}
}

// measureThroughput reports bytes per CPU second, which is independent of machine load and core count.
func measureThroughput(b *testing.B, work func() (bytes int)) {
	getCPUTime := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before, total := getCPUTime(), 0
	for b.Loop() {
		total += work()
	}
	b.ReportMetric(float64(total)/1e6/(getCPUTime()-before).Seconds(), "MB/cpu-s")
}

func BenchmarkRead(b *testing.B) {
	forEachDataset(b, func(b *testing.B, to Target, _ *batch.Batch, encoding text.Encoding, data []byte) {
		t, err := bindTarget(to)
		require.NoError(b, err)
		measureThroughput(b, func() int {
			file := io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
			require.NoError(b, mustGetFormat("a."+encoding.String()).text.read(b.Context(), file, t, discardSink{}))
			return len(data)
		})
	})
}

func BenchmarkEncode(b *testing.B) {
	forEachDataset(b, func(b *testing.B, to Target, rows *batch.Batch, encoding text.Encoding, _ []byte) {
		encoder := text.NewEncoder(encoding, to.Schema, nil)
		var out []byte
		measureThroughput(b, func() int {
			var err error
			out, err = encoder.AppendRows(out[:0], rows)
			require.NoError(b, err)
			return len(out)
		})
	})
}
