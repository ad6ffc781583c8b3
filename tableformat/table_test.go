package tableformat_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tablestate"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestUnwritableTablesAreNotModified(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	assertWritesFail := func(f *tabletest.Fixture, kind errkind.Kind) {
		before := f.ListStoredFiles()
		_, err := f.StageText(tabletest.FormatCSV("2,A,us"))
		f.AssertErrorKind(err, kind)
		_, err = rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{})
		f.AssertErrorKind(err, kind)
		f.AssertErrorKind(tabletest.CreateTag(t.Context(), f.Table, "v1"), kind)
		if !slices.Equal(f.ListStoredFiles(), before) {
			t.Error("the warehouse has changed")
		}
	}
	readOnly := f.OpenOtherClient()
	readOnly.Reopen(readOnly.Table.Warehouse().Catalog(), true)
	assertWritesFail(readOnly, errkind.ReadOnly)
	f.AssertErrorKind(maintenance.DropTable(t.Context(), readOnly.Table.Warehouse(), tabletest.TableName, true), errkind.ReadOnly)
	_, err := readOnly.Table.Warehouse().CreateTable(t.Context(), catalog.Name{"db", "u"}, tabletest.NewDefinition(2, nil))
	f.AssertErrorKind(err, errkind.ReadOnly)

	copied := *f
	copied.WarehouseDir = t.TempDir()
	require.NoError(f, os.CopyFS(copied.WarehouseDir, os.DirFS(f.WarehouseDir)))
	assertWritesFail(copied.OpenOtherClient(), errkind.ReadOnly)

	require.NoError(f, f.Table.AlterMetadata(t.Context(), func(*tableformat.State) ([]table.Requirement, []table.Update, error) {
		return nil, []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{"encryption.key-id": "k"})}, nil
	}))
	assertWritesFail(f, errkind.Unsupported)
}

func TestTagsAndRollback(t *testing.T) {
	tabletest.ForEachFormatVersion(t, 1, func(t *testing.T, format int) {
		f, ctx := tabletest.NewFixture(t, format, nil, "kind"), t.Context()
		f.AssertErrorKind(tabletest.CreateTag(ctx, f.Table, "early"), errkind.Invalid)
		f.InsertRows("1,A,us")
		require.NoError(f, f.Table.AlterMetadata(ctx, func(state *tableformat.State) ([]table.Requirement, []table.Update, error) {
			return nil, []table.Update{table.NewSetSnapshotRefUpdate(table.MainBranch, f.GetCurrentSnapshot().SnapshotID, table.BranchRef, 0, 0, 7)}, nil
		}))
		require.NoError(f, tabletest.CreateTag(ctx, f.Table, "first"))
		f.AssertErrorKind(tabletest.CreateTag(ctx, f.Table, "first"), errkind.Exists)
		f.AssertErrorKind(f.Table.DropRef(ctx, "main", table.TagRef), errkind.Invalid)
		f.AssertErrorKind(f.Table.Rollback(ctx, "12"), errkind.Invalid)
		second := f.InsertRows("2,B,eu").SnapshotID
		must.Get(rewrite.DeleteRows(ctx, f.Table, nil, commit.SnapshotOptions{}))
		require.NoError(f, f.Table.Rollback(ctx, "first"))
		f.InsertRows("3,C,us")
		f.AssertRows("1,A,us 3,C,us")
		f.AssertSummary(table.OpAppend, map[string]string{"total-records": "2"})
		if actual := f.ReadLineage(); format == 3 && actual != "1,0,1 3,2,4" {
			t.Errorf("the lineage is %s", actual)
		}
		require.NoError(f, f.Table.Rollback(ctx, fmt.Sprint(second)))
		f.AssertRows("1,A,us 2,B,eu")
		require.NoError(f, f.Table.DropRef(ctx, "first", table.TagRef))
		f.AssertErrorKind(f.Table.Rollback(ctx, "first"), errkind.Invalid)
		if kept := tablestate.GetRefSetting(f.Refresh().Metadata.Ref().MinSnapshotsToKeep, 0); kept != 7 {
			t.Errorf("main keeps %d snapshots", kept)
		}
	})
}

func TestATableStaysInMemoryOnlyWhileItIsUsed(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	warehouse, name := f.NewWarehouse(), f.Table.Name()
	used := must.Get(warehouse.OpenTable(t.Context(), name))
	state := weak.Make(used.State())
	runtime.GC()
	assert.Same(t, used, must.Get(warehouse.OpenTable(t.Context(), name)))

	runtime.GC()
	assert.Nil(t, state.Value())
	assert.Equal(t, f.GetCurrentSnapshot().SnapshotID, must.Get(warehouse.OpenTable(t.Context(), name)).State().Metadata.CurrentSnapshot().SnapshotID)
}
