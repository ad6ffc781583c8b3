package parquet

import (
	"encoding/binary"
	"hash/crc32"
	"sort"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// chunkEncoder holds the reusable buffers for encoding column chunks.
type chunkEncoder struct {
	shredder
	dictionary             dictionaryBuilder
	page, runs, compressed []byte

	// The chunk being encoded.
	encoder *Encoder
	leaf    *leafColumn
	meta    *format.ColumnMetaData
	out     thriftWriter
}

var chunkEncoders pool[chunkEncoder]

// maxWrittenHeaderBytes bounds the size of a page header that writePage produces.
const maxWrittenHeaderBytes = 64

// encodeChunk appends a leaf's chunk to the group.
func (c *chunkEncoder) encodeChunk(e *Encoder, g *RowGroup, l *leafColumn, in columnLevels, values *batch.Vector) error {
	if err := validateFixedLengths(l, values); err != nil {
		return err
	}
	start := len(g.Data)
	c.encoder, c.leaf, c.out = e, l, thriftWriter{data: g.Data}
	c.meta = &g.chunks[l.index].MetaData
	*c.meta = format.ColumnMetaData{
		Type: l.element.Type.V, PathInSchema: l.path, Codec: e.codec, NumValues: int64(in.count), Encoding: plainEncodings,
	}
	distinct, encoding := values, format.Plain
	if c.meta.Type != format.Boolean && c.dictionary.tryBuild(values, e.options.DictionaryBytes) {
		distinct, encoding = &c.dictionary.entries, plainDictionary
		c.meta.Encoding = dictionaryEncodings
		c.page = appendPlain(c.page[:0], l, distinct, 0, distinct.Len)
		if err := c.writePage(format.DictionaryPage, encoding, distinct.Len); err != nil {
			return err
		}
	}
	c.meta.DataPageOffset = int64(len(c.out.data) - start)
	for level, value := 0, 0; level < in.count; {
		endLevel, endValue := c.findPageEnd(in, values, level, value, encoding)
		if err := c.fillPage(in, values, encoding, level, endLevel, value, endValue); err != nil {
			return err
		}
		if err := c.writePage(format.DataPage, encoding, endLevel-level); err != nil {
			return err
		}
		level, value = endLevel, endValue
	}
	g.Data, c.out = c.out.data, thriftWriter{}
	c.meta.TotalCompressedSize = int64(len(g.Data) - start)
	g.stats[l.index] = l.computeStats(in.count, values, distinct)
	c.meta.Statistics = l.buildFooterStats(g.stats[l.index])
	return nil
}

var (
	plainEncodings      = []format.Encoding{format.Plain, format.RLE}
	dictionaryEncodings = []format.Encoding{plainDictionary, format.RLE}
)

// validateFixedLengths checks FIXED_LEN_BYTE_ARRAY values, where one wrong length would misalign all later values.
func validateFixedLengths(l *leafColumn, values *batch.Vector) error {
	if l.element.Type.V != format.FixedLenByteArray {
		return nil
	}
	expected := int(l.element.TypeLength.V)
	if _, isDecimal := l.Type.(iceberg.DecimalType); isDecimal {
		expected = 16
	}
	for i := range values.Len {
		if actual := len(values.BytesAt(i)); actual != expected {
			return errkind.Invalid.Errorf("column %q is %s, but a value has %d bytes", l.dottedName, l.Type, actual)
		}
	}
	return nil
}

// findPageEnd returns the end indexes of the page that starts at the indexes level and value. A page ends with the row that
// reaches PageBytes.
func (c *chunkEncoder) findPageEnd(in columnLevels, values *batch.Vector, level, value int, encoding format.Encoding) (int, int) {
	limit := c.encoder.options.PageBytes
	valuesPerPage := max(limit/4, 1)
	if encoding == format.Plain {
		valuesPerPage = 1 + sort.Search(values.Len-value, func(n int) bool { return estimatePlainSize(values, value, value+n+1) >= limit })
	}
	endValue := value + valuesPerPage
	switch {
	case endValue >= values.Len:
		return in.count, values.Len
	case in.definitions == nil:
		return endValue, endValue
	}
	for level < in.count && (value < endValue || (in.repetitions != nil && in.repetitions[level] != 0)) {
		value += boolToInt(in.definitions[level] == c.leaf.definitionLevel)
		level++
	}
	return level, value
}

func (c *chunkEncoder) fillPage(in columnLevels, values *batch.Vector, encoding format.Encoding, level, endLevel, value, endValue int) (err error) {
	c.page = c.page[:0]
	if c.leaf.repetitionLevel > 0 {
		if err := c.appendLevels(in.repetitions[level:endLevel], c.leaf.repetitionLevel); err != nil {
			return err
		}
	}
	switch {
	case c.leaf.definitionLevel == 0:
	case in.definitions == nil: // one run
		c.runs = append(binary.AppendUvarint(c.runs[:0], uint64(endLevel-level)<<1), c.leaf.definitionLevel)
		c.appendRuns()
	default:
		if err := c.appendLevels(in.definitions[level:endLevel], c.leaf.definitionLevel); err != nil {
			return err
		}
	}
	if encoding == format.Plain {
		c.page = appendPlain(c.page, c.leaf, values, value, endValue)
		return nil
	}
	runs := rle.Encoding{BitWidth: max(getLevelBitWidth(int32(c.dictionary.entries.Len-1)), 1)}
	c.runs, err = runs.EncodeInt32(c.runs, c.dictionary.indexes[value:endValue])
	c.page = append(append(c.page, byte(runs.BitWidth)), c.runs...)
	return err
}

func (c *chunkEncoder) appendLevels(levels []uint8, maximum uint8) (err error) {
	runs := rle.Encoding{BitWidth: getLevelBitWidth(int32(maximum))}
	c.runs, err = runs.EncodeLevels(c.runs, levels)
	c.appendRuns()
	return err
}

func (c *chunkEncoder) appendRuns() {
	c.page = append(binary.LittleEndian.AppendUint32(c.page, uint32(len(c.runs))), c.runs...)
}

// writePage compresses c.page, and appends it with its header to the chunk.
func (c *chunkEncoder) writePage(kind format.PageType, encoding format.Encoding, values int) (err error) {
	if len(c.page) > maxPageBytes {
		return errkind.TooLarge.Errorf("column %q has more than %d bytes in one row", c.leaf.dottedName, maxPageBytes)
	}
	compress := c.encoder.compress
	if c.meta.Type == format.Double && encoding == format.Plain {
		compress = c.encoder.compressDoubles
	}
	if c.compressed, err = compress(c.compressed, c.page); err != nil {
		return err
	}
	out, start := &c.out, len(c.out.data)
	out.writeStruct(func() {
		out.writeInt32(1, int32(kind))
		out.writeInt32(2, int32(len(c.page)))
		out.writeInt32(3, int32(len(c.compressed)))
		out.writeInt32(4, int32(crc32.ChecksumIEEE(c.compressed)))
		out.writeStructField(5+int(kind), func() {
			out.writeInt32(1, int32(values))
			out.writeInt32(2, int32(encoding))
			if kind == format.DataPage {
				out.writeInt32(3, int32(format.RLE))
				out.writeInt32(4, int32(format.RLE))
			}
		})
	})
	c.meta.TotalUncompressedSize += int64(len(out.data) - start + len(c.page))
	out.data = append(batch.Grow(out.data, len(c.compressed)+maxWrittenHeaderBytes), c.compressed...)

	pages := c.meta.EncodingStats
	if len(pages) == 0 || pages[len(pages)-1].PageType != kind {
		pages = append(pages, format.PageEncodingStats{PageType: kind, Encoding: encoding})
	}
	pages[len(pages)-1].Count++
	c.meta.EncodingStats = pages
	return nil
}

// appendPlain appends rows [from, to) of v, which has no nulls, in the plain encoding.
func appendPlain(dst []byte, l *leafColumn, v *batch.Vector, from, to int) []byte {
	data, width := getNumberBytes(v)
	switch physical := l.element.Type.V; {
	case physical == format.Boolean:
		at := len(dst)
		dst = append(dst, make([]byte, (to-from+7)/8)...)
		for i, value := range v.Int32[from:to] {
			dst[at+i/8] |= byte(boolToInt(value != 0)) << (i % 8)
		}
	case physical == format.Int32 && width == 8: // a small decimal
		for _, value := range v.Int64[from:to] {
			dst = binary.LittleEndian.AppendUint32(dst, uint32(value))
		}
	case width > 0:
		dst = append(dst, data[from*width:to*width]...)
	case physical == format.FixedLenByteArray: // A wide decimal loses its leading bytes.
		for _, end := range v.Offsets[from+1 : to+1] {
			dst = append(dst, v.Bytes[end-uint32(l.element.TypeLength.V):end]...)
		}
	default:
		at, data, offsets := len(dst), v.Bytes, v.Offsets[from:to+1]
		dst = resize(dst, at+estimatePlainSize(v, from, to)+copyBlockBytes)
		for i := 1; i < len(offsets); i++ {
			size := offsets[i] - offsets[i-1]
			binary.LittleEndian.PutUint32(dst[at:], size)
			copyValue(dst[at+4:], data[offsets[i-1]:], int(size))
			at += 4 + int(size)
		}
		dst = dst[:at]
	}
	return dst
}

// plainDictionary is the dictionary encoding of version 1 pages.
const plainDictionary = format.PlainDictionary //nolint:staticcheck // The newer name is unknown to old readers.
