package parquet

import (
	"context"
	"runtime/debug"

	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/budget"
)

// Reading a row group holds one page of each column in memory, and pages can have any size.
const (
	// maxResidentPageBytes bounds the pages of one row group in memory. The others are in spill files.
	maxResidentPageBytes = 48 << 20
	// maxResidentInputBytes is the additional memory for the stored bytes of the page being decompressed.
	maxResidentInputBytes = 32 << 20
	// A page above maxHeapPageBytes is mapped, since the heap would keep it long after its use.
	maxHeapPageBytes = 2 << 20
	// A page up to minMappedPageBytes is always on the heap.
	minMappedPageBytes = 64 << 10
	// batchCopyCount is how many copies of a batch a consumer typically has in flight, or as garbage.
	batchCopyCount = 12
)

// pageBudget counts the memory of one row group's current pages.
type pageBudget struct {
	ctx           context.Context
	residentBytes int
}

func (b *pageBudget) fitsHeap(size int) bool {
	return size <= minMappedPageBytes || size <= maxHeapPageBytes && b.residentBytes+size <= maxResidentPageBytes
}

func (p *pageReader) setResidentBytes(size int) {
	p.budget.residentBytes += size - p.residentBytes
	p.residentBytes = size
}

// loadMapped reads a page of stored bytes, and size bytes once decompressed, outside the heap.
func (p *pageReader) loadMapped(page *page, stored, size int) (err error) {
	if int64(stored) > p.reader.footerOffset-p.offset {
		return errPagePastEnd
	}
	return budget.Encode.Run(p.budget.ctx, min(stored, maxResidentInputBytes), func() error {
		// A copy-on-write filesystem can run out of space at a write to allocated blocks.
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		if p.mapped, err = p.mapPage(size+pagePadding, maxResidentPageBytes); err != nil {
			return err
		}
		if !p.mapped.isFileBacked {
			p.setResidentBytes(size)
		}
		input, err := p.mapPage(stored+pagePadding, maxResidentPageBytes+maxResidentInputBytes)
		if err != nil {
			return err
		}
		defer input.unmap()
		defer startEvicting(input, p.mapped)()
		data := input.data[:stored]
		buffered := copy(data, p.buffered)
		if err := p.reader.readAt(data[buffered:], p.offset+int64(buffered)); err != nil {
			return err
		}
		p.skipBytes(stored)
		page.data = p.mapped.data[:size]
		return p.decodePage(page, data)
	})
}

// mapPage uses a spill file if size more bytes would take the row group past residentLimit, or the process past its budget.
func (p *pageReader) mapPage(size, residentLimit int) (mappedMemory, error) {
	if p.reader.CreateSpillFile == nil {
		return mapAnonymous(size)
	}
	if p.budget.residentBytes+size <= residentLimit {
		if release, ok := budget.LargePages.TryReserve(size); ok {
			m, err := mapAnonymous(size)
			if err != nil {
				release()
				return m, err
			}
			m.release = release
			return m, nil
		}
	}
	return mapSpillFile(p.reader.CreateSpillFile, size)
}

// EstimateRowBytes returns the approximate size of a row group's rows as batches.
func (r *Reader) EstimateRowBytes(group int) int {
	const bytesPerValue, maxBytes = 10, 1 << 40
	g := &r.meta.RowGroups[group]
	return int(min(max(float64(g.TotalByteSize), bytesPerValue*float64(g.NumRows)*float64(len(g.Columns))), maxBytes))
}

// EstimateReadMemory returns the approximate memory of ReadRowGroup for all columns, and of its consumer's batches.
func (r *Reader) EstimateReadMemory(group int) int {
	g, pageBytes := &r.meta.RowGroups[group], 0
	for i := 0; i < len(g.Columns) && pageBytes < maxResidentPageBytes; i++ {
		pageBytes += r.estimatePageMemory(&g.Columns[i].MetaData)
	}
	return min(pageBytes, maxResidentPageBytes) + batchCopyCount*min(r.EstimateRowBytes(group), targetBatchBytes+batchBytesPerColumn*len(g.Columns))
}

// estimatePageMemory reads the headers of a large chunk's dictionary and first data page. ReadRowGroup reports their errors.
func (r *Reader) estimatePageMemory(meta *format.ColumnMetaData) int {
	if meta.TotalUncompressedSize <= maxHeapPageBytes {
		return 2 * int(max(meta.TotalUncompressedSize, 0))
	}
	pages, size := pageReader{reader: r, meta: meta, offset: GetChunkOffset(meta), buffers: &pageBuffers{}}, maxReadAheadBytes
	var header format.PageHeader
	for range 2 {
		if pages.offset < 0 || pages.skipPage(&header) != nil {
			break
		}
		if size += int(max(header.UncompressedPageSize, 0)); header.Type != format.DictionaryPage {
			break
		}
	}
	return size
}
