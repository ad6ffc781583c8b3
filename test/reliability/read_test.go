package reliability

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go"
)

// textRecord is a row as a reader returns it: text values by column name, with nulls omitted. A timestamp is its epoch
// microseconds.
type textRecord map[string]string

// parquetFile is a data file of a mount, read with parquet-go's own reader.
type parquetFile struct {
	path    string
	dirs    []string // path segments below the root of the walk
	columns []string
	// fieldIDs has 0 for a column without an id.
	fieldIDs []int
	records  []textRecord
}

// readTree reads every listed file below dir, as a Hive-path reader would.
func readTree(dir string, dirs ...string) ([]parquetFile, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []parquetFile
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case entry.Name() == ".ctl":
		case entry.IsDir():
			childFiles, err := readTree(path, append(slices.Clip(dirs), entry.Name())...)
			if err != nil {
				return nil, err
			}
			files = append(files, childFiles...)
		default:
			file, err := readParquet(path)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			file.dirs = dirs
			files = append(files, file)
		}
	}
	return files, nil
}

// readFileCheckingSize reads a file, and checks that its length equals the size from stat.
func readFileCheckingSize(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if err == nil && info.Size() == 1 {
		// stat reports size 1 for a file that could not be materialized at that time.
		info, err = os.Stat(path)
	}
	if err == nil && int64(len(data)) != info.Size() {
		err = fmt.Errorf("stat reported %d bytes, but read returned %d", info.Size(), len(data))
	}
	return data, err
}

func readParquet(path string) (parquetFile, error) {
	data, err := readFileCheckingSize(path)
	if err != nil {
		return parquetFile{path: path}, err
	}
	decoded, err := decodeParquet(data)
	decoded.path = path
	return decoded, err
}

func decodeParquet(data []byte) (parquetFile, error) {
	var decoded parquetFile
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return decoded, err
	}
	for _, field := range file.Schema().Fields() {
		decoded.columns, decoded.fieldIDs = append(decoded.columns, field.Name()), append(decoded.fieldIDs, field.ID())
	}
	reader := parquet.NewReader(file)
	defer reader.Close()
	for rows := make([]parquet.Row, 64); err == nil; {
		var n int
		n, err = reader.ReadRows(rows)
		for _, row := range rows[:n] {
			r := textRecord{}
			for _, value := range row {
				if !value.IsNull() {
					r[decoded.columns[value.Column()]] = value.String()
				}
			}
			decoded.records = append(decoded.records, r)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return decoded, err
}

// readParquetIDs returns the sorted ids of the rows in a directory's Parquet files.
func readParquetIDs(dir string) ([]int, error) {
	files, err := readTree(dir)
	var ids []string
	for _, file := range files {
		for _, r := range file.records {
			ids = append(ids, r["id"])
		}
	}
	return parseSortedInts(ids, err)
}

// readCSVIDs returns the sorted first column of a directory's .rows.csv.
func readCSVIDs(dir string) ([]int, error) {
	text, err := os.ReadFile(filepath.Join(dir, ".rows.csv"))
	if err != nil {
		return nil, err
	}
	lines, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if len(lines) == 0 {
		return nil, errors.Join(errors.New(".rows.csv has no header"), err)
	}
	var ids []string
	for _, line := range lines[1:] {
		ids = append(ids, line[0])
	}
	return parseSortedInts(ids, err)
}

func parseSortedInts(texts []string, err error) ([]int, error) {
	numbers := make([]int, len(texts))
	for i := 0; i < len(texts) && err == nil; i++ {
		numbers[i], err = strconv.Atoi(texts[i])
	}
	slices.Sort(numbers)
	return numbers, err
}

// simpleColumns is the schema of the tests that do not use the model.
const simpleColumns = "(id bigint, part int, note string)"

// formatSimpleRows returns CSV text with these ids, distributed over four values of part.
func formatSimpleRows(ids []int) string {
	var text strings.Builder
	text.WriteString("id,part,note\n")
	for _, id := range ids {
		fmt.Fprintf(&text, "%d,%d,%x\n", id, id%4, uint64(id)*0x9e3779b97f4a7c15)
	}
	return text.String()
}

func makeSequence(first, count int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}

// requireIDs fails the test unless both the Parquet files and the .rows.csv of dir contain exactly the expected ids.
func (m testMount) requireIDs(dir string, expected []int) {
	m.t.Helper()
	for _, readIDs := range []func(string) ([]int, error){readParquetIDs, readCSVIDs} {
		actual, err := readIDs(m.JoinPath(dir))
		m.requireNoError(err)
		if !slices.Equal(actual, expected) {
			m.t.Fatalf("%s has %d rows, expected %d:\n  actual %.300s\nexpected %.300s",
				dir, len(actual), len(expected), fmt.Sprint(actual), fmt.Sprint(expected))
		}
	}
}
