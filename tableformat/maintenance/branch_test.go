package maintenance_test

import (
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/maintenance"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestMaintenanceKeepsTheFilesOfEachBranchUntilItIsDropped(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	runMaintenance := func() (dataFileCount int) {
		time.Sleep(2 * time.Millisecond) // Only snapshots older than now expire.
		must.Get(maintenance.ExpireSnapshots(t.Context(), f.Table, 0, 1))
		stored := f.ListStoredFiles()
		must.Get(maintenance.RemoveOrphans(t.Context(), f.Table, 0))
		assert.Equal(t, stored, f.ListStoredFiles())
		return strings.Count(strings.Join(stored, " "), ".parquet")
	}
	f.InsertRows("1,A,us 2,B,us")
	branch := f.CreateBranch("b")
	// Each branch removes a file that the other still has.
	f.Overwrite("3,A,us", "kind")
	branch.Overwrite("4,B,us", "kind")
	branch.InsertRows("5,C,us")
	assert.Equal(t, 5, runMaintenance())
	assert.Len(t, f.Refresh().Metadata.Snapshots(), 2)
	f.AssertRows("2,B,us 3,A,us")
	branch.AssertRows("1,A,us 4,B,us 5,C,us")

	require.NoError(t, f.Table.DropRef(t.Context(), "b", table.BranchRef))
	assert.Equal(t, 2, runMaintenance())
	assert.Len(t, f.Refresh().Metadata.Snapshots(), 1)
	f.AssertRows("2,B,us 3,A,us")
}
