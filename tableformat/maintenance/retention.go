package maintenance

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/tablestate"
)

// expiryPlan has the refs and snapshots that a table's retention policy does not retain.
type expiryPlan struct {
	refNames  []string
	snapshots []table.Snapshot
}

// planExpiry applies the specification's retention policy, as Java does. olderThan and a positive
// keepCount override the table's properties, and a branch's own settings override both.
func planExpiry(m table.Metadata, now time.Time, olderThan time.Duration, keepCount int) (plan expiryPlan, err error) {
	defaultMaxRefAge, err := parseRetentionProperty(m, table.MaxRefAgeMsKey, math.MaxInt64)
	if err != nil {
		return plan, err
	}
	defaultMinCount := int64(keepCount)
	if keepCount <= 0 {
		if defaultMinCount, err = parseRetentionProperty(m, table.MinSnapshotsToKeepKey, 1); err != nil {
			return plan, err
		}
	}
	getAgeMs := func(s *table.Snapshot) int64 { return now.UnixMilli() - s.TimestampMs }

	isRetained, isOnRef := map[int64]bool{}, map[int64]bool{}
	refs := maps.Collect(m.Refs())
	if current := m.CurrentSnapshot(); current != nil {
		isRetained[current.SnapshotID] = true
		if _, exists := refs[table.MainBranch]; !exists {
			refs[table.MainBranch] = table.SnapshotRef{SnapshotID: current.SnapshotID, SnapshotRefType: table.BranchRef}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		ref := refs[name]
		head := m.SnapshotByID(ref.SnapshotID)
		if head == nil {
			continue
		}
		if name != table.MainBranch && getAgeMs(head) > tablestate.GetRefSetting(ref.MaxRefAgeMs, defaultMaxRefAge) {
			plan.refNames = append(plan.refNames, name)
			continue
		}
		isRetained[head.SnapshotID], isOnRef[head.SnapshotID] = true, true
		if ref.SnapshotRefType != table.BranchRef {
			continue
		}
		maxAgeMs := tablestate.GetRefSetting(ref.MaxSnapshotAgeMs, olderThan.Milliseconds()-1)
		minCount, isRetaining := tablestate.GetRefSetting(ref.MinSnapshotsToKeep, defaultMinCount), true
		for i, s := range tablestate.ListAncestors(m, head) {
			isRetaining = isRetaining && (int64(i) < minCount || getAgeMs(s) <= maxAgeMs)
			isRetained[s.SnapshotID], isOnRef[s.SnapshotID] = isRetained[s.SnapshotID] || isRetaining, true
		}
	}
	for _, s := range m.Snapshots() {
		// A recent snapshot on no branch may be staged, or may have been rolled back.
		if !isRetained[s.SnapshotID] && (isOnRef[s.SnapshotID] || getAgeMs(&s) >= olderThan.Milliseconds()) {
			plan.snapshots = append(plan.snapshots, s)
		}
	}
	return plan, nil
}

func (p expiryPlan) buildUpdates() (updates []table.Update) {
	for _, name := range p.refNames {
		updates = append(updates, table.NewRemoveSnapshotRefUpdate(name))
	}
	if len(p.snapshots) > 0 {
		ids := make([]int64, len(p.snapshots))
		for i, s := range p.snapshots {
			ids[i] = s.SnapshotID
		}
		updates = append(updates, table.NewRemoveSnapshotsUpdate(ids, false))
	}
	return updates
}

// parseRetentionProperty rejects an invalid value, since using the default instead could expire too much.
func parseRetentionProperty(m table.Metadata, key string, defaultValue int64) (int64, error) {
	text, isSet := m.Properties()[key]
	if !isSet {
		return defaultValue, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value <= 0 {
		return 0, errkind.Invalid.Errorf("the table property %s is %q, not a positive number; nothing was expired", key, text)
	}
	return value, nil
}
