package fanout

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"icefs/tableformat/base/budget"
)

const (
	slabBytes = 8 << 20
	// minSlabBytes is the size of an arena's first slab, so that many small inserts fit the budget.
	minSlabBytes = 1 << 20
	// maxHeapBytes is how much a Writer allocates on the Go heap before it maps slabs. That is cheaper for a small insert.
	maxHeapBytes = 512 << 10
)

// arena holds runs outside the Go heap, where they would cost twice their size and be released slowly.
type arena struct {
	buffer *budget.RowBuffer

	mu            sync.Mutex
	usedHeapBytes int
	current       *slab
	free          []*slab
	mapped        map[*slab]bool
	mappedBytes   int
}

type slab struct {
	memory              []byte
	usedBytes, refCount int
}

// allocate returns size uninitialized bytes, and the slab to pass to release.
func (a *arena) allocate(size int) ([]byte, *slab, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.usedHeapBytes+size <= maxHeapBytes {
		a.usedHeapBytes += size
		return make([]byte, size), nil, nil
	}
	s := a.current
	if s == nil || s.usedBytes+size > len(s.memory) {
		var err error
		if s, err = a.newSlabLocked(size); err != nil {
			return nil, nil, err
		}
	}
	s.usedBytes += size
	s.refCount++
	return s.memory[s.usedBytes-size : s.usedBytes : s.usedBytes], s, nil
}

// newSlabLocked replaces the current slab, or returns a dedicated slab for a large run.
func (a *arena) newSlabLocked(size int) (s *slab, err error) {
	isShared := size <= slabBytes/2
	if isShared {
		size = max(size, min(max(a.mappedBytes, minSlabBytes), slabBytes))
	}
	if last := len(a.free) - 1; isShared && last >= 0 {
		s, a.free = a.free[last], a.free[:last]
	} else if s, err = a.mapSlabLocked(size); err != nil {
		return nil, err
	}
	if isShared {
		previous := a.current
		a.current = s
		a.recycleLocked(previous)
	}
	return s, nil
}

func (a *arena) mapSlabLocked(size int) (*slab, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("cannot map %d bytes for buffered rows: %w", size, err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Only a hint, which reduces page faults.
	s := &slab{memory: memory}
	a.mapped[s] = true
	a.mappedBytes += size
	a.buffer.Add(size)
	return s, nil
}

func (a *arena) releaseSlab(s *slab) {
	if s == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s.refCount--
	a.recycleLocked(s)
}

// recycleLocked keeps an unused slab for reuse if it has the standard size and the budget is not full, and otherwise unmaps it.
func (a *arena) recycleLocked(s *slab) {
	if s == nil || s.refCount > 0 || s == a.current {
		return
	}
	if len(s.memory) == slabBytes && !budget.AreBuffersFull() {
		s.usedBytes, a.free = 0, append(a.free, s)
		return
	}
	a.unmapLocked(s)
}

func (a *arena) unmapLocked(s *slab) {
	a.mappedBytes -= len(s.memory)
	a.buffer.Add(-len(s.memory))
	delete(a.mapped, s)
	_ = unix.Munmap(s.memory) // It fails only for memory that Mmap did not return.
}

// trim unmaps the slabs that hold no run.
func (a *arena) trim() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.free {
		a.unmapLocked(s)
	}
	a.free = nil
	if a.current != nil && a.current.refCount == 0 {
		a.unmapLocked(a.current)
		a.current = nil
	}
}

// close unmaps all slabs. No run may be read afterwards.
func (a *arena) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s := range a.mapped {
		a.unmapLocked(s)
	}
	a.current, a.free = nil, nil
}
