package tableformat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/tablestate"
)

// RefDefinition describes a tag or branch for SetRef.
type RefDefinition struct {
	Name string
	// Settings has the type and the retention. A replaced ref keeps those retention settings that are nil here.
	Settings table.SnapshotRef
	// Snapshot is an argument of State.FindSnapshot, or empty for the head of the handle's branch.
	Snapshot string
	// MayExist lets SetRef replace a ref of the same type, and MustExist keeps it from creating one.
	MayExist, MustExist bool
}

// errEmptyTable is returned by planRef for a new branch that has no snapshot to point at.
var errEmptyTable = errors.New("the table has no snapshot")

// SetRef creates or replaces a tag or branch. It fails with errkind.Exists if that exists and may not.
// As in Java, a new branch of a table without snapshots starts with an empty snapshot.
func (t *Table) SetRef(ctx context.Context, definition RefDefinition) error {
	err := t.alterRef(ctx, definition.Name, definition.planRef)
	if !errors.Is(err, errEmptyTable) {
		return err
	}
	pending := commit.NewPendingSnapshot(commit.SnapshotOptions{})
	pending.NewBranch, pending.IsEmptyAllowed = &definition.Settings, true
	pending.Plan = func(_ context.Context, state *State) (commit.Change, error) {
		if existing := tablestate.FindRef(state.Metadata, definition.Name); existing != nil {
			return commit.Change{}, newRefExistsError(state, definition.Name, existing.SnapshotRefType)
		}
		return commit.Change{Operation: table.OpAppend}, nil
	}
	_, err = t.GetBranch(definition.Name).CommitSnapshot(ctx, pending)
	return err
}

func (d RefDefinition) planRef(state *State, existing *table.SnapshotRef) (table.Update, error) {
	settings := d.Settings
	switch {
	case existing != nil && !d.MayExist:
		return nil, newRefExistsError(state, d.Name, existing.SnapshotRefType)
	case existing == nil && d.Name == table.MainBranch && (!d.MayExist || settings.SnapshotRefType != table.BranchRef):
		return nil, newRefExistsError(state, d.Name, table.BranchRef)
	case existing != nil || d.MustExist:
		if err := checkRefType(state, d.Name, existing, settings.SnapshotRefType); err != nil {
			return nil, err
		}
		settings.MaxRefAgeMs = cmp.Or(settings.MaxRefAgeMs, existing.MaxRefAgeMs)
		settings.MaxSnapshotAgeMs = cmp.Or(settings.MaxSnapshotAgeMs, existing.MaxSnapshotAgeMs)
		settings.MinSnapshotsToKeep = cmp.Or(settings.MinSnapshotsToKeep, existing.MinSnapshotsToKeep)
	}
	snapshot, err := state.GetHeadSnapshot(), error(nil)
	switch {
	case d.Snapshot != "":
		if snapshot, err = findSnapshot(state, d.Snapshot); err != nil {
			return nil, err
		}
	case snapshot != nil:
	case settings.SnapshotRefType == table.TagRef:
		return nil, errkind.Invalid.Errorf("table %s has no snapshot to tag yet", state.Name)
	case existing == nil && d.Name != table.MainBranch:
		return nil, errEmptyTable
	default:
		// The branch returns to the empty snapshot that it started with.
		history := tablestate.ListAncestors(state.Metadata, state.Metadata.SnapshotByName(d.Name))
		index := slices.IndexFunc(history, func(s *table.Snapshot) bool {
			fileCount, isKnown := tablestate.GetSummaryCount(s, "total-data-files")
			return s.ParentSnapshotID == nil && isKnown && fileCount == 0
		})
		if index < 0 {
			return nil, errkind.Invalid.Errorf("main has no snapshot to replace branch %q with: drop the branch and create it again", d.Name)
		}
		snapshot = history[index]
	}
	return commit.NewRefUpdate(d.Name, &settings, snapshot.SnapshotID), nil
}

// DropRef removes a tag or branch. Its snapshots stay until they expire.
func (t *Table) DropRef(ctx context.Context, name string, refType table.RefType) error {
	if name == table.MainBranch {
		return errkind.Invalid.Errorf("the branch main cannot be dropped")
	}
	return t.alterRef(ctx, name, func(state *State, ref *table.SnapshotRef) (table.Update, error) {
		return table.NewRemoveSnapshotRefUpdate(name), checkRefType(state, name, ref, refType)
	})
}

// FastForward moves the branch name to the snapshot of the ref source, provided that this loses no commit.
// As in Java, it creates a missing branch. It returns the new head, or 0 if the branch is already there.
func (t *Table) FastForward(ctx context.Context, name, source string) (snapshotID int64, err error) {
	err = t.alterRef(ctx, name, func(state *State, ref *table.SnapshotRef) (table.Update, error) {
		snapshotID = 0
		target := state.Metadata.SnapshotByName(source)
		if target == nil {
			return nil, checkRefType(state, source, nil, table.BranchRef)
		}
		if ref != nil {
			if err := checkRefType(state, name, ref, table.BranchRef); err != nil || ref.SnapshotID == target.SnapshotID {
				return nil, err
			}
			if err := checkIsAncestor(state.Metadata, name, source); err != nil {
				return nil, err
			}
		}
		snapshotID = target.SnapshotID
		return commit.NewRefUpdate(name, ref, snapshotID), nil
	})
	return snapshotID, err
}

// checkIsAncestor fails unless the retained snapshots prove that the branch name is in the history of the ref source.
func checkIsAncestor(m table.Metadata, name, source string) error {
	head := m.SnapshotByName(name)
	history := tablestate.ListAncestors(m, m.SnapshotByName(source))
	if head != nil && slices.Contains(history, head) {
		return nil
	}
	// The history is undecided only if it ends at an expired snapshot before it has reached one as old as head.
	oldest := history[len(history)-1]
	isUndecided := head != nil && oldest.ParentSnapshotID != nil &&
		cmp.Or(cmp.Compare(oldest.SequenceNumber, head.SequenceNumber), cmp.Compare(oldest.TimestampMs, head.TimestampMs)) > 0
	return &NotAncestorError{Branch: name, Source: source, HasExpired: isUndecided}
}

// Rollback makes a snapshot the head of the branch, given an argument of State.FindSnapshot.
// It need not be an ancestor, so that a rollback can itself be undone.
func (t *Table) Rollback(ctx context.Context, selector string) error {
	return t.moveHead(ctx, func(state *State) (*table.Snapshot, error) { return findSnapshot(state, selector) })
}

// RollbackToAncestorBefore is Java's rollbackToTime: it ignores snapshots that are not ancestors of the head.
func (t *Table) RollbackToAncestorBefore(ctx context.Context, instant time.Time) error {
	return t.moveHead(ctx, func(state *State) (*table.Snapshot, error) {
		if snapshot := state.FindAncestorBefore(instant); snapshot != nil {
			return snapshot, nil
		}
		return nil, fmt.Errorf("table %s has %w older than %s", t.name, ErrSnapshotNotFound, instant.UTC().Format(time.RFC3339Nano))
	})
}

// RollbackToParent undoes an overwrite, provided that its snapshot is still the head.
func (t *Table) RollbackToParent(ctx context.Context, snapshotID int64) error {
	return t.moveHead(ctx, func(state *State) (*table.Snapshot, error) {
		head := state.GetHeadSnapshot()
		if head == nil || head.SnapshotID != snapshotID {
			return nil, errkind.Conflict.Errorf("snapshot %d is an overwrite and is no longer the current snapshot", snapshotID)
		}
		if head.ParentSnapshotID == nil || state.Metadata.SnapshotByID(*head.ParentSnapshotID) == nil {
			return nil, errkind.Conflict.Errorf("the parent of snapshot %d has expired", snapshotID)
		}
		return state.Metadata.SnapshotByID(*head.ParentSnapshotID), nil
	})
}

// moveHead points the handle's branch at the snapshot that findTarget returns.
func (t *Table) moveHead(ctx context.Context, findTarget func(*State) (*table.Snapshot, error)) error {
	return t.alterRef(ctx, t.BranchName(), func(state *State, ref *table.SnapshotRef) (table.Update, error) {
		target, err := findTarget(state)
		if err != nil || ref != nil && ref.SnapshotID == target.SnapshotID {
			return nil, err
		}
		return commit.NewRefUpdate(t.BranchName(), ref, target.SnapshotID), nil
	})
}

// alterRef commits the update that plan returns, if any, provided that the named ref has not changed since.
// The ref that plan gets is nil if there is none.
func (t *Table) alterRef(ctx context.Context, name string, plan func(*State, *table.SnapshotRef) (table.Update, error)) error {
	return t.AlterMetadata(ctx, func(state *State) ([]table.Requirement, []table.Update, error) {
		m := state.Metadata
		update, err := plan(state, tablestate.FindRef(m, name))
		if err != nil || update == nil {
			return nil, nil, err
		}
		return commit.NewRefRequirements(m, name, m.SnapshotByName(name)), []table.Update{update}, nil
	})
}

func findSnapshot(state *State, selector string) (*table.Snapshot, error) {
	if snapshot, _ := state.FindSnapshot(selector); snapshot != nil {
		return snapshot, nil
	}
	return nil, fmt.Errorf("table %s has %w with the ID, ref or time %q", state.Name, ErrSnapshotNotFound, selector)
}

func checkRefType(state *State, name string, ref *table.SnapshotRef, expected table.RefType) error {
	switch {
	case ref == nil:
		return fmt.Errorf("table %s has %w %q", state.Name, ErrRefNotFound, name)
	case ref.SnapshotRefType != expected:
		return errkind.Invalid.Errorf("%q is a %s, not a %s", name, ref.SnapshotRefType, expected)
	}
	return nil
}

func newRefExistsError(state *State, name string, refType table.RefType) error {
	return errkind.Exists.Errorf("table %s has a %s named %q already", state.Name, refType, name)
}
