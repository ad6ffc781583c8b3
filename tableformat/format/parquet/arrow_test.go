package parquet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch/batchtest"
	"icefs/test/must"
)

// These tests read files from Apache Arrow's writer, which shares no code with ours.

var (
	required, optional, repeated = parquet.Repetitions.Required, parquet.Repetitions.Optional, parquet.Repetitions.Repeated
	types                        = parquet.Types
)

// chunkWriter writes one chunk.
type chunkWriter func(file.ColumnChunkWriter)

func newChunkWriter[T any](values []T, definitions, repetitions []int16) chunkWriter {
	return func(w file.ColumnChunkWriter) {
		must.Get(w.(interface {
			WriteBatch([]T, []int16, []int16) (int64, error)
		}).WriteBatch(values, definitions, repetitions))
	}
}

func writeArrowFile(root schema.Node, options []parquet.WriterProperty, columns ...chunkWriter) []byte {
	var out bytes.Buffer
	w := file.NewParquetWriter(&out, newGroupNode("root", required, root), file.WithWriterProps(parquet.NewWriterProperties(options...)))
	rows := must.Get(w.AppendRowGroupChecked())
	for _, write := range columns {
		write(must.Get(rows.NextColumn()))
	}
	return must.Get(&out, w.Close()).Bytes()
}

func newGroupNode(name string, repetition parquet.Repetition, fields ...schema.Node) *schema.GroupNode {
	return must.Get(schema.NewGroupNode(name, repetition, fields, -1))
}

func newAnnotatedGroup(converted schema.ConvertedType, field schema.Node) schema.Node {
	return must.Get(schema.NewGroupNodeConverted("c", optional, schema.FieldList{field}, converted, -1))
}

func newLogicalNode(t schema.LogicalType, physical parquet.Type, length int) schema.Node {
	return must.Get(schema.NewPrimitiveNodeLogical("c", required, t, physical, length, -1))
}

// forEachEncodedFile yields files of one optional column in every encoding, page version and codec.
func forEachEncodedFile(rows int, yield func(name string, file []byte, expected []string)) {
	s := batchtest.NewGenerator(0)
	e := parquet.Encodings
	numbers := []parquet.Encoding{e.Plain, e.RLEDict, e.DeltaBinaryPacked, e.ByteStreamSplit}
	codecs := []compress.Compression{compress.Codecs.Uncompressed, compress.Codecs.Snappy, compress.Codecs.Gzip, compress.Codecs.Zstd, compress.Codecs.Brotli, compress.Codecs.Lz4Raw}
	next := 0
	for _, c := range []struct {
		physical  parquet.Type
		encodings []parquet.Encoding
		column    func() (chunkWriter, []string)
	}{
		// Arrow's writer corrupts RLE booleans, so the interop tests use pyarrow for those.
		{types.Boolean, []parquet.Encoding{e.Plain}, newChunkGenerator(s, rows, func() (bool, string) { n := s.IntN(2); return n == 1, fmt.Sprint(n) })},
		{types.Int32, numbers, newChunkGenerator(s, rows, func() (int32, string) { n := int32(s.Uint32()) >> s.IntN(32); return n, fmt.Sprint(n) })},
		{types.Int64, numbers, newChunkGenerator(s, rows, func() (int64, string) { n := int64(s.Uint64()) >> s.IntN(64); return n, fmt.Sprint(n) })},
		{types.Float, []parquet.Encoding{e.ByteStreamSplit}, newChunkGenerator(s, rows, func() (float32, string) {
			f := s.Float32()
			return f, fmt.Sprint(float64(f))
		})},
		{types.Double, []parquet.Encoding{e.Plain, e.RLEDict, e.ByteStreamSplit}, newChunkGenerator(s, rows, func() (float64, string) { f := s.Float64(); return f, fmt.Sprint(f) })},
		{types.ByteArray, []parquet.Encoding{e.Plain, e.RLEDict, e.DeltaLengthByteArray, e.DeltaByteArray}, newChunkGenerator(s, rows, func() (parquet.ByteArray, string) {
			text := s.GenerateValue(iceberg.BinaryType{}).Bytes()
			return []byte(text), fmt.Sprintf("%q", text)
		})},
		{types.FixedLenByteArray, []parquet.Encoding{e.Plain, e.RLEDict, e.ByteStreamSplit}, newChunkGenerator(s, rows, func() (parquet.FixedLenByteArray, string) {
			text := s.GenerateValue(iceberg.FixedTypeOf(3)).Bytes()
			return []byte(text), fmt.Sprintf("%q", text)
		})},
	} {
		for _, encoding := range c.encodings {
			for _, version := range []parquet.DataPageVersion{parquet.DataPageV1, parquet.DataPageV2} {
				next++
				options := []parquet.WriterProperty{
					parquet.WithDataPageVersion(version), parquet.WithCompression(codecs[next/2%len(codecs)]),
					parquet.WithDataPageSize(2000), parquet.WithBatchSize(333), parquet.WithDictionaryPageSizeLimit(4000),
					parquet.WithDictionaryDefault(encoding == e.RLEDict),
				}
				if encoding != e.RLEDict {
					options = append(options, parquet.WithEncoding(encoding))
				}
				column, expected := c.column()
				root := must.Get(schema.NewPrimitiveNode("c", optional, c.physical, -1, 3))
				yield(fmt.Sprint(c.physical, "/", encoding, "/v", version+1), writeArrowFile(root, options, column), expected)
			}
		}
	}
}

func newChunkGenerator[T any](s *batchtest.Generator, rows int, value func() (T, string)) func() (chunkWriter, []string) {
	return func() (chunkWriter, []string) {
		var values []T
		definitions, expected := make([]int16, rows), slices.Repeat([]string{"null"}, rows)
		for i := range rows {
			if i < rows/2 || s.IntN(4) > 0 {
				v, text := value()
				values, definitions[i], expected[i] = append(values, v), 1, text
			}
		}
		return newChunkWriter(values, definitions, nil), expected
	}
}

func TestEveryEncodingIsRead(t *testing.T) {
	forEachEncodedFile(maxBatchRows+1000, func(name string, file []byte, expected []string) {
		t.Run(name, func(t *testing.T) { assertRowsEqual(t, must.Get(readFile(file)), expected) })
	})
}

func TestLegacyListsAndMapsAreRead(t *testing.T) {
	number := func(repetition parquet.Repetition) schema.Node { return schema.NewInt32Node("n", repetition, -1) }
	list, numbers := schema.ConvertedTypes.List, []int32{1, 2, 3}
	rowStarts := []int16{0, 1, 0, 0, 0}
	twoLevels := newChunkWriter(numbers, []int16{2, 2, 0, 1, 2}, rowStarts)
	for name, c := range map[string]struct {
		root     schema.Node
		columns  []chunkWriter
		expected []string
	}{
		"a bare repeated field": {number(repeated), []chunkWriter{newChunkWriter(numbers, []int16{1, 1, 0, 1}, rowStarts[:4])}, []string{"[1, 2]", "[]", "[3]"}},
		"two levels":            {newAnnotatedGroup(list, number(repeated)), []chunkWriter{twoLevels}, []string{"[1, 2]", "null", "[]", "[3]"}},
		"Avro's structs":        {newAnnotatedGroup(list, newGroupNode("array", repeated, number(required))), []chunkWriter{twoLevels}, []string{"[{1}, {2}]", "null", "[]", "[{3}]"}},
		"Thrift's structs":      {newAnnotatedGroup(list, newGroupNode("c_tuple", repeated, number(required))), []chunkWriter{twoLevels}, []string{"[{1}, {2}]", "null", "[]", "[{3}]"}},
		"Hive's bag": {newAnnotatedGroup(list, newGroupNode("bag", repeated, number(optional))),
			[]chunkWriter{newChunkWriter(numbers[:2], []int16{3, 2, 0, 1, 3}, rowStarts)}, []string{"[1, null]", "null", "[]", "[2]"}},
		"two levels of lists": {newAnnotatedGroup(list, must.Get(schema.NewGroupNodeConverted("array", repeated, schema.FieldList{number(repeated)}, list, -1))),
			[]chunkWriter{newChunkWriter(numbers, []int16{3, 3, 3}, []int16{0, 2, 1})}, []string{"[[1, 2], [3]]"}},
		"a map annotated as its entries": {newAnnotatedGroup(schema.ConvertedTypes.MapKeyValue, newGroupNode("map", repeated, number(required), number(required))),
			[]chunkWriter{twoLevels, twoLevels}, []string{"[1 1, 2 2]", "null", "[]", "[3 3]"}},
		"Hive's map": {newAnnotatedGroup(schema.ConvertedTypes.Map, must.Get(schema.NewGroupNodeConverted("map", repeated, schema.FieldList{number(required), number(required)}, schema.ConvertedTypes.MapKeyValue, -1))),
			[]chunkWriter{twoLevels, twoLevels}, []string{"[1 1, 2 2]", "null", "[]", "[3 3]"}},
	} {
		t.Run(name, func(t *testing.T) {
			assertRowsEqual(t, must.Get(readFile(writeArrowFile(c.root, nil, c.columns...))), c.expected)
		})
	}
}

func TestLogicalTypesConvertToIcebergTypes(t *testing.T) {
	for _, c := range []struct {
		root          schema.Node
		column        chunkWriter
		typ, expected string
	}{
		{newLogicalNode(schema.NewIntLogicalType(32, false), types.Int32, 0), newChunkWriter([]int32{-1}, nil, nil), "long", "4294967295"},
		{newLogicalNode(schema.NewIntLogicalType(64, false), types.Int64, 0), newChunkWriter([]int64{-1}, nil, nil), "decimal(20, 0)", fmt.Sprintf("%q", append(make([]byte, 8), bytes.Repeat([]byte{0xff}, 8)...))},
		{newLogicalNode(schema.NewIntLogicalType(8, true), types.Int32, 0), newChunkWriter([]int32{-1}, nil, nil), "int", "-1"},
		{newLogicalNode(schema.NewTimestampLogicalType(true, schema.TimeUnitMillis), types.Int64, 0), newChunkWriter([]int64{-3}, nil, nil), "timestamptz", "-3000"},
		{newLogicalNode(schema.NewTimestampLogicalType(false, schema.TimeUnitNanos), types.Int64, 0), newChunkWriter([]int64{7}, nil, nil), "timestamp_ns", "7"},
		{newLogicalNode(schema.NewTimeLogicalType(true, schema.TimeUnitMillis), types.Int32, 0), newChunkWriter([]int32{3}, nil, nil), "time", "3000"},
		{newLogicalNode(schema.NewTimeLogicalType(true, schema.TimeUnitNanos), types.Int64, 0), newChunkWriter([]int64{3000}, nil, nil), "time", "3"},
		{newLogicalNode(schema.NewDecimalLogicalType(4, 2), types.FixedLenByteArray, 2), newChunkWriter([]parquet.FixedLenByteArray{{0xff, 0x80}}, nil, nil), "decimal(4, 2)", "-128"},
		{newLogicalNode(schema.NewDecimalLogicalType(4, 2), types.FixedLenByteArray, 16), newChunkWriter([]parquet.FixedLenByteArray{bytes.Repeat([]byte{0xff}, 16)}, nil, nil), "decimal(4, 2)", "-1"},
		{newLogicalNode(schema.NewDecimalLogicalType(12, 2), types.ByteArray, 0), newChunkWriter([]parquet.ByteArray{{1, 0}}, nil, nil), "decimal(12, 2)", "256"},
		{newLogicalNode(schema.Float16LogicalType{}, types.FixedLenByteArray, 2), newChunkWriter([]parquet.FixedLenByteArray{{1, 0x80}}, nil, nil), "float", fmt.Sprint(-math.Ldexp(1, -24))},
		{newLogicalNode(schema.EnumLogicalType{}, types.ByteArray, 0), newChunkWriter([]parquet.ByteArray{[]byte("A")}, nil, nil), "string", `"A"`},
	} {
		r := must.Get(openBytes(writeArrowFile(c.root, nil, c.column)))
		if actual, rows := r.Fields()[0].Type.String(), must.Get(readRows(r, r.Fields())); actual != c.typ || rows[0] != c.expected {
			t.Errorf("%s: got %s %s, expected %s %s", c.root.LogicalType(), actual, rows, c.typ, c.expected)
		}
	}
	r := must.Get(openBytes(writeArrowFile(newLogicalNode(schema.IntervalLogicalType{}, types.FixedLenByteArray, 12), nil, newChunkWriter([]parquet.FixedLenByteArray{make([]byte, 12)}, nil, nil))))
	if _, err := readRows(r, r.Fields()); !errors.Is(err, errkind.Unsupported) {
		t.Errorf("an interval: %v", err)
	}
}

func TestInt96KeepsRangeAndPrecision(t *testing.T) {
	read := func(when time.Time, as iceberg.Type, exact bool) ([]string, error) {
		var value parquet.Int96
		midnight := when.Truncate(24 * time.Hour)
		binary.LittleEndian.PutUint64(value[:], uint64(when.Sub(midnight)))
		binary.LittleEndian.PutUint32(value[8:], uint32(midnight.Unix()/86400+2440588))
		r := must.Get(openBytes(writeArrowFile(schema.NewInt96Node("c", required, -1), nil, newChunkWriter([]parquet.Int96{value}, nil, nil))))
		field := r.Fields()[0]
		field.Type, field.RequireExact = as, exact
		return readRows(r, []Field{field})
	}
	last, withNanos := time.Date(9999, 12, 31, 23, 59, 59, 999999000, time.UTC), time.Unix(-1, 1999)
	for _, when := range []time.Time{last, {}, withNanos} {
		assertRowsEqual(t, must.Get(read(when, iceberg.TimestampType{}, false)), []string{fmt.Sprint(when.UnixMicro())})
	}
	assertRowsEqual(t, must.Get(read(withNanos, iceberg.TimestampNsType{}, true)), []string{fmt.Sprint(withNanos.UnixNano())})
	if _, err := read(last, iceberg.TimestampNsType{}, false); !errors.Is(err, errkind.Invalid) {
		t.Errorf("the year 9999 in nanoseconds: %v", err)
	}
	if _, err := read(withNanos, iceberg.TimestampType{}, true); !errors.Is(err, errkind.Invalid) {
		t.Errorf("nanoseconds that would be lost: %v", err)
	}
}

func TestBothFramingsOfLz4AreRead(t *testing.T) {
	text := bytes.Repeat([]byte("iceberg "), 40)
	unframed := make([]byte, lz4.CompressBlockBound(len(text)))
	unframed = unframed[:must.Get(lz4.CompressBlock(text, unframed, nil))]
	framed := append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(len(text))), uint32(len(unframed))), unframed...)
	for copies, source := range map[int][]byte{1: unframed, 2: slices.Repeat(framed, 2)} {
		actual := make([]byte, copies*len(text))
		if err := decompress(format.Lz4, actual, source); err != nil || !bytes.Equal(actual, slices.Repeat(text, copies)) {
			t.Errorf("%d blocks: %q, %v", copies, actual, err)
		}
	}
}

func TestBitPackedLevelsAreRead(t *testing.T) {
	var d rleDecoder // The bytes are the example of Parquet's specification.
	must.Get(startLevels(&d, 7, format.BitPacked, []byte{0b00000101, 0b00111001, 0b01110111}, 8))
	actual := make([]int32, 8)
	if err := d.readValues(actual, 8); err != nil || !slices.Equal(actual, []int32{0, 1, 2, 3, 4, 5, 6, 7}) {
		t.Errorf("got %v, %v", actual, err)
	}
}

func TestEncodeFooterOmitsUnknownNullCount(t *testing.T) {
	data := writeArrowFile(schema.NewInt32Node("c", optional, -1), []parquet.WriterProperty{parquet.WithStats(false)}, newChunkWriter([]int32{1}, []int16{0, 1}, nil))
	r := must.Get(openBytes(data))
	data = append(data[:r.FooterOffset()], must.Get(EncodeFooter(r.Metadata()))...)
	assertRowsEqual(t, must.Get(readFile(data)), []string{"null", "1"})
	chunk := must.Get(must.Get(file.NewParquetReader(bytes.NewReader(data))).MetaData().RowGroup(0).ColumnChunk(0))
	if stats := must.Get(chunk.Statistics()); stats != nil && stats.HasNullCount() {
		t.Errorf("the footer counts %d nulls", stats.NullCount())
	}
}
