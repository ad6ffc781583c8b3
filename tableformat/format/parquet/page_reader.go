package parquet

import (
	"errors"
	"hash/crc32"
	"io"
	"math/bits"

	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/base/errkind"
)

const (
	maxPageBytes = 1 << 30
	// A page above maxUncheckedPageBytes must not exceed the size of its chunk in the footer.
	maxUncheckedPageBytes = 8 << 20
	maxPageHeaderBytes    = 256 << 20 // Its statistics can hold two untruncated values.
	totalReadAheadBytes   = 16 << 20  // for all columns together
	minReadAheadBytes     = 4 << 10
	maxReadAheadBytes     = 1 << 20
	// pagePadding is spare capacity after a page, with which decoders run faster.
	pagePadding = 2 * copyBlockBytes
)

var errPagePastEnd = newDamagedError("a page extends past the start of the footer")

// page is a page's header and its bytes, decompressed.
type page struct {
	header format.PageHeader
	data   []byte
}

// pageReader reads the pages of one column chunk in order.
type pageReader struct {
	reader         *Reader
	meta           *format.ColumnMetaData
	readAheadBytes int
	offset         int64  // of buffered in the file
	buffered       []byte // read and not yet consumed
	buffers        *pageBuffers

	budget *pageBudget
	// The current page is in mapped or in buffers. residentBytes is its share of budget.
	mapped        mappedMemory
	residentBytes int
}

type pageBuffers struct {
	input, output []byte
	page          page
}

// pageBufferPools has a pool for each chunk size class. With one pool, all buffers would grow to the largest page size.
var pageBufferPools [8]pool[pageBuffers]

func (p *pageReader) getBufferPool() *pool[pageBuffers] {
	return &pageBufferPools[min(bits.Len64(uint64(p.meta.TotalUncompressedSize>>16)), len(pageBufferPools)-1)]
}

func (p *pageReader) acquireBuffers(columnCount int) {
	p.readAheadBytes = min(max(totalReadAheadBytes/columnCount, minReadAheadBytes), maxReadAheadBytes)
	p.buffers = p.getBufferPool().get()
}

func (p *pageReader) release() {
	p.mapped.unmap()
	if p.buffers != nil {
		p.buffers.page.data = nil
		p.getBufferPool().put(p.buffers)
	}
}

// readPage returns the next page, which is valid until the next call.
func (p *pageReader) readPage() (*page, error) {
	page := &p.buffers.page
	return page, p.loadPage(page)
}

func (p *pageReader) loadPage(page *page) error {
	header := &page.header
	if err := p.readHeader(header); err != nil {
		return err
	}
	stored, size := int(header.CompressedPageSize), int(header.UncompressedPageSize)
	if stored < 0 || size < 0 || int64(size) > max(p.meta.TotalUncompressedSize, maxUncheckedPageBytes) {
		return newDamagedError("a page declares %d bytes (%d compressed), and its column chunk %d", size, stored, p.meta.TotalUncompressedSize)
	}
	if size > maxPageBytes {
		return errkind.TooLarge.Errorf("a Parquet page has %d bytes, and the limit is %d", size, maxPageBytes)
	}
	p.mapped.unmap()
	p.setResidentBytes(0)
	if !p.budget.fitsHeap(max(stored, size)) {
		return p.loadMapped(page, stored, size)
	}
	if err := p.fillBuffer(stored); err != nil {
		return err
	}
	p.setResidentBytes(stored + size)
	p.buffers.output = resize(p.buffers.output[:0], size+pagePadding)
	page.data = p.buffers.output[:size]
	return p.decodePage(page, p.consumeBytes(stored))
}

// decodePage checks the page's stored bytes, and decompresses them into page.data.
func (p *pageReader) decodePage(page *page, data []byte) error {
	header := &page.header
	if header.CRC != 0 && uint32(header.CRC) != crc32.ChecksumIEEE(data) {
		return newDamagedError("a page does not match its checksum")
	}
	codec, levels := p.meta.Codec, 0
	if v2 := &header.DataPageHeaderV2.V; header.Type == format.DataPageV2 {
		levels = int(v2.RepetitionLevelsByteLength) + int(v2.DefinitionLevelsByteLength)
		if v2.RepetitionLevelsByteLength < 0 || v2.DefinitionLevelsByteLength < 0 || levels > min(len(data), len(page.data)) {
			return errTruncatedPage
		}
		if v2.IsCompressed.Valid && !v2.IsCompressed.V {
			codec = format.Uncompressed
		}
	}
	copy(page.data, data[:levels])
	return decompress(codec, page.data[levels:], data[levels:])
}

func (p *pageReader) readHeader(header *format.PageHeader) error {
	for {
		*header = format.PageHeader{}
		size, err := decodeThrift(p.buffered, header, nil)
		if err == nil {
			p.consumeBytes(size)
			return nil
		}
		bufferedCount := len(p.buffered)
		if !errors.Is(err, io.ErrUnexpectedEOF) || bufferedCount >= maxPageHeaderBytes {
			return newDamagedError("a page's header cannot be read: %v", err)
		}
		if err := p.fillBuffer(max(bufferedCount+1, int(min(int64(2*bufferedCount), p.reader.footerOffset-p.offset)))); err != nil {
			return err
		}
	}
}

// fillBuffer extends buffered to at least n bytes. Read-ahead stays within the chunk, but n may extend past it: old writers
// recorded chunk sizes that were too small.
func (p *pageReader) fillBuffer(n int) error {
	bufferedCount := len(p.buffered)
	if bufferedCount >= n {
		return nil
	}
	if int64(n) > p.reader.footerOffset-p.offset {
		return errPagePastEnd
	}
	remainingChunkBytes := GetChunkOffset(p.meta) + p.meta.TotalCompressedSize - p.offset
	n = max(n, int(min(int64(max(p.readAheadBytes, n+minReadAheadBytes)), remainingChunkBytes)))
	input := resize(p.buffers.input[:0], n)
	copy(input, p.buffered)
	p.buffers.input, p.buffered = input, input
	return p.reader.readAt(input[bufferedCount:], p.offset+int64(bufferedCount))
}

func (p *pageReader) consumeBytes(n int) []byte {
	data := p.buffered[:n]
	p.buffered, p.offset = p.buffered[n:], p.offset+int64(n)
	return data
}

// skipPage reads the header of the next page and skips its data.
func (p *pageReader) skipPage(header *format.PageHeader) error {
	if err := p.readHeader(header); err != nil {
		return err
	}
	size := int(header.CompressedPageSize)
	if size < 0 {
		return errTruncatedPage
	}
	p.skipBytes(size)
	return nil
}

// skipBytes moves past size bytes, which need not have been read.
func (p *pageReader) skipBytes(size int) {
	p.buffered, p.offset = p.buffered[min(size, len(p.buffered)):], p.offset+int64(size)
}
