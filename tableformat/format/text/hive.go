package text

import (
	"bytes"
	"encoding/base64"
	"fmt"

	"icefs/tableformat/batch"
)

// hiveSeparators separate the items of a nested value in Hive text, one for each nesting level.
const hiveSeparators = "\x02\x03\x04\x05\x06\x07\x08"

// appendHive parses a value in Hive's text format: binary is base64, and nested values are joined by separators[0].
func (p *Parser) appendHive(v *batch.Vector, s []byte, separators string) (err error) {
	switch {
	case unsafeString(s) == HiveNull, len(s) == 0 && !p.hasEmptyValue() && !p.isNested():
		return p.AppendNull(v)
	case p.kind == kindBinary:
		decoded, err := base64.StdEncoding.AppendDecode(nil, s)
		if err != nil || p.length >= 0 && len(decoded) != p.length {
			return p.addColumnName(fmt.Errorf("%s is not a %s in base64, as Hive writes it", Quote(string(s)), p.typ))
		}
		v.AppendValue(batch.Bytes(string(decoded)))
		return nil
	case !p.isNested():
		return p.Append(v, s)
	case len(separators) < 1+boolToInt(p.kind == kindMap):
		return p.addColumnName(fmt.Errorf("the value exceeds Hive text's limit of %d nesting levels", len(hiveSeparators)))
	case p.kind == kindStruct:
		err = p.appendHiveFields(v, s, separators)
	case len(s) > 0:
		err = p.appendHiveItems(v, s, separators)
	}
	v.EndRow()
	return err
}

// appendHiveFields appends one part of s to each child: the fields of a struct, or a map's key and value.
func (p *Parser) appendHiveFields(v *batch.Vector, s []byte, separators string) error {
	parts := bytes.SplitN(s, []byte{separators[0]}, len(p.children)+1)
	if len(parts) != len(p.children) {
		return p.addColumnName(fmt.Errorf("%s does not have %d parts separated by %q, as a %s in Hive text must",
			Quote(string(s)), len(p.children), separators[0], p.typ.Type()))
	}
	for i, child := range p.children {
		if err := child.appendHive(v.Children[i], parts[i], separators[1:]); err != nil {
			return err
		}
	}
	return nil
}

func (p *Parser) appendHiveItems(v *batch.Vector, s []byte, separators string) (err error) {
	first := v.Children[0].Len
	if bytes.Count(s, []byte{separators[0]})*p.itemBytes > MaxRowBytes {
		return p.addColumnName(ErrRowTooLarge)
	}
	for item := range bytes.SplitSeq(s, []byte{separators[0]}) {
		if p.kind == kindMap {
			err = p.appendHiveFields(v, item, separators[1:])
		} else {
			err = p.children[0].appendHive(v.Children[0], item, separators[1:])
		}
		if err != nil {
			return err
		}
	}
	if p.kind == kindMap {
		return p.addColumnName(CheckUniqueKeys(v.Children[0], first, v.Children[0].Len))
	}
	return nil
}
