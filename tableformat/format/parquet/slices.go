package parquet

import (
	"github.com/parquet-go/bitpack/unsafecast"

	"icefs/tableformat/batch"
)

// resize returns s with length n. It keeps the elements, and does not clear new ones.
func resize[T any](s []T, n int) []T {
	return batch.Grow(s, n-len(s))[:n]
}

// boolToInt compiles without a branch, which matters for randomly distributed nulls.
func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// getNumberBytes returns the memory of a vector of numbers and the width of one, or 0 for other vectors.
func getNumberBytes(v *batch.Vector) ([]byte, int) {
	switch batch.GetLayout(v.Type) {
	case batch.LayoutInt32:
		return unsafecast.Slice[byte](v.Int32), 4
	case batch.LayoutInt64:
		return unsafecast.Slice[byte](v.Int64), 8
	case batch.LayoutFloat32:
		return unsafecast.Slice[byte](v.Float32), 4
	case batch.LayoutFloat64:
		return unsafecast.Slice[byte](v.Float64), 8
	}
	return nil, 0
}

// growNumbers extends a numeric vector by n values, and returns their memory.
func growNumbers(v *batch.Vector, n int) []byte {
	switch batch.GetLayout(v.Type) {
	case batch.LayoutInt32:
		v.Int32 = resize(v.Int32, v.Len+n)
	case batch.LayoutInt64:
		v.Int64 = resize(v.Int64, v.Len+n)
	case batch.LayoutFloat32:
		v.Float32 = resize(v.Float32, v.Len+n)
	case batch.LayoutFloat64:
		v.Float64 = resize(v.Float64, v.Len+n)
	}
	data, width := getNumberBytes(v)
	return data[v.Len*width:]
}

// copyBlockBytes is how many bytes copyValue may read and write past a value's start.
const copyBlockBytes = 32

// copyValue copies the first n bytes of src to dst, and perhaps more: a move of
// fixed size is much cheaper than a call.
func copyValue(dst, src []byte, n int) {
	if n <= copyBlockBytes && len(src) >= copyBlockBytes && len(dst) >= copyBlockBytes {
		*(*[copyBlockBytes / 2]byte)(dst) = [copyBlockBytes / 2]byte(src)
		*(*[copyBlockBytes / 2]byte)(dst[copyBlockBytes/2:]) = [copyBlockBytes / 2]byte(src[copyBlockBytes/2:])
	} else {
		copy(dst, src[:n])
	}
}
