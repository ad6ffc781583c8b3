package scan

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// maxSplitsPerFile is the maximum number of directories that one file can appear in.
const maxSplitsPerFile = 100_000

var errTooManyDirectories = errkind.TooLarge.Errorf("its rows fall in more than %d directories: read TABLE@stored, or stream the rows with icefs cat", maxSplitsPerFile)

// ReadPartitionTuples returns the distinct tuples that keys have in f, including deleted
// rows. It reads only the source columns of keys, and caches the result.
func (r *Reader) ReadPartitionTuples(ctx context.Context, f *datafile.File, schema *iceberg.Schema, keys []partition.Field) ([][]batch.Value, error) {
	if len(keys) == 0 {
		return [][]batch.Value{nil}, nil
	}
	sorted := slices.SortedFunc(slices.Values(keys), compareFields)
	key := r.getSourceColumnsKey(f, sorted)
	encoded, err := r.getOrCompute(ctx, r.getCacheKey("tuples", key.hash()), func() ([]byte, error) {
		return r.readEncodedTuples(ctx, f, schema, sorted)
	})
	if err != nil {
		return nil, err
	}
	positions := make([]int, len(keys))
	for i, k := range keys {
		positions[i] = slices.IndexFunc(sorted, k.IsEquivalent)
	}
	var tuples [][]batch.Value
	values := make([]batch.Value, len(keys))
	for len(encoded) > 0 {
		for i := range values {
			if values[i], encoded, err = batch.ReadKey(encoded); err != nil {
				return nil, err
			}
		}
		tuple := make([]batch.Value, len(keys))
		for i, position := range positions {
			tuple[i] = values[position]
		}
		tuples = append(tuples, tuple)
	}
	return tuples, nil
}

func (r *Reader) readEncodedTuples(ctx context.Context, f *datafile.File, schema *iceberg.Schema, keys []partition.Field) ([]byte, error) {
	var (
		grouper *partition.Grouper
		encoded []byte
		seen    = map[string]bool{}
	)
	err := r.scanAllRows(ctx, f, schema, listSourceIDs(keys), func(batchSchema *iceberg.Schema, b *batch.Batch) (err error) {
		if grouper == nil {
			if grouper, err = partition.NewGrouper(batchSchema, keys); err != nil {
				return err
			}
		}
		groups, err := grouper.Group(b)
		for _, group := range groups {
			if !seen[group.Key] {
				seen[group.Key] = true
				encoded = append(encoded, group.Key...)
			}
		}
		if len(seen) > maxSplitsPerFile {
			return errTooManyDirectories
		}
		return err
	})
	return encoded, err
}

// CountMatchingRows returns the number of rows of f that match filter, including deleted rows.
// It is for columns with too many values for ReadPartitionTuples, and caches the result.
func (r *Reader) CountMatchingRows(ctx context.Context, f *datafile.File, schema *iceberg.Schema, filter partition.Filter) (int64, error) {
	fields := filter.Fields()
	key := r.getSourceColumnsKey(f, fields).addFilter(filter)
	encoded, err := r.getOrCompute(ctx, r.getCacheKey("count", key.hash()), func() ([]byte, error) {
		var (
			count int64
			rows  []int32
		)
		err := r.scanAllRows(ctx, f, schema, listSourceIDs(fields), func(batchSchema *iceberg.Schema, b *batch.Batch) (err error) {
			rows, err = filter.Select(batchSchema, b, rows)
			count += int64(len(rows))
			return err
		})
		return binary.AppendVarint(nil, count), err
	})
	count, _ := binary.Varint(encoded)
	return count, err
}

// matchesAllRows reports whether every row of the selection's file meets its filter.
func (r *Reader) matchesAllRows(ctx context.Context, s Selection) (bool, error) {
	if len(s.Filter) == 0 {
		return true, nil
	}
	partitionTerms, otherTerms := r.separatePartitionTerms(s.Filter)
	if len(partitionTerms) > 0 {
		tuples, err := r.ReadPartitionTuples(ctx, s.Task.File, s.Schema, partitionTerms.Fields())
		if errors.Is(err, errTooManyDirectories) {
			return false, nil
		}
		if err != nil || len(tuples) != 1 || !slices.Equal(tuples[0], partitionTerms.Values()) {
			return false, err
		}
	}
	if len(otherTerms) == 0 {
		return true, nil
	}
	count, err := r.CountMatchingRows(ctx, s.Task.File, s.Schema, otherTerms)
	return count == s.Task.File.RowCount, err
}

// separatePartitionTerms separates the terms on partition fields, whose other values are
// sibling directories, from the terms on other columns.
func (r *Reader) separatePartitionTerms(filter partition.Filter) (partitionTerms, otherTerms partition.Filter) {
	for _, term := range filter {
		if r.getHistory().isPartitionField(term.Field) {
			partitionTerms = append(partitionTerms, term)
		} else {
			otherTerms = append(otherTerms, term)
		}
	}
	return partitionTerms, otherTerms
}

// getSourceColumnsKey covers everything that the values of fields in f depend on.
func (r *Reader) getSourceColumnsKey(f *datafile.File, fields []partition.Field) keyBuilder {
	key := keyBuilder(nil).addFile(f).addString(r.mappingJSON).addInt(int64(len(fields)))
	for _, field := range fields {
		key = key.addField(field)
		if field.Source != nil {
			key = key.addString(field.Source.String())
		}
	}
	return key
}

// getOrCompute returns the cached value of key. Concurrent callers share one call of compute.
func (r *Reader) getOrCompute(ctx context.Context, key string, compute func() ([]byte, error)) ([]byte, error) {
	unlock, err := r.store.keyLocks.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	value, ok := r.store.cache.Get(key)
	if !ok {
		if value, err = compute(); err != nil {
			return nil, err
		}
		r.store.cache.Put(key, value)
	}
	return value, nil
}

func listSourceIDs(fields []partition.Field) []int {
	var ids []int
	for _, f := range fields {
		if !f.IsVoid() && !slices.Contains(ids, f.SourceID) {
			ids = append(ids, f.SourceID)
		}
	}
	return ids
}
