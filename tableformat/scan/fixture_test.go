package scan

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	arrowparquet "github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/parquet/parquettest"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
)

// fixture is a table without manifests: tests describe its files themselves.
type fixture struct {
	testing.TB
	*Reader
	dir   string
	cache *cache.Store
	disk  *countingStorage
	files int
}

type countingStorage struct {
	storage.Storage
	opens atomic.Int64
}

func (s *countingStorage) Open(ctx context.Context, location string, size int64) (storage.File, error) {
	s.opens.Add(1)
	return s.Storage.Open(ctx, location, size)
}

// fixedMetadata answers what a Reader asks of a table.
type fixedMetadata struct {
	table.Metadata
	schemas    []*iceberg.Schema
	specs      []iceberg.PartitionSpec
	properties iceberg.Properties
}

func (m fixedMetadata) Schemas() []*iceberg.Schema              { return m.schemas }
func (m fixedMetadata) CurrentSchema() *iceberg.Schema          { return m.schemas[len(m.schemas)-1] }
func (m fixedMetadata) PartitionSpecs() []iceberg.PartitionSpec { return m.specs }
func (m fixedMetadata) Properties() iceberg.Properties          { return m.properties }

// newFixture makes a table with these schemas, the unpartitioned spec 0, and
// spec 1 with these fields.
func newFixture(t testing.TB, schemas []*iceberg.Schema, properties iceberg.Properties, fields ...partition.Field) *fixture {
	base, err := table.NewMetadata(parseSchema(t, "1:x:int"), iceberg.UnpartitionedSpec, table.UnsortedSortOrder, "t", nil)
	require.NoError(t, err)
	var specFields []iceberg.PartitionField
	for i, f := range fields {
		specFields = append(specFields, iceberg.PartitionField{SourceIDs: []int{f.SourceID}, FieldID: 1000 + i, Name: f.Name, Transform: f.Transform})
	}
	specs := []iceberg.PartitionSpec{iceberg.NewPartitionSpecID(0), iceberg.NewPartitionSpecID(1, specFields...)}
	f := &fixture{TB: t, dir: t.TempDir(), disk: &countingStorage{Storage: storage.New(nil, nil)}}
	f.Reader = &Reader{metadata: fixedMetadata{base, schemas, specs, properties}}
	f.resetCache(1 << 30)
	return f
}

func (f *fixture) resetCache(limit int64) {
	c, err := cache.Open(f.TempDir(), limit)
	require.NoError(f, err)
	f.Cleanup(func() { c.Close() })
	f.cache, f.Reader = c, NewStore(c).NewReader(f.disk, f.metadata)
}

// parseSchema reads fields written as "id:name:type" or as JSON. A name that ends in ! is required.
func parseSchema(t testing.TB, fields ...string) *iceberg.Schema {
	var schema iceberg.Schema
	require.NoError(t, json.Unmarshal([]byte(formatStructType(fields...)), &schema))
	return &schema
}

func formatStructType(fields ...string) string {
	fields = slices.Clone(fields)
	for i, field := range fields {
		if field[0] == '{' {
			continue
		}
		parts := strings.SplitN(field, ":", 3)
		name, required := strings.CutSuffix(parts[1], "!")
		if parts[2][0] != '{' {
			parts[2] = `"` + parts[2] + `"`
		}
		fields[i] = fmt.Sprintf(`{"id":%s,"name":%q,"required":%t,"type":%s}`, parts[0], name, required, parts[2])
	}
	return `{"type":"struct","fields":[` + strings.Join(fields, ",") + `]}`
}

func formatListType(id int, element string) string {
	return fmt.Sprintf(`{"type":"list","element-id":%d,"element-required":false,"element":%s}`, id, element)
}

func formatMapType(keyID int, value string) string {
	return fmt.Sprintf(`{"type":"map","key-id":%d,"key":"string","value-id":%d,"value-required":false,"value":%s}`, keyID, keyID+1, value)
}

func newIdentityField(schema *iceberg.Schema, id int) partition.Field {
	field, _ := schema.FindFieldByID(id)
	return partition.Field{Name: field.Name, SourceID: id, Source: field.Type, Transform: iceberg.IdentityTransform{}}
}

// write stores rows, each a JSON object, in row groups of two.
func (f *fixture) write(schema *iceberg.Schema, rows ...string) *datafile.File {
	f.Helper()
	rowType := &iceberg.StructType{FieldList: schema.Fields()}
	parser := text.NewParser(iceberg.NestedField{Type: rowType}, text.Options{})
	var groups []*batch.Batch
	for pair := range slices.Chunk(rows, 2) {
		v := batch.NewVector(rowType)
		for _, row := range pair {
			require.NoError(f, parser.AppendJSON(v, []byte(row)))
		}
		groups = append(groups, &batch.Batch{Len: v.Len, Columns: v.Children})
	}
	return f.writeGroups(schema, groups...)
}

func (f *fixture) writeGroups(schema *iceberg.Schema, groups ...*batch.Batch) *datafile.File {
	data, result := parquettest.EncodeFile(schema, parquet.Options{}, groups...)
	return f.storeFile(data, result.RowCount)
}

// writeArrow stores rows as another library writes them, without field ids.
func (f *fixture) writeArrow(fields []arrow.Field, rows string, options ...pqarrow.WriterOption) *datafile.File {
	contents, err := array.TableFromJSON(memory.DefaultAllocator, arrow.NewSchema(fields, nil), []string{rows})
	require.NoError(f, err)
	var out bytes.Buffer
	require.NoError(f, pqarrow.WriteTable(contents, &out, 2, arrowparquet.NewWriterProperties(), pqarrow.NewArrowWriterProperties(options...)))
	return f.storeFile(out.Bytes(), contents.NumRows())
}

func (f *fixture) storeFile(data []byte, rows int64) *datafile.File {
	f.files++
	path := filepath.Join(f.dir, fmt.Sprint(f.files))
	require.NoError(f, os.WriteFile(path, data, 0o600))
	return &datafile.File{Path: path, Format: iceberg.ParquetFile, RowCount: rows, Size: int64(len(data))}
}

func newSelection(file *datafile.File, schema *iceberg.Schema, deletes ...*datafile.File) Selection {
	return Selection{Task: datafile.Task{File: file, Deletes: deletes}, Schema: schema}
}

// readBytes returns the selection's file, and checks it against GetSize.
func (f *fixture) readBytes(s Selection) []byte {
	f.Helper()
	size, err := f.GetSize(f.Context(), s)
	require.NoError(f, err)
	content, err := f.Open(f.Context(), s)
	require.NoError(f, err)
	defer content.Close()
	data, err := io.ReadAll(io.NewSectionReader(storage.NewReaderAt(f.Context(), content), 0, size+100))
	if err != nil || int64(len(data)) != size || content.Size() != size {
		f.Fatalf("read %d bytes, %v, of a file of %d that was said to have %d", len(data), err, content.Size(), size)
	}
	return data
}

// assertContent checks the serving mode of the selection's file, and the rows that Arrow's
// reader finds in it: values in order, after a line of names and types.
func (f *fixture) assertContent(s Selection, expectedMode servingMode, expected ...string) {
	f.Helper()
	contents, err := pqarrow.ReadTable(f.Context(), bytes.NewReader(f.readBytes(s)), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	require.NoError(f, err)
	cells := make([][]string, 1+contents.NumRows())
	for i, field := range contents.Schema().Fields() {
		cells[0] = append(cells[0], field.Name+":"+field.Type.Name())
		row := 1
		for _, chunk := range contents.Column(i).Data().Chunks() {
			for j := range chunk.Len() {
				cell, err := json.Marshal(chunk.GetOneForMarshal(j))
				require.NoError(f, err)
				cells[row], row = append(cells[row], string(cell)), row+1
			}
		}
	}
	var actual []string
	for _, row := range cells {
		actual = append(actual, strings.Join(row, " "))
	}
	if !slices.Equal(actual, expected) {
		f.Errorf("got\n%s\nexpected\n%s", strings.Join(actual, "\n"), strings.Join(expected, "\n"))
	}
	narrowed, err := f.simplifyFilter(s)
	require.NoError(f, err)
	p, err := f.getPlan(f.Context(), narrowed)
	require.NoError(f, err)
	if p.mode != expectedMode {
		f.Errorf("the file has mode %d, expected %d", p.mode, expectedMode)
	}
	if lines := strings.Count(f.readCSV(s), "\n"); lines != len(expected) {
		f.Errorf("its text has %d lines, expected %d", lines, len(expected))
	}
}

func (f *fixture) readCSV(selections ...Selection) string {
	f.Helper()
	var out strings.Builder
	require.NoError(f, f.WriteText(f.Context(), &out, TextOptions{Encoding: text.CSV, Schema: selections[0].Schema}, iterateSelections(selections...)))
	return out.String()
}

func iterateSelections(selections ...Selection) SelectionIterator {
	return func(_ context.Context, yield func(Selection) error) error {
		for _, s := range selections {
			if err := yield(s); err != nil {
				return err
			}
		}
		return nil
	}
}

func (f *fixture) assertFails(s Selection, reason string) {
	f.Helper()
	if _, err := f.Open(f.Context(), s); err == nil || !strings.Contains(err.Error(), reason) {
		f.Errorf("got the error %v, expected one that says %q", err, reason)
	}
}
