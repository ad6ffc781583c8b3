package layout

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
	"icefs/tableformat/partition"
	"icefs/tableformat/rewrite"
	"icefs/test/must"
)

func (f *fixture) planOverwrite(name, path string, rows ...string) tableformat.Write {
	overwrite := f.parseDir(f.openTree(name), path).NewOverwrite(rewrite.OverwritePartitions)
	return tableformat.Write{Inputs: f.stageRows(rows...), Overwrite: overwrite}
}

// previewCommit returns the ids that write leaves in the table, and then rolls it back.
func (f *fixture) previewCommit(write tableformat.Write) ([]int, error) {
	before := f.table.State().Metadata.CurrentSnapshot().SnapshotID
	if _, err := f.table.Commit(f.t.Context(), write); err != nil {
		return nil, err
	}
	ids := f.readSelectedIDs(f.parseDir(f.openTree("t"), ""))
	return ids, f.table.Rollback(f.t.Context(), fmt.Sprint(before))
}

func (f *fixture) compactTable() { must.Get(rewrite.Compact(f.t.Context(), f.table, nil)) }

func TestOverwriteAfterCompaction(t *testing.T) {
	type fields = []evolve.AddField
	type edits = []evolve.Edit
	byDay, byLoc := fields{newAddField(days, "ts")}, fields{newAddField(identity, "loc")}
	toMonths := edits{newDropField(days, "ts"), newAddField(months, "ts")}
	toYears := edits{newDropField(identity, "loc"), newAddField(years, "ts")}
	for name, c := range map[string]struct {
		fields      fields
		edits       edits
		view, path  string
		expectedIDs []int  // if the overwrite succeeds
		expectedErr string // otherwise
	}{
		"coarser time":        {fields: byDay, edits: toMonths, expectedErr: "spec 0 (ts_day) would keep, such as those of ts_month=2024-03/ts_day=2024-03-01"},
		"dropped field":       {fields: byLoc, edits: toYears, expectedErr: "loc=b"},
		"finer time":          {fields: fields{newAddField(months, "ts")}, edits: edits{newDropField(months, "ts"), newAddField(days, "ts")}, expectedIDs: []int{1, 4, 9}},
		"view of an old spec": {fields: byDay, edits: toMonths, view: "t@spec0", expectedIDs: []int{1, 4, 9}},
		"view property":       {fields: byLoc, edits: append(edits{evolve.SetProperty{Key: ViewProperty, Value: "spec2"}}, toYears...), expectedIDs: []int{4, 9}},
		"hive view":           {fields: byDay, edits: toMonths, view: "t@hive", expectedErr: "spec 0"},
		"unused spec":         {fields: fields{newAddField(months, "ts")}, edits: edits{newAddField(identity, "loc"), newDropField(identity, "loc")}, expectedIDs: []int{4, 9}},
		// Before the compaction, too, this path named a whole spec and had no levels below it.
		"path by the current spec": {fields: byDay, edits: toMonths, path: "ts_month=2024-03", expectedIDs: []int{4, 9}},
		// Before the compaction, this path started the listed tree and had years below it.
		"path by the old spec":   {fields: byLoc, edits: toYears, path: "loc=a", expectedErr: "loc=a/ts_year=2023"},
		"path by another column": {fields: byDay, edits: toMonths, path: "name=x", expectedErr: "ts_day=2024-03-01"},
		"path by the old time":   {fields: byDay, edits: toMonths, path: "ts_day=2024-03-02", expectedIDs: []int{1, 4, 9}},
	} {
		for format := 1; format <= 2; format++ {
			t.Run(fmt.Sprint(name, " v", format), func(t *testing.T) {
				f := newFixture(t, format, c.fields...)
				f.insertRows("1,x,a,2024-03-01", "2,x,a,2024-03-02", "3,x,b,2024-03-02", "4,x,a,2023-03-02")
				f.alterTable(c.edits...)
				f.compactTable()
				ids, err := f.previewCommit(f.planOverwrite(cmp.Or(c.view, "t"), c.path, "9,x,a,2024-03-02"))
				if c.expectedErr != "" {
					require.ErrorIs(t, err, errkind.NotPermitted)
					require.ErrorContains(t, err, c.expectedErr)
					return
				}
				require.NoError(t, err)
				require.Equal(t, c.expectedIDs, ids)
			})
		}
	}
}

func TestKeyOfADroppedColumnDoesNotGuardAnOverwrite(t *testing.T) {
	f := newFixture(t, 2, newAddField(identity, "loc"))
	f.insertRows("1,x,a,2024-03-01", "2,x,b,2024-03-02", "3,x,a,2023-03-02")
	f.alterTable(newDropField(identity, "loc"), newAddField(years, "ts"))
	f.compactTable()
	f.alterTable(evolve.DropColumn{Column: evolve.Path{"loc"}})
	require.Equal(t, []int{3, 9}, must.Get(f.previewCommit(f.planOverwrite("t", "", "9,x,2024-03-02"))))
}

func TestChangesBetweenPlanAndCommitDoNotWidenAnOverwrite(t *testing.T) {
	f := newFixture(t, 2, newAddField(days, "ts"))
	f.insertRows("1,x,a,2024-03-01", "2,x,a,2024-03-02", "3,x,b,2024-03-02")
	f.alterTable(newDropField(days, "ts"), newAddField(months, "ts"))
	write := f.planOverwrite("t", "", "9,x,a,2024-03-02")
	f.compactTable()
	require.Equal(t, []int{1, 9}, must.Get(f.previewCommit(write)))

	write = f.planOverwrite("t", "", "8,x,a,2024-03-01", "9,x,a,2024-03-02")
	f.alterTable(newAddField(identity, "loc"))
	_, err := f.previewCommit(write)
	require.ErrorIs(t, err, errkind.NotPermitted)
	require.ErrorContains(t, err, "loc=b")
}

func TestOverwriteOfATableWithOneSpecReadsNoDataFile(t *testing.T) {
	f := newFixture(t, 2, newAddField(months, "ts"))
	f.insertRows("1,x,a,2024-03-01", "2,x,a,2024-03-02")
	write := f.planOverwrite("t", "", "8,x,a,2024-03-03", "9,x,a,2024-03-04")
	f.storage.takeOpenedDirs()
	require.EqualValues(t, 2, must.Get(f.table.Commit(t.Context(), write)).RemovedRowCount)
	require.Empty(t, slices.DeleteFunc(f.storage.takeOpenedDirs(), func(directory string) bool { return directory == "metadata" }))
}

func TestCompactionNeverWidensAnOverwriteUnderAnyPath(t *testing.T) {
	terms := []evolve.Term{newTerm(identity, "name"), newTerm(identity, "loc"), newTerm(years, "ts"), newTerm(days, "ts")}
	for seed := range *historyCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f, random, lastID := newFixture(t, 1+seed%3), rand.New(rand.NewPCG(uint64(seed), 1)), 0
			generateRow := func() string {
				lastID++
				return fmt.Sprintf("%d,%s,%s,%s", lastID, pickRandom(random, "x", "y"), pickRandom(random, "a", "b"), pickRandom(random, "2023-03-01", "2024-03-01", "2024-03-02"))
			}
			var spec []evolve.Term
			for range 3 {
				var edits []evolve.Edit
				for _, old := range spec {
					edits = append(edits, evolve.DropField{Term: old})
				}
				spec = nil
				for _, index := range random.Perm(len(terms))[:1+random.IntN(2)] {
					spec, edits = append(spec, terms[index]), append(edits, evolve.AddField{Term: terms[index]})
				}
				f.alterTable(edits...)
				f.insertRows(generateRow(), generateRow(), generateRow(), generateRow())
			}

			// Each path has the values of the input row.
			const row = "99,x,a,2024-03-02"
			directories := map[string]string{"name": "x", "loc": "a", "ts_year": "2024", "ts_day": "2024-03-02"}
			keys := partition.AppendDistinct(slices.Clone(f.openTree("t").keys.fields), f.openTree("t").keys.columns[1:3]...)
			keptIDs := map[string][]int{}
			for length := range 6 {
				var names []string
				for _, index := range random.Perm(len(keys))[:min(len(keys), (length+1)/2)] {
					names = append(names, keys[index].Name+"="+directories[strings.TrimRight(keys[index].Name, "_0123456789")])
				}
				path := strings.Join(names, "/")
				keptIDs[path] = must.Get(f.previewCommit(f.planOverwrite("t", path, row)))
			}
			for _, scope := range []string{pickRandom(random, "loc=a", "name=y"), ""} {
				must.Get(rewrite.Compact(t.Context(), f.table, f.parseDir(f.openTree("t"), scope).Filter()))
				for path, expectedIDs := range keptIDs {
					if ids, err := f.previewCommit(f.planOverwrite("t", path, row)); err != nil {
						require.ErrorIs(t, err, errkind.NotPermitted)
					} else {
						require.Subset(t, ids, expectedIDs, "under %q", path)
					}
				}
			}
		})
	}
}
