package tableformat_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestStagedFilesCommitAtMostOnceAndEmptyChangeMakesNoSnapshot(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	before := f.Refresh()
	for _, overwrite := range []tableformat.Overwriter{
		nil,
		rewrite.Overwrite{Mode: rewrite.OverwritePartitions, Keys: f.BuildIdentityKeys("kind")},
		rewrite.Overwrite{Mode: rewrite.OverwriteAll, Keys: f.BuildIdentityKeys("kind")},
	} {
		must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageRows(""), Overwrite: overwrite}))
	}
	must.Get(rewrite.DeleteRows(t.Context(), f.Table, nil, commit.SnapshotOptions{}))
	if f.Refresh() != before {
		t.Error("the table has changed")
	}
	staged := f.StageRows("1,A,us")
	_, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: slices.Concat(staged, staged)})
	f.AssertErrorKind(err, errkind.NotPermitted)
	must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged}))
	_, err = f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged})
	f.AssertErrorKind(err, errkind.NotPermitted)
	staged[0].Discard()
	f.AssertRows("1,A,us")
}

func TestInvalidRowLeavesNoFile(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	_, err := f.StageText(tabletest.FormatCSV(strings.Repeat("1,A,us ", 400_000) + "x,A,us"))
	f.AssertErrorKind(err, errkind.Invalid)
	_, err = f.StageText(tabletest.FormatCSV("1,A,us 2," + strings.Repeat("k", 1024) + ",us"))
	f.AssertErrorKind(err, errkind.TooLarge)
	f.StageRows("1,A,us")[0].Discard()
	f.AssertNoOrphanOrMissingFiles()
}

func TestStagedFilesCommitAfterCompatibleTableChange(t *testing.T) {
	f := tabletest.NewFixture(t, 1, nil, "kind")
	staged := f.StageRows("1,A,us 2,B,eu")
	if !staged[0].IsValidFor(f.Refresh()) {
		t.Error("newly staged files are not valid")
	}
	otherClient := f.OpenOtherClient()
	otherClient.Alter(evolve.DropField{Term: tabletest.NewIdentityTerm("kind")}, evolve.RenameColumn{Column: evolve.Path{"region"}, To: "area"},
		evolve.AddColumn{Field: iceberg.NestedField{Name: "region", Type: iceberg.PrimitiveTypes.String}})
	if staged[0].IsValidFor(f.Refresh()) {
		t.Error("files of another schema and spec are valid")
	}
	f.RunBeforePublish(func() { otherClient.Alter(evolve.SetProperty{Key: "format-version", Value: "3"}) })
	must.Get(f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged}))
	f.AssertRows("1,A,us, 2,B,eu,")
	if actual := f.ReadLineage(); actual != "1,0,1 2,1,1" {
		t.Errorf("the lineage is %s", actual)
	}
	f.AssertNoOrphanOrMissingFiles()
}

func TestStagedFilesAreRejectedAfterIncompatibleTableChange(t *testing.T) {
	for name, change := range map[string]func(f *tabletest.Fixture){
		"a column becomes required": func(f *tabletest.Fixture) {
			require.NoError(f, f.Table.AlterMetadata(f.Context(), func(state *tableformat.State) ([]table.Requirement, []table.Update, error) {
				fields := state.Metadata.CurrentSchema().Fields()
				fields[2].Required = true
				return nil, []table.Update{table.NewAddSchemaUpdate(iceberg.NewSchema(1, fields...)), table.NewSetCurrentSchemaUpdate(-1)}, nil
			}))
		},
		"the partition column is dropped": func(f *tabletest.Fixture) {
			f.Alter(evolve.DropField{Term: tabletest.NewIdentityTerm("kind")})
			f.Alter(evolve.DropColumn{Column: evolve.Path{"kind"}})
		},
		"the table is created again": func(f *tabletest.Fixture) {
			require.NoError(f, maintenance.DropTable(f.Context(), f.Table.Warehouse(), tabletest.TableName, true))
			must.Get(f.Table.Warehouse().CreateTable(f.Context(), tabletest.TableName, tabletest.NewDefinition(2, nil, "kind")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, nil, "kind")
			staged := f.StageRows("1,A,")
			f.RunBeforePublish(func() { change(f.OpenOtherClient()) })
			_, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged})
			f.AssertErrorKind(err, errkind.Conflict)
			staged[0].Discard()
			f.AssertRows("")
			f.AssertNoOrphanOrMissingFiles()
		})
	}
}

func TestDeletedStagedFilesAreNeverCommitted(t *testing.T) {
	for _, age := range []time.Duration{0, time.Hour} {
		f := tabletest.NewFixture(t, 2, nil, "kind")
		staged := f.StageRows("1,A,us 2,B,eu")
		staged[0].Backdate(age)
		if age > 0 { // as on a store whose Sync has nothing to do
			f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
				if call.Method == "Sync" {
					return nil
				}
				return proceed()
			})
		}
		require.NoError(f, os.Remove(staged[0].Files[1].Path))
		if _, err := f.Table.Commit(t.Context(), tableformat.Write{Inputs: staged}); err == nil || f.GetCurrentSnapshot() != nil {
			t.Errorf("after %s: %v", age, err)
		}
	}
}
