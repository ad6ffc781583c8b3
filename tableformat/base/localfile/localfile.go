// Package localfile opens and syncs files and directories on a local disk.
package localfile

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Open is os.OpenFile without the attempt to add the file to Go's poller, which costs four system calls and fails for a
// regular file.
func Open(name string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0o666)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if err != unix.EINTR {
			return nil, &fs.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

// SyncPath flushes the file or directory at path. A new, renamed or removed name survives
// a power failure only after its parent directory has been flushed.
func SyncPath(path string) error {
	file, err := Open(path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
