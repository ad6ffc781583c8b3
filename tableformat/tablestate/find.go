package tablestate

import (
	"strconv"
	"time"

	"github.com/apache/iceberg-go/table"
)

// TimeFormat is how a path or a statement gives the time of a snapshot.
const TimeFormat = "20060102T150405Z"

// FindSnapshot returns the snapshot that selector names, or nil. In order of precedence, selector is
// a snapshot ID, a tag or branch, or a time, for which ref is nil.
func (s *State) FindSnapshot(selector string) (snapshot *table.Snapshot, ref *table.SnapshotRef) {
	m := s.Metadata
	if id, err := strconv.ParseInt(selector, 10, 64); err == nil && m.SnapshotByID(id) != nil {
		return m.SnapshotByID(id), nil
	}
	if ref := FindRef(m, selector); ref != nil {
		return m.SnapshotByID(ref.SnapshotID), ref
	}
	instant, err := time.Parse(TimeFormat, selector)
	if err != nil {
		return nil, nil
	}
	if s.BranchName() != table.MainBranch {
		return s.FindAncestorBefore(instant.Add(time.Millisecond)), nil
	}
	// The snapshot log, which only main has, also records rollbacks and fast-forwards.
	for entry := range m.SnapshotLogs() {
		if entry.TimestampMs <= instant.UnixMilli() {
			snapshot = m.SnapshotByID(entry.SnapshotID)
		}
	}
	return snapshot, nil
}

// FindAncestorBefore returns the newest snapshot of the branch that is older than instant, or nil.
func (s *State) FindAncestorBefore(instant time.Time) *table.Snapshot {
	for _, snapshot := range ListAncestors(s.Metadata, s.GetHeadSnapshot()) {
		if snapshot.TimestampMs < instant.UnixMilli() {
			return snapshot
		}
	}
	return nil
}
