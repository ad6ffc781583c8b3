package client

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"icefs/fusefs/vfs"
)

// PrintRows streams the rows of the table or partition directory at path. format is csv, tsv or jsonl.
func PrintRows(output *os.File, path, format string, query vfs.Query) error {
	if query.IsTSV = format == "tsv"; query.IsTSV {
		format = "csv"
	}
	dir, err := findMountDir(path)
	if err != nil {
		return err
	}
	rows, err := dir.openReservedFile(vfs.StreamName+"."+format, os.O_RDONLY, "a table or partition directory")
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := sendQuery(rows, query); err != nil {
		return dir.explainError(err)
	}

	var counter byteCounter
	// If output is a pipe, the next program may be writing to the terminal.
	if info, err := output.Stat(); err == nil && info.Mode().IsRegular() {
		defer showProgress(counter.getProgress)()
	}
	readErr, writeErr := counter.copyAll(output, rows)
	return errors.Join(dir.explainError(readErr), writeErr)
}

// sendQuery passes query to an open stream file. See [vfs.QueryIoctl].
func sendQuery(stream *os.File, query vfs.Query) error {
	encoded, err := json.Marshal(query)
	if err != nil || string(encoded) == "{}" {
		return err
	}
	for part := range slices.Chunk(encoded, vfs.QueryPartBytes) {
		padded := slices.Concat(part, bytes.Repeat([]byte{' '}, vfs.QueryPartBytes-len(part)))
		_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, stream.Fd(), vfs.QueryIoctl, uintptr(unsafe.Pointer(&padded[0])))
		if errno == syscall.ENOTTY {
			return errors.New("the mount's daemon is too old for these options: mount the warehouse again")
		}
		if errno != 0 {
			return fmt.Errorf("sending the query: %w", errno)
		}
	}
	return nil
}
