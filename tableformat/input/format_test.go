package input

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/test/must"
)

func TestNamesThatSelectAFormat(t *testing.T) {
	for name := range strings.FieldsSeq(`a.csv A.CSV a.tsv.gz a.txt.zst a.jsonl a.ndjson.gz a.b.parquet a.parq 000000_0 a.json a.json.xz
		a.csv.bz2 a.csv.deflate 000000_0.deflate part-00000.orc a.avro 000012_0_copy_1 000000_0.gz part-00000 part-m-00001
		part-r-00000.gz part-00000-5d1f-4a-c000 part-00000-5d1f.c000`) {
		_, ok := GetFormat(name)
		require.True(t, ok, name)
		require.NoError(t, ExplainUnknownName(name))
	}
	const extensions = ".csv, .json, .jsonl, .ndjson, .tsv or .txt (each also with .gz, .zst, .bz2, .xz or .deflate), " +
		"or .avro, .orc, .parq or .parquet"
	for name, expected := range map[string]string{
		"a": extensions, "a.gz": extensions, "csv": extensions, "12_0": extensions,
		"A.XLSX": "an Excel workbook, which icefs does not read: export the sheet as CSV", "a.xls": "Excel", "a.csv.zip": "unzip",
		"a.tar.gz": "tar -xf", "a.parquet.gz": "decompress it", "000000_0.snappy": "compress it with gzip or zstd",
	} {
		_, ok := GetFormat(name)
		require.False(t, ok, name)
		require.ErrorContains(t, ExplainUnknownName(name), expected)
	}
}

func TestParseFormat(t *testing.T) {
	for name := range strings.FieldsSeq("csv TSV jsonl json parquet orc avro") {
		f, ok := ParseFormat(name)
		require.True(t, ok && f == mustGetFormat("a."+name), name)
	}
	for _, name := range []string{"", "xlsx", ".csv", "csv.gz"} {
		_, ok := ParseFormat(name)
		require.False(t, ok, name)
	}
}

func TestContentThatIsNotTextIsNamed(t *testing.T) {
	runCases(t, newTestTarget("id:int"), []testCase{
		{description: "zip", data: "PK\x03\x04\x14\x00", err: "a zip archive or an Excel workbook; extract the files in it with unzip"},
		{description: "xls", name: "a.json", data: "\xd0\xcf\x11\xe0\xa1", err: "an Excel workbook; export the sheet as CSV"},
		{description: "compressed Avro", name: "a.csv.gz", data: compress(t, ".gz", "Obj\x01\x04"), err: "name it *.avro"},
		{description: "text like bzip2", target: newTestTarget("BZh9:int"), data: "BZh9\n1\n", rows: "1"},
		{description: "text like deflate", name: "000000_0", target: newTestTarget("a:string b:int"), data: "x\x011\n", rows: "x|1"},
	})
}

func TestEveryTruncationOfCompressedTextIsRefused(t *testing.T) {
	// The text "1\n2\n", from Python's bz2, lzma and zlib.
	for name, encoded := range map[string]string{
		"a.csv.bz2": "425a68313141592653594b950bbb000001480000103000200030cc0c7a8271772453850904b950bbb0",
		"a.csv.xz": "fd377a585a000004e6d6b446020021010c0000008f98419c010003310a320a00669670" +
			"33c5bab0e300011c046f2c9cc11fb6f37d010000000004595a",
		"000000_0.deflate": "789c33e432e2020001540078",
	} {
		data, to := string(must.Get(hex.DecodeString(encoded))), newTestTarget("id:int")
		require.True(t, isCompressed([]byte(data[:MagicSize])), name)
		rows, err := readRows(t, name, data+data, to)
		require.NoError(t, err, name)
		require.Equal(t, []string{"1", "2", "1", "2"}, rows, name)
		for size := len(data) + 1; size < 2*len(data); size++ {
			err := streamText(t, name, (data + data)[:size], 1<<10, to, discardSink{})
			require.ErrorIs(t, err, errkind.Invalid, "%d bytes of %s", size, name)
			require.ErrorContains(t, err, "corrupt or truncated", "%d bytes of %s", size, name)
			require.Error(t, streamText(t, name, data[:size-len(data)], 1<<10, to, discardSink{}), "%d bytes of %s", size-len(data), name)
		}
	}
}
