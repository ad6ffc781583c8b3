package client

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"icefs/fusefs/loader"
	"icefs/fusefs/vfs"
	"icefs/tableformat/input"
)

func writeFile(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func TestExplainErrorPrefersTheRecordedCause(t *testing.T) {
	dir := mountDir{mountPoint: t.TempDir()}
	require.ErrorIs(t, dir.explainError(syscall.EINVAL), syscall.EINVAL)
	writeFile(t, filepath.Join(dir.mountPoint, vfs.ResultFileName), `{"error": "line 3 is invalid"}`)
	require.EqualError(t, dir.explainError(syscall.EINVAL), "line 3 is invalid")
	require.NoError(t, dir.explainError(nil))
}

func TestOnlyTablesAreLoadTargets(t *testing.T) {
	require.NoError(t, checkLoadTarget("d", vfs.DirectoryTable))
	require.NoError(t, checkLoadTarget("d", vfs.DirectoryPendingTable))
	for kind, message := range map[vfs.DirectoryKind]string{
		vfs.DirectoryNamespace: "d is a namespace", vfs.DirectoryScratch: "d is scratch",
		vfs.DirectoryRoot: "d is not a table", vfs.DirectoryMeta: "d is not a table", "": "mount it again",
	} {
		require.ErrorContains(t, checkLoadTarget("d", kind), message)
	}
}

func TestListSourcesGivesEachFileItsNameFormatAndPartition(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, path := range []string{
		"_hidden.csv", "notes.md", "y=1/m=2/a.parquet", "y=1/m=2/_SUCCESS", "y=1/m=2/.a.parquet.crc", "y=1/m=2/x/d=3/part-00000",
		"y=1/m=2/x/rejects.csv", "job/_temporary/a.csv",
	} {
		writeFile(t, path, "id\n")
	}
	sources, err := listSources(LoadOptions{Sources: []string{"_hidden.csv", "y=1/m=2/", "-"}, Format: "jsonl", RejectsPath: "y=1/m=2/x/rejects.csv"})
	require.NoError(t, err)
	var actual []loader.Source
	for _, s := range sources {
		actual = append(actual, s.Source)
	}
	require.Equal(t, []loader.Source{
		{Path: "_hidden.csv", Name: "hidden.csv"},
		{Path: "y=1/m=2/a.parquet", Name: "a.parquet", Partition: []string{"y=1", "m=2"}},
		{Path: "y=1/m=2/x/d=3/part-00000", Name: "part-00000", Format: "jsonl", Partition: []string{"y=1", "m=2", "d=3"}},
		{Path: "-", Name: "stdin.jsonl", Format: "jsonl"},
	}, actual)
	require.EqualValues(t, 9, sumSourceSizes(sources[:3]))
	require.Zero(t, sumSourceSizes(sources))

	for path, message := range map[string]string{
		"job": "hidden or temporary", "missing.csv": "no such file", "notes.md": input.DescribeExtensions(), "-": "pass --format",
	} {
		_, err := listSources(LoadOptions{Sources: []string{path}})
		require.ErrorContains(t, err, message)
	}
}

func TestCopyAllReportsWhichSideFailed(t *testing.T) {
	var counter byteCounter
	readErr, writeErr := counter.copyAll(io.Discard, io.MultiReader(strings.NewReader("abc"), iotest.ErrReader(syscall.EIO)))
	require.ErrorIs(t, readErr, syscall.EIO)
	require.NoError(t, writeErr)

	reader, writer := io.Pipe()
	require.NoError(t, reader.Close())
	readErr, writeErr = counter.copyAll(writer, strings.NewReader("abc"))
	require.NoError(t, readErr)
	require.ErrorIs(t, writeErr, io.ErrClosedPipe)
	require.EqualValues(t, 3, counter.copied.Load())
}

func TestDescribeProgress(t *testing.T) {
	describe := func(done, total int64, unit string) string { return fmt.Sprintln(describeProgress(done, total, unit)) }
	require.Equal(t, "25 1.0 KiB of 4.0 KiB\n", describe(1024, 4096, "bytes"))
	require.Equal(t, "99 3 files of 3 files\n", describe(3, 3, "files"))
	require.Equal(t, "-1 7 rows\n", describe(7, 0, "rows"))
	require.Equal(t, "-1 working\n", describe(0, 0, ""))
}
