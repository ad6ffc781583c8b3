package meta

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/commit"
)

// SnapshotListName is the file that RenderSnapshots renders.
const SnapshotListName = "snapshots.csv"

// engineByMarkerKey identifies the engine in a summary that has no engine-name: Trino's, or that of an older Spark or Flink.
var engineByMarkerKey = [][2]string{{"trino_query_id", "trino"}, {"flink.job-id", "flink"}, {"spark.app.id", "spark"}}

func getEngineName(summary iceberg.Properties) string {
	name := summary["engine-name"]
	for _, marker := range engineByMarkerKey {
		if name == "" && summary[marker[0]] != "" {
			name = marker[1]
		}
	}
	return name
}

// RenderSnapshots lists the snapshots, oldest first. sourceFiles has the paths that each snapshot loaded. The *_records
// counts come from the snapshot summary, and include rows that were only rewritten. rows_added and rows_removed do not.
func RenderSnapshots(state *tableformat.State, sourceFiles map[int64][]string) ([]byte, error) {
	builder := newCSVBuilder("snapshot_id", "parent_id", "committed_at", "operation", "added_records", "deleted_records", "total_records",
		"added_data_files", "deleted_data_files", "total_data_files", "sequence_number", "schema_id", "is_current",
		"rows_added", "rows_removed", "engine", "source_files")
	current := state.GetHeadSnapshot()
	snapshots := slices.SortedStableFunc(slices.Values(state.Metadata.Snapshots()), func(a, b table.Snapshot) int {
		return cmp.Or(cmp.Compare(a.SequenceNumber, b.SequenceNumber), cmp.Compare(a.TimestampMs, b.TimestampMs))
	})
	for _, snapshot := range snapshots {
		summary := cmp.Or(snapshot.Summary, &table.Summary{})
		counts := summary.Properties
		rowsAdded, rowsRemoved := commit.GetNetRowCounts(snapshot.Summary)
		builder.addRow(formatInt(snapshot.SnapshotID), formatOptionalInt(snapshot.ParentSnapshotID),
			time.UnixMilli(snapshot.TimestampMs).UTC().Format("2006-01-02T15:04:05.000Z"), string(summary.Operation),
			counts["added-records"], counts["deleted-records"], counts["total-records"],
			counts["added-data-files"], counts["deleted-data-files"], counts["total-data-files"],
			formatInt(snapshot.SequenceNumber), formatOptionalInt(snapshot.SchemaID),
			strconv.FormatBool(current != nil && current.SnapshotID == snapshot.SnapshotID),
			formatOptionalInt(rowsAdded), formatOptionalInt(rowsRemoved),
			getEngineName(summary.Properties), strings.Join(sourceFiles[snapshot.SnapshotID], ";"))
	}
	return builder.finish()
}

func renderRefsCSV(_ context.Context, state *tableformat.State) ([]byte, error) {
	builder := newCSVBuilder("name", "type", "snapshot_id", "max_reference_age_in_ms", "min_snapshots_to_keep", "max_snapshot_age_in_ms")
	refs := maps.Collect(state.Metadata.Refs())
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		ref := refs[name]
		builder.addRow(name, string(ref.SnapshotRefType), formatInt(ref.SnapshotID),
			formatOptionalInt(ref.MaxRefAgeMs), formatOptionalInt(ref.MinSnapshotsToKeep), formatOptionalInt(ref.MaxSnapshotAgeMs))
	}
	return builder.finish()
}
