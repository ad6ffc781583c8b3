package backends

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat/catalog"
	"icefs/tableformat/storage"
)

// The two conformance suites run on what needs no server, or on what these flags
// name. test/interop points them at real servers.
var (
	warehouseFlag  = flag.String("warehouse", "", "run the suites in this warehouse only")
	catalogFlag    = flag.String("catalog", "hadoop", "the catalog of -warehouse")
	propertiesFlag = flag.String("properties", "{}", "the properties of -warehouse, as a JSON object")
)

func TestMain(m *testing.M) {
	if err := os.Setenv("AWS_EC2_METADATA_DISABLED", "true"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func newUniqueName() string { return "n" + strings.ToLower(rand.Text()[:10]) }

func newCache(t testing.TB) *cache.Store {
	c, err := cache.Open(t.TempDir(), 1<<30)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// getFlagTarget returns the set-up that the flags name, if they name one.
func getFlagTarget(t testing.TB) (config catalog.Config, ok bool) {
	config = catalog.Config{URI: *catalogFlag, Warehouse: *warehouseFlag}
	require.NoError(t, json.Unmarshal([]byte(*propertiesFlag), &config.Properties))
	return config, config.Warehouse != ""
}

func listStorageTargets(t *testing.T) map[string]catalog.Config {
	if config, ok := getFlagTarget(t); ok {
		return map[string]catalog.Config{"server": config}
	}
	return map[string]catalog.Config{
		"path":     {Warehouse: storage.Join(t.TempDir(), "a b%3A")},
		"file URI": {Warehouse: "file://" + t.TempDir()},
		"fake S3":  newFakeS3(t).getConfig(),
	}
}

func listCatalogTargets(t *testing.T) map[string]catalog.Config {
	if config, ok := getFlagTarget(t); ok {
		return map[string]catalog.Config{"server": config}
	}
	return map[string]catalog.Config{
		"hadoop":            {Warehouse: t.TempDir()},
		"hadoop on fake S3": newFakeS3(t).getConfig(),
		"sqlite":            {URI: "sqlite:" + t.TempDir() + "/a b?.db", Warehouse: t.TempDir()},
	}
}
