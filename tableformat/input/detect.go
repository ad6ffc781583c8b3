package input

import (
	"bytes"
	"context"
	"io"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/avro"
	"icefs/tableformat/format/orc"
)

// detectedFormat is the binary format of a file with a Hive name. It reads only a file that detectBinaryFormat recognizes.
type detectedFormat struct{}

func (detectedFormat) read(ctx context.Context, file *io.SectionReader, t *boundTarget, sink batch.Sink) error {
	return detectBinaryFormat(file).read(ctx, file, t, sink)
}

func (detectedFormat) infer(ctx context.Context, file *io.SectionReader) ([]iceberg.NestedField, error) {
	return detectBinaryFormat(file).infer(ctx, file)
}

var formatsByMagic = map[string]binaryFormat{parquetMagic: parquetFormat{}, orc.Magic: orcFormat{}, avro.Magic: avroFormat{}}

// mayBeBinary reports whether a file that starts with head can have one of formatsByMagic.
func mayBeBinary(head []byte) bool {
	for magic := range formatsByMagic {
		if n := min(len(head), len(magic)); string(head[:n]) == magic[:n] {
			return true
		}
	}
	return false
}

// detectBinaryFormat returns nil for text.
func detectBinaryFormat(file io.ReaderAt) binaryFormat {
	head := make([]byte, 64<<10)
	n, _ := file.ReadAt(head, 0) // The format's reader reports an error.
	head = head[:n]
	// A text may start with a word such as ORCID. The chunk headers and indexes of ORC have zero bytes.
	if bytes.HasPrefix(head, []byte(orc.Magic)) && bytes.IndexByte(head, 0) < 0 {
		return nil
	}
	for magic, format := range formatsByMagic {
		if bytes.HasPrefix(head, []byte(magic)) {
			return format
		}
	}
	return nil
}
