package parquet

import (
	"errors"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/batch"
)

const (
	// MaxReencodedBytes bounds the columns of a row group that are encoded again while others are copied.
	MaxReencodedBytes = 48 << 20
	copyBufferBytes   = 256 << 10
)

// ErrChunksNotCopyable means that a row group must be encoded from its rows.
var ErrChunksNotCopyable = errors.New("the row group's column chunks cannot be copied")

// SelectCopyableColumns returns unchanged, which has a field of r or nil for each column of e, with nil also for each field whose
// chunks cannot be copied into e's files.
func (e *Encoder) SelectCopyableColumns(r *Reader, unchanged []*Field) ([]*Field, error) {
	copyable := make([]*Field, len(unchanged))
	for i, field := range unchanged {
		if field == nil || !r.hasWriterLayout(field, e.schema.roots[i]) {
			continue
		}
		copyable[i] = field
		for _, column := range appendColumnIndexes(nil, field) {
			for g := range r.meta.RowGroups {
				ok, err := e.canCopyChunk(r, &r.meta.RowGroups[g], column)
				if err != nil {
					return nil, wrapColumnError(field.Name, err)
				}
				if !ok {
					copyable[i] = nil
					break
				}
			}
		}
	}
	return copyable, nil
}

func appendColumnIndexes(dst []int, f *Field) []int {
	if f.ColumnIndex >= 0 {
		return append(dst, f.ColumnIndex)
	}
	for i := range f.Children {
		dst = appendColumnIndexes(dst, &f.Children[i])
	}
	return dst
}

// canCopyChunk reports whether old readers support a chunk, and its page headers agree with its footer entry, which the new footer
// repeats.
func (e *Encoder) canCopyChunk(r *Reader, group *format.RowGroup, column int) (bool, error) {
	meta := &group.Columns[column].MetaData
	// zstd is the default of every new table, so only another codec counts as an explicit requirement.
	common := slices.Contains([]format.CompressionCodec{format.Zstd, format.Snappy, format.Gzip}, meta.Codec)
	if group.NumRows == 0 || (meta.Codec != e.codec && (e.codec != format.Zstd || !common)) {
		return group.NumRows == 0, nil
	}
	pages := pageReader{reader: r, meta: meta, offset: GetChunkOffset(meta)}
	pages.buffers = pages.getBufferPool().get()
	defer pages.release()
	var header format.PageHeader
	for values := int64(0); values < meta.NumValues; {
		offset := pages.offset
		if err := pages.skipPage(&header); err != nil {
			return false, err
		}
		data := &header.DataPageHeader.V
		switch {
		case header.Type == format.DictionaryPage && offset == meta.DictionaryPageOffset:
		case header.Type != format.DataPage, (values == 0) != (offset == meta.DataPageOffset), data.NumValues <= 0,
			data.Encoding != format.Plain && !isDictionaryEncoding(data.Encoding), !slices.Contains(meta.Encoding, data.Encoding):
			return false, nil
		}
		values += int64(data.NumValues)
	}
	return pages.offset == GetChunkOffset(meta)+meta.TotalCompressedSize, nil
}

// EncodeWithCopiedChunks makes g a row group that references the chunks of r's row group for the columns in copyable. read yields
// the rows in e's schema. They supply the other columns and all statistics, because another writer's statistics may be wrong.
// Writer.Append copies the chunks from r.
func (e *Encoder) EncodeWithCopiedChunks(g *RowGroup, r *Reader, group int, copyable []*Field, read func(yield func(*batch.Batch) error) error) error {
	source := &r.meta.RowGroups[group]
	g.reset(int(source.NumRows), e.ColumnCount())
	g.source, g.sourceOffsets = r, make([]int64, e.ColumnCount())
	reencoded, rows, err := e.scanRows(g, copyable, read)
	if err != nil {
		return err
	}
	if rows != g.RowCount {
		return ErrChunksNotCopyable
	}
	for i, root := range e.schema.roots {
		if copyable[i] == nil {
			if err := e.encodeColumn(g, root, reencoded[i]); err != nil {
				return err
			}
			continue
		}
		first := root
		for first.leaf == nil {
			first = first.children[0]
		}
		for j, column := range appendColumnIndexes(nil, copyable[i]) {
			g.referenceChunk(e.schema.leaves[first.leaf.index+j], &source.Columns[column].MetaData)
		}
	}
	return nil
}

// scanRows computes the statistics of the copyable columns, and collects the rows of the others.
func (e *Encoder) scanRows(g *RowGroup, copyable []*Field, read func(yield func(*batch.Batch) error) error) (reencoded []*batch.Vector, rows int, err error) {
	reencoded = make([]*batch.Vector, len(copyable))
	for i, root := range e.schema.roots {
		reencoded[i] = batch.NewVector(root.Type)
	}
	c := chunkEncoders.get()
	defer chunkEncoders.put(c)
	measure := func(l *leafColumn, in columnLevels, values *batch.Vector) error {
		g.stats[l.index].merge(l.computeStats(in.count, values, values))
		return nil
	}
	size := 0
	err = read(func(b *batch.Batch) error {
		rows += b.Len
		for i, column := range b.Columns {
			if copyable[i] == nil {
				reencoded[i].AppendRange(column, 0, b.Len)
				size += column.Size()
			} else if err := c.shredColumn(e.schema.roots[i], column, measure); err != nil {
				return err
			}
		}
		if size/max(rows, 1)*g.RowCount > MaxReencodedBytes {
			return ErrChunksNotCopyable
		}
		return nil
	})
	return reencoded, rows, err
}

func (g *RowGroup) referenceChunk(l *leafColumn, meta *format.ColumnMetaData) {
	g.sourceOffsets[l.index] = GetChunkOffset(meta)
	g.chunks[l.index].MetaData = format.ColumnMetaData{
		Type: meta.Type, Encoding: meta.Encoding, PathInSchema: l.path, Codec: meta.Codec, NumValues: meta.NumValues,
		TotalUncompressedSize: meta.TotalUncompressedSize, TotalCompressedSize: meta.TotalCompressedSize,
		DataPageOffset: meta.DataPageOffset - GetChunkOffset(meta), EncodingStats: meta.EncodingStats,
		Statistics: l.buildFooterStats(g.stats[l.index]),
	}
}

// copyChunks writes the chunks of g, from g.Data and g.source.
func (g *RowGroup) copyChunks(write func([]byte) error) error {
	buffer, encoded := make([]byte, min(copyBufferBytes, g.Size())), g.Data
	for i, offset := range g.sourceOffsets {
		size := g.chunks[i].MetaData.TotalCompressedSize
		if offset == 0 {
			if err := write(encoded[:size]); err != nil {
				return err
			}
			encoded = encoded[size:]
			continue
		}
		for end := offset + size; offset < end; offset += copyBufferBytes {
			part := buffer[:min(copyBufferBytes, end-offset)]
			if err := g.source.readAt(part, offset); err != nil {
				return err
			}
			if err := write(part); err != nil {
				return err
			}
		}
	}
	return nil
}
