package storage

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// CreateUnlinkedTemp creates an empty file in dir and unlinks it, so that its space is freed on close or after a crash.
func CreateUnlinkedTemp(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, "nameless-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// NewLocalFile returns a File that reads and closes file.
func NewLocalFile(file *os.File, size int64) File { return localFile{file, size} }

type localFile struct {
	file *os.File
	size int64
}

func (f localFile) ReadAt(ctx context.Context, p []byte, off int64) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return f.file.ReadAt(p, off)
}

func (f localFile) Size() int64         { return f.size }
func (f localFile) LocalFile() *os.File { return f.file }
func (f localFile) Close() error        { return f.file.Close() }

// NewFileInfo converts an fs.FileInfo.
func NewFileInfo(info fs.FileInfo) FileInfo {
	return FileInfo{Name: info.Name(), Size: info.Size(), ModTime: info.ModTime(), IsDir: info.IsDir()}
}

// GetDiskSpace returns the total and free bytes of the file system of a local location.
func GetDiskSpace(location string) (total, free uint64, ok bool) {
	scheme, _, name := SplitLocation(location)
	var stat unix.Statfs_t
	if scheme != "file" || unix.Statfs(name, &stat) != nil {
		return 0, 0, false
	}
	return stat.Blocks * uint64(stat.Bsize), stat.Bavail * uint64(stat.Bsize), true
}
