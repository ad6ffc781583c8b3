package reliability

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

// partitionDirectory is a key=value path below the table. The zero value is the table's root.
type partitionDirectory struct {
	path string
	keys []partitionKey
	// keyColumns are the keys' columns at the time of the first write, and values has their values.
	keyColumns []column
	values     row
}

func (m *model) newDirectory(keys []partitionKey, values row) partitionDirectory {
	d := partitionDirectory{path: m.formatPartitionPath(keys, values), keys: keys, values: values}
	for _, k := range keys {
		c, _ := m.findColumn(k.columnID)
		d.keyColumns = append(d.keyColumns, c)
	}
	return d
}

// isValidDirectory reports whether every key column of d still exists under its original name.
func (m *model) isValidDirectory(d partitionDirectory) bool {
	return !slices.ContainsFunc(d.keyColumns, func(original column) bool {
		c, exists := m.findColumn(original.id)
		return !exists || c.name != original.name
	})
}

func (m *model) hasRowsIn(d partitionDirectory) bool {
	return slices.ContainsFunc(m.rows, func(r row) bool { return m.formatPartitionPath(d.keys, r) == d.path })
}

// sourceFile is a CSV file that has been copied to the table. Later changes only append rows.
type sourceFile struct {
	directory partitionDirectory
	name      string
	header    []column
	rows      []row
	modTime   time.Time
}

func (m *model) newSourceFile(d partitionDirectory, columns []column, rows []row) *sourceFile {
	header := slices.Clone(columns)
	m.random.Shuffle(len(header), func(i, j int) { header[i], header[j] = header[j], header[i] })
	return &sourceFile{d, fmt.Sprintf("%d.csv", m.nextNumber()), header, slices.Clone(rows), m.nextModTime()}
}

func (m *model) nextModTime() time.Time {
	return time.Unix(1_600_000_000+int64(m.nextNumber()), 0).UTC()
}

func (f *sourceFile) getPath() string { return path.Join(f.directory.path, f.name) }

func (f *sourceFile) formatContent() string { return formatCSV(f.header, f.rows) }

// writeTo sets the mtime before the close, as cp -p does.
func (f *sourceFile) writeTo(target string) error {
	file, err := os.Create(target)
	if err != nil {
		return err
	}
	_, err = file.WriteString(f.formatContent())
	modTime := syscall.NsecToTimeval(f.modTime.UnixNano())
	return cmp.Or(err, syscall.Futimes(int(file.Fd()), []syscall.Timeval{modTime, modTime}), file.Close())
}

// loadRecord is a line of .meta/loads.csv. All tableStates share it, since rm and utimes apply to every snapshot.
type loadRecord struct {
	source    *sourceFile
	operation string
	size      int
	// sourceRowCount includes the rows of a prefix that was loaded earlier, and rowCount does not.
	sourceRowCount, rowCount int
	snapshotID               int64
	isRemoved                bool
	// modTimes has the mtime, or its possible values. earlierModTimes are those that it has replaced.
	modTimes, earlierModTimes []time.Time
	// isCommittedByMount has each mount point that may have changed the mtime, and whether it has committed that.
	isCommittedByMount map[string]bool
}

// listPossibleModTimes includes the earlier ones if another mount's change may be uncommitted or may race this one's.
func (r *loadRecord) listPossibleModTimes(mnt testMount) []time.Time {
	for mountPoint, isCommitted := range r.isCommittedByMount {
		if len(r.isCommittedByMount) > 1 || mountPoint != mnt.MountPoint && !isCommitted {
			return slices.Concat(r.earlierModTimes, r.modTimes)
		}
	}
	return r.modTimes
}

func (m *model) listLiveRecords() []*loadRecord {
	return slices.DeleteFunc(slices.Clone(m.loads), func(r *loadRecord) bool { return r.isRemoved })
}

func (m *model) findNewestRecord(source *sourceFile) *loadRecord {
	for _, r := range slices.Backward(m.loads) {
		if r.source == source && !r.isRemoved {
			return r
		}
	}
	return nil
}

// addLoad applies a commit of source that added rows.
func (m *model) addLoad(source *sourceFile, operation string, rows []row) *loadRecord {
	if !slices.Contains(m.sources, source) {
		m.sources = append(m.sources, source)
	}
	m.rows = append(m.rows, rows...)
	r := &loadRecord{
		source: source, operation: operation, size: len(source.formatContent()), sourceRowCount: len(source.rows), rowCount: len(rows),
		modTimes: []time.Time{source.modTime}, isCommittedByMount: map[string]bool{},
	}
	m.loads, m.allRecords = append(m.loads, r), append(m.allRecords, r)
	m.markModTimesCommitted(m.activeMount)
	return r
}

func (m *model) markModTimesCommitted(mnt testMount) {
	for _, r := range m.allRecords {
		if _, hasChanged := r.isCommittedByMount[mnt.MountPoint]; hasChanged {
			r.isCommittedByMount[mnt.MountPoint] = true
		}
	}
}

// clearDirectoryRecords removes the load records in and under dir, in the current snapshot.
func (m *model) clearDirectoryRecords(dir string) {
	m.recordCurrentSnapshot()
	m.loads = slices.DeleteFunc(m.loads, func(r *loadRecord) bool { return m.isUnderDirectory(r.source.getPath(), dir) })
	if v, exists := m.snapshots[m.metadata.CurrentSnapshotID]; exists {
		v.loads = slices.Clone(m.loads)
		m.snapshots[m.metadata.CurrentSnapshotID] = v
	}
}

// isUnderDirectory accepts the former names of dir's keys in filePath.
func (m *model) isUnderDirectory(filePath, dir string) bool {
	segments := strings.Split(filePath, "/")
	for i, segment := range strings.FieldsFunc(dir, func(r rune) bool { return r == '/' }) {
		name, value, _ := strings.Cut(segment, "=")
		names := []string{name}
		if k, _ := m.findKey(name); k.transform == identity {
			names = append(names, m.formerNames[k.columnID]...)
		}
		if !slices.ContainsFunc(names, func(name string) bool { return segments[i] == name+"="+value }) {
			return false
		}
	}
	return true
}

// hasLaterSnapshot is true after a rollback. It is unspecified whether load records that are removed then are also removed in the
// later snapshots.
func (m *model) hasLaterSnapshot() bool {
	return slices.Contains(slices.Collect(maps.Values(m.parentIDs)), m.metadata.CurrentSnapshotID)
}

// listValidSources returns the sources for whose directories isValidDirectory is true.
func (m *model) listValidSources() []*sourceFile {
	return slices.DeleteFunc(slices.Clone(m.sources), func(f *sourceFile) bool { return !m.isValidDirectory(f.directory) })
}

// pickRecentSource prefers the newest sources, so that several operations apply to one file.
func (m *model) pickRecentSource() *sourceFile {
	sources := m.listValidSources()
	if len(sources) == 0 {
		return nil
	}
	return pickRandom(m.random, sources[max(len(sources)-pickRandom(m.random, []int{2, 6, len(sources)}), 0):])
}

// hasRetypedColumn reports whether a name in the header now belongs to a column of another type.
// The model does not predict conversions between types.
func (m *model) hasRetypedColumn(source *sourceFile) bool {
	return slices.ContainsFunc(source.header, func(original column) bool {
		return slices.ContainsFunc(m.columns, func(c column) bool {
			return c.name == original.name && strings.TrimPrefix(c.typeName, "big") != strings.TrimPrefix(original.typeName, "big")
		})
	})
}

// convertRows matches the header with the current columns by name. It returns nil if a name is
// unknown, or if neither the header nor the path gives a column of the partition spec.
func (m *model) convertRows(source *sourceFile, rows []row) (converted []row) {
	providedNames := tableState{columns: slices.Concat(source.header, source.directory.keyColumns)}.listColumnNames()
	for _, k := range m.spec {
		if c, _ := m.findColumn(k.columnID); !slices.Contains(providedNames, c.name) {
			return nil
		}
	}
	for _, r := range rows {
		result := row{}
		for _, original := range source.header {
			index := slices.Index(m.listColumnNames(), original.name)
			if index < 0 {
				return nil
			}
			if value, exists := r[original.id]; exists {
				result[m.columns[index].id] = value
			}
		}
		for _, k := range source.directory.keys {
			copyValue(result, r, k.columnID)
		}
		converted = append(converted, result)
	}
	return converted
}

func (m *model) countLoadedRows(source *sourceFile) int {
	if r := m.findNewestRecord(source); r != nil {
		return r.sourceRowCount
	}
	return 0
}

func (m *model) isFullyLoaded(source *sourceFile) bool {
	return m.countLoadedRows(source) == len(source.rows)
}

// rerunRsync sends one file, which may be touched or grown, among others that must all be skipped.
func (m *model) rerunRsync() {
	source := m.pickRecentSource()
	if source == nil {
		return
	}
	change := pickRandom(m.random, []string{"unchanged", "touched", "grown"})
	if change != "unchanged" {
		source.modTime = m.nextModTime()
	}
	if change == "grown" {
		for _, r := range m.newRowsFor(source.header) {
			for _, k := range source.directory.keys {
				copyValue(r, source.directory.values, k.columnID)
			}
			source.rows = append(source.rows, r)
		}
	}
	remainder := source.rows[m.countLoadedRows(source):]
	if len(remainder) > 0 && m.hasRetypedColumn(source) {
		return
	}
	skipped := slices.DeleteFunc(m.listValidSources(), func(f *sourceFile) bool { return f == source || !m.isFullyLoaded(f) })
	m.random.Shuffle(len(skipped), func(i, j int) { skipped[i], skipped[j] = skipped[j], skipped[i] })
	skipped = skipped[:min(len(skipped), 5)]
	m.logOperation("rsync of %s, %s, with %d rows to load", source.getPath(), change, len(remainder))
	output, err := m.runRsync(append(slices.Clip(skipped), source))
	switch rows := m.convertRows(source, remainder); {
	case len(remainder) == 0:
		skipped = append(skipped, source)
	case rows == nil:
		if exit, isExit := errors.AsType[*exec.ExitError](err); !isExit || exit.ExitCode() != 23 || strings.Count(output, "Bad message") != 1 {
			m.t.Fatalf("rsync of a file with an unknown or missing column returned %v, expected exit status 23 and one EBADMSG:\n%s", err, output)
		}
		err = nil
	default:
		m.addLoad(source, "insert", rows)
	}
	if err != nil {
		m.t.Fatalf("rsync: %v\n%s", err, output)
	}
	for _, f := range skipped {
		if r := m.findNewestRecord(f); !slices.Equal(r.listPossibleModTimes(m.activeMount), []time.Time{f.modTime}) {
			r.earlierModTimes, r.modTimes = append(r.earlierModTimes, r.modTimes...), []time.Time{f.modTime}
			r.isCommittedByMount[m.activeMount.MountPoint] = false
		}
	}
	m.checkJSONLines(m.activeMount, m.table, m.tableState)
}

func (m *model) runRsync(sources []*sourceFile) (output string, err error) {
	arguments := []string{"--archive", "--relative"}
	for _, source := range sources {
		m.writeSourceFile(source)
		arguments = append(arguments, source.getPath())
	}
	rsync := exec.Command("rsync", append(arguments, m.activeMount.JoinPath(m.table))...)
	rsync.Dir, rsync.Env = m.sourceDirectory, append(os.Environ(), "LC_ALL=C")
	m.logOperation("%s", rsync)
	text, err := rsync.CombinedOutput()
	return string(text), err
}

func (m *model) writeSourceFile(source *sourceFile) (location string) {
	location = path.Join(m.sourceDirectory, source.getPath())
	m.activeMount.requireNoError(os.MkdirAll(path.Dir(location), 0o755))
	m.activeMount.requireNoError(source.writeTo(location))
	return location
}

// revertInsert makes two snapshots, and a rollback to the first restores its rows and its record.
func (m *model) revertInsert() {
	source, before := m.newSourceFile(partitionDirectory{}, m.columns, m.newRows()), m.cloneState()
	writeTimes := m.runFailingWriter(source, source.name, 2)
	m.addLoad(source, "insert", source.rows).modTimes = writeTimes
	m.recordRevertedSnapshot(before)
}

// revertOverwrite makes one snapshot, and rolls it back.
func (m *model) revertOverwrite() {
	if len(m.rows) == 0 {
		return
	}
	d, rows := m.newOverwriteScope()
	source, before := m.newSourceFile(d, m.columns, rows), m.cloneState()
	writeTimes := m.runFailingWriter(source, path.Join(d.path, ".overwrite-all", source.name), 1)
	m.removePartitionRows(d.keys, d.values)
	m.addLoad(source, "overwrite", rows).modTimes = writeTimes
	m.recordRevertedSnapshot(before)
}

// runFailingWriter runs a cat that closes its standard output after the whole source, and then exits with status 1.
func (m *model) runFailingWriter(source *sourceFile, target string, expectedSnapshotCount int) (writeTimes []time.Time) {
	m.logOperation("cat %q missing > %s", source.formatContent(), target)
	startedAt := time.Now()
	output, err := exec.Command("sh", "-c", `exec cat "$0" "$0.missing" >"$1"`,
		m.writeSourceFile(source), m.activeMount.JoinPath(m.table, target)).CombinedOutput()
	if exit, isExit := errors.AsType[*exec.ExitError](err); !isExit || exit.ExitCode() != 1 || strings.Count(string(output), "\n") != 1 {
		m.t.Fatalf("cat returned %v, expected exit status 1 for the missing file only:\n%s", err, output)
	}
	// cat sets no mtime, so the record has that of its last write.
	for t := startedAt.Truncate(time.Second); !t.After(time.Now()); t = t.Add(time.Second) {
		writeTimes = append(writeTimes, t)
	}
	previousCount := len(m.metadata.Snapshots)
	m.metadata = m.activeMount.readMetadata(m.table)
	if count := len(m.metadata.Snapshots) - previousCount; count != expectedSnapshotCount {
		m.t.Fatalf("a load and its revert made %d snapshots, expected %d", count, expectedSnapshotCount)
	}
	return writeTimes
}

// recordRevertedSnapshot saves the current tableState for the reverted snapshot, and restores the state before.
func (m *model) recordRevertedSnapshot(before tableState) {
	for _, s := range m.metadata.Snapshots {
		if _, isKnown := m.snapshots[s.ID]; !isKnown && s.ID != m.metadata.CurrentSnapshotID {
			m.recordSnapshot(s.ID)
		}
	}
	m.tableState = before
}

func (m *model) unlinkLoadedName() {
	source := m.pickRecentSource()
	if source == nil {
		return
	}
	m.logOperation("rm %s", source.getPath())
	m.activeMount.requireNoError(os.MkdirAll(m.activeMount.JoinPath(m.table, source.directory.path), 0o755))
	var expected error
	if m.findNewestRecord(source) == nil {
		expected = syscall.ENOENT
	}
	if err := syscall.Unlink(m.activeMount.JoinPath(m.table, source.getPath())); err != expected {
		m.t.Fatalf("rm of %s returned %v, expected %v", source.getPath(), err, expected)
	}
	for _, r := range m.loads {
		r.isRemoved = r.isRemoved || r.source == source
	}
}

// removeDirectory removes a directory that has no rows.
func (m *model) removeDirectory() {
	sources := slices.DeleteFunc(m.listValidSources(), func(f *sourceFile) bool { return f.directory.path == "" || m.hasRowsIn(f.directory) })
	if len(sources) == 0 || m.hasLaterSnapshot() {
		return
	}
	dir := pickRandom(m.random, sources).directory.path
	m.logOperation("rmdir %s", dir)
	m.activeMount.requireNoError(os.MkdirAll(m.activeMount.JoinPath(m.table, dir), 0o755))
	err := syscall.Rmdir(m.activeMount.JoinPath(m.table, dir))
	// A data file stays listed when delete files have deleted its rows.
	if err == syscall.ENOTEMPTY && len(m.checkFiles(m.activeMount, path.Join(m.table, dir),
		tableState{columns: m.columns, hasDeleteFiles: m.hasDeleteFiles})) > 0 {
		return
	}
	m.activeMount.requireNoError(err)
	m.clearDirectoryRecords(dir)
}

// expireUnobserved expires commits before the other mount has read them.
func (m *model) expireUnobserved() {
	for range 3 {
		pickRandom(m.random, []func(){
			m.insertRandomRows, m.insertRandomRows, m.overwriteAll, m.deletePartition, m.rollBackToSnapshot, m.compactTable, m.revertInsert,
		})()
		m.recordCurrentSnapshot()
	}
	m.runCtl("expire older than 0s keep 1")
	m.checkLoadHistory(m.otherMount)
}

func (m *model) deleteStateDirectory() {
	m.logOperation("remount, without the state directory")
	m.restartMount(func() error { return os.RemoveAll(m.activeMount.StateDir) })
	m.checkLoadHistory(m.activeMount)
}

// deleteHistoryDirectory deletes _icefs, as Trino's orphan removal does.
func (m *model) deleteHistoryDirectory() {
	m.checkLoadHistory(m.activeMount) // Now this mount has a copy of each file.
	removeHistory := func() error { return os.RemoveAll(path.Join(m.getLocation(), "_icefs")) }
	isMounted := m.random.IntN(4) == 0
	m.logOperation("delete _icefs, while mounted: %t", isMounted)
	// A running mount checks the load history files once a second. A new mount must check them immediately.
	deadline := time.Now()
	if isMounted {
		m.activeMount.requireNoError(removeHistory())
		deadline = deadline.Add(30 * time.Second)
	} else {
		m.restartMount(removeHistory)
	}
	for ; ; time.Sleep(50 * time.Millisecond) {
		if _, err := os.Stat(m.activeMount.JoinPath(m.table, "any.csv")); !errors.Is(err, fs.ErrNotExist) {
			m.t.Fatalf("stat of a name that was never loaded returned %v, expected ENOENT", err)
		}
		missing := m.listMissingHistoryFiles()
		if len(missing) == 0 {
			break
		} else if time.Now().After(deadline) {
			m.t.Fatalf("the load history files %v were not restored", missing)
		}
	}
	m.activeMount, m.otherMount = m.otherMount, m.activeMount
	m.deleteStateDirectory()
}

func (m *model) listMissingHistoryFiles() (missing []string) {
	meta := m.activeMount.readMetadata(m.table)
	for _, property := range slices.Sorted(maps.Keys(meta.Properties)) {
		if name, isAttachment := strings.CutPrefix(property, "icefs.attachment."); isAttachment {
			if _, err := os.Stat(path.Join(m.getLocation(), "_icefs", meta.TableUUID, name)); err != nil {
				missing = append(missing, name)
			}
		}
	}
	return missing
}

// checkLoadHistory compares .meta/loads.csv, and stat of every name that was ever sent, with the model.
func (m *model) checkLoadHistory(mnt testMount) {
	m.logOperation("  read the load history in %s", mnt.MountPoint)
	lines, records := m.readMetaFile(mnt, m.table, "loads.csv"), m.listLiveRecords()
	// The files of one commit have no order.
	for start := 0; start < len(lines); {
		end := start + 1
		for end < len(lines) && lines[end]["snapshot_id"] == lines[start]["snapshot_id"] {
			end++
		}
		slices.SortFunc(lines[start:end], func(a, b textRecord) int {
			return cmp.Or(len(a["name"])-len(b["name"]), strings.Compare(a["name"], b["name"]))
		})
		start = end
	}
	var actual, expected []string
	for _, l := range lines {
		actual = append(actual, strings.Join([]string{l["directory"], l["name"], l["size"], l["snapshot_id"], l["row_count"], l["operation"]}, ","))
	}
	for _, r := range records {
		expected = append(expected, fmt.Sprintf("%s,%s,%d,%d,%d,%s", r.source.directory.path, r.source.name, r.size, r.snapshotID, r.rowCount, r.operation))
	}
	if !slices.Equal(actual, expected) {
		m.t.Fatalf("loads.csv in %s has\n%s\nexpected\n%s", mnt.MountPoint, strings.Join(actual, "\n"), strings.Join(expected, "\n"))
	}
	for i, r := range records {
		modTime, err := time.Parse(time.RFC3339, lines[i]["mtime"])
		mnt.requireNoError(err)
		m.checkModTime(mnt, r, modTime)
	}
	for _, source := range m.listValidSources() {
		r := m.findNewestRecord(source)
		switch info, err := os.Stat(mnt.JoinPath(m.table, source.getPath())); {
		case errors.Is(err, fs.ErrNotExist) && (r == nil || !m.canResolve(mnt, source.directory)):
		case r == nil || err != nil:
			m.t.Fatalf("stat of %s in %s returned %v, and its record is %+v", source.getPath(), mnt.MountPoint, err, r)
		case info.Size() != int64(r.size):
			m.t.Fatalf("%s in %s has size %d, expected %d", source.getPath(), mnt.MountPoint, info.Size(), r.size)
		default:
			m.checkModTime(mnt, r, info.ModTime())
		}
	}
}

// canResolve calls stat, since a directory without rows exists in some mounts only.
func (m *model) canResolve(mnt testMount, d partitionDirectory) bool {
	_, err := os.Stat(mnt.JoinPath(m.table, d.path))
	return err == nil || d.path == "" || m.hasRowsIn(d)
}

func (m *model) checkModTime(mnt testMount, r *loadRecord, actual time.Time) {
	if expected := r.listPossibleModTimes(mnt); !slices.ContainsFunc(expected, actual.Truncate(time.Second).Equal) {
		m.t.Fatalf("%s in %s has mtime %v, expected one of %v", r.source.getPath(), mnt.MountPoint, actual.UTC(), expected)
	}
}
