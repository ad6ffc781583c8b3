package metastore

import (
	"context"
	"errors"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// maxDropAttempts limits how often a drop is repeated after a concurrent commit.
const maxDropAttempts = 16

func (c *metastoreCatalog) Drop(ctx context.Context, name catalog.Name, purge bool) error {
	if err := catalog.CheckTableName(name, errkind.NotFound); err != nil {
		return err
	}
	if purge {
		return c.dropAndPurge(ctx, name)
	}
	// The metadata file is not read, so that a table with corrupt metadata can be dropped.
	for attempt := 1; ; attempt++ {
		location, err := c.query(ctx, name, c.client.GetMetadataLocation)
		if err != nil {
			return err
		}
		if _, err = c.deleteEntry(ctx, name, location); !errors.Is(err, errkind.Conflict) || attempt == maxDropAttempts {
			return err
		}
	}
}

// dropAndPurge deletes files only if the service confirms that this call removed their table.
func (c *metastoreCatalog) dropAndPurge(ctx context.Context, name catalog.Name) error {
	var previous *metadata.Version
	for attempt := 1; ; attempt++ {
		version, err := c.Load(ctx, name, previous)
		if err != nil {
			return err
		}
		if previous != nil && previous.Metadata.TableUUID() != version.Metadata.TableUUID() {
			return catalog.NewTableReplacedError(name)
		}
		if err := metadata.CheckGCEnabled(version.Metadata); err != nil {
			return err
		}
		switch isInferred, err := c.deleteEntry(ctx, name, version.Location); {
		case isInferred:
			return errkind.CommitStateUnknown.Errorf("table %s is no longer in the catalog, but the reply to the drop was lost and "+
				"another client may have renamed the table; no file in %s was deleted", name, version.Metadata.Location())
		case err == nil:
			return catalog.PurgeFiles(ctx, version)
		case !errors.Is(err, errkind.Conflict) || attempt == maxDropAttempts:
			return err
		}
		previous = version
	}
}

// deleteEntry is conditional on expectedLocation, so that a retry cannot drop a new table with the same name.
func (c *metastoreCatalog) deleteEntry(ctx context.Context, name catalog.Name, expectedLocation string) (isInferred bool, err error) {
	isInferred, err = c.policy.DoMutation(ctx, errkind.NotFound, func(ctx context.Context) error {
		return c.client.DeleteTable(ctx, name, expectedLocation)
	})
	return isInferred, catalog.AddServiceName(c.serviceName, err)
}
