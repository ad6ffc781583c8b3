package partition

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/murmur3"

	"icefs/tableformat/batch"
)

// transformedColumn holds one field's value for each row of a batch: an int64 in words or, if usesBytes,
// a range of data. The value of a null row is undefined. The buffers are reused across batches.
type transformedColumn struct {
	nulls []bool
	words []int64

	usesBytes    bool
	data         []byte
	starts, ends []uint32

	scratchData []byte
	scratchEnds []uint32
}

func (r *transformedColumn) isNull(row int) bool     { return len(r.nulls) != 0 && r.nulls[row] }
func (r *transformedColumn) getBytes(row int) []byte { return r.data[r.starts[row]:r.ends[row]] }

// compute transforms every row of v. t.op must not be opVoid.
func (r *transformedColumn) compute(t compiledTransform, v *batch.Vector) {
	r.nulls, r.usesBytes = v.Nulls, false
	r.words = slices.Grow(r.words[:0], v.Len)[:v.Len]
	switch {
	case len(v.Int64) != 0:
		copy(r.words, v.Int64)
		t.applyInts(r.words)
	case len(v.Int32) != 0:
		for i, x := range v.Int32[:v.Len] {
			r.words[i] = int64(x)
		}
		t.applyInts(r.words)
	case len(v.Float64) != 0:
		for i, x := range v.Float64[:v.Len] {
			r.words[i] = getFloatBits(x)
		}
	case len(v.Float32) != 0:
		for i, x := range v.Float32[:v.Len] {
			r.words[i] = getFloatBits(float64(x))
		}
	case v.Len != 0:
		r.computeBytes(t, v)
	}
}

func (r *transformedColumn) computeBytes(t compiledTransform, v *batch.Vector) {
	r.data, r.starts, r.ends = v.Bytes, v.Offsets[:v.Len], v.Offsets[1:]
	r.usesBytes = t.op != opBucket
	switch {
	case t.op == opIdentity:
	case t.sourceClass == classDecimal:
		r.computeWideDecimals(t)
	case t.op == opBucket:
		for i := range r.words {
			r.words[i] = t.hashToBucket(murmur3.Sum32(r.getBytes(i)))
		}
	default:
		r.scratchEnds = slices.Grow(r.scratchEnds[:0], v.Len)[:v.Len]
		for i, start := range r.starts {
			r.scratchEnds[i] = start + uint32(t.getTruncatedLength(r.getBytes(i)))
		}
		r.ends = r.scratchEnds
	}
}

func (r *transformedColumn) computeWideDecimals(t compiledTransform) {
	r.scratchData = append(r.scratchData[:0], r.data...)
	r.data = r.scratchData
	for i := range r.words {
		if r.isNull(i) {
			continue
		}
		b := r.getBytes(i)
		hi, lo := int64(binary.BigEndian.Uint64(b)), binary.BigEndian.Uint64(b[8:])
		if t.op == opBucket {
			r.words[i] = t.computeDecimalBucket(hi, lo)
		} else {
			truncated := encodeInt128(t.truncateDecimal(hi, lo))
			copy(b, truncated[:])
		}
	}
}

// getFloatBits returns the bits of x, which are equal for all NaNs.
func getFloatBits(x float64) int64 { return batch.Float(x).Int() }
