package vfs

import (
	"context"
	"slices"

	"icefs/fusefs/caller"
	"icefs/fusefs/ingest"
	"icefs/fusefs/walk"
	"icefs/layout"
	"icefs/tableformat"
)

func (d tableDir) describeForWalk(state *tableformat.State) walk.Directory {
	return walk.Directory{Table: state.Metadata.TableUUID(), Path: d.Path(), ViewRoot: d.entry.Path + d.target.ViewSuffix}
}

func (fs *FS) identifyWalker(ctx context.Context) walk.Caller {
	thread := caller.GetThread(ctx)
	return walk.Caller{Process: fs.processes.ReadProcess(thread), Thread: thread}
}

// resolveForListing resolves d in the state that the caller's walk has pinned.
func (d tableDir) resolveForListing(ctx context.Context) (ingest.ResolvedDir, error) {
	current, err := d.target.ResolveForRead(ctx)
	if current.Tree == nil {
		return current, err
	}
	pin := d.fs.walks.OpenDirectory(d.fs.identifyWalker(ctx), d.describeForWalk(current.State), current,
		func(pin ingest.ResolvedDir) bool { return d.mayExistIn(ctx, pin) },
		func(pin ingest.ResolvedDir) bool { return d.isListedIn(ctx, pin.Tree) })
	if pin.Tree == current.Tree {
		return current, err
	}
	pin.Dir, err = pin.Tree.ParseDir(d.target.Partition)
	return pin, err
}

// mayExistIn is mayExist for d in the tree of pin.
func (d tableDir) mayExistIn(ctx context.Context, pin ingest.ResolvedDir) bool {
	var err error
	if pin.Dir, err = pin.Tree.ParseDir(d.target.Partition); err != nil {
		return !pin.IsInvalidPath(err)
	}
	return mayExist(ctx, pin.Dir)
}

// mayExist is also true after a failure, whose cause the directory's listing then gives.
func mayExist(ctx context.Context, dir *layout.Dir) bool {
	exists, err := dir.Exists(ctx)
	return exists || err != nil && !isNotFound(err)
}

// isListedIn reports whether the listing of d's parent has d. It is also true for a table's own directory.
func (d tableDir) isListedIn(ctx context.Context, tree *layout.Tree) bool {
	last := len(d.target.Partition) - 1
	if last < 0 {
		return true
	}
	parent, err := tree.ParseDir(d.target.Partition[:last])
	if err != nil {
		return false
	}
	entries, err := parent.List(ctx)
	return err == nil && slices.ContainsFunc(entries, func(entry DirEntry) bool { return entry.Name == d.target.Partition[last] })
}

// beginWalkRequest returns the state that the caller's walk has pinned, or nil if that is current's, and the function that ends the request.
func (d tableDir) beginWalkRequest(ctx context.Context, current ingest.ResolvedDir, kind walk.RequestKind) (*ingest.ResolvedDir, func()) {
	if current.State == nil {
		return nil, func() {}
	}
	pin, end := d.fs.walks.BeginRequest(d.fs.identifyWalker(ctx), d.describeForWalk(current.State), kind)
	if pin != nil && pin.Tree == current.Tree {
		pin = nil
	}
	return pin, end
}

// wasVisitedByCaller keeps the paths that a long query has listed readable when another process deletes their rows.
func (d tableDir) wasVisitedByCaller(ctx context.Context, resolved ingest.ResolvedDir) bool {
	return resolved.State != nil && d.fs.walks.HasVisited(d.fs.identifyWalker(ctx).Process, d.describeForWalk(resolved.State))
}
