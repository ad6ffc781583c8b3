package evolve

import (
	"fmt"
	"strings"
	"testing"

	"icefs/tableformat/metadata"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

var types = iceberg.PrimitiveTypes

func newColumn(name string, t iceberg.Type) iceberg.NestedField {
	return iceberg.NestedField{Name: name, Type: t}
}

func newStruct(fields ...iceberg.NestedField) iceberg.Type {
	return &iceberg.StructType{FieldList: fields}
}

func parsePath(dotted string) Path { return strings.Split(dotted, ".") }

func newTerm(transform, column string) Term {
	parsed, err := iceberg.ParseTransform(transform)
	if err != nil {
		panic(err)
	}
	return Term{Transform: parsed, Column: parsePath(column)}
}

func newAddField(transform, column string) AddField {
	return AddField{Term: newTerm(transform, column)}
}
func newDropField(transform, column string) DropField {
	return DropField{Term: newTerm(transform, column)}
}

var testColumns = []iceberg.NestedField{
	newColumn("id", types.Int32),
	newColumn("loc", types.String),
	newColumn("ts", types.TimestampTz),
	newColumn("point", newStruct(newColumn("x", types.Float32), newColumn("y", iceberg.DecimalTypeOf(9, 2)))),
	newColumn("visits", &iceberg.ListType{Element: newStruct(newColumn("day", types.Date))}),
	newColumn("scores", &iceberg.MapType{KeyType: newStruct(newColumn("k", types.Int32)), ValueType: types.Int32}),
}

// testTable is metadata that edits are committed to.
type testTable struct {
	table.Metadata
	t *testing.T
}

func newTable(t *testing.T, version int, partitions ...AddField) *testTable {
	properties := iceberg.Properties{"format-version": fmt.Sprint(version)}
	schema, spec, err := Define(testColumns, partitions, properties)
	require.NoError(t, err)
	return newTableFromDefinition(t, metadata.TableDefinition{Schema: schema, Spec: spec, Properties: properties})
}

func newTableFromDefinition(t *testing.T, definition metadata.TableDefinition) *testTable {
	m, err := metadata.New("/warehouse/db/t", definition)
	require.NoError(t, err)
	return &testTable{m, t}
}

func (m *testTable) commit(edits ...Edit) {
	m.t.Helper()
	requirements, updates, err := Plan(m.Metadata, edits)
	require.NoError(m.t, err)
	m.Metadata, err = metadata.ApplyUpdates(&metadata.Version{Metadata: m.Metadata}, requirements, updates)
	require.NoError(m.t, err)
}

func (m *testTable) commitEach(edits ...Edit) {
	m.t.Helper()
	for _, edit := range edits {
		m.commit(edit)
	}
}

func (m *testTable) assertRejected(edit Edit, message string) {
	m.t.Helper()
	_, _, err := Plan(m.Metadata, []Edit{edit})
	require.ErrorContains(m.t, err, message)
}

func (m *testTable) assertSpec(id int, fields ...string) {
	m.t.Helper()
	spec := m.PartitionSpec()
	var actual []string
	for _, field := range spec.Fields() {
		actual = append(actual, field.String())
	}
	require.Equal(m.t, fields, actual)
	require.Equal(m.t, id, spec.ID())
}

func (m *testTable) getColumn(name string) iceberg.NestedField {
	m.t.Helper()
	field, ok := m.CurrentSchema().FindFieldByName(name)
	require.True(m.t, ok, "no column %s", name)
	return field
}
