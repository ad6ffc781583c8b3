package text

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"icefs/tableformat/batch"
)

// AppendJSON appends the single JSON value in data. A struct or a map is an object, and a list is an array. A JSON string
// may contain the text of any primitive value, and a string column stores any other JSON value as its source text.
func (p *Parser) AppendJSON(v *batch.Vector, data []byte) error { return p.AppendJSONRow(v, data, nil) }

// AppendJSONRow is AppendJSON for an unnamed struct. Unless hasField is nil, it sets the element of each field that the object has.
func (p *Parser) AppendJSONRow(v *batch.Vector, data []byte, hasField []bool) error {
	s := jsonScanner{data: data, hasField: hasField}
	if err := p.appendJSONValue(v, &s); err != nil {
		return err
	}
	return p.addColumnName(s.checkEnd())
}

// addColumnName wraps err in a ColumnError, unless it contains one.
func (p *Parser) addColumnName(err error) error {
	if err == nil || p.name == "" {
		return err
	}
	if _, hasColumn := errors.AsType[*ColumnError](err); hasColumn {
		return err
	}
	return &ColumnError{p.name, err}
}

func (p *Parser) appendJSONValue(v *batch.Vector, s *jsonScanner) error {
	var text []byte
	var err error
	decimalMark := byte('.')
	firstByte := s.peek()
	switch {
	case firstByte == '{' && p.kind == kindStruct:
		return p.addColumnName(p.appendJSONStruct(v, s))
	case firstByte == '{' && p.kind == kindMap, firstByte == '[' && p.kind == kindList:
		return p.addColumnName(p.appendJSONItems(v, s))
	case firstByte == '{', firstByte == '[':
		text, err = s.readRawValue(1)
	case firstByte == '"':
		text, err = s.readString()
		decimalMark = p.settings.Decimal
	default:
		text, err = s.readLiteral()
	}
	switch {
	case err != nil:
		return p.addColumnName(err)
	case firstByte == 'n', len(text) == 0 && !p.hasEmptyValue(), firstByte == '"' && p.kind != kindString && len(text) <= 4 && isNullWord(text):
		return p.AppendNull(v)
	case p.isNested():
		expected := map[typeKind]string{kindStruct: "object", kindMap: "object", kindList: "array"}[p.kind]
		return p.addColumnName(fmt.Errorf("%s is not a JSON %s", Quote(string(text)), expected))
	}
	return p.appendPrimitive(v, text, decimalMark)
}

func (p *Parser) appendJSONStruct(v *batch.Vector, s *jsonScanner) error {
	s.offset++
	fieldCount := 0
	for next := 0; ; next++ {
		more, err := s.nextItem(fieldCount == 0, '}')
		if err != nil {
			return err
		}
		if !more {
			break
		}
		// Fast path: keys are usually in schema order.
		if s.peek(); next < len(p.children) && strings.HasPrefix(unsafeString(s.data[s.offset:]), p.children[next].jsonKey) {
			s.offset += len(p.children[next].jsonKey)
		} else {
			name, err := s.readKey()
			if err != nil {
				return err
			}
			if next = p.names.Find(unsafeString(name)); next < 0 {
				return p.names.NewUnknownColumnError(p.name, string(name))
			}
		}
		if v.Children[next].Len > v.Len {
			return NewDuplicateColumnError("", p.children[next].name)
		}
		if err := p.children[next].appendJSONValue(v.Children[next], s); err != nil {
			return err
		}
		if s.hasField != nil && p.name == "" {
			s.hasField[next] = true
		}
		fieldCount++
	}
	for i := 0; fieldCount < len(p.children); i++ {
		if v.Children[i].Len > v.Len {
			continue
		}
		if err := p.children[i].appendDefault(v.Children[i]); err != nil {
			return err
		}
		fieldCount++
	}
	v.EndRow()
	return nil
}

func (p *Parser) appendDefault(v *batch.Vector) error {
	switch {
	case p.defaultErr != nil:
		return p.addColumnName(p.defaultErr)
	case p.defaultRow == nil:
		return p.AppendNull(v)
	case p.defaultRow.IsNull(0):
		v.AppendNull()
	default:
		v.AppendRange(p.defaultRow, 0, 1)
	}
	return nil
}

// appendJSONItems parses a list or a map. A map's keys are parsed from the object's member names.
func (p *Parser) appendJSONItems(v *batch.Vector, s *jsonScanner) error {
	last := len(p.children) - 1
	firstKey := v.Children[0].Len
	err := s.forEachItem(1, func(name []byte) error {
		if s.itemBytes += p.itemBytes; s.itemBytes > MaxRowBytes {
			return ErrRowTooLarge
		}
		if p.kind == kindMap {
			if err := p.children[0].Append(v.Children[0], name); err != nil {
				return err
			}
		}
		return p.children[last].appendJSONValue(v.Children[last], s)
	})
	if err == nil && p.kind == kindMap {
		err = CheckUniqueKeys(v.Children[0], firstKey, v.Children[0].Len)
	}
	v.EndRow()
	return err
}

// CheckUniqueKeys rejects a duplicate among the rows [from, to) of keys. Readers would keep only one of its entries.
func CheckUniqueKeys(keys *batch.Vector, from, to int) error {
	const maxPairwiseKeys = 16 // up to this count, comparing is faster than hashing
	if to-from < 2 || to-from <= maxPairwiseKeys && areDistinct(keys, from, to) {
		return nil
	}
	formatter, seen := NewFormatter(keys.Type), make(map[string]struct{}, min(to-from, 1<<10))
	var key []byte
	for row := from; row < to; row++ {
		key = formatter.Append(key[:0], keys, row)
		if seen[string(key)] = struct{}{}; len(seen) <= row-from {
			return fmt.Errorf("the map has the key %s twice", Quote(string(key)))
		}
	}
	return nil
}

// areDistinct reports whether the keys are strings or integers and have no duplicate.
func areDistinct(keys *batch.Vector, from, to int) bool {
	for row := from + 1; row < to; row++ {
		for other := from; other < row; other++ {
			switch {
			case len(keys.Bytes) > 0 && !bytes.Equal(keys.BytesAt(row), keys.BytesAt(other)):
			case len(keys.Int32) > 0 && keys.Int32[row] != keys.Int32[other]:
			case len(keys.Int64) > 0 && keys.Int64[row] != keys.Int64[other]:
			default:
				return false
			}
		}
	}
	return true
}
