package parquet

import (
	"bytes"
	"io"
	"testing"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"

	"icefs/test/must"
)

// pageReader.readHeader reads more of the file only after io.ErrUnexpectedEOF.
func TestDecodeThriftReportsEveryTruncationAsUnexpectedEOF(t *testing.T) {
	type record struct {
		Flag    bool      `thrift:"1"`
		Byte    int8      `thrift:"2"`
		Long    int64     `thrift:"300"`
		Binary  []byte    `thrift:"301"`
		Doubles []float64 `thrift:"302"`
	}
	expected := record{true, 1, 1 << 40, make([]byte, 200), make([]float64, 200)}
	data := must.Get(thrift.Marshal(&compactProtocol, &expected))
	for size := range data {
		_, err := decodeThrift(data[:size], new(record), nil)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF, "%d of %d bytes", size, len(data))
	}
	var actual record
	require.Equal(t, len(data), must.Get(decodeThrift(append(data, 0xff), &actual, nil)))
	require.Equal(t, expected, actual)
}

func TestDecodeThriftRejectsDeepNesting(t *testing.T) {
	for _, header := range []byte{15<<4 | byte(thrift.STRUCT), 1<<4 | byte(thrift.LIST)} {
		_, err := decodeThrift(bytes.Repeat([]byte{header}, 1<<20), new(format.FileMetaData), nil)
		require.ErrorIs(t, err, errInvalidThrift)
	}
}
