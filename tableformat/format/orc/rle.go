package orc

import (
	"encoding/binary"
	"slices"
)

// byteDecoder reads byte run length encoding.
type byteDecoder struct {
	*stream
	remaining int // in the current run
	isLiteral bool
	repeated  byte
}

func (d *byteDecoder) read(dst []byte) {
	for len(dst) > 0 {
		if d.remaining == 0 {
			header := int(int8(d.take(1)[0]))
			if d.isLiteral, d.remaining = header < 0, -header; !d.isLiteral {
				d.remaining, d.repeated = header+minRepeatCount, d.take(1)[0]
			}
		}
		n := min(len(dst), d.remaining)
		if d.isLiteral {
			copy(dst, d.take(n))
		} else {
			fill(dst[:n], d.repeated)
		}
		dst, d.remaining = dst[n:], d.remaining-n
	}
}

func fill[T any](dst []T, value T) {
	for i := range dst {
		dst[i] = value
	}
}

// bitDecoder reads boolean run length encoding.
type bitDecoder struct {
	bytes    byteDecoder
	packed   []byte // the bytes of the last read
	bitIndex int    // of the next bit in packed
}

// readInverted stores true for each 0 bit, which in a PRESENT stream is a null.
func (d *bitDecoder) readInverted(dst []bool) {
	kept := copy(d.packed, d.packed[d.bitIndex/8:])
	first := d.bitIndex % 8
	d.bitIndex = first + len(dst)
	size := (d.bitIndex + 7) / 8
	d.packed = slices.Grow(d.packed[:kept], size-kept)[:size]
	d.bytes.read(d.packed[kept:])
	packed := d.packed
	for i := range dst {
		bit := uint(first + i)
		dst[i] = packed[bit/8]<<(bit%8) < 0x80
	}
}

const (
	minRepeatCount = 3
	maxRunLength   = 512
)

// intDecoder reads integer run length encoding, version 1 or 2.
type intDecoder struct {
	*stream
	isSigned, isVersion2 bool
	// pending is the rest of a run that did not fit its destination. It is part of run.
	pending, run []int64
}

func (d *intDecoder) read(dst []int64) {
	for len(dst) > 0 {
		switch {
		case len(d.pending) > 0:
			n := copy(dst, d.pending)
			dst, d.pending = dst[n:], d.pending[n:]
		case len(dst) >= maxRunLength:
			dst = dst[len(d.readRun(dst)):]
		default:
			d.run = resize(d.run, maxRunLength)
			d.pending = d.readRun(d.run)
		}
	}
}

// readRun decodes one run into the start of dst, which has at least maxRunLength elements.
func (d *intDecoder) readRun(dst []int64) []int64 {
	const shortRepeat, direct, patchedBase = 0, 1, 2
	header := d.take(1)[0]
	if !d.isVersion2 {
		return d.readVersion1Run(dst, int(int8(header)))
	}
	if header>>6 == shortRepeat {
		dst = dst[:header&7+minRepeatCount]
		fill(dst, d.decodeSign(d.readBigEndian(int(header>>3)+1)))
		return dst
	}
	widthCode := header >> 1 & 31
	dst = dst[:int(header&1)<<8+int(d.take(1)[0])+1]
	switch header >> 6 {
	case direct:
		if d.unpack(dst, bitWidths[widthCode]); d.isSigned {
			for i, n := range dst {
				dst[i] = decodeZigzag(uint64(n))
			}
		}
	case patchedBase:
		d.readPatchedRun(dst, bitWidths[widthCode])
	default:
		d.readDeltaRun(dst, widthCode)
	}
	return dst
}

func (d *intDecoder) readVersion1Run(dst []int64, header int) []int64 {
	if header < 0 {
		for i := range -header {
			dst[i] = d.decodeSign(d.readUvarint())
		}
		return dst[:-header]
	}
	delta := int64(int8(d.take(1)[0]))
	dst = dst[:header+minRepeatCount]
	fillSequence(dst, d.decodeSign(d.readUvarint()), delta)
	return dst
}

func fillSequence(dst []int64, value, delta int64) {
	for i := range dst {
		dst[i] = value
		value += delta
	}
}

// bitWidths is indexed by the 5-bit code of a width.
var bitWidths = [32]uint{
	1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 28, 30, 32, 40, 48, 56, 64,
}

func (d *intDecoder) readPatchedRun(dst []int64, width uint) {
	header := d.take(2)
	baseBytes, patchWidth := int(header[0]>>5)+1, bitWidths[header[0]&31]
	gapWidth, patchCount := uint(header[1]>>5)+1, header[1]&31
	entryCode, _ := slices.BinarySearch(bitWidths[:], gapWidth+patchWidth)
	if entryCode == len(bitWidths) {
		abortAsDamaged("a patch has %d bits", gapWidth+patchWidth)
	}
	base := int64(d.readBigEndian(baseBytes))
	if signBit := int64(1) << (8*baseBytes - 1); base&signBit != 0 {
		base = -(base &^ signBit)
	}
	d.unpack(dst, width)
	var entries [31]int64
	d.unpack(entries[:patchCount], bitWidths[entryCode])
	var index uint64
	for _, entry := range entries[:patchCount] {
		if index += uint64(entry) >> patchWidth; index >= uint64(len(dst)) {
			abortAsDamaged("a patch is outside its run")
		}
		dst[index] |= entry & (1<<patchWidth - 1) << width
	}
	for i := range dst {
		dst[i] += base
	}
}

func (d *intDecoder) readDeltaRun(dst []int64, widthCode byte) {
	value := d.decodeSign(d.readUvarint())
	delta := decodeZigzag(d.readUvarint())
	if widthCode == 0 {
		fillSequence(dst, value, delta)
		return
	}
	if len(dst) < 2 {
		abortAsDamaged("a run of deltas has one value")
	}
	fillSequence(dst[:2], value, delta)
	value, dst = dst[1], dst[2:]
	d.unpack(dst, bitWidths[widthCode])
	sign := delta>>63 | 1
	for i, step := range dst {
		value += sign * step
		dst[i] = value
	}
}

// unpack reads big-endian values of width bits. Each lies in one word, because the widths above 32 are whole bytes.
func (d *intDecoder) unpack(dst []int64, width uint) {
	if len(dst) == 0 {
		return
	}
	data := d.take((len(dst)*int(width) + 7) / 8)
	data = data[:len(data)+paddingBytes]
	bit, shift := uint(0), (64-width)&63
	for i := range dst {
		dst[i] = int64(binary.BigEndian.Uint64(data[bit/8:bit/8+8]) << (bit % 8) >> shift)
		bit += width
	}
}

func (d *intDecoder) readBigEndian(size int) uint64 {
	return binary.BigEndian.Uint64(d.take(size)[:paddingBytes]) >> (64 - 8*size)
}

func (d *intDecoder) decodeSign(n uint64) int64 {
	if d.isSigned {
		return decodeZigzag(n)
	}
	return int64(n)
}

func decodeZigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }
