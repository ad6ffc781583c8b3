package storage

import (
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"icefs/cache"
	"icefs/tableformat/base/retry"
)

const (
	// blockSize is the unit of download and of caching.
	blockSize           = 1 << 20
	maxBlocksPerRequest = 8
	// maxReadAheadBlocks bounds the blocks in flight for one file, over all its requests.
	maxReadAheadBlocks = 32
	// sequentialReadBytes is the size from which a first read indicates a copy, and not a check of the file's format.
	sequentialReadBytes = 128 << 10
	// maxUncachedBlocks is how many blocks stay in memory if the cache rejects them.
	maxUncachedBlocks = 4
)

// blockFile downloads a remote file into the cache, block by block. Downloads use the file's context and not a read's, so an
// interrupted read does not affect other readers.
type blockFile struct {
	remote        *remoteStorage
	location, key string
	size          int64
	readerCount   int // guarded by remote.openFilesMu

	ctx       context.Context
	cancel    context.CancelFunc
	downloads sync.WaitGroup

	mu              sync.Mutex
	blocks          map[int64]*block // in flight, or in uncachedIndexes
	uncachedIndexes []int64
	isAccessed      map[int64]bool
	hasDownloaded   bool
}

type block struct {
	ready chan struct{} // closed once data or err is set
	data  []byte
	err   error
	// refCount counts the download and the waiting reads. The last release frees data.
	refCount atomic.Int32
}

var blockBuffers = sync.Pool{New: func() any { return new([blockSize]byte) }}

func (b *block) release() {
	if b.refCount.Add(-1) == 0 && b.data != nil {
		blockBuffers.Put((*[blockSize]byte)(b.data[:blockSize]))
	}
}

func newBlockFile(r *remoteStorage, location, key string, size int64) *blockFile {
	f := &blockFile{remote: r, location: location, key: key, size: size, blocks: map[int64]*block{}, isAccessed: map[int64]bool{}}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

func (f *blockFile) stopDownloads() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.downloads.Wait()
}

// getBlockKey returns the cache key of a block. A file of one block is cached under the file's own key.
func (f *blockFile) getBlockKey(index int64) string {
	if f.size <= blockSize {
		return f.key
	}
	return f.key + "\x00" + strconv.FormatInt(index, 10)
}

func (f *blockFile) isCached(index int64) bool {
	entry, ok := f.remote.lookupCache(f.getBlockKey(index))
	if ok {
		entry.Close()
	}
	return ok
}

// readBlock fills p, which must be within one block. The caller will read on up to the block lastIndex.
func (f *blockFile) readBlock(ctx context.Context, p []byte, off, lastIndex int64) error {
	entry, b, err := f.acquireBlock(off/blockSize, lastIndex, len(p))
	if err != nil {
		return err
	}
	if entry != nil {
		defer entry.Close()
		_, err := entry.ReadAt(p, off%blockSize)
		return err
	}
	defer b.release()
	select {
	case <-b.ready:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if b.err == nil {
		copy(p, b.data[off%blockSize:])
	}
	return b.err
}

// acquireBlock returns either the cache entry of block index or its download. The caller closes or releases it.
func (f *blockFile) acquireBlock(index, lastIndex int64, readBytes int) (*cache.File, *block, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil, nil, fs.ErrClosed
	}
	if f.blocks[index] == nil {
		if entry, ok := f.remote.lookupCache(f.getBlockKey(index)); ok {
			f.readAheadLocked(index, readBytes)
			return entry, nil, nil
		}
		f.startDownloadLocked(index, min(lastIndex, index+f.getReadAheadLimitLocked()))
	}
	f.readAheadLocked(index, readBytes)
	b := f.blocks[index]
	b.refCount.Add(1)
	return nil, b, nil
}

// getReadAheadLimitLocked returns how many blocks can be prefetched without being evicted before they are read.
func (f *blockFile) getReadAheadLimitLocked() int64 {
	if f.remote.cache == nil || len(f.uncachedIndexes) > 0 {
		return 0
	}
	return min(maxReadAheadBlocks, f.remote.cache.Limit()/blockSize/8)
}

// readAheadLocked prefetches half as many blocks as have been read sequentially, so that reading a footer or a column downloads
// little extra, while a scan soon reaches the limit. A copy gets the limit immediately: it starts with a large read at
// offset 0, whereas a query starts with the footer.
func (f *blockFile) readAheadLocked(index int64, readBytes int) {
	if f.isAccessed[index] {
		return
	}
	f.isAccessed[index] = true
	if !f.hasDownloaded {
		return // Reads that only hit the cache must not cause network requests.
	}
	var sequentialCount int64
	for sequentialCount < 2*maxReadAheadBlocks && f.isAccessed[index-sequentialCount-1] {
		sequentialCount++
	}
	readAheadCount, finalIndex := min(sequentialCount/2, f.getReadAheadLimitLocked()), (f.size-1)/blockSize
	if sequentialCount == index && !f.isAccessed[finalIndex] && (index > 0 || readBytes >= sequentialReadBytes) {
		readAheadCount = f.getReadAheadLimitLocked()
	}
	lastIndex := min(index+readAheadCount, finalIndex)
	// Start a request only if enough of the read-ahead range remains for it to fetch several blocks.
	lastStartIndex := min(lastIndex, index+readAheadCount+1-min(maxBlocksPerRequest, (readAheadCount+1)/2))
	for next := index + 1; next <= lastStartIndex; next++ {
		if f.isAbsentLocked(next) {
			f.startDownloadLocked(next, lastIndex)
		}
	}
}

func (f *blockFile) isAbsentLocked(index int64) bool {
	return f.blocks[index] == nil && !f.isCached(index)
}

// startDownloadLocked sends one request, for the block firstIndex and the absent blocks that follow it, up to lastIndex.
func (f *blockFile) startDownloadLocked(firstIndex, lastIndex int64) {
	// The cache lookups come first: a panic in one must not leave a block that no download completes.
	end := firstIndex + 1
	for end <= min(lastIndex, firstIndex+maxBlocksPerRequest-1) && f.isAbsentLocked(end) {
		end++
	}
	request := &download{file: f, firstIndex: firstIndex}
	for index := firstIndex; index < end; index++ {
		b := &block{ready: make(chan struct{})}
		b.refCount.Store(1)
		f.blocks[index], request.blocks = b, append(request.blocks, b)
	}
	f.hasDownloaded = true
	f.downloads.Go(request.run)
}

// download is one request for consecutive blocks.
type download struct {
	file        *blockFile
	firstIndex  int64
	blocks      []*block // the incomplete blocks, from firstIndex on
	filledBytes int      // bytes of blocks[0] that have arrived
}

func (d *download) run() {
	f := d.file
	end := min((d.firstIndex+int64(len(d.blocks)))*blockSize, f.size)
	err := f.remote.callWithRetry(f.ctx, "read", f.location, func(ctx context.Context, c RemoteClient, name string) error {
		if len(d.blocks) == 0 {
			return nil
		}
		offset := d.firstIndex*blockSize + int64(d.filledBytes)
		return c.Read(ctx, retry.NewKeepAliveWriter(ctx, d), name, offset, end-offset)
	})
	if err == nil {
		err = io.ErrUnexpectedEOF
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, b := range d.blocks {
		delete(f.blocks, d.firstIndex+int64(i))
		b.err = err
		close(b.ready)
		b.release()
	}
}

func (d *download) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if len(d.blocks) == 0 {
			return 0, io.ErrShortWrite
		}
		b := d.blocks[0]
		if b.data == nil {
			b.data = blockBuffers.Get().(*[blockSize]byte)[:min(blockSize, d.file.size-d.firstIndex*blockSize)]
		}
		n := copy(b.data[d.filledBytes:], rest)
		rest, d.filledBytes = rest[n:], d.filledBytes+n
		if d.filledBytes == len(b.data) {
			close(b.ready)
			d.file.storeBlock(d.firstIndex, b)
			d.firstIndex, d.blocks, d.filledBytes = d.firstIndex+1, d.blocks[1:], 0
		}
	}
	return len(p), nil
}

// storeBlock moves a complete block to the cache. If that fails, the block stays in memory and displaces the oldest uncached
// one.
func (f *blockFile) storeBlock(index int64, b *block) {
	isCached := false
	if store := f.remote.cache; store != nil {
		entry, err := store.OpenOrBuild(context.Background(), f.getBlockKey(index), func(_ context.Context, w *os.File) error {
			_, err := w.Write(b.data)
			return err
		})
		if isCached = err == nil; isCached {
			entry.Close()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !isCached {
		if f.uncachedIndexes = append(f.uncachedIndexes, index); len(f.uncachedIndexes) <= maxUncachedBlocks {
			return
		}
		index = f.uncachedIndexes[0]
		f.uncachedIndexes = slices.Delete(f.uncachedIndexes, 0, 1)
	}
	f.blocks[index].release()
	delete(f.blocks, index)
}
