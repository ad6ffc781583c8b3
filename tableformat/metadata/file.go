package metadata

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/klauspost/compress/gzip"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
)

const (
	gzipMagic            = "\x1f\x8b"
	maxDecompressedBytes = 1 << 30
)

// ReadFile reads a plain or gzip-compressed metadata file. See Parse for known, which may be nil.
func ReadFile(ctx context.Context, s storage.Storage, location string, known *Version) (table.Metadata, error) {
	data, err := s.ReadFile(ctx, location)
	if err != nil {
		return nil, fmt.Errorf("cannot read the table's metadata: %w", err)
	}
	var m table.Metadata
	if data, err = decompress(data); err == nil {
		m, err = Parse(data, known.GetMetadata())
	}
	if err != nil {
		return nil, NewParseError(data, location, err)
	}
	return m, nil
}

func decompress(data []byte) ([]byte, error) {
	if !bytes.HasPrefix(data, []byte(gzipMagic)) {
		return data, nil
	}
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	data, err = io.ReadAll(io.LimitReader(r, maxDecompressedBytes))
	if len(data) == maxDecompressedBytes {
		return nil, errkind.TooLarge.Errorf("its decompressed size is 1 GiB or more")
	}
	return data, err
}

// WriteFile durably writes m under a new NNNNN-UUID name and returns its location, for a metastore to record. previous is
// the location of the preceding version, or "".
func WriteFile(ctx context.Context, s storage.Storage, m table.Metadata, previous string) (string, error) {
	number := 0
	prefix, _, _ := strings.Cut(path.Base(previous), "-")
	if n, err := strconv.Atoi(prefix); err == nil {
		number = n + 1
	}
	location := storage.Join(GetDirectory(m), fmt.Sprintf("%05d-%s%s", number, uuid.New(), GetFileSuffix(m)))
	err := EncodeFile(m, location, func(data []byte) error {
		if err := storage.WriteFile(ctx, s, location, data); err != nil {
			return err
		}
		return s.Sync(ctx, []string{location})
	})
	if err != nil {
		_ = s.Remove(context.WithoutCancel(ctx), location) // No catalog refers to it, and it may not exist.
		return "", fmt.Errorf("cannot write the table's metadata: %w", err)
	}
	return location, nil
}

// encodeBuffers saves each commit an allocation of the metadata file's size.
var encodeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// EncodeFile calls write with the encoded m, compressed if location ends in GzipSuffix. The bytes are reused if write
// succeeds.
func EncodeFile(m table.Metadata, location string, write func([]byte) error) error {
	doc, err := toDocument(m)
	if err != nil {
		return err
	}
	buffer := encodeBuffers.Get().(*[]byte)
	data := doc.appendJSON((*buffer)[:0])
	*buffer = data
	if strings.HasSuffix(location, GzipSuffix) {
		var compressed bytes.Buffer
		w := gzip.NewWriter(&compressed)
		_, err := w.Write(data)
		if err := errors.Join(err, w.Close()); err != nil {
			return err
		}
		data = compressed.Bytes()
	}
	if err := write(data); err != nil {
		return err // A cancelled request may still be reading the buffer.
	}
	encodeBuffers.Put(buffer)
	return nil
}

// WriteTombstone replaces an old version of a Hadoop table with an empty file. Its version number stays in use, so a delayed
// commit by any engine fails, and a reader that probes upward from it finds the current version.
func WriteTombstone(ctx context.Context, s storage.Storage, location string) error {
	return s.Replace(ctx, location, nil)
}
