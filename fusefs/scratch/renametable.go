package scratch

import (
	"errors"
	"strings"
)

// topLevelEntry is an entry with the mount path of its directory.
type topLevelEntry struct {
	entry           *Entry
	directory, name string
}

// listInTable returns the top-level entries in every directory and branch of the table at tablePath.
func (s *Store) listInTable(tablePath string) (entries []topLevelEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for directory, root := range s.roots {
		if rest, hasPrefix := strings.CutPrefix(directory, tablePath); hasPrefix && (rest == "" || rest[0] == '/' || rest[0] == '@') {
			for name, e := range root.children {
				entries = append(entries, topLevelEntry{e, directory, name})
			}
		}
	}
	return entries
}

// FindInTable returns the mount path of a top-level entry of a table whose name matches, or "".
func (s *Store) FindInTable(tablePath string, matches func(name string) bool) string {
	for _, e := range s.listInTable(tablePath) {
		if matches(e.name) {
			return e.directory + "/" + e.name
		}
	}
	return ""
}

// MoveTable moves the scratch of a table that has been renamed from oldPath to newPath.
func (s *Store) MoveTable(oldPath, newPath string) (err error) {
	for _, e := range s.listInTable(oldPath) {
		// Like a root that was loaded from disk, it gets its target at the first lookup.
		root := &Entry{store: s, name: newPath + e.directory[len(oldPath):], children: map[string]*Entry{}}
		err = errors.Join(err, e.entry.Move(root, e.name))
	}
	return err
}
