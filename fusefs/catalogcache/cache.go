// Package catalogcache caches what the catalog says about each name: a table, a namespace or nothing.
// An answer is reloaded when it is older than Options.Refresh, or after Invalidate.
//
// An Entry lasts as long as the mount, since the kernel's inodes refer to it. Eviction drops its
// references to the table, its trees and its load history. Any request that still uses those keeps them
// alive, and a later request gets the same ones back, so no request has to hold a lease.
package catalogcache

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
)

const (
	// tableIdleTimeout is how long an unused table stays in memory.
	tableIdleTimeout = 2 * time.Minute
	// maxLoadedTables bounds the tables in memory that are not idle.
	maxLoadedTables = 256
	// flushTimeout bounds the delay of an eviction or unmount by a catalog that does not answer.
	flushTimeout = 5 * time.Second
)

// Options describe the mount.
type Options struct {
	Warehouse  *tableformat.Warehouse
	StateDir   string
	Refresh    time.Duration
	IsReadOnly bool
}

// Cache is safe for concurrent use.
type Cache struct {
	Options
	CreatedAt time.Time
	// EvictionRequests receives when too many tables are loaded. The receiver calls EvictTables.
	EvictionRequests chan struct{}

	// epoch is incremented by Invalidate.
	epoch atomic.Int64

	mu      sync.Mutex
	entries map[string]*Entry
	// loaded are the entries that hold a table or a load history.
	loaded map[*Entry]struct{}
}

func New(options Options) *Cache {
	return &Cache{
		Options: options, CreatedAt: time.Now(), EvictionRequests: make(chan struct{}, 1),
		entries: map[string]*Entry{}, loaded: map[*Entry]struct{}{},
	}
}

// CheckWritable fails on a read-only mount.
func (c *Cache) CheckWritable() error {
	if c.IsReadOnly {
		return errkind.ReadOnly.Errorf("the mount is read-only")
	}
	return nil
}

// Invalidate makes every cached answer stale. Call it after creating or dropping a table or namespace.
func (c *Cache) Invalidate() { c.epoch.Add(1) }

// GetEntry does not store a new entry, so that lookups of missing names use no memory. See [Entry.Retain].
func (c *Cache) GetEntry(name catalog.Name) *Entry {
	path := strings.Join(name, "/")
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, exists := c.entries[path]; exists {
		return e
	}
	return &Entry{Cache: c, Name: name, Path: path}
}

// Retain stores e in its cache and returns it, or returns the entry of that name that was stored first.
func (e *Entry) Retain() *Entry {
	c := e.Cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[e.Path] == nil {
		c.entries[e.Path] = e
	}
	return c.entries[e.Path]
}

func (c *Cache) listEntries() []*Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.entries))
}

// ListLoaded returns the entries that hold a table or a load history.
func (c *Cache) ListLoaded() []*Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.loaded))
}

// markLoaded makes e a candidate for eviction.
func (c *Cache) markLoaded(e *Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loaded[e] = struct{}{}
	// The margin lets one pass evict many tables.
	if len(c.loaded) > maxLoadedTables+maxLoadedTables/8 {
		select {
		case c.EvictionRequests <- struct{}{}:
		default:
		}
	}
}

// EvictTables evicts the idle tables, and the least recently used beyond maxLoadedTables.
func (c *Cache) EvictTables(ctx context.Context) {
	entries := c.ListLoaded()
	usedAt := make(map[*Entry]time.Time, len(entries))
	for _, e := range entries {
		e.mu.Lock()
		usedAt[e] = e.usedAt
		e.mu.Unlock()
	}
	slices.SortFunc(entries, func(a, b *Entry) int { return usedAt[b].Compare(usedAt[a]) })
	for rank, e := range entries {
		if ctx.Err() == nil && (rank >= maxLoadedTables || time.Since(usedAt[e]) > tableIdleTimeout) {
			e.evict(ctx, usedAt[e])
		}
	}
}

// evict does nothing if the table has been used since usedAt.
func (e *Entry) evict(ctx context.Context, usedAt time.Time) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	if err := e.flushLoadHistory(ctx); err != nil {
		slog.Debug("a table stays in memory, since its load history could not be saved", "table", e.Path, "error", err)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.usedAt.Equal(usedAt) {
		return
	}
	e.evictedModTime = e.getModTimeLocked()
	e.object.Table, e.memo, e.history = nil, stateMemo{}, nil
	e.Cache.mu.Lock()
	defer e.Cache.mu.Unlock()
	delete(e.Cache.loaded, e)
}

// FlushLoadHistories saves the changed times and modes of load records, before an unmount.
func (c *Cache) FlushLoadHistories() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	for _, e := range c.ListLoaded() {
		if err := e.flushLoadHistory(ctx); err != nil {
			slog.Warn("changed times and modes of load records were not saved", "table", e.Path, "error", err)
		}
	}
}

// flushLoadHistory succeeds if the table has been dropped.
func (e *Entry) flushLoadHistory(ctx context.Context) error {
	e.mu.Lock()
	history := e.history
	e.mu.Unlock()
	if history == nil {
		return nil
	}
	if err := history.Flush(ctx); errkind.GetKind(err) != errkind.NotFound {
		return err
	}
	return nil
}
