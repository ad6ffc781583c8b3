package text

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

var pow10 = [...]uint64{
	1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19,
}

const asciiZeros = 0x3030303030303030

func isDigit(c byte) bool { return c-'0' <= 9 }

// parseEightDigits parses the eight ASCII digits of word, in little-endian order.
func parseEightDigits(word uint64) (n uint64, ok bool) {
	n = word - asciiZeros
	ok = (n|(word+0x4646464646464646))&0x8080808080808080 == 0
	n = (n * (1 + 10<<8) >> 8) & 0x00ff00ff00ff00ff
	n = (n * (1 + 100<<16) >> 16) & 0x0000ffff0000ffff
	return n * (1 + 10000<<32) >> 32, ok
}

// padWithZeros right-aligns the first n bytes of word, 1 to 8, and pads them with '0'.
func padWithZeros(word uint64, n int) uint64 {
	return (word^asciiZeros)<<(uint(64-8*n)&63) ^ asciiZeros
}

// parseDigits parses 1 to 18 digits. It loads eight bytes at a time where cap(s) allows, and ignores those past len(s).
func parseDigits(s []byte) (n uint64, ok bool) {
	if len(s) == 0 || len(s) > 18 {
		return 0, false
	}
	if cap(s) < 8 {
		var buffer [8]byte
		copy(buffer[:], s)
		return parseEightDigits(padWithZeros(binary.LittleEndian.Uint64(buffer[:]), len(s)))
	}
	first := (len(s)-1)&7 + 1
	n, ok = parseEightDigits(padWithZeros(binary.LittleEndian.Uint64(s[:8]), first))
	for s = s[first:]; len(s) >= 8; s = s[8:] {
		next, nextOK := parseEightDigits(binary.LittleEndian.Uint64(s))
		n, ok = n*1e8+next, ok && nextOK
	}
	return n, ok
}

// indexPoint returns the index of the first '.' among the bytes of word, or 8.
func indexPoint(word uint64) int {
	other := word ^ 0x2e2e2e2e2e2e2e2e
	return bits.TrailingZeros64((other-0x0101010101010101)&^other&0x8080808080808080) / 8
}

// parseShortNumber is the fast path for an optional minus and at most 19 digits with an optional
// point. The value is mantissa / 10^fraction. It does not branch on the sign, which is unpredictable.
func parseShortNumber(s []byte) (mantissa uint64, fraction int, negative, ok bool) {
	if len(s) == 0 || cap(s) <= 8 {
		return 0, 0, false, false
	}
	negative = s[0] == '-'
	s = s[boolToInt(negative):]
	word := binary.LittleEndian.Uint64(s[:8])
	point := indexPoint(word)
	if uint(len(s)-1) < 8 {
		word = padWithZeros(word, len(s))
		if point < len(s) {
			// Remove the point by shifting the digits before it.
			fraction = len(s) - point - 1
			before := uint64(1)<<(uint(56-8*fraction)&63) - 1
			word = word&before<<8 | '0' | word&^(before<<8|0xff)
		}
		mantissa, ok = parseEightDigits(word)
		return mantissa, fraction, negative, ok && (len(s) > 1 || point > 0)
	}
	if len(s) > 20 {
		return 0, 0, false, false
	}
	if point == 8 {
		point = bytes.IndexByte(s, '.')
	}
	if point < 0 || len(s) == 0 {
		mantissa, ok = parseDigits(s)
		return mantissa, 0, negative, ok
	}
	fraction = len(s) - point - 1
	integer, integerOK := parseDigits(s[:point])
	part, partOK := parseDigits(s[point+1:])
	return integer*pow10[fraction] + part, fraction, negative, integerOK && partOK
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

func applySign(n uint64, negative bool) int64 {
	mask := -int64(boolToInt(negative))
	return int64(n) ^ mask - mask
}
