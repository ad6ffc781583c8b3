package hive

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	hms "github.com/beltran/gohive/hive_metastore"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

func (m *metastoreClient) InsertTable(ctx context.Context, name catalog.Name, first *metadata.Version) error {
	t := m.options.newTable(name, m.pool.user, first)
	err := m.callMutation(ctx, func(c *thriftClient) error {
		return c.CreateTableWithEnvironmentContext(ctx, t, newEnvironmentContext(nil))
	})
	if isExceptionType[*hms.AlreadyExistsException](err) {
		return errkind.Exists.Errorf("%s already exists, perhaps as a table that is not Iceberg", name)
	}
	return translateException(err)
}

// updateEntry calls update with the table's metastore entry, under its lock, provided that base is its current version.
func (m *metastoreClient) updateEntry(ctx context.Context, name catalog.Name, base *metadata.Version,
	update func(t *hms.Table, isLocked bool) error) error {
	var heldLock *tableLock
	// The property is read from base, so that the commit that disables locks still excludes the writers that use them.
	if base.Metadata.Properties().GetBool("engine.hive.lock-enabled", m.isLockEnabled) {
		heldLock = m.lockManager.newLock(name)
		defer heldLock.release()
		if err := heldLock.acquire(ctx); err != nil {
			return err
		}
	}
	t, err := m.getTable(ctx, name)
	if err != nil {
		return err
	}
	if t.Parameters[locationParameter] != base.Location {
		return catalog.NewCommitConflictError(name)
	}
	if heldLock != nil {
		if err := heldLock.sendHeartbeat(ctx); err != nil {
			return err
		}
	}
	return update(t, heldLock != nil)
}

func (m *metastoreClient) SwapMetadataLocation(ctx context.Context, name catalog.Name, base, next *metadata.Version) error {
	return m.updateEntry(ctx, name, base, func(t *hms.Table, isLocked bool) error { return m.storeVersion(ctx, name, t, base, next, isLocked) })
}

func (m *metastoreClient) storeVersion(ctx context.Context, name catalog.Name, t *hms.Table, base, next *metadata.Version, isLocked bool) error {
	// Java reads this property from the metastore, not from the metadata file.
	if t.Parameters[catalog.EncryptionKeyProperty] != "" {
		return errkind.Unsupported.Errorf("the metastore has %s for table %s, and icefs cannot encrypt", catalog.EncryptionKeyProperty, name)
	}
	var existingColumns []*hms.FieldSchema
	if t.Sd != nil {
		existingColumns = t.Sd.Cols
	}
	m.options.updateTable(t, base, next)
	// The metastore rejects a type change at a column position, a rule for tables that are read by position. So the commit
	// stores the columns before the first such change, and a second call adds the rest. If that fails, any writer's next
	// commit adds them.
	columns := t.Sd.Cols
	t.Sd.Cols = getCompatibleColumns(existingColumns, columns)
	err := m.alterTable(ctx, name, t, base, isLocked)
	if err == nil && len(t.Sd.Cols) < len(columns) {
		t.Sd.Cols = columns
		if err := m.alterTable(ctx, name, t, next, isLocked); err != nil {
			slog.Warn("the metastore lists only some of the table's columns", "table", name.String(), "error", translateException(err))
		}
	}
	return translateException(err)
}

// alterTable stores t as the entry of table name if its metadata location is still that of expected.
//
// The metastore's CAS is a second safeguard in addition to the lock, and is broken on some databases: Hive 4.0.1 on Derby
// fails it after long retries. If it fails before it has ever succeeded, later commits rely on the lock alone, as Java's
// always do.
func (m *metastoreClient) alterTable(ctx context.Context, name catalog.Name, t *hms.Table, expected *metadata.Version, isLocked bool) error {
	if isLocked && m.hasCASFailed.Load() && !m.hasCASSucceeded.Load() {
		expected = nil
	}
	var callErr error
	err := m.callMutation(ctx, func(c *thriftClient) error {
		callErr = c.AlterTableWithEnvironmentContext(ctx, strings.ToLower(name[0]), strings.ToLower(name[1]), t, newEnvironmentContext(expected))
		return callErr
	})
	switch {
	case expected == nil:
	case err == nil:
		m.hasCASSucceeded.Store(true)
	case strings.Contains(err.Error(), "The table has been modified"):
		// The metastore retries internally, so the concurrent modification may have been this request.
		return retry.MarkTransient(errkind.CommitStateUnknown.Errorf("a writer that takes no lock has changed the table"))
	case isLocked && (isExceptionType[*hms.MetaException](callErr) || retry.IsTimedOut(ctx)) && errors.Is(err, errkind.CommitStateUnknown):
		m.hasCASFailed.Store(true)
		return retry.MarkTransient(err)
	}
	return err
}

// callMutation is clientPool.withClient for a mutation. Only an exception that rejects the request proves that nothing
// changed.
func (m *metastoreClient) callMutation(ctx context.Context, mutate func(*thriftClient) error) error {
	isSent := false
	err := m.pool.withClient(ctx, func(c *thriftClient) error {
		isSent = true
		return mutate(c)
	})
	if err == nil || !isSent || isExceptionType[*hms.AlreadyExistsException](err) || isExceptionType[*hms.NoSuchObjectException](err) ||
		errkind.GetKind(translateException(err)) != "" {
		return err
	}
	return errkind.CommitStateUnknown.Errorf("%w", translateException(err))
}

// newEnvironmentContext stops the metastore from listing the table's files, and requests a CAS on base.Location unless base
// is nil.
func newEnvironmentContext(base *metadata.Version) *hms.EnvironmentContext {
	properties := map[string]string{"DO_NOT_UPDATE_STATS": "true"}
	if base != nil {
		properties["expected_parameter_key"], properties["expected_parameter_value"] = locationParameter, base.Location
	}
	return &hms.EnvironmentContext{Properties: properties}
}

// getCompatibleColumns returns the columns before the first whose type differs from that at its position in existingColumns.
func getCompatibleColumns(existingColumns, columns []*hms.FieldSchema) []*hms.FieldSchema {
	for i := range min(len(existingColumns), len(columns)) {
		if !strings.EqualFold(existingColumns[i].Type, columns[i].Type) {
			return columns[:i]
		}
	}
	return columns
}
