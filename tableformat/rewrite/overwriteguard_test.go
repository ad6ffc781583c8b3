package rewrite_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func bindKeys(f *tabletest.Fixture, fields ...string) (keys []partition.Field) {
	for _, field := range fields {
		term := tabletest.ParseTerm(field)
		key := f.BuildIdentityKeys(term.Column[0])[0]
		key.Name, key.Transform = field, term.Transform
		keys = append(keys, key)
	}
	return keys
}

// overwriteGuarded has one guard spec for each of guardFields.
func overwriteGuarded(f *tabletest.Fixture, rows string, keyFields []string, guardFields ...string) (commit.Result, error) {
	staged := f.StageTimeRows(rows)
	defer staged[0].Discard()
	overwrite := rewrite.Overwrite{Mode: rewrite.OverwritePartitions, Keys: bindKeys(f, keyFields...)}
	overwrite.ListGuardSpecs = func(context.Context, *tableformat.State) (specs []partition.Spec, _ error) {
		for id, field := range guardFields {
			specs = append(specs, partition.Spec{ID: id, Fields: bindKeys(f, field)})
		}
		return specs, nil
	}
	return f.Table.Commit(f.Context(), tableformat.Write{Inputs: staged, Overwrite: overwrite})
}

func requireNotPermitted(f *tabletest.Fixture, err error, expectedParts ...string) {
	f.Helper()
	require.ErrorIs(f, err, errkind.NotPermitted)
	for _, part := range expectedParts {
		require.ErrorContains(f, err, part)
	}
}

func listIDs(f *tabletest.Fixture) string {
	return regexp.MustCompile(`,\S*`).ReplaceAllString(f.ReadRows(), "")
}

// countDataFileOpens counts from now on.
func countDataFileOpens(f *tabletest.Fixture) *atomic.Int64 {
	var count atomic.Int64
	f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
		if call.Method == "Open" && strings.HasSuffix(call.Locations[0], ".parquet") {
			count.Add(1)
		}
		return proceed()
	})
	return &count
}

var (
	instantType = iceberg.PrimitiveTypes.TimestampTz
	byMonth     = []string{"month(ts)"}
	byDay       = []string{"day(ts)"}
)

func TestGuardSpecRejectsOnlyLossOfLiveRows(t *testing.T) {
	f := tabletest.NewTimeFixture(t, 2, nil, instantType, byMonth...)
	f.InsertTimeRows("1,A,2024-03-01 2,A,2024-03-02 3,A,2024-03-03 4,A,2024-04-01")
	_, err := overwriteGuarded(f, "5,A,2024-03-02 6,A,2024-03-03", byMonth, "day(ts)")
	requireNotPermitted(f, err, "spec 0 (day(ts))", "day(ts)=2024-03-01")
	var ambiguous *tableformat.AmbiguousKeysError
	require.ErrorAs(t, err, &ambiguous)
	require.Equal(t, "t", ambiguous.TableName)
	require.Equal(t, 1, ambiguous.CurrentSpecID)
	f.AssertNoOrphanOrMissingFiles()

	f.DeleteByPosition(f.FindTaskWithID(1).File, 0)
	f.DeleteByID(f.FindTaskWithID(1).File, 3)
	f.RequireNetRows(must.Get(overwriteGuarded(f, "5,A,2024-03-02", byMonth, "day(ts)")), 1, 1)
	require.Equal(t, "4 5", listIDs(f))
}

func TestGuardSpecsAreCheckedTogether(t *testing.T) {
	f := tabletest.NewTimeFixture(t, 2, nil, instantType, byMonth...)
	f.InsertTimeRows("1,A,2024-03-02")
	_, err := overwriteGuarded(f, "2,A,2024-03-01 3,B,2024-03-02", byMonth, "kind", "day(ts)")
	requireNotPermitted(f, err, "spec 0 (kind) and spec 1 (day(ts))", "kind=A/day(ts)=2024-03-02")
}

func TestGuardReadsNoDataFileWhereMetadataDecides(t *testing.T) {
	f := tabletest.NewTimeFixture(t, 2, iceberg.Properties{text.PropertyTimezone: "Asia/Kolkata"}, instantType, byMonth...)
	f.InsertTimeRows("1,A,2024-03-01T10:00 2,A,2024-03-01T11:00 3,A,")
	opens := countDataFileOpens(f)
	_, err := overwriteGuarded(f, "4,A,2024-03-02T10:00", byMonth, "day(ts)")
	requireNotPermitted(f, err)
	must.Get(overwriteGuarded(f, "5,A,2024-03-01T12:00 6,A,", byMonth, "day(ts)"))
	must.Get(overwriteGuarded(f, "7,A,2024-05-02 8,A,2024-05-03", byMonth, "day(ts)")) // removes nothing
	require.Zero(t, opens.Load())
}

func TestGuardChecksEachAttempt(t *testing.T) {
	f := tabletest.NewTimeFixture(t, 2, nil, instantType, byMonth...)
	f.InsertTimeRows("1,A,2024-03-02")
	otherClient := f.OpenOtherClient()
	f.RunBeforePublish(func() { otherClient.InsertTimeRows("2,A,2024-03-01") })
	_, err := overwriteGuarded(f, "3,A,2024-03-02", byMonth, "day(ts)")
	requireNotPermitted(f, err, "2024-03-01")
	require.Equal(t, "1 2", listIDs(f))
	f.AssertNoOrphanOrMissingFiles()
}

func TestOverwriteKeepsLocalPeriodsThatTheInputLacks(t *testing.T) {
	const newYork = "America/New_York"
	for name, c := range map[string]struct {
		zone            string
		timeType        iceberg.Type
		keys            []string
		existing, input string
		expectedPeriod  string // empty if the overwrite succeeds
	}{
		"previous day":      {newYork, instantType, byDay, "1,A,2026-12-01T19:00", "2,A,2026-12-02T10:00", "local day 2026-12-01"},
		"same day":          {newYork, instantType, byDay, "1,A,2026-12-02T00:00", "2,A,2026-12-02T10:00", ""},
		"both days":         {newYork, instantType, byDay, "1,A,2026-12-01T19:00 1,A,2026-12-02T09:00", "2,A,2026-12-01T10:00 2,A,2026-12-02T10:00", ""},
		"month":             {"+08:00", instantType, byMonth, "1,A,2026-12-01T07:59", "2,A,2026-11-10", "local month 2026-12"},
		"year":              {newYork, instantType, []string{"year(ts)"}, "1,A,1969-12-31T23:00", "2,A,1970-06-01", "local year 1969"},
		"fractional offset": {"Asia/Kolkata", instantType, []string{"hour(ts)"}, "1,A,2026-12-01T09:45", "2,A,2026-12-01T10:15", "local hour 2026-12-01T09:00+05:30"},
		"whole offset":      {newYork, instantType, []string{"hour(ts)"}, "1,A,2026-12-01T09:00", "2,A,2026-12-01T09:59", ""},
		"repeated hour": {"Australia/Adelaide", instantType, []string{"hour(ts)"},
			"1,A,2026-04-05T02:15+09:30", "2,A,2026-04-05T02:45+10:30", "local hour 2026-04-05T02:00+09:30"},
		"daylight saving time": {newYork, instantType, byDay, "1,A,2026-07-02T04:30Z", "2,A,2026-07-02T10:00", ""},
		"standard time":        {newYork, instantType, byDay, "1,A,2026-12-02T04:30Z", "2,A,2026-12-02T10:00", "local day 2026-12-01"},
		"nanoseconds": {newYork, iceberg.PrimitiveTypes.TimestampTzNs, byDay,
			"1,A,2026-12-01T23:59:59.999999999 1,A,2026-12-02", "2,A,2026-12-02T10:00", "local day 2026-12-01"},
		"null":       {newYork, instantType, byDay, "1,A,", "2,A,", ""},
		"wall clock": {newYork, iceberg.PrimitiveTypes.Timestamp, byDay, "1,A,2026-12-02T01:00", "2,A,2026-12-02T10:00", ""},
		"date":       {newYork, iceberg.PrimitiveTypes.Date, byMonth, "1,A,2026-12-01", "2,A,2026-12-10", ""},
		"UTC":        {"UTC", instantType, byDay, "1,A,2026-12-02T01:00", "2,A,2026-12-02T10:00", ""},
		"another key's day": {newYork, instantType, []string{"kind", "day(ts)"},
			"1,A,2026-12-01T20:00", "2,A,2026-12-02T10:00 2,B,2026-12-01T20:00", "kind=A and the local day 2026-12-01"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, metrics := range []string{"full", "none"} {
				f := tabletest.NewTimeFixture(t, 3, iceberg.Properties{text.PropertyTimezone: c.zone, "write.metadata.metrics.default": metrics}, c.timeType, c.keys...)
				f.InsertTimeRows(c.existing)
				result, err := overwriteGuarded(f, c.input, c.keys)
				if c.expectedPeriod != "" {
					requireNotPermitted(f, err, c.expectedPeriod, c.zone)
					require.ErrorAs(t, err, new(*tableformat.LocalPeriodError))
					result, err = f.Table.Commit(t.Context(), tableformat.Write{Inputs: f.StageTimeRows(c.input), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwriteAll, Keys: bindKeys(f, c.keys...)}})
				}
				require.NoError(t, err)
				require.EqualValues(t, len(strings.Fields(c.existing)), result.RemovedRowCount)
			}
		})
	}
}

type timeRow struct {
	id      int
	kind    string
	instant time.Time // zero for null
}

func formatTimeRows(rows []timeRow) string {
	var lines []string
	for _, row := range rows {
		line := fmt.Sprintf("%d,%s,", row.id, row.kind)
		if !row.instant.IsZero() {
			line += row.instant.Format(time.RFC3339)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, " ")
}

// isCovered reports whether a row of input has the same values of fields in zone.
func (r timeRow) isCovered(input []timeRow, fields []string, zone *time.Location) bool {
	layouts := map[string]string{"year(ts)": "2006", "month(ts)": "2006-01", "day(ts)": "2006-01-02", "hour(ts)": "2006-01-02 15 -07:00"}
	return slices.ContainsFunc(input, func(other timeRow) bool {
		return !slices.ContainsFunc(fields, func(field string) bool {
			if field == "kind" {
				return r.kind != other.kind
			}
			return r.instant.In(zone).Format(layouts[field]) != other.instant.In(zone).Format(layouts[field])
		})
	})
}

func TestRandomGuardedOverwritesMatchReferenceModel(t *testing.T) {
	allFields := []string{"kind", "year(ts)", "month(ts)", "day(ts)", "hour(ts)"}
	for seed, zoneName := range []string{"UTC", "America/New_York", "Asia/Kathmandu", "America/St_Johns", "Australia/Lord_Howe", "UTC"} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, zone, format := rand.New(rand.NewPCG(uint64(seed), 3)), must.Get(time.LoadLocation(zoneName)), 1+seed%3
			properties := iceberg.Properties{text.PropertyTimezone: zoneName, "write.metadata.metrics.default": []string{"full", "none"}[seed%2]}
			f := tabletest.NewTimeFixture(t, format, properties, instantType)
			var model []timeRow
			lastID, partitionField, outcomes := 0, "", map[bool]int{}
			generateRows := func() []timeRow {
				rows := make([]timeRow, 1+random.IntN(5))
				for i := range rows {
					lastID++
					rows[i] = timeRow{id: lastID, kind: []string{"A", "B"}[random.IntN(2)]}
					if random.IntN(8) > 0 {
						midnight := []time.Time{time.Date(2007, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2006, 10, 29, 0, 0, 0, 0, time.UTC)}[random.IntN(2)]
						rows[i].instant = midnight.Add(time.Duration([]int{-600, -1, 0, 20, 150, 170, 400}[random.IntN(7)]) * time.Minute)
					}
				}
				return rows
			}
			chooseFields := func(count int) (fields []string) {
				for _, index := range random.Perm(len(allFields))[:count] {
					fields = append(fields, allFields[index])
				}
				return fields
			}
			for step := range 50 {
				switch operation := random.IntN(8); {
				case operation == 0:
					if partitionField != "" {
						f.Alter(evolve.DropField{Term: tabletest.ParseTerm(partitionField)})
					}
					partitionField = chooseFields(1)[0]
					f.Alter(evolve.AddField{Term: tabletest.ParseTerm(partitionField), Name: map[bool]string{true: fmt.Sprint("p", step)}[partitionField != "kind"]})
				case operation == 1 && format > 1 && len(model) > 0:
					index := random.IntN(len(model))
					f.DeleteByID(f.FindTaskWithID(model[index].id).File, int64(model[index].id))
					model = slices.Delete(model, index, index+1)
				case operation <= 3:
					rows := generateRows()
					f.InsertTimeRows(formatTimeRows(rows))
					model = append(model, rows...)
				default:
					input, fields := generateRows(), chooseFields(1+random.IntN(3))
					keyCount := 1 + random.IntN(len(fields))
					isRemoved := func(row timeRow) bool { return row.isCovered(input, fields[:keyCount], time.UTC) }
					isRefused := slices.ContainsFunc(model, func(row timeRow) bool {
						return isRemoved(row) && (!row.isCovered(input, fields, time.UTC) || !row.isCovered(input, fields, zone))
					})
					outcomes[isRefused]++
					result, err := overwriteGuarded(f, formatTimeRows(input), fields[:keyCount], fields[keyCount:]...)
					if isRefused {
						require.ErrorIs(t, err, errkind.NotPermitted, "step %d", step)
						break
					}
					require.NoError(t, err, "step %d", step)
					rowCount := len(model)
					model = slices.DeleteFunc(model, isRemoved)
					f.RequireNetRows(result, int64(len(input)), int64(rowCount-len(model)))
					model = append(model, input...)
				}
				require.Equal(t, formatTimeRows(model), f.ReadRows(), "step %d", step)
			}
			require.Len(t, outcomes, 2, "both outcomes must occur")
			f.AssertNoOrphanOrMissingFiles()
		})
	}
}
