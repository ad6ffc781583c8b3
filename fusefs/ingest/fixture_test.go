package ingest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/catalogcache"
	"icefs/fusefs/procfs"
	"icefs/fusefs/warehousetest"
	"icefs/tableformat"
	"icefs/tableformat/catalog"
	"icefs/tableformat/input"
	"icefs/test/must"
)

// fixture has a target at the top of warehousetest.TableName. Its requests come from the test's process.
type fixture struct {
	*warehousetest.Warehouse
	t        *testing.T
	ctx      context.Context
	catalog  *catalogcache.Cache
	recorder *activity.Recorder
	target   Target
	// notifications has the partitions of each call of the CommitListener.
	notifications [][][]string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Warehouse: warehousetest.New(t), t: t, recorder: activity.NewRecorder(nil)}
	f.ctx = caller.WithThread(t.Context(), procfs.Thread(os.Getpid()))
	f.catalog = catalogcache.New(catalogcache.Options{Warehouse: f.Warehouse.Warehouse, StateDir: t.TempDir()})
	f.target = f.newTarget(warehousetest.TableName)
	return f
}

func (f *fixture) newTarget(name catalog.Name) Target {
	in := NewIngester(f.catalog.GetEntry(name).Retain(), f.recorder, func(_ context.Context, _ *tableformat.Table, partitions [][]string) {
		f.notifications = append(f.notifications, partitions)
	})
	f.t.Cleanup(in.Close)
	return Target{Ingester: in}
}

func formatCSV(lines ...string) string { return "id,loc\n" + strings.Join(append(lines, ""), "\n") }

func (f *fixture) newInputFile(target Target, name, content string, policy RepeatPolicy) *InputFile {
	path := filepath.Join(f.t.TempDir(), name)
	must.Do(os.WriteFile(path, []byte(content), 0o600))
	format, _ := input.GetFormat(name)
	return &InputFile{
		Target: target, Name: name, Format: format, Attr: FileAttr{Size: int64(len(content))}, Repeat: RepeatRule{Policy: policy},
		WithContent: func(use func(*os.File) error) error {
			file := must.Get(os.Open(path))
			return errors.Join(use(file), file.Close())
		},
	}
}

func (f *fixture) commit(target Target, files ...*InputFile) error {
	_, err := Commit(f.ctx, target, files, CommitOptions{Name: files[0].Name})
	for _, file := range files {
		file.Discard()
	}
	return err
}

// startUpload opens name as the kernel would: through its lookup if it exists.
func (f *fixture) startUpload(name string, flags OpenFlags) *Upload {
	file := must.Get(f.target.FindFile(f.ctx, name))
	if file == nil {
		file = f.target.NewFile(name, 0o644)
	}
	return must.Get(file.StartUpload(f.ctx, flags))
}

func (f *fixture) assertRows(expected ...string) {
	f.t.Helper()
	assert.Equal(f.t, expected, f.ReadRows(warehousetest.TableName))
}
