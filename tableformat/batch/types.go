package batch

import (
	"math"

	"icefs/tableformat/base/calendar"

	"github.com/apache/iceberg-go"
)

// GetDecimalSize returns the minimum number of bytes that hold every value of t in two's complement.
func GetDecimalSize(t iceberg.DecimalType) int {
	return int(math.Ceil((float64(t.Precision())*math.Log2(10) + 1) / 8))
}

// IsGeospatial reports whether t is a geometry or a geography, whose values are WKB.
func IsGeospatial(t iceberg.Type) bool {
	switch t.(type) {
	case iceberg.GeometryType, iceberg.GeographyType:
		return true
	}
	return false
}

// GetUnitsPerDay returns the length of a day in the unit of a date or timestamp type, or 0 for any other type.
func GetUnitsPerDay(t iceberg.Type) int64 {
	switch t.(type) {
	case iceberg.DateType:
		return 1
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return calendar.MicrosPerDay
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return calendar.MicrosPerDay * 1000
	}
	return 0
}
