package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/loadhistory"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/input"
)

// CommitOptions describe one commit.
type CommitOptions struct {
	// Name is what the file or scratch directory is called in the target.
	Name string
	// IsWholeJob lets an overwrite replace rows that its process has just written. See newOverwrite.
	IsWholeJob bool
	// ScratchToken is committed with the rows of a scratch directory.
	ScratchToken string
	// Precondition, if set, can refuse each attempt.
	Precondition func(context.Context) error
	// BeforeCommit, if set, is called each time that all files have been converted, and can fail the commit.
	BeforeCommit func() error

	// KeyColumns replace the identifier fields as the key of an upsert.
	KeyColumns []string
	// Where is the predicate that limits the rows that ModeOverwriteAll replaces.
	Where string
	// MergesSchema has the effect of tableformat.MergeSchemaProperty.
	MergesSchema bool
	// Create, if set, describes the table in case there is none.
	Create *CreateOptions
	// IsDryRun makes every check, and changes nothing.
	IsDryRun bool
	// IsInterruptible lets the context cancel the commit until its request to the catalog.
	IsInterruptible bool

	// snapshotID is 0 unless the caller needs the ID before the commit.
	snapshotID int64
}

// Preview is what the files of a commit turned out to hold.
type Preview struct {
	// Schema and Spec are the table's after the commit.
	Schema        *iceberg.Schema
	Spec          iceberg.PartitionSpec
	ValidRowCount int64
	IsNewTable    bool
}

// Result has a zero commit.Result if there was nothing to commit.
type Result struct {
	commit.Result
	// Message describes the outcome to the user.
	Message string
	// Preview is set, also with an error, once every file has been read.
	Preview Preview
	history *loadhistory.History
	// recordID is that of the first file, if it was recorded in a snapshot or was a duplicate.
	recordID loadhistory.RecordID
	// isRecorded is set if the name of a single file now resolves through the load history.
	isRecorded bool
}

// errHistoryChanged makes Commit compare its files with the load history again.
var errHistoryChanged = errkind.Conflict.Errorf("other writers keep loading files of the same name: try again later")

const maxCommitAttempts = 10

// CheckCommit fails if Commit would, whatever its files.
func CheckCommit(ctx context.Context, target Target, options CommitOptions) error {
	resolved, _, err := target.resolveForCreate(ctx, options)
	if err != nil || resolved.Table == nil {
		return err
	}
	return checkRowSelection(target, resolved.State.Metadata, options)
}

// Commit adds the rows of files to target in one snapshot, or none. It creates the table if there is none.
// The Target of each file is target or a directory below it. Afterwards, call Discard on each file.
func Commit(ctx context.Context, target Target, files []*InputFile, options CommitOptions) (Result, error) {
	isEmpty := func(f *InputFile) bool { return f.Attr.Size == 0 }
	switch {
	case target.Mode != ModeOverwriteAll:
	case len(files) == 0:
		return Result{}, errkind.Invalid.Errorf("the input has no data file to replace rows with: to delete all rows, write a header alone")
	case slices.ContainsFunc(files, isEmpty):
		return Result{}, errkind.Invalid.Errorf("a file of zero bytes cannot replace a directory: to delete all rows, write a header alone")
	}
	c := &committer{target: target, files: slices.DeleteFunc(slices.Clone(files), isEmpty), options: options}
	result, err := c.commitToAnyTable(ctx)
	if result.Preview = c.preview; err == nil {
		result.Message = describeCommit(target, c.files, c.merge, result.Result, options.IsDryRun)
		target.Ingester.activity.SetResult(ctx, activity.Result{Message: result.Message})
	}
	return result, err
}

// committer is one call of Commit.
type committer struct {
	target  Target
	files   []*InputFile
	options CommitOptions

	// merge and preview are those of the latest attempt.
	merge           schemaMerge
	preview         Preview
	holdsSchemaLock bool
}

func (c *committer) commitToAnyTable(ctx context.Context) (result Result, err error) {
	if len(c.files) == 0 {
		return result, nil
	}
	c.preview, err = createTableIfMissing(ctx, c.target, c.files, c.options)
	switch {
	case errors.Is(err, input.ErrEmpty):
		c.files = nil
		return result, nil
	case err != nil:
		return result, err
	case c.preview.IsNewTable && c.options.IsDryRun:
		result.AddedRowCount = c.preview.ValidRowCount
		return result, nil
	case c.preview.IsNewTable:
		ctx = context.WithoutCancel(ctx) // An interruption must not leave the table without its rows.
	}
	defer func() {
		if c.holdsSchemaLock {
			c.target.Ingester.schemaMu.Unlock()
		}
	}()
	for range maxCommitAttempts {
		if err = c.prepareFiles(ctx); err == nil {
			result, err = c.commitPrepared(ctx)
		}
		isStale := errors.Is(err, errHistoryChanged) || errors.Is(err, tableformat.ErrSchemaChanged)
		if !isStale || errors.Is(err, errkind.CommitStateUnknown) {
			break
		}
	}
	return result, err
}

// prepareFiles converts each file. If the schema may be merged, those that do not fit it are converted again under a new one.
func (c *committer) prepareFiles(ctx context.Context) error {
	resolved, err := c.target.resolveTable(ctx)
	if err == nil {
		err = checkRowSelection(c.target, resolved.State.Metadata, c.options)
	}
	if err != nil {
		return err
	}
	mayMerge := c.options.MergesSchema || hasMergeSchemaProperty(resolved.State)
	var mismatched []*InputFile
	var firstErr error
	for _, f := range c.files {
		err := f.prepareForCommit(ctx, nil)
		if err != nil {
			err = f.addPathToError(c.options.Name, err)
		}
		if mayMerge && !f.isStreamed() && (errkind.GetKind(err) == errkind.Invalid || err == nil && f.getRejectedRows().count > 0) {
			mismatched, firstErr = append(mismatched, f), cmp.Or(firstErr, err)
		} else if err != nil {
			return err
		}
	}
	if c.merge = (schemaMerge{}); len(mismatched) == 0 {
		return nil
	}
	// Concurrent merges would each invalidate the field IDs of the others.
	if !c.holdsSchemaLock {
		if err := c.target.Ingester.schemaMu.Lock(ctx); err != nil {
			return err
		}
		c.holdsSchemaLock = true
	}
	if c.merge, err = planSchemaMerge(ctx, resolved.Table, mismatched, c.options.Name); err != nil {
		return err
	}
	if c.merge.change == nil && resolved.Table.State() == resolved.State {
		return firstErr
	}
	for _, f := range mismatched {
		if err := f.prepareForCommit(ctx, c.merge.change); err != nil {
			return f.addPathToError(c.options.Name, err)
		}
	}
	return nil
}

// CommitRenamedFile is Commit for one complete file. Its name then resolves, with the file's attributes.
func CommitRenamedFile(ctx context.Context, file *InputFile) error {
	result, err := Commit(ctx, file.Target, []*InputFile{file}, CommitOptions{Name: file.Name})
	switch {
	case err != nil:
	case file.duplicate != nil:
		return result.history.SetAttributes(ctx, file.duplicate.ID, file.Attr.toRecordAttributes())
	case !result.isRecorded:
		(&WrittenFile{Target: file.Target, name: file.Name, attr: file.Attr}).addPlaceholder(caller.GetProcess(ctx), false)
	}
	return err
}

// commitPrepared makes one attempt to commit the converted files together with their load records.
func (c *committer) commitPrepared(ctx context.Context) (Result, error) {
	target, files, options := c.target, c.files, c.options
	if !options.IsInterruptible {
		ctx = context.WithoutCancel(ctx)
	}
	resolved, err := target.resolveTable(ctx)
	if err != nil {
		return Result{}, err
	}
	table, history := resolved.Table, target.Ingester.Entry.GetLoadHistory(resolved.Table)
	write, m := tableformat.Write{SchemaChange: c.merge.change}, resolved.State.Metadata
	if write.SchemaChange != nil {
		m = write.SchemaChange.Metadata
	}
	c.preview.Schema, c.preview.Spec, c.preview.ValidRowCount = m.CurrentSchema(), m.PartitionSpec(), 0
	newFiles := slices.DeleteFunc(slices.Clone(files), func(f *InputFile) bool { return f.duplicate != nil })
	change := loadhistory.Change{ScratchToken: options.ScratchToken}
	for _, f := range newFiles {
		write.Inputs, change.Records = append(write.Inputs, f.staged), append(change.Records, f.buildRecord(target.ReplacesRows()))
		change.IsRequired, change.IsConditional = change.IsRequired || f.Repeat.NeedsHistory, change.IsConditional || f.isConditional()
		c.preview.ValidRowCount += f.staged.CountRows()
	}
	if err := checkRejectedRows(target, files, c.preview.ValidRowCount); err != nil {
		return Result{}, err
	}
	if options.BeforeCommit != nil {
		if err := options.BeforeCommit(); err != nil {
			return Result{}, err
		}
	}
	write.Precondition = func(ctx context.Context, _ *tableformat.State) error {
		if err := checkHistoryUnchanged(ctx, history, newFiles); err != nil || options.Precondition == nil {
			return err
		}
		return options.Precondition(ctx)
	}
	if options.ScratchToken != "" {
		write.Summary = map[string]string{loadhistory.ScratchSummaryKey: options.ScratchToken}
	}
	if target.ReplacesRows() {
		if write.Overwrite, err = newOverwrite(ctx, target, table, newFiles, options); err != nil {
			return Result{}, err
		}
	}

	result := Result{history: history, isRecorded: !target.ReplacesRows()}
	switch {
	case options.IsDryRun && target.ReplacesRows():
		result.Result, err = table.PlanWrite(ctx, write)
		return result, AddRemedy(err)
	case options.IsDryRun:
		result.AddedRowCount = c.preview.ValidRowCount
		return result, nil
	case target.Mode == ModeOverwriteAll || slices.ContainsFunc(newFiles, (*InputFile).hasRows):
		var release func()
		write.SnapshotOptions, release = history.AttachChange(cmp.Or(options.snapshotID, commit.NewSnapshotID()), change)
		defer release()
		result.Result, err = table.Commit(ctx, write)
		result.recordID.Entry = result.SnapshotID
	case len(newFiles) == 0:
		result.recordID = files[0].duplicate.ID
	case !target.ReplacesRows() && newFiles[0].Repeat.Policy != InsertAlways:
		// A header alone adds no snapshot, but rows may be appended to it.
		err = history.CommitChange(ctx, change, write.Precondition)
	default:
		result.isRecorded = false
	}
	if err != nil {
		return Result{}, AddRemedy(err)
	}
	ctx = context.WithoutCancel(ctx)
	reportCommit(ctx, target, table, files, options.Name, c.merge, result.Result)
	for _, f := range files {
		// Only the rerun is skipped: the next copy inserts again.
		if f.duplicate != nil && f.duplicate.HasWriterFailed {
			if err := history.MarkRerun(ctx, f.duplicate.ID); err != nil {
				target.Ingester.activity.ReportFailure(ctx, "saving the load history", f.getPath(), err)
			}
		}
	}
	return result, nil
}

// checkHistoryUnchanged runs in each attempt of Table.Commit, since another mount may be loading the same names.
func checkHistoryUnchanged(ctx context.Context, history *loadhistory.History, files []*InputFile) error {
	for _, f := range files {
		if !f.isConditional() {
			continue
		}
		if newest, err := history.FindNewest(ctx, f.earlier.paths); err != nil {
			return err
		} else if getRecordID(newest) != f.earlier.newestID {
			return errHistoryChanged
		}
	}
	return nil
}
