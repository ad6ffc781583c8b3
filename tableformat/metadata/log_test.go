package metadata

import (
	"io/fs"
	"os"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/storage"
	"icefs/test/must"
)

// writeVersions writes count successive versions. It returns the last, and the locations of the others, newest first.
func writeVersions(t *testing.T, count int, properties iceberg.Properties) (last *Version, previous []string) {
	s := storage.New(nil, nil)
	m := must.Get(New(t.TempDir(), newDefinition(properties)))
	last = NewVersion(s, must.Get(WriteFile(t.Context(), s, m, "")), m)
	for range count - 1 {
		m = must.Get(ApplyUpdates(last, nil, nil))
		next := NewVersion(s, must.Get(WriteFile(t.Context(), s, m, last.Location)), m)
		DeleteOldFiles(t.Context(), last, next)
		last, previous = next, slices.Insert(previous, 0, last.Location)
	}
	return last, previous
}

func collectLog(t *testing.T, version *Version) (locations []string, _ error) {
	for location, err := range version.WalkLog(t.Context()) {
		if err != nil {
			return locations, err
		}
		locations = append(locations, location)
	}
	return locations, nil
}

func TestWalkLogContinuesInTheOldestLoggedFile(t *testing.T) {
	last, previous := writeVersions(t, 8, iceberg.Properties{table.MetadataPreviousVersionsMaxKey: "2"})
	require.Equal(t, []string{last.Location, previous[1], previous[0]}, last.ListLoggedFiles())
	require.Equal(t, previous, must.Get(collectLog(t, last)))

	require.NoError(t, os.Remove(previous[3]))
	locations, err := collectLog(t, last)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.Equal(t, previous[:4], locations)
}

func TestWalkLogStopsAtACycle(t *testing.T) {
	last, previous := writeVersions(t, 2, nil)
	require.NoError(t, os.WriteFile(previous[0], []byte(encodeJSON(last.Metadata)), 0o600))
	require.Equal(t, []string{previous[0], previous[0]}, must.Get(collectLog(t, last)))
}

func TestDeleteOldFilesKeepsExactlyTheLoggedFiles(t *testing.T) {
	last, _ := writeVersions(t, 8, iceberg.Properties{MaxLogBytesProperty: "1"})
	var remaining []string
	for _, file := range must.Get(ListFiles(t.Context(), last)) {
		remaining = append(remaining, file.Location)
	}
	require.Len(t, remaining, 1+minLogLength)
	require.ElementsMatch(t, last.ListLoggedFiles(), remaining)
}
