package parquet

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// evictionInterval is about the time in which a decompressor writes a few MiB.
const evictionInterval = 4 * time.Millisecond

// mappedMemory is memory outside Go's heap. The zero mapping is empty.
type mappedMemory struct {
	data         []byte
	isFileBacked bool
	// release, if set, releases its budget reservation.
	release func()
}

func mapAnonymous(size int) (mappedMemory, error) {
	data, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return mappedMemory{}, fmt.Errorf("cannot allocate %d bytes for a Parquet page: %w", size, err)
	}
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // Only a hint, which saves page faults.
	return mappedMemory{data: data}, nil
}

// mapSpillFile falls back to anonymous memory on a filesystem that cannot allocate or map the file.
func mapSpillFile(createFile func() (*os.File, error), size int) (mappedMemory, error) {
	file, err := createFile()
	if err != nil {
		return mappedMemory{}, err
	}
	defer file.Close()
	var data []byte
	// Without allocated blocks, a full disk would be SIGBUS instead of ENOSPC.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(int(file.Fd()), 0, 0, int64(size))
	}
	if err == nil {
		data, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, unix.ENODEV):
		return mapAnonymous(size)
	case err != nil:
		return mappedMemory{}, fmt.Errorf("cannot spill a Parquet page of %d bytes to the local disk: %w", size, err)
	}
	return mappedMemory{data: data, isFileBacked: true}, nil
}

// evict takes a file-backed mapping out of the resident set. Its content stays, and the next access faults it in.
func (m mappedMemory) evict() {
	if m.isFileBacked {
		_ = unix.Madvise(m.data, unix.MADV_DONTNEED)
	}
}

func (m *mappedMemory) unmap() {
	if m.data != nil {
		_ = unix.Munmap(m.data) // It fails only for memory that Mmap did not return.
	}
	if m.release != nil {
		m.release()
	}
	*m = mappedMemory{}
}

// startEvicting evicts periodically until stop returns, because snappy and LZ4 decompress a page in one call.
func startEvicting(input, output mappedMemory) (stop func()) {
	if !input.isFileBacked && !output.isFileBacked {
		return func() {}
	}
	var evicting sync.WaitGroup
	stopped := make(chan struct{})
	evicting.Go(func() {
		for {
			select {
			case <-time.After(evictionInterval):
				input.evict()
				output.evict()
			case <-stopped:
				output.evict()
				return
			}
		}
	})
	return func() {
		close(stopped)
		evicting.Wait()
	}
}
