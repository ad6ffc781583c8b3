// Package mountpoint finds, prepares and unmounts the mount points of icefs. It reads the kernel's
// mount table, because a stat fails or blocks on a disconnected mount: one whose daemon has died.
package mountpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"icefs/tableformat/storage"
)

// ListDevices maps each icefs mount point to its device number, as "major:minor".
func ListDevices() (map[string]string, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("fuse.icefs"))
	devices := map[string]string{}
	for _, mount := range mounts {
		devices[mount.Mountpoint] = fmt.Sprintf("%d:%d", mount.Major, mount.Minor)
	}
	return devices, err
}

// IsMounted reports whether a resolved path is an icefs mount point.
func IsMounted(path string) (bool, error) {
	devices, err := ListDevices()
	return devices[path] != "", err
}

// IsDisconnected uses statfs, because the kernel may answer a stat from its cache.
func IsDisconnected(mountPoint string) bool {
	return isDisconnectedError(unix.Statfs(mountPoint, &unix.Statfs_t{}))
}

func isDisconnectedError(err error) bool {
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
}

// ErrMounted follows the mount point in an error message.
var ErrMounted = errors.New("is already mounted")

// Prepare creates mountPoint if it is missing, and detaches the disconnected mounts on it.
func Prepare(mountPoint string) error {
	isMounted, err := IsMounted(mountPoint)
	switch {
	case err != nil:
		return err
	case isMounted && !IsDisconnected(mountPoint):
		return fmt.Errorf("%s %w", mountPoint, ErrMounted)
	case isMounted:
		if err := Unmount(mountPoint, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("cannot detach the disconnected mount at %s: %w", mountPoint, err)
		}
		return Prepare(mountPoint)
	}
	if err := os.MkdirAll(mountPoint, 0o777); err != nil {
		return fmt.Errorf("cannot create the mount point: %w", err)
	}
	return nil
}

// Unmount is umount2(2), through fusermount for an unprivileged user. flags is 0, which
// fails with EBUSY if the mount is in use, or unix.MNT_DETACH.
func Unmount(mountPoint string, flags int) error {
	err := unix.Unmount(mountPoint, flags|unix.UMOUNT_NOFOLLOW)
	if !errors.Is(err, unix.EPERM) {
		return err
	}
	fusermount, err := findFusermount()
	if err != nil {
		return err
	}
	command := exec.Command(fusermount, "-u", "--", mountPoint)
	if flags == unix.MNT_DETACH {
		command.Args[1] = "-uz"
	}
	command.Env = append(os.Environ(), "LC_ALL=C")
	output, err := command.CombinedOutput()
	switch {
	case err == nil:
		return nil
	case strings.Contains(string(output), "resource busy"):
		return unix.EBUSY
	}
	return fmt.Errorf("%s (%w)", strings.TrimSpace(string(output)), err)
}

// FindEnclosing returns the mount point of the connected icefs mount that contains path.
func FindEnclosing(path string) (string, error) {
	resolved, err := ResolvePath(path)
	if err != nil {
		return "", err
	}
	devices, err := ListDevices()
	if err != nil {
		return "", err
	}
	for mountPoint := range devices {
		if !storage.IsWithin(mountPoint, resolved) {
			continue
		}
		if IsDisconnected(mountPoint) {
			return "", fmt.Errorf("the daemon of %s has died; run `icefs mount` to mount it again, or `icefs unmount`", mountPoint)
		}
		return mountPoint, nil
	}
	return "", fmt.Errorf("%s is not mounted by icefs", path)
}

// ResolvePath returns the absolute path without symbolic links, as the mount table has it.
// Unlike filepath.EvalSymlinks, it accepts trailing elements that are missing or disconnected.
func ResolvePath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	const maxSymlinks = 40
	for range maxSymlinks {
		dir := filepath.Dir(path)
		if dir == path {
			return path, nil
		}
		parent, err := filepath.EvalSymlinks(dir)
		if errors.Is(err, fs.ErrNotExist) || isDisconnectedError(err) {
			parent, err = ResolvePath(dir)
		}
		if err != nil {
			return "", fmt.Errorf("cannot use %s: %w", path, err)
		}
		path = filepath.Join(parent, filepath.Base(path))
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil
		}
		if path = filepath.Clean(target); !filepath.IsAbs(target) {
			path = filepath.Join(parent, target)
		}
	}
	return "", fmt.Errorf("cannot use %s: too many symbolic links", path)
}
