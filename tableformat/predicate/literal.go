package predicate

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

var (
	errLikeType     = errors.New("LIKE needs a string column")
	errTypeMismatch = errors.New("the types differ")
	// These replace the errors of text.Parse, whose remedies are settings that apply only to inputs.
	errInvalidValue = errors.New("the value is not valid for that type")
	errInvalidTime  = errors.New("the value is not a valid date or time; write '2021-03-04' or '2021-03-04 05:06:07'")
)

// equalRange is the values of a type that equal a literal: from start up to, but excluding, end. There may be none, as
// for 2.5 among integers, or several, as for 0 among floats. A null start or end is above all values.
type equalRange struct {
	start, end batch.Value
	isBelowAll bool
}

func newSingleRange(t iceberg.Type, v batch.Value) equalRange {
	return equalRange{start: v, end: getSuccessor(t, v)}
}

func describeLiteral(literal Operand) string {
	switch literal.Kind {
	case Null:
		return "null"
	case Binary:
		return fmt.Sprintf("X'%.40x'", literal.Text)
	case String, Date, Timestamp:
		return text.Quote(literal.Text)
	}
	return fmt.Sprintf("%.80s", literal.Text)
}

// getComparisonType returns the type in which a column is compared with literals. As in Spark, a string column is cast
// to the type of a literal that is not a string.
func getComparisonType(columnType iceberg.Type, literals []Operand) iceberg.Type {
	result := columnType
	if !columnType.Equals(iceberg.PrimitiveTypes.String) {
		return result
	}
	for _, literal := range literals {
		switch literal.Kind {
		case Boolean:
			result = iceberg.PrimitiveTypes.Bool
		case Date:
			result = iceberg.PrimitiveTypes.Date
		case Timestamp:
			return iceberg.PrimitiveTypes.TimestampTz
		case ExactNumber, Float, Double:
			// A double cannot distinguish long integers, which are usually identifiers.
			if literal.Kind == ExactNumber && len(literal.Text) > maxExactDoubleDigits && !strings.Contains(literal.Text, ".") {
				return iceberg.DecimalTypeOf(maxPrecision, 0)
			}
			result = iceberg.PrimitiveTypes.Float64
		}
	}
	return result
}

// convertLiteral returns the values of type t that equal a literal, which is not null. isUTC disables icefs.timezone.
func (b *binder) convertLiteral(t iceberg.Type, literal Operand, isUTC bool) (equalRange, error) {
	isValid := literal.Kind == String
	switch t.(type) {
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.DecimalType, iceberg.Float32Type, iceberg.Float64Type:
		return convertNumber(t, literal)
	case iceberg.DateType, iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return b.convertTime(t, literal, isUTC)
	case iceberg.BinaryType, iceberg.FixedType:
		// The mount prints these types in hexadecimal, and Spark compares them with the bytes of a string.
		if _, err := hex.DecodeString(literal.Text); isValid && literal.Text != "" && err == nil {
			return equalRange{}, fmt.Errorf("the string is ambiguous; write X'%.80s' for hexadecimal, or X'%.80[1]x' for its characters", literal.Text)
		}
		if isValid || literal.Kind == Binary {
			return newSingleRange(t, batch.Bytes(literal.Text)), nil
		}
	case iceberg.StringType:
		if isValid {
			return newSingleRange(t, batch.Bytes(literal.Text)), nil
		}
	case iceberg.BooleanType:
		isValid = isValid || literal.Kind == Boolean || literal.Kind == ExactNumber
	case iceberg.UUIDType, iceberg.TimeType:
	default:
		return equalRange{}, errors.New("only IS NULL and IS NOT NULL apply to this type")
	}
	if !isValid {
		return equalRange{}, errTypeMismatch
	}
	value, err := text.Parse(t, literal.Text)
	if err != nil {
		return equalRange{}, errInvalidValue
	}
	return newSingleRange(t, value), nil
}

var (
	timeOfDayPattern      = regexp.MustCompile(`^(\s*[+-]?\d{4,7}-\d\d?-\d\d?)[ T].*`)
	subMicrosecondPattern = regexp.MustCompile(`(:\d\d\.\d{6})\d+`)
	utcSuffixPattern      = regexp.MustCompile(`(?i)(:\d\d(?:\.\d+)?) *(z|utc|\+00(:?00)?)$`)
	// probeSettings changes the local time of every instant, which reveals whether a literal has a zone.
	probeSettings = text.Settings{Zone: time.FixedZone("probe", 3600)}
)

// trimTimeOfDay reduces a timestamp to its date, as Spark's cast of a string to a date does.
func trimTimeOfDay(value string) string { return timeOfDayPattern.ReplaceAllString(value, "$1") }

// convertTime is convertLiteral for a date or timestamp type. Spark's session zone is taken to be UTC.
func (b *binder) convertTime(t iceberg.Type, literal Operand, isUTC bool) (equalRange, error) {
	if literal.Kind != String && literal.Kind != Date && literal.Kind != Timestamp {
		return equalRange{}, errors.New("write a date or time in quotes, such as '2021-03-04' or '2021-03-04 05:06:07'")
	}
	value, parsedType := literal.Text, t
	isDateColumn := t.Equals(iceberg.PrimitiveTypes.Date)
	if literal.Kind == Date || isDateColumn && literal.Kind == String {
		value = trimTimeOfDay(value)
	} else if isDateColumn {
		parsedType = iceberg.PrimitiveTypes.Timestamp
	}
	if batch.GetUnitsPerDay(parsedType) == calendar.MicrosPerDay {
		value = subMicrosecondPattern.ReplaceAllString(value, "$1")
	}
	parsed, err := text.Parse(parsedType, value)
	if err != nil {
		return equalRange{}, errInvalidTime
	}
	if !isUTC {
		err = b.checkZone(parsedType, value, literal.Kind, parsed)
	}
	if err != nil || parsedType.Equals(t) {
		return newSingleRange(t, parsed), err
	}
	days, micros := calendar.FloorDivMod(parsed.Int(), calendar.MicrosPerDay)
	return equalRange{start: batch.Int(days + min(micros, 1)), end: batch.Int(days + 1)}, nil
}

// checkZone refuses a value that has a reading other than valueInUTC.
func (b *binder) checkZone(t iceberg.Type, value string, kind OperandKind, valueInUTC batch.Value) error {
	differsFromUTC := func(settings text.Settings, value string) bool {
		local, err := settings.Parse(t, value)
		return err != nil || local != valueInUTC
	}
	zone := b.zoneSettings.Zone
	if t.Equals(iceberg.PrimitiveTypes.TimestampTz) || t.Equals(iceberg.PrimitiveTypes.TimestampTzNs) {
		if zone != nil && differsFromUTC(b.zoneSettings, value) {
			return fmt.Errorf("the time may be in UTC or in %s, the table's %s; add a zone, as in '2021-03-04 00:00:00Z' or '2021-03-04 00:00:00+08:00'",
				zone, text.PropertyTimezone)
		}
		return nil
	}
	// Spark ignores the zone of a plain string, and an insert converts it.
	isStringWithOffset := kind == String && differsFromUTC(probeSettings, utcSuffixPattern.ReplaceAllString(value, "$1"))
	if isStringWithOffset || zone != nil && differsFromUTC(b.zoneSettings, value) {
		return errors.New("the value has a time zone and the column has none; write the local time without a zone")
	}
	return nil
}
