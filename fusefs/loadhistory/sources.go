package loadhistory

import (
	"context"
	"maps"
	"slices"
)

// ListSourceFiles returns the paths that each snapshot loaded, on any branch, also if their records have ended.
// An incomplete history gives only the paths that it has.
func (h *History) ListSourceFiles(ctx context.Context) (map[int64][]string, error) {
	pathsBySnapshot := map[int64][]string{}
	err := h.callWithIndex(ctx, func() error {
		for _, e := range slices.SortedFunc(maps.Values(h.index.entries), compareEntries) {
			for _, record := range e.Records {
				if record.SnapshotID != 0 {
					pathsBySnapshot[record.SnapshotID] = append(pathsBySnapshot[record.SnapshotID], string(record.Path))
				}
			}
		}
		return nil
	})
	return pathsBySnapshot, err
}
