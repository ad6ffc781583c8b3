package backends

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// mutationServer is a REST catalog with one table name, whose first mutation fails.
type mutationServer struct {
	mu    sync.Mutex
	table *metadata.Version
	// tableAfterFailure replaces table when failFirstMutation runs.
	tableAfterFailure *metadata.Version
	failFirstMutation func(http.ResponseWriter)
}

func (s *mutationServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch fail := s.failFirstMutation; {
	case r.Method != http.MethodGet && fail != nil:
		s.table, s.failFirstMutation = s.tableAfterFailure, nil
		fail(w)
	case r.Method == http.MethodPost:
		w.WriteHeader(http.StatusConflict)
	case r.URL.Path != "/v1/namespaces/db/tables/t":
		fmt.Fprint(w, "{}")
	case s.table == nil:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodDelete:
		s.table = nil
	default:
		(&fakeREST{current: s.table}).serveTable(w, r)
	}
}

func (s *mutationServer) openCatalog(t *testing.T) catalog.Catalog {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return openCatalog(t, catalog.Config{URI: server.URL})
}

func newRESTVersion(t *testing.T, location string) *metadata.Version {
	m, err := metadata.New(t.TempDir(), testDefinition.WithServerLogLimit())
	require.NoError(t, err)
	return &metadata.Version{Location: location, Metadata: m}
}

func rejectWithRateLimit(w http.ResponseWriter) { w.WriteHeader(http.StatusTooManyRequests) }

func closeWithoutResponse(http.ResponseWriter) { abortConnection() }

func TestRESTDropRetry(t *testing.T) {
	original, replacement := newRESTVersion(t, "original"), newRESTVersion(t, "replacement")
	for name, c := range map[string]struct {
		fail              func(http.ResponseWriter)
		tableAfterFailure *metadata.Version
		expectedErr       error
	}{
		"rejected":                  {rejectWithRateLimit, original, nil},
		"rejected, then renamed":    {rejectWithRateLimit, nil, errkind.NotFound},
		"rejected, then replaced":   {rejectWithRateLimit, replacement, errkind.Conflict},
		"request lost":              {closeWithoutResponse, original, nil},
		"reply lost":                {closeWithoutResponse, nil, nil},
		"reply lost, created again": {closeWithoutResponse, replacement, errkind.CommitStateUnknown},
	} {
		for _, purge := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, purge=%t", name, purge), func(t *testing.T) {
				server := &mutationServer{table: original, tableAfterFailure: c.tableAfterFailure, failFirstMutation: c.fail}
				cat := server.openCatalog(t)
				require.ErrorIs(t, cat.Drop(t.Context(), restTable, purge), c.expectedErr)
				if current, err := cat.Load(t.Context(), restTable, nil); c.tableAfterFailure == replacement {
					require.NoError(t, err)
					require.Equal(t, replacement.Location, current.Location)
				} else {
					require.ErrorIs(t, err, errkind.NotFound)
				}
			})
		}
	}
}

func TestRESTCreateNamespaceRetry(t *testing.T) {
	create := func(fail func(http.ResponseWriter)) error {
		return (&mutationServer{failFirstMutation: fail}).openCatalog(t).CreateNamespace(t.Context(), catalog.Name{"db"})
	}
	require.ErrorIs(t, create(rejectWithRateLimit), errkind.Exists)
	require.NoError(t, create(closeWithoutResponse))
}

func TestRESTCreateTableRetry(t *testing.T) {
	create := func(fail func(http.ResponseWriter), requested metadata.TableDefinition) error {
		server := &mutationServer{tableAfterFailure: newRESTVersion(t, "existing"), failFirstMutation: fail}
		_, err := server.openCatalog(t).Create(t.Context(), restTable, requested)
		return err
	}
	require.ErrorIs(t, create(rejectWithRateLimit, testDefinition), errkind.Exists)
	require.NoError(t, create(closeWithoutResponse, testDefinition))
	withProperty := testDefinition
	withProperty.Properties = iceberg.Properties{"owner": "ann"}
	require.ErrorIs(t, create(closeWithoutResponse, withProperty), errkind.Exists)
}
