package parquet

import (
	"bytes"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"
)

func TestFieldIDZeroDiffersFromNoID(t *testing.T) {
	for name, test := range map[string]struct {
		createdBy         string
		written, expected []int
	}{
		"id 0":                    {createdBy, []int{0, 1}, []int{0, 1}},
		"no id":                   {createdBy, []int{NoFieldID, 1}, []int{NoFieldID, 1}},
		"id 0 omitted by 0.1.0":   {createdByVersion1, []int{NoFieldID, 1}, []int{0, 1}},
		"id 0 on several columns": {"another writer", []int{0, 0}, []int{NoFieldID, NoFieldID}},
	} {
		t.Run(name, func(t *testing.T) {
			elements, err := BuildSchemaElements(iceberg.NewSchema(0,
				iceberg.NestedField{ID: test.written[0], Name: "a", Type: iceberg.Int32Type{}},
				iceberg.NestedField{ID: test.written[1], Name: "b", Type: &iceberg.ListType{ElementID: 2, Element: iceberg.Int32Type{}}}))
			require.NoError(t, err)
			footer, err := EncodeFooter(&format.FileMetaData{Schema: elements, CreatedBy: test.createdBy})
			require.NoError(t, err)
			file := append([]byte(magic), footer...)
			reader, err := Open(t.Context(), bytes.NewReader(file), int64(len(file)))
			require.NoError(t, err)
			require.Equal(t, test.expected, []int{reader.Fields()[0].ID, reader.Fields()[1].ID})
		})
	}
}
