package orc

import (
	"math"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

const (
	nanosPerSecond = int64(time.Second)
	// startOf1900 is the epoch second before which java.util.TimeZone has other offsets than the IANA database.
	startOf1900 = -25567 * calendar.SecondsPerDay
)

// nanosFactors is indexed by the low 3 bits of a stored number of nanoseconds, which count its removed zeros.
var nanosFactors = [8]int64{1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8}

// newTimestampReader reads seconds since the start of 2015 in the writer's zone, and nanoseconds. A vector without a
// zone gets the writer's wall-clock time.
func (c *columnReader) newTimestampReader(kind typeKind) func(int) {
	v, zone := c.vector, &zoneCache{location: time.UTC}
	if kind == kindTimestamp {
		zone.location = loadZone(c.stripe.zoneName)
	}
	base := time.Date(2015, 1, 1, 0, 0, 0, 0, zone.location)
	zoneStart, zoneEnd := base.ZoneBounds()
	baseSeconds, hasTransitions := base.Unix(), !zoneStart.IsZero() || !zoneEnd.IsZero()
	isAmbiguousBefore1900 := hasTransitions && c.stripe.reader.isJavaWriter
	isWallClock := v.Type.Equals(iceberg.TimestampType{}) || v.Type.Equals(iceberg.TimestampNsType{})
	unitsPerSecond := batch.GetUnitsPerDay(v.Type) / calendar.SecondsPerDay
	maxSeconds := math.MaxInt64/unitsPerSecond - 1
	secondsDecoder, nanosDecoder := c.newIntDecoder(streamData, true), c.newIntDecoder(streamSecondary, false)
	return func(n int) {
		values := resize(v.Int64, n)
		secondsDecoder.read(values)
		for i, stored := range c.stripe.readSecondaries(nanosDecoder, n) {
			// Arrow's writer stores negative nanoseconds before 1970.
			seconds, nanos := values[i]+baseSeconds, stored>>3*nanosFactors[stored&7]
			if max(stored>>3, nanos) >= nanosPerSecond || min(stored>>3, nanos) <= -nanosPerSecond {
				abortAsDamaged("a timestamp has more than a second of nanoseconds")
			}
			// Writers divide milliseconds by 1000, which rounds up before 1970.
			if seconds < 0 && nanos >= int64(time.Millisecond) {
				seconds--
			}
			if isAmbiguousBefore1900 && seconds < startOf1900 {
				abort(errkind.Invalid.Errorf("the timestamp %s is ambiguous: Java's offsets for the zone %s differ before 1900; "+
					"write the file with -Duser.timezone=UTC", formatTimestamp(seconds, nanos), zone.location))
			}
			if isWallClock {
				seconds += zone.getOffset(seconds)
			}
			fraction := nanos
			if unitsPerSecond != nanosPerSecond {
				if fraction = nanos / 1000; fraction*1000 != nanos {
					abort(errkind.Invalid.Errorf("the timestamp %s is finer than the microseconds of %s", formatTimestamp(seconds, nanos), v.Type))
				}
			}
			if (seconds > maxSeconds || seconds < -maxSeconds) && !fitsInt64(seconds, nanos, unitsPerSecond) {
				abort(errkind.Invalid.Errorf("the timestamp %s is out of the range of %s", formatTimestamp(seconds, nanos), v.Type))
			}
			values[i] = seconds*unitsPerSecond + fraction
		}
		v.Int64 = spreadValues(values, v.Nulls, 0)
	}
}

// fitsInt64 reports whether a time is within the range of a timestamp type.
func fitsInt64(seconds, nanos, unitsPerSecond int64) bool {
	toTime := func(units int64) time.Time {
		return time.Unix(units/unitsPerSecond, units%unitsPerSecond*(nanosPerSecond/unitsPerSecond))
	}
	t := time.Unix(seconds, nanos)
	return !t.Before(toTime(math.MinInt64)) && !t.After(toTime(math.MaxInt64))
}

func formatTimestamp(seconds, nanos int64) string {
	return time.Unix(seconds, nanos).UTC().Format("2006-01-02T15:04:05.999999999")
}

// loadZone resolves a stripe's writerTimezone. Writers before Hive 1.2 record none.
func loadZone(name string) *time.Location {
	if custom, err := time.Parse("GMT-07:00", name); err == nil { // Java's id for a fixed offset
		_, offset := custom.Zone()
		return time.FixedZone(name, offset)
	}
	location, err := time.LoadLocation(name)
	if err != nil || location == time.Local {
		abort(errkind.Unsupported.Errorf("the writer's time zone %q is not an IANA name; write the file with -Duser.timezone=UTC", name))
	}
	return location
}

// zoneCache keeps the offset that applies to the epoch seconds [start, end).
type zoneCache struct {
	location           *time.Location
	start, end, offset int64
}

func (z *zoneCache) getOffset(seconds int64) int64 {
	if seconds < z.start || seconds >= z.end {
		z.lookUp(seconds)
	}
	return z.offset
}

func (z *zoneCache) lookUp(seconds int64) {
	t := time.Unix(seconds, 0).In(z.location)
	_, offset := t.Zone()
	start, end := t.ZoneBounds()
	z.start, z.end, z.offset = start.Unix(), end.Unix(), int64(offset)
	if end.IsZero() {
		z.end = math.MaxInt64
	}
}
