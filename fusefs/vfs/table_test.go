package vfs_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

func TestListingFollowsPartitionEvolution(t *testing.T) {
	d := newDriver(t)
	d.must(d.mkdir("db"))
	d.must(d.execute("db", "create table t (id bigint, loc string)"))
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "12,y")))
	d.must(d.execute("db/t", "add loc"))
	d.must(d.writeFile("db/t/b.csv", formatCSV("13,x")))
	d.assertListing("db/t", ".ctl", "loc=x/", "loc=y/")
	d.assertRows("db/t/loc=x", "1,x", "13,x")

	d.must(d.execute("db/t", "add truncate(10, id); drop loc"))
	d.must(d.writeFile("db/t/c.csv", formatCSV("4,y")))
	d.assertListing("db/t/loc=x", "id_trunc_10=0/", "id_trunc_10=10/")
	d.assertRows("db/t", "1,x", "12,y", "13,x", "4,y")
	d.assertRows("db/t/loc=y/id_trunc_10=0", "4,y")
	d.assertRows("db/t/id_trunc_10=10", "12,y", "13,x")
	d.assertRows("db/t/id=13", "13,x")
	d.assertNotFound("db/t/loc=z")
	d.assertNotFound("db/t/missing=1")
	d.assertListing("db/t@spec1", ".ctl", "loc=x/", "loc=y/")
	d.assertRows("db/t@stored", "1,x", "12,y", "13,x", "4,y")

	d.must(d.execute("db/t", "compact"))
	d.assertListing("db/t", ".ctl", "id_trunc_10=0/", "id_trunc_10=10/")
	d.assertRows("db/t/loc=x", "1,x", "13,x")
}

func TestTextFilesShowRowsWithTrueSize(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y")))
	for name, expected := range map[string]string{
		".rows.csv":         "id,loc\n1,x\n",
		".rows.jsonl":       `{"id":1,"loc":"x"}` + "\n",
		".icefs-stream.csv": "id,loc\n1,x\n",
	} {
		d.assertEqual(name, []string{d.mustReadFile("db/t/loc=x/" + name)}, []string{expected})
	}
	for _, filePath := range append(d.mustListDataFiles("db/t"), "db/t/.rows.csv") {
		if size, content := d.mustLookup(filePath).Attr().Size, d.mustReadFile(filePath); size != int64(len(content)) {
			t.Errorf("%s has size %d and %d bytes of content", filePath, size, len(content))
		}
		d.assertKind(d.writeFile(filePath, "text"), errkind.NotPermitted)
	}
}

func TestRowsFileKeepsSnapshotOfItsLookup(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	before := d.mustLookup("db/t/.rows.csv")
	d.must(d.writeFile("db/t/b.csv", formatCSV("2,x")))
	if identity := before.Attr().Identity; identity == d.mustLookup("db/t/.rows.csv").Attr().Identity {
		t.Errorf(".rows.csv still has identity %q after a commit", identity)
	}
	handle, err := before.(vfs.File).Open(d.ctx, vfs.OpenFlags{})
	d.must(err)
	content, err := d.readHandle(handle)
	d.must(errors.Join(err, handle.Close()))
	d.assertEqual("content", []string{content}, []string{formatCSV("1,x")})
}

func TestListingVersionChangesOnlyWithEntries(t *testing.T) {
	d := newTableDriver(t)
	getVersion := func() vfs.ListingVersion { return d.mustLookup("db/t").(vfs.Dir).List(d.ctx).Version }
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	first, repeated := getVersion(), getVersion()
	d.must(d.writeFile("db/t/b.csv", formatCSV("2,y")))
	afterCommit := getVersion()
	d.must(d.mkdir("db/t/loc=z"))
	if afterMkdir := getVersion(); first != repeated || afterCommit == first || afterMkdir == afterCommit {
		t.Errorf("versions: first %v, repeated %v, after a commit %v, after mkdir %v", first, repeated, afterCommit, afterMkdir)
	}
}

func TestSnapshotAndStoredViewsAreReadOnly(t *testing.T) {
	d := newTableDriver(t, allowDelete)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	d.must(d.execute("db/t", "tag v1"))
	snapshotID := d.mustReadColumn("db/t/.meta/snapshots.csv", "snapshot_id")[0]
	d.must(d.writeFile("db/t/b.csv", formatCSV("2,y")))
	d.assertRows("db/t@v1", "1,x")
	d.assertRows("db/t@"+snapshotID, "1,x")
	d.assertNotFound("db/t@v2")
	for _, view := range []string{"db/t@v1", "db/t@" + snapshotID, "db/t@stored"} {
		d.assertKind(d.writeFile(view+"/c.csv", formatCSV("3,x")), errkind.ReadOnly)
		d.assertKind(d.mkdir(view+"/loc=z"), errkind.ReadOnly)
		d.assertKind(d.execute(view, "truncate"), errkind.ReadOnly)
		d.assertKind(d.unlink(d.mustListDataFiles(view)[0]), errkind.ReadOnly)
	}
	d.assertRows("db/t", "1,x", "2,y")
}

func TestListedFileStaysReadableAfterCompaction(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.writeFile("db/t/a.csv", formatCSV("1,x")), d.writeFile("db/t/b.csv", formatCSV("2,x"))))
	listed := d.mustListDataFiles("db/t")
	d.must(d.execute("db/t", "compact"))
	if compacted := d.mustListDataFiles("db/t"); len(listed) != 2 || len(compacted) != 1 {
		t.Fatalf("compaction replaced %q with %q, expected two files with one", listed, compacted)
	}
	rows, err := d.readDataFiles(listed)
	d.must(err)
	d.assertEqual("rows of the replaced files", rows, []string{"1,x", "2,x"})
}

// removeStoredFiles deletes the files in the warehouse whose names end in suffix.
func (d *driver) removeStoredFiles(suffix string) {
	d.t.Helper()
	d.must(filepath.WalkDir(d.warehouseDir, func(filePath string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(filePath, suffix) {
			return err
		}
		return os.Remove(filePath)
	}))
}

// Readers skip a name that fails with ENOENT, so damage must never have that kind.
func TestDamagedTableFailsOnOpenInsteadOfHidingRows(t *testing.T) {
	writer := newTableDriver(t)
	writer.must(writer.writeFile("db/t/a.csv", formatCSV("1,x")))

	writer.removeStoredFiles(".parquet")
	d := writer.startPeer()
	dataFile := d.mustListDataFiles("db/t")[0]
	d.mustLookup(dataFile)
	if _, err := d.readFile(dataFile); err == nil || errkind.GetKind(err) == errkind.NotFound {
		t.Errorf("reading a missing data file: got error %v, expected one of another kind than NotFound", err)
	}

	writer.removeStoredFiles(".avro")
	d = writer.startPeer()
	names, err := d.list("db/t")
	if err == nil || errkind.GetKind(err) == errkind.NotFound {
		t.Errorf("listing without manifests: got error %v, expected one of another kind than NotFound", err)
	}
	if len(names) != 2 || !strings.HasPrefix(names[1], "icefs-unreadable.parquet") {
		t.Fatalf("got the names %q, expected .ctl and icefs-unreadable.parquet", names)
	}
	d.mustLookup("db/t/icefs-unreadable.parquet")
}

func TestNewNamesInTableAreValidated(t *testing.T) {
	d := newTableDriver(t)
	for name, expected := range map[string]errkind.Kind{
		"notes.doc": errkind.Invalid, "loc=x": errkind.Invalid, "_a.csv": errkind.NotPermitted, "icefs-unreadable.parquet": errkind.NotPermitted,
	} {
		d.assertKind(d.writeFile("db/t/"+name, formatCSV("1,x")), expected)
	}
	for name, expected := range map[string]errkind.Kind{
		"plain": errkind.Invalid, "missing=1": errkind.Invalid, "id=text": errkind.Invalid, ".meta": errkind.NotPermitted,
	} {
		d.assertKind(d.mkdir("db/t/"+name), expected)
	}
	d.assertListing("db/t", ".ctl")
}

func TestEmptyPartitionDirectoryLastsUntilRmdirOrRestart(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.mkdir("db/t/loc=x"), d.mkdir("db/t/loc=y"), d.mkdir("db/t/loc=z")))
	d.must(d.writeFile("db/t/loc=x/a.csv", "id\n1\n"))
	d.assertListing("db/t", ".ctl", "loc=x/", "loc=y/", "loc=z/")
	d.assertKind(d.rmdir("db/t/loc=x"), errkind.NotEmpty)
	d.must(d.rmdir("db/t/loc=y"))
	d.assertNotFound("db/t/loc=y")
	d.restart().assertListing("db/t", ".ctl", "loc=x/")
}

func TestRemovingRowsRequiresAllowDelete(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y")))
	dataFile := d.mustListDataFiles("db/t/loc=x")[0]
	d.assertKind(d.unlink(dataFile), errkind.NotPermitted)
	d.assertKind(d.unlink("db/t/.ctl"), errkind.NotPermitted)
	d.assertKind(d.rmdir("db/t"), errkind.NotPermitted)
	d.assertRows("db/t", "1,x", "2,y")

	d = d.restart(allowDelete)
	d.assertKind(d.asCaller(0).unlink(dataFile), errkind.NotPermitted)
	d.assertKind(d.rename(dataFile, "db/t/loc=y/moved.parquet"), errkind.NotPermitted)
	d.assertKind(d.rmdir("db/t"), errkind.NotEmpty)
	d.must(d.unlink(dataFile))
	d.assertNotFound(dataFile)
	d.assertRows("db/t", "2,y")
	d.assertListing("db/t/loc=x")
	d.must(d.rmdir("db/t/loc=x"))
	d.assertListing("db/t", ".ctl", "loc=y/")

	// As rm -r would: the table stays, without rows or load records.
	d.must(d.unlink(d.mustListDataFiles("db/t")[0]))
	d.must(errors.Join(d.rmdir("db/t/loc=y"), d.unlink("db/t/.ctl"), d.rmdir("db/t")))
	d.assertRows("db/t")
	d.assertNotFound("db/t/a.csv")
}

func TestUnlinkOfSplitFileDeletesOnlyItsRows(t *testing.T) {
	d := newTableDriver(t, allowDelete)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,x")))
	d.must(d.unlink(d.mustListDataFiles("db/t/id=1")[0]))
	d.assertRows("db/t", "2,x")
}
