package parquet

import "encoding/binary"

// deltaBatchSize divides the length of every miniblock.
const deltaBatchSize = 32

var errInvalidDeltas = newDamagedError("a delta-encoded page is malformed")

// deltaDecoder streams DELTA_BINARY_PACKED. parquet-go's decoder allocates for the declared value count of the whole page.
type deltaDecoder struct {
	data                          []byte
	miniblockCount, miniblockSize int
	packedCount                   int // values not yet unpacked
	lastValue, minDelta           int64
	bitWidths                     []byte // of the block's miniblocks, from the current one
	miniblockPackedCount          int    // values of the current miniblock not yet unpacked
	buffer                        [deltaBatchSize]int64
	next, end                     int // of buffer
}

// start reads the header of a stream of at most limit values.
func (d *deltaDecoder) start(data []byte, limit int) error {
	var header [4]uint64 // block length, miniblocks, values, first value
	for i := range header {
		value, size := binary.Uvarint(data)
		if size <= 0 {
			return errInvalidDeltas
		}
		header[i], data = value, data[size:]
	}
	length, miniblocks, count := header[0], header[1], header[2]
	if length == 0 || length > 1<<24 || miniblocks == 0 || miniblocks > length ||
		length%(miniblocks*deltaBatchSize) != 0 || count > uint64(limit) {
		return errInvalidDeltas
	}
	*d = deltaDecoder{data: data, miniblockCount: int(miniblocks), miniblockSize: int(length / miniblocks)}
	if count > 0 {
		d.lastValue = int64(header[3]>>1) ^ -int64(header[3]&1)
		d.buffer[0], d.end, d.packedCount = d.lastValue, 1, int(count)-1
	}
	return nil
}

// readValues returns between 1 and limit values, which are valid until the next call.
func (d *deltaDecoder) readValues(limit int) ([]int64, error) {
	if d.next == d.end {
		if err := d.unpackBatch(); err != nil {
			return nil, err
		}
	}
	values := d.buffer[d.next:min(d.next+limit, d.end)]
	d.next += len(values)
	return values, nil
}

func (d *deltaDecoder) unpackBatch() error {
	if d.packedCount == 0 {
		return errTruncatedPage
	}
	if d.miniblockPackedCount == 0 {
		if err := d.startMiniblock(); err != nil {
			return err
		}
	}
	n, width := min(d.packedCount, deltaBatchSize), int(d.bitWidths[0])
	if width > 64 || (n*width+7)/8 > len(d.data) {
		return errInvalidDeltas
	}
	d.data = unpackBits(d.buffer[:], d.data, width)
	value := d.lastValue
	for i, delta := range d.buffer[:n] {
		value += d.minDelta + delta
		d.buffer[i] = value
	}
	d.lastValue = value
	d.next, d.end, d.packedCount, d.miniblockPackedCount = 0, n, d.packedCount-n, d.miniblockPackedCount-deltaBatchSize
	return nil
}

func (d *deltaDecoder) startMiniblock() error {
	d.miniblockPackedCount = d.miniblockSize
	if len(d.bitWidths) > 1 {
		d.bitWidths = d.bitWidths[1:]
		return nil
	}
	minDelta, size := binary.Varint(d.data)
	if size <= 0 || size+d.miniblockCount > len(d.data) {
		return errInvalidDeltas
	}
	d.minDelta, d.bitWidths, d.data = minDelta, d.data[size:size+d.miniblockCount], d.data[size+d.miniblockCount:]
	return nil
}

// findTrailingBytes returns the bytes after the stream. It works on a copy of the decoder.
func (d deltaDecoder) findTrailingBytes() ([]byte, error) {
	for d.packedCount > 0 {
		if err := d.unpackBatch(); err != nil {
			return nil, err
		}
	}
	if d.miniblockPackedCount == 0 {
		return d.data, nil
	}
	return d.data[min(d.miniblockPackedCount*int(d.bitWidths[0])/8, len(d.data)):], nil
}
