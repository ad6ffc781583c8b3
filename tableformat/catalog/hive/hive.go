// Package hive is the catalog in a Hive Metastore, 2.3 to 4.x. Import it for its side effect.
//
// The table parameter metadata_location names the current metadata file. A commit changes it as Java does, for mutual
// exclusion with Java's writers: under the metastore's table lock, and with the expected old value, which metastores since
// 2.3.10 and 4.0 compare and swap (CAS). Only Thrift calls that all those versions have are used.
package hive

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	hms "github.com/beltran/gohive/hive_metastore"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/catalog/metastore"
	"icefs/tableformat/kerberos"
	"icefs/tableformat/storage"
)

func init() { catalog.Register(openCatalog, "thrift") }

type metastoreClient struct {
	pool        *clientPool
	lockManager *lockManager
	warehouse   string
	// isLockEnabled is the default of the table property engine.hive.lock-enabled.
	isLockEnabled bool
	options       tableOptions

	hasCASSucceeded, hasCASFailed atomic.Bool
}

func openCatalog(ctx context.Context, config catalog.Config) (catalog.Catalog, error) {
	user, err := storage.GetHadoopUser()
	if err != nil {
		return nil, err
	}
	p := newClientPool(user)
	for uri := range strings.SplitSeq(config.URI, ",") {
		scheme, address, _ := storage.SplitLocation(strings.TrimSpace(uri))
		if scheme != "thrift" || address == "" || strings.Contains(uri, "@") {
			return nil, errkind.Invalid.Errorf("a metastore's address is thrift://HOST:PORT, or several of those with commas between")
		}
		if _, _, err := net.SplitHostPort(address); err != nil {
			address += ":9083"
		}
		p.addresses = append(p.addresses, address)
	}
	if principal := config.Properties[principalProperty]; principal != "" {
		p.sasl = &saslAuthenticator{login: kerberos.NewLogin(config.Properties), principal: principal}
	}
	serviceName := "Hive Metastore at " + strings.Join(p.addresses, ",")
	return metastore.Open(ctx, config, serviceName, func(_ context.Context, warehouse string) (metastore.Client, error) {
		// The metastore would look for a path without a scheme on its own default file system.
		if strings.HasPrefix(warehouse, "/") {
			warehouse = "file:" + warehouse
		}
		return &metastoreClient{pool: p, lockManager: newLockManager(p), warehouse: warehouse, options: newTableOptions(config.Properties),
			isLockEnabled: !strings.EqualFold(config.Properties["iceberg.engine.hive.lock-enabled"], "false")}, nil
	})
}

func (m *metastoreClient) Close() error {
	m.lockManager.close()
	m.pool.Close()
	return nil
}

// isDatabase is false for a nested namespace, and for a name that the metastore would parse as catalog-qualified.
func isDatabase(namespace catalog.Name) bool {
	return len(namespace) == 1 && !strings.ContainsAny(namespace[0], "@!#")
}

func (m *metastoreClient) ListNamespaces(ctx context.Context, parent catalog.Name) ([]string, error) {
	if len(parent) > 0 {
		_, err := m.GetNamespaceLocation(ctx, parent)
		return nil, err
	}
	names, err := callForResult(ctx, m.pool, func(c *thriftClient) ([]string, error) { return c.GetAllDatabases(ctx) })
	return names, translateException(err)
}

func (m *metastoreClient) getDefaultLocation(namespace catalog.Name) string {
	return storage.Join(m.warehouse, strings.ToLower(namespace[0])+".db")
}

func (m *metastoreClient) GetNamespaceLocation(ctx context.Context, namespace catalog.Name) (string, error) {
	if !isDatabase(namespace) {
		return "", catalog.NewNoSuchNamespaceError(namespace)
	}
	database, err := callForResult(ctx, m.pool, func(c *thriftClient) (*hms.Database, error) { return c.GetDatabase(ctx, namespace[0]) })
	if isExceptionType[*hms.NoSuchObjectException](err) {
		return "", catalog.NewNoSuchNamespaceError(namespace)
	}
	if err != nil {
		return "", translateException(err)
	}
	return cmp.Or(database.LocationUri, m.getDefaultLocation(namespace)), nil
}

func (m *metastoreClient) CreateNamespace(ctx context.Context, namespace catalog.Name) error {
	if len(namespace) > 1 {
		return errkind.Unsupported.Errorf("a Hive Metastore has no namespaces within namespaces")
	}
	if !isDatabase(namespace) {
		return errkind.Invalid.Errorf("%q is not a valid Hive database name", namespace[0])
	}
	database := &hms.Database{Name: namespace[0], LocationUri: m.getDefaultLocation(namespace),
		OwnerName: &m.pool.user, OwnerType: new(hms.PrincipalType_USER)}
	err := m.callMutation(ctx, func(c *thriftClient) error { return c.CreateDatabase(ctx, database) })
	if isExceptionType[*hms.AlreadyExistsException](err) {
		return catalog.NewNamespaceExistsError(namespace)
	}
	return translateException(err)
}

func (m *metastoreClient) DropNamespace(ctx context.Context, namespace catalog.Name) error {
	// Hive 2.3 does not reliably throw NoSuchObjectException for a missing database.
	if _, err := m.GetNamespaceLocation(ctx, namespace); err != nil {
		return err
	}
	const deleteData, cascade = false, false
	err := m.callMutation(ctx, func(c *thriftClient) error { return c.DropDatabase(ctx, namespace[0], deleteData, cascade) })
	switch {
	case isExceptionType[*hms.NoSuchObjectException](err):
		return catalog.NewNoSuchNamespaceError(namespace)
	case isExceptionType[*hms.InvalidOperationException](err):
		return errkind.NotEmpty.Errorf("namespace %s is not empty; it may hold tables that are not Iceberg", namespace)
	}
	return translateException(err)
}

// Without capabilities, Hive 3 rejects a request that includes an insert-only table.
var clientCapabilities = &hms.ClientCapabilities{Values: []hms.ClientCapability{hms.ClientCapability_INSERT_ONLY_TABLES}}

func (m *metastoreClient) ListTables(ctx context.Context, namespace catalog.Name) ([]string, error) {
	if _, err := m.GetNamespaceLocation(ctx, namespace); err != nil {
		return nil, err
	}
	allNames, err := callForResult(ctx, m.pool, func(c *thriftClient) ([]string, error) { return c.GetAllTables(ctx, namespace[0]) })
	if err != nil {
		return nil, translateException(err)
	}
	var names []string
	for batch := range slices.Chunk(allNames, 100) {
		result, err := callForResult(ctx, m.pool, func(c *thriftClient) (*hms.GetTablesResult_, error) {
			return c.GetTableObjectsByNameReq(ctx, &hms.GetTablesRequest{DbName: namespace[0], TblNames: batch, Capabilities: clientCapabilities})
		})
		if err != nil {
			return nil, translateException(err)
		}
		for _, t := range result.Tables {
			if isIceberg(t) {
				names = append(names, t.TableName)
			}
		}
	}
	return names, nil
}

func (m *metastoreClient) getTable(ctx context.Context, name catalog.Name) (*hms.Table, error) {
	errNotFound := errkind.NotFound.Errorf("there is no Iceberg table %s", name)
	if !isDatabase(name.Parent()) {
		return nil, errNotFound
	}
	request := hms.NewGetTableRequest()
	request.DbName, request.TblName, request.Capabilities = name[0], name[1], clientCapabilities
	result, err := callForResult(ctx, m.pool, func(c *thriftClient) (*hms.GetTableResult_, error) { return c.GetTableReq(ctx, request) })
	if isExceptionType[*hms.NoSuchObjectException](err) || err == nil && !isIceberg(result.Table) {
		return nil, errNotFound
	}
	if err != nil {
		return nil, translateException(err)
	}
	return result.Table, nil
}

func (m *metastoreClient) GetMetadataLocation(ctx context.Context, name catalog.Name) (string, error) {
	t, err := m.getTable(ctx, name)
	if err != nil {
		return "", err
	}
	return t.Parameters[locationParameter], nil
}

// DeleteTable compares expectedLocation in a separate call, because the metastore has no conditional drop.
func (m *metastoreClient) DeleteTable(ctx context.Context, name catalog.Name, expectedLocation string) error {
	location, err := m.GetMetadataLocation(ctx, name)
	if err != nil {
		return err
	}
	if location != expectedLocation {
		return catalog.NewCommitConflictError(name)
	}
	const deleteData = false
	err = m.callMutation(ctx, func(c *thriftClient) error { return c.DropTable(ctx, name[0], name[1], deleteData) })
	if isExceptionType[*hms.NoSuchObjectException](err) {
		return catalog.NewNoSuchTableError(name)
	}
	return translateException(err)
}
