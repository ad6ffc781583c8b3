package orc

import (
	"bytes"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

func (c *columnReader) newBytesReader(kind typeKind) func(int) {
	v, newReader := c.vector, c.newDirectReader
	if c.hasDictionary {
		newReader = c.newDictionaryReader
	}
	readValues := newReader()
	return func(n int) {
		readValues(n)
		if kind == kindChar {
			trimPadding(v)
		} else if v.Type.Equals(iceberg.UUIDType{}) {
			checkUUIDLengths(v)
		}
	}
}

func (c *columnReader) newDirectReader() func(int) {
	lengths, data := c.newIntDecoder(streamLength, false), c.getStream(streamData)
	return func(n int) {
		size := c.readOffsets(lengths, n)
		c.stripe.reserve(size)
		c.vector.Bytes = data.appendTo(c.vector.Bytes[:0], size)
	}
}

func (c *columnReader) newDictionaryReader() func(int) {
	v, dictionary, decoder := c.vector, c.readDictionary(), c.newIntDecoder(streamData, false)
	offsets, nullEntry := dictionary.Offsets, dictionary.Len-1
	var entries []int32
	return func(n int) {
		entries = resize(entries, n)
		size := 0
		for i, entry := range c.stripe.readIntegers(decoder, n) {
			if uint64(entry) >= uint64(nullEntry) {
				abortAsDamaged("the index %d is outside a dictionary of %d entries", entry, nullEntry)
			}
			entries[i], size = int32(entry), size+int(offsets[entry+1]-offsets[entry])
		}
		c.stripe.reserve(size)
		nulls := v.Nulls
		entries, v.Nulls = spreadValues(entries, nulls, int32(nullEntry)), nil
		v.Reset()
		v.AppendRows(dictionary, entries)
		v.Nulls = nulls
	}
}

// readDictionary returns the entries, followed by an empty one for null rows.
func (c *columnReader) readDictionary() *batch.Vector {
	const offsetBytes = 4
	dictionary, lengths := batch.NewVector(c.vector.Type), c.newIntDecoder(streamLength, false)
	size := 0
	for remaining := c.dictionarySize; remaining > 0; remaining -= min(remaining, maxBatchRows) {
		for _, length := range c.stripe.readIntegers(lengths, int(min(remaining, maxBatchRows))) {
			c.stripe.dictionaryBytes += offsetBytes + int(min(uint64(length), maxDictionaryBytes))
			if c.stripe.dictionaryBytes > maxDictionaryBytes {
				abort(errkind.TooLarge.Errorf("the dictionaries of an ORC stripe have more than %d MiB; write smaller stripes", maxDictionaryBytes>>20))
			}
			size += int(length)
			dictionary.Offsets = append(batch.Grow(dictionary.Offsets, 1), uint32(size))
		}
	}
	dictionary.Bytes, dictionary.Len = c.getStream(streamDictionaryData).appendTo(nil, size), int(c.dictionarySize)
	dictionary.EndRow()
	return dictionary
}

// trimPadding removes the spaces that pad a char(n), as Java's reader does.
func trimPadding(v *batch.Vector) {
	var start, size uint32
	for i, end := range v.Offsets[1:] {
		size += uint32(copy(v.Bytes[size:], bytes.TrimRight(v.Bytes[start:end], " ")))
		start, v.Offsets[i+1] = end, size
	}
	v.Bytes = v.Bytes[:size]
}

func checkUUIDLengths(v *batch.Vector) {
	for row := range v.Len {
		if length := len(v.BytesAt(row)); length != 16 && !v.IsNull(row) {
			abortAsDamaged("a UUID has %d bytes", length)
		}
	}
}
