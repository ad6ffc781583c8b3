package reliability

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

func (m *model) overwritePartitions() {
	keys, rows := m.readTreeKeys(), m.newRows()
	if len(keys) == 0 {
		if err := m.writeSource(".overwrite", m.newSourceFile(partitionDirectory{}, m.columns, rows)); !errors.Is(err, syscall.EPERM) {
			m.t.Fatalf("a dynamic overwrite of a table with no keys returned %v, expected EPERM", err)
		}
		return
	}
	if len(m.rows) > 0 {
		id := rows[0][idFieldID]
		rows[0] = maps.Clone(pickRandom(m.random, m.rows))
		rows[0][idFieldID] = id
	}
	listKeptRows := func(keys []partitionKey) []row {
		return slices.DeleteFunc(slices.Clone(m.rows), func(old row) bool {
			return slices.ContainsFunc(rows, func(r row) bool { return m.formatPartitionPath(keys, r) == m.formatPartitionPath(keys, old) })
		})
	}
	keptRows := listKeptRows(keys)
	source := m.newSourceFile(partitionDirectory{}, m.columns, rows)
	err := m.commitThroughScratch(".overwrite", source)
	if len(listKeptRows(slices.Concat(keys, m.listUsedKeys()))) > len(keptRows) {
		m.logOperation("expect EPERM")
		if err == nil || !strings.Contains(err.Error(), "Operation not permitted") {
			m.t.Fatalf("an overwrite that removes rows which an earlier spec would keep returned %v, expected EPERM", err)
		}
		return
	}
	m.activeMount.requireNoError(err)
	snapshots := m.readMetaFile(m.activeMount, m.table, "snapshots.csv")
	last := snapshots[len(snapshots)-1]
	if last["rows_added"] != strconv.Itoa(len(rows)) || last["rows_removed"] != strconv.Itoa(len(m.rows)-len(keptRows)) {
		m.t.Fatalf("snapshots.csv has %v, expected %d rows added and %d removed", last, len(rows), len(m.rows)-len(keptRows))
	}
	m.rows = keptRows
	m.addLoad(source, "overwrite", rows)
}

// listUsedKeys returns the keys of each spec that has had files in an ancestor of the current snapshot, or of all specs if an
// ancestor has expired.
func (m *model) listUsedKeys() (keys []partitionKey) {
	parentIDs := map[int64]int64{}
	for _, snapshot := range m.metadata.Snapshots {
		parentIDs[snapshot.ID] = snapshot.ParentID
	}
	var specIDs []int
	for id := m.metadata.CurrentSnapshotID; id > 0; id = parentIDs[id] {
		if _, isRetained := parentIDs[id]; !isRetained {
			specIDs = slices.Collect(maps.Keys(m.keysBySpec))
			break
		}
		specIDs = append(specIDs, m.specsBySnapshot[id]...)
	}
	for _, id := range specIDs {
		for _, k := range m.keysBySpec[id] {
			if _, exists := m.findColumn(k.columnID); exists && !slices.Contains(keys, k) {
				keys = append(keys, k)
			}
		}
	}
	return keys
}

// listLiveSpecs reads the spec ids from the mount, since the model does not track data files.
func (m *model) listLiveSpecs(snapshotID int64) (specIDs []int) {
	table, _, _ := strings.Cut(m.table, "@")
	for _, partition := range m.readMetaFile(m.activeMount, fmt.Sprintf("%s@%d", table, snapshotID), "partitions.csv") {
		id, err := strconv.Atoi(partition["spec_id"])
		m.activeMount.requireNoError(err)
		specIDs = append(specIDs, id)
	}
	return specIDs
}

func (m *model) readMetaFile(mnt testMount, table, name string) (records []textRecord) {
	text, err := os.ReadFile(mnt.JoinPath(table, ".meta", name))
	mnt.requireNoError(err)
	lines, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	mnt.requireNoError(err)
	for _, line := range lines[1:] {
		r := textRecord{}
		for i, column := range lines[0] {
			r[column] = line[i]
		}
		records = append(records, r)
	}
	return records
}
