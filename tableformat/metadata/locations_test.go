package metadata

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
	"icefs/test/must"
)

func TestRelocatedTableResolvesToItsCopy(t *testing.T) {
	s := storage.NewRelocated(storage.WithDefaultRoot(storage.New(nil, nil), "file:/"), "hdfs://c/w/t", "/copy/t")
	for location, expected := range map[string]string{
		"hdfs://c/w/t/f": "/copy/t/f", "/w/t/f": "/copy/t/f", "/copy/t/f": "/copy/t/f", "hdfs://c/x": "hdfs://c/x", "file:/w/t/f": "file:/w/t/f",
	} {
		require.Equal(t, expected, storage.ResolveLocation(s, location))
	}
}

func TestUnqualifiedLocationsResolveToTheTablesFileSystem(t *testing.T) {
	const rejected = ""
	for _, c := range []struct{ warehouse, table, metadataDirectory, configuredFS, propertyFS, location, expected string }{
		{warehouse: "file:/w", table: "/w/t", configuredFS: "hdfs://main", location: "/x", expected: "/x"},
		{warehouse: "file:/w", table: "/w/t", metadataDirectory: "hdfs://c/m", location: "/x", expected: "/x"},
		{warehouse: "file:/w", table: "/w/t", metadataDirectory: "hdfs://c/w/t/metadata", location: "/x", expected: "hdfs://c/x"},
		{warehouse: "file:/w", table: "/w/t", configuredFS: "hdfs://main", location: "hdfs:///x", expected: "hdfs://main/x"},
		{warehouse: "file:/w", table: "hdfs://c/t", location: "/x", expected: "hdfs://c/x"},
		{warehouse: "hdfs://c/w", table: "/w/t", location: "/x", expected: "hdfs://c/x"},
		{warehouse: "hdfs://c/w", table: "file:/t", location: "/x", expected: "/x"},
		{warehouse: "hdfs://c/w", table: "hdfs:///w/t", location: "/x", expected: "hdfs://c/x"},
		{table: "hdfs://c/t", location: "hdfs:/x", expected: "hdfs://c/x"},
		{table: "hdfs://c/t", location: "file:/x", expected: "file:/x"},
		{table: "hdfs://c/t", configuredFS: "hdfs://main:9000/", location: "/x", expected: "hdfs://main:9000/x"},
		{table: "hdfs://c/t", configuredFS: "file:///", location: "/x", expected: "hdfs://c/x"},
		{table: "hdfs://c/t", propertyFS: "file:///", location: "/x", expected: "file:/x"},
		{table: "hdfs://c/t", propertyFS: "file:///", location: "hdfs:///x", expected: "hdfs://c/x"},
		{table: "s3://b/t", configuredFS: "hdfs://main", location: "/x", expected: "hdfs://main/x"},
		{table: "s3://b/t", location: "/x", expected: rejected},
		{table: "/t", location: "/x", expected: "/x"},
		{table: "/t", location: "x", expected: rejected},
		{table: "hdfs://c/t", location: "data/x", expected: rejected},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			directory := t.TempDir()
			t.Setenv("HADOOP_CONF_DIR", directory)
			conf := "<configuration><property><name>fs.defaultFS</name><value>" + c.configuredFS + "</value></property></configuration>"
			require.NoError(t, os.WriteFile(filepath.Join(directory, "core-site.xml"), []byte(conf), 0o600))
			// No remote store is registered in this package, so no request is sent.
			s := storage.WithDefaultRoot(storage.WithDefaultFS(storage.New(nil, nil), map[string]string{"fs.defaultFS": c.propertyFS}), c.warehouse)
			m := must.Get(New(c.table, TableDefinition{
				Schema:     iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32}),
				Properties: iceberg.Properties{"write.data.path": c.location},
			}))
			version := NewVersion(s, cmp.Or(c.metadataDirectory, c.table+"/metadata")+"/v1.metadata.json", m)
			if c.expected == rejected {
				_, err := version.Storage.Stat(t.Context(), c.location)
				require.ErrorIs(t, err, errkind.Unsupported)
				require.False(t, storage.IsRelative(c.location) && IsInTableLocations(version.Metadata, c.location+"/file"))
				return
			}
			require.Equal(t, c.expected, storage.ResolveLocation(version.Storage, c.location))
			require.True(t, IsInTableLocations(version.Metadata, c.location+"/file"))
			require.True(t, IsInTableLocations(version.Metadata, c.expected+"/file"))
			require.Equal(t, storage.Canonicalize(c.expected) == "/x", IsInTableLocations(version.Metadata, "file:/x/file"))
		})
	}
}
