package control

import (
	"math"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
)

// simpleTypes have no parameters. A name that Spark and Iceberg use for different types, such as timestamp, has Spark's meaning.
var simpleTypes = map[string]iceberg.Type{
	"boolean": iceberg.BooleanType{},
	"tinyint": iceberg.Int32Type{}, "byte": iceberg.Int32Type{},
	"smallint": iceberg.Int32Type{}, "short": iceberg.Int32Type{},
	"int": iceberg.Int32Type{}, "integer": iceberg.Int32Type{},
	"bigint": iceberg.Int64Type{}, "long": iceberg.Int64Type{},
	"float": iceberg.Float32Type{}, "real": iceberg.Float32Type{},
	"double":    iceberg.Float64Type{},
	"date":      iceberg.DateType{},
	"time":      iceberg.TimeType{},
	"timestamp": iceberg.TimestampTzType{}, "timestamp_ltz": iceberg.TimestampTzType{}, "timestamptz": iceberg.TimestampTzType{},
	"timestamp_ntz":  iceberg.TimestampType{},
	"timestamp_ns":   iceberg.TimestampNsType{},
	"timestamptz_ns": iceberg.TimestampTzNsType{},
	"string":         iceberg.StringType{},
	"uuid":           iceberg.UUIDType{},
	"binary":         iceberg.BinaryType{},
}

const typeSyntax = "a type: boolean, int, bigint, float, double, decimal(P,S), date, time, timestamp, timestamp_ntz, " +
	"string, uuid, binary, fixed(N), array<T>, map<K,V> or struct<NAME: T, …>"

// parseField parses NAME [:] TYPE [not null] [comment 'TEXT']. Package evolve assigns the ids.
func (p *parser) parseField(depth int) iceberg.NestedField {
	return p.parseFieldAfterName(p.parseName("a column name"), depth)
}

func (p *parser) parseFieldAfterName(name string, depth int) iceberg.NestedField {
	p.acceptSymbol(":")
	field := iceberg.NestedField{Name: name, Type: p.parseType(depth)}
	p.parseFieldOptions(&field)
	return field
}

func (p *parser) parseFieldOptions(field *iceberg.NestedField) {
	for {
		switch {
		case p.acceptKeywords("not null"):
			field.Required = true
		case p.acceptKeywords("comment"):
			field.Doc = p.parseString("a comment")
		default:
			return
		}
	}
}

// parseType parses a type at nesting level depth. The result is never nil.
func (p *parser) parseType(depth int) iceberg.Type {
	if depth > evolve.MaxNestingDepth {
		p.fail(errkind.TooLarge.Errorf("types can be nested at most %d deep", evolve.MaxNestingDepth))
	}
	start := *p
	name := strings.ToLower(p.readWord())
	if t, ok := simpleTypes[name]; ok {
		return t
	}
	switch name {
	case "decimal", "dec", "numeric":
		return p.parseDecimalType()
	case "varchar", "char":
		p.parseTypeLength()
		return iceberg.StringType{}
	case "fixed":
		return iceberg.FixedTypeOf(p.parseTypeLength())
	case "array", "list":
		p.expectSymbol("<")
		list := &iceberg.ListType{Element: p.parseType(depth + 1), ElementRequired: p.acceptKeywords("not null")}
		p.expectSymbol(">")
		return list
	case "map":
		p.expectSymbol("<")
		mapType := &iceberg.MapType{KeyType: p.parseType(depth + 1)}
		p.expectSymbol(",")
		mapType.ValueType, mapType.ValueRequired = p.parseType(depth+1), p.acceptKeywords("not null")
		p.expectSymbol(">")
		return mapType
	case "struct":
		structType := &iceberg.StructType{}
		p.expectSymbol("<")
		p.parseList(func() { structType.FieldList = append(structType.FieldList, p.parseField(depth+1)) })
		p.expectListEnd(">")
		return structType
	case "variant", "geometry", "geography", "unknown":
		p.fail(errkind.Unsupported.Errorf("icefs cannot write columns of type %s", name))
	}
	p.pos, p.usage = start.pos, ""
	p.failExpecting(typeSyntax)
	p.pos = len(p.line)
	return iceberg.StringType{}
}

func (p *parser) parseDecimalType() iceberg.Type {
	precision, scale := 10, 0
	if p.acceptSymbol("(") {
		precision = p.parseInt("a precision", 1, 38)
		if p.acceptSymbol(",") {
			scale = p.parseInt("a scale", 0, precision)
		}
		p.expectSymbol(")")
	}
	return iceberg.DecimalTypeOf(precision, scale)
}

// parseTypeLength parses (N), or Iceberg's [N].
func (p *parser) parseTypeLength() int {
	closing := "]"
	if !p.acceptSymbol("[") {
		closing = ")"
		p.expectSymbol("(")
	}
	n := p.parseInt("a length", 1, math.MaxInt32)
	p.expectSymbol(closing)
	return n
}
