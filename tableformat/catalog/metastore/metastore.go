// Package metastore implements catalog.Catalog over a service that only stores each table's metadata location, as the Hive
// Metastore and a SQL database do. It writes the metadata files, retries requests, and determines the state of a commit
// whose response was lost.
package metastore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// Client is the service's API. Each method makes one attempt, returns soon after ctx ends, and marks retryable errors with
// retry.MarkTransient. Methods that catalog.Catalog also has mean the same here. Names are already validated, and only
// ListNamespaces receives the root. A mutation returns errkind.CommitStateUnknown if and only if it may have been applied.
type Client interface {
	ListNamespaces(ctx context.Context, parent catalog.Name) ([]string, error)
	ListTables(ctx context.Context, namespace catalog.Name) ([]string, error)
	// GetNamespaceLocation returns the directory for the namespace's new tables, or errkind.NotFound.
	GetNamespaceLocation(ctx context.Context, namespace catalog.Name) (string, error)
	CreateNamespace(ctx context.Context, namespace catalog.Name) error
	DropNamespace(ctx context.Context, namespace catalog.Name) error

	// GetMetadataLocation returns the location of a table's metadata file.
	GetMetadataLocation(ctx context.Context, name catalog.Name) (string, error)
	// InsertTable adds a table, or fails with errkind.Exists.
	InsertTable(ctx context.Context, name catalog.Name, first *metadata.Version) error
	// SwapMetadataLocation makes next current if base is current, or fails with errkind.Conflict.
	SwapMetadataLocation(ctx context.Context, name catalog.Name, base, next *metadata.Version) error
	// RenameTable fails with errkind.Conflict unless current is the table's current version, and with errkind.Exists if to exists.
	RenameTable(ctx context.Context, from, to catalog.Name, current *metadata.Version) error
	// DeleteTable removes a table if its metadata file is still expectedLocation, or fails with errkind.Conflict.
	DeleteTable(ctx context.Context, name catalog.Name, expectedLocation string) error

	Close() error
}

// Open returns a catalog over the Client that connect returns, and checks that the service and the warehouse are accessible.
// serviceName prefixes the service's errors.
func Open(ctx context.Context, config catalog.Config, serviceName string,
	connect func(ctx context.Context, warehouse string) (Client, error)) (catalog.Catalog, error) {
	policy, err := retry.NewPolicy(config.Properties)
	if err != nil {
		return nil, err
	}
	s, warehouse, err := catalog.OpenWarehouse(ctx, config)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c := &metastoreCatalog{serviceName: serviceName, policy: policy, storage: s}
	err = c.callWithRetry(ctx, func(ctx context.Context) (err error) {
		c.client, err = connect(ctx, warehouse)
		return err
	})
	if err != nil {
		return nil, err
	}
	if _, err := c.ListNamespaces(ctx, nil); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

type metastoreCatalog struct {
	client      Client
	serviceName string
	policy      *retry.Policy
	storage     storage.Storage
}

func (c *metastoreCatalog) Capabilities() catalog.Capabilities {
	return catalog.Capabilities{PurgeScope: catalog.PurgeReferencedFiles}
}

func (c *metastoreCatalog) Close() error { return c.client.Close() }

func (c *metastoreCatalog) callWithRetry(ctx context.Context, call func(context.Context) error) error {
	return catalog.AddServiceName(c.serviceName, c.policy.Do(ctx, call))
}

// query validates name and calls a read-only method of c.client, with retries.
func (c *metastoreCatalog) query[T any](ctx context.Context, name catalog.Name,
	method func(context.Context, catalog.Name) (T, error)) (result T, err error) {
	if err := catalog.CheckName(name); err != nil {
		return result, err
	}
	err = c.callWithRetry(ctx, func(ctx context.Context) (err error) {
		result, err = method(ctx, name)
		return err
	})
	return result, err
}

func (c *metastoreCatalog) ListNamespaces(ctx context.Context, parent catalog.Name) ([]string, error) {
	names, err := c.query(ctx, parent, c.client.ListNamespaces)
	return catalog.NormalizeListing(names), err
}

func (c *metastoreCatalog) ListTables(ctx context.Context, namespace catalog.Name) ([]string, error) {
	if len(namespace) == 0 {
		return nil, nil
	}
	names, err := c.query(ctx, namespace, c.client.ListTables)
	return catalog.NormalizeListing(names), err
}

func (c *metastoreCatalog) HasNamespace(ctx context.Context, namespace catalog.Name) (bool, error) {
	if len(namespace) == 0 {
		return true, nil
	}
	_, err := c.query(ctx, namespace, c.client.GetNamespaceLocation)
	if errors.Is(err, errkind.NotFound) {
		return false, nil
	}
	return err == nil, err
}

func (c *metastoreCatalog) CreateNamespace(ctx context.Context, namespace catalog.Name) error {
	return c.mutateNamespace(ctx, namespace, errkind.Exists, c.client.CreateNamespace)
}

func (c *metastoreCatalog) DropNamespace(ctx context.Context, namespace catalog.Name) error {
	return c.mutateNamespace(ctx, namespace, errkind.NotFound, c.client.DropNamespace)
}

func (c *metastoreCatalog) mutateNamespace(ctx context.Context, namespace catalog.Name, errRepeated error,
	mutate func(context.Context, catalog.Name) error) error {
	if err := catalog.CheckNonRootName(namespace); err != nil {
		return err
	}
	_, err := c.policy.DoMutation(ctx, errRepeated, func(ctx context.Context) error { return mutate(ctx, namespace) })
	return catalog.AddServiceName(c.serviceName, err)
}

func (c *metastoreCatalog) Load(ctx context.Context, name catalog.Name, known *metadata.Version) (*metadata.Version, error) {
	if err := catalog.CheckTableName(name, errkind.NotFound); err != nil {
		return nil, err
	}
	missingLocation := ""
	for {
		location, err := c.query(ctx, name, c.client.GetMetadataLocation)
		if err != nil {
			return nil, err
		}
		if known != nil && known.Location == location {
			return known, nil
		}
		m, err := metadata.ReadFile(ctx, c.storage, location, known)
		if errors.Is(err, fs.ErrNotExist) && location != missingLocation {
			missingLocation = location // A later commit may have just deleted it.
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
		return metadata.NewVersion(c.storage, location, m), nil
	}
}

func (c *metastoreCatalog) IsCurrent(ctx context.Context, name catalog.Name, stamp *catalog.VersionStamp) (bool, error) {
	location, err := c.query(ctx, name, c.client.GetMetadataLocation)
	return err == nil && location == stamp.Location, err
}

func (c *metastoreCatalog) Create(ctx context.Context, name catalog.Name, definition metadata.TableDefinition) (*metadata.Version, error) {
	if err := catalog.CheckTableName(name, errkind.Unsupported); err != nil {
		return nil, err
	}
	dir, err := c.query(ctx, name.Parent(), c.client.GetNamespaceLocation)
	if err != nil {
		return nil, err
	}
	m, err := metadata.New(catalog.FindUnusedLocation(ctx, c.storage, storage.Join(dir, name.Base())), definition.WithLogLimit())
	if err != nil {
		return nil, err
	}
	return c.commitMetadata(ctx, name, "", m, func(ctx context.Context, first *metadata.Version) error {
		return c.client.InsertTable(ctx, name, first)
	})
}

func (c *metastoreCatalog) Commit(ctx context.Context, name catalog.Name, base *metadata.Version,
	requirements []table.Requirement, updates []table.Update) (*metadata.Version, error) {
	m, err := metadata.ApplyUpdates(base, requirements, updates)
	if err != nil {
		return nil, err
	}
	next, err := c.commitMetadata(ctx, name, base.Location, m, func(ctx context.Context, next *metadata.Version) error {
		return c.client.SwapMetadataLocation(ctx, name, base, next)
	})
	if err == nil {
		metadata.DeleteOldFiles(context.WithoutCancel(ctx), base, next)
	}
	return next, err
}

func (c *metastoreCatalog) Rename(ctx context.Context, from, to catalog.Name) error {
	return catalog.RenameWithRetry(ctx, c, c.policy, from, to, func(ctx context.Context, current *metadata.Version) error {
		return catalog.AddServiceName(c.serviceName, c.client.RenameTable(ctx, from, to, current))
	})
}
