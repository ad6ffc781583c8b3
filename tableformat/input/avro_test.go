package input

import (
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/format/avro"
	"icefs/test/must"
)

// encodeAvro returns a file with one column named a, whose type is stored as an integer. metadata has keys and values.
func encodeAvro(avroType string, values []int64, metadata ...string) string {
	header := map[string][]byte{}
	for i := 0; i < len(metadata); i += 2 {
		header[metadata[i]] = []byte(metadata[i+1])
	}
	schema := `{"type":"record","name":"r","fields":[{"name":"a","type":` + avroType + `}]}`
	return string(must.Get(avro.EncodeContainer(schema, header, len(values), func(dst []byte, i int) []byte {
		return avro.AppendLong(dst, values[i])
	})))
}

func TestAvroColumnsAreMatchedAndConverted(t *testing.T) {
	const date = `{"type":"int","logicalType":"date"}`
	content, oldDay, dates := encodeAvro(`"long"`, []int64{1, 2}), []int64{firstGregorianDay - 1}, newTestTarget("a:date")
	runCases(t, newTestTarget("A:int! loc:string=home"), []testCase{
		{description: "names", name: "a.avro", data: content, rows: "1|home / 2|home"},
		{description: "Hive name", name: "000000_0", data: content, rows: "1|home / 2|home"},
		{description: "no rows", name: "a.avro", data: encodeAvro(`"long"`, nil)},
		{description: "lossy", name: "a.avro", data: encodeAvro(`"long"`, []int64{1, 1 << 40}), err: `row 2: column "A"`},
		{description: "required", name: "a.avro", data: encodeAvro(`["null"]`, []int64{0}), err: `row 1: column "A"`},
		{description: "union", name: "a.avro", data: encodeAvro(`["int","string"]`, nil), err: "Avro union [int, string]"},
		{description: "truncated", name: "a.avro", data: content[:len(content)-1], err: "truncated"},
		{description: "text", name: "a.avro", data: "a\n1\n", err: "not an Avro file"},
		{description: "proleptic", name: "a.avro", data: encodeAvro(date, oldDay), target: dates, rows: "1582-10-14"},
		{description: "Spark 2", name: "a.avro", data: encodeAvro(date, oldDay, "org.apache.spark.version", "2.4.8"), target: dates, rows: "1582-10-04"},
		{description: "Hive", name: "a.avro", data: encodeAvro(date, oldDay, "writer.proleptic", "false"), target: dates, rows: "1582-10-04"},
	})
}

func TestAvroMayBeTruncatedWhateverItsLastByte(t *testing.T) {
	require.True(t, MayBeTruncated([]byte(avro.Magic), []byte("x\n")))
}
