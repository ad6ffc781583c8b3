package manifest

import (
	"fmt"
	"os"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
)

// BenchmarkDecodeManifest is the manifest work of a listing with an empty cache. Each file has statistics for 10 columns.
func BenchmarkDecodeManifest(b *testing.B) {
	for _, fileCount := range []int{1, 10_000} {
		b.Run(fmt.Sprint(fileCount), func(b *testing.B) {
			f := newFixture(b, newSimpleMetadata(b, 2))
			files := newDataFiles(fileCount)
			for i, file := range files {
				file.Stats = nil
				for id := range 10 {
					bound := batch.EncodeBound(iceberg.PrimitiveTypes.Int64, batch.Int(int64(i*i*id)))
					file.Stats = file.Stats.Append(&datafile.ColumnStats{ID: id, Size: int64(i + id), ValueCount: file.RowCount, Lower: bound, Upper: bound})
				}
			}
			m := f.mustWriteManifest(1, newAddedEntries(files...)...)
			content, err := os.ReadFile(m.Path)
			require.NoError(b, err)
			for b.Loop() {
				_, err := f.buildIndex(b.Context(), &m, content, func(chunkID, []byte) {})
				require.NoError(b, err)
			}
		})
	}
}

// BenchmarkSmallCommit is the manifest work of one small insert, without its syncs.
func BenchmarkSmallCommit(b *testing.B) {
	f := newFixture(b, newSimpleMetadata(b, 2))
	disk := f.openCache()
	store := NewStore(disk)
	entries := newAddedEntries(newDataFile("/warehouse/db/t/data/c1=1/a.parquet", byC1, batch.Int(1)))
	var list []Manifest
	for range 50 {
		_, list = f.commitSnapshot(1, append(list, f.mustWriteManifest(1, entries...))...)
	}
	for b.Loop() {
		f.Reader = store.NewReader(f.reads, f.metadata)
		f.commitSnapshot(2, append(list, f.mustWriteManifest(2, entries...))...)
	}
}
