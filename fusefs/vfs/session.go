package vfs

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"

	"icefs/fusefs/caller"
	"icefs/fusefs/catalogcache"
	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/tableformat"
	"icefs/tableformat/metadata"
)

// tableSession is the mount's own state of one table, or of a namespace that may become one.
// It has no lock: each field is constant or locks itself.
type tableSession struct {
	fs         *FS
	entry      *catalogcache.Entry
	ingester   *ingest.Ingester
	emptyDirs  emptyDirsByBranch
	listings   recentListings
	statements statementHistory
}

// getSession retains entry.
func (fs *FS) getSession(entry *catalogcache.Entry) *tableSession {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	s := fs.sessions[entry.Path]
	if s == nil {
		s = &tableSession{fs: fs, entry: entry.Retain()}
		s.ingester, fs.sessions[entry.Path] = ingest.NewIngester(s.entry, fs.activity, s.handleCommit), s
	}
	return s
}

func (s *tableSession) getChildEntry(name string) *catalogcache.Entry {
	return s.fs.catalog.GetEntry(mountpath.AppendName(s.entry.Name, name))
}

// handleCommit ends the caller's walks, so that it and the script that runs it see the commit at once.
func (s *tableSession) handleCommit(ctx context.Context, table *tableformat.Table, partitionsWithRows [][]string) {
	s.fs.walks.RemoveForCommitter(caller.GetProcess(ctx), table.State().Metadata.TableUUID())
	for _, partition := range partitionsWithRows {
		s.emptyDirs.find(table.BranchName()).markNonEmpty(partition)
	}
}

// listTablesWithLocalState returns the tables in a namespace that have scratch or empty directories.
func (s *tableSession) listTablesWithLocalState(ctx context.Context) (tables []*tableSession) {
	paths := s.fs.scratch.ListMountPaths(s.entry.Path)
	for _, other := range s.fs.listSessions() {
		if len(other.emptyDirs.listSets()) > 0 {
			paths = append(paths, other.entry.Path)
		}
	}
	var names []string
	for _, path := range paths {
		if relativePath, isBelow := strings.CutPrefix(path, s.entry.Path+"/"); isBelow {
			name, _, _ := strings.Cut(relativePath, "/")
			tableName, _, _ := strings.Cut(name, "@")
			names = append(names, name, tableName)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		entry := s.getChildEntry(name)
		object, err := entry.Resolve(ctx)
		if _, isDamaged := errors.AsType[*metadata.UnusableError](err); isDamaged || object.Table != nil {
			tables = append(tables, s.fs.getSession(entry))
		}
	}
	return tables
}

// clearIfDropped keeps a new table of the same name from inheriting scratch, and inserting it.
func (s *tableSession) clearIfDropped(ctx context.Context) {
	if object, err := s.entry.Resolve(ctx); err != nil || object.Table != nil {
		return
	}
	s.clearLocalState(ctx, func(string) bool { return true })
}

// handleStatement updates the state of each branch after a statement, which has turned before into after.
func (s *tableSession) handleStatement(ctx context.Context, before, after *tableformat.State) {
	for _, set := range s.emptyDirs.listSets() {
		set.removeEmptiedByRm()
	}
	for name := range before.Metadata.Refs() {
		if mayHaveRemovedRows(before.GetBranch(name), after.GetBranch(name)) {
			s.listings.epoch.Add(1) // The directory of a deleted partition must disappear.
		}
	}
	// A new branch must not inherit the scratch of a dropped one, and insert it.
	s.clearLocalState(ctx, func(name string) bool {
		return before.GetBranch(name).CheckBranch() == nil && after.GetBranch(name).CheckBranch() != nil
	})
}

// mayHaveRemovedRows is false if the head of the branch is the same, or a compaction of it.
func mayHaveRemovedRows(before, after *tableformat.State) bool {
	old, current := before.GetHeadSnapshot(), after.GetHeadSnapshot()
	if old == nil || current == nil {
		return old != nil
	}
	isChild := current.ParentSnapshotID != nil && *current.ParentSnapshotID == old.SnapshotID
	isCompaction := isChild && current.Summary != nil && current.Summary.Operation == table.OpReplace
	return !isCompaction && old.SnapshotID != current.SnapshotID
}

// clearLocalState removes the empty directories and the scratch of the branches that match.
func (s *tableSession) clearLocalState(ctx context.Context, matches func(branchName string) bool) {
	for branchName := range s.emptyDirs.listSets() {
		if matches(branchName) {
			s.emptyDirs.remove(branchName)
		}
	}
	namespacePath, tableName := mountpath.Split(s.entry.Path)
	for _, path := range s.fs.scratch.ListMountPaths(namespacePath) {
		name, _, _ := strings.Cut(strings.TrimPrefix(path[len(namespacePath):], "/"), "/")
		branchName, isBranch := strings.CutPrefix(name, tableName+"@")
		if name == tableName && !matches(table.MainBranch) || name != tableName && (!isBranch || !matches(branchName)) {
			continue
		}
		if err := s.fs.scratch.RemoveTopLevel(path, func(string) bool { return true }); err != nil {
			s.fs.activity.ReportFailure(ctx, "removing scratch", s.entry.Path, err)
		}
	}
}
