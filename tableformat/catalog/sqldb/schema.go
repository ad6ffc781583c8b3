package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/catalog/metastore"
)

const (
	// catalogNameProperty chooses among the catalogs that share a database.
	catalogNameProperty = "catalog-name"
	defaultCatalogName  = "default"
)

var tableDefinitions = map[string]string{
	"iceberg_tables": `catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
		metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
		PRIMARY KEY (catalog_name, table_namespace, table_name)`,
	"iceberg_namespace_properties": `catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
		property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
		PRIMARY KEY (catalog_name, namespace, property_key)`,
}

func openCatalog(ctx context.Context, config catalog.Config, serviceName string, db *sql.DB,
	classifyError func(error) error) (catalog.Catalog, error) {
	c, err := metastore.Open(ctx, config, serviceName, func(ctx context.Context, warehouse string) (_ metastore.Client, err error) {
		r := &sqlClient{db: db, classifyError: classifyError, warehouse: warehouse, catalogName: config.Properties[catalogNameProperty]}
		if err := db.PingContext(ctx); err != nil {
			return nil, classifyError(err)
		}
		if err := r.createMissingTables(ctx, config.ReadOnly); err != nil {
			return nil, err
		}
		if r.catalogName == "" {
			r.catalogName, err = r.inferCatalogName(ctx)
		}
		return r, err
	})
	if err != nil {
		db.Close()
	}
	return c, err
}

// createMissingTables probes before it creates, since most database users lack the permission to create tables.
func (c *sqlClient) createMissingTables(ctx context.Context, readOnly bool) error {
	probe := func(column, table string) error {
		_, err := c.queryStrings(ctx, `SELECT `+column+` FROM `+table+` WHERE 1 = 0`)
		return err
	}
	for table, columns := range tableDefinitions {
		err := probe("catalog_name", table)
		if err != nil && !readOnly {
			// If two mounts start concurrently, CREATE may fail in one although the table then exists.
			if _, err = c.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS `+table+` (`+columns+`)`); err != nil {
				err = c.classifyError(err)
			}
			if probeErr := probe("catalog_name", table); err == nil || probeErr == nil {
				err = probeErr
			}
		}
		if err != nil {
			return fmt.Errorf("cannot use the table %s: %w", table, err)
		}
	}
	err := probe("iceberg_type", "iceberg_tables")
	if c.hasTypeColumn = err == nil; retry.IsTransient(err) {
		return err
	}
	return nil
}

// inferCatalogName returns the default name if the database has it or is empty, and otherwise the database's only catalog
// name.
func (c *sqlClient) inferCatalogName(ctx context.Context) (string, error) {
	names, err := c.queryStrings(ctx, `SELECT catalog_name FROM iceberg_tables UNION SELECT catalog_name FROM iceberg_namespace_properties ORDER BY 1`)
	switch {
	case err != nil:
		return "", err
	case len(names) == 0 || slices.Contains(names, defaultCatalogName):
		return defaultCatalogName, nil
	case len(names) == 1:
		return names[0], nil
	}
	return "", errkind.Invalid.Errorf("the database holds the catalogs %s; choose one with the property %s", strings.Join(names, ", "), catalogNameProperty)
}
