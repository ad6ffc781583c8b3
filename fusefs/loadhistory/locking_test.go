package loadhistory

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/fusefs/warehousetest"
	"icefs/test/must"
)

// Each hook looks up a record from inside a storage call, which deadlocks if the caller holds History.mu.
func TestLookupsProceedDuringWritesSyncsAndRemovals(t *testing.T) {
	warehouse := warehousetest.New(t)
	table := must.Get(warehouse.OpenTable(t.Context(), warehousetest.TableName))
	options := Options{StateDirectory: t.TempDir()}
	history := New(table, options)
	require.NoError(t, history.CommitChange(t.Context(), Change{Records: []Record{{Path: "a.csv"}}}, nil))

	var intercepted []string
	lookUpDuring := func(method string) {
		warehouse.InterceptNext(method, func(call func() error) error {
			intercepted = append(intercepted, method)
			assert.NotNil(t, must.Get(history.FindNewest(t.Context(), []Path{"a.csv"})), method)
			return call()
		})
	}
	methods := []string{"Create", "Sync", "Publish", "Remove"}
	for _, method := range methods {
		lookUpDuring(method)
	}
	require.NoError(t, history.CommitChange(t.Context(), Change{Records: []Record{{Path: "b.csv"}}}, nil))
	require.ElementsMatch(t, methods, intercepted)
	require.Len(t, must.Get(history.ListRecords(t.Context())), 2)

	// A new mount restores the deleted segments from their copies, and syncs them.
	require.NoError(t, os.RemoveAll(filepath.Join(warehouse.Dir, "db/t/_icefs")))
	history, intercepted = New(table, options), nil
	lookUpDuring("Sync")
	require.Len(t, must.Get(history.ListRecords(t.Context())), 2)
	require.Equal(t, []string{"Sync"}, intercepted)
}

func TestEditDuringASegmentWriteIsSaved(t *testing.T) {
	warehouse := warehousetest.New(t)
	table := must.Get(warehouse.OpenTable(t.Context(), warehousetest.TableName))
	history := New(table, Options{StateDirectory: t.TempDir()})
	require.NoError(t, history.CommitChange(t.Context(), Change{Records: []Record{{Path: "a.csv"}}}, nil))
	id := must.Get(history.FindNewest(t.Context(), []Path{"a.csv"})).ID
	warehouse.InterceptNext("Create", func(call func() error) error {
		assert.NoError(t, history.addUnsavedEdits(t.Context(), []RecordID{id}, recordEdit{HasWriterFailed: new(true)}))
		return call()
	})
	require.NoError(t, history.CommitChange(t.Context(), Change{Records: []Record{{Path: "b.csv"}}}, nil))
	require.NoError(t, history.Flush(t.Context()))

	records := must.Get(New(table, Options{StateDirectory: t.TempDir()}).ListRecords(t.Context()))
	require.Len(t, records, 2)
	assert.True(t, records[0].HasWriterFailed)
}
