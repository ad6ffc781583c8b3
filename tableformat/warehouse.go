// Package tableformat has the handles of Iceberg tables. It does not depend on FUSE.
//
// A Warehouse has one Table for each name, and a Table has a State: one immutable version, with
// readers for its manifests and rows. Rows are inserted in two steps:
//
//	NewLoad, LoadFile   convert an input to uncommitted data files (StagedFiles)
//	Commit              passes them to the table's commit.Pipeline, which makes a snapshot
//
// Package rewrite removes and replaces rows, and package maintenance deletes unused files.
package tableformat

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"weak"

	"icefs/cache"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/manifest"
	"icefs/tableformat/metadata"
	"icefs/tableformat/scan"
)

// WarehouseOptions apply to all tables of a Warehouse.
type WarehouseOptions struct {
	// SpillDir stores the rows of a large insert that do not fit in memory.
	SpillDir string
	ReadOnly bool
}

// Warehouse is the tables of one catalog. It is safe for concurrent use.
type Warehouse struct {
	catalog           catalog.Catalog
	manifests         *manifest.Store
	scans             *scan.Store
	options           WarehouseOptions
	locationSummaries *cache.LRU[string, *LocationSummary]

	mu sync.Mutex
	// tables has weak pointers, so that the metadata of an unused table is garbage collected.
	tables map[string]weak.Pointer[Table]
}

// NewWarehouse does not take ownership of the catalog or the cache.
func NewWarehouse(tableCatalog catalog.Catalog, cacheStore *cache.Store, options WarehouseOptions) *Warehouse {
	return &Warehouse{
		catalog:           tableCatalog,
		manifests:         manifest.NewStore(cacheStore),
		scans:             scan.NewStore(cacheStore),
		options:           options,
		locationSummaries: cache.NewLRU[string](locationCacheBytes, (*LocationSummary).estimateSize),
		tables:            map[string]weak.Pointer[Table]{},
	}
}

func (w *Warehouse) Catalog() catalog.Catalog { return w.catalog }

// OpenTable returns a table, refreshed. A name gives the same Table while that is in use, even after
// it has been dropped and created again: the UUID in its State distinguishes the two.
func (w *Warehouse) OpenTable(ctx context.Context, name catalog.Name) (*Table, error) {
	if t := w.findTable(name); t != nil {
		return refreshTable(ctx, t)
	}
	version, err := w.catalog.Load(ctx, name, nil)
	if err != nil {
		return nil, err
	}
	return w.registerTable(ctx, name, version)
}

func (w *Warehouse) CreateTable(ctx context.Context, name catalog.Name, definition metadata.TableDefinition) (*Table, error) {
	if err := w.checkWritable(); err != nil {
		return nil, err
	}
	version, err := w.catalog.Create(ctx, name, definition)
	if err != nil {
		return nil, err
	}
	return w.registerTable(ctx, name, version)
}

// RenameTable waits for this process's commit to the table. The Table of the old name does not follow the rename.
func (w *Warehouse) RenameTable(ctx context.Context, from, to catalog.Name) error {
	unlock, err := w.LockTable(ctx, from)
	if err != nil {
		return err
	}
	defer unlock()
	return w.catalog.Rename(context.WithoutCancel(ctx), from, to)
}

func (w *Warehouse) registerTable(ctx context.Context, name catalog.Name, version *metadata.Version) (*Table, error) {
	key := getTableKey(name)
	w.mu.Lock()
	t := w.tables[key].Value()
	if t == nil {
		defer w.mu.Unlock()
		t = newTable(w, slices.Clone(name), version)
		w.tables[key] = weak.Make(t)
		runtime.AddCleanup(t, w.removeCollectedTable, key)
		return t, nil
	}
	w.mu.Unlock()
	return refreshTable(ctx, t)
}

func refreshTable(ctx context.Context, t *Table) (*Table, error) {
	if _, err := t.Refresh(ctx); err != nil {
		return nil, err
	}
	return t, nil
}

func (w *Warehouse) findTable(name catalog.Name) *Table {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tables[getTableKey(name)].Value()
}

func (w *Warehouse) removeCollectedTable(key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tables[key].Value() == nil {
		delete(w.tables, key)
	}
}

// NewState returns the State of a version, and caches its LocationSummary.
func (w *Warehouse) NewState(name catalog.Name, version *metadata.Version) *State {
	if cached, isCached := w.FindLocationSummary(name); !isCached || !cached.Stamp.Matches(version) {
		w.locationSummaries.Put(getTableKey(name), NewLocationSummary(version))
	}
	return w.NewUncachedState(name, version)
}

// NewUncachedState is NewState for a version that is not current in the catalog.
func (w *Warehouse) NewUncachedState(name catalog.Name, version *metadata.Version) *State {
	return &State{
		Name:      name,
		Version:   version,
		Manifests: w.manifests.NewReader(version.Storage, version.Metadata),
		Scanner:   w.scans.NewReader(version.Storage, version.Metadata),
	}
}

// LockTable blocks this process's commits to a table, without loading it. It fails if w is read-only.
func (w *Warehouse) LockTable(ctx context.Context, name catalog.Name) (unlock func(), err error) {
	t, err := w.findTable(name), w.checkWritable()
	if t == nil || err != nil {
		return func() {}, err
	}
	return t.LockCommits(ctx)
}

func (w *Warehouse) checkWritable() error {
	if w.options.ReadOnly {
		return errkind.ReadOnly.Errorf("the warehouse is mounted read-only")
	}
	return nil
}

func getTableKey(name catalog.Name) string { return fmt.Sprintf("%q", []string(name)) }
