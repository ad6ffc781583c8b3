package backends

import (
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/test/must"
)

func TestRESTCommitConflictsWithMoveOfAnyBranch(t *testing.T) {
	c := openCatalog(t, newFakeREST(t).getConfig(nil))
	first := must.Get(appendSnapshot(t.Context(), c, restTable, loadRESTTable(t, c)))
	second := must.Get(appendSnapshot(t.Context(), c, restTable, first))
	newBranchUpdate := func(m table.Metadata) []table.Update {
		return []table.Update{table.NewSetSnapshotRefUpdate("audit", m.CurrentSnapshot().SnapshotID, table.BranchRef, 0, 0, 0)}
	}
	base := must.Get(c.Commit(t.Context(), restTable, second, nil, newBranchUpdate(first.Metadata)))
	_, err := c.Commit(t.Context(), restTable, base, nil, newBranchUpdate(second.Metadata))
	require.NoError(t, err)
	_, err = appendSnapshot(t.Context(), c, restTable, base)
	expectError(t, err, errkind.Conflict)
}
