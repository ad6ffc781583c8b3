package parquet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/test/must"
)

// writeFile gives each batch that has rows a row group.
func writeFile(t testing.TB, schema *iceberg.Schema, o Options, batches ...*batch.Batch) ([]byte, FileSummary) {
	t.Helper()
	var file bytes.Buffer
	var group RowGroup
	e := must.Get(NewEncoder(schema, o))
	w := e.NewWriter(&file)
	for _, b := range batches {
		if b.Len > 0 {
			require.NoError(t, e.EncodeColumns(&group, b.Len, func(i int) *batch.Vector { return b.Columns[i] }))
			require.NoError(t, w.Append(&group))
		}
	}
	result := must.Get(w.Close())
	require.EqualValues(t, file.Len(), result.Size)
	return file.Bytes(), result
}

func openBytes(file []byte) (*Reader, error) {
	return Open(context.Background(), bytes.NewReader(file), int64(len(file)))
}

func readRows(r *Reader, fields []Field) (rows []string, err error) {
	for group := 0; group < r.RowGroupCount() && err == nil; group++ {
		err = r.ReadRowGroup(context.Background(), group, fields, func(b *batch.Batch) error {
			rows = append(rows, batchtest.FormatRows(b)...)
			return nil
		})
	}
	return rows, err
}

func readFile(file []byte) ([]string, error) {
	r, err := openBytes(file)
	if err != nil {
		return nil, err
	}
	return readRows(r, r.Fields())
}

func assertRowsEqual(t *testing.T, actual, expected []string) {
	t.Helper()
	for i := range min(len(actual), len(expected)) {
		if actual[i] != expected[i] {
			t.Fatalf("row %d is\n%.500s, expected\n%.500s", i, actual[i], expected[i])
		}
	}
	if len(actual) != len(expected) {
		t.Fatalf("got %d rows, expected %d", len(actual), len(expected))
	}
}

// newColumnBatch returns a schema of one optional column, and its rows.
func newColumnBatch(typ iceberg.Type, values ...batch.Value) (*iceberg.Schema, *batch.Batch) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "c", Type: typ})
	b := batch.New(schema)
	for _, value := range values {
		b.Columns[0].AppendValue(value)
	}
	b.Len = len(values)
	return schema, b
}

func TestRandomRowsRoundTrip(t *testing.T) {
	for seed := range 250 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := batchtest.NewGenerator(seed)
			schema := s.GenerateSchema(3)
			o := Options{
				Codec:     batchtest.Pick(s, "", "", "snappy", "gzip", "lz4", "brotli", "uncompressed"),
				PageBytes: batchtest.Pick(s, 0, 300, 5000),
			}
			var batches []*batch.Batch
			var expected []string
			for range s.IntN(4) {
				b := s.GenerateBatch(schema, batchtest.Pick(s, 0, 1, 9, 200, 700))
				batches, expected = append(batches, b), append(expected, batchtest.FormatRows(b)...)
			}
			file, _ := writeFile(t, schema, o, batches...)
			r := must.Get(openBytes(file))
			assertRowsEqual(t, must.Get(readRows(r, r.Fields())), expected)
			fileSchema := must.Get(buildFileSchema(schema.Fields()))
			for i, field := range r.Fields() {
				if expected := schema.Field(i); field.ID != expected.ID || field.Required != expected.Required || !field.Type.Equals(expected.Type) || !r.hasWriterLayout(&field, fileSchema.roots[i]) {
					t.Errorf("column %d is %+v, expected %v", i, field, expected)
				}
			}
			if second, _ := writeFile(t, schema, o, batches...); !bytes.Equal(second, file) {
				t.Error("two encodings of the same rows differ")
			}
		})
	}
}

func TestLongRowGroupsAreReadInBoundedBatches(t *testing.T) {
	for seed := range 4 {
		s := batchtest.NewGenerator(seed)
		schema := s.GenerateSchema(seed % 2)
		b := s.GenerateBatch(schema, 2*maxBatchRows+77)
		file, _ := writeFile(t, schema, Options{PageBytes: 50_000}, b)
		assertRowsEqual(t, must.Get(readFile(file)), batchtest.FormatRows(b))
	}
	// With a dictionary, a small file decodes to 30 MB.
	schema, b := newColumnBatch(iceberg.StringType{}, slices.Repeat([]batch.Value{batch.Bytes(strings.Repeat("x", 100_000))}, 300)...)
	file, _ := writeFile(t, schema, Options{}, b)
	r, largest := must.Get(openBytes(file)), 0
	err := r.ReadRowGroup(t.Context(), 0, r.Fields(), func(b *batch.Batch) error {
		largest = max(largest, b.Size())
		return nil
	})
	if err != nil || largest == 0 || largest > 2*targetBatchBytes {
		t.Errorf("the largest batch has %d bytes: %v", largest, err)
	}
}

func TestDictionariesOfEveryBitWidthRoundTrip(t *testing.T) {
	s := batchtest.NewGenerator(0)
	for width := range 17 {
		values := make([]batch.Value, 100+6<<width)
		for i := range values {
			values[i] = batch.Int(s.Int64N(1 << width))
		}
		schema, b := newColumnBatch(iceberg.Int32Type{}, values...)
		file, _ := writeFile(t, schema, Options{}, b)
		if must.Get(openBytes(file)).Metadata().RowGroups[0].Columns[0].MetaData.DictionaryPageOffset == 0 {
			t.Errorf("width %d: no dictionary", width)
		}
		assertRowsEqual(t, must.Get(readFile(file)), batchtest.FormatRows(b))
	}
}

// countingReader records how much of a file is read.
type countingReader struct {
	*bytes.Reader
	byteCount int
}

func (r *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	r.byteCount += len(p)
	return r.Reader.ReadAt(p, offset)
}

func TestOnlyProjectedColumnsAreRead(t *testing.T) {
	pair := &iceberg.StructType{FieldList: []iceberg.NestedField{
		{ID: 3, Name: "a", Type: iceberg.Int32Type{}}, {ID: 4, Name: "b", Type: iceberg.Int32Type{}},
	}}
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "pair", Type: pair}, iceberg.NestedField{ID: 2, Name: "big", Type: iceberg.BinaryType{}})
	b := batch.New(schema)
	b.Len = 2
	b.Columns[0].AppendNull()
	b.Columns[0].Children[0].AppendValue(batch.Int(1))
	b.Columns[0].Children[1].AppendValue(batch.Int(2))
	b.Columns[0].EndRow()
	b.Columns[1].AppendRepeat(batch.Bytes(strings.Repeat("x", 1<<20)), 2)
	file, _ := writeFile(t, schema, Options{Codec: "none"}, b)

	source := &countingReader{Reader: bytes.NewReader(file)}
	r := must.Get(Open(t.Context(), source, int64(len(file))))
	second, neither := r.Fields()[0], r.Fields()[0]
	second.Children, neither.Children = second.Children[1:], nil
	assertRowsEqual(t, must.Get(readRows(r, []Field{second, neither})), []string{"null null", "{2} {}"})
	assertRowsEqual(t, must.Get(readRows(r, nil)), []string{"", ""})
	if source.byteCount > 2*tailBytes {
		t.Errorf("%d bytes were read", source.byteCount)
	}
}

func TestRowsThatViolateSchemaAreRejected(t *testing.T) {
	_, null := newColumnBatch(iceberg.Int32Type{}, batch.Int(1), batch.Value{})
	required := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "c", Type: iceberg.Int32Type{}, Required: true})
	fixed, short := newColumnBatch(iceberg.FixedTypeOf(2), batch.Bytes("abc"), batch.Bytes("d"))
	for schema, b := range map[*iceberg.Schema]*batch.Batch{required: null, fixed: short} {
		if err := must.Get(NewEncoder(schema, Options{})).EncodeColumns(new(RowGroup), b.Len, func(i int) *batch.Vector { return b.Columns[i] }); !errors.Is(err, errkind.Invalid) || !strings.Contains(err.Error(), `"c"`) {
			t.Errorf("%v: %v", schema, err)
		}
	}
}

func TestAColumnOfUnknownTypeIsNotStored(t *testing.T) {
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "later", Type: iceberg.UnknownType{}}, iceberg.NestedField{ID: 2, Name: "n", Type: iceberg.Int32Type{}})
	b := batch.New(schema)
	b.Len = 1
	b.Columns[0].AppendNull()
	b.Columns[1].AppendValue(batch.Int(7))
	file, _ := writeFile(t, schema, Options{}, b)
	assertRowsEqual(t, must.Get(readFile(file)), []string{"7"})
}
