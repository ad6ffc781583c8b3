package reliability

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"icefs/test/mounttest"
)

// tmpfsDisk is a tmpfs that can be filled to any number of free pages.
type tmpfsDisk struct {
	t   *testing.T
	dir string
}

func newTmpfsDisk(t *testing.T) tmpfsDisk {
	requireRoot(t)
	d := tmpfsDisk{t, t.TempDir()}
	mounttest.RequireDependency(t, syscall.Mount("tmpfs", d.dir, "tmpfs", 0, "size=32m"))
	t.Cleanup(func() { mounttest.DetachMount(d.dir) })
	return d
}

func (d tmpfsDisk) setFreePages(freePages int) {
	d.removeFiller()
	filler, err := os.Create(filepath.Join(d.dir, "filler"))
	if err != nil {
		d.t.Fatal(err)
	}
	defer filler.Close()
	var stat syscall.Statfs_t
	err = syscall.Statfs(d.dir, &stat)
	if fillerPages := int64(stat.Bavail) - int64(freePages); err == nil && fillerPages > 0 {
		err = syscall.Fallocate(int(filler.Fd()), 0, 0, fillerPages*stat.Bsize)
	}
	if err != nil && !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal(err)
	}
}

func (d tmpfsDisk) removeFiller() { _ = os.Remove(filepath.Join(d.dir, "filler")) }

// Each round leaves more free pages, so ENOSPC occurs at a later step of each operation.
func TestFullDiskFailsCleanlyAndCorruptsNothing(t *testing.T) {
	for _, fullDirectory := range []string{"warehouse", "cache", "state"} {
		t.Run(fullDirectory, func(t *testing.T) {
			disk, m := newTmpfsDisk(t), newUnstartedMount(t)
			directories := map[string]*string{"warehouse": &m.Warehouse, "cache": &m.CacheDir, "state": &m.StateDir}
			*directories[fullDirectory] = filepath.Join(disk.dir, fullDirectory)
			m.startWithNamespace()
			failureCount := 0
			for round := range getStepCount(3, 60) {
				freePages := round
				if !*isLongRun {
					freePages = 3 * round * round
				}
				failureCount += runOperationsOnFullDisk(m, disk, fmt.Sprintf("db/t%d", round), freePages)
			}
			if failureCount == 0 {
				t.Error("no operation failed with ENOSPC")
			}
			m.mustRunCtl("db", "create table last "+simpleColumns)
			m.requireNoError(m.writeFile("db/last/1.csv", formatSimpleRows(makeSequence(0, 10))))
			m.Stop()
			disk.setFreePages(0)
			m.Start()
			disk.removeFiller()
			m.requireNoError(m.writeFile("db/last/2.csv", formatSimpleRows(makeSequence(10, 10))))
			m.requireIDs("db/last", makeSequence(0, 20))
		})
	}
}

func runOperationsOnFullDisk(m testMount, disk tmpfsDisk, table string, freePages int) (failureCount int) {
	m.mustRunCtl("db", "create table "+path.Base(table)+" "+simpleColumns)
	expectedIDs := makeSequence(0, 1000)
	m.requireNoError(m.writeFile(table+"/first.csv", formatSimpleRows(expectedIDs)))
	m.mustRunCtl(table, "add part")
	excludePartition := func(part int) []int {
		return slices.DeleteFunc(slices.Clone(expectedIDs), func(id int) bool { return id%4 == part })
	}
	checkOperation := func(label string, operation func() error, getIDsOnSuccess func() []int) {
		m.t.Helper()
		filesBefore, previousLog := listFiles(m.t, path.Join(m.Warehouse, table)), m.ReadLog()
		disk.setFreePages(freePages)
		err := operation()
		disk.removeFiller()
		switch {
		case err == nil:
			expectedIDs = getIDsOnSuccess()
		case !errors.Is(err, syscall.ENOSPC):
			m.t.Fatalf("%s with %d pages free: %v", label, freePages, err)
		default:
			failureCount++
			m.assertLoggedSince(previousLog, "no space left")
			if filesAfter := listFiles(m.t, path.Join(m.Warehouse, table)); !slices.Equal(filesAfter, filesBefore) {
				m.t.Fatalf("a failed %s with %d pages free changed the files from\n%v\nto\n%v", label, freePages, filesBefore, filesAfter)
			}
		}
		m.requireIDs(table, expectedIDs)
	}
	getUnchangedIDs := func() []int { return expectedIDs }
	checkOperation("read", func() error {
		for _, readIDs := range []func(string) ([]int, error){readParquetIDs, readCSVIDs} {
			if ids, err := readIDs(m.JoinPath(table)); err != nil {
				return err
			} else if !slices.Equal(ids, expectedIDs) {
				m.t.Fatalf("with %d pages free the table shows %d rows of %d", freePages, len(ids), len(expectedIDs))
			}
		}
		return nil
	}, getUnchangedIDs)
	checkOperation("insert", func() error { return m.writeFile(table+"/a.csv", formatSimpleRows(makeSequence(1000, 1000))) },
		func() []int { return append(expectedIDs, makeSequence(1000, 1000)...) })
	checkOperation("rename", func() error {
		text := formatSimpleRows(makeSequence(2000, 1000))
		if err := m.writeFile(table+"/b.tmp", text); err != nil {
			return err
		}
		err := syscall.Rename(m.JoinPath(table, "b.tmp"), m.JoinPath(table, "b.csv"))
		if err != nil {
			if scratchContent, readErr := os.ReadFile(m.JoinPath(table, "b.tmp")); string(scratchContent) != text {
				m.t.Fatalf("a failed rename with %d pages free left %d bytes of %d in scratch: %v",
					freePages, len(scratchContent), len(text), readErr)
			}
		}
		return err
	}, func() []int { return append(expectedIDs, makeSequence(2000, 1000)...) })
	checkOperation("overwrite", func() error { return m.writeFile(table+"/.overwrite/c.csv", formatSimpleRows([]int{4001})) },
		func() []int { return append(excludePartition(1), 4001) })
	checkOperation("delete", func() error { return m.RunCtl(table, "delete part=2") }, func() []int { return excludePartition(2) })
	checkOperation("compact", func() error { return m.RunCtl(table, "compact") }, getUnchangedIDs)
	checkOperation("expire", func() error { return m.RunCtl(table, "expire older than 0s") }, getUnchangedIDs)
	m.mustRunCtl("db", "drop table "+path.Base(table)+" purge")
	return failureCount
}
