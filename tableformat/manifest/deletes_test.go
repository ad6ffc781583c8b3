package manifest

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
)

func newPositionDeletes(path string, spec int, values ...batch.Value) *datafile.File {
	f := newDataFile(path, spec, values...)
	f.Content = iceberg.EntryContentPosDeletes
	return f
}

func newEqualityDeletes(path string, spec int, values ...batch.Value) *datafile.File {
	f := newDataFile(path, spec, values...)
	f.Content, f.EqualityIDs = iceberg.EntryContentEqDeletes, []int{3}
	return f
}

func newDeletionVector(path, target string) *datafile.File {
	f := newPositionDeletes(path, byC1, batch.Int(1))
	f.Format, f.ReferencedFile, f.ContentOffset, f.ContentSize = iceberg.PuffinFile, target, 4, 40
	return f
}

func withPathBounds(f *datafile.File, lower, upper string) *datafile.File {
	f.Stats = packStats([]datafile.ColumnStats{{ID: datafile.DeletedPathID, Lower: []byte(lower), Upper: []byte(upper)}})
	return f
}

func withColumnBounds(f *datafile.File, lower, upper, nulls int64) *datafile.File {
	bound := func(n int64) []byte { return batch.EncodeBound(iceberg.PrimitiveTypes.Int64, batch.Int(n)) }
	f.Stats = packStats([]datafile.ColumnStats{{ID: 3, ValueCount: f.RowCount, NullCount: nulls, Lower: bound(lower), Upper: bound(upper)}})
	return f
}

// listAppliedDeletes commits the data file "/m" at sequence number 5 and deletes at theirs.
func listAppliedDeletes(t *testing.T, sequence int64, deletes ...*datafile.File) (paths []string, err error) {
	f := newFixture(t, newSimpleMetadata(t, 3))
	_, list := f.commitSnapshot(5, f.mustWriteManifest(5, newAddedEntries(withColumnBounds(newDataFile("/m", byC1, batch.Int(1)), 10, 20, 1))...))
	for _, file := range deletes {
		list = append(list, f.mustWriteManifest(sequence, newAddedEntries(file)...))
	}
	snapshot, _ := f.commitSnapshot(sequence, list...)
	f.restart(nil)
	tasks, err := f.listTasks(snapshot)
	if err != nil {
		return nil, err
	}

	files, err := f.LoadLiveFiles(t.Context(), snapshot)
	require.NoError(t, err)
	groups, err := files.ListPartitions(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, files.ScanPartition(t.Context(), groups[0], IndexFieldsOnly, func(_ FileRef, task datafile.Task) error {
		assert.Equal(t, tasks[0].Deletes, task.Deletes, "a listing must see the deletes that a read applies")
		return nil
	}))
	for _, file := range tasks[0].Deletes {
		paths = append(paths, file.Path)
	}
	return paths, nil
}

func TestDeletesApplyByScopeAndSequence(t *testing.T) {
	one, two := batch.Int(1), batch.Int(2)
	for name, c := range map[string]struct {
		sequence int64
		file     *datafile.File
		applies  bool
	}{
		"positions, same commit":        {5, newPositionDeletes("d", byC1, one), true},
		"positions, earlier":            {4, newPositionDeletes("d", byC1, one), false},
		"positions, other partition":    {6, newPositionDeletes("d", byC1, two), false},
		"positions, unpartitioned":      {6, newPositionDeletes("d", unpartitioned), false},
		"positions, paths around it":    {6, withPathBounds(newPositionDeletes("d", byC1, one), "/a", "/z"), true},
		"positions, other paths":        {6, withPathBounds(newPositionDeletes("d", byC1, one), "/n", "/z"), false},
		"positions, its path, any spec": {6, withPathBounds(newPositionDeletes("d", unpartitioned), "/m", "/m"), true},
		"positions, its path in full":   {6, withPathBounds(newPositionDeletes("d", byC1, one), "hdfs://nn/m", "hdfs://nn/m"), true},
		"positions, paths in full":      {6, withPathBounds(newPositionDeletes("d", byC1, one), "hdfs://nn/a", "hdfs://nn/z"), true},
		"vector":                        {5, newDeletionVector("d", "/m"), true},
		"vector of another file":        {6, newDeletionVector("d", "/n"), false},
		"equality, same commit":         {5, newEqualityDeletes("d", byC1, one), false},
		"equality, later":               {6, newEqualityDeletes("d", byC1, one), true},
		"equality, other partition":     {6, newEqualityDeletes("d", byC1, two), false},
		"equality, other spec":          {6, newEqualityDeletes("d", byC1AndC2, one, batch.Bytes("")), false},
		"equality, unpartitioned":       {6, newEqualityDeletes("d", unpartitioned), true},
		"equality, void spec":           {6, newEqualityDeletes("d", allVoid, batch.Value{}), true},
		"equality, bounds touch":        {6, withColumnBounds(newEqualityDeletes("d", byC1, one), 20, 30, 0), true},
		"equality, bounds apart":        {6, withColumnBounds(newEqualityDeletes("d", byC1, one), 21, 30, 0), false},
		"equality, apart but for nulls": {6, withColumnBounds(newEqualityDeletes("d", unpartitioned), 21, 30, 1), true},
	} {
		paths, err := listAppliedDeletes(t, c.sequence, c.file)
		require.NoError(t, err, name)
		assert.Equal(t, c.applies, len(paths) == 1, name)
	}
}

func TestVectorReplacesPositionDeletesButNotEqualityDeletes(t *testing.T) {
	one := batch.Int(1)
	paths, err := listAppliedDeletes(t, 6, newPositionDeletes("wide", byC1, one), withPathBounds(newPositionDeletes("own", byC1, one), "/m", "/m"), newDeletionVector("v", "/m"), newEqualityDeletes("e", byC1, one))
	require.NoError(t, err)
	assert.Equal(t, []string{"v", "e"}, paths)

	_, err = listAppliedDeletes(t, 6, newDeletionVector("v", "/m"), newDeletionVector("w", "/m"))
	assert.ErrorContains(t, err, "more than one deletion vector")
}
