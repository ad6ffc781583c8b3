package layout

import (
	"bytes"
	"context"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat"
	"icefs/tableformat/batch"
	"icefs/tableformat/catalog"
	"icefs/tableformat/catalog/hadoop"
	"icefs/tableformat/evolve"
	"icefs/tableformat/input"
	"icefs/tableformat/metadata"
	"icefs/tableformat/scan"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
)

var (
	types    = iceberg.PrimitiveTypes
	identity = iceberg.IdentityTransform{}
	years    = iceberg.YearTransform{}
	months   = iceberg.MonthTransform{}
	days     = iceberg.DayTransform{}
)

func newBucketTransform(n int) iceberg.Transform   { return iceberg.BucketTransform{NumBuckets: n} }
func newTruncateTransform(w int) iceberg.Transform { return iceberg.TruncateTransform{Width: w} }

func newTerm(transform iceberg.Transform, column string) evolve.Term {
	return evolve.Term{Transform: transform, Column: evolve.Path{column}}
}

func newAddField(transform iceberg.Transform, column string) evolve.AddField {
	return evolve.AddField{Term: newTerm(transform, column)}
}

func newDropField(transform iceberg.Transform, column string) evolve.DropField {
	return evolve.DropField{Term: newTerm(transform, column)}
}

// recordingStorage records the data files that are opened, and skips syncs.
type recordingStorage struct {
	storage.Storage
	mu     sync.Mutex
	opened []string
}

func (s *recordingStorage) Open(ctx context.Context, location string, size int64) (storage.File, error) {
	s.mu.Lock()
	s.opened = append(s.opened, path.Base(path.Dir(location)))
	s.mu.Unlock()
	return s.Storage.Open(ctx, location, size)
}

func (s *recordingStorage) Sync(context.Context, []string) error { return nil }

// takeOpenedDirs returns the storage directories of the files opened since the last call.
func (s *recordingStorage) takeOpenedDirs() []string {
	opened := s.opened
	s.opened = nil
	slices.Sort(opened)
	return opened
}

// fixture is the table (id int, name string, loc string, ts timestamp).
type fixture struct {
	t       *testing.T
	storage *recordingStorage
	table   *tableformat.Table
}

func newFixture(t *testing.T, version int, fields ...evolve.AddField) *fixture {
	return newFixtureWithCache(t, 1<<30, version, fields...)
}

func newFixtureWithCache(t *testing.T, cacheSize int64, version int, fields ...evolve.AddField) *fixture {
	disk, err := cache.Open(t.TempDir(), cacheSize)
	require.NoError(t, err)
	t.Cleanup(func() { disk.Close() })
	f, root := &fixture{t: t, storage: &recordingStorage{Storage: storage.New(nil, disk)}}, t.TempDir()
	require.NoError(t, os.Mkdir(root+"/db", 0o700))
	properties := iceberg.Properties{"format-version": strconv.Itoa(version)}
	schema, spec, err := evolve.Define([]iceberg.NestedField{
		{Name: "id", Type: types.Int32}, {Name: "name", Type: types.String}, {Name: "loc", Type: types.String}, {Name: "ts", Type: types.TimestampTz},
	}, fields, properties)
	require.NoError(t, err)
	warehouse := tableformat.NewWarehouse(hadoop.New(f.storage, root), disk, tableformat.WarehouseOptions{SpillDir: t.TempDir()})
	f.table, err = warehouse.CreateTable(t.Context(), catalog.Name{"db", "t"}, metadata.TableDefinition{Schema: schema, Spec: spec, Properties: properties})
	require.NoError(t, err)
	return f
}

func (f *fixture) tryAlterTable(edits ...evolve.Edit) error {
	return f.table.AlterMetadata(f.t.Context(), func(state *tableformat.State) ([]table.Requirement, []table.Update, error) {
		return evolve.Plan(state.Metadata, edits)
	})
}

// alterTable commits each edit by itself.
func (f *fixture) alterTable(edits ...evolve.Edit) {
	f.t.Helper()
	for _, edit := range edits {
		require.NoError(f.t, f.tryAlterTable(edit))
	}
}

// insertRows commits CSV rows that have all of the table's columns in order.
func (f *fixture) insertRows(rows ...string) {
	f.t.Helper()
	_, err := f.table.Commit(f.t.Context(), tableformat.Write{Inputs: f.stageRows(rows...)})
	require.NoError(f.t, err)
}

func (f *fixture) stageRows(rows ...string) []*tableformat.StagedFiles {
	f.t.Helper()
	var header []string
	for _, column := range f.table.State().Metadata.CurrentSchema().Fields() {
		header = append(header, column.Name)
	}
	format, _ := input.GetFormat("rows.csv")
	load, err := f.table.NewLoad(f.t.Context(), tableformat.LoadOptions{Format: format})
	require.NoError(f.t, err)
	_, err = io.WriteString(load, strings.Join(header, ",")+"\n"+strings.Join(rows, "\n")+"\n")
	require.NoError(f.t, err)
	staged, err := load.Finish()
	require.NoError(f.t, err)
	return []*tableformat.StagedFiles{staged}
}

func (f *fixture) tryOpenTree(name string) (*Tree, error) {
	_, view, err := SplitName(name)
	if err != nil {
		return nil, err
	}
	return Open(f.t.Context(), f.table.State(), view)
}

func (f *fixture) openTree(name string) *Tree {
	f.t.Helper()
	tree, err := f.tryOpenTree(name)
	require.NoError(f.t, err)
	return tree
}

func splitPath(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func (f *fixture) parseDir(tree *Tree, path string) *Dir {
	f.t.Helper()
	dir, err := tree.ParseDir(splitPath(path))
	require.NoError(f.t, err)
	return dir
}

func (f *fixture) hasDir(tree *Tree, path string) bool {
	f.t.Helper()
	exists, err := f.parseDir(tree, path).Exists(f.t.Context())
	require.NoError(f.t, err)
	return exists
}

func (f *fixture) listNames(tree *Tree, path string) (names []string) {
	f.t.Helper()
	entries, err := f.parseDir(tree, path).List(f.t.Context())
	require.NoError(f.t, err)
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

// walkFiles visits each file at or below path, as find would.
func (f *fixture) walkFiles(tree *Tree, dirPath string, visit func(dir *Dir, name string, file File)) {
	f.t.Helper()
	dir := f.parseDir(tree, dirPath)
	entries, err := dir.List(f.t.Context())
	require.NoError(f.t, err)
	for _, e := range entries {
		require.Equal(f.t, entries[0].IsDir, e.IsDir, "files and directories are mixed in %q", dirPath)
		if e.IsDir {
			child := path.Join(dir.Path(), e.Name)
			require.Equal(f.t, child, f.parseDir(tree, child).Path())
			require.True(f.t, f.hasDir(tree, child))
			f.walkFiles(tree, child, visit)
			continue
		}
		require.True(f.t, IsServedName(e.Name), e.Name)
		file, err := dir.FindFile(f.t.Context(), e.Name)
		require.NoError(f.t, err)
		visit(dir, e.Name, file)
	}
}

func (f *fixture) readIDs(s scan.Selection) (ids []int) {
	s.OmittedFieldIDs = nil
	require.NoError(f.t, f.table.State().Scanner.ScanRows(f.t.Context(), s, func(b *batch.Batch) error {
		for i := range b.Len {
			ids = append(ids, int(b.Columns[0].Value(i).Int()))
		}
		return nil
	}))
	return ids
}

type idsByLeaf map[string][]int

// readLeaves returns the sorted ids in each leaf at or below path.
func (f *fixture) readLeaves(tree *Tree, path string) idsByLeaf {
	f.t.Helper()
	found := idsByLeaf{}
	f.walkFiles(tree, path, func(dir *Dir, _ string, file File) {
		found[dir.Path()] = append(found[dir.Path()], f.readIDs(file.Selection)...)
		slices.Sort(found[dir.Path()])
	})
	return found
}

func (f *fixture) readSelectedIDs(dir *Dir) (ids []int) {
	require.NoError(f.t, dir.ForEachSelection(f.t.Context(), func(s scan.Selection) error {
		ids = append(ids, f.readIDs(s)...)
		return nil
	}))
	slices.Sort(ids)
	return ids
}

func (f *fixture) readContent(file File) []byte {
	content, err := f.table.State().Scanner.Open(f.t.Context(), file.Selection)
	require.NoError(f.t, err)
	defer content.Close()
	var all bytes.Buffer
	_, err = all.ReadFrom(io.NewSectionReader(storage.NewReaderAt(f.t.Context(), content), 0, content.Size()))
	require.NoError(f.t, err)
	return all.Bytes()
}
