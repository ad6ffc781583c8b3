package partition

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/test/must"
)

func TestLocalPeriodsAgreeWithPackageTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Each instant is near an irregular change of offset.
	for zoneName, center := range map[string]string{
		"America/New_York":      "2040-12-31T12:00:00Z",
		"America/St_Johns":      "2006-10-29T02:31:00Z", // 00:01 became 23:01
		"America/Ciudad_Juarez": "2022-11-30T06:00:00Z",
		"Australia/Lord_Howe":   "2024-10-05T15:30:00Z",
		"Pacific/Apia":          "2011-12-30T10:00:00Z",
		"Asia/Kathmandu":        "1970-01-01T00:00:00Z",
	} {
		zone, centerTime := must.Get(time.LoadLocation(zoneName)), must.Get(time.Parse(time.RFC3339, center))
		for transform, layout := range map[iceberg.Transform]string{
			iceberg.YearTransform{}: "year 2006", iceberg.MonthTransform{}: "month 2006-01", iceberg.DayTransform{}: "day 2006-01-02",
			iceberg.HourTransform{}: "hour 2006-01-02T15:00Z07:00",
		} {
			periods := NewLocalPeriods(Field{Source: iceberg.TimestampTzNsType{}, Transform: transform}, zone)
			for range 2000 {
				spread := []time.Duration{2 * time.Hour, 48 * time.Hour, 9000 * time.Hour}[random.IntN(3)]
				instant := centerTime.Add(time.Duration(random.Int64N(int64(2*spread))) - spread)
				values, name := []int64{instant.UnixNano()}, instant.In(zone).Format(layout)
				periods.ApplyInts(values)
				require.Equal(t, name, periods.Format(batch.Int(values[0])), "%s in %s", instant, zoneName)
			}
		}
	}
}

func TestFindCommonPeriodFailsAcrossAnOffsetTransition(t *testing.T) {
	periods := NewLocalPeriods(Field{Source: iceberg.TimestampTzType{}, Transform: iceberg.DayTransform{}}, must.Get(time.LoadLocation("America/St_Johns")))
	parseBound := func(text string) batch.Value { return batch.Int(must.Get(time.Parse(time.RFC3339, text)).UnixMicro()) }
	// The hour after 00:01 was on 28 October again.
	_, isCommon := periods.FindCommonPeriod(parseBound("2006-10-29T00:00:30-02:30"), parseBound("2006-10-29T09:00:00-03:30"))
	require.False(t, isCommon)
	period, isCommon := periods.FindCommonPeriod(parseBound("2006-10-29T00:00:00-03:30"), parseBound("2006-10-29T23:59:59-03:30"))
	require.True(t, isCommon)
	require.Equal(t, "day 2006-10-29", periods.Format(period))
}
