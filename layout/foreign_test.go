package layout

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat"
	"icefs/tableformat/batch"
	"icefs/tableformat/catalog/hadoop"
	"icefs/tableformat/storage"
)

// localStorage prevents a test from contacting the servers that a table's metadata refers to.
type localStorage struct{ storage.Storage }

func checkLocal(location string) error {
	if scheme, _, _ := storage.SplitLocation(location); scheme != "file" {
		return fmt.Errorf("%s is not local", location)
	}
	return nil
}

func (s localStorage) Open(ctx context.Context, location string, size int64) (storage.File, error) {
	if err := checkLocal(location); err != nil {
		return nil, err
	}
	return s.Storage.Open(ctx, location, size)
}

func (s localStorage) ReadFile(ctx context.Context, location string) ([]byte, error) {
	if err := checkLocal(location); err != nil {
		return nil, err
	}
	return s.Storage.ReadFile(ctx, location)
}

func TestTablesOfOtherEnginesHaveEachRowOnceInItsDirectory(t *testing.T) {
	root := os.Getenv("ICEFS_TEST_TABLES")
	if root == "" {
		t.Skip("ICEFS_TEST_TABLES is not set")
	}
	text, err := os.ReadFile(filepath.Join(root, "expected.json"))
	require.NoError(t, err)
	var expected map[string]struct{ Rows []json.RawMessage }
	require.NoError(t, json.Unmarshal(text, &expected))
	disk, err := cache.Open(t.TempDir(), 1<<30)
	require.NoError(t, err)
	defer disk.Close()
	tables := hadoop.New(localStorage{storage.New(nil, disk)}, filepath.Join(root, "warehouse"))
	warehouse := tableformat.NewWarehouse(tables, disk, tableformat.WarehouseOptions{ReadOnly: true})

	for name, expectedTable := range expected {
		t.Run(name, func(t *testing.T) {
			opened, err := warehouse.OpenTable(t.Context(), splitPath(name))
			require.NoError(t, err)
			f := &fixture{t: t, table: opened}
			for _, view := range []string{"t", "t@stored", "t@spec0", "t@main"} {
				rows := 0
				f.walkFiles(f.openTree(view), "", func(dir *Dir, _ string, file File) {
					require.NoError(t, opened.State().Scanner.ScanRows(t.Context(), file.Selection, func(b *batch.Batch) error {
						matching, err := dir.Filter().Select(file.Selection.Schema, b, nil)
						assert.Len(t, matching, b.Len, "%s/%s", view, dir.Path())
						rows += b.Len
						return err
					}))
				})
				assert.Equal(t, len(expectedTable.Rows), rows, view)
			}
		})
	}
}
