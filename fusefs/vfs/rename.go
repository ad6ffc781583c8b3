package vfs

import (
	"context"

	"icefs/fusefs/compat"
	"icefs/fusefs/ingest"
	"icefs/fusefs/scratch"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
)

// Rename moves scratch, commits it if newName is not a scratch name, or renames a written file or a table.
func (fs *FS) Rename(ctx context.Context, from Dir, name string, to Dir, newName string) error {
	if err := fs.catalog.CheckWritable(); err != nil {
		return err
	}
	source, err := from.Lookup(ctx, name)
	if err != nil {
		return err
	}
	if dir, isCatalogDir := to.(catalogDir); isCatalogDir {
		to = dir.tableDir
	}
	switch source := source.(type) {
	case scratchNode:
		switch to := to.(type) {
		case scratchNode:
			return source.entry.Move(to.entry, newName)
		case tableDir:
			return to.renameScratch(ctx, source.entry, newName)
		}
	case catalogDir:
		return source.moveTable(ctx, to, newName)
	case writtenFileNode:
		if to, isTableDir := to.(tableDir); isTableDir {
			return to.renameWrittenFile(ctx, source.WrittenFile, newName)
		}
	}
	return errImmutable
}

// renameScratch renames source to name in d.
func (d tableDir) renameScratch(ctx context.Context, source *scratch.Entry, name string) error {
	resolved, err := d.target.ResolveForWrite(ctx)
	if err != nil {
		return err
	}
	isScratch := scratch.IsScratchName(name)
	switch isDir := source.Stat().Mode.IsDir(); {
	case name == ctlName && !isDir && source.WithContent(checkOnlyComments) == nil:
		return source.Remove() // It is rsync's copy of another .ctl.
	case isReserved(name):
		return errReservedName
	case isDir && (d.target.ReplacesRows() || !isScratch || d.isPartitionName(resolved, name)):
		if resolved.Table == nil && !ingest.IsKeyValue(name) && d.ingester.CheckCanBecomeTable(ctx) != nil {
			return catalogDir{d}.commitAsTable(ctx, source, name)
		}
		return source.CommitDir(ctx, d.target, name, resolved.State)
	case !isDir && d.target.ReplacesRows() && !compat.IsMarker(name):
		return d.commitScratchFile(ctx, resolved, source, name)
	case !isDir:
		if err := d.checkFileName(resolved, name); err != nil {
			return err
		}
		if !isScratch {
			return d.commitScratchFile(ctx, resolved, source, name)
		}
		// Hadoop moves .NAME.crc after NAME. Once NAME is inserted, such files would only accumulate.
		if dataName, isChecksum := compat.ParseChecksumName(name); isChecksum {
			if _, err := d.lookupWrittenFile(ctx, dataName); err == nil {
				return source.Remove()
			}
		}
	}
	return source.Move(d.fs.scratch.NewRoot(d.target), name)
}

func (d tableDir) commitScratchFile(ctx context.Context, resolved ingest.ResolvedDir, source *scratch.Entry, name string) error {
	format, isData := input.GetFormat(name)
	if !isData {
		if _, format, isData = scratch.GuessFinalName(name); !isData {
			return input.ExplainUnknownName(name)
		}
	}
	if _, err := d.findDataFile(ctx, resolved, name); err == nil {
		return errImmutable
	}
	return source.CommitFile(ctx, d.target, name, format)
}

func (d tableDir) renameWrittenFile(ctx context.Context, source *ingest.WrittenFile, name string) error {
	if _, isData := input.GetFormat(name); d.Path() != source.Target.Path() || !isData || scratch.IsScratchName(name) {
		return errkind.NotPermitted.Errorf("the file is already inserted, and moving its name would not move its rows: " +
			"it can only get another data file name in the same directory")
	}
	resolved, err := d.target.ResolveForWrite(ctx)
	if err != nil {
		return err
	}
	if _, err := d.findDataFile(ctx, resolved, name); err == nil {
		return errImmutable
	}
	return source.Rename(ctx, resolved, name)
}
