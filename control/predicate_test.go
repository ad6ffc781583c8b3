package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
	"icefs/tableformat/predicate"
	"icefs/test/must"
)

var predicateSchema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "i", Type: iceberg.Int32Type{}},
	iceberg.NestedField{ID: 2, Name: "f", Type: iceberg.Float32Type{}},
	iceberg.NestedField{ID: 3, Name: "s", Type: iceberg.StringType{}},
	iceberg.NestedField{ID: 4, Name: "date", Type: iceberg.DateType{}},
	iceberg.NestedField{ID: 5, Name: "ts", Type: iceberg.TimestampTzType{}},
	iceberg.NestedField{ID: 6, Name: "ntz", Type: iceberg.TimestampType{}},
	iceberg.NestedField{ID: 7, Name: "is ok", Type: iceberg.BooleanType{}},
	iceberg.NestedField{ID: 8, Name: "x", Type: iceberg.BinaryType{}},
	iceberg.NestedField{ID: 9, Name: "tags", Type: &iceberg.ListType{ElementID: 10, Element: iceberg.Int32Type{}}},
)

func newPredicateMetadata(properties iceberg.Properties) table.Metadata {
	return must.Get(table.NewMetadata(predicateSchema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, "/t", properties))
}

// selectRows returns the indexes of the matching rows of a fixed batch, as digits. Row 3 has only nulls.
func selectRows(p predicate.Predicate) string {
	b := batch.New(predicateSchema)
	b.Len = 4
	for _, row := range [][]string{
		{"1", "0.1", "it's", "2021-01-01", "2021-01-01 00:00", "2021-01-01 00:00", "true", "00ff", "[]"},
		{"2", "-0.0", "02", "2021-01-02", "2021-01-01 16:00", "2021-01-02 00:00", "false", "7a", "[1]"},
		{"3", "NaN", `a_b%\`, "2021-01-03", "2021-01-02 00:00", "2021-01-03 00:00", "true", "", "[2]"},
	} {
		for i, value := range row {
			must.Do(text.NewParser(predicateSchema.Field(i), text.Options{}).Append(b.Columns[i], []byte(value)))
		}
	}
	for _, column := range b.Columns {
		column.AppendNull()
	}
	return strings.NewReplacer(" ", "", "[", "", "]", "").Replace(fmt.Sprint(must.Get(p.Select(predicateSchema, b, nil))))
}

func TestPredicatesSelectRows(t *testing.T) {
	m := newPredicateMetadata(nil)
	for source, expected := range map[string]string{
		"i=2": "1", "I == 2L": "1", "i != 2": "02", "i<>2": "02", "i<=2": "01", "2.5>i": "01", "i >= 2e0": "12", "i>-1": "012",
		"i <=> null": "3", "not i <=> 1": "123", "i is distinct from 1": "123", "i is not null": "012", "i = null or i <> null": "",
		"i in (1, null)": "0", "i not in (1, null)": "", "i not in (1, '2')": "2", "2 in (i, 7)": "1",
		"i between 2 and 3 and f = 0": "1", "i not between 2 and null": "0", "2 between i and 5": "01",
		"i = 1 or i = 2 and f > 1": "0", "(i = 1 or i = 3) and f > 1": "2", "not i = 1 and not not i < 3": "1",
		"i < 99999999999999999999": "012", "1 = 1.0": "0123", "true": "0123", "not null": "", "null is null": "0123", "1 > 2 or false": "",
		"`is ok`": "02", "not `is ok`": "1", "`is ok` is not true": "13", "`is ok` = false": "1",
		"f = 0.1": "", "f = 0.1f": "0", "f = cast(0.1 as float)": "0", "f = 'NaN'": "2", "f > double('Infinity')": "2", "f < 0": "",
		"s = 'it''s'": "0", `s = "it's"`: "0", `s = 'it\'s' -- comment`: "0", "s = 2": "1", "s = '2'": "",
		"s like 'it%'": "0", "s like 'it'": "", "s not like '%'": "", `s like 'a\_b\%%'`: "2", `s like 'a\_b\%\\\\'`: "2",
		"s like 'a!_%' escape '!'": "2", "s like null": "",
		"date = date '2021-01-02'": "1", "date = '2021-01-02 10:00'": "1", "date < timestamp '2021-01-02 10:00'": "01",
		"date = timestamp '2021-01-02 10:00'": "", "ts >= date '2021-01-02'": "2", "ts = '2021-01-02 00:00+08:00'": "1",
		"ts = '2021-01-01 00:00:00.0000009'": "0", "ntz = '2021-01-02T00:00:00Z'": "1",
		"x = X'00FF'": "0", "x = 'z'": "1", "x = ''": "2", "tags is null": "3",
	} {
		if p, err := ParsePredicate(source, m); assert.NoError(t, err, source) {
			assert.Equal(t, expected, selectRows(p), source)
			assert.Equal(t, source, p.String())
		}
	}
}

func TestInvalidPredicatesNameTheCause(t *testing.T) {
	m := newPredicateMetadata(nil)
	for source, expected := range map[string]string{
		"":                             "expected a column name or a value",
		"i = 1 i = 2":                  "expected `and`, `or` or the end",
		"(i = 1":                       "expected `and`, `or` or )",
		"i + 1 = 2":                    "expected =, !=",
		"i in ()":                      "expected a column name or a value",
		"i is 1":                       "expected `null`",
		"i not = 1":                    "expected `in`",
		"i":                            "column i is not a condition",
		"s":                            "column s is not a condition",
		"1":                            "expected =, !=",
		"missing = 1":                  "there is no column missing",
		"s = beijing":                  "put a string in single quotes",
		`"s" != 'a'`:                   "has no column",
		`"s" is not null`:              "has no column",
		"date > 2021-01-01":            "put a date or a string in single quotes",
		"date > 20210101":              "write a date or time in quotes",
		"date > '2021-13-01'":          "is not a valid",
		"ts > '2021'":                  "write '2021-03-04' or",
		"ts != 'NA'":                   "write '2021-03-04' or",
		"i = 'one'":                    "not a number",
		"i = true":                     "the types differ",
		"f = 1e999":                    "out of the range",
		"s like '%a'":                  "the only wildcard is % at the end",
		"s like 'a_'":                  "the only wildcard is % at the end",
		`s like 'a\\b'`:                "must precede",
		"i like '1%'":                  "LIKE needs a string column",
		"i like '1'":                   "LIKE needs a string column",
		"year(ts) = 2021":              "year(…) is not supported",
		"ts < current_timestamp()":     "is not supported",
		"x = '00ff'":                   "write X'00ff' for hexadecimal, or X'30306666'",
		"tags = 1":                     "only IS NULL",
		"tags.element = 1":             "inside a list or map",
		"ntz < '2021-01-02 00:00+08'":  "the value has a time zone and the column has none",
		strings.Repeat("(", 1<<20):     "more than 1000 levels",
		strings.Repeat("not ", 100000): "more than 1000 levels",
		strings.Repeat(" ", 1<<20+1):   "at most 1 MiB",
	} {
		_, err := ParsePredicate(source, m)
		assert.ErrorContains(t, err, expected, "%.80s", source)
	}
}

func TestTimeWithoutZoneIsRefusedIfTableHasTimezone(t *testing.T) {
	m := newPredicateMetadata(iceberg.Properties{text.PropertyTimezone: "Asia/Shanghai"})
	for _, source := range []string{"ts < '2021-01-02'", "ts = '2021-01-02'", "ts >= date '2021-01-02'", "ts in (timestamp '2021-01-02 00:00')"} {
		_, err := ParsePredicate(source, m)
		require.ErrorContains(t, err, "may be in UTC or in Asia/Shanghai", source)
	}
	for source, expected := range map[string]string{"ts < '2021-01-02 00:00+08:00'": "0", "ntz < '2021-01-02'": "0", "date < '2021-01-02'": "0"} {
		assert.Equal(t, expected, selectRows(must.Get(ParsePredicate(source, m))), source)
	}
	assert.Equal(t, "2", selectRows(must.Get((&parser{line: "ts = '2021-01-02'"}).parseSparkPredicate()(m))))
	for _, source := range []string{"ts < '2021-01-02'", "ts != '2021-01-02'"} {
		_, err := (&parser{line: source}).parseSparkPredicate()(m)
		require.ErrorContains(t, err, "may be in UTC", source)
	}
}

func TestLongAndDeepPredicatesAreEvaluated(t *testing.T) {
	var list, chain strings.Builder
	for i := 3; list.Len() < MaxStatementBytes-20; i += 2 {
		fmt.Fprintf(&list, "%d,", i)
	}
	for i := range 2000 {
		fmt.Fprintf(&chain, "i = %d or ", 3+2*i)
	}
	deep := strings.Repeat("i = 1 or (f >= 0 and (", maxPredicateDepth/2) + "i = 3" + strings.Repeat(")", maxPredicateDepth)
	for _, source := range []string{"i in (" + list.String() + "1)", chain.String() + "i = 1", deep} {
		assert.Equal(t, "02", selectRows(must.Get(ParsePredicate(source, newPredicateMetadata(nil)))), "%.80s", source)
	}
}
