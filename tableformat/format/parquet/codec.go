package parquet

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	brotlicodec "github.com/parquet-go/parquet-go/compress/brotli"
	gzipcodec "github.com/parquet-go/parquet-go/compress/gzip"
	lz4codec "github.com/parquet-go/parquet-go/compress/lz4"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"

	"icefs/tableformat/base/errkind"
)

// A compressor returns src compressed, in dst's memory if it fits. It is safe for concurrent use.
type compressor func(dst, src []byte) ([]byte, error)

// codecsByName has the values of write.parquet.compression-codec. "lz4" writes LZ4_RAW, because readers disagree on the framing of
// LZ4.
var codecsByName = map[string]format.CompressionCodec{
	"": format.Zstd, "zstd": format.Zstd, "snappy": format.Snappy, "gzip": format.Gzip, "brotli": format.Brotli,
	"lz4": format.Lz4Raw, "lz4_raw": format.Lz4Raw, "uncompressed": format.Uncompressed, "none": format.Uncompressed,
}

// newCompressor treats level 0 as the codec's default, or for zstd as its fastest level. isHighEntropy disables the entropy coding
// of blocks without matches, which saves little on such data.
func newCompressor(codec format.CompressionCodec, level int, isHighEntropy bool) compressor {
	switch codec {
	case format.Zstd:
		return newZstdCompressor(level, isHighEntropy)
	case format.Snappy:
		return func(dst, src []byte) ([]byte, error) { return s2.EncodeSnappy(dst[:cap(dst)], src), nil }
	case format.Gzip:
		return (&gzipcodec.Codec{Level: min(max(cmp.Or(level, gzip.DefaultCompression), gzip.DefaultCompression), gzip.BestCompression)}).Encode
	case format.Brotli:
		return (&brotlicodec.Codec{Quality: min(max(level, 1), brotli.BestCompression)}).Encode
	case format.Lz4Raw:
		return (&lz4codec.Codec{Level: lz4codec.Fastest}).Encode
	}
	return func(dst, src []byte) ([]byte, error) { return append(dst[:0], src...), nil }
}

// zstdEncoders is indexed by encoder level and isHighEntropy. Encoders are expensive to create.
var zstdEncoders [zstd.SpeedBestCompression + 1][2]pool[zstdEncoder]

type zstdEncoder struct{ *zstd.Encoder }

func newZstdCompressor(level int, isHighEntropy bool) compressor {
	speed := min(zstd.EncoderLevelFromZstd(level), zstd.SpeedBestCompression) // Above it, an encoder takes 100 MB.
	encoders := &zstdEncoders[speed][boolToInt(isHighEntropy)]
	return func(dst, src []byte) (_ []byte, err error) {
		e := encoders.get()
		if e.Encoder == nil {
			// WithWindowSize must precede WithEncoderLevel, which would otherwise halve the block size.
			e.Encoder, err = zstd.NewWriter(nil, zstd.WithWindowSize(1<<20), zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1),
				zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true), zstd.WithAllLitEntropyCompression(!isHighEntropy))
			if err != nil {
				return nil, err
			}
		}
		defer encoders.put(e)
		return e.EncodeAll(src, dst[:0]), nil
	}
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

var errSizeMismatch = errors.New("its size differs from uncompressed_page_size")

// decompress fills dst exactly. Unlike parquet-go's Codec.Decode, it never allocates for a size that src declares.
func decompress(codec format.CompressionCodec, dst, src []byte) (err error) {
	if len(dst) == 0 {
		return nil
	}
	n := 0
	switch codec {
	case format.Uncompressed:
		n = len(src)
		copy(dst, src)
	case format.Snappy:
		if n, err = s2.DecodedLen(src); err == nil && n == len(dst) {
			_, err = s2.Decode(dst, src)
		}
	case format.Zstd:
		n, err = decompressZstd(dst, src)
	case format.Gzip:
		r := gzipReaders.get()
		defer gzipReaders.put(r)
		if err = r.Reset(bytes.NewReader(src)); err == nil {
			n, err = readExactly(dst, r)
		}
	case format.Brotli:
		n, err = readExactly(dst, brotli.NewReader(bytes.NewReader(src)))
	case format.Lz4, format.Lz4Raw:
		if codec == format.Lz4 && decompressHadoopLz4(dst, src) {
			return nil
		}
		n, err = lz4.UncompressBlock(src, dst)
	default:
		return errkind.Unsupported.Errorf("the Parquet file is compressed with %s, which icefs cannot read", codec)
	}
	if err == nil && n != len(dst) {
		err = errSizeMismatch
	}
	if err != nil {
		return newDamagedError("a %s page cannot be decompressed: %v", codec, err)
	}
	return nil
}

func decompressZstd(dst, src []byte) (int, error) {
	decoder, err := zstdDecoder()
	if err != nil {
		return 0, err
	}
	out, err := decoder.DecodeAll(src, dst[:0])
	if len(out) > 0 && &out[0] != &dst[0] {
		copy(dst, out)
	}
	return len(out), err
}

var gzipReaders pool[gzip.Reader]

// readExactly also reads the end of the stream, where its checksum is verified.
func readExactly(dst []byte, r io.Reader) (int, error) {
	n, err := io.ReadFull(r, dst)
	if err != nil {
		return n, err
	}
	if _, err := io.ReadFull(r, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return n, cmp.Or(err, errSizeMismatch)
	}
	return n, nil
}

// decompressHadoopLz4 decompresses src, and reports whether it has Hadoop's framing: length-prefixed blocks of length-prefixed
// compressed parts. Other writers store an unframed block under the same codec number.
func decompressHadoopLz4(dst, src []byte) bool {
	for remainingBlockBytes := 0; len(src) >= 4; {
		size := int(binary.BigEndian.Uint32(src))
		if src = src[4:]; remainingBlockBytes == 0 {
			remainingBlockBytes = size
			continue
		}
		if size > len(src) || remainingBlockBytes > len(dst) {
			return false
		}
		n, err := lz4.UncompressBlock(src[:size], dst[:remainingBlockBytes])
		if err != nil {
			return false
		}
		src, dst, remainingBlockBytes = src[size:], dst[n:], remainingBlockBytes-n
	}
	return len(src) == 0 && len(dst) == 0
}
