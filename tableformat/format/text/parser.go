package text

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"icefs/tableformat/batch"
)

var (
	// ErrRequired is the cause of a ColumnError for a null in a required column.
	ErrRequired        = errors.New("the value is null, but the column is required")
	errDuplicateColumn = errors.New("the name occurs twice")
	errNoTextForm      = errors.New("cannot be parsed: the column's type has no text representation")
)

type Options struct {
	Settings
	// GetDefault returns the one-row default of a nested field that a value omits, or an error if the
	// field may not be omitted. If GetDefault is nil, omitted fields are null.
	GetDefault func(iceberg.NestedField) (*batch.Vector, error)
}

// Parser appends text to the vectors of one column. It is safe for concurrent use. After an error, the vector
// must be Reset. The text must be valid UTF-8. A few bytes past its length may be read, within its capacity.
type Parser struct {
	typeInfo
	settings Settings
	typ      iceberg.Type
	name     string // dotted, for errors
	required bool
	children []*Parser
	names    *NameIndex // of a struct's fields
	// itemBytes is the minimum memory size of an item of a list or map.
	itemBytes int

	// For a struct field:
	jsonKey    string // its JSON name and colon, in the usual encoding
	defaultRow *batch.Vector
	defaultErr error
}

// NewParser returns the parser of a column. The parser of an unnamed struct reads whole rows.
func NewParser(field iceberg.NestedField, o Options) *Parser {
	return newParser(field, field.Name, &o)
}

func newParser(field iceberg.NestedField, name string, o *Options) *Parser {
	p := &Parser{typeInfo: getTypeInfo(field.Type), settings: o.Settings, typ: field.Type, name: name, required: field.Required}
	nested, ok := field.Type.(iceberg.NestedType)
	if !ok {
		return p
	}
	for _, inner := range nested.Fields() {
		child := newParser(inner, JoinName(name, inner.Name), o)
		p.children = append(p.children, child)
		if p.kind == kindStruct {
			child.jsonKey = string(appendJSONString(nil, []byte(inner.Name))) + ":"
			if o.GetDefault != nil {
				child.defaultRow, child.defaultErr = o.GetDefault(inner)
			}
		} else {
			p.itemBytes += child.getMinSize()
		}
	}
	if p.kind == kindStruct {
		p.names = NewNameIndex(nested.Fields())
	}
	return p
}

// getMinSize returns the memory size of a null, or of a struct whose fields have their defaults.
func (p *Parser) getMinSize() (size int) {
	if p.kind != kindStruct {
		return GetNullSize(p.typ)
	}
	for _, child := range p.children {
		if child.defaultRow != nil && !child.defaultRow.IsNull(0) {
			size += child.defaultRow.Size()
		} else {
			size += child.getMinSize()
		}
	}
	return size + 1
}

// Append parses s and appends the value. A nested value is JSON.
func (p *Parser) Append(v *batch.Vector, s []byte) error {
	if p.isNested() {
		return p.AppendJSON(v, s)
	}
	return p.appendPrimitive(v, s, p.settings.Decimal)
}

// AppendNull appends a null, unless the column is required.
func (p *Parser) AppendNull(v *batch.Vector) error {
	if p.required {
		return &ColumnError{p.name, ErrRequired}
	}
	v.AppendNull()
	return nil
}

func (p *Parser) appendPrimitive(v *batch.Vector, s []byte, decimalMark byte) error {
	var err error
	switch p.kind {
	case kindBoolean, kindInt, kindDate:
		var n int32
		n, err = p.parseInt32(s, decimalMark)
		v.Int32 = append(v.Int32, n)
	case kindLong, kindDecimal, kindTime, kindTimestamp:
		var n int64
		n, err = p.parseInt64(s, decimalMark)
		v.Int64 = append(v.Int64, n)
	case kindFloat:
		var f float64
		f, err = parseFloat(s, decimalMark, 32)
		v.Float32 = append(v.Float32, float32(f))
	case kindDouble:
		var f float64
		f, err = parseFloat(s, decimalMark, 64)
		v.Float64 = append(v.Float64, f)
	case kindString:
		v.Bytes = append(v.Bytes, s...)
	default:
		v.Bytes, err = p.appendBytes(v.Bytes, s, decimalMark)
	}
	if err != nil {
		return p.newValueError(s, err)
	}
	v.EndRow()
	return nil
}

func (p *Parser) parseInt32(s []byte, decimalMark byte) (int32, error) {
	switch p.kind {
	case kindInt:
		return parseInt(s, decimalMark)
	case kindDate:
		return parseDate(s, &p.settings)
	}
	return parseBoolean(s)
}

func (p *Parser) parseInt64(s []byte, decimalMark byte) (int64, error) {
	switch p.kind {
	case kindLong:
		return parseLong(s, decimalMark)
	case kindDecimal:
		return parseDecimal(s, decimalMark, p.precision, p.scale)
	case kindTimestamp:
		return parseTimestamp(s, &p.settings, &p.typeInfo)
	}
	return parseTime(s)
}

func (p *Parser) appendBytes(dst, s []byte, decimalMark byte) ([]byte, error) {
	s = bytes.TrimSpace(s)
	switch p.kind {
	case kindWideDecimal:
		hi, lo, err := parseUnscaled(s, decimalMark, p.precision, p.scale)
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, uint64(hi)), lo), err
	case kindUUID:
		id, err := uuid.ParseBytes(s)
		if err != nil || len(s) == 38 && (s[0] != '{' || s[37] != '}') {
			return dst, errSyntax
		}
		return append(dst, id[:]...), nil
	case kindBinary:
		if len(s) >= 2 && (s[0] == '0' || s[0] == '\\') && s[1] == 'x' {
			s = s[2:]
		}
		dst, err := hex.AppendDecode(dst, s)
		if err != nil || p.length >= 0 && len(s) != 2*p.length {
			return dst, errSyntax
		}
		return dst, nil
	}
	return dst, errNoTextForm
}

// newValueError explains why s is not a valid value of the column.
func (p *Parser) newValueError(s []byte, cause error) error {
	if err := p.checkNotation(s); err != nil {
		return err
	}
	reason := cause.Error()
	switch {
	case cause == errRange:
		reason = fmt.Sprintf("is out of the range of %s", p.typ)
	case cause == errExcessScale && (p.kind == kindInt || p.kind == kindLong):
		reason = "is not an integer"
	case cause == errExcessScale:
		reason = fmt.Sprintf("has more digits after the point than %s stores", p.typ)
	case cause == errSyntax:
		reason = fmt.Sprintf("is not a valid %s%s", p.typ, p.getHint(s))
	}
	return &ColumnError{p.name, fmt.Errorf("%s %s", Quote(string(s)), reason)}
}

func (p *Parser) getHint(s []byte) string {
	var buffer [4]byte
	switch unsafeString(toLowerASCII(buffer[:], bytes.TrimSpace(s))) {
	case "null", `\n`, "na", "n/a", "#n/a", "none", "nil", "nan", "nat", "-":
		return fmt.Sprintf("; if it means null, leave the field empty or, for delimited text, set %s to this value", PropertyNull)
	}
	switch {
	case p.kind == kindBinary:
		return "; write it in hexadecimal"
	case p.hasDate() && p.settings.DateOrder != "" && p.settings.detected&dateOrders == 0:
		return fmt.Sprintf(" when %s is %s", PropertyDateOrder, p.settings.DateOrder)
	case p.isNumber() && p.settings.Decimal != 0 && p.settings.detected&decimalMarks == 0:
		return fmt.Sprintf(" when %s is %q", PropertyDecimal, p.settings.Decimal)
	}
	return ""
}
