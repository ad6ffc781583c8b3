package rewrite

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/puffin"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"
	"github.com/google/uuid"

	"icefs/tableformat"
	"icefs/tableformat/batch"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/scan"
	"icefs/tableformat/storage"
	"icefs/tableformat/tablestate"
)

const (
	// maxPuffinBytes bounds the deletion vectors that wait in memory for their Puffin file.
	maxPuffinBytes = 16 << 20
	// positionRowGroupBytes bounds the memory of a position delete file's row group, in which each row repeats the path.
	positionRowGroupBytes = 2 << 20
	// rowPositionFieldID is the metadata column _pos, which Java gives as the field of a deletion vector.
	rowPositionFieldID = 2147483645
)

// deleteFileWriter writes the delete files of one pending snapshot, which owns them. It is safe for concurrent use.
type deleteFileWriter struct {
	table   *tableformat.Table
	pending *commit.PendingSnapshot

	mu            sync.Mutex
	buffered      []bufferedVector
	bufferedBytes int
}

// bufferedVector is a deletion vector that is not in a Puffin file yet.
type bufferedVector struct {
	file *datafile.File
	blob []byte
}

// writeDeleteFile returns a position delete file or, from format v3 on, a deletion vector, in the spec
// and partition of dataFile. A deletion vector has no location until flushVectors has succeeded.
func (w *deleteFileWriter) writeDeleteFile(
	ctx context.Context, state *tablestate.State, dataFile *datafile.File, positions *dv.RoaringPositionBitmap,
) (*datafile.File, error) {
	file := &datafile.File{
		Content: iceberg.EntryContentPosDeletes, SpecID: dataFile.SpecID, Partition: dataFile.Partition,
		ReferencedFile: dataFile.Path, RowCount: positions.Cardinality(),
	}
	write := w.writePositionFile
	if state.Metadata.Version() >= 3 {
		write = w.bufferVector
	}
	if err := write(ctx, state, file, positions); err != nil {
		return nil, fmt.Errorf("cannot write the delete file for %s: %w", dataFile.Path, err)
	}
	return file, nil
}

func (w *deleteFileWriter) newLocation(state *tablestate.State, partitionPath, extension string) (string, error) {
	config := w.table.NewWriterConfig(state, state.Metadata.CurrentSchema())
	return config.BuildLocation(partitionPath, uuid.NewString()+"-deletes."+extension)
}

func (w *deleteFileWriter) writePositionFile(ctx context.Context, state *tablestate.State, file *datafile.File, positions *dv.RoaringPositionBitmap) error {
	spec, err := state.Manifests.GetSpec(file.SpecID)
	if err != nil {
		return err
	}
	if file.Path, err = w.newLocation(state, spec.FormatStoragePath(file.Partition), "parquet"); err != nil {
		return err
	}
	encoded, summary, err := encodePositionFile(state.Metadata.Properties(), file.ReferencedFile, positions)
	if err != nil {
		return err
	}
	file.Format, file.Size, file.Stats, file.SplitOffsets = iceberg.ParquetFile, summary.Size, summary.Stats, summary.SplitOffsets
	w.pending.TakeOwnership([]*datafile.File{file})
	return storage.WriteFile(ctx, state.Storage, file.Path, encoded)
}

func encodePositionFile(properties iceberg.Properties, dataPath string, positions *dv.RoaringPositionBitmap) ([]byte, parquet.FileSummary, error) {
	// Readers find the data file from the bounds of file_path, so they must not be truncated.
	writeProperties := iceberg.Properties{table.DefaultWriteMetricsModeKey: "full"}
	for key, value := range properties {
		if strings.HasPrefix(key, "write.parquet.compression-") {
			writeProperties[key] = value
		}
	}
	options, err := parquet.ParseOptions(writeProperties)
	if err != nil {
		return nil, parquet.FileSummary{}, err
	}
	encoder, err := parquet.NewEncoder(scan.PositionDeleteSchema, options)
	if err != nil {
		return nil, parquet.FileSummary{}, err
	}
	var (
		encoded bytes.Buffer
		group   parquet.RowGroup
	)
	writer, columns := encoder.NewWriter(&encoded), batch.New(scan.PositionDeleteSchema).Columns
	paths, offsets := columns[0], columns[1]
	remainingCount, groupRowCount := positions.Cardinality(), max(positionRowGroupBytes/(len(dataPath)+8), 1)
	for position := range positions.Positions() {
		offsets.Int64 = append(offsets.Int64, int64(position))
		offsets.Len++
		if remainingCount--; offsets.Len < groupRowCount && remainingCount > 0 {
			continue
		}
		paths.Reset()
		paths.AppendRepeat(batch.Bytes(dataPath), offsets.Len)
		if err = encoder.EncodeColumns(&group, offsets.Len, func(i int) *batch.Vector { return columns[i] }); err == nil {
			err = writer.Append(&group)
		}
		if err != nil {
			return nil, parquet.FileSummary{}, err
		}
		offsets.Reset()
	}
	summary, err := writer.Close()
	return encoded.Bytes(), summary, err
}

func (w *deleteFileWriter) bufferVector(ctx context.Context, state *tablestate.State, file *datafile.File, positions *dv.RoaringPositionBitmap) error {
	blob, err := dv.SerializeDV(positions)
	if err != nil {
		return err
	}
	// PyIceberg ignores referenced_data_file. Without these bounds it compares partitions, and misses one that has a NaN.
	path := []byte(file.ReferencedFile)
	file.Stats = file.Stats.Append(&datafile.ColumnStats{
		ID: datafile.DeletedPathID, Size: -1, ValueCount: -1, NullCount: -1, NaNCount: -1, Lower: path, Upper: path,
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.buffered, w.bufferedBytes = append(w.buffered, bufferedVector{file, blob}), w.bufferedBytes+len(blob)
	if w.bufferedBytes < maxPuffinBytes {
		return nil
	}
	return w.flushVectorsLocked(ctx, state)
}

// flushVectors writes the buffered deletion vectors to one Puffin file.
func (w *deleteFileWriter) flushVectors(ctx context.Context, state *tablestate.State) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flushVectorsLocked(ctx, state)
}

func (w *deleteFileWriter) flushVectorsLocked(ctx context.Context, state *tablestate.State) error {
	if len(w.buffered) == 0 {
		return nil
	}
	location, err := w.newLocation(state, "", "puffin")
	if err != nil {
		return err
	}
	encoded, err := encodePuffinFile(w.buffered)
	if err != nil {
		return err
	}
	files := make([]*datafile.File, len(w.buffered))
	for i, vector := range w.buffered {
		files[i] = vector.file
		files[i].Path, files[i].Format, files[i].Size = location, iceberg.PuffinFile, int64(len(encoded))
	}
	w.pending.TakeOwnership(files)
	if err := storage.WriteFile(ctx, state.Storage, location, encoded); err != nil {
		return fmt.Errorf("cannot write the deletion vectors to %s: %w", location, err)
	}
	w.buffered, w.bufferedBytes = nil, 0
	return nil
}

// encodePuffinFile sets the ContentOffset and ContentSize of each of vectors.
func encodePuffinFile(vectors []bufferedVector) ([]byte, error) {
	var encoded bytes.Buffer
	writer, err := puffin.NewWriter(&encoded)
	if err != nil {
		return nil, err
	}
	if err := writer.SetCreatedBy(commit.EngineName); err != nil {
		return nil, err
	}
	for _, vector := range vectors {
		blob, err := writer.AddBlob(puffin.BlobMetadataInput{
			Type: puffin.BlobTypeDeletionVector, Fields: []int32{rowPositionFieldID},
			SnapshotID: -1, SequenceNumber: -1, // Both are inherited from the manifest.
			Properties: map[string]string{
				"referenced-data-file": vector.file.ReferencedFile, "cardinality": strconv.FormatInt(vector.file.RowCount, 10),
			},
		}, vector.blob)
		if err != nil {
			return nil, err
		}
		vector.file.ContentOffset, vector.file.ContentSize = blob.Offset, blob.Length
	}
	err = writer.Finish()
	return encoded.Bytes(), err
}
