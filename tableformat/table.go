package tableformat

import (
	"context"
	"sync/atomic"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/tableformat/metadata"
	"icefs/tableformat/tablestate"
)

// Table is the handle of one table name: its newest known State, and the pipeline of its commits.
// It reads and changes one branch, which is main unless it comes from GetBranch. It is safe for concurrent use.
type Table struct {
	*commit.Pipeline
	warehouse *Warehouse
	name      catalog.Name
	// main is the handle of main. Only that has a state.
	main  *Table
	state atomic.Pointer[State]
}

// State is one immutable version of a table.
type State = tablestate.State

func newTable(w *Warehouse, name catalog.Name, version *metadata.Version) *Table {
	t := &Table{warehouse: w, name: name}
	t.main = t
	t.Pipeline = commit.NewPipeline(commit.Backend{GetState: t.State, Refresh: t.RefreshForWrite, Swap: t.commitToCatalog})
	t.state.Store(w.NewState(name, version))
	return t
}

// GetBranch returns the handle of a branch of the same table. An empty name is main.
// If the branch does not exist, RefreshForWrite and every commit fail.
func (t *Table) GetBranch(name string) *Table {
	if name == "" || name == table.MainBranch {
		return t.main
	}
	return &Table{Pipeline: t.WithBranch(name), warehouse: t.warehouse, name: t.name, main: t.main}
}

func (t *Table) Name() catalog.Name { return t.name }

func (t *Table) Warehouse() *Warehouse { return t.warehouse }

// State returns the newest known state, without a catalog request. It includes this
// process's commits immediately, and is the same pointer while the table is unchanged.
func (t *Table) State() *State { return t.main.state.Load().GetBranch(t.BranchName()) }

// Refresh returns a state that has every commit made before the call.
func (t *Table) Refresh(ctx context.Context) (*State, error) {
	for {
		cached := t.State()
		version, err := t.warehouse.catalog.Load(ctx, t.name, cached.Version)
		if err != nil {
			return nil, err
		}
		if version == cached.Version {
			return cached, nil
		}
		// A concurrent refresh may have stored an older or a newer version, so a failed swap loads again.
		if next := t.warehouse.NewState(t.name, version); t.main.state.CompareAndSwap(cached.GetBranch(table.MainBranch), next) {
			return next.GetBranch(t.BranchName()), nil
		}
	}
}

// RefreshForWrite is Refresh, but fails if the table or the branch is not writable.
func (t *Table) RefreshForWrite(ctx context.Context) (*State, error) {
	if err := t.warehouse.checkWritable(); err != nil {
		return nil, err
	}
	state, err := t.Refresh(ctx)
	switch {
	case err != nil:
		return nil, err
	case state.CheckBranch() != nil:
		return nil, state.CheckBranch()
	case state.ReadOnly != nil:
		return nil, state.ReadOnly
	case state.Metadata.Properties()[catalog.EncryptionKeyProperty] != "":
		return nil, errkind.Unsupported.Errorf("table %s is encrypted, and icefs would write unencrypted files to it", t.name)
	}
	return state, nil
}

// commitToCatalog is called only on the handle of main.
func (t *Table) commitToCatalog(ctx context.Context, base *State, requirements []table.Requirement, updates []table.Update) error {
	version, err := t.warehouse.catalog.Commit(ctx, t.name, base.Version, requirements, updates)
	if err != nil {
		return err
	}
	if next := t.warehouse.NewState(t.name, version); !t.state.CompareAndSwap(base, next) {
		// A concurrent refresh has stored this version or another.
		if _, err := t.Refresh(ctx); err != nil {
			t.state.Store(next)
		}
	}
	return nil
}
