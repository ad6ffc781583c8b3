package scan

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/datafile"
)

func makeNumberedRows(n int) (rows []string) {
	for i := range n {
		rows = append(rows, fmt.Sprintf(`{"id":%d}`, i))
	}
	return rows
}

func (f *fixture) writePositionDeletes(path string, positions ...int) *datafile.File {
	rows := []string{`{"file_path":"another","pos":1}`}
	for _, position := range positions {
		rows = append(rows, fmt.Sprintf(`{"file_path":%q,"pos":%d}`, path, position))
	}
	file := f.write(PositionDeleteSchema, rows...)
	file.Content = iceberg.EntryContentPosDeletes
	return file
}

func (f *fixture) writeEqualityDeletes(schema *iceberg.Schema, ids []int, rows ...string) *datafile.File {
	file := f.write(schema, rows...)
	file.Content, file.EqualityIDs = iceberg.EntryContentEqDeletes, ids
	return file
}

func TestPositionDeletesCountAcrossRowGroups(t *testing.T) {
	schema := parseSchema(t, "1:id:int")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	file := f.write(schema, makeNumberedRows(5)...)
	first, second := f.writePositionDeletes(file.Path, 0, 3), f.writePositionDeletes(file.Path, 3, 4, 99)
	f.assertContent(newSelection(file, schema, first, second), modeRewritten, "id:int32", "1", "2")
	f.assertContent(newSelection(file, schema, f.writePositionDeletes(file.Path, 0, 1, 2, 3, 4)), modeRewritten, "id:int32")
	f.assertContent(newSelection(file, schema, f.writePositionDeletes(file.Path)), modeStored, "id:int32", "0", "1", "2", "3", "4")

	if f.GetContentKey(newSelection(file, schema, first, second)) != f.GetContentKey(newSelection(file, schema, second, first)) {
		t.Error("the order of delete files changes the key")
	}
	if f.GetContentKey(newSelection(file, schema, first)) == f.GetContentKey(newSelection(file, schema, second)) {
		t.Error("other deletes give the same key")
	}
}

func TestDeleteFilesOfAMovedTableApply(t *testing.T) {
	schema := parseSchema(t, "1:id:int")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	file := f.write(schema, makeNumberedRows(3)...)
	qualified, missized := f.writePositionDeletes("hdfs://cluster"+file.Path, 0), f.writePositionDeletes(file.Path, 2)
	missized.Size += 100
	f.assertContent(newSelection(file, schema, qualified, missized), modeRewritten, "id:int32", "1")

	replaced := f.writePositionDeletes(file.Path, 1)
	replaced.Size, replaced.RowCount = replaced.Size+100, replaced.RowCount+1
	f.assertFails(newSelection(file, schema, replaced), "truncated or replaced")
	null := f.write(parseSchema(t, "2147483546:file_path:string", "2147483545:pos:long"), fmt.Sprintf(`{"file_path":%q}`, file.Path))
	null.Content = iceberg.EntryContentPosDeletes
	f.assertFails(newSelection(file, schema, null), "no position")
}

func TestDeletionVectorsAreReadFromTheirPartOfAFile(t *testing.T) {
	schema := parseSchema(t, "1:id:int")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	file := f.write(schema, makeNumberedRows(5)...)
	positions := dv.NewRoaringPositionBitmap()
	positions.SetRange(1, 4)
	blob, err := dv.SerializeDV(positions)
	require.NoError(t, err)
	vector := f.storeFile(append([]byte("PFA1"), blob...), 3)
	vector.Content, vector.Format = iceberg.EntryContentPosDeletes, iceberg.PuffinFile
	vector.ReferencedFile, vector.ContentOffset, vector.ContentSize = file.Path, 4, int64(len(blob))
	f.assertContent(newSelection(file, schema, vector), modeRewritten, "id:int32", "0", "4")

	vector.ContentOffset = 3
	f.assertFails(newSelection(file, schema, vector), vector.Path)
}

func TestEqualityDeletesFollowTheirColumns(t *testing.T) {
	written := parseSchema(t, "1:id:int", "2:name:string", "3:s:"+formatStructType("4:a:int", "5:b:int"))
	later := parseSchema(t, "1:id:long", "3:s:"+formatStructType("5:b:int"), "6:name:string")
	f := newFixture(t, []*iceberg.Schema{written, later}, nil)
	file := f.write(written, `{"id":1,"name":"a","s":{"a":1}}`, `{"id":2,"name":""}`, `{"id":3,"s":{"a":3}}`, `{"id":4,"name":"a","s":{}}`)
	expect := func(expected string, deletes ...*datafile.File) {
		t.Helper()
		s := newSelection(file, parseSchema(t, "1:id:long"), deletes...)
		if actual := f.readCSV(s); actual != "id\n"+expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
		s.Schema = later
		f.readBytes(s)
	}
	expect("2\n4\n", f.writeEqualityDeletes(written, []int{1}, `{"id":1}`), f.writeEqualityDeletes(later, []int{1}, `{"id":3}`, `{"id":5000000000}`))
	expect("1\n2\n4\n", f.writeEqualityDeletes(written, []int{2}, `{"id":1}`))
	expect("1\n2\n3\n", f.writeEqualityDeletes(written, []int{2, 1}, `{"id":4,"name":"a"}`, `{"id":2}`))
	expect("1\n3\n", f.writeEqualityDeletes(written, []int{4}, `{}`))
	expect("", f.writeEqualityDeletes(later, []int{6}, `{}`))
	expect("3\n", f.writeEqualityDeletes(written, []int{2}, `{"name":"a"}`), f.writePositionDeletes(file.Path, 1))

	missed := newSelection(file, written, f.writeEqualityDeletes(written, []int{1}, `{"id":9}`))
	if size, err := f.GetSize(t.Context(), missed); err != nil || size != file.Size || f.cache.GetUsage().Files != 6 {
		t.Errorf("deletes that miss the file give %d bytes, %v, and %d cached files", size, err, f.cache.GetUsage().Files)
	}
}

func TestEqualityDeletesStillApplyAfterAHiddenColumnIsWidened(t *testing.T) {
	narrow, tableSchema := parseSchema(t, "1:id:int", "2:d:decimal(5,2)"), parseSchema(t, "1:id:int")
	f := newFixture(t, []*iceberg.Schema{narrow}, nil)
	file := f.write(narrow, `{"id":1,"d":1}`, `{"id":2,"d":2}`)
	s := newSelection(file, tableSchema, f.writeEqualityDeletes(narrow, []int{2}, `{"d":1}`))
	before := f.readCSV(s)
	widened := f.metadata.(fixedMetadata)
	widened.schemas = []*iceberg.Schema{narrow, parseSchema(t, "1:id:int", "2:d:decimal(30,2)")}
	f.Reader = f.store.NewReader(f.disk, widened)
	if after := f.readCSV(s); before != "id\n2\n" || after != before {
		t.Errorf("got %q, then %q", before, after)
	}
}

func TestRowLineageIsInheritedWhereTheFileHasNone(t *testing.T) {
	lineage := parseSchema(t, "1:id:int", "2147483540:_row_id:long", "2147483539:_last_updated_sequence_number:long")
	plain := parseSchema(t, "1:id:int")
	f := newFixture(t, []*iceberg.Schema{plain}, nil)
	const header = "id,_row_id,_last_updated_sequence_number\n"
	expect := func(s Selection, expected string) {
		t.Helper()
		if actual := f.readCSV(s); actual != header+expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
	fresh := f.write(plain, makeNumberedRows(3)...)
	expect(newSelection(fresh, lineage), "0,,\n1,,\n2,,\n")
	fresh.FirstRowID, fresh.DataSequence = new(int64(100)), 7
	expect(newSelection(fresh, lineage, f.writePositionDeletes(fresh.Path, 0)), "1,101,7\n2,102,7\n")

	updated := f.write(lineage, `{"id":0,"_row_id":5,"_last_updated_sequence_number":2}`, `{"id":1,"_row_id":6}`, `{"id":2}`)
	updated.FirstRowID, updated.DataSequence = new(int64(200)), 9
	expect(newSelection(updated, lineage), "0,5,2\n1,6,9\n2,202,9\n")
	f.assertContent(newSelection(updated, plain), modeSpliced, "id:int32", "0", "1", "2")
}
