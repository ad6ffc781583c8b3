package budget

import "sync"

// RowBuffer accounts for the rows that one writer holds between flushes.
type RowBuffer struct {
	flush func()
	size  int // guarded by buffers.mu
}

var buffers = struct {
	mu       sync.Mutex
	nonEmpty map[*RowBuffer]struct{}
	size     int
}{nonEmpty: map[*RowBuffer]struct{}{}}

// NewRowBuffer returns an empty RowBuffer. flush is called from other writers' goroutines.
// It frees what it can before it returns, and must not wait for the RowBuffer's client.
func NewRowBuffer(flush func()) *RowBuffer { return &RowBuffer{flush: flush} }

// Add records an allocation or, if delta is negative, a release. It never blocks.
func (b *RowBuffer) Add(delta int) {
	buffers.mu.Lock()
	defer buffers.mu.Unlock()
	buffers.size += delta
	if b.size += delta; b.size > 0 {
		buffers.nonEmpty[b] = struct{}{}
	} else {
		delete(buffers.nonEmpty, b)
	}
}

// GetBufferedBytes returns the size of all RowBuffers together.
func GetBufferedBytes() int {
	buffers.mu.Lock()
	defer buffers.mu.Unlock()
	return buffers.size
}

// AreBuffersFull reports whether the RowBuffers exceed their part of the budget.
func AreBuffersFull() bool { return GetBufferedBytes() > bufferBytes }

// ReclaimBuffers flushes RowBuffers, the largest first and each at most once, until they fit the budget.
// A writer calls it after each batch, without holding a lock that a flush needs.
func ReclaimBuffers() {
	flushed := map[*RowBuffer]bool{}
	for AreBuffersFull() {
		largest := findLargestRowBuffer(flushed)
		if largest == nil {
			return
		}
		flushed[largest] = true
		largest.flush()
	}
}

func findLargestRowBuffer(excluded map[*RowBuffer]bool) (largest *RowBuffer) {
	buffers.mu.Lock()
	defer buffers.mu.Unlock()
	for b := range buffers.nonEmpty {
		if !excluded[b] && (largest == nil || b.size > largest.size) {
			largest = b
		}
	}
	return largest
}
