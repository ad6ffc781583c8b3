package orc

import (
	"encoding/binary"
	"math"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/filefield"
)

// columnReader decodes a column of a stripe into a vector. Its streams have values only for the rows that are not null.
type columnReader struct {
	stripe  *stripeReader
	index   int // ORC's column id
	vector  *batch.Vector
	present *bitDecoder
	nulls   []bool
	// readValues fills vector, whose Len and Nulls are set, from valueCount stored values.
	readValues func(valueCount int)

	isVersion2, hasDictionary bool
	dictionarySize            uint64
}

func (s *stripeReader) newColumnReader(field filefield.Field) *columnReader {
	const kindField, dictionarySize, dictionaryV2 = 1, 2, 3
	if field.ReadError != nil {
		abort(field.ReadError)
	}
	encoding, kind := parseMessage(s.encodings[field.Index]).varints, s.reader.kinds[field.Index]
	c := &columnReader{
		stripe: s, index: field.Index, vector: batch.NewVector(field.ResolveType()), present: s.newPresentDecoder(field.Index),
		isVersion2: encoding[kindField]&2 != 0, hasDictionary: encoding[kindField]&1 != 0, dictionarySize: encoding[dictionarySize],
	}
	isString := kind == kindString || kind == kindVarchar || kind == kindChar || kind == kindBinary
	if encoding[kindField] > dictionaryV2 || c.hasDictionary && !isString {
		abortAsDamaged("the encoding %d is not valid for the column's type", encoding[kindField])
	}
	switch {
	case isString:
		c.readValues = c.newBytesReader(kind)
	case kind == kindStruct, kind == kindList, kind == kindMap:
		c.readValues = c.newNestedReader(field.Children)
	case kind == kindTimestamp, kind == kindInstant:
		c.readValues = c.newTimestampReader(kind)
	case kind == kindDecimal:
		c.readValues = c.newDecimalReader(field.Type.(iceberg.DecimalType))
	default:
		c.readValues = c.newNumberReader(kind)
	}
	return c
}

func (c *columnReader) getStream(kind uint64) *stream { return c.stripe.getStream(c.index, kind) }

func (c *columnReader) newIntDecoder(kind uint64, isSigned bool) *intDecoder {
	return &intDecoder{stream: c.getStream(kind), isSigned: isSigned, isVersion2: c.isVersion2}
}

// read replaces the vector with the next rowCount rows. parentNulls are those of the enclosing struct, if it has any.
func (c *columnReader) read(rowCount int, parentNulls []bool) {
	const maxBytesPerValue = 8
	c.stripe.reserve(maxBytesPerValue * rowCount)
	nulls, valueCount := c.readNulls(rowCount, parentNulls)
	c.vector.Len, c.vector.Nulls = rowCount, nulls
	c.readValues(valueCount)
}

// readNulls returns no nulls if every row has a value.
func (c *columnReader) readNulls(rowCount int, parentNulls []bool) (nulls []bool, valueCount int) {
	if nulls = parentNulls; c.present != nil {
		c.nulls = resize(c.nulls, rowCount)
		c.present.readInverted(c.nulls[:rowCount-countTrue(parentNulls)])
		nulls = spreadValues(c.nulls[:rowCount-countTrue(parentNulls)], parentNulls, true)
	}
	if nullCount := countTrue(nulls); nullCount > 0 {
		return nulls, rowCount - nullCount
	}
	return nil, rowCount
}

func countTrue(flags []bool) (count int) {
	for _, flag := range flags {
		if flag {
			count++
		}
	}
	return count
}

// spreadValues moves values, in place if there is capacity, to the rows that are not null. The other rows get filler.
func spreadValues[T any](values []T, nulls []bool, filler T) []T {
	if len(nulls) == 0 {
		return values
	}
	next := len(values) - 1
	values = batch.Grow(values, len(nulls)-len(values))[:len(nulls)]
	for row := len(nulls) - 1; row > next; row-- {
		if nulls[row] {
			values[row] = filler
		} else {
			values[row] = values[next]
			next--
		}
	}
	return values
}

func (c *columnReader) newNumberReader(kind typeKind) func(int) {
	v, data := c.vector, c.getStream(streamData)
	var stored []byte
	switch kind {
	case kindBoolean:
		decoder := &bitDecoder{bytes: byteDecoder{stream: data}}
		var isFalse []bool
		return func(n int) {
			isFalse, v.Int32 = resize(isFalse, n), resize(v.Int32, n)
			decoder.readInverted(isFalse)
			for i, flag := range isFalse {
				var value int32
				if !flag {
					value = 1
				}
				v.Int32[i] = value
			}
			v.Int32 = spreadValues(v.Int32, v.Nulls, 0)
		}
	case kindByte:
		decoder := &byteDecoder{stream: data}
		return func(n int) {
			stored, v.Int32 = resize(stored, n), resize(v.Int32, n)
			decoder.read(stored)
			for i, b := range stored {
				v.Int32[i] = int32(int8(b))
			}
			v.Int32 = spreadValues(v.Int32, v.Nulls, 0)
		}
	case kindFloat:
		return func(n int) {
			stored = data.appendTo(stored[:0], 4*n)
			values := resize(v.Float32, n)
			for i := range values {
				values[i] = math.Float32frombits(binary.LittleEndian.Uint32(stored[4*i:]))
			}
			v.Float32 = spreadValues(values, v.Nulls, 0)
		}
	case kindDouble:
		return func(n int) {
			stored = data.appendTo(stored[:0], 8*n)
			values := resize(v.Float64, n)
			for i := range values {
				values[i] = math.Float64frombits(binary.LittleEndian.Uint64(stored[8*i:]))
			}
			v.Float64 = spreadValues(values, v.Nulls, 0)
		}
	}
	decoder := c.newIntDecoder(streamData, true)
	if kind == kindLong {
		return func(n int) {
			v.Int64 = resize(v.Int64, n)
			decoder.read(v.Int64)
			v.Int64 = spreadValues(v.Int64, v.Nulls, 0)
		}
	}
	return func(n int) {
		values := resize(v.Int32, n)
		for i, value := range c.stripe.readIntegers(decoder, n) {
			if values[i] = int32(value); int64(values[i]) != value {
				abortAsDamaged("the value %d has more than 32 bits", value)
			}
		}
		v.Int32 = spreadValues(values, v.Nulls, 0)
	}
}

func (c *columnReader) newNestedReader(fields []filefield.Field) func(int) {
	v, children := c.vector, make([]*columnReader, len(fields))
	for i, field := range fields {
		children[i] = c.stripe.newColumnReader(field)
		v.Children[i] = children[i].vector
	}
	lengths := c.newIntDecoder(streamLength, false)
	return func(n int) {
		itemCount, nulls := v.Len, v.Nulls
		if len(v.Offsets) > 0 {
			itemCount, nulls = c.readOffsets(lengths, n), nil
		}
		for _, child := range children {
			child.read(itemCount, nulls)
		}
	}
}

// readOffsets sets the vector's offsets from valueCount lengths, and returns their sum.
func (c *columnReader) readOffsets(decoder *intDecoder, valueCount int) int {
	lengths := spreadValues(c.stripe.readIntegers(decoder, valueCount), c.vector.Nulls, 0)
	offsets := resize(c.vector.Offsets, len(lengths)+1)
	var sum, allBits uint64
	offsets[0] = 0
	for i, length := range lengths {
		sum, allBits = sum+uint64(length), allBits|uint64(length)
		offsets[i+1] = uint32(sum)
	}
	if allBits > math.MaxInt32 {
		abortAsDamaged("a length has more than 31 bits")
	}
	if sum > filefield.MaxRowBytes {
		abort(errBatchTooLarge)
	}
	c.stripe.integers, c.vector.Offsets = lengths, offsets
	return int(sum)
}
