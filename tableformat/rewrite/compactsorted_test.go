package rewrite_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/evolve"
	"icefs/tableformat/scan"
	"icefs/tableformat/tabletest"
)

func orderByColumn(f *tabletest.Fixture, column string) {
	term := evolve.SortTerm{Term: tabletest.NewIdentityTerm(column), Direction: table.SortASC, NullOrder: table.NullsFirst}
	f.Alter(evolve.SetSortOrder{Terms: []evolve.SortTerm{term}})
}

// insertShuffledIDs inserts count rows whose ids start at firstID and are step apart.
func insertShuffledIDs(f *tabletest.Fixture, firstID, step, count int) {
	random := rand.New(rand.NewPCG(1, uint64(firstID)))
	var rows []string
	for _, i := range random.Perm(count) {
		rows = append(rows, fmt.Sprintf("%d,%c,%x", firstID+step*i, 'A'+i%2, random.Uint64()))
	}
	f.InsertRows(strings.Join(rows, " "))
}

// compactAndCheckOrder expects the files of each partition to be sorted by id and disjoint, and the rows to be unchanged.
func compactAndCheckOrder(f *tabletest.Fixture) commit.Result {
	f.Helper()
	rows, result := f.ReadRows(), f.Compact("")
	require.Equal(f, rows, f.ReadRows())
	require.Zero(f, f.Compact(""))
	state, idsByPartition := f.Refresh(), map[string][][]int64{}
	for _, task := range f.ListTasks() {
		require.Equal(f, new(state.Metadata.DefaultSortOrder()), task.File.SortOrderID)
		var ids []int64
		require.NoError(f, state.Scanner.ScanRows(f.Context(), scan.Selection{Task: task, Schema: state.Metadata.CurrentSchema()},
			func(b *batch.Batch) error {
				ids = append(ids, b.Columns[0].Int64...)
				return nil
			}))
		key := fmt.Sprint(task.File.Partition)
		idsByPartition[key] = append(idsByPartition[key], ids)
	}
	for _, files := range idsByPartition {
		slices.SortFunc(files, func(a, b []int64) int { return cmp.Compare(a[0], b[0]) })
		require.True(f, slices.IsSorted(slices.Concat(files...)))
	}
	return result
}

func TestSortedCompactionRewritesOnlyOverlappingFiles(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{"write.target-file-size-bytes": "8000", "write.parquet.row-group-size-bytes": "2000"})
	insertShuffledIDs(f, 0, 2, 3000)
	orderByColumn(f, "id")
	fileCount := compactAndCheckOrder(f).AddedFileCount
	require.Greater(t, fileCount, int64(5))

	insertShuffledIDs(f, 10_000, 1, 100)
	require.LessOrEqual(t, compactAndCheckOrder(f).RemovedFileCount, int64(2), "the new file and the last, small one")
	insertShuffledIDs(f, 1, 60, 100)
	require.Greater(t, compactAndCheckOrder(f).RemovedFileCount, fileCount)

	f.Alter(evolve.SetProperty{Key: "write.target-file-size-bytes", Value: "1000000"})
	require.Equal(t, int64(1), compactAndCheckOrder(f).AddedFileCount)
	f.AssertNoOrphanOrMissingFiles()
}

func TestSortedCompactionAppliesANewOrderAndSpecAndKeepsLineage(t *testing.T) {
	f := tabletest.NewFixture(t, 3, nil)
	insertShuffledIDs(f, 0, 2, 50)
	orderByColumn(f, "region")
	f.Compact("")
	orderByColumn(f, "id")
	lineage := f.ReadLineage()
	require.Equal(t, int64(1), compactAndCheckOrder(f).RemovedFileCount)
	require.Equal(t, lineage, f.ReadLineage())

	f.AddPartitionField("kind")
	insertShuffledIDs(f, 1, 2, 50)
	f.DeleteByPosition(f.FindTaskWithID(1).File, 3)
	lineage = f.ReadLineage()
	require.Equal(t, int64(2), compactAndCheckOrder(f).AddedFileCount)
	require.Equal(t, lineage, f.ReadLineage())
	require.False(t, slices.ContainsFunc(f.ListTasks(), func(task datafile.Task) bool { return len(task.Deletes) > 0 }))
}
