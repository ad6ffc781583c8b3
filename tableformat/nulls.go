package tableformat

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
)

// CheckNoNulls fails unless the manifests' null counts prove that the primitive field fieldID has a value in every row of
// every snapshot. Older snapshots count, because a rollback makes their rows current under the current schema.
func CheckNoNulls(ctx context.Context, s *State, fieldID int) error {
	isChecked := map[string]bool{}
	for _, snapshot := range slices.Backward(s.Metadata.Snapshots()) {
		manifests, err := s.Manifests.ReadList(ctx, &snapshot)
		if err != nil {
			return err
		}
		for _, m := range manifests {
			if isChecked[m.Path] {
				continue
			}
			isChecked[m.Path] = true
			entries, err := s.ReadLiveEntries(ctx, m)
			if err != nil {
				return err
			}
			for _, entry := range entries {
				file := entry.File
				stats, hasStats := file.Stats.FindColumn(fieldID)
				switch {
				case file.Content != iceberg.EntryContentData || file.RowCount == 0:
				case !hasStats || stats.NullCount < 0:
					return errkind.Invalid.Errorf("%s in snapshot %d has no null count for it", file.Path, snapshot.SnapshotID)
				case stats.NullCount > 0:
					return errkind.Invalid.Errorf("%s in snapshot %d has a null count of %d", file.Path, snapshot.SnapshotID, stats.NullCount)
				}
			}
		}
	}
	return nil
}
