package vfs_test

import (
	"encoding/json/v2"
	"errors"
	"strings"
	"testing"

	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

func TestMkdirAndRmdirOfNamespaces(t *testing.T) {
	d := newDriver(t)
	d.assertListing("")
	d.must(d.mkdir("db"))
	d.must(d.mkdir("db/inner"))
	d.assertListing("", "db/")
	d.assertListing("db", ".ctl", "inner/")
	d.assertNotFound("db/missing")
	d.assertKind(d.mkdir("db/a@b"), errkind.Invalid)
	d.assertKind(d.rmdir("db"), errkind.NotEmpty)

	d = d.restart()
	d.must(d.rmdir("db/inner"))
	d.assertNotFound("db/inner")
	d.must(d.rmdir("db"))
	d.assertListing("")
}

func TestFirstFileCreatesTable(t *testing.T) {
	d := newDriver(t)
	d.must(errors.Join(d.mkdir("db"), d.mkdir("db/text"), d.mkdir("db/binary"), d.mkdir("db/hive"), d.mkdir("db/hive/loc=x")))
	d.assertNotFound("db/text/.rows.csv")

	d.must(d.writeFile("db/text/a.csv", formatCSV("1,x", "2,y")))
	d.assertTextRows("db/text", "1,x", "2,y")

	d.must(d.writeFile("db/binary/a.parquet", d.formatParquet(testRow{1, "x"})))
	d.assertRows("db/binary", "1,x")

	d.must(d.writeFile("db/hive/loc=x/a.csv", "id\n1\n"))
	d.assertListing("db/hive", ".ctl", "loc=x/")
	d.assertTextRows("db/hive/loc=x", "1,x")
}

func TestInvalidFirstFileCreatesNoTable(t *testing.T) {
	d := newDriver(t)
	d.must(errors.Join(d.mkdir("db"), d.mkdir("db/t")))
	d.assertKind(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y,extra")), errkind.Invalid)
	d.assertNotFound("db/t/.rows.csv")
	d.assertKind(d.writeFile("a.csv", formatCSV("1,x")), errkind.NotPermitted)
	d.assertKind(d.writeFile("db/a.csv", formatCSV("1,x")), errkind.NotPermitted)
}

func TestStatementsCreateAlterAndDropTable(t *testing.T) {
	d := newTableDriver(t)
	d.assertListing("db", ".ctl", "t/")
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	d.must(d.execute("db/t", "add column amount int"))
	d.assertFileContains("db/t/.meta/schema.sql", "amount")
	d.assertTextRows("db/t", "1,x,")
	d.assertKind(d.execute("db", "create table t (id int)"), errkind.Exists)

	d.must(d.writeFile("db/t/.staged", "scratch"))
	d.must(d.execute("db", "drop table t purge"))
	d.assertNotFound("db/t")

	// A new table of the same name inherits neither scratch nor load records.
	d.must(d.execute("db", "create table t (id bigint, loc string)"))
	d.assertNotFound("db/t/.staged")
	d.assertNotFound("db/t/a.csv")
	d.assertRows("db/t")
}

func TestStatementRunsWhenItsLineEnds(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y", "3,z")))
	file := d.mustOpen("db/t/.ctl", truncateAccess)
	d.must(file.writeAt("# comment\ndelete lo", 0))
	d.assertRows("db/t", "1,x", "2,y", "3,z")
	d.must(file.writeAt("c=x\ndelete loc=y", 0))
	d.assertRows("db/t", "2,y", "3,z")
	d.must(file.close())
	d.assertRows("db/t", "3,z")
	d.assertNotFound("db/t/loc=x")
}

func TestFailedStatementRejectsLaterLines(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	file := d.mustOpen("db/t/.ctl", truncateAccess)
	d.assertKind(file.writeAt("frobnicate\ntruncate\n", 0), errkind.Invalid)
	d.assertKind(file.writeAt("truncate\n", 0), errkind.Invalid)
	d.assertKind(file.close(), errkind.Invalid)
	d.assertRows("db/t", "1,x")
	d.assertFileContains("db/t/.ctl", "frobnicate")
}

func TestAbortedPartialStatementDoesNotRun(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	file := d.mustOpen("db/t/.ctl", truncateAccess)
	d.must(file.writeAt("truncate", 0))
	file.Writer.(vfs.Transaction).Fail(errkind.NotPermitted.Errorf("the writer was killed"))
	d.assertKind(file.close(), errkind.NotPermitted)
	d.assertRows("db/t", "1,x")
}

func TestControlFileReadsAsComments(t *testing.T) {
	d := newTableDriver(t)
	description := d.mustReadFile("db/t/.ctl")
	for line := range strings.Lines(description) {
		if !strings.HasPrefix(line, "#") {
			t.Errorf("line %q of .ctl is not a comment", line)
		}
	}
	d.assertFileContains("db/t/.ctl", "loc")
	d.must(d.writeFile("db/t/.ctl", description))
	d.assertSnapshotCount("db/t", 0)
}

func TestMetaFilesDescribeTableAndMount(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x", "2,y")))
	d.assertListing(".meta", "log", "scratch.csv", "status.json")
	names, err := d.list("db/t/.meta")
	d.must(err)
	d.assertEqual("db/t/.meta", names, strings.Fields(
		"files.csv loads.csv log metadata.json partitions.csv refs.csv schema.sql scratch.csv snapshots.csv specs.csv"))
	for _, name := range names {
		filePath := "db/t/.meta/" + name
		if size, content := d.mustLookup(filePath).Attr().Size, d.mustReadFile(filePath); size == 0 || size != int64(len(content)) {
			t.Errorf("%s has size %d and %d bytes of content", filePath, size, len(content))
		}
	}
	d.assertEqual("loads", d.mustReadColumn("db/t/.meta/loads.csv", "name"), []string{"a.csv"})
	d.assertEqual("rows added", d.mustReadColumn("db/t/.meta/snapshots.csv", "rows_added"), []string{"2"})
	d.assertFileContains("db/t/.meta/log", "db/t/a.csv")
	d.assertKind(d.writeFile("db/t/.meta/log", "text"), errkind.NotPermitted)
	d.assertKind(d.unlink("db/t/.meta/log"), errkind.NotPermitted)
	d.assertNotFound("db/t/.meta/missing")

	var status struct {
		RowsInserted int `json:"rows_inserted"`
	}
	d.must(json.Unmarshal([]byte(d.mustReadFile(".meta/status.json")), &status))
	if status.RowsInserted != 2 {
		t.Errorf("status.json has rows_inserted %d, expected 2", status.RowsInserted)
	}
}

func TestReportedErrorReachesLogAndCaller(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	d.assertFileContains("db/t/.icefs-outcome", "inserted 1 row in snapshot")

	err := d.writeFile("db/t/b.csv", formatCSV("eleven,x"))
	d.assertKind(err, errkind.Invalid)
	d.fs.ReportFailure(d.ctx, "close", d.mustLookup("db/t"), "b.csv", errkind.Invalid.Errorf("cannot parse eleven"))
	d.assertFileContains("db/t/.meta/log", "cannot parse eleven")
	d.assertFileContains("db/t/.icefs-outcome", "cannot parse eleven")
}

func TestReadOnlyMountRejectsEveryChange(t *testing.T) {
	d := newTableDriver(t)
	d.must(errors.Join(d.writeFile("db/t/a.csv", formatCSV("1,x")), d.writeFile("db/t/b.tmp", formatCSV("2,x"))))
	d = d.restart(readOnly, allowDelete)
	d.assertKind(d.mkdir("other"), errkind.ReadOnly)
	d.assertKind(d.mkdir("db/t/loc=y"), errkind.ReadOnly)
	d.assertKind(d.writeFile("db/t/b.csv", formatCSV("2,x")), errkind.ReadOnly)
	d.assertKind(d.writeFile("db/t/.staged", "text"), errkind.ReadOnly)
	d.assertKind(d.execute("db/t", "truncate"), errkind.ReadOnly)
	d.assertKind(d.rename("db/t/b.tmp", "db/t/b.csv"), errkind.ReadOnly)
	d.assertKind(d.unlink(d.mustListDataFiles("db/t")[0]), errkind.ReadOnly)
	d.assertRows("db/t", "1,x")
}
