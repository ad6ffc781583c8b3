package vfs

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"icefs/fusefs/catalogcache"
	"icefs/fusefs/compat"
	"icefs/fusefs/ingest"
	"icefs/fusefs/scratch"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
)

// catalogDir is the mount root, a namespace or a table's own directory. It leaves all but catalog
// names to tableDir, since an empty namespace takes data files and so becomes a table.
type catalogDir struct{ tableDir }

func (fs *FS) newCatalogDir(entry *catalogcache.Entry, view layout.View, viewSuffix string) catalogDir {
	session := fs.getSession(entry)
	return catalogDir{tableDir{session, ingest.Target{Ingester: session.ingester, View: view, ViewSuffix: viewSuffix}}}
}

func (d catalogDir) isRoot() bool { return len(d.entry.Name) == 0 }

// isNamespace is false for a table that cannot be loaded, whose log must stay readable.
func (d catalogDir) isNamespace(ctx context.Context) bool {
	object, _ := d.entry.Resolve(ctx)
	return object.IsNamespace
}

func (d catalogDir) Lookup(ctx context.Context, name string) (Node, error) {
	switch {
	case name == ResultFileName:
		return d.fs.lookupResultFile(ctx, d), nil
	case name == ctlName && d.ingester.IsTreeCopier(ctx):
		// cp -r would fail on its copy of a .ctl with all rows inserted, so the user would copy again. tar would retry for ever.
		return nil, errNoSuchName
	case name == ctlName && !d.isRoot():
		return ctlFile{d}, nil
	case name == metaName && (d.isRoot() || !d.isNamespace(ctx)):
		return metaDir{parent: d}, nil
	}
	node, err := d.tableDir.Lookup(ctx, name)
	if isNotFound(err) && !isReserved(name) && d.isNamespace(ctx) {
		return d.lookupChild(ctx, name)
	}
	return node, err
}

func (d catalogDir) Create(ctx context.Context, name string, mode fs.FileMode, flags OpenFlags) (File, Handle, error) {
	if name != ctlName || d.isRoot() {
		return d.tableDir.Create(ctx, name, mode, flags)
	}
	handle, err := ctlFile{d}.Open(ctx, flags)
	return ctlFile{d}, handle, err
}

// lookupChild finds a namespace, a table, or a view of a table.
func (d catalogDir) lookupChild(ctx context.Context, name string) (catalogDir, error) {
	if tableName, view, err := layout.SplitName(name); err == nil && tableName != name {
		if child, err := d.lookupView(ctx, tableName, view, strings.TrimPrefix(name, tableName)); !isNotFound(err) {
			return child, err
		}
	}
	return d.lookupView(ctx, name, layout.View{}, "")
}

func (d catalogDir) lookupView(ctx context.Context, name string, view layout.View, viewSuffix string) (catalogDir, error) {
	entry := d.getChildEntry(name)
	object, err := entry.Resolve(ctx)
	switch {
	case errkind.GetKind(err) == errkind.Invalid && scratch.IsScratchName(name):
		return catalogDir{}, errNoSuchName
	case err != nil:
		// A table that cannot be loaded is still a directory, whose listing gives the cause.
		if tables, listErr := d.fs.config.Warehouse.Catalog().ListTables(ctx, d.entry.Name); listErr != nil || !slices.Contains(tables, name) {
			return catalogDir{}, err
		}
	case object.Table == nil && (!object.IsNamespace || viewSuffix != ""):
		return catalogDir{}, errNoSuchName
	case viewSuffix != "":
		if _, err := entry.GetTree(ctx, object.Table.State(), view); isNotFound(err) {
			return catalogDir{}, err
		}
	}
	return d.fs.newCatalogDir(entry, view, viewSuffix), nil
}

func (d catalogDir) List(ctx context.Context) Listing {
	inner, isNamespace := d.tableDir.List(ctx), d.isNamespace(ctx)
	if isNamespace {
		inner.Version = ListingVersion{}
	}
	return Listing{Version: inner.Version, ReadEntries: func(ctx context.Context) ([]DirEntry, error) {
		entries, err := inner.ReadEntries(ctx)
		var children []string
		if isNamespace && err == nil {
			children, err = d.entry.ListChildren(ctx)
		}
		for _, name := range children {
			if catalog.CheckName(catalog.Name{name}) != nil {
				d.fs.ReportFailure(ctx, "list", d, "", errkind.Unsupported.Errorf("%q cannot be a directory name", name))
			} else {
				entries = append(entries, DirEntry{Name: name, IsDir: true})
			}
		}
		if !d.isRoot() {
			entries = slices.Insert(entries, 0, DirEntry{Name: ctlName})
		}
		return entries, err
	}}
}

func (d catalogDir) Mkdir(ctx context.Context, name string, mode fs.FileMode) (Dir, error) {
	if ingest.IsKeyValue(name) || scratch.IsScratchName(name) || !d.isNamespace(ctx) {
		return d.tableDir.Mkdir(ctx, name, mode)
	}
	return d.createChild(ctx, name)
}

func (d catalogDir) createChild(ctx context.Context, name string) (child catalogDir, err error) {
	entry := d.getChildEntry(name)
	switch err = d.fs.catalog.CheckWritable(); {
	case err != nil:
	case strings.Contains(name, "@"):
		err = errkind.Invalid.Errorf("@ selects a view of a table, and cannot be part of a new name")
	case d.entry.IsPendingTable():
		err = errkind.Unsupported.Errorf("this catalog has no namespaces inside namespaces")
	default:
		err = entry.CreateNamespace(ctx)
	}
	if err == nil {
		child = d.fs.newCatalogDir(entry, layout.View{}, "")
		child.ingester.RecordTreeCopier(ctx)
		child.ingester.RemovePendingProperties()
	}
	return child, err
}

// commitAsTable inserts a scratch directory of a namespace into the table name, which it creates if necessary.
func (d catalogDir) commitAsTable(ctx context.Context, source *scratch.Entry, name string) error {
	if d.isRoot() {
		return errkind.NotPermitted.Errorf("data goes in a table, inside a namespace")
	}
	table, err := d.lookupChild(ctx, name)
	isNew := isNotFound(err)
	if isNew {
		table, err = d.createChild(ctx, name)
	}
	if err != nil {
		return err
	}
	resolved, err := table.target.ResolveForInsert(ctx)
	if err == nil {
		err = source.CommitDir(ctx, table.target, "", resolved.State)
	}
	if err != nil && isNew && table.isNamespace(ctx) {
		return errors.Join(err, d.Rmdir(ctx, name))
	}
	return err
}

func (d catalogDir) Unlink(ctx context.Context, name string) error {
	// rm -r must continue after .ctl, which is never removed.
	if name == ctlName && (d.ingester.RecordTreeCopier(ctx) || d.fs.config.AllowDelete || d.isNamespace(ctx)) {
		return nil
	}
	return d.tableDir.Unlink(ctx, name)
}

func (d catalogDir) Rmdir(ctx context.Context, name string) error {
	node, err := d.Lookup(ctx, name)
	if err != nil {
		return err
	}
	child, isInCatalog := node.(catalogDir)
	switch {
	case !isInCatalog:
		return d.tableDir.Rmdir(ctx, name)
	case !child.isNamespace(ctx):
		return child.removeTableDir(ctx)
	}
	if err := child.removeEmpty(ctx); err != nil {
		return err
	}
	return child.entry.DropNamespace(ctx)
}

// removeTableDir succeeds on a table without rows, and leaves the table and its snapshots.
func (d catalogDir) removeTableDir(ctx context.Context) error {
	if !d.fs.config.AllowDelete {
		return errkind.NotPermitted.Errorf("a table is removed by writing `drop table` to its namespace's .ctl")
	}
	if err := d.checkNoRows(ctx); err != nil {
		return err
	}
	if err := d.clearLoadRecords(ctx); err != nil {
		return err
	}
	// A job that starts again must not commit what an earlier, failed one left.
	return d.fs.scratch.RemoveTopLevel(d.target.CanonicalPath(), func(name string) bool {
		return compat.IsMarker(name) || name == compat.HadoopTemporaryDirectory
	})
}
