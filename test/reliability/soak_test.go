package reliability

import (
	"context"
	"errors"
	"fmt"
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
	soakTableCount  = 4
	soakWriterCount = 12
	soakReaderCount = 19 // With the writers and the maintenance worker, there are 32 goroutines.
	// A partition is overwritten after loadsPerOverwrite loads, so that the tables do not grow.
	loadsPerOverwrite, soakRowsPerLoad = 8, 5
	// stallTimeout is the time that operations have to finish after the end of a round.
	stallTimeout = 2 * time.Minute
)

// soakPartition is a partition directory with one writer. It contains consecutive loads, from a multiple of loadsPerOverwrite.
type soakPartition struct {
	dir               string
	acknowledgedLoads atomic.Int64
}

func (p *soakPartition) writeNextLoad(m testMount) error {
	loadIndex := int(p.acknowledgedLoads.Load())
	text, name := "id\n", path.Join(p.dir, fmt.Sprintf("%d.csv", loadIndex))
	for _, id := range makeSequence(loadIndex*soakRowsPerLoad, soakRowsPerLoad) {
		text += fmt.Sprintln(id)
	}
	err := os.MkdirAll(m.JoinPath(p.dir), 0o755)
	switch {
	case err != nil:
	case loadIndex%loadsPerOverwrite == 0:
		err = m.writeFile(path.Join(p.dir, ".overwrite-all", "next.csv"), text)
	case loadIndex%2 == 0:
		err = m.writeFile(name, text)
	default:
		if err = m.writeFile(name+".tmp", text); err == nil {
			err = syscall.Rename(m.JoinPath(name+".tmp"), m.JoinPath(name))
		}
	}
	if err == nil {
		p.acknowledgedLoads.Add(1)
	}
	return err
}

func (p *soakPartition) checkRows(m testMount, readIDs func(string) ([]int, error)) error {
	loadCount := int(p.acknowledgedLoads.Load())
	ids, err := readIDs(m.JoinPath(p.dir))
	if err != nil {
		return err
	}
	hasCompleteLoads := len(ids) > 0 && ids[0]%(loadsPerOverwrite*soakRowsPerLoad) == 0 &&
		len(ids)%soakRowsPerLoad == 0 && len(ids) <= loadsPerOverwrite*soakRowsPerLoad
	if !hasCompleteLoads || !slices.Equal(ids, makeSequence(ids[0], len(ids))) || ids[0]+len(ids) < loadCount*soakRowsPerLoad {
		return fmt.Errorf("after %d loads, %s contains the ids %v", loadCount, p.dir, ids)
	}
	return nil
}

// If ICEFS_BIN is built with go build -race, this test also detects data races.
func TestManyReadersAndWritersNeitherStallNorLeak(t *testing.T) {
	m := newUnstartedMount(t, "--cache-size", "8MiB", "--metrics", "127.0.0.1:0").startWithNamespace()
	partitions := make([]*soakPartition, soakWriterCount)
	for i := range partitions {
		if i < soakTableCount {
			m.mustRunCtl("db", fmt.Sprintf("create table t%d %s partitioned by (part) tblproperties ('format-version'='%d', 'write.metadata.delete-after-commit.enabled'='true')",
				i, simpleColumns, i%3+1))
		}
		partitions[i] = &soakPartition{dir: fmt.Sprintf("db/t%d/part=%d", i%soakTableCount, i)}
		m.requireNoError(partitions[i].writeNextLoad(m))
		m.requireNoError(partitions[i].checkRows(m, readParquetIDs))
	}
	idle := m.measureResourceUsage()

	const roundCount = 10
	roundDuration := time.Duration(getStepCount(3, 600)) * time.Second / roundCount
	var samples []resourceUsage
	var readCount, writeCount atomic.Int64
	for roundIndex := 0; roundIndex < roundCount && !t.Failed(); roundIndex++ {
		ctx, cancel := context.WithTimeout(t.Context(), roundDuration)
		var workers sync.WaitGroup
		startWorker := func(count *atomic.Int64, operation func() error) {
			workers.Go(func() {
				for ; ctx.Err() == nil; count.Add(1) {
					if err := operation(); err != nil {
						t.Error(err)
						cancel()
					}
				}
			})
		}
		for _, p := range partitions {
			startWorker(&writeCount, func() error { return p.writeNextLoad(m) })
		}
		for i := range soakReaderCount {
			r := newRandom(roundIndex*100 + i)
			startWorker(&readCount, func() error {
				return pickRandom(r, partitions).checkRows(m, pickRandom(r, []func(string) ([]int, error){readParquetIDs, readParquetIDs, readCSVIDs}))
			})
		}
		r := newRandom(roundIndex*100 + soakReaderCount)
		startWorker(&writeCount, func() error {
			statement := pickRandom(r, []string{
				"compact", "compact", "expire older than 1m", "remove orphans older than 0s", fmt.Sprintf("add column c%d int", r.Uint32()),
			})
			table := fmt.Sprintf("db/t%d", r.IntN(soakTableCount))
			if statement[0] == 'a' && r.IntN(10) > 0 {
				return nil
			}
			// A compaction may fail with EBUSY if its input files are repeatedly overwritten.
			if err := m.RunCtl(table, statement); err != nil && (statement != "compact" || !errors.Is(err, syscall.EBUSY)) {
				return fmt.Errorf("%s: %w", statement, err)
			}
			return nil
		})
		watchdog := time.AfterFunc(roundDuration+stallTimeout, func() {
			t.Error("the mount has stalled; the daemon's stacks are in its log")
			_ = syscall.Kill(m.PID(), syscall.SIGQUIT)
		})
		liveHeapMB := m.sampleMinLiveHeapMB(ctx)
		workers.Wait()
		watchdog.Stop()
		cancel()
		sample := m.measureResourceUsage()
		sample.LiveHeapMB = liveHeapMB
		samples = append(samples, sample)
	}
	t.Logf("%d reads, %d writes; idle usage %+v, usage after each round %v", readCount.Load(), writeCount.Load(), idle, samples)
	if !t.Failed() {
		m.waitForIdleUsage(idle)
		m.assertMemoryStable(samples)
	}
}
