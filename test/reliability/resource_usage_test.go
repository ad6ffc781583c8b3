package reliability

import (
	"context"
	"debug/buildinfo"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"icefs/test/mounttest"
)

// resourceUsage is a sample of the daemon's resources. Descriptors excludes Pipes and SSTables.
type resourceUsage struct{ ResidentMB, LiveHeapMB, Goroutines, Descriptors, Pipes, SSTables int }

func (m testMount) measureResourceUsage() (usage resourceUsage) {
	m.t.Helper()
	dir := fmt.Sprintf("/proc/%d/fd/", m.PID())
	descriptors, err := os.ReadDir(dir)
	m.requireNoError(err)
	for _, descriptor := range descriptors {
		switch target, err := os.Readlink(dir + descriptor.Name()); {
		case err != nil: // closed since ReadDir
		case strings.HasPrefix(target, "pipe:"):
			usage.Pipes++
		case strings.HasSuffix(target, ".sst"):
			usage.SSTables++
		default:
			usage.Descriptors++
		}
	}
	usage.ResidentMB, usage.LiveHeapMB, usage.Goroutines = m.readProcStatusKiB("RssAnon")>>10, m.fetchLiveHeapMB(), m.fetchMetric("go_goroutines")
	return usage
}

func (m testMount) fetchMetric(name string) int {
	m.t.Helper()
	_, rest, _ := strings.Cut(m.FetchMetrics(), "\n"+name+" ")
	valueText, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(valueText, 64)
	m.requireNoError(err)
	return int(value)
}

func (m testMount) fetchLiveHeapMB() int { return m.fetchMetric("go_gc_heap_live_bytes") >> 20 }

// sampleMinLiveHeapMB returns the minimum live heap until ctx is done. Each garbage collection also counts the requests in
// flight, so the minimum is the best indicator of a leak.
func (m testMount) sampleMinLiveHeapMB(ctx context.Context) int {
	for minMB := m.fetchLiveHeapMB(); ; minMB = min(minMB, m.fetchLiveHeapMB()) {
		select {
		case <-ctx.Done():
			return minMB
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// waitForIdleUsage polls until the usage is close to idle, since the kernel sends RELEASE asynchronously after close.
func (m testMount) waitForIdleUsage(idle resourceUsage) {
	const (
		maxIdleReaders    = 24  // go-fuse's request readers, whose number depends on the core count
		maxPooledPipes    = 40  // go-fuse's splice pipes: a pair for each concurrent read
		maxSSTables       = 200 // the cache database at its size limit, as measured by its own test
		scrapeConnections = 1
	)
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		current := m.measureResourceUsage()
		if current.Descriptors <= idle.Descriptors+scrapeConnections && current.Goroutines <= idle.Goroutines+maxIdleReaders &&
			current.Pipes <= idle.Pipes+maxPooledPipes && current.SSTables <= maxSSTables {
			return
		}
		if time.Now().After(deadline) {
			m.t.Fatalf("timeout: the daemon's resource usage is %+v, and was %+v when idle", current, idle)
		}
	}
}

// assertMemoryStable compares the last sample with the middle one, since bounded caches fill during the first half of a run.
func (m testMount) assertMemoryStable(samples []resourceUsage) {
	middle, last := len(samples)/2, len(samples)-1
	assertStable := func(label string, middleMB, lastMB int) {
		if lastMB > middleMB*5/4+32 {
			m.t.Errorf("%s grew from %d to %d MB in the second half", label, middleMB, lastMB)
		}
	}
	assertStable("the live heap", samples[middle].LiveHeapMB, samples[last].LiveHeapMB)
	// The race detector never releases its shadow memory.
	if *isLongRun && !m.hasRaceDetector() {
		assertStable("resident memory", samples[middle].ResidentMB, samples[last].ResidentMB)
	}
}

func (m testMount) hasRaceDetector() bool {
	build, err := buildinfo.ReadFile(mounttest.RequireFUSE(m.t))
	m.requireNoError(err)
	return slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
