package loadhistory

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

// snapshotNode is a snapshot that has entries. Nodes form a tree, whose root represents the empty table.
type snapshotNode struct {
	snapshotID int64
	parent     *snapshotNode
	depth      int
}

// indexedEntry is an entry with the node of its snapshot.
type indexedEntry struct {
	*historyEntry
	node *snapshotNode
}

// compareIndexedEntries orders two entries of one branch.
func compareIndexedEntries(a, b indexedEntry) int {
	return cmp.Or(cmp.Compare(a.node.depth, b.node.depth), cmp.Compare(a.Serial, b.Serial))
}

// indexedRecord is a record with its edits applied, up to the first that does not apply on every branch.
type indexedRecord struct {
	Record
	source     indexedEntry
	laterEdits []indexedEdit
}

// indexedEdit applies on the branches that have node.
type indexedEdit struct {
	recordEdit
	node *snapshotNode
}

// entryIndex holds the entries of all branches, so a rollback or a switch of branches changes only the field branch.
type entryIndex struct {
	entries map[int64]*historyEntry
	nodes   map[int64]*snapshotNode
	// timeline has the entries that are not detached, oldest first.
	timeline []indexedEntry
	// branch is the path from the root to the node of the current snapshot.
	branch     []*snapshotNode
	lastSerial int64
	// hasDetachedNodes is set if some snapshot with entries is not in timeline.
	hasDetachedNodes bool

	records           map[RecordID]*indexedRecord
	byPath            map[Path][]*indexedRecord // by the path on any branch
	byDirectory       map[Path][]*indexedRecord // at any depth
	clearsByDirectory map[Path][]indexedEntry
	revertsByEntryID  map[int64][]indexedEntry
	scratchTokens     map[string]bool
}

func newEntryIndex() *entryIndex {
	root := &snapshotNode{}
	return &entryIndex{
		entries: map[int64]*historyEntry{}, nodes: map[int64]*snapshotNode{0: root}, branch: []*snapshotNode{root},
		records: map[RecordID]*indexedRecord{}, byPath: map[Path][]*indexedRecord{}, byDirectory: map[Path][]*indexedRecord{},
		clearsByDirectory: map[Path][]indexedEntry{}, revertsByEntryID: map[int64][]indexedEntry{}, scratchTokens: map[string]bool{},
	}
}

func (x *entryIndex) getRoot() *snapshotNode { return x.nodes[0] }

// getHeadAfter returns the head of main after the first count entries of the timeline.
func (x *entryIndex) getHeadAfter(count int) *snapshotNode {
	if count == 0 {
		return x.getRoot()
	}
	return x.timeline[count-1].node
}

// addEntry ignores an entry whose ID is already in the index.
func (x *entryIndex) addEntry(e *historyEntry) {
	if x.entries[e.ID] != nil {
		return
	}
	x.entries[e.ID], x.lastSerial = e, max(x.lastSerial, e.Serial)
	if x.nodes[e.SnapshotID] == nil {
		parent := cmp.Or(x.nodes[e.ParentID], x.getHeadAfter(len(x.timeline)))
		x.nodes[e.SnapshotID] = &snapshotNode{e.SnapshotID, parent, parent.depth + 1}
		x.hasDetachedNodes = x.hasDetachedNodes || e.IsDetached
	}
	indexed := indexedEntry{e, x.nodes[e.SnapshotID]}
	if !e.IsDetached {
		x.timeline = append(x.timeline, indexed)
	}
	if e.ScratchToken != "" {
		x.scratchTokens[e.ScratchToken] = true
	}
	if e.ClearedDirectory != nil {
		x.clearsByDirectory[*e.ClearedDirectory] = append(x.clearsByDirectory[*e.ClearedDirectory], indexed)
	}
	if e.RevertedID != 0 {
		x.revertsByEntryID[e.RevertedID] = append(x.revertsByEntryID[e.RevertedID], indexed)
	}
	for i, stored := range e.Records {
		record := &indexedRecord{Record: stored, source: indexed}
		record.ID, record.LoadedAt = RecordID{e.ID, i}, time.UnixMilli(e.TimeMs)
		x.records[record.ID] = record
		x.insertByPath(record, record.Path)
		for _, directory := range record.Path.listAncestors() {
			x.byDirectory[directory] = append(x.byDirectory[directory], record)
		}
	}
	for _, change := range e.Edits {
		if record := x.records[change.Record]; record != nil {
			x.addEdit(record, indexedEdit{change, indexed.node})
		}
	}
}

func (x *entryIndex) insertByPath(record *indexedRecord, path Path) {
	records := x.byPath[path]
	i := len(records)
	for i > 0 && compareIndexedEntries(records[i-1].source, record.source) > 0 {
		i--
	}
	x.byPath[path] = slices.Insert(records, i, record)
}

// findByPaths returns the records of all branches, oldest first. The caller must not modify the result.
func (x *entryIndex) findByPaths(paths []Path) (records []*indexedRecord) {
	if len(paths) == 1 {
		return x.byPath[paths[0]]
	}
	for _, path := range paths {
		records = append(records, x.byPath[path]...)
	}
	slices.SortStableFunc(records, func(a, b *indexedRecord) int { return compareIndexedEntries(a.source, b.source) })
	return records
}

func (x *entryIndex) addEdit(record *indexedRecord, edit indexedEdit) {
	if edit.node != x.getRoot() || len(record.laterEdits) > 0 {
		record.laterEdits = append(record.laterEdits, edit)
	} else {
		if edit.Path != nil {
			x.byPath[record.Path] = slices.DeleteFunc(x.byPath[record.Path], func(other *indexedRecord) bool { return other == record })
		}
		edit.applyTo(&record.Record)
	}
	if edit.Path != nil && *edit.Path != "" && !slices.Contains(x.byPath[*edit.Path], record) {
		x.insertByPath(record, *edit.Path)
	}
}

func (x *entryIndex) isOnBranch(n *snapshotNode) bool {
	return n.depth < len(x.branch) && x.branch[n.depth] == n
}

// setHead takes time proportional to the distance from head to the previous branch.
func (x *entryIndex) setHead(head *snapshotNode) {
	var added []*snapshotNode
	for ; !x.isOnBranch(head); head = head.parent {
		added = append(added, head)
	}
	slices.Reverse(added)
	x.branch = append(x.branch[:head.depth+1], added...)
}

// isEndedBy reports whether one of events follows record on the current branch.
func (x *entryIndex) isEndedBy(record *indexedRecord, events []indexedEntry) bool {
	for _, event := range slices.Backward(events) {
		if x.isOnBranch(event.node) && compareIndexedEntries(event, record.source) > 0 {
			return true
		}
	}
	return false
}

func (x *entryIndex) isLive(record *indexedRecord) bool {
	return x.isOnBranch(record.source.node) && !x.isEndedBy(record, x.revertsByEntryID[record.ID.Entry]) &&
		!slices.ContainsFunc(record.Path.listAncestors(), func(directory Path) bool { return x.isEndedBy(record, x.clearsByDirectory[directory]) })
}

// iterateLive yields the records that are live on the current branch, with its edits, in reverse order.
func (x *entryIndex) iterateLive(records []*indexedRecord) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for _, indexed := range slices.Backward(records) {
			record := indexed.Record
			for _, edit := range indexed.laterEdits {
				if record.Path != "" && x.isOnBranch(edit.node) {
					edit.applyTo(&record)
				}
			}
			if record.Path != "" && (!record.IsUnlinked || record.HasWriterFailed) && x.isLive(indexed) && !yield(record) {
				return
			}
		}
	}
}

// iterateLiveAt is iterateLive for the records that have one of paths on the current branch.
func (x *entryIndex) iterateLiveAt(paths []Path) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for record := range x.iterateLive(x.findByPaths(paths)) {
			if slices.Contains(paths, record.Path) && !yield(record) {
				return
			}
		}
	}
}

func (x *entryIndex) hasLiveRecordIn(directory Path) bool {
	for range x.iterateLive(x.byDirectory[directory]) {
		return true
	}
	return false
}
