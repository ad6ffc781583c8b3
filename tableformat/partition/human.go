package partition

import (
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// FormatHuman formats a partition value as Java's toHumanString does, so null is "null". Binary values
// differ: they are hexadecimal, as in text files.
func (f Field) FormatHuman(v batch.Value) string {
	if v.IsNull() {
		return "null"
	}
	switch op, _ := getTransformOp(f.Transform); op {
	case opUnknown:
		// The result type is unknown, so use the kind of the value that the manifest had.
		if v == batch.Int(v.Int()) {
			return strconv.FormatInt(v.Int(), 10)
		} else if v != batch.Bytes(v.Bytes()) {
			return formatJavaFloat(v.Float(), 64)
		}
	case opYear:
		return fmt.Sprintf("%04d", 1970+v.Int())
	case opMonth:
		years, months := calendar.FloorDivMod(v.Int(), 12)
		return fmt.Sprintf("%04d-%02d", 1970+years, 1+months)
	case opDay:
		return formatDay(v.Int())
	case opHour:
		days, hours := calendar.FloorDivMod(v.Int(), 24)
		return fmt.Sprintf("%s-%02d", formatDay(days), hours)
	}
	return formatValue(f.ResultType(), v)
}

func formatValue(t iceberg.Type, v batch.Value) string {
	switch t := t.(type) {
	case iceberg.StringType:
		return v.Bytes()
	case iceberg.BooleanType:
		return strconv.FormatBool(v.Int() != 0)
	case iceberg.Float32Type:
		return formatJavaFloat(v.Float(), 32)
	case iceberg.Float64Type:
		return formatJavaFloat(v.Float(), 64)
	case iceberg.DecimalType:
		return formatJavaDecimal(decimal128.New(v.Decimal()).BigInt().String(), t.Scale())
	case iceberg.DateType:
		return formatDay(v.Int())
	case iceberg.TimeType:
		return formatJavaTime(v.Int())
	case iceberg.TimestampType:
		return formatJavaTimestamp(time.UnixMicro(v.Int()))
	case iceberg.TimestampTzType:
		return formatJavaTimestamp(time.UnixMicro(v.Int())) + "+00:00"
	case iceberg.TimestampNsType:
		return formatJavaTimestamp(time.Unix(0, v.Int()))
	case iceberg.TimestampTzNsType:
		return formatJavaTimestamp(time.Unix(0, v.Int())) + "+00:00"
	case iceberg.UUIDType:
		var id uuid.UUID
		copy(id[:], v.Bytes())
		return id.String()
	case iceberg.BinaryType, iceberg.FixedType:
		return hex.EncodeToString([]byte(v.Bytes()))
	}
	return strconv.FormatInt(v.Int(), 10)
}

func formatDay(days int64) string {
	y, m, d := calendar.ToDate(days)
	return fmt.Sprintf("%04d-%02d-%02d", y, m, d)
}

// formatJavaTime omits zero seconds and writes fractions in groups of three digits.
func formatJavaTime(micros int64) string {
	layout := "15:04:05.000000"
	switch {
	case micros%60e6 == 0:
		layout = "15:04"
	case micros%1e6 == 0:
		layout = "15:04:05"
	case micros%1e3 == 0:
		layout = "15:04:05.000"
	}
	return time.UnixMicro(micros).UTC().Format(layout)
}

func formatJavaTimestamp(t time.Time) string {
	t = t.UTC()
	s := t.Format("2006-01-02T15:04:05.999999999")
	if t.Year() > 9999 {
		return "+" + s
	}
	return s
}

func formatJavaFloat(x float64, bitSize int) string {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return text.Format(iceberg.Float64Type{}, batch.Float(x))
	}
	digits, exponentText, _ := strings.Cut(strconv.FormatFloat(x, 'e', -1, bitSize), "e")
	exponent, _ := strconv.Atoi(exponentText)
	suffix := "E" + strconv.Itoa(exponent)
	if -3 <= exponent && exponent < 7 {
		digits, suffix = strconv.FormatFloat(x, 'f', -1, bitSize), ""
	}
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	return digits + suffix
}

// formatJavaDecimal matches BigDecimal.toString, which uses scientific notation below 0.000001.
func formatJavaDecimal(unscaled string, scale int) string {
	digits := strings.TrimPrefix(unscaled, "-")
	sign := unscaled[:len(unscaled)-len(digits)]
	integerDigits := len(digits) - scale
	switch {
	case scale == 0:
		return unscaled
	case integerDigits > 0:
		return sign + digits[:integerDigits] + "." + digits[integerDigits:]
	case integerDigits > -6:
		return sign + "0." + strings.Repeat("0", -integerDigits) + digits
	case len(digits) > 1:
		digits = digits[:1] + "." + digits[1:]
	}
	return sign + digits + "E" + strconv.Itoa(integerDigits-1)
}
