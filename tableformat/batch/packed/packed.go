// Package packed stores a batch as one block of bytes with no pointers, for memory outside the heap and for spill files.
package packed

import (
	"github.com/parquet-go/bitpack/unsafecast"

	"icefs/tableformat/batch"
)

// Batch starts with the offset of each column, followed by the vectors in pre-order. A vector is the
// lengths of its three buffers, followed by those buffers. Every part is aligned to 8 bytes.
type Batch []byte

const vectorHeaderBytes = 16

func alignUp(n int) int { return (n + 7) &^ 7 }

// GetSize returns the length of b when it is packed.
func GetSize(b *batch.Batch) int {
	size := 8 * len(b.Columns)
	for _, column := range b.Columns {
		size += getVectorSize(column)
	}
	return size
}

// getBuffers returns the memory of a vector's nulls, numbers or offsets, and bytes.
func getBuffers(v *batch.Vector) [3][]byte {
	var fixed []byte
	switch batch.GetLayout(v.Type) {
	case batch.LayoutInt32:
		fixed = unsafecast.Slice[byte](v.Int32)
	case batch.LayoutInt64:
		fixed = unsafecast.Slice[byte](v.Int64)
	case batch.LayoutFloat32:
		fixed = unsafecast.Slice[byte](v.Float32)
	case batch.LayoutFloat64:
		fixed = unsafecast.Slice[byte](v.Float64)
	case batch.LayoutBytes, batch.LayoutList:
		fixed = unsafecast.Slice[byte](v.Offsets)
	}
	return [3][]byte{unsafecast.Slice[byte](v.Nulls), fixed, v.Bytes}
}

func getVectorSize(v *batch.Vector) int {
	size := vectorHeaderBytes
	for _, data := range getBuffers(v) {
		size += alignUp(len(data))
	}
	for _, child := range v.Children {
		size += getVectorSize(child)
	}
	return size
}

// Fill packs b into p, whose length is GetSize(b).
func (p Batch) Fill(b *batch.Batch) {
	offsets, offset := unsafecast.Slice[int64](p), 8*len(b.Columns)
	for i, column := range b.Columns {
		offsets[i] = int64(offset)
		offset = p.fillVector(offset, column)
	}
}

func (p Batch) fillVector(offset int, v *batch.Vector) int {
	header := unsafecast.Slice[uint32](p[offset:])
	offset += vectorHeaderBytes
	for i, data := range getBuffers(v) {
		header[i] = uint32(len(data))
		offset += alignUp(copy(p[offset:], data))
	}
	for _, child := range v.Children {
		offset = p.fillVector(offset, child)
	}
	return offset
}

// View makes v, a vector of the column's type, alias a column. It does not set Len, so v is valid only
// as the source of AppendRange.
func (p Batch) View(column int, v *batch.Vector) {
	p.viewVector(int(unsafecast.Slice[int64](p)[column]), v)
}

func (p Batch) viewVector(offset int, v *batch.Vector) int {
	header := unsafecast.Slice[uint32](p[offset:])[:3]
	offset += vectorHeaderBytes
	next := func(size uint32) []byte {
		data := p[offset:][:size:size]
		offset += alignUp(len(data))
		return data
	}
	v.Nulls = unsafecast.Slice[bool](next(header[0]))
	switch fixed := next(header[1]); batch.GetLayout(v.Type) {
	case batch.LayoutInt32:
		v.Int32 = unsafecast.Slice[int32](fixed)
	case batch.LayoutInt64:
		v.Int64 = unsafecast.Slice[int64](fixed)
	case batch.LayoutFloat32:
		v.Float32 = unsafecast.Slice[float32](fixed)
	case batch.LayoutFloat64:
		v.Float64 = unsafecast.Slice[float64](fixed)
	case batch.LayoutBytes, batch.LayoutList:
		v.Offsets, v.Bytes = unsafecast.Slice[uint32](fixed), next(header[2])
	}
	for _, child := range v.Children {
		offset = p.viewVector(offset, child)
	}
	return offset
}
