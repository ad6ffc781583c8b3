package control

import (
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/catalog"
	"icefs/tableformat/fanout"
)

// icebergPrefixes start the names of Iceberg's own table properties.
var icebergPrefixes = []string{
	"write.", "commit.", "history.", "gc.", "read.", "encryption.", "engine.", "compatibility.", "identifier-fields", "sort-order",
}

// honoredProperties has each Iceberg property that icefs implements, with the implemented values, or nil for all.
// A key that ends in a dot is a prefix. docs/properties.md lists the same keys.
var honoredProperties = map[string][]string{
	"write.data.path": nil, "write.metadata.path": nil, "write.object-storage.enabled": nil, "write.object-storage.partitioned-paths": nil,
	"write.parquet.compression-codec": nil, "write.parquet.compression-level": nil, "write.target-file-size-bytes": nil,
	"write.parquet.row-group-size-bytes": nil, "write.parquet.page-size-bytes": nil, "write.parquet.dict-size-bytes": nil,
	"write.parquet.stats-enabled.column.": nil,
	"write.metadata.metrics.default":      nil, "write.metadata.metrics.column.": nil, "write.metadata.metrics.max-inferred-column-defaults": nil,
	"write.metadata.compression-codec": nil, "write.metadata.delete-after-commit.enabled": nil, "write.metadata.previous-versions-max": nil,
	"commit.retry.total-timeout-ms": nil, "commit.manifest-merge.enabled": nil,
	"commit.manifest.min-count-to-merge": nil, "commit.manifest.target-size-bytes": nil,
	"history.expire.min-snapshots-to-keep": nil, "history.expire.max-ref-age-ms": nil, "gc.enabled": nil,
	"engine.hive.enabled": nil, "engine.hive.lock-enabled": nil,
	"write.delete.mode": nil, "write.merge.mode": nil,
	// Every commit is serializable, which meets either level.
	"write.delete.isolation-level": nil, "write.update.isolation-level": nil, "write.merge.isolation-level": nil,

	"write.format.default": {"parquet"}, "write.parquet.page-version": {"v1"}, "write.wap.enabled": {"false"},
	"write.update.mode": {"copy-on-write"}, "write.delete.format.default": {"parquet"}, "write.delete.granularity": {"file"},
}

const deprecatedPathCause = "it is deprecated, and Spark refuses to write to a table that has it: use write.data.path"

// rejectedProperties would prevent icefs or Spark from writing to the table.
var rejectedProperties = map[string]string{
	catalog.EncryptionKeyProperty:   "icefs cannot encrypt",
	fanout.LocationProviderProperty: "icefs cannot run a Java location provider",
	"write.object-storage.path":     deprecatedPathCause,
	"write.folder-storage.path":     deprecatedPathCause,
}

func isIgnoredProperty(key, value string) bool {
	for honoredKey, values := range honoredProperties {
		if key == honoredKey || strings.HasSuffix(honoredKey, ".") && strings.HasPrefix(key, honoredKey) {
			return values != nil && !slices.Contains(values, strings.ToLower(value))
		}
	}
	return slices.ContainsFunc(icebergPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// describeIgnoredProperties returns a suffix for a result message that lists the Iceberg properties that icefs ignores.
func describeIgnoredProperties(properties iceberg.Properties) string {
	ignored := slices.DeleteFunc(slices.Sorted(maps.Keys(properties)), func(key string) bool { return !isIgnoredProperty(key, properties[key]) })
	if len(ignored) == 0 {
		return ""
	}
	return " (stored for other engines, with no effect on icefs: " + truncateText(strings.Join(ignored, ", "), 400) + ")"
}
