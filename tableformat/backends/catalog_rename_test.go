package backends

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/test/must"
)

func (n catalogFixture) testRename() {
	original, otherNamespace := n.createTable(), catalog.Name{newUniqueName()}
	renamed, moved := n.name.Child("renamed"), otherNamespace.Child("t")
	err := n.Rename(n.ctx, n.table, renamed)
	if n.Capabilities().PurgeScope == catalog.PurgeDirectory {
		expectError(n, err, errkind.Unsupported)
		n.expectListed(n.secondClient.ListTables, "t")
		return
	}
	require.NoError(n, err)
	n.expectListed(n.secondClient.ListTables, "renamed")
	expectError(n, n.Rename(n.ctx, n.table, n.name.Child("other")), errkind.NotFound)
	_, err = appendSnapshot(n.ctx, n.secondClient, n.table, original)
	expectError(n, err, errkind.NotFound)

	successor := n.createTable()
	if !strings.HasPrefix(original.Location, "s3") { // A REST catalog may give the credentials only with a table.
		require.NotEqual(n, original.Metadata.Location(), successor.Metadata.Location())
	}
	expectError(n, n.Rename(n.ctx, renamed, n.table), errkind.Exists)
	expectError(n, n.Rename(n.ctx, renamed, moved), errkind.NotFound)
	require.Equal(n, successor.Location, n.loadTable(nil).Location)

	require.NoError(n, n.CreateNamespace(n.ctx, otherNamespace))
	require.NoError(n, n.secondClient.Rename(n.ctx, renamed, moved))
	require.NoError(n, n.Drop(n.ctx, n.table, true))
	current := must.Get(n.Load(n.ctx, moved, nil))
	require.Equal(n, original.Location, current.Location)
	must.Get(current.Storage.ReadFile(n.ctx, current.Location))
	must.Get(appendSnapshot(n.ctx, n.Catalog, moved, current))
	require.NoError(n, n.Drop(context.Background(), moved, true))
}

// renameServer is a REST catalog with the namespace db. Its first rename calls fail instead.
type renameServer struct {
	mu     sync.Mutex
	tables map[string]*metadata.Version
	fail   func(s *renameServer, w http.ResponseWriter)
}

func (s *renameServer) applyRename() {
	s.tables["u"] = s.tables["t"]
	delete(s.tables, "t")
}

func (s *renameServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isRename, version := r.URL.Path == "/v1/tables/rename", s.tables[path.Base(r.URL.Path)]
	switch fail := s.fail; {
	case isRename && fail != nil:
		s.fail = nil
		fail(s, w)
	case isRename && s.tables["u"] != nil:
		w.WriteHeader(http.StatusConflict)
	case isRename:
		s.applyRename()
	case version != nil:
		(&fakeREST{current: version}).serveTable(w, r)
	case len(r.URL.Path) > len("/v1/namespaces/db"):
		w.WriteHeader(http.StatusNotFound)
	default:
		fmt.Fprint(w, "{}")
	}
}

func TestRESTRenameRetry(t *testing.T) {
	original, other := newRESTVersion(t, "original"), newRESTVersion(t, "other")
	type tables = map[string]*metadata.Version
	for name, c := range map[string]struct {
		fail           func(*renameServer, http.ResponseWriter)
		expectedErr    error
		expectedTables tables
	}{
		"request lost": {func(*renameServer, http.ResponseWriter) { abortConnection() }, nil, tables{"u": original}},
		"reply lost":   {func(s *renameServer, _ http.ResponseWriter) { s.applyRename(); abortConnection() }, nil, tables{"u": original}},
		"reply lost, old name reused": {func(s *renameServer, _ http.ResponseWriter) {
			s.applyRename()
			s.tables["t"] = other
			abortConnection()
		}, nil, tables{"t": other, "u": original}},
		"rejected, then replaced": {func(s *renameServer, w http.ResponseWriter) {
			s.tables["t"] = other
			rejectWithRateLimit(w)
		}, errkind.Conflict, tables{"t": other}},
		"rejected, then new name taken": {func(s *renameServer, w http.ResponseWriter) {
			s.tables["u"] = other
			rejectWithRateLimit(w)
		}, errkind.Exists, tables{"t": original, "u": other}},
		"request lost, then dropped": {func(s *renameServer, _ http.ResponseWriter) {
			clear(s.tables)
			abortConnection()
		}, errkind.CommitStateUnknown, tables{}},
	} {
		t.Run(name, func(t *testing.T) {
			handler := &renameServer{tables: tables{"t": original}, fail: c.fail}
			server := httptest.NewServer(handler)
			t.Cleanup(server.Close)
			err := openCatalog(t, catalog.Config{URI: server.URL}).Rename(t.Context(), restTable, catalog.Name{"db", "u"})
			require.True(t, errors.Is(err, c.expectedErr), "got %v", err)
			handler.mu.Lock()
			defer handler.mu.Unlock()
			require.Equal(t, c.expectedTables, handler.tables)
		})
	}
}
