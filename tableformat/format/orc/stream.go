package orc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// The values of CompressionKind.
const (
	codecNone = iota
	codecZlib
	codecSnappy
	codecLzo
	codecLz4
	codecZstd
	codecBrotli
)

const (
	chunkHeaderBytes  = 3
	defaultChunkBytes = 256 << 10
	// maxChunkBytes is the most that a chunk header can express.
	maxChunkBytes = 1 << 23
	// maxBufferedBytes bounds the decompressed chunks of all streams of a stripe.
	maxBufferedBytes = 1 << 30
	// paddingBytes is the spare capacity after a stream's bytes, so that a decoder can load a whole word at any of them.
	paddingBytes = 8
)

// stream yields the decompressed bytes of a range of the file. The zero stream is empty.
type stream struct {
	reader      *Reader
	chunks      *chunkReader
	offset, end int64 // what has not been read from the file
	buffer      []byte
	position    int // in buffer
}

// peek returns the buffered bytes, which are at least n unless the stream ends first. They are valid until the next peek.
func (s *stream) peek(n int) []byte {
	if len(s.buffer)-s.position < n && s.offset < s.end {
		s.fill(n)
	}
	return s.buffer[s.position:]
}

func (s *stream) fill(n int) {
	s.buffer, s.position = s.buffer[:copy(s.buffer, s.buffer[s.position:])], 0
	for len(s.buffer) < n && s.offset < s.end {
		chunk := s.readChunk()
		s.chunks.bufferedBytes -= cap(s.buffer)
		s.buffer = append(batch.Grow(s.buffer, len(chunk)+paddingBytes), chunk...)
		if s.chunks.bufferedBytes += cap(s.buffer); s.chunks.bufferedBytes > maxBufferedBytes {
			abort(errkind.TooLarge.Errorf("the streams of an ORC stripe need more than %d MiB; write smaller stripes", maxBufferedBytes>>20))
		}
	}
}

// take consumes n bytes, which are valid until the next call. n must be small: see appendTo.
func (s *stream) take(n int) []byte {
	data := s.peek(n)
	if len(data) < n {
		abortAsTruncated()
	}
	s.position += n
	return data[:n]
}

func abortAsTruncated() { abortAsDamaged("a stream ends before its last value") }

// appendTo consumes n bytes. dst grows only by bytes that exist.
func (s *stream) appendTo(dst []byte, n int) []byte {
	for n > 0 {
		data := s.take(max(1, min(n, len(s.peek(1)))))
		dst, n = append(batch.Grow(dst, len(data)), data...), n-len(data)
	}
	return dst
}

func (s *stream) readUvarint() uint64 {
	value, size := binary.Uvarint(s.peek(binary.MaxVarintLen64))
	if size <= 0 {
		abortAsDamaged("a stream ends before its last value, or has an integer of more than 64 bits")
	}
	s.position += size
	return value
}

// readChunk returns the next decompressed chunk, which is valid until s.chunks is used again.
func (s *stream) readChunk() []byte {
	if s.reader.codec == codecNone {
		const readBytes = 64 << 10
		return s.readStored(min(readBytes, s.end-s.offset))
	}
	header := s.readStored(chunkHeaderBytes)
	length, isOriginal := int64(header[0])>>1|int64(header[1])<<7|int64(header[2])<<15, header[0]&1 == 1
	stored := s.readStored(length)
	if isOriginal {
		return stored
	}
	chunk, err := s.chunks.decompress(s.reader.codec, stored, s.reader.maxChunkBytes)
	if errkind.GetKind(err) != "" {
		abort(err)
	} else if err != nil {
		abortAsDamaged("a chunk cannot be decompressed: %v", err)
	}
	return chunk
}

func (s *stream) readStored(n int64) []byte {
	if n > s.end-s.offset {
		abortAsDamaged("a chunk extends past the end of its stream")
	}
	s.chunks.stored = resize(s.chunks.stored, int(n))
	readAt(s.reader.file, s.chunks.stored, s.offset)
	s.offset += n
	return s.chunks.stored
}

// resize returns a slice of n elements with any values, in the memory of s if it fits.
func resize[T any](s []T, n int) []T { return batch.Grow(s[:0], n)[:n] }

// chunkReader is the working memory that the streams of a stripe share.
type chunkReader struct {
	stored, output []byte
	inflater       io.Reader
	bufferedBytes  int // the capacity of the streams' buffers
}

// acquireChunkReader returns a chunkReader that the caller puts back in chunkReaders.
func acquireChunkReader() *chunkReader {
	chunks := chunkReaders.Get().(*chunkReader)
	chunks.bufferedBytes = 0
	return chunks
}

var (
	chunkReaders   = sync.Pool{New: func() any { return &chunkReader{inflater: flate.NewReader(nil)} }}
	getZstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
	})
	errChunkTooLarge = errors.New("it is larger than the file's compression block size")
)

func (c *chunkReader) decompress(codec uint64, src []byte, maxBytes int) ([]byte, error) {
	// The zstd decoder is faster if it may write past the end of its output.
	const spareBytes = 64
	c.output = resize(c.output, maxBytes+spareBytes)
	switch codec {
	case codecZlib:
		_ = c.inflater.(flate.Resetter).Reset(bytes.NewReader(src), nil) // It never fails.
		return readToEnd(c.output, c.inflater)
	case codecSnappy:
		if n, err := s2.DecodedLen(src); err == nil && n > maxBytes {
			return nil, errChunkTooLarge
		}
		return s2.Decode(c.output, src)
	case codecLz4:
		n, err := lz4.UncompressBlock(src, c.output)
		return c.output[:n], err
	case codecZstd:
		decoder, err := getZstdDecoder()
		if err != nil {
			return nil, err
		}
		return decoder.DecodeAll(src, c.output[:0])
	case codecBrotli:
		return readToEnd(c.output, brotli.NewReader(bytes.NewReader(src)))
	case codecLzo:
		return nil, errkind.Unsupported.Errorf("the ORC file is compressed with LZO, which icefs cannot read; use zstd, zlib, snappy or lz4")
	}
	return nil, errkind.Unsupported.Errorf("the ORC compression kind %d is not supported", codec)
}

// readToEnd reads all of r into dst. Unlike io.ReadFull, it distinguishes the end of r from truncated input.
func readToEnd(dst []byte, r io.Reader) ([]byte, error) {
	for size := 0; size < len(dst); {
		n, err := r.Read(dst[size:])
		if size += n; err == io.EOF {
			return dst[:size], nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, errChunkTooLarge
}
