// Package loadhistory records the files that were loaded into a table, so that a repeated rsync,
// cp -n or icefs load inserts no row twice.
//
// The history is a set of immutable entries, stored in segments that are attachments of the table
// (see commit.AttachmentChange). So an entry commits atomically with its snapshot, every
// mount reads it, and no engine's snapshot expiry removes it.
//
// Each entry names its snapshot and the nearest ancestor that has an entry. A record is live on a branch
// while its snapshot is an ancestor of the branch's head, and no later entry on that path clears or reverts it,
// whatever happens to its rows. A rollback or fast-forward by any engine therefore needs no change to the history.
//
// Lock order: a table's commit lock, then sharedHistory.mu. Lookups need mu, so it is not held during
// a commit, the write of a segment, a removal or an fsync.
package loadhistory

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"icefs/tableformat"
	"icefs/tableformat/base/ctxmutex"
	"icefs/tableformat/commit"
)

// Options describe the mount.
type Options struct {
	StateDirectory string
	IsReadOnly     bool
}

// History is the load history of one branch of the table with a given name, also across a drop and create.
// It is safe for concurrent use.
type History struct {
	*sharedHistory
	table *tableformat.Table
}

// sharedHistory is common to all branches.
type sharedHistory struct {
	main *History
	// pendingChanges maps the ID of each snapshot that is being committed to its Change.
	pendingChanges sync.Map

	// mu guards the fields below. It is held while segments are read, so a wait for it must be cancellable.
	mu    ctxmutex.Mutex
	store segmentStore
	// state is the table state for which index was last updated, from indexedSegments.
	state           *tableformat.State
	indexedSegments []*segment
	index           *entryIndex
	// headState is the branch of state that index has as its head, or nil.
	headState *tableformat.State
	// nodeCache has the results of findNodeLocked for snapshots without entries.
	nodeCache map[int64]*snapshotNode
	// unsavedEntries are in index, and are added to the next segment that this mount writes.
	unsavedEntries []*historyEntry
	layouts        layoutInterner
	migration      migrationState
}

// New returns the history of main. It reads nothing until the History is used.
func New(table *tableformat.Table, options Options) *History {
	h := &History{&sharedHistory{}, table.GetBranch("")}
	h.main, h.store = h, segmentStore{table: h.table, options: options, mu: &h.mu}
	return h
}

// GetBranch returns the history of another branch. An empty name is main.
func (h *History) GetBranch(name string) *History {
	if branch := h.table.GetBranch(name); branch != h.main.table {
		return &History{h.sharedHistory, branch}
	}
	return h.main
}

// callWithIndex locks h.mu, updates h.index to the newest known state of the branch, and calls use.
func (h *History) callWithIndex(ctx context.Context, use func() error) error {
	if err := h.mu.Lock(ctx); err != nil {
		return err
	}
	defer h.mu.Unlock()
	if err := h.refreshLocked(ctx, h.store.isVerificationDue()); err != nil {
		return err
	}
	return use()
}

// refreshLocked updates the index if isForced is set or the table has changed. It may release h.mu meanwhile.
func (h *History) refreshLocked(ctx context.Context, isForced bool) error {
	if isForced || h.state != h.store.table.State() {
		if err := h.updateLocked(ctx); err != nil {
			return err
		}
	}
	// The caller must see the result of the deferred actions, such as a restored segment.
	if len(h.store.deferredActions) > 0 {
		if h.store.callUnlocked(ctx, func() {}); h.state != h.store.table.State() {
			if err := h.updateLocked(ctx); err != nil {
				return err
			}
		}
	}
	if branch := h.state.GetBranch(h.table.BranchName()); h.headState != branch {
		head, err := h.findNodeLocked(ctx, branch, branch.GetHeadSnapshot())
		if err != nil {
			return err
		}
		h.index.setHead(head)
		h.headState = branch
	}
	return nil
}

func (h *History) updateLocked(ctx context.Context) error {
	state, err := h.store.loadSegments(ctx)
	if err != nil {
		return err
	}
	h.state, h.headState = nil, nil
	if id := state.Metadata.TableUUID(); h.index == nil || id != h.migration.tableUUID && h.migration.tableUUID != uuid.Nil {
		h.index, h.indexedSegments, h.unsavedEntries = nil, nil, nil
	}
	h.indexSegmentsLocked()
	for name := range listSegmentLocations(state) { // New serial numbers must also exceed those of a missing segment.
		h.index.lastSerial = max(h.index.lastSerial, parseLastSerial(name))
	}
	if err := h.migrateLocked(ctx, state); err != nil {
		return err
	}
	h.state = state
	return nil
}

func listEntriesNotIn(segments, others []*segment) (entries []*historyEntry) {
	for _, s := range segments {
		if !slices.ContainsFunc(others, func(other *segment) bool { return other.name == s.name }) {
			entries = append(entries, s.entries...)
		}
	}
	return entries
}

// indexSegmentsLocked adds the new entries to the index. It rebuilds the index if entries were
// removed, as by Reset, or if entries older than the indexed ones were added, as by restoreSegment.
func (h *History) indexSegmentsLocked() {
	added, removed := listEntriesNotIn(h.store.segments, h.indexedSegments), listEntriesNotIn(h.indexedSegments, h.store.segments)
	isAdded := make(map[int64]bool, len(added))
	for _, e := range added {
		isAdded[e.ID] = true
	}
	h.unsavedEntries = slices.DeleteFunc(h.unsavedEntries, func(e *historyEntry) bool { return isAdded[e.ID] })
	var lastSerial int64
	for _, s := range h.indexedSegments {
		lastSerial = max(lastSerial, parseLastSerial(s.name))
	}
	isOutOfOrder := func(e *historyEntry) bool {
		return (!e.IsDetached || e.SnapshotID != 0) && e.Serial < lastSerial && h.index.entries[e.ID] == nil
	}
	isDropped := func(e *historyEntry) bool { return !isAdded[e.ID] }
	if h.index == nil || slices.ContainsFunc(added, isOutOfOrder) || slices.ContainsFunc(removed, isDropped) {
		h.index, h.nodeCache, h.migration.isScanned = newEntryIndex(), map[int64]*snapshotNode{}, false
		added = slices.Concat(listEntriesNotIn(h.store.segments, nil), h.unsavedEntries)
	}
	for _, e := range slices.SortedFunc(slices.Values(added), compareEntries) {
		if h.nodeCache[e.SnapshotID] != nil { // The snapshot gets a node, which is nearer to its descendants.
			clear(h.nodeCache)
		}
		h.index.addEntry(e)
	}
	h.indexedSegments = h.store.segments
}

// newDetachedEntryLocked returns an entry that applies on every branch.
func (h *History) newDetachedEntryLocked() *historyEntry {
	h.index.lastSerial++
	return &historyEntry{ID: commit.NewSnapshotID(), Serial: h.index.lastSerial, TimeMs: time.Now().UnixMilli(), IsDetached: true}
}

// newEntryLocked returns an entry that applies from the head of the branch of state.
func (h *History) newEntryLocked(ctx context.Context, state *tableformat.State) (*historyEntry, error) {
	m, head := state.Metadata, state.GetHeadSnapshot()
	e := h.newDetachedEntryLocked()
	e.IsDetached, e.Sequence, e.TimeMs = state.BranchName() != table.MainBranch, m.LastSequenceNumber(), max(e.TimeMs, m.LastUpdatedMillis())
	parent, err := h.findNodeLocked(ctx, state, head)
	if err != nil || head == nil {
		return e, err
	}
	e.SnapshotID, e.ParentID = toNodeID(head.SnapshotID), parent.snapshotID
	if h.store.incompleteErr != nil && e.ParentID != e.SnapshotID {
		e.ParentID = unknownParent
	}
	return e, nil
}

func (h *History) addUnsavedLocked(e *historyEntry) {
	h.unsavedEntries = append(h.unsavedEntries, e)
	h.index.addEntry(e)
}

// ReadRecords calls use with the live records, newest first, at any of pathVariants, which are one path
// under its current and earlier partition key names. An incomplete history yields only the records that it has.
func (h *History) ReadRecords(ctx context.Context, pathVariants []Path, use func(iter.Seq[Record])) error {
	return h.callWithIndex(ctx, func() error {
		use(h.index.iterateLiveAt(pathVariants))
		return nil
	})
}

// FindNewest returns the first record that ReadRecords would yield, or nil.
func (h *History) FindNewest(ctx context.Context, pathVariants []Path) (newest *Record, err error) {
	err = h.ReadRecords(ctx, pathVariants, func(records iter.Seq[Record]) {
		for record := range records {
			newest = &record
			break
		}
	})
	return newest, err
}

// ListRecords returns all live records, oldest first. It fails if the history is incomplete.
func (h *History) ListRecords(ctx context.Context) (records []Record, err error) {
	err = h.callWithIndex(ctx, func() error {
		records = slices.Collect(h.index.iterateLive(h.index.byDirectory[""]))
		return h.store.incompleteErr
	})
	slices.Reverse(records)
	return slices.DeleteFunc(records, func(record Record) bool { return record.IsUnlinked }), err
}

// CheckComplete fails with errkind.NotPermitted if a segment cannot be read.
func (h *History) CheckComplete(ctx context.Context) error {
	return h.callWithIndex(ctx, func() error {
		if h.store.incompleteErr != nil { // Another mount may have restored it since.
			if err := h.refreshLocked(ctx, true); err != nil {
				return err
			}
		}
		return h.store.incompleteErr
	})
}

// HasScratchToken reports whether a commit, on any branch, had token as its Change.ScratchToken.
func (h *History) HasScratchToken(ctx context.Context, token string) (found bool, err error) {
	err = h.callWithIndex(ctx, func() error {
		found = h.index.scratchTokens[token]
		return nil
	})
	return found, err
}
