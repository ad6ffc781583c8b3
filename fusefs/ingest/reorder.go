package ingest

import (
	"fmt"
	"io"
	"os"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
)

func newNotSequentialError(format string, args ...any) error {
	return errkind.Invalid.Errorf("%s: text is inserted as it arrives, so each of its bytes must be written exactly once; "+
		"write it under a scratch name, then rename it", fmt.Sprintf(format, args...))
}

// reorderBuffer passes the writes of a text to output in order of offset. A program with several
// writing threads, such as DuckDB, sends them out of order.
type reorderBuffer struct {
	output  io.Writer
	tempDir string

	nextOffset int64
	// tempFile has the writes beyond nextOffset, each at its offset, and pendingSizes has their sizes by offset.
	tempFile     *os.File
	pendingSizes map[int64]int64
}

func (b *reorderBuffer) writeAt(p []byte, offset int64) (err error) {
	switch {
	case offset < b.nextOffset || b.pendingSizes[offset] > 0:
		return newNotSequentialError("the write at offset %d overlaps an earlier write", offset)
	case offset == b.nextOffset:
		b.nextOffset += int64(len(p))
		if _, err := b.output.Write(p); err != nil {
			return err
		}
		return b.flushContiguous()
	case b.tempFile == nil:
		if b.tempFile, err = storage.CreateUnlinkedTemp(b.tempDir); err != nil {
			return err
		}
		b.pendingSizes = map[int64]int64{}
	}
	b.pendingSizes[offset] = int64(len(p))
	_, err = b.tempFile.WriteAt(p, offset)
	return err
}

// flushContiguous passes on the pending writes that continue at nextOffset.
func (b *reorderBuffer) flushContiguous() error {
	start := b.nextOffset
	for size := b.pendingSizes[b.nextOffset]; size > 0; size = b.pendingSizes[b.nextOffset] {
		delete(b.pendingSizes, b.nextOffset)
		b.nextOffset += size
	}
	if b.nextOffset == start {
		return nil
	}
	_, err := io.Copy(b.output, io.NewSectionReader(b.tempFile, start, b.nextOffset-start))
	if len(b.pendingSizes) == 0 {
		b.closeTempFile()
	}
	return err
}

// checkComplete fails if a write is still pending.
func (b *reorderBuffer) checkComplete() error {
	if len(b.pendingSizes) > 0 {
		return newNotSequentialError("the writes have a hole or an overlap, and are contiguous only up to offset %d", b.nextOffset)
	}
	return nil
}

func (b *reorderBuffer) closeTempFile() {
	if b.tempFile != nil {
		_ = b.tempFile.Close() // It is unlinked, and its bytes are no longer needed.
	}
	b.tempFile, b.pendingSizes = nil, nil
}
