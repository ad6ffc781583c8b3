package orc

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
)

func newTestStream(data []byte) *stream {
	return &stream{reader: &Reader{file: bytes.NewReader(data)}, chunks: &chunkReader{}, end: int64(len(data))}
}

func decodeIntegers(data []byte, count int, isVersion2, isSigned bool) (_ []int64, err error) {
	defer recoverAbort(&err)
	values := make([]int64, count)
	decoder := &intDecoder{stream: newTestStream(data), isVersion2: isVersion2, isSigned: isSigned}
	for part := range slices.Chunk(values, 1+count/3) {
		decoder.read(part)
	}
	return values, nil
}

func TestIntegerRunsAreDecoded(t *testing.T) {
	for name, test := range map[string]struct {
		data                 string
		isVersion2, isSigned bool
		expected             []int64
	}{
		"version 1":        {"\x01\xfe\x09\xfe\x01\x80\x01", false, false, []int64{9, 7, 5, 3, 1, 128}},
		"short repeat":     {"\x09\x01\x01", true, true, []int64{-129, -129, -129, -129}},
		"direct, 3 bits":   {"\x44\x02\x2b\x80", true, false, []int64{1, 2, 7}},
		"direct, 64 bits":  {"\x7e\x00\xff\xff\xff\xff\xff\xff\xff\xff", true, true, []int64{math.MinInt64}},
		"fixed delta":      {"\xc0\x03\x14\x05", true, true, []int64{10, 7, 4, 1}},
		"descending":       {"\xc6\x03\x64\x01\x2f", true, false, []int64{100, 99, 97, 82}},
		"negative base":    {"\x86\x03\x03\x21\x85\x01\x23\xa4", true, true, []int64{-5, -4, 9<<4 + 2 - 5, -2}},
		"one fixed delta":  {"\xc0\x00\x02\x00", true, true, []int64{1}},
		"two runs, direct": {"\x00\x07\x40\x01\x80", true, false, []int64{7, 7, 7, 1, 0}},
	} {
		values, err := decodeIntegers([]byte(test.data), len(test.expected), test.isVersion2, test.isSigned)
		require.NoError(t, err, name)
		require.Equal(t, test.expected, values, name)
		_, err = decodeIntegers([]byte(test.data[:len(test.data)-1]), len(test.expected), test.isVersion2, test.isSigned)
		require.ErrorContains(t, err, "a stream ends before its last value", name)
	}
}

func TestRandomBytesAreDecodedOrReportedAsDamage(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	data := make([]byte, 3000)
	for i := range 1000 {
		_, _ = random.Read(data)
		if _, err := decodeIntegers(data, 600, i%4 > 0, i%3 > 0); err != nil {
			require.ErrorIs(t, err, errkind.Invalid)
		}
	}
}
