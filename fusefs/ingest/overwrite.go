package ingest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/control"
	"icefs/fusefs/caller"
	"icefs/fusefs/compat"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/procfs"
	"icefs/tableformat"
	"icefs/tableformat/commit"
	"icefs/tableformat/rewrite"
)

var overwriteModes = map[WriteMode]rewrite.OverwriteMode{ModeOverwrite: rewrite.OverwritePartitions, ModeOverwriteAll: rewrite.OverwriteAll}

// overwriteSource is a file name that a job has overwritten with. A job is one process, or all
// the processes that the daemon cannot see.
type overwriteSource struct {
	job  procfs.Process
	path string
}

// overwriteSourceTTL lets a long-lived program replace tomorrow what it wrote today.
const overwriteSourceTTL = time.Hour

// checkRowSelection fails if a table with metadata m has no key for an upsert, or cannot evaluate options.Where.
func checkRowSelection(target Target, m table.Metadata, options CommitOptions) (err error) {
	if target.isUpsert() {
		return AddRemedy(rewrite.CheckUpsertKey(m, options.KeyColumns))
	}
	if options.Where != "" {
		_, err = control.ParsePredicate(options.Where, m)
	}
	return err
}

// newOverwrite describes the rows that files replace. Package rewrite validates that.
func newOverwrite(ctx context.Context, target Target, table *tableformat.Table, files []*InputFile,
	options CommitOptions) (tableformat.Overwriter, error) {
	if target.isUpsert() {
		return rewrite.Upsert{KeyColumns: options.KeyColumns}, nil
	}
	// What is replaced depends on the partition keys, so they must be current.
	if _, err := table.Refresh(ctx); err != nil {
		return nil, err
	}
	resolved, err := target.resolveTable(ctx)
	if err != nil {
		return nil, err
	}
	overwrite := resolved.Dir.NewOverwrite(overwriteModes[target.Mode])
	if options.Where != "" {
		if overwrite.Where, err = control.ParsePredicate(options.Where, resolved.State.Metadata); err != nil {
			return nil, err
		}
	}
	if options.IsWholeJob {
		return overwrite, nil
	}
	// In `cp a.csv b.csv .overwrite/`, the second file must not replace rows of the first.
	// The files are registered before the commit, so that concurrent overwrites of one job see each other.
	sources := &target.Ingester.overwriteSources
	source := overwriteSource{caller.GetProcess(ctx), mountpath.Join(target.CanonicalPath(), compat.TrimDuckDBPrefix(options.Name))}
	for _, file := range files {
		for _, dataFile := range file.staged.Files {
			sources.Put(dataFile.Path, source, overwriteSourceTTL)
		}
	}
	overwrite.IsProtected = func(location string) bool {
		other, exists := sources.Get(location)
		return exists && other.job == source.job && other.path != source.path
	}
	return overwrite, nil
}

// AddRemedy appends, to an error of tableformat, the next step in terms of the mount.
func AddRemedy(err error) error {
	var remedy string
	ambiguous, isAmbiguous := errors.AsType[*tableformat.AmbiguousKeysError](err)
	_, isLocalPeriod := errors.AsType[*tableformat.LocalPeriodError](err)
	switch {
	case isAmbiguous:
		remedy = fmt.Sprintf("choose the keys with %s@specN/.overwrite/ or the table property icefs.view=specN, where the current spec is %d",
			ambiguous.TableName, ambiguous.CurrentSpecID)
	case isLocalPeriod:
		remedy = "add those rows to the input, or replace a whole partition through the .overwrite-all/ of its directory"
	case errors.Is(err, tableformat.ErrNoPartitionKeys):
		remedy = ".overwrite-all/ replaces all of it"
	case errors.Is(err, rewrite.ErrNoUpsertKey):
		remedy = "write `set identifier fields a, b` to its .ctl, or use `icefs load --upsert --key a,b`"
	case errors.Is(err, tableformat.ErrBlankOverwrite):
		remedy = "a header alone empties the directory"
	case errors.Is(err, tableformat.ErrProtectedRows):
		remedy = "to overwrite with several files, use `icefs load --overwrite` or rename a scratch directory"
	case errors.Is(err, commit.ErrSnapshotStateUnknown):
		remedy = "see .meta/snapshots.csv"
	case errors.Is(err, tableformat.ErrRefNotFound):
		remedy = "see .meta/refs.csv"
	case errors.Is(err, tableformat.ErrSnapshotNotFound):
		remedy = "see .meta/snapshots.csv and .meta/refs.csv"
	default:
		return err
	}
	return fmt.Errorf("%w: %s", err, remedy)
}
