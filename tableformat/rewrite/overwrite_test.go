package rewrite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestOverwriteReplacesItsPartitionsInFilesOfOlderSpec(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind")
		f.InsertRows("1,A,us 2,A,eu 3,B,us 4,A,")
		f.Alter(evolve.AddField{Term: tabletest.NewIdentityTerm("region")})
		unchangedPath, lineage := f.FindTaskWithID(3).File.Path, strings.Fields(f.ReadLineage())
		if actual := f.Overwrite("5,A,us", "kind", "region"); actual.AddedRowCount != 1 || actual.RemovedRowCount != 1 {
			t.Errorf("rows that were only copied are counted: %+v", actual)
		}
		f.AssertRows("2,A,eu 3,B,us 4,A, 5,A,us")
		f.AssertSummary(table.OpOverwrite, map[string]string{"replace-partitions": "true", "deleted-data-files": "1", "total-records": "4"})
		if f.FindTaskWithID(3).File.Path != unchangedPath {
			t.Error("a file outside the partition was rewritten")
		}
		if actual := strings.Fields(f.ReadLineage())[:3]; !slices.Equal(actual, lineage[1:]) {
			t.Errorf("the lineage %v became %v", lineage[1:], actual)
		}
		f.Overwrite("6,A,", "kind", "region")
		f.AssertRows("2,A,eu 3,B,us 5,A,us 6,A,")
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestOverwriteUsesKeysInsteadOfCurrentSpec(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us 2,B,us 3,C,us")
	f.Alter(evolve.DropField{Term: tabletest.NewIdentityTerm("kind")})
	f.InsertRows("4,A,us 5,B,us 6,C,us")
	f.Overwrite("7,A,us 8,C,us", "kind")
	f.AssertRows("2,B,us 5,B,us 7,A,us 8,C,us")
}

func TestOverwritingAllLeavesNoOlderRowAfterEveryFieldIsDropped(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, nil, "kind", "region")
		f.InsertRows("1,A,us 2,B,eu")
		f.Alter(evolve.DropField{Term: tabletest.NewIdentityTerm("kind")}, evolve.DropField{Term: tabletest.NewIdentityTerm("region")})
		f.InsertRows("3,A,us")
		must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows("4,C,us"), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll}}))
		f.AssertRows("4,C,us")
		_, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: []*tableformat.StagedFiles{must.Get(f.StageText("\n"))}, Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll}})
		f.AssertErrorKind(err, errkind.NotPermitted)
		_, err = f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows(""), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwritePartitions}})
		f.AssertErrorKind(err, errkind.NotPermitted)
		must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows(""), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll}}))
		f.AssertRows("")
		f.AssertSummary(table.OpDelete, map[string]string{"total-records": "0", "total-files-size": "0"})
	})
}

func TestOverwriteKeepsRowsOutsideScope(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us 2,A,eu 3,B,us")
	must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows("4,A,us"), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwritePartitions, Keys: f.BuildIdentityKeys("kind"), Scope: f.ParseFilter("region=us")}}))
	f.AssertRows("2,A,eu 3,B,us 4,A,us")
	must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows("5,C,us"), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll, Scope: f.ParseFilter("region=us")}}))
	f.AssertRows("2,A,eu 5,C,us")
}

func TestProtectedRowsAreNotOverwritten(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us")
	protected := f.FindTaskWithID(1).File.Path
	overwrite := rewrite.Overwrite{Keys: f.BuildIdentityKeys("kind"), IsProtected: func(location string) bool { return location == protected }}
	staged := f.StageRows("2,A,us")
	for _, overwrite.Mode = range []rewrite.OverwriteMode{rewrite.OverwritePartitions, rewrite.OverwriteAll} {
		_, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged, Overwrite: overwrite})
		f.AssertErrorKind(err, errkind.NotPermitted)
		require.ErrorIs(t, err, tableformat.ErrProtectedRows)
	}
	overwrite.Mode = rewrite.OverwritePartitions
	must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows("3,B,us"), Overwrite: overwrite}))
	f.AssertRows("1,A,us 3,B,us")
}

func TestRandomChangesMatchReferenceModel(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		random := rand.New(rand.NewPCG(7, uint64(format)))
		f := tabletest.NewFixture(t, format, iceberg.Properties{"commit.manifest.min-count-to-merge": "3"})
		var model []string
		partitioned, lineage, nextID := map[string]bool{}, map[string]string{}, 0
		newRows := func() (rows []string) {
			for range 1 + random.IntN(5) {
				nextID++
				rows = append(rows, fmt.Sprintf("%d,k%d,r%d", nextID, random.IntN(3), random.IntN(3)))
			}
			return rows
		}
		drop := func(suffix string) {
			model = slices.DeleteFunc(model, func(row string) bool { return strings.HasSuffix(row, suffix) })
		}
		for step := range 60 {
			switch random.IntN(8) {
			case 0:
				column := []string{"kind", "region"}[random.IntN(2)]
				if partitioned[column] = !partitioned[column]; partitioned[column] {
					f.Alter(evolve.AddField{Term: tabletest.NewIdentityTerm(column)})
				} else {
					f.Alter(evolve.DropField{Term: tabletest.NewIdentityTerm(column)})
				}
			case 1:
				region := fmt.Sprint("r", random.IntN(3))
				must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("region="+region), commit.SnapshotOptions{}))
				drop(region)
			case 2, 3:
				rows := newRows()
				f.Overwrite(strings.Join(rows, " "), "kind", "region")
				for _, row := range rows {
					drop(row[strings.IndexByte(row, ','):])
				}
				model = append(model, rows...)
			case 4:
				must.Get(rewriteAllFiles(f)())
			default:
				rows := newRows()
				f.InsertRows(strings.Join(rows, " "))
				model = append(model, rows...)
			}
			if actual, expected := f.ReadRows(), tabletest.JoinSortedByID(model); actual != expected {
				t.Fatalf("step %d: got %s, expected %s", step, actual, expected)
			}
			for row := range strings.FieldsSeq(f.ReadLineage()) {
				_, rest, _ := strings.Cut(row, ",")
				rowID, _, _ := strings.Cut(rest, ",")
				id, _, _ := strings.Cut(row, ",")
				for _, key := range []string{"id " + id, "row id " + rowID} {
					if before, seen := lineage[key]; format == 3 && seen && before != row {
						t.Fatalf("step %d: %s was %s and is %s", step, key, before, row)
					}
					lineage[key] = row
				}
			}
		}
		f.AssertSummary(f.GetCurrentSnapshot().Summary.Operation, map[string]string{"total-records": fmt.Sprint(len(model))})
		f.AssertNoOrphanOrMissingFiles()
	})
}
