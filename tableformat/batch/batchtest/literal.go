package batchtest

import (
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

// FromLiteral converts an iceberg-go literal. It returns null for nil, and for a type that has no Value.
func FromLiteral(literal iceberg.Literal) batch.Value {
	switch l := literal.(type) {
	case iceberg.BoolLiteral:
		if l {
			return batch.Int(1)
		}
		return batch.Int(0)
	case iceberg.Int32Literal:
		return batch.Int(int64(l))
	case iceberg.Int64Literal:
		return batch.Int(int64(l))
	case iceberg.DateLiteral:
		return batch.Int(int64(l))
	case iceberg.TimeLiteral:
		return batch.Int(int64(l))
	case iceberg.TimestampLiteral:
		return batch.Int(int64(l))
	case iceberg.TimestampNsLiteral:
		return batch.Int(int64(l))
	case iceberg.Float32Literal:
		return batch.Float(float64(l))
	case iceberg.Float64Literal:
		return batch.Float(float64(l))
	case iceberg.StringLiteral:
		return batch.Bytes(string(l))
	case iceberg.BinaryLiteral:
		return batch.Bytes(string(l))
	case iceberg.FixedLiteral:
		return batch.Bytes(string(l))
	case iceberg.UUIDLiteral:
		return batch.Bytes(string(l[:]))
	case iceberg.DecimalLiteral:
		return batch.Decimal(l.Val.HighBits(), l.Val.LowBits())
	}
	return batch.Value{}
}

// ToLiteral converts a value of type t to an iceberg-go literal. It returns nil for null.
func ToLiteral(v batch.Value, t iceberg.Type) iceberg.Literal {
	if v.IsNull() {
		return nil
	}
	switch t := t.(type) {
	case iceberg.BooleanType:
		return iceberg.BoolLiteral(v.Int() != 0)
	case iceberg.Int32Type:
		return iceberg.Int32Literal(v.Int())
	case iceberg.Int64Type:
		return iceberg.Int64Literal(v.Int())
	case iceberg.DateType:
		return iceberg.DateLiteral(v.Int())
	case iceberg.TimeType:
		return iceberg.TimeLiteral(v.Int())
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return iceberg.TimestampLiteral(v.Int())
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return iceberg.TimestampNsLiteral(v.Int())
	case iceberg.Float32Type:
		return iceberg.Float32Literal(v.Float())
	case iceberg.Float64Type:
		return iceberg.Float64Literal(v.Float())
	case iceberg.StringType:
		return iceberg.StringLiteral(v.Bytes())
	case iceberg.FixedType:
		return iceberg.FixedLiteral(v.Bytes())
	case iceberg.UUIDType:
		var id iceberg.UUIDLiteral
		copy(id[:], v.Bytes())
		return id
	case iceberg.DecimalType:
		return iceberg.DecimalLiteral{Val: decimal128.New(v.Decimal()), Scale: t.Scale()}
	}
	return iceberg.BinaryLiteral(v.Bytes())
}
