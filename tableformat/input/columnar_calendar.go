package input

import (
	"fmt"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// calendarKind is the calendar of a column's old dates.
type calendarKind uint8

const (
	calendarGregorian calendarKind = iota // proleptic, as in Iceberg
	calendarHybrid                        // Julian before 1582-10-15, as in java.sql
	calendarAmbiguous                     // possibly hybrid, or in a zone whose historical offsets are unknown
)

const (
	firstGregorianDay = -141427 // 1582-10-15
	// Java's legacy time zones differ from current ones before 1900.
	firstUnambiguousDay = -25567
)

// rebaseToGregorian converts the dates or timestamps of v in place from c to the proleptic Gregorian calendar.
func (c calendarKind) rebaseToGregorian(v *batch.Vector, name string) *rowError {
	if c == calendarGregorian {
		return nil
	}
	perDay := batch.GetUnitsPerDay(v.Type)
	for row, days := range v.Int32 {
		if days < firstGregorianDay {
			if c == calendarAmbiguous {
				return newAmbiguousDateError(v, row, name, "1582-10-15")
			}
			v.Int32[row] = int32(rebaseJulianDay(int64(days)))
		}
	}
	for row, ticks := range v.Int64 {
		if ticks >= firstUnambiguousDay*perDay {
			continue
		}
		if c == calendarAmbiguous {
			return newAmbiguousDateError(v, row, name, "1900")
		}
		if days := (ticks+1)/perDay - 1; days < firstGregorianDay {
			v.Int64[row] += (rebaseJulianDay(days) - days) * perDay
		}
	}
	return nil
}

func newAmbiguousDateError(v *batch.Vector, row int, name, limit string) *rowError {
	return &rowError{row, &text.ColumnError{Column: name, Cause: fmt.Errorf(
		"%s is ambiguous: Hive and old Spark versions use a legacy calendar before %s; rewrite the file with Spark 3.1 or later",
		text.Format(v.Type, v.Value(row)), limit)}}
}

// rebaseJulianDay returns the epoch day whose Gregorian date equals the Julian date of days. A leap
// day that only the Julian calendar has becomes 1 March, as in Spark.
func rebaseJulianDay(days int64) int64 {
	const (
		daysPerCycle = 4*365 + 1
		cyclesBack   = 2_000_000 // keeps the count positive
		firstOfMarch = -719470   // of the Julian year 0
	)
	days += cyclesBack*daysPerCycle - firstOfMarch
	years := (4*days + 3) / daysPerCycle
	inYear := days - years*daysPerCycle/4
	yearStart, _ := calendar.ToDays(int(years)-4*cyclesBack, 3, 1)
	return yearStart + inYear
}
