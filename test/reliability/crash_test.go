package reliability

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const (
	rowsPerLoad   = 100
	killsPerTable = 20
	// overwrittenPartition is written only by overwritePartition.
	overwrittenPartition = "part=9"
)

func TestKilledDaemonLosesAndDuplicatesNoRows(t *testing.T) {
	m := newUnstartedMount(t).startWithNamespace()
	r, killCount := newRandom(0), getStepCount(10, 1000)
	var c *crashWorkload
	var counts loadCounts
	for killIndex := range killCount {
		if killIndex%killsPerTable == 0 {
			c = &crashWorkload{testMount: m, table: fmt.Sprintf("db/t%d", killIndex), counts: &counts}
			m.mustRunCtl("db", fmt.Sprintf("create table t%d %s partitioned by (part) tblproperties ('format-version'='%d')",
				killIndex, simpleColumns, 3-killIndex/killsPerTable%3))
			c.upserts = newUpsertWorkload(m, fmt.Sprintf("u%d", killIndex), 3-killIndex/killsPerTable%3)
			m.mustRunCtl("db", fmt.Sprintf("create table b%d %s partitioned by (part)", killIndex, simpleColumns))
			m.mustRunCtl(fmt.Sprintf("db/b%d", killIndex), "create branch "+branchName)
			c.branch = &crashWorkload{
				testMount: m, table: fmt.Sprintf("db/b%d@%s", killIndex, branchName), counts: &counts, possibleOverwriteIDs: []int{0},
			}
		}
		c.writeUntilKilled(r)
		m.Start()
		c.checkRecovery()
		c.upserts.checkRecovery()
		c.branch.checkRecovery()
		if killIndex%killsPerTable == killsPerTable-1 || killIndex == killCount-1 {
			c.checkMaintenanceRemovesOrphans()
		}
	}
	t.Logf("%d kills; %d loads were acknowledged; of the interrupted loads, %d were committed completely and %d not at all",
		killCount, counts.acknowledged, counts.committed, counts.notCommitted)
}

type loadCounts struct{ acknowledged, committed, notCommitted int }

// loadAttempt is one commit of rowsPerLoad rows, with consecutive ids from firstID.
type loadAttempt struct {
	firstID        int
	isAcknowledged bool
	// recordPath is the name under which a single file is inserted. stat succeeds on it if the load record exists.
	recordPath string
	// retry repeats the rename of the load's scratch file or directory.
	retry func() error
}

// crashWorkload writes to one table while the daemon is killed, and tracks the rows that the table must have.
type crashWorkload struct {
	testMount
	table   string
	counts  *loadCounts
	upserts *upsertWorkload
	// branch commits scratch directories to a branch of another table.
	branch *crashWorkload

	loadCount      atomic.Int64
	mu             sync.Mutex
	committedIDs   []int          // found by earlier checks, outside overwrittenPartition
	uncheckedLoads []*loadAttempt // since the last check
	// possibleOverwriteIDs has the firstID of each load that overwrittenPartition may contain, or 0 for an empty partition.
	possibleOverwriteIDs []int
}

func (c *crashWorkload) newLoad() (*loadAttempt, []int) {
	l := &loadAttempt{firstID: int(c.loadCount.Add(1)) * rowsPerLoad}
	return l, makeSequence(l.firstID, rowsPerLoad)
}

func (c *crashWorkload) runLoad(l *loadAttempt, commit func() error) error {
	err := commit()
	c.mu.Lock()
	defer c.mu.Unlock()
	l.isAcknowledged, c.uncheckedLoads = err == nil, append(c.uncheckedLoads, l)
	return err
}

func (c *crashWorkload) copyFile() error {
	l, ids := c.newLoad()
	l.recordPath = fmt.Sprintf("%s/%d.csv", c.table, l.firstID)
	return c.runLoad(l, func() error { return c.writeFile(l.recordPath, formatSimpleRows(ids)) })
}

func (c *crashWorkload) renameFile() error {
	l, ids := c.newLoad()
	l.recordPath = fmt.Sprintf("%s/%d.csv", c.table, l.firstID)
	if err := c.writeFile(l.recordPath+".tmp", formatSimpleRows(ids)); err != nil {
		return err
	}
	l.retry = func() error { return syscall.Rename(c.JoinPath(l.recordPath+".tmp"), c.JoinPath(l.recordPath)) }
	return c.runLoad(l, l.retry)
}

func (c *crashWorkload) renameDirectory() error {
	l, ids := c.newLoad()
	scratchDir := fmt.Sprintf("%s/_job%d", c.table, l.firstID)
	err := errors.Join(os.Mkdir(c.JoinPath(scratchDir), 0o755),
		c.writeFile(scratchDir+"/a.csv", formatSimpleRows(ids[:30])), c.writeFile(scratchDir+"/b.csv", formatSimpleRows(ids[30:])))
	if err != nil {
		return err
	}
	l.retry = func() error {
		return syscall.Rename(c.JoinPath(scratchDir), c.JoinPath(c.table, path.Base(scratchDir)[1:]))
	}
	return c.runLoad(l, l.retry)
}

// overwritePartition uses negative ids, to distinguish its rows from inserted ones.
func (c *crashWorkload) overwritePartition() error {
	l, ids := c.newLoad()
	text := "id\n"
	for _, id := range ids {
		text += fmt.Sprintln(-id)
	}
	c.possibleOverwriteIDs = append(c.possibleOverwriteIDs, l.firstID)
	dir := path.Join(c.table, overwrittenPartition)
	err := os.MkdirAll(c.JoinPath(dir), 0o755)
	if err == nil {
		err = c.writeFile(dir+"/.overwrite-all/next.csv", text)
	}
	if err == nil {
		c.possibleOverwriteIDs = []int{l.firstID}
	}
	return err
}

func (c *crashWorkload) runMaintenance(r *rand.Rand) error {
	// A statement may fail with EBUSY after a concurrent commit, which leaves the table unchanged.
	err := c.RunCtl(c.table, pickRandom(r, []string{"compact", "expire older than 0s keep 20", "remove orphans older than 0s"}))
	if errors.Is(err, syscall.EBUSY) {
		return nil
	}
	return err
}

// writeUntilKilled kills the daemon at a random delay after a random number of operations. The delay is scaled to the mean
// operation time, so that the kill points are the same on slow and fast machines.
func (c *crashWorkload) writeUntilKilled(r *rand.Rand) {
	if c.possibleOverwriteIDs == nil {
		c.possibleOverwriteIDs = []int{0}
	}
	maintenanceRandom := rand.New(rand.NewPCG(r.Uint64(), 0))
	writers := []func() error{
		c.copyFile, c.renameFile, c.renameDirectory, c.overwritePartition, func() error { return c.runMaintenance(maintenanceRandom) },
		c.upserts.runStep, c.branch.renameDirectory,
	}
	r.Shuffle(len(writers), func(i, j int) { writers[i], writers[j] = writers[j], writers[i] })
	var (
		isKilled    atomic.Bool
		writerGroup sync.WaitGroup
	)
	completions := make(chan struct{}, 1000)
	for _, write := range writers[:1+r.IntN(len(writers))] {
		writerGroup.Go(func() {
			for !isKilled.Load() {
				if err := write(); err != nil && !isKilled.Load() {
					c.t.Errorf("before the kill: %v", err)
				}
				select {
				case completions <- struct{}{}:
				default:
				}
			}
		})
	}
	startTime, operationCount := time.Now(), 1+r.IntN(6)
	for range operationCount {
		<-completions
	}
	time.Sleep(time.Duration(r.Float64() * float64(time.Since(startTime)) / float64(operationCount)))
	isKilled.Store(true)
	c.Kill()
	writerGroup.Wait()
}

func (c *crashWorkload) checkRecovery() {
	if c.t.Failed() {
		c.t.FailNow()
	}
	ids, err := readCSVIDs(c.JoinPath(c.table))
	c.requireNoError(err)
	for _, l := range c.uncheckedLoads {
		_, isCommitted := slices.BinarySearch(ids, l.firstID)
		switch {
		case l.isAcknowledged && !isCommitted:
			c.t.Fatalf("load %d was acknowledged, but its rows are missing", l.firstID)
		case l.isAcknowledged:
			c.counts.acknowledged++
		case isCommitted:
			c.counts.committed++
		default:
			c.counts.notCommitted++
		}
		if l.recordPath != "" {
			if _, err := os.Stat(c.JoinPath(l.recordPath)); isCommitted != (err == nil) {
				c.t.Fatalf("load %d: isCommitted is %t, but stat of its recordPath returned %v", l.firstID, isCommitted, err)
			}
		}
		// A client retries a failed rename. The rows must then be in the table exactly once.
		if !l.isAcknowledged && l.retry != nil {
			if err := l.retry(); err != nil && (!isCommitted || !errors.Is(err, fs.ErrNotExist)) {
				c.t.Fatalf("load %d: isCommitted is %t, and the retried rename returned %v", l.firstID, isCommitted, err)
			}
			isCommitted = true
		}
		if isCommitted {
			c.committedIDs = append(c.committedIDs, makeSequence(l.firstID, rowsPerLoad)...)
		}
	}
	slices.Sort(c.committedIDs)
	overwriteID := 0
	if len(ids) > 0 && ids[0] < 0 {
		overwriteID = -ids[0] - rowsPerLoad + 1
	}
	if !slices.Contains(c.possibleOverwriteIDs, overwriteID) {
		c.t.Fatalf("%s contains load %d, expected one of %v", overwrittenPartition, overwriteID, c.possibleOverwriteIDs)
	}
	c.uncheckedLoads, c.possibleOverwriteIDs = nil, []int{overwriteID}
	c.requireIDs(c.table, c.listExpectedIDs())
}

func (c *crashWorkload) listExpectedIDs() []int {
	if c.possibleOverwriteIDs[0] == 0 {
		return c.committedIDs
	}
	return append(makeSequence(-c.possibleOverwriteIDs[0]-rowsPerLoad+1, rowsPerLoad), c.committedIDs...)
}

// checkMaintenanceRemovesOrphans expects only live data files to remain after expiry and orphan removal.
func (c *crashWorkload) checkMaintenanceRemovesOrphans() {
	tableLocation := path.Join(c.Warehouse, c.table)
	c.mustRunCtl(c.table, "expire older than 0s")
	backdateFiles(c.t, tableLocation)
	c.mustRunCtl(c.table, "remove orphans")
	c.requireIDs(c.table, c.listExpectedIDs())
	liveFiles, err := readTree(c.JoinPath(c.table + "@stored"))
	c.requireNoError(err)
	if storedFiles := listFiles(c.t, path.Join(tableLocation, "data")); len(storedFiles) != len(liveFiles) {
		c.t.Fatalf("%d data files are live, but %d are in the warehouse: %v", len(liveFiles), len(storedFiles), storedFiles)
	}
	c.mustRunCtl("db", "drop table "+path.Base(c.table)+" purge")
}
