package fanout

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
	"icefs/test/must"
)

// faultyStorage wraps the local disk. It counts open files, and fails call number failAt.
type faultyStorage struct {
	storage.Storage
	mu                      sync.Mutex
	openCount, maxOpenCount int
	callCount, failAt       int
}

var errDisk = errors.New("the disk failed")

func (s *faultyStorage) recordCall(opened int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openCount += opened
	s.maxOpenCount = max(s.maxOpenCount, s.openCount)
	if s.callCount++; s.callCount == s.failAt {
		return errDisk
	}
	return nil
}

func (s *faultyStorage) Create(ctx context.Context, location string) (storage.Writer, error) {
	if err := s.recordCall(1); err != nil {
		return nil, err
	}
	w, err := s.Storage.Create(ctx, location)
	return faultyWriter{w, s}, err
}

type faultyWriter struct {
	storage.Writer
	storage *faultyStorage
}

func (w faultyWriter) Write(p []byte) (int, error) {
	if err := w.storage.recordCall(0); err != nil {
		return 0, err
	}
	return w.Writer.Write(p)
}

func (w faultyWriter) Close() error {
	return errors.Join(w.storage.recordCall(-1), w.Writer.Close())
}

// fixture is a table whose first column, k, is its partition.
type fixture struct {
	*batchtest.Generator
	Config
	disk *faultyStorage
}

func newFixture(t testing.TB, seed int, props iceberg.Properties, columns ...iceberg.NestedField) *fixture {
	f := &fixture{Generator: batchtest.NewGenerator(seed), disk: &faultyStorage{Storage: storage.New(nil, nil)}}
	if columns == nil {
		columns = f.Generator.GenerateSchema(2).Fields()
	}
	key := iceberg.NestedField{ID: 999, Name: "k", Type: iceberg.Int32Type{}}
	f.Config = Config{
		Storage: f.disk, Location: t.TempDir(), SpillDir: t.TempDir(), Properties: props,
		Schema: iceberg.NewSchema(0, append([]iceberg.NestedField{key}, columns...)...),
		Spec:   partition.Spec{ID: 3, Fields: []partition.Field{{ID: 1000, Name: "k", SourceID: key.ID, Source: key.Type, Transform: iceberg.IdentityTransform{}}}},
	}
	return f
}

var payloadColumn = iceberg.NestedField{ID: 1, Name: "payload", Type: iceberg.StringType{}, Required: true}

func (f *fixture) generateBatch(rows int, key func(row int) int) *batch.Batch {
	b := f.GenerateBatch(f.Schema, rows)
	b.Columns[0].Reset()
	for row := range rows {
		b.Columns[0].AppendValue(batch.Int(int64(key(row))))
	}
	return b
}

func (f *fixture) generateBatches(count, rows, partitions int) (batches []*batch.Batch) {
	for range count {
		batches = append(batches, f.generateBatch(rows, func(int) int { return f.IntN(1 + f.IntN(partitions)) }))
	}
	return batches
}

// newConstrainedWriter returns a Writer that must flush, spill and run out of descriptors.
func (f *fixture) newConstrainedWriter(ctx context.Context) *Writer {
	w := must.Get(New(ctx, f.Config))
	w.limits = limits{flushBytes: 40_000, backlogBytes: 1 << 30, rowGroupBytes: 3000, openFiles: 2}
	return w
}

func writeAll(w *Writer, batches []*batch.Batch) ([]*datafile.File, error) {
	var producers errgroup.Group
	producers.SetLimit(3)
	for seq, b := range batches {
		producers.Go(func() error { return w.Write(seq, b) })
	}
	if err := producers.Wait(); err != nil {
		w.Abort()
		return nil, err
	}
	return w.Close()
}

func openFile(data []byte) *parquet.Reader {
	return must.Get(parquet.Open(context.Background(), bytes.NewReader(data), int64(len(data))))
}

// readPartitions reads the rows of each partition from files.
func (f *fixture) readPartitions(t *testing.T, files []*datafile.File) map[string][]string {
	t.Helper()
	rows := map[string][]string{}
	for _, file := range files {
		data, key := must.Get(os.ReadFile(file.Path)), fmt.Sprint(file.Partition[0].Int())
		r, before := openFile(data), len(rows[key])
		for group := range r.RowGroupCount() {
			must.Do(r.ReadRowGroup(t.Context(), group, r.Fields(), func(b *batch.Batch) error {
				rows[key] = append(rows[key], batchtest.FormatRows(b)...)
				return nil
			}))
		}
		if file.RowCount != int64(len(rows[key])-before) || file.Size != int64(len(data)) || file.SpecID != 3 || len(file.SplitOffsets) != r.RowGroupCount() ||
			filepath.Dir(file.Path) != filepath.Join(must.Get(newLocationProvider(f.Config)).root, "k="+key) {
			t.Errorf("the file is described as %+v", file)
		}
	}
	return rows
}

func (f *fixture) assertRows(t *testing.T, files []*datafile.File, batches ...*batch.Batch) {
	t.Helper()
	expected := map[string][]string{}
	for _, b := range batches {
		for _, row := range batchtest.FormatRows(b) {
			key, _, _ := strings.Cut(row, " ")
			expected[key] = append(expected[key], row)
		}
	}
	if !maps.EqualFunc(f.readPartitions(t, files), expected, slices.Equal) {
		t.Error("the partitions do not have their rows, in order")
	}
	if remaining := f.listLocalFiles(); len(remaining) != len(expected)+len(files) {
		t.Errorf("for %d files there are %q", len(files), remaining)
	}
}

// listLocalFiles lists the entries of the data and spill directories.
func (f *fixture) listLocalFiles() (names []string) {
	data := must.Get(newLocationProvider(f.Config)).root
	for _, pattern := range []string{data + "/*", data + "/*/*", f.SpillDir + "/*"} {
		names = append(names, must.Get(filepath.Glob(pattern))...)
	}
	return names
}

func TestEachPartitionGetsItsRowsInOrderInOneFile(t *testing.T) {
	for seed := range 16 {
		f := newFixture(t, seed, nil)
		batches := append(f.generateBatches(25, 120, batchtest.Pick(f.Generator, 1, 4, 60)), f.generateBatch(0, nil))
		files := must.Get(writeAll(f.newConstrainedWriter(t.Context()), batches))
		f.assertRows(t, files, batches...)
		if len(f.readPartitions(t, files)) != len(files) {
			t.Errorf("seed %d: a partition has several files", seed)
		}
	}
	if budget.GetBufferedBytes() != 0 {
		t.Errorf("%d bytes are still mapped", int64(budget.GetBufferedBytes()))
	}
}

func TestWritePropertiesAreApplied(t *testing.T) {
	f := newFixture(t, 1, iceberg.Properties{
		"write.target-file-size-bytes": "20000", "write.parquet.row-group-size-bytes": "4000",
		"write.parquet.compression-codec": "GZIP", "write.data.path": t.TempDir() + "/elsewhere/",
	}, payloadColumn)
	batches := f.generateBatches(20, 1000, 2)
	files := must.Get(writeAll(must.Get(New(t.Context(), f.Config)), batches))
	f.assertRows(t, files, batches...)
	if len(files) < 6 {
		t.Errorf("there are only %d files", len(files))
	}
	for _, file := range files {
		meta := openFile(must.Get(os.ReadFile(file.Path))).Metadata()
		if last := file.SplitOffsets[len(file.SplitOffsets)-1]; last > 20000 || meta.RowGroups[0].NumRows > 500 || meta.RowGroups[0].Columns[0].MetaData.Codec.String() != "GZIP" {
			t.Errorf("a file of %d bytes has %+v", file.Size, meta.RowGroups[0])
		}
	}
}

func TestMemoryAndDescriptorsStayBounded(t *testing.T) {
	f := newFixture(t, 0, nil, payloadColumn)
	w := f.newConstrainedWriter(t.Context())
	w.limits.flushBytes, w.limits.rowGroupBytes = 2<<20, 1
	b := f.generateBatch(5000, func(row int) int { return row % 100 })
	written, peakBytes := 0, int64(0)
	for seq := 0; written < 6*slabBytes; seq++ {
		must.Do(w.Write(seq, b))
		written, peakBytes = written+b.Size(), max(peakBytes, int64(budget.GetBufferedBytes()))
	}
	if files := must.Get(w.Close()); len(files) != 100 {
		t.Errorf("there are %d files", len(files))
	}
	if peakBytes > 2*slabBytes || f.disk.maxOpenCount > w.limits.openFiles+maxConcurrentFileOps+maxWorkers {
		t.Errorf("%d bytes and %d files were held", peakBytes, f.disk.maxOpenCount)
	}
}

func TestReorderingStopsAtBacklogLimit(t *testing.T) {
	f := newFixture(t, 0, nil, payloadColumn)
	w := f.newConstrainedWriter(t.Context())
	w.limits.backlogBytes = 10_000
	batches := f.generateBatches(30, 200, 1)
	for seq, b := range batches[:29] {
		must.Do(w.Write(seq+1, b))
	}
	must.Do(w.Write(0, batches[29]))
	f.assertRows(t, must.Get(w.Close()), batches...)
}

func TestMissingBatchFailsClose(t *testing.T) {
	f := newFixture(t, 0, nil, payloadColumn)
	w := f.newConstrainedWriter(t.Context())
	must.Do(w.Write(1, f.generateBatches(1, 5, 1)[0]))
	if files, err := w.Close(); err == nil {
		t.Errorf("got %v", files)
	}
}

func TestStorageFailureRemovesAllFiles(t *testing.T) {
	for failAt := 1; ; failAt++ {
		f := newFixture(t, 0, nil, payloadColumn)
		f.disk.failAt = failAt
		_, err := writeAll(f.newConstrainedWriter(t.Context()), f.generateBatches(12, 600, 5))
		if f.disk.callCount < failAt {
			must.Do(err)
			return
		}
		if remaining := f.listLocalFiles(); !errors.Is(err, errDisk) || len(remaining) > 0 {
			t.Fatalf("call %d: %v, leaving %q", failAt, err, remaining)
		}
	}
}

func TestAbortAndCancelRemoveAllFiles(t *testing.T) {
	for _, cancelled := range []bool{false, true} {
		f := newFixture(t, 0, nil, payloadColumn)
		ctx, cancel := context.WithCancel(t.Context())
		w := f.newConstrainedWriter(ctx)
		for seq, b := range f.generateBatches(20, 600, 3) {
			must.Do(w.Write(seq, b))
		}
		if len(f.listLocalFiles()) == 0 {
			t.Fatal("nothing was written")
		}
		if !cancelled {
			w.Abort()
		}
		cancel()
		if _, err := w.Close(); err == nil || w.Write(20, f.generateBatch(0, nil)) == nil || len(f.listLocalFiles()) > 0 {
			t.Errorf("cancelled %t: %v, leaving %q", cancelled, err, f.listLocalFiles())
		}
	}
}

func TestAbortAfterCloseKeepsFiles(t *testing.T) {
	f := newFixture(t, 0, nil, payloadColumn)
	w, batches := f.newConstrainedWriter(t.Context()), f.generateBatches(1, 10, 2)
	files := must.Get(writeAll(w, batches))
	w.Abort()
	f.assertRows(t, files, batches...)
}

func TestPartitionLimitFailsBeforeAnyFileIsCreated(t *testing.T) {
	f := newFixture(t, 0, nil, iceberg.NestedField{ID: 1, Name: "b", Type: iceberg.BooleanType{}})
	_, err := writeAll(must.Get(New(t.Context(), f.Config)), []*batch.Batch{f.generateBatch(MaxPartitions+1, func(row int) int { return row })})
	if !errors.Is(err, errkind.TooLarge) || f.disk.callCount > 0 {
		t.Errorf("%v, after %d calls", err, f.disk.callCount)
	}
}
