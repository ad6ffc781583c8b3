// Package reliability tests the guarantees in docs/reliability.md through real
// mounts. Each test is seeded by -seed and has two sizes: go test runs the quick
// one, and -long the long one.
//
// The tests do not run in parallel. A child process of one test would briefly
// inherit another test's open descriptors, and so delay their last close.
package reliability

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"icefs/test/mounttest"
)

var (
	isLongRun         = flag.Bool("long", false, "run the long size of each reliability test")
	seed              = flag.Uint64("seed", 1, "seed of the random choices")
	stepCountOverride = flag.Int("steps", 0, "number of operations, kills, rounds or seconds; overrides the test's size")
)

func TestMain(m *testing.M) {
	if os.Getenv(walkerEnvName) != "" {
		serveWalker()
		return
	}
	os.Exit(mounttest.RunTests(m))
}

// getStepCount returns the value of -steps if it is set, longCount with -long, and otherwise quickCount.
func getStepCount(quickCount, longCount int) int {
	switch {
	case *stepCountOverride > 0:
		return *stepCountOverride
	case *isLongRun:
		return longCount
	}
	return quickCount
}

func newRandom(stream int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(stream))) }

func pickRandom[T any](r *rand.Rand, choices []T) T { return choices[r.IntN(len(choices))] }

// testMount is a mounttest.Mount whose helper methods fail the test on an error.
type testMount struct {
	*mounttest.Mount
	t *testing.T
}

// newUnstartedMount returns a mount whose log is checked for panics and data races when the test ends.
func newUnstartedMount(t *testing.T, flags ...string) testMount {
	t.Helper()
	m := testMount{mounttest.NewUnstarted(t, flags...), t}
	t.Cleanup(func() {
		log := m.ReadLog()
		for _, marker := range []string{"\npanic: ", "fatal error: ", "DATA RACE"} {
			if index := strings.Index(log, marker); index >= 0 {
				t.Errorf("the daemon failed:\n%s", log[index:min(index+6000, len(log))])
			}
		}
		if t.Failed() {
			t.Logf("seed %d; the end of the log of %s:\n%s", *seed, m.MountPoint, log[max(0, len(log)-1500):])
		}
	})
	return m
}

// startWithNamespace starts the daemon, and creates the namespace db.
func (m testMount) startWithNamespace() testMount {
	m.t.Helper()
	m.Start()
	m.requireNoError(os.MkdirAll(m.JoinPath("db"), 0o755))
	return m
}

func (m testMount) requireNoError(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m testMount) mustRunCtl(dir, statement string) {
	m.t.Helper()
	if err := m.RunCtl(dir, statement); err != nil {
		m.t.Fatalf("%s: %v", statement, err)
	}
}

// writeFile writes a file as cp does, and returns the error of close too.
func (m testMount) writeFile(name, content string) error {
	return os.WriteFile(m.JoinPath(name), []byte(content), 0o644)
}

// assertLoggedSince expects one of phrases in the log output that follows previousLog.
func (m testMount) assertLoggedSince(previousLog string, phrases ...string) {
	m.t.Helper()
	newLog := strings.TrimPrefix(m.ReadLog(), previousLog)
	for _, phrase := range phrases {
		if strings.Contains(newLog, phrase) {
			return
		}
	}
	m.t.Errorf("the new log output contains none of %q:\n%.1000s", phrases, newLog)
}

// tableMetadata is the subset of a table metadata file that the tests use.
type tableMetadata struct {
	TableUUID         string             `json:"table-uuid"`
	Properties        map[string]string  `json:"properties"`
	CurrentSnapshotID int64              `json:"current-snapshot-id"`
	SpecID            int                `json:"default-spec-id"`
	Snapshots         []snapshotMetadata `json:"snapshots"`
	Refs              map[string]struct {
		SnapshotID int64 `json:"snapshot-id"`
	} `json:"refs"`
	Specs []struct {
		ID int `json:"spec-id"`
	} `json:"partition-specs"`
}

type snapshotMetadata struct {
	ID       int64 `json:"snapshot-id"`
	ParentID int64 `json:"parent-snapshot-id"`
}

// readMetadata sets CurrentSnapshotID to the head of the branch that table names.
func (m testMount) readMetadata(table string) (meta tableMetadata) {
	m.t.Helper()
	text, err := os.ReadFile(m.JoinPath(table, ".meta/metadata.json"))
	m.requireNoError(err)
	m.requireNoError(json.Unmarshal(text, &meta))
	if _, branch, isBranch := strings.Cut(table, "@"); isBranch {
		meta.CurrentSnapshotID = meta.Refs[branch].SnapshotID
	}
	return meta
}

// readProcStatusKiB returns a field, such as VmHWM, of the daemon's /proc/PID/status.
func (m testMount) readProcStatusKiB(name string) int {
	m.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID()))
	m.requireNoError(err)
	_, rest, _ := strings.Cut(string(status), name+":")
	valueText, _, _ := strings.Cut(rest, "kB")
	kibibytes, err := strconv.Atoi(strings.TrimSpace(valueText))
	m.requireNoError(err)
	return kibibytes
}

// listFiles returns the files under dir, recursively. A missing dir has none.
func listFiles(t *testing.T, dir string) (files []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	return files
}

func requireRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		mounttest.RequireDependency(t, errors.New("this test must run as root"))
	}
}
