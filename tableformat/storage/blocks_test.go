package storage

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat/base/retry"
)

// fakeRemote is a RemoteClient with a single file. It counts requests and bytes.
type fakeRemote struct {
	RemoteClient
	content                 []byte
	sentBytes, requestCount atomic.Int64
	// beforeRead, if set, may fail or delay a request.
	beforeRead func(ctx context.Context, w io.Writer, rest []byte) error
}

func (o *fakeRemote) Endpoint() string { return "" }

func (o *fakeRemote) Read(ctx context.Context, w io.Writer, _ string, offset, length int64) error {
	o.requestCount.Add(1)
	if o.beforeRead != nil {
		if err := o.beforeRead(ctx, w, o.content[offset:offset+length]); err != nil {
			return err
		}
	}
	o.sentBytes.Add(length)
	_, err := w.Write(o.content[offset : offset+length])
	return err
}

type blockFixture struct {
	*testing.T
	*fakeRemote
	cache   *cache.Store
	storage Storage
}

func newBlockFixture(t *testing.T, size int, cacheSize int64) blockFixture {
	b := blockFixture{T: t, fakeRemote: &fakeRemote{content: make([]byte, size)}}
	_, _ = rand.NewChaCha8([32]byte{}).Read(b.content)
	Register(func(context.Context, string, map[string]string) (RemoteClient, error) { return b.fakeRemote, nil }, "test")
	var err error
	b.cache, err = cache.Open(t.TempDir(), cacheSize)
	require.NoError(t, err)
	t.Cleanup(func() { b.cache.Close() })
	b.storage = New(nil, b.cache)
	return b
}

func (b blockFixture) openFile() File {
	f, err := b.storage.Open(b.Context(), "test://host/file", int64(len(b.content)))
	require.NoError(b.T, err)
	return f
}

// readRange reads a range as the kernel does, in small steps.
func (b blockFixture) readRange(from, to int) {
	f := b.openFile()
	defer f.Close()
	step := make([]byte, 128<<10)
	for offset := from; offset < to; offset += len(step) {
		part := step[:min(len(step), to-offset)]
		if _, err := f.ReadAt(b.Context(), part, int64(offset)); err != nil || !bytes.Equal(part, b.content[offset:offset+len(part)]) {
			b.Errorf("wrong bytes at %d, or %v", offset, err)
			return
		}
	}
}

func TestRangeReadsDownloadFewBlocksOnce(t *testing.T) {
	const size = 40*blockSize + 1000
	b := newBlockFixture(t, size, 1<<30)
	read := func() {
		b.readRange(size-5000, size)
		b.readRange(10*blockSize+7, 13*blockSize+7)
	}
	read()
	first := b.sentBytes.Load()
	if first > 7*blockSize {
		t.Errorf("3 MiB and a footer cost %d bytes", first)
	}
	if read(); b.sentBytes.Load() != first {
		t.Error("the second read used the network")
	}
}

func TestScanIsDownloadedOnceAndBecomesALocalFile(t *testing.T) {
	const size = 48*blockSize + 1
	b := newBlockFixture(t, size, 1<<30)
	openFile := b.openFile()
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() { b.readRange(0, size) })
	}
	readers.Wait()
	require.NoError(t, openFile.Close())
	b.readRange(0, size)
	if b.sentBytes.Load() != size || b.requestCount.Load() > 24 {
		t.Errorf("%d bytes came in %d requests", b.sentBytes.Load(), b.requestCount.Load())
	}
	f := b.openFile()
	defer f.Close()
	if f.LocalFile() == nil || b.cache.GetUsage().Bytes != size {
		t.Errorf("the local file is %v and the cache holds %d bytes", f.LocalFile(), b.cache.GetUsage().Bytes)
	}
}

func TestFileLargerThanTheCacheIsRead(t *testing.T) {
	const size = 12 * blockSize
	for _, limit := range []int64{1000, 3 * blockSize, 10 * blockSize} {
		b := newBlockFixture(t, size, limit)
		if b.readRange(0, size); b.sentBytes.Load() != size || b.cache.GetUsage().Bytes > limit {
			t.Errorf("limit %d: downloaded %d and cached %d", limit, b.sentBytes.Load(), b.cache.GetUsage().Bytes)
		}
	}
}

func TestFailedDownloadResumesAtItsOffset(t *testing.T) {
	b := newBlockFixture(t, 3*blockSize, 1<<30)
	b.beforeRead = func(_ context.Context, w io.Writer, rest []byte) error {
		if b.requestCount.Load() > 2 {
			return nil
		}
		n, _ := w.Write(rest[:700_000])
		b.sentBytes.Add(int64(n))
		return retry.MarkTransient(io.ErrUnexpectedEOF)
	}
	f := b.openFile()
	defer f.Close()
	got := make([]byte, len(b.content))
	_, err := f.ReadAt(t.Context(), got, 0)
	if require.NoError(t, err); !bytes.Equal(got, b.content) || b.sentBytes.Load() != int64(len(got)) {
		t.Errorf("wrong bytes, or too many: %d", b.sentBytes.Load())
	}
}

func TestInterruptedOrFailedReadDoesNotAffectOthers(t *testing.T) {
	b := newBlockFixture(t, 100, 1<<30)
	ctx, interrupt := context.WithCancel(t.Context())
	release, errRead := make(chan struct{}), errors.New("broken")
	b.beforeRead = func(context.Context, io.Writer, []byte) error {
		if b.requestCount.Load() == 1 {
			return errRead
		}
		interrupt()
		<-release
		return nil
	}
	f := b.openFile()
	defer f.Close()
	for _, expected := range []error{errRead, context.Canceled} {
		if _, err := f.ReadAt(ctx, make([]byte, 1), 0); !errors.Is(err, expected) {
			t.Errorf("got %v, expected %v", err, expected)
		}
	}
	close(release)
	if b.readRange(0, 100); b.requestCount.Load() != 2 {
		t.Errorf("%d requests", b.requestCount.Load())
	}
}

func TestOnlyLargeFirstReadStartsFullReadAhead(t *testing.T) {
	const size = 20 * blockSize
	for readBytes, expectedBytes := range map[int]int64{4096: blockSize, sequentialReadBytes: size} {
		b := newBlockFixture(t, size, 1<<30)
		f := b.openFile()
		_, err := f.ReadAt(t.Context(), make([]byte, readBytes), 0)
		require.NoError(t, err)
		f.(*remoteFile).downloads.Wait()
		if require.NoError(t, f.Close()); b.sentBytes.Load() != expectedBytes {
			t.Errorf("a first read of %d bytes fetched %d, expected %d", readBytes, b.sentBytes.Load(), expectedBytes)
		}
	}
}

func TestPanicInReadBlockReleasesTheLock(t *testing.T) {
	f := newBlockFile(nil, "test://host/file", "key", 1) // The nil remote panics in the cache lookup.
	require.Panics(t, func() { _ = f.readBlock(t.Context(), make([]byte, 1), 0, 0) })
	require.True(t, f.mu.TryLock())
}
