package hadoop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// loadFallback returns the newest valid version, or else the metadata of an empty table in dir.
func (h *hadoopCatalog) loadFallback(ctx context.Context, dir string) (*metadata.Version, error) {
	files, err := h.listFilesByVersion(ctx, dir)
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(file metadata.ListedFile) bool {
		return metadata.ParseHadoopNumber(file.Name) == 0 || file.Size == 0
	})
	for _, file := range slices.Backward(files) {
		version, err := h.readVersion(ctx, dir, metadata.NewFileID(file.FileInfo), nil)
		unusable, _ := errors.AsType[*metadata.UnusableError](err)
		if !errors.Is(err, metadata.ErrCorrupt) {
			return version, err
		}
		if err := unusable.CheckGCEnabled(); err != nil {
			return nil, err
		}
	}
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32})
	m, err := metadata.New(dir, metadata.TableDefinition{Schema: schema})
	return &metadata.Version{Metadata: m, Storage: h.storage}, err
}

// listFilesByVersion returns the metadata files in ascending order of N in vN. Those with other names come first.
func (h *hadoopCatalog) listFilesByVersion(ctx context.Context, dir string) ([]metadata.ListedFile, error) {
	entries, err := h.listMetadataDir(ctx, dir)
	files := metadata.SelectFiles(storage.Join(dir, "metadata"), entries)
	slices.SortFunc(files, func(a, b metadata.ListedFile) int {
		return cmp.Compare(metadata.ParseHadoopNumber(a.Name), metadata.ParseHadoopNumber(b.Name))
	})
	return files, err
}

func (h *hadoopCatalog) Drop(ctx context.Context, name catalog.Name, purge bool) error {
	dir, err := h.getDir(name)
	if err != nil {
		return err
	}
	switch isTable, err := h.isTable(ctx, dir); {
	case err != nil:
		return err
	case !isTable || len(name) == 0:
		return catalog.NewNoSuchTableError(name)
	case !purge:
		return errkind.NotPermitted.Errorf("a Hadoop catalog stores %s only as its files, so dropping it deletes them: add purge", name)
	}
	// A table with corrupt metadata can be dropped, but not one whose metadata could not be read.
	version, err := h.Load(ctx, name, nil)
	if corrupt, ok := errors.AsType[*catalog.CorruptTableError](err); ok {
		version, err = corrupt.LoadFallback(ctx)
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(version.ReadOnly, metadata.CheckGCEnabled(version.Metadata)); err != nil {
		return err
	}
	if err := h.checkNoTableInside(ctx, dir); err != nil {
		return err
	}
	if err := h.removeTableFiles(ctx, dir, version); err != nil {
		return fmt.Errorf("cannot drop table %s: %w", name, err)
	}
	return nil
}

func (h *hadoopCatalog) checkNoTableInside(ctx context.Context, dir string) error {
	metadataDir := storage.Join(dir, "metadata")
	return storage.Walk(ctx, h.storage, dir, func(location string, info storage.FileInfo) error {
		if metadata.IsMetadataFile(info) && !storage.IsWithin(metadataDir, location) {
			return errkind.NotPermitted.Errorf("another table is inside this one's directory, and would be deleted with it: %s", location)
		}
		return nil
	})
}

// removeTableFiles removes the metadata files before the data, so that no version refers to deleted files, and in ascending
// order, so that an older version never becomes current.
func (h *hadoopCatalog) removeTableFiles(ctx context.Context, dir string, version *metadata.Version) error {
	if err := h.storage.Remove(ctx, getHintLocation(dir)); err != nil {
		return err
	}
	files, err := h.listFilesByVersion(ctx, dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := h.storage.Remove(ctx, file.Location); err != nil {
			return err
		}
	}
	var purgeErr error
	if len(metadata.ListLocations(version.Metadata)) > 1 {
		purgeErr = catalog.PurgeFiles(ctx, version)
	}
	return errors.Join(purgeErr, storage.RemoveAll(ctx, h.storage, dir))
}

func (h *hadoopCatalog) Rename(context.Context, catalog.Name, catalog.Name) error {
	return errkind.Unsupported.Errorf("a Hadoop catalog cannot rename a table: its name is its directory, and its metadata has absolute " +
		"paths; use a REST, Hive or SQL catalog, or create a table from .meta/schema.sql and copy the rows into it")
}
