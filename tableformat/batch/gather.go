package batch

import "slices"

// AppendRows appends the given rows of src, which has the same type.
func (v *Vector) AppendRows(src *Vector, rows []int32) {
	isNull := func(row int32) bool { return src.Nulls[row] }
	switch {
	case len(src.Nulls) > 0 && (len(v.Nulls) > 0 || slices.ContainsFunc(rows, isNull)):
		v.Nulls = gather(v.materializeNulls(), src.Nulls, rows)
	case len(v.Nulls) > 0:
		v.Nulls = appendRepeat(v.Nulls, false, len(rows))
	}
	switch GetLayout(v.Type) {
	case LayoutInt32:
		v.Int32 = gather(v.Int32, src.Int32, rows)
	case LayoutInt64:
		v.Int64 = gather(v.Int64, src.Int64, rows)
	case LayoutFloat32:
		v.Float32 = gather(v.Float32, src.Float32, rows)
	case LayoutFloat64:
		v.Float64 = gather(v.Float64, src.Float64, rows)
	case LayoutBytes:
		v.gatherBytes(src, rows)
	case LayoutStruct:
		for i, child := range v.Children {
			child.AppendRows(src.Children[i], rows)
		}
	case LayoutList:
		elements := make([]int32, 0, v.gatherOffsets(src, rows))
		for _, row := range rows {
			for element := src.Offsets[row]; element < src.Offsets[row+1]; element++ {
				elements = append(elements, int32(element))
			}
		}
		for i, child := range v.Children {
			child.AppendRows(src.Children[i], elements)
		}
	}
	v.Len += len(rows)
}

// AppendRange appends rows [from, to) of src, which has the same type.
func (v *Vector) AppendRange(src *Vector, from, to int) {
	switch {
	case len(src.Nulls) > 0 && (len(v.Nulls) > 0 || slices.Contains(src.Nulls[from:to], true)):
		v.Nulls = appendSlice(v.materializeNulls(), src.Nulls[from:to])
	case len(v.Nulls) > 0:
		v.Nulls = appendRepeat(v.Nulls, false, to-from)
	}
	switch GetLayout(v.Type) {
	case LayoutInt32:
		v.Int32 = appendSlice(v.Int32, src.Int32[from:to])
	case LayoutInt64:
		v.Int64 = appendSlice(v.Int64, src.Int64[from:to])
	case LayoutFloat32:
		v.Float32 = appendSlice(v.Float32, src.Float32[from:to])
	case LayoutFloat64:
		v.Float64 = appendSlice(v.Float64, src.Float64[from:to])
	case LayoutStruct:
		for i, child := range v.Children {
			child.AppendRange(src.Children[i], from, to)
		}
	case LayoutBytes, LayoutList:
		start, end := src.Offsets[from], src.Offsets[to]
		shift := v.Offsets[v.Len] - start
		var added []uint32
		v.Offsets, added = extendSlice(v.Offsets, to-from)
		for i, offset := range src.Offsets[from+1 : to+1] {
			added[i] = offset + shift
		}
		if len(v.Children) == 0 {
			v.Bytes = appendSlice(v.Bytes, src.Bytes[start:end])
		}
		for i, child := range v.Children {
			child.AppendRange(src.Children[i], int(start), int(end))
		}
	}
	v.Len += to - from
}

func gather[T any](dst, src []T, rows []int32) []T {
	dst, added := extendSlice(dst, len(rows))
	added = added[:len(rows)]
	for i, row := range rows {
		added[i] = src[row]
	}
	return dst
}

// gatherOffsets appends the rows' offsets and returns their total length.
func (v *Vector) gatherOffsets(src *Vector, rows []int32) int {
	start := v.Offsets[v.Len]
	end, offsets := start, src.Offsets
	var added []uint32
	v.Offsets, added = extendSlice(v.Offsets, len(rows))
	added = added[:len(rows)]
	for i, row := range rows {
		end += offsets[row+1] - offsets[row]
		added[i] = end
	}
	return int(end - start)
}

func (v *Vector) gatherBytes(src *Vector, rows []int32) {
	// Short values are copied as two fixed-size blocks, which avoids a call to memmove.
	const half, block = 16, 32
	total := v.gatherOffsets(src, rows)
	position := len(v.Bytes)
	dst, _ := extendSlice(v.Bytes, total+block)
	data, offsets := src.Bytes, src.Offsets
	for _, row := range rows {
		start, end := int(offsets[row]), int(offsets[row+1])
		if end-start <= block && start+block <= len(data) {
			to, from := (*[block]byte)(dst[position:]), (*[block]byte)(data[start:])
			*(*[half]byte)(to[:]), *(*[half]byte)(to[half:]) = [half]byte(from[:]), [half]byte(from[half:])
		} else {
			copy(dst[position:], data[start:end])
		}
		position += end - start
	}
	v.Bytes = dst[:position]
}
