package orc

import (
	"bytes"
	"compress/flate"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/filefield"
	"icefs/tableformat/format/orc/orctest"
	"icefs/test/must"
)

func encodeType(kind int, otherFields ...[]byte) []byte {
	return orctest.EncodeBytes(4, orctest.EncodeVarint(1, kind), slices.Concat(otherFields...))
}

// readFooter reads a file whose footer is one chunk in the given compression kind.
func readFooter(compression int, footer []byte) ([]iceberg.NestedField, error) {
	if compression != 0 {
		footer = append([]byte{byte(len(footer) << 1), byte(len(footer) >> 7), 0}, footer...)
	}
	postscript := slices.Concat(orctest.EncodeVarint(1, len(footer)), orctest.EncodeVarint(2, compression), orctest.EncodeBytes(8000, []byte(Magic)))
	file := slices.Concat([]byte("ORC"), footer, postscript, []byte{byte(len(postscript))})
	return ReadFields(bytes.NewReader(file), int64(len(file)))
}

func TestReadFieldsInEveryCompressionKind(t *testing.T) {
	id := orctest.EncodeBytes(7, orctest.EncodeBytes(1, []byte("iceberg.id")), orctest.EncodeBytes(2, []byte("5")))
	footer := slices.Concat(
		encodeType(12, orctest.EncodeBytes(3, []byte("prices")), orctest.EncodeBytes(3, []byte("tinyint"))),
		encodeType(11, id), encodeType(7), encodeType(14, orctest.EncodeVarint(5, 9), orctest.EncodeVarint(6, 2)),
		encodeType(1))
	var deflated bytes.Buffer
	writer := must.Get(flate.NewWriter(&deflated, 1))
	must.Get(writer.Write(footer))
	must.Do(writer.Close())
	lz4Block := make([]byte, lz4.CompressBlockBound(len(footer)))
	for compression, stored := range map[int][]byte{
		0: footer, 1: deflated.Bytes(), 2: snappy.Encode(nil, footer),
		4: lz4Block[:must.Get(lz4.CompressBlock(footer, lz4Block, nil))], 5: must.Get(zstd.NewWriter(nil)).EncodeAll(footer, nil),
	} {
		fields, err := readFooter(compression, stored)
		require.NoError(t, err, compression)
		assert.Equal(t, []iceberg.NestedField{
			{ID: 5, Name: "prices", Type: &iceberg.MapType{
				KeyID: -1, KeyType: iceberg.StringType{}, ValueID: -1, ValueType: iceberg.DecimalTypeOf(9, 2),
			}},
			{ID: -1, Name: "tinyint"},
		}, fields, compression)
	}
}

func TestReadFieldsRejectsDamagedAndUnsupportedFooters(t *testing.T) {
	_, err := readFooter(0, encodeType(10))
	assert.ErrorContains(t, err, "its schema is incomplete, or is nested more than 100 deep", "a list without an element")
	_, err = readFooter(0, append(bytes.Repeat(encodeType(10), filefield.MaxDepth+1), encodeType(3)...))
	assert.ErrorContains(t, err, "its schema is incomplete, or is nested more than 100 deep", "nesting above filefield.MaxDepth")
	_, err = readFooter(0, slices.Concat(encodeType(12), orctest.EncodeBytes(10)))
	assert.ErrorIs(t, err, errkind.Unsupported, "encryption")
	_, err = readFooter(3, encodeType(12))
	assert.ErrorIs(t, err, errkind.Unsupported, "LZO")
}
