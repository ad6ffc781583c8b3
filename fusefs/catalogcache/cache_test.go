package catalogcache

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/fusefs/warehousetest"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/test/must"
)

func newCache(t *testing.T, refresh time.Duration) (*Cache, *Entry) {
	c := New(Options{Warehouse: warehousetest.New(t).Warehouse, StateDir: t.TempDir(), Refresh: refresh})
	return c, c.GetEntry(warehousetest.TableName).Retain()
}

func TestAnswerIsCachedUntilInvalidate(t *testing.T) {
	c, entry := newCache(t, time.Hour)
	require.NotNil(t, must.Get(entry.Resolve(t.Context())).Table)
	must.Do(c.Warehouse.Catalog().Drop(t.Context(), entry.Name, true))
	assert.NotNil(t, must.Get(entry.Resolve(t.Context())).Table)
	c.Invalidate()
	assert.Zero(t, must.Get(entry.Resolve(t.Context())))
	_, err := entry.GetTable(t.Context())
	assert.ErrorIs(t, err, errkind.NotFound)
}

func TestMissingNameIsNeitherCachedNorRetained(t *testing.T) {
	c, _ := newCache(t, time.Hour)
	entry := c.GetEntry(catalog.Name{"other"})
	assert.Zero(t, must.Get(entry.Resolve(t.Context())))
	assert.NotSame(t, entry, c.GetEntry(entry.Name))
	must.Do(c.Warehouse.Catalog().CreateNamespace(t.Context(), entry.Name))
	assert.True(t, must.Get(entry.Resolve(t.Context())).IsNamespace)

	duplicate := c.GetEntry(entry.Name)
	assert.Same(t, entry.Retain(), duplicate.Retain())
}

func TestWaitForRefreshIsCancellable(t *testing.T) {
	_, entry := newCache(t, 0)
	must.Do(entry.refreshMu.Lock(t.Context()))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := entry.Resolve(ctx)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestPendingTableIsListedUntilDropped(t *testing.T) {
	c, _ := newCache(t, time.Hour)
	namespace, pending := c.GetEntry(catalog.Name{"db"}), c.GetEntry(catalog.Name{"db", "pending"}).Retain()
	pending.setPending(true)
	assert.True(t, must.Get(pending.Resolve(t.Context())).IsNamespace)
	assert.Equal(t, []string{"pending", "t"}, must.Get(namespace.ListChildren(t.Context())))
	must.Do(pending.DropNamespace(t.Context()))
	assert.Zero(t, must.Get(pending.Resolve(t.Context())))
	assert.Equal(t, []string{"t"}, must.Get(namespace.ListChildren(t.Context())))
}

func TestEvictionKeepsObjectsInUseUnique(t *testing.T) {
	c, entry := newCache(t, time.Hour)
	table := must.Get(entry.GetTable(t.Context()))
	history, modTime := entry.GetLoadHistory(table), entry.GetModTime()
	tree := must.Get(entry.GetTree(t.Context(), table.State(), layout.View{}))
	assert.Same(t, tree, must.Get(entry.GetTree(t.Context(), table.State(), layout.View{})))
	c.EvictTables(t.Context())
	require.Len(t, c.ListLoaded(), 1, "a table in use must stay")

	entry.usedAt = time.Now().Add(-2 * tableIdleTimeout)
	c.EvictTables(t.Context())
	runtime.GC()
	assert.Empty(t, c.ListLoaded())
	assert.Equal(t, modTime, entry.GetModTime())
	assert.Same(t, table, must.Get(entry.GetTable(t.Context())))
	assert.Same(t, history, entry.GetLoadHistory(table))
}
