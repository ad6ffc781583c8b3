package manifest

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
)

// fixture is a table's metadata and a directory for its manifests.
type fixture struct {
	*Reader
	t         testing.TB
	dir       string
	reads     *recordingStorage
	fileCount int
}

type recordingStorage struct {
	storage.Storage
	mu    sync.Mutex
	paths []string
}

func (s *recordingStorage) ReadFile(ctx context.Context, location string) ([]byte, error) {
	s.mu.Lock()
	s.paths = append(s.paths, location)
	s.mu.Unlock()
	return s.Storage.ReadFile(ctx, location)
}

// takePaths returns what was read since the last call.
func (s *recordingStorage) takePaths() (paths []string) {
	paths, s.paths = s.paths, nil
	return paths
}

func formatColumn(id int, columnType string) string {
	return fmt.Sprintf(`{"id":%d,"name":"c%d","required":false,"type":%q}`, id, id, columnType)
}

func formatSpecField(id, source int, name, transform string) string {
	return fmt.Sprintf(`{"field-id":%d,"source-id":%d,"name":%q,"transform":%q}`, id, source, name, transform)
}

// parseMetadata numbers schemas and specs from 0. The last of each is current.
func parseMetadata(t testing.TB, version int, schemas, specs [][]string) table.Metadata {
	numbered := func(prefix string, lists [][]string) string {
		var all []string
		for id, fields := range lists {
			all = append(all, fmt.Sprintf(`{%s:%d,"fields":[%s]}`, prefix, id, strings.Join(fields, ",")))
		}
		return strings.Join(all, ",")
	}
	byVersion := []string{1: "", 2: `"last-sequence-number":0,`, 3: `"last-sequence-number":0,"next-row-id":1000,`}
	m, err := table.ParseMetadataString(fmt.Sprintf(`{"format-version":%d,%s
		"table-uuid":"9c12d441-03fe-4693-9a96-a0705ddf69c1","location":"/t","last-updated-ms":1,
		"last-column-id":99,"last-partition-id":1099,"default-sort-order-id":0,"sort-orders":[{"order-id":0,"fields":[]}],
		"current-schema-id":%d,"schemas":[%s],"default-spec-id":%d,"partition-specs":[%s]}`,
		version, byVersion[version], len(schemas)-1, numbered(`"type":"struct","schema-id"`, schemas), len(specs)-1, numbered(`"spec-id"`, specs)))
	require.NoError(t, err)
	return m
}

// The specs of newSimpleMetadata.
const (
	unpartitioned = iota
	byC1
	byC1AndC2
	allVoid
)

func newSimpleMetadata(t testing.TB, version int) table.Metadata {
	c1, c2 := formatSpecField(1000, 1, "c1", "identity"), formatSpecField(1001, 2, "c2", "identity")
	return parseMetadata(t, version,
		[][]string{{formatColumn(1, "int"), formatColumn(2, "string"), formatColumn(3, "long")}},
		[][]string{{}, {c1}, {c1, c2}, {formatSpecField(1000, 1, "c1", "void")}})
}

func newFixture(t testing.TB, m table.Metadata) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), reads: &recordingStorage{Storage: storage.New(nil, nil)}}
	f.Reader = NewStore(nil).NewReader(f.reads, m)
	return f
}

// restart discards the in-memory caches.
func (f *fixture) restart(disk *cache.Store) {
	f.Reader = NewStore(disk).NewReader(f.reads, f.metadata)
}

func (f *fixture) openCache() *cache.Store {
	disk, err := cache.Open(filepath.Join(f.dir, "cache"), 1)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { disk.Close() })
	return disk
}

func (f *fixture) newPath() string {
	f.fileCount++
	return fmt.Sprintf("%s/%d.avro", f.dir, f.fileCount)
}

func newDataFile(path string, spec int, values ...batch.Value) *datafile.File {
	return &datafile.File{Path: path, Format: iceberg.ParquetFile, SpecID: spec, Partition: values, RowCount: 10, Size: 100}
}

func newAddedEntries(files ...*datafile.File) (entries []Entry) {
	for _, file := range files {
		entries = append(entries, Entry{iceberg.EntryStatusADDED, file})
	}
	return entries
}

func (f *fixture) mustWriteManifest(snapshotID int64, entries ...Entry) Manifest {
	content := iceberg.ManifestContentData
	if entries[0].File.Content != iceberg.EntryContentData {
		content = iceberg.ManifestContentDeletes
	}
	m, err := f.WriteManifest(f.t.Context(), f.newPath(), snapshotID, entries[0].File.SpecID, content, entries)
	require.NoError(f.t, err)
	return m
}

// commitSnapshot writes the list of a snapshot whose id is also its sequence number.
func (f *fixture) commitSnapshot(id int64, manifests ...Manifest) (*table.Snapshot, []Manifest) {
	snapshot := &table.Snapshot{SnapshotID: id, ManifestList: f.newPath()}
	if f.metadata.Version() > 1 {
		snapshot.SequenceNumber = id
	}
	list, err := f.WriteList(f.t.Context(), snapshot, manifests)
	require.NoError(f.t, err)
	return snapshot, list
}

func (f *fixture) mustReadEntries(m Manifest) []Entry {
	entries, err := f.ReadEntries(f.t.Context(), m)
	require.NoError(f.t, err)
	return entries
}

func (f *fixture) listTasks(snapshot *table.Snapshot, filter ...partition.Term) (tasks []datafile.Task, err error) {
	files, err := f.LoadLiveFiles(f.t.Context(), snapshot)
	if err != nil {
		return nil, err
	}
	err = files.ForEachTask(f.t.Context(), filter, func(task datafile.Task) error {
		tasks = append(tasks, task)
		return nil
	})
	return tasks, err
}

func (f *fixture) listPaths(snapshot *table.Snapshot, filter ...partition.Term) (paths []string) {
	tasks, err := f.listTasks(snapshot, filter...)
	require.NoError(f.t, err)
	for _, task := range tasks {
		paths = append(paths, task.File.Path)
	}
	return paths
}

func (f *fixture) newEqualityTerm(columnID int, v batch.Value) partition.Term {
	key := partition.Field{SourceID: columnID, Source: f.findColumnType(columnID), Transform: iceberg.IdentityTransform{}}
	return partition.Term{Field: key, Value: v}
}

func packStats(columns []datafile.ColumnStats) (stats datafile.Stats) {
	for _, c := range columns {
		stats = stats.Append(&c)
	}
	return stats
}
