package vfs

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"icefs/fusefs/caller"
	"icefs/fusefs/compat"
	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/scratch"
	"icefs/fusefs/walk"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
	"icefs/tableformat/rewrite"
)

// tableDir is a table's own directory, a key=value path below it, or the directory of an
// ingest.WriteMode in either. The table need not exist yet.
type tableDir struct {
	*tableSession
	target ingest.Target
}

// maxDirTimeout bounds how long the kernel caches a directory's name and attributes.
const maxDirTimeout = time.Second

var errReservedName = errkind.NotPermitted.Errorf("this name is reserved")

// newNotDataNameError is for a name that is neither scratch nor that of an input file.
func newNotDataNameError(name string) error {
	return fmt.Errorf("not the name of a data file, nor scratch, whose names start with . or _: %w", input.ExplainUnknownName(name))
}

func (d tableDir) Path() string { return d.target.Path() }

func (d tableDir) Attr() Attr {
	return Attr{Mode: dirMode, ModTime: d.entry.GetModTime(), Identity: d.Path(), CacheTimeout: min(d.fs.config.Refresh, maxDirTimeout)}
}

// SetAttr ignores the change: rsync, tar and Hadoop set the mode of every directory they fill.
func (d tableDir) SetAttr(context.Context, AttrChange) error { return nil }

func (d tableDir) getEmptyDirs() *emptyDirSet { return d.emptyDirs.find(d.target.View.GetRef()) }

func (d tableDir) withChild(name string) tableDir {
	return tableDir{d.tableSession, d.target.WithChild(name)}
}

func (d tableDir) Lookup(ctx context.Context, name string) (Node, error) {
	if isReserved(name) {
		return d.lookupReserved(ctx, name)
	}
	isScratch := scratch.IsScratchName(name)
	if isScratch {
		d.fs.scratch.RecoverIntents(ctx)
	}
	if entry := d.fs.scratch.FindTopLevel(d.target, name); entry != nil {
		return scratchNode{d.fs, entry}, nil
	}
	if d.target.ReplacesRows() {
		return d.lookupWrittenFile(ctx, name)
	}
	if name == unreadableName {
		if node, exists := d.listings.failures.Get(d.Path()); exists {
			return node, nil
		}
		return nil, errNoSuchName
	}
	if node, err := d.lookupSubdir(ctx, name); !isNotFound(err) || isScratch {
		return node, err
	}
	if node, err := d.lookupDataFile(ctx, name); !isNotFound(err) {
		return node, err
	}
	return d.lookupWrittenFile(ctx, name)
}

func (d tableDir) lookupReserved(ctx context.Context, name string) (Node, error) {
	if name == ResultFileName {
		return d.fs.lookupResultFile(ctx, d), nil
	}
	if name == LoadFileName {
		return loadFile{dir: d}, nil
	}
	if d.target.ReplacesRows() {
		return nil, errNoSuchName
	}
	resolved, err := d.target.ResolveForRead(ctx)
	switch {
	case err != nil:
		return nil, err
	case resolved.Table == nil:
		return nil, errNoSuchName
	case ingest.IsWriteModeName(name):
		d.target.Mode = ingest.WriteMode(name)
		return d, nil
	}
	if encoding, isRows := parseTextName(name, rowsName); isRows {
		return d.lookupRowsFile(ctx, resolved, name, encoding)
	}
	if encoding, isStream := parseTextName(name, StreamName); isStream {
		return streamFile{target: d.target, name: name, encoding: encoding}, nil
	}
	return nil, errNoSuchName
}

func (d tableDir) lookupSubdir(ctx context.Context, name string) (Node, error) {
	if !ingest.IsKeyValue(name) && name != layout.Unpartitioned {
		return nil, errNoSuchName
	}
	child := d.withChild(name)
	wasListed, wasListedInEpoch := d.listings.wasListed(child.Path())
	if wasListedInEpoch || d.getEmptyDirs().contains(child.target.PartitionPath()) || child.holdsScratch() {
		return child, nil
	}
	resolved, err := child.target.Resolve(ctx)
	pin, endRequest := d.beginWalkRequest(ctx, resolved, walk.LookUpDirectory)
	defer endRequest()
	// After any other failure the directory exists, and its listing gives the cause.
	exists := err != nil && !isNotFound(err) && !resolved.IsInvalidPath(err) || pin != nil && child.mayExistIn(ctx, *pin) ||
		resolved.Dir != nil && mayExist(ctx, resolved.Dir) || wasListed && child.wasVisitedByCaller(ctx, resolved)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !exists:
		return nil, errNoSuchName
	}
	return child, nil
}

func (d tableDir) holdsScratch() bool {
	return len(d.fs.scratch.ListMountPaths(d.target.CanonicalPath())) > 0
}

func (d tableDir) List(ctx context.Context) Listing {
	if d.target.ReplacesRows() {
		return newConstantListing(nil, nil)
	}
	emptyDirs := d.getEmptyDirs().listChildren(d.target.PartitionPath())
	resolved, err := d.resolveForListing(ctx)
	switch {
	case err != nil:
		return newConstantListing(d.recordFailedListing(resolved, err))
	case resolved.Table == nil:
		return newConstantListing(toEntries(emptyDirs, true), nil)
	case !resolved.Tree.IsWritable():
		emptyDirs = nil
	case len(emptyDirs) > 0:
		d.fs.walks.AddEmptyDirectories(d.fs.identifyWalker(ctx), d.describeForWalk(resolved.State), emptyDirs)
	}
	d.listings.recordListing(d.Path(), len(d.target.Partition), resolved.Tree.Version())
	return Listing{Version: newListingVersion(resolved, emptyDirs), ReadEntries: func(ctx context.Context) ([]DirEntry, error) {
		_, endRequest := d.beginWalkRequest(ctx, resolved, walk.ReadDirectory)
		defer endRequest()
		entries, err := d.listEntries(ctx, resolved, emptyDirs)
		if err != nil {
			return d.recordFailedListing(resolved, err)
		}
		return entries, nil
	}}
}

// listEntries lists the directory's rows, and those of emptyDirs that are still empty.
func (d tableDir) listEntries(ctx context.Context, resolved ingest.ResolvedDir, emptyDirs []string) ([]DirEntry, error) {
	entries, err := resolved.Dir.List(ctx)
	if err != nil {
		return nil, err
	}
	entries = slices.Clip(entries) // The tree shares them.
	for _, name := range emptyDirs {
		child, err := resolved.Tree.ParseDir(mountpath.AppendName(d.target.Partition, name))
		if err != nil || !child.IsReachable() {
			continue // It would show rows a second time.
		}
		if hasRows, err := child.Exists(ctx); err != nil {
			return nil, err
		} else if !hasRows {
			entries = append(entries, DirEntry{Name: name, IsDir: true})
		}
	}
	return entries, nil
}

// isPartitionName reports whether name is a key=value directory of this table, with or without rows.
func (d tableDir) isPartitionName(resolved ingest.ResolvedDir, name string) bool {
	if !ingest.IsKeyValue(name) || resolved.Table == nil {
		return ingest.IsKeyValue(name) && name[0] != '.'
	}
	_, err := resolved.Tree.ParseDir(mountpath.AppendName(d.target.Partition, name))
	return err == nil
}

func (d tableDir) Mkdir(ctx context.Context, name string, mode fs.FileMode) (Dir, error) {
	resolved, err := d.target.ResolveForWrite(ctx)
	switch {
	case err != nil:
		return nil, err
	case isReserved(name):
		return nil, errReservedName
	case resolved.Table != nil && strings.HasPrefix(name, compat.SparkStagingPrefix) && !d.fs.config.AllowDelete:
		// If it were refused later, the job would already have renamed its new partitions into the table.
		return nil, errkind.NotPermitted.Errorf("Spark's overwrite deletes rows, which needs a mount with --allow-delete")
	case d.target.ReplacesRows():
		// mv from another filesystem would fill it, remove its source and commit nothing.
		// Hadoop's committers would rename one task's file at a time, each replacing the last.
		return nil, errkind.NotPermitted.Errorf("a directory is renamed into %s/, not made in it: "+
			"write to a scratch directory of the table such as _job, then rename that into %[1]s/", d.target.Mode)
	case scratch.IsScratchName(name) && !d.isPartitionName(resolved, name):
		return d.newScratchRoot().Mkdir(ctx, name, mode)
	case !ingest.IsKeyValue(name):
		return nil, errkind.Invalid.Errorf("a new directory in a table is key=value, or scratch such as _job")
	}
	child := d.withChild(name)
	if _, err := child.target.ResolveForInsert(ctx); err != nil {
		return nil, err
	}
	d.emptyDirs.create(d.target.View.GetRef()).add(child.target.Partition, true)
	d.ingester.RecordTreeCopier(ctx)
	return child, nil
}

func (d tableDir) newScratchRoot() scratchNode {
	return scratchNode{d.fs, d.fs.scratch.NewRoot(d.target)}
}

// Create makes a scratch file, or starts the upload of a data file.
func (d tableDir) Create(ctx context.Context, name string, mode fs.FileMode, flags OpenFlags) (File, Handle, error) {
	resolved, err := d.target.ResolveForWrite(ctx)
	if err == nil {
		err = d.checkFileName(resolved, name)
	}
	if err != nil {
		return nil, nil, err
	}
	if scratch.IsScratchName(name) {
		return d.newScratchRoot().Create(ctx, name, mode, flags)
	}
	file := d.target.NewFile(name, mode)
	upload, err := file.StartUpload(ctx, flags)
	return writtenFileNode{file}, upload, err
}

// checkFileName refuses a new file that is neither scratch nor data.
func (d tableDir) checkFileName(resolved ingest.ResolvedDir, name string) error {
	switch _, isData := input.GetFormat(name); {
	case isReserved(name), name == unreadableName:
		return errReservedName
	case resolved.Table != nil && d.isPartitionName(resolved, name):
		return errkind.Invalid.Errorf("this is the name of a partition directory: make it with mkdir, then copy into it")
	case isData && name[0] == '_':
		return errkind.NotPermitted.Errorf("a name that starts with _ is scratch and would not be inserted: " +
			"drop the _, or put the file in a scratch directory")
	case !isData && !scratch.IsScratchName(name):
		return newNotDataNameError(name)
	}
	return nil
}

func (d tableDir) Unlink(ctx context.Context, name string) error {
	resolved, err := d.target.ResolveForWrite(ctx)
	if err != nil {
		return err
	}
	if isReserved(name) {
		return errReservedName
	}
	if entry := d.fs.scratch.FindTopLevel(d.target, name); entry != nil {
		return entry.Remove()
	}
	if !d.target.ReplacesRows() {
		if file, err := d.findDataFile(ctx, resolved, name); err == nil {
			return d.deleteRows(ctx, resolved, name, file)
		} else if !isNotFound(err) {
			return err
		}
	}
	return d.target.UnlinkFile(ctx, resolved, name)
}

func (d tableDir) deleteRows(ctx context.Context, resolved ingest.ResolvedDir, name string, file layout.File) error {
	if !d.fs.config.AllowDelete {
		return errkind.NotPermitted.Errorf("rm would delete rows, which needs a mount with --allow-delete; or write `delete PATH` to .ctl")
	}
	if mayBeSynchronizer(ctx) { // No source has a data file's name, so rsync --delete would remove every row.
		return errkind.NotPermitted.Errorf("rsync, or a process that icefs cannot identify, may not delete a data file: " +
			"write `delete PATH` to .ctl")
	}
	defer d.fs.activity.BeginCommit()()
	d.emptyDirs.create(d.target.View.GetRef()).add(d.target.Partition, false) // rm -r fails if a directory disappears with its last file.
	result, err := rewrite.DeleteSelection(context.WithoutCancel(ctx), resolved.Table, file.Selection)
	if err != nil {
		return ingest.AddRemedy(err)
	}
	path := mountpath.Join(d.Path(), name)
	d.listings.unlinkedAt.Put(path, time.Now(), gracePeriod)
	d.handleCommit(ctx, resolved.Table, nil)
	d.fs.activity.Commits.Add(1)
	d.fs.activity.Log(slog.LevelInfo, "deleted rows", path, slog.Int64("snapshot", result.SnapshotID))
	return nil
}

// mayBeSynchronizer is true for rsync, and for a caller that cannot be identified.
func mayBeSynchronizer(ctx context.Context) bool {
	process := caller.GetProcess(ctx)
	return !process.Exists() || compat.IdentifyTool(process).IsSynchronizer
}

func (d tableDir) Rmdir(ctx context.Context, name string) error {
	if isReserved(name) {
		return errReservedName
	}
	if entry := d.fs.scratch.FindTopLevel(d.target, name); entry != nil {
		return entry.Remove()
	}
	return d.withChild(name).removeEmpty(ctx)
}

// removeEmpty makes a directory without rows stop resolving.
func (d tableDir) removeEmpty(ctx context.Context) error {
	if err := d.checkNoRows(ctx); err != nil {
		return err
	}
	if err := d.fs.scratch.RemoveTopLevel(d.target.CanonicalPath(), compat.IsMarker); err != nil {
		return err
	}
	if d.holdsScratch() {
		return errkind.NotEmpty.Errorf("the directory holds scratch, which .meta/scratch.csv lists")
	}
	if err := d.clearLoadRecords(ctx); err != nil {
		return err
	}
	d.getEmptyDirs().removeSubtree(d.target.PartitionPath())
	d.listings.dirs.Delete(d.Path())
	return nil
}

func (d tableDir) checkNoRows(ctx context.Context) error {
	resolved, err := d.target.ResolveForWrite(ctx)
	if err != nil || resolved.Table == nil {
		return err
	}
	entries, err := resolved.Dir.List(ctx)
	if err == nil && len(entries) > 0 {
		return errkind.NotEmpty.Errorf("the directory holds rows")
	}
	return err
}

// clearLoadRecords acts only on a user's rmdir. The clean-up
// of rsync must not let the next rsync bring back rows that were deleted.
func (d tableDir) clearLoadRecords(ctx context.Context) error {
	if mayBeSynchronizer(ctx) {
		return nil
	}
	return d.target.ClearLoadRecords(ctx)
}
