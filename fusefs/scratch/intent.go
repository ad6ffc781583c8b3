package scratch

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/fusefs/loadhistory"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
)

// intent is the write-ahead record of a scratch directory's commit.
//
// A crash between the commit and the removal of the directory would let a retry insert its rows
// again. So the intent is stored first, and its token is committed with the rows. The directory
// stays in doubt until the table has that token, or can no longer get it from the first attempt.
// Single files need none: a load record catches their retry, and an overwrite may be repeated.
type intent struct {
	// Version is 0 for format version 1, whose tokens are only in snapshot summaries.
	Version int          `json:"version,omitempty"`
	Table   catalog.Name `json:"table"`
	// MountPath names the directory's root, and Path is relative to that. They are bytes, since names need not be UTF-8.
	MountPath []byte `json:"place"`
	Path      []byte `json:"path"`

	token     string
	entry     *Entry
	writtenAt time.Time
	checkedAt time.Time
	// observedSnapshotID is where main was when the token was first found absent.
	observedSnapshotID *int64
	isReported         bool
}

const (
	intentsDir    = "intents"
	intentVersion = 2
	// intentCheckInterval keeps an intent that stays in doubt from slowing every lookup of scratch.
	intentCheckInterval = time.Second
)

var errAlreadyCommitted = errors.New("an earlier attempt has committed this scratch directory")

func (s *Store) getIntentPath(token string) string { return filepath.Join(s.dir, intentsDir, token) }

// writeIntent durably stores the intent to commit e, which is sealed.
func (s *Store) writeIntent(e *Entry, tableName catalog.Name) (*intent, error) {
	i := &intent{Version: intentVersion, Table: tableName, token: rand.Text(), entry: e, writtenAt: time.Now()}
	s.mu.Lock()
	i.MountPath = []byte(e.getRootLocked().name)
	i.Path = []byte(strings.TrimPrefix(e.getPathLocked()[len(i.MountPath):], "/"))
	s.mu.Unlock()
	content, err := json.Marshal(i)
	if err != nil {
		return nil, err
	}
	path := s.getIntentPath(i.token)
	if err := os.MkdirAll(filepath.Dir(path), ownerDirBits); err != nil {
		return nil, err
	}
	return i, errors.Join(s.writeSynced(path, content), s.syncParents(path))
}

// resolveIntent ends a commit, and leaves e in state. i may be nil, and an entry without an intent is never in doubt.
func (s *Store) resolveIntent(e *Entry, i *intent, state sealState) {
	if i == nil && state == inDoubt {
		state = unsealed
	} else if i != nil && state != inDoubt {
		_ = s.removeAll(s.getIntentPath(i.token)) // One that stays is resolved at the next start.
	}
	defer e.lockStore()()
	e.setStateLocked(state)
	if state == inDoubt {
		s.inDoubtIntents = append(s.inDoubtIntents, i)
	}
}

// loadIntents marks the directories whose commit a crash has left in doubt.
func (s *Store) loadIntents() error {
	files, err := os.ReadDir(filepath.Join(s.dir, intentsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		content, readErr := os.ReadFile(s.getIntentPath(file.Name()))
		info, statErr := file.Info()
		if err := errors.Join(readErr, statErr); err != nil {
			return err
		}
		i := &intent{token: file.Name(), writtenAt: info.ModTime()}
		// A truncated intent was never followed by a commit.
		if json.Unmarshal(content, i) == nil {
			i.entry = s.roots[string(i.MountPath)]
		}
		for name := range strings.SplitSeq(string(i.Path), "/") {
			if i.entry != nil {
				i.entry = i.entry.children[name]
			}
		}
		if i.entry == nil {
			_ = s.removeAll(s.getIntentPath(i.token)) // It is ignored at the next start too.
		} else {
			s.resolveIntent(i.entry, i, inDoubt)
		}
	}
	return nil
}

// RecoverIntents removes the directories in doubt that were committed, and unseals those that no longer can be.
func (s *Store) RecoverIntents(ctx context.Context) {
	var due []*intent
	s.mu.Lock()
	s.inDoubtIntents = slices.DeleteFunc(s.inDoubtIntents, func(i *intent) bool {
		isDue := time.Since(i.checkedAt) > intentCheckInterval
		if isDue {
			due = append(due, i)
		}
		return isDue
	})
	s.mu.Unlock()
	for _, i := range due {
		state, err := s.recoverIntent(ctx, i)
		if err != nil {
			if state = inDoubt; !i.isReported {
				i.isReported = true
				s.activity.ReportFailure(ctx, "recovering scratch", i.entry.Path(), errkind.CommitStateUnknown.Errorf(
					"the commit state of this scratch directory (token %s) is unknown, so it stays read-only: %v", i.token, err))
			}
		}
		s.resolveIntent(i.entry, i, state)
	}
}

// recoverIntent returns the entry's next state, or the reason why it stays in doubt.
func (s *Store) recoverIntent(ctx context.Context, i *intent) (sealState, error) {
	s.mu.Lock()
	isRemoved := i.entry.removedAttr != nil
	isOnDisk := !isRemoved || s.entryBeingRemoved != nil && s.entryBeingRemoved.getTopLevelLocked() == i.entry.getTopLevelLocked()
	s.mu.Unlock()
	if !isOnDisk {
		return sealed, nil
	} else if isRemoved {
		return inDoubt, nil // The removal is still running, and may fail.
	}
	err := s.checkUncommitted(ctx, i)
	if err == nil {
		err = s.fenceIntent(ctx, i)
	}
	if errors.Is(err, errAlreadyCommitted) {
		return sealed, i.entry.removeSubtree()
	}
	return unsealed, err
}

// openTable bypasses the cached answer. It returns a nil table if that has been dropped.
func (s *Store) openTable(ctx context.Context, name catalog.Name) (*tableformat.Table, *loadhistory.History, error) {
	opened, err := s.catalog.Warehouse.OpenTable(ctx, name)
	if errkind.GetKind(err) == errkind.NotFound {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	return opened, s.catalog.GetEntry(name).Retain().GetLoadHistory(opened), nil
}

// checkUncommitted returns errAlreadyCommitted if the table has the intent's token, and nil if it provably has not.
func (s *Store) checkUncommitted(ctx context.Context, i *intent) error {
	opened, history, err := s.openTable(ctx, i.Table)
	if opened == nil {
		return err
	}
	metadata := opened.State().Metadata
	isCommitted, err := history.HasScratchToken(ctx, i.token)
	isCommitted = isCommitted || slices.ContainsFunc(metadata.Snapshots(), func(snapshot table.Snapshot) bool {
		return snapshot.Summary != nil && snapshot.Summary.Properties[loadhistory.ScratchSummaryKey] == i.token
	})
	switch {
	case isCommitted:
		return errAlreadyCommitted
	case err != nil || hasAllSnapshotsSince(metadata, i.writtenAt):
		return err
	}
	i.checkedAt = time.Now()
	if i.Version < intentVersion {
		return errkind.NotPermitted.Errorf("the snapshots that would show its commit have expired: " +
			"look for its rows in the table, then remove it")
	}
	return history.CheckComplete(ctx)
}

// hasAllSnapshotsSince relies on expiry dropping the snapshot log up to the last expired snapshot. Only main has a log.
func hasAllSnapshotsSince(metadata table.Metadata, since time.Time) bool {
	for name, ref := range metadata.Refs() {
		if name != table.MainBranch && ref.SnapshotRefType == table.BranchRef {
			return false
		}
	}
	for first := range metadata.SnapshotLogs() {
		snapshot := metadata.SnapshotByID(first.SnapshotID)
		return first.TimestampMs < since.UnixMilli() || snapshot != nil && snapshot.ParentSnapshotID == nil && snapshot.SequenceNumber <= 1
	}
	return len(metadata.Snapshots()) == 0
}

// fenceIntent returns nil once no request of the first attempt can still be committed.
func (s *Store) fenceIntent(ctx context.Context, i *intent) error {
	opened, history, err := s.openTable(ctx, i.Table)
	if opened == nil {
		return err
	}
	if !s.catalog.Warehouse.Catalog().Capabilities().RebasesCommits {
		err = history.CommitFence(ctx)
	} else if err = i.checkMainMoved(opened.State()); err != nil {
		i.checkedAt = time.Now()
	}
	if err != nil {
		return err
	}
	return s.checkUncommitted(ctx, i)
}

// checkMainMoved is for a catalog that accepts a delayed commit for as long as main is unchanged.
func (i *intent) checkMainMoved(state *tableformat.State) error {
	var currentID int64
	if current := state.Metadata.CurrentSnapshot(); current != nil {
		currentID = current.SnapshotID
	}
	if i.observedSnapshotID == nil {
		i.observedSnapshotID = &currentID
	}
	if *i.observedSnapshotID == currentID {
		return errors.New("the catalog may still apply the first attempt: repeat the rename, which inserts no row twice")
	}
	return nil
}
