package avro

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"icefs/tableformat/base/errkind"
	"icefs/test/must"
)

func formatRecord(fields ...string) string {
	return `{"type":"record","name":"r","fields":[` + strings.Join(fields, ",") + `]}`
}

// buildFile returns a container with one block. It validates nothing.
func buildFile(schema, codec string, recordCount int, block []byte) []byte {
	file := AppendLong([]byte(Magic), 2)
	for _, text := range []string{"avro.schema", schema, "avro.codec", codec} {
		file = AppendBytes(file, text)
	}
	syncMarker := []byte("0123456789abcdef")
	return slices.Concat(file, []byte{0}, syncMarker, AppendBytes(AppendLong(nil, recordCount), block), syncMarker)
}

func countRecords(file []byte) (count int, err error) {
	container, err := ParseContainer(file)
	if err != nil {
		return 0, err
	}
	err = container.DecodeBlocks(container.Blocks, func(c *Cursor) error {
		c.SkipValue(container.Schema)
		count++
		return nil
	})
	return count, err
}

func TestEncodeContainerKeepsSchemaTextMetadataAndRecords(t *testing.T) {
	const recordCount = 50_000
	schema := formatRecord(`{"name":"n","type":"long","field-id":7}`)
	file, err := EncodeContainer(schema, map[string][]byte{"key": []byte("value")}, recordCount, AppendLong[int])
	require.NoError(t, err)

	container := must.Get(ParseContainer(file))
	assert.Equal(t, map[string][]byte{"avro.schema": []byte(schema), "avro.codec": []byte("deflate"), "key": []byte("value")}, container.Metadata)
	assert.EqualExportedValues(t, &Type{Kind: Long}, container.Schema.FindField(7))
	assert.Greater(t, len(container.Blocks), 1)
	expected := 0
	require.NoError(t, container.DecodeBlocks(container.Blocks, func(c *Cursor) error {
		require.Equal(t, expected, c.ReadInt())
		expected++
		return nil
	}))
	assert.Equal(t, recordCount, expected)
}

func TestSkipValueConsumesEveryKindInEveryCodec(t *testing.T) {
	values := map[string]any{
		`"null"`: nil, `"boolean"`: true, `"int"`: int32(-300), `"float"`: float32(1), `"double"`: 2.5, `"string"`: "text",
		`{"type":"enum","name":"e","symbols":["A","B"]}`: "B", `{"type":"fixed","name":"f","size":2}`: []byte("ab"),
		`{"type":"array","items":["null","long"]}`: []any{nil, int64(1)}, `{"type":"map","values":"bytes"}`: map[string]any{"k": []byte("v")},
	}
	for _, codec := range []ocf.Codec{nil, ocf.DeflateCodec(6), ocf.SnappyCodec(), ocf.NopCloser(zstdCodec())} {
		for avroType, value := range values {
			var file bytes.Buffer
			schema := avro.MustParse(formatRecord(`{"name":"a","type":`+avroType+`}`, `{"name":"b","type":"long"}`))
			writer := must.Get(ocf.NewWriter(&file, schema, ocf.WithCodec(codec)))
			for range 3 {
				require.NoError(t, writer.Encode(map[string]any{"a": value, "b": int64(9)}))
			}
			require.NoError(t, writer.Close())
			assert.Equal(t, 3, must.Get(countRecords(file.Bytes())), avroType)
		}
	}
}

func TestParseContainerAcceptsNonconformingPartitionTypes(t *testing.T) {
	for typeJSON, expected := range map[string]*Type{
		`["null","null"]`: {Kind: Union, Branches: []*Type{{Kind: Null}}},
		`{"type":"fixed","size":16,"logicalType":"uuid"}`: {Kind: Fixed, Size: 16, LogicalType: "uuid"},
		`{"type":{"type":"fixed","name":"d","size":4},"logicalType":"decimal","precision":9,"scale":2}`: {
			Kind: Fixed, Size: 4, LogicalType: "decimal",
		},
	} {
		container, err := ParseContainer(buildFile(formatRecord(`{"name":"a","field-id":1,"type":`+typeJSON+`}`), "null", 0, nil))
		require.NoError(t, err, typeJSON)
		assert.EqualExportedValues(t, expected, container.Schema.FindField(1), typeJSON)
	}
}

func TestParseContainerAcceptsNonconformingSchemas(t *testing.T) {
	const fixed = `{"type":"fixed","name":"uuid_fixed","size":1}`
	for name, schema := range map[string]string{
		"non-ASCII name":  formatRecord(`{"name":"地","type":"long"}`, `{"name":"b","type":"long","field-id":2}`),
		"invalid default": formatRecord(`{"name":"a","type":"long","default":null}`, `{"name":"b","type":"long","field-id":2}`),
		"redefined fixed": formatRecord(`{"name":"a","type":`+fixed+`}`, `{"name":"b","type":`+fixed+`,"field-id":2}`),
	} {
		file := buildFile(schema, "null", 1, []byte{2, 4})
		count, err := countRecords(file)
		require.NoError(t, err, name)
		assert.Equal(t, 1, count, name)
		assert.NotNil(t, must.Get(ParseContainer(file)).Schema.FindField(2), name)
	}
}

func TestDamagedFileFailsWithBoundedAllocation(t *testing.T) {
	const huge = 1 << 40
	valid := buildFile(`"long"`, "null", 1, []byte{2})
	// Each record contains the previous one twice, so the expanded schema has 2^40 nodes.
	exponential := `{"type":"record","name":"r0","fields":[]}`
	for i := range 40 {
		exponential = fmt.Sprintf(`{"type":"record","name":"r%d","fields":[{"name":"a","type":%s},{"name":"b","type":"r%d"}]}`, i+1, exponential, i)
	}
	files := map[string][]byte{
		"metadata count":     AppendLong([]byte(Magic), huge),
		"metadata length":    AppendLong(AppendLong([]byte(Magic), 1), huge),
		"block length":       AppendLong(AppendLong(slices.Clone(valid), 1), huge),
		"record count":       buildFile(`"null"`, "null", huge, nil),
		"negative count":     buildFile(`"long"`, "null", -1, nil),
		"trailing bytes":     buildFile(`"long"`, "null", 1, []byte{2, 2}),
		"sync marker":        append(slices.Clone(valid[:len(valid)-1]), 'x'),
		"array length":       buildFile(`{"type":"array","items":"null"}`, "null", 1, AppendLong(nil, huge)),
		"union branch":       buildFile(`["null","long"]`, "null", 1, []byte{8}),
		"snappy length":      buildFile(`"long"`, "snappy", 1, []byte{0xff, 0xff, 0xff, 0xff, 0x07, 0, 0, 0, 0}),
		"deflate stream":     buildFile(`"long"`, "deflate", 1, []byte{0xff}),
		"bzip2 stream":       buildFile(`"long"`, "bzip2", 1, []byte{0xff}),
		"recursive schema":   buildFile(formatRecord(`{"name":"a","type":["null","r"]}`), "null", 1, []byte{0}),
		"exponential schema": buildFile(exponential, "null", 1, []byte{0}),
		"deep schema":        buildFile(strings.Repeat("[", 1<<20), "null", 1, []byte{0}),
	}
	const blockSize = 19
	for size := range valid {
		if size != len(valid)-blockSize { // The header alone is a valid file.
			files[fmt.Sprint("truncated to ", size)] = valid[:size]
		}
	}
	for name, file := range files {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := countRecords(file)
		runtime.ReadMemStats(&after)
		assert.Error(t, err, name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20), name)
	}
	_, err := countRecords(buildFile(`"long"`, "lzo", 1, []byte{2}))
	assert.ErrorIs(t, err, errkind.Unsupported)
}

func TestReadFieldsConvertsTypes(t *testing.T) {
	const pair = `{"type":"record","name":"p","fields":[{"name":"key","type":"int","field-id":2},{"name":"value","type":"bytes","field-id":3}]}`
	for avroType, expected := range map[string]iceberg.Type{
		`["null","string"]`: iceberg.StringType{},
		`["long","null"]`:   iceberg.Int64Type{},
		`["long","string"]`: nil,
		`"decimal_9_2"`:     iceberg.DecimalTypeOf(9, 2),
		`["null","r"]`:      nil,

		`{"type":"fixed","name":"f","size":3}`:                                  iceberg.FixedTypeOf(3),
		`{"type":"fixed","name":"f","size":16,"logicalType":"uuid"}`:            iceberg.UUIDType{},
		`{"type":"long","logicalType":"timestamp-millis"}`:                      nil,
		`{"type":"long","logicalType":"timestamp-nanos","adjust-to-utc":false}`: iceberg.TimestampNsType{},
		`{"type":"long","logicalType":"timestamp-micros","adjust-to-utc":true}`: iceberg.TimestampTzType{},

		`{"type":"array","items":"float","element-id":0}`: &iceberg.ListType{ElementID: 0, Element: iceberg.Float32Type{}},
		`{"type":"map","values":"int","key-id":2}`: &iceberg.MapType{
			KeyID: 2, KeyType: iceberg.StringType{}, ValueID: -1, ValueType: iceberg.Int32Type{},
		},
		`{"type":"array","logicalType":"map","items":` + pair + `}`: &iceberg.MapType{
			KeyID: 2, KeyType: iceberg.Int32Type{}, ValueID: 3, ValueType: iceberg.BinaryType{},
		},
	} {
		schema := formatRecord(
			`{"name":"a","type":{"type":"fixed","name":"decimal_9_2","size":4,"logicalType":"decimal","precision":9,"scale":2}}`,
			`{"name":"b","field-id":1,"type":`+avroType+`}`)
		fields, err := ReadFields(bytes.NewReader(buildFile(schema, "null", 0, nil)))
		require.NoError(t, err, avroType)
		assert.Equal(t, iceberg.NestedField{ID: 1, Name: "b", Type: expected}, fields[1], avroType)
	}
}
