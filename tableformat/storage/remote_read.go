package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"icefs/cache"
	"icefs/tableformat/base/errkind"
)

func (r *remoteStorage) Open(ctx context.Context, location string, size int64) (File, error) {
	c, err := r.connect(ctx, location)
	if err != nil {
		return nil, err
	}
	key := "remote\x00" + c.Endpoint() + "\x00" + location
	if size < 0 {
		info, err := r.Stat(ctx, location)
		if err != nil {
			return nil, err
		}
		// No manifest lists this file, so its name may have been used for other content.
		size, key = info.Size, fmt.Sprint(key, "\x00", info.ModTime.UnixNano(), info.Tag)
	}
	key = fmt.Sprint(key, "\x00", size)
	if cached, ok := r.lookupCache(key); ok {
		return cachedFile{localFile{file: cached.File, size: size}, cached}, nil
	}

	r.openFilesMu.Lock()
	defer r.openFilesMu.Unlock()
	f := r.openFiles[key]
	if f == nil {
		f = newBlockFile(r, location, key, size)
		r.openFiles[key] = f
	}
	f.readerCount++
	return &remoteFile{blockFile: f}, nil
}

func (r *remoteStorage) lookupCache(key string) (*cache.File, bool) {
	if r.cache == nil {
		return nil, false
	}
	return r.cache.Lookup(key)
}

// cachedFile is a remote file whose whole content is one cache entry.
type cachedFile struct {
	localFile
	entry *cache.File
}

func (f cachedFile) Close() error { return f.entry.Close() }

// remoteFile is one reader's handle on a blockFile.
type remoteFile struct {
	*blockFile
	closeOnce sync.Once
}

func (f *remoteFile) Size() int64         { return f.size }
func (f *remoteFile) LocalFile() *os.File { return nil }

func (f *remoteFile) ReadAt(ctx context.Context, p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, errkind.Invalid.Errorf("read %s: negative offset", f.location)
	}
	end := min(off+int64(len(p)), f.size)
	n := 0
	for offset := off; offset < end; offset = off + int64(n) {
		part := p[n : min(end, (offset/blockSize+1)*blockSize)-off]
		if err := f.readBlock(ctx, part, offset, (end-1)/blockSize); err != nil {
			return n, err
		}
		n += len(part)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *remoteFile) Close() error {
	f.closeOnce.Do(func() {
		f.remote.openFilesMu.Lock()
		f.readerCount--
		isLastReader := f.readerCount == 0
		if isLastReader {
			delete(f.remote.openFiles, f.key)
		}
		f.remote.openFilesMu.Unlock()
		if isLastReader {
			f.stopDownloads()
			f.mergeBlocks()
		}
	})
	return nil
}

// mergeBlocks replaces a complete set of cached blocks with one cache entry, which allows FUSE passthrough. It skips a file
// above an eighth of the cache's limit, since both copies exist temporarily.
func (f *blockFile) mergeBlocks() {
	store, blocks := f.remote.cache, (f.size+blockSize-1)/blockSize
	if store == nil || !f.hasDownloaded || blocks < 2 || f.size > store.Limit()/8 {
		return
	}
	for index := range blocks {
		if !f.isCached(index) {
			return
		}
	}
	cached, err := store.OpenOrBuild(context.Background(), f.key, func(_ context.Context, w *os.File) error {
		for index := range blocks {
			block, ok := store.Lookup(f.getBlockKey(index))
			if !ok {
				return fs.ErrNotExist
			}
			_, err := w.ReadFrom(block.File)
			if err := errors.Join(err, block.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return // The blocks stay cached.
	}
	cached.Close()
	for index := range blocks {
		store.Remove(f.getBlockKey(index))
	}
}
