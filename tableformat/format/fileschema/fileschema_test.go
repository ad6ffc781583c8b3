package fileschema

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"
)

func appendBytesField(dst []byte, field protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(dst, field, protowire.BytesType), value)
}

func appendVarintField(dst []byte, field protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.VarintType), uint64(value))
}

// buildORCFile has a long named id with the id 1, and a list of strings named tags without ids.
func buildORCFile() []byte {
	footer := appendBytesField(nil, 4, string(appendBytesField(appendBytesField(appendVarintField(nil, 1, 12), 3, "id"), 3, "tags")))
	footer = appendBytesField(footer, 4, string(appendBytesField(appendVarintField(nil, 1, 4), 7, string(appendBytesField(appendBytesField(nil, 1, "iceberg.id"), 2, "1")))))
	footer = appendBytesField(appendBytesField(footer, 4, string(appendVarintField(nil, 1, 10))), 4, string(appendVarintField(nil, 1, 7)))
	chunk := snappy.Encode(nil, footer)
	file := append([]byte{'O', 'R', 'C', byte(2 * len(chunk)), 0, 0}, chunk...)
	postscript := appendBytesField(appendVarintField(appendVarintField(nil, 1, 3+len(chunk)), 2, 2), 8000, "ORC")
	return append(append(file, postscript...), byte(len(postscript)))
}

// buildAvroFile has the same columns as buildORCFile.
func buildAvroFile() []byte {
	const schema = `{"type":"record","name":"t","fields":[{"name":"id","field-id":1,"type":["null","long"]},
		{"name":"tags","type":{"type":"array","items":"string"}}]}`
	file := binary.AppendVarint([]byte("Obj\x01"), 1)
	for _, s := range []string{"avro.schema", schema} {
		file = append(binary.AppendVarint(file, int64(len(s))), s...)
	}
	return append(file, make([]byte, 1+16)...)
}

func TestHasFieldsRequiresEqualIDsNamesTypesAndOrder(t *testing.T) {
	id := iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.Int64Type{}}
	tags := iceberg.NestedField{ID: 2, Name: "tags", Type: &iceberg.ListType{ElementID: 3, Element: iceberg.StringType{}}}
	mapping := iceberg.NewSchema(0, id, tags).NameMapping()
	for format, file := range map[iceberg.FileFormat][]byte{iceberg.OrcFile: buildORCFile(), iceberg.AvroFile: buildAvroFile()} {
		matches := func(mapping iceberg.NameMapping, fields ...iceberg.NestedField) bool {
			ok, err := HasFields(format, bytes.NewReader(file), int64(len(file)), fields, mapping)
			if err != nil {
				t.Fatal(err)
			}
			return ok
		}
		if !matches(mapping, id, tags) {
			t.Errorf("%s: its own columns do not match", format)
		}
		for change, matched := range map[string]bool{
			"unmapped":    matches(nil, id, tags),
			"reordered":   matches(mapping, tags, id),
			"dropped":     matches(mapping, id),
			"renamed":     matches(mapping, iceberg.NestedField{ID: 1, Name: "key", Type: id.Type}, tags),
			"added again": matches(mapping, iceberg.NestedField{ID: 4, Name: "id", Type: id.Type}, tags),
			"retyped":     matches(mapping, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.Int32Type{}}, tags),
		} {
			if matched {
				t.Errorf("%s: a column that was %s matches", format, change)
			}
		}
		for size := range len(file) {
			if ok, _ := HasFields(format, bytes.NewReader(file[:size]), int64(size), []iceberg.NestedField{id, tags}, mapping); ok {
				t.Errorf("%s: the first %d bytes match", format, size)
			}
		}
	}
}
