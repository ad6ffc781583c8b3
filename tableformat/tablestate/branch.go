package tablestate

import (
	"cmp"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
)

// GetBranch returns the same version with the branch name as its head. An empty name is main.
// The branch need not exist (see CheckBranch). If it does, each call returns the same pointer.
func (s *State) GetBranch(name string) *State {
	main := cmp.Or(s.main, s)
	if name == "" || name == table.MainBranch {
		return main
	}
	if state, exists := main.branches.Load(name); exists {
		return state.(*State)
	}
	state := &State{Name: s.Name, Version: s.Version, Manifests: s.Manifests, Scanner: s.Scanner, branchName: name, main: main}
	if state.CheckBranch() != nil {
		return state // Any text can be passed as name, so it is not stored.
	}
	stored, _ := main.branches.LoadOrStore(name, state)
	return stored.(*State)
}

// BranchName returns the branch whose rows s reads and a commit on s changes.
func (s *State) BranchName() string { return cmp.Or(s.branchName, table.MainBranch) }

// GetHeadSnapshot returns the newest snapshot of the branch. It is nil if main is empty, or if CheckBranch fails.
func (s *State) GetHeadSnapshot() *table.Snapshot {
	if s.CheckBranch() != nil {
		return nil
	}
	return s.Metadata.SnapshotByName(s.BranchName())
}

// CheckBranch fails if the branch does not exist, or is a tag. The branch main always exists.
func (s *State) CheckBranch() error {
	if s.main == nil {
		return nil
	}
	switch ref := FindRef(s.Metadata, s.branchName); {
	case ref == nil:
		return errkind.NotFound.Errorf("table %s has no branch %q", s.Name, s.branchName)
	case ref.SnapshotRefType != table.BranchRef:
		return errkind.ReadOnly.Errorf("%q is a tag of table %s, and only a branch takes writes", s.branchName, s.Name)
	}
	return nil
}

// FindRef returns a copy of the branch or tag name, or nil.
func FindRef(m table.Metadata, name string) *table.SnapshotRef {
	for refName, ref := range m.Refs() {
		if refName == name {
			return &ref
		}
	}
	return nil
}
