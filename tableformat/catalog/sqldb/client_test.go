package sqldb

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	_ "icefs/tableformat/storage/local"
)

var tableName = catalog.Name{"db", "t"}

// newSQLiteClient returns a sqlClient with no busy timeout, in which tableName has the metadata location v1.
func newSQLiteClient(t *testing.T) *sqlClient {
	path := filepath.Join(t.TempDir(), "catalog.db")
	c, err := catalog.Open(t.Context(), catalog.Config{URI: "sqlite:" + path, Warehouse: t.TempDir()})
	require.NoError(t, err)
	require.NoError(t, c.Close())
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	r := &sqlClient{db: db, classifyError: classifySQLiteError, catalogName: "test"}
	require.NoError(t, r.InsertTable(t.Context(), tableName, &metadata.Version{Location: "v1"}))
	return r
}

func TestDeleteIsConditionalOnMetadataLocation(t *testing.T) {
	r := newSQLiteClient(t)
	require.ErrorIs(t, r.DeleteTable(t.Context(), tableName, "v0"), errkind.Conflict)
	require.NoError(t, r.DeleteTable(t.Context(), tableName, "v1"))
	require.ErrorIs(t, r.DeleteTable(t.Context(), tableName, "v1"), errkind.NotFound)
}

func TestDeleteOnLockedDatabaseIsNotApplied(t *testing.T) {
	// A writer blocks the start of the statement, and a reader blocks its commit.
	for _, statement := range []string{"BEGIN IMMEDIATE", "BEGIN; SELECT * FROM iceberg_tables"} {
		r := newSQLiteClient(t)
		other, err := r.db.Conn(t.Context())
		require.NoError(t, err)
		_, err = other.ExecContext(t.Context(), statement)
		require.NoError(t, err)

		err = r.DeleteTable(t.Context(), tableName, "v1")
		require.True(t, retry.IsTransient(err), "%s: %v", statement, err)
		require.NotErrorIs(t, err, errkind.CommitStateUnknown)

		_, err = other.ExecContext(t.Context(), "ROLLBACK")
		require.NoError(t, err)
		require.NoError(t, other.Close())
		_, err = r.GetMetadataLocation(t.Context(), tableName)
		require.NoError(t, err)
	}
}
