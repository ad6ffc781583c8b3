package reliability

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

func (m *model) runCtl(statement string) {
	m.t.Helper()
	m.logOperation("%s", statement)
	m.activeMount.mustRunCtl(m.table, statement)
}

// tryCtl runs statement and reports whether it succeeded. EINVAL and EEXIST are allowed if mayBeRejected is set.
func (m *model) tryCtl(mayBeRejected bool, statement string) bool {
	m.t.Helper()
	err := m.activeMount.RunCtl(m.table, statement)
	m.logOperation("%s: %v", statement, err)
	if !mayBeRejected || !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EEXIST) {
		m.activeMount.requireNoError(err)
	}
	return err == nil
}

func (m *model) newRows() []row { return m.newRowsFor(m.columns) }

func (m *model) newRowsFor(columns []column) []row {
	rows := make([]row, 1+m.random.IntN(4))
	for i := range rows {
		rows[i] = row{}
		for _, c := range columns {
			if m.random.IntN(6) > 0 {
				rows[i][c.id] = generateValue(m.random, c.typeName, m.sampleOffset)
			}
		}
		rows[i][idFieldID] = strconv.Itoa(m.nextNumber())
	}
	return rows
}

// writeSource copies source into dir, which is relative to the table.
func (m *model) writeSource(dir string, source *sourceFile) error {
	m.logOperation("write %s %q", path.Join(dir, source.name), source.formatContent())
	return source.writeTo(m.activeMount.JoinPath(m.table, dir, source.name))
}

func (m *model) insertInto(d partitionDirectory, columns []column, rows []row) {
	source := m.newSourceFile(d, columns, rows)
	m.activeMount.requireNoError(m.writeSource(d.path, source))
	m.addLoad(source, "insert", rows)
}

func (m *model) insertRandomRows() { m.insertInto(partitionDirectory{}, m.columns, m.newRows()) }

// insertUnderPath omits a column from the file, so that its value comes from the directory name.
func (m *model) insertUnderPath() {
	pathColumn, rows := pickRandom(m.random, m.columns), m.newRows()
	if pathColumn.id == idFieldID || pathColumn.typeName == "timestamp" {
		return
	}
	for _, r := range rows[1:] {
		copyValue(r, rows[0], pathColumn.id)
	}
	d := m.newDirectory([]partitionKey{{identity, pathColumn.id}}, rows[0])
	m.activeMount.requireNoError(os.MkdirAll(m.activeMount.JoinPath(m.table, d.path), 0o755))
	m.insertInto(d, slices.DeleteFunc(slices.Clone(m.columns), func(c column) bool { return c == pathColumn }), rows)
}

func copyValue(to, from row, columnID int) {
	delete(to, columnID)
	if value, ok := from[columnID]; ok {
		to[columnID] = value
	}
}

// commitThroughScratch writes sources to a scratch directory, and renames it into targetDir.
func (m *model) commitThroughScratch(targetDir string, sources ...*sourceFile) error {
	scratchDir := fmt.Sprintf("_job%d", m.nextNumber())
	m.activeMount.requireNoError(os.Mkdir(m.activeMount.JoinPath(m.table, scratchDir), 0o755))
	for _, source := range sources {
		m.activeMount.requireNoError(m.writeSource(scratchDir, source))
	}
	m.logOperation("rename %s into %q", scratchDir, targetDir)
	from, target := m.activeMount.JoinPath(m.table, scratchDir), m.activeMount.JoinPath(m.table, targetDir, scratchDir[1:])
	if targetDir == "" {
		return syscall.Rename(from, target)
	}
	// One process may not overwrite its own overwrite.
	if output, err := exec.Command("mv", "-T", from, target).CombinedOutput(); err != nil {
		return errors.New(string(output))
	}
	return nil
}

func (m *model) insertBatch() {
	a, b := m.newSourceFile(partitionDirectory{}, m.columns, m.newRows()), m.newSourceFile(partitionDirectory{}, m.columns, m.newRows())
	m.activeMount.requireNoError(m.commitThroughScratch("", a, b))
	m.addLoad(a, "insert", a.rows)
	m.addLoad(b, "insert", b.rows)
}

func (m *model) insertBadRow() {
	rows := m.newRows()
	rows[len(rows)-1][idFieldID] = "many"
	if err := m.writeSource("", m.newSourceFile(partitionDirectory{}, m.columns, rows)); !errors.Is(err, syscall.EINVAL) {
		m.t.Fatalf("inserting an invalid row returned %v, expected EINVAL", err)
	}
}

// readTreeKeys reads the keys from the mount, since they depend on which specs still have files.
func (m *model) readTreeKeys() (keys []partitionKey) {
	if len(m.rows) == 0 {
		return m.spec
	}
	m.activeMount.requireNoError(fs.WalkDir(os.DirFS(m.activeMount.JoinPath(m.table)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".parquet") {
			return err
		}
		for dir := range strings.SplitSeq(strings.TrimSuffix(name, entry.Name()), "/") {
			if dir != "" {
				keys = append(keys, m.parseDirectoryKey(m.tableState, dir))
			}
		}
		return fs.SkipAll
	}))
	return keys
}

// pickPartition returns one or two columns or current spec fields as keys, and an existing row that gives their values.
func (m *model) pickPartition() (keys []partitionKey, sampleRow row) {
	choices := slices.Clone(m.spec)
	for _, c := range m.columns {
		if k := (partitionKey{identity, c.id}); c.typeName != "timestamp" && !slices.Contains(choices, k) {
			choices = append(choices, k)
		}
	}
	m.random.Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })
	return choices[:min(1+m.random.IntN(2), len(choices))], pickRandom(m.random, m.rows)
}

func (m *model) removePartitionRows(keys []partitionKey, sampleRow row) {
	m.rows = slices.DeleteFunc(m.rows, func(r row) bool { return m.formatPartitionPath(keys, r) == m.formatPartitionPath(keys, sampleRow) })
}

// newOverwriteScope returns a directory that has rows, and new rows for it.
func (m *model) newOverwriteScope() (partitionDirectory, []row) {
	keys, sampleRow := m.pickPartition()
	rows := m.newRows()
	for _, k := range keys {
		if k.columnID == idFieldID {
			rows = rows[:1]
		}
		for _, r := range rows {
			copyValue(r, sampleRow, k.columnID)
		}
	}
	return m.newDirectory(keys, sampleRow), rows
}

func (m *model) overwriteAll() {
	if len(m.rows) == 0 {
		return
	}
	d, rows := m.newOverwriteScope()
	source := m.newSourceFile(d, m.columns, rows)
	m.activeMount.requireNoError(m.commitThroughScratch(path.Join(d.path, ".overwrite-all"), source))
	m.removePartitionRows(d.keys, d.values)
	m.addLoad(source, "overwrite", rows)
}

func (m *model) deletePartition() {
	if len(m.rows) > 0 {
		keys, sampleRow := m.pickPartition()
		m.runCtl("delete " + m.formatPartitionPath(keys, sampleRow))
		m.removePartitionRows(keys, sampleRow)
		m.hasDeleteFiles = m.hasDeleteFiles || m.isMergeOnRead
	}
}

func (m *model) truncateTable() {
	if len(m.rows) == 0 && m.hasLaterSnapshot() {
		return
	}
	m.runCtl("truncate")
	m.rows = nil
	m.clearDirectoryRecords("")
}

func (m *model) removeFile() {
	if len(m.rows) == 0 {
		return
	}
	// Names are random, so the file is chosen by a row, which keeps runs repeatable.
	chosenRecord := m.toRecord(pickRandom(m.random, m.rows))
	files := slices.DeleteFunc(m.checkTree(m.activeMount, "", m.tableState), func(file parquetFile) bool {
		return !slices.ContainsFunc(file.records, func(r textRecord) bool { return maps.Equal(r, chosenRecord) })
	})
	if len(files) > 1 { // A file was loaded twice.
		return
	}
	m.logOperation("rm %s", files[0].path)
	m.activeMount.requireNoError(os.Remove(files[0].path))
	for _, removed := range files[0].records {
		index := slices.IndexFunc(m.rows, func(r row) bool { return maps.Equal(m.toRecord(r), removed) })
		m.rows = slices.Delete(m.rows, index, index+1)
	}
	// An emptied directory stays until it is removed.
	for dir := path.Join(files[0].dirs...); dir != "" && dir != "." && syscall.Rmdir(m.activeMount.JoinPath(m.table, dir)) == nil; dir = path.Dir(dir) {
		m.logOperation("rmdir %s", dir)
		m.clearDirectoryRecords(dir)
	}
}

func (m *model) evolveSpec() {
	c := pickRandom(m.random, m.columns)
	k := partitionKey{pickRandom(m.random, transformsByType[c.typeName]), c.id}
	if c.id == idFieldID {
		k.transform = "bucket"
	}
	m.changeSpec(k)
}

// changeSpec drops k if the spec has it. Otherwise it adds k, drops the first field, or does both.
func (m *model) changeSpec(k partitionKey) {
	fieldExpression, name := m.formatKeyExpression(k), m.formatKeyName(k)
	if k.transform != identity {
		fieldExpression += " as " + name
	}
	spec, statement := append(slices.Clone(m.spec), k), "add "+fieldExpression
	switch index := slices.Index(m.spec, k); {
	case index >= 0:
		spec, statement = slices.Delete(slices.Clone(m.spec), index, index+1), "drop "+m.formatKeyExpression(k)
	case len(m.spec) > m.random.IntN(3) && m.random.IntN(2) == 0:
		spec, statement = m.spec[1:], "drop "+m.formatKeyExpression(m.spec[0])
	case len(m.spec) > 1:
		spec, statement = spec[1:], "replace "+m.formatKeyExpression(m.spec[0])+" with "+fieldExpression
	}
	if m.tryCtl(k.transform == identity && m.usedFieldNames[name] && !strings.HasPrefix(statement, "drop"), statement) {
		if m.spec = spec; slices.Contains(spec, k) {
			m.usedSourceColumns[k.columnID], m.usedFieldNames[name] = true, true
		}
	}
}

// evolveSchema picks names from a small set, so that old names are reused for new columns.
func (m *model) evolveSchema() {
	name, index := pickRandom(m.random, []string{"loc", "ts", "n", "x", "y", "z"}), m.random.IntN(len(m.columns))
	c, isNameUnused := m.columns[index], !slices.Contains(m.listColumnNames(), name)
	switch choice := m.random.IntN(4); {
	case isNameUnused && (choice == 0 || c.id == idFieldID):
		typeName := pickRandom(m.random, []string{"int", "string", "timestamp"})
		if m.tryCtl(m.usedFieldNames[name], fmt.Sprintf("add column %s %s", name, typeName)) {
			m.lastColumnID++
			m.columns = append(m.columns, column{m.lastColumnID, name, typeName})
			m.addToNameMapping(m.columns[len(m.columns)-1])
		}
	case c.id == idFieldID:
	case isNameUnused:
		if m.tryCtl(m.usedFieldNames[name], fmt.Sprintf("rename column %s to %s", c.name, name)) {
			m.columns[index].name, m.formerNames[c.id] = name, append(m.formerNames[c.id], c.name)
			m.addToNameMapping(m.columns[index])
		}
	case c.typeName == "int" && choice < 2:
		m.runCtl("alter column " + c.name + " type bigint")
		m.columns[index].typeName = "bigint"
	case len(m.columns) > 3:
		if m.tryCtl(m.usedSourceColumns[c.id], "drop column "+c.name) {
			m.columns = slices.Delete(m.columns, index, index+1)
		}
	}
}

func (m *model) createOrDropTag() {
	if names := slices.Sorted(maps.Keys(m.tags)); len(names) > 1 {
		m.runCtl("drop tag " + names[0])
		delete(m.tags, names[0])
	} else if m.metadata.CurrentSnapshotID > 0 {
		name := fmt.Sprintf("v%d", m.nextNumber())
		m.runCtl("tag " + name)
		m.tags[name] = m.metadata.CurrentSnapshotID
	}
}

func (m *model) rollBackToSnapshot() {
	if len(m.metadata.Snapshots) == 0 {
		return
	}
	id := pickRandom(m.random, m.metadata.Snapshots).ID
	m.runCtl(fmt.Sprintf("rollback %d", id))
	m.checkOutSnapshot(id)
}

func (m *model) compactTable() {
	if len(m.rows) > 0 && m.random.IntN(2) == 0 {
		m.runCtl("compact " + m.formatPartitionPath(m.pickPartition()))
		return
	}
	m.runCtl("compact")
	m.hasDeleteFiles = false
	firstSnapshotID := m.activeMount.readMetadata(m.table).CurrentSnapshotID
	m.runCtl("compact")
	if secondSnapshotID := m.activeMount.readMetadata(m.table).CurrentSnapshotID; secondSnapshotID != firstSnapshotID {
		m.t.Fatalf("a second compact created snapshot %d, expected the table to stay at %d", secondSnapshotID, firstSnapshotID)
	}
	if keys := m.readTreeKeys(); len(keys) != len(m.spec) {
		m.t.Fatalf("after compact the keys are %v, and the spec is %v", keys, m.spec)
	}
}

func (m *model) expireSnapshots() {
	m.runCtl(fmt.Sprintf("expire older than 0s keep %d", 1+m.random.IntN(5)))
}

func (m *model) removeOrphans() {
	// Orphan removal skips recent files, which may belong to a write in progress.
	backdateFiles(m.t, m.getLocation())
	m.runCtl("remove orphans")
}
