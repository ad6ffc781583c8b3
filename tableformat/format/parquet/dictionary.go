package parquet

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/parquet-go/parquet-go/hashprobe"
	"github.com/zeebo/xxh3"

	"icefs/tableformat/batch"
)

const (
	// Below minDictionaryValues, a dictionary page costs more than it saves.
	minDictionaryValues = 64
	maxTableLoad        = 0.85
	hashFactor          = 0x9e3779b97f4a7c15
)

// dictionaryBuilder assigns an index to each distinct value of a column chunk.
type dictionaryBuilder struct {
	indexes   []int32 // the dictionary index of each row
	firstRows []int32 // the first row with each dictionary index
	entries   batch.Vector

	sampleRows []int32
	keys       [1024]uint64
	// tables has a hash table for each power of two of maxDistinct, because Reset takes time in proportion to the capacity.
	tables [bits.UintSize]*hashprobe.Uint64Table
}

// tryBuild builds a dictionary of v if at most half of its values are distinct and they fit in maxBytes.
func (d *dictionaryBuilder) tryBuild(v *batch.Vector, maxBytes int) bool {
	n := v.Len
	switch {
	case n < minDictionaryValues:
		return false
	case isConstant(v):
		d.indexes, d.firstRows = resize(d.indexes, n), append(d.firstRows[:0], 0)
		clear(d.indexes)
	case !d.hasRepeatsInSample(v) || !d.indexAllRows(v, min(n/2, maxBytes/(estimatePlainSize(v, 0, n)/n))):
		return false
	}
	gatherValues(&d.entries, v, d.firstRows)
	return estimatePlainSize(&d.entries, 0, d.entries.Len) <= maxBytes
}

// isConstant is a fast path for identity partition columns.
func isConstant(v *batch.Vector) bool {
	data, width := getNumberBytes(v)
	if width == 0 {
		data, width = v.Bytes[:v.Offsets[v.Len]], int(v.Offsets[1])
		for i, offset := range v.Offsets {
			if int(offset) != i*width {
				return false
			}
		}
	}
	return bytes.Equal(data[width:], data[:len(data)-width])
}

// hasRepeatsInSample avoids most attempts at a dictionary that would fail. A sample of m values from k distinct ones has about
// m*m/2k repeats, so 6*sqrt(n) values have 36 if k is n/2.
func (d *dictionaryBuilder) hasRepeatsInSample(v *batch.Vector) bool {
	const repeats = 30
	m := int(6 * math.Sqrt(float64(v.Len)))
	d.sampleRows = resize(d.sampleRows, m)
	for i := range d.sampleRows {
		// Stratified sampling with pseudorandom offsets, so that a period in the data is not missed.
		from, to := i*v.Len/m, (i+1)*v.Len/m
		hash := uint64(i) * hashFactor
		d.sampleRows[i] = int32(from + int((hash^hash>>32)*hashFactor>>32*uint64(to-from)>>32))
	}
	gatherValues(&d.entries, v, d.sampleRows)
	return d.indexAllRows(&d.entries, m-repeats)
}

// indexAllRows returns false as soon as v has more than maxDistinct distinct values.
func (d *dictionaryBuilder) indexAllRows(v *batch.Vector, maxDistinct int) bool {
	sizeClass := bits.Len(uint(maxDistinct))
	if d.tables[sizeClass] == nil {
		d.tables[sizeClass] = hashprobe.NewUint64Table(0, maxTableLoad)
	}
	table := d.tables[sizeClass]
	table.Reset()
	d.indexes, d.firstRows = resize(d.indexes, v.Len), d.firstRows[:0]
	for from := 0; from < v.Len; from += len(d.keys) {
		if !d.indexRows(table, v, from, min(from+len(d.keys), v.Len)) || len(d.firstRows) > maxDistinct {
			return false
		}
	}
	return true
}

// indexRows indexes rows [from, to) by a 64-bit key: the value itself, or the hash of a longer value.
// It returns false on a hash collision.
func (d *dictionaryBuilder) indexRows(table *hashprobe.Uint64Table, v *batch.Vector, from, to int) bool {
	keys, hashed := d.keys[:to-from], false
	switch data, width := getNumberBytes(v); width {
	case 4:
		for i, value := range unsafecast.Slice[uint32](data)[from:to] {
			keys[i] = uint64(value)
		}
	case 8:
		keys = unsafecast.Slice[uint64](data)[from:to]
	default:
		hashed = computeByteKeys(keys, v.Bytes, v.Offsets[from:to+1])
	}
	indexes := d.indexes[from:to]
	table.Probe(keys, indexes)
	for i, distinctCount := 0, table.Len(); len(d.firstRows) < distinctCount; i++ {
		if int(indexes[i]) == len(d.firstRows) {
			d.firstRows = append(d.firstRows, int32(from+i))
		}
	}
	if hashed {
		for i, key := range keys {
			if key&hashedBit != 0 && string(v.BytesAt(from+i)) != string(v.BytesAt(int(d.firstRows[indexes[i]]))) {
				return false
			}
		}
	}
	return true
}

const hashedBit = 1 << 63

// computeByteKeys packs a string of up to seven bytes with its length, and reports whether any was longer.
func computeByteKeys(keys []uint64, data []byte, offsets []uint32) (hashed bool) {
	for i := range keys {
		start, size := int(offsets[i]), int(offsets[i+1]-offsets[i])
		switch {
		case size > 7:
			keys[i], hashed = xxh3.Hash(data[start:start+size])|hashedBit, true
		case start+8 <= len(data):
			keys[i] = binary.LittleEndian.Uint64(data[start:])&(1<<(8*uint(size)&63)-1) | uint64(size)<<56
		default:
			word := [8]byte{7: byte(size)}
			copy(word[:], data[start:start+size])
			keys[i] = binary.LittleEndian.Uint64(word[:])
		}
	}
	return hashed
}

// estimatePlainSize returns the approximate size of rows [from, to) in the plain encoding.
func estimatePlainSize(v *batch.Vector, from, to int) int {
	if _, width := getNumberBytes(v); width > 0 {
		return width * (to - from)
	}
	return 4*(to-from) + int(v.Offsets[to]-v.Offsets[from])
}
