// Package hadoop is the catalog that needs no server, with the layout of Java's HadoopCatalog.
//
// A directory is a table if it has metadata/vN.metadata.json, and a namespace otherwise. The highest N is current, and
// a commit is the exclusive creation of the next. There are no locks, so a crashed writer blocks no other.
package hadoop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

type hadoopCatalog struct {
	storage   storage.Storage
	warehouse string
}

func init() { catalog.Register(openCatalog, "", "hadoop") }

// New returns the Hadoop catalog whose root is warehouse, an absolute location.
func New(s storage.Storage, warehouse string) catalog.Catalog {
	return &hadoopCatalog{storage: s, warehouse: warehouse}
}

func openCatalog(ctx context.Context, config catalog.Config) (catalog.Catalog, error) {
	s, warehouse, err := catalog.OpenWarehouse(ctx, config)
	if errors.Is(err, fs.ErrNotExist) && !config.ReadOnly {
		if err = s.MkdirAll(ctx, warehouse); err != nil {
			err = fmt.Errorf("cannot create the warehouse: %w", err)
		}
	}
	if err != nil {
		return nil, err
	}
	return New(s, warehouse), nil
}

func (h *hadoopCatalog) Capabilities() catalog.Capabilities {
	return catalog.Capabilities{PurgeScope: catalog.PurgeDirectory}
}

func (h *hadoopCatalog) Close() error { return nil }

func (h *hadoopCatalog) getDir(name catalog.Name) (string, error) {
	if err := catalog.CheckName(name); err != nil {
		return "", err
	}
	return storage.Join(h.warehouse, name...), nil
}

func (h *hadoopCatalog) ListNamespaces(ctx context.Context, parent catalog.Name) ([]string, error) {
	_, namespaces, err := h.ListChildren(ctx, parent, nil)
	return namespaces, err
}

func (h *hadoopCatalog) ListTables(ctx context.Context, namespace catalog.Name) ([]string, error) {
	tables, _, err := h.ListChildren(ctx, namespace, nil)
	return tables, err
}

// isTable checks only file names, so that a table with corrupt metadata is still a table.
func (h *hadoopCatalog) isTable(ctx context.Context, dir string) (bool, error) {
	if _, err := h.storage.Stat(ctx, getHintLocation(dir)); !errors.Is(err, fs.ErrNotExist) {
		return err == nil, err
	}
	entries, err := h.listMetadataDir(ctx, dir)
	if slices.ContainsFunc(entries, metadata.IsMetadataFile) {
		return true, nil
	}
	return false, err
}

// findNamespaceDir returns the directory of a namespace that exists.
func (h *hadoopCatalog) findNamespaceDir(ctx context.Context, namespace catalog.Name) (string, error) {
	dir, err := h.getDir(namespace)
	if err != nil || len(namespace) == 0 {
		return dir, err
	}
	info, err := h.storage.Stat(ctx, dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	exists := err == nil && info.IsDir
	for depth := len(namespace); exists && depth > 0; depth-- {
		isTable, err := h.isTable(ctx, storage.Join(h.warehouse, namespace[:depth]...))
		if err != nil {
			return "", err
		}
		exists = !isTable
	}
	if !exists {
		return "", catalog.NewNoSuchNamespaceError(namespace)
	}
	return dir, nil
}

func (h *hadoopCatalog) HasNamespace(ctx context.Context, namespace catalog.Name) (bool, error) {
	_, err := h.findNamespaceDir(ctx, namespace)
	if errors.Is(err, errkind.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// getNewDir returns the directory for a new namespace or table, whose parent must exist.
func (h *hadoopCatalog) getNewDir(ctx context.Context, name catalog.Name) (string, error) {
	if len(name) == 0 {
		return "", errkind.Exists.Errorf("the warehouse already exists")
	}
	if _, err := h.findNamespaceDir(ctx, name.Parent()); err != nil {
		return "", err
	}
	return h.getDir(name)
}

func (h *hadoopCatalog) CreateNamespace(ctx context.Context, namespace catalog.Name) error {
	dir, err := h.getNewDir(ctx, namespace)
	if err != nil {
		return err
	}
	switch _, err := h.storage.Stat(ctx, dir); {
	case err == nil:
		return errkind.Exists.Errorf("%s already exists", namespace)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return h.storage.MkdirAll(ctx, dir)
}

func (h *hadoopCatalog) DropNamespace(ctx context.Context, namespace catalog.Name) error {
	if err := catalog.CheckNonRootName(namespace); err != nil {
		return err
	}
	dir, err := h.findNamespaceDir(ctx, namespace)
	if err != nil {
		return err
	}
	if err := h.storage.Remove(ctx, dir); err != nil {
		return fmt.Errorf("cannot drop namespace %s: %w", namespace, err)
	}
	return nil
}

// ListChildren probes each subdirectory once, unless isSkipped, which may be nil, matches it.
func (h *hadoopCatalog) ListChildren(ctx context.Context, namespace catalog.Name,
	isSkipped catalog.TableFilter) (tables, namespaces []string, _ error) {
	dir, err := h.findNamespaceDir(ctx, namespace)
	if err != nil {
		return nil, nil, err
	}
	entries, err := h.storage.List(ctx, dir)
	if err != nil {
		return nil, nil, err
	}
	resultLists := make([]*[]string, len(entries))
	err = parallel.ForEachWithLimit(ctx, storage.MaxConcurrentRequests, len(entries), func(ctx context.Context, i int) error {
		if !entries[i].IsDir || isSkipped != nil && isSkipped(ctx, namespace.Child(entries[i].Name)) {
			return nil
		}
		isTable, err := h.isTable(ctx, storage.Join(dir, entries[i].Name))
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, errkind.AccessDenied) {
			isTable, err = true, nil // It is listed as a table, so that opening it reports the error.
		}
		if resultLists[i] = &namespaces; isTable {
			resultLists[i] = &tables
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	for i, list := range resultLists {
		if list != nil {
			*list = append(*list, entries[i].Name)
		}
	}
	return tables, namespaces, nil
}
