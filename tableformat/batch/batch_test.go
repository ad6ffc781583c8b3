package batch_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
)

func TestAppendedRowsEqualTheirSource(t *testing.T) {
	for seed := range 200 {
		s := batchtest.NewGenerator(seed)
		schema := s.GenerateSchema(3)
		actual, expected := batch.New(schema), []string{}
		for range 4 {
			source := s.GenerateBatch(schema, 1+s.IntN(30))
			rows := batchtest.FormatRows(source)
			from := s.IntN(source.Len)
			to := from + s.IntN(source.Len-from+1)
			actual.AppendRange(source, from, to)
			expected = append(expected, rows[from:to]...)
			var selectedRows []int32
			for range s.IntN(20) {
				row := s.IntN(source.Len)
				selectedRows, expected = append(selectedRows, int32(row)), append(expected, rows[row])
			}
			actual.AppendRows(source, selectedRows)
			actual.Len = s.IntN(actual.Len + 1)
			for _, column := range actual.Columns {
				column.Truncate(actual.Len)
			}
			expected = expected[:actual.Len]
		}
		if !slices.Equal(batchtest.FormatRows(actual), expected) {
			t.Fatalf("seed %d: got %q, expected %q", seed, batchtest.FormatRows(actual), expected)
		}
	}
}

func TestValueEncodingsRoundTrip(t *testing.T) {
	s := batchtest.NewGenerator(1)
	for _, typ := range batchtest.Primitives {
		for range 300 {
			value := s.GenerateValue(typ)
			if actual, rest, err := batch.ReadKey(append(value.AppendKey(nil), 7)); actual != value || len(rest) != 1 || err != nil {
				t.Fatalf("%s: the key of %v gives %v, %v", typ, value, actual, err)
			}
			bound, literal := batch.EncodeBound(typ, value), batchtest.ToLiteral(value, typ)
			if actual, err := batch.DecodeBound(typ, bound); actual != value || err != nil {
				t.Fatalf("%s: the bound of %v gives %v, %v", typ, value, actual, err)
			}
			if actual := batchtest.FromLiteral(literal); actual != value {
				t.Fatalf("%s: the literal of %v gives %v", typ, value, actual)
			}
			if expected, _ := literal.MarshalBinary(); !bytes.Equal(bound, expected) {
				t.Fatalf("%s: the bound of %v is %x, and iceberg-go's is %x", typ, literal, bound, expected)
			}
		}
	}
}

func TestDecodeBoundAcceptsPrePromotionTypes(t *testing.T) {
	for _, c := range []struct {
		from, to        iceberg.Type
		value, expected batch.Value
	}{
		{iceberg.Int32Type{}, iceberg.Int64Type{}, batch.Int(-5), batch.Int(-5)},
		{iceberg.Float32Type{}, iceberg.Float64Type{}, batch.Float(1.5), batch.Float(1.5)},
		{iceberg.DecimalTypeOf(9, 2), iceberg.DecimalTypeOf(38, 2), batch.Decimal(-1, math.MaxUint64), batch.Decimal(-1, math.MaxUint64)},
		{iceberg.DateType{}, iceberg.TimestampType{}, batch.Int(-1), batch.Int(-86400e6)},
	} {
		if actual, err := batch.DecodeBound(c.to, batch.EncodeBound(c.from, c.value)); actual != c.expected || err != nil {
			t.Errorf("%s to %s: got %v, %v", c.from, c.to, actual, err)
		}
	}
	if _, err := batch.DecodeBound(iceberg.Int32Type{}, []byte{1, 2, 3}); err == nil {
		t.Error("three bytes were read as an int")
	}
}

func TestFloatsSortAsInJava(t *testing.T) {
	order := []batch.Value{{}}
	for _, f := range []float64{math.Inf(-1), -1, math.Copysign(0, -1), 0, 1, math.Inf(1), -math.NaN()} {
		order = append(order, batch.Float(f))
	}
	for i := 1; i < len(order); i++ {
		if batch.Compare(order[i-1], order[i]) >= 0 {
			t.Errorf("%v is not before %v", order[i-1].Float(), order[i].Float())
		}
	}
}

func TestFindLeafInheritsParentNulls(t *testing.T) {
	inner := &iceberg.StructType{FieldList: []iceberg.NestedField{{ID: 2, Name: "n", Type: iceberg.Int32Type{}}}}
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "s", Type: inner})
	b := batch.New(schema)
	b.Len, b.Columns[0].Len, b.Columns[0].Nulls = 2, 2, []bool{true, false}
	b.Columns[0].Children[0].AppendRepeat(batch.Int(7), 2)
	if leaf := b.FindLeaf(schema, 2); !leaf.IsNull(0) || leaf.Value(1) != batch.Int(7) {
		t.Errorf("got %+v", leaf)
	}
}
