// Package input converts input files to typed batches of a table's schema, or reports the line, column and value that prevent it.
//
// Text is read while it is being written. One goroutine decompresses it (textreader.go) and splits it at record
// boundaries into chunks (chunker.go). A decoderPool decodes each chunk into batches and writes them to the sink. The
// fast path does not track positions, so a chunk that fails is decoded again record by record. The error that is earliest
// in the file is reported. Parquet, ORC and Avro are read from a complete file, with row groups in parallel (columnar.go).
//
// Columns match by name. A missing column gets its value from the path or the schema (target.go). If a file is ambiguous, the
// error names the table property that resolves it. An empty file yields no batch, and a header-only file yields one empty batch.
//
// With Target.Reject, an invalid row is reported instead of failing the file (reject.go). infer.go infers the schema of a
// new table from several files, and schemachange.go the changes that an existing table needs.
//
// To add a format, implement textFormat or binaryFormat, and register it in formatsByExtension.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// Format selects the reader of a file. Formats compare with ==.
type Format struct {
	// Both are set for a Hive name such as 000000_0, where the file's first bytes decide.
	text   textFormat
	binary binaryFormat
}

// textFormat is read sequentially, so it can be read while it is being written.
type textFormat interface {
	read(ctx context.Context, r io.Reader, t *boundTarget, sink batch.Sink) error
	// infer adds the text's columns and values to in.columns.
	infer(ctx context.Context, r io.Reader, in *inference) error
}

// binaryFormat needs random access to a complete file.
type binaryFormat interface {
	read(ctx context.Context, file *io.SectionReader, t *boundTarget, sink batch.Sink) error
	infer(ctx context.Context, file *io.SectionReader) ([]iceberg.NestedField, error)
}

var formatsByExtension = map[string]Format{
	".csv":     {text: delimitedFormat{defaultDelimiter: ',', alwaysQuotes: true}},
	".tsv":     {text: delimitedFormat{defaultDelimiter: '\t'}},
	".txt":     {text: delimitedFormat{defaultDelimiter: '\t'}},
	".json":    {text: jsonFormat{mayBeDocument: true}},
	".jsonl":   {text: jsonFormat{}},
	".ndjson":  {text: jsonFormat{}},
	".parquet": {binary: parquetFormat{}},
	".parq":    {binary: parquetFormat{}},
	".orc":     {binary: orcFormat{}},
	".avro":    {binary: avroFormat{}},
}

// compressionSuffixes may follow the extension of a textFormat.
var compressionSuffixes = []string{".gz", ".zst", ".bz2", ".xz", deflateSuffix}

const deflateSuffix = ".deflate"

// DescribeExtensions lists the extensions that GetFormat accepts, as a phrase for error messages.
func DescribeExtensions() string {
	var streamed, others []string
	for _, extension := range slices.Sorted(maps.Keys(formatsByExtension)) {
		if formatsByExtension[extension].IsStreamable() {
			streamed = append(streamed, extension)
		} else {
			others = append(others, extension)
		}
	}
	return fmt.Sprintf("%s (each also with %s), or %s", joinWithOr(streamed), joinWithOr(compressionSuffixes), joinWithOr(others))
}

// joinWithOr formats two or more items as "a, b or c".
func joinWithOr(items []string) string {
	last := len(items) - 1
	return strings.Join(items[:last], ", ") + " or " + items[last]
}

// hiveNamePattern matches the extensionless file names of Hive, MapReduce, Spark and Trino.
var hiveNamePattern = regexp.MustCompile(`^(\d{6}_\d+(_copy_\d+)*|part-([mr]-)?\d{5,}([-_][0-9a-f-]+)?(\.c\d{3})?|\d{8}_\d{6}_\d{5}_[a-z0-9]{5}_[0-9a-z-]+)$`)

// sparkNamePattern matches the names of Spark's files, without their extension.
var sparkNamePattern = regexp.MustCompile(`^part-\d{5,}-.+[-.]c\d{3}$`)

// GetFormat returns the format for a data file name. Compression other than deflate is detected later, from the file's first bytes.
func GetFormat(name string) (Format, bool) {
	name, suffix := cutCompressionSuffix(strings.ToLower(name))
	extension := path.Ext(name)
	f, ok := formatsByExtension[extension]
	switch isSpark := sparkNamePattern.MatchString(strings.TrimSuffix(name, extension)); {
	case hiveNamePattern.MatchString(name):
		f = Format{text: delimitedFormat{defaultDelimiter: hiveDelimiter, isHive: true}, binary: detectedFormat{}}
	case !ok, suffix != "" && !f.IsStreamable():
		return Format{}, false
	case isSpark && extension == ".csv":
		f.text = delimitedFormat{defaultDelimiter: ',', alwaysQuotes: true, isSpark: true}
	case isSpark && extension == ".json":
		f.text = jsonFormat{}
	}
	if suffix == deflateSuffix {
		f = Format{text: deflatedFormat{f.text}}
	}
	return f, true
}

// cutCompressionSuffix takes a name in lower case. suffix is empty if it has none.
func cutCompressionSuffix(name string) (inner, suffix string) {
	if suffix := path.Ext(name); slices.Contains(compressionSuffixes, suffix) {
		return strings.TrimSuffix(name, suffix), suffix
	}
	return name, ""
}

// ParseFormat returns the format whose usual extension is name, such as csv, ignoring case.
func ParseFormat(name string) (Format, bool) {
	f, ok := formatsByExtension["."+strings.ToLower(name)]
	return f, ok
}

// IsStreamable reports whether NewStream accepts the format. Other formats need ReadFile.
func (f Format) IsStreamable() bool { return f.text != nil && f.binary == nil }

// ResolveByContent returns the text format of a file with a Hive name, if its first bytes rule out the binary formats.
// Otherwise it returns f.
func (f Format) ResolveByContent(head []byte) Format {
	if f.text != nil && !mayBeBinary(head) {
		f.binary = nil
	}
	return f
}

// isBinary reports whether f.binary reads file, rather than f.text.
func (f Format) isBinary(file io.ReaderAt) bool {
	return f.text == nil || f.binary != nil && detectBinaryFormat(file) != nil
}

// ReadFile writes the rows of a complete file to sink. It does not change the file offset.
func ReadFile(ctx context.Context, file *os.File, f Format, to Target, sink batch.Sink) (err error) {
	defer errkind.Recover(&err)
	t, err := bindTarget(to)
	if err != nil {
		return err
	}
	content, err := newSectionReader(file)
	if err != nil || content.Size() == 0 {
		return err
	}
	if f.isBinary(content) {
		return f.binary.read(ctx, content, t, sink)
	}
	return f.text.read(ctx, content, t, sink)
}

func newSectionReader(file *os.File) (*io.SectionReader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// classifyAsInvalid gives err the kind errkind.Invalid, unless it has a kind or is a context error.
func classifyAsInvalid(err error) error {
	if err == nil || errkind.GetKind(err) != "" || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errkind.Invalid.Errorf("%w", err)
}
