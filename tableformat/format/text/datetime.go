package text

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strings"
	"time"

	"icefs/tableformat/base/calendar"
)

var (
	errDateOrder    = fmt.Errorf("is ambiguous: the day or the month may be first; set %s to dmy or mdy", PropertyDateOrder)
	errTwoDigitYear = errors.New("is ambiguous: its year has no century; use a four-digit year")
	errEpoch        = fmt.Errorf("is a number, but not epoch seconds of nine or ten digits; write dates and times as 2021-03-04 05:06:07, "+
		"or set %s to seconds, millis or micros", PropertyEpoch)
	errEpochOrHour = fmt.Errorf("is ambiguous: it may be epoch seconds or yyyyMMddHH; set %s to seconds, or write it as 2021-03-04 05:00",
		PropertyEpoch)
	errEpochRange  = fmt.Errorf("is not a time in the years 1 to 9999 in the unit that %s sets", PropertyEpoch)
	errZoneName    = errors.New("has an invalid time zone suffix; use Z, UTC or +08:00, because names such as CST are ambiguous")
	errTimeOfDay   = errors.New("has a time of day, which the type date cannot store")
	errZoneGap     = fmt.Errorf("was skipped by an offset transition of the time zone set by %s; add a UTC offset", PropertyTimezone)
	errZoneOverlap = fmt.Errorf("is ambiguous: it occurs twice in the time zone set by %s; add a UTC offset", PropertyTimezone)
)

var (
	monthNames   = strings.Fields("january february march april may june july august september october november december")
	weekdayNames = strings.Fields("monday tuesday wednesday thursday friday saturday sunday")
)

// dateTime is an instant or a local date and time.
type dateTime struct {
	seconds   int64 // since the epoch: in UTC if isInstant, otherwise in local time
	nanos     int64
	isInstant bool
}

func getZoneOffset(zone *time.Location, seconds int64) int64 {
	_, offset := time.Unix(seconds, 0).In(zone).Zone()
	return int64(offset)
}

// convertZone converts between a local time in zone and an instant, so that the result has isInstant.
func (m dateTime) convertZone(isInstant bool, zone *time.Location) (dateTime, error) {
	if zone == nil || m.isInstant == isInstant {
		return m, nil
	}
	if m.isInstant {
		return dateTime{m.seconds + getZoneOffset(zone, m.seconds), m.nanos, false}, nil
	}
	offset := getZoneOffset(zone, m.seconds-calendar.SecondsPerDay)
	if laterOffset := getZoneOffset(zone, m.seconds+calendar.SecondsPerDay); laterOffset != offset {
		earlierFits, laterFits := getZoneOffset(zone, m.seconds-offset) == offset, getZoneOffset(zone, m.seconds-laterOffset) == laterOffset
		switch {
		case earlierFits && laterFits:
			return m, errZoneOverlap
		case laterFits:
			offset = laterOffset
		case !earlierFits:
			return m, errZoneGap
		}
	}
	return dateTime{m.seconds - offset, m.nanos, true}, nil
}

// toTicks returns m in units of 10^-scale seconds. scale is 6 or 9.
func (m dateTime) toTicks(scale int) (int64, error) {
	perSecond, part, limit := int64(1e9), m.nanos, int64(math.MaxInt64/1_000_000_000)
	if scale == 6 {
		if m.nanos%1000 != 0 {
			return 0, errExcessScale
		}
		perSecond, part, limit = 1e6, m.nanos/1000, math.MaxInt64/1_000_000
	}
	n := m.seconds*perSecond + part
	if m.seconds > limit || m.seconds < -limit-1 || (n < 0) != (m.seconds < 0) {
		return 0, errRange
	}
	return n, nil
}

// readDate reads a date. order is Settings.DateOrder, which decides between day and month.
func (c *cursor) readDate(order string) (days int64, err error) {
	if c.readName(weekdayNames) > 0 {
		c.skipAny(", ")
	}
	var year, month, day, yearDigits int
	if month = c.readName(monthNames); month > 0 {
		c.skipAny(" .-/")
		day, _ = c.readNumber()
		c.skipAny(" ,-/")
		year, yearDigits = c.readNumber()
	} else if year, month, day, yearDigits, err = c.readNumericDate(order); err != nil {
		return 0, err
	}
	if yearDigits == 2 {
		return 0, errTwoDigitYear
	}
	days, ok := calendar.ToDays(year, month, day)
	if !ok || yearDigits < 4 || yearDigits > 7 {
		return 0, errSyntax
	}
	return days, nil
}

func (c *cursor) readNumericDate(order string) (year, month, day, yearDigits int, err error) {
	negative, signed := c.skipSign()
	first, firstDigits := c.readNumber()
	if firstDigits == 8 && !signed && first >= 1e7 {
		return first / 10000, first / 100 % 100, first % 100, 4, nil
	}
	if c.isAtEnd() || firstDigits > 4 && !signed || firstDigits < 4 && signed {
		return 0, 0, 0, 0, errSyntax
	}
	if c.skipWord("年") {
		month, _ = c.readNumber()
		c.skipWord("月")
		day, _ = c.readNumber()
		c.skipWord("日")
		return first, month, day, firstDigits, nil
	}
	separator := c.readBytes(1)[0]
	c.skip(' ')
	second := c.readName(monthNames)
	hasMonthName := second > 0
	if !hasMonthName {
		second, _ = c.readNumber()
	}
	if strings.IndexByte("-/. ", separator) < 0 || !c.skip(separator) && !hasMonthName {
		return 0, 0, 0, 0, errSyntax
	}
	c.skipAny(" ,")
	third, thirdDigits := c.readNumber()
	switch {
	case firstDigits >= 4:
		return int(applySign(uint64(first), negative)), second, third, firstDigits, nil
	case hasMonthName, order == "dmy", order != "mdy" && (first > 12 || first == second):
		return third, second, first, thirdDigits, nil
	case order == "mdy", second > 12, thirdDigits != 4:
		return third, first, second, thirdDigits, nil
	}
	return 0, 0, 0, 0, errDateOrder
}

// readTimeOfDay reads 13:10, 13:10:30.5, 1:10 PM or, if compact, 131030.
func (c *cursor) readTimeOfDay(isCompact bool) (m dateTime, err error) {
	hour, length := c.readNumber()
	minute, second, hasSeconds := 0, 0, true
	if isCompact && length == 6 {
		hour, minute, second = hour/10000, hour/100%100, hour%100
	} else {
		if length < 1 || length > 2 || !c.skip(':') {
			return m, errSyntax
		}
		minute, length = c.readNumber()
		if hasSeconds = length == 2 && c.skip(':'); hasSeconds {
			second, length = c.readNumber()
		}
		if length != 2 {
			return m, errSyntax
		}
	}
	if hasSeconds && (c.skip('.') || c.skip(',')) {
		if m.nanos, err = c.readNanos(); err != nil {
			return m, err
		}
	}
	c.skipAny(" ")
	c.skipWord("\u202f")
	if isPM := c.skipWord("pm"); isPM || c.skipWord("am") {
		if hour < 1 || hour > 12 {
			return m, errSyntax
		}
		if hour %= 12; isPM {
			hour += 12
		}
	}
	if hour > 23 || minute > 59 || second > 59 {
		return m, errSyntax
	}
	m.seconds = int64(hour*3600 + minute*60 + second)
	return m, nil
}

// readNanos reads the digits after a decimal point.
func (c *cursor) readNanos() (int64, error) {
	span := c.readDigits()
	if len(span) > 9 {
		if len(bytes.TrimRight(span, "0")) > 9 {
			return 0, errExcessScale
		}
		span = span[:9]
	}
	n, ok := parseDigits(span)
	if !ok {
		return 0, errSyntax
	}
	return int64(n * pow10[9-len(span)]), nil
}

// readOffset reads +08, +0800 or +08:00, in seconds.
func (c *cursor) readOffset() (int, bool) {
	negative, signed := c.skipSign()
	if !signed {
		return 0, false
	}
	hours, length := c.readNumber()
	minutes, seconds := 0, 0
	if length == 4 {
		hours, minutes, length = hours/100, hours%100, 2
	} else if length > 0 && length <= 2 && c.skip(':') {
		if minutes, length = c.readNumber(); length == 2 && c.skip(':') {
			seconds, length = c.readNumber()
		}
		if length != 2 {
			return 0, false
		}
	}
	ok := length > 0 && length <= 2 && hours <= 18 && minutes < 60 && seconds < 60
	return int(applySign(uint64(hours*3600+minutes*60+seconds), negative)), ok
}

// readZone reads the optional zone after a time of day.
func (c *cursor) readZone(m dateTime) (dateTime, error) {
	if c.skipAny(" "); c.isAtEnd() {
		return m, nil
	}
	m.isInstant = true
	if !c.skipWord("z") && !c.skipWord("utc") {
		c.skipWord("gmt")
	}
	if c.isAtEnd() {
		return m, nil
	}
	offset, ok := c.readOffset()
	c.skipWord(" utc")
	if !ok || !c.isAtEnd() {
		return m, errZoneName
	}
	m.seconds -= int64(offset)
	return m, nil
}

// parseISODate reads the first ten bytes of s if they are yyyy-mm-dd.
func parseISODate(s []byte) (int64, bool) {
	word := binary.LittleEndian.Uint64(s)
	n, ok := parseEightDigits(word&0xffffffff | word>>8&0xffff00000000 | uint64(binary.LittleEndian.Uint16(s[8:]))<<48)
	if !ok || word&0xff0000ff00000000 != '-'<<56|'-'<<32 {
		return 0, false
	}
	return calendar.ToDays(int(n/10000), int(n/100%100), int(n%100))
}

// parseISOTime reads the first eight bytes of s if they are hh:mm:ss.
func parseISOTime(s []byte) (int64, bool) {
	// With the colons replaced by zeros, the digits are hh0mm0ss.
	word := binary.LittleEndian.Uint64(s)
	n, ok := parseEightDigits(word ^ (':'^'0')<<16 ^ (':'^'0')<<40)
	hour, minute, second := n/1e6, n/1e3%1e3, n%1e3
	return int64(hour*3600 + minute*60 + second), ok && hour < 24 && minute < 60 && second < 60
}

// parseISODateTime is the fast path for yyyy-mm-dd hh:mm:ss, with an optional fraction and UTC suffix.
func parseISODateTime(s []byte) (m dateTime, ok bool) {
	if len(s) < 19 || s[10] != ' ' && s[10] != 'T' {
		return m, false
	}
	days, dateOK := parseISODate(s)
	seconds, timeOK := parseISOTime(s[11:])
	m.seconds, ok = days*calendar.SecondsPerDay+seconds, dateOK && timeOK
	if s = s[19:]; len(s) == 0 {
		return m, ok
	}
	for _, utc := range [...]string{"Z", "+00", "+00:00"} {
		if strings.HasSuffix(unsafeString(s), utc) {
			s, m.isInstant = s[:len(s)-len(utc)], true
			break
		}
	}
	if len(s) == 0 || len(s) > 10 {
		return m, ok && len(s) == 0
	}
	n, fractionOK := parseDigits(s[1:])
	m.nanos = int64(n * pow10[10-len(s)])
	return m, ok && fractionOK && s[0] == '.'
}

// parseDateTime takes Settings.DateOrder and Settings.EpochUnit.
func parseDateTime(s []byte, order string, epochUnit time.Duration) (dateTime, error) {
	if m, ok := parseISODateTime(s); ok {
		return m, nil
	}
	in := cursor{rest: bytes.TrimSpace(s)}
	if n, isNumber := splitNumber(in.rest); isNumber && epochUnit != 0 {
		return parseEpoch(n, epochUnit)
	} else if isNumber && !isEightDigits(in.rest) {
		return parseEpochSeconds(in)
	}
	days, err := in.readDate(order)
	if err != nil || in.isAtEnd() {
		return dateTime{seconds: days * calendar.SecondsPerDay}, err
	}
	isCompact := in.skipWord("t")
	in.skipAny(" ,")
	m, err := in.readTimeOfDay(isCompact)
	if err != nil {
		return m, err
	}
	m.seconds += days * calendar.SecondsPerDay
	return in.readZone(m)
}

func isEightDigits(s []byte) bool {
	_, isDigits := parseDigits(s)
	return isDigits && len(s) == 8
}

// parseEpoch reads a count of units since the epoch.
func parseEpoch(n numberParts, unit time.Duration) (dateTime, error) {
	const minSeconds, maxSeconds = -62135596800, 253402300799
	n.exponent += int(math.Round(math.Log10(float64(unit))))
	negative := n.negative
	n.negative = false
	hi, lo, err := n.toUnscaled(21, 0) // nanoseconds
	if err == errExcessScale {
		return dateTime{}, err
	}
	seconds, nanos := bits.Div64(uint64(hi), lo, 1e9)
	carry, part := calendar.FloorDivMod(applySign(nanos, negative), 1e9)
	m := dateTime{applySign(seconds, negative) + carry, part, true}
	if err != nil || m.seconds < minSeconds || m.seconds > maxSeconds {
		return dateTime{}, errEpochRange
	}
	return m, nil
}

// isCompactHour reports whether the digits of n are yyyyMMddHH in 1970 to 2099.
func isCompactHour(n int) bool {
	if year := n / 1e6; year < 1970 || year > 2099 || n%100 > 23 {
		return false
	}
	_, isDate := calendar.ToDays(n/1e6, n/1e4%100, n/100%100)
	return isDate
}

// parseEpochSeconds accepts nine or ten integer digits. Other lengths could also be days or milliseconds.
func parseEpochSeconds(in cursor) (m dateTime, err error) {
	seconds, length := in.readNumber()
	if length == 10 && in.isAtEnd() && isCompactHour(seconds) {
		return m, errEpochOrHour
	}
	if in.skip('.') {
		m.nanos, err = in.readNanos()
	}
	if length < 9 || length > 10 || !in.isAtEnd() {
		return m, errEpoch
	}
	m.seconds, m.isInstant = int64(seconds), true
	return m, err
}

func parseTimestamp(s []byte, settings *Settings, f *typeInfo) (int64, error) {
	m, err := parseDateTime(s, settings.DateOrder, settings.EpochUnit)
	if err == nil && settings.Zone != nil {
		m, err = m.convertZone(f.isInstant, settings.Zone)
	}
	if err != nil {
		return 0, err
	}
	return m.toTicks(f.scale)
}

func parseDate(s []byte, settings *Settings) (int32, error) {
	if len(s) == 10 {
		if days, ok := parseISODate(s); ok {
			return int32(days), nil
		}
	}
	epochUnit := settings.EpochUnit
	if isEightDigits(bytes.TrimSpace(s)) {
		epochUnit = 0 // yyyyMMdd
	}
	m, err := parseDateTime(s, settings.DateOrder, epochUnit)
	if err != nil {
		return 0, err
	}
	m, _ = m.convertZone(false, settings.Zone)
	days, seconds := calendar.FloorDivMod(m.seconds, calendar.SecondsPerDay)
	switch {
	case seconds != 0 || m.nanos != 0:
		return 0, errTimeOfDay
	case days != int64(int32(days)):
		return 0, errRange
	}
	return int32(days), nil
}

func parseTime(s []byte) (int64, error) {
	in := cursor{rest: bytes.TrimSpace(s)}
	m, err := in.readTimeOfDay(false)
	if err == nil && !in.isAtEnd() {
		err = errSyntax
	}
	if err != nil {
		return 0, err
	}
	return m.toTicks(6)
}
