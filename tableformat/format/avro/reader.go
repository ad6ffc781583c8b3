package avro

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/filefield"
)

const (
	maxHeaderBytes = 64 << 20
	// maxDataBlockBytes bounds a block of a data file, both stored and decompressed.
	maxDataBlockBytes = 256 << 20
	// groupBytes is the stored size of a group of blocks. A few batches hold its rows, so that groups are decoded in parallel.
	groupBytes       = 256 << 10
	targetBatchBytes = 1 << 20
	// typicalExpansion is an estimate of the ratio of decompressed to stored bytes.
	typicalExpansion = 4
)

// Reader reads the rows of a container file. It is safe for concurrent use.
type Reader struct {
	file   io.ReaderAt
	header *Container // without blocks
	fields []filefield.Field
	groups []blockGroup
}

// blockGroup is a run of consecutive blocks.
type blockGroup struct{ offset, size, rowCount int64 }

func newDamagedError(format string, args ...any) error {
	return errkind.Invalid.Errorf("the Avro file is truncated or damaged: "+format, args...)
}

// Open reads a file's header and locates its blocks. It cannot detect that a file was truncated between two blocks.
func Open(ctx context.Context, file io.ReaderAt, size int64) (_ *Reader, err error) {
	defer errkind.Recover(&err)
	r := &Reader{file: file}
	headerSize, err := r.readHeader(size)
	if err != nil {
		return nil, err
	}
	if r.header.Schema.Kind != Record {
		return nil, errkind.Unsupported.Errorf("the rows of the Avro file are not records, so it has no column names")
	}
	r.fields = describeRecord(r.header.Schema, 0)
	return r, r.locateBlocks(ctx, headerSize, size)
}

// readHeader reads ever longer prefixes, because the header does not declare its size.
func (r *Reader) readHeader(fileSize int64) (headerSize int64, err error) {
	for size := int64(16 << 10); ; size *= 4 {
		head := make([]byte, min(size, fileSize))
		if _, err := io.ReadFull(io.NewSectionReader(r.file, 0, fileSize), head); err != nil {
			return 0, err
		}
		var rest []byte
		r.header, rest, err = parseHeader(head)
		if !errors.Is(err, errDamagedHeader) || size >= min(fileSize, maxHeaderBytes) {
			return int64(len(head) - len(rest)), classifyAsInvalid(err)
		}
	}
}

func classifyAsInvalid(err error) error {
	if err == nil || errkind.GetKind(err) != "" {
		return err
	}
	return errkind.Invalid.Errorf("%w", err)
}

// locateBlocks reads only the record count, size and sync marker of each block.
func (r *Reader) locateBlocks(ctx context.Context, offset, fileSize int64) error {
	const syncBytes, bufferBytes = len(Container{}.Sync), 1 << 10
	input := bufio.NewReaderSize(io.NewSectionReader(r.file, offset, fileSize-offset), bufferBytes)
	for offset < fileSize {
		head, err := input.Peek(2 * binary.MaxVarintLen64)
		if err != nil && err != io.EOF {
			return err
		}
		rowCount, countBytes := binary.Varint(head)
		dataBytes, sizeBytes := binary.Varint(head[max(countBytes, 0):])
		if countBytes <= 0 || sizeBytes <= 0 || rowCount < 0 || rowCount > maxDataBlockBytes || dataBytes < 0 ||
			dataBytes > fileSize-offset-int64(countBytes+sizeBytes+syncBytes) {
			return newDamagedError("the block at offset %d is incomplete", offset)
		}
		if dataBytes > maxDataBlockBytes {
			return errkind.TooLarge.Errorf("an Avro block has %d bytes, and the limit is %d", dataBytes, maxDataBlockBytes)
		}
		syncOffset := offset + int64(countBytes+sizeBytes) + dataBytes
		if skipped := int(syncOffset - offset); skipped <= input.Buffered() {
			_, _ = input.Discard(skipped) // It cannot fail for buffered bytes.
		} else {
			input.Reset(io.NewSectionReader(r.file, syncOffset, fileSize-syncOffset))
		}
		var sync [syncBytes]byte
		if _, err := io.ReadFull(input, sync[:]); err != nil {
			return err
		}
		if sync != r.header.Sync {
			return newDamagedError("the block at offset %d has a wrong sync marker", offset)
		}
		if len(r.groups) == 0 || r.groups[len(r.groups)-1].size >= groupBytes {
			if err := ctx.Err(); err != nil {
				return err
			}
			r.groups = append(r.groups, blockGroup{offset: offset})
		}
		group := &r.groups[len(r.groups)-1]
		offset = syncOffset + int64(syncBytes)
		group.size, group.rowCount = offset-group.offset, group.rowCount+rowCount
	}
	return nil
}

// Fields returns the file's top-level columns. Copy before changing them.
func (r *Reader) Fields() []filefield.Field { return r.fields }

// Metadata returns the header's properties, which the caller must not change.
func (r *Reader) Metadata() map[string][]byte { return r.header.Metadata }

// GetGroupCount returns the number of groups. A group is a run of blocks.
func (r *Reader) GetGroupCount() int { return len(r.groups) }

// GetRowCount returns the number of rows in a group.
func (r *Reader) GetRowCount(group int) int64 { return r.groups[group].rowCount }

// EstimateReadMemory returns the memory that ReadGroup needs.
func (r *Reader) EstimateReadMemory(group int) int {
	return (1 + 2*typicalExpansion) * int(r.groups[group].size)
}

// ReadGroup yields the rows of one group in order, as batches with a column for each of fields. A batch is valid until
// yield returns.
func (r *Reader) ReadGroup(ctx context.Context, group int, fields []filefield.Field, yield func(*batch.Batch) error) (err error) {
	defer errkind.Recover(&err)
	rows, err := newRowDecoder(r.header.Schema, fields)
	if err != nil {
		return err
	}
	d := decompressors.Get().(*decompressor)
	defer decompressors.Put(d)
	d.input.Reset()
	if _, err := d.input.ReadFrom(io.NewSectionReader(r.file, r.groups[group].offset, r.groups[group].size)); err != nil {
		return err
	}
	blocks, err := r.header.parseBlocks(d.input.Bytes())
	if err != nil {
		return classifyAsInvalid(err)
	}
	flush := func() error {
		if err := ctx.Err(); err != nil || rows.root.vector.Len == 0 {
			return err
		}
		defer rows.reset()
		return yield(&batch.Batch{Len: rows.root.vector.Len, Columns: rows.root.vector.Children})
	}
	for _, block := range blocks {
		data, err := r.header.decompressBlock(d, block, maxDataBlockBytes)
		if err != nil {
			return classifyAsInvalid(err)
		}
		rows.cursor = Cursor{Data: data}
		for remaining := block.RecordCount; remaining > 0; {
			if remaining, err = rows.decodeUntilFull(remaining); err == nil && rows.isFull() {
				err = flush()
			}
			if err != nil {
				return err
			}
		}
		if !rows.cursor.IsAtEnd() {
			return newDamagedError("a block has %d bytes after its last record", len(data)-rows.cursor.Offset)
		}
	}
	return flush()
}
