package ingest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/test/must"
)

func TestCommitAddsAllFilesInOneSnapshot(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.commit(f.target,
		f.newInputFile(f.target, "a.csv", formatCSV("1,x"), InsertAlways),
		f.newInputFile(f.target.WithChild("loc=y"), "b.csv", "id\n2\n", InsertAlways)))
	f.assertRows("1,x", "2,y")
	assert.Len(t, must.Get(f.target.Resolve(f.ctx)).State.Metadata.Snapshots(), 1)
	assert.Equal(t, [][][]string{{nil, {"loc=y"}}}, f.notifications)
	assert.Contains(t, f.recorder.GetResult(f.ctx).Message, "inserted 2 rows in snapshot")
}

func TestInvalidFileFailsWholeCommitAndIsNamed(t *testing.T) {
	f := newFixture(t)
	err := f.commit(f.target,
		f.newInputFile(f.target, "a.csv", formatCSV("1,x"), InsertAlways),
		f.newInputFile(f.target.WithChild("loc=y"), "b.csv", "id\ntwo\n", InsertAlways))
	assert.ErrorIs(t, err, errkind.Invalid)
	assert.ErrorContains(t, err, "loc=y/b.csv")
	f.assertRows()
	assert.Empty(t, f.ListDataFiles())
}

func TestPreconditionRefusesCommit(t *testing.T) {
	f, errRefused := newFixture(t), errors.New("refused")
	file := f.newInputFile(f.target, "a.csv", formatCSV("1,x"), InsertAlways)
	_, err := Commit(f.ctx, f.target, []*InputFile{file}, CommitOptions{Precondition: func(context.Context) error { return errRefused }})
	assert.ErrorIs(t, err, errRefused)
	f.assertRows()
}

func TestRepeatPolicies(t *testing.T) {
	equal, continued, different := formatCSV("1,x"), formatCSV("1,x", "2,x"), formatCSV("3,x")
	for i, test := range []struct {
		policy       RepeatPolicy
		content      string
		expectedKind errkind.Kind
		expectedRows []string
	}{
		{InsertAlways, continued, "", []string{"1,x", "1,x", "2,x"}},
		{AppendRows, "2,x\n", "", []string{"1,x", "2,x"}},
		{InsertIfAbsent, different, errkind.Exists, []string{"1,x"}},
		{InsertUnlessRerun, equal, "", []string{"1,x", "1,x"}},
		{InsertUnlessRerun, continued, "", []string{"1,x", "2,x"}},
		{SkipLoaded, equal, "", []string{"1,x"}},
		{SkipLoaded, continued, "", []string{"1,x", "2,x"}},
		{SkipLoaded, different, "", []string{"1,x", "3,x"}},
		{Synchronize, equal, "", []string{"1,x"}},
		{Synchronize, continued, "", []string{"1,x", "2,x"}},
		{Synchronize, different, errkind.NotPermitted, []string{"1,x"}},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			f := newFixture(t)
			require.NoError(t, f.commit(f.target, f.newInputFile(f.target, "a.csv", equal, InsertUnlessRerun)))
			err := f.commit(f.target, f.newInputFile(f.target, "a.csv", test.content, test.policy))
			assert.Equal(t, test.expectedKind != "", err != nil, "error: %v", err)
			assert.Equal(t, test.expectedKind, errkind.GetKind(err))
			f.assertRows(test.expectedRows...)
		})
	}
}

func TestEarlyConversionIsTakenOnlyForSamePartition(t *testing.T) {
	f := newFixture(t)
	x, y := f.target.WithChild("loc=x"), f.target.WithChild("loc=y")
	early := f.newInputFile(x, "a.csv", "id\n1\n", Synchronize)
	early.ConvertEarly(f.ctx)
	converted := f.ListDataFiles()
	require.Len(t, converted, 1)
	f.assertRows()

	assert.False(t, f.newInputFile(y, "a.csv", "id\n1\n", Synchronize).TakeConversion(early))
	file := f.newInputFile(x, "b.csv", "id\n1\n", Synchronize)
	require.True(t, file.TakeConversion(early))
	early.Discard()
	require.NoError(t, f.commit(x, file))
	f.assertRows("1,x")
	assert.Equal(t, converted, f.ListDataFiles())
}

func TestCommitCreatesTableOnlyFromValidFiles(t *testing.T) {
	f := newFixture(t)
	target := f.newTarget(catalog.Name{"db", "new"})
	must.Do(target.Ingester.Entry.CreateNamespace(f.ctx))
	valid := f.newInputFile(target, "a.csv", formatCSV("1,x"), InsertAlways)
	require.ErrorIs(t, f.commit(target, valid, f.newInputFile(target, "b.csv", formatCSV("2,x,extra"), InsertAlways)), errkind.Invalid)
	assert.Nil(t, must.Get(target.Resolve(f.ctx)).Table)
	require.NoError(t, f.commit(target, valid, f.newInputFile(target, "b.csv", formatCSV("two,x"), InsertAlways)))
	assert.Equal(t, []string{"1,x", "two,x"}, f.ReadRows(target.Ingester.Entry.Name))

	namespace := f.newTarget(catalog.Name{"db"})
	assert.ErrorIs(t, f.commit(namespace, f.newInputFile(namespace, "a.csv", formatCSV("1,x"), InsertAlways)), ErrIsNamespace)
}

func TestOverwriteDoesNotReplaceAnotherFileOfItsJob(t *testing.T) {
	f := newFixture(t)
	target := f.target
	target.Mode = ModeOverwrite
	require.NoError(t, f.commit(target, f.newInputFile(target, "a.csv", formatCSV("1,x"), InsertAlways)))
	err := f.commit(target, f.newInputFile(target, "b.csv", formatCSV("2,x"), InsertAlways))
	assert.ErrorIs(t, err, tableformat.ErrProtectedRows)
	assert.ErrorContains(t, err, "icefs load --overwrite")
	require.NoError(t, f.commit(target, f.newInputFile(target, "a.csv", formatCSV("3,x"), InsertAlways)))
	f.assertRows("3,x")
}

func TestAddRemedyKeepsErrorKind(t *testing.T) {
	for remedy, cause := range map[string]error{
		"t@specN/.overwrite/":                 &tableformat.AmbiguousKeysError{TableName: "t", Err: errkind.NotPermitted},
		".overwrite-all/ of its directory":    &tableformat.LocalPeriodError{},
		".overwrite-all/ replaces all of it":  tableformat.ErrNoPartitionKeys,
		"a header alone":                      tableformat.ErrBlankOverwrite,
		"see .meta/snapshots.csv":             commit.ErrSnapshotStateUnknown,
		"see .meta/refs.csv":                  tableformat.ErrRefNotFound,
		".meta/snapshots.csv and .meta/refs.": tableformat.ErrSnapshotNotFound,
	} {
		assert.ErrorContains(t, AddRemedy(cause), remedy)
		assert.Equal(t, errkind.GetKind(cause), errkind.GetKind(AddRemedy(cause)))
	}
	assert.NoError(t, AddRemedy(nil))
}
