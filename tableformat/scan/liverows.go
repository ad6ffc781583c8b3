package scan

import (
	"context"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// ScanSourceColumns yields the source columns of fields for every row of a task's file, with
// the schema of the batch and the indexes of its live rows. They are valid until yield returns.
func (r *Reader) ScanSourceColumns(ctx context.Context, task datafile.Task, schema *iceberg.Schema, fields []partition.Field,
	yield func(batchSchema *iceberg.Schema, b *batch.Batch, liveRows []int32) error) error {
	return r.scanColumns(ctx, task, schema, listSourceIDs(fields), yield)
}

func (r *Reader) scanColumns(ctx context.Context, task datafile.Task, schema *iceberg.Schema, ids []int,
	yield func(*iceberg.Schema, *batch.Batch, []int32) error) (err error) {
	defer errkind.Recover(&err)
	src, err := r.openSource(ctx, task.File)
	if err != nil {
		return err
	}
	defer src.close()
	scanner, err := r.newRowScanner(ctx, src, Selection{Task: task, Schema: schema}, nil, ids)
	if err != nil {
		return err
	}
	return scanner.read(ctx, 0, src.parquet.RowGroupCount(), func(b *batch.Batch, rows []int32) error {
		return src.wrapError(yield(scanner.schema, b, rows))
	})
}

// CountLiveRows returns the number of rows of a task's file that its delete files leave.
// It opens the data file only for equality deletes, and caches the result.
func (r *Reader) CountLiveRows(ctx context.Context, task datafile.Task, schema *iceberg.Schema) (int64, error) {
	key := r.getCacheKey("live", r.GetContentKey(Selection{Task: task, Schema: schema}))
	encoded, err := r.getOrCompute(ctx, key, func() ([]byte, error) {
		count, err := r.readLiveRowCount(ctx, task, schema)
		return binary.AppendVarint(nil, count), err
	})
	count, _ := binary.Varint(encoded)
	return count, err
}

func (r *Reader) readLiveRowCount(ctx context.Context, task datafile.Task, schema *iceberg.Schema) (count int64, err error) {
	defer errkind.Recover(&err)
	if slices.ContainsFunc(task.Deletes, func(f *datafile.File) bool { return f.Content == iceberg.EntryContentEqDeletes }) {
		err := r.scanColumns(ctx, task, schema, nil, func(_ *iceberg.Schema, _ *batch.Batch, rows []int32) error {
			count += int64(len(rows))
			return nil
		})
		return count, err
	}
	bitmap, err := r.readLiveRowBitmap(ctx, task, task.File.RowCount)
	count = task.File.RowCount
	for _, b := range bitmap {
		count -= int64(bits.OnesCount8(^b))
	}
	return count, err
}
