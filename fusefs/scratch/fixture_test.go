package scratch

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"icefs/fusefs/activity"
	"icefs/fusefs/catalogcache"
	"icefs/fusefs/ingest"
	"icefs/fusefs/warehousetest"
	"icefs/tableformat"
	"icefs/test/must"
)

// fixture is a store with a target at the top of warehousetest.TableName.
type fixture struct {
	*warehousetest.Warehouse
	t        *testing.T
	stateDir string
	store    *Store
	target   ingest.Target
}

var jobRows = []string{"1,x", "2,y"}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Warehouse: warehousetest.New(t), t: t, stateDir: t.TempDir()}
	f.reopen()
	return f
}

// reopen drops all state in memory, as a crash does. It does not call RecoverIntents.
func (f *fixture) reopen() {
	cache, recorder := catalogcache.New(catalogcache.Options{Warehouse: f.Warehouse.Warehouse, StateDir: f.stateDir}), activity.NewRecorder(nil)
	f.store = must.Get(Open(cache, recorder))
	entry := cache.GetEntry(warehousetest.TableName).Retain()
	f.target = ingest.Target{Ingester: ingest.NewIngester(entry, recorder, func(context.Context, *tableformat.Table, [][]string) {})}
}

func (f *fixture) newRoot() *Entry { return f.store.NewRoot(f.target) }

func (f *fixture) writeFile(dir *Entry, name, content string) *Entry {
	entry, writer, err := dir.Create(name, 0o644)
	must.Do(err)
	must.Do(errors.Join(writer.WriteAt(f.t.Context(), []byte(content), 0), writer.Finish(f.t.Context()), writer.Close()))
	return entry
}

// writeJob makes the directory _job, with jobRows in two files.
func (f *fixture) writeJob() *Entry {
	job := must.Get(f.newRoot().Mkdir("_job", 0o755))
	f.writeFile(job, "a.csv", "id,loc\n1,x\n")
	f.writeFile(must.Get(job.Mkdir("loc=y", 0o755)), "b.csv", "id\n2\n")
	f.writeFile(job, "_SUCCESS", "")
	return job
}

func (f *fixture) findJob() *Entry { return f.store.FindTopLevel(f.target, "_job") }

func (f *fixture) commitJob() error {
	return f.findJob().CommitDir(f.t.Context(), f.target, "done", nil)
}

func (f *fixture) listIntents() []string { return must.Get(filepath.Glob(f.store.getIntentPath("*"))) }

func (f *fixture) assertRows(expected ...string) {
	f.t.Helper()
	assert.Equal(f.t, expected, f.ReadRows(warehousetest.TableName))
}
