package local

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/localfile"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/storage"
)

// maxConcurrentSyncs is high because concurrent fsyncs share journal commits and cache flushes.
const maxConcurrentSyncs = 32

// syncedDirs holds the directories whose entries in their parents are known to be durable. Any other directory may have just
// been created, by this process or another.
var syncedDirs, _ = lru.New[string, struct{}](1 << 16)

func (fileSystem) Create(ctx context.Context, location string) (storage.Writer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	name := getPath(location)
	f, err := createFile(name)
	if err != nil {
		return nil, err
	}
	return &fileWriter{file: f}, nil
}

func createFile(name string) (*os.File, error) {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	f, err := localfile.Open(name, flags)
	// Another writer's cleanup may remove the empty directory between makeDirs and localfile.Open.
	for attempt := 0; attempt < 8 && errors.Is(err, fs.ErrNotExist); attempt++ {
		if err = makeDirs(filepath.Dir(name)); err == nil {
			f, err = localfile.Open(name, flags)
		}
	}
	return f, err
}

func makeDirs(dir string) error {
	syncedDirs.Remove(dir)
	err := os.Mkdir(dir, 0o777)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = makeDirs(parent); err == nil {
			err = os.Mkdir(dir, 0o777)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
			return nil
		}
	}
	return err
}

// Sync ignores remote locations.
func (fileSystem) Sync(ctx context.Context, locations []string) error {
	var names []string
	for _, location := range locations {
		if scheme, _, name := storage.SplitLocation(location); scheme == "file" {
			names = append(names, name)
		}
	}
	return syncWithAncestors(ctx, names, names)
}

// syncWithAncestors flushes files, and the ancestor directories of names up to the first that is in syncedDirs.
func syncWithAncestors(ctx context.Context, files, names []string) error {
	dirs := map[string]bool{} // The value is true if the directory's parent is flushed too.
	for _, name := range names {
		for dir := filepath.Dir(name); !dirs[dir]; dir = filepath.Dir(dir) {
			_, isSynced := syncedDirs.Get(dir)
			dirs[dir] = !isSynced
			if isSynced {
				break
			}
		}
	}
	paths := slices.AppendSeq(slices.Clip(files), maps.Keys(dirs))
	err := parallel.ForEachWithLimit(ctx, maxConcurrentSyncs, len(paths), func(ctx context.Context, i int) error {
		if i < len(files) {
			return localfile.SyncPath(paths[i])
		}
		return syncDir(paths[i])
	})
	if err != nil {
		return err
	}
	for dir := range dirs {
		syncedDirs.Add(dir, struct{}{})
	}
	return nil
}

// syncDir ignores a directory that this user cannot open, and a file system that does not support fsync on directories.
func syncDir(dir string) error {
	err := localfile.SyncPath(dir)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (fileSystem) MkdirAll(ctx context.Context, dir string) error {
	dir = filepath.Clean(getPath(dir))
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := makeDirs(dir); err != nil {
		return err
	}
	return syncWithAncestors(ctx, nil, []string{dir})
}

// writeTemporary writes data to a hidden file in the directory of name, and returns its path.
func writeTemporary(name string, data []byte, shouldSync bool) (string, error) {
	f, err := createFile(storage.NewTempLocation(name))
	if err != nil {
		return "", err
	}
	w := fileWriter{file: f}
	if _, w.err = f.Write(data); w.err == nil && shouldSync {
		w.err = f.Sync()
	}
	return f.Name(), w.Close()
}

func (fileSystem) Publish(ctx context.Context, location string, data []byte) error {
	name := getPath(location)
	if _, err := os.Lstat(name); err == nil {
		// This only avoids the fsync for a commit that would conflict. renameExclusive ensures exclusivity.
		return &fs.PathError{Op: "publish", Path: name, Err: unix.EEXIST}
	}
	temporary, err := writeTemporary(name, data, true)
	if err != nil {
		return err
	}
	if err = ctx.Err(); err == nil {
		err = renameExclusive(temporary, name)
	}
	if err != nil {
		os.Remove(temporary)
		return err
	}
	if err := syncWithAncestors(context.WithoutCancel(ctx), nil, []string{name}); err != nil {
		return errkind.CommitStateUnknown.Errorf("%s is published but may not survive a crash: %w", name, err)
	}
	return nil
}

func renameExclusive(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if err == unix.EINVAL || err == unix.ENOSYS {
		// NFS does not support RENAME_NOREPLACE. Its link is exclusive, but may report a failure if only the response was
		// lost.
		if err = unix.Link(from, to); err == nil || storage.IsSameFile(from, to) {
			os.Remove(from)
			return nil
		}
	}
	if err == nil {
		return nil
	}
	failure := &fs.PathError{Op: "publish", Path: to, Err: err}
	if err == unix.EIO || err == unix.ETIMEDOUT {
		return errkind.CommitStateUnknown.Errorf("%w", failure)
	}
	return failure
}

func (l fileSystem) Replace(ctx context.Context, location string, data []byte) error {
	name := getPath(location)
	temporary, err := writeTemporary(name, data, false)
	if err != nil {
		return err
	}
	// Remove the checksum first: Hadoop accepts a missing checksum file, but not a stale one.
	if err = l.Remove(ctx, storage.GetChecksumLocation(name)); err == nil {
		err = os.Rename(temporary, name)
	}
	if err != nil {
		os.Remove(temporary)
	}
	return err
}
