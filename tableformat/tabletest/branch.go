package tabletest

import (
	"context"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
)

// GetBranch returns the same client, with the handle of a branch as its Table.
func (f *Fixture) GetBranch(name string) *Fixture {
	branch := *f
	branch.Table = f.Table.GetBranch(name)
	return &branch
}

// CreateBranch creates a branch at the head of f's, and returns GetBranch of it.
func (f *Fixture) CreateBranch(name string) *Fixture {
	require.NoError(f, f.Table.SetRef(f.Context(), tableformat.RefDefinition{Name: name, Settings: table.SnapshotRef{SnapshotRefType: table.BranchRef}}))
	return f.GetBranch(name)
}

// CreateTag creates a tag for the head of t's branch.
func CreateTag(ctx context.Context, t *tableformat.Table, name string) error {
	return t.SetRef(ctx, tableformat.RefDefinition{Name: name, Settings: table.SnapshotRef{SnapshotRefType: table.TagRef}})
}
