package parquet

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
)

const (
	maxThriftDepth   = 16
	maxThriftStructs = 1 << 24
)

var (
	compactProtocol  thrift.CompactProtocol
	errInvalidThrift = errors.New("invalid Thrift encoding")
)

// thriftValidator bounds the depth and size of a Thrift struct, and finds its length. parquet-go's decoder has no depth limit, and
// a stack overflow cannot be recovered.
type thriftValidator struct {
	reader      thrift.Reader
	structCount int
	path        [maxThriftDepth]int16
	// visit, if set, receives the path of field ids of each field.
	visit func(path []int16)
}

// decodeThrift decodes the struct at the start of data and returns its length.
// The result refers to data. It fails with io.ErrUnexpectedEOF if data ends too soon.
func decodeThrift[T any](data []byte, target *T, visit func(path []int16)) (int, error) {
	validator := thriftValidator{reader: compactProtocol.NewReaderFromBytes(data), visit: visit}
	if err := validator.skipStruct(0); errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	} else if err != nil {
		return 0, err
	}
	size := validator.reader.BytesRead()
	if thrift.NewDecoder(compactProtocol.NewReaderFromBytes(data[:size])).Decode(target) != nil {
		return 0, errors.New("a required Thrift field is missing or invalid")
	}
	return size, nil
}

func (w *thriftValidator) skipStruct(depth int) error {
	if w.structCount++; depth == maxThriftDepth || w.structCount > maxThriftStructs {
		return errInvalidThrift
	}
	for id := int16(0); ; {
		field, err := w.reader.ReadField()
		if err != nil || field.Type == thrift.STOP {
			return err
		}
		if id += field.ID; !field.Delta {
			id = field.ID
		}
		w.path[depth] = id
		if w.visit != nil {
			w.visit(w.path[:depth+1])
		}
		if field.Type != thrift.TRUE && field.Type != thrift.FALSE { // A boolean field has no value bytes.
			if err := w.skipValue(field.Type, depth+1); err != nil {
				return err
			}
		}
	}
}

func (w *thriftValidator) skipValue(kind thrift.Type, depth int) (err error) {
	switch kind {
	case thrift.TRUE, thrift.FALSE, thrift.I8:
		_, err = w.reader.ReadInt8()
	case thrift.I16, thrift.I32, thrift.I64:
		_, err = w.reader.ReadInt64()
	case thrift.DOUBLE:
		_, err = w.reader.ReadFloat64()
	case thrift.BINARY:
		_, err = w.reader.ReadBytes()
	case thrift.LIST, thrift.SET:
		var list thrift.List
		if list, err = w.reader.ReadList(); list.Type == thrift.LIST || list.Type == thrift.SET {
			return errInvalidThrift // Parquet has no lists of lists.
		}
		for ; list.Size > 0 && err == nil; list.Size-- {
			err = w.skipValue(list.Type, depth)
		}
	case thrift.STRUCT:
		return w.skipStruct(depth)
	default:
		return errInvalidThrift
	}
	return err
}

// thriftWriter appends Thrift's compact protocol. parquet-go's encoder cannot omit an unknown null count: it writes 0, and readers
// then skip null rows.
type thriftWriter struct {
	data        []byte
	lastFieldID int
}

// writeFieldHeader starts a field whose id is at most 15 above the previous one.
func (t *thriftWriter) writeFieldHeader(id int, kind thrift.Type) {
	t.data = append(t.data, byte(id-t.lastFieldID)<<4|byte(kind))
	t.lastFieldID = id
}

func (t *thriftWriter) writeInt32(id int, n int32) {
	t.writeFieldHeader(id, thrift.I32)
	t.data = binary.AppendVarint(t.data, int64(n))
}

func (t *thriftWriter) writeInt64(id int, n int64) {
	t.writeFieldHeader(id, thrift.I64)
	t.data = binary.AppendVarint(t.data, n)
}

// writeIfPositive writes an offset or size unless it is unknown.
func (t *thriftWriter) writeIfPositive(id int, n int64) {
	if n > 0 {
		t.writeInt64(id, n)
	}
}

// writeBinary writes a field unless it is nil.
func (t *thriftWriter) writeBinary(id int, value []byte) {
	if value != nil {
		t.writeFieldHeader(id, thrift.BINARY)
		t.data = append(binary.AppendUvarint(t.data, uint64(len(value))), value...)
	}
}

// writeListHeader starts a field of n elements, which the caller appends.
func (t *thriftWriter) writeListHeader(id int, kind thrift.Type, n int) {
	t.writeFieldHeader(id, thrift.LIST)
	t.data = append(t.data, byte(min(n, 15))<<4|byte(kind))
	if n >= 15 {
		t.data = binary.AppendUvarint(t.data, uint64(n))
	}
}

// writeStruct writes a top-level struct or a list element.
func (t *thriftWriter) writeStruct(fields func()) {
	outer := t.lastFieldID
	t.lastFieldID = 0
	fields()
	t.data, t.lastFieldID = append(t.data, 0), outer
}

// writeStructField writes a field that is a struct.
func (t *thriftWriter) writeStructField(id int, fields func()) {
	t.writeFieldHeader(id, thrift.STRUCT)
	t.writeStruct(fields)
}
