package catalogcache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
	"weak"

	"icefs/fusefs/loadhistory"
	"icefs/layout"
	"icefs/layout/meta"
	"icefs/tableformat"
	"icefs/tableformat/base/ctxmutex"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// Entry is the cached answer for one catalog name, and what was derived from it. The name may be
// a namespace now and a table later, so users call Resolve for every request.
type Entry struct {
	Cache *Cache
	Name  catalog.Name
	// Path is Name as a mount path.
	Path string

	// refreshMu is held while the catalog is read.
	refreshMu ctxmutex.Mutex

	mu          sync.Mutex
	object      Object
	loadedAt    time.Time
	loadedEpoch int64
	// isPendingTable is set for a directory that exists only in memory, until its first data file creates the table.
	isPendingTable bool
	memo           stateMemo
	// history is nil after an eviction, when weakHistory still finds one that is in use.
	history        *loadhistory.History
	weakHistory    weak.Pointer[loadhistory.History]
	usedAt         time.Time
	evictedModTime time.Time
}

// Object is what a name refers to. With neither field set, the name does not exist.
type Object struct {
	Table *tableformat.Table
	// IsNamespace is also set for a pending table.
	IsNamespace bool
}

// Resolve returns an answer that is no older than Options.Refresh.
func (e *Entry) Resolve(ctx context.Context) (Object, error) {
	if len(e.Name) == 0 {
		return Object{IsNamespace: true}, nil
	}
	oldestValid := time.Now().Add(-e.Cache.Refresh)
	if object, isFresh := e.getCached(oldestValid); isFresh {
		return object, nil
	}
	if err := e.refreshMu.Lock(ctx); err != nil {
		return Object{}, err
	}
	defer e.refreshMu.Unlock()
	previous, isFresh := e.getCached(oldestValid)
	if isFresh {
		return previous, nil
	}
	loadedAt, epoch := time.Now(), e.Cache.epoch.Load()
	object, err := e.loadFromCatalog(ctx, previous)
	if err != nil {
		return Object{}, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if object.Table != nil {
		e.isPendingTable = false
		e.Cache.markLoaded(e)
	}
	object.IsNamespace = object.IsNamespace || e.isPendingTable
	e.object, e.loadedAt, e.loadedEpoch, e.usedAt = object, loadedAt, epoch, time.Now()
	return object, nil
}

// GetTable returns the cached table, however old. It reads the catalog only after an eviction.
func (e *Entry) GetTable(ctx context.Context) (table *tableformat.Table, err error) {
	object, _ := e.getCached(time.Time{})
	if object.Table == nil {
		if object, err = e.Resolve(ctx); err == nil && object.Table == nil {
			err = errkind.NotFound.Errorf("table %s no longer exists", e.Path)
		}
	}
	return object.Table, err
}

func (e *Entry) getCached(oldestValid time.Time) (object Object, isFresh bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.usedAt = time.Now()
	return e.object, e.object != Object{} && !e.loadedAt.Before(oldestValid) && e.loadedEpoch == e.Cache.epoch.Load()
}

func (e *Entry) getCatalog() catalog.Catalog { return e.Cache.Warehouse.Catalog() }

func (e *Entry) loadFromCatalog(ctx context.Context, previous Object) (Object, error) {
	if len(e.Name) == 1 && previous.Table == nil {
		// Most catalogs have no top-level tables, and some reject a request for one.
		if isNamespace, err := e.getCatalog().HasNamespace(ctx, e.Name); isNamespace || err != nil {
			return Object{IsNamespace: isNamespace}, err
		}
	}
	table, err := e.Cache.Warehouse.OpenTable(ctx, e.Name)
	if errkind.GetKind(err) != errkind.NotFound {
		return Object{Table: table}, err
	}
	isNamespace, err := e.getCatalog().HasNamespace(ctx, e.Name)
	return Object{IsNamespace: isNamespace}, err
}

func (e *Entry) setPending(isPending bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isPendingTable = isPending
	e.Cache.Invalidate()
}

// IsPendingTable reports whether the directory exists only in memory.
func (e *Entry) IsPendingTable() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.isPendingTable
}

// ListChildren returns the sorted names of the namespaces, tables and pending tables in a namespace.
func (e *Entry) ListChildren(ctx context.Context) (names []string, err error) {
	if !e.IsPendingTable() {
		namespaces, err := e.getCatalog().ListNamespaces(ctx, e.Name)
		if err != nil {
			return nil, err
		}
		tables, err := e.getCatalog().ListTables(ctx, e.Name)
		if err != nil {
			return nil, err
		}
		names = slices.Concat(namespaces, tables)
	}
	for _, other := range e.Cache.listEntries() {
		if last := len(other.Name) - 1; other.IsPendingTable() && slices.Equal(other.Name[:last], e.Name) {
			names = append(names, other.Name[last])
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// CreateNamespace makes a pending table instead if the catalog has no nested namespaces.
func (e *Entry) CreateNamespace(ctx context.Context) error {
	err := e.getCatalog().CreateNamespace(ctx, e.Name)
	isPending := errkind.GetKind(err) == errkind.Unsupported && len(e.Name) > 1
	if err != nil && !isPending {
		return err
	}
	e.Retain().setPending(isPending)
	return nil
}

// DropNamespace removes an empty namespace or a pending table.
func (e *Entry) DropNamespace(ctx context.Context) error {
	if !e.IsPendingTable() {
		if err := e.getCatalog().DropNamespace(ctx, e.Name); err != nil {
			return err
		}
	}
	e.setPending(false)
	return nil
}

// CreateTable replaces an empty namespace or a pending table. It also succeeds if another writer has done so.
func (e *Entry) CreateTable(ctx context.Context, definition metadata.TableDefinition) error {
	if !e.IsPendingTable() {
		e.setPending(true) // The directory must keep resolving between the drop and the create.
		if err := e.getCatalog().DropNamespace(ctx, e.Name); err != nil {
			e.setPending(false)
			return err
		}
	}
	defer e.Cache.Invalidate()
	if _, err := e.Cache.Warehouse.CreateTable(ctx, e.Name, definition); errkind.GetKind(err) != errkind.Exists {
		return err
	}
	return nil
}

// GetModTime returns the time of the table's last known change, without reading the catalog.
func (e *Entry) GetModTime() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.getModTimeLocked()
}

func (e *Entry) getModTimeLocked() time.Time {
	if e.object.Table == nil {
		return cmp.Or(e.evictedModTime, e.Cache.CreatedAt)
	}
	return time.UnixMilli(e.object.Table.State().Metadata.LastUpdatedMillis())
}

// GetLoadHistory returns the History of the branch of table. All of them share one index. e must be retained, and have the table's name.
func (e *Entry) GetLoadHistory(table *tableformat.Table) *loadhistory.History {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.usedAt = time.Now(); e.history != nil {
		return e.history.GetBranch(table.BranchName())
	}
	if e.history = e.weakHistory.Value(); e.history == nil {
		e.history = loadhistory.New(table, loadhistory.Options{StateDirectory: e.Cache.StateDir, IsReadOnly: e.Cache.IsReadOnly})
		e.weakHistory = weak.Make(e.history)
	}
	e.Cache.markLoaded(e)
	return e.history.GetBranch(table.BranchName())
}

// stateMemo holds what was computed from one state of a table.
type stateMemo struct {
	state     *tableformat.State
	trees     map[treeKey]*layout.Tree
	metaFiles map[string][]byte
}

// treeKey is a view as it is now, or a tree version that was listed earlier.
type treeKey struct {
	view       layout.View
	version    layout.TreeVersion
	hasVersion bool
}

// maxTrees bounds the trees of a stateMemo, since each point in time is a view.
const maxTrees = 16

// getMemoLocked drops the memo of any other version of the table.
func (e *Entry) getMemoLocked(state *tableformat.State) stateMemo {
	if state = state.GetBranch(""); e.memo.state != state || len(e.memo.trees) > maxTrees {
		e.memo = stateMemo{state, map[treeKey]*layout.Tree{}, map[string][]byte{}}
	}
	return e.memo
}

// memoize calls getMap with mu held, and compute without.
func memoize[K comparable, V any](mu *sync.Mutex, getMap func() map[K]V, key K, compute func() (V, error)) (value V, err error) {
	mu.Lock()
	value, exists := getMap()[key]
	mu.Unlock()
	if exists {
		return value, nil
	}
	if value, err = compute(); err == nil {
		mu.Lock()
		defer mu.Unlock()
		getMap()[key] = value
	}
	return value, err
}

// GetTree is layout.Open, memoized.
func (e *Entry) GetTree(ctx context.Context, state *tableformat.State, view layout.View) (*layout.Tree, error) {
	getTrees := func() map[treeKey]*layout.Tree { return e.getMemoLocked(state).trees }
	return memoize(&e.mu, getTrees, treeKey{view: view}, func() (*layout.Tree, error) { return layout.Open(ctx, state.GetBranch(""), view) })
}

// GetTreeAt is layout.OpenAt, memoized.
func (e *Entry) GetTreeAt(ctx context.Context, state *tableformat.State, version layout.TreeVersion) (*layout.Tree, error) {
	getTrees := func() map[treeKey]*layout.Tree { return e.getMemoLocked(state).trees }
	key := treeKey{version: version, hasVersion: true}
	return memoize(&e.mu, getTrees, key, func() (*layout.Tree, error) { return layout.OpenAt(ctx, state, version) })
}

// GetMetaFile is meta.Render, memoized.
func (e *Entry) GetMetaFile(ctx context.Context, state *tableformat.State, name string) ([]byte, error) {
	getFiles := func() map[string][]byte { return e.getMemoLocked(state).metaFiles }
	return memoize(&e.mu, getFiles, state.BranchName()+"/"+name, func() ([]byte, error) { return meta.Render(ctx, state, name) })
}
