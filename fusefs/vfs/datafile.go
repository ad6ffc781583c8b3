package vfs

import (
	"context"
	"errors"
	"time"

	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/walk"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
)

// dataFileTimeout can be long, because the bytes under a data file's name never change.
const dataFileTimeout = time.Minute

// dataFile shows rows of one of the table's data files.
type dataFile struct {
	readOnlyNode
	dir  tableDir
	path string
	file layout.File
	size int64
}

func (d tableDir) lookupDataFile(ctx context.Context, name string) (Node, error) {
	if !layout.IsServedName(name) {
		return nil, errNoSuchName
	}
	node := &dataFile{dir: d, path: mountpath.Join(d.Path(), name)}
	resolved, err := d.target.Resolve(ctx)
	pin, endRequest := d.beginWalkRequest(ctx, resolved, walk.LookUpFile)
	defer endRequest()
	if err == nil || resolved.IsInvalidPath(err) {
		if err = errNoSuchName; pin != nil {
			node.file, err = d.findDataFileIn(ctx, pin.Tree, name)
		}
		if isNotFound(err) {
			node.file, err = d.findDataFile(ctx, resolved, name)
		}
	}
	if isNotFound(err) {
		return nil, err
	}
	if err == nil {
		node.size, err = resolved.State.Scanner.GetSize(ctx, node.file.Selection)
	}
	if err != nil {
		return newUnreadableFile(ctx, node.path, err)
	}
	return node, nil
}

// findDataFile looks for name in the current tree, and then in those that were recently listed.
func (d tableDir) findDataFile(ctx context.Context, resolved ingest.ResolvedDir, name string) (layout.File, error) {
	if resolved.Table == nil || !layout.IsServedName(name) {
		return layout.File{}, errNoSuchName
	}
	if resolved.Dir != nil {
		if file, err := resolved.Dir.FindFile(ctx, name); !isNotFound(err) {
			return file, err
		}
	}
	for _, version := range d.listings.listVersions(d.Path(), name) {
		if version == resolved.Tree.Version() {
			continue
		}
		var file layout.File
		tree, err := d.entry.GetTreeAt(ctx, resolved.State, version)
		if err == nil {
			file, err = d.findDataFileIn(ctx, tree, name)
		}
		if !isNotFound(err) {
			return file, err
		}
	}
	return layout.File{}, errNoSuchName
}

func (d tableDir) findDataFileIn(ctx context.Context, tree *layout.Tree, name string) (layout.File, error) {
	dir, err := tree.ParseDir(d.target.Partition)
	if errkind.GetKind(err) == errkind.Invalid {
		return layout.File{}, errNoSuchName
	} else if err != nil {
		return layout.File{}, err
	}
	return dir.FindFile(ctx, name)
}

func (f *dataFile) Path() string { return f.path }

func (f *dataFile) Attr() Attr {
	return Attr{Mode: fileMode, Size: f.size, ModTime: f.file.ModTime, Identity: f.path, CacheTimeout: dataFileTimeout}
}

func (f *dataFile) Open(ctx context.Context, flags OpenFlags) (Handle, error) {
	if flags.Write {
		return nil, errImmutable
	}
	// The kernel caches this node for longer than a catalog may take to withdraw access, so the catalog is
	// consulted. After any other failure of the catalog, the cached table is used.
	object, err := f.dir.entry.Resolve(ctx)
	if object.Table == nil && !errors.Is(err, errkind.AccessDenied) {
		object.Table, err = f.dir.entry.GetTable(ctx)
	}
	if err != nil {
		return nil, err
	}
	state := object.Table.State()
	_, endRequest := f.dir.beginWalkRequest(ctx, ingest.ResolvedDir{State: state}, walk.OpenFile)
	defer endRequest()
	return state.Scanner.Open(ctx, f.file.Selection)
}
