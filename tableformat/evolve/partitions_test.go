package evolve

import (
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/metadata"
)

func TestDroppedFieldsLeaveV2SpecsAndOldSpecsAreReused(t *testing.T) {
	m := newTable(t, 2)
	m.commitEach(newAddField("identity", "loc"), newAddField("year", "ts"), newDropField("identity", "loc"))
	m.assertSpec(3, "1001: ts_year: year(3)")
	m.commit(newDropField("year", "ts"))
	m.assertSpec(0)
	m.commit(newAddField("identity", "LOC"))
	m.assertSpec(1, "1000: loc: identity(2)")
}

func TestDroppedFieldsBecomeVoidInV1AndReleaseTheirNames(t *testing.T) {
	m := newTable(t, 1)
	m.commitEach(newAddField("identity", "loc"), newAddField("year", "ts"), newDropField("identity", "loc"), newDropField("year", "ts"))
	m.assertSpec(4, "1000: loc: void(2)", "1001: ts_year: void(3)")
	m.assertRejected(newDropField("identity", "loc"), "the table is not partitioned")
	m.commit(newAddField("identity", "loc"))
	m.assertSpec(5, "1000: loc_1000: void(2)", "1001: ts_year: void(3)", "1002: loc: identity(2)")
}

func TestV1HoldsTwoVoidFieldsOfOneColumn(t *testing.T) {
	m := newTable(t, 1)
	m.commitEach(newAddField("bucket[4]", "id"), newDropField("bucket[4]", "id"), newAddField("truncate[2]", "id"), newDropField("truncate[2]", "id"), newAddField("year", "ts"))
	m.assertSpec(5, "1000: id_bucket_4: void(1)", "1001: id_trunc_2: void(1)", "1002: ts_year: year(3)")
}

func TestV1SpecEvolvesAfterAVoidFieldsColumnIsDropped(t *testing.T) {
	m := newTable(t, 1, newAddField("identity", "loc"))
	m.commit(newDropField("identity", "loc"), DropColumn{Column: parsePath("loc")})
	m.commit(newAddField("day", "ts"))
	m.assertSpec(2, "1000: loc: void(2)", "1001: ts_day: day(3)")
}

func TestAFieldAddedAgainKeepsItsIDOnlyUnderItsName(t *testing.T) {
	m := newTable(t, 2)
	m.commitEach(AddField{Term: newTerm("day", "ts"), Name: "part"}, newDropField("identity", "part"))
	m.commitEach(AddField{Term: newTerm("day", "ts"), Name: "other"}, AddField{Term: newTerm("bucket[2]", "id"), Name: "part"})
	m.assertSpec(3, "1001: other: day(3)", "1002: part: bucket[2](1)")
	m.commitEach(newDropField("identity", "part"), newDropField("day", "ts"), newAddField("day", "ts"))
	m.assertSpec(1, "1000: part: day(3)")
}

func TestUpgradedTableDoesNotReuseVoidFieldID(t *testing.T) {
	m := newTable(t, 1, newAddField("identity", "loc"))
	m.commitEach(newDropField("identity", "loc"), SetProperty{Key: "format-version", Value: "2"}, newAddField("identity", "loc"))
	m.assertSpec(2, "1000: loc_1000: void(2)", "1001: loc: identity(2)")
}

func TestDefaultNamesIncludeArgumentOnlyAfterCreation(t *testing.T) {
	m := newTable(t, 2, newAddField("bucket[8]", "id"), newAddField("truncate[3]", "loc"), newAddField("year", "ts"))
	m.commit(newAddField("bucket[4]", "id"), newAddField("month", "ts"), newAddField("identity", "point.x"))
	m.assertSpec(1, "1000: id_bucket: bucket[8](1)", "1001: loc_trunc: truncate[3](2)", "1002: ts_year: year(3)",
		"1003: id_bucket_4: bucket[4](1)", "1004: ts_month: month(3)", "1005: point.x: identity(7)")
}

func TestReplacingAFieldWithItselfRenamesIt(t *testing.T) {
	m := newTable(t, 1, newAddField("month", "ts"))
	m.commit(ReplaceField{Old: newTerm("month", "ts"), New: newTerm("month", "ts"), Name: "m"})
	m.assertSpec(1, "1000: m: month(3)")
	m.commit(ReplaceField{Old: newTerm("identity", "m"), New: newTerm("day", "ts"), Name: "m"})
	m.assertSpec(2, "1000: m_1000: void(3)", "1001: m: day(3)")
}

func TestEditsThatCancelOutCommitNothing(t *testing.T) {
	m := newTable(t, 2)
	_, updates, err := Plan(m.Metadata, []Edit{newAddField("day", "ts"), newDropField("day", "ts"), UnsetProperty{Key: "absent"}})
	require.NoError(t, err)
	require.Empty(t, updates)
}

func TestAPlanConflictsWithAChangeItWasNotCheckedAgainst(t *testing.T) {
	m := newTable(t, 2)
	requirements, updates, err := Plan(m.Metadata, []Edit{newAddField("identity", "loc")})
	require.NoError(t, err)
	m.commit(DropColumn{Column: parsePath("loc")})
	_, err = metadata.ApplyUpdates(&metadata.Version{Metadata: m.Metadata}, requirements, updates)
	require.ErrorIs(t, err, errkind.Conflict)
}

func TestInvalidPartitionFieldsAreRejected(t *testing.T) {
	m := newTable(t, 2, newAddField("identity", "loc"))
	m.assertRejected(newAddField("identity", "loc"), "already partitioned by loc")
	m.assertRejected(newAddField("identity", "city"), "there is no column city; expected one of id, loc, ts")
	m.assertRejected(newAddField("year", "loc"), "cannot partition by years(loc): the type of loc is string")
	m.assertRejected(newAddField("bucket[2]", "point.x"), "the type of point.x is float")
	m.assertRejected(newAddField("identity", "point"), "the type of point is struct<")
	m.assertRejected(newAddField("day", "visits.day"), "inside a list or map")
	m.assertRejected(AddField{Term: newTerm("day", "ts"), Name: "loc"}, "already a partition field named loc")
	m.assertRejected(AddField{Term: newTerm("day", "ts"), Name: "id"}, "both a column and a current or former partition field")
	m.assertRejected(newDropField("day", "ts"), "there is no partition field days(ts); expected one of loc")

	_, _, err := Define(testColumns, []AddField{newAddField("year", "ts"), newAddField("day", "ts")}, nil)
	require.ErrorContains(t, err, "redundant")
	_, _, err = Define(testColumns, []AddField{newAddField("bucket[2]", "id"), newAddField("bucket[4]", "id")}, nil)
	require.ErrorContains(t, err, "would both be named id_bucket")
}
