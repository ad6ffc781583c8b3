package daemon

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/cmd/icefs/internal/mountpoint"
)

func TestDefaultDirectoriesNeedNoHOME(t *testing.T) {
	account, err := user.LookupId(fmt.Sprint(os.Getuid()))
	if err != nil {
		t.Skip("this user has no home directory")
	}
	t.Setenv("HOME", "")
	t.Setenv("XDG_STATE_HOME", "relative")
	base, err := mountpoint.ResolvePath(filepath.Join(account.HomeDir, ".local/state/icefs"))
	require.NoError(t, err)
	first, err := stateHome.resolveDirectory("", "/a/mnt")
	require.NoError(t, err)
	second, err := stateHome.resolveDirectory("", "/b/mnt")
	require.NoError(t, err)
	require.Equal(t, base, filepath.Dir(first))
	require.NotEqual(t, first, second)
}

func getStateDirName(t *testing.T, catalog, warehouse string) string {
	dir, err := (&Options{Catalog: catalog, Warehouse: warehouse}).getWarehouseStateDir()
	require.NoError(t, err)
	return dir
}

func TestStateDirNameIgnoresCredentials(t *testing.T) {
	require.Equal(t, "warehouse-2e75886bf499c18f", getStateDirName(t, "hadoop", "s3://bucket/w"))
	require.Equal(t, getStateDirName(t, "postgres://ann:old@db/c", "s3://bucket/w"), getStateDirName(t, "postgres://ann:new@db/c", "s3a://bucket/w/"))
	require.Equal(t, getStateDirName(t, "postgres://db/c?password=old", "/w"), getStateDirName(t, "postgres://db/c?password=new", "/w"))
	require.NotEqual(t, getStateDirName(t, "postgres://db/c", "s3://bucket/w"), getStateDirName(t, "postgres://db/d", "s3://bucket/w"))
}

// Release 0.1.0 created directories with these names. They must never change.
func TestDirectoryNamesMatchRelease010(t *testing.T) {
	require.Equal(t, "mnt-611dc2a2315e055b", formatMountDirName("/srv/mnt"))
	for _, test := range []struct{ catalog, warehouse, expected string }{
		{"hadoop", "/srv/warehouse", "warehouse-e62d328314db51f1"},
		{"hadoop", "file:///srv/warehouse/", "warehouse-e62d328314db51f1"},
		{"sqlite:/srv/catalog.db", "/srv/warehouse", "warehouse-444d8ae44aa1cc57"},
		{"http://127.0.0.1:8181", "sales", "warehouse-1cecf1af9b80eb72"},
		{"http://127.0.0.1:8181", "s3://bucket/w", "warehouse-b3621e2a4525297b"},
		{"http://127.0.0.1:8181", "S3A://bucket//w/", "warehouse-b3621e2a4525297b"},
		{"http://127.0.0.1:8181", "s3n://bucket", "warehouse-ae2e0a60313676b1"},
		{"http://127.0.0.1:8181", "s3://key:se/cret@bucket/w", "warehouse-6270e393fdf6b765"},
		{"http://127.0.0.1:8181", "s3://bucket/w?X-Amz-Signature=old", "warehouse-a7e6a5addbafe574"},
		{"http://127.0.0.1:8181", "hdfs://127.0.0.1:8020/user/ann@REALM/w", "warehouse-2e9a512b011aef38"},
		{"http://127.0.0.1:8181", "hdfs://127.0.0.1:9000/w", "warehouse-9867170f0bdf5ee2"},
		{"http://127.0.0.1:8181", "hdfs:/w", "warehouse-f3d2800d48851256"},
		{"http://127.0.0.1:8181", "file://host/w", "warehouse-b625fcb2160d62d0"},
		{"postgres://ann@127.0.0.1/postgres", "/srv/warehouse", "warehouse-b6555d59c4b29168"},
		{"postgres://ann:old@127.0.0.1/postgres", "/srv/warehouse", "warehouse-1bf92f02be9d8974"},
		{"postgresql://127.0.0.1:5432/postgres?user=ann&password=old&sslmode=disable", "/srv/warehouse", "warehouse-abce5adf6148e359"},
		{"postgres://ann:old@127.0.0.1/postgres?sslpassword=old", "/srv/warehouse", "warehouse-3c6f831d483c1a6c"},
	} {
		require.Equal(t, test.expected, getStateDirName(t, test.catalog, test.warehouse), test)
	}
}
