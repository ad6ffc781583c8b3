package tabletest

import (
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/test/must"
)

func (f *Fixture) AssertSummary(operation table.Operation, expected map[string]string) {
	f.Helper()
	summary := f.GetCurrentSnapshot().Summary
	if summary.Operation != operation {
		f.Errorf("the operation is %s, expected %s", summary.Operation, operation)
	}
	for key, value := range expected {
		if actual := summary.Properties[key]; actual != value {
			f.Errorf("%s is %q, expected %q", key, actual, value)
		}
	}
}

func (f *Fixture) AssertErrorKind(err error, kind errkind.Kind) {
	f.Helper()
	if err == nil || errkind.GetKind(err) != kind {
		f.Errorf("unexpected result: %v (%s), expected an error of kind %q", err, errkind.GetKind(err), kind)
	}
}

func (f *Fixture) AssertRows(expected string) {
	f.Helper()
	if actual := f.ReadRows(); actual != expected {
		f.Errorf("the table has %q, expected %q", actual, expected)
	}
}

// ListStoredFiles returns every file in the warehouse.
func (f *Fixture) ListStoredFiles() []string {
	var files []string
	require.NoError(f, filepath.WalkDir(f.WarehouseDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	}))
	return files
}

// CollectReferencedFiles returns every manifest list, manifest, data file and delete file of every snapshot.
func (f *Fixture) CollectReferencedFiles() map[string]bool {
	state, files := f.Refresh(), map[string]bool{}
	for _, snapshot := range state.Metadata.Snapshots() {
		files[snapshot.ManifestList] = true
		for _, m := range must.Get(state.Manifests.ReadList(f.Context(), &snapshot)) {
			if !files[m.Path] {
				files[m.Path] = true
				for _, entry := range must.Get(state.Manifests.ReadEntries(f.Context(), m)) {
					files[entry.File.Path] = true
				}
			}
		}
	}
	return files
}

// AssertNoOrphanOrMissingFiles checks that the warehouse has exactly the files that the table's snapshots refer to.
func (f *Fixture) AssertNoOrphanOrMissingFiles() {
	f.Helper()
	referenced := f.CollectReferencedFiles()
	for _, path := range f.ListStoredFiles() {
		if !referenced[path] && !strings.HasSuffix(path, ".metadata.json") && filepath.Base(path) != "version-hint.text" {
			f.Errorf("%s is an orphan", path)
		}
		delete(referenced, path)
	}
	for path := range referenced {
		f.Errorf("%s is missing", path)
	}
}

// RequireNetRows checks the row counts of result and of the current snapshot's summary.
func (f *Fixture) RequireNetRows(result commit.Result, expectedAdded, expectedRemoved int64) {
	f.Helper()
	expected := [2]int64{expectedAdded, expectedRemoved}
	require.Equal(f, expected, [2]int64{result.AddedRowCount, result.RemovedRowCount}, "rows added and removed in the Result")
	require.False(f, result.IsRemovedRowCountUpperBound)
	added, removed := commit.GetNetRowCounts(f.GetCurrentSnapshot().Summary)
	require.Equal(f, expected, [2]int64{*added, *removed}, "rows added and removed in the summary")
}
