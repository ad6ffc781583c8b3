package local

import (
	"cmp"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Writeback starts while files are still being written, which shortens the fsync of a commit.
const (
	// writebackThresholdBytes is how many dirty bytes of one file trigger sync_file_range.
	writebackThresholdBytes = 128 << 10
	// flushThresholdBytes is how many bytes of all files trigger a background fsync, which flushes the device's write cache.
	flushThresholdBytes = 8 << 20
)

var (
	unflushedBytes atomic.Int64
	isFlushing     atomic.Bool
)

type fileWriter struct {
	file                          *os.File
	writtenBytes, writebackOffset int64
	flush                         errgroup.Group
	err                           error
	isClosed                      bool
}

func (w *fileWriter) Write(p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	n, err := w.file.Write(p)
	w.writtenBytes += int64(n)
	w.err = err
	if alignedEnd := w.writtenBytes &^ 4095; alignedEnd-w.writebackOffset >= writebackThresholdBytes {
		w.startWriteback(alignedEnd)
	}
	return n, err
}

func (w *fileWriter) startWriteback(end int64) {
	// Only a hint: fsync reports any failure.
	_ = unix.SyncFileRange(int(w.file.Fd()), w.writebackOffset, end-w.writebackOffset, unix.SYNC_FILE_RANGE_WRITE)
	if unflushedBytes.Add(end-w.writebackOffset) >= flushThresholdBytes && isFlushing.CompareAndSwap(false, true) {
		unflushedBytes.Store(0)
		// The kernel reports a writeback error only once, so Close must return this one.
		w.flush.Go(func() error {
			defer isFlushing.Store(false)
			return w.file.Sync()
		})
	}
	w.writebackOffset = end
}

func (w *fileWriter) Close() error {
	if w.isClosed {
		return w.err
	}
	w.isClosed = true
	if w.err = cmp.Or(w.err, w.flush.Wait(), w.file.Close()); w.err != nil {
		os.Remove(w.file.Name())
	}
	return w.err
}

func (w *fileWriter) Abort() {
	if !w.isClosed {
		w.err = fs.ErrClosed
		w.Close()
	}
}
