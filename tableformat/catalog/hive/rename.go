package hive

import (
	"context"
	"strings"

	hms "github.com/beltran/gohive/hive_metastore"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// RenameTable stores the whole metastore entry under the new name. Without the lock and the CAS of a commit, that could undo
// a concurrent one.
func (m *metastoreClient) RenameTable(ctx context.Context, from, to catalog.Name, current *metadata.Version) error {
	return m.updateEntry(ctx, from, current, func(t *hms.Table, isLocked bool) error {
		if !strings.EqualFold(t.Parameters["EXTERNAL"], "true") || strings.EqualFold(t.Parameters["TRANSLATED_TO_EXTERNAL"], "true") {
			return errkind.Unsupported.Errorf("the metastore manages the directory of table %s and may move it in a rename, "+
				"which would invalidate the paths in its metadata: rename it in Hive", from)
		}
		t.DbName, t.TableName = to[0], to[1]
		err := m.alterTable(ctx, from, t, current, isLocked)
		if isExceptionType[*hms.InvalidOperationException](err) && strings.Contains(err.Error(), "already exists") {
			return errkind.Exists.Errorf("%s already exists, perhaps as a table that is not Iceberg", to)
		}
		return translateException(err)
	})
}
