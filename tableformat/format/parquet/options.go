package parquet

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
)

const (
	// maxRowGroupBytes bounds the rows of a row group, since all are in memory at once.
	maxRowGroupBytes       = 32 << 20
	defaultPageBytes       = 1 << 20
	defaultDictionaryBytes = 2 << 20
	defaultTargetFileBytes = 512 << 20
	defaultInferredColumns = 100
	defaultBoundLength     = 16

	codecProperty       = "write.parquet.compression-codec"
	metricsProperty     = "write.metadata.metrics.default"
	columnMetricsPrefix = "write.metadata.metrics.column."
	columnStatsPrefix   = "write.parquet.stats-enabled.column."
)

// Options are a table's write properties. A zero field takes its default.
type Options struct {
	// Codec is a value of write.parquet.compression-codec.
	Codec string
	Level int
	// RowGroupBytes limits the in-memory size of a row group's rows.
	RowGroupBytes   int
	PageBytes       int
	DictionaryBytes int
	// TargetFileBytes is for callers that start a new file when one is full.
	TargetFileBytes int

	defaultMetrics *metricsMode
	columnMetrics  map[string]metricsMode
	// maxInferredColumns is how many columns have metrics when no property gives their mode.
	maxInferredColumns *int
	// isStatsDisabled has the columns whose bounds are omitted from both footers and manifests.
	isStatsDisabled map[string]bool
}

// metricsMode is what a manifest records about a column.
type metricsMode struct {
	hasCounts, hasBounds bool
	boundLength          int // 0 for no truncation
	// isStatsDisabled overrides hasBounds, and also applies to the footer.
	isStatsDisabled bool
}

// ParseOptions reads a table's properties.
func ParseOptions(props iceberg.Properties) (Options, error) {
	o := Options{Codec: strings.ToLower(strings.TrimSpace(props[codecProperty]))}
	if _, ok := codecsByName[o.Codec]; !ok {
		return o, errkind.Unsupported.Errorf("the table property %s is %q; icefs writes zstd, snappy, gzip, lz4, brotli or uncompressed", codecProperty, o.Codec)
	}
	inferred := defaultInferredColumns
	o.maxInferredColumns = &inferred
	for _, setting := range []struct {
		key    string
		target *int
	}{
		{"write.parquet.compression-level", &o.Level},
		{"write.parquet.row-group-size-bytes", &o.RowGroupBytes},
		{"write.parquet.page-size-bytes", &o.PageBytes},
		{"write.parquet.dict-size-bytes", &o.DictionaryBytes},
		{"write.target-file-size-bytes", &o.TargetFileBytes},
		{"write.metadata.metrics.max-inferred-column-defaults", &inferred},
	} {
		text, ok := props[setting.key]
		if !ok {
			continue
		}
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || (n < 1 && strings.HasSuffix(setting.key, "-bytes")) {
			return o, errkind.Invalid.Errorf("the table property %s is %q, but must be an integer, and a size must be positive",
				setting.key, text)
		}
		*setting.target = n
	}
	if inferred < 0 {
		inferred = defaultInferredColumns
	}
	err := o.readMetricsModes(props)
	return o.withDefaults(), err
}

func (o Options) withDefaults() Options {
	o.TargetFileBytes = cmp.Or(o.TargetFileBytes, defaultTargetFileBytes)
	o.RowGroupBytes = min(cmp.Or(o.RowGroupBytes, maxRowGroupBytes), maxRowGroupBytes, o.TargetFileBytes)
	o.PageBytes = min(cmp.Or(o.PageBytes, defaultPageBytes), maxRowGroupBytes)
	o.DictionaryBytes = min(cmp.Or(o.DictionaryBytes, defaultDictionaryBytes), maxRowGroupBytes)
	return o
}

var metricsModePattern = regexp.MustCompile(`^(?:none|counts|full|truncate\(0*([1-9]\d{0,8})\))$`)

func (o *Options) readMetricsModes(props iceberg.Properties) error {
	o.columnMetrics, o.isStatsDisabled = map[string]metricsMode{}, map[string]bool{}
	for key, text := range props {
		if column, ok := strings.CutPrefix(key, columnStatsPrefix); ok {
			o.isStatsDisabled[column] = !strings.EqualFold(text, "true")
		}
		column, isPerColumn := strings.CutPrefix(key, columnMetricsPrefix)
		if !isPerColumn && key != metricsProperty {
			continue
		}
		match := metricsModePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
		if match == nil {
			return errkind.Invalid.Errorf("the table property %s is %q; the valid values are none, counts, truncate(N) or full", key, text)
		}
		mode := metricsMode{hasCounts: match[0] != "none", hasBounds: match[0] != "none" && match[0] != "counts"}
		mode.boundLength, _ = strconv.Atoi(match[1]) // Empty gives 0.
		if isPerColumn {
			o.columnMetrics[column] = mode
		} else {
			o.defaultMetrics = &mode
		}
	}
	return nil
}

// getMetricsMode returns the mode of the leaf with this dotted name and index.
func (o *Options) getMetricsMode(name string, index int) metricsMode {
	mode, ok := o.columnMetrics[name]
	switch {
	case ok:
	case o.defaultMetrics != nil:
		mode = *o.defaultMetrics
	case o.maxInferredColumns == nil || index < *o.maxInferredColumns:
		mode = metricsMode{hasCounts: true, hasBounds: true, boundLength: defaultBoundLength}
	}
	mode.isStatsDisabled = o.isStatsDisabled[name]
	return mode
}
