package catalog

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	_ "icefs/tableformat/storage/local"
)

// fixedCatalog has the same children in every namespace.
type fixedCatalog struct{ Catalog }

func (fixedCatalog) ListTables(context.Context, Name) ([]string, error) {
	return []string{"a", "b", "c"}, nil
}
func (fixedCatalog) ListNamespaces(context.Context, Name) ([]string, error) {
	return []string{"b"}, nil
}

func TestListChildrenOmitsOnlySkippedTables(t *testing.T) {
	isSkipped := func(_ context.Context, name Name) bool { return name.String() == "db.b" }
	tables, namespaces, err := ListChildren(t.Context(), fixedCatalog{}, Name{"db"}, isSkipped)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "c"}, tables)
	require.Equal(t, []string{"b"}, namespaces)
}

func TestChildDoesNotShareMemoryWithItsSibling(t *testing.T) {
	table := Name{"db", "t"}
	require.Equal(t, Name{"db", "u"}, table.Parent().Child("u"))
	require.Equal(t, "t", table.Base())
}

func TestNormalizeListingSortsAndRemovesInvalidNames(t *testing.T) {
	require.Equal(t, []string{"a", "b"}, NormalizeListing([]string{"b", "..", "a", "", "b", "x/y", "."}))
}

func TestAddServiceNamePrefixesOnlyServiceErrors(t *testing.T) {
	require.NoError(t, AddServiceName("server", nil))
	require.EqualError(t, AddServiceName("server", errors.New("timeout")), "server: timeout")
	errNotFound := NewNoSuchTableError(Name{"db", "t"})
	require.Equal(t, errNotFound, AddServiceName("server", errNotFound))
	require.ErrorIs(t, AddServiceName("server", errkind.CommitStateUnknown), errkind.CommitStateUnknown)
}

func TestOpenSelectsTheOpenerByScheme(t *testing.T) {
	Register(func(context.Context, Config) (Catalog, error) { return fixedCatalog{}, nil }, "fixed")
	opened, err := Open(t.Context(), Config{URI: "jdbc:FIXED:address"})
	require.NoError(t, err)
	require.Equal(t, fixedCatalog{}, opened)
	_, err = Open(t.Context(), Config{URI: "other:address"})
	require.ErrorIs(t, err, errkind.Invalid)
	_, err = Open(t.Context(), Config{URI: "fixed:", Properties: map[string]string{"rest.auth.type": "basic"}})
	require.ErrorIs(t, err, errkind.Unsupported)
}

func TestOpenWarehouseReturnsTheLocationOfAMissingDirectory(t *testing.T) {
	expected := filepath.Join(t.TempDir(), "missing")
	_, location, err := OpenWarehouse(t.Context(), Config{Warehouse: expected + "/"})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.Equal(t, expected, location)
}
