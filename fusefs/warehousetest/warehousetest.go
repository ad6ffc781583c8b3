// Package warehousetest provides a local warehouse whose storage calls a test can intercept.
package warehousetest

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"icefs/cache"
	"icefs/control"
	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/catalog"
	"icefs/tableformat/catalog/hadoop"
	"icefs/tableformat/format/text"
	"icefs/tableformat/scan"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
	"icefs/test/must"
)

// TableName names the table that New creates: (id bigint, loc string), partitioned by loc.
var TableName = catalog.Name{"db", "t"}

// Warehouse has a Hadoop catalog.
type Warehouse struct {
	*tableformat.Warehouse
	Dir   string
	Cache *cache.Store
	// hooks maps the name of a storage method to the function that replaces its next call.
	hooks sync.Map
}

// New returns a warehouse with the empty table TableName.
func New(t testing.TB) *Warehouse {
	w := &Warehouse{Dir: t.TempDir(), Cache: must.Get(cache.Open(t.TempDir(), 1<<30))}
	t.Cleanup(func() { must.Do(w.Cache.Close()) })
	tables := hadoop.New(hookedStorage{storage.New(nil, w.Cache), w}, w.Dir)
	w.Warehouse = tableformat.NewWarehouse(tables, w.Cache, tableformat.WarehouseOptions{SpillDir: t.TempDir()})
	must.Do(tables.CreateNamespace(t.Context(), TableName[:1]))
	scope := control.Scope{Warehouse: w.Warehouse, Namespace: TableName[:1]}
	must.Get(control.Execute(t.Context(), scope, "create table t (id bigint, loc string) partitioned by (loc)"))
	return w
}

// InterceptNext replaces the next call of method, which is "Create", "Publish", "Sync" or "Remove", with hook.
func (w *Warehouse) InterceptNext(method string, hook func(call func() error) error) {
	w.hooks.Store(method, hook)
}

// BlockNext makes the next call of method close blocked, and wait until release is called.
func (w *Warehouse) BlockNext(method string) (blocked chan struct{}, release func()) {
	blocked, released := make(chan struct{}), make(chan struct{})
	w.InterceptNext(method, func(call func() error) error {
		close(blocked)
		<-released
		return call()
	})
	return blocked, sync.OnceFunc(func() { close(released) })
}

// ReadRows returns the sorted CSV lines of a table, without the header.
func (w *Warehouse) ReadRows(name catalog.Name) []string {
	ctx := context.Background()
	state := must.Get(w.OpenTable(ctx, name)).State()
	tree := must.Get(layout.Open(ctx, state, layout.View{}))
	var output strings.Builder
	must.Do(state.Scanner.WriteText(ctx, &output, scan.TextOptions{Encoding: text.CSV, Schema: tree.Schema()}, must.Get(tree.ParseDir(nil)).ForEachSelection))
	return slices.Sorted(slices.Values(strings.Fields(output.String())[1:]))
}

// ListDataFiles returns the Parquet files on disk, committed or not.
func (w *Warehouse) ListDataFiles() (paths []string) {
	must.Do(filepath.WalkDir(w.Dir, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".parquet") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

type hookedStorage struct {
	storage.Storage
	warehouse *Warehouse
}

func (s hookedStorage) callWithHook(method string, call func() error) error {
	if hook, exists := s.warehouse.hooks.LoadAndDelete(method); exists {
		return hook.(func(func() error) error)(call)
	}
	return call()
}

func (s hookedStorage) Create(ctx context.Context, location string) (writer storage.Writer, err error) {
	err = s.callWithHook("Create", func() (err error) {
		writer, err = s.Storage.Create(ctx, location)
		return err
	})
	return writer, err
}

func (s hookedStorage) Publish(ctx context.Context, location string, data []byte) error {
	return s.callWithHook("Publish", func() error { return s.Storage.Publish(ctx, location, data) })
}

func (s hookedStorage) Sync(ctx context.Context, locations []string) error {
	return s.callWithHook("Sync", func() error { return s.Storage.Sync(ctx, locations) })
}

func (s hookedStorage) Remove(ctx context.Context, location string) error {
	return s.callWithHook("Remove", func() error { return s.Storage.Remove(ctx, location) })
}
