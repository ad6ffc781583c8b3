package parquet

import (
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// createdBy has the form that parquet-java parses before it trusts string bounds.
const (
	createdBy         = "icefs version 1.1.0 (build icefs)"
	createdByVersion1 = "icefs version 1.0.0 (build icefs)"
)

// Encoder encodes the row groups and footers of one schema. It is safe for concurrent use.
type Encoder struct {
	schema  *fileSchema
	options Options
	codec   format.CompressionCodec
	// Plain-encoded doubles have high entropy, so they have their own compressor.
	compress, compressDoubles compressor

	footer        format.FileMetaData // without row groups
	encodedSchema []byte
}

// NewEncoder checks that the schema can be written.
func NewEncoder(schema *iceberg.Schema, o Options) (*Encoder, error) {
	codec, ok := codecsByName[o.Codec]
	if !ok {
		return nil, errkind.Unsupported.Errorf("icefs cannot write the codec %q", o.Codec)
	}
	e := &Encoder{options: o.withDefaults(), codec: codec}
	e.compress, e.compressDoubles = newCompressor(codec, o.Level, false), newCompressor(codec, o.Level, true)
	var err error
	if e.schema, err = buildFileSchema(schema.Fields()); err != nil {
		return nil, err
	}
	e.footer = format.FileMetaData{Version: 1, Schema: e.schema.elements, CreatedBy: createdBy}
	for i, l := range e.schema.leaves {
		if l.ID != NoFieldID {
			l.metrics = o.getMetricsMode(l.dottedName, i)
		}
		e.footer.ColumnOrders = append(e.footer.ColumnOrders, format.ColumnOrder{Value: &format.TypeDefinedOrder{}})
	}
	e.encodedSchema, err = encodeSchema(e.schema.elements)
	return e, err
}

// ColumnCount is the number of column chunks in a row group.
func (e *Encoder) ColumnCount() int { return len(e.schema.leaves) }

// RowGroup is an encoded row group without a file offset. The zero value is ready for use, and encoding into it again reuses its
// memory.
type RowGroup struct {
	RowCount int
	// Data is the concatenated column chunks, except those that are copied from source.
	Data []byte

	// The DataPageOffset of each chunk is relative to the start of that chunk.
	chunks []format.ColumnChunk
	stats  []leafStats
	// sourceOffsets has the offset in source of each chunk to copy, and 0 for the others.
	sourceOffsets []int64
	source        *Reader
}

func (g *RowGroup) reset(rows, columns int) {
	*g = RowGroup{RowCount: rows, Data: g.Data[:0], chunks: resize(g.chunks, columns), stats: resize(g.stats, columns)}
	clear(g.stats)
}

// Size is the number of bytes that the group takes in a file.
func (g *RowGroup) Size() int64 {
	size := int64(0)
	for i := range g.chunks {
		size += g.chunks[i].MetaData.TotalCompressedSize
	}
	return size
}

// BuildMetadata returns the footer entry of g at the given file offset.
func (g *RowGroup) BuildMetadata(offset int64) format.RowGroup {
	out := format.RowGroup{NumRows: int64(g.RowCount), FileOffset: offset, Columns: make([]format.ColumnChunk, len(g.chunks))}
	for i := range g.chunks {
		meta := g.chunks[i].MetaData
		if meta.DataPageOffset > 0 {
			meta.DictionaryPageOffset = offset
		}
		meta.DataPageOffset += offset
		out.Columns[i].MetaData = meta
		out.TotalByteSize += meta.TotalUncompressedSize
		out.TotalCompressedSize += meta.TotalCompressedSize
		offset += meta.TotalCompressedSize
	}
	return out
}

// EncodeColumns encodes at least one row into g. It calls column for one top-level column at a time, and encodes the result while
// it is in the CPU cache.
func (e *Encoder) EncodeColumns(g *RowGroup, rows int, column func(i int) *batch.Vector) error {
	g.reset(rows, len(e.schema.leaves))
	for i, root := range e.schema.roots {
		if err := e.encodeColumn(g, root, column(i)); err != nil {
			return err
		}
	}
	return nil
}

// EncodeInParallel gives the same bytes as EncodeColumns, from several goroutines.
func (e *Encoder) EncodeInParallel(g *RowGroup, b *batch.Batch, workers int) error {
	g.reset(b.Len, len(e.schema.leaves))
	columns, largestFirst := make([]RowGroup, len(b.Columns)), make([]int, len(b.Columns))
	for i := range columns {
		columns[i], largestFirst[i] = RowGroup{RowCount: g.RowCount, chunks: g.chunks, stats: g.stats}, i
	}
	slices.SortFunc(largestFirst, func(i, j int) int { return b.Columns[j].Size() - b.Columns[i].Size() })
	var tasks errgroup.Group
	tasks.SetLimit(workers)
	for _, i := range largestFirst {
		tasks.Go(func() (err error) {
			defer errkind.Recover(&err)
			return e.encodeColumn(&columns[i], e.schema.roots[i], b.Columns[i])
		})
	}
	err := tasks.Wait()
	for i := range columns {
		g.Data = append(g.Data, columns[i].Data...)
	}
	return err
}

func (e *Encoder) encodeColumn(g *RowGroup, root *schemaNode, v *batch.Vector) error {
	if v.Len != g.RowCount || batch.GetLayout(v.Type) != batch.GetLayout(root.Type) {
		return fmt.Errorf("column %q has %d rows of %s, expected %d rows of %s", root.dottedName, v.Len, v.Type, g.RowCount, root.Type)
	}
	c := chunkEncoders.get()
	defer chunkEncoders.put(c)
	return c.shredColumn(root, v, func(l *leafColumn, in columnLevels, values *batch.Vector) error {
		return c.encodeChunk(e, g, l, in, values)
	})
}
