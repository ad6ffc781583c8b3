package avro

import (
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
	"github.com/ulikunitz/xz"

	"icefs/tableformat/base/errkind"
)

const (
	// Magic starts a container file.
	Magic         = "Obj\x01"
	maxBlockBytes = 1 << 30
	deflateLevel  = 2
)

// The Avro specification defines a container's header and blocks as records.
// They are decoded as such because ocf.Reader does not expose blocks.
var (
	headerSchema = avro.MustParse(`{"type":"record","name":"Header","fields":[
		{"name":"Metadata","type":{"type":"map","values":"bytes"}},{"name":"Sync","type":{"type":"fixed","name":"Sync","size":16}}]}`)
	blockSchema = avro.MustParse(`{"type":"record","name":"Block","fields":[
		{"name":"RecordCount","type":"long"},{"name":"Data","type":"bytes"},{"name":"Sync","type":{"type":"fixed","name":"Sync","size":16}}]}`)
)

// Container is an object container file, split into blocks that can be decoded in any order.
type Container struct {
	Metadata map[string][]byte
	Sync     [16]byte
	Schema   *Type
	Blocks   []Block
}

// Block is a sequence of compressed records.
type Block struct {
	RecordCount int
	Data        []byte
	Sync        [16]byte
}

// ParseContainer parses the header of file and locates its blocks. The result aliases file.
func ParseContainer(file []byte) (*Container, error) {
	container, rest, err := parseHeader(file)
	if err != nil {
		return nil, err
	}
	container.Blocks, err = container.parseBlocks(rest)
	return container, err
}

var errDamagedHeader = errors.New("the Avro file is truncated or damaged in its header")

// parseHeader returns a container without blocks, and the bytes that follow the header.
func parseHeader(file []byte) (_ *Container, rest []byte, err error) {
	rest, ok := bytes.CutPrefix(file, []byte(Magic))
	if !ok {
		return nil, nil, errors.New("not an Avro file: the magic number is missing")
	}
	container := &Container{}
	if rest, err = headerSchema.Decode(rest, container, avro.AliasInput()); err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errDamagedHeader, err)
	}
	schema, err := parseSchema(string(container.Metadata["avro.schema"]))
	container.Schema = schema.root
	return container, rest, err
}

func (c *Container) parseBlocks(data []byte) (blocks []Block, err error) {
	for len(data) > 0 {
		var block Block
		if data, err = blockSchema.Decode(data, &block, avro.AliasInput()); err != nil {
			return nil, fmt.Errorf("the Avro file is truncated or damaged: %w", err)
		}
		if block.RecordCount < 0 || block.Sync != c.Sync {
			return nil, fmt.Errorf("the Avro file is truncated or damaged: block %d has a wrong sync marker or a negative record count", len(blocks))
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

// DecodeBlocks calls decodeRecord for each record of blocks. decodeRecord must consume
// the whole record, and the slices that it reads are valid until it returns.
func (c *Container) DecodeBlocks(blocks []Block, decodeRecord func(*Cursor) error) (err error) {
	defer errkind.Recover(&err)
	d := decompressors.Get().(*decompressor)
	defer decompressors.Put(d)
	var cursor Cursor
	for _, block := range blocks {
		data, err := c.decompressBlock(d, block, maxBlockBytes)
		if err != nil {
			return err
		}
		if block.RecordCount > len(data) {
			return fmt.Errorf("an Avro block of %d bytes declares %d records", len(data), block.RecordCount)
		}
		cursor = Cursor{Data: data}
		for range block.RecordCount {
			if err := decodeRecord(&cursor); err != nil {
				return err
			}
		}
		if !cursor.IsAtEnd() {
			return fmt.Errorf("an Avro block has %d bytes after its last record", len(data)-cursor.Offset)
		}
	}
	return nil
}

func (c *Container) decompressBlock(d *decompressor, block Block, maxBytes int64) ([]byte, error) {
	data, err := d.decompress(string(c.Metadata["avro.codec"]), block.Data, maxBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot decompress an Avro block: %w", err)
	}
	return data, nil
}

// decompressor replaces ocf's deflate decoder, with which a large manifest takes 1.8 times the CPU time. ocf has no bzip2 or xz.
type decompressor struct {
	input, output bytes.Buffer
	inflater      io.Reader
}

var (
	decompressors = sync.Pool{New: func() any { return &decompressor{inflater: flate.NewReader(nil)} }}
	zstdCodec     = sync.OnceValue(func() ocf.Codec { return ocf.MustZstdCodec(nil, []zstd.DOption{zstd.WithDecoderConcurrency(0)}) })
)

func (d *decompressor) decompress(codecName string, data []byte, maxBytes int64) ([]byte, error) {
	switch codecName {
	case "", "null":
		return data, nil
	case "deflate":
		_ = d.inflater.(flate.Resetter).Reset(bytes.NewReader(data), nil) // It never fails.
		return d.readAll(d.inflater, maxBytes)
	case "bzip2":
		return d.readAll(bzip2.NewReader(bytes.NewReader(data)), maxBytes)
	case "xz":
		r, err := xz.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return d.readAll(r, maxBytes)
	case "snappy":
		return ocf.SnappyCodec().(ocf.BoundedDecompressor).DecompressBounded(data, maxBytes)
	case "zstandard":
		return zstdCodec().(ocf.BoundedDecompressor).DecompressBounded(data, maxBytes)
	}
	return nil, errkind.Unsupported.Errorf("the codec %q is not supported", codecName)
}

func (d *decompressor) readAll(r io.Reader, maxBytes int64) ([]byte, error) {
	d.output.Reset()
	size, err := d.output.ReadFrom(io.LimitReader(r, maxBytes+1))
	if size > maxBytes {
		return nil, fmt.Errorf("its decompressed size exceeds %d bytes", maxBytes)
	}
	return d.output.Bytes(), err
}

// deflateCodec replaces ocf's deflate encoder, which is slower on the small files of each commit.
type deflateCodec struct {
	ocf.Codec
	output   bytes.Buffer
	deflater *flate.Writer
}

var deflateCodecs = sync.Pool{New: func() any {
	deflater, _ := flate.NewWriter(nil, deflateLevel) // It fails only for an invalid level.
	return &deflateCodec{Codec: ocf.DeflateCodec(deflateLevel), deflater: deflater}
}}

// Compress returns bytes that are valid until the next call.
func (c *deflateCodec) Compress(block []byte) ([]byte, error) {
	c.output.Reset()
	c.deflater.Reset(&c.output)
	_, _ = c.deflater.Write(block) // Close returns the error too.
	err := c.deflater.Close()
	return c.output.Bytes(), err
}

// EncodeContainer returns a deflate-compressed file of recordCount records. appendRecord appends the one at index to dst.
func EncodeContainer(
	schemaText string, metadata map[string][]byte, recordCount int, appendRecord func(dst []byte, index int) []byte,
) ([]byte, error) {
	schema, err := parseSchema(schemaText)
	if err != nil {
		return nil, err
	}
	codec := deflateCodecs.Get().(*deflateCodec)
	defer deflateCodecs.Put(codec)
	var file bytes.Buffer
	writer, err := ocf.NewWriter(&file, schema.Schema, ocf.WithCodec(codec), ocf.WithMetadata(metadata))
	record := make([]byte, 0, 1024)
	for i := 0; i < recordCount && err == nil; i++ {
		record = appendRecord(record[:0], i)
		_, err = writer.Write(record)
	}
	if err == nil {
		err = writer.Close()
	}
	return file.Bytes(), err
}
