// Package sqldb is the catalog in a SQLite or PostgreSQL database, in the two
// tables that Java's JdbcCatalog and PyIceberg's SqlCatalog use. Import it for its
// side effect.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

type sqlClient struct {
	db *sql.DB
	// classifyError marks a driver error as transient or gives it an errkind.
	classifyError func(error) error
	catalogName   string
	warehouse     string
	// hasTypeColumn is set if iceberg_tables has the column iceberg_type, which distinguishes tables from views.
	hasTypeColumn bool
}

func (c *sqlClient) Close() error { return c.db.Close() }

// queryStrings runs a query with one text column, and omits nulls.
func (c *sqlClient) queryStrings(ctx context.Context, query string, args ...any) ([]string, error) {
	rows, err := c.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, c.classifyError(err)
	}
	defer rows.Close()
	var values []string
	for rows.Next() {
		var value sql.NullString
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		if value.Valid {
			values = append(values, value.String)
		}
	}
	if err := rows.Err(); err != nil {
		return nil, c.classifyError(err)
	}
	return values, nil
}

// execMutation runs statement, and returns errNoRows if it affected no row.
func (c *sqlClient) execMutation(ctx context.Context, errNoRows error, statement string, args ...any) error {
	// Connecting first distinguishes an unreachable server from a lost response.
	conn, err := c.db.Conn(ctx)
	if err != nil {
		return c.classifyError(err)
	}
	defer conn.Close()
	result, err := conn.ExecContext(ctx, statement, args...)
	if err != nil {
		isRolledBack := isSQLiteLockError(err) || isPostgresRollback(err)
		if err = c.classifyError(err); !isRolledBack && (retry.IsTransient(err) || ctx.Err() != nil) {
			return errkind.CommitStateUnknown.Errorf("%w", err)
		}
		return err
	}
	rows, err := result.RowsAffected()
	if err != nil {
		return errkind.CommitStateUnknown.Errorf("%w", err)
	}
	if rows == 0 {
		return errNoRows
	}
	return nil
}

// containsDot reports whether a level has a dot, which the database would read as two levels.
func containsDot(namespace catalog.Name) bool {
	return slices.ContainsFunc(namespace, func(level string) bool { return strings.Contains(level, ".") })
}

// ListNamespaces, like Java, considers a namespace to exist if it or a descendant has a property or a table.
func (c *sqlClient) ListNamespaces(ctx context.Context, parent catalog.Name) ([]string, error) {
	namespaces, err := c.queryStrings(ctx, `SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
		UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1`, c.catalogName)
	if err != nil {
		return nil, err
	}
	exists := len(parent) == 0
	var children []string
	for _, joined := range namespaces {
		levels := strings.Split(joined, ".")
		if len(levels) >= len(parent) && slices.Equal(levels[:len(parent)], parent) {
			exists = true
			if len(levels) > len(parent) {
				children = append(children, levels[len(parent)])
			}
		}
	}
	if !exists {
		return nil, catalog.NewNoSuchNamespaceError(parent)
	}
	return children, nil
}

func (c *sqlClient) getTypeCondition() string {
	if c.hasTypeColumn {
		return ` AND (iceberg_type = 'TABLE' OR iceberg_type IS NULL)`
	}
	return ""
}

func (c *sqlClient) ListTables(ctx context.Context, namespace catalog.Name) ([]string, error) {
	if _, err := c.ListNamespaces(ctx, namespace); err != nil {
		return nil, err
	}
	return c.queryStrings(ctx, `SELECT table_name FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2`+c.getTypeCondition(),
		c.catalogName, namespace.String())
}

func (c *sqlClient) GetNamespaceLocation(ctx context.Context, namespace catalog.Name) (string, error) {
	if _, err := c.ListNamespaces(ctx, namespace); err != nil {
		return "", err
	}
	locations, err := c.queryStrings(ctx, `SELECT property_value FROM iceberg_namespace_properties
		WHERE catalog_name = $1 AND namespace = $2 AND property_key = 'location'`, c.catalogName, namespace.String())
	if len(locations) > 0 {
		return locations[0], err
	}
	return storage.Join(c.warehouse, namespace...), err
}

func (c *sqlClient) CreateNamespace(ctx context.Context, namespace catalog.Name) error {
	if containsDot(namespace) {
		return errkind.Invalid.Errorf("a SQL catalog cannot have a dot in the name of a namespace: %q", namespace.Base())
	}
	siblings, err := c.ListNamespaces(ctx, namespace.Parent())
	if err != nil {
		return err
	}
	errExists := catalog.NewNamespaceExistsError(namespace)
	if slices.Contains(siblings, namespace.Base()) {
		return errExists
	}
	return c.execMutation(ctx, errExists, `INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
		VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING`, c.catalogName, namespace.String())
}

func (c *sqlClient) DropNamespace(ctx context.Context, namespace catalog.Name) error {
	children, err := c.ListNamespaces(ctx, namespace)
	if err != nil {
		return err
	}
	errNotEmpty := errkind.NotEmpty.Errorf("namespace %s is not empty", namespace)
	if len(children) > 0 {
		return errNotEmpty
	}
	return c.execMutation(ctx, errNotEmpty, `DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2
		AND NOT EXISTS (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2)`, c.catalogName, namespace.String())
}

const whereTable = ` WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3`

func (c *sqlClient) GetMetadataLocation(ctx context.Context, name catalog.Name) (string, error) {
	locations, err := c.queryStrings(ctx, `SELECT metadata_location FROM iceberg_tables`+whereTable+c.getTypeCondition(),
		c.catalogName, name.Parent().String(), name.Base())
	if err != nil {
		return "", err
	}
	if len(locations) == 0 || containsDot(name.Parent()) {
		return "", catalog.NewNoSuchTableError(name)
	}
	return locations[0], nil
}

func (c *sqlClient) InsertTable(ctx context.Context, name catalog.Name, first *metadata.Version) error {
	columns, values := `catalog_name, table_namespace, table_name, metadata_location`, `$1, $2, $3, $4`
	if c.hasTypeColumn {
		columns, values = columns+`, iceberg_type`, values+`, 'TABLE'`
	}
	return c.execMutation(ctx, catalog.NewTableExistsError(name),
		`INSERT INTO iceberg_tables (`+columns+`) VALUES (`+values+`) ON CONFLICT DO NOTHING`,
		c.catalogName, name.Parent().String(), name.Base(), first.Location)
}

func (c *sqlClient) SwapMetadataLocation(ctx context.Context, name catalog.Name, base, next *metadata.Version) error {
	err := c.execMutation(ctx, catalog.NewCommitConflictError(name),
		`UPDATE iceberg_tables SET metadata_location = $5, previous_metadata_location = $4`+whereTable+` AND metadata_location = $4`,
		c.catalogName, name.Parent().String(), name.Base(), base.Location, next.Location)
	if errors.Is(err, errkind.Conflict) {
		if _, lookupErr := c.GetMetadataLocation(ctx, name); errors.Is(lookupErr, errkind.NotFound) {
			return lookupErr
		}
	}
	return err
}

func (c *sqlClient) RenameTable(ctx context.Context, from, to catalog.Name, current *metadata.Version) error {
	const targetQuery = `SELECT table_name FROM iceberg_tables` + whereTable
	// The primary key refuses a name that is in use.
	err := c.execMutation(ctx, catalog.NewCommitConflictError(from),
		`UPDATE iceberg_tables SET table_namespace = $5, table_name = $6`+whereTable+` AND metadata_location = $4`,
		c.catalogName, from.Parent().String(), from.Base(), current.Location, to.Parent().String(), to.Base())
	if err != nil && errkind.GetKind(err) == "" {
		if names, _ := c.queryStrings(ctx, targetQuery, c.catalogName, to.Parent().String(), to.Base()); len(names) > 0 {
			return errkind.Exists.Errorf("%s already exists, perhaps as a view", to)
		}
	}
	return err
}

func (c *sqlClient) DeleteTable(ctx context.Context, name catalog.Name, expectedLocation string) error {
	err := c.execMutation(ctx, catalog.NewCommitConflictError(name),
		`DELETE FROM iceberg_tables`+whereTable+` AND metadata_location = $4`+c.getTypeCondition(),
		c.catalogName, name.Parent().String(), name.Base(), expectedLocation)
	if errors.Is(err, errkind.Conflict) {
		if _, lookupErr := c.GetMetadataLocation(ctx, name); lookupErr != nil {
			return lookupErr
		}
	}
	return err
}
