package avro

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
	"github.com/ulikunitz/xz"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/format/filefield"
	"icefs/test/must"
)

func openContent(t *testing.T, content []byte) (*Reader, error) {
	return Open(t.Context(), bytes.NewReader(content), int64(len(content)))
}

func readRows(t *testing.T, content []byte) (rows []string, err error) {
	r, err := openContent(t, content)
	for group := 0; err == nil && group < r.GetGroupCount(); group++ {
		err = r.ReadGroup(t.Context(), group, r.Fields(), func(b *batch.Batch) error {
			rows = append(rows, batchtest.FormatRows(b)...)
			return nil
		})
	}
	return rows, err
}

func encodeLongs(values ...int64) (encoded []byte) {
	for _, value := range values {
		encoded = AppendLong(encoded, value)
	}
	return encoded
}

func buildOneColumnFile(avroType string, recordCount int, block []byte) []byte {
	return buildFile(formatRecord(`{"name":"a","type":`+avroType+`}`), "null", recordCount, block)
}

func formatLogicalType(underlying, logical string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, underlying, logical)
}

var decodedTypes = []struct {
	avroType               string
	block                  []byte
	expectedType, expected string
}{
	{`"null"`, nil, "unknown", "null"},
	{`"boolean"`, []byte{1, 0}, "boolean", "1;0"},
	{`["string","null"]`, []byte{0, 2, 'x', 2}, "string", `"x";null`},
	{`["null","int","long"]`, encodeLongs(1, -5, 0, 2, 1<<40), "long", "-5;null;1099511627776"},
	{`["double","float"]`, binary.LittleEndian.AppendUint32([]byte{2}, math.Float32bits(1.5)), "double", "1.5"},
	{`{"type":"enum","name":"e","symbols":["A","B"]}`, encodeLongs(1, 0), "string", `"B";"A"`},
	{`{"type":"fixed","name":"f","size":2}`, []byte("ab"), "fixed[2]", `"ab"`},
	{`{"type":"fixed","name":"f","size":16,"logicalType":"uuid"}`, []byte("0123456789abcdef"), "uuid", `"0123456789abcdef"`},
	{`{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`, []byte{4, 0xff, 0x00}, "decimal(4, 2)", "-256"},
	{`{"type":"fixed","name":"f","size":2,"logicalType":"decimal","precision":4}`, []byte{1, 0}, "decimal(4, 0)", "256"},
	{formatLogicalType("int", "date"), encodeLongs(-1), "date", "-1"},
	{formatLogicalType("int", "time-millis"), encodeLongs(7), "time", "7000"},
	{formatLogicalType("long", "timestamp-millis"), encodeLongs(-7), "timestamptz", "-7000"},
	{formatLogicalType("long", "local-timestamp-nanos"), encodeLongs(7), "timestamp_ns", "7"},
	{`{"type":"long","logicalType":"timestamp-micros","adjust-to-utc":false}`, encodeLongs(7), "timestamp", "7"},
	{formatLogicalType("string", "varchar"), []byte{2, 'x'}, "string", `"x"`},
	{`{"type":"array","items":"int"}`, encodeLongs(-2, 2, 1, 2, 1, 3, 0, 0), "list", "[1, 2, 3];[]"},
	{`{"type":"array","items":"null"}`, encodeLongs(3, 0), "list", "[null, null, null]"},
	{`{"type":"map","values":["null","int"]}`, []byte{4, 2, 'k', 0, 2, 'l', 2, 6, 0}, "map", `["k" null, "l" 3]`},
	{`["null",{"type":"record","name":"s","fields":[{"name":"b","type":"int"}]}]`, encodeLongs(0, 1, 4), "struct", "null;{4}"},
}

func TestEachTypeIsDecoded(t *testing.T) {
	for _, test := range decodedTypes {
		expected := strings.Split(test.expected, ";")
		content := buildOneColumnFile(test.avroType, len(expected), test.block)
		rows, err := readRows(t, content)
		require.NoError(t, err, test.avroType)
		require.Equal(t, expected, rows, test.avroType)
		actualType, _, _ := strings.Cut(must.Get(openContent(t, content)).Fields()[0].Type.String(), "<")
		require.Equal(t, test.expectedType, actualType)
	}
}

func TestUnsupportedTypesAndInvalidValuesAreNamed(t *testing.T) {
	for _, test := range []struct {
		avroType string
		block    []byte
		expected string
	}{
		{`["null","int","string"]`, nil, "Avro union [null, int, string]"},
		{`{"type":"fixed","name":"f","size":12,"logicalType":"duration"}`, nil, "Avro type duration"},
		{`{"type":"bytes","logicalType":"decimal","precision":77,"scale":38}`, nil, "Avro type decimal(77,38)"},
		{`{"type":"long","spark.sql.catalyst.type":"interval day"}`, nil, "Spark type interval day"},
		{`["null","r"]`, nil, "recursive"},
		{`"int"`, encodeLongs(1 << 31), "more than 32 bits"},
		{`"int"`, encodeLongs(1, 2), "1 bytes after its last record"},
		{`"string"`, encodeLongs(-1), "does not match the schema"},
		{formatLogicalType("long", "timestamp-millis"), encodeLongs(1 << 60), "out of Iceberg's range"},
		{`{"type":"array","items":"null"}`, encodeLongs(1<<40, 0), "a row has more than 64 MiB"},
	} {
		_, err := readRows(t, buildOneColumnFile(test.avroType, 1, test.block))
		require.ErrorContains(t, err, test.expected)
		require.NotEmpty(t, errkind.GetKind(err), test.expected)
	}
}

// writeTestFile uses the library's writer. It returns the file's size after the header and after each block.
func writeTestFile(codec ocf.Codec, rowCount, rowsPerBlock int) (content []byte, rows []string, boundaries []int) {
	type record struct {
		ID   int64  `avro:"id"`
		Text string `avro:"text"`
	}
	schema := avro.MustParse(formatRecord(`{"name":"id","type":"long","field-id":4}`, `{"name":"text","type":"string"}`))
	var file bytes.Buffer
	var options []ocf.WriterOpt
	if codec != nil {
		options = append(options, ocf.WithCodec(codec))
	}
	writer := must.Get(ocf.NewWriter(&file, schema, options...))
	for i := range rowCount {
		if i%rowsPerBlock == 0 {
			must.Do(writer.Flush())
			boundaries = append(boundaries, file.Len())
		}
		text := strings.Repeat("x", i%100)
		must.Do(writer.Encode(record{int64(i), text}))
		rows = append(rows, fmt.Sprintf("%d %q", i, text))
	}
	must.Do(writer.Close())
	return file.Bytes(), rows, boundaries
}

func TestBlocksOfEachCodecAreReadInOrder(t *testing.T) {
	for _, codec := range []ocf.Codec{nil, ocf.DeflateCodec(1), ocf.SnappyCodec(), ocf.MustZstdCodec(nil, nil)} {
		content, expected, _ := writeTestFile(codec, 6000, 500)
		require.Equal(t, expected, must.Get(readRows(t, content)))
		if codec == nil {
			require.Equal(t, 2, must.Get(openContent(t, content)).GetGroupCount())
		}
	}
	var block bytes.Buffer
	writer := must.Get(xz.WriterConfig{DictCap: 4096}.NewWriter(&block))
	must.Get(writer.Write(encodeLongs(5, 6)))
	must.Do(writer.Close())
	require.Equal(t, []string{"5", "6"}, must.Get(readRows(t, buildFile(formatRecord(`{"name":"a","type":"int"}`), "xz", 2, block.Bytes()))))
}

func TestTruncationIsDetectedExceptBetweenBlocks(t *testing.T) {
	content, _, boundaries := writeTestFile(nil, 9, 3)
	for size := range len(content) {
		if _, err := openContent(t, content[:size]); slices.Contains(boundaries, size) {
			require.NoError(t, err, size)
		} else {
			require.ErrorIs(t, err, errkind.Invalid, size)
		}
	}
}

func TestProjectionSkipsOtherFields(t *testing.T) {
	content, _, _ := writeTestFile(nil, 2, 2)
	r := must.Get(openContent(t, content))
	require.Equal(t, []int{4, filefield.NoID}, []int{r.Fields()[0].ID, r.Fields()[1].ID})
	var rows []string
	for _, fields := range [][]filefield.Field{r.Fields()[:1], {r.Fields()[1], r.Fields()[0]}} {
		require.NoError(t, r.ReadGroup(t.Context(), 0, fields, func(b *batch.Batch) error {
			rows = append(rows, batchtest.FormatRows(b)...)
			return nil
		}))
	}
	require.Equal(t, []string{"0", "1", `"" 0`, `"x" 1`}, rows)
}

func TestMutatedFilesFailCleanly(t *testing.T) {
	g, failureCount := batchtest.NewGenerator(1), 0
	for _, test := range decodedTypes {
		original := buildOneColumnFile(test.avroType, 1+strings.Count(test.expected, ";"), test.block)
		for range 40 {
			content := slices.Clone(original)
			offset := batchtest.Pick(g, g.IntN(len(content)), len(content)-17-g.IntN(len(test.block)+2))
			content[offset] = batchtest.Pick(g, byte(g.Uint32()), 0, 0x7f, 0xff)
			if _, err := readRows(t, content); err != nil {
				require.NotEmpty(t, errkind.GetKind(err), "%q: %v", content, err)
				failureCount++
			}
		}
	}
	require.Greater(t, failureCount, 400)
}
