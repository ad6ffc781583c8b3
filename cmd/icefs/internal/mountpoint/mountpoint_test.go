package mountpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"icefs/test/mounttest"
)

func TestResolvePathFollowsDanglingSymlinks(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.Symlink("real/deep", dir+"/link"))
	require.NoError(t, os.Symlink("loop", dir+"/loop"))
	resolved, err := ResolvePath(dir + "/link/a/b/")
	require.NoError(t, err)
	require.Equal(t, dir+"/real/deep/a/b", resolved)
	_, err = ResolvePath(dir + "/loop")
	require.Error(t, err)
}

// mountDisconnected leaves a mount at path as if its daemon had died.
func mountDisconnected(t *testing.T, source, path string) {
	device, err := os.OpenFile(fuseDevice, os.O_RDWR, 0)
	mounttest.RequireDependency(t, err)
	defer device.Close()
	mounttest.RequireDependency(t, unix.Mount(source, path, "fuse.icefs", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd())))
	t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
}

func TestPrepareDetachesDisconnectedMountWithEscapedName(t *testing.T) {
	parent, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, name := range []string{"plain", "a - b", "tab\tnewline\n", `back\slash\040`, "#é\r"} {
		path := filepath.Join(parent, name)
		require.NoError(t, Prepare(path))
		mountDisconnected(t, "icefs", path)
		_, err := FindEnclosing(filepath.Join(path, "db", "t"))
		require.ErrorContains(t, err, "the daemon of "+path+" has died")

		require.NoError(t, Prepare(path))
		_, err = FindEnclosing(path)
		require.ErrorContains(t, err, "is not mounted by icefs")
	}
}

// Some parsers of the mount table take the source "-" for its separator, and fail on the whole table.
func TestMountTableMayHaveUnusualSources(t *testing.T) {
	for _, source := range []string{"-", "a - b"} {
		path, err := filepath.EvalSymlinks(t.TempDir())
		require.NoError(t, err)
		mountDisconnected(t, source, path)
		isMounted, err := IsMounted(path)
		require.NoError(t, err)
		require.True(t, isMounted, "source %q", source)
	}
}
