package input

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
)

var namedTypes = map[string]iceberg.Type{
	"boolean": iceberg.BooleanType{}, "int": iceberg.Int32Type{}, "long": iceberg.Int64Type{},
	"float": iceberg.Float32Type{}, "double": iceberg.Float64Type{}, "string": iceberg.StringType{},
	"money": iceberg.DecimalTypeOf(12, 2), "cents": iceberg.DecimalTypeOf(4, 2), "wide": iceberg.DecimalTypeOf(38, 10),
	"date": iceberg.DateType{}, "time": iceberg.TimeType{}, "uuid": iceberg.UUIDType{},
	"timestamp": iceberg.TimestampType{}, "timestamptz": iceberg.TimestampTzType{}, "nanos": iceberg.TimestampNsType{},
	"binary": iceberg.BinaryType{}, "fixed": iceberg.FixedTypeOf(2),
}

// parseType parses a type: a name, []T, a map as K>V, or a struct as {a:T;b:T!} with b required.
func parseType(spec string) iceberg.Type {
	if inner, ok := strings.CutPrefix(spec, "[]"); ok {
		return &iceberg.ListType{Element: parseType(inner)}
	}
	if inner, ok := strings.CutPrefix(spec, "{"); ok {
		return &iceberg.StructType{FieldList: parseFields(strings.Split(strings.TrimSuffix(inner, "}"), ";"))}
	}
	if key, value, ok := strings.Cut(spec, ">"); ok {
		return &iceberg.MapType{KeyType: parseType(key), ValueType: parseType(value)}
	}
	return namedTypes[spec]
}

func parseFields(specs []string) (fields []iceberg.NestedField) {
	for _, spec := range specs {
		name, typ, _ := strings.Cut(spec, ":")
		writeDefault, hasDefault := "", false
		if !strings.HasSuffix(typ, "}") {
			typ, writeDefault, hasDefault = strings.Cut(typ, "=")
		}
		typ, required := strings.CutSuffix(typ, "!")
		field := iceberg.NestedField{Name: name, Type: parseType(typ), Required: required}
		if hasDefault {
			field.WriteDefault = writeDefault
		}
		fields = append(fields, field)
	}
	return fields
}

// newTestTarget returns a table with columns such as "id:int! loc:string=home", and properties as K=V.
func newTestTarget(columns string, properties ...string) Target {
	fields := parseFields(strings.Fields(columns))
	if err := assignFieldIDs(fields, "", new(int)); err != nil {
		panic(err)
	}
	to := Target{Schema: iceberg.NewSchema(0, fields...), Properties: iceberg.Properties{}}
	for _, property := range properties {
		key, value, _ := strings.Cut(property, "=")
		to.Properties[key] = value
	}
	return to
}

func newPartitionField(to Target, column string, transform iceberg.Transform) partition.Field {
	source, _ := to.Schema.FindFieldByName(column)
	return partition.Field{Name: column, SourceID: source.ID, Source: source.Type, Transform: transform}
}

// withPathValue puts a target in the directory column=value.
func withPathValue(to Target, column string, value batch.Value) Target {
	to.Path = append(slices.Clone(to.Path), partition.Term{Field: newPartitionField(to, column, iceberg.IdentityTransform{}), Value: value})
	return to
}

// collectingSink stores rows as text: values joined by |, with ∅ for null.
type collectingSink struct {
	mu           sync.Mutex
	batches      map[int][]string
	maxBatchSize int
}

func formatRows(b *batch.Batch) []string {
	rows := make([]string, b.Len)
	for i, v := range b.Columns {
		if v.Len != b.Len || len(v.Nulls) != 0 && len(v.Nulls) != v.Len {
			panic("a column's length is not its batch's")
		}
		formatter := text.NewFormatter(v.Type)
		for row := range rows {
			if i > 0 {
				rows[row] += "|"
			}
			if rows[row] += string(formatter.Append(nil, v, row)); v.IsNull(row) {
				rows[row] += "∅"
			}
		}
	}
	return rows
}

func (c *collectingSink) Write(seq int, b *batch.Batch) error {
	rows := formatRows(b)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, isDuplicate := c.batches[seq]; isDuplicate {
		return fmt.Errorf("batch %d was written twice", seq)
	}
	if c.batches == nil {
		c.batches = map[int][]string{}
	}
	c.batches[seq], c.maxBatchSize = rows, max(c.maxBatchSize, b.Size())
	return nil
}

func (c *collectingSink) getRows() (rows []string) {
	for seq := range len(c.batches) {
		found, ok := c.batches[seq]
		if !ok {
			panic("the batch sequence numbers have a gap")
		}
		rows = append(rows, found...)
	}
	return rows
}

func mustGetFormat(name string) Format {
	f, ok := GetFormat(name)
	if !ok {
		panic(name + " is not a data file name")
	}
	return f
}

func createFile(t testing.TB, data string) *os.File {
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(path, []byte(data), 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

// streamText streams data in writes of one size.
func streamText(t testing.TB, name, data string, size int, to Target, sink batch.Sink) error {
	s := NewStream(t.Context(), mustGetFormat(name), to, sink)
	defer s.Abort()
	for p := range slices.Chunk([]byte(data), size) {
		if _, err := s.Write(p); err != nil {
			return err
		}
	}
	return s.Close()
}

// readRows reads a file with ReadFile and, if it is streamable, also in small writes, and asserts equal results.
func readRows(t testing.TB, name, data string, to Target) ([]string, error) {
	var whole, streamed collectingSink
	err := ReadFile(t.Context(), createFile(t, data), mustGetFormat(name), to, &whole)
	if mustGetFormat(name).IsStreamable() {
		streamErr := streamText(t, name, data, 1+len(data)/200, to, &streamed)
		require.Equal(t, fmt.Sprint(err), fmt.Sprint(streamErr), "%.200q", data)
		require.True(t, err != nil || slices.Equal(whole.getRows(), streamed.getRows()), "%.200q", data)
	}
	if err != nil {
		return nil, err
	}
	return whole.getRows(), nil
}

// testCase is a file and either its expected rows or a substring of its expected error.
type testCase struct {
	description, name, data string
	target                  Target
	rows, err               string
}

func runCases(t *testing.T, to Target, cases []testCase) {
	for _, e := range cases {
		t.Run(e.description, func(t *testing.T) {
			if e.target.Schema == nil {
				e.target = to
			}
			rows, err := readRows(t, cmp.Or(e.name, "a.csv"), e.data, e.target)
			if e.err != "" {
				require.ErrorContains(t, err, e.err, "rows: %q", rows)
				require.NotEmpty(t, errkind.GetKind(err))
				return
			}
			require.NoError(t, err)
			require.Equal(t, e.rows, strings.Join(rows, " / "))
		})
	}
}
