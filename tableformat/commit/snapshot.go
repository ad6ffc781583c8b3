package commit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/manifest"
	"icefs/tableformat/tablestate"
)

// branchHead is the end of a branch, which advances as an attempt adds snapshots.
type branchHead struct {
	snapshot                  *table.Snapshot // nil in an empty table
	manifests                 []manifest.Manifest
	sequenceNumber, nextRowID int64
}

// writeSnapshots durably writes one snapshot for each member of group, each the parent of the next,
// and their attachment. It returns the attachment also after an error.
func writeSnapshots(ctx context.Context, state *tablestate.State, group []*PendingSnapshot) ([]attempt, AttachmentChange, error) {
	// On an object store each file is a round trip, so the two writes run concurrently.
	var writes errgroup.Group
	var attachment AttachmentChange
	writes.Go(func() (err error) {
		attachment, err = writeAttachment(ctx, state, group)
		return err
	})
	attempts, err := writeManifestLists(ctx, state, group)
	if err = cmp.Or(err, writes.Wait()); err == nil {
		err = syncAttempts(ctx, state, group, attempts, attachment.listWrittenFiles(state.Metadata))
	}
	return attempts, attachment, err
}

func writeAttachment(ctx context.Context, state *tablestate.State, group []*PendingSnapshot) (_ AttachmentChange, err error) {
	defer errkind.Recover(&err)
	var attacher Attacher
	snapshotIDs := make([]int64, len(group))
	for i, pending := range group {
		attacher, snapshotIDs[i] = cmp.Or(attacher, pending.attacher), pending.snapshotID
	}
	if attacher == nil {
		return AttachmentChange{}, nil
	}
	return attacher.WriteAttachment(ctx, state, snapshotIDs)
}

func writeManifestLists(ctx context.Context, state *tablestate.State, group []*PendingSnapshot) (_ []attempt, err error) {
	defer errkind.Recover(&err)
	m := state.Metadata
	// All branches of a table share its sequence numbers and row IDs.
	head := branchHead{snapshot: state.GetHeadSnapshot(), sequenceNumber: m.LastSequenceNumber(), nextRowID: m.NextRowID()}
	if head.snapshot != nil {
		if head.manifests, err = state.Manifests.ReadList(ctx, head.snapshot); err != nil {
			return nil, err
		}
	}
	attempts := make([]attempt, len(group))
	for i, pending := range group {
		if err := head.appendSnapshot(ctx, state, pending); err != nil {
			return nil, err
		}
		attempts[i] = attempt{snapshot: head.snapshot, manifests: head.manifests, change: pending.change}
	}
	return attempts, nil
}

// appendSnapshot writes the manifest list of pending. Sequence numbers and row IDs are
// assigned only here, and manifests inherit them, so a retry gets new ones.
func (h *branchHead) appendSnapshot(ctx context.Context, state *tablestate.State, pending *PendingSnapshot) error {
	// A manifest with only DELETED entries is needed only by the snapshot that wrote it.
	inherited := slices.DeleteFunc(slices.Clone(h.manifests), func(m manifest.Manifest) bool { return m.LiveFileCount() == 0 })
	inherited, err := pending.filterManifests(ctx, state, inherited)
	if err != nil {
		return err
	}
	if inherited, err = pending.mergeManifests(ctx, state, inherited); err != nil {
		return err
	}

	m := state.Metadata
	snapshot := &table.Snapshot{
		SnapshotID:       pending.snapshotID,
		ParentSnapshotID: getSnapshotID(h.snapshot),
		TimestampMs:      max(time.Now().UnixMilli(), m.LastUpdatedMillis()),
		ManifestList:     pending.newMetadataLocation(state, fmt.Sprintf("snap-%d-%%[2]d-%%[1]s.avro", pending.snapshotID)),
		Summary:          pending.change.buildSummary(h.snapshot),
		SchemaID:         new(m.CurrentSchema().ID),
	}
	if m.Version() >= 2 {
		snapshot.SequenceNumber = h.sequenceNumber + 1
	}
	if m.Version() >= 3 {
		snapshot.FirstRowID = new(h.nextRowID)
	}
	manifests, err := state.Manifests.WriteList(ctx, snapshot, slices.Concat(pending.addedManifests, inherited))
	if err != nil {
		return err
	}
	h.snapshot, h.manifests, h.sequenceNumber = snapshot, manifests, snapshot.SequenceNumber
	if snapshot.AddedRows != nil {
		h.nextRowID += *snapshot.AddedRows
	}
	return nil
}
