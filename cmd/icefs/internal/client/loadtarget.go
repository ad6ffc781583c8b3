package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"icefs/fusefs/ingest"
	"icefs/fusefs/loader"
	"icefs/fusefs/vfs"
)

// findLoadTarget returns the deepest directory of path that exists, and puts the missing names in request.
// Those are key=value directories and, only on request, a table: its name may be mistyped.
func findLoadTarget(path string, request *loader.Request) (mountDir, error) {
	for path = filepath.Clean(path); isMissing(path); path = filepath.Dir(path) {
		switch name := filepath.Base(path); {
		case request.NewTable != "":
			return mountDir{}, fmt.Errorf("the namespace %s does not exist; mkdir it first", path)
		case ingest.IsKeyValue(name):
			request.Partition = slices.Insert(request.Partition, 0, name)
		case request.CreatesTable:
			request.NewTable = name
		case strings.Contains(name, "@"):
			return mountDir{}, fmt.Errorf("%s does not exist; for a new branch, write `create branch NAME` to the table's .ctl", path)
		default:
			return mountDir{}, fmt.Errorf("%s does not exist; for a new table, pass --create", path)
		}
	}
	dir, err := findMountDir(path)
	if err != nil {
		return dir, err
	}
	result, err := readJSON[vfs.OperationResult](filepath.Join(path, vfs.ResultFileName))
	if err != nil {
		return dir, dir.explainError(err)
	}
	if request.NewTable != "" && result.DirectoryKind == vfs.DirectoryNamespace {
		return dir, nil
	}
	return dir, checkLoadTarget(path, result.DirectoryKind)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path)
}

func checkLoadTarget(path string, kind vfs.DirectoryKind) error {
	switch kind {
	case vfs.DirectoryTable, vfs.DirectoryPendingTable:
		return nil
	case vfs.DirectoryNamespace:
		return fmt.Errorf("%s is a namespace; load into a table, or into a new directory in a namespace", path)
	case vfs.DirectoryScratch:
		return fmt.Errorf("%s is scratch, where nothing is inserted; load into a table or partition directory", path)
	case "":
		return newOldDaemonError(path)
	default:
		return fmt.Errorf("%s is not a table or partition directory: data goes in a table, inside a namespace", path)
	}
}

func newOldDaemonError(path string) error {
	return fmt.Errorf("the daemon of %s is older than this command; unmount it and mount it again", path)
}

func (d mountDir) openLoadConnection() (*loadConnection, error) {
	file, err := os.OpenFile(filepath.Join(d.path, vfs.LoadFileName), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, newOldDaemonError(d.path)
	} else if err != nil {
		return nil, d.explainError(fmt.Errorf("cannot load into %s: %w", d.path, errors.Unwrap(err)))
	}
	return newLoadConnection(file), nil
}
