package commit

import (
	"cmp"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/tablestate"
)

// NewRefUpdate points the ref name at snapshotID, with the type and retention settings of ref.
// A nil ref is a branch without settings.
func NewRefUpdate(name string, ref *table.SnapshotRef, snapshotID int64) table.Update {
	ref = cmp.Or(ref, &table.SnapshotRef{SnapshotRefType: table.BranchRef})
	return table.NewSetSnapshotRefUpdate(name, snapshotID, ref.SnapshotRefType, tablestate.GetRefSetting(ref.MaxRefAgeMs, 0),
		tablestate.GetRefSetting(ref.MaxSnapshotAgeMs, 0), int(tablestate.GetRefSetting(ref.MinSnapshotsToKeep, 0)))
}

// NewRefRequirements asserts that the table is still m's, and that a ref still points at snapshot, which is nil if it does not exist.
func NewRefRequirements(m table.Metadata, refName string, snapshot *table.Snapshot) []table.Requirement {
	return []table.Requirement{table.AssertTableUUID(m.TableUUID()), table.AssertRefSnapshotID(refName, getSnapshotID(snapshot))}
}

func getSnapshotID(s *table.Snapshot) *int64 {
	if s == nil {
		return nil
	}
	return new(s.SnapshotID)
}
