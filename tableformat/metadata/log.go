package metadata

import (
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"icefs/tableformat/storage"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

const (
	// MaxLogBytesProperty bounds the total size of a table's previous metadata files: icefs's commits shorten the metadata
	// log to fit, and delete the files that they remove from it.
	//
	// Iceberg's own properties count versions, which retains too much for a large table and too little for the readers of a
	// small, frequently changed one. They also make Spark delete Hadoop versions, whose numbers could then be reused.
	MaxLogBytesProperty = "icefs.metadata.previous-versions-max-bytes"

	defaultMaxLogBytes = 16 << 20
	// minLogLength gives a reader time to open the version that it has just found to be current.
	minLogLength = 4
)

// WithLogLimit returns the definition of a table whose metadata files icefs writes.
func (d TableDefinition) WithLogLimit() TableDefinition {
	return d.withDefaults(iceberg.Properties{MaxLogBytesProperty: strconv.Itoa(defaultMaxLogBytes)})
}

// WithServerLogLimit returns the definition of a table whose metadata files a server writes.
func (d TableDefinition) WithServerLogLimit() TableDefinition {
	return d.withDefaults(iceberg.Properties{table.MetadataDeleteAfterCommitEnabledKey: "true", table.MetadataPreviousVersionsMaxKey: "5"})
}

// withDefaults adds nothing if d sets write.metadata.delete-after-commit.enabled or disables gc.enabled.
func (d TableDefinition) withDefaults(defaults iceberg.Properties) TableDefinition {
	if _, isSet := d.Properties[table.MetadataDeleteAfterCommitEnabledKey]; !isSet && checkGCProperty(d.Properties) == nil {
		maps.Copy(defaults, d.Properties)
		d.Properties = defaults
	}
	return d
}

// IsDeleteAfterCommitEnabled reports whether every engine deletes the metadata files that leave the log of m.
func IsDeleteAfterCommitEnabled(m table.Metadata) bool {
	return strings.EqualFold(m.Properties()[table.MetadataDeleteAfterCommitEnabledKey], "true")
}

// getMaxLogBytes returns the value of MaxLogBytesProperty, or 0 if it does not apply to m.
func getMaxLogBytes(m table.Metadata) int {
	properties := m.Properties()
	if _, isSet := properties[table.MetadataDeleteAfterCommitEnabledKey]; isSet || CheckGCEnabled(m) != nil {
		return 0
	}
	return max(properties.GetInt(MaxLogBytesProperty, 0), 0)
}

// appendMetadataLog adds the base of the commit to the metadata log, and drops the oldest entries.
func (b *builder) appendMetadataLog(location string, base *document) {
	properties := b.Properties()
	length := max(1, properties.GetInt(table.MetadataPreviousVersionsMaxKey, table.MetadataPreviousVersionsMaxDefault))
	if _, isSet := properties[table.MetadataPreviousVersionsMaxKey]; !isSet {
		if limit := getMaxLogBytes(b.document); limit > 0 {
			length = min(length, max(limit/base.estimateSize(), minLogLength))
		}
	}
	log := append(b.metadataLog, &rawValue[table.MetadataLogEntry]{
		value:   table.MetadataLogEntry{MetadataFile: location, TimestampMs: base.lastUpdatedMs},
		rawJSON: `{"timestamp-ms":` + strconv.FormatInt(base.lastUpdatedMs, 10) + `,"metadata-file":` + quoteString(location) + `}`,
	})
	log = log[max(0, len(log)-length):]
	if isExpiry(base, b.document) && len(b.snapshotLog) > 0 {
		// The current snapshots of these versions are no longer in the table's history.
		for len(log) > 1 && log[0].value.TimestampMs < b.snapshotLog[0].value.TimestampMs {
			log = log[1:]
		}
	}
	b.metadataLog = log
}

// isExpiry reports whether a commit removes snapshots and leaves file deletion to `expire`, which first checks other tables'
// references.
func isExpiry(base, next *document) bool {
	return len(next.snapshots) < len(base.snapshots) && !IsDeleteAfterCommitEnabled(next)
}

func (m *document) estimateSize() int {
	size := 1 + sumRawSizes(m.snapshots) + sumRawSizes(m.snapshotLog) + sumRawSizes(m.metadataLog)
	for _, field := range m.fields {
		size += len(field.rawJSON)
	}
	return size
}

func sumRawSizes[T any](entries []*rawValue[T]) (size int) {
	for _, entry := range entries {
		size += len(entry.rawJSON)
	}
	return size
}

// DeleteOldFiles runs after the commit from base to next. If the table's properties request it, it deletes the metadata
// files that the commit removed from the log, oldest first. A failure only leaves orphan files.
func DeleteOldFiles(ctx context.Context, base, next *Version) {
	baseDocument, baseErr := toDocument(base.Metadata)
	nextDocument, nextErr := toDocument(next.Metadata)
	isDeleteEnabled := IsDeleteAfterCommitEnabled(next.Metadata)
	if baseErr != nil || nextErr != nil || !isDeleteEnabled && (getMaxLogBytes(nextDocument) == 0 || isExpiry(baseDocument, nextDocument)) {
		return
	}
	retained := next.ListLoggedFiles()[1:]
	for _, location := range base.ListLoggedFiles()[1:] {
		if slices.Contains(retained, location) {
			return
		}
		if location == next.Location || !IsInTableLocations(nextDocument, location) {
			continue
		}
		var err error
		if IsHadoopVersionFile(location) && !isDeleteEnabled {
			err = WriteTombstone(ctx, next.Storage, location)
		} else {
			err = storage.RemoveWithChecksum(ctx, next.Storage, location)
		}
		if err != nil {
			slog.Warn("an old metadata file was not deleted", "file", location, "error", err)
			return
		}
	}
}

// ListLoggedFiles returns the metadata files that v names: its own, then those in its metadata log.
func (v *Version) ListLoggedFiles() []string {
	locations := []string{v.Location}
	for entry := range v.Metadata.PreviousFiles() {
		locations = append(locations, entry.MetadataFile)
	}
	return locations
}

// WalkLog yields the locations of the versions before v, newest first. A metadata log has a bounded
// length, so at its end WalkLog reads the oldest entry's file and continues with the log in that.
// It stops at an empty log, at a cycle, or after it has yielded a read error.
func (v *Version) WalkLog(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		isVisited := map[string]bool{}
		for location, m := v.Location, v.Metadata; ; {
			isVisited[location] = true
			for _, entry := range slices.Backward(slices.Collect(m.PreviousFiles())) {
				if location = entry.MetadataFile; !yield(location, nil) {
					return
				}
			}
			if isVisited[location] {
				return
			}
			var err error
			if m, err = ReadFile(ctx, v.Storage, location, v); err != nil {
				yield("", err)
				return
			}
		}
	}
}
