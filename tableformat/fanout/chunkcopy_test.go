package fanout

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/parquet/parquettest"
	"icefs/test/must"
)

// buildSourceFile returns a snappy file with a row group for each batch, and its statistics.
func (f *fixture) buildSourceFile(batches ...*batch.Batch) ([]byte, datafile.Stats) {
	data, result := parquettest.EncodeFile(f.Schema, parquet.Options{Codec: "snappy", PageBytes: 1000}, batches...)
	return data, result.Stats
}

// copyChunks passes all columns except the partition column as unchanged.
func copyChunks(t *testing.T, w *Writer, data []byte) (bool, error) {
	r := openFile(data)
	unchanged := make([]*parquet.Field, len(r.Fields()))
	for i := 1; i < len(unchanged); i++ {
		unchanged[i] = &r.Fields()[i]
	}
	return w.CopyChunks(r, unchanged, func(group int, yield func(*batch.Batch) error) error {
		return r.ReadRowGroup(t.Context(), group, r.Fields(), yield)
	})
}

func TestCopyChunksOfSinglePartitionFile(t *testing.T) {
	for seed := range 30 {
		f := newFixture(t, seed, nil)
		batches := f.generateBatches(batchtest.Pick(f.Generator, 1, 4), 300, 1)
		data, stats := f.buildSourceFile(batches...)
		w := must.Get(New(t.Context(), f.Config))
		if !must.Get(copyChunks(t, w, data)) {
			t.Fatalf("seed %d: the chunks were not copied", seed)
		}
		files := must.Get(w.Close())
		f.assertRows(t, files, batches...)
		for i, chunk := range openFile(must.Get(os.ReadFile(files[0].Path))).Metadata().RowGroups[0].Columns {
			if kept := chunk.MetaData.Codec.String() == "SNAPPY"; kept != (i > 0) {
				t.Errorf("seed %d: chunk %d has %s", seed, i, chunk.MetaData.Codec)
			}
		}
		for _, expected := range stats.AppendAll(nil)[1:] {
			if actual, _ := files[0].Stats.FindColumn(expected.ID); !bytes.Equal(datafile.Stats{}.Append(&actual), datafile.Stats{}.Append(&expected)) {
				t.Errorf("seed %d: the statistics are %+v, expected %+v", seed, actual, expected)
			}
		}
	}
}

func TestCopyChunksRollsBackOnSecondPartition(t *testing.T) {
	f := newFixture(t, 0, nil, payloadColumn)
	batches := f.generateBatches(7, 300, 1)
	batches[5].Columns[0].Int32[299] = 1
	data, _ := f.buildSourceFile(batches...)
	w := must.Get(New(t.Context(), f.Config))
	if must.Get(copyChunks(t, w, data)) || len(f.listLocalFiles()) > 0 {
		t.Fatalf("the chunks were copied to %q", f.listLocalFiles())
	}
	f.assertRows(t, must.Get(writeAll(w, batches)), batches...)
}

func TestCopyChunksRejectsOtherCodec(t *testing.T) {
	f := newFixture(t, 0, iceberg.Properties{"write.parquet.compression-codec": "gzip"}, payloadColumn)
	data, _ := f.buildSourceFile(f.generateBatches(1, 10, 1)...)
	w := must.Get(New(t.Context(), f.Config))
	defer w.Abort()
	if must.Get(copyChunks(t, w, data)) {
		t.Error("the chunks were copied")
	}
}

func TestCopyChunksFailsOnCorruptChunk(t *testing.T) {
	f := newFixture(t, 0, nil, payloadColumn)
	data, _ := f.buildSourceFile(f.generateBatches(5, 300, 1)...)
	chunk := &openFile(data).Metadata().RowGroups[3].Columns[1].MetaData
	data[parquet.GetChunkOffset(chunk)+chunk.TotalCompressedSize-1] ^= 1
	w := must.Get(New(t.Context(), f.Config))
	_, err := copyChunks(t, w, data)
	if w.Abort(); !errors.Is(err, errkind.Invalid) || len(f.listLocalFiles()) > 0 {
		t.Errorf("%v, leaving %q", err, f.listLocalFiles())
	}
}

func TestCheckPartitionFailsWriteAndCopyChunks(t *testing.T) {
	f := newFixture(t, 0, nil, payloadColumn)
	f.CheckPartition = func([]batch.Value) error { return errkind.TooLarge }
	batches := f.generateBatches(1, 10, 1)
	data, _ := f.buildSourceFile(batches...)
	_, copyErr := copyChunks(t, must.Get(New(t.Context(), f.Config)), data)
	_, writeErr := writeAll(must.Get(New(t.Context(), f.Config)), batches)
	if !errors.Is(copyErr, errkind.TooLarge) || !errors.Is(writeErr, errkind.TooLarge) || f.disk.callCount > 0 {
		t.Errorf("%v and %v, after %d calls", copyErr, writeErr, f.disk.callCount)
	}
}
