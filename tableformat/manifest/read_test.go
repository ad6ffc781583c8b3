package manifest

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
)

// newDataFiles spreads files over 7 by 3 partitions, with bounds that do not compress.
func newDataFiles(n int) []*datafile.File {
	random := rand.NewChaCha8([32]byte{})
	files := make([]*datafile.File, n)
	for i := range files {
		bound := make([]byte, 100)
		_, _ = random.Read(bound)
		files[i] = newDataFile(fmt.Sprintf("/t/data/%d/%d.parquet", i%7, i), byC1AndC2, batch.Int(int64(i%7)), batch.Bytes("abc"[:i%3]))
		files[i].RowCount = int64(i)
		files[i].Stats = packStats([]datafile.ColumnStats{{ID: 9, Lower: bound}})
	}
	return files
}

func TestEntriesAndPartitionScanOfLargeManifestAreEqual(t *testing.T) {
	f := newFixture(t, newSimpleMetadata(t, 3))
	files := newDataFiles(8000)
	snapshot, list := f.commitSnapshot(1, f.mustWriteManifest(1, newAddedEntries(files...)...))
	require.Greater(t, list[0].Length, int64(3*segmentBytes))
	f.restart(f.openCache())

	byPath := map[string]*datafile.File{}
	nextRow := int64(1000)
	for i, e := range f.mustReadEntries(list[0]) {
		expected := *files[i]
		expected.SnapshotID, expected.DataSequence, expected.FileSequence, expected.FirstRowID = 1, 1, 1, new(nextRow)
		require.Equal(t, &expected, e.File)
		nextRow += expected.RowCount
		byPath[expected.Path] = &expected
	}

	live, err := f.LoadLiveFiles(t.Context(), snapshot)
	require.NoError(t, err)
	groups, err := live.ListPartitions(t.Context(), nil)
	require.NoError(t, err)
	assert.Len(t, groups, 21)
	for _, g := range groups {
		require.NoError(t, live.ScanPartition(t.Context(), g, IndexFieldsOnly, func(ref FileRef, listed datafile.Task) error {
			task, err := live.GetTask(t.Context(), ref)
			require.Equal(t, byPath[listed.File.Path], task.File)
			delete(byPath, listed.File.Path)
			return err
		}))
	}
	assert.Empty(t, byPath)
	assert.Len(t, f.listPaths(snapshot, f.newEqualityTerm(2, batch.Bytes("a"))), 2667)
	assert.Len(t, f.listPaths(snapshot, f.newEqualityTerm(2, batch.Bytes("")), f.newEqualityTerm(1, batch.Int(0))), 381)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	f.restart(nil)
	_, err = f.ReadEntries(cancelled, list[0])
	assert.ErrorIs(t, err, context.Canceled)
}

func TestManifestIsReadLazilyAndCached(t *testing.T) {
	f := newFixture(t, newSimpleMetadata(t, 2))
	large, small := f.mustWriteManifest(1, newAddedEntries(newDataFiles(1000)...)...), f.mustWriteManifest(1, newAddedEntries(newDataFile("nine", byC1, batch.Int(9)))...)
	first, list := f.commitSnapshot(1, large, small)
	newest := f.mustWriteManifest(2, newAddedEntries(newDataFile("ten", byC1, batch.Int(10)))...)
	second, _ := f.commitSnapshot(2, append(list, newest)...)
	assert.Len(t, f.listPaths(first, f.newEqualityTerm(1, batch.Int(9))), 1)
	assert.Empty(t, f.reads.takePaths(), "what we wrote is known")

	disk := f.openCache()
	f.restart(disk)
	assert.Len(t, f.listPaths(first, f.newEqualityTerm(1, batch.Int(9))), 1)
	assert.Equal(t, []string{first.ManifestList, small.Path}, f.reads.takePaths())
	assert.Len(t, f.listPaths(first), 1001)
	assert.Equal(t, []string{large.Path}, f.reads.takePaths())
	assert.Len(t, f.listPaths(second), 1002)
	assert.Equal(t, []string{second.ManifestList, newest.Path}, f.reads.takePaths())

	require.NoError(t, disk.Close())
	f.restart(f.openCache())
	assert.Len(t, f.listPaths(second), 1002)
	assert.Empty(t, f.reads.takePaths())

	values, err := filepath.Glob(filepath.Join(f.dir, "cache", "*", "values", "*"))
	require.NoError(t, err)
	require.NotEmpty(t, values)
	for _, removed := range values {
		_ = os.Remove(removed) // a rebuild may have replaced it
		f.restart(f.store.disk)
		assert.Len(t, f.listPaths(second), 1002)
	}
}

func TestDamagedFileErrorIncludesPath(t *testing.T) {
	f := newFixture(t, newSimpleMetadata(t, 2))
	m := f.mustWriteManifest(1, newAddedEntries(newDataFiles(1000)...)...)
	snapshot, _ := f.commitSnapshot(1, m)
	snapshot.Summary = &table.Summary{Properties: iceberg.Properties{"added-data-files": "1000"}}
	random := rand.New(rand.NewPCG(3, 4))
	for _, path := range []string{m.Path, snapshot.ManifestList} {
		original, err := os.ReadFile(path)
		require.NoError(t, err)
		read := func(content []byte) error {
			require.NoError(t, os.WriteFile(path, content, 0o600))
			f.restart(nil)
			_, err := f.listTasks(snapshot)
			return err
		}
		marker := original[len(original)-16:]
		betweenBlocks := bytes.LastIndex(original[:len(original)-1], marker) + len(marker)
		for _, length := range []int{0, 3, 100, betweenBlocks, len(original) - 20, len(original) - 1} {
			assert.ErrorContains(t, read(original[:length]), path, "cut to %d bytes", length)
		}
		for range 40 {
			damaged := bytes.Clone(original)
			damaged[random.IntN(min(len(original), 5000))] ^= 1 << random.IntN(8)
			assert.NotPanics(t, func() { _ = read(damaged) })
		}
		require.NoError(t, read(original))
	}

	require.NoError(t, os.Remove(m.Path))
	f.restart(nil)
	_, err := f.listTasks(snapshot)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.NotErrorIs(t, err, errkind.NotFound)
}

// nonstandardEntrySchema has reordered fields, an unknown field, null last in a union, a named type that is used twice, and
// partition field ids that differ from the spec's.
const nonstandardEntrySchema = `{"type":"record","name":"entry","fields":[
	{"name":"File","field-id":2,"type":{"type":"record","name":"file","fields":[
		{"name":"Extra","type":{"type":"map","values":"double"}},
		{"name":"Partition","field-id":102,"type":{"type":"record","name":"partition","fields":[
			{"name":"A","field-id":7,"type":["long","null"]},{"name":"B","field-id":8,"type":"string"}]}},
		{"name":"Nulls","field-id":110,"type":{"type":"array","items":{"type":"record","name":"pair","namespace":"x","fields":[
			{"name":"Key","type":"int"},{"name":"Value","type":"long"}]}}},
		{"name":"Values","field-id":109,"type":{"type":"array","items":"x.pair"}},
		{"name":"Size","field-id":104,"type":"long"},{"name":"Rows","field-id":103,"type":"long"},
		{"name":"Format","field-id":101,"type":"string"},{"name":"Path","field-id":100,"type":"string"}]}},
	{"name":"Status","field-id":0,"type":"int"}]}`

type (
	nonstandardPair  struct{ Key, Value int32 }
	nonstandardEntry struct {
		Status int32
		File   struct {
			Extra     map[string]float64
			Partition struct {
				A int64
				B string
			}
			Nulls, Values []nonstandardPair
			Size, Rows    int64
			Format, Path  string
		}
	}
)

func TestReadNonstandardV1Manifest(t *testing.T) {
	zstd, err := ocf.ZstdCodec(nil, nil)
	require.NoError(t, err)
	var entry nonstandardEntry
	entry.Status, entry.File.Format, entry.File.Path, entry.File.Rows = 1, "orc", "a", 4
	entry.File.Extra = map[string]float64{"x": 1}
	entry.File.Partition.A, entry.File.Partition.B = 5, "five"
	entry.File.Nulls, entry.File.Values = []nonstandardPair{{2, 1}, {1, 0}}, []nonstandardPair{{1, 4}, {2, 4}}

	for _, codec := range []ocf.Codec{ocf.DeflateCodec(6), ocf.SnappyCodec(), zstd} {
		f := newFixture(t, newSimpleMetadata(t, 1))
		var file bytes.Buffer
		w, err := ocf.NewWriter(&file, avro.MustParse(nonstandardEntrySchema), ocf.WithCodec(codec),
			ocf.WithMetadata(map[string][]byte{"partition-spec-id": fmt.Append(nil, byC1AndC2)}))
		require.NoError(t, err)
		require.NoError(t, w.Encode(&entry))
		require.NoError(t, w.Close())
		path := f.newPath()
		require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))

		tasks, err := f.listTasks(&table.Snapshot{SnapshotID: 3, ManifestLocations: []string{path}})
		require.NoError(t, err)
		assert.Equal(t, []datafile.Task{{File: &datafile.File{
			Path: "a", Format: iceberg.OrcFile, SpecID: byC1AndC2, Partition: []batch.Value{batch.Int(5), batch.Bytes("five")},
			RowCount: 4, SnapshotID: 3, Stats: packStats([]datafile.ColumnStats{
				{ID: 2, Size: -1, ValueCount: 4, NullCount: 1, NaNCount: -1}, {ID: 1, Size: -1, ValueCount: 4, NullCount: 0, NaNCount: -1},
			}),
		}}}, tasks)
	}
}

func TestListPartitionsIsIndependentOfCachedSnapshot(t *testing.T) {
	f := newFixture(t, newSimpleMetadata(t, 2))
	random := rand.New(rand.NewPCG(5, 6))
	var list []Manifest
	var snapshots []*table.Snapshot
	for id := range int64(30) {
		if len(list) > 0 && random.IntN(3) == 0 {
			i := random.IntN(len(list))
			list = slices.Delete(slices.Clone(list), i, i+1)
		}
		file := func(n int) *datafile.File {
			return newDataFile(fmt.Sprint(id, "-", n), byC1, batch.Int(random.Int64N(9)))
		}
		var snapshot *table.Snapshot
		snapshot, list = f.commitSnapshot(id, append([]Manifest{f.mustWriteManifest(id, newAddedEntries(file(1), file(2))...)}, list...)...)
		snapshots = append(snapshots, snapshot)
	}
	lister := func(r *Reader, snapshot *table.Snapshot) func() []string {
		files, err := r.LoadLiveFiles(t.Context(), snapshot)
		require.NoError(t, err)
		groups, err := files.ListPartitions(t.Context(), nil)
		require.NoError(t, err)
		return func() (lines []string) {
			for _, g := range groups {
				require.NoError(t, files.ScanPartition(t.Context(), g, IndexFieldsOnly, func(_ FileRef, task datafile.Task) error {
					lines = append(lines, fmt.Sprint(g.Values, g.FileCount(), task.File.Path))
					return nil
				}))
			}
			return lines
		}
	}
	listers := map[*table.Snapshot]func() []string{}
	for _, i := range random.Perm(len(snapshots)) {
		listers[snapshots[i]] = lister(f.Reader, snapshots[i])
	}
	for snapshot, list := range listers {
		assert.Equal(t, lister(NewStore(nil).NewReader(f.reads, f.metadata), snapshot)(), list())
	}
}

func TestPartitionAboveGroupSliceBytesKeepsEveryFile(t *testing.T) {
	f := newFixture(t, newSimpleMetadata(t, 2))
	var files []*datafile.File
	var paths []string
	for i := range 3 * groupSliceBytes / 1000 {
		paths = append(paths, fmt.Sprintf("/%d/%01000d", i, i))
		files = append(files, newDataFile(paths[i], unpartitioned))
	}
	snapshot, _ := f.commitSnapshot(1, f.mustWriteManifest(1, newAddedEntries(files...)...))
	assert.Equal(t, paths, f.listPaths(snapshot))
}
