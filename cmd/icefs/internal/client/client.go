// Package client implements the commands that operate on a running mount. They reach the daemon
// only through files in the mount, so they have the mount's permissions. A system call returns only
// an errno; the message, the progress and a directory's kind are read from [vfs.ResultFileName].
package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"icefs/cmd/icefs/internal/mountpoint"
	"icefs/fusefs/vfs"
)

// mountDir is a directory in a mount, with its path as the user gave it.
type mountDir struct{ path, mountPoint string }

func findMountDir(path string) (mountDir, error) {
	mountPoint, err := mountpoint.FindEnclosing(path)
	if err != nil {
		return mountDir{}, err
	}
	dir := mountDir{path, mountPoint}
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return dir, fmt.Errorf("%s is not a directory", path)
	}
	return dir, dir.explainError(err)
}

// readResult returns the result or progress of this process's latest operation.
func (d mountDir) readResult() vfs.OperationResult {
	result, _ := readJSON[vfs.OperationResult](filepath.Join(d.mountPoint, vfs.ResultFileName))
	return result
}

// explainError replaces an errno from the mount with its cause, if the daemon recorded one.
func (d mountDir) explainError(err error) error {
	if err == nil {
		return nil
	}
	if cause := d.readResult().Error; cause != "" {
		return errors.New(cause)
	}
	return err
}

// openReservedFile opens a file that exists only in the directories that expectedKind describes.
func (d mountDir) openReservedFile(name string, flag int, expectedKind string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(d.path, name), flag, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not %s", d.path, expectedKind)
	}
	return file, d.explainError(err)
}

func readJSON[T vfs.Status | vfs.OperationResult](path string) (value T, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &value)
	}
	return value, err
}

// ExecuteStatements executes each line of statements in the namespace or table at path, and prints its result.
func ExecuteStatements(output io.Writer, path, statements string) error {
	dir, err := findMountDir(path)
	if err != nil {
		return err
	}
	file, err := dir.openReservedFile(".ctl", os.O_WRONLY, "a namespace or table")
	if err != nil {
		return err
	}
	defer file.Close()
	for line := range strings.SplitSeq(statements, "\n") {
		if trimmed := strings.TrimSpace(line); trimmed == "" || trimmed[0] == '#' {
			continue
		}
		hideProgress := showProgress(func() (done, total int64, unit string) {
			result := dir.readResult()
			return result.Done, result.Total, result.Unit
		})
		_, err := file.WriteString(line + "\n")
		hideProgress()
		if err != nil {
			return dir.explainError(err)
		}
		if message := dir.readResult().Message; message != "" {
			fmt.Fprintln(output, message)
		}
	}
	return nil
}
