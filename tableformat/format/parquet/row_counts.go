package parquet

import (
	"cmp"
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

// checkRowCounts rejects the wrong counts that reading the row groups would not detect.
func (r *Reader) checkRowCounts() error {
	var rowCount int64
	for g, group := range r.meta.RowGroups {
		if rowCount += group.NumRows; group.NumRows == 0 && hasValues(group) {
			return newDamagedError("its footer counts no rows in row group %d, but the columns have values", g)
		}
	}
	if rowCount != r.meta.NumRows {
		return newDamagedError("its footer counts %d rows, but its row groups have %d", r.meta.NumRows, rowCount)
	}
	return nil
}

func hasValues(group format.RowGroup) bool {
	return slices.ContainsFunc(group.Columns, func(chunk format.ColumnChunk) bool { return chunk.MetaData.NumValues > 0 })
}

// correctRowCounts replaces the counts of the footer that the pages prove wrong.
func (r *Reader) correctRowCounts() error {
	var rowCount int64
	flatColumns := appendFlatColumnIndexes(nil, r.fields)
	for g := range r.meta.RowGroups {
		if err := r.correctRowGroup(g, flatColumns); err != nil {
			return err
		}
		rowCount += r.meta.RowGroups[g].NumRows
	}
	if rowCount != r.meta.NumRows && !r.hasUnlistedPages() {
		r.meta.NumRows = rowCount
	}
	return nil
}

// appendFlatColumnIndexes appends the leaves outside lists and maps, which have one value for each row.
func appendFlatColumnIndexes(indexes []int, fields []Field) []int {
	for _, f := range fields {
		if f.ColumnIndex >= 0 && f.repetitionLevel == 0 {
			indexes = append(indexes, f.ColumnIndex)
		}
		indexes = appendFlatColumnIndexes(indexes, f.Children)
	}
	return indexes
}

func (r *Reader) correctRowGroup(index int, flatColumns []int) error {
	group := &r.meta.RowGroups[index]
	if !slices.ContainsFunc(flatColumns, func(i int) bool { return group.Columns[i].MetaData.NumValues != group.NumRows }) {
		return nil
	}
	for n, i := range flatColumns {
		chunk := &group.Columns[i].MetaData
		count, err := r.countPageValues(chunk)
		if err != nil {
			return err
		}
		if count != group.NumRows && (n > 0 || count != chunk.NumValues) {
			return newDamagedError("row group %d has %d rows, but its column %d has %d values", index, group.NumRows, i, count)
		}
		group.NumRows, chunk.NumValues = count, count
	}
	return nil
}

// newHeaderReader returns a reader for the page headers from offset. It reads ahead at most to the end of chunk.
func (r *Reader) newHeaderReader(chunk *format.ColumnMetaData, offset int64) *pageReader {
	return &pageReader{reader: r, meta: chunk, offset: offset, readAheadBytes: minReadAheadBytes, buffers: new(pageBuffers)}
}

func (r *Reader) countPageValues(chunk *format.ColumnMetaData) (count int64, err error) {
	pages := r.newHeaderReader(chunk, GetChunkOffset(chunk))
	for end := pages.offset + chunk.TotalCompressedSize; pages.offset < end; {
		var header format.PageHeader
		if err := pages.skipPage(&header); err != nil {
			return 0, err
		}
		count += int64(max(header.DataPageHeader.V.NumValues, header.DataPageHeaderV2.V.NumValues, 0))
	}
	return count, nil
}

// hasUnlistedPages reports whether a gap between the column chunks starts with a page, as it does if the footer omits a row group.
func (r *Reader) hasUnlistedPages() bool {
	type extent struct{ start, end int64 }
	extents := []extent{{r.footerOffset, r.footerOffset}}
	for _, group := range r.meta.RowGroups {
		for i := range group.Columns {
			if chunk := &group.Columns[i].MetaData; GetChunkOffset(chunk) > 0 {
				extents = append(extents, extent{GetChunkOffset(chunk), GetChunkOffset(chunk) + chunk.TotalCompressedSize})
			}
		}
	}
	slices.SortFunc(extents, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	offset := int64(len(magic))
	for _, e := range extents {
		var header format.PageHeader
		if offset < e.start && r.newHeaderReader(&format.ColumnMetaData{}, offset).readHeader(&header) == nil &&
			(header.DictionaryPageHeader.Valid || header.DataPageHeader.Valid || header.DataPageHeaderV2.Valid) {
			return true
		}
		offset = max(offset, e.end)
	}
	return false
}
