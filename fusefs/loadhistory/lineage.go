package loadhistory

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/datafile"
	"icefs/tableformat/metadata"
)

const (
	// maxMetadataReads bounds the search for expired ancestors. Each read goes back up to 100 versions.
	maxMetadataReads = 32
	maxCachedNodes   = 1 << 16
)

// toNodeID distinguishes a snapshot with ID 0, which another engine may write, from the root, which has that ID in entries.
func toNodeID(snapshotID int64) int64 { return cmp.Or(snapshotID, math.MinInt64) }

// estimateNode returns the head of main according to the last entry before snapshot was committed. That is
// the nearest ancestor of snapshot that has entries, unless a rollback or a commit to another branch came between.
func (x *entryIndex) estimateNode(snapshot *table.Snapshot) *snapshotNode {
	return x.getHeadAfter(sort.Search(len(x.timeline), func(i int) bool {
		if snapshot.SequenceNumber > 0 {
			return x.timeline[i].Sequence >= snapshot.SequenceNumber
		}
		return x.timeline[i].Sequence > 0 || x.timeline[i].TimeMs > snapshot.TimestampMs // format v1 has no sequence numbers
	}))
}

// findNodeLocked returns the node of snapshot, or of its nearest ancestor that has one. Expired ancestors
// are read from earlier metadata files. If those were deleted too, the result is an estimate.
func (h *History) findNodeLocked(ctx context.Context, state *tableformat.State, snapshot *table.Snapshot) (found *snapshotNode, err error) {
	x := h.index
	if snapshot == nil || len(x.nodes) == 1 {
		return x.getRoot(), nil
	}
	getKnown := func(id int64) *snapshotNode { return cmp.Or(x.nodes[toNodeID(id)], h.nodeCache[id]) }
	visited := map[int64]bool{} // Damaged metadata can make a snapshot its own ancestor.
	m, isAddingVersion, isEstimate, start := state.Metadata, false, false, snapshot
	for readCount := 0; found == nil; {
		visited[snapshot.SnapshotID] = true
		parentID := snapshot.ParentSnapshotID
		if found = getKnown(snapshot.SnapshotID); found == nil && parentID != nil {
			found = getKnown(*parentID)
		}
		switch {
		case found != nil:
		case parentID != nil && !visited[*parentID] && m.SnapshotByID(*parentID) != nil:
			snapshot, isAddingVersion = m.SnapshotByID(*parentID), false
		case parentID == nil && isAddingVersion:
			// Only the version that added the snapshot proves this: some engines drop the parent ID when the parent expires.
			found = x.getRoot()
		case isAddingVersion || readCount == maxMetadataReads || !x.hasDetachedNodes && x.estimateNode(snapshot) == x.getRoot():
			found, isEstimate = x.estimateNode(snapshot), true
		default:
			readCount++
			var earlier table.Metadata
			if earlier, isAddingVersion, err = readEarliestMetadata(ctx, state, m, snapshot); err != nil {
				return nil, err
			}
			if m = earlier; m == nil || m.SnapshotByID(snapshot.SnapshotID) == nil {
				found, isEstimate = x.estimateNode(snapshot), true
			} else {
				snapshot = m.SnapshotByID(snapshot.SnapshotID)
			}
		}
	}
	if isEstimate && x.hasDetachedNodes {
		if found, err = x.correctEstimate(ctx, state, start, found); err != nil {
			return nil, err
		}
	}
	if len(h.nodeCache) > maxCachedNodes {
		clear(h.nodeCache)
	}
	for id := range visited {
		if x.nodes[toNodeID(id)] == nil {
			h.nodeCache[id] = found
		}
	}
	return found, nil
}

// correctEstimate returns the deepest node that added a live file of snapshot, and so is its ancestor, unless estimate
// descends from that. The timeline lacks the other branches, and their fast-forwards by other engines.
func (x *entryIndex) correctEstimate(ctx context.Context, state *tableformat.State, snapshot *table.Snapshot,
	estimate *snapshotNode) (*snapshotNode, error) {
	deepest := x.getRoot()
	files, err := state.Manifests.LoadLiveFiles(ctx, snapshot)
	if err == nil {
		err = files.ForEachTask(ctx, nil, func(task datafile.Task) error {
			if node := x.nodes[toNodeID(task.File.SnapshotID)]; node != nil && node.depth > deepest.depth {
				deepest = node
			}
			return nil
		})
	}
	for node := estimate; node != nil; node = node.parent {
		if node == deepest {
			deepest = estimate
			break
		}
	}
	return deepest, filterTransientError(ctx, err)
}

// readEarliestMetadata returns the earliest version, of m and its log, that has snapshot, or nil if
// that cannot be read. isAddingVersion is set if it is the version that added snapshot.
func readEarliestMetadata(ctx context.Context, state *tableformat.State, m table.Metadata,
	snapshot *table.Snapshot) (_ table.Metadata, isAddingVersion bool, _ error) {
	log := slices.Collect(m.PreviousFiles())
	first := slices.IndexFunc(log, func(version table.MetadataLogEntry) bool { return version.TimestampMs >= snapshot.TimestampMs })
	if first < 0 {
		return m, len(log) > 0, nil
	}
	// A version from just before the commit can have the same time, or a later one if clocks differ.
	for i := first; i < min(len(log), first+maxMetadataReads); i++ {
		earlier, err := metadata.ReadFile(ctx, state.Storage, log[i].MetadataFile, state.Version)
		if err != nil {
			return nil, false, filterTransientError(ctx, err)
		}
		if earlier.SnapshotByID(snapshot.SnapshotID) != nil {
			return earlier, i > 0, nil
		}
	}
	return m, first+maxMetadataReads >= len(log), nil
}

// buildAnchorsLocked returns anchors, which are entries without records that keep estimateNode correct after
// an expiry: one for each snapshot whose estimate is wrong, and one for the head of main if that has changed.
func (h *History) buildAnchorsLocked(ctx context.Context, state *tableformat.State) (anchors []*historyEntry, err error) {
	x := h.index
	for _, snapshot := range listSnapshots(state.Metadata) {
		actual, err := h.findNodeLocked(ctx, state, &snapshot)
		if err != nil {
			return nil, err
		}
		if id := toNodeID(snapshot.SnapshotID); actual.snapshotID != id && actual != x.estimateNode(&snapshot) {
			anchor := h.newDetachedEntryLocked()
			anchor.SnapshotID, anchor.ParentID = id, actual.snapshotID
			anchors = append(anchors, anchor)
		}
	}
	head, err := h.findNodeLocked(ctx, state, state.Metadata.CurrentSnapshot())
	if err != nil || head == x.getHeadAfter(len(x.timeline)) {
		return anchors, err
	}
	anchor, err := h.newEntryLocked(ctx, state)
	return append(anchors, anchor), err
}

// listSnapshots returns the snapshots of m, oldest first.
func listSnapshots(m table.Metadata) []table.Snapshot {
	return slices.SortedStableFunc(slices.Values(m.Snapshots()), func(a, b table.Snapshot) int {
		return cmp.Or(cmp.Compare(a.SequenceNumber, b.SequenceNumber), cmp.Compare(a.TimestampMs, b.TimestampMs))
	})
}
