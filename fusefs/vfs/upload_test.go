package vfs_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

func TestUploadCommitsOnceAtClose(t *testing.T) {
	d := newTableDriver(t)
	file := d.mustOpen("db/t/a.csv", truncateAccess)
	d.must(errors.Join(file.writeAt("id,loc\n1,", 0), file.writeAt("x\n2,y\n", 9), file.Sync()))
	if size := d.mustLookup("db/t/a.csv").Attr().Size; size != 15 {
		t.Errorf("the open file has size %d, expected 15", size)
	}
	d.assertRows("db/t")
	d.must(errors.Join(file.Finish(d.ctx), file.Finish(d.ctx), file.close()))
	d.assertRows("db/t", "1,x", "2,y")
	d.assertSnapshotCount("db/t", 1)
	d.assertListing("db/t", ".ctl", "loc=x/", "loc=y/")
}

func TestUploadAcceptsWritesInAnyOrder(t *testing.T) {
	d := newTableDriver(t)
	for name, content := range map[string]string{
		"a.csv":     formatCSV("1,x", "2,y"),
		"b.jsonl":   `{"id":3,"loc":"x"}` + "\n",
		"c.parquet": d.formatParquet(testRow{4, "x"}, testRow{5, "z"}),
	} {
		file := d.mustOpen("db/t/"+name, truncateAccess)
		first, second := len(content)/3, 2*len(content)/3
		d.must(file.writeAt(content[second:], second))
		d.must(file.writeAt(content[:first], 0))
		d.must(file.writeAt(content[first:second], first))
		d.must(file.close())
	}
	d.assertRows("db/t", "1,x", "2,y", "3,x", "4,x", "5,z")
}

func TestFailedUploadInsertsNothing(t *testing.T) {
	d := newTableDriver(t)
	valid := formatCSV("1,x")
	for name, test := range map[string]struct {
		// fail runs after valid has been written.
		fail     func(file *openFile) error
		expected errkind.Kind
	}{
		"overlap":   {func(f *openFile) error { return f.writeAt("2,y\n", len(valid)-1) }, errkind.Invalid},
		"hole":      {func(f *openFile) error { return errors.Join(f.writeAt("2,y\n", len(valid)+1), f.Finish(d.ctx)) }, errkind.Invalid},
		"bad_value": {func(f *openFile) error { return f.writeAt("two,y\n", len(valid)) }, errkind.Invalid},
		"truncate":  {func(f *openFile) error { return f.node.SetAttr(d.ctx, vfs.AttrChange{Size: new(int64(7))}) }, errkind.Invalid},
		"unlink":    {func(f *openFile) error { return errors.Join(d.unlink(f.node.Path()), f.Sync()) }, errkind.NotPermitted},
		"abort": {func(f *openFile) error {
			f.Writer.(vfs.Transaction).Fail(errkind.Conflict.Errorf("aborted"))
			return f.Sync()
		}, errkind.Conflict},
	} {
		t.Log(name)
		file := d.mustOpen("db/t/"+name+".csv", truncateAccess)
		d.must(file.writeAt(valid, 0))
		d.assertKind(test.fail(file), test.expected)
		// The first error is sticky.
		d.assertKind(file.writeAt("3,z\n", len(valid)), test.expected)
		d.assertKind(file.Sync(), test.expected)
		d.assertKind(file.close(), test.expected)
		d.assertNotFound("db/t/" + name + ".csv")
	}
	d.assertSnapshotCount("db/t", 0)
}

func TestBadRowErrorNamesLineColumnAndValue(t *testing.T) {
	d := newTableDriver(t)
	err := d.writeFile("db/t/a.csv", formatCSV("1,x", "two,y"))
	d.assertKind(err, errkind.Invalid)
	for _, expected := range []string{"line 3", "id", "two"} {
		if !strings.Contains(err.Error(), expected) {
			t.Errorf("error %q does not contain %q", err, expected)
		}
	}
}

func TestTruncatedParquetInsertsNothing(t *testing.T) {
	d := newTableDriver(t)
	content := d.formatParquet(testRow{1, "x"})
	d.assertKind(d.writeFile("db/t/a.parquet", content[:len(content)-5]), errkind.Invalid)
	d.assertSnapshotCount("db/t", 0)
}

func TestUploadIntoPartitionUsesItsValue(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.mkdir("db/t/loc=x"))
	d.must(d.writeFile("db/t/loc=x/a.csv", "id\n1\n"))
	d.assertKind(d.writeFile("db/t/loc=x/b.csv", formatCSV("2,x", "3,y")), errkind.Invalid)
	d.assertRows("db/t", "1,x")
}

func TestEmptyUploadResolvesWithoutSnapshot(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.writeFile("db/t/empty.csv", ""), d.writeFile("db/t/header.csv", formatCSV())))
	d.mustLookup("db/t/empty.csv")
	d.mustLookup("db/t/header.csv")
	d.assertSnapshotCount("db/t", 0)
}

func TestClosingFSAbortsOpenUpload(t *testing.T) {
	d := newTableDriver(t)
	file := d.mustOpen("db/t/a.csv", truncateAccess)
	d.must(file.writeAt(formatCSV("1,x"), 0))
	d = d.restart()
	if err := file.close(); err == nil {
		t.Error("close succeeded after the FS was closed")
	}
	d.assertRows("db/t")
}

func TestInvisibleWriterMayUploadOnlyCompleteParquet(t *testing.T) {
	d := newTableDriver(t)
	invisible := d.asCaller(0)
	d.assertKind(invisible.writeFile("db/t/a.csv", formatCSV("1,x")), errkind.NotPermitted)

	content := d.formatParquet(testRow{2, "x"})
	file := invisible.mustOpen("db/t/b.parquet", truncateAccess)
	file.Writer.(vfs.Upload).RecordInvisibleProcess()
	d.must(file.writeAt(content[:20], 0))
	// This close may not be the last, so its failure is not sticky.
	d.assertKind(file.Finish(invisible.ctx), errkind.Invalid)
	d.must(errors.Join(file.writeAt(content[20:], 20), file.close()))
	d.assertRows("db/t", "2,x")
}

func TestLoadedNameKeepsAttributesButNoContent(t *testing.T) {
	d := newTableDriver(t)
	content, modTime := formatCSV("1,x"), time.Unix(1_700_000_000, 0)
	d.must(d.writeFile("db/t/a.csv", content))
	d.must(d.mustLookup("db/t/a.csv").SetAttr(d.ctx, vfs.AttrChange{ModTime: &modTime}))

	d = d.restart()
	if attr := d.mustLookup("db/t/a.csv").Attr(); attr.Size != int64(len(content)) || !attr.ModTime.Equal(modTime) {
		t.Errorf("got size %d and mtime %v, expected %d and %v", attr.Size, attr.ModTime, len(content), modTime)
	}
	_, err := d.readFile("db/t/a.csv")
	d.assertKind(err, errkind.NotPermitted)
	d.assertKind(d.writeWithAccess("db/t/a.csv", content, vfs.OpenFlags{Write: true}), errkind.NotPermitted)

	d.assertKind(d.rename("db/t/a.csv", "db/t/loc=x/a.csv"), errkind.NotPermitted)
	d.must(d.rename("db/t/a.csv", "db/t/b.csv"))
	d.assertNotFound("db/t/a.csv")
	d.must(d.unlink("db/t/b.csv"))
	d.assertNotFound("db/t/b.csv")
	d.assertRows("db/t", "1,x")
}

func TestRewritingLoadedName(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))

	// A continuation inserts only its new rows.
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,x")))
	d.assertRows("db/t", "1,x", "2,x")

	// O_APPEND reuses the first header.
	d.must(d.writeWithAccess("db/t/a.csv", "3,y\n", appendAccess))
	d.assertRows("db/t", "1,x", "2,x", "3,y")

	// Other content, and then equal content, is inserted whole.
	d.must(errors.Join(d.writeFile("db/t/a.csv", formatCSV("4,z")), d.writeFile("db/t/a.csv", formatCSV("4,z"))))
	d.assertRows("db/t", "1,x", "2,x", "3,y", "4,z", "4,z")
}

func TestContinuationInsideRecordIsRejected(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", "id,loc\n1,bei"))
	d.assertKind(d.writeFile("db/t/a.csv", "id,loc\n1,beijing\n2,x\n"), errkind.NotPermitted)
	d.assertRows("db/t", "1,bei")
}

func TestRollbackAndTruncateEndLoadRecordsButDeleteDoesNot(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.writeFile("db/t/a.csv", formatCSV("1,x")), d.execute("db/t", "tag v1")))
	d.must(errors.Join(d.writeFile("db/t/b.csv", formatCSV("2,y")), d.execute("db/t", "rollback v1")))
	d.assertNotFound("db/t/b.csv")
	d.must(d.execute("db/t", "delete loc=x"))
	d.mustLookup("db/t/a.csv")
	d.must(d.execute("db/t", "truncate"))
	d.assertNotFound("db/t/a.csv")
}

func TestOverwriteReplacesOnlyPartitionsOfItsRows(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y")))
	d.must(d.writeFile("db/t/.overwrite/b.csv", formatCSV("3,x", "4,z")))
	d.assertRows("db/t", "2,y", "3,x", "4,z")
	d.assertSnapshotCount("db/t", 2)
	d.assertListing("db/t/.overwrite")
	d.mustLookup("db/t/b.csv")
}

func TestOverwriteAllReplacesItsDirectory(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y", "3,z")))
	d.must(d.writeFile("db/t/loc=x/.overwrite-all/b.csv", "id\n4\n"))
	d.assertRows("db/t", "4,x", "2,y", "3,z")
	d.must(d.writeFile("db/t/loc=y/.overwrite-all/header.csv", formatCSV()))
	d.assertRows("db/t", "4,x", "3,z")
}

func TestUnsafeOverwritesAreRejected(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/.overwrite/a.csv", formatCSV("1,x")))
	// A second file of the same process would replace the rows of its first.
	d.assertKind(d.writeFile("db/t/.overwrite/b.csv", formatCSV("2,x")), errkind.NotPermitted)
	d.assertKind(d.writeFile("db/t/.overwrite-all/empty.csv", ""), errkind.Invalid)
	d.assertKind(d.writeWithAccess("db/t/.overwrite/c.csv", formatCSV("2,y"), appendAccess), errkind.NotPermitted)
	d.assertKind(d.mkdir("db/t/.overwrite/loc=x"), errkind.NotPermitted)
	d.assertKind(d.writeFile("db/t/loc=x/.overwrite/d.csv", formatCSV("2,y")), errkind.Invalid)
	d.assertRows("db/t", "1,x")

	d.must(d.execute("db", "create table unpartitioned (id bigint, loc string)"))
	d.assertKind(d.writeFile("db/unpartitioned/.overwrite/a.csv", formatCSV("1,x")), errkind.NotPermitted)
}

func TestOverwriteIsNotWidenedByDroppedPartitionField(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y")))
	d.must(errors.Join(d.execute("db/t", "replace loc with truncate(10, id)"), d.execute("db/t", "compact")))
	d.assertKind(d.writeFile("db/t/.overwrite/b.csv", formatCSV("3,x")), errkind.NotPermitted)
	d.must(d.writeFile("db/t@spec0/.overwrite/b.csv", formatCSV("3,x")))
	d.assertRows("db/t", "3,x", "2,y")
}
