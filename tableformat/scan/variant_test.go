package scan

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
)

// The types that Spark does not shred, and groups that it does not write. None has the variant annotation.
func TestShreddedVariantsAreReadExactlyOrRefused(t *testing.T) {
	schema := parseSchema(t, "1:v:variant")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	object := formatStructType("5:a!:" + formatStructType("6:value:binary", "7:typed_value:int"))
	for _, test := range []struct{ storedType, members, expectedHex, expectedError string }{
		{storedType: "uuid", members: `"typed_value":"00010203-0405-0607-0809-0a0b0c0d0e0f"`, expectedHex: "50000102030405060708090a0b0c0d0e0f"},
		{storedType: "time", members: `"typed_value":"00:00:00.000001"`, expectedHex: "440100000000000000"},
		{storedType: "timestamp", members: `"typed_value":"1970-01-01T00:00:00.000001"`, expectedHex: "340100000000000000"},
		{storedType: "timestamp_ns", members: `"typed_value":"1970-01-01T00:00:00.000000001"`, expectedHex: "4c0100000000000000"},
		{storedType: "timestamptz_ns", members: `"typed_value":"1970-01-01T00:00:00.000000001Z"`, expectedHex: "480100000000000000"},
		{storedType: "long", members: `"typed_value":1`, expectedHex: "180100000000000000"},
		{storedType: "decimal(18, 2)", members: `"typed_value":-0.01`, expectedHex: "2402ffffffffffffffff"},
		{storedType: "long", members: `"value":"04"`, expectedHex: "04"},
		{storedType: "long", members: `"value":null`, expectedHex: "00"},
		{storedType: object, members: `"typed_value":{"a":{}}`, expectedHex: "020000"},
		{storedType: "long", members: `"value":"04","typed_value":1`, expectedError: "both a value and a typed_value"},
		{storedType: object, members: `"value":"04","typed_value":{"a":{}}`, expectedError: "not an object"},
		{storedType: object, members: `"value":"020100000104","typed_value":{"a":{"typed_value":1}}`, expectedError: "duplicate key"},
		{storedType: "fixed[1]", members: `"typed_value":"00"`, expectedError: "not a variant type"},
	} {
		stored := parseSchema(t, "1:v:"+formatStructType("2:metadata!:binary", "3:value:binary", "4:typed_value:"+test.storedType))
		file := f.write(stored, `{"v":{"metadata":"0101000161",`+test.members+`}}`, `{}`)
		var actualHex string
		err := f.ScanRows(t.Context(), newSelection(file, schema), func(b *batch.Batch) error {
			require.Equal(t, []bool{false, true}, b.Columns[0].Nulls)
			actualHex = hex.EncodeToString(b.Columns[0].Children[1].BytesAt(0))
			return nil
		})
		if test.expectedError != "" {
			require.ErrorContains(t, err, test.expectedError)
			require.ErrorContains(t, err, file.Path)
			continue
		}
		require.NoError(t, err, test.members)
		require.Equal(t, test.expectedHex, actualHex, test.members)
	}
}

func TestServedFileHasTheAnnotationThatTheStoredFileLacks(t *testing.T) {
	schema := parseSchema(t, "1:v:variant", "2:g:geography(srid:4269, karney)")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	stored := parseSchema(t, "1:v:"+formatStructType("3:value!:binary", "4:metadata!:binary"), "2:g:binary")
	served := f.readBytes(newSelection(f.write(stored, `{"v":{"metadata":"010000","value":"04"},"g":"01"}`), schema))
	reader, err := parquet.Open(t.Context(), bytes.NewReader(served), int64(len(served)))
	require.NoError(t, err)
	elements := reader.Metadata().Schema
	require.Equal(t, &format.VariantType{SpecificationVersion: 1}, elements[1].LogicalType.Value)
	require.Equal(t, &format.GeographyType{CRS: "srid:4269", Algorithm: format.Karney}, elements[4].LogicalType.Value)
}
