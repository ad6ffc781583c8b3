package loadhistory

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"icefs/tableformat"
	"icefs/tableformat/commit"
	"icefs/tableformat/rewrite"
)

// ClearDirectory ends the records at and below directory, until a rollback past the current snapshot.
func (h *History) ClearDirectory(ctx context.Context, directory Path) error {
	var hasRecords bool
	err := h.callWithIndex(ctx, func() error {
		hasRecords = h.index.hasLiveRecordIn(directory) || h.store.incompleteErr != nil
		return nil
	})
	if err != nil || !hasRecords {
		return err
	}
	return h.CommitChange(ctx, Change{clearedDirectory: &directory}, nil)
}

// TruncateTable removes all rows of the branch and ends all records, in one commit.
func (h *History) TruncateTable(ctx context.Context) (commit.Result, error) {
	options, release := h.AttachChange(commit.NewSnapshotID(), Change{clearedDirectory: new(Path)})
	defer release()
	result, err := rewrite.DeleteRows(ctx, h.table, nil, options)
	if err == nil && result.SnapshotID == 0 {
		err = h.ClearDirectory(ctx, "")
	}
	return result, err
}

// RevertLoad undoes the commit of a load and ends its records.
func (h *History) RevertLoad(ctx context.Context, load commit.Result) error {
	options, release := h.AttachChange(commit.NewSnapshotID(), Change{revertedID: load.SnapshotID})
	defer release()
	if err := rewrite.RevertCommit(ctx, h.table, load, options); err != nil {
		return err
	}
	if load.HasRemovals() && h == h.main { // A commit that removed rows is reverted by a rollback.
		h.RecordMainHead(ctx)
	}
	return nil
}

// commitEdits commits an edit of each record that ReadRecords would yield. An edit on main applies on every branch.
func (h *History) commitEdits(ctx context.Context, pathVariants []Path, buildEdit func(Record) recordEdit) error {
	if h != h.main {
		var edits []recordEdit
		err := h.callWithIndex(ctx, func() error {
			edits = h.buildEditsLocked(pathVariants, buildEdit)
			return nil
		})
		if err != nil || len(edits) == 0 {
			return err
		}
		return h.CommitChange(ctx, Change{edits: edits}, nil)
	}
	return h.commitWithoutSnapshot(ctx, nil, func(base *tableformat.State) (commit.AttachmentChange, error) {
		e := h.newDetachedEntryLocked()
		if e.Edits = h.buildEditsLocked(pathVariants, buildEdit); len(e.Edits) == 0 {
			return commit.AttachmentChange{}, nil
		}
		return h.prepareSegmentLocked(ctx, base, []*historyEntry{e}, false)
	})
}

func (h *History) buildEditsLocked(pathVariants []Path, buildEdit func(Record) recordEdit) (edits []recordEdit) {
	for record := range h.index.iterateLiveAt(pathVariants) {
		edit := buildEdit(record)
		edit.Record = record.ID
		edits = append(edits, edit)
	}
	return edits
}

// RenameRecords gives the records of a path another name in the same directory.
func (h *History) RenameRecords(ctx context.Context, pathVariants []Path, name string) error {
	return h.commitEdits(ctx, pathVariants, func(record Record) recordEdit {
		_, oldName := record.Path.Split()
		return recordEdit{Path: new(record.Path[:len(record.Path)-len(oldName)] + Path(name))}
	})
}

// RemoveRecords ends the records of a path.
func (h *History) RemoveRecords(ctx context.Context, pathVariants []Path) error {
	return h.commitEdits(ctx, pathVariants, func(Record) recordEdit { return recordEdit{Path: new(Path)} })
}

// MarkUnlinked sets Record.IsUnlinked on the records of a path.
func (h *History) MarkUnlinked(ctx context.Context, pathVariants []Path) error {
	return h.commitEdits(ctx, pathVariants, func(Record) recordEdit { return recordEdit{IsUnlinked: new(true)} })
}

// addUnsavedEdits edits records on every branch.
func (h *History) addUnsavedEdits(ctx context.Context, ids []RecordID, change recordEdit) error {
	return h.callWithIndex(ctx, func() error {
		e := h.newDetachedEntryLocked()
		for _, change.Record = range ids {
			if record := h.index.records[change.Record]; record != nil && record.Path != "" {
				e.Edits = append(e.Edits, change)
			}
		}
		if len(e.Edits) > 0 {
			h.addUnsavedLocked(e)
		}
		return nil
	})
}

// SetAttributes is saved by this mount's next commit or by Flush, which avoids a commit for each chmod.
// If the change is lost, rsync sends the file again, and it is skipped as already loaded.
func (h *History) SetAttributes(ctx context.Context, id RecordID, attributes Attributes) error {
	return h.addUnsavedEdits(ctx, []RecordID{id}, recordEdit{Attributes: &attributes})
}

// MarkWriterFailed sets Record.HasWriterFailed. The change applies in this mount even if it cannot be saved.
func (h *History) MarkWriterFailed(ctx context.Context, ids []RecordID) error {
	if err := h.addUnsavedEdits(ctx, ids, recordEdit{HasWriterFailed: new(true)}); err != nil {
		return err
	}
	return h.Flush(ctx)
}

// MarkRerun clears HasWriterFailed and IsUnlinked on a record whose load has been repeated successfully.
func (h *History) MarkRerun(ctx context.Context, id RecordID) error {
	if err := h.addUnsavedEdits(ctx, []RecordID{id}, recordEdit{HasWriterFailed: new(false), IsUnlinked: new(false)}); err != nil {
		return err
	}
	return h.Flush(ctx)
}

// Flush commits the unsaved entries, if there are any.
func (h *History) Flush(ctx context.Context) error {
	if err := h.mu.Lock(ctx); err != nil {
		return err
	}
	hasUnsaved := len(h.unsavedEntries) > 0
	h.mu.Unlock()
	if !hasUnsaved || h.store.options.IsReadOnly {
		return nil
	}
	return h.commitWithoutSnapshot(ctx, nil, func(base *tableformat.State) (commit.AttachmentChange, error) {
		return h.prepareSegmentLocked(ctx, base, nil, false)
	})
}

// Checkpoint saves the ancestry and the version 1 records that the history reads from snapshots, so that those can expire.
func (h *History) Checkpoint(ctx context.Context) error {
	err := h.commitWithoutSnapshot(ctx, nil, func(base *tableformat.State) (_ commit.AttachmentChange, err error) {
		if err := h.checkMigrationStoredLocked(ctx, base); err != nil {
			return commit.AttachmentChange{}, err
		}
		var anchors []*historyEntry
		if h.store.incompleteErr == nil { // Otherwise an anchor could skip a missing entry.
			if anchors, err = h.buildAnchorsLocked(ctx, base); err != nil {
				return commit.AttachmentChange{}, err
			}
		}
		hasUnsavedRecords := slices.ContainsFunc(h.unsavedEntries, func(e *historyEntry) bool { return len(e.Records) > 0 })
		return h.prepareSegmentLocked(ctx, base, anchors, hasUnsavedRecords)
	})
	if err != nil {
		return fmt.Errorf("cannot save the load history: %w", err)
	}
	return nil
}

// CommitFence commits without a snapshot, so that no earlier compare-and-swap can still succeed.
func (h *History) CommitFence(ctx context.Context) error {
	return h.main.CommitChange(ctx, Change{}, nil)
}

// Reset replaces the history, complete or not, with an empty one.
func (h *History) Reset(ctx context.Context) error {
	return h.commitWithoutSnapshot(ctx, nil, func(base *tableformat.State) (commit.AttachmentChange, error) {
		attachment, err := h.store.prepareSegment(ctx, base, nil, append(h.buildMigrationMarkersLocked(base), h.newDetachedEntryLocked()), false)
		if err == nil {
			h.unsavedEntries, h.index, h.state = nil, nil, nil
			attachment.Removed = slices.Collect(maps.Keys(listSegmentLocations(base)))
		}
		return attachment, err
	})
}

// RecordMainHead follows a rollback or fast-forward of main. It only logs a failure, because earlier metadata files also show that.
func (h *History) RecordMainHead(ctx context.Context) {
	if err := h.Checkpoint(ctx); err != nil {
		slog.Warn("the new head of main was not saved in the load history", "table", h.store.table.Name().String(), "error", err)
	}
}
