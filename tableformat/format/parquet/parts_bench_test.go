package parquet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	parquetgo "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/test/must"
)

func BenchmarkFooter(b *testing.B) {
	rows := newBenchmarkRows(100)
	file, _ := writeFile(b, benchmarkSchema, Options{}, rows, rows, rows, rows, rows, rows, rows, rows, rows, rows)
	r := must.Get(openBytes(file))
	footer := file[r.FooterOffset() : len(file)-8]
	compareCPUTime(b, "decode",
		func() { must.Get(decodeFooter(footer)) },
		func() { must.Do(thrift.Unmarshal(&compactProtocol, footer, new(format.FileMetaData))) })
	compareCPUTime(b, "encode",
		func() { must.Get(EncodeFooter(r.Metadata())) },
		func() { must.Get(thrift.Marshal(&compactProtocol, r.Metadata())) })
}

func BenchmarkDecodePage(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	indexes, levels := make([]int32, benchmarkRowCount), make([]uint8, benchmarkRowCount)
	for i := range indexes {
		indexes[i], levels[i] = random.Int32N(1000), uint8(boolToInt(random.IntN(10) > 0))
	}
	compareRLE := func(name string, page []byte, bitWidth int, decodeWithLibrary func(page []byte)) {
		page = batch.Grow(page, pagePadding)
		compareCPUTime(b, name, func() {
			var d rleDecoder
			d.start(page, bitWidth)
			must.Do(d.readValues(indexes, 1<<bitWidth))
		}, func() { decodeWithLibrary(page) })
	}
	indexEncoding, levelEncoding := rle.Encoding{BitWidth: 10}, rle.Encoding{BitWidth: 1}
	compareRLE("rle_indexes", must.Get(indexEncoding.EncodeInt32(nil, indexes)), 10,
		func(page []byte) { must.Get(indexEncoding.DecodeInt32(indexes, page)) })
	compareRLE("rle_levels", must.Get(levelEncoding.EncodeLevels(nil, levels)), 1,
		func(page []byte) { must.Get(levelEncoding.DecodeLevels(levels, page)) })

	rows := newBenchmarkRows(benchmarkRowCount)
	compareValues := func(name string, encoding format.Encoding, expected *batch.Vector, page []byte, decodeWithLibrary func(v *batch.Vector, page []byte)) {
		page, v := batch.Grow(page, pagePadding), batch.NewVector(expected.Type)
		_, width := getNumberBytes(expected)
		d := valueDecoder{physicalType: physicalTypesByLayout[batch.GetLayout(v.Type)], width: width}
		decode := func() {
			v.Reset()
			must.Do(d.startPage(encoding, page, expected.Len))
			must.Do(d.readValues(v, expected.Len))
		}
		decode()
		require.Equal(b, expected.Value(v.Len-1), v.Value(v.Len-1))
		compareCPUTime(b, name, decode, func() { decodeWithLibrary(v, page) })
	}
	times, prices, names := rows.Columns[timeColumn], rows.Columns[priceColumn], rows.Columns[nameColumn]
	compareValues("delta_int64", format.DeltaBinaryPacked, times, must.Get(parquetgo.DeltaBinaryPacked.EncodeInt64(nil, times.Int64)),
		func(v *batch.Vector, page []byte) { must.Get(parquetgo.DeltaBinaryPacked.DecodeInt64(v.Int64, page)) })
	compareValues("delta_byte_array", format.DeltaByteArray, names, must.Get(parquetgo.DeltaByteArray.EncodeByteArray(nil, names.Bytes, names.Offsets)),
		func(v *batch.Vector, page []byte) {
			var err error
			v.Bytes, v.Offsets, err = parquetgo.DeltaByteArray.DecodeByteArray(v.Bytes, page, v.Offsets)
			must.Do(err)
		})
	compareValues("byte_stream_split", format.ByteStreamSplit, prices, must.Get(parquetgo.ByteStreamSplit.EncodeDouble(nil, prices.Float64)),
		func(v *batch.Vector, page []byte) { must.Get(parquetgo.ByteStreamSplit.DecodeDouble(v.Float64, page)) })
}

// BenchmarkBuildDictionary compares dictionaryBuilder, which uses parquet-go's hash table, with parquet-go's Dictionary.
func BenchmarkBuildDictionary(b *testing.B) {
	rows := newBenchmarkRows(benchmarkRowCount)
	random, numbers := rand.New(rand.NewPCG(1, 2)), batch.NewVector(iceberg.Int64Type{})
	for range rows.Len {
		numbers.AppendValue(batch.Int(random.Int64N(20_000)))
	}
	for libraryType, v := range map[parquetgo.Type]*batch.Vector{parquetgo.Int64Type: numbers, parquetgo.ByteArrayType: rows.Columns[cityColumn]} {
		var builder dictionaryBuilder
		indexes, values := make([]int32, v.Len), []parquetgo.Value{}
		dictionary := libraryType.NewDictionary(0, 0, libraryType.NewValues(nil, nil))
		compareCPUTime(b, v.Type.String(),
			func() { require.True(b, builder.tryBuild(v, defaultDictionaryBytes)) },
			func() {
				values = appendLibraryValues(values[:0], v, 0)
				dictionary.Reset()
				dictionary.Insert(indexes, values)
			})
	}
}

// BenchmarkCodec compresses and decompresses one plain-encoded page of each column.
// gzip, brotli and LZ4 are compressed by parquet-go.
func BenchmarkCodec(b *testing.B) {
	rows := newBenchmarkRows(benchmarkRowCount / 4)
	var pages [][]byte
	for i, leaf := range must.Get(buildFileSchema(benchmarkSchema.Fields())).leaves {
		pages = append(pages, appendPlain(nil, leaf, rows.Columns[i], 0, rows.Len))
	}
	for _, name := range []string{"zstd", "snappy", "gzip", "lz4", "brotli"} {
		codec := codecsByName[name]
		libraryCodec, compressed, buffer := getLibraryCodec(codec), make([][]byte, len(pages)), make([]byte, 4<<20)
		for i, page := range pages {
			compressed[i] = must.Get(libraryCodec.Encode(nil, page))
		}
		forEachPage := func(process func(i int)) func() {
			return func() {
				for i := range pages {
					process(i)
				}
			}
		}
		if codec == format.Zstd || codec == format.Snappy {
			compareCPUTime(b, "compress_"+name,
				forEachPage(func(i int) { must.Get(newCompressor(codec, 0, i == priceColumn)(buffer, pages[i])) }),
				forEachPage(func(i int) { must.Get(libraryCodec.Encode(buffer, pages[i])) }))
		}
		if codec == format.Zstd {
			compareCPUTime(b, "compress_zstd_doubles",
				func() { must.Get(newCompressor(codec, 0, true)(buffer, pages[priceColumn])) },
				func() { must.Get(libraryCodec.Encode(buffer, pages[priceColumn])) })
		}
		compareCPUTime(b, "decompress_"+name,
			forEachPage(func(i int) { must.Do(decompress(codec, buffer[:len(pages[i])], compressed[i])) }),
			forEachPage(func(i int) { must.Get(libraryCodec.Decode(buffer, compressed[i])) }))
	}
}

// BenchmarkDamagedInput reports the memory that each implementation allocates for a small input that declares a large size.
func BenchmarkDamagedInput(b *testing.B) {
	const declaredCount = 1 << 25
	output := make([]byte, 1000)

	longRun := append(binary.AppendUvarint(nil, declaredCount<<1), 0)
	compareAllocation(b, "rle", longRun, func() {
		var d rleDecoder
		d.start(longRun, 1)
		must.Do(d.readValues(make([]int32, maxBatchRows), 2))
	}, func() { _, _ = (&rle.Encoding{BitWidth: 1}).DecodeInt32(nil, longRun) })

	// Each block of 65,536 equal values takes 2 bytes.
	deltas := binary.AppendUvarint(append(binary.AppendUvarint(nil, 1<<16), 1), declaredCount)
	deltas = append(deltas, make([]byte, 1+2*declaredCount>>16)...)
	compareAllocation(b, "delta", deltas, func() {
		d := valueDecoder{physicalType: format.Int64, width: 8}
		must.Do(d.startPage(format.DeltaBinaryPacked, deltas, declaredCount))
		must.Do(d.readValues(batch.NewVector(iceberg.Int64Type{}), maxBatchRows))
	}, func() { _, _ = parquetgo.DeltaBinaryPacked.DecodeInt64(nil, deltas) })

	for codec, page := range map[format.CompressionCodec][]byte{
		format.Snappy: binary.AppendUvarint(nil, 8*declaredCount),
		format.Zstd:   must.Get(parquetgo.Zstd.Encode(nil, make([]byte, 2*declaredCount))),
		format.Gzip:   must.Get(parquetgo.Gzip.Encode(nil, make([]byte, 2*declaredCount))),
		format.Brotli: must.Get(parquetgo.Brotli.Encode(nil, make([]byte, 2*declaredCount))),
		format.Lz4Raw: must.Get(parquetgo.Lz4Raw.Encode(nil, make([]byte, 2*declaredCount))),
	} {
		compareAllocation(b, codec.String(), page,
			func() { require.Error(b, decompress(codec, output, page)) },
			func() { _, _ = getLibraryCodec(codec).Decode(output, page) })
	}

	// Each byte opens a struct. parquet-go's stack grows with the depth, and the process exits at 1 GB.
	nested := bytes.Repeat([]byte{15<<4 | byte(thrift.STRUCT)}, 100_000)
	compareAllocation(b, "footer", nested, func() {
		_, err := decodeFooter(nested)
		require.Error(b, err)
	}, func() { _ = thrift.Unmarshal(&compactProtocol, nested, new(format.FileMetaData)) })

	for name, header := range map[string]format.PageHeader{
		"page_size":        {CompressedPageSize: 8 * declaredCount, DataPageHeader: thrift.New(format.DataPageHeader{NumValues: minDictionaryValues})},
		"page_value_count": {CompressedPageSize: int32(1 + len(longRun)), DataPageHeader: thrift.New(format.DataPageHeader{NumValues: declaredCount})},
	} {
		header.UncompressedPageSize, header.DataPageHeader.V.Encoding = header.CompressedPageSize, format.RLEDictionary
		file := buildFileWithDataPage(b, &header, append([]byte{1}, longRun...))
		compareAllocation(b, name, file, func() {
			_, err := readFile(file)
			require.Error(b, err)
		}, func() {
			pages := must.Get(parquetgo.OpenFile(bytes.NewReader(file), int64(len(file)))).RowGroups()[0].ColumnChunks()[0].Pages()
			defer pages.Close()
			_, _ = pages.ReadPage()
		})
	}
}

// buildFileWithDataPage returns a file of one dictionary-encoded column, with its only data page replaced.
func buildFileWithDataPage(b *testing.B, header *format.PageHeader, page []byte) []byte {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "c", Type: iceberg.Int32Type{}, Required: true})
	rows := batch.New(schema)
	rows.Len = minDictionaryValues
	rows.Columns[0].AppendRepeat(batch.Int(1), rows.Len)
	file, _ := writeFile(b, schema, Options{Codec: "none"}, rows)
	footer := must.Get(openBytes(file)).Metadata()
	chunk := &footer.RowGroups[0].Columns[0].MetaData
	file = slices.Concat(file[:chunk.DataPageOffset], must.Get(thrift.Marshal(&compactProtocol, header)), page)
	chunk.TotalCompressedSize = int64(len(file) - len(magic))
	chunk.TotalUncompressedSize = chunk.TotalCompressedSize
	return append(file, must.Get(EncodeFooter(footer))...)
}
