package ingest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/zeebo/xxh3"

	"icefs/fusefs/compat"
	"icefs/fusefs/loadhistory"
	"icefs/fusefs/mountpath"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
)

// InputFile is one file of a commit. It is not safe for concurrent use.
type InputFile struct {
	Target Target
	Name   string
	Format input.Format
	Attr   FileAttr
	// WithContent calls use with the open file. It is nil if the bytes were converted as they arrived.
	WithContent func(use func(*os.File) error) error
	Repeat      RepeatRule
	// Tool is the program that has written or renamed the file.
	Tool compat.Tool
	// Source, if set, names the file in messages.
	Source string
	// Settings override the table's properties, and Rejects, if set, receives the invalid rows.
	// Both are the same for all files of a commit.
	Settings iceberg.Properties
	Rejects  *RejectLog
	// IsDryRun is set for the files of a commit that has CommitOptions.IsDryRun.
	IsDryRun bool

	conversion

	// The remaining fields are set by prepareForCommit.
	recordPath loadhistory.Path
	earlier    earlierLoad
	// duplicate is the load record that makes this file's insert unnecessary.
	duplicate *loadhistory.Record
}

// conversion is what reading a file's bytes has produced.
type conversion struct {
	hash     string
	staged   *tableformat.StagedFiles
	rejected rejectedRows
	// convertedAfter is the load that staged was compared with, or appended to.
	convertedAfter earlierLoad
	// invalidErr is why ConvertEarly rejected the file in invalidState. In another state it may be valid.
	invalidErr   error
	invalidState *tableformat.State
}

// ConvertEarly does the work of Commit that can be done in advance, and leaves any error to Commit.
func (f *InputFile) ConvertEarly(ctx context.Context) {
	if resolved, err := f.Target.ResolveForWrite(ctx); err == nil && resolved.Table != nil {
		if err := f.prepareForCommit(ctx, nil); errkind.GetKind(err) == errkind.Invalid {
			f.invalidErr, f.invalidState = err, resolved.State
		}
	}
}

// TakeConversion moves the result of early.ConvertEarly to f, which has the same bytes,
// if both have the same table, partition and format, and both or neither are for an upsert. It reports whether it did.
func (f *InputFile) TakeConversion(early *InputFile) bool {
	isUsable := early.Target.Ingester == f.Target.Ingester && early.Format == f.Format &&
		slices.Equal(early.Target.Partition, f.Target.Partition) && early.Target.isUpsert() == f.Target.isUpsert()
	if isUsable {
		f.conversion, early.conversion = early.conversion, conversion{}
	}
	return isUsable
}

// Discard removes the converted data files, unless they are or may be committed.
func (f *InputFile) Discard() {
	if f.staged != nil {
		f.staged.Discard()
		f.staged = nil
	}
}

// prepareForCommit compares the file with the load history. Unless it is a duplicate, its rows are
// then in data files that no snapshot refers to yet. They have the schema of change, unless that is nil.
func (f *InputFile) prepareForCommit(ctx context.Context, change *tableformat.SchemaChange) error {
	resolved, err := f.Target.ResolveForWrite(ctx)
	if err != nil {
		return err
	}
	if resolved.Table == nil {
		return f.Target.newNotTableError()
	}
	if f.hash == "" {
		if err := f.WithContent(f.computeHash); err != nil {
			return err
		}
	}
	f.recordPath = loadhistory.Path(mountpath.Join(resolved.Dir.Path(), f.Name))
	var firstRowsHash string
	if f.Repeat.Policy == SkipLoaded && f.isContinuation() {
		firstRowsHash = f.convertedAfter.base.FirstRowsHash // This selects the same base, so the early conversion stays usable.
	}
	if err := f.compareAndConvert(ctx, resolved, change, firstRowsHash); err != nil || f.duplicate != nil {
		return err
	}
	// One load can have several files of a name, so the newest need not be the one that has grown.
	if f.Repeat.Policy == SkipLoaded && f.earlier.base != nil && f.hasRows() && !f.isContinuation() {
		if err := f.compareAndConvert(ctx, resolved, change, f.staged.FirstRowsHash); err != nil || f.duplicate != nil {
			return err
		}
	}
	return f.checkNoDoubledRows()
}

func (f *InputFile) computeHash(content *os.File) error {
	hasher := xxh3.New()
	_, err := io.CopyBuffer(hasher, io.NewSectionReader(content, 0, math.MaxInt64), make([]byte, min(f.Attr.Size+1, 256<<10)))
	if err == nil {
		f.hash = input.FormatHash(hasher)
	}
	return err
}

// compareAndConvert looks for a duplicate by the file's bytes, converts it if there is none, and looks again by its text.
func (f *InputFile) compareAndConvert(
	ctx context.Context, resolved ResolvedDir, change *tableformat.SchemaChange, firstRowsHash string,
) (err error) {
	if f.earlier, err = f.readEarlierLoad(ctx, resolved, firstRowsHash); err != nil {
		return err
	}
	if f.duplicate, err = f.findDuplicate(ctx, resolved, false); err != nil || f.duplicate != nil {
		return err
	}
	if err := f.convert(ctx, resolved, change); err != nil {
		return err
	}
	if f.Tool.FillsReadErrors && f.getText().HasZeroFill {
		return errkind.Invalid.Errorf("the text has NUL bytes, which rsync writes where it cannot read its source: " +
			"run rsync again, or use cp if they are data")
	}
	f.duplicate, err = f.findDuplicate(ctx, resolved, true)
	return err
}

// convert writes the rows to data files, unless an earlier conversion is still valid.
func (f *InputFile) convert(ctx context.Context, resolved ResolvedDir, change *tableformat.SchemaChange) error {
	// Rows that were converted whole stay valid if there is no earlier load to compare them with.
	isCurrent := getRecordID(f.convertedAfter.base) == getRecordID(f.earlier.base) || f.earlier.base == nil && !f.isContinuation()
	switch {
	case f.invalidState == resolved.State && change == nil:
		return f.invalidErr
	case f.isStreamed() && !isCurrent && f.isContinuation():
		return errkind.Conflict.Errorf("the load history of this name changed while the file was written: write it again")
	case f.isStreamed(), f.staged != nil && isCurrent && f.staged.SchemaChange == change && f.staged.IsValidFor(resolved.State):
		return nil
	}
	f.Discard()
	f.convertedAfter = f.earlier
	options := tableformat.LoadOptions{
		Format: f.Format, PartitionFilter: resolved.Dir.Filter(), IsUpsert: f.Target.isUpsert(),
		Settings: f.Settings, SchemaChange: change, Reject: f.startRejecting(), OnDiscardRows: f.forgetRejectedRows,
		DiscardsFiles: f.IsDryRun && !f.Target.ReplacesRows(), // The plan of an overwrite reads the files.
		GetPrevious:   func(context.Context) (input.PreviousLoad, error) { return f.earlier.previous, nil },
	}
	return f.WithContent(func(content *os.File) (err error) {
		f.staged, err = resolved.Table.LoadFile(ctx, content, options)
		if errkind.GetKind(err) == errkind.Invalid && options.Reject == nil && len(f.earlier.previous.Parts) > 0 {
			f.staged, err = convertAfterLoadedPrefix(ctx, resolved.Table, content, options, err)
		}
		return err
	})
}

// convertAfterLoadedPrefix repeats a conversion that has failed with firstErr, and ignores the invalid rows in a prefix
// that is already loaded: the earlier load has rejected them. It returns firstErr if content has no such prefix.
func convertAfterLoadedPrefix(
	ctx context.Context, table *tableformat.Table, content *os.File, options tableformat.LoadOptions, firstErr error,
) (*tableformat.StagedFiles, error) {
	var isAfterPrefix bool
	options.OnDiscardRows = func() { isAfterPrefix = true }
	options.Reject = func(row input.RejectedRow) error {
		if !isAfterPrefix {
			return nil
		}
		return errkind.Invalid.Errorf("line %d: %s", row.Line, row.Cause)
	}
	staged, err := table.LoadFile(ctx, content, options)
	if isAfterPrefix {
		return staged, err
	}
	if err == nil {
		staged.Discard()
	}
	return nil, firstErr
}

// getText returns the zero summary for a file that is not text, or not converted.
func (f *InputFile) getText() input.TextSummary {
	if f.staged == nil || f.staged.TextSummary == nil {
		return input.TextSummary{}
	}
	return *f.staged.TextSummary
}

// isContinuation reports whether the file starts with the text of an earlier load, so that only the rest was converted.
func (f *InputFile) isContinuation() bool { return f.getText().Match == input.StrictPrefix }

func (f *InputFile) hasRows() bool { return len(f.staged.Files) > 0 }

func (f *InputFile) getPath() string { return mountpath.Join(f.Target.Path(), f.Name) }

// addPathToError names the file, unless it has the name of the commit, which the log adds.
func (f *InputFile) addPathToError(commitName string, err error) error {
	if f.Name == commitName && f.Source == "" {
		return err
	}
	return fmt.Errorf("%s: %w", cmp.Or(f.Source, mountpath.Join(f.Target.PartitionPath(), f.Name)), err)
}

// isStreamed reports whether the file was converted as it arrived, so that its content cannot be read again.
func (f *InputFile) isStreamed() bool { return f.WithContent == nil }
