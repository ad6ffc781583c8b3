package reliability

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// listViewChecks returns one check for each kind of view.
func (m *model) listViewChecks() []func() {
	mnt := pickRandom(m.random, []testMount{m.activeMount, m.activeMount, m.otherMount})
	specSuffix := fmt.Sprintf("@spec%d", pickRandom(m.random, m.metadata.Specs).ID)
	checks := []func(){
		func() { m.checkKeys(m.checkTree(mnt, "", m.tableState)) },
		func() { m.checkTree(mnt, "@hive", m.tableState) },
		func() { m.checkTree(mnt, "@stored", m.tableState) },
		func() { m.checkTree(mnt, specSuffix+pickRandom(m.random, []string{"", "@hive"}), m.tableState) },
		func() { m.checkJSONLines(mnt, m.table, m.tableState) },
		func() { m.checkCSV(mnt, m.table, m.tableState) },
		func() { m.checkLoadHistory(m.activeMount); m.checkLoadHistory(m.otherMount) },
		func() { m.scanWithEngine() },
	}
	if len(m.rows) > 0 {
		checks = append(checks, func() { m.checkUnlistedPath(mnt) })
	}
	if len(m.metadata.Snapshots) > 0 {
		id := pickRandom(m.random, m.metadata.Snapshots).ID
		checks = append(checks, func() { m.checkTree(mnt, fmt.Sprintf("@%d", id), m.snapshots[id]) })
	}
	if len(m.tags) > 0 {
		name := pickRandom(m.random, slices.Sorted(maps.Keys(m.tags)))
		checks = append(checks, func() { m.checkTree(mnt, "@"+name+"@hive", m.snapshots[m.tags[name]]) })
	}
	if m.hasBranch() {
		checks = append(checks, func() { m.checkBranch(mnt) })
	}
	return checks
}

func (m *model) checkAllViews() {
	for _, check := range m.listViewChecks() {
		check()
	}
	for _, s := range m.metadata.Snapshots {
		m.checkJSONLines(m.firstMount, fmt.Sprintf("%s@%d", m.table, s.ID), m.snapshots[s.ID])
	}
}

func (m *model) parseDirectoryKey(v tableState, dir string) partitionKey {
	name, _, _ := strings.Cut(dir, "=")
	k, ok := v.findKey(name)
	if !ok {
		m.t.Fatalf("the directory name %s matches no partition key of the table", dir)
	}
	return k
}

// checkTree reads a view, which must contain each row of v exactly once, unchanged, and in the right directory.
func (m *model) checkTree(mnt testMount, suffix string, v tableState) []parquetFile {
	return m.checkFiles(mnt, m.table+suffix, v)
}

func (m *model) checkFiles(mnt testMount, dir string, v tableState) []parquetFile {
	m.logOperation("  read %s", mnt.JoinPath(dir))
	// After a commit through the other mount, this process keeps the pin of its last walk until it opens that walk's root again.
	if strings.HasPrefix(dir, m.table+"/") {
		_, err := os.ReadDir(mnt.JoinPath(m.table))
		mnt.requireNoError(err)
	}
	files, err := readTree(mnt.JoinPath(dir))
	mnt.requireNoError(err)
	m.compareFiles(files, dir, v)
	return files
}

// compareFiles compares the files of a walk of dir with v.
func (m *model) compareFiles(files []parquetFile, dir string, v tableState) {
	// A file can be loaded again after its load record is removed, so ids are not unique.
	unmatchedRows := slices.Clone(v.rows)
	for _, file := range files {
		dirs := slices.DeleteFunc(slices.Clone(file.dirs), func(name string) bool {
			// A stored file keeps the directories of dropped columns.
			name, _, _ = strings.Cut(name, "=")
			_, isKnown := v.findKey(name)
			return !isKnown && strings.Contains(dir, "@stored")
		})
		var keys []partitionKey
		columns := v.listColumnNames()
		for _, name := range dirs {
			k := m.parseDirectoryKey(v, name)
			if keys = append(keys, k); k.transform == identity && strings.Contains(dir, "@hive") {
				columns = slices.DeleteFunc(columns, func(name string) bool { return name == v.formatKeyName(k) })
			}
		}
		switch {
		case !slices.Equal(file.columns, columns):
			m.t.Fatalf("%s has the columns %v, expected %v", file.path, file.columns, columns)
		case len(file.dirs) != len(files[0].dirs) && !strings.Contains(dir, "@stored"):
			m.t.Fatalf("%s and %s are at different depths", file.path, files[0].path)
		case len(file.records) == 0 && !v.hasDeleteFiles:
			m.t.Fatalf("%s has no rows", file.path)
		}
		for _, actual := range file.records {
			index := slices.IndexFunc(unmatchedRows, func(r row) bool {
				if r[idFieldID] != actual["id"] {
					return false
				}
				expected := v.toRecord(r)
				maps.DeleteFunc(expected, func(name, _ string) bool { return !slices.Contains(columns, name) })
				return maps.Equal(actual, expected) && v.formatPartitionPath(keys, r) == strings.Join(dirs, "/")
			})
			if index < 0 {
				m.t.Fatalf("%s has %q, which is duplicated, changed, in the wrong directory or deleted; the unmatched rows are %v",
					file.path, actual, unmatchedRows)
			}
			unmatchedRows = slices.Delete(unmatchedRows, index, index+1)
		}
	}
	if len(unmatchedRows) > 0 {
		m.t.Fatalf("%s lacks the rows %v", dir, unmatchedRows)
	}
}

// checkKeys expects a directory level for each field of the current spec.
func (m *model) checkKeys(files []parquetFile) {
	for _, k := range m.spec {
		if len(files) > 0 && !slices.ContainsFunc(files[0].dirs, func(dir string) bool { return m.parseDirectoryKey(m.tableState, dir) == k }) {
			m.t.Fatalf("%s lacks the key %s", files[0].path, m.formatKeyName(k))
		}
	}
}

// selectRows returns a copy of the current tableState with only the rows in the same directory as sampleRow.
func (m *model) selectRows(keys []partitionKey, sampleRow row) tableState {
	v := m.cloneState()
	v.rows = slices.DeleteFunc(v.rows, func(r row) bool { return m.formatPartitionPath(keys, r) != m.formatPartitionPath(keys, sampleRow) })
	return v
}

func (m *model) checkUnlistedPath(mnt testMount) {
	keys, sampleRow := m.pickPartition()
	dir := m.table + "/" + m.formatPartitionPath(keys, sampleRow)
	v := m.selectRows(keys, sampleRow)
	m.checkFiles(mnt, dir, v)
	m.checkJSONLines(mnt, dir, v)
}

func (m *model) checkJSONLines(mnt testMount, dir string, v tableState) {
	m.logOperation("  read %s", mnt.JoinPath(dir, ".rows.jsonl"))
	text, err := readFileCheckingSize(mnt.JoinPath(dir, ".rows.jsonl"))
	mnt.requireNoError(err)
	var actual []textRecord
	for line := range bytes.Lines(text) {
		var fields map[string]json.RawMessage
		mnt.requireNoError(json.Unmarshal(line, &fields))
		r := textRecord{}
		for name, raw := range fields {
			if value := string(raw); value != "null" {
				_ = json.Unmarshal(raw, &value) // fails for a number, whose text is already in value
				r[name] = value
			}
		}
		actual = append(actual, r)
	}
	m.compareRecords(dir, v, actual, func(textRecord) {})
}

func (m *model) checkCSV(mnt testMount, dir string, v tableState) {
	m.logOperation("  read %s", mnt.JoinPath(dir, ".rows.csv"))
	text, err := readFileCheckingSize(mnt.JoinPath(dir, ".rows.csv"))
	mnt.requireNoError(err)
	lines, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	mnt.requireNoError(err)
	if len(lines) == 0 || !slices.Equal(lines[0], v.listColumnNames()) {
		m.t.Fatalf("%s/.rows.csv has no header %v:\n%s", dir, v.listColumnNames(), text)
	}
	var actual []textRecord
	for _, line := range lines[1:] {
		r := textRecord{}
		for i, value := range line {
			r[lines[0][i]] = value
		}
		actual = append(actual, r)
	}
	// encoding/csv does not distinguish null from the empty string.
	m.compareRecords(dir, v, actual, func(r textRecord) { maps.DeleteFunc(r, func(_, value string) bool { return value == "" }) })
}

func (m *model) compareRecords(dir string, v tableState, records []textRecord, normalize func(textRecord)) {
	var actual, expected []string
	for _, r := range records {
		normalize(r)
		for _, c := range v.columns {
			if timestamp, err := time.Parse(time.RFC3339Nano, r[c.name]); c.typeName == "timestamp" && err == nil {
				r[c.name] = strconv.FormatInt(timestamp.UnixMicro(), 10)
			}
		}
		actual = append(actual, fmt.Sprintf("%q", r))
	}
	for _, r := range v.rows {
		expectedRecord := v.toRecord(r)
		normalize(expectedRecord)
		expected = append(expected, fmt.Sprintf("%q", expectedRecord))
	}
	slices.Sort(actual)
	slices.Sort(expected)
	if !slices.Equal(actual, expected) {
		m.t.Fatalf("the rows of %s are\n%s\nexpected\n%s", dir, strings.Join(actual, "\n"), strings.Join(expected, "\n"))
	}
}

// backdateFiles sets the mtime of every file under dir to a week ago.
func backdateFiles(t *testing.T, dir string) {
	t.Helper()
	modTime := time.Now().AddDate(0, 0, -7).Truncate(time.Hour)
	for _, path := range listFiles(t, dir) {
		if err := os.Chtimes(path, modTime, modTime); err != nil {
			t.Fatal(err)
		}
	}
}
