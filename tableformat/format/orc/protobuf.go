package orc

import (
	"bytes"

	"icefs/tableformat/base/errkind"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxMessageFields bounds the types, stripes and streams of a footer, which take far more memory than their encoding.
const maxMessageFields = 1 << 20

// protoMessage is a Protocol Buffers message, by field number.
type protoMessage struct {
	varints    map[protowire.Number]uint64
	byteFields map[protowire.Number][][]byte
}

func parseMessage(data []byte) protoMessage {
	m := protoMessage{varints: map[protowire.Number]uint64{}, byteFields: map[protowire.Number][][]byte{}}
	for count := 0; len(data) > 0; count++ {
		if count == maxMessageFields {
			abort(errkind.TooLarge.Errorf("an ORC footer has more than %d entries", maxMessageFields))
		}
		field, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			abortAsDamaged("a footer is not a Protocol Buffers message")
		}
		_, _, tagSize := protowire.ConsumeTag(data)
		switch kind {
		case protowire.VarintType:
			m.varints[field], _ = protowire.ConsumeVarint(data[tagSize:])
		case protowire.BytesType:
			value, _ := protowire.ConsumeBytes(data[tagSize:])
			m.byteFields[field] = append(m.byteFields[field], value)
		}
		data = data[size:]
	}
	return m
}

func (m protoMessage) getString(field protowire.Number) string {
	return string(bytes.Join(m.byteFields[field], nil))
}

// getPairs returns a repeated field whose messages have a key and a value.
func (m protoMessage) getPairs(field protowire.Number) map[string]string {
	pairs := map[string]string{}
	for _, data := range m.byteFields[field] {
		pair := parseMessage(data)
		pairs[pair.getString(1)] = pair.getString(2)
	}
	return pairs
}

// countPacked returns the number of varints in a packed field.
func (m protoMessage) countPacked(field protowire.Number) (count int) {
	for _, b := range bytes.Join(m.byteFields[field], nil) {
		if b < 0x80 {
			count++
		}
	}
	return count
}
