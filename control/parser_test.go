package control

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
	"icefs/tableformat/metadata"
)

func parseEdits(t require.TestingT, line string) []evolve.Edit {
	statements, err := parseLine(line)
	require.NoError(t, err, line)
	var edits []evolve.Edit
	for _, s := range statements {
		edits = append(edits, s.edits...)
	}
	return edits
}

// equivalentLines pairs the short syntax with an equivalent.
var equivalentLines = [][2]string{
	{"add loc", "ALTER TABLE hadoop_prod.default.mytbl ADD PARTITION FIELD loc;"},
	{"add loc", "\ufeff  Add `loc`  # where\r"},
	{"add years(ts) as y", "alter table t add partition field YEAR( ts ) AS `y` -- by year"},
	{"add bucket(8, id)", "add bucket(id, 8)"},
	{"add days(ts)", "add date(ts)"},
	{"drop truncate(2, a.b)", "ALTER TABLE t DROP PARTITION FIELD truncate(`a`.b, 2)"},
	{"drop `tag`", "drop tag"},
	{"add `partition`", "add partition"},
	{"replace months(ts) with hour(ts)", "ALTER TABLE t REPLACE PARTITION FIELD month(ts) WITH hours(ts)"},
	{"add column a int; add column b.c long first", "ALTER TABLE t ADD COLUMNS (a INTEGER, b.c BIGINT FIRST)"},
	{"drop column a; drop column b", "ALTER TABLE t DROP COLUMNS a, b"},
	{"rename column 地 to b", "ALTER TABLE t RENAME COLUMN `地` TO b"},
	{"alter column a type decimal(10, 0)", "ALTER TABLE t CHANGE COLUMN a TYPE NUMERIC"},
	{"set a=1, b = x,y", `ALTER TABLE t SET TBLPROPERTIES ('a'='1', "b" 'x,y')`},
	{"set a=b#c # note", "set 'a'='b#c'"},
	{"set a=", "set a=''"},
	{"set icefs.csv.delimiter=;", "set icefs.csv.delimiter=';'"},
	{"set icefs.csv.delimiter=,", "set icefs.csv.delimiter=','"},
	{`set icefs.csv.null=\N`, `set icefs.csv.null='\N'`},
	{`set a="it's	\001"`, `set a='it''s\t\u0001'`},
	{"set identifier fields a, b.c", "ALTER TABLE t SET IDENTIFIER FIELDS (a, b.c)"},
	{"drop identifier fields a", "ALTER TABLE t DROP IDENTIFIER FIELDS a"},
	{"write ordered by a, bucket(4, b) desc", "ALTER TABLE t WRITE ORDERED BY (a ASC NULLS FIRST, bucket(4, b) DESC NULLS LAST)"},
	{"write locally ordered by a; set write.distribution-mode=range", "write ordered by a"},
	{"write locally ordered by a; set write.distribution-mode=hash", "ALTER TABLE t WRITE DISTRIBUTED BY PARTITION LOCALLY ORDERED BY a"},
	{"write unordered distributed by partition", "ALTER TABLE t WRITE DISTRIBUTED BY PARTITION"},
	{"unset a; unset b.c", "ALTER TABLE t UNSET TBLPROPERTIES IF EXISTS ('a', 'b.c')"},
}

func TestEquivalentSyntaxGivesEqualEdits(t *testing.T) {
	for _, pair := range equivalentLines {
		require.NotEmpty(t, parseEdits(t, pair[0]), pair[0])
		require.Equal(t, parseEdits(t, pair[0]), parseEdits(t, pair[1]), pair[1])
	}
}

func TestSparkAndIcebergTypeNames(t *testing.T) {
	for input, expected := range map[string]string{
		"timestamp": "timestamptz", "TIMESTAMP_NTZ": "timestamp", "timestamptz": "timestamptz", "timestamp_ns": "timestamp_ns",
		"smallint": "int", "bigint": "long", "real": "float", "varchar(20)": "string", "fixed[16]": "fixed[16]", "fixed(2)": "fixed[2]",
		"decimal(38,38)": "decimal(38, 38)", "dec(5)": "decimal(5, 0)", "uuid": "uuid", "time": "time",
		"array<map<string,list<int>>>": "list<map<string, list<int>>>",
	} {
		require.Equal(t, expected, parseEdits(t, "add column c "+input)[0].(evolve.AddColumn).Field.Type.String())
	}
}

func TestNamesAndCommentsRoundTrip(t *testing.T) {
	text := rapid.StringN(1, 12, -1).Filter(func(s string) bool { return !strings.ContainsRune(s, 0) })
	rapid.Check(t, func(t *rapid.T) {
		inner := iceberg.NestedField{Name: text.Draw(t, "field"), Doc: text.Draw(t, "doc"), Type: iceberg.TimestampType{}, Required: true}
		column := iceberg.NestedField{Name: text.Draw(t, "column"), Type: &iceberg.ListType{
			Element: &iceberg.StructType{FieldList: []iceberg.NestedField{inner}}, ElementRequired: true,
		}}
		require.Equal(t, column, parseEdits(t, "add column "+evolve.FormatColumn(column))[0].(evolve.AddColumn).Field)
	})
}

var errorsByLine = map[string]string{
	"select * from t":                         "expected a statement that starts with add, alter,",
	"remove files":                            `expected orphans, found "files"`,
	"add":                                     "expected COLUMN, years(C),",
	"add weeks(ts)":                           `or truncate(W, C), found "weeks(ts)"`,
	"add age int":                             "or add column NAME TYPE",
	"add bucket(0, id)":                       "expected a number of buckets from 1 to 2147483647",
	"add bucket(id)":                          "expected a comma and a number of buckets",
	"add days(ts":                             "expected ) at the end of the line",
	"add `loc":                                "expected a closing backquote",
	"replace a by b":                          "expected `with`",
	"add column c strng":                      `expected a type: boolean,`,
	"add column c decimal(39,0)":              "a precision from 1 to 38",
	"add column c decimal(5,6)":               "a scale from 0 to 5",
	"add column c variant":                    "cannot write columns of type variant",
	"alter column c bigint":                   "expected a change to the column",
	"create table t":                          "expected ( at the end",
	"create table t (a int b int)":            `expected a comma or ), found "b int)"`,
	"create table t (a int) using parquet":    "expected `iceberg`",
	"create table t (a int) location '/x'":    "the catalog chooses",
	"create table `../t` (a int)":             "cannot name a table",
	"drop table `t@v1` purge":                 "cannot name a table",
	"alter table t drop table u purge":        "cannot follow `alter table`",
	"set a":                                   "expected =",
	"set a='b":                                "expected a closing '",
	"set comment=two words":                   "quote a value that has spaces",
	"set icefs.timezone=Mars/Olympus":         "icefs.timezone",
	"set icefs.veiw=hive":                     "there is no property icefs.veiw",
	"set icefs.view=a/b@@":                    "icefs.view",
	"set write.target-file-size-bytes=128MB":  "must be an integer of at least 1",
	"set write.parquet.compression-codec=rar": "write.parquet.compression-codec",
	"set write.metadata.metrics.default=most": "write.metadata.metrics.default",
	"set write.data.path=../other":            "an absolute path",
	"delete":                                  "expected a path such as",
	"delete /":                                "expected a path such as",
	"delete loc=new york":                     `found "york"`,
	"delete where":                            "expected",
	"delete from t where a = 1 b":             `found "b"`,
	"write sorted by a":                       "expected `ordered by`,",
	"write ordered by a nulls":                `found "nulls"`,
	"set identifier fields":                   "expected a column name",
	"create table t (a int primary key, primary key (a))": "a table has one primary key",
	"call rewrite_data_files('t', 'zorder')":              "strategy must be 'binpack' or 'sort'",
	"truncate loc=beijing":                                "expected the end of the statement",
	"add loc; truncate":                                   "`truncate` needs a line of its own",
	"tag hive":                                            "cannot name a tag",
	"tag a/b":                                             "cannot name a tag",
	"expire older than 7":                                 "expected an age",
	"expire older than 6M":                                "expected an age",
	"expire older than 1.5d":                              "expected an age",
	"expire older than 999999999999d":                     "expected an age",
	"expire older than 7d keep 0":                         "a number of snapshots from 1",
	"call c.system.migrate('t')":                          "one of the procedures",
	"call c.system.expire_snapshots('t')":                 "needs the argument older_than",
	"call remove_orphan_files('t', dry_run => true)":      "takes only table, older_than",
	"PAR1\x00\xff":                                        "must be UTF-8 text",
}

func TestSyntaxErrorMessages(t *testing.T) {
	for line, message := range errorsByLine {
		_, err := parseLine(line)
		require.ErrorContains(t, err, message, line)
	}
}

func TestParseAge(t *testing.T) {
	for input, expected := range map[string]time.Duration{
		"0": 0, "0s": 0, "90s": 90 * time.Second, "30m": 30 * time.Minute, "36 HOURS": 36 * time.Hour, "7d": 7 * day, "2w": 14 * day,
	} {
		p := parser{line: input + " keep"}
		require.Equal(t, expected, p.parseAge(), input)
		require.True(t, p.acceptKeywords("keep"), input)
	}
}

func TestLengthAndNestingLimits(t *testing.T) {
	for _, line := range []string{
		"add " + strings.Repeat("a", MaxStatementBytes),
		"add column c " + strings.Repeat("array<", 100_000),
	} {
		_, err := parseLine(line)
		require.ErrorIs(t, err, errkind.TooLarge)
	}
}

func TestErrorsNeverQuoteASecret(t *testing.T) {
	for _, line := range []string{
		"set s3.secret-access-key hunter2", "set token=a hunter2", "sett password=hunter2", "set 'password'='hunter2",
		"set jdbc=postgres://ann:hunter2@db x", "set icefs.csv.password=hunter2",
	} {
		_, err := parseLine(line)
		require.Error(t, err, line)
		require.NotContains(t, FormatForLog(line)+err.Error(), "hunter2")
	}
}

func FuzzParseLine(f *testing.F) {
	for _, pair := range equivalentLines {
		f.Add(pair[1])
	}
	for line := range errorsByLine {
		f.Add(line)
	}
	f.Add("create table if not exists t (a struct<b: int not null> comment 'c') partitioned by (y string) tblproperties (a b)")
	f.Add(`call c.system.rewrite_data_files(table => 'db.t', where => 'a = "b" and c is null')`)
	columns := []iceberg.NestedField{{Name: "loc", Type: iceberg.StringType{}}, {Name: "ts", Type: iceberg.TimestampTzType{}}}
	m := newMetadata(f, columns)
	f.Fuzz(func(t *testing.T, line string) {
		statements, err := parseLine(line)
		for _, s := range statements {
			require.NotEqual(t, s.run == nil, s.edits == nil, "a statement has edits or runs")
			if err == nil && s.edits != nil {
				err = applyEdits(m, s.edits)
			}
		}
		if err != nil {
			require.NotEmpty(t, errkind.GetKind(err), "%v", err)
		}
	})
}

func newMetadata(t testing.TB, columns []iceberg.NestedField) *metadata.Version {
	schema, spec, err := evolve.Define(columns, nil, nil)
	require.NoError(t, err)
	m, err := metadata.New("/warehouse/db/t", metadata.TableDefinition{Schema: schema, Spec: spec})
	require.NoError(t, err)
	return &metadata.Version{Metadata: m}
}

// applyEdits returns an error without a kind if the catalog rejects the planned commit.
func applyEdits(base *metadata.Version, edits []evolve.Edit) error {
	requirements, updates, err := evolve.Plan(base.Metadata, bindNullChecks(context.Background(), &tableformat.State{Version: base}, edits))
	if err != nil {
		return err
	}
	if _, err := metadata.ApplyUpdates(base, requirements, updates); err != nil {
		return errors.New(err.Error())
	}
	return nil
}
