package ingest

import (
	"context"
	"strings"

	"github.com/apache/iceberg-go/table"

	"icefs/fusefs/loadhistory"
	"icefs/fusefs/mountpath"
	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
)

// Target is the address of a directory in a table: the table's own, a key=value path below it,
// or the directory of a WriteMode in either. It holds no table state, so it never becomes stale.
type Target struct {
	Ingester *Ingester
	View     layout.View
	// ViewSuffix is View as written in the path, such as "@stored".
	ViewSuffix string
	// Partition has the key=value names, which give their values to inserted rows.
	Partition []string
	Mode      WriteMode
}

func (t Target) Path() string {
	return mountpath.Join(t.Ingester.Entry.Path+t.ViewSuffix, t.PartitionPath(), string(t.Mode))
}

// CanonicalPath is Path with only the ref of its view, so that each branch has its own scratch.
func (t Target) CanonicalPath() string {
	tablePath := t.Ingester.Entry.Path
	if ref := t.View.GetRef(); ref != table.MainBranch {
		tablePath += "@" + ref
	}
	return mountpath.Join(tablePath, t.PartitionPath(), string(t.Mode))
}

// PartitionPath returns the key=value path below the table.
func (t Target) PartitionPath() string { return strings.Join(t.Partition, "/") }

// WithChild returns the key=value directory name in t.
func (t Target) WithChild(name string) Target {
	t.Partition = mountpath.AppendName(t.Partition, name)
	return t
}

// IsKeyValue reports whether name has the form of an element of Target.Partition.
func IsKeyValue(name string) bool {
	_, _, hasKey := layout.SplitSegment(name)
	return hasKey
}

// ResolvedDir is a Target in one state of its table. It is zero while the table does not exist.
// Table and State are those of the view's ref, so no commit through them succeeds unless that is a branch.
type ResolvedDir struct {
	Table *tableformat.Table
	State *tableformat.State
	Tree  *layout.Tree
	Dir   *layout.Dir
}

// IsInvalidPath reports whether the call that returned r and err failed because the table has no such key or value.
func (r ResolvedDir) IsInvalidPath(err error) bool {
	kind := errkind.GetKind(err)
	return r.Tree != nil && r.Dir == nil && (kind == errkind.Invalid || kind == errkind.TooLarge)
}

// Resolve waits only for provisional overwrites, since a commit on top of one would prevent its revert.
// With an error, it returns the fields that it could resolve.
func (t Target) Resolve(ctx context.Context) (ResolvedDir, error) {
	return t.resolve(ctx, func(commit *provisionalCommit) bool { return commit.isOverwrite })
}

// ResolveForRead is Resolve for readers of rows, which wait for every provisional commit.
func (t Target) ResolveForRead(ctx context.Context) (ResolvedDir, error) {
	return t.resolve(ctx, isAnyCommit)
}

func (t Target) resolve(ctx context.Context, mustWait commitFilter) (resolved ResolvedDir, err error) {
	entry := t.Ingester.Entry
	object, err := entry.Resolve(ctx)
	if object.Table == nil {
		if err == nil && (!object.IsNamespace || t.View.Ref != "") {
			err = errkind.NotFound.Errorf("%s no longer exists", entry.Path)
		}
		return resolved, err
	}
	branch := object.Table.GetBranch(t.View.Ref)
	if resolved.State, err = t.Ingester.writers.waitForFinalState(ctx, branch, mustWait); err != nil {
		return resolved, err
	}
	resolved.Table = branch
	if resolved.Tree, err = entry.GetTree(ctx, resolved.State, t.View); err == nil {
		resolved.Dir, err = resolved.Tree.ParseDir(t.Partition)
	}
	return resolved, err
}

// ResolveForWrite is Resolve that fails if the mount, the table or the view is read-only.
func (t Target) ResolveForWrite(ctx context.Context) (ResolvedDir, error) {
	if err := t.Ingester.Entry.Cache.CheckWritable(); err != nil {
		return ResolvedDir{}, err
	}
	resolved, err := t.Resolve(ctx)
	switch {
	case err != nil || resolved.Table == nil:
	case resolved.State.ReadOnly != nil:
		err = errkind.ReadOnly.Errorf("%w", resolved.State.ReadOnly)
	case !resolved.Tree.IsWritable():
		err = errkind.ReadOnly.Errorf("this view of the table is read-only: write to the table or to a branch")
	}
	return resolved, err
}

// ResolveForInsert is ResolveForWrite that fails if t cannot take rows.
func (t Target) ResolveForInsert(ctx context.Context) (ResolvedDir, error) {
	resolved, err := t.ResolveForWrite(ctx)
	switch {
	case err != nil:
	case resolved.Table == nil:
		err = t.Ingester.CheckCanBecomeTable(ctx)
	case t.Mode == ModeOverwrite && len(resolved.Tree.Keys()) == 0:
		err = AddRemedy(tableformat.ErrNoPartitionKeys) // The commit would fail at the close, which a shell ignores.
	}
	return resolved, err
}

// resolveTable is ResolveForInsert that needs an existing table.
func (t Target) resolveTable(ctx context.Context) (ResolvedDir, error) {
	resolved, err := t.ResolveForInsert(ctx)
	if err == nil && resolved.Table == nil {
		err = t.newNotTableError()
	}
	return resolved, err
}

func (t Target) newNotTableError() error {
	return errkind.Invalid.Errorf("%s is no longer a table", t.Ingester.Entry.Path)
}

// getLoadHistory returns nil where names have no load records. The directory of a WriteMode
// has none, because the same overwrite or upsert again is not a repeat.
func (t Target) getLoadHistory(resolved ResolvedDir) *loadhistory.History {
	if resolved.Table == nil || t.ReplacesRows() || !resolved.Tree.IsWritable() {
		return nil
	}
	return t.Ingester.Entry.GetLoadHistory(resolved.Table)
}

// listRecordPaths returns the path of name's load records, and then its variants from before a key was renamed.
func (r ResolvedDir) listRecordPaths(name string) (paths []loadhistory.Path) {
	for _, directory := range r.Dir.ListPathAliases() {
		paths = append(paths, loadhistory.Path(mountpath.Join(directory, name)))
	}
	return paths
}

// findLoadRecord returns the newest record of name, or nil.
func (t Target) findLoadRecord(ctx context.Context, resolved ResolvedDir, name string) (*loadhistory.Record, error) {
	history := t.getLoadHistory(resolved)
	if history == nil {
		return nil, nil
	}
	history.SaveMigration(ctx)
	if err := t.waitForCommitsOf(ctx, resolved, name); err != nil {
		return nil, err
	}
	record, err := history.FindNewest(ctx, resolved.listRecordPaths(name))
	if record != nil && record.IsUnlinked {
		return nil, nil
	}
	return record, err
}

// waitForCommitsOf waits for the provisional commits of the file name.
func (t Target) waitForCommitsOf(ctx context.Context, resolved ResolvedDir, name string) error {
	_, err := t.Ingester.writers.waitForFinalState(ctx, resolved.Table, func(commit *provisionalCommit) bool {
		return commit.canonicalPath == mountpath.Join(t.CanonicalPath(), name)
	})
	return err
}

// ClearLoadRecords ends the load records in and below t.
func (t Target) ClearLoadRecords(ctx context.Context) error {
	resolved, err := t.ResolveForWrite(ctx)
	if err != nil {
		return err
	}
	if history := t.getLoadHistory(resolved); history != nil {
		defer t.Ingester.activity.BeginCommit()()
		for _, directory := range resolved.listRecordPaths("") {
			if err := history.ClearDirectory(context.WithoutCancel(ctx), directory); err != nil {
				return err
			}
		}
	}
	return nil
}
