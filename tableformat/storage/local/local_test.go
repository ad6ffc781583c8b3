package local

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
	"icefs/test/must"
)

func TestRelocatedStorageIsReadOnly(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "f"), []byte("copy"), 0o600))
	for _, from := range []string{"hdfs://gone/t", "relative/t", filepath.Dir(dir), filepath.Join(dir, "inner")} {
		s := storage.NewRelocated(storage.New(nil, nil), from, dir)
		for _, location := range []string{storage.Join(from, "f"), storage.Join(dir, "f")} {
			if content, err := s.ReadFile(t.Context(), location); string(content) != "copy" {
				t.Errorf("%s: got %q, %v", location, content, err)
			}
		}
		if err := s.Remove(t.Context(), storage.Join(from, "f")); !errors.Is(err, errkind.ReadOnly) {
			t.Errorf("Remove: %v", err)
		}
	}
}

func TestRemoveAllDoesNotFollowLinks(t *testing.T) {
	table, outside := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(outside, "kept"), nil, 0o600))
	require.NoError(t, os.Symlink(outside, filepath.Join(table, "data")))
	require.NoError(t, storage.RemoveAll(t.Context(), storage.New(nil, nil), table))
	_, err := os.Stat(table)
	require.ErrorIs(t, err, os.ErrNotExist)
	_, err = os.Stat(filepath.Join(outside, "kept"))
	require.NoError(t, err)
}

func TestReplaceRemovesHadoopChecksum(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, ".hint.crc"), nil, 0o600))
	require.NoError(t, storage.New(nil, nil).Replace(t.Context(), storage.Join(dir, "hint"), []byte("2")))
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Name() != "hint" {
		t.Errorf("the directory holds %v", entries)
	}
}

func TestPublishIsExclusiveAndLeavesNoTemporaryFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "parents")
	location := "file:" + dir + "/v1"
	require.NoError(t, fileSystem{}.Publish(t.Context(), location, []byte("first")))
	require.ErrorIs(t, fileSystem{}.Publish(t.Context(), location, []byte("second")), fs.ErrExist)
	temporary := must.Get(writeTemporary(dir+"/v1", []byte("third"), false))
	require.ErrorIs(t, renameExclusive(temporary, dir+"/v1"), fs.ErrExist)
	require.NoError(t, os.Remove(temporary))
	require.Equal(t, "first", string(must.Get(os.ReadFile(dir+"/v1"))))
	require.Len(t, must.Get(os.ReadDir(dir)), 1)
}

func TestSyncFailsOnAMissingLocalFileAndIgnoresRemoteOnes(t *testing.T) {
	require.NoError(t, fileSystem{}.Sync(t.Context(), []string{"s3://bucket/file"}))
	require.ErrorIs(t, fileSystem{}.Sync(t.Context(), []string{filepath.Join(t.TempDir(), "missing")}), fs.ErrNotExist)
}
