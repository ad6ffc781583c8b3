package vfs

import (
	"context"
	"fmt"

	"icefs/control"
	"icefs/fusefs/caller"
	"icefs/fusefs/compat"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/scratch"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
)

// IsCatalogDir reports whether node is the directory of a table or namespace. Such a node and those below it are addresses,
// which do not follow a rename.
func IsCatalogDir(node Node) bool {
	_, isCatalogDir := node.(catalogDir)
	return isCatalogDir
}

// moveTable serves a rename of d to name in the directory to.
func (d catalogDir) moveTable(ctx context.Context, to Dir, name string) error {
	parent, isTableDir := to.(tableDir)
	switch {
	case d.isNamespace(ctx):
		return errkind.Unsupported.Errorf("an Iceberg catalog cannot rename a namespace: make a new one and move the tables into it")
	case d.target.ViewSuffix != "":
		return errkind.NotPermitted.Errorf("a view of a table cannot be moved: move the table by its plain name")
	case !isTableDir || len(parent.target.Partition) > 0 || parent.Path() != parent.entry.Path || !(catalogDir{parent}).isNamespace(ctx):
		return errkind.NotPermitted.Errorf("a table can only be moved into a namespace, and %s is not one", to.Path())
	}
	return d.renameTable(ctx, mountpath.AppendName(parent.entry.Name, name))
}

// renameTable renames the table in the catalog, and moves the mount's own state of it. It refuses while the mount has
// uncommitted rows for the table, since their writers use the old path.
func (s *tableSession) renameTable(ctx context.Context, newName catalog.Name) error {
	if err := control.CheckTableName(newName.Base()); err != nil {
		return err
	}
	if scratch.IsScratchName(newName.Base()) {
		return errkind.Invalid.Errorf("%q cannot be the new name of a table: it is a name for temporary files", newName.Base())
	}
	newEntry := s.fs.catalog.GetEntry(newName)
	if newEntry.IsPendingTable() || len(s.fs.scratch.ListMountPaths(newEntry.Path)) > 0 {
		return errkind.Exists.Errorf("the directory %s already exists, or has scratch files", newEntry.Path)
	}
	table, err := s.entry.GetTable(ctx)
	if err != nil {
		return err
	}
	if _, err := s.ingester.WaitForFinalState(ctx, table); err != nil {
		return err
	}
	if path := s.ingester.FindOpenUpload(); path != "" {
		return errkind.Conflict.Errorf("the table was not renamed, because %s is open for writing: retry when it is closed", path)
	}
	if s.ingester.HasRunningLoad() {
		return errkind.Conflict.Errorf("the table was not renamed, because `icefs load` is writing to it: retry when that has ended")
	}
	if path := s.fs.scratch.FindInTable(s.entry.Path, isStagedData); path != "" {
		return errkind.Conflict.Errorf("the table was not renamed, because a job may be writing to %s: "+
			"retry when it has ended, or remove that path (.meta/scratch.csv lists all such paths)", path)
	}
	if err := s.entry.GetLoadHistory(table).Flush(ctx); err != nil {
		return fmt.Errorf("the table was not renamed, because its load history cannot be saved: %w", err)
	}

	defer s.fs.catalog.Invalidate()
	if err := s.fs.config.Warehouse.RenameTable(ctx, s.entry.Name, newName); err != nil {
		return err
	}
	s.fs.walks.RemoveForCommitter(caller.GetProcess(ctx), table.State().Metadata.TableUUID())
	s.ingester.ClearWrittenNames()
	s.emptyDirs.moveTo(&s.fs.getSession(newEntry).emptyDirs)
	if err := s.fs.scratch.MoveTable(s.entry.Path, newEntry.Path); err != nil {
		s.fs.activity.ReportFailure(ctx, "moving scratch", s.entry.Path, err)
	}
	return nil
}

// isStagedData reports whether a top-level scratch name may hold rows.
func isStagedData(name string) bool { return !compat.IsMarker(name) }
