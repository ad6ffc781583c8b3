package control

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/text"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/metadata"
)

type valueRule struct {
	keys        []string
	description string
	isValid     func(value string) bool
}

// valueRules cover the properties whose invalid values would fail a later write by icefs or Spark.
var valueRules = []valueRule{
	newIntegerRule(1, "write.target-file-size-bytes", "write.delete.target-file-size-bytes", "write.parquet.row-group-size-bytes",
		"write.parquet.page-size-bytes", "write.parquet.page-row-limit", "write.parquet.dict-size-bytes",
		"write.parquet.bloom-filter-max-bytes", "commit.manifest.target-size-bytes", "history.expire.min-snapshots-to-keep",
		"history.expire.max-ref-age-ms", metadata.MaxLogBytesProperty),
	newIntegerRule(0, "write.metadata.previous-versions-max", "write.metadata.metrics.max-inferred-column-defaults",
		"write.summary.partition-limit", "commit.retry.num-retries", "commit.retry.min-wait-ms", "commit.retry.max-wait-ms",
		"commit.retry.total-timeout-ms", "commit.manifest.min-count-to-merge", "history.expire.max-snapshot-age-ms"),
	newEnumRule("true false", "write.metadata.delete-after-commit.enabled", "write.object-storage.enabled",
		"write.object-storage.partitioned-paths", "write.wap.enabled", "write.spark.fanout.enabled",
		"write.spark.accept-any-schema", "engine.hive.enabled", "engine.hive.lock-enabled",
		"commit.manifest-merge.enabled", "gc.enabled", maintenance.SkipSharedFileCheckProperty, tableformat.MergeSchemaProperty),
	newEnumRule("parquet avro orc", "write.format.default", "write.delete.format.default"),
	newEnumRule("none gzip", "write.metadata.compression-codec"),
	newEnumRule("none hash range", "write.distribution-mode", "write.delete.distribution-mode",
		"write.update.distribution-mode", "write.merge.distribution-mode"),
	newEnumRule("copy-on-write merge-on-read", "write.delete.mode", "write.update.mode", "write.merge.mode"),
	newEnumRule("serializable snapshot", "write.delete.isolation-level", "write.update.isolation-level", "write.merge.isolation-level"),
	newEnumRule("partition file", "write.delete.granularity"),
	{
		keys:        []string{"write.data.path", "write.metadata.path"},
		description: "an absolute path or URI without ..",
		isValid: func(value string) bool {
			absolute := path.IsAbs(value) || strings.HasPrefix(value, "file:/") || strings.Contains(value, "://")
			return absolute && !slices.Contains(strings.Split(value, "/"), "..")
		},
	},
}

func newIntegerRule(minValue int64, keys ...string) valueRule {
	description := "an integer of at least " + strconv.FormatInt(minValue, 10)
	return valueRule{keys, description, func(value string) bool {
		n, err := strconv.ParseInt(value, 10, 64)
		return err == nil && n >= minValue
	}}
}

func newEnumRule(words string, keys ...string) valueRule {
	choices := strings.Fields(words)
	return valueRule{keys, joinWithOr(choices), func(value string) bool { return slices.Contains(choices, strings.ToLower(value)) }}
}

// checkProperty rejects a value when it is set, instead of at every later insert.
func checkProperty(key, value string) error {
	if cause, isRejected := rejectedProperties[key]; isRejected {
		return errkind.Unsupported.Errorf("%s cannot be set: %s", key, cause)
	}
	for _, rule := range valueRules {
		if slices.Contains(rule.keys, key) && !rule.isValid(value) {
			return errkind.Invalid.Errorf("%s must be %s, not %q", key, rule.description, truncateText(redact.Value(key, value), 60))
		}
	}
	properties := iceberg.Properties{key: value}
	var err error
	switch {
	case key == layout.ViewProperty:
		if err = layout.CheckView(value); err != nil {
			err = fmt.Errorf("%s: %w", key, err)
		}
	case text.IsSetting(key):
		_, err = text.ParseSettings(properties)
	case strings.HasPrefix(key, "icefs.") && !slices.ContainsFunc(valueRules, func(r valueRule) bool { return slices.Contains(r.keys, key) }):
		return errkind.Invalid.Errorf("there is no property %s; expected icefs.view, icefs.sole-owner, icefs.timezone, icefs.csv.*, %s or %s",
			key, tableformat.MergeSchemaProperty, metadata.MaxLogBytesProperty)
	case strings.HasPrefix(key, "write."):
		_, err = parquet.ParseOptions(properties)
	}
	if err != nil {
		return errkind.Invalid.Errorf("%s", strings.ReplaceAll(err.Error(), value, redact.Value(key, value)))
	}
	return nil
}
