package calendar

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestConversionsAgreeWithPackageTime(t *testing.T) {
	checkDay := func(days int64) {
		expectedYear, expectedMonth, expectedDay := time.Unix(days*SecondsPerDay, 0).UTC().Date()
		year, month, day := ToDate(days)
		roundTrip, exists := ToDays(expectedYear, int(expectedMonth), expectedDay)
		if int(year) != expectedYear || time.Month(month) != expectedMonth || int(day) != expectedDay ||
			!exists || roundTrip != days || ToMonths(days) != (year-1970)*12+int64(month)-1 {
			t.Fatalf("day %d: ToDate = %d-%d-%d, ToDays = %d, %t, ToMonths = %d", days, year, month, day, roundTrip, exists, ToMonths(days))
		}
	}
	for offset := range int64(daysPerCycle + 1) {
		checkDay(math.MinInt32 + offset)
		checkDay(offset - daysPerCycle/2)
		checkDay(math.MaxInt32 - offset)
	}
}

func TestToDaysRejectsNonexistentDates(t *testing.T) {
	for _, date := range [][3]int{{2021, 2, 29}, {1900, 2, 29}, {2000, 2, 30}, {2021, 4, 31}, {2021, 0, 1}, {2021, 13, 1}, {2021, 1, 0}} {
		_, exists := ToDays(date[0], date[1], date[2])
		require.False(t, exists, date)
	}
}

func TestFloorDivModRoundsTowardNegativeInfinity(t *testing.T) {
	for n, expected := range map[int64][2]int64{
		0: {0, 0}, 19: {1, 9}, -1: {-1, 9}, -10: {-1, 0}, -11: {-2, 9},
		math.MinInt64: {math.MinInt64/10 - 1, 2}, math.MaxInt64: {math.MaxInt64 / 10, 7},
	} {
		quotient, remainder := FloorDivMod(n, 10)
		require.Equal(t, expected, [2]int64{quotient, remainder}, n)
	}
}
