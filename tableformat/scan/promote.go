package scan

import (
	"encoding/binary"
	"fmt"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// A promotion converts the values of v to v.Type. It replaces v's slices and does not
// modify their memory. A nil promotion changes nothing.
type promotion func(v *batch.Vector) error

// getPromotion returns how to read a file's primitive as the table's: Iceberg's
// promotions, and the annotations that writers leave out or disagree on.
func getPromotion(fileType, tableType iceberg.Type) (promotion, error) {
	from, to := batch.GetLayout(fileType), batch.GetLayout(tableType)
	fileDecimal, isFileDecimal := fileType.(iceberg.DecimalType)
	tableDecimal, isTableDecimal := tableType.(iceberg.DecimalType)
	switch {
	case fileType.Equals(tableType):
		return nil, nil
	case isFileDecimal || isTableDecimal:
		if isFileDecimal && isTableDecimal && fileDecimal.Scale() == tableDecimal.Scale() && fileDecimal.Precision() <= tableDecimal.Precision() {
			if from != to {
				return widenDecimals, nil
			}
			return nil, nil
		}
	case isTimestamp(tableType) && batch.GetUnitsPerDay(fileType) != 0:
		return newRescaler(batch.GetUnitsPerDay(fileType), batch.GetUnitsPerDay(tableType)), nil
	case from == batch.LayoutBytes && to == batch.LayoutBytes && !batch.IsGeospatial(tableType):
		if length := getFixedLength(tableType); length == 0 || length == getFixedLength(fileType) {
			return nil, nil
		}
	case from == batch.LayoutFloat32 && to == batch.LayoutFloat64:
		return widenFloats, nil
	case fileType.Equals(iceberg.Int32Type{}) && tableType.Equals(iceberg.Int64Type{}):
		return newRescaler(1, 1), nil
	case fileType.Equals(iceberg.Int32Type{}) && tableType.Equals(iceberg.DateType{}),
		fileType.Equals(iceberg.Int64Type{}) && to == batch.LayoutInt64:
		return nil, nil
	}
	return nil, newTypeMismatchError(fileType, tableType)
}

func newTypeMismatchError(fileType, tableType iceberg.Type) error {
	return errkind.Unsupported.Errorf("the file holds %s, which cannot be read as the table's %s", fileType, tableType)
}

func isTimestamp(t iceberg.Type) bool { return batch.GetUnitsPerDay(t) > 1 }

func getFixedLength(t iceberg.Type) int {
	switch t := t.(type) {
	case iceberg.FixedType:
		return t.Len()
	case iceberg.UUIDType:
		return 16
	}
	return 0
}

// newRescaler converts values between units per day. Conversion to a coarser unit rounds down.
func newRescaler(from, to int64) promotion {
	if from == to && from > 1 {
		return nil
	}
	return func(v *batch.Vector) error {
		values := make([]int64, v.Len)
		copy(values, v.Int64)
		for i, n := range v.Int32 {
			values[i] = int64(n)
		}
		v.Int32, v.Int64 = nil, values
		switch {
		case from < to:
			factor := to / from
			for i, n := range values {
				if values[i] *= factor; values[i]/factor != n {
					return fmt.Errorf("the stored value %d is out of the range of %s", n, v.Type)
				}
			}
		case from > to:
			divisor := from / to
			for i, n := range values {
				values[i] = n/divisor + n%divisor>>63
			}
		}
		return nil
	}
}

func widenFloats(v *batch.Vector) error {
	values := make([]float64, v.Len)
	for i, x := range v.Float32 {
		values[i] = float64(x)
	}
	v.Float32, v.Float64 = nil, values
	return nil
}

func widenDecimals(v *batch.Vector) error {
	v.Offsets, v.Bytes = make([]uint32, 1, v.Len+1), make([]byte, 0, 16*v.Len)
	for i, n := range v.Int64 {
		if !v.IsNull(i) {
			v.Bytes = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(v.Bytes, uint64(n>>63)), uint64(n))
		}
		v.Offsets = append(v.Offsets, uint32(len(v.Bytes)))
	}
	v.Int64 = nil
	return nil
}

// setAllNull reads a column of Parquet's null type.
func setAllNull(v *batch.Vector) error {
	nulls := batch.NewVector(v.Type)
	nulls.AppendNulls(v.Len)
	*v = *nulls
	return nil
}
