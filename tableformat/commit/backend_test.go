package commit

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
	"icefs/tableformat/tablestate"
	"icefs/test/must"
)

// fakeCatalog keeps the metadata of one unpartitioned table in memory.
type fakeCatalog struct {
	*testing.T
	pipeline  *Pipeline
	state     *tablestate.State
	swapCount int
	// beforeSwap, if set, can fail a swap before it is applied.
	beforeSwap func() error
}

func newFakeCatalog(t *testing.T) *fakeCatalog {
	c := &fakeCatalog{T: t}
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})
	c.setMetadata(must.Get(metadata.New(t.TempDir(), metadata.TableDefinition{Schema: schema, Spec: iceberg.NewPartitionSpec()})))
	c.pipeline = NewPipeline(Backend{
		GetState: func() *tablestate.State { return c.state },
		Refresh:  func(ctx context.Context) (*tablestate.State, error) { return c.state, ctx.Err() },
		Swap:     c.swap,
	})
	return c
}

func (c *fakeCatalog) setMetadata(m table.Metadata) {
	store := storage.New(nil, nil)
	version := metadata.NewVersion(store, filepath.Join(m.Location(), "metadata", "v1.metadata.json"), m)
	c.state = &tablestate.State{Version: version, Manifests: manifest.NewStore(nil).NewReader(store, m)}
}

func (c *fakeCatalog) swap(_ context.Context, base *tablestate.State, requirements []table.Requirement, updates []table.Update) error {
	if c.swapCount++; c.beforeSwap != nil {
		if err := c.beforeSwap(); err != nil {
			return err
		}
	}
	c.setMetadata(must.Get(metadata.ApplyUpdates(base.Version, requirements, updates)))
	return nil
}

func (c *fakeCatalog) commitAppend(ctx context.Context) (Result, error) {
	file := &datafile.File{Path: filepath.Join(c.TempDir(), "rows.parquet"), Format: iceberg.ParquetFile, RowCount: 1}
	assert.NoError(c, os.WriteFile(file.Path, nil, 0o666))
	pending := NewPendingSnapshot(SnapshotOptions{})
	pending.IsAppend = true
	pending.Plan = func(context.Context, *tablestate.State) (Change, error) {
		return Change{Operation: table.OpAppend, Added: []*datafile.File{file}}, nil
	}
	return c.pipeline.CommitSnapshot(ctx, pending)
}

// startAppend returns when the append is waiting for the commit lock.
func (c *fakeCatalog) startAppend(ctx context.Context, appends *sync.WaitGroup) {
	appends.Go(func() {
		_, err := c.commitAppend(ctx)
		assert.NoError(c, err)
	})
	synctest.Wait()
}

func (c *fakeCatalog) listAvroFiles() []string {
	return must.Get(filepath.Glob(filepath.Join(c.state.Metadata.Location(), "metadata", "*.avro")))
}

func TestGroupMemberReturnsWithoutAcquiringCommitLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeCatalog(t)
		unlock := must.Get(c.pipeline.LockCommits(t.Context()))
		var appends sync.WaitGroup
		c.startAppend(t.Context(), &appends)
		// This waiter gets the lock after the leader and before the second append, and never releases it.
		go func() { _, _ = c.pipeline.LockCommits(t.Context()) }()
		synctest.Wait()
		c.startAppend(t.Context(), &appends)
		unlock()
		appends.Wait()
		assert.Equal(t, 1, c.swapCount)
		assert.Len(t, c.state.Metadata.Snapshots(), 2)
	})
}

func TestCancellingLeaderDoesNotFailItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeCatalog(t)
		leaderCtx, cancel := context.WithCancel(t.Context())
		c.beforeSwap = func() error {
			cancel()
			c.beforeSwap = nil
			return errkind.Conflict
		}
		unlock := must.Get(c.pipeline.LockCommits(t.Context()))
		var appends sync.WaitGroup
		c.startAppend(leaderCtx, &appends)
		c.startAppend(t.Context(), &appends)
		unlock()
		appends.Wait()
		assert.Equal(t, 2, c.swapCount)
		assert.Len(t, c.state.Metadata.Snapshots(), 2)
	})
}

func TestConflictsWithoutTableChangeFailCommitAndDeleteItsFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeCatalog(t)
		c.beforeSwap = func() error {
			assert.NotEmpty(t, c.listAvroFiles())
			return errkind.Conflict
		}
		_, err := c.commitAppend(t.Context())
		require.Equal(t, errkind.Conflict, errkind.GetKind(err))
		assert.Equal(t, 1+maxStalledAttempts, c.swapCount)
		assert.Empty(t, c.listAvroFiles())
	})
}

func TestPanicInSwapMakesCommitStateUnknownAndKeepsFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newFakeCatalog(t)
		c.beforeSwap = func() error { panic("injected") }
		_, err := c.commitAppend(t.Context())
		require.ErrorIs(t, err, ErrSnapshotStateUnknown)
		assert.Equal(t, errkind.CommitStateUnknown, errkind.GetKind(err))
		assert.Equal(t, maxUnknownAttempts, c.swapCount)
		assert.Len(t, c.listAvroFiles(), 1+maxUnknownAttempts, "one manifest, and a manifest list for each attempt")
	})
}
