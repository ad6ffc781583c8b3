package reliability

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"icefs/test/mounttest"
)

const (
	mebibyte = 1 << 20
	// maxResidentBytes is the limit on the daemon's peak memory while it rejects an input.
	maxResidentBytes = 512 * mebibyte
)

// buildMemoryLimitWrapper returns a Mount.Wrapper that limits the daemon's data segment to 2 GiB, to protect the test machine.
func buildMemoryLimitWrapper(t *testing.T) []string {
	prlimit, err := exec.LookPath("prlimit")
	mounttest.RequireDependency(t, err)
	return []string{prlimit, fmt.Sprintf("--data=%d", 2048*mebibyte)}
}

// writeUntilError writes prefix, and then repeats body until a write fails. The test fails if that takes more than maxBytes.
func (m testMount) writeUntilError(name string, prefix, body []byte, maxBytes int) error {
	f, err := os.Create(m.JoinPath(name))
	if err != nil {
		return err
	}
	_, err = f.Write(prefix)
	for written := 0; err == nil; written += len(body) {
		if written > maxBytes {
			m.t.Errorf("%s was not rejected within %d MiB", name, maxBytes/mebibyte)
			break
		}
		_, err = f.Write(body)
	}
	return errors.Join(err, f.Close())
}

// buildDecompressionBomb returns a small file that decompresses to prefix and 16 GiB of "a". Both gzip and zstd allow
// concatenated streams.
func buildDecompressionBomb(t *testing.T, newCompressor func(io.Writer) io.WriteCloser, prefix string) string {
	compress := func(text string) string {
		var compressed bytes.Buffer
		w := newCompressor(&compressed)
		if _, err := io.WriteString(w, text); errors.Join(err, w.Close()) != nil {
			t.Fatal("cannot compress")
		}
		return compressed.String()
	}
	return compress(prefix) + strings.Repeat(compress(strings.Repeat("a", 16*mebibyte)), 1024)
}

func formatSequence(format string, count int, separator string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, separator)
}

func TestInputOverEachLimitIsRejectedInBoundedMemory(t *testing.T) {
	m := newUnstartedMount(t)
	m.Wrapper = buildMemoryLimitWrapper(t)
	m.startWithNamespace()
	m.mustRunCtl("db", "create table t "+simpleColumns+" partitioned by (note)")
	m.requireNoError(m.writeFile("db/t/first.csv", formatSimpleRows([]int{1})))
	filesBefore := fmt.Sprint(listFiles(t, m.Warehouse))

	const csvPrefix, jsonPrefix = "id,part,note\n1,1,", `{"id":1,"note":"`
	letters := bytes.Repeat([]byte("a"), mebibyte)
	newGzipWriter := func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }
	newZstdWriter := func(w io.Writer) io.WriteCloser {
		encoder, _ := zstd.NewWriter(w)
		return encoder
	}
	writeUnbounded := func(name, prefix string, body []byte) func() error {
		return func() error { return m.writeUntilError(name, []byte(prefix), body, 128*mebibyte) }
	}
	writeFile := func(name, content string) func() error {
		return func() error {
			return errors.Join(os.MkdirAll(m.JoinPath(path.Dir(name)), 0o755), m.writeFile(name, content))
		}
	}
	runStatement := func(dir, text string) func() error { return func() error { return m.RunCtl(dir, text) } }
	nestText := func(opening, innermost, closing string, depth int) string {
		return strings.Repeat(opening, depth) + innermost + strings.Repeat(closing, depth)
	}
	for _, limit := range []struct {
		name, expectedLog string
		writeInput        func() error
	}{
		{"unbounded field", "64 MiB", writeUnbounded("db/t/a.csv", csvPrefix, letters)},
		{"unterminated quote", "64 MiB", writeUnbounded("db/t/a.csv", csvPrefix+`"`, bytes.Repeat([]byte("1,1,abc\n"), mebibyte/8))},
		{"unbounded header", "64 MiB", writeUnbounded("db/t/a.csv", "", letters)},
		{"unbounded JSON", "64 MiB", writeUnbounded("db/t/a.jsonl", jsonPrefix, letters)},
		{"gzip bomb", "64 MiB", writeFile("db/t/a.csv.gz", buildDecompressionBomb(t, newGzipWriter, csvPrefix))},
		{"zstd bomb", "64 MiB", writeFile("db/t/a.jsonl.zst", buildDecompressionBomb(t, newZstdWriter, jsonPrefix))},
		{"zstd bomb in a new table", "64 MiB", writeFile("db/bomb/a.csv.zst", buildDecompressionBomb(t, newZstdWriter, csvPrefix))},
		{"unbounded fields", "", writeUnbounded("db/t/a.csv", csvPrefix, bytes.Repeat([]byte(","), mebibyte))},
		{"columns in a statement", "10000", runStatement("db", "create table wide ("+formatSequence("c%d int", 10_001, ",")+")")},
		{"columns in a header", "10000", writeFile("db/wide/a.csv", formatSequence("c%d", 10_001, ",")+"\n"+formatSequence("%d", 10_001, ",")+"\n")},
		{"columns in JSON", "10000", writeFile("db/wider/a.jsonl", formatSequence(`{"c%d":1}`, 200_000, "\n"))},
		{"nesting in a statement", "100 deep", runStatement("db", "create table deep (c "+nestText("array<", "int", ">", 100_000)+")")},
		{"nesting in JSON", "100 deep", writeFile("db/deep/a.jsonl", nestText(`{"a":`, "1", "}", 1_000_000))},
		{"partitions", "100000", writeFile("db/t/a.csv", formatSimpleRows(makeSequence(0, 100_001)))},
		{"directory name by mkdir", "", func() error { return os.Mkdir(m.JoinPath("db/t/note="+strings.Repeat("a", 1020)), 0o755) }},
		{"directory name by value", "1024", writeFile("db/t/a.csv", csvPrefix+strings.Repeat("a", 1020)+"\n")},
		{"statement", "1 MiB", func() error { return m.writeUntilError("db/t/.ctl", []byte("set a="), letters[:4096], 2*mebibyte) }},
	} {
		t.Run(limit.name, func(t *testing.T) {
			m, previousLog := testMount{m.Mount, t}, m.ReadLog()
			m.requireNoError(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", m.PID()), []byte("5"), 0)) // resets VmHWM
			err := limit.writeInput()
			if !errors.Is(err, syscall.EFBIG) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENAMETOOLONG) {
				t.Errorf("the error is %v, expected EFBIG, EINVAL or ENAMETOOLONG", errors.Unwrap(err))
			}
			m.assertLoggedSince(previousLog, limit.expectedLog,
				strings.Replace(limit.expectedLog, "000", ",000", 1), strings.Replace(limit.expectedLog, "1024", "1,024", 1))
			if logGrowth := len(m.ReadLog()) - len(previousLog); logGrowth > 64<<10 {
				t.Errorf("the log grew by %d bytes", logGrowth)
			}
			peakBytes := m.readProcStatusKiB("VmHWM") << 10
			if t.Logf("peak %d MiB", peakBytes/mebibyte); peakBytes > maxResidentBytes {
				t.Errorf("peak memory is %d bytes, expected at most %d", peakBytes, maxResidentBytes)
			}
			if filesAfter := fmt.Sprint(listFiles(t, m.Warehouse)); filesAfter != filesBefore {
				t.Errorf("the warehouse has changed: %.1000s", filesAfter)
				filesBefore = filesAfter
			}
		})
	}
	m.requireNoError(m.writeFile("db/t/last.csv", csvPrefix+strings.Repeat("a", 1019)+"\n"))
	m.requireIDs("db/t", []int{1, 1})
}
