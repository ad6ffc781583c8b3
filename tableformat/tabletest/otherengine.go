package tabletest

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/batch"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/parquet/parquettest"
	"icefs/test/must"
)

// commitDeleteFile adds a delete file in the partition of dataFile, as a merge-on-read engine would.
func (f *Fixture) commitDeleteFile(dataFile *datafile.File, deletes datafile.File, content []byte) {
	deletes.SpecID, deletes.Partition, deletes.Size = dataFile.SpecID, dataFile.Partition, int64(len(content))
	deletes.Path = filepath.Join(filepath.Dir(dataFile.Path), uuid.NewString()+"-deletes."+strings.ToLower(string(deletes.Format)))
	require.NoError(f, os.WriteFile(deletes.Path, content, 0o666))
	f.commitAddedFile(table.OpDelete, deletes)
}

func (f *Fixture) commitAddedFile(operation table.Operation, file datafile.File) {
	pending := commit.NewPendingSnapshot(commit.SnapshotOptions{})
	pending.Plan = func(context.Context, *tableformat.State) (commit.Change, error) {
		return commit.Change{Operation: operation, Added: []*datafile.File{&file}}, nil
	}
	must.Get(f.Table.CommitSnapshot(f.Context(), pending))
}

func (f *Fixture) encodeParquet(fields []iceberg.NestedField, rows ...[]batch.Value) []byte {
	schema := iceberg.NewSchema(0, fields...)
	b := batch.New(schema)
	for _, row := range rows {
		for i, value := range row {
			b.Columns[i].AppendValue(value)
		}
		b.Len++
	}
	file, _ := parquettest.EncodeFile(schema, parquet.Options{}, b)
	return file
}

// DeleteByPosition deletes one row of a file: by a deletion vector in v3, else by a position delete file.
func (f *Fixture) DeleteByPosition(file *datafile.File, position int64) {
	deletes := datafile.File{Content: iceberg.EntryContentPosDeletes, Format: iceberg.ParquetFile, RowCount: 1}
	if f.Refresh().Metadata.Version() < 3 {
		f.commitDeleteFile(file, deletes, f.encodeParquet(iceberg.PositionalDeleteSchema.Fields(), []batch.Value{batch.Bytes(file.Path), batch.Int(position)}))
		return
	}
	positions := dv.NewRoaringPositionBitmap()
	positions.Set(uint64(position))
	blob := must.Get(dv.SerializeDV(positions))
	deletes.Format, deletes.ReferencedFile, deletes.ContentOffset, deletes.ContentSize = iceberg.PuffinFile, file.Path, 4, int64(len(blob))
	f.commitDeleteFile(file, deletes, append([]byte("PFA1"), blob...))
}

// DeleteByID commits an equality delete in the partition of a file.
func (f *Fixture) DeleteByID(dataFile *datafile.File, id int64) {
	column := f.Refresh().Metadata.CurrentSchema().Field(0)
	f.commitDeleteFile(dataFile, datafile.File{Content: iceberg.EntryContentEqDeletes, Format: iceberg.ParquetFile, RowCount: 1, EqualityIDs: []int{column.ID}},
		f.encodeParquet([]iceberg.NestedField{column}, []batch.Value{batch.Int(id)}))
}

// RegisterFile adds a data file under any location, as add_files does.
func (f *Fixture) RegisterFile(file datafile.File, location string) {
	file.Path = location
	// The location need not be accessible, so it cannot be synced.
	defer f.Storage.hook.Store(f.Storage.hook.Load())
	f.Storage.SetHook(func(call StorageCall, proceed func() error) error {
		if call.Method == "Sync" {
			return nil
		}
		return proceed()
	})
	f.commitAddedFile(table.OpAppend, file)
}
