package scan

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
)

// equalityKeySet has the rows of equality delete files, each encoded by appendRowKey.
type equalityKeySet map[string]struct{}

func (s equalityKeySet) getWeight() int64 {
	var weight int64
	for key := range s {
		weight += int64(48 + len(key))
	}
	return weight
}

// equalityDeletes is the delete files that compare the same columns.
type equalityDeletes struct {
	fieldIDs   []int
	columnsKey string
	sets       []equalityKeySet
}

// loadEqualityDeletes reads a task's equality deletes, with the column types of schema.
func (r *Reader) loadEqualityDeletes(ctx context.Context, task datafile.Task, schema *iceberg.Schema) ([]equalityDeletes, error) {
	var all []equalityDeletes
	for _, f := range task.Deletes {
		if f.Content != iceberg.EntryContentEqDeletes {
			continue
		}
		ids := slices.Compact(slices.Sorted(slices.Values(f.EqualityIDs)))
		if len(ids) == 0 {
			return nil, fmt.Errorf("%s: an equality delete file names no columns", f.Path)
		}
		i := slices.IndexFunc(all, func(d equalityDeletes) bool { return slices.Equal(d.fieldIDs, ids) })
		if i < 0 {
			i, all = len(all), append(all, equalityDeletes{fieldIDs: ids, columnsKey: r.getColumnsKey(ids, schema)})
		}
		key := keyBuilder(nil).addFile(f).addString(all[i].columnsKey).hash()
		set, err := r.store.equalityKeys.GetOrCompute(ctx, r.getCacheKey("equality", key), func() (equalityKeySet, error) {
			return r.readEqualityKeys(ctx, f, schema, ids)
		})
		if err != nil {
			return nil, err
		}
		all[i].sets = append(all[i].sets, set)
	}
	for i := range all {
		all[i].mergeSmallSets(task.File.RowCount)
	}
	return all, nil
}

// getColumnsKey identifies the types of the columns, because a type promotion changes row keys.
func (r *Reader) getColumnsKey(ids []int, schema *iceberg.Schema) string {
	var paths []iceberg.NestedField
	for _, id := range ids {
		if path, ok := r.getHistory().findPathToLeaf(id, schema); ok {
			paths = append(paths, path)
		}
	}
	return keyBuilder(nil).addColumns(paths).hash()
}

// mergeSmallSets joins the sets that cost less to copy than to probe for each row.
func (d *equalityDeletes) mergeSmallSets(rows int64) {
	if len(d.sets) == 1 {
		return
	}
	merged := equalityKeySet{}
	d.sets = slices.DeleteFunc(d.sets, func(set equalityKeySet) bool {
		small := 2*int64(len(set)) < rows
		if small {
			maps.Copy(merged, set)
		}
		return small
	})
	d.sets = append(d.sets, merged)
}

func (r *Reader) readEqualityKeys(ctx context.Context, f *datafile.File, schema *iceberg.Schema, ids []int) (equalityKeySet, error) {
	src, err := r.openSource(ctx, f)
	if err != nil {
		return nil, err
	}
	defer src.close()
	// Writers differ in how they nest a key, so each is found by its id alone.
	keyFields, storedFields := make([]iceberg.NestedField, len(ids)), make([]parquet.Field, len(ids))
	for i, id := range ids {
		path, ok := r.getHistory().findPathToLeaf(id, schema)
		if ok {
			keyFields[i], ok = findLeaf([]iceberg.NestedField{path}, id)
		}
		if !ok {
			return nil, fmt.Errorf("%s: the equality field id %d is not a primitive column in any schema of the table", f.Path, id)
		}
		if storedFields[i], ok = parquet.FindField(src.fields, id); !ok {
			return nil, fmt.Errorf("%s: the equality delete file lacks its key column %q (field id %d)", f.Path, keyFields[i].Name, id)
		}
	}
	scanner := &rowScanner{source: src}
	if scanner.columns, err = src.bindColumns(keyFields, storedFields); err != nil {
		return nil, src.wrapError(err)
	}
	set := equalityKeySet{}
	var key []byte
	err = scanner.read(ctx, 0, src.parquet.RowGroupCount(), func(b *batch.Batch, _ []int32) error {
		for row := range b.Len {
			key = appendRowKey(key[:0], b.Columns, row)
			set[string(key)] = struct{}{}
		}
		return nil
	})
	return set, err
}

// filterRows removes the deleted rows of b from rows.
func (d *equalityDeletes) filterRows(rows []int32, schema *iceberg.Schema, b *batch.Batch) []int32 {
	var key []byte
	columns := getLeafVectors(schema, b, d.fieldIDs)
	return slices.DeleteFunc(rows, func(row int32) bool {
		key = appendRowKey(key[:0], columns, int(row))
		for _, set := range d.sets {
			if _, deleted := set[string(key)]; deleted {
				return true
			}
		}
		return false
	})
}

func getLeafVectors(schema *iceberg.Schema, b *batch.Batch, ids []int) []*batch.Vector {
	columns := make([]*batch.Vector, len(ids))
	for i, id := range ids {
		columns[i] = b.FindLeaf(schema, id)
	}
	return columns
}

// appendRowKey gives equal bytes to equal rows. Null equals null.
func appendRowKey(key []byte, columns []*batch.Vector, row int) []byte {
	for _, column := range columns {
		switch {
		case column.IsNull(row):
			key = append(key, 0)
		case len(column.Offsets) > 0:
			value := column.BytesAt(row)
			key = append(binary.AppendUvarint(key, uint64(len(value))+1), value...)
		default:
			key = column.Value(row).AppendKey(append(key, 1))
		}
	}
	return key
}
