package storage

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sync/errgroup"
)

// Walk visits every file and directory below dir, a directory before its entries. visit may return fs.SkipDir for a
// directory. Symbolic links are not followed, and a subdirectory that is removed concurrently counts as empty.
func Walk(ctx context.Context, s Storage, dir string, visit func(location string, info FileInfo) error) error {
	return walkDir(ctx, s, dir, visit, true)
}

func walkDir(ctx context.Context, s Storage, dir string, visit func(string, FileInfo) error, mustExist bool) error {
	entries, err := s.List(ctx, dir)
	if err != nil && (mustExist || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		location := Join(dir, entry.Name)
		err := visit(location, entry)
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
		if err != nil || !entry.IsDir || entry.IsLink {
			continue
		}
		if err := walkDir(ctx, s, location, visit, false); err != nil {
			return err
		}
	}
	return nil
}

// RemoveAll deletes a directory and all below it. A missing one is no error.
func RemoveAll(ctx context.Context, s Storage, dir string) error {
	dirs := []string{dir}
	files, filesCtx := errgroup.WithContext(ctx)
	files.SetLimit(MaxConcurrentRequests)
	err := Walk(filesCtx, s, dir, func(location string, info FileInfo) error {
		if info.IsDir && !info.IsLink {
			dirs = append(dirs, location)
		} else {
			files.Go(func() error { return s.Remove(filesCtx, location) })
		}
		return nil
	})
	if err := files.Wait(); err != nil {
		return err
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for i := len(dirs) - 1; i >= 0 && err == nil; i-- {
		err = s.Remove(ctx, dirs[i])
	}
	return err
}

// RemoveWithChecksum removes a file, if it exists, and its Hadoop checksum file.
func RemoveWithChecksum(ctx context.Context, s Storage, location string) error {
	if err := s.Remove(ctx, GetChecksumLocation(location)); err != nil {
		return err
	}
	return s.Remove(ctx, location)
}
