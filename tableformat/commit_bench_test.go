package tableformat_test

import (
	"fmt"
	"strings"
	"testing"

	"icefs/tableformat/rewrite"
	"icefs/tableformat/scan"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func generateRows() string {
	var rows []string
	for id := range 100 {
		rows = append(rows, fmt.Sprintf("%d,A,region-%d", id, id))
	}
	return strings.Join(rows, " ")
}

func BenchmarkSmallInsert(b *testing.B) {
	for _, history := range []int{0, 1000} {
		b.Run(fmt.Sprint("after ", history), func(b *testing.B) {
			f, rows := tabletest.NewFixture(b, 2, nil, "kind"), generateRows()
			for range history {
				f.InsertRows(rows)
			}
			for b.Loop() {
				f.InsertRows(rows)
			}
		})
	}
}

func BenchmarkSmallInsertsInParallel(b *testing.B) {
	f, rows := tabletest.NewFixture(b, 2, nil, "kind"), generateRows()
	b.SetParallelism(4)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			f.InsertRows(rows)
		}
	})
}

func BenchmarkRemoveFile(b *testing.B) {
	f, rows := tabletest.NewFixture(b, 2, nil, "kind"), generateRows()
	for range b.N {
		f.InsertRows(rows)
	}
	tasks := f.ListTasks()
	b.ResetTimer()
	for _, task := range tasks {
		must.Get(rewrite.DeleteSelection(b.Context(), f.Table, scan.Selection{Task: task}))
	}
}
