package parquet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

const (
	tailBytes        = 16 << 10 // read first; usually includes the footer
	maxFooterBytes   = 256 << 20
	maxBatchRows     = 16 << 10
	targetBatchBytes = 1 << 20
	// batchBytesPerColumn enlarges the batches of wide files, so that each has enough rows.
	batchBytesPerColumn = 1 << 10
	// maxBatchBytes bounds a batch in which every value is the longest entry of its dictionary.
	maxBatchBytes = 32 << 20
)

// Reader reads one Parquet file. It is safe for concurrent use.
type Reader struct {
	file         io.ReaderAt
	meta         *format.FileMetaData
	footerOffset int64
	fields       []Field
	// tail caches the file from tailOffset to its end.
	tail       []byte
	tailOffset int64

	// CreateSpillFile, if set before the first read, returns unlinked files for the pages that exceed maxResidentPageBytes.
	CreateSpillFile func() (*os.File, error)
}

// Open reads the footer of a table's file.
func Open(ctx context.Context, file io.ReaderAt, size int64) (*Reader, error) {
	return openFile(ctx, file, size, false)
}

// OpenInput is Open for a file to insert. It corrects wrong row counts, and gives a ReadError to the integer columns that
// stand for another type.
func OpenInput(ctx context.Context, file io.ReaderAt, size int64) (*Reader, error) {
	return openFile(ctx, file, size, true)
}

func openFile(ctx context.Context, file io.ReaderAt, size int64, isInput bool) (_ *Reader, err error) {
	defer errkind.Recover(&err)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if size < 12 {
		return nil, errkind.Invalid.Errorf("a file of %d bytes is too short to be Parquet", size)
	}
	r := &Reader{file: file, tailOffset: size}
	tail := make([]byte, min(size, tailBytes))
	if err := r.readAt(tail, size-int64(len(tail))); err != nil {
		return nil, err
	}
	r.tail, r.tailOffset = tail, size-int64(len(tail))
	switch string(tail[len(tail)-4:]) {
	case magic:
	case "PARE":
		return nil, errEncrypted
	default:
		return nil, errkind.Invalid.Errorf("the file does not end as Parquet does, with PAR1: it is truncated or has another format")
	}
	length := int64(binary.LittleEndian.Uint32(tail[len(tail)-8:]))
	if r.footerOffset = size - 8 - length; r.footerOffset < int64(len(magic)) {
		return nil, newDamagedError("the footer length %d exceeds the file size %d", length, size)
	}
	if length > maxFooterBytes {
		return nil, errkind.TooLarge.Errorf("the Parquet footer has %d bytes, and the limit is %d", length, maxFooterBytes)
	}
	footer := make([]byte, length)
	if err := r.readAt(footer, r.footerOffset); err != nil {
		return nil, err
	}
	if r.meta, err = decodeFooter(footer); err != nil {
		return nil, err
	}
	if r.meta.EncryptionAlgorithm.Value != nil {
		return nil, errEncrypted
	}
	var columns int
	if r.fields, columns, err = parseSchema(r.meta.Schema); err != nil {
		return nil, err
	}
	if err := r.validateRowGroups(columns); err != nil {
		return nil, err
	}
	if isInput {
		r.rejectEncodedIntegers()
		if err := r.correctRowCounts(); err != nil {
			return nil, err
		}
	}
	if err := r.checkRowCounts(); err != nil {
		return nil, err
	}
	return r, nil
}

var errEncrypted = errkind.Unsupported.Errorf("the Parquet file is encrypted")

func (r *Reader) validateRowGroups(columnCount int) error {
	rows := int64(0)
	for g, group := range r.meta.RowGroups {
		if rows += group.NumRows; group.NumRows < 0 || rows < 0 || len(group.Columns) != columnCount {
			return newDamagedError("row group %d has %d rows and %d columns, and the schema has %d columns",
				g, group.NumRows, len(group.Columns), columnCount)
		}
		for i := range group.Columns {
			chunk := &group.Columns[i]
			if chunk.FilePath != "" {
				return errkind.Unsupported.Errorf("the Parquet file stores a column chunk in the external file %q", chunk.FilePath)
			}
			start, size := GetChunkOffset(&chunk.MetaData), chunk.MetaData.TotalCompressedSize
			if (group.NumRows > 0 || chunk.MetaData.NumValues > 0) && (start < int64(len(magic)) || size <= 0 || size > r.footerOffset-start) {
				return newDamagedError("column %d of row group %d has offset %d and size %d, which is outside the file", i, g, start, size)
			}
		}
	}
	return nil
}

func (r *Reader) readAt(p []byte, offset int64) error {
	if head := max(r.tailOffset-offset, 0); head < int64(len(p)) {
		copy(p[head:], r.tail[offset+head-r.tailOffset:])
		p = p[:head]
	}
	if len(p) == 0 {
		return nil
	}
	n, err := r.file.ReadAt(p, offset)
	switch {
	case n == len(p):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return newDamagedError("it ends at offset %d, before its recorded size", offset+int64(n))
	}
	return err
}

// Metadata returns the footer, which the caller must not change. A null count
// that the file does not give is -1.
func (r *Reader) Metadata() *format.FileMetaData { return r.meta }

// FooterOffset is where the footer starts.
func (r *Reader) FooterOffset() int64 { return r.footerOffset }

// RowGroupCount returns the number of row groups.
func (r *Reader) RowGroupCount() int { return len(r.meta.RowGroups) }

// Fields returns the file's top-level columns. Copy before changing them.
func (r *Reader) Fields() []Field { return r.fields }

// ReadRowGroup yields the rows of one row group in order, as batches with a column for each of fields. fields is a subset of
// Fields in any order, and a struct may omit children. A batch is valid until yield returns.
func (r *Reader) ReadRowGroup(ctx context.Context, group int, fields []Field, yield func(*batch.Batch) error) (err error) {
	defer errkind.Recover(&err)
	rows := r.meta.RowGroups[group].NumRows
	if rows == 0 {
		return nil
	}
	groupReader := &rowGroupReader{pageBudget: pageBudget{ctx: ctx}, reader: r, rowGroup: &r.meta.RowGroups[group]}
	defer groupReader.release()
	roots := make([]*fieldAssembler, len(fields))
	for i, field := range fields {
		if roots[i], err = groupReader.addField(field, levelScope{}); err != nil {
			return err
		}
	}
	batchRowCount, err := groupReader.startColumns()
	if err != nil {
		return err
	}
	out := &batch.Batch{}
	for rows > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		n := int(min(rows, batchRowCount))
		rows -= int64(n)
		out.Len, out.Columns = n, out.Columns[:0]
		for i, root := range roots {
			if err := root.readRows(n, rows == 0); err != nil {
				return wrapColumnError(fields[i].Name, err)
			}
			out.Columns = append(out.Columns, root.vector)
		}
		for _, column := range groupReader.columns {
			column.pages.mapped.evict()
		}
		if err := yield(out); err != nil {
			return err
		}
	}
	return nil
}

func wrapColumnError(name string, err error) error { return fmt.Errorf("column %q: %w", name, err) }

// rowGroupReader holds the readers of the requested leaf columns of one row group.
type rowGroupReader struct {
	reader     *Reader
	rowGroup   *format.RowGroup
	columns    []*columnReader
	pageBudget pageBudget
}

// startColumns reads the first page of each column, and returns the number of rows in a batch.
func (p *rowGroupReader) startColumns() (int64, error) {
	var typicalRowBytes, maxRowBytes float64
	rows := float64(p.rowGroup.NumRows)
	for _, column := range p.columns {
		if err := column.startChunk(len(p.columns)); err != nil {
			return 0, wrapColumnError(column.field.Name, err)
		}
		meta := column.pages.meta
		values := float64(meta.NumValues) / rows
		mean, longest := column.measureDictionary()
		typicalRowBytes += max(float64(meta.TotalUncompressedSize)/rows, values*float64(8+mean))
		maxRowBytes += values * float64(longest)
	}
	budget := float64(targetBatchBytes + batchBytesPerColumn*len(p.columns))
	return int64(max(1, min(maxBatchRows, budget/(typicalRowBytes+1), maxBatchBytes/(maxRowBytes+1)))), nil
}

func (p *rowGroupReader) release() {
	for _, column := range p.columns {
		column.pages.release()
	}
}
