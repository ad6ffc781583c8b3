package layout

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/evolve"
	"icefs/tableformat/partition"
)

var historyCount = flag.Int("histories", 9, "how many random table histories to check")

// tableModel is a table and its expected rows.
type tableModel struct {
	*fixture
	random *rand.Rand
	rows   map[int][4]batch.Value // by id, then by column id - 1
	// contentByPath has the bytes of each path that was ever listed.
	contentByPath map[string]string
}

func pickRandom[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (m *tableModel) insertRandomRows() {
	var lines []string
	for range 1 + m.random.IntN(5) {
		id := len(m.rows)
		row, cells := [4]batch.Value{batch.Int(int64(id))}, [4]string{fmt.Sprint(id)}
		for i := 1; i <= 2; i++ {
			if m.random.IntN(6) > 0 {
				text := pickRandom(m.random, "", "a", "ab", "a/b", "null", "地图", "a long value past the bound 1", "a long value past the bound 2")
				row[i], cells[i] = batch.Bytes(text), `"`+text+`"`
			}
		}
		if m.random.IntN(6) > 0 {
			micros := pickRandom[int64](m.random, 0, 1609459200e6) + pickRandom[int64](m.random, -1, 0, 5, 40*86400e6)
			row[3], cells[3] = batch.Int(micros), time.UnixMicro(micros).UTC().Format(time.RFC3339Nano)
		}
		m.rows[id], lines = row, append(lines, strings.Join(cells[:], ","))
	}
	m.insertRows(lines...)
}

func (m *tableModel) applyRandomEdit() {
	column := func(id int) string { return m.table.State().Metadata.CurrentSchema().Field(id - 1).Name }
	field := pickRandom(m.random,
		newTerm(identity, column(2)), newTerm(identity, column(3)), newTerm(newTruncateTransform(1), column(3)), newTerm(identity, column(4)),
		newTerm(newBucketTransform(2), column(1)), newTerm(newBucketTransform(4), column(1)), newTerm(newTruncateTransform(4), column(1)),
		newTerm(years, column(4)), newTerm(months, column(4)), newTerm(days, column(4)))
	var edit evolve.Edit
	switch spec := m.table.State().Metadata.PartitionSpec(); m.random.IntN(8) {
	case 0:
		edit = evolve.RenameColumn{Column: evolve.Path{column(2 + m.random.IntN(2))}, To: pickRandom(m.random, "name", "loc", "_p", "ts_year")}
	case 1:
		edit = evolve.SetProperty{Key: "write.metadata.metrics.default", Value: pickRandom(m.random, "none", "counts", "truncate(16)")}
	case 2, 3, 4:
		edit = evolve.AddField{Term: field, Name: pickRandom(m.random, "", "", "p")}
	default:
		if spec.NumFields() > 0 {
			field, _ = evolve.FindTerm(spec.Field(m.random.IntN(spec.NumFields())), m.table.State().Metadata.CurrentSchema())
		}
		if field.Transform == nil {
			return
		}
		edit = evolve.DropField{Term: field}
	}
	if err := m.tryAlterTable(edit); err != nil {
		require.NotEmpty(m.t, errkind.GetKind(err), "an edit may be refused, but not fail: %v", err)
	}
}

func (m *tableModel) getKeyValue(id int, key partition.Field) batch.Value {
	v, err := key.Apply(m.rows[id][key.SourceID-1])
	require.NoError(m.t, err)
	return v
}

func (m *tableModel) listMatchingIDs(filter partition.Filter) (ids []int) {
	for _, id := range slices.Sorted(maps.Keys(m.rows)) {
		if !slices.ContainsFunc(filter, func(t partition.Term) bool { return m.getKeyValue(id, t.Field) != t.Value }) {
			ids = append(ids, id)
		}
	}
	return ids
}

// checkSubtree asserts that a directory contains each of its rows once, in the correct leaf.
func (m *tableModel) checkSubtree(name, dirPath string) {
	tree := m.openTree(name)
	var all []int
	depths := map[int]bool{}
	for leaf, ids := range m.readLeaves(tree, dirPath) {
		all, depths[len(splitPath(leaf))] = append(all, ids...), true
		require.NotEmpty(m.t, ids, leaf)
		require.Subset(m.t, m.listMatchingIDs(m.parseDir(tree, leaf).Filter()), ids, "%s/%s", name, leaf)
		if m.random.IntN(4) == 0 {
			require.Equal(m.t, m.listNames(tree, leaf), m.listNames(m.openTree(name), leaf), "asked for directly, %s/%s differs", name, leaf)
			require.Equal(m.t, ids, m.readSelectedIDs(m.parseDir(tree, leaf)))
		}
	}
	slices.Sort(all)
	require.Equal(m.t, m.listMatchingIDs(m.parseDir(tree, dirPath).Filter()), all, "%s/%s", name, dirPath)
	require.Equal(m.t, dirPath == "" || len(all) > 0, m.hasDir(m.openTree(name), dirPath))
	if !tree.version.View.Stored {
		require.LessOrEqual(m.t, len(depths), 1)
	}
}

func (m *tableModel) generatePath() string {
	keys := m.openTree("t").keys
	var filter partition.Filter
	var names []string
	for range 1 + m.random.IntN(2) {
		if key := pickRandom(m.random, slices.Concat(keys.fields, keys.columns)...); !hasKey(filter, key) {
			filter = append(filter, partition.Term{Field: key, Value: m.getKeyValue(m.random.IntN(len(m.rows)), key)})
			names = append(names, filter[len(filter)-1].FormatDirectoryName())
		}
	}
	return strings.Join(names, "/")
}

func (m *tableModel) checkContentIsStable() {
	m.walkFiles(m.openTree("t@stored"), "", m.checkAndRecordContent)
	m.walkFiles(m.openTree("t"), "", m.checkAndRecordContent)
	m.walkFiles(m.openTree("t@hive"), "", m.checkAndRecordContent)
}

func (m *tableModel) checkAndRecordContent(dir *Dir, name string, file File) {
	name, content := path.Join(dir.Path(), name), string(m.readContent(file))
	if earlier, ok := m.contentByPath[name]; ok {
		require.True(m.t, earlier == content, "%s has changed", name)
	}
	m.contentByPath[name] = content
}

func TestEveryRowIsInExactlyOneLeafOfEveryView(t *testing.T) {
	for seed := range *historyCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &tableModel{
				fixture: newFixture(t, 1+seed%3), random: rand.New(rand.NewPCG(uint64(seed), 0)),
				rows: map[int][4]batch.Value{}, contentByPath: map[string]string{},
			}
			for step := range 6 {
				m.insertRandomRows()
				m.applyRandomEdit()
				m.applyRandomEdit()
				specs := m.table.State().Metadata.PartitionSpecs()
				spec := pickRandom(m.random, specs...)
				for _, name := range []string{"t", "t@stored", "t@main", fmt.Sprint("t@spec", spec.ID())} {
					m.checkSubtree(name, "")
				}
				m.checkSubtree("t", m.generatePath())
				m.checkSubtree("t", m.generatePath())
				if step%2 == 0 {
					m.checkContentIsStable()
				}
			}
		})
	}
}
