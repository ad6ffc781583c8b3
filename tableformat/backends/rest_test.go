package backends

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// fakeREST serves the table db.t. Unlike Iceberg's REST fixture, it has credential checks, paging and fault injection.
type fakeREST struct {
	*httptest.Server
	sync.Mutex
	current *metadata.Version
	// authorize returns an error message to reject a request, or "".
	authorize        func(r *http.Request) string
	issueCredentials func() map[string]string
	// commitHook, if set, handles the next commit in place of apply.
	commitHook func(w http.ResponseWriter, apply func())
	tokenCount int
}

var restTable = catalog.Name{"db", "t"}

func newFakeREST(t *testing.T) *fakeREST {
	m, err := metadata.New("s3://bucket/t", testDefinition)
	require.NoError(t, err)
	f := &fakeREST{current: &metadata.Version{Location: "0", Metadata: m}, authorize: func(*http.Request) string { return "" }}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v1/config", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"overrides": {"prefix": %q}}`, r.FormValue("warehouse"))
	})
	routes.HandleFunc("GET /v1/lake/namespaces", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{
			"":    `{"namespaces": [["db"]], "next-page-token": "a+b"}`,
			"a+b": `{"namespaces": [["another"], [".."], ["a/b"]]}`,
		}[r.FormValue("pageToken")])
	})
	routes.HandleFunc("GET /v1/lake/namespaces/db/tables/t", f.serveTable)
	routes.HandleFunc("POST /v1/lake/namespaces/db/tables/t", f.serveCommit)
	f.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.Lock()
		defer f.Unlock()
		if r.URL.Path == "/v1/oauth/tokens" {
			f.serveToken(w, r)
		} else if rejection := f.authorize(r); rejection != "" {
			http.Error(w, rejection, http.StatusUnauthorized)
		} else {
			routes.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(f.Close)
	return f
}

func (f *fakeREST) getConfig(props map[string]string) catalog.Config {
	return catalog.Config{URI: f.URL, Warehouse: "lake", Properties: props}
}

func (f *fakeREST) withLock(change func()) {
	f.Lock()
	defer f.Unlock()
	change()
}

func (f *fakeREST) serveToken(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("grant_type") != "client_credentials" || r.FormValue("client_id") != "me" || r.FormValue("client_secret") != "open:sesame" {
		http.Error(w, "unknown secret "+r.FormValue("client_secret"), http.StatusBadRequest)
		return
	}
	f.tokenCount++
	fmt.Fprintf(w, `{"access_token": "token-%d", "expires_in": 3600}`, f.tokenCount)
}

func (f *fakeREST) serveTable(w http.ResponseWriter, r *http.Request) {
	metadataJSON, _ := json.Marshal(f.current.Metadata)
	credentials := []byte("{}")
	if f.issueCredentials != nil && r.Header.Get("X-Iceberg-Access-Delegation") == "vended-credentials" {
		credentials, _ = json.Marshal(f.issueCredentials())
	}
	fmt.Fprintf(w, `{"metadata-location": %q, "metadata": %s, "storage-credentials": [{"prefix": "s3://bucket/t", "config": %s},
		{"prefix": "s3://", "config": {"s3.access-key-id": "broader"}}]}`, f.current.Location, metadataJSON, credentials)
}

func (f *fakeREST) serveCommit(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Requirements table.Requirements
		Updates      table.Updates
	}
	err := json.NewDecoder(r.Body).Decode(&request)
	apply := func() {
		var m table.Metadata
		if m, err = metadata.ApplyUpdates(f.current, request.Requirements, request.Updates); err == nil {
			f.current = &metadata.Version{Location: f.current.Location + "+", Metadata: m}
		}
	}
	if hook := f.commitHook; hook != nil {
		f.commitHook = nil
		hook(w, apply)
		return
	}
	if err == nil {
		apply()
	}
	switch {
	case errors.Is(err, errkind.Conflict):
		w.WriteHeader(http.StatusConflict)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		f.serveTable(w, r)
	}
}

func loadRESTTable(t *testing.T, c catalog.Catalog) *metadata.Version {
	t.Helper()
	version, err := c.Load(t.Context(), restTable, nil)
	require.NoError(t, err)
	return version
}

func TestRESTListingFollowsPagesAndOmitsInvalidNames(t *testing.T) {
	names, err := openCatalog(t, newFakeREST(t).getConfig(nil)).ListNamespaces(t.Context(), nil)
	require.NoError(t, err)
	expectEqual(t, names, []string{"another", "db"})
}

func TestOAuthTokenIsReusedUntilItIsRejected(t *testing.T) {
	f, valid := newFakeREST(t), "token-1"
	f.authorize = func(r *http.Request) string {
		if got := r.Header.Get("Authorization"); got != "Bearer "+valid {
			return "unknown token " + got
		}
		return ""
	}
	c := openCatalog(t, f.getConfig(map[string]string{"credential": "me:open:sesame"}))
	loadRESTTable(t, c)
	f.withLock(func() { valid = "token-2" })
	loadRESTTable(t, c)
	loadRESTTable(t, openCatalog(t, f.getConfig(map[string]string{"token": "token-2"})))

	for _, props := range []map[string]string{{"credential": "me:hunter2"}, {"token": "hunter2"}, {"header.Authorization": "Bearer hunter2"}} {
		_, err := catalog.Open(t.Context(), f.getConfig(props))
		if expectError(t, err, errkind.AccessDenied); strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "unknown") {
			t.Errorf("the error is %v", err)
		}
	}
}

func TestRESTRequestsAreSignedForTheNamedService(t *testing.T) {
	f := newFakeREST(t)
	f.authorize = func(r *http.Request) string {
		signature := r.Header.Get("Authorization")
		if !strings.HasPrefix(signature, "AWS4-HMAC-SHA256 Credential=key/") || !strings.Contains(signature, "/eu-west-1/glue/aws4_request") ||
			!strings.Contains(signature, "x-amz-content-sha256") || r.Header.Get("X-Amz-Security-Token") != "session" {
			return "not signed"
		}
		return ""
	}
	loadRESTTable(t, openCatalog(t, f.getConfig(map[string]string{
		"rest.sigv4-enabled": "true", "rest.signing-name": "glue", "rest.signing-region": "eu-west-1",
		"rest.access-key-id": "key", "rest.secret-access-key": "secret", "rest.session-token": "session",
	})))
}

func TestVendedCredentialsAreUsedAndRenewed(t *testing.T) {
	f, s3, issued := newFakeREST(t), newFakeS3(t), 0
	f.issueCredentials = func() map[string]string {
		issued++
		lifetime := time.Hour
		if issued == 1 {
			lifetime = 0
		}
		return map[string]string{
			"s3.endpoint": s3.server.URL, "s3.access-key-id": fmt.Sprint("key", issued), "s3.secret-access-key": "secret",
			"s3.session-token-expires-at-ms": fmt.Sprint(time.Now().Add(lifetime).UnixMilli()),
		}
	}
	s3.setIntercept(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if !strings.Contains(r.Header.Get("Authorization"), "Credential=key2/") || r.Header.Get("X-Amz-Security-Token") != "" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		serve(w, r)
	})
	version := loadRESTTable(t, openCatalog(t, f.getConfig(map[string]string{"s3.endpoint": s3.server.URL, "s3.session-token": "the user's"})))
	time.Sleep(1100 * time.Millisecond) // No credential is renewed within its first second.
	for range 2 {
		require.NoError(t, version.Storage.Replace(t.Context(), "s3://bucket/t/file", nil))
	}
}

func TestRESTCommitWithoutResponseIsResolved(t *testing.T) {
	for name, c := range map[string]struct {
		isApplied bool
		fail      func(http.ResponseWriter)
	}{
		"applied, then the connection dropped": {true, func(http.ResponseWriter) { abortConnection() }},
		"applied, then a gateway timed out":    {true, func(w http.ResponseWriter) { w.WriteHeader(http.StatusGatewayTimeout) }},
		"applied, then the reply was garbled":  {true, func(w http.ResponseWriter) { fmt.Fprint(w, "<html>") }},
		"not applied":                          {false, func(http.ResponseWriter) { abortConnection() }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeREST(t)
			f.commitHook = func(w http.ResponseWriter, apply func()) {
				if c.isApplied {
					apply()
				}
				c.fail(w)
			}
			cat := openCatalog(t, f.getConfig(nil))
			next, err := appendSnapshot(t.Context(), cat, restTable, loadRESTTable(t, cat))
			if require.NoError(t, err); len(next.Metadata.Snapshots()) != 1 || loadRESTTable(t, cat).Location != next.Location {
				t.Errorf("%d snapshots", len(next.Metadata.Snapshots()))
			}
		})
	}
}

func TestRESTCommitThatMayStillApplyIsUnknown(t *testing.T) {
	f := newFakeREST(t)
	f.commitHook = func(http.ResponseWriter, func()) { abortConnection() }
	c := openCatalog(t, f.getConfig(map[string]string{retry.MaxRetryDurationProperty: "1ns"}))
	_, err := appendSnapshot(t.Context(), c, restTable, loadRESTTable(t, c))
	expectError(t, err, errkind.CommitStateUnknown)
}

func TestRESTExpiryConflictsWithConcurrentTag(t *testing.T) {
	c := openCatalog(t, newFakeREST(t).getConfig(nil))
	first, err := appendSnapshot(t.Context(), c, restTable, loadRESTTable(t, c))
	require.NoError(t, err)
	second, err := appendSnapshot(t.Context(), c, restTable, first)
	require.NoError(t, err)
	old := first.Metadata.CurrentSnapshot().SnapshotID
	_, err = c.Commit(t.Context(), restTable, second, nil, []table.Update{table.NewSetSnapshotRefUpdate("kept", old, table.TagRef, 0, 0, 0)})
	require.NoError(t, err)
	_, err = c.Commit(t.Context(), restTable, second, nil, []table.Update{table.NewRemoveSnapshotsUpdate([]int64{old}, false)})
	expectError(t, err, errkind.Conflict)
}

func TestRESTSequenceNumberCollisionIsAConflict(t *testing.T) {
	c := openCatalog(t, newFakeREST(t).getConfig(nil))
	base := loadRESTTable(t, c)
	staged := &table.Snapshot{SnapshotID: 1, SequenceNumber: 1, TimestampMs: time.Now().UnixMilli(), ManifestList: "s3://bucket/t/list"}
	_, err := c.Commit(t.Context(), restTable, base, nil, []table.Update{
		table.NewAddSnapshotUpdate(staged), table.NewSetSnapshotRefUpdate("audit", 1, table.BranchRef, 0, 0, 0),
	})
	require.NoError(t, err)
	_, err = appendSnapshot(t.Context(), c, restTable, base)
	expectError(t, err, errkind.Conflict)
}

func TestRESTNamespaceContainingSeparatorIsRejected(t *testing.T) {
	f := newFakeREST(t)
	c := openCatalog(t, f.getConfig(map[string]string{"namespace-separator": "%2E"}))
	f.withLock(func() { f.authorize = func(*http.Request) string { return "the server was asked" } })
	exists, err := c.HasNamespace(t.Context(), catalog.Name{"a.b"})
	if require.NoError(t, err); exists {
		t.Error("it exists")
	}
	expectError(t, c.CreateNamespace(t.Context(), catalog.Name{"a.b"}), errkind.Invalid)
}
