// Package ingest turns files into rows of a table. Every file ends in [Commit], which takes a plain
// [Target] and [InputFile] values: it compares each file with the load history (repeat.go), converts
// what is new to data files, and calls Table.Commit once. Package scratch calls it at a rename,
// and package loader for `icefs load`.
//
// An [Upload] calls it at the last close of a file that is written directly into a table. Its states:
//
//	needsTruncate --truncate to 0--> empty --first write--> streaming or spooling --Finish--> finished
//
// An upload starts in needsTruncate if a loaded name is opened without O_TRUNC or O_APPEND, and else
// in empty. Text for an existing table is streaming: it is converted as it arrives. Parquet, the first file
// of a new table, and any file that may change the schema, is spooling: it waits in a temporary file.
// An error in the rows, the writer or the commit leads to failed, which is final: the converted
// files are removed, and later calls return the first error.
//
// The commit is made at the close, so that its errors reach the writer. If the close does not prove
// that the file is complete, the commit is provisional: readers wait for it, and a writer that fails
// within exitTimeout reverts it. Any other failure after the close leaves the rows, since the writer
// may have deleted its source, and marks the load record so that a rerun is recognised (writermonitor.go).
//
// The comment of package vfs gives the lock order.
package ingest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/catalogcache"
	"icefs/fusefs/compat"
	"icefs/fusefs/procfs"
	"icefs/tableformat"
	"icefs/tableformat/base/ctxmutex"
	"icefs/tableformat/base/ttlmap"
)

// treeCopierTTL is longer than any one cp -r.
const treeCopierTTL = 24 * time.Hour

// CommitListener is called after each commit or revert that a request makes, with the key=value paths that got rows.
type CommitListener func(ctx context.Context, table *tableformat.Table, partitions [][]string)

// Ingester holds the state that the uploads and commits of one table share. The table need not exist yet.
type Ingester struct {
	Entry    *catalogcache.Entry
	activity *activity.Recorder
	onCommit CommitListener

	// createMu is held while the directory becomes a table.
	createMu sync.Mutex
	// schemaMu is held by a commit that merges the schema.
	schemaMu ctxmutex.Mutex
	writers  writerMonitor

	// placeholders are the written names, by path, that resolve without a load record.
	placeholders ttlmap.Map[string, placeholder]
	// replacers are the processes that have unlinked a loaded name, by path, and are about to create it.
	replacers ttlmap.Map[string, procfs.Process]
	// failedCopies are the commits that DuckDB may be about to unlink, by path.
	failedCopies ttlmap.Map[string, committedUpload]
	// overwriteSources has the source of each data file that an overwrite has recently written.
	overwriteSources ttlmap.Map[string, overwriteSource]
	treeCopiers      caller.Map[compat.Tool]
	// loadCount is the number of `icefs load` commands that are running.
	loadCount atomic.Int64

	mu      sync.Mutex
	uploads map[*Upload]struct{}
}

// NewIngester takes a retained entry.
func NewIngester(entry *catalogcache.Entry, recorder *activity.Recorder, onCommit CommitListener) *Ingester {
	return &Ingester{
		Entry: entry, activity: recorder, onCommit: onCommit, uploads: map[*Upload]struct{}{},
		writers: writerMonitor{
			entry: entry, activity: recorder,
			provisional: map[int64]*provisionalCommit{}, watched: map[procfs.Process]*watchedWriter{},
		},
	}
}

// RecordTreeCopier reports whether the caller copies trees, and if so remembers it. Such a tool
// creates each file with O_EXCL, so load records are hidden from it if it would replace a file.
func (in *Ingester) RecordTreeCopier(ctx context.Context) bool {
	process := caller.GetProcess(ctx)
	tool := compat.IdentifyTool(process)
	if tool.CopiesTrees {
		in.treeCopiers.Put(process, tool, treeCopierTTL)
	}
	return tool.CopiesTrees
}

// IsTreeCopier reports whether RecordTreeCopier has remembered the caller.
func (in *Ingester) IsTreeCopier(ctx context.Context) bool {
	return in.treeCopiers.Get(ctx).CopiesTrees
}

func (in *Ingester) listUploads() []*Upload {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Collect(maps.Keys(in.uploads))
}

func (in *Ingester) listUploadsAt(path string) []*Upload {
	return slices.DeleteFunc(in.listUploads(), func(u *Upload) bool { return u.file.Path() != path })
}

// RemoveExpired releases memory. Call it periodically.
func (in *Ingester) RemoveExpired() {
	in.placeholders.RemoveExpired()
	in.replacers.RemoveExpired()
	in.failedCopies.RemoveExpired()
	in.overwriteSources.RemoveExpired()
	in.treeCopiers.RemoveExpired()
}

// Close fails the open uploads, and waits until the failures of exited writers are in the load history.
func (in *Ingester) Close() {
	for _, u := range in.listUploads() {
		u.Fail(errors.New("the mount was closed while the file was open, so nothing was inserted"))
	}
	in.writers.waitForExited()
}
