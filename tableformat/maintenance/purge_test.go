package maintenance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
	"icefs/tableformat/tabletest"
)

func TestPurgeDeletesOnlyTheTablesOwnFiles(t *testing.T) {
	former, shared := t.TempDir(), t.TempDir()
	f := tabletest.NewFixture(t, 2, iceberg.Properties{"write.data.path": former})
	f.InsertRows("1,A,us")
	f.Alter(evolve.SetProperty{Key: "write.data.path", Value: shared})
	f.InsertRows("2,A,us")
	outside, own, otherTableFile := f.FindTaskWithID(1).File.Path, f.FindTaskWithID(2).File.Path, filepath.Join(shared, "another-table.parquet")
	require.NoError(f, os.WriteFile(otherTableFile, nil, 0o666))
	require.NoError(f, DropTable(t.Context(), f.Table.Warehouse(), tabletest.TableName, true))
	for path, stays := range map[string]bool{outside: true, otherTableFile: true, own: false, filepath.Join(f.WarehouseDir, "db", "t"): false} {
		if _, err := os.Stat(path); (err == nil) != stays {
			t.Errorf("%s: %v", path, err)
		}
	}
	_, err := f.Table.Refresh(t.Context())
	f.AssertErrorKind(err, errkind.NotFound)
}

func TestPurgeOfCorruptTableKeepsFilesOfOtherTable(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	other := createOtherTable(f, iceberg.Properties{table.WriteDataPathKey: getTablePath(f, "data")})
	other.InsertRows("2,A,us")
	require.NoError(f, os.Truncate(f.Refresh().Location, 10))
	f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
	other.AssertRows("2,A,us")
}

func TestPurgeReadsGCEnabledAsJavaDoes(t *testing.T) {
	f := tabletest.NewFixture(t, 2, iceberg.Properties{table.GCEnabledKey: "no"})
	f.AssertErrorKind(purgeTable(f), errkind.NotPermitted)
}

func TestServerPurgeIsRejectedWithFilesOutsideTable(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	outside := filepath.Join(t.TempDir(), "a.parquet")
	importRows(f, "1,A,us", outside, outside)
	f.Reopen(rebasingCatalog{Catalog: f.Table.Warehouse().Catalog()}, false)
	if err := purgeTable(f); errkind.GetKind(err) != errkind.NotPermitted || !strings.Contains(err.Error(), outside) {
		t.Errorf("unexpected result: %v", err)
	}
}
