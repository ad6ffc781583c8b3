package avro

import (
	"encoding/binary"
	"math"
)

// Cursor reads Avro's binary encoding. It panics on damaged input, so that the
// loop that decodes a block checks once and not after every value.
type Cursor struct {
	Data   []byte
	Offset int
}

// IsAtEnd reports whether all of Data has been read.
func (c *Cursor) IsAtEnd() bool { return c.Offset == len(c.Data) }

// ReadLong reads an int or a long.
func (c *Cursor) ReadLong() int64 {
	var n uint64
	data, offset := c.Data, c.Offset
	for shift := uint(0); ; shift += 7 {
		b := data[offset]
		offset++
		n |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 {
			c.Offset = offset
			return int64(n>>1) ^ -int64(n&1)
		}
	}
}

// ReadInt is ReadLong for a count or an id.
func (c *Cursor) ReadInt() int { return int(c.ReadLong()) }

// ReadFixed reads n bytes, without copying them.
func (c *Cursor) ReadFixed(n int) []byte {
	rest := c.Data[c.Offset:len(c.Data):len(c.Data)]
	c.Offset += n
	return rest[:n:n]
}

// ReadBytes reads a string or bytes, without copying them. The result is never nil.
func (c *Cursor) ReadBytes() []byte { return c.ReadFixed(c.ReadInt()) }

// ReadBoolean reads a boolean.
func (c *Cursor) ReadBoolean() bool { return c.ReadFixed(1)[0] != 0 }

// ReadFloat reads a float.
func (c *Cursor) ReadFloat() float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(c.ReadFixed(4)))
}

// ReadDouble reads a double.
func (c *Cursor) ReadDouble() float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64(c.ReadFixed(8)))
}

// ResolveUnion reads the branch index if t is a union. It returns the type of the value that follows, or nil for null.
func (c *Cursor) ResolveUnion(t *Type) *Type {
	if t.Kind == Union {
		t = t.Branches[c.ReadLong()]
	}
	if t.Kind == Null {
		return nil
	}
	return t
}

// ReadItemCount returns the length of the next block of an array or map, and 0 at its end.
func (c *Cursor) ReadItemCount() int {
	n := c.ReadInt()
	if n < 0 {
		n = -n
		c.ReadLong() // the block's size in bytes
	}
	if n < 0 || n > len(c.Data)-c.Offset {
		panic("the item count of an Avro array exceeds the remaining bytes")
	}
	return n
}

// SkipValue advances past a value of type t.
func (c *Cursor) SkipValue(t *Type) {
	switch t.Kind {
	case Boolean:
		c.ReadFixed(1)
	case Long:
		c.ReadLong()
	case Float:
		c.ReadFixed(4)
	case Double:
		c.ReadFixed(8)
	case Bytes:
		c.ReadBytes()
	case Fixed:
		c.ReadFixed(t.Size)
	case Union:
		c.SkipValue(t.Branches[c.ReadLong()])
	case Record:
		for _, f := range t.Fields {
			c.SkipValue(f.Type)
		}
	case Array, Map:
		for n := c.ReadItemCount(); n > 0; n = c.ReadItemCount() {
			for range n {
				if t.Kind == Map {
					c.ReadBytes()
				}
				c.SkipValue(t.Items)
			}
		}
	}
}

// AppendLong appends an int or a long.
func AppendLong[N ~int | ~int8 | ~int32 | ~int64](dst []byte, n N) []byte {
	return binary.AppendVarint(dst, int64(n))
}

// AppendBytes appends a string or bytes.
func AppendBytes[B ~string | ~[]byte](dst []byte, b B) []byte {
	return append(AppendLong(dst, len(b)), b...)
}

// AppendBoolean appends a boolean.
func AppendBoolean(dst []byte, b bool) []byte {
	if b {
		return append(dst, 1)
	}
	return append(dst, 0)
}

// The first byte of a value of type ["null", T].
const (
	NullBranch  = 0
	ValueBranch = 2
)

// AppendOptionalLong appends a ["null", "long"] or ["null", "int"].
func AppendOptionalLong[N ~int | ~int64](dst []byte, n *N) []byte {
	if n == nil {
		return append(dst, NullBranch)
	}
	return AppendLong(append(dst, ValueBranch), *n)
}

// AppendOptionalBytes appends a ["null", "bytes"], which is null if b is nil.
func AppendOptionalBytes(dst, b []byte) []byte {
	if b == nil {
		return append(dst, NullBranch)
	}
	return AppendBytes(append(dst, ValueBranch), b)
}

// AppendLongArray appends an array of ints or longs.
func AppendLongArray[N int | int64](dst []byte, values []N) []byte {
	if len(values) > 0 {
		dst = AppendLong(dst, len(values))
		for _, n := range values {
			dst = AppendLong(dst, n)
		}
	}
	return append(dst, 0)
}

// ReadLongArray reads an array of ints or longs, and appends them to dst.
func ReadLongArray[N int | int64](c *Cursor, dst []N) []N {
	for n := c.ReadItemCount(); n > 0; n = c.ReadItemCount() {
		for range n {
			dst = append(dst, N(c.ReadLong()))
		}
	}
	return dst
}

// AppendOptionalLongArray appends a nullable array, which is null if values is empty.
func AppendOptionalLongArray[N int | int64](dst []byte, values []N) []byte {
	if len(values) == 0 {
		return append(dst, NullBranch)
	}
	return AppendLongArray(append(dst, ValueBranch), values)
}
