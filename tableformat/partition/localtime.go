package partition

import (
	"math"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
)

// offsetBits is the width of the signed UTC offset, in seconds, below the wall-clock hour in a period's value.
const offsetBits = 20

// LocalPeriods evaluates a time transform in a time zone instead of UTC. Its values identify local years,
// months, days or hours. An hour that a zone repeats has two values. It is not safe for concurrent use.
type LocalPeriods struct {
	transform compiledTransform
	field     Field
	zone      *time.Location
	// offset is the UTC offset of zone in the interval [start, end). All three are in seconds.
	offset, start, end int64
}

// HasLocalPeriods reports whether f is a time transform of a column of instants. A date or a
// timestamp without a zone is a wall-clock value already.
func (f Field) HasLocalPeriods() bool {
	switch f.Source.(type) {
	case iceberg.TimestampTzType, iceberg.TimestampTzNsType:
		op, _ := getTransformOp(f.Transform)
		return op >= opYear
	}
	return false
}

// NewLocalPeriods requires f.HasLocalPeriods().
func NewLocalPeriods(f Field, zone *time.Location) *LocalPeriods {
	op, _ := getTransformOp(f.Transform)
	return &LocalPeriods{transform: compiledTransform{op: op, sourceClass: classDate}, field: f, zone: zone}
}

// ApplyInts replaces each value of the source column with its period.
func (p *LocalPeriods) ApplyInts(values []int64) {
	for i, value := range values {
		seconds := p.convertToSeconds(value)
		if seconds < p.start || seconds >= p.end {
			p.loadOffset(seconds)
		}
		if wall := seconds + p.offset; p.transform.op == opHour {
			values[i] = calendar.FloorDiv(wall, 3600)<<offsetBits + p.offset
		} else {
			values[i] = calendar.FloorDiv(wall, calendar.SecondsPerDay)
		}
	}
	if p.transform.op != opHour {
		p.transform.applyCalendarToInts(values)
	}
}

// FindCommonPeriod returns the period of all source values from lower to upper, if it can prove that they share one.
func (p *LocalPeriods) FindCommonPeriod(lower, upper batch.Value) (batch.Value, bool) {
	periods := [2]int64{upper.Int(), lower.Int()}
	p.ApplyInts(periods[:])
	// Across a change of offset, the wall clock can go back into the previous period.
	isOneOffset := p.convertToSeconds(upper.Int()) < p.end
	return batch.Int(periods[0]), isOneOffset && periods[0] == periods[1]
}

// Format describes a non-null period, as in "day 2021-12-19".
func (p *LocalPeriods) Format(period batch.Value) string {
	if p.transform.op == opHour {
		wallHour := (period.Int() + 1<<(offsetBits-1)) >> offsetBits
		offset := period.Int() - wallHour<<offsetBits
		return "hour " + time.Unix(wallHour*3600-offset, 0).In(time.FixedZone("", int(offset))).Format("2006-01-02T15:04Z07:00")
	}
	return p.field.Transform.String() + " " + p.field.FormatHuman(period)
}

func (p *LocalPeriods) convertToSeconds(value int64) int64 {
	if getTypeClass(p.field.Source) == classNanos {
		return calendar.FloorDiv(value, 1e9)
	}
	return calendar.FloorDiv(value, 1e6)
}

func (p *LocalPeriods) loadOffset(seconds int64) {
	local := time.Unix(seconds, 0).In(p.zone)
	_, offset := local.Zone()
	p.offset, p.start, p.end = int64(offset), math.MinInt64, math.MaxInt64
	start, end := local.ZoneBounds()
	if !start.IsZero() {
		p.start = start.Unix()
		// ZoneBounds extrapolates a zone's final rule to before its last recorded transition.
		if _, endFromStart := start.ZoneBounds(); !endFromStart.Equal(end) {
			p.start = seconds
		}
	}
	if !end.IsZero() {
		p.end = end.Unix()
	}
}
