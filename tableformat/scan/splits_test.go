package scan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
)

// newCitiesTable is a table partitioned by loc, with an older file that is not.
func newCitiesTable(t *testing.T) (*fixture, *datafile.File, func(loc string) Selection) {
	schema := parseSchema(t, "1:id:int", "2:loc:string")
	f := newFixture(t, []*iceberg.Schema{schema}, nil, newIdentityField(schema, 2))
	file := f.write(schema, `{"id":1,"loc":"a"}`, `{"id":2,"loc":"b"}`, `{"id":3,"loc":"a"}`, `{"id":4,"loc":"c"}`, `{"id":5,"loc":"a"}`)
	return f, file, func(loc string) Selection {
		s := newSelection(file, schema)
		s.Filter = partition.Filter{{Field: newIdentityField(schema, 2), Value: batch.Bytes(loc)}}
		return s
	}
}

func TestConcurrentRequestsForSplitsShareOnePass(t *testing.T) {
	f, _, split := newCitiesTable(t)
	var askers sync.WaitGroup
	for loc := range strings.SplitSeq("abcabcabc", "") {
		askers.Go(func() {
			if _, err := f.GetSize(t.Context(), split(loc)); err != nil {
				t.Error(err)
			}
		})
	}
	askers.Wait()
	if opens := f.disk.opens.Load(); opens != 2 {
		t.Errorf("the file was opened %d times, expected once for its partition tuples and once to split it", opens)
	}
	f.assertContent(split("a"), modeRewritten, "id:int32 loc:utf8", `1 "a"`, `3 "a"`, `5 "a"`)
	f.assertContent(split("c"), modeRewritten, "id:int32 loc:utf8", `4 "c"`)
	f.assertContent(split("nowhere"), modeRewritten, "id:int32 loc:utf8")
}

func TestAnyColumnCanFilterRows(t *testing.T) {
	f, file, split := newCitiesTable(t)
	s := split("a")
	byID := partition.Term{Field: newIdentityField(s.Schema, 1), Value: batch.Int(3)}
	s.Filter, s.OmittedFieldIDs = append(s.Filter, byID), []int{1}
	f.assertContent(s, modeRewritten, "loc:utf8", `"a"`)
	if count, err := f.CountMatchingRows(t.Context(), file, s.Schema, split("a").Filter); count != 3 || err != nil {
		t.Errorf("counted %d rows, %v", count, err)
	}
}

func TestAFileWhoseRowsAllBelongIsNotRewritten(t *testing.T) {
	f, _, split := newCitiesTable(t)
	s := split("a")
	s.Task.File = f.write(s.Schema, `{"id":1,"loc":"a"}`, `{"id":1,"loc":"a"}`)
	s.Filter = append(s.Filter, partition.Term{Field: newIdentityField(s.Schema, 1), Value: batch.Int(1)})
	f.assertContent(s, modeStored, "id:int32 loc:utf8", `1 "a"`, `1 "a"`)
}

func TestPartitionTuplesAndSizesAreReadOnce(t *testing.T) {
	f, file, split := newCitiesTable(t)
	schema := split("a").Schema
	even := partition.Field{SourceID: 1, Source: iceberg.Int32Type{}, Transform: iceberg.TruncateTransform{Width: 4}}
	selections := []Selection{split("b"), newSelection(file, schema), newSelection(file, parseSchema(t, "1:renamed:int"))}
	ask := func(keys ...partition.Field) [][]batch.Value {
		for _, s := range selections {
			_, err := f.GetSize(t.Context(), s)
			require.NoError(t, err)
		}
		tuples, err := f.ReadPartitionTuples(t.Context(), file, schema, keys)
		require.NoError(t, err)
		return tuples
	}
	first := ask(even, newIdentityField(schema, 2))
	f.Reader = NewStore(f.cache).NewReader(f.disk, f.metadata)
	opens := f.disk.opens.Load()
	second := ask(newIdentityField(schema, 2), even)
	if f.disk.opens.Load() != opens {
		t.Error("asking again opened a file")
	}
	a, b, c := batch.Bytes("a"), batch.Bytes("b"), batch.Bytes("c")
	for i, expected := range [][]batch.Value{{batch.Int(0), a}, {batch.Int(0), b}, {batch.Int(4), c}, {batch.Int(4), a}} {
		if len(first) != 4 || !slices.Equal(first[i], expected) || !slices.Equal(second[i], []batch.Value{expected[1], expected[0]}) {
			t.Fatalf("got the tuples %v and %v", first, second)
		}
	}
}

func TestSplitHasTheSameBytesAloneAndWithItsSiblings(t *testing.T) {
	schema := parseSchema(t, "1:id:long", "2:key:int", "3:filler:string")
	filler := batch.Bytes(strings.Repeat("x", 1000))
	var groups []*batch.Batch
	for id := 0; len(groups) < 4; {
		b := batch.New(schema)
		for ; b.Len < 28000; b.Len, id = b.Len+1, id+1 {
			b.Columns[0].AppendValue(batch.Int(int64(id)))
			b.Columns[1].AppendValue(batch.Int(int64(id % 3)))
		}
		b.Columns[2].AppendRepeat(filler, b.Len)
		groups = append(groups, b)
	}
	together := newFixture(t, []*iceberg.Schema{schema}, nil, newIdentityField(schema, 2))
	s := newSelection(together.writeGroups(schema, groups...), schema)
	s.Filter = partition.Filter{{Field: newIdentityField(schema, 2), Value: batch.Int(0)}}
	together.readBytes(s)
	s.Filter[0].Value = batch.Int(2)
	data := together.readBytes(s)
	if alone := newFixture(t, []*iceberg.Schema{schema}, nil); !bytes.Equal(alone.readBytes(s), data) {
		t.Error("the bytes differ")
	}

	src, err := together.openSource(t.Context(), together.storeFile(data, 0))
	require.NoError(t, err)
	defer src.close()
	if src.parquet.RowGroupCount() < 2 {
		t.Error("the file fits one window, so nothing was joined")
	}
	expected := []string{"id"}
	for id := 2; id < 4*28000; id += 3 {
		expected = append(expected, fmt.Sprint(id))
	}
	if actual := strings.Fields(together.readCSV(newSelection(src.file, parseSchema(t, "1:id:long")))); !slices.Equal(actual, expected) {
		t.Errorf("got %d rows, expected %d in order", len(actual), len(expected))
	}
}

func TestEvictedSplitIsRebuilt(t *testing.T) {
	f, file, split := newCitiesTable(t)
	expected := f.readBytes(split("a"))
	f.resetCache(file.Size)
	for range 2 {
		for _, loc := range []string{"b", "c", "nowhere"} {
			f.readBytes(split(loc))
		}
		if !bytes.Equal(f.readBytes(split("a")), expected) {
			t.Error("the bytes changed")
		}
	}
}

func TestUnservableFilesFailWithTheirCause(t *testing.T) {
	f, file, split := newCitiesTable(t)
	schema := split("a").Schema
	changed := func(change func(*datafile.File)) Selection {
		copied := *file
		change(&copied)
		return newSelection(&copied, schema)
	}
	f.assertFails(changed(func(c *datafile.File) { c.KeyMetadata = []byte{1} }), "encrypted")
	f.assertFails(changed(func(c *datafile.File) { c.Size++ }), "truncated or replaced")
	f.assertFails(changed(func(c *datafile.File) { c.SpecID = 7 }), "spec 7")
	f.assertFails(newSelection(f.storeFile([]byte("not Parquet at all"), 1), schema), "does not end as Parquet")
	orc := changed(func(c *datafile.File) { c.Format = iceberg.OrcFile })
	orc.Task.Deletes = []*datafile.File{f.writePositionDeletes(file.Path, 0)}
	f.assertFails(orc, "delete files apply")

	f.resetCache(file.Size - 1)
	f.assertFails(split("a"), "icefs cat")
	if _, err := f.OpenText(t.Context(), text.CSV, schema, iterateSelections(split("a"))); !errors.Is(err, errkind.TooLarge) {
		t.Errorf("text past the cache's size gives %v", err)
	}

	f.readBytes(newSelection(file, schema))
	require.NoError(t, os.Remove(file.Path))
	if _, err := f.Open(t.Context(), newSelection(file, schema)); !errors.Is(err, fs.ErrNotExist) || errors.Is(err, errkind.NotFound) {
		t.Errorf("a missing data file gives %v", err)
	}
}

func TestAnInterruptedRequestFailsNoLaterOne(t *testing.T) {
	f, _, split := newCitiesTable(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.GetSize(ctx, split("b")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.assertContent(split("b"), modeRewritten, "id:int32 loc:utf8", `2 "b"`)
}

func TestLocalRangesOfASplicedFileHoldItsBytes(t *testing.T) {
	f, file, _ := newCitiesTable(t)
	s := newSelection(file, parseSchema(t, "2:loc:string", "3:added:int", "1:id:int"))
	expected := f.readBytes(s)
	content, err := f.Open(t.Context(), s)
	require.NoError(t, err)
	defer content.Close()
	extents, actual := 0, make([]byte, 9)
	for off := range len(expected) - len(actual) {
		if local, at, ok := content.GetLocalRange(int64(off), len(actual)); ok {
			extents++
			_, err = local.ReadAt(actual, at)
		} else {
			_, err = content.ReadAt(t.Context(), actual, int64(off))
		}
		if err != nil || !bytes.HasPrefix(expected[off:], actual) {
			t.Fatalf("at %d: %q, %v", off, actual, err)
		}
	}
	if extents == 0 || content.LocalFile() != nil {
		t.Errorf("%d extents, and the local file %v", extents, content.LocalFile())
	}
}

func TestTextLargerThanTheCacheIsNotBuiltTwice(t *testing.T) {
	schema := parseSchema(t, "1:s:string")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	file := f.write(schema, `{"s":"`+strings.Repeat("x", 100_000)+`"}`)
	f.resetCache(50_000)
	for range 2 {
		_, err := f.OpenText(t.Context(), text.CSV, schema, iterateSelections(newSelection(file, schema)))
		if !errors.Is(err, errkind.TooLarge) || f.disk.opens.Load() != 1 {
			t.Errorf("got %v after %d opens", err, f.disk.opens.Load())
		}
	}
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestTextKeepsOrderAndStopsAtAFailure(t *testing.T) {
	schema := parseSchema(t, "1:id:int")
	f := newFixture(t, []*iceberg.Schema{schema}, nil)
	var selections []Selection
	expected := "id\n"
	for i := range 30 {
		selections = append(selections, newSelection(f.write(schema, makeNumberedRows(i)...), schema))
		for id := range i {
			expected += fmt.Sprintln(id)
		}
	}
	content, err := f.OpenText(t.Context(), text.CSV, schema, iterateSelections(selections...))
	require.NoError(t, err)
	defer content.Close()
	if actual, err := io.ReadAll(io.NewSectionReader(content.LocalFile(), 0, content.Size())); err != nil || string(actual) != expected {
		t.Errorf("got %q, %v", actual, err)
	}
	if err := f.WriteText(t.Context(), failingWriter{}, TextOptions{Encoding: text.JSONL, Schema: schema}, iterateSelections(selections...)); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("a failed write gives %v", err)
	}
	cutShort := func(ctx context.Context, yield func(Selection) error) error {
		return cmp.Or(iterateSelections(selections[:9]...)(ctx, yield), fs.ErrPermission)
	}
	if err := f.WriteText(t.Context(), io.Discard, TextOptions{Encoding: text.CSV, Schema: schema}, cutShort); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a listing that fails midway gives %v", err)
	}
	require.NoError(t, os.Remove(selections[20].Task.File.Path))
	var partial strings.Builder
	if err := f.WriteText(t.Context(), &partial, TextOptions{Encoding: text.CSV, Schema: schema}, iterateSelections(selections...)); !errors.Is(err, fs.ErrNotExist) || !strings.HasPrefix(expected, partial.String()) {
		t.Errorf("a missing file gives %v after %q", err, &partial)
	}
}
