package vfs

import (
	"context"
	"strings"

	"icefs/fusefs/ingest"
	"icefs/fusefs/loader"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/scratch"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
)

// loadFile is LoadFileName. It has no Identity, so concurrent loads share no inode, whose lock each write holds.
type loadFile struct {
	readOnlyNode
	dir tableDir
}

var _ Writer = (*loader.Session)(nil)

func (f loadFile) Path() string { return mountpath.Join(f.dir.Path(), LoadFileName) }
func (f loadFile) Attr() Attr   { return Attr{Mode: fileMode, ModTime: f.dir.entry.GetModTime()} }

func (f loadFile) Open(ctx context.Context, flags OpenFlags) (Handle, error) {
	if !flags.Write || flags.Truncate || flags.Append {
		return nil, errReservedName
	}
	if err := f.dir.fs.catalog.CheckWritable(); err != nil {
		return nil, err
	}
	return f.dir.fs.loads.StartSession(ctx, f.dir.Path(), f.resolveTarget), nil
}

// resolveTarget implements loader.TargetResolver.
func (f loadFile) resolveTarget(ctx context.Context, tableName string) (ingest.Target, error) {
	d := catalogDir{f.dir}
	switch {
	case tableName == "":
		return d.target, nil
	case d.isRoot() || len(d.target.Partition) > 0 || !d.isNamespace(ctx) || d.entry.IsPendingTable():
		return ingest.Target{}, errkind.NotPermitted.Errorf("cannot create the table %q here: a table goes in a namespace", tableName)
	case strings.Contains(tableName, "@"):
		return ingest.Target{}, errkind.NotFound.Errorf("there is no table, branch or view %q, and @ cannot be part of a new name", tableName)
	case scratch.IsScratchName(tableName):
		return ingest.Target{}, errkind.Invalid.Errorf("%q is a scratch name, and cannot name a new table", tableName)
	}
	return d.fs.newCatalogDir(d.getChildEntry(tableName), layout.View{}, "").target, nil
}
