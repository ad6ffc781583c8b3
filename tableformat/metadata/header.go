package metadata

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"

	"github.com/google/uuid"
	"github.com/klauspost/compress/gzip"

	"icefs/tableformat/storage"
)

// fileHeader identifies a metadata file of any format version. Writers put these fields before the snapshots, so they can be
// read without the table's history.
type fileHeader struct {
	tableUUID     uuid.UUID // uuid.Nil in an early v1 table
	lastUpdatedMs int64
}

// readHeader returns nil for a file that is not table metadata, such as a truncated one. It fails only on a storage error.
func readHeader(ctx context.Context, s storage.Storage, location string) (*fileHeader, error) {
	file, err := s.Open(ctx, location, -1)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	source := &errorRecorder{reader: io.NewSectionReader(storage.NewReaderAt(ctx, file), 0, file.Size())}
	return decodeHeader(bufio.NewReader(source)), source.err
}

func decodeHeader(buffered *bufio.Reader) *fileHeader {
	var text io.Reader = buffered
	if magic, _ := buffered.Peek(len(gzipMagic)); string(magic) == gzipMagic {
		decompressed, err := gzip.NewReader(buffered)
		if err != nil {
			return nil
		}
		text = io.LimitReader(decompressed, maxDecompressedBytes)
	}
	decoder := jsontext.NewDecoder(text, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil
	}
	var header fileHeader
	for hasUUID, hasTime := false, false; !hasUUID || !hasTime; {
		key, err := decoder.ReadToken()
		switch {
		case err != nil:
		case key.Kind() == '}' && hasTime:
			return &header
		case key.String() == "table-uuid":
			hasUUID, err = true, json.UnmarshalDecode(decoder, &header.tableUUID)
		case key.String() == "last-updated-ms":
			hasTime, err = true, json.UnmarshalDecode(decoder, &header.lastUpdatedMs)
		default:
			err = decoder.SkipValue()
		}
		if err != nil {
			return nil
		}
	}
	return &header
}

// errorRecorder distinguishes a read error from a syntax error, which the decoders do not.
type errorRecorder struct {
	reader io.Reader
	err    error
}

func (r *errorRecorder) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	if err != nil && err != io.EOF {
		r.err = err
	}
	return n, err
}
