package rewrite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/input"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

// upsertText upserts CSV or JSON Lines files, whose lines are separated by spaces.
func upsertText(f *tabletest.Fixture, key string, files ...string) (commit.Result, error) {
	write := tableformat.Write{Overwrite: rewrite.Upsert{KeyColumns: strings.Fields(key)}}
	for _, content := range files {
		format, _ := input.GetFormat("rows.csv")
		if strings.HasPrefix(content, "{") {
			format, _ = input.GetFormat("rows.jsonl")
		}
		load := must.Get(f.Table.NewLoad(f.Context(), tableformat.LoadOptions{Format: format, IsUpsert: true}))
		must.Get(load.Write([]byte(strings.ReplaceAll(content, " ", "\n") + "\n")))
		staged, err := load.Finish()
		if err != nil {
			return commit.Result{}, err
		}
		write.Inputs = append(write.Inputs, staged)
	}
	return f.Table.Commit(f.Context(), write)
}

func forEachMergeMode(t *testing.T, minFormat int, test func(t *testing.T, format int, properties iceberg.Properties)) {
	tabletest.ForEachFormatVersion(t, minFormat, func(t *testing.T, format int) {
		for _, mode := range []string{"copy-on-write", "merge-on-read"} {
			t.Run(mode, func(t *testing.T) {
				t.Parallel()
				test(t, format, iceberg.Properties{"write.merge.mode": mode})
			})
		}
	})
}

func TestUpsertAgreesWithModel(t *testing.T) {
	forEachMergeMode(t, 1, func(t *testing.T, format int, properties iceberg.Properties) {
		random := rand.New(rand.NewPCG(uint64(format), uint64(len(fmt.Sprint(properties)))))
		f := tabletest.NewFixture(t, format, properties)
		specChanges := []string{"bucket[3](id)", "kind", "truncate[10](id)"}
		var model [][3]string
		newRow := func(id int) [3]string {
			return [3]string{fmt.Sprint(id), fmt.Sprint("k", random.IntN(2)), fmt.Sprint("r", random.IntN(1000))}
		}
		for step := range 12 {
			if step%4 == 1 {
				f.Alter(evolve.AddField{Term: tabletest.ParseTerm(specChanges[step/4])})
			}
			if step%3 == 0 { // Inserts repeat keys, which an upsert then updates together.
				rows := [][3]string{newRow(random.IntN(30)), newRow(random.IntN(30)), newRow(random.IntN(30))}
				f.InsertRows(formatModelRows(rows, 0, 1, 2))
				model = append(model, rows...)
			}
			var files []string
			var updatedCount, insertedCount int64
			for ids := range slices.Chunk(random.Perm(30)[:1+random.IntN(10)], 4) {
				columns := [][]int{{0, 1, 2}, {2, 0, 1}, {0, 1}}[random.IntN(3)]
				rows := [][3]string{{"id", "kind", "region"}}
				for _, id := range ids {
					row, isMatched := newRow(id), false
					if rows = append(rows, row); len(columns) == 2 {
						row[2] = ""
					}
					for i := range model {
						if model[i][0] == row[0] {
							updatedCount, isMatched = updatedCount+1, true
							copy(model[i][:len(columns)], row[:])
						}
					}
					if !isMatched {
						model, insertedCount = append(model, row), insertedCount+1
					}
				}
				files = append(files, formatModelRows(rows, columns...))
			}
			f.RequireNetRows(must.Get(upsertText(f, "id", files...)), updatedCount+insertedCount, updatedCount)
			f.AssertRows(tabletest.JoinSortedByID(strings.Fields(formatModelRows(model, 0, 1, 2))))
		}
		f.AssertNoOrphanOrMissingFiles()
	})
}

func formatModelRows(rows [][3]string, columns ...int) string {
	var lines []string
	for _, row := range rows {
		var cells []string
		for _, column := range columns {
			cells = append(cells, row[column])
		}
		lines = append(lines, strings.Join(cells, ","))
	}
	return strings.Join(lines, " ")
}

func TestUpsertKeepsRowLineage(t *testing.T) {
	forEachMergeMode(t, 3, func(t *testing.T, format int, properties iceberg.Properties) {
		f := tabletest.NewFixture(t, format, properties, "kind")
		f.InsertRows("1,A,us 2,A,us 3,A,us")
		must.Get(upsertText(f, "id", "id,kind,region 2,B,eu"))
		require.Equal(t, "1,0,1 2,1,2 3,2,1", f.ReadLineage())
		must.Get(upsertText(f, "id", "id,kind 4,A 3,A"))
		lineage := strings.Fields(f.ReadLineage())
		require.Equal(t, []string{"1,0,1", "2,1,2", "3,2,3"}, lineage[:3])
		require.Regexp(t, `^4,[3-9],3$`, lineage[3])
	})
}

func TestUpsertIgnoresDeletedRows(t *testing.T) {
	forEachMergeMode(t, 2, func(t *testing.T, format int, properties iceberg.Properties) {
		f := tabletest.NewFixture(t, format, properties)
		f.InsertRows("1,A,us 2,A,us 3,A,us 4,A,us 5,A,us")
		file := f.FindTaskWithID(1).File
		f.DeleteByPosition(file, 0)
		f.DeleteByID(file, 2)
		f.RequireNetRows(must.Get(upsertText(f, "id", "id,kind 1,B 2,B 4,B")), 3, 1)
		f.AssertRows("1,B, 2,B, 3,A,us 4,B,us 5,A,us")
	})
}

func TestUpsertOpensOnlyFilesThatMetadataCannotExclude(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	for _, rows := range []string{"10,A,us 19,A,us", "20,A,us 29,A,us", "30,A,us 39,A,us"} {
		f.InsertRows(rows)
	}
	between, searched := f.FindTaskWithID(20).File, f.FindTaskWithID(30).File
	require.Zero(t, f.CountCalls("Open", between.Path, func() {
		result := must.Get(upsertText(f, "id", "id,kind,region 19,B,eu 35,B,eu"))
		require.EqualValues(t, 1, result.RemovedFileCount)
	}))
	require.Contains(t, commit.ListPaths(f.ListLiveFiles()), searched.Path)

	f = tabletest.NewFixture(t, 2, iceberg.Properties{"write.metadata.metrics.default": "none"})
	f.Alter(evolve.AddField{Term: tabletest.ParseTerm("bucket[16](id)")})
	f.InsertRows("1,A,us")
	other := f.ListLiveFiles()[0]
	f.InsertRows("3,A,us")
	f.AddPartitionField("kind")
	require.Zero(t, f.CountCalls("Open", other.Path, func() { must.Get(upsertText(f, "id", "id,kind,region 3,B,eu")) }))
	f.AssertRows("1,A,us 3,B,eu")
}

func TestUpsertPlansAgainAfterConcurrentCommits(t *testing.T) {
	for name, c := range map[string]struct {
		commitOther func(other *tabletest.Fixture)
		expected    string
	}{
		"insert of other keys": {func(o *tabletest.Fixture) { o.InsertRows("9,A,ap") }, "1,B,us 2,A,us 3,B, 9,A,ap"},
		"insert of its keys":   {func(o *tabletest.Fixture) { o.InsertRows("1,A,ap 3,A,ap") }, "1,B,ap 1,B,us 2,A,us 3,B,ap"},
		"upsert": {
			func(o *tabletest.Fixture) { must.Get(upsertText(o, "id", "id,region 1,eu 2,eu 3,eu")) }, "1,B,eu 2,A,eu 3,B,eu",
		},
		"overwrite": {func(o *tabletest.Fixture) { o.Overwrite("5,A,ap", "kind") }, "1,B, 3,B, 5,A,ap"},
		"new column": {
			func(o *tabletest.Fixture) {
				o.Alter(evolve.AddColumn{Field: iceberg.NestedField{Name: "note", Type: iceberg.PrimitiveTypes.String}})
				must.Get(upsertText(o, "id", "id,note 1,x"))
			}, "1,B,us,x 2,A,us, 3,B,,",
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachMergeMode(t, 2, func(t *testing.T, format int, properties iceberg.Properties) {
				f := tabletest.NewFixture(t, format, properties)
				f.InsertRows("1,A,us 2,A,us")
				f.RunBeforePublish(func() { c.commitOther(f.OpenOtherClient()) })
				must.Get(upsertText(f, "id", "id,kind 1,B 3,B"))
				f.AssertRows(c.expected)
				f.AssertNoOrphanOrMissingFiles()
			})
		})
	}
}

func TestUpsertUpdatesRowsThatConcurrentInsertHasRepeated(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us")
	f.RunBeforePublish(func() { f.OpenOtherClient().InsertRows("1,A,ap") })
	must.Get(upsertText(f, "id", "id,kind,region 1,B,eu"))
	f.AssertRows("1,B,eu 1,B,eu")
	f.AssertNoOrphanOrMissingFiles()
}

func TestRacingUpsertsOfOneKeyLeaveOneRow(t *testing.T) {
	forEachMergeMode(t, 2, func(t *testing.T, format int, properties iceberg.Properties) {
		f := tabletest.NewFixture(t, format, properties, "kind")
		clients := []*tabletest.Fixture{f, f.OpenOtherClient()}
		var upserts errgroup.Group
		for i := range 4 {
			upserts.Go(func() error {
				_, err := upsertText(clients[i%2], "id", fmt.Sprintf("id,kind,region 1,k%d,us", i))
				return err
			})
		}
		require.NoError(t, upserts.Wait())
		require.Regexp(t, `^1,k\d,us$`, f.ReadRows())
		f.AssertNoOrphanOrMissingFiles()
	})
}

func TestUpsertRefusesInvalidInputAndChangesNothing(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil, "kind")
	f.InsertRows("1,A,us")
	f.Alter(evolve.AddColumn{Field: iceberg.NestedField{Name: "score", Type: iceberg.PrimitiveTypes.Float64}})
	for _, c := range []struct{ key, content, message string }{
		{"", "id,kind 1,B", "no identifier fields"},
		{"code", "id,kind 1,B", "there is no column code"},
		{"score", "score,kind 1,B", `column "score" cannot be a key, because its type is double`},
		{"id", "kind,region A,eu", `the input lacks the key column "id"`},
		{"id", "id,kind 1,B ,B", `the key column "id" is null`},
		{"id", "id,kind 7,A 1,B 7,B", `the key id="7" is repeated`},
		{"id region", "id,kind,region 7,A,us 7,A,eu 7,B,eu", `the key id="7", region="eu" is repeated`},
		{"id", "id,region 1,eu 2,eu", `cannot insert the new key id="2": column "kind": the column is missing, but the table is partitioned by it`},
	} {
		_, err := upsertText(f, c.key, c.content)
		f.AssertErrorKind(err, errkind.Invalid)
		require.ErrorContains(t, err, c.message)
	}
	_, err := upsertText(f, "id", "id,kind 7,A", "id,kind,region 7,B,us")
	require.ErrorContains(t, err, `the key id="7" is repeated`)
	require.Zero(t, must.Get(upsertText(f, "id", "id,kind")))
	f.AssertRows("1,A,us,")
	f.AssertNoOrphanOrMissingFiles()
}

func TestUpsertKeepsRequiredColumnsOfEveryType(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	definition := tabletest.NewDefinition(2, nil)
	newRequired := func(name string, t iceberg.Type) iceberg.NestedField {
		return iceberg.NestedField{Name: name, Type: t, Required: true}
	}
	schema, spec, err := evolve.Define([]iceberg.NestedField{
		newRequired("id", iceberg.PrimitiveTypes.Int64),
		newRequired("qty", iceberg.PrimitiveTypes.Int32),
		newRequired("name", iceberg.PrimitiveTypes.String),
		newRequired("code", iceberg.FixedTypeOf(1)),
		newRequired("token", iceberg.PrimitiveTypes.UUID),
		newRequired("rate", iceberg.DecimalTypeOf(5, 1)),
		newRequired("price", iceberg.DecimalTypeOf(30, 1)),
		newRequired("point", &iceberg.StructType{FieldList: []iceberg.NestedField{newRequired("x", iceberg.PrimitiveTypes.Float64)}}),
		newRequired("tags", &iceberg.ListType{Element: iceberg.PrimitiveTypes.Int32, ElementRequired: true}),
	}, []evolve.AddField{{Term: tabletest.NewIdentityTerm("name")}}, nil)
	require.NoError(t, err)
	definition.Schema, definition.Spec = schema, spec
	f.Table = must.Get(f.Table.Warehouse().CreateTable(t.Context(), []string{"db", "required"}, definition))

	const token = "f0000000-0000-0000-0000-000000000001"
	must.Get(upsertText(f, "id", `{"id":1,"qty":1,"name":"a","code":"ff","token":"`+token+`","rate":0.5,`+
		`"price":1.5,"point":{"x":2.5},"tags":[3]}`))
	must.Get(upsertText(f, "id", "id,qty 1,2"))
	const expected = `1,2,a,ff,` + token + `,0.5,1.5,"{""x"":2.5}",[3]`
	f.AssertRows(expected)
	_, err = upsertText(f, "id", "id,qty 1,3 2,3")
	require.ErrorContains(t, err, `cannot insert the new key id="2": column "name": the column is missing from the file, but the table requires it`)
	_, err = upsertText(f, "id", `{"id":1,"qty":4} {"id":2}`)
	require.ErrorContains(t, err, `column "qty": the column is required, and only some objects`)
	f.AssertRows(expected)
}

// A column that no input has would take memory for each input row, which the join's buckets are not sized for.
func TestUpsertJoinsOnlySuppliedColumns(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	format, _ := input.GetFormat("rows.csv")
	load := must.Get(f.Table.NewLoad(f.Context(), tableformat.LoadOptions{Format: format, IsUpsert: true}))
	must.Get(load.Write([]byte("region,id\nus,1\n")))
	staged := must.Get(load.Finish())
	defer staged.Discard()
	require.Equal(t, []string{"id", "region"}, rewrite.ListJoinedColumns(f.Table, staged))
}

func TestUpsertRefusesOmittedJSONKeyOnlyWhereItIsAmbiguous(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.InsertRows("1,A,us 2,A,eu 3,A,")
	_, err := upsertText(f, "id", `{"id":1,"kind":"B","region":"ap"} {"id":2,"kind":"B"}`)
	require.ErrorContains(t, err, `only some objects of the input have column "region", so it is ambiguous whether the row with key id="2"`)
	f.AssertRows("1,A,us 2,A,eu 3,A,")

	must.Get(upsertText(f, "id", `{"id":1,"kind":"B","region":"ap"} {"id":3,"kind":"B"} {"id":4,"kind":"B"}`))
	f.AssertRows("1,B,ap 2,A,eu 3,B, 4,B,")
	must.Get(upsertText(f, "id", `{"id":1,"region":null} {"id":3,"region":"us"}`, `{"id":2,"kind":"C"}`))
	f.AssertRows("1,B, 2,C,eu 3,B,us 4,B,")
	f.AssertNoOrphanOrMissingFiles()
}
