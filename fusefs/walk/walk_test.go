package walk

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/fusefs/compat"
	"icefs/fusefs/procfs"
)

var (
	tableID     = uuid.New()
	testProcess = procfs.Thread(os.Getpid()).ReadProcess()
)

// fixture is a table whose pins are version numbers. A directory named new exists from version 1.
type fixture struct {
	registry *Registry[int]
	caller   Caller
	version  int
}

func newFixture(tool compat.Tool, maxPinAge time.Duration) *fixture {
	options := Options{MaxPinAge: maxPinAge, Retention: time.Hour, Identify: func(procfs.Process) compat.Tool { return tool }}
	return &fixture{registry: NewRegistry[int](options), caller: Caller{Process: testProcess, Thread: 1}}
}

func newDirectory(path string) Directory { return Directory{Table: tableID, Path: path, ViewRoot: "t"} }

func (f *fixture) openDirectory(path string) int {
	hasDirectory := func(pin int) bool { return pin > 0 || !strings.HasSuffix(path, "new") }
	return f.registry.OpenDirectory(f.caller, newDirectory(path), f.version, hasDirectory, hasDirectory)
}

// runSteps executes steps, and returns the version that each directory was listed from.
//
//	t/a      open that directory        +        another process commits
//	2s       pause                      !        this process commits
//	read     open a data file           stat     look up a directory
//	slow     a listing takes a minute   #2       continue on thread 2
func (f *fixture) runSteps(steps string) string {
	var versions []string
	request := func(kind RequestKind, duration time.Duration) {
		_, end := f.registry.BeginRequest(f.caller, newDirectory("t/a"), kind)
		time.Sleep(duration)
		f.registry.Sweep()
		end()
	}
	for step := range strings.FieldsSeq(steps) {
		pause, err := time.ParseDuration(step)
		switch {
		case err == nil:
			time.Sleep(pause)
			f.registry.Sweep()
		case step == "+":
			f.version++
		case step == "!":
			f.version++
			f.registry.RemoveForCommitter(testProcess, tableID)
		case step == "read":
			request(OpenFile, 0)
		case step == "stat":
			request(LookUpDirectory, 0)
		case step == "slow":
			request(ReadDirectory, time.Minute)
		case step[0] == '#':
			f.caller.Thread = procfs.Thread(step[1] - '0')
		default:
			versions = append(versions, strconv.Itoa(f.openDirectory(step)))
		}
	}
	return strings.Join(versions, "")
}

func TestOpenSequencesSelectExpectedPins(t *testing.T) {
	shell, find := compat.Tool{IsShell: true}, compat.Tool{WalksOnce: true}
	for _, test := range []struct {
		name, steps, expected string
		tool                  compat.Tool
	}{
		{name: "a walk keeps its pin", steps: "t + t/a 29s + t/a/x 29s t/b", expected: "0000"},
		{name: "a long pause ends a walk", steps: "t + 31s t/a", expected: "01"},
		{name: "reading is not a pause", steps: "t t/a + 20s read 20s read 20s t/b", expected: "000"},
		{name: "a slow listing is not a pause", steps: "t + slow t t/a", expected: "000"},
		{name: "polling with stat is a pause", steps: "t + 20s stat 20s t/a", expected: "01"},
		{name: "each directory twice", steps: "t + t + t/a 2s + t/a t/b t/b", expected: "000000"},
		{name: "rglob", steps: "t t t/a t/b + 2s t/b t/b/x read 2s t/a t/a/x", expected: "00000000"},
		{name: "the root after the maximum age", steps: "t t/a + 1s t t/a", expected: "0011"},
		{name: "the root before the maximum age", steps: "t t/a + 900ms t t/b", expected: "0000"},
		{name: "the root after reading files", steps: "t t/a read + t + t t/a", expected: "00111"},
		{name: "a table without directories", steps: "t t read + t + t read t", expected: "00112"},
		{name: "a poller of the root", steps: "t + 400ms t 400ms t 400ms t", expected: "0001"},
		{name: "a poller on changing threads", steps: "t + 400ms #2 t 400ms #3 t 400ms #1 t", expected: "0001"},
		{name: "a poller below the root", steps: "t + 2s t/a 2s t/a 2s t/a + 2s t/a t/b", expected: "000120"},
		{name: "a subtree that earlier scans have visited", steps: "t t/a t/a/x t/a/y read t/a/x read + 2s t/a t/a/x t/a/y", expected: "00000000"},
		{name: "rglob of a subtree", steps: "t t/a t/a/x t/a/y + 2s t/a t/a/x t/a/y t/a/x t/a/y", expected: "000000000"},
		{name: "a poller of a subtree", steps: "t t/a t/a/x + 2s t/a t/a/x 2s t/a t/a/x", expected: "0000011"},
		{name: "a subtree with a newer walk in it", steps: "t t/a t/a/x t/a/y + 2s t/a/x 2s t/a/x 2s t/a t/a/y t/a/x", expected: "000001111"},
		{name: "a shell's two passes over a subtree", tool: shell, steps: "t t/a t/a/x + 2s t/a t/a/x t/a t/a/x t/a", expected: "00000001"},
		{name: "the process's own commit", steps: "t t/a ! t/b t", expected: "0011"},
		{name: "a directory that the pin lacks", steps: "t + 2s t/new t/new/x t/a", expected: "0110"},
		{name: "a literal part of a pattern", steps: "t + t/a/new", expected: "00"},
		{name: "a walk above an earlier one", steps: "t/a + t t/a", expected: "011"},
		{name: "a similar name", steps: "t/a + t/ab", expected: "01"},
		{name: "two threads", steps: "t t/a 600ms t/b + 600ms #2 t t/a #1 t/c #2 t/b t/c", expected: "00011011"},
		{name: "a goroutine that changes threads", steps: "t t/a + read #2 t #1 t/a", expected: "0011"},
		{name: "a goroutine that changes threads at a new directory", steps: "t 500ms t/a + 600ms #2 t #1 t/new", expected: "0011"},
		{name: "a goroutine after a scan of one partition", steps: "t t/a + read #2 t #1 t/b", expected: "0011"},
		{name: "a pool's worker", steps: "t t/a + 2s #2 t #1 t/b", expected: "0011"},
		{name: "a shell's two passes", tool: shell, steps: "t + slow t/a t t/a t", expected: "00001"},
		{name: "a shell that polls", tool: shell, steps: "t t/a + 1s t t/a", expected: "0011"},
		{name: "find returns through ..", tool: find, steps: "t t/a + 5m t t/b t t/c t", expected: "0000000"},
		{name: "find with several roots", tool: find, steps: "t/a + t/b", expected: "00"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				assert.Equal(t, test.expected, newFixture(test.tool, time.Second).runSteps(test.steps))
			})
		})
	}
}

func TestZeroMaximumAgeKeepsOnlyAnImmediateSecondOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, "011", newFixture(compat.Tool{}, 0).runSteps("t + 5ms #2 t #1 t/a"), "a goroutine that changes threads")
		assert.Equal(t, "00012", newFixture(compat.Tool{}, 0).runSteps("t + t 5ms t/a t + 5ms t"))
	})
}

func TestRepeatedScansAreConsistentAndFresh(t *testing.T) {
	scans := []string{"t t/a t/b read", "t t t/a t/a t/b t/b read", "t t t/a t/a t/b t/b", "t t t/a t/b t/b t/a", "t t read"}
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		f := newFixture(compat.Tool{}, time.Second)
		var committedAt []time.Time
		for range 5000 {
			startedAt, versions := time.Now(), map[string]bool{}
			for step := range strings.FieldsSeq(scans[random.IntN(len(scans))]) {
				if time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond); random.IntN(4) == 0 {
					f.version, committedAt = f.version+1, append(committedAt, time.Now())
				}
				if version := f.runSteps(step); version != "" {
					versions[version] = true
				}
			}
			require.Len(t, versions, 1)
			for text := range versions {
				if version, _ := strconv.Atoi(text); version < len(committedAt) {
					require.Less(t, startedAt.Sub(committedAt[version]), time.Second, "the age of the oldest commit that the scan lacks")
				}
			}
		}
	})
}

func TestInvisibleCallersShareNoPin(t *testing.T) {
	f := newFixture(compat.Tool{}, time.Second)
	f.caller = Caller{}
	assert.Equal(t, "01", f.runSteps("t + t/a"))
}

func TestAListedEmptyDirectoryBelongsToTheWalk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(compat.Tool{}, time.Second)
		f.runSteps("t")
		f.registry.AddEmptyDirectories(f.caller, newDirectory("t"), []string{"new"})
		assert.Equal(t, "0", f.runSteps("+ 2s t/new"))
	})
}

func TestVisitsAreRetainedForTheRetentionPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(compat.Tool{}, time.Second)
		f.runSteps("t t/a/x 59m")
		assert.True(t, f.registry.HasVisited(testProcess, newDirectory("t/a")))
		assert.False(t, f.registry.HasVisited(testProcess, newDirectory("t/b")))
		assert.Nil(t, f.registry.walks[testProcess][0].pin)
		f.runSteps("2m")
		assert.Empty(t, f.registry.walks)
	})
}

func TestWalksOfOneProcessAreBounded(t *testing.T) {
	f := newFixture(compat.Tool{}, time.Second)
	for index := range 1000 {
		f.openDirectory("t/" + strconv.Itoa(index))
	}
	assert.Len(t, f.registry.walks[testProcess], maxWalksPerProcess)
}

func TestACommitEndsOnlyItsAncestorsWalksOfThatTable(t *testing.T) {
	command := exec.Command("cat")
	input, err := command.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	child := procfs.Thread(command.Process.Pid).ReadProcess()
	parentWalk := newFixture(compat.Tool{}, time.Hour)
	childWalk := &fixture{registry: parentWalk.registry, caller: Caller{Process: child}}

	assert.Equal(t, "0", childWalk.runSteps("t"))
	assert.Equal(t, "0", childWalk.runSteps("! t/a"), "a commit by the parent")
	assert.Equal(t, "0", parentWalk.runSteps("t"))
	parentWalk.registry.RemoveForCommitter(child, uuid.New())
	assert.Equal(t, "0", parentWalk.runSteps("+ t/a"), "a commit to another table")
	parentWalk.registry.RemoveForCommitter(child, tableID)
	assert.Equal(t, "1", parentWalk.runSteps("t/b"), "a commit by the child")

	childWalk.runSteps("t")
	require.NoError(t, input.Close())
	require.NoError(t, command.Wait())
	parentWalk.registry.Sweep()
	assert.NotContains(t, parentWalk.registry.walks, child)
}
