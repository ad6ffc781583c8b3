package daemon

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestResolveWarehouseMakesOnlyLocalPathsAbsolute(t *testing.T) {
	t.Chdir("/")
	for warehouse, expected := range map[string]string{"a/w": "/a/w", "file:a/w": "file:/a/w", "s3://b/w": "s3://b/w", "sales": "sales"} {
		options := Options{Catalog: "https://catalog", Warehouse: warehouse}
		require.NoError(t, options.ResolveWarehouse())
		require.Equal(t, expected, options.Warehouse)
	}
}

func TestOverlappingDirectoriesAreRejected(t *testing.T) {
	for warehouse, message := range map[string]string{"/a": "must not contain", "/a/mnt/w": "must not contain", "/a/mnt2": "hide its own"} {
		options := Options{Warehouse: warehouse, MountPoint: "/a/mnt", CacheDir: "/cache", StateDir: "/a/mnt/state"}
		require.ErrorContains(t, options.checkNoOverlap(), message)
	}
	require.NoError(t, (&Options{Warehouse: "/a/w", MountPoint: "/a/mnt", CacheDir: "/cache", StateDir: "/a"}).checkNoOverlap())
}
