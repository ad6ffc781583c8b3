package rewrite

import (
	"bytes"
	"cmp"
	"context"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
	"icefs/tableformat/hashjoin"
	"icefs/tableformat/predicate"
)

// InputRows is the input of a write to a table that does not exist yet, and so has no data files to validate.
type InputRows struct {
	Schema *iceberg.Schema
	// RowCount and MemoryBytes are the totals of all batches.
	RowCount, MemoryBytes int64
	// ReadBatches writes all rows to its argument, possibly concurrently.
	ReadBatches func(batch.Sink) error
}

type sinkFunc func(*batch.Batch) error

func (f sinkFunc) Write(_ int, b *batch.Batch) error { return f(b) }

// CheckUniqueKeys fails if an Upsert with keyColumns would, because a key is null or repeated.
func (r InputRows) CheckUniqueKeys(ctx context.Context, keyColumns []string, spillDir string) error {
	ids, err := resolveKeyColumns(r.Schema, keyColumns)
	if err != nil {
		return err
	}
	key, err := bindKeyColumns(r.Schema, ids)
	if err != nil {
		return err
	}
	config := hashjoin.Config{KeyCount: len(key), BuildRowCount: r.RowCount, BuildBytes: r.MemoryBytes, SpillDir: spillDir}
	release, err := budget.Join.Reserve(ctx, config.EstimateMemory())
	if err != nil {
		return err
	}
	defer release()
	join := hashjoin.New(config)
	defer join.Close()
	err = r.ReadBatches(sinkFunc(func(b *batch.Batch) error {
		keys, rows := key.buildJoinBatch(r.Schema, b), make([]int32, b.Len)
		if err := key.checkNotNull(keys); err != nil {
			return err
		}
		for i := range rows {
			rows[i] = int32(i)
		}
		return join.AddBuildRows(keys, rows)
	}))
	if err != nil {
		return err
	}
	return key.explainJoinError(join.ForEachBucket(ctx, func(hashjoin.Bucket) error { return nil }))
}

// CheckAllMatch fails if an Overwrite with where would, because a row does not match it.
func (r InputRows) CheckAllMatch(where predicate.Predicate) error {
	return r.ReadBatches(sinkFunc(func(b *batch.Batch) error {
		rows, err := where.Select(r.Schema, b, nil)
		if err != nil || len(rows) == b.Len {
			return err
		}
		var index int32
		for int(index) < len(rows) && rows[index] == index {
			index++
		}
		row, err := text.NewEncoder(text.JSONL, r.Schema, nil).AppendRows(nil, b.Take([]int32{index}))
		return cmp.Or(err, newExcludedRowError(where, bytes.TrimSpace(row)))
	}))
}
