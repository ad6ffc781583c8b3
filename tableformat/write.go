package tableformat

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/input"
	"icefs/tableformat/storage"
)

const (
	// maxStagedAge is well below the time for which orphan removal skips new files.
	maxStagedAge = 12 * time.Hour
	// minAgeForExistenceCheck is the age below which staged files are assumed to exist.
	minAgeForExistenceCheck = time.Second
)

// Write is one commit of staged rows.
type Write struct {
	commit.SnapshotOptions
	Inputs []*StagedFiles
	// Overwrite is nil for an append.
	Overwrite Overwriter
	// SchemaChange, if set, is part of the same catalog commit.
	SchemaChange *SchemaChange
	// Precondition, if set, is called with each state that an append is planned on. An error fails the commit.
	Precondition func(context.Context, *State) error
	// Summary has additional entries for the snapshot summary.
	Summary map[string]string
}

// Overwriter plans a Write that also removes rows. See rewrite.Overwrite.
type Overwriter interface {
	// NewPlanner returns the Plan of pending. added has the data files of w.
	NewPlanner(t *Table, pending *commit.PendingSnapshot, w Write, added []*datafile.File) (commit.Planner, error)
	// IsUpsert is the LoadOptions.IsUpsert that its inputs need.
	IsUpsert() bool
}

// Commit durably makes one snapshot of w, or none. After an error its staged files can be
// committed again, unless they are an upsert's, the commit state is unknown or a sync has failed.
func (t *Table) Commit(ctx context.Context, w Write) (commit.Result, error) {
	return t.submitWrite(ctx, w, t.CommitSnapshot)
}

// PlanWrite returns the result that Commit would have, without a snapshot ID, and discards the staged files of w.
func (t *Table) PlanWrite(ctx context.Context, w Write) (commit.Result, error) {
	result, err := t.submitWrite(ctx, w, t.PlanSnapshot)
	for _, staged := range w.Inputs {
		commit.RemoveUnusedFiles(ctx, staged.storage, commit.ListPaths(staged.Files))
	}
	return result, err
}

func (t *Table) submitWrite(
	ctx context.Context, w Write, submit func(context.Context, *commit.PendingSnapshot) (commit.Result, error),
) (_ commit.Result, err error) {
	var added []*datafile.File
	for _, staged := range w.Inputs {
		if staged.SchemaChange != nil && staged.SchemaChange != w.SchemaChange {
			return commit.Result{}, errors.New("internal error: the staged data files have the field IDs of another schema change")
		}
		if (staged.SuppliedColumns != nil) != (w.Overwrite != nil && w.Overwrite.IsUpsert()) {
			return commit.Result{}, errors.New("internal error: LoadOptions.IsUpsert differs from the kind of the commit")
		}
		if err := staged.beginCommit(); err != nil {
			return commit.Result{}, err
		}
		defer func() { staged.endCommit(err) }()
		if err := staged.checkFilesExist(ctx); err != nil {
			return commit.Result{}, err
		}
		added = append(added, staged.Files...)
	}
	pending := commit.NewPendingSnapshot(w.SnapshotOptions)
	if w.SchemaChange != nil {
		pending.UpdateSchema = func(state *State) (commit.SchemaUpdate, error) { return t.applySchemaChange(state, w.SchemaChange) }
	}
	if w.Overwrite == nil {
		pending.IsAppend = w.SchemaChange == nil
		pending.Plan = func(ctx context.Context, state *State) (commit.Change, error) {
			if w.Precondition != nil {
				if err := w.Precondition(ctx, state); err != nil {
					return commit.Change{}, err
				}
			}
			return commit.Change{Operation: table.OpAppend, Added: added, Summary: w.Summary}, w.CheckAddable(state)
		}
	} else if pending.Plan, err = w.Overwrite.NewPlanner(t, pending, w, added); err != nil {
		return commit.Result{}, err
	}
	return submit(ctx, pending)
}

// CheckAddable applies commit.CheckAddable to the staged files of w.
func (w Write) CheckAddable(state *State) error {
	for _, staged := range w.Inputs {
		if err := commit.CheckAddable(staged.metadata, state.Metadata); err != nil {
			return err
		}
	}
	return nil
}

// StagedFiles is the uncommitted data files of one input. The caller must Commit or Discard it.
type StagedFiles struct {
	Files []*datafile.File
	// IsBlank is set if the input had neither rows nor a header.
	IsBlank bool
	// TextSummary is nil unless the input was text.
	TextSummary *input.TextSummary
	// FirstRowsHash is empty without rows. See input.FingerprintSink.
	FirstRowsHash string
	// SuppliedColumns, by field ID, is nil unless LoadOptions.IsUpsert was set. In Files, other columns have no meaningful values.
	SuppliedColumns map[int]SuppliedColumn
	// SchemaChange is that of the LoadOptions.
	SchemaChange *SchemaChange

	// baseMetadata is the table's at the start of the conversion, and metadata has SchemaChange applied to that.
	baseMetadata, metadata table.Metadata
	storage                storage.Storage
	startedAt              time.Time

	mu          sync.Mutex
	phase       stagedPhase
	isDiscarded bool
}

type stagedPhase int

const (
	phaseReady stagedPhase = iota
	phaseCommitting
	phaseConsumed // committed, possibly committed, or deleted
)

// IsValidFor reports whether s has not been committed or discarded, and equals the result of converting its input under state.
func (s *StagedFiles) IsValidFor(state *State) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	base, m := s.baseMetadata, state.Metadata
	return s.phase == phaseReady && time.Since(s.startedAt) < maxStagedAge &&
		base.TableUUID() == m.TableUUID() &&
		base.CurrentSchema().ID == m.CurrentSchema().ID &&
		base.DefaultPartitionSpec() == m.DefaultPartitionSpec() &&
		input.HaveSameSettings(base.Properties(), m.Properties())
}

func (s *StagedFiles) CountRows() int64 { return commit.CountFiles(s.Files).Records }

// Discard deletes the files, unless they are or may be committed. During a commit it takes effect if that fails.
func (s *StagedFiles) Discard() {
	s.mu.Lock()
	s.isDiscarded = true
	wasReady := s.phase == phaseReady
	if wasReady {
		s.phase = phaseConsumed
	}
	s.mu.Unlock()
	if wasReady {
		commit.RemoveUnusedFiles(context.Background(), s.storage, commit.ListPaths(s.Files))
	}
}

func (s *StagedFiles) beginCommit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase != phaseReady {
		return errkind.NotPermitted.Errorf("the staged data files have already been committed or discarded")
	}
	s.phase = phaseCommitting
	return nil
}

func (s *StagedFiles) endCommit(commitErr error) {
	s.mu.Lock()
	s.phase = phaseReady
	if commitErr == nil || errors.Is(commitErr, errkind.CommitStateUnknown) {
		s.phase = phaseConsumed
	}
	mustDiscard := s.isDiscarded || s.SuppliedColumns != nil || errors.Is(commitErr, commit.ErrSyncFailed)
	s.mu.Unlock()
	if mustDiscard {
		s.Discard()
	}
}

// checkFilesExist detects files that an orphan removal has deleted since they were written.
func (s *StagedFiles) checkFilesExist(ctx context.Context) error {
	if time.Since(s.startedAt) < minAgeForExistenceCheck {
		return nil
	}
	return parallel.ForEachWithLimit(ctx, storage.MaxConcurrentRequests, len(s.Files), func(ctx context.Context, i int) error {
		info, err := s.storage.Stat(ctx, s.Files[i].Path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size != s.Files[i].Size {
			return fmt.Errorf("%s was deleted or changed before its commit: copy the input again", s.Files[i].Path)
		}
		return err
	})
}
