package vfs_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"icefs/fusefs/ingest"
	"icefs/fusefs/loader"
	"icefs/tableformat/base/errkind"
)

// tableModel applies random operations to both db/t and a slice of rows.
type tableModel struct {
	*driver
	random        *rand.Rand
	rows          []testRow
	lastID        int64
	isPartitioned bool
}

var modelLocations = []string{"x", "y", "z"}

func (m *tableModel) chooseLocation() string {
	return modelLocations[m.random.IntN(len(modelLocations))]
}

// generateRows returns one to three rows with unused IDs, and an unused path without an extension.
func (m *tableModel) generateRows() (rows []testRow, stem string) {
	for range 1 + m.random.IntN(3) {
		m.lastID++
		rows = append(rows, testRow{m.lastID, m.chooseLocation()})
	}
	return rows, fmt.Sprint("db/t/", m.lastID)
}

func formatLines(rows []testRow) (lines []string) {
	for _, row := range rows {
		lines = append(lines, row.String())
	}
	return lines
}

func (m *tableModel) uploadCSV() {
	rows, stem := m.generateRows()
	m.must(m.writeFile(stem+".csv", formatCSV(formatLines(rows)...)))
	m.rows = append(m.rows, rows...)
}

func (m *tableModel) uploadParquet() {
	rows, stem := m.generateRows()
	m.must(m.writeFile(stem+".parquet", m.formatParquet(rows...)))
	m.rows = append(m.rows, rows...)
}

func (m *tableModel) uploadBadRow() {
	rows, stem := m.generateRows()
	m.assertKind(m.writeFile(stem+".csv", formatCSV(append(formatLines(rows), "bad,x")...)), errkind.Invalid)
}

// renameGrowingFile renames each prefix of a file to one name twice, which must insert each row once.
func (m *tableModel) renameGrowingFile() {
	rows, stem := m.generateRows()
	for i := range 2 * len(rows) {
		m.must(m.writeFile(stem+".csv.tmp", formatCSV(formatLines(rows[:1+i/2])...)))
		m.must(m.rename(stem+".csv.tmp", stem+".csv"))
	}
	m.rows = append(m.rows, rows...)
}

// overwritePartitions uses a load, which may replace rows that the same process wrote earlier.
func (m *tableModel) overwritePartitions() {
	rows, _ := m.generateRows()
	m.must(m.load("db/t@spec0", loader.Request{Mode: ingest.ModeOverwrite}, formatCSV(formatLines(rows)...)))
	m.rows = slices.DeleteFunc(m.rows, func(old testRow) bool {
		return slices.ContainsFunc(rows, func(row testRow) bool { return row.Loc == old.Loc })
	})
	m.rows = append(m.rows, rows...)
}

func (m *tableModel) deletePartition() {
	location := m.chooseLocation()
	m.must(m.execute("db/t", "delete loc="+location))
	m.rows = slices.DeleteFunc(m.rows, func(row testRow) bool { return row.Loc == location })
}

func (m *tableModel) unlinkDataFile() {
	if len(m.rows) == 0 {
		return
	}
	// File names are random, so the file is chosen by a row, to keep a seed reproducible.
	index := m.random.IntN(len(m.rows))
	m.must(m.unlink(m.mustListDataFiles(fmt.Sprint("db/t/id=", m.rows[index].ID))[0]))
	m.rows = slices.Delete(m.rows, index, index+1)
}

func (m *tableModel) evolvePartitionSpec() {
	statement := "add loc"
	if m.isPartitioned {
		statement = "drop loc"
	}
	m.must(m.execute("db/t", statement))
	m.isPartitioned = !m.isPartitioned
}

func (m *tableModel) compactTable() { m.must(m.execute("db/t", "compact")) }
func (m *tableModel) restartFS()    { m.driver = m.restart(allowDelete) }

func TestRandomOperationsMatchModel(t *testing.T) {
	const seedCount, stepCount = 3, 40
	for seed := range uint64(seedCount) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			m := &tableModel{driver: newTableDriver(t, allowDelete), random: rand.New(rand.NewPCG(seed, 0)), isPartitioned: true}
			operations := []func(){
				m.uploadCSV, m.uploadParquet, m.uploadBadRow, m.renameGrowingFile, m.overwritePartitions,
				m.deletePartition, m.unlinkDataFile, m.evolvePartitionSpec, m.compactTable, m.restartFS,
			}
			for step := range stepCount {
				index := m.random.IntN(len(operations))
				t.Logf("step %d: operation %d", step, index)
				operations[index]()
				m.assertRows("db/t", formatLines(m.rows)...)
				location := m.chooseLocation()
				if rows := slices.DeleteFunc(slices.Clone(m.rows), func(row testRow) bool { return row.Loc != location }); len(rows) > 0 {
					m.assertRows("db/t/loc="+location, formatLines(rows)...)
				}
			}
		})
	}
}
