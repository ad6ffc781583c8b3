// Package vfs resolves the names of a mount to nodes, without knowing FUSE.
//
// The tree is made of [Node] values, reached from [FS.Root] by [Dir.Lookup]. Each kind of node has
// a file of its own. A directory node is only an address (an ingest.Target), and resolves it in the
// table's newest state on every call, unless the caller's walk has pinned an older one (walks.go).
// A file node is fixed at its lookup, so that its size stays correct. Nodes delegate: catalogcache
// knows what a catalog name is, a tableSession holds the mount's own state of one table, ingest
// commits rows, and scratch stages files until they are renamed.
//
// Many readers silently skip an entry whose stat or listing fails, and would lose rows. So what
// cannot be served still resolves, and fails when it is read: see unreadable.go.
//
// # Lock order
//
// A goroutine takes locks in this order, and never two of one level:
//
//  1. A handle's: ingest.Upload.mu, ctlWriter.mu, streamReader.mu, loader.Session.readMu.
//  2. ingest.Ingester.createMu or schemaMu, or scratch.Store.changeMu.
//  3. The table's commit lock, then its load history's lock; or catalogcache.Entry.refreshMu.
//  4. scratch.Store.mu, FS.mu, catalogcache.Entry.mu, or activity.Recorder.outputMu.
//  5. Leaves: the mu of catalogcache.Cache, activity.Recorder, ingest's Ingester, WrittenFile and
//     writerMonitor, emptyDirSet and statementHistory, and the lock of each ttlmap.Map.
//
// Levels 1 and 2, the commit lock and outputMu are held across commits, fsyncs or file removals, so
// lookup, stat, readdir, and open and read of a readable file, do not take them. The exceptions are
// the log line of a failed request, and a lookup that recovers scratch or migrates a load history.
// refreshMu is held while the catalog is read, and the load history's lock while its files are
// read. Methods that need their mu held end in Locked.
package vfs

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"icefs/cache"
	"icefs/fusefs/activity"
	"icefs/fusefs/catalogcache"
	"icefs/fusefs/compat"
	"icefs/fusefs/ingest"
	"icefs/fusefs/loader"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/procfs"
	"icefs/fusefs/scratch"
	"icefs/fusefs/walk"
	"icefs/layout"
	"icefs/tableformat"
)

// Config says what an FS serves and how.
type Config struct {
	Warehouse *tableformat.Warehouse
	Cache     *cache.Store
	// Location and CatalogName are shown to users, and must hold no secret.
	Location, CatalogName string
	// StateDir holds scratch files and copies of load histories.
	StateDir string
	Version  string
	// Refresh bounds the time until another writer's commit is visible.
	Refresh               time.Duration
	ReadOnly, AllowDelete bool
	// Log receives every line of .meta/log as well. It may be nil.
	Log io.Writer
}

// FS is one warehouse as a tree of names.
type FS struct {
	config    Config
	catalog   *catalogcache.Cache
	scratch   *scratch.Store
	loads     *loader.Service
	activity  *activity.Recorder
	walks     *walk.Registry[ingest.ResolvedDir]
	processes procfs.ProcessCache

	stopSweeper context.CancelFunc
	sweeper     sync.WaitGroup

	mu sync.Mutex
	// sessions are indexed by mount path. They last as long as the mount, since the kernel's inodes refer to them.
	sessions map[string]*tableSession
}

const sweepInterval = 10 * time.Second

// New opens the state directory and returns the tree.
func New(config Config) (_ *FS, err error) {
	fs := &FS{
		config: config, activity: activity.NewRecorder(config.Log), sessions: map[string]*tableSession{},
		catalog: catalogcache.New(catalogcache.Options{
			Warehouse: config.Warehouse, StateDir: config.StateDir, Refresh: config.Refresh, IsReadOnly: config.ReadOnly,
		}),
		walks: walk.NewRegistry[ingest.ResolvedDir](walk.Options{
			MaxPinAge: min(config.Refresh, maxDirTimeout), Retention: gracePeriod, Identify: compat.IdentifyTool,
		}),
	}
	if fs.scratch, err = scratch.Open(fs.catalog, fs.activity); err != nil {
		return nil, err
	}
	if fs.loads, err = loader.NewService(config.StateDir, fs.activity); err != nil {
		return nil, err
	}
	fs.scratch.RecoverIntents(context.Background())
	var ctx context.Context
	ctx, fs.stopSweeper = context.WithCancel(context.Background())
	fs.sweeper.Go(func() { fs.runSweeper(ctx) })
	return fs, nil
}

// Root returns the directory at the mount point.
func (fs *FS) Root() Dir { return fs.newCatalogDir(fs.catalog.GetEntry(nil), layout.View{}, "") }

// IsReadOnly reports whether the mount refuses every change.
func (fs *FS) IsReadOnly() bool { return fs.config.ReadOnly }

// ReportFailure logs that operation failed on name in node, and makes err the caller's result.
func (fs *FS) ReportFailure(ctx context.Context, operation string, node Node, name string, err error, attrs ...slog.Attr) {
	fs.activity.ReportFailure(ctx, operation, mountpath.Join(node.Path(), name), err, attrs...)
}

func (fs *FS) listSessions() []*tableSession {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Collect(maps.Values(fs.sessions))
}

// runSweeper releases what has expired, until ctx is cancelled.
func (fs *FS) runSweeper(ctx context.Context) {
	for ticks := time.Tick(sweepInterval); ; fs.catalog.EvictTables(ctx) {
		select {
		case <-ctx.Done():
			return
		case <-fs.catalog.EvictionRequests:
		case <-ticks:
			fs.walks.Sweep()
			for _, session := range fs.listSessions() {
				session.ingester.RemoveExpired()
				session.listings.removeExpired()
			}
		}
	}
}

// Drain waits for the commits and statements that are in flight.
func (fs *FS) Drain() {
	// A provisional commit registers its possible revert as it ends.
	for range 2 {
		for _, done := range fs.activity.ListCommits() {
			<-done
		}
	}
}

// Close fails the open uploads and removes the data files that were never committed.
func (fs *FS) Close() error {
	fs.stopSweeper()
	fs.sweeper.Wait()
	fs.loads.Close()
	fs.Drain()
	for _, session := range fs.listSessions() {
		session.ingester.Close()
	}
	fs.scratch.DiscardConversions()
	fs.catalog.FlushLoadHistories()
	return nil
}
