package reliability

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"syscall"
)

func (m *model) setWriteModes() {
	m.isMergeOnRead = !m.isMergeOnRead
	mode := "copy-on-write"
	if m.isMergeOnRead {
		mode = "merge-on-read"
	}
	m.runCtl(fmt.Sprintf("set write.merge.mode=%s, write.delete.mode=%[1]s", mode))
}

// upsertRows mixes new and existing keys, and may omit columns that the spec does not need.
func (m *model) upsertRows() {
	columns := slices.DeleteFunc(slices.Clone(m.columns), func(c column) bool {
		isSource := slices.ContainsFunc(m.spec, func(k partitionKey) bool { return k.columnID == c.id })
		return c.id != idFieldID && !isSource && m.random.IntN(3) == 0
	})
	rows := m.newRowsFor(columns)
	findByID := func(rows []row, id string) int {
		return slices.IndexFunc(rows, func(r row) bool { return r[idFieldID] == id })
	}
	for _, r := range rows {
		if len(m.rows) > 0 && m.random.IntN(3) > 0 {
			if id := pickRandom(m.random, m.rows)[idFieldID]; findByID(rows, id) < 0 {
				r[idFieldID] = id
			}
		}
	}
	source := m.newSourceFile(partitionDirectory{}, columns, rows)
	m.activeMount.requireNoError(m.writeSource(".upsert", source))
	insertedRows := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return findByID(m.rows, r[idFieldID]) >= 0 })
	for i, old := range m.rows {
		if index := findByID(rows, old[idFieldID]); index >= 0 {
			m.rows[i] = maps.Clone(old)
			for _, c := range columns {
				copyValue(m.rows[i], rows[index], c.id)
			}
		}
	}
	m.addLoad(source, "upsert", insertedRows).rowCount = len(rows)
	m.hasDeleteFiles = m.hasDeleteFiles || m.isMergeOnRead
}

// deleteWhere compares the id, and tests another column for null.
func (m *model) deleteWhere() {
	if len(m.rows) == 0 {
		return
	}
	parseID := func(r row) int { id, _ := strconv.Atoi(r[idFieldID]); return id }
	firstID, other := parseID(pickRandom(m.random, m.rows)), pickRandom(m.random, m.columns)
	m.runCtl(fmt.Sprintf("delete where id between %d and %d or id < %[1]d and not %[3]s is not null", firstID, firstID+3, other.name))
	m.rows = slices.DeleteFunc(m.rows, func(r row) bool {
		_, isSet := r[other.id]
		return parseID(r) >= firstID && parseID(r) <= firstID+3 || parseID(r) < firstID && !isSet
	})
	m.hasDeleteFiles = m.hasDeleteFiles || m.isMergeOnRead
}

const branchName = "audit"

// checkOutSnapshot makes the rows and load records of a snapshot the expected ones, under the current columns.
func (m *model) checkOutSnapshot(id int64) {
	columns := m.columns
	m.tableState = m.snapshots[id].cloneState()
	m.columns = columns
}

// runOnBranch calls operation while the model describes the branch instead of main.
func (m *model) runOnBranch(operation func()) {
	mainState, mainTable := m.cloneState(), m.table
	m.table += "@" + branchName
	m.logOperation("on the branch:")
	m.metadata = m.activeMount.readMetadata(m.table)
	m.checkOutSnapshot(m.metadata.CurrentSnapshotID)
	operation()
	m.recordCurrentSnapshot()
	m.logOperation("on main:")
	m.tableState, m.table = mainState, mainTable
	m.metadata = m.activeMount.readMetadata(m.table)
}

func (m *model) hasBranch() bool { return m.metadata.Refs[branchName].SnapshotID != 0 }

func (m *model) writeToBranch() {
	if m.metadata.CurrentSnapshotID <= 0 {
		return
	}
	operations := []func(){m.insertRandomRows, m.insertBatch, m.upsertRows}
	if m.hasBranch() {
		operations = append(operations, m.overwriteAll, m.deleteWhere, m.compactTable, m.rerunRsync, m.revertInsert, m.revertOverwrite,
			m.truncateTable)
	} else {
		m.runCtl("create branch " + branchName)
	}
	m.runOnBranch(pickRandom(m.random, operations))
	if m.random.IntN(4) == 0 {
		m.publishOrDropBranch()
	}
}

// publishOrDropBranch expects a fast-forward to fail if main has diverged, and lets it fail if expiry has hidden the ancestry.
func (m *model) publishOrDropBranch() {
	if !m.hasBranch() {
		return
	}
	headID, isAncestryKnown := m.metadata.Refs[branchName].SnapshotID, true
	id := headID
	for ; id > 0 && id != m.metadata.CurrentSnapshotID; id = m.parentIDs[id] {
		isAncestryKnown = isAncestryKnown && slices.ContainsFunc(m.metadata.Snapshots, func(s snapshotMetadata) bool { return s.ID == id })
	}
	err := m.activeMount.RunCtl(m.table, "fast-forward "+branchName)
	m.logOperation("fast-forward: %v", err)
	switch isDescendant := id > 0; {
	case err == nil && isDescendant:
		m.checkOutSnapshot(headID)
	case !errors.Is(err, syscall.EPERM) || isDescendant && isAncestryKnown:
		m.t.Fatalf("fast-forward to snapshot %d returned %v, and isDescendant is %t", headID, err, isDescendant)
	}
	m.runCtl("drop branch " + branchName)
}

func (m *model) checkBranch(mnt testMount) {
	m.runOnBranch(func() {
		m.checkTree(mnt, "", m.tableState)
		m.checkLoadHistory(mnt)
	})
}
