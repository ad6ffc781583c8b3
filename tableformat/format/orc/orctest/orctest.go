// Package orctest builds ORC files from the contents of their streams. It validates nothing.
package orctest

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"
)

// The values of Type.Kind.
const (
	Boolean = iota
	Byte
	Short
	Int
	Long
	Float
	Double
	String
	Binary
	Timestamp
	List
	Map
	Struct
	Union
	Decimal
	Date
	Varchar
	Char
	Instant
)

// The values of Stream.Kind.
const (
	Present        = 0
	Data           = 1
	Length         = 2
	DictionaryData = 3
	Secondary      = 5
)

// Streams is keyed by Stream.Kind.
type Streams map[int][]byte

// Column is a type and its streams, in run length encoding version 1.
type Column struct {
	Name             string
	Kind             int
	Children         []Column
	Precision, Scale int
	Attributes       map[string]string
	// DictionarySize, if set, selects the dictionary encoding.
	DictionarySize int
	Streams        Streams
}

// File has 1+ExtraStripeCount equal stripes of RowCount rows.
type File struct {
	Columns                    []Column
	RowCount, ExtraStripeCount int
	// ChunkSize, if set, selects snappy.
	ChunkSize        int
	Writer, Calendar int
	Zone             string
	Metadata         map[string]string
}

// EncodeVarint returns an integer field of a Protocol Buffers message.
func EncodeVarint(field protowire.Number, value int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(value))
}

// EncodeBytes returns a string or message field of a Protocol Buffers message.
func EncodeBytes(field protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

func encodePairs(field protowire.Number, pairs map[string]string) (encoded []byte) {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		encoded = append(encoded, EncodeBytes(field, EncodeBytes(1, []byte(key)), EncodeBytes(2, []byte(pairs[key])))...)
	}
	return encoded
}

// Encode returns the content of f.
func (f File) Encode() []byte {
	var types, streams, stripeFooter []byte
	columnID := 0
	var addColumn func(Column)
	addColumn = func(c Column) {
		message := slices.Concat(EncodeVarint(1, c.Kind), EncodeBytes(2, make([]byte, len(c.Children))),
			EncodeVarint(5, c.Precision), EncodeVarint(6, c.Scale), encodePairs(7, c.Attributes))
		for _, child := range c.Children {
			message = append(message, EncodeBytes(3, []byte(child.Name))...)
		}
		types = append(types, EncodeBytes(4, message)...)
		stripeFooter = append(stripeFooter, EncodeBytes(2, EncodeVarint(1, min(c.DictionarySize, 1)), EncodeVarint(2, c.DictionarySize))...)
		for _, kind := range slices.Sorted(maps.Keys(c.Streams)) {
			stored := f.compress(c.Streams[kind])
			streams = append(streams, stored...)
			stripeFooter = append(stripeFooter, EncodeBytes(1, EncodeVarint(1, kind), EncodeVarint(2, columnID), EncodeVarint(3, len(stored)))...)
		}
		columnID++
		for _, child := range c.Children {
			addColumn(child)
		}
	}
	addColumn(Column{Kind: Struct, Children: f.Columns})
	stripeFooter = f.compress(append(stripeFooter, EncodeBytes(3, []byte(f.Zone))...))
	file := []byte("ORC")
	footer := slices.Concat(types, encodePairs(5, f.Metadata), EncodeVarint(6, f.RowCount*(1+f.ExtraStripeCount)),
		EncodeVarint(9, f.Writer), EncodeVarint(11, f.Calendar))
	for range 1 + f.ExtraStripeCount {
		footer = append(footer, EncodeBytes(3, EncodeVarint(1, len(file)), EncodeVarint(3, len(streams)),
			EncodeVarint(4, len(stripeFooter)), EncodeVarint(5, f.RowCount))...)
		file = append(append(file, streams...), stripeFooter...)
	}
	footer = f.compress(footer)
	postscript := slices.Concat(EncodeVarint(1, len(footer)), EncodeVarint(2, 2*min(f.ChunkSize, 1)), EncodeVarint(3, f.ChunkSize),
		EncodeBytes(8000, []byte("ORC")))
	return slices.Concat(file, footer, postscript, []byte{byte(len(postscript))})
}

func (f File) compress(data []byte) (stored []byte) {
	if f.ChunkSize == 0 {
		return data
	}
	for chunk := range slices.Chunk(data, f.ChunkSize) {
		header := len(chunk)<<1 | 1
		if compressed := snappy.Encode(nil, chunk); len(compressed) < len(chunk) {
			chunk, header = compressed, len(compressed)<<1
		}
		stored = append(append(stored, byte(header), byte(header>>8), byte(header>>16)), chunk...)
	}
	return stored
}

func encodeLiterals[T any](values []T, appendValue func([]byte, T) []byte) (encoded []byte) {
	for run := range slices.Chunk(values, 128) {
		encoded = append(encoded, byte(-len(run)))
		for _, value := range run {
			encoded = appendValue(encoded, value)
		}
	}
	return encoded
}

// EncodeSigned returns a stream of signed integers.
func EncodeSigned(values ...int64) []byte { return encodeLiterals(values, binary.AppendVarint) }

// EncodeUnsigned returns a stream of unsigned integers.
func EncodeUnsigned(values ...uint64) []byte { return encodeLiterals(values, binary.AppendUvarint) }

// EncodeBits returns a stream of booleans.
func EncodeBits(values ...bool) []byte {
	packed := make([]byte, (len(values)+7)/8)
	for i, value := range values {
		if value {
			packed[i/8] |= 0x80 >> (i % 8)
		}
	}
	return encodeLiterals(packed, func(dst []byte, b byte) []byte { return append(dst, b) })
}

// NewIntegerColumn returns a column without nulls, of a kind that is stored as signed integers.
func NewIntegerColumn(name string, kind int, values ...int64) Column {
	return Column{Name: name, Kind: kind, Streams: Streams{Data: EncodeSigned(values...)}}
}

// NewStringColumn returns a column without nulls, of a kind that is stored as lengths and bytes.
func NewStringColumn(name string, kind int, values ...string) Column {
	var data []byte
	var lengths []uint64
	for _, value := range values {
		data, lengths = append(data, value...), append(lengths, uint64(len(value)))
	}
	return Column{Name: name, Kind: kind, Streams: Streams{Data: data, Length: EncodeUnsigned(lengths...)}}
}
