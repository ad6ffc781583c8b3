package commit_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestManifestMergePreservesRowsAndLineage(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, iceberg.Properties{"commit.manifest.min-count-to-merge": "4"}, "kind")
		var rows []string
		for id := range 14 {
			rows = append(rows, fmt.Sprintf("%d,k%d,us", id, id%3))
			f.InsertRows(rows[id])
			if n := len(must.Get(f.Refresh().Manifests.ReadList(t.Context(), f.GetCurrentSnapshot()))); n > 4 {
				t.Fatalf("%d manifests after %d commits", n, id+1)
			}
		}
		f.AssertRows(strings.Join(rows, " "))
		f.AssertNoOrphanOrMissingFiles()
		for id, row := range strings.Fields(f.ReadLineage()) {
			if format == 3 && !strings.HasSuffix(row, fmt.Sprint(",", id+1)) {
				t.Errorf("row %s was not last updated by commit %d", row, id+1)
			}
		}
	})
}

func TestIcebergGoPlansCommittedFiles(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f := tabletest.NewFixture(t, format, iceberg.Properties{"commit.manifest.min-count-to-merge": "2"}, "kind")
		f.InsertRows("1,A,us 2,B,eu")
		f.Alter(evolve.AddField{Term: tabletest.NewIdentityTerm("region")})
		f.InsertRows("3,A,us")
		f.InsertRows("4,B,us")
		must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("kind=A"), commit.SnapshotOptions{}))
		f.InsertRows("5,C,us")
		state := f.Refresh()
		m := must.Get(table.ParseMetadataBytes(must.Get(os.ReadFile(state.Location))))
		icebergGoTable := table.New(tabletest.TableName, m, state.Location, icebergio.LoadFSFunc(nil, state.Location), nil)
		if planned := must.Get(icebergGoTable.Scan().PlanFiles(t.Context())); len(planned) != 3 {
			t.Errorf("planned %d files", len(planned))
		}
	})
}

func TestManifestRewritePreservesPartitionValuesOfDroppedColumn(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind", "region")
	f.InsertRows("1,A,us 2,B,eu")
	f.Alter(evolve.DropField{Term: tabletest.NewIdentityTerm("region")})
	f.Alter(evolve.DropColumn{Column: evolve.Path{"region"}})
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, f.ParseFilter("kind=A"), commit.SnapshotOptions{}))
	if values := f.FindTaskWithID(2).File.Partition; values[1].Bytes() != "eu" {
		t.Errorf("the partition is %v", values)
	}
}

func TestOverwritingOnePartitionOfManyRewritesOneSmallManifest(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	var rows []string
	for id := range 400 {
		rows = append(rows, fmt.Sprintf("%d,k%d,us", id, id))
	}
	f.InsertRows(strings.Join(rows, " "))
	result := f.Overwrite("999,k123,us", "kind")
	var written int64
	for _, m := range must.Get(f.Refresh().Manifests.ReadList(t.Context(), f.GetCurrentSnapshot())) {
		if m.SnapshotID == result.SnapshotID {
			written += m.LiveFileCount()
		}
	}
	if result.RemovedFileCount != 1 || written > 128 {
		t.Errorf("%+v wrote %d entries", result, written)
	}
	if actual := f.Overwrite(strings.Join(rows[:100], " "), "kind"); actual.RemovedRowCount != 100 {
		t.Errorf("many partitions: %+v", actual)
	}
}
