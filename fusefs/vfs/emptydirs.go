package vfs

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"icefs/fusefs/mountpath"
)

// emptyDirsByBranch has an emptyDirSet for each branch of a table that has been written.
type emptyDirsByBranch struct {
	mu   sync.Mutex
	sets map[string]*emptyDirSet
}

// find returns an unregistered empty set if the branch has none. Call create in order to add a directory.
func (b *emptyDirsByBranch) find(branchName string) *emptyDirSet {
	b.mu.Lock()
	defer b.mu.Unlock()
	if set := b.sets[branchName]; set != nil {
		return set
	}
	return &emptyDirSet{}
}

func (b *emptyDirsByBranch) create(branchName string) *emptyDirSet {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sets == nil {
		b.sets = map[string]*emptyDirSet{}
	}
	if b.sets[branchName] == nil {
		b.sets[branchName] = &emptyDirSet{}
	}
	return b.sets[branchName]
}

func (b *emptyDirsByBranch) listSets() map[string]*emptyDirSet {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.sets)
}

func (b *emptyDirsByBranch) remove(branchName string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.sets, branchName)
}

// moveTo replaces the sets of other with those of b, which becomes empty.
func (b *emptyDirsByBranch) moveTo(other *emptyDirsByBranch) {
	b.mu.Lock()
	sets := b.sets
	b.sets = nil
	b.mu.Unlock()
	other.mu.Lock()
	defer other.mu.Unlock()
	other.sets = sets
}

// emptyDirSet has a branch's key=value directories that exist without rows. Iceberg cannot store
// them, so they last as long as the mount. Paths are relative to the table.
type emptyDirSet struct {
	mu sync.Mutex
	// children maps a directory to its empty subdirectories. A value is true after mkdir, and false if rm has emptied it.
	children map[string]map[string]bool
}

// add adds partition and its ancestors.
func (s *emptyDirSet) add(partition []string, isFromMkdir bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.children == nil {
		s.children = map[string]map[string]bool{}
	}
	for depth, name := range partition {
		parent := strings.Join(partition[:depth], "/")
		if s.children[parent] == nil {
			s.children[parent] = map[string]bool{}
		}
		s.children[parent][name] = isFromMkdir || s.children[parent][name]
	}
}

func (s *emptyDirSet) contains(path string) bool {
	parent, name := mountpath.Split(path)
	s.mu.Lock()
	defer s.mu.Unlock()
	_, exists := s.children[parent][name]
	return exists
}

func (s *emptyDirSet) listChildren(path string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.children[path]))
}

// markNonEmpty removes partition and its ancestors, which now exist as long as their rows do.
func (s *emptyDirSet) markNonEmpty(partition []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for depth, name := range partition {
		s.removeLocked(strings.Join(partition[:depth], "/"), name)
	}
}

func (s *emptyDirSet) removeSubtree(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(mountpath.Split(path))
	maps.DeleteFunc(s.children, func(parent string, _ map[string]bool) bool { return mountpath.Contains(path, parent) })
}

// removeEmptiedByRm follows a statement, which may have deleted the rest of what rm had begun on.
func (s *emptyDirSet) removeEmptiedByRm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for parent, names := range s.children {
		for name, isFromMkdir := range names {
			if !isFromMkdir {
				s.removeLocked(parent, name)
			}
		}
	}
}

func (s *emptyDirSet) removeLocked(parent, name string) {
	if delete(s.children[parent], name); len(s.children[parent]) == 0 {
		delete(s.children, parent)
	}
}
