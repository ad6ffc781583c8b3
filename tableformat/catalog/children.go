package catalog

import (
	"context"
	"slices"

	"icefs/tableformat/base/parallel"
	"icefs/tableformat/storage"
)

// TableFilter reports whether name is known to be a table that the caller ignores. It is called concurrently.
type TableFilter func(ctx context.Context, name Name) bool

// ChildLister is a Catalog that finds namespaces and tables in one pass.
type ChildLister interface {
	ListChildren(ctx context.Context, namespace Name, isSkipped TableFilter) (tables, namespaces []string, err error)
}

// ListChildren returns the namespaces and the tables directly in namespace, without the tables that isSkipped matches.
func ListChildren(ctx context.Context, c Catalog, namespace Name, isSkipped TableFilter) (tables, namespaces []string, err error) {
	if lister, ok := c.(ChildLister); ok {
		return lister.ListChildren(ctx, namespace, isSkipped)
	}
	if tables, err = c.ListTables(ctx, namespace); err != nil {
		return nil, nil, err
	}
	err = parallel.ForEachWithLimit(ctx, storage.MaxConcurrentRequests, len(tables), func(ctx context.Context, i int) error {
		if isSkipped(ctx, namespace.Child(tables[i])) {
			tables[i] = ""
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	namespaces, err = c.ListNamespaces(ctx, namespace)
	return slices.DeleteFunc(tables, func(name string) bool { return name == "" }), namespaces, err
}
