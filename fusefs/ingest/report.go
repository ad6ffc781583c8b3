package ingest

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"icefs/control"
	"icefs/fusefs/mountpath"
	"icefs/tableformat"
	"icefs/tableformat/commit"
)

const noRowsMessage = "no rows to insert"

// describeCommit returns the outcome for the user. In a dry run, result has no snapshot ID.
func describeCommit(target Target, files []*InputFile, merge schemaMerge, result commit.Result, isDryRun bool) string {
	parts := []string{noRowsMessage}
	if result != (commit.Result{}) {
		parts = append([]string{describeRows(target, result, isDryRun)}, abbreviateList(merge.summaries)...)
	}
	var skipped, continued []string
	for _, f := range files {
		if f.duplicate != nil {
			skipped = append(skipped, fmt.Sprintf("%q", f.Name))
		} else if f.isContinuation() {
			continued = append(continued, fmt.Sprintf("%q", f.Name))
		}
	}
	if len(continued) > 0 {
		parts = append(parts, "took only the new rows of "+strings.Join(abbreviateList(continued), ", "))
	}
	if len(skipped) > 0 {
		parts = append(parts, fmt.Sprintf("skipped %s, already loaded (--force inserts again)", strings.Join(abbreviateList(skipped), ", ")))
	}
	return strings.Join(parts, "; ")
}

func describeRows(target Target, result commit.Result, isDryRun bool) string {
	rows := english.Plural(int(result.AddedRowCount), "row", "")
	upsertCounts := fmt.Sprintf("%s updated, %s inserted",
		humanize.Comma(result.RemovedRowCount), humanize.Comma(max(result.AddedRowCount-result.RemovedRowCount, 0)))
	switch isUpsert := target.isUpsert(); {
	case isDryRun && isUpsert:
		return fmt.Sprintf("would upsert %s: %s", rows, upsertCounts)
	case isDryRun && target.ReplacesRows():
		return fmt.Sprintf("would overwrite with %s and remove %s", rows, control.DescribeRemovedRows(result))
	case isDryRun:
		return "would insert " + rows
	case isUpsert:
		return fmt.Sprintf("upserted %s in snapshot %d: %s", rows, result.SnapshotID, upsertCounts)
	case target.ReplacesRows():
		return fmt.Sprintf("overwrote with %s in snapshot %d; removed %s", rows, result.SnapshotID, control.DescribeRemovedRows(result))
	}
	return fmt.Sprintf("inserted %s in snapshot %d", rows, result.SnapshotID)
}

func abbreviateList(items []string) []string {
	const maxItems = 5
	if len(items) <= maxItems {
		return items
	}
	return append(items[:maxItems:maxItems], fmt.Sprintf("and %d more", len(items)-maxItems))
}

// reportCommit calls the CommitListener, and updates the counters and the log.
func reportCommit(ctx context.Context, target Target, table *tableformat.Table, files []*InputFile, name string, merge schemaMerge,
	result commit.Result) {
	recorder := target.Ingester.activity
	var byteCount int64
	var partitions [][]string
	for _, f := range files {
		switch {
		case f.duplicate != nil:
			recorder.Log(slog.LevelInfo, "skipped, since it is already loaded", f.getPath(), slog.Int64("snapshot", f.duplicate.SnapshotID))
			continue
		case f.isContinuation():
			recorder.Log(slog.LevelInfo, "skipped the rows that are already loaded", f.getPath(),
				slog.Int64("snapshot", f.earlier.base.SnapshotID))
		}
		if byteCount += f.Attr.Size; f.hasRows() {
			partitions = append(partitions, f.Target.Partition)
		}
	}
	if result.SnapshotID == 0 {
		return
	}
	target.Ingester.onCommit(ctx, table, partitions)
	verb, attrs := "inserted", []slog.Attr{
		slog.Int64("rows", result.AddedRowCount), slog.Int64("files", result.AddedFileCount), slog.Int64("snapshot", result.SnapshotID),
	}
	if target.isUpsert() {
		verb, attrs = "upserted", append(attrs, slog.Int64("rows_updated", result.RemovedRowCount))
	} else if target.ReplacesRows() {
		verb, attrs = "overwrote", append(attrs, slog.Int64("rows_removed", result.RemovedRowCount))
	}
	if count := CountRejectedRows(files); count > 0 {
		attrs = append(attrs, slog.Int64("rows_rejected", count))
	}
	if merge.change != nil {
		attrs = append(attrs, slog.String("schema", strings.Join(merge.summaries, "; ")))
	}
	recorder.Commits.Add(1)
	recorder.RowsInserted.Add(result.AddedRowCount)
	recorder.BytesInserted.Add(byteCount)
	recorder.Log(slog.LevelInfo, verb, mountpath.Join(target.Path(), name), attrs...)
}
