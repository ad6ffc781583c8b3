package scan

import (
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/format/parquet"
)

// fileAssembler lays out a Parquet file from column chunks that are already encoded.
//
// Chunks are contiguous and in schema order. A footer that pointed into the old layout would
// be wrong: Spark assigns a row group to a task by its first column's offset plus half its
// size, and silently skips one for which that is past the end of the file.
type fileAssembler struct {
	segments []segment
	size     int64
	footer   format.FileMetaData
}

// newFileAssembler starts a file with schema, for chunks of the file that has sourceFooter.
func newFileAssembler(schema []format.SchemaElement, sourceFooter *format.FileMetaData) *fileAssembler {
	// Readers use created_by to decide which statistics are valid.
	a := &fileAssembler{footer: format.FileMetaData{Version: sourceFooter.Version, Schema: schema, CreatedBy: sourceFooter.CreatedBy}}
	if len(sourceFooter.ColumnOrders) > 0 && !slices.ContainsFunc(sourceFooter.ColumnOrders, func(o format.ColumnOrder) bool { return o.Value == nil }) {
		a.footer.ColumnOrders = slices.Repeat(sourceFooter.ColumnOrders[:1], len(listLeafPaths(schema)))
	}
	a.addSegment(segment{inline: []byte("PAR1"), length: 4})
	return a
}

func (a *fileAssembler) addSegment(s segment) {
	s.start = a.size
	a.size += s.length
	if len(a.segments) > 0 {
		last := &a.segments[len(a.segments)-1]
		if last.inline == nil && s.inline == nil && last.offset+last.length == s.offset {
			last.length += s.length
			return
		}
	}
	a.segments = append(a.segments, s)
}

func (a *fileAssembler) beginRowGroup(rows int64) {
	a.footer.RowGroups = append(a.footer.RowGroups, format.RowGroup{NumRows: rows, FileOffset: a.size})
	a.footer.NumRows += rows
}

// addChunk adds a chunk of the Parquet file that starts at offset base of the source or, if
// memory is not nil, is memory. Page indexes and Bloom filters are dropped, because they contain offsets.
func (a *fileAssembler) addChunk(chunk format.ColumnMetaData, base int64, memory []byte) {
	start := parquet.GetChunkOffset(&chunk)
	s := segment{offset: base + start, length: chunk.TotalCompressedSize}
	if memory != nil {
		s.inline = memory[start:][:s.length]
	}
	if chunk.DictionaryPageOffset == start {
		chunk.DictionaryPageOffset = a.size
	} else {
		chunk.DictionaryPageOffset = 0
	}
	chunk.DataPageOffset = a.size + max(chunk.DataPageOffset-start, 0)
	chunk.IndexPageOffset, chunk.BloomFilterOffset, chunk.BloomFilterLength = 0, 0, 0
	a.addSegment(s)

	group := &a.footer.RowGroups[len(a.footer.RowGroups)-1]
	group.Columns = append(group.Columns, format.ColumnChunk{MetaData: chunk})
	group.TotalByteSize += chunk.TotalUncompressedSize
	group.TotalCompressedSize += chunk.TotalCompressedSize
}

// finish sets each chunk's path from the schema, and appends the footer.
func (a *fileAssembler) finish() ([]segment, error) {
	paths := listLeafPaths(a.footer.Schema)
	for _, group := range a.footer.RowGroups {
		for i := range group.Columns {
			group.Columns[i].MetaData.PathInSchema = paths[i]
		}
	}
	footer, err := parquet.EncodeFooter(&a.footer)
	if err != nil {
		return nil, err
	}
	a.addSegment(segment{inline: footer, length: int64(len(footer))})
	return a.segments, nil
}

func listLeafPaths(schema []format.SchemaElement) [][]string {
	var (
		paths [][]string
		visit func(children int32, parent []string)
		next  = 1
	)
	visit = func(children int32, parent []string) {
		for range children {
			element := &schema[next]
			next++
			path := append(slices.Clip(parent), element.Name)
			if element.Type.Valid {
				paths = append(paths, path)
			}
			visit(element.NumChildren.V, path)
		}
	}
	visit(schema[0].NumChildren.V, nil)
	return paths
}
