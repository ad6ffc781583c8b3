package test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"syscall"

	"github.com/parquet-go/parquet-go"
)

// printParquetRows is the command `parquet-rows COLUMN,... FILE...`. It reads
// with parquet-go's own reader, through mmap, and prints a line for each row.
func printParquetRows() {
	for _, path := range os.Args[2:] {
		if err := printFileRows(path, strings.Split(os.Args[1], ",")); err != nil {
			log.Fatalf("%s: %v", path, err)
		}
	}
}

func printFileRows(path string, columns []string) error {
	content, err := readWithMmap(path)
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(strings.NewReader(content), int64(len(content)))
	if err != nil {
		return err
	}
	reader, rows := parquet.NewReader(file), make([]parquet.Row, 1)
	for {
		n, err := reader.ReadRows(rows)
		if n == 1 {
			var fields []string
			for _, name := range columns {
				leaf, found := file.Schema().Lookup(name)
				if !found {
					return fmt.Errorf("the file has no column %s", name)
				}
				fields = append(fields, rows[0][leaf.ColumnIndex].String())
			}
			fmt.Println(strings.Join(fields, ","))
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func readWithMmap(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	mapped, err := syscall.Mmap(int(f.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		return "", err
	}
	text := string(mapped)
	return text, syscall.Munmap(mapped)
}
