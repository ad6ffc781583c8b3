package parquet

import (
	"encoding/binary"

	"github.com/parquet-go/bitpack"
)

var (
	errTruncatedPage = newDamagedError("a page has too few bytes for its values")
	errOutOfRange    = newDamagedError("a level or a dictionary index is out of range")
)

// rleDecoder streams the RLE/bit-packed hybrid encoding of levels and dictionary indexes. parquet-go's decoder allocates for the
// declared length of each run, without a limit.
type rleDecoder struct {
	data     []byte
	bitWidth int

	repeatCount  int // remaining in an RLE run
	value        int32
	groupCount   int // groups of 8 values remaining in a bit-packed run
	group        [8]int32
	pendingCount int // values at the end of group that are not yet read
}

func (d *rleDecoder) start(data []byte, width int) { *d = rleDecoder{data: data, bitWidth: width} }

// skipRun consumes the next n values if they are one run of value.
func (d *rleDecoder) skipRun(value int32, n int) bool {
	if d.repeatCount == 0 && d.groupCount == 0 && d.pendingCount == 0 {
		before := *d
		if d.readRunHeader() != nil {
			*d = before
		}
	}
	if d.repeatCount < n || d.value != value {
		return false
	}
	d.repeatCount -= n
	return true
}

// readValues fills dst with values that must be below limit.
func (d *rleDecoder) readValues(dst []int32, limit int32) error {
	for rest := dst; len(rest) > 0; {
		n := 0
		switch {
		case d.repeatCount > 0:
			n = min(d.repeatCount, len(rest))
			value := d.value
			for i := range rest[:n] {
				rest[i] = value
			}
			d.repeatCount -= n
		case d.pendingCount > 0:
			n = copy(rest, d.group[8-d.pendingCount:])
			d.pendingCount -= n
		case d.groupCount > 1 && len(rest) >= 8: // The last group may be truncated.
			n = 8 * min(d.groupCount-1, len(rest)/8)
			d.unpackGroups(rest[:n])
		case d.groupCount > 0:
			d.pendingCount = min(8, 8*len(d.data)/max(d.bitWidth, 1)+8*boolToInt(d.bitWidth == 0))
			d.unpackGroups(d.group[:])
			copy(d.group[8-d.pendingCount:], d.group[:])
		default:
			if err := d.readRunHeader(); err != nil {
				return err
			}
		}
		rest = rest[n:]
	}
	for _, value := range dst {
		if uint32(value) >= uint32(limit) {
			return errOutOfRange
		}
	}
	return nil
}

func (d *rleDecoder) unpackGroups(dst []int32) {
	d.data = unpackBits(dst, d.data, d.bitWidth)
	d.groupCount -= len(dst) / 8
}

func (d *rleDecoder) readRunHeader() error {
	header, size := binary.Uvarint(d.data)
	if size <= 0 || header>>1 > 1<<31 || d.bitWidth > 32 {
		return errTruncatedPage
	}
	d.data = d.data[size:]
	if header&1 == 1 {
		// Some writers do not pad the last run, so its declared length may exceed the data.
		if d.groupCount = int(header >> 1); d.bitWidth > 0 {
			d.groupCount = min(d.groupCount, (len(d.data)+d.bitWidth-1)/d.bitWidth)
		}
		return nil
	}
	size = (d.bitWidth + 7) / 8
	if size > len(d.data) {
		return errTruncatedPage
	}
	var value [4]byte
	copy(value[:], d.data[:size])
	d.repeatCount, d.value, d.data = int(header>>1), int32(binary.LittleEndian.Uint32(value[:])), d.data[size:]
	return nil
}

// unpackBits fills dst from data, padded with zeros if necessary, and returns the rest of data.
func unpackBits[T int32 | int64](dst []T, data []byte, width int) []byte {
	if width == 0 {
		clear(dst)
		return data
	}
	size := (len(dst)*width + 7) / 8
	padded := data
	if len(data) < size || cap(data) < size+bitpack.PaddingInt64 {
		padded = make([]byte, size+bitpack.PaddingInt64)
		copy(padded, data)
	}
	bitpack.Unpack(dst, padded[:size+bitpack.PaddingInt64], uint(width))
	return data[min(size, len(data)):]
}

// repackLevels converts the deprecated BIT_PACKED encoding, which starts at the most significant bit, to one bit-packed run.
func repackLevels(data []byte, n, width int) []byte {
	out := binary.AppendUvarint(nil, uint64((n+7)/8)<<1|1)
	header := len(out)
	out = append(out, make([]byte, (n+7)/8*width)...)
	for from := range n * width {
		to := from - from%width + width - 1 - from%width
		out[header+to/8] |= data[from/8] >> (7 - from%8) & 1 << (to % 8)
	}
	return out
}
