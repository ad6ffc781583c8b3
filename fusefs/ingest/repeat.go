package ingest

import (
	"cmp"
	"context"
	"iter"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"

	"icefs/fusefs/loadhistory"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
)

// RepeatPolicy says what Commit does with a file whose name was loaded before. With the last three,
// only the new rows of a file that continues the loaded text are inserted.
type RepeatPolicy int

const (
	// InsertAlways is for overwrites, and for the files of a job, which reuses its names.
	InsertAlways RepeatPolicy = iota
	// AppendRows is for O_APPEND.
	AppendRows
	// InsertIfAbsent is for O_EXCL.
	InsertIfAbsent
	// InsertUnlessRerun is for cp. It skips equal content only if the earlier writer failed.
	InsertUnlessRerun
	// SkipLoaded is for `icefs load`. It skips equal content.
	SkipLoaded
	// Synchronize is for rsync. It skips equal content, and refuses other content.
	Synchronize
)

// RepeatRule is how one file uses the load history.
type RepeatRule struct {
	Policy RepeatPolicy
	// NeedsHistory refuses the file if the history is incomplete or cannot be written.
	NeedsHistory bool
	// finalName, if set, is the name that the file is about to replace.
	finalName string
	// appendOffset is the size that an appending writer was shown, and so where its bytes begin.
	appendOffset int64
}

// earlierLoad is what the history has under a file's name. It is zero if that is nothing, or is not used.
type earlierLoad struct {
	paths    []loadhistory.Path
	newestID loadhistory.RecordID
	// base is the load that the file may continue, and previous describes its text.
	base     *loadhistory.Record
	previous input.PreviousLoad
	// hasRows is set if base or an older load inserted rows.
	hasRows bool
}

func getRecordID(record *loadhistory.Record) loadhistory.RecordID {
	if record == nil {
		return loadhistory.RecordID{}
	}
	return record.ID
}

func (l earlierLoad) getText() loadhistory.Text {
	if l.base == nil || l.base.Text == nil {
		return loadhistory.Text{}
	}
	return *l.base.Text
}

var errUnterminatedLoad = errkind.NotPermitted.Errorf("the text loaded earlier under this name may end inside a record, " +
	"which appended bytes cannot complete: roll back that load (see .meta/loads.csv), then write the whole file")

// readEarlierLoad takes the newest record as the base or, given a firstRowsHash, the newest that has it.
// It must not be called during a commit, since it waits for others.
func (f *InputFile) readEarlierLoad(ctx context.Context, resolved ResolvedDir, firstRowsHash string) (earlier earlierLoad, err error) {
	history, rule := f.Target.getLoadHistory(resolved), f.Repeat
	if history == nil || rule.Policy == InsertAlways {
		return earlier, nil
	}
	if err := f.Target.waitForCommitsOf(ctx, resolved, f.Name); err != nil {
		return earlier, err
	}
	f.Target.Ingester.writers.waitForExited()
	var incompleteErr error
	if rule.NeedsHistory || rule.Policy == AppendRows {
		if incompleteErr = history.CheckComplete(ctx); incompleteErr != nil && rule.NeedsHistory {
			return earlier, incompleteErr
		}
	}
	earlier.paths = resolved.listRecordPaths(cmp.Or(rule.finalName, f.Name))
	var parts []input.Digest
	err = history.ReadRecords(ctx, earlier.paths, func(records iter.Seq[loadhistory.Record]) {
		needsPart := rule.Policy != AppendRows
		for record := range records {
			earlier.newestID = cmp.Or(earlier.newestID, record.ID)
			if earlier.base == nil && firstRowsHash != "" && record.FirstRowsHash != firstRowsHash {
				continue
			}
			earlier.base, earlier.hasRows = cmp.Or(earlier.base, &record), earlier.hasRows || record.RowCount != 0
			if needsPart && record.Text != nil && record.Text.Size > 0 {
				parts = append(parts, record.Text.Digest)
			}
			if needsPart = needsPart && record.IsAppend; !needsPart && earlier.hasRows {
				break
			}
		}
	})
	slices.Reverse(parts)
	text := earlier.getText()
	earlier.previous = input.PreviousLoad{
		Parts: parts, Layout: text.Layout, IsUnterminated: text.IsUnterminated,
		// A missing record may have had a header.
		IsAppend: rule.Policy == AppendRows && (earlier.base != nil || rule.appendOffset > 0 || incompleteErr != nil),
	}
	switch {
	case err != nil || earlier.base == nil:
	case rule.Policy == InsertIfAbsent && !earlier.base.IsUnlinked:
		err = errkind.Exists.Errorf("another writer has loaded this name since it was created with O_EXCL, so nothing was inserted")
	case rule.Policy == AppendRows && earlier.base.IsUnlinked:
		f.Repeat.Policy = InsertUnlessRerun // The name did not exist, so this is a whole file.
		return f.readEarlierLoad(ctx, resolved, firstRowsHash)
	case rule.Policy == AppendRows && text.IsUnterminated && (f.Tool.IsTransfer || earlier.base.HasWriterFailed):
		err = errUnterminatedLoad
	}
	return earlier, err
}

// mayBeRerun reports whether the file follows a load whose writer failed, and would otherwise be inserted whole.
func (f *InputFile) mayBeRerun() bool {
	policy := f.Repeat.Policy
	return f.earlier.base != nil && f.earlier.base.HasWriterFailed && (policy == InsertUnlessRerun || policy == InsertIfAbsent)
}

// findDuplicate returns a record with the file's bytes, or with its text if comparesText is set, that the policy skips.
func (f *InputFile) findDuplicate(ctx context.Context, resolved ResolvedDir, comparesText bool) (duplicate *loadhistory.Record, err error) {
	base, text := f.earlier.base, f.getText()
	isEqual := func(record loadhistory.Record) bool {
		switch {
		case !comparesText:
			return !record.IsAppend && record.Size == f.Attr.Size && record.Hash == f.hash
		case record.ID == getRecordID(f.convertedAfter.base):
			return text.Match == input.EqualText
		}
		return !record.IsAppend && record.Text != nil && record.Text.Digest == text.Digest
	}
	switch policy := f.Repeat.Policy; {
	case f.mayBeRerun():
		// A header alone must not hide the failed load from the next rerun.
		if isEqual(*base) || comparesText && !f.hasRows() && text.Layout.HasSameHeader(f.earlier.getText().Layout) {
			return base, nil
		}
	case f.earlier.paths != nil && (policy == SkipLoaded || policy == Synchronize):
		err = f.Target.getLoadHistory(resolved).ReadRecords(ctx, f.earlier.paths, func(records iter.Seq[loadhistory.Record]) {
			for record := range records {
				if isEqual(record) {
					duplicate = &record
					break
				}
			}
		})
	}
	return duplicate, err
}

// checkNoDoubledRows refuses a converted file that is no duplicate, but would double rows.
func (f *InputFile) checkNoDoubledRows() error {
	if !f.earlier.hasRows || f.isContinuation() {
		return nil
	}
	var loadedSize int64
	for _, part := range f.earlier.previous.Parts {
		loadedSize += part.Size
	}
	switch {
	case f.Repeat.Policy == Synchronize && !f.earlier.base.IsUnlinked:
		return errkind.NotPermitted.Errorf("a file of this name with other content was already inserted, and its rows would be doubled: " +
			"use a new name, overwrite its rows, or rm the name first")
	case f.mayBeRerun() && f.staged.FirstRowsHash != "" && f.staged.FirstRowsHash == f.earlier.base.FirstRowsHash &&
		(f.staged.TextSummary == nil || f.staged.TextSummary.Size < loadedSize):
		// A hash cannot show that the new text is a prefix of the old, and Parquet has no prefixes.
		return errkind.NotPermitted.Errorf("a writer that then failed has loaded a file with the same first row under this name, "+
			"in snapshot %d, so rows would be doubled: roll back that load (see .meta/loads.csv), "+
			"or write a text that continues it", f.earlier.base.SnapshotID)
	}
	return nil
}

// isConditional reports whether the commit must fail if the name's newest record changes first.
func (f *InputFile) isConditional() bool {
	policy := f.Repeat.Policy
	return f.earlier.paths != nil && (f.isContinuation() || policy == InsertIfAbsent || policy == SkipLoaded || policy == Synchronize)
}

// getUserName names the mounting user, who alone can write.
var getUserName = sync.OnceValue(func() string {
	id := strconv.Itoa(os.Geteuid())
	if account, err := user.LookupId(id); err == nil {
		return account.Username
	}
	return id
})

func (f *InputFile) buildRecord(isOverwrite bool) loadhistory.Record {
	record := loadhistory.Record{
		Path: f.recordPath, Attributes: f.Attr.toRecordAttributes(), Size: f.Attr.Size, Hash: f.hash,
		RowCount: f.staged.CountRows(), FirstRowsHash: f.staged.FirstRowsHash, User: getUserName(), IsOverwrite: isOverwrite,
		IsAppend: f.Repeat.Policy == AppendRows && f.earlier.base != nil, IsUpsert: f.staged.SuppliedColumns != nil,
	}
	if record.IsAppend {
		record.Size += f.earlier.base.Size
	}
	if text := f.staged.TextSummary; text != nil {
		var baseText loadhistory.Text
		if record.IsAppend || f.isContinuation() {
			baseText, record.FirstRowsHash = f.earlier.getText(), cmp.Or(f.earlier.base.FirstRowsHash, record.FirstRowsHash)
		}
		record.Text = &loadhistory.Text{Digest: text.Digest, IsUnterminated: text.IsUnterminated, Layout: baseText.Layout.Extend(text.Layout)}
	}
	return record
}
