package manifest

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/datafile"
)

func forEachVersion(t *testing.T, test func(t *testing.T, version int)) {
	for version := 1; version <= 3; version++ {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) { test(t, version) })
	}
}

var partitionSamples = []struct {
	name, columnType string
	low, high        batch.Value
}{
	{"my-loc", "string", batch.Bytes(""), batch.Bytes("北京")},
	{"my_x2Dloc", "boolean", batch.Int(0), batch.Int(1)},
	{"地", "int", batch.Int(math.MinInt32), batch.Int(7)},
	{"1st", "long", batch.Int(math.MinInt64), batch.Int(math.MaxInt64)},
	{`"quoted"`, "float", batch.Float(math.Inf(-1)), batch.Float(0.5)},
	{"a.b", "double", batch.Float(-0.1), batch.Float(1e300)},
	{"small", "decimal(9, 2)", batch.Decimal(-1, math.MaxUint64-127), batch.Decimal(0, 999999999)},
	{"wide", "decimal(38, 0)", batch.Decimal(-5, 1), batch.Decimal(0, 128)},
	{"date", "date", batch.Int(-1), batch.Int(18980)},
	{"time", "time", batch.Int(0), batch.Int(86399e6)},
	{"local", "timestamp", batch.Int(-1), batch.Int(1e15)},
	{"zoned", "timestamptz", batch.Int(-1e15), batch.Int(1)},
	{"binary", "binary", batch.Bytes("\x00"), batch.Bytes("\xff\xfe")},
	{"fixed", "fixed[2]", batch.Bytes("ab"), batch.Bytes("\x80\x00")},
	{"uuid", "uuid", batch.Bytes("0123456789abcdef"), batch.Bytes("0123456789abcdef")},
}

func TestIcebergGoReadsEveryPartitionTypeAndName(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version int) {
		var columns, fields []string
		files := []*datafile.File{newDataFile("/t/high", 0), newDataFile("/t/null", 0), newDataFile("/t/low", 0)}
		for i, sample := range partitionSamples {
			columns = append(columns, formatColumn(i+1, sample.columnType))
			fields = append(fields, formatSpecField(1000+i, i+1, sample.name, "identity"))
			for j, v := range []batch.Value{sample.high, {}, sample.low} {
				files[j].Partition = append(files[j].Partition, v)
			}
		}
		files[0].SplitOffsets, files[0].SortOrderID, files[0].KeyMetadata = []int64{4, 50}, new(0), []byte("key")
		files[0].Stats = packStats([]datafile.ColumnStats{
			{ID: 1, Size: 5, ValueCount: 10, NullCount: 0, NaNCount: -1, Lower: []byte{}, Upper: []byte("z")},
			{ID: 6, Size: -1, ValueCount: -1, NullCount: -1, NaNCount: 2},
		})
		f := newFixture(t, parseMetadata(t, version, [][]string{columns}, [][]string{fields}))
		snapshot, written := f.commitSnapshot(5, f.mustWriteManifest(5, newAddedEntries(files...)...))

		f.restart(nil)
		list, err := f.ReadList(t.Context(), snapshot)
		require.NoError(t, err)
		require.Equal(t, written, list)
		for i, e := range f.mustReadEntries(list[0]) {
			expected := *files[i]
			expected.SnapshotID, expected.DataSequence, expected.FileSequence = 5, snapshot.SequenceNumber, snapshot.SequenceNumber
			if version == 3 {
				expected.FirstRowID = new(int64(1000 + 10*i))
			}
			assert.Equal(t, Entry{iceberg.EntryStatusADDED, &expected}, e)
		}

		libraryManifests, err := snapshot.Manifests(icebergio.LocalFS{})
		require.NoError(t, err)
		info, err := os.Stat(libraryManifests[0].FilePath())
		require.NoError(t, err)
		assert.Equal(t, info.Size(), libraryManifests[0].Length())
		assert.EqualValues(t, 30, libraryManifests[0].AddedRows())
		var entries []iceberg.ManifestEntry
		for e, err := range libraryManifests[0].Entries(icebergio.LocalFS{}, false) {
			require.NoError(t, err)
			entries = append(entries, e)
		}
		assert.Equal(t, snapshot.SequenceNumber, entries[0].SequenceNum())
		assert.Equal(t, map[int][]byte{1: []byte("z")}, entries[0].DataFile().UpperBoundValues())
		assert.Equal(t, map[int]int64{6: 2}, entries[0].DataFile().NaNValueCounts())
		for i, sample := range partitionSamples {
			columnType, summary := f.findColumnType(i+1), libraryManifests[0].Partitions()[i]
			assert.True(t, summary.ContainsNull)
			assert.Equal(t, batch.EncodeBound(columnType, sample.low), *summary.LowerBound, sample.name)
			assert.Equal(t, batch.EncodeBound(columnType, sample.high), *summary.UpperBound, sample.name)
			assert.Nil(t, entries[1].DataFile().Partition()[1000+i], sample.name)
			value := entries[2].DataFile().Partition()[1000+i]
			if decimal, ok := value.(iceberg.DecimalLiteral); ok {
				value = decimal.Any()
			}
			assert.Equal(t, fmt.Sprint(batchtest.ToLiteral(sample.low, columnType).Any()), fmt.Sprint(value), sample.name)
		}
	})
}

func TestRewriteKeepsHistoryAndRowIDs(t *testing.T) {
	f := newFixture(t, newSimpleMetadata(t, 3))
	one := batch.Int(1)
	_, first := f.commitSnapshot(1, f.mustWriteManifest(1, newAddedEntries(newDataFile("a", byC1, one), newDataFile("b", byC1, batch.Int(0)), newDataFile("c", byC1, one))...))
	entries := f.mustReadEntries(first[0])
	compacted := newDataFile("e", byC1, one)
	compacted.DataSequence = 1
	entries[0].Status, entries[1].Status, entries[2].Status = iceberg.EntryStatusDELETED, iceberg.EntryStatusEXISTING, iceberg.EntryStatusEXISTING
	rewritten := f.mustWriteManifest(7, append(entries, newAddedEntries(newDataFile("d", byC1, one), compacted)...)...)

	// The second attempt at a commit has another sequence number and other row ids.
	f.commitSnapshot(7, rewritten)
	snapshot := &table.Snapshot{SnapshotID: 7, SequenceNumber: 9, FirstRowID: new(int64(2000)), ManifestList: f.newPath()}
	list, err := f.WriteList(t.Context(), snapshot, []Manifest{rewritten})
	require.NoError(t, err)
	assert.EqualValues(t, 40, *snapshot.AddedRows)
	assert.EqualValues(t, 1, list[0].MinSequence)

	var actual []string
	for _, e := range f.mustReadEntries(list[0]) {
		actual = append(actual, fmt.Sprintln(e.File.Path, e.File.SnapshotID, e.File.DataSequence, e.File.FileSequence, *e.File.FirstRowID))
	}
	assert.Equal(t, "a 7 1 1 1000\nb 1 1 1 1010\nc 1 1 1 1020\nd 7 9 9 2000\ne 7 1 9 2010\n", strings.Join(actual, ""))
	assert.Equal(t, []string{"b", "c", "d", "e"}, f.listPaths(snapshot))

	var removed []*datafile.File
	addedFiles, err := f.ReadChanges(t.Context(), snapshot, func(file *datafile.File) { removed = append(removed, file) })
	require.NoError(t, err)
	assert.Len(t, addedFiles, 2)
	assert.Equal(t, "a", removed[0].Path)
}

func TestOldSpecKeepsItsValuesWhenItsColumnIsDroppedOrPromoted(t *testing.T) {
	spec := []string{formatSpecField(1000, 1, "gone", "identity"), formatSpecField(1001, 2, "c2", "identity"), formatSpecField(1002, 1, "b", "bucket[4]")}
	before := []string{formatColumn(1, "string"), formatColumn(2, "int")}
	f := newFixture(t, parseMetadata(t, 2, [][]string{before}, [][]string{spec}))
	values := []batch.Value{batch.Bytes("x"), batch.Int(-3), batch.Int(2)}
	snapshot, list := f.commitSnapshot(1, f.mustWriteManifest(1, newAddedEntries(newDataFile("a", 0, values...))...))

	f.metadata = parseMetadata(t, 2, [][]string{before, {formatColumn(2, "long")}}, [][]string{spec, {}})
	f.restart(nil)
	assert.Equal(t, []string{"a"}, f.listPaths(snapshot, f.newEqualityTerm(2, batch.Int(-3))))
	kept := f.mustReadEntries(list[0])[0]
	kept.Status = iceberg.EntryStatusEXISTING
	_, list = f.commitSnapshot(2, f.mustWriteManifest(2, kept))
	f.restart(nil)
	assert.Equal(t, values, f.mustReadEntries(list[0])[0].File.Partition)
	assert.Len(t, list[0].Partitions[1].Lower, 8)
}

func TestWriteManifestRejectsInvalidEntries(t *testing.T) {
	f := newFixture(t, newSimpleMetadata(t, 2))
	uncommitted := f.mustReadEntries(f.mustWriteManifest(1, newAddedEntries(newDataFile("a", unpartitioned))...))[0].File
	for message, e := range map[string]Entry{
		"not of partition spec": newAddedEntries(newDataFile("a", byC1, batch.Int(1)))[0],
		"cannot share":          newAddedEntries(&datafile.File{Content: iceberg.EntryContentPosDeletes})[0],
		"only be added":         {iceberg.EntryStatusEXISTING, uncommitted},
	} {
		path := f.newPath()
		_, err := f.WriteManifest(t.Context(), path, 1, unpartitioned, iceberg.ManifestContentData, []Entry{e})
		assert.ErrorContains(t, err, message)
		assert.NoFileExists(t, path)
	}
}
