package manifest

import (
	"fmt"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/avro"
)

// entryEncoder encodes the entries of one manifest.
type entryEncoder struct {
	version        int
	manifest       *Manifest
	partitionTypes []iceberg.Type
	columns        []datafile.ColumnStats
}

func (w *entryEncoder) validateEntry(e Entry) error {
	f, isData := e.File, e.File.Content == iceberg.EntryContentData
	switch {
	case f.SpecID != w.manifest.SpecID || len(f.Partition) != len(w.partitionTypes):
		return fmt.Errorf("%s is not of partition spec %d", f.Path, w.manifest.SpecID)
	case isData != (w.manifest.Content == iceberg.ManifestContentData):
		return fmt.Errorf("%s: data files and delete files cannot share a manifest", f.Path)
	case !isData && w.version < 2, f.IsDeletionVector() && w.version < 3:
		return fmt.Errorf("%s: format version %d has no such delete files", f.Path, w.version)
	case e.Status != iceberg.EntryStatusADDED && f.DataSequence < 0:
		return fmt.Errorf("%s has not been committed, so it can only be added", f.Path)
	}
	for i, t := range w.partitionTypes {
		if size, fixed := getFixedSize(t); fixed && !f.Partition[i].IsNull() {
			_, isDecimal := t.(iceberg.DecimalType)
			if n := len(batch.EncodeBound(t, f.Partition[i])); n > size || n < size && !isDecimal {
				return errkind.Invalid.Errorf("%s: the value of partition field %d does not fit the type %s", f.Path, i, t)
			}
		}
	}
	return nil
}

func (w *entryEncoder) appendEntry(dst []byte, e Entry) []byte {
	f := e.File
	snapshotID, fileSequence := w.manifest.SnapshotID, &f.FileSequence
	switch e.Status {
	case iceberg.EntryStatusEXISTING:
		snapshotID = f.SnapshotID
	case iceberg.EntryStatusADDED:
		fileSequence = nil
	}
	dst = avro.AppendLong(dst, e.Status)
	if w.version == 1 {
		return w.appendDataFile(avro.AppendLong(dst, snapshotID), f)
	}
	dst = avro.AppendOptionalLong(dst, &snapshotID)
	dst = avro.AppendOptionalLong(dst, getExplicitSequence(e))
	dst = avro.AppendOptionalLong(dst, fileSequence)
	return w.appendDataFile(avro.AppendLong(dst, f.Content), f)
}

// v1BlockSize is block_size_in_bytes, which format v1 requires and readers ignore.
const v1BlockSize = 64 << 20

func (w *entryEncoder) appendDataFile(dst []byte, f *datafile.File) []byte {
	dst = avro.AppendBytes(avro.AppendBytes(dst, f.Path), f.Format)
	for i, t := range w.partitionTypes {
		dst = appendPartitionValue(dst, t, f.Partition[i])
	}
	dst = avro.AppendLong(avro.AppendLong(dst, f.RowCount), f.Size)
	if w.version == 1 {
		dst = avro.AppendLong(dst, v1BlockSize)
	}

	w.columns = f.Stats.AppendAll(w.columns[:0])
	dst = w.appendCounts(dst, func(c *datafile.ColumnStats) int64 { return c.Size })
	dst = w.appendCounts(dst, func(c *datafile.ColumnStats) int64 { return c.ValueCount })
	dst = w.appendCounts(dst, func(c *datafile.ColumnStats) int64 { return c.NullCount })
	dst = w.appendCounts(dst, func(c *datafile.ColumnStats) int64 { return c.NaNCount })
	dst = w.appendBounds(dst, func(c *datafile.ColumnStats) []byte { return c.Lower })
	dst = w.appendBounds(dst, func(c *datafile.ColumnStats) []byte { return c.Upper })

	dst = avro.AppendOptionalLongArray(avro.AppendOptionalBytes(dst, f.KeyMetadata), f.SplitOffsets)
	if w.version == 1 {
		return avro.AppendOptionalLong(dst, f.SortOrderID)
	}
	dst = avro.AppendOptionalLong(avro.AppendOptionalLongArray(dst, f.EqualityIDs), f.SortOrderID)
	if w.version > 2 {
		dst = avro.AppendOptionalLong(dst, f.FirstRowID)
	}
	if f.ReferencedFile == "" {
		dst = append(dst, avro.NullBranch)
	} else {
		dst = avro.AppendBytes(append(dst, avro.ValueBranch), f.ReferencedFile)
	}
	switch {
	case f.IsDeletionVector():
		dst = avro.AppendOptionalLong(avro.AppendOptionalLong(dst, &f.ContentOffset), &f.ContentSize)
	case w.version > 2:
		dst = append(dst, avro.NullBranch, avro.NullBranch)
	}
	return dst
}

func (w *entryEncoder) appendCounts(dst []byte, count func(*datafile.ColumnStats) int64) []byte {
	return w.appendColumnMap(dst,
		func(c *datafile.ColumnStats) bool { return count(c) >= 0 },
		func(dst []byte, c *datafile.ColumnStats) []byte { return avro.AppendLong(dst, count(c)) })
}

func (w *entryEncoder) appendBounds(dst []byte, bound func(*datafile.ColumnStats) []byte) []byte {
	return w.appendColumnMap(dst,
		func(c *datafile.ColumnStats) bool { return bound(c) != nil },
		func(dst []byte, c *datafile.ColumnStats) []byte { return avro.AppendBytes(dst, bound(c)) })
}

// appendColumnMap appends a map from column id to one statistic.
func (w *entryEncoder) appendColumnMap(dst []byte, cached func(*datafile.ColumnStats) bool, value func([]byte, *datafile.ColumnStats) []byte) []byte {
	n := 0
	for i := range w.columns {
		if cached(&w.columns[i]) {
			n++
		}
	}
	dst = append(dst, avro.ValueBranch)
	if n > 0 {
		dst = avro.AppendLong(dst, n)
	}
	for i := range w.columns {
		if c := &w.columns[i]; cached(c) {
			dst = value(avro.AppendLong(dst, c.ID), c)
		}
	}
	return append(dst, 0)
}

func getFixedSize(t iceberg.Type) (int, bool) {
	switch t := t.(type) {
	case iceberg.UUIDType:
		return 16, true
	case iceberg.FixedType:
		return t.Len(), true
	case iceberg.DecimalType:
		return batch.GetDecimalSize(t), true
	}
	return 0, false
}

func appendPartitionValue(dst []byte, t iceberg.Type, v batch.Value) []byte {
	if v.IsNull() {
		return append(dst, avro.NullBranch)
	}
	dst = append(dst, avro.ValueBranch)
	switch t := t.(type) {
	case iceberg.StringType, iceberg.BinaryType:
		return avro.AppendBytes(dst, v.Bytes())
	case iceberg.BooleanType, iceberg.Float32Type, iceberg.Float64Type, iceberg.UUIDType, iceberg.FixedType:
		return append(dst, batch.EncodeBound(t, v)...)
	case iceberg.DecimalType:
		minimal := batch.EncodeBound(t, v)
		for range batch.GetDecimalSize(t) - len(minimal) {
			dst = append(dst, byte(int8(minimal[0])>>7))
		}
		return append(dst, minimal...)
	}
	return avro.AppendLong(dst, v.Int())
}
