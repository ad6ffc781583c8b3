package vfs_test

import (
	"encoding/json"
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"icefs/fusefs/caller"
	"icefs/fusefs/procfs"
	"icefs/fusefs/vfs"
	"icefs/fusefs/warehousetest"
	"icefs/test/must"
)

// The readers run while a storage call of the writer is blocked, so they would deadlock on a lock that is held across it.
func TestReadersProceedWhileWriterIsBlocked(t *testing.T) {
	upload := func(d *driver) error { return d.writeFile("db/t/b.csv", formatCSV("2,x")) }
	renameScratch := func(d *driver) error { return d.rename("db/t/_job", "db/t/done") }
	for _, test := range []struct {
		name, blockedMethod string
		write               func(*driver) error
	}{
		{"upload", "Sync", upload},
		{"upload", "Publish", upload},
		{"scratch rename", "Sync", renameScratch},
		{"scratch rename", "Publish", renameScratch},
		{"scratch unlink", "Remove", func(d *driver) error { return d.unlink("db/t/_job/c.csv") }},
		{"overwrite", "Publish", func(d *driver) error { return d.writeFile("db/t/.overwrite/b.csv", formatCSV("2,x")) }},
		{"statement", "Publish", func(d *driver) error { return d.execute("db/t", "truncate") }},
		{"load record unlink", "Publish", func(d *driver) error { return d.unlink("db/t/a.csv") }},
	} {
		t.Run(test.name+" in "+test.blockedMethod, func(t *testing.T) {
			warehouse := warehousetest.New(t)
			d := &driver{t: t, ctx: caller.WithThread(t.Context(), procfs.Thread(os.Getpid()))}
			d.fs = must.Get(vfs.New(vfs.Config{Warehouse: warehouse.Warehouse, Cache: warehouse.Cache, StateDir: t.TempDir()}))
			defer d.fs.Close()
			d.must(errors.Join(d.writeFile("db/t/a.csv", formatCSV("1,x")), d.mkdir("db/t/_job"), d.mkdir("db/t/_other")))
			d.must(errors.Join(d.writeFile("db/t/_job/c.csv", formatCSV("3,x")), d.writeFile("db/t/_other/notes", "text")))

			blocked, release := warehouse.BlockNext(test.blockedMethod)
			var writer sync.WaitGroup
			writer.Go(func() { assert.NoError(t, test.write(d)) })
			defer writer.Wait()
			defer release()
			<-blocked

			d.assertListing("db", ".ctl", "t/")
			d.assertRows("db/t", "1,x")
			d.assertTextRows("db/t", "1,x")
			d.assertNotFound("db/t/missing.csv")
			assert.Positive(t, d.mustLookup("db/t/a.csv").Attr().Size)
			_, _ = d.lookup("db/t/b.csv") // Only the upload has this name.
			d.assertListing("db/t/_other", "notes")
			d.assertFileContains("db/t/_other/notes", "text")
			d.assertFileContains("db/t/.ctl", "loc")
			d.assertFileContains("db/t/.meta/loads.csv", "a.csv")
			d.assertFileContains("db/t/.meta/log", "inserted")
			d.assertFileContains("db/t/.meta/scratch.csv", "_other/notes")
			d.assertFileContains(".meta/status.json", "open_uploads")
		})
	}
}

func TestResultFileGivesDirectoryKind(t *testing.T) {
	d := newTableDriver(t)
	for _, path := range []string{"empty", "db/new", "db/new/k=1", "db/outer", "db/outer/inner", "db/t/loc=x", "db/t/_job", "db/t/_job/loc=y"} {
		d.must(d.mkdir(path))
	}
	for expected, dirs := range map[vfs.DirectoryKind][]string{
		vfs.DirectoryRoot:         {""},
		vfs.DirectoryNamespace:    {"db/", "empty/", "db/outer/"},
		vfs.DirectoryPendingTable: {"db/new/", "db/outer/inner/"},
		vfs.DirectoryTable:        {"db/t/", "db/t/loc=x/", "db/t/.overwrite/", "db/new/k=1/"},
		vfs.DirectoryScratch:      {"db/t/_job/", "db/t/_job/loc=y/"},
		vfs.DirectoryMeta:         {".meta/", "db/t/.meta/"},
	} {
		for _, dir := range dirs {
			var result vfs.OperationResult
			d.must(json.Unmarshal([]byte(d.mustReadFile(dir+vfs.ResultFileName)), &result))
			assert.Equal(t, expected, result.DirectoryKind, dir)
		}
	}
}
