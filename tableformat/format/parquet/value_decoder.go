package parquet

import (
	"encoding/binary"

	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/parquet-go/parquet-go/encoding/bytestreamsplit"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// valueDecoder streams the values of one page in their physical type.
type valueDecoder struct {
	physicalType format.Type
	width        int // bytes in a value; 0 for booleans and byte arrays
	encoding     format.Encoding
	data         []byte
	position     int        // of the next boolean, or the next value of split streams
	runs         rleDecoder // dictionary indexes, or booleans
	deltas       *deltaStreams
	splitStreams []byte
}

// deltaStreams is the state of the three delta encodings.
type deltaStreams struct {
	values   deltaDecoder // numbers, or the lengths of byte strings
	prefixes deltaDecoder
	previous []byte
}

func getPhysicalWidth(element *format.SchemaElement) int {
	switch element.Type.V {
	case format.Int32, format.Float:
		return 4
	case format.Int64, format.Double:
		return 8
	case format.Int96:
		return 12
	case format.FixedLenByteArray:
		return int(element.TypeLength.V)
	}
	return 0
}

// startPage begins a page of at most limit values.
func (d *valueDecoder) startPage(encoding format.Encoding, data []byte, limit int) error {
	d.encoding, d.data, d.position = encoding, data, 0
	isInteger := d.physicalType == format.Int32 || d.physicalType == format.Int64
	isBytes := d.physicalType == format.ByteArray || d.physicalType == format.FixedLenByteArray
	switch {
	case len(data) == 0: // All values are null. Reading one fails.
		d.encoding = format.Plain
	case encoding == format.Plain, encoding == format.ByteStreamSplit && d.width > 0:
	case isDictionaryEncoding(encoding):
		d.runs.start(data[1:], int(data[0]))
	case encoding == format.RLE && d.physicalType == format.Boolean:
		d.runs.start(data[min(4, len(data)):], 1)
	case encoding == format.DeltaBinaryPacked && isInteger,
		(encoding == format.DeltaLengthByteArray || encoding == format.DeltaByteArray) && isBytes:
		return d.startDeltas(limit)
	default:
		return errkind.Unsupported.Errorf("icefs cannot read %s values in Parquet's encoding number %d", d.physicalType, encoding)
	}
	return nil
}

func (d *valueDecoder) startDeltas(limit int) (err error) {
	if d.deltas == nil {
		d.deltas = new(deltaStreams)
	}
	streams := []*deltaDecoder{&d.deltas.values}
	switch d.encoding {
	case format.DeltaBinaryPacked:
		return d.deltas.values.start(d.data, limit)
	case format.DeltaByteArray:
		streams = []*deltaDecoder{&d.deltas.prefixes, &d.deltas.values}
	}
	for _, stream := range streams {
		if err := stream.start(d.data, limit); err != nil {
			return err
		}
		if d.data, err = stream.findTrailingBytes(); err != nil {
			return err
		}
	}
	return nil
}

// readValues appends n values to dst, whose layout is that of the physical type.
func (d *valueDecoder) readValues(dst *batch.Vector, n int) (err error) {
	switch {
	case d.encoding == format.RLE:
		dst.Int32 = resize(dst.Int32, dst.Len+n)
		err = d.runs.readValues(dst.Int32[dst.Len:], 2)
	case d.encoding == format.DeltaBinaryPacked:
		err = d.readDeltaNumbers(dst, n)
	case d.encoding == format.DeltaLengthByteArray, d.encoding == format.DeltaByteArray:
		err = d.readDeltaBytes(dst, n)
	case d.physicalType == format.Boolean:
		err = d.readBooleans(dst, n)
	case d.physicalType == format.ByteArray:
		err = d.readByteArrays(dst, n)
	default:
		err = d.readFixed(dst, n)
	}
	dst.Len += n
	if err == nil && len(dst.Bytes) > maxBatchColumnBytes {
		return errRowsTooLarge
	}
	return err
}

func (d *valueDecoder) readBooleans(dst *batch.Vector, n int) error {
	if d.position+n > 8*len(d.data) {
		return errTruncatedPage
	}
	for i := d.position; i < d.position+n; i++ {
		dst.Int32 = append(dst.Int32, int32(d.data[i/8]>>(i%8)&1))
	}
	d.position += n
	return nil
}

func (d *valueDecoder) readFixed(dst *batch.Vector, n int) (err error) {
	width, count := d.width, len(d.data)/d.width
	if d.position+n > count {
		return errTruncatedPage
	}
	var out []byte
	if batch.GetLayout(dst.Type) == batch.LayoutBytes {
		start := len(dst.Bytes)
		dst.Bytes = resize(dst.Bytes, start+n*width)
		out = dst.Bytes[start:]
		for i := range n {
			dst.Offsets = append(dst.Offsets, uint32(start+(i+1)*width))
		}
	} else {
		out = growNumbers(dst, n)
	}
	first := d.position
	d.position += n
	switch {
	case d.encoding != format.ByteStreamSplit:
		copy(out, d.data[first*width:])
	case width == 4:
		_, err = splitEncoding.DecodeInt32(unsafecast.Slice[int32](out), d.gatherStreams(first, n))
	case width == 8:
		_, err = splitEncoding.DecodeInt64(unsafecast.Slice[int64](out), d.gatherStreams(first, n))
	default: // parquet-go's decoder for other widths rejects those above 32,767.
		for stream := range width {
			for i, b := range d.data[stream*count+first:][:n] {
				out[i*width+stream] = b
			}
		}
	}
	return err
}

var splitEncoding bytestreamsplit.Encoding

// gatherStreams returns n values of a BYTE_STREAM_SPLIT page as a page of their own, because parquet-go decodes whole pages.
func (d *valueDecoder) gatherStreams(first, n int) []byte {
	d.splitStreams = d.splitStreams[:0]
	for stream := range d.width {
		d.splitStreams = append(d.splitStreams, d.data[stream*(len(d.data)/d.width)+first:][:n]...)
	}
	return d.splitStreams
}

func (d *valueDecoder) readByteArrays(dst *batch.Vector, n int) error {
	data := d.data
	if n > len(data)/4 {
		return errTruncatedPage
	}
	dst.Offsets = resize(dst.Offsets, dst.Len+1+n)
	offsets := dst.Offsets[dst.Len+1:]
	out, at, from := dst.Bytes[:cap(dst.Bytes)], len(dst.Bytes), 0
	for i := range offsets {
		if from+4 > len(data) {
			return errTruncatedPage
		}
		size := int(binary.LittleEndian.Uint32(data[from:]))
		if from += 4; size > len(data)-from {
			return errTruncatedPage
		}
		if at+size > len(out) {
			// Estimate the remaining size from the mean so far.
			out = resize(out[:at], at+min(len(data)-from, size+(n-i)*(from+size)/(i+1)))
			out = out[:cap(out)]
		}
		copyValue(out[at:], data[from:], size)
		at, from = at+size, from+size
		offsets[i] = uint32(at)
	}
	d.data, dst.Bytes = data[from:], out[:at]
	return nil
}

func (d *valueDecoder) readDeltaNumbers(dst *batch.Vector, n int) error {
	for n > 0 {
		values, err := d.deltas.values.readValues(n)
		if err != nil {
			return err
		}
		if n -= len(values); d.physicalType == format.Int64 {
			dst.Int64 = append(dst.Int64, values...)
			continue
		}
		for _, value := range values {
			dst.Int32 = append(dst.Int32, int32(value))
		}
	}
	return nil
}

func (d *valueDecoder) readDeltaBytes(dst *batch.Vector, n int) error {
	previous, prefixLengths := d.deltas.previous, make([]int64, deltaBatchSize)
	for n > 0 {
		suffixLengths, err := d.deltas.values.readValues(n)
		if err == nil && d.encoding == format.DeltaByteArray {
			prefixLengths, err = d.deltas.prefixes.readValues(n)
		}
		if err != nil {
			return err
		}
		if n -= len(suffixLengths); len(prefixLengths) < len(suffixLengths) {
			return errInvalidDeltas
		}
		for i := range suffixLengths {
			prefixLength, suffixLength := int(uint32(prefixLengths[i])), int(uint32(suffixLengths[i]))
			if prefixLength > len(previous) || suffixLength > len(d.data) || (d.width > 0 && prefixLength+suffixLength != d.width) {
				return errInvalidDeltas
			}
			start := len(dst.Bytes)
			if start+prefixLength+suffixLength > maxBatchColumnBytes {
				return errRowsTooLarge
			}
			dst.Bytes = append(append(dst.Bytes, previous[:prefixLength]...), d.data[:suffixLength]...)
			dst.Offsets = append(dst.Offsets, uint32(len(dst.Bytes)))
			previous, d.data = dst.Bytes[start:], d.data[suffixLength:]
		}
	}
	d.deltas.previous = append(d.deltas.previous[:0], previous...)
	return nil
}
