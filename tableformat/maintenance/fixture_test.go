package maintenance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"icefs/tableformat"
	"icefs/tableformat/catalog"
	_ "icefs/tableformat/catalog/sqldb"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

// createOtherTable creates another table in the same catalog, in a namespace within a namespace.
func createOtherTable(f *tabletest.Fixture, properties iceberg.Properties) *tabletest.Fixture {
	w, name := f.Table.Warehouse(), catalog.Name{"other", "inner", "u"}
	require.NoError(f, w.Catalog().CreateNamespace(f.Context(), name[:1]))
	require.NoError(f, w.Catalog().CreateNamespace(f.Context(), name[:2]))
	other := *f
	other.Table = must.Get(w.CreateTable(f.Context(), name, tabletest.NewDefinition(2, properties)))
	return &other
}

func newSQLFixture(t *testing.T) *tabletest.Fixture {
	f := tabletest.NewFixture(t, 2, nil)
	f.WarehouseDir = t.TempDir()
	cat := must.Get(catalog.Open(t.Context(), catalog.Config{URI: "sqlite:" + filepath.Join(t.TempDir(), "db"), Warehouse: f.WarehouseDir}))
	t.Cleanup(func() { cat.Close() })
	require.NoError(f, cat.CreateNamespace(t.Context(), tabletest.TableName.Parent()))
	f.Table = must.Get(tableformat.NewWarehouse(cat, f.Cache, tableformat.WarehouseOptions{SpillDir: t.TempDir()}).CreateTable(t.Context(), tabletest.TableName, tabletest.NewDefinition(2, nil)))
	return f
}

func purgeTable(f *tabletest.Fixture) error {
	return DropTable(f.Context(), f.Table.Warehouse(), f.Table.Name(), true)
}

func expireSnapshots(f *tabletest.Fixture, keep int) CleanupResult {
	f.Helper()
	result, err := ExpireSnapshots(f.Context(), f.Table, 0, keep)
	require.NoError(f, err)
	return result
}

func commitUpdates(f *tabletest.Fixture, updates ...table.Update) {
	f.Helper()
	require.NoError(f, f.Table.AlterMetadata(f.Context(), func(*tableformat.State) ([]table.Requirement, []table.Update, error) { return nil, updates, nil }))
}

func getTablePath(f *tabletest.Fixture, names ...string) string {
	return filepath.Join(append([]string{f.WarehouseDir, "db", "t"}, names...)...)
}

func createFile(f *tabletest.Fixture, path string) string {
	require.NoError(f, errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte("x"), 0o666)))
	return path
}

// backdateFiles makes every file a week old.
func backdateFiles(f *tabletest.Fixture) {
	old := time.Now().AddDate(0, 0, -7)
	for _, path := range f.ListStoredFiles() {
		require.NoError(f, os.Chtimes(path, old, old))
	}
}

func assertFilesExist(f *tabletest.Fixture, expected bool, paths ...string) {
	f.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(path); (err == nil) != expected {
			f.Errorf("%s: expected to exist: %t, got %v", path, expected, err)
		}
	}
}

// importRows puts the data file of some rows at a path, and registers it under a location.
func importRows(f *tabletest.Fixture, rows, path, location string) string {
	file := f.StageRows(rows)[0].Files[0]
	require.NoError(f, os.Rename(file.Path, createFile(f, path)))
	f.RegisterFile(*file, location)
	return path
}

// addStatistics records a statistics file for each snapshot, in place.
func addStatistics(f *tabletest.Fixture) (paths []string) {
	state := f.Refresh()
	var entries []string
	for _, s := range state.Metadata.Snapshots() {
		paths = append(paths, createFile(f, getTablePath(f, "metadata", uuid.NewString()+".stats")))
		entries = append(entries, fmt.Sprintf(`{"snapshot-id":%d,"statistics-path":%q,"file-size-in-bytes":1,"file-footer-size-in-bytes":1,"blob-metadata":[]}`, s.SnapshotID, paths[len(paths)-1]))
	}
	fields := []string{`"statistics":[` + strings.Join(entries, ",") + "]"}
	for key, value := range gjson.ParseBytes(must.Get(os.ReadFile(state.Location))).Map() {
		if key != "statistics" {
			fields = append(fields, fmt.Sprintf("%q:%s", key, value.Raw))
		}
	}
	require.NoError(f, os.WriteFile(state.Location, []byte("{"+strings.Join(fields, ",")+"}"), 0o666))
	return paths
}
