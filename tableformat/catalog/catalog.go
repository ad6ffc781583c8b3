// Package catalog defines the Catalog interface, which maps a table's name to its current metadata file. The implementations
// are in subpackages, and call Register.
//
// A commit names its base version, writes the next one, and makes that current only if the base still is. After
// errkind.Conflict the commit was not applied and can be planned again. After errkind.CommitStateUnknown it may have been
// applied, and every file that it refers to must be kept. After any other error it was not applied.
package catalog

import (
	"context"
	"sync/atomic"

	"icefs/tableformat/metadata"

	"github.com/apache/iceberg-go/table"
)

// VersionStamp identifies a version without holding its metadata. It is safe for concurrent use.
type VersionStamp struct {
	// Location is the metadata file's location.
	Location string
	FileID   metadata.FileID
	// DirectoryModTimeNs is the mtime that a Hadoop table's metadata directory had while FileID was current, or 0.
	DirectoryModTimeNs atomic.Int64
}

// NewVersionStamp returns the stamp of v, for Catalog.IsCurrent.
func NewVersionStamp(v *metadata.Version) *VersionStamp {
	return &VersionStamp{Location: v.Location, FileID: v.FileID}
}

// Matches reports whether s is the stamp of v.
func (s *VersionStamp) Matches(v *metadata.Version) bool {
	return s.Location == v.Location && s.FileID == v.FileID
}

// Capabilities are the differences between catalogs that determine what is safe to delete.
type Capabilities struct {
	PurgeScope PurgeScope
	// RebasesCommits is set if the catalog applies a commit to a newer version than its base, provided that the requirements
	// hold.
	RebasesCommits bool
}

// PurgeScope is what a purge deletes.
type PurgeScope int

const (
	// PurgeReferencedFiles deletes the files that the table refers to and that are inside its locations.
	PurgeReferencedFiles PurgeScope = iota
	// PurgeDirectory also deletes everything else under the table's location.
	PurgeDirectory
	// PurgeServerDefined means that the server may delete the table's directory, or every referenced file at any location.
	PurgeServerDefined
)

// Catalog is safe for concurrent use. A missing name is errkind.NotFound, and a duplicate name is errkind.Exists.
type Catalog interface {
	// ListNamespaces returns the last levels of the namespaces directly in parent.
	ListNamespaces(ctx context.Context, parent Name) ([]string, error)
	// ListTables returns the Iceberg tables directly in namespace.
	ListTables(ctx context.Context, namespace Name) ([]string, error)
	HasNamespace(ctx context.Context, namespace Name) (bool, error)
	// CreateNamespace fails with errkind.Unsupported where namespaces cannot nest.
	CreateNamespace(ctx context.Context, namespace Name) error
	// DropNamespace fails with errkind.NotEmpty unless the namespace is empty.
	DropNamespace(ctx context.Context, namespace Name) error

	// Load returns the current version. If that is known, which may be nil, it returns known without reading the metadata
	// file.
	Load(ctx context.Context, name Name, known *metadata.Version) (*metadata.Version, error)
	// IsCurrent reports whether stamp identifies the current version, without decoding its metadata.
	IsCurrent(ctx context.Context, name Name, stamp *VersionStamp) (bool, error)
	Create(ctx context.Context, name Name, definition metadata.TableDefinition) (*metadata.Version, error)
	// Commit applies updates to base and makes the result current.
	Commit(ctx context.Context, name Name, base *metadata.Version,
		requirements []table.Requirement, updates []table.Update) (*metadata.Version, error)
	// Rename gives a table another name, also in another namespace. Its files stay where they are. It never replaces a table,
	// and fails with errkind.Unsupported in a catalog that has no rename.
	Rename(ctx context.Context, from, to Name) error
	// Drop removes a table from the catalog. With purge it also deletes the table's files.
	Drop(ctx context.Context, name Name, purge bool) error

	Capabilities() Capabilities
	Close() error
}
