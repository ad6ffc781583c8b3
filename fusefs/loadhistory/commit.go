package loadhistory

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/commit"
)

// Change is what one commit adds to the history.
type Change struct {
	Records      []Record
	ScratchToken string
	// IsRequired fails the commit if the history cannot be written.
	IsRequired bool
	// IsConditional is set if the commit's precondition reads the existing records at the paths of Records.
	IsConditional bool

	clearedDirectory *Path
	revertedID       int64
	edits            []recordEdit
	// hasNoRows is set if the snapshot exists only to carry the change.
	hasNoRows bool
}

// AttachChange returns the options that commit change together with a snapshot. Call release after the commit.
func (h *History) AttachChange(snapshotID int64, change Change) (options commit.SnapshotOptions, release func()) {
	h.pendingChanges.Store(snapshotID, change)
	return commit.SnapshotOptions{SnapshotID: snapshotID, Attacher: h}, func() { h.pendingChanges.Delete(snapshotID) }
}

// errDuplicatePathInGroup makes the table commit the snapshots of a group one at a time.
var errDuplicatePathInGroup = errors.New("a conditional load has the path of an earlier load in the same group commit")

// WriteAttachment implements commit.Attacher.
func (h *History) WriteAttachment(ctx context.Context, base *tableformat.State,
	snapshotIDs []int64) (attachment commit.AttachmentChange, err error) {
	err = h.callWithIndex(ctx, func() error {
		head, err := h.newEntryLocked(ctx, base)
		if err != nil {
			return err
		}
		var entries []*historyEntry
		if head.IsDetached && head.ParentID != head.SnapshotID && !h.isEmptyLocked() {
			// The parent may be main's head, where an entry without a snapshot can follow. That must hold after a fast-forward.
			anchor := *head
			entries, head.ParentID = append(entries, &anchor), head.SnapshotID
		}
		isRequired, paths := false, map[Path]bool{}
		for i, id := range snapshotIDs {
			pending, _ := h.pendingChanges.Load(id)
			change, exists := pending.(Change)
			if !exists || len(change.Records) == 0 && change.ScratchToken == "" && h.isEmptyLocked() {
				continue
			}
			if change.IsConditional && slices.ContainsFunc(change.Records, func(r Record) bool { return paths[r.Path] }) {
				return errDuplicatePathInGroup
			}
			e := h.newDetachedEntryLocked()
			e.ID, e.SnapshotID, e.ParentID, e.IsDetached, e.TimeMs = id, id, head.ParentID, head.IsDetached, head.TimeMs
			if base.Metadata.Version() >= 2 {
				e.Sequence = head.Sequence + int64(i) + 1
			}
			h.applyChangeLocked(e, change)
			for index, record := range e.Records {
				if paths[record.Path] = true; !change.hasNoRows {
					e.Records[index].SnapshotID = id
				}
			}
			entries, isRequired, head.ParentID = append(entries, e), isRequired || change.IsRequired, id
		}
		attachment, err = h.prepareSegmentLocked(ctx, base, entries, isRequired)
		return err
	})
	return attachment, err
}

func (h *History) isEmptyLocked() bool {
	return len(h.index.records) == 0 && h.store.incompleteErr == nil
}

func (h *History) applyChangeLocked(e *historyEntry, change Change) {
	e.Records, e.ScratchToken = slices.Clone(change.Records), change.ScratchToken
	e.ClearedDirectory, e.RevertedID, e.Edits = change.clearedDirectory, change.revertedID, change.edits
	h.layouts.internLayouts(e.Records)
}

func (h *History) prepareSegmentLocked(ctx context.Context, base *tableformat.State, entries []*historyEntry,
	isRequired bool) (commit.AttachmentChange, error) {
	if entries = slices.Concat(h.unsavedEntries, entries); len(entries) == 0 {
		return commit.AttachmentChange{}, nil
	}
	return h.store.prepareSegment(ctx, base, h.store.segments, entries, isRequired)
}

// preconditionFunc can reject each attempt at a commit. It is called without h.mu.
type preconditionFunc = func(context.Context, *tableformat.State) error

// commitWithoutSnapshot commits on main, whichever branch h has. It calls prepare for each attempt, with h.mu held. check may be nil.
func (h *History) commitWithoutSnapshot(ctx context.Context, check preconditionFunc,
	prepare func(base *tableformat.State) (commit.AttachmentChange, error)) error {
	return h.store.table.CommitAttachment(ctx, func(base *tableformat.State) (attachment commit.AttachmentChange, err error) {
		if check != nil {
			if err := check(ctx, base); err != nil {
				return attachment, err
			}
		}
		err = h.main.callWithIndex(ctx, func() (err error) {
			attachment, err = prepare(base)
			return err
		})
		return attachment, err
	})
}

// CommitChange commits a change that adds and removes no rows. check may be nil.
func (h *History) CommitChange(ctx context.Context, change Change, check preconditionFunc) error {
	if h != h.main {
		return h.commitEmptySnapshot(ctx, change, check)
	}
	return h.commitWithoutSnapshot(ctx, check, func(base *tableformat.State) (commit.AttachmentChange, error) {
		e, err := h.newEntryLocked(ctx, base)
		if err != nil {
			return commit.AttachmentChange{}, err
		}
		h.applyChangeLocked(e, change)
		return h.prepareSegmentLocked(ctx, base, []*historyEntry{e}, change.IsRequired)
	})
}

// commitEmptySnapshot gives change a snapshot that only this branch has, since its head may also be that of main.
func (h *History) commitEmptySnapshot(ctx context.Context, change Change, check preconditionFunc) error {
	change.hasNoRows = true
	options, release := h.AttachChange(commit.NewSnapshotID(), change)
	defer release()
	pending := commit.NewPendingSnapshot(options)
	pending.IsEmptyAllowed = true
	pending.Plan = func(ctx context.Context, state *tableformat.State) (_ commit.Change, err error) {
		if check != nil {
			err = check(ctx, state)
		}
		return commit.Change{Operation: table.OpAppend}, err
	}
	_, err := h.table.CommitSnapshot(ctx, pending)
	return err
}
