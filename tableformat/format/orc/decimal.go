package orc

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// newDecimalReader reads unscaled values that each have their own scale: Java's writer removes trailing zeros.
func (c *columnReader) newDecimalReader(t iceberg.DecimalType) func(int) {
	v, data, scales := c.vector, c.getStream(streamData), c.newIntDecoder(streamSecondary, true)
	isWide := batch.GetLayout(t) == batch.LayoutBytes
	return func(n int) {
		storedScales, targetScale := c.stripe.readSecondaries(scales, n), int64(t.Scale())
		v.Int64, v.Bytes, v.Offsets = v.Int64[:0], v.Bytes[:0], v.Offsets[:min(len(v.Offsets), 1)]
		for row := range v.Len {
			var hi, lo uint64
			if !v.IsNull(row) {
				isValid := true
				if hi, lo = data.readInt128(); storedScales[0] != targetScale {
					hi, lo, isValid = rescale(hi, lo, targetScale-storedScales[0])
				}
				if storedScales = storedScales[1:]; !isValid || !isWide && int64(hi) != int64(lo)>>63 {
					abort(errkind.Invalid.Errorf("a stored value has more digits than the column's type %s", t))
				}
			}
			if isWide {
				v.Bytes = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(v.Bytes, hi), lo)
				v.Offsets = append(v.Offsets, uint32(len(v.Bytes)))
			} else {
				v.Int64 = append(v.Int64, int64(lo))
			}
		}
	}
}

// readInt128 reads a zigzag varint, and returns its two's complement.
func (s *stream) readInt128() (hi, lo uint64) {
	const maxBytes, bitsInLastByte = 19, 2
	data := s.peek(maxBytes)
	if n, size := binary.Uvarint(data); size > 0 {
		s.position += size
		value := decodeZigzag(n)
		return uint64(value >> 63), uint64(value)
	}
	for i, b := range data {
		if i == maxBytes-1 && b >= 1<<bitsInLastByte {
			abortAsDamaged("a decimal has more than 128 bits")
		}
		// A shift by a negative count wraps to a large one, which gives 0.
		group, shift := uint64(b&0x7f), uint(7*i)
		lo, hi = lo|group<<shift, hi|group>>(64-shift)|group<<(shift-64)
		if b < 0x80 {
			s.position += i + 1
			sign := -(lo & 1)
			return hi>>1 ^ sign, (lo>>1 | hi<<63) ^ sign
		}
	}
	abortAsTruncated()
	return 0, 0
}

// rescale multiplies a 128-bit integer by 10 to the power of exponent, and reports whether the result is exact.
func rescale(hi, lo uint64, exponent int64) (_, _ uint64, isExact bool) {
	isNegative := int64(hi) < 0
	if isNegative {
		hi, lo = negate(hi, lo)
	}
	for ; exponent > 0 && hi|lo != 0; exponent-- {
		carry, product := bits.Mul64(lo, 10)
		if hi > (math.MaxInt64-carry)/10 {
			return 0, 0, false
		}
		hi, lo = hi*10+carry, product
	}
	for ; exponent < 0 && hi|lo != 0; exponent++ {
		quotient, remainder := bits.Div64(hi%10, lo, 10)
		if remainder != 0 {
			return 0, 0, false
		}
		hi, lo = hi/10, quotient
	}
	if isNegative {
		hi, lo = negate(hi, lo)
	}
	return hi, lo, true
}

func negate(hi, lo uint64) (uint64, uint64) {
	lo, borrow := bits.Sub64(0, lo, 0)
	return -hi - borrow, lo
}
