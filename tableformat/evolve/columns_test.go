package evolve

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/metadata"
)

func TestIDsAreAssignedToSiblingsFirstAndNeverReused(t *testing.T) {
	m := newTable(t, 2)
	m.commit(DropColumn{Column: parsePath("scores")})
	m.commit(AddColumn{Field: newColumn("scores", newStruct(newColumn("a", newStruct(newColumn("deep", types.Int32))), newColumn("b", types.Int32)))})
	for name, id := range map[string]int{
		"point": 4, "point.y": 8, "visits.element": 9, "visits.element.day": 10,
		"scores": 14, "scores.a": 15, "scores.b": 16, "scores.a.deep": 17,
	} {
		require.Equal(t, id, m.getColumn(name).ID, name)
	}
}

func TestNestedFieldsAreAddedRenamedPromotedAndMoved(t *testing.T) {
	m := newTable(t, 2)
	m.commit(
		AddColumn{Parent: parsePath("visits"), Field: newColumn("n", types.Int32), Position: Position{First: true}},
		RenameColumn{Column: parsePath("visits.element.day"), To: "on"},
		PromoteColumn{Column: parsePath("Point.Y"), To: iceberg.DecimalTypeOf(20, 2)},
		PromoteColumn{Column: parsePath("scores.value"), To: types.Int64},
		MoveColumn{Column: parsePath("point.x"), Position: Position{After: "y"}},
		CommentColumn{Column: parsePath("point.x"), Comment: "it's east"},
	)
	require.Len(t, m.Schemas(), 2)
	require.Equal(t, "array<struct<n: int, on: date>>", FormatType(m.getColumn("visits").Type))
	require.Equal(t, `struct<y: decimal(20,2), x: float comment 'it\'s east'>`, FormatType(m.getColumn("point").Type))
	require.Equal(t, "map<struct<k: int>, bigint>", FormatType(m.getColumn("scores").Type))
}

func TestAnEarlierSchemaIsReused(t *testing.T) {
	m := newTable(t, 2)
	m.commitEach(RenameColumn{Column: parsePath("id"), To: "ID"}, RenameColumn{Column: parsePath("ID"), To: "id"})
	require.Equal(t, 0, m.CurrentSchema().ID)
	require.Len(t, m.Schemas(), 2)
}

func TestChangesThatWouldLoseOrHideDataAreRefused(t *testing.T) {
	m := newTable(t, 2, newAddField("day", "ts"), newAddField("identity", "point.x"))
	m.assertRejected(AddColumn{Field: newColumn("LOC", types.Int32)}, "column loc already exists")
	m.assertRejected(AddColumn{Field: newColumn("point.y", types.Int32)}, "would have the same name")
	m.assertRejected(AddColumn{Field: iceberg.NestedField{Name: "n", Type: types.Int32, Required: true}}, "existing rows have no value")
	m.assertRejected(AddColumn{Field: newColumn("n", types.TimestampNs)}, "needs format-version 3")
	m.assertRejected(AddColumn{Parent: parsePath("id"), Field: newColumn("n", types.Int32)}, "not a struct")
	m.assertRejected(AddColumn{Parent: parsePath("scores.key"), Field: newColumn("n", types.Int32)}, "keys of a map are immutable")
	m.assertRejected(DropColumn{Column: parsePath("ts")}, "source of partition field ts_day")
	m.assertRejected(DropColumn{Column: parsePath("point")}, "point.x is the source of partition field")
	m.assertRejected(DropColumn{Column: parsePath("visits.day")}, "needs at least one field")
	m.assertRejected(DropColumn{Column: parsePath("visits.element")}, "is a list element or map value")
	m.assertRejected(RenameColumn{Column: parsePath("id"), To: "Loc"}, "column loc already exists")
	m.assertRejected(PromoteColumn{Column: parsePath("id"), To: types.String}, "cannot change id from int to string")
	m.assertRejected(PromoteColumn{Column: parsePath("point.y"), To: iceberg.DecimalTypeOf(12, 3)}, "same scale")
	m.assertRejected(PromoteColumn{Column: parsePath("point.y"), To: iceberg.DecimalTypeOf(8, 2)}, "more precision")
	m.assertRejected(PromoteColumn{Column: parsePath("scores.key.k"), To: types.Int64}, "keys of a map are immutable")
}

func TestFormerPartitionFieldNameIsReservedWhileItsColumnExists(t *testing.T) {
	m := newTable(t, 2, newAddField("identity", "loc"))
	m.commitEach(RenameColumn{Column: parsePath("loc"), To: "city"}, newDropField("identity", "city"))
	m.assertRejected(AddColumn{Field: newColumn("loc", types.String)}, "Spark cannot load such a table")
	m.commitEach(DropColumn{Column: parsePath("city")}, AddColumn{Field: newColumn("loc", types.String)})
}

func TestIdentifierFieldsStayAndFloatDefaultsKeepTheirValue(t *testing.T) {
	m := newTableFromDefinition(t, metadata.TableDefinition{
		Schema: iceberg.NewSchemaWithIdentifiers(0, []int{1},
			iceberg.NestedField{ID: 1, Name: "id", Type: types.Int32, Required: true},
			iceberg.NestedField{ID: 2, Name: "f", Type: types.Float32, Required: true, WriteDefault: 0.1}),
		Properties: iceberg.Properties{"format-version": "3"},
	})
	m.assertRejected(DropColumn{Column: parsePath("id")}, "identifier field")
	m.assertRejected(AllowNulls{Column: parsePath("id")}, "identifier field")
	m.commit(RenameColumn{Column: parsePath("id"), To: "key"}, AllowNulls{Column: parsePath("f")}, PromoteColumn{Column: parsePath("f"), To: types.Float64})
	require.Equal(t, []int{1}, m.CurrentSchema().IdentifierFieldIDs)
	require.False(t, m.getColumn("f").Required)
	require.Equal(t, "0.10000000149011612", fmt.Sprint(m.getColumn("f").WriteDefault))
}

func TestPropertiesFollowTheirColumns(t *testing.T) {
	const metrics, mapping = "write.metadata.metrics.column.", "schema.name-mapping.default"
	m := newTable(t, 2)
	m.commit(SetProperty{metrics + "point.x", "none"}, SetProperty{metrics + "loc", "full"},
		SetProperty{mapping, `[{"field-id":1,"names":["id"]}]`})
	m.commit(RenameColumn{Column: parsePath("point"), To: "p"}, DropColumn{Column: parsePath("loc")},
		RenameColumn{Column: parsePath("id"), To: "key"}, AddColumn{Field: newColumn("n", types.Int32)})
	properties := m.Properties()
	require.Equal(t, "none", properties[metrics+"p.x"])
	require.NotContains(t, properties, metrics+"point.x")
	require.NotContains(t, properties, metrics+"loc")
	require.JSONEq(t, `[{"field-id":1,"names":["id","key"]},{"field-id":14,"names":["n"]}]`, properties[mapping])
}

func TestFormatVersionCannotBeDowngraded(t *testing.T) {
	m := newTable(t, 1)
	m.commit(SetProperty{"format-version", "3"}, AddColumn{Field: newColumn("n", types.TimestampNs)})
	require.Equal(t, 3, m.Version())
	require.NotContains(t, m.Properties(), "format-version")
	m.assertRejected(SetProperty{"format-version", "2"}, "cannot lower")
	m.assertRejected(SetProperty{"format-version", "4"}, "must be 1, 2 or 3")
	m.assertRejected(SetProperty{"uuid", "x"}, "not a property")
}

func TestTooManyColumnsAreRefused(t *testing.T) {
	var columns []iceberg.NestedField
	for i := range MaxColumns + 1 {
		columns = append(columns, newColumn(fmt.Sprint("c", i), types.Int32))
	}
	_, _, err := Define(columns, nil, nil)
	require.ErrorIs(t, err, errkind.TooLarge)
	_, _, err = Define(columns[1:], nil, nil)
	require.NoError(t, err)
}

func TestAMappedNameStaysWithItsColumn(t *testing.T) {
	const mapping = `[{"field-id":1,"names":["id"]},{"field-id":2,"names":["old"]},{"field-id":99,"names":["gone"]}]`
	m := newTable(t, 2)
	m.commit(SetProperty{table.DefaultNameMappingKey, mapping})
	m.commit(AddColumn{Field: newColumn("old", types.Int32)}, RenameColumn{Column: parsePath("id"), To: "gone"})
	require.JSONEq(t, mapping, m.Properties()[table.DefaultNameMappingKey])
}
