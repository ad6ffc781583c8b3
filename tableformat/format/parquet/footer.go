package parquet

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
)

// Paths in a footer, by Thrift field id. The library decodes an absent field id or null count as 0.
var (
	elementNamePath = []int16{2, 4}
	fieldIDPath     = []int16{2, 9}
	chunkPath       = []int16{4, 1, 2}
	nullCountPath   = []int16{4, 1, 3, 12, 3}
)

// decodeFooter sets an absent null count to -1, and an absent field id to NoFieldID.
func decodeFooter(data []byte) (*format.FileMetaData, error) {
	var hasNullCount, hasID []bool
	meta := new(format.FileMetaData)
	_, err := decodeThrift(data, meta, func(path []int16) {
		switch {
		case slices.Equal(path, chunkPath):
			hasNullCount = append(hasNullCount, false)
		case slices.Equal(path, nullCountPath) && len(hasNullCount) > 0:
			hasNullCount[len(hasNullCount)-1] = true
		case slices.Equal(path, elementNamePath):
			hasID = append(hasID, false)
		case slices.Equal(path, fieldIDPath) && len(hasID) > 0:
			hasID[len(hasID)-1] = true
		}
	})
	if err != nil {
		return nil, newDamagedError("its footer cannot be read: %v", err)
	}
	next := 0
	for _, group := range meta.RowGroups {
		for i := range group.Columns {
			if next >= len(hasNullCount) || !hasNullCount[next] {
				group.Columns[i].MetaData.Statistics.NullCount = -1
			}
			next++
		}
	}
	markAbsentFieldIDs(meta, hasID)
	return meta, nil
}

// markAbsentFieldIDs leaves the id 0 on at most one element: some writers put it on every column to mean none.
func markAbsentFieldIDs(meta *format.FileMetaData, hasID []bool) {
	var zeroIndexes []int
	for i := range meta.Schema {
		element := &meta.Schema[i]
		if element.FieldID != 0 {
			continue
		}
		element.FieldID = NoFieldID
		// icefs 0.1.0 omitted the id 0, and no other id of a column.
		isOmittedZero := meta.CreatedBy == createdByVersion1 && element.RepetitionType.V != format.Repeated
		if i > 0 && (i < len(hasID) && hasID[i] || isOmittedZero) {
			zeroIndexes = append(zeroIndexes, i)
		}
	}
	if len(zeroIndexes) == 1 {
		meta.Schema[zeroIndexes[0]].FieldID = 0
	}
}

// EncodeFooter returns the end of a Parquet file: the metadata, its length and
// the magic bytes. A null count of -1 is left out, as are a row group's sort
// order and size statistics, which need not hold under another schema.
func EncodeFooter(meta *format.FileMetaData) ([]byte, error) {
	schema, err := encodeSchema(meta.Schema)
	if err != nil {
		return nil, err
	}
	var groups thriftWriter
	for i := range meta.RowGroups {
		groups.writeRowGroup(&meta.RowGroups[i])
	}
	return appendFooter(nil, meta, schema, groups.data, len(meta.RowGroups))
}

// encodedElement is format.SchemaElement with a field id that is also written when it is 0.
type encodedElement struct {
	Type           thrift.Null[format.Type]                `thrift:"1,optional"`
	TypeLength     thrift.Null[int32]                      `thrift:"2,optional"`
	RepetitionType thrift.Null[format.FieldRepetitionType] `thrift:"3,optional"`
	Name           string                                  `thrift:"4,required"`
	NumChildren    thrift.Null[int32]                      `thrift:"5,optional"`
	ConvertedType  thrift.Null[deprecated.ConvertedType]   `thrift:"6,optional"`
	Scale          thrift.Null[int32]                      `thrift:"7,optional"`
	Precision      thrift.Null[int32]                      `thrift:"8,optional"`
	FieldID        thrift.Null[int32]                      `thrift:"9,optional"`
	LogicalType    format.LogicalType                      `thrift:"10,optional"`
}

func encodeSchema(elements []format.SchemaElement) ([]byte, error) {
	var out []byte
	for _, e := range elements {
		element, err := thrift.Marshal(&compactProtocol, &encodedElement{
			e.Type, e.TypeLength, e.RepetitionType, e.Name, e.NumChildren, e.ConvertedType, e.Scale, e.Precision,
			thrift.Null[int32]{V: e.FieldID, Valid: e.FieldID != NoFieldID}, e.LogicalType,
		})
		if err != nil {
			return nil, err
		}
		out = append(out, element...)
	}
	return out, nil
}

// appendFooter takes meta's schema and row groups already encoded.
func appendFooter(dst []byte, meta *format.FileMetaData, schema, groups []byte, groupCount int) ([]byte, error) {
	t := thriftWriter{data: dst}
	t.writeStruct(func() {
		t.writeInt32(1, meta.Version)
		t.writeListHeader(2, thrift.STRUCT, len(meta.Schema))
		t.data = append(t.data, schema...)
		t.writeInt64(3, meta.NumRows)
		t.writeListHeader(4, thrift.STRUCT, groupCount)
		t.data = append(t.data, groups...)
		if len(meta.KeyValueMetadata) > 0 {
			t.writeListHeader(5, thrift.STRUCT, len(meta.KeyValueMetadata))
			for _, pair := range meta.KeyValueMetadata {
				t.writeStruct(func() {
					t.writeBinary(1, []byte(pair.Key))
					t.writeBinary(2, []byte(pair.Value))
				})
			}
		}
		if meta.CreatedBy != "" {
			t.writeBinary(6, []byte(meta.CreatedBy))
		}
		unknownOrder := func(order format.ColumnOrder) bool { return order.Value == nil }
		if len(meta.ColumnOrders) > 0 && !slices.ContainsFunc(meta.ColumnOrders, unknownOrder) {
			t.writeListHeader(7, thrift.STRUCT, len(meta.ColumnOrders))
			for range meta.ColumnOrders {
				t.writeStruct(func() { t.writeStructField(1, func() {}) })
			}
		}
	})
	size := len(t.data) - len(dst)
	if size > math.MaxInt32 {
		return nil, errkind.TooLarge.Errorf("a Parquet footer of %d bytes is more than the format allows", size)
	}
	return append(binary.LittleEndian.AppendUint32(t.data, uint32(size)), magic...), nil
}

func (t *thriftWriter) writeRowGroup(group *format.RowGroup) {
	t.writeStruct(func() {
		t.writeListHeader(1, thrift.STRUCT, len(group.Columns))
		for i := range group.Columns {
			t.writeColumnChunk(&group.Columns[i])
		}
		t.writeInt64(2, group.TotalByteSize)
		t.writeInt64(3, group.NumRows)
		t.writeIfPositive(5, group.FileOffset)
		t.writeIfPositive(6, group.TotalCompressedSize)
	})
}

func (t *thriftWriter) writeColumnChunk(chunk *format.ColumnChunk) {
	t.writeStruct(func() {
		t.writeInt64(2, chunk.FileOffset)
		t.writeStructField(3, func() { t.writeColumnMetadata(&chunk.MetaData) })
		if chunk.OffsetIndexOffset > 0 {
			t.writeInt64(4, chunk.OffsetIndexOffset)
			t.writeInt32(5, chunk.OffsetIndexLength)
		}
		if chunk.ColumnIndexOffset > 0 {
			t.writeInt64(6, chunk.ColumnIndexOffset)
			t.writeInt32(7, chunk.ColumnIndexLength)
		}
	})
}

func (t *thriftWriter) writeColumnMetadata(meta *format.ColumnMetaData) {
	t.writeInt32(1, int32(meta.Type))
	t.writeListHeader(2, thrift.I32, len(meta.Encoding))
	for _, encoding := range meta.Encoding {
		t.data = binary.AppendVarint(t.data, int64(encoding))
	}
	t.writeListHeader(3, thrift.BINARY, len(meta.PathInSchema))
	for _, name := range meta.PathInSchema {
		t.data = append(binary.AppendUvarint(t.data, uint64(len(name))), name...)
	}
	t.writeInt32(4, int32(meta.Codec))
	t.writeInt64(5, meta.NumValues)
	t.writeInt64(6, meta.TotalUncompressedSize)
	t.writeInt64(7, meta.TotalCompressedSize)
	t.writeInt64(9, meta.DataPageOffset)
	t.writeIfPositive(11, meta.DictionaryPageOffset)
	t.writeStatistics(&meta.Statistics)
	if len(meta.EncodingStats) > 0 {
		t.writeListHeader(13, thrift.STRUCT, len(meta.EncodingStats))
		for _, pages := range meta.EncodingStats {
			t.writeStruct(func() {
				t.writeInt32(1, int32(pages.PageType))
				t.writeInt32(2, int32(pages.Encoding))
				t.writeInt32(3, pages.Count)
			})
		}
	}
	if meta.BloomFilterOffset > 0 {
		t.writeInt64(14, meta.BloomFilterOffset)
		if meta.BloomFilterLength > 0 {
			t.writeInt32(15, meta.BloomFilterLength)
		}
	}
}

func (t *thriftWriter) writeStatistics(stats *format.Statistics) {
	if stats.NullCount < 0 && stats.Max == nil && stats.MaxValue == nil {
		return
	}
	t.writeStructField(12, func() {
		t.writeBinary(1, stats.Max)
		t.writeBinary(2, stats.Min)
		if stats.NullCount >= 0 {
			t.writeInt64(3, stats.NullCount)
		}
		t.writeBinary(5, stats.MaxValue)
		t.writeBinary(6, stats.MinValue)
	})
}

// GetChunkOffset returns the offset of a chunk's first page. Some writers give 0, or an
// offset past the data, for a dictionary that they do not have.
func GetChunkOffset(meta *format.ColumnMetaData) int64 {
	if dictionary := meta.DictionaryPageOffset; dictionary > 0 && (dictionary < meta.DataPageOffset || meta.DataPageOffset == 0) {
		return dictionary
	}
	return meta.DataPageOffset
}
