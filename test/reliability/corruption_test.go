package reliability

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// createEvolvedTable creates a table of 200 rows, whose files are served as stored, with a new footer, and as file splits.
func createEvolvedTable(m testMount, name string) (table string, ids []int) {
	table = "db/" + name
	m.mustRunCtl("db", "create table "+name+" "+simpleColumns)
	m.requireNoError(m.writeFile(table+"/1.csv", formatSimpleRows(makeSequence(0, 100))))
	m.mustRunCtl(table, "add part")
	m.requireNoError(m.writeFile(table+"/2.csv", formatSimpleRows(makeSequence(100, 50))))
	m.mustRunCtl(table, "add column extra int")
	m.requireNoError(m.writeFile(table+"/3.csv", formatSimpleRows(makeSequence(150, 50))))
	return table, makeSequence(0, 200)
}

// corruptFile truncates or overwrites file at a random offset, and returns a description of the corruption.
func corruptFile(t *testing.T, r *rand.Rand, file string) string {
	t.Helper()
	f, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return "not modified"
	}
	offset := r.Int64N(min(info.Size(), 1<<20))
	if r.IntN(2) == 0 { // where footers and the records of small Avro files are
		offset = info.Size() - 1 - r.Int64N(min(info.Size(), 300))
	}
	patch := make([]byte, min(int64(pickRandom(r, []int{1, 1, 4, 64})), info.Size()-offset))
	corruption := pickRandom(r, []string{"truncated", "zeroed", "filled", "randomized", "randomized"})
	for i := range patch {
		patch[i] = map[string]byte{"filled": 0xff, "randomized": byte(r.Uint32())}[corruption]
	}
	if corruption == "truncated" {
		err = f.Truncate(offset)
	} else {
		_, err = f.WriteAt(patch, offset)
	}
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%s at %d of %d (%x)", corruption, offset, info.Size(), patch)
}

func TestCorruptCacheIsRebuilt(t *testing.T) {
	m, r := newUnstartedMount(t).startWithNamespace(), newRandom(0)
	table, ids := createEvolvedTable(m, "t")
	for round := range getStepCount(5, 300) {
		m.requireIDs(table, ids)
		if round%2 == 0 {
			m.Stop()
		} else {
			m.Kill()
		}
		files := listFiles(t, m.CacheDir)
		r.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
		for _, file := range files[:min(len(files), pickRandom(r, []int{1, 3, len(files)}))] {
			if r.IntN(8) == 0 {
				m.requireNoError(os.Remove(file))
			} else {
				corruptFile(t, r, file)
			}
		}
		m.Start()
	}
	m.requireNoError(m.writeFile(table+"/4.csv", formatSimpleRows([]int{200})))
	m.requireIDs(table, append(ids, 200))
}

func TestMissingDataFileIsAnErrorNotFewerRows(t *testing.T) {
	m := newUnstartedMount(t).startWithNamespace()
	table, ids := createEvolvedTable(m, "t")
	dataFiles := listFiles(t, path.Join(m.Warehouse, table, "data"))
	for _, file := range dataFiles[:getStepCount(3, len(dataFiles))] {
		m.Stop()
		m.requireNoError(errors.Join(os.RemoveAll(m.CacheDir), os.Rename(file, file+".moved")))
		m.Start()
		for _, readIDs := range []func(string) ([]int, error){readParquetIDs, readCSVIDs} {
			previousLog := m.ReadLog()
			if actualIDs, err := readIDs(m.JoinPath(table)); !errors.Is(err, syscall.EIO) {
				t.Fatalf("without %s, reading returned %d rows and error %v, expected EIO", file, len(actualIDs), err)
			}
			m.assertLoggedSince(previousLog, path.Base(file))
		}
		if err := m.RunCtl(table, "compact"); !errors.Is(err, syscall.EIO) {
			t.Fatalf("without %s, compact returned %v, expected EIO", file, err)
		}
		m.requireNoError(os.Rename(file+".moved", file))
		m.requireIDs(table, ids)
	}
}

// The formats have few checksums, so corruption can change values undetected. It must never hang or crash the daemon, or affect
// another table.
func TestCorruptTableFileFailsOnlyItsOwnRequests(t *testing.T) {
	writer, r := newUnstartedMount(t).startWithNamespace(), newRandom(0)
	reader := newUnstartedMount(t, "--refresh", "0s")
	reader.Warehouse, reader.Wrapper = writer.Warehouse, buildMemoryLimitWrapper(t)
	reader.startWithNamespace()
	healthyTable, ids := createEvolvedTable(writer, "healthy")
	roundCount, detectedCount := getStepCount(12, 4000), 0
	for round := range roundCount {
		// The reader has not accessed this table, so none of its files are cached.
		table, _ := createEvolvedTable(writer, fmt.Sprintf("t%d", round))
		pathSubstring := []string{".parquet", "-m0.avro", "/snap-", "/v6.metadata.json"}[round%4]
		files := slices.DeleteFunc(listFiles(t, path.Join(writer.Warehouse, table)), func(file string) bool {
			return !strings.Contains(file, pathSubstring)
		})
		if pathSubstring == "/snap-" {
			snapshotID := fmt.Sprint(writer.readMetadata(table).CurrentSnapshotID)
			files = slices.DeleteFunc(files, func(file string) bool { return !strings.Contains(file, snapshotID) })
		}
		file := pickRandom(r, files)
		corruption, previousLog := corruptFile(t, r, file), reader.ReadLog()

		actualIDs, err := readCSVIDs(reader.JoinPath(table))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			t.Errorf("%s was %s, and reading returned ENOENT, which readers treat as no table: %v", file, corruption, err)
		case errors.As(err, new(syscall.Errno)):
			detectedCount++
			if reader.ReadLog() == previousLog {
				t.Errorf("%s was %s, and the read error is not logged: %v", file, corruption, err)
			}
		case len(actualIDs) != len(ids) && (strings.HasPrefix(corruption, "truncated") || pathSubstring == ".parquet"):
			t.Errorf("%s was %s, and the table shows %d rows of %d", file, corruption, len(actualIDs), len(ids))
		}
		readTreeIgnoringErrors(reader.JoinPath(table))
		readTreeIgnoringErrors(reader.JoinPath(table + "@stored"))
		readTreeIgnoringErrors(reader.JoinPath(table, ".meta"))
		_ = reader.writeFile(table+"/more.csv", formatSimpleRows([]int{1}))
		_ = reader.RunCtl(table, "delete part=1")
		_ = reader.RunCtl(table, "compact")
		if _, err := os.Stat(reader.JoinPath(".meta/status.json")); err != nil {
			t.Fatalf("%s was %s, and the mount no longer responds: %v", file, corruption, err)
		}
		reader.requireIDs(healthyTable, ids)
		reader.requireNoError(os.RemoveAll(path.Join(writer.Warehouse, table)))
	}
	t.Logf("%d corrupt files, of which %d were detected", roundCount, detectedCount)
	if detectedCount == 0 {
		t.Error("no corruption was detected")
	}
}

// readTreeIgnoringErrors reads every file that is listed under dir.
func readTreeIgnoringErrors(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := path.Join(dir, entry.Name()); entry.IsDir() {
			readTreeIgnoringErrors(name)
		} else {
			_, _ = os.ReadFile(name)
		}
	}
}
