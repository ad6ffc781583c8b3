package ingest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/localfile"
)

// Pending properties are set in a directory that is not yet a table. They apply to its first file and to
// the table that this creates. They are in the state directory, since the directory outlives a remount.

const pendingPropertiesDir = "pending-properties"

func (in *Ingester) getPendingPropertiesPath() string {
	sum := sha256.Sum256([]byte(in.Entry.Path))
	return filepath.Join(in.Entry.Cache.StateDir, pendingPropertiesDir, hex.EncodeToString(sum[:16])+".json")
}

// ReadPendingProperties returns an empty map if none is set.
func (in *Ingester) ReadPendingProperties() (iceberg.Properties, error) {
	properties := iceberg.Properties{}
	content, err := os.ReadFile(in.getPendingPropertiesPath())
	if errors.Is(err, fs.ErrNotExist) {
		return properties, nil
	} else if err == nil {
		err = json.Unmarshal(content, &properties)
	}
	return properties, err
}

// EditPendingProperties stores what edit leaves in its argument, unless it fails.
func (in *Ingester) EditPendingProperties(ctx context.Context, edit func(iceberg.Properties) error) error {
	in.createMu.Lock()
	defer in.createMu.Unlock()
	if object, err := in.Entry.Resolve(ctx); err != nil || object.Table != nil {
		return cmp.Or(err, errkind.Conflict.Errorf("the directory has just become a table: run the statement again"))
	}
	properties, err := in.ReadPendingProperties()
	if err == nil {
		err = edit(properties)
	}
	if err != nil {
		return err
	}
	content, err := json.Marshal(properties)
	if err != nil {
		return err
	}
	path := in.getPendingPropertiesPath()
	temporaryPath := path + ".tmp"
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(temporaryPath, content, 0o600), localfile.SyncPath(temporaryPath)); err != nil {
		return err
	}
	return errors.Join(os.Rename(temporaryPath, path), localfile.SyncPath(filepath.Dir(path)))
}

// RemovePendingProperties is called when the directory is made or becomes a table, so that no later one inherits them.
func (in *Ingester) RemovePendingProperties() { _ = os.Remove(in.getPendingPropertiesPath()) }
