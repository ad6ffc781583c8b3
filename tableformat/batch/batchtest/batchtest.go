// Package batchtest generates random schemas and rows for tests, and formats rows as comparable text.
package batchtest

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

// Primitives has every primitive type that holds values, and a decimal of each storage size.
var Primitives = []iceberg.Type{
	iceberg.BooleanType{}, iceberg.Int32Type{}, iceberg.Int64Type{}, iceberg.Float32Type{}, iceberg.Float64Type{},
	iceberg.DecimalTypeOf(9, 2), iceberg.DecimalTypeOf(18, 0), iceberg.DecimalTypeOf(19, 4), iceberg.DecimalTypeOf(38, 10),
	iceberg.DateType{}, iceberg.TimeType{}, iceberg.TimestampType{}, iceberg.TimestampTzType{},
	iceberg.TimestampNsType{}, iceberg.TimestampTzNsType{},
	iceberg.StringType{}, iceberg.BinaryType{}, iceberg.UUIDType{}, iceberg.FixedTypeOf(3),
}

// Generator is a seeded source of schemas and rows.
type Generator struct {
	*rand.Rand
	lastID int
}

// NewGenerator returns a generator that is deterministic for a seed.
func NewGenerator(seed int) *Generator {
	return &Generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
}

// Pick returns one of the choices.
func Pick[T any](s *Generator, choices ...T) T { return choices[s.IntN(len(choices))] }

// GenerateSchema returns a few columns, nested at most depth deep.
func (s *Generator) GenerateSchema(depth int) *iceberg.Schema {
	return iceberg.NewSchema(0, s.generateFields(depth)...)
}

func (s *Generator) generateFields(depth int) []iceberg.NestedField {
	fields := make([]iceberg.NestedField, 1+s.IntN(4))
	for i := range fields {
		fields[i] = s.generateField(depth)
	}
	return fields
}

func (s *Generator) generateField(depth int) iceberg.NestedField {
	s.lastID++
	f := iceberg.NestedField{ID: s.lastID, Name: fmt.Sprint("c", s.lastID), Required: s.IntN(3) == 0}
	switch choice := s.IntN(6); {
	case depth == 0 || choice > 2:
		f.Type = Pick(s, Primitives...)
	case choice == 0:
		f.Type = &iceberg.StructType{FieldList: s.generateFields(depth - 1)}
	case choice == 1:
		element := s.generateField(depth - 1)
		f.Type = &iceberg.ListType{ElementID: element.ID, Element: element.Type, ElementRequired: element.Required}
	default:
		key, value := s.generateField(0), s.generateField(depth-1)
		f.Type = &iceberg.MapType{KeyID: key.ID, KeyType: key.Type, ValueID: value.ID, ValueType: value.Type, ValueRequired: value.Required}
	}
	return f
}

// GenerateBatch returns rows whose columns differ in null fraction and cardinality.
func (s *Generator) GenerateBatch(schema *iceberg.Schema, rows int) *batch.Batch {
	b := batch.New(schema)
	b.Len = rows
	for i, column := range b.Columns {
		appendRow := s.newRowGenerator(schema.Field(i), column)
		for range rows {
			appendRow()
		}
	}
	return b
}

// newRowGenerator returns a function that appends one row to v.
func (s *Generator) newRowGenerator(f iceberg.NestedField, v *batch.Vector) func() {
	nullFraction := Pick(s, 0, 0, 0.002, 0.3, 0.3, 1)
	var children []func()
	if nested, ok := f.Type.(iceberg.NestedType); ok {
		for i, child := range nested.Fields() {
			children = append(children, s.newRowGenerator(child, v.Children[i]))
		}
	}
	var seen []batch.Value
	distinctCount := Pick(s, 1, 5, 300, math.MaxInt)
	return func() {
		switch {
		case !f.Required && s.Float64() < nullFraction:
			v.AppendNull()
		case len(children) > 0:
			count := 1
			if batch.GetLayout(f.Type) == batch.LayoutList {
				count = s.IntN(4)
			}
			for i := range count * len(children) {
				children[i%len(children)]()
			}
			v.EndRow()
		case s.IntN(distinctCount) < len(seen):
			v.AppendValue(Pick(s, seen...))
		default:
			seen = append(seen, s.GenerateValue(f.Type))
			v.AppendValue(seen[len(seen)-1])
		}
	}
}

// GenerateValue returns a value of a primitive type, often an extreme one.
func (s *Generator) GenerateValue(t iceberg.Type) batch.Value {
	switch t := t.(type) {
	case iceberg.BooleanType:
		return batch.Int(s.Int64N(2))
	case iceberg.TimeType:
		return batch.Int(s.Int64N(86400e6))
	case iceberg.Float32Type, iceberg.Float64Type:
		if s.IntN(20) == 0 {
			return batch.Float(Pick(s, 0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1)))
		}
		return batch.Float(float64(float32(s.NormFloat64())))
	case iceberg.DecimalType:
		digits := make([]byte, 1+s.IntN(t.Precision()))
		for i := range digits {
			digits[i] = Pick[byte](s, '0', '1', '5', '9')
		}
		n, _ := new(big.Int).SetString(Pick(s, "-", "")+string(digits), 10)
		return batch.Decimal(new(big.Int).Rsh(n, 64).Int64(), n.And(n, new(big.Int).SetUint64(math.MaxUint64)).Uint64())
	case iceberg.StringType:
		return s.generateBytes(Pick(s, 0, 1, 7, 8, 9, 17, 40, 140), "a", "b", "\x00", "é", "地", "\ud7ff", "\U0010ffff")
	case iceberg.BinaryType:
		return s.generateBytes(Pick(s, 0, 1, 7, 8, 9, 17, 40, 140), "\x00", "\x7f", "\x80", "\xff", "\xff")
	case iceberg.UUIDType:
		return s.generateBytes(16, "\x00", "\x7f", "\x80", "\xff")
	case iceberg.FixedType:
		return s.generateBytes(t.Len(), "\x00", "\x7f", "\x80", "\xff")
	}
	n := int64(s.Uint64()) >> s.IntN(64)
	if batch.GetLayout(t) == batch.LayoutInt32 {
		n = int64(int32(n))
	}
	return batch.Int(n)
}

func (s *Generator) generateBytes(length int, alphabet ...string) batch.Value {
	var text strings.Builder
	for range length {
		text.WriteString(Pick(s, alphabet...))
	}
	return batch.Bytes(text.String())
}

// FormatRows formats each row of b. Two results are equal if and only if their rows are.
func FormatRows(b *batch.Batch) []string {
	rows := make([]string, b.Len)
	for row := range rows {
		rows[row] = string(appendCells(nil, b.Columns, row))
	}
	return rows
}

func appendCells(dst []byte, columns []*batch.Vector, row int) []byte {
	for i, column := range columns {
		if i > 0 {
			dst = append(dst, ' ')
		}
		dst = appendCell(dst, column, row)
	}
	return dst
}

func appendCell(dst []byte, v *batch.Vector, row int) []byte {
	if v.IsNull(row) {
		return append(dst, "null"...)
	}
	switch batch.GetLayout(v.Type) {
	case batch.LayoutStruct:
		return append(appendCells(append(dst, '{'), v.Children, row), '}')
	case batch.LayoutList:
		dst = append(dst, '[')
		for element := v.Offsets[row]; element < v.Offsets[row+1]; element++ {
			if element > v.Offsets[row] {
				dst = append(dst, ", "...)
			}
			dst = appendCells(dst, v.Children, int(element))
		}
		return append(dst, ']')
	case batch.LayoutFloat32, batch.LayoutFloat64:
		return fmt.Append(dst, v.Value(row).Float())
	case batch.LayoutBytes:
		return fmt.Appendf(dst, "%q", v.BytesAt(row))
	}
	return fmt.Append(dst, v.Value(row).Int())
}
