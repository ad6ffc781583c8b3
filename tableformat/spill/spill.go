// Package spill keeps bytes and batches that do not fit in memory on a local disk.
package spill

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/packed"
	"icefs/tableformat/storage"
)

// File is an unlinked local file that is created on first use, so a crash leaves nothing. It is safe for concurrent use.
type File struct {
	// Dir is os.TempDir if it is empty.
	Dir  string
	mu   sync.Mutex
	file *os.File
	size int64
}

// Extent is a byte range of a File.
type Extent struct{ Offset, Size int64 }

func (f *File) Write(data []byte) (Extent, error) {
	extent, err := f.reserve(int64(len(data)))
	if err == nil {
		_, err = f.file.WriteAt(data, extent.Offset)
	}
	if err != nil {
		return extent, fmt.Errorf("cannot write %d bytes to a spill file in %s: %w", len(data), cmp.Or(f.Dir, os.TempDir()), err)
	}
	return extent, nil
}

func (f *File) reserve(size int64) (extent Extent, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		if f.Dir != "" {
			if err := os.MkdirAll(f.Dir, 0o700); err != nil {
				return extent, err
			}
		}
		if f.file, err = storage.CreateUnlinkedTemp(f.Dir); err != nil {
			return extent, err
		}
	}
	f.size += size
	return Extent{f.size - size, size}, nil
}

// Read returns the bytes of extent, in the memory of buffer if that is large enough.
func (f *File) Read(extent Extent, buffer []byte) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], int(extent.Size))[:extent.Size]
	if _, err := f.file.ReadAt(buffer, extent.Offset); err != nil {
		return nil, fmt.Errorf("cannot read %d bytes from a spill file in %s: %w", extent.Size, cmp.Or(f.Dir, os.TempDir()), err)
	}
	return buffer, nil
}

func (f *File) CopyExtent(w io.Writer, extent Extent) error {
	_, err := io.CopyN(w, io.NewSectionReader(f.file, extent.Offset, extent.Size), extent.Size)
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Close accepts a file that was never created: Close on a nil *os.File only returns an error.
func (f *File) Close() { _ = f.file.Close() }

// Batch is a batch in a File.
type Batch struct {
	extent   Extent
	rowCount int
}

// Buffer is reusable memory for WriteBatch and ReadBatch. The zero value is ready.
type Buffer struct{ data packed.Batch }

func (f *File) WriteBatch(b *batch.Batch, buffer *Buffer) (Batch, error) {
	size := packed.GetSize(b)
	buffer.data = slices.Grow(buffer.data[:0], size)[:size]
	buffer.data.Fill(b)
	extent, err := f.Write(buffer.data)
	return Batch{extent, b.Len}, err
}

// ReadBatch appends the rows of spilled to dst, which has its column types.
func (f *File) ReadBatch(dst *batch.Batch, spilled Batch, buffer *Buffer) (err error) {
	if buffer.data, err = f.Read(spilled.extent, buffer.data); err != nil {
		return err
	}
	for i, column := range dst.Columns {
		view := batch.NewVector(column.Type)
		buffer.data.View(i, view)
		column.AppendRange(view, 0, spilled.rowCount)
	}
	dst.Len += spilled.rowCount
	return nil
}
