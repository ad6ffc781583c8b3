package commit

import (
	"maps"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/datafile"
	"icefs/tableformat/tablestate"
)

const (
	// EngineName is the engine-name in the summary of each snapshot that icefs makes.
	EngineName = "icefs"
	// Iceberg's added-records and deleted-records count all rows of the added and removed data files.
	// A summary has each of these keys only where the net count differs from Iceberg's.
	addedRowsKey, removedRowsKey = "icefs.added-rows", "icefs.removed-rows"
	// unknownRowCount is the value of removedRowsKey if the delete files could not be applied.
	unknownRowCount = "unknown"
)

// Result describes a snapshot. It is zero if there was nothing to change. The row counts omit
// rows that were only copied to a new file, and rows that delete files had already deleted.
type Result struct {
	SnapshotID int64
	// The file counts are of data files.
	AddedRowCount, AddedFileCount     int64
	RemovedRowCount, RemovedFileCount int64
	// AddedDeleteFileCount counts position delete files and deletion vectors. Each is for one data file.
	AddedDeleteFileCount int64
	// IsRemovedRowCountUpperBound is set if the delete files of a removed file could not be applied.
	IsRemovedRowCountUpperBound bool
}

// HasRemovals reports whether the snapshot removed a data file or added a delete file.
func (r Result) HasRemovals() bool { return r.RemovedFileCount+r.AddedDeleteFileCount > 0 }

// FileCounts has the counters of a snapshot summary for a set of files.
type FileCounts struct {
	DataFiles, Records, bytes                                 int64
	positionDeleteFiles, equalityDeleteFiles, deletionVectors int64
	positionDeletes, equalityDeletes                          int64
}

func CountFiles(files []*datafile.File) FileCounts { return FileCounts{}.withFiles(files) }

func (c FileCounts) withFiles(files []*datafile.File) FileCounts {
	for _, f := range files {
		c.addFile(f)
	}
	return c
}

func (c *FileCounts) addFile(f *datafile.File) {
	size := f.Size
	switch {
	case f.Content == iceberg.EntryContentData:
		c.DataFiles++
		c.Records += f.RowCount
	case f.Content == iceberg.EntryContentEqDeletes:
		c.equalityDeleteFiles++
		c.equalityDeletes += f.RowCount
	case f.IsDeletionVector():
		c.deletionVectors++
		c.positionDeletes += f.RowCount
		size = f.ContentSize
	default:
		c.positionDeleteFiles++
		c.positionDeletes += f.RowCount
	}
	c.bytes += size
}

func (c FileCounts) countDeleteFiles() int64 {
	return c.positionDeleteFiles + c.equalityDeleteFiles + c.deletionVectors
}

func (c FileCounts) countAllFiles() int64 { return c.DataFiles + c.countDeleteFiles() }

func (c Change) buildResult(snapshotID int64) Result {
	added, removed := CountFiles(c.Added), c.CountRemovedFiles()
	result := Result{
		SnapshotID: snapshotID, AddedFileCount: added.DataFiles, RemovedFileCount: removed.DataFiles,
		AddedDeleteFileCount: added.countDeleteFiles(),
	}
	if c.Operation != table.OpReplace {
		result.AddedRowCount = added.Records - c.CopiedRowCount
		result.RemovedRowCount = removed.Records - c.CopiedRowCount - c.AlreadyDeletedRowCount + c.NewlyDeletedRowCount
	}
	result.IsRemovedRowCountUpperBound = c.HasUnreadableDeletes
	return result
}

// buildSummary returns the summary that Java would write, and the keys that GetNetRowCounts needs.
func (c Change) buildSummary(parent *table.Snapshot) *table.Summary {
	added, removed := CountFiles(c.Added), c.CountRemovedFiles()
	summary := iceberg.Properties{}
	maps.Copy(summary, c.Summary)
	for _, count := range []struct {
		addedKey, removedKey, totalKey string
		added, removed                 int64
	}{
		{"added-data-files", "deleted-data-files", "total-data-files", added.DataFiles, removed.DataFiles},
		{"added-records", "deleted-records", "total-records", added.Records, removed.Records},
		{"added-files-size", "removed-files-size", "total-files-size", added.bytes, removed.bytes},
		{"added-delete-files", "removed-delete-files", "total-delete-files", added.countDeleteFiles(), removed.countDeleteFiles()},
		{"added-position-deletes", "removed-position-deletes", "total-position-deletes", added.positionDeletes, removed.positionDeletes},
		{"added-equality-deletes", "removed-equality-deletes", "total-equality-deletes", added.equalityDeletes, removed.equalityDeletes},
		{"added-position-delete-files", "removed-position-delete-files", "", added.positionDeleteFiles, removed.positionDeleteFiles},
		{"added-equality-delete-files", "removed-equality-delete-files", "", added.equalityDeleteFiles, removed.equalityDeleteFiles},
		{"added-dvs", "removed-dvs", "", added.deletionVectors, removed.deletionVectors},
	} {
		if count.added > 0 {
			summary[count.addedKey] = strconv.FormatInt(count.added, 10)
		}
		if count.removed > 0 {
			summary[count.removedKey] = strconv.FormatInt(count.removed, 10)
		}
		// Engines answer count(*) from a total, so an unknown total is omitted.
		total, isKnown := tablestate.GetSummaryCount(parent, count.totalKey)
		if count.totalKey != "" && isKnown && total+count.added >= count.removed {
			summary[count.totalKey] = strconv.FormatInt(total+count.added-count.removed, 10)
		}
	}
	net := c.buildResult(0)
	if c.CopiedRowCount > 0 {
		summary[addedRowsKey] = strconv.FormatInt(net.AddedRowCount, 10)
	}
	if c.HasUnreadableDeletes {
		summary[removedRowsKey] = unknownRowCount
	} else if c.CopiedRowCount+c.AlreadyDeletedRowCount+c.NewlyDeletedRowCount > 0 {
		summary[removedRowsKey] = strconv.FormatInt(net.RemovedRowCount, 10)
	}
	summary["changed-partition-count"] = strconv.Itoa(len(tablestate.SamplePartitions(slices.Concat(c.Added, c.ListRemovedSamples()))))
	summary["engine-name"] = EngineName
	return &table.Summary{Operation: c.Operation, Properties: summary}
}

// GetNetRowCounts returns the numbers of live rows that a snapshot added and removed. A count is
// nil if the summary does not determine it, as for another engine's overwrite or delete.
func GetNetRowCounts(summary *table.Summary) (added, removed *int64) {
	switch {
	case summary == nil:
		return nil, nil
	case summary.Operation == table.OpReplace:
		return new(int64), new(int64)
	case summary.Operation != table.OpAppend && summary.Properties["engine-name"] != EngineName:
		return nil, nil
	}
	parseCount := func(key, icebergKey, fileCountKey string) *int64 {
		value := summary.Properties.Get(key, summary.Properties[icebergKey])
		if value == "" && summary.Properties[fileCountKey] == "" {
			return new(int64) // writers omit a count of zero
		}
		count, err := strconv.ParseInt(value, 10, 64)
		if err != nil {
			return nil
		}
		return &count
	}
	return parseCount(addedRowsKey, "added-records", "added-data-files"), parseCount(removedRowsKey, "deleted-records", "deleted-data-files")
}
