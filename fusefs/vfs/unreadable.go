package vfs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
)

const unreadableName = "icefs-unreadable.parquet"

// unreadableNode is a file whose open fails or, if depth is positive, a directory that leads to one.
//
// DuckDB, Hadoop and shell globs skip a name whose stat fails and a directory whose listing fails,
// and so would silently lose rows. A data file that cannot be served is therefore such a node, and
// a failed listing shows one, at the depth of the table's data files, before it returns its error.
type unreadableNode struct {
	readOnlyDir
	path  string
	depth int
	cause error
}

func newUnreadableFile(ctx context.Context, path string, cause error) (Node, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if isNotFound(cause) { // A missing data file is damage, and must not become ENOENT.
		cause = errors.New(cause.Error())
	}
	return unreadableNode{path: path, cause: cause}, nil
}

// recordFailedListing returns the entries and error of a directory that cannot be listed.
func (d tableDir) recordFailedListing(resolved ingest.ResolvedDir, cause error) ([]DirEntry, error) {
	if isNotFound(cause) || errors.Is(cause, context.Canceled) {
		return nil, cause
	}
	node := unreadableNode{path: mountpath.Join(d.Path(), unreadableName), cause: fmt.Errorf("%s cannot be listed: %w", d.Path(), cause)}
	if resolved.Tree != nil {
		node.depth = max(len(resolved.Tree.Keys())-len(d.target.Partition), 0)
	}
	d.listings.failures.Put(d.Path(), node, gracePeriod)
	return []DirEntry{{Name: unreadableName, IsDir: node.depth > 0}}, cause
}

func (n unreadableNode) Path() string { return n.path }

func (n unreadableNode) Attr() Attr {
	if n.depth > 0 {
		return Attr{Mode: dirMode, ModTime: time.Now(), Identity: n.path + "/"}
	}
	return Attr{Mode: fileMode, Size: 1, ModTime: time.Now()} // Readers do not open an empty file.
}

func (n unreadableNode) Open(context.Context, OpenFlags) (Handle, error) { return nil, n.cause }

func (n unreadableNode) Lookup(_ context.Context, name string) (Node, error) {
	if name != unreadableName {
		return nil, errNoSuchName
	}
	return unreadableNode{path: mountpath.Join(n.path, name), depth: n.depth - 1, cause: n.cause}, nil
}

func (n unreadableNode) List(context.Context) Listing {
	return newConstantListing([]DirEntry{{Name: unreadableName, IsDir: n.depth > 1}}, nil)
}
