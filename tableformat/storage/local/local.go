// Package local serves plain paths and file: locations. Import it for its side effect.
//
// A file is durable once it and every new ancestor directory have been flushed. Publish renames a flushed temporary
// file with RENAME_NOREPLACE.
package local

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/localfile"
	"icefs/tableformat/storage"
)

type fileSystem struct{}

func init() { storage.RegisterLocal(fileSystem{}) }

func getPath(location string) string {
	_, _, name := storage.SplitLocation(location)
	return name
}

// normalizeNotExist converts ENOTDIR, for a path through a regular file, to ENOENT.
func normalizeNotExist(op, name string, err error) error {
	if errors.Is(err, unix.ENOTDIR) {
		return &fs.PathError{Op: op, Path: name, Err: unix.ENOENT}
	}
	return err
}

func (fileSystem) Open(_ context.Context, location string, _ int64) (storage.File, error) {
	name := getPath(location)
	f, err := localfile.Open(name, unix.O_RDONLY)
	if err != nil {
		return nil, normalizeNotExist("open", name, err)
	}
	info, err := f.Stat()
	if err != nil {
		f.Close()
		return nil, err
	}
	return storage.NewLocalFile(f, info.Size()), nil
}

func (fileSystem) ReadFile(_ context.Context, location string) ([]byte, error) {
	name := getPath(location)
	data, err := os.ReadFile(name)
	return data, normalizeNotExist("open", name, err)
}

func (fileSystem) Stat(_ context.Context, location string) (storage.FileInfo, error) {
	name := getPath(location)
	info, err := os.Stat(name)
	if err != nil {
		return storage.FileInfo{}, normalizeNotExist("stat", name, err)
	}
	return storage.NewFileInfo(info), nil
}

func (fileSystem) List(ctx context.Context, dir string) ([]storage.FileInfo, error) {
	dir = getPath(dir)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, normalizeNotExist("list", dir, err)
	}
	infos := make([]storage.FileInfo, 0, len(entries))
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		stat, err := os.Stat(filepath.Join(dir, entry.Name()))
		isLink := entry.Type()&fs.ModeSymlink != 0
		if err != nil && isLink {
			stat, err = entry.Info()
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		info := storage.NewFileInfo(stat)
		info.IsLink = isLink
		infos = append(infos, info)
	}
	return infos, nil
}

func (fileSystem) Remove(_ context.Context, location string) error {
	name := getPath(location)
	err := normalizeNotExist("remove", name, os.Remove(name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, unix.ENOTEMPTY):
		return errkind.NotEmpty.Errorf("%s is not empty", name)
	}
	return err
}
