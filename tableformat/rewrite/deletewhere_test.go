package rewrite_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/puffin"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/control"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/evolve"
	"icefs/tableformat/predicate"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

var mergeOnReadDeletes = iceberg.Properties{table.WriteDeleteModeKey: table.WriteModeMergeOnRead}

func bindWhere(f *tabletest.Fixture, text string) predicate.Predicate {
	return must.Get(control.ParsePredicate(text, f.Refresh().Metadata))
}

func deleteWhere(f *tabletest.Fixture, text string) commit.Result {
	return must.Get(rewrite.DeleteWhere(f.Context(), f.Table, bindWhere(f, text)))
}

func overwriteWhere(f *tabletest.Fixture, text, rows string) (commit.Result, error) {
	inputs := f.StageRows(rows)
	defer inputs[0].Discard()
	return f.Table.Commit(f.Context(), tableformat.Write{Inputs: inputs, Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll, Where: bindWhere(f, text)}})
}

func listLiveDeleteFiles(f *tabletest.Fixture) []*datafile.File {
	return slices.DeleteFunc(f.ListLiveFiles(), func(file *datafile.File) bool { return file.Content == iceberg.EntryContentData })
}

func forEachDeleteMode(t *testing.T, test func(t *testing.T, properties iceberg.Properties)) {
	for _, mode := range []string{table.WriteModeCopyOnWrite, table.WriteModeMergeOnRead} {
		t.Run(mode, func(t *testing.T) { test(t, iceberg.Properties{table.WriteDeleteModeKey: mode}) })
	}
}

func TestPositionDeleteFileIsInTheSpecOfItsDataFile(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{table.WriteDeleteModeKey: "MERGE-ON-READ", "write.metadata.metrics.default": "none"}, "kind")
	f.InsertRows("1,A,us 2,A,us 3,A,eu 4,B,eu")
	dataFile := f.FindTaskWithID(1).File
	f.AddPartitionField("region")
	deleteWhere(f, "id = 3")
	f.RequireNetRows(deleteWhere(f, "id = 1"), 0, 1)
	f.AssertRows("2,A,us 4,B,eu")
	f.AssertSummary(table.OpDelete, map[string]string{
		"added-position-delete-files": "1", "added-position-deletes": "2", "removed-position-delete-files": "1", "removed-position-deletes": "1",
		"total-delete-files": "1", "total-position-deletes": "2", "total-records": "4", "deleted-data-files": "", "changed-partition-count": "1",
	})
	deleteFile := listLiveDeleteFiles(f)[0]
	bounds, _ := deleteFile.Stats.FindColumn(datafile.DeletedPathID)
	assert.Equal(t, slices.Repeat([]string{dataFile.Path}, 3), []string{deleteFile.ReferencedFile, string(bounds.Lower), string(bounds.Upper)})
	assert.Equal(t, dataFile.SpecID, deleteFile.SpecID)
	assert.Equal(t, dataFile.Partition, deleteFile.Partition)

	f.RequireNetRows(deleteWhere(f, "id = 2"), 0, 1)
	f.AssertSummary(table.OpDelete, map[string]string{"deleted-data-files": "1", "added-delete-files": "", "total-delete-files": "0"})
	f.AssertNoOrphanOrMissingFiles()
}

func TestPositionDeleteFileHasSeveralRowGroups(t *testing.T) {
	f := tabletest.NewFixture(t, 2, mergeOnReadDeletes)
	var rows strings.Builder
	for id := range 50_000 {
		fmt.Fprintf(&rows, "%d,A,us ", id)
	}
	f.InsertRows(rows.String())
	f.RequireNetRows(deleteWhere(f, "id not in (0, 30000, 49999)"), 0, 49_997)
	assert.Greater(t, len(listLiveDeleteFiles(f)[0].SplitOffsets), 1)
	f.AssertRows("0,A,us 30000,A,us 49999,A,us")
}

func TestDeletionVectorsReplacePositionDeletesAndShareAPuffinFile(t *testing.T) {
	f := tabletest.NewFixture(t, 2, mergeOnReadDeletes, "kind")
	f.InsertRows("1,A,us 2,A,us 3,A,us 4,B,us 5,B,us 6,B,us")
	deleteWhere(f, "id = 1")
	f.Alter(evolve.SetProperty{Key: "format-version", Value: "3"})
	f.RequireNetRows(deleteWhere(f, "id in (1, 2, 4)"), 0, 2)
	f.AssertRows("3,A,us 5,B,us 6,B,us")
	f.AssertSummary(table.OpDelete, map[string]string{"added-dvs": "2", "removed-position-delete-files": "1", "total-position-deletes": "3"})

	vectors := listLiveDeleteFiles(f)
	require.Len(t, vectors, 2)
	file := must.Get(os.Open(vectors[0].Path))
	defer file.Close()
	var expected, actual []string
	for _, v := range vectors {
		expected = append(expected, fmt.Sprintln(v.Path, v.Size, v.ReferencedFile, v.RowCount, v.ContentOffset, v.ContentSize))
	}
	for _, blob := range must.Get(puffin.NewReader(file)).Blobs() {
		actual = append(actual, fmt.Sprintln(file.Name(), must.Get(file.Stat()).Size(),
			blob.Properties["referenced-data-file"], blob.Properties["cardinality"], blob.Offset, blob.Length))
	}
	assert.ElementsMatch(t, expected, actual)
}

func TestDeleteOfWholeFilesReadsNoData(t *testing.T) {
	forEachDeleteMode(t, func(t *testing.T, properties iceberg.Properties) {
		f := tabletest.NewFixture(t, 2, properties, "kind")
		f.InsertRows("1,A,us 2,A,eu 3,B,us 4,B,eu 5,C,us 6,C,eu")
		f.InsertRows("7,C,us 8,C,eu")
		countOpens := func(where string) int {
			return f.CountCalls("Open", ".parquet", func() { assert.True(t, deleteWhere(f, where).HasRemovals()) })
		}
		assert.Zero(t, countOpens("kind < 'B'"), "by partition values")
		assert.Zero(t, countOpens("id between 3 and 4 or id > 6"), "by bounds")
		f.AssertSummary(table.OpDelete, map[string]string{"deleted-data-files": "2", "total-delete-files": "0"})
		assert.Positive(t, countOpens("id = 5"))
		f.AssertRows("6,C,eu")
	})
}

func TestDeleteOfDeletedRowsMakesNoSnapshot(t *testing.T) {
	forEachDeleteMode(t, func(t *testing.T, properties iceberg.Properties) {
		f := tabletest.NewFixture(t, 2, properties)
		f.InsertRows("1,A,us 2,A,us 3,A,us")
		file := f.FindTaskWithID(1).File
		f.DeleteByPosition(file, 0)
		f.DeleteByID(file, 2)
		assert.Zero(t, deleteWhere(f, "id < 3"))
		f.RequireNetRows(deleteWhere(f, "id > 1"), 0, 1)
		assert.Empty(t, f.ListLiveFiles())
	})
}

func TestDeleteAfterConflictAppliesToNewRowsAndReusesItsFiles(t *testing.T) {
	forEachDeleteMode(t, func(t *testing.T, properties iceberg.Properties) {
		tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
			f := tabletest.NewFixture(t, format, properties, "kind")
			f.InsertRows("1,A,us 2,A,eu 3,A,eu 4,B,us 5,B,eu")
			unchangedPath, other := f.FindTaskWithID(4).File.Path, f.OpenOtherClient()
			hasConflicted, reopenCount := false, 0
			f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
				if call.Method == "Publish" && !hasConflicted {
					deleteWhere(other, "id = 2")
					other.InsertRows("6,A,us 7,A,eu")
					hasConflicted = true
				} else if call.Method == "Open" && call.Locations[0] == unchangedPath && hasConflicted {
					reopenCount++
				}
				return proceed()
			})
			result := deleteWhere(f, "region = 'us'")
			assert.Zero(t, reopenCount)
			f.RequireNetRows(result, 0, 3)
			f.AssertRows("3,A,eu 5,B,eu 7,A,eu")
			f.AssertNoOrphanOrMissingFiles()
		})
	})
}

func TestFailedDeleteLeavesNoDeleteFile(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 2, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, mergeOnReadDeletes, "kind")
		f.InsertRows("1,A,us 2,A,eu 3,B,us 4,B,eu")
		for method, substring := range map[string]string{"Close": "-deletes.", "Sync": "", "Publish": ""} {
			f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
				if call.Method == method && strings.Contains(call.Locations[0], substring) {
					return tabletest.ErrInjected
				}
				return proceed()
			})
			_, err := rewrite.DeleteWhere(t.Context(), f.Table, bindWhere(f, "region = 'us'"))
			require.ErrorIs(t, err, tabletest.ErrInjected, method)
			f.AssertNoOrphanOrMissingFiles()
		}
	})
}

func TestFileThatWasAddedTwiceGetsNoSecondDeletionVector(t *testing.T) {
	f := tabletest.NewFixture(t, 3, mergeOnReadDeletes)
	f.InsertRows("1,A,us 2,A,us")
	file := *f.FindTaskWithID(1).File
	file.DataSequence, file.FirstRowID = 0, nil
	f.RegisterFile(file, file.Path)
	_, err := rewrite.DeleteWhere(t.Context(), f.Table, bindWhere(f, "id = 1"))
	require.ErrorContains(t, err, "added to the table twice")
	f.Compact("")
	f.RequireNetRows(deleteWhere(f, "id = 1"), 0, 2)
	f.AssertRows("2,A,us 2,A,us")
}

func TestOverwriteWhere(t *testing.T) {
	forEachDeleteMode(t, func(t *testing.T, properties iceberg.Properties) {
		f := tabletest.NewFixture(t, 2, properties, "kind")
		f.InsertRows("1,A,us 2,A,eu 3,B,us 4,B,eu")
		for rows, expected := range map[string]string{
			"5,A,us 6,A,ap": `{"id":6,"kind":"A","region":"ap"}`, "7,C,ap": `"id":7`, "8,A,us 9,A,": `"id":9`,
		} {
			_, err := overwriteWhere(f, "region = 'us'", rows)
			f.AssertErrorKind(err, errkind.Invalid)
			assert.ErrorContains(t, err, expected)
		}
		f.AssertNoOrphanOrMissingFiles()

		result := must.Get(overwriteWhere(f, "region = 'us'", "5,A,us"))
		f.RequireNetRows(result, 1, 2)
		f.AssertSummary(table.OpOverwrite, nil)
		f.AssertRows("2,A,eu 4,B,eu 5,A,us")
		require.NoError(t, rewrite.RevertCommit(t.Context(), f.Table, result, commit.SnapshotOptions{}))
		f.AssertRows("1,A,us 2,A,eu 3,B,us 4,B,eu")

		f.RequireNetRows(must.Get(overwriteWhere(f, "id in (1, 4)", "")), 0, 2)
		f.AssertRows("2,A,eu 3,B,us")
	})
}

func TestRandomDeletesAgreeWithModel(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		random := rand.New(rand.NewPCG(1, uint64(format)))
		f := tabletest.NewFixture(t, format, iceberg.Properties{"commit.manifest.min-count-to-merge": "3"}, "kind")
		rowsByID, nextID := map[int]string{}, 0
		for step := range 8 {
			var rows []string
			for range 12 {
				rowsByID[nextID] = fmt.Sprintf("%d,%c,r%d", nextID, 'A'+random.IntN(2), random.IntN(4))
				rows, nextID = append(rows, rowsByID[nextID]), nextID+1
			}
			f.InsertRows(strings.Join(rows, " "))
			// Three of four steps are merge-on-read.
			mode := []string{table.WriteModeMergeOnRead, table.WriteModeCopyOnWrite}[step%4/3]
			f.Alter(evolve.SetProperty{Key: table.WriteDeleteModeKey, Value: mode})
			if step == 4 {
				f.AddPartitionField("region")
			}
			if step%3 == 1 && format > 1 {
				f.DeleteByID(f.FindTaskWithID(nextID-2).File, int64(nextID-2))
				delete(rowsByID, nextID-2)
			}
			lineage, countBefore := strings.Fields(f.ReadLineage()), len(rowsByID)
			minID, region := random.IntN(nextID-12+1), fmt.Sprint("r", random.IntN(4))
			result := deleteWhere(f, fmt.Sprintf("id >= %d and region = '%s' or id = %d", minID, region, nextID-1))
			maps.DeleteFunc(rowsByID, func(id int, row string) bool { return id >= minID && strings.HasSuffix(row, region) || id == nextID-1 })

			f.AssertRows(tabletest.JoinSortedByID(slices.Collect(maps.Values(rowsByID))))
			f.RequireNetRows(result, 0, int64(countBefore-len(rowsByID)))
			assert.Subset(t, lineage, strings.Fields(f.ReadLineage()))
			positionDeleteCount, deleteFiles := int64(0), listLiveDeleteFiles(f)
			hasDeleteFile := map[string]bool{}
			for _, file := range deleteFiles {
				if file.Content == iceberg.EntryContentPosDeletes {
					assert.False(t, hasDeleteFile[file.ReferencedFile], "a second delete file for %s", file.ReferencedFile)
					hasDeleteFile[file.ReferencedFile], positionDeleteCount = true, positionDeleteCount+file.RowCount
				}
			}
			totals := f.GetCurrentSnapshot().Summary.Properties
			assert.Equal(t, strconv.Itoa(len(deleteFiles)), totals["total-delete-files"])
			assert.Equal(t, strconv.FormatInt(positionDeleteCount, 10), totals["total-position-deletes"])
			assert.True(t, format > 1 || len(deleteFiles) == 0)
		}
		f.AssertNoOrphanOrMissingFiles()
	})
}
