package backends

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/storage"
)

// startDisconnectingServer accepts connections and drops them.
func startDisconnectingServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestOpenErrorsNameTheCauseAndNoSecret(t *testing.T) {
	const secret = "hunter2"
	t.Setenv("HADOOP_CONF_DIR", t.TempDir())
	address, dir := startDisconnectingServer(t), t.TempDir()
	for _, c := range []struct{ uri, warehouse, expected string }{
		{"glue", dir, `"glue" is not a kind of catalog`},
		{"hadoop", "gs://bucket/w", "not a supported store"},
		{"hadoop", "file://tmp/w", "three slashes"},
		{"hadoop", "s3://key:" + secret + "@bucket/w", "must hold no credentials"},
		{"hadoop", "s3://bucket/w", "cannot reach the store"},
		{"hadoop", "hdfs://" + address + "/w", address},
		{"thrift://" + address, dir, "does not answer as a metastore"},
		{"thrift://user:" + secret + "@" + address, dir, "thrift://HOST:PORT"},
		{"http://" + address, dir, "REST catalog at http://" + address},
		{"http://user:" + secret + "@" + address, dir, "credentials go in the property"},
		{"postgres://user:" + secret + "@" + address + "/db", dir, "PostgreSQL at " + address},
		{"postgres://user:%zz" + secret + "@" + address + "/db", dir, "percent-encoded"},
		{"sqlite:" + dir + "/no/such.db", dir, "/no/such.db"},
	} {
		_, err := catalog.Open(t.Context(), catalog.Config{URI: c.uri, Warehouse: c.warehouse, Properties: map[string]string{
			// A retry would make this test time out.
			retry.MaxRetryDurationProperty: "1h",
			"s3.endpoint":                  "http://" + address, "s3.access-key-id": "id", "s3.secret-access-key": secret, "token": secret,
		}})
		if message := fmt.Sprint(err); !strings.Contains(message, c.expected) || strings.Contains(message, secret) {
			t.Errorf("%s on %s: %s", c.uri, c.warehouse, message)
		}
	}
}

func TestReadOnlyOpenCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	for _, uri := range []string{"hadoop", "sqlite:" + dir + "/catalog.db"} {
		if _, err := catalog.Open(t.Context(), catalog.Config{URI: uri, Warehouse: dir + "/w", ReadOnly: true}); err == nil {
			t.Errorf("%s opened", uri)
		}
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestSQLCatalogNameIsInferredOnlyIfUnique(t *testing.T) {
	unnamed := catalog.Config{URI: "sqlite://" + t.TempDir() + "/catalog.db", Warehouse: t.TempDir()}
	add := func(name string) {
		named := unnamed
		named.Properties = map[string]string{"catalog-name": name}
		require.NoError(t, openCatalog(t, named).CreateNamespace(t.Context(), catalog.Name{"in_" + name}))
	}
	add("prod")
	names, err := openCatalog(t, unnamed).ListNamespaces(t.Context(), nil)
	require.NoError(t, err)
	expectEqual(t, names, []string{"in_prod"})
	add("test")
	_, err = catalog.Open(t.Context(), unnamed)
	expectError(t, err, errkind.Invalid)
}

func TestAPasswordInALocationIsNotShown(t *testing.T) {
	for _, location := range []string{"s3a://key:hunter2@bucket/file", "ftp://me:hunter2@host/file"} {
		if _, err := storage.New(nil, nil).ReadFile(t.Context(), location); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error is %v", err)
		}
	}
}
