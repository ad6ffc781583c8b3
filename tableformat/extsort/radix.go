package extsort

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"icefs/tableformat/batch"
)

// An entry is a uint64: prefixBytes of a key, followed by the index of its row. So equal keys keep their order.
const (
	prefixBytes = 5
	rowBits     = 64 - 8*prefixBytes
	rowMask     = 1<<rowBits - 1
	// entryBytes is the memory of a keySorter for each row.
	entryBytes = 8 + 8 + 4
	// minRadixEntries is the count below which a comparison sort is faster.
	minRadixEntries = 128
)

// keySorter sorts up to rowMask normalized keys. It sorts by a prefix, and then each range of equal prefixes by the next bytes.
type keySorter struct {
	keys             *batch.Vector
	entries, scratch []uint64
	rows             []int32
}

// sortRows returns the indexes of keys in ascending order. The result is valid until the next call.
func (s *keySorter) sortRows(keys *batch.Vector) []int32 {
	count := keys.Len
	s.keys, s.rows = keys, batch.Grow(s.rows[:0], count)[:count]
	s.entries, s.scratch = batch.Grow(s.entries[:0], count)[:count], batch.Grow(s.scratch[:0], count)[:count]
	for row := range s.entries {
		s.entries[row] = uint64(row)
	}
	if count > 1 {
		s.sortRange(s.entries, 0)
	}
	for i, entry := range s.entries {
		s.rows[i] = int32(entry & rowMask)
	}
	return s.rows
}

// sortRange sorts entries, whose keys are equal before the byte index depth.
func (s *keySorter) sortRange(entries []uint64, depth int) {
	depth, areEqual := s.skipCommonBytes(entries, depth)
	if areEqual {
		return
	}
	var varyingBits uint64
	for i, entry := range entries {
		entries[i] = s.loadWord(entry, depth)&^rowMask | entry&rowMask
		varyingBits |= entries[i] ^ entries[0]
	}
	if len(entries) < minRadixEntries {
		slices.Sort(entries)
	} else {
		sortByRadix(entries, s.scratch[:len(entries)], varyingBits&^rowMask)
	}
	for start, end := 0, 1; start < len(entries); start, end = end, end+1 {
		for end < len(entries) && entries[end]^entries[start] <= rowMask {
			end++
		}
		if end-start > 1 {
			s.sortRange(entries[start:end], depth+prefixBytes)
		}
	}
}

// skipCommonBytes returns the first byte index from depth at which the keys of entries differ.
func (s *keySorter) skipCommonBytes(entries []uint64, depth int) (_ int, areEqual bool) {
	for size := len(s.keys.BytesAt(int(entries[0] & rowMask))); depth < size; depth += 8 {
		var varyingBits uint64
		first := s.loadWord(entries[0], depth)
		for _, entry := range entries[1:] {
			if varyingBits |= s.loadWord(entry, depth) ^ first; varyingBits>>56 != 0 {
				break
			}
		}
		if varyingBits != 0 {
			return depth + bits.LeadingZeros64(varyingBits)/8, false
		}
	}
	return depth, true // No key is a prefix of another.
}

// loadWord returns 8 bytes of the key of entry, with zeros past its end.
func (s *keySorter) loadWord(entry uint64, depth int) uint64 {
	row, data := entry&rowMask, s.keys.Bytes
	start, end := int(s.keys.Offsets[row])+depth, int(s.keys.Offsets[row+1])
	switch {
	case start+8 <= end:
		return binary.BigEndian.Uint64(data[start:])
	case start >= end:
		return 0
	case start+8 <= len(data):
		return binary.BigEndian.Uint64(data[start:]) &^ (1<<(64-8*(end-start)) - 1)
	}
	var padded [8]byte
	copy(padded[:], data[start:end])
	return binary.BigEndian.Uint64(padded[:])
}

// sortByRadix is a stable sort by varyingBits, least significant digit first.
func sortByRadix(entries, scratch []uint64, varyingBits uint64) {
	src, dst := entries, scratch
	for varyingBits != 0 {
		shift := uint(bits.TrailingZeros64(varyingBits)) & 63
		varyingBits &^= 0xff << shift
		var cursors [256]uint32
		for _, entry := range src {
			cursors[uint8(entry>>shift)]++
		}
		var start uint32
		for digit, count := range cursors {
			cursors[digit], start = start, start+count
		}
		for _, entry := range src {
			digit := uint8(entry >> shift)
			dst[cursors[digit]] = entry
			cursors[digit]++
		}
		src, dst = dst, src
	}
	if &src[0] != &entries[0] {
		copy(entries, src)
	}
}
