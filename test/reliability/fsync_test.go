package reliability

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"icefs/test/mounttest"
)

// SIGKILL leaves the page cache intact, so only a system call trace shows which data a power failure would lose.
func TestCommitIsDurableBeforeItIsVisibleOrAcknowledged(t *testing.T) {
	strace, err := exec.LookPath("strace")
	mounttest.RequireDependency(t, err)
	m, tracePath := newUnstartedMount(t), filepath.Join(t.TempDir(), "trace")
	// The injected delay exposes an fsync whose completion is not awaited.
	m.Wrapper = []string{
		strace, "-f", "--seccomp-bpf", "-qq", "-y", "-s", "0", "-o", tracePath, "-e", "inject=fsync,fdatasync:delay_enter=3000", "-e",
		"trace=openat,mkdirat,write,pwrite64,writev,copy_file_range,ftruncate,fsync,fdatasync,renameat,renameat2,linkat,unlinkat,newfstatat",
	}
	m.startWithNamespace()
	operationCount := 0
	markAcknowledged := func(err error) {
		t.Helper()
		m.requireNoError(err)
		// The daemon looks up this table in the warehouse, which adds a marker to the trace.
		operationCount++
		_, _ = os.Stat(m.JoinPath("db", fmt.Sprintf("acknowledged%d", operationCount)))
	}
	for round := range getStepCount(1, 20) {
		table := fmt.Sprintf("db/t%d", round)
		markAcknowledged(m.RunCtl("db", fmt.Sprintf("create table t%d %s tblproperties ('format-version'='%d')", round, simpleColumns, 3-round%3)))
		markAcknowledged(m.writeFile(table+"/1.csv", formatSimpleRows(makeSequence(0, 10))))
		markAcknowledged(m.RunCtl(table, "add part; add bucket(2, id)"))
		markAcknowledged(m.writeFile(table+"/2.csv", formatSimpleRows(makeSequence(10, 20_000))))
		m.requireNoError(m.writeFile(table+"/3.csv.tmp", formatSimpleRows(makeSequence(30_000, 10))))
		markAcknowledged(os.Rename(m.JoinPath(table, "3.csv.tmp"), m.JoinPath(table, "3.csv")))
		markAcknowledged(m.writeFile(table+"/.overwrite/4.csv", formatSimpleRows([]int{4})))
		markAcknowledged(m.RunCtl(table, "delete part=1"))
		markAcknowledged(m.RunCtl(table, "compact"))
		markAcknowledged(m.RunCtl(table, "expire older than 0s"))
	}
	m.Stop()

	text, err := os.ReadFile(tracePath)
	m.requireNoError(err)
	calls := parseTrace(string(text))
	checker := replayTrace(m.Warehouse, calls)
	for _, violation := range checker.violations {
		t.Error(violation)
	}
	if checker.commitCount != operationCount || len(checker.markers) != operationCount {
		t.Fatalf("the trace shows %d commits and %d markers for %d operations", checker.commitCount, len(checker.markers), operationCount)
	}
	// Removing the syncs of one file type from the trace must produce a violation, which shows that the check can fail.
	for _, file := range []string{".parquet>", ".avro>", ".tmp>", "/metadata>", "/data>", "/part=1>"} {
		callsWithoutSync := slices.DeleteFunc(slices.Clone(calls), func(c tracedCall) bool {
			return strings.HasSuffix(c.name, "sync") && strings.Contains(c.text, file)
		})
		if len(replayTrace(m.Warehouse, callsWithoutSync).violations) == 0 {
			t.Errorf("the check reports no violation without the syncs of %s", file)
		}
	}
	t.Logf("%d commits", checker.commitCount)
}

// tracedCall is a system call, with the indexes of the trace lines at which it started and ended.
type tracedCall struct {
	name, text         string
	startLine, endLine int
}

var (
	callPattern          = regexp.MustCompile(`^(\d+) +(?:<\.\.\. \w+ resumed>|(\w+)\()(.*)$`)
	quotedPattern        = regexp.MustCompile(`"([^"]*)"`)
	fdPattern            = regexp.MustCompile(`\d+<([^>]*)>`)
	metadataFilePattern  = regexp.MustCompile(`/v\d+\.metadata\.json$`)
	temporaryFilePattern = regexp.MustCompile(`/\.\w+\.tmp`)
	markerPattern        = regexp.MustCompile(`acknowledged\d+`)
)

// parseTrace returns the calls in the worst-case order of their effects: link, unlink, rename and stat take effect when they
// start, and all other calls, such as fsync and write, when they end.
func parseTrace(trace string) []tracedCall {
	var calls []tracedCall
	unfinishedByPID := map[string]tracedCall{}
	for lineIndex, line := range strings.Split(trace, "\n") {
		match := callPattern.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		c := tracedCall{name: match[2], startLine: lineIndex}
		if c.name == "" {
			c = unfinishedByPID[match[1]]
		}
		text, isUnfinished := strings.CutSuffix(match[3], "<unfinished ...>")
		if c.text, c.endLine = c.text+text, lineIndex; isUnfinished {
			unfinishedByPID[match[1]] = c
		} else {
			calls = append(calls, c)
		}
	}
	getEffectLine := func(c tracedCall) int {
		if strings.Contains(c.name, "link") || strings.HasPrefix(c.name, "rename") || c.name == "newfstatat" {
			return c.startLine
		}
		return c.endLine
	}
	slices.SortStableFunc(calls, func(a, b tracedCall) int { return getEffectLine(a) - getEffectLine(b) })
	return calls
}

// durabilityChecker tracks the files under root that are not yet durable.
type durabilityChecker struct {
	root string
	// unsyncedData and unsyncedEntries map a path to the trace line that last modified its content or its directory entry.
	unsyncedData, unsyncedEntries map[string]int
	markers                       map[string]bool
	commitCount                   int
	violations                    []string
}

func replayTrace(root string, calls []tracedCall) *durabilityChecker {
	d := &durabilityChecker{root: root, unsyncedData: map[string]int{}, unsyncedEntries: map[string]int{}, markers: map[string]bool{}}
	// An empty temporary file that replaces an old version is a tombstone: a deletion, not a publication.
	isEmpty := map[string]bool{}
	for _, c := range calls {
		if c.name == "write" && strings.Contains(c.text, `.tmp>, "", 0`) {
			isEmpty[temporaryFilePattern.FindString(c.text)] = true
		}
	}
	for _, c := range calls {
		if temporaryPath := temporaryFilePattern.FindString(c.text); !isEmpty[temporaryPath] {
			d.applyCall(c)
		} else if strings.HasPrefix(c.name, "rename") {
			d.requireDurable("the tombstone "+temporaryPath, "")
		}
	}
	return d
}

func (d *durabilityChecker) applyCall(c tracedCall) {
	var paths []string
	for _, match := range quotedPattern.FindAllStringSubmatch(c.text, -1) {
		paths = append(paths, match[1])
	}
	if marker := markerPattern.FindString(c.text); marker != "" {
		d.markers[marker] = true
		d.requireDurable(marker, "")
	}
	if strings.Contains(c.text, "= -1 ") || !strings.Contains(c.text, d.root) {
		return
	}
	switch c.name {
	case "openat", "mkdirat":
		if c.name == "mkdirat" || strings.Contains(c.text, "O_CREAT") {
			d.unsyncedEntries[paths[0]] = c.endLine
		}
	case "write", "pwrite64", "writev", "ftruncate", "copy_file_range":
		files := fdPattern.FindAllStringSubmatch(c.text, -1)
		d.unsyncedData[files[len(files)-1][1]] = c.endLine
	case "fsync", "fdatasync":
		syncedPath := fdPattern.FindStringSubmatch(c.text)[1]
		maps.DeleteFunc(d.unsyncedData, func(file string, modifiedLine int) bool { return file == syncedPath && modifiedLine < c.startLine })
		maps.DeleteFunc(d.unsyncedEntries, func(file string, modifiedLine int) bool {
			return path.Dir(file) == syncedPath && modifiedLine < c.startLine
		})
	case "unlinkat":
		if _, isUnsynced := d.unsyncedEntries[paths[0]]; !isUnsynced && !strings.HasPrefix(path.Base(paths[0]), ".") {
			// If a power failure undid the expiry's commit, the metadata would reference deleted files.
			d.requireDurable("the deletion of "+paths[0], "")
		}
		d.untrackFile(paths[0])
	case "renameat", "renameat2", "linkat":
		if metadataFilePattern.MatchString(paths[1]) {
			d.requireDurable("the publication of "+paths[1], paths[0])
			d.unsyncedEntries[paths[1]] = c.endLine
			d.commitCount++
		}
		d.untrackFile(paths[0])
	}
}

func (d *durabilityChecker) untrackFile(file string) {
	delete(d.unsyncedData, file)
	delete(d.unsyncedEntries, file)
}

// requireDurable records a violation for each unsynced path. Only the entries of temporaryPath and its ancestors are exempt.
func (d *durabilityChecker) requireDurable(event, temporaryPath string) {
	for file := range d.unsyncedData {
		d.violations = append(d.violations, "the content of "+file+" was not synced before "+event)
		delete(d.unsyncedData, file)
	}
	for file := range d.unsyncedEntries {
		if file != temporaryPath && !strings.HasPrefix(temporaryPath, file+"/") && file != d.root {
			d.violations = append(d.violations, "the directory entry of "+file+" was not synced before "+event)
			delete(d.unsyncedEntries, file)
		}
	}
}
