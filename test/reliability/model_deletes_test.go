package reliability

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/test/must"
)

// defaultRefresh is the default of --refresh.
const defaultRefresh = time.Second

// scanWithEngine returns the rows of the table's data files, including deleted rows. The live rows must equal the model's.
func (m *model) scanWithEngine() (*engineTable, []storedRow) {
	e := loadEngineTable(m.getLocation())
	rows := e.scanRows()
	var records []textRecord
	for _, r := range filterLiveRows(rows) {
		records = append(records, m.toRecord(r.values))
	}
	m.compareRecords("another engine's scan", m.tableState, records, func(textRecord) {})
	return e, rows
}

func filterLiveRows(rows []storedRow) []storedRow {
	return slices.DeleteFunc(slices.Clone(rows), storedRow.isDeleted)
}

// commitWithEngine returns once the mounts must show the commit.
func (m *model) commitWithEngine(e *engineTable, change engineChange) {
	e.commitChange(change)
	m.hasDeleteFiles = m.hasDeleteFiles || slices.ContainsFunc(change.added, func(file iceberg.DataFile) bool {
		return file.ContentType() != iceberg.EntryContentData
	})
	m.engineCommitCount++
	switch {
	case m.firstMount.Mount != m.secondMount.Mount: // Both have --refresh 0s.
	case m.engineCommitCount%20 == 1:
		time.Sleep(defaultRefresh + 50*time.Millisecond)
	default:
		// This is faster than waiting for a refresh. The mount's commit conflicts with the engine's, and must be planned again on
		// top of it.
		m.runCtl("set model.engine-commits=" + strconv.Itoa(m.engineCommitCount))
	}
	m.recordCurrentSnapshot()
}

// insertRows commits rows as a separate snapshot within an operation, so that the operation has rows to act on.
func (m *model) insertRows(rows []row) {
	m.insertInto(partitionDirectory{}, m.columns, rows)
	m.recordCurrentSnapshot()
}

// partitionTable does nothing if the spec has a field.
func (m *model) partitionTable() {
	for len(m.spec) == 0 {
		m.evolveSpec()
		m.recordCurrentSnapshot()
	}
}

// insertIntoOnePartition inserts rowCount rows that differ in no column of the spec but id, and returns them.
func (m *model) insertIntoOnePartition(rowCount int, template row) (rows []row) {
	for len(rows) < rowCount {
		r := m.newRows()[0]
		for _, k := range m.spec {
			if k.columnID != idFieldID {
				copyValue(r, template, k.columnID)
			}
		}
		if m.formatPartitionPath(m.spec, r) == m.formatPartitionPath(m.spec, template) {
			rows = append(rows, r)
		}
	}
	m.insertRows(rows)
	return rows
}

// removeRows removes one of the model's rows for each of rows. A file can be loaded twice, so there may be equal ones.
func (m *model) removeRows(rows []storedRow) {
	for _, removed := range rows {
		m.logOperation("  deletes %v", removed.values)
		index := slices.IndexFunc(m.rows, func(r row) bool { return maps.Equal(m.toRecord(r), m.toRecord(removed.values)) })
		m.rows = slices.Delete(m.rows, index, index+1)
	}
}

// pickLiveRows returns 1 to 3 distinct live rows for which isEligible is true. There must be one.
func (m *model) pickLiveRows(rows []storedRow, isEligible func(storedRow) bool) []storedRow {
	rows = slices.DeleteFunc(filterLiveRows(rows), func(r storedRow) bool { return !isEligible(r) })
	m.random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	if len(rows) == 0 {
		m.t.Fatal("no live row is eligible")
	}
	return rows[:min(1+m.random.IntN(3), len(rows))]
}

// scanNonEmptyTable inserts rows first if the table has few.
func (m *model) scanNonEmptyTable() (*engineTable, []storedRow) {
	if len(m.rows) < 3 {
		m.insertRows(m.newRows())
	}
	return m.scanWithEngine()
}

func (m *model) deletePositionsInFile() {
	e, rows := m.scanNonEmptyTable()
	file := pickRandom(m.random, filterLiveRows(rows)).file
	m.commitPositionDeletes(e, m.pickLiveRows(rows, func(r storedRow) bool { return r.file == file }), true)
}

func (m *model) commitPositionDeletes(e *engineTable, deleted []storedRow, hasMetrics bool) {
	m.logOperation("engine: position deletes, with metrics: %t", hasMetrics)
	m.removeRows(deleted)
	m.commitWithEngine(e, engineChange{operation: table.OpDelete, added: []iceberg.DataFile{e.writePositionDeletes(deleted, hasMetrics)}})
}

// deletePositionsInPartition writes one delete file for rows of at least two data files.
func (m *model) deletePositionsInPartition() {
	template := m.newRows()[0]
	if len(m.rows) > 0 {
		template = pickRandom(m.random, m.rows)
	}
	m.insertIntoOnePartition(2, template)
	id := m.insertIntoOnePartition(2, template)[0][idFieldID]
	e, rows := m.scanWithEngine()
	newest := rows[slices.IndexFunc(rows, func(r storedRow) bool { return r.values[idFieldID] == id })]
	deleted := append(m.pickLiveRows(rows, func(r storedRow) bool {
		return r.file != newest.file && getPartition(r.file).equals(getPartition(newest.file))
	}), newest)
	m.commitPositionDeletes(e, deleted, m.random.IntN(2) == 0)
}

func (m *model) addDeletionVectors() {
	e, rows := m.scanNonEmptyTable()
	m.commitDeletionVectors(e, rows, m.pickLiveRows(rows, func(storedRow) bool { return true }))
}

// replaceDeletionVector deletes from a data file that has a deletion vector, or position deletes from before an upgrade.
func (m *model) replaceDeletionVector() {
	for {
		e, rows := m.scanWithEngine()
		hasPositionDeletes := func(r storedRow) bool {
			return slices.ContainsFunc(rows, func(other storedRow) bool { return other.file == r.file && other.isPositionDeleted })
		}
		if slices.ContainsFunc(filterLiveRows(rows), hasPositionDeletes) {
			m.commitDeletionVectors(e, rows, m.pickLiveRows(rows, hasPositionDeletes))
			return
		}
		m.deletePositionInNewFile()
	}
}

// deletePositionInNewFile leaves a data file with one deleted position and two live rows.
func (m *model) deletePositionInNewFile() {
	id := m.insertIntoOnePartition(3, m.newRows()[0])[1][idFieldID]
	e, rows := m.scanWithEngine()
	deleted := m.pickLiveRows(rows, func(r storedRow) bool { return r.values[idFieldID] == id })
	if e.FormatVersion == 2 {
		m.commitPositionDeletes(e, deleted, m.random.IntN(2) == 0)
	} else {
		m.commitDeletionVectors(e, rows, deleted)
	}
}

// upgradeFormatVersion from 2 also has a deletion vector supersede a position delete file.
func (m *model) upgradeFormatVersion() {
	if m.formatVersion == 2 {
		m.deletePositionInNewFile()
	}
	m.formatVersion++
	m.runCtl("set format-version=" + strconv.Itoa(m.formatVersion))
	if m.formatVersion == 3 {
		m.replaceDeletionVector()
	}
}

// commitDeletionVectors gives each data file of deleted a vector that has its earlier positions too.
func (m *model) commitDeletionVectors(e *engineTable, rows, deleted []storedRow) {
	isTarget := func(path string) bool {
		return slices.ContainsFunc(deleted, func(r storedRow) bool { return r.file.FilePath() == path })
	}
	earlier := slices.DeleteFunc(slices.Clone(rows), func(r storedRow) bool { return !r.isPositionDeleted || !isTarget(r.file.FilePath()) })
	change := engineChange{operation: table.OpDelete, added: e.writeDeletionVectors(slices.Concat(earlier, deleted))}
	for _, entry := range e.listEntries(iceberg.EntryContentPosDeletes) {
		if file := entry.DataFile(); file.FileFormat() == iceberg.PuffinFile && isTarget(*file.ReferencedDataFile()) {
			change.removed = append(change.removed, file)
		}
	}
	m.logOperation("engine: %d deletion vectors, which replace %d and have %d earlier positions", len(change.added), len(change.removed), len(earlier))
	m.removeRows(deleted)
	m.commitWithEngine(e, change)
}

// newEqualityDeletes returns a delete file of partition for keys, and applies it to the model.
func (m *model) newEqualityDeletes(e *engineTable, rows []storedRow, partition filePartition, columns []column, keys []row) iceberg.DataFile {
	file := e.writeFile(engineFile{
		content: iceberg.EntryContentEqDeletes, partition: partition, columns: columns, rows: keys, hasMetrics: m.random.IntN(3) > 0,
	})
	m.logOperation("engine: equality deletes in %v, of %q", partition, formatCSV(columns, keys))
	m.removeRows(slices.DeleteFunc(filterLiveRows(rows), func(r storedRow) bool {
		return !e.isInScope(r, partition) || !matchesAnyKey(r.values, keys, file.EqualityFieldIDs())
	}))
	return file
}

// globalPartition is that of spec 0, since the model creates its tables unpartitioned.
var globalPartition = filePartition{}

func (m *model) pickColumns(count int) []column {
	columns := slices.Clone(m.columns)
	m.random.Shuffle(len(columns), func(i, j int) { columns[i], columns[j] = columns[j], columns[i] })
	return columns[:count]
}

// deleteEqualRowsGlobally deletes by the keys of a live row and of a new one, which may match nothing.
func (m *model) deleteEqualRowsGlobally(keyColumnCount int) {
	e, rows := m.scanNonEmptyTable()
	keys := []row{pickRandom(m.random, m.rows), m.newRows()[0]}
	file := m.newEqualityDeletes(e, rows, globalPartition, m.pickColumns(keyColumnCount), keys)
	m.commitWithEngine(e, engineChange{operation: table.OpDelete, added: []iceberg.DataFile{file}})
}

// deleteEqualRowsInPartition also has the key of a random row, which must stay if it is in another partition or spec.
func (m *model) deleteEqualRowsInPartition(keyColumnCount int) {
	m.partitionTable()
	m.insertRows(m.newRows())
	e, rows := m.scanWithEngine()
	target := m.pickLiveRows(rows, func(r storedRow) bool { return !e.getSpec(int(r.file.SpecID())).IsUnpartitioned() })[0]
	keys := []row{target.values, pickRandom(m.random, m.rows)}
	file := m.newEqualityDeletes(e, rows, getPartition(target.file), m.pickColumns(keyColumnCount), keys)
	m.commitWithEngine(e, engineChange{operation: table.OpDelete, added: []iceberg.DataFile{file}})
}

// deleteNullKey checks that a null key does not match the empty string or 0.
func (m *model) deleteNullKey() {
	nullColumn := pickRandom(m.random, m.columns[1:])
	inserted := slices.Concat(m.newRows(), m.newRows())
	delete(inserted[0], nullColumn.id)
	inserted[1][nullColumn.id] = "0"
	if nullColumn.typeName == "string" {
		inserted[1][nullColumn.id] = ""
	}
	m.insertRows(inserted)
	e, rows := m.scanWithEngine()
	columns := slices.Compact(append(m.pickColumns(m.random.IntN(2)), nullColumn))
	file := m.newEqualityDeletes(e, rows, globalPartition, columns, inserted[:1])
	m.commitWithEngine(e, engineChange{operation: table.OpDelete, added: []iceberg.DataFile{file}})
}

// upsertRow commits as Flink does. The equality deletes do not apply to the data file of the same
// commit, which has the new row twice, and a position delete or deletion vector does.
func (m *model) upsertRow() {
	e, rows := m.scanNonEmptyTable()
	updated := m.newRows()[0]
	updated[idFieldID] = pickRandom(m.random, m.rows)[idFieldID]
	equalityDeletes := m.newEqualityDeletes(e, rows, globalPartition, m.columns[:1], []row{updated})
	data := e.writeFile(engineFile{
		content: iceberg.EntryContentData, partition: e.computePartition(e.SpecID, updated, m.columns),
		columns: m.columns, rows: []row{updated, updated}, hasMetrics: m.random.IntN(2) == 0,
	})
	change := engineChange{operation: table.OpOverwrite, added: []iceberg.DataFile{equalityDeletes, data}}
	if superseded := []storedRow{{file: data, position: 0}}; e.FormatVersion == 2 {
		change.added = append(change.added, e.writePositionDeletes(superseded, m.random.IntN(2) == 0))
	} else {
		change.added = append(change.added, e.writeDeletionVectors(superseded)...)
	}
	m.logOperation("  and inserts %v", updated)
	m.rows = append(m.rows, updated)
	m.commitWithEngine(e, change)
}

// rewriteWithOldSequenceNumber replaces a data file by a copy that keeps its data sequence
// number, so that equality deletes which were committed before the copy still apply to it.
func (m *model) rewriteWithOldSequenceNumber() {
	for {
		e, rows := m.scanWithEngine()
		index := slices.IndexFunc(rows, func(r storedRow) bool {
			return r.isEqualityDeleted && !slices.ContainsFunc(rows, func(other storedRow) bool { return other.file == r.file && other.isPositionDeleted })
		})
		if index < 0 {
			m.deleteEqualRowsGlobally(2)
			continue
		}
		file, path := rows[index].file, e.newPath("data", ".parquet")
		m.activeMount.requireNoError(os.WriteFile(path, must.Get(os.ReadFile(file.FilePath())), 0o644))
		duplicate := must.Get(iceberg.NewDataFileBuilder(*e.getSpec(int(file.SpecID())), iceberg.EntryContentData, path, iceberg.ParquetFile,
			file.Partition(), nil, nil, file.Count(), file.FileSizeBytes())).Build()
		m.logOperation("engine: rewrite the file of %v with sequence number %d", rows[index].values, rows[index].sequenceNumber)
		m.commitWithEngine(e, engineChange{
			operation: table.OpReplace, added: []iceberg.DataFile{duplicate}, removed: []iceberg.DataFile{file}, sequenceNumber: &rows[index].sequenceNumber,
		})
		return
	}
}
