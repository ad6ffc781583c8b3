// Package calendar converts between epoch days (days since 1970-01-01) and proleptic
// Gregorian dates. It is for per-row loops, where package time is too slow.
//
// The calendar repeats every 400 years. Internally a year starts in March, which puts the leap day
// last, and years count from cyclesBack cycles before year 0, which keeps every division unsigned.
package calendar

const (
	SecondsPerDay = 86400
	MicrosPerDay  = SecondsPerDay * 1e6

	daysPerCycle = 146097
	cyclesBack   = 25000 // enough for any 32-bit epoch day
	yearsBack    = cyclesBack * 400
	daysToEpoch  = cyclesBack*daysPerCycle + 719468
)

var daysInMonth = [13]int{0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

// ToDays returns the epoch day of a date, or false if the date does not exist.
func ToDays(year, month, day int) (int64, bool) {
	if month < 1 || month > 12 || day < 1 {
		return 0, false
	}
	if day > daysInMonth[month] && (month != 2 || day != 29 || year%4 != 0 || year%100 == 0 && year%400 != 0) {
		return 0, false
	}
	borrow := uint64(14-month) / 12 // 1 in January and February
	y, m := uint64(year+yearsBack)-borrow, uint64(month)+12*borrow-3
	return int64(y*365+y/4-y/100+y/400+(153*m+2)/5) + int64(day) - 1 - daysToEpoch, true
}

// ToDate is the inverse of ToDays.
func ToDate(days int64) (year int64, month, day uint64) {
	y, dayOfYear := splitDays(days)
	m := (5*dayOfYear + 2) / 153
	carry := m / 10 // 1 in January and February
	return int64(y+carry) - yearsBack, m + 3 - 12*carry, dayOfYear - (153*m+2)/5 + 1
}

// ToMonths returns the number of months from January 1970 to the month of an epoch day.
func ToMonths(days int64) int64 {
	y, dayOfYear := splitDays(days)
	return int64(y*12+(5*dayOfYear+2)/153) - ((yearsBack+1970)*12 - 2)
}

// splitDays returns the internal year of an epoch day, and the days since 1 March.
func splitDays(days int64) (year, dayOfYear uint64) {
	quarterDays := 4*uint64(days+daysToEpoch) + 3
	inCentury := quarterDays%daysPerCycle | 3
	return quarterDays/daysPerCycle*100 + inCentury/1461, inCentury % 1461 / 4
}

// FloorDiv divides n by a positive divisor and rounds toward negative infinity.
func FloorDiv(n, divisor int64) int64 {
	quotient := n / divisor
	return quotient + (n-quotient*divisor)>>63
}

// FloorDivMod is FloorDiv with the remainder, which is never negative.
func FloorDivMod(n, divisor int64) (quotient, remainder int64) {
	quotient = FloorDiv(n, divisor)
	return quotient, n - quotient*divisor
}
