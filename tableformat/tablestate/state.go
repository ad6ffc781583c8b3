// Package tablestate has State, one immutable version of a table, and the queries on it that
// commits, rewrites and maintenance share: its snapshot history and its live files.
package tablestate

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/manifest"
	"icefs/tableformat/metadata"
	"icefs/tableformat/partition"
	"icefs/tableformat/scan"
)

// State is one immutable version of a table, with readers for its manifests and rows.
// Its live files are those of one branch, which is main unless it comes from GetBranch.
type State struct {
	Name catalog.Name
	*metadata.Version
	Manifests *manifest.Reader
	Scanner   *scan.Reader

	// branchName and main are zero in the state of main, and only that has branches.
	branchName string
	main       *State
	branches   sync.Map // *State by name
}

// BindCurrentSpec returns the partition spec for new data files.
func (s *State) BindCurrentSpec() partition.Spec {
	return partition.Bind(s.Metadata.PartitionSpec(), s.Metadata.CurrentSchema())
}

// RebindField sets the source type of field from the current schema, in which its column may have been widened.
func (s *State) RebindField(field *partition.Field) error {
	source, exists := s.Metadata.CurrentSchema().FindTypeByID(field.SourceID)
	if !exists {
		return errkind.Conflict.Errorf("the source column of partition key %q has been dropped", field.Name)
	}
	field.Source = source
	return nil
}

// RebindFilter returns a copy of filter with RebindField applied to each term.
func (s *State) RebindFilter(filter partition.Filter) (partition.Filter, error) {
	filter = slices.Clone(filter)
	for i := range filter {
		if err := s.RebindField(&filter[i].Field); err != nil {
			return nil, err
		}
	}
	return filter, nil
}

// FilterUsedSpecs takes specs that have no live files in head, and returns those that may have
// had data files in an ancestor. Only a complete, readable history proves that a spec had none.
func (s *State) FilterUsedSpecs(ctx context.Context, head *table.Snapshot, specIDs []int) []int {
	ancestors := ListAncestors(s.Metadata, head)
	if len(ancestors) > 0 && !isFirstSnapshot(ancestors[len(ancestors)-1]) {
		return specIDs
	}
	unused := specIDs
	for i := 1; i < len(ancestors) && len(unused) > 0; i++ {
		// A spec's last file is live in the parent of the snapshot that removes it.
		if child := ancestors[i-1]; child.Summary != nil && child.Summary.Operation == table.OpAppend {
			continue
		}
		files, err := s.Manifests.LoadLiveFiles(ctx, ancestors[i])
		if err != nil {
			return specIDs
		}
		unused = subtractIDs(unused, files.ListSpecIDs())
	}
	return subtractIDs(specIDs, unused)
}

func subtractIDs(ids, excluded []int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return slices.Contains(excluded, id) })
}

// isFirstSnapshot reports whether s was committed to an empty table. It checks the file
// counts too, since a writer may clear the parent ID of a snapshot whose parent has expired.
func isFirstSnapshot(s *table.Snapshot) bool {
	total, isKnown := GetSummaryCount(s, "total-data-files")
	added, _ := GetSummaryCount(s, "added-data-files")
	deleted, _ := GetSummaryCount(s, "deleted-data-files")
	return s.ParentSnapshotID == nil && isKnown && total == added && deleted == 0
}

// ListAncestors returns s and its ancestors that have not expired, newest first.
func ListAncestors(m table.Metadata, s *table.Snapshot) (ancestors []*table.Snapshot) {
	for limit := len(m.Snapshots()); s != nil && len(ancestors) < limit; s = m.SnapshotByID(*s.ParentSnapshotID) {
		if ancestors = append(ancestors, s); s.ParentSnapshotID == nil {
			break
		}
	}
	return ancestors
}

// GetSummaryCount parses one key of a snapshot summary. A nil s is an empty table, whose counts are 0.
func GetSummaryCount(s *table.Snapshot, key string) (count int64, isKnown bool) {
	if s == nil || s.Summary == nil {
		return 0, s == nil
	}
	count, err := strconv.ParseInt(s.Summary.Properties[key], 10, 64)
	return count, err == nil
}

// IsSameID compares optional IDs.
func IsSameID(a, b *int64) bool { return a == b || a != nil && b != nil && *a == *b }

// GetRefSetting returns an optional retention setting of a branch or tag.
func GetRefSetting[T int | int64](setting *T, defaultValue int64) int64 {
	if setting == nil {
		return defaultValue
	}
	return int64(*setting)
}
