package hive

import (
	"context"
	"os"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/thrift/lib/go/thrift"
	hms "github.com/beltran/gohive/hive_metastore"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
)

// dropMetastore serves one table name. A call that returns thrift.ErrAbandonRequest closes the connection without a reply.
type dropMetastore struct {
	hms.ThriftHiveMetastore
	mu       sync.Mutex
	table    *hms.Table
	getCount int
	// onSecondGet runs in the lookup that precedes the first drop request, and onFirstDrop replaces that request.
	onSecondGet, onFirstDrop func() error
}

func (*dropMetastore) SetUgi(context.Context, string, []string) ([]string, error) { return nil, nil }

func (*dropMetastore) GetAllDatabases(context.Context) ([]string, error) { return []string{"db"}, nil }

func (s *dropMetastore) GetTableReq(context.Context, *hms.GetTableRequest) (*hms.GetTableResult_, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.getCount++; s.getCount == 2 && s.onSecondGet != nil {
		if err := s.onSecondGet(); err != nil {
			return nil, err
		}
	}
	if s.table == nil {
		return nil, &hms.NoSuchObjectException{}
	}
	return &hms.GetTableResult_{Table: s.table}, nil
}

func (s *dropMetastore) DropTable(context.Context, string, string, bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if hook := s.onFirstDrop; hook != nil {
		s.onFirstDrop = nil
		return hook()
	}
	s.table = nil
	return nil
}

func TestDropUnderConcurrentChanges(t *testing.T) {
	type change int
	const (
		unchanged change = iota
		removed          // dropped or renamed: the client cannot distinguish them
		replaced
		committed
	)
	for testName, c := range map[string]struct {
		purge, isDuringDrop, disconnects bool
		change                           change
		expectedErr                      error
	}{
		"renamed before a request was sent":        {disconnects: true, change: removed, expectedErr: errkind.NotFound},
		"purge, renamed before a request was sent": {purge: true, disconnects: true, change: removed, expectedErr: errkind.NotFound},
		"purge, replaced":                          {purge: true, change: replaced, expectedErr: errkind.Conflict},
		"purge, committed to":                      {purge: true, change: committed},
		"committed to":                             {change: committed},
		"reply lost":                               {isDuringDrop: true, disconnects: true, change: removed},
		"reply lost, created again":                {isDuringDrop: true, disconnects: true, change: replaced, expectedErr: errkind.CommitStateUnknown},
		"purge, reply lost or renamed":             {purge: true, isDuringDrop: true, disconnects: true, change: removed, expectedErr: errkind.CommitStateUnknown},
		"purge, request lost":                      {purge: true, isDuringDrop: true, disconnects: true, change: unchanged},
	} {
		t.Run(testName, func(t *testing.T) {
			name := catalog.Name{"db", "t"}
			original := writeVersion(t, nil)
			next := map[change]*hms.Table{
				unchanged: tableOptions{}.newTable(name, "me", original),
				replaced:  tableOptions{}.newTable(name, "me", writeVersion(t, nil)),
				committed: tableOptions{}.newTable(name, "me", writeVersion(t, original)),
			}[c.change]
			mock := &dropMetastore{table: tableOptions{}.newTable(name, "me", original)}
			hook := func() error {
				if mock.table = next; c.disconnects {
					return thrift.ErrAbandonRequest
				}
				return nil
			}
			if c.isDuringDrop {
				mock.onFirstDrop = hook
			} else {
				mock.onSecondGet = hook
			}

			require.ErrorIs(t, openMockCatalog(t, mock).Drop(t.Context(), name, c.purge), c.expectedErr)

			mock.mu.Lock()
			defer mock.mu.Unlock()
			if c.expectedErr == nil {
				require.Nil(t, mock.table)
			} else {
				require.Same(t, next, mock.table)
			}
			location := original.Location
			if c.change == committed {
				location = next.Parameters[locationParameter]
			}
			if _, err := os.Stat(location); c.purge && c.expectedErr == nil {
				require.ErrorIs(t, err, os.ErrNotExist)
			} else {
				require.NoError(t, err)
			}
		})
	}
}

// writeVersion writes the next metadata file of previous, or the first of a new table if previous is nil.
func writeVersion(t *testing.T, previous *metadata.Version) *metadata.Version {
	if previous == nil {
		schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32})
		m, err := metadata.New(t.TempDir(), metadata.TableDefinition{Schema: schema})
		require.NoError(t, err)
		previous = &metadata.Version{Metadata: m}
	}
	location, err := metadata.WriteFile(t.Context(), storage.New(nil, nil), previous.Metadata, previous.Location)
	require.NoError(t, err)
	return &metadata.Version{Location: location, Metadata: previous.Metadata}
}

func openMockCatalog(t *testing.T, mock hms.ThriftHiveMetastore) catalog.Catalog {
	socket, err := thrift.NewTServerSocket("127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, socket.Listen())
	server := thrift.NewTSimpleServer2(hms.NewThriftHiveMetastoreProcessor(mock), socket)
	go func() { _ = server.Serve() }() // it ends with Stop
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	c, err := catalog.Open(t.Context(), catalog.Config{URI: "thrift://" + socket.Addr().String(), Warehouse: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}
