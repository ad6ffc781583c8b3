package reliability

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"icefs/test/mounttest"
)

// Each table has a separate random stream, so that -run with its subtest name reproduces a failure.
func TestEveryViewEqualsTheModel(t *testing.T) {
	_, err := exec.LookPath("rsync")
	mounttest.RequireDependency(t, err)
	// The cache is small, so that materialized files are evicted and regenerated.
	flags := []string{"--allow-delete", "--cache-size", "512KiB"}
	// singleMount uses the default --refresh, and must still show its own commits immediately.
	singleMount := newUnstartedMount(t, flags...).startWithNamespace()
	flags = append(flags, "--refresh", "0s")
	first, second := newUnstartedMount(t, flags...).startWithNamespace(), newUnstartedMount(t, flags...)
	second.Warehouse = first.Warehouse
	second.startWithNamespace()
	completedCount, totalStepCount := 0, getStepCount(180, 100_000)
	stepsPerTable := min(100, totalStepCount/3) // at least one table of each format version
	for tableIndex := 0; tableIndex*stepsPerTable < totalStepCount; tableIndex++ {
		t.Run(fmt.Sprintf("table%d", tableIndex), func(t *testing.T) {
			a, b := singleMount.Mount, singleMount.Mount
			if tableIndex%2 == 1 {
				a, b = first.Mount, second.Mount
			}
			m := newModel(t, tableIndex, testMount{a, t}, testMount{b, t})
			for step := 1; step <= stepsPerTable; step++ {
				// Format version 1 has no delete files, so its rounds are shorter.
				m.runStep(step%9 == 0 || step%3 == 0 && m.formatVersion > 1)
				if completedCount++; m.random.IntN(3) == 0 {
					pickRandom(m.random, m.listViewChecks())()
				}
			}
			m.checkAllViews()
			m.firstMount.mustRunCtl("db", "drop table "+filepath.Base(m.table)+" purge")
		})
	}
	t.Logf("%d operations", completedCount)
}

// model is the expected state of one table, and the two mounts of its warehouse, which may be the same mount.
type model struct {
	tableState
	t                       *testing.T
	random                  *rand.Rand
	firstMount, secondMount testMount
	table                   string
	sampleOffset            int
	counter                 int // numbers the rows, files and tags
	lastColumnID            int
	formatVersion           int
	isUpgradable            bool

	spec []partitionKey
	// keysBySpec has every spec so far, and specsBySnapshot the ids of those with live files in each snapshot.
	keysBySpec      map[int][]partitionKey
	specsBySnapshot map[int64][]int
	// usedSourceColumns and usedFieldNames have the column ids and partition field names of all specs so far.
	usedSourceColumns       map[int]bool
	usedFieldNames          map[string]bool
	metadata                tableMetadata
	snapshots               map[int64]tableState
	tags                    map[string]int64
	isMergeOnRead           bool
	activeMount, otherMount testMount // chosen for each step
	operationLog            []string

	// parentIDs has the parent of every snapshot so far, expired or not.
	parentIDs map[int64]int64
	// formerNames has the earlier names of each column, by ID.
	formerNames map[int][]string
	// sources are written to sourceDirectory when a program needs them.
	sources         []*sourceFile
	sourceDirectory string
	allRecords      []*loadRecord

	// mappedColumns is the name mapping, which is nil before the first import.
	mappedColumns     map[string]column
	importDirectory   string
	engineCommitCount int
	// scheduledOperations has the remaining operations of this round.
	scheduledOperations []func()
	roundCount          int
}

func newModel(t *testing.T, tableIndex int, first, second testMount) *model {
	m := &model{
		columns: []column{{idFieldID, "id", "bigint"}, {2, "loc", "string"}, {3, "ts", "timestamp"}, {4, "n", "int"}},
		t:       t, random: newRandom(tableIndex), firstMount: first, secondMount: second, activeMount: first,
		table: fmt.Sprintf("db/t%d", tableIndex), sampleOffset: tableIndex * 3, counter: 3, lastColumnID: 4,
		formatVersion: tableIndex%3 + 1, isUpgradable: tableIndex%4 == 1,
		usedSourceColumns: map[int]bool{}, usedFieldNames: map[string]bool{},
		keysBySpec: map[int][]partitionKey{}, specsBySnapshot: map[int64][]int{},
		snapshots: map[int64]tableState{}, tags: map[string]int64{},
		parentIDs: map[int64]int64{}, formerNames: map[int][]string{}, sourceDirectory: t.TempDir(), importDirectory: t.TempDir(),
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the operations:\n%s", strings.Join(m.operationLog, "\n"))
		}
	})
	createStatement := fmt.Sprintf("create table t%d (id bigint primary key, loc string, ts timestamp, n int) tblproperties ('format-version'='%d', 'commit.manifest.min-count-to-merge'='%d'%s)",
		tableIndex, m.formatVersion, pickRandom(m.random, []int{2, 5, 100}), pickRandom(m.random, []string{"", "", "", ", 'write.metadata.metrics.default'='none'"}))
	m.logOperation("%s", createStatement)
	first.mustRunCtl("db", createStatement)
	return m
}

func (m *model) logOperation(format string, args ...any) {
	m.operationLog = append(m.operationLog, fmt.Sprintf(format, args...))
}

func (m *model) getLocation() string { return filepath.Join(m.firstMount.Warehouse, m.table) }

func (m *model) nextNumber() int {
	m.counter++
	return m.counter
}

// runStep runs one random operation, through either mount, and records the snapshot that it creates.
func (m *model) runStep(isScheduled bool) {
	m.pickMounts()
	if isScheduled {
		m.popScheduledOperation()()
	} else {
		m.pickMountOperation()()
	}
	m.recordCurrentSnapshot()
}

func (m *model) pickMounts() {
	m.activeMount, m.otherMount = m.firstMount, m.secondMount
	if m.random.IntN(4) == 0 {
		m.activeMount, m.otherMount = m.secondMount, m.firstMount
		m.logOperation("through the second mount:")
	}
}

// popScheduledOperation returns each of its operations once in a round, in random order, so that a short run has them all.
func (m *model) popScheduledOperation() func() {
	if len(m.scheduledOperations) == 0 {
		if m.roundCount++; m.roundCount == 2 && m.isUpgradable && m.formatVersion < 3 {
			m.upgradeFormatVersion()
		}
		m.scheduledOperations = m.listEngineOperations()
		for _, point := range []pausePoint{afterRootListing, betweenDirectories, beforeReading} {
			m.scheduledOperations = append(m.scheduledOperations, func() { m.walkDuringCommits(point) })
		}
		m.random.Shuffle(len(m.scheduledOperations), func(i, j int) {
			m.scheduledOperations[i], m.scheduledOperations[j] = m.scheduledOperations[j], m.scheduledOperations[i]
		})
	}
	operation := m.scheduledOperations[0]
	m.scheduledOperations = m.scheduledOperations[1:]
	return operation
}

// listEngineOperations returns the commits by another engine that the table's format version allows.
func (m *model) listEngineOperations() []func() {
	operations := []func(){
		func() { m.importFile(false) },
		func() { m.addIdentityField(); m.importFile(false) },
		func() { m.addIdentityField(); m.importFile(true) },
	}
	switch m.formatVersion {
	case 1:
		return operations
	case 2:
		operations = append(operations, m.deletePositionsInFile, m.deletePositionsInPartition)
	default:
		operations = append(operations, m.addDeletionVectors, m.replaceDeletionVector)
	}
	return append(operations, m.deleteNullKey, m.upsertRow, m.rewriteWithOldSequenceNumber,
		func() { m.deleteEqualRowsGlobally(1) }, func() { m.deleteEqualRowsGlobally(2 + m.random.IntN(2)) },
		func() { m.deleteEqualRowsInPartition(1) }, func() { m.deleteEqualRowsInPartition(2 + m.random.IntN(2)) })
}

func (m *model) pickMountOperation() func() {
	operations := []struct {
		weight int
		do     func()
	}{
		{40, m.insertRandomRows}, {10, m.insertUnderPath}, {10, m.insertBatch}, {4, m.insertBadRow},
		{16, m.overwritePartitions}, {10, m.overwriteAll}, {16, m.deletePartition}, {2, m.truncateTable}, {8, m.removeFile},
		{24, m.evolveSpec}, {16, m.evolveSchema}, {6, m.createOrDropTag}, {10, m.rollBackToSnapshot},
		{10, m.compactTable}, {6, m.expireSnapshots}, {3, m.removeOrphans}, {1, m.remountWarehouse},
		{30, m.rerunRsync}, {4, m.revertInsert}, {4, m.revertOverwrite}, {5, m.unlinkLoadedName}, {3, m.removeDirectory},
		{20, m.upsertRows}, {10, m.deleteWhere}, {4, m.setWriteModes}, {12, m.writeToBranch}, {4, m.publishOrDropBranch},
		{3, m.expireUnobserved}, {1, m.deleteStateDirectory}, {1, m.deleteHistoryDirectory},
	}
	totalWeight := 0
	for _, op := range operations {
		totalWeight += op.weight
	}
	choice := m.random.IntN(totalWeight)
	for _, op := range operations {
		if choice -= op.weight; choice < 0 {
			return op.do
		}
	}
	panic("the choice exceeds the total weight")
}

func (m *model) recordCurrentSnapshot() {
	previousCount := len(m.metadata.Snapshots)
	m.metadata = m.activeMount.readMetadata(m.table)
	if len(m.metadata.Snapshots) > previousCount+1 {
		m.t.Fatalf("one operation created %d snapshots, expected at most 1", len(m.metadata.Snapshots)-previousCount)
	}
	if _, isKnown := m.snapshots[m.metadata.CurrentSnapshotID]; !isKnown && m.metadata.CurrentSnapshotID > 0 {
		m.recordSnapshot(m.metadata.CurrentSnapshotID)
	}
	m.keysBySpec[m.metadata.SpecID] = slices.Clone(m.spec)
}

// recordSnapshot saves the current tableState as the expected content of snapshot id.
func (m *model) recordSnapshot(id int64) {
	for _, r := range m.loads {
		r.snapshotID = cmp.Or(r.snapshotID, id)
	}
	for _, s := range m.metadata.Snapshots {
		if s.ID == id {
			m.parentIDs[id] = s.ParentID
		}
	}
	m.snapshots[id], m.specsBySnapshot[id] = m.cloneState(), m.listLiveSpecs(id)
}

func (m *model) remountWarehouse() {
	deletesCache := m.random.IntN(2) == 0
	m.logOperation("remount, without the cache: %t", deletesCache)
	m.restartMount(func() error {
		if !deletesCache {
			return nil
		}
		return os.RemoveAll(m.activeMount.CacheDir)
	})
}

func (m *model) restartMount(whileUnmounted func() error) {
	m.activeMount.Stop()
	m.markModTimesCommitted(m.activeMount)
	m.activeMount.requireNoError(whileUnmounted())
	m.activeMount.Start()
}
