package vfs_test

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"
	"time"

	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

func TestScratchBehavesAsOrdinaryFiles(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.mkdir("db/t/_job"), d.mkdir("db/t/_job/task")))
	file := d.mustOpen("db/t/_job/task/notes", truncateAccess)
	d.must(errors.Join(file.writeAt("hello world", 0), file.writeAt("J", 0), file.Sync(), file.close()))
	d.must(file.node.SetAttr(d.ctx, vfs.AttrChange{Size: new(int64(5)), Mode: new(fs.FileMode(0o640))}))
	d.must(d.rename("db/t/_job/task/notes", "db/t/_job/renamed"))
	d.assertListing("db/t/_job", "renamed", "task/")
	d.assertFileContains("db/t/_job/renamed", "Jello")
	if attr := d.mustLookup("db/t/_job/renamed").Attr(); attr.Size != 5 || attr.Mode != 0o640 {
		t.Errorf("got size %d and mode %v, expected 5 and -rw-r-----", attr.Size, attr.Mode)
	}
	d.assertListing("db/t", ".ctl")
	d.assertFileContains("db/t/.meta/scratch.csv", "_job")

	if err := d.rmdir("db/t/_job"); !errors.Is(err, syscall.ENOTEMPTY) && errkind.GetKind(err) != errkind.NotEmpty {
		t.Errorf("rmdir of a directory with entries: got error %v, expected ENOTEMPTY", err)
	}
	d.must(errors.Join(d.unlink("db/t/_job/renamed"), d.rmdir("db/t/_job/task"), d.rmdir("db/t/_job")))
	d.assertNotFound("db/t/_job")
	d.assertSnapshotCount("db/t", 0)
}

func TestRenamingScratchFileInsertsIt(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv.tmp", formatCSV("1,x")))
	// The conversion made at the first close must not be reused after this write.
	d.must(d.writeWithAccess("db/t/a.csv.tmp", "2,y\n", appendAccess))
	d.must(d.rename("db/t/a.csv.tmp", "db/t/.a.csv.part"))
	d.assertRows("db/t")
	d.must(d.rename("db/t/.a.csv.part", "db/t/a.csv"))
	d.assertRows("db/t", "1,x", "2,y")
	d.assertNotFound("db/t/.a.csv.part")
	d.mustLookup("db/t/a.csv")
}

func TestRenamingScratchFileOntoLoadedName(t *testing.T) {
	d := newTableDriver(t)
	synchronize := func(lines ...string) error {
		d.must(d.writeFile("db/t/.a.csv.Ab3dEf", formatCSV(lines...)))
		return d.rename("db/t/.a.csv.Ab3dEf", "db/t/a.csv")
	}
	d.must(errors.Join(synchronize("1,x"), synchronize("1,x")))
	d.assertSnapshotCount("db/t", 1)
	d.must(synchronize("1,x", "2,x"))
	d.assertKind(synchronize("3,x"), errkind.NotPermitted)
	d.assertRows("db/t", "1,x", "2,x")

	d.must(d.unlink("db/t/a.csv"))
	d.must(synchronize("3,x"))
	d.assertRows("db/t", "1,x", "2,x", "3,x")
}

func TestRsyncPartialFileIsRejected(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/.a.csv.Ab3dEf", formatCSV("1,x")))
	d.must(d.mustLookup("db/t/.a.csv.Ab3dEf").SetAttr(d.ctx, vfs.AttrChange{ModTime: new(time.Unix(0, 0))}))
	d.assertKind(d.rename("db/t/.a.csv.Ab3dEf", "db/t/a.csv"), errkind.NotPermitted)
	d.assertRows("db/t")
}

func TestRenamingScratchDirectoryIsOneCommit(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(
		d.mkdir("db/t/_job"), d.mkdir("db/t/_job/loc=y"),
		d.writeFile("db/t/_job/a.parquet", d.formatParquet(testRow{1, "x"})),
		d.writeFile("db/t/_job/loc=y/part-00000.csv", "id\n2\n"),
		d.writeFile("db/t/_job/_SUCCESS", ""), d.writeFile("db/t/_job/.a.parquet.crc", "checksum"),
	))
	d.must(d.rename("db/t/_job", "db/t/job"))
	d.assertRows("db/t", "1,x", "2,y")
	d.assertSnapshotCount("db/t", 1)
	d.assertNotFound("db/t/_job")

	d.must(errors.Join(d.mkdir("db/t/_job"), d.writeFile("db/t/_job/a.csv", formatCSV("3,x")), d.writeFile("db/t/_job/b.csv", formatCSV("4,x"))))
	d.must(d.rename("db/t/_job", "db/t/.overwrite/_job"))
	d.assertRows("db/t", "3,x", "4,x", "2,y")
	d.assertSnapshotCount("db/t", 2)
}

func TestFailedRenameKeepsScratchDirectory(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.mkdir("db/t/_job"), d.writeFile("db/t/_job/a.csv", formatCSV("1,x"))))
	for name, content := range map[string]string{"b.csv": formatCSV("two,x"), "notes.doc": "text", "c.csv.tmp": formatCSV("3,x")} {
		d.must(d.writeFile("db/t/_job/"+name, content))
		d.assertKind(d.rename("db/t/_job", "db/t/job"), errkind.Invalid)
		d.assertListing("db/t/_job", "a.csv", name)
		d.must(d.unlink("db/t/_job/" + name))
	}
	d.assertSnapshotCount("db/t", 0)
	d.must(d.rename("db/t/_job", "db/t/job"))
	d.assertRows("db/t", "1,x")
}

func TestOpenScratchFileIsInsertedOnlyAfterSync(t *testing.T) {
	d := newTableDriver(t)
	file := d.mustOpen("db/t/a.tmp", truncateAccess)
	d.must(file.writeAt(formatCSV("1,x"), 0))
	d.assertKind(d.rename("db/t/a.tmp", "db/t/a.csv"), errkind.NotPermitted)
	d.must(errors.Join(file.Sync(), d.rename("db/t/a.tmp", "db/t/a.csv")))
	if err := file.writeAt("2,x\n", 11); err == nil {
		t.Error("a write succeeded after the file was inserted")
	}
	d.must(file.close())
	d.assertRows("db/t", "1,x")
}

func TestScratchIsConvertedAgainAfterSchemaChange(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv.tmp", "id,loc,amount\n1,x,5\n"))
	d.must(d.execute("db/t", "add column amount int"))
	d.must(d.rename("db/t/a.csv.tmp", "db/t/a.csv"))
	d.assertTextRows("db/t", "1,x,5")
}

func TestScratchDirectoryOfNamespaceBecomesTable(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.mkdir("db/_job"), d.mkdir("db/_job/loc=x"), d.writeFile("db/_job/loc=x/a.csv", "id\n1\n")))
	d.must(d.rename("db/_job", "db/created"))
	d.assertListing("db", ".ctl", "created/", "t/")
	d.assertTextRows("db/created/loc=x", "1,x")
}

func TestScratchSurvivesRestart(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.mkdir("db/t/loc=x"), d.mkdir("db/t/loc=x/_job"), d.writeFile("db/t/loc=x/_job/a.csv", "id\n1\n")))

	d = d.restart()
	d.assertFileContains("db/t/loc=x/_job/a.csv", "id\n1\n")
	d.assertKind(d.rmdir("db/t/loc=x"), errkind.NotEmpty)
	d.must(d.rename("db/t/loc=x/_job", "db/t/loc=x/job"))

	d = d.restart()
	d.assertNotFound("db/t/loc=x/_job")
	d.assertRows("db/t", "1,x")
}
