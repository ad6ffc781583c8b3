package scan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/storage"
)

// positionsByFile is one position delete file: the deleted rows of each data file.
type positionsByFile map[string][]int64

func (p positionsByFile) getWeight() int64 {
	var weight int64
	for path, positions := range p {
		weight += int64(64 + len(path) + 8*cap(positions))
	}
	return weight
}

// PositionDeleteSchema is the schema of a position delete file.
var PositionDeleteSchema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: datafile.DeletedPathID, Name: "file_path", Type: iceberg.PrimitiveTypes.String, Required: true},
	iceberg.NestedField{ID: 2147483545, Name: "pos", Type: iceberg.PrimitiveTypes.Int64, Required: true})

// liveRowBitmap has a bit for each row of a file, set unless the row is deleted.
// It is nil if none is.
type liveRowBitmap []byte

// filterRows removes the deleted rows from rows, whose indexes are relative to the file position first.
func (l liveRowBitmap) filterRows(rows []int32, first int64) []int32 {
	if l == nil {
		return rows
	}
	kept := 0
	for _, row := range rows {
		position := first + int64(row)
		rows[kept] = row
		kept += int(l[position>>3] >> (position & 7) & 1)
	}
	return rows[:kept]
}

// readLiveRowBitmap applies a task's position deletes and deletion vectors to a file of n rows.
func (r *Reader) readLiveRowBitmap(ctx context.Context, task datafile.Task, n int64) (live liveRowBitmap, err error) {
	err = r.ForEachDeletedPosition(ctx, task, func(position uint64) {
		if live == nil {
			live = slices.Repeat(liveRowBitmap{0xff}, int(n+7)/8)
		}
		if position < uint64(n) {
			live[position>>3] &^= 1 << (position & 7)
		}
	})
	return live, err
}

// ForEachDeletedPosition visits the positions that a task's position deletes and deletion vectors
// have for its data file, in any order and possibly more than once. It does not open the data file.
func (r *Reader) ForEachDeletedPosition(ctx context.Context, task datafile.Task, visit func(position uint64)) error {
	for _, f := range task.Deletes {
		switch {
		case f.Content != iceberg.EntryContentPosDeletes:
		case f.IsDeletionVector():
			vector, err := r.readDeletionVector(ctx, f)
			if err != nil {
				return err
			}
			for position := range vector.Positions() {
				visit(position)
			}
		default:
			byFile, err := r.store.positions.GetOrCompute(ctx, r.getCacheKey("positions", f.Path), func() (positionsByFile, error) {
				return r.readPositions(ctx, f)
			})
			if err != nil {
				return err
			}
			for _, position := range byFile[task.File.Path] {
				if position >= 0 {
					visit(uint64(position))
				}
			}
		}
	}
	return nil
}

func (r *Reader) readDeletionVector(ctx context.Context, f *datafile.File) (*dv.RoaringPositionBitmap, error) {
	file, err := r.openStored(ctx, f)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if f.ContentOffset < 0 || f.ContentSize <= 0 || f.ContentSize > file.Size()-f.ContentOffset {
		return nil, fmt.Errorf("%s: the deletion vector at offset %d with size %d is outside the file", f.Path, f.ContentOffset, f.ContentSize)
	}
	blob := make([]byte, f.ContentSize)
	if n, err := file.ReadAt(ctx, blob, f.ContentOffset); n < len(blob) {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	vector, err := dv.DeserializeDV(blob, f.RowCount)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	return vector, nil
}

func (r *Reader) readPositions(ctx context.Context, f *datafile.File) (positionsByFile, error) {
	byFile := positionsByFile{}
	err := r.ScanRows(ctx, Selection{Task: datafile.Task{File: f}, Schema: PositionDeleteSchema}, func(b *batch.Batch) error {
		if slices.Contains(b.Columns[0].Nulls, true) || slices.Contains(b.Columns[1].Nulls, true) {
			return fmt.Errorf("%s: a position delete has no path or no position", f.Path)
		}
		paths, positions := b.Columns[0], b.Columns[1].Int64
		for start, end := 0, 0; start < b.Len; start = end {
			path := string(paths.BytesAt(start))
			for end < b.Len && string(paths.BytesAt(end)) == path {
				end++
			}
			byFile[path] = append(byFile[path], positions[start:end]...)
		}
		return nil
	})
	// A manifest may omit the scheme and authority that a delete file has in its paths.
	for _, path := range slices.Collect(maps.Keys(byFile)) {
		if _, _, name := storage.SplitLocation(path); name != path {
			byFile[name] = append(slices.Clip(byFile[path]), byFile[name]...)
		}
	}
	return byFile, err
}
