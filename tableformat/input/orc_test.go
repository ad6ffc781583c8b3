package input

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/orc/orctest"
)

// encodeORC returns a file with two rows.
func encodeORC(columns ...orctest.Column) string {
	return string(orctest.File{RowCount: 2, Columns: columns}.Encode())
}

func TestORCColumnsAreMatchedAndConverted(t *testing.T) {
	to := newTestTarget("id:int! loc:string=home")
	ids := func(name string, values ...int64) orctest.Column {
		return orctest.NewIntegerColumn(name, orctest.Long, values...)
	}
	named := encodeORC(orctest.NewStringColumn("LOC", orctest.Varchar, "a", "b"), ids("id", 1, 2))
	positional := encodeORC(ids("_col0", 1, 2), orctest.NewStringColumn("_col1", orctest.String, "a", "b"))
	interval := ids("id", 1, 2)
	interval.Attributes = map[string]string{"spark.sql.catalyst.type": "interval day"}
	local := ids("t", -62135596800e6, 0)
	local.Attributes = map[string]string{"spark.sql.catalyst.type": "timestamp_ntz"}
	var acidColumns []orctest.Column
	for name := range strings.FieldsSeq("operation originalTransaction bucket rowId currentTransaction row") {
		acidColumns = append(acidColumns, ids(name, 0, 0))
	}
	stripes := orctest.File{RowCount: 1, ExtraStripeCount: 5, Columns: []orctest.Column{ids("id", 7)}}
	runCases(t, to, []testCase{
		{description: "names", name: "a.orc", data: named, rows: "1|a / 2|b"},
		{description: "Hive name", name: "000000_0", data: named, rows: "1|a / 2|b"},
		{description: "truncated with a Hive name", name: "000000_0", data: named[:len(named)-5], err: "it is truncated"},
		{description: "text with a Hive name", name: "000000_0", data: "ORCID\n", target: newTestTarget("s:string"), rows: "ORCID"},
		{description: "stripes", name: "a.orc", data: string(stripes.Encode()), rows: strings.Repeat("7|home / ", 5) + "7|home"},
		{description: "no columns", name: "a.orc", data: string(orctest.File{}.Encode())},
		{description: "rows without columns", name: "a.orc", data: encodeORC(), err: "no columns"},
		{
			description: "Spark's timestamp_ntz is proleptic", name: "a.orc", data: encodeORC(local), target: newTestTarget("t:timestamp"),
			rows: "0001-01-01T00:00:00 / 1970-01-01T00:00:00",
		},
		{description: "lossy", name: "a.orc", data: encodeORC(ids("id", 1, 1<<40)), err: `row 2: column "id"`},
		{description: "unknown column", name: "a.orc", data: encodeORC(ids("other", 1, 2)), err: `"other"`},
		{description: "path", name: "a.orc", data: named, target: withPathValue(to, "loc", batch.Bytes("a")), err: "row 2: column \"loc\": \"b\" contradicts"},
		{description: "position", name: "a.orc", data: positional, rows: "1|a / 2|b"},
		{
			description: "position without path columns", name: "a.orc", data: encodeORC(ids("_col0", 1, 2)),
			target: withPathValue(to, "loc", batch.Bytes("p")), rows: "1|p / 2|p",
		},
		{description: "position and another count", name: "a.orc", data: encodeORC(ids("_col0", 1, 2)), err: "matched by position"},
		{description: "table with Hive's names", name: "a.orc", data: positional, target: newTestTarget("_col1:string _col0:int"), rows: "a|1 / b|2"},
		{description: "union", name: "a.orc", data: encodeORC(orctest.Column{Name: "id", Kind: orctest.Union}), err: "ORC type uniontype"},
		{description: "interval", name: "a.orc", data: encodeORC(interval), err: "Spark type interval day"},
		{description: "ACID", name: "a.orc", data: encodeORC(acidColumns...), err: "transactional (ACID) Hive table"},
		{description: "text", name: "a.orc", data: "id\n1\n", err: "has another format"},
	})
}

func TestORCCalendarFollowsFlagAndWriter(t *testing.T) {
	const java, cpp, julian, proleptic = 0, 1, 1, 2
	for _, test := range []struct {
		writer, calendar int
		attributes       map[string]string
		expected         string
	}{
		{java, 0, nil, "1582-10-04"},
		{java, julian, nil, "1582-10-04"},
		{java, proleptic, nil, "1582-10-14"},
		{java, julian, map[string]string{"iceberg.id": "1"}, "1582-10-14"},
		{cpp, 0, nil, "1582-10-14"},
	} {
		column := orctest.NewIntegerColumn("d", orctest.Date, firstGregorianDay-1)
		column.Attributes = test.attributes
		file := orctest.File{RowCount: 1, Writer: test.writer, Calendar: test.calendar, Columns: []orctest.Column{column}}
		rows, err := readRows(t, "a.orc", string(file.Encode()), newTestTarget("d:date"))
		require.NoError(t, err)
		require.Equal(t, []string{test.expected}, rows, test)
	}
}

func TestFirstRowsHashOfORCDependsOnlyOnFirstRow(t *testing.T) {
	var hashes []string
	for _, values := range [][]int64{{1, 2}, {1, 3}, {2, 2}} {
		sink := &hashCollectingSink{}
		file := createFile(t, encodeORC(orctest.NewIntegerColumn("id", orctest.Int, values...)))
		require.NoError(t, ReadFile(t.Context(), file, mustGetFormat("a.orc"), newTestTarget("id:int"), sink))
		hashes = append(hashes, sink.hash)
	}
	require.Equal(t, []string{hashes[0], hashes[2]}, slices.Compact(slices.Clone(hashes)))
}

type hashCollectingSink struct {
	collectingSink
	hash string
}

func (s *hashCollectingSink) SetFirstRowsHash(hash string) { s.hash = hash }
