package vfs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"icefs/fusefs/activity"
	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
)

// generatedFile is rendered again for each open: a file in .meta, or ResultFileName.
type generatedFile struct {
	readOnlyNode
	path   string
	size   int64
	render func(context.Context) ([]byte, error)
}

func (f generatedFile) Path() string { return f.path }
func (f generatedFile) Attr() Attr {
	return Attr{Mode: fileMode, Size: f.size, ModTime: time.Now(), Identity: f.path}
}

func (f generatedFile) Open(ctx context.Context, flags OpenFlags) (Handle, error) {
	if flags.Write {
		return nil, errImmutable
	}
	content, err := f.render(ctx)
	return bytesHandle(content), err
}

type bytesHandle []byte

func (h bytesHandle) ReadAt(_ context.Context, p []byte, offset int64) (int, error) {
	return bytes.NewReader(h).ReadAt(p, offset)
}
func (bytesHandle) Close() error { return nil }

// OperationResult is the content of [ResultFileName].
type OperationResult struct {
	activity.Result
	// DirectoryKind describes the directory in which the file was read.
	DirectoryKind DirectoryKind `json:"directory_kind,omitempty"`
}

// DirectoryKind tells a client what a directory of the mount is.
type DirectoryKind string

const (
	// DirectoryRoot is the mount point.
	DirectoryRoot DirectoryKind = "root"
	// DirectoryNamespace is a top-level namespace, or one that contains tables or namespaces.
	DirectoryNamespace DirectoryKind = "namespace"
	// DirectoryPendingTable is an empty directory in a namespace. Its first data file makes it a table.
	DirectoryPendingTable DirectoryKind = "pending_table"
	// DirectoryTable is a table, a key=value directory, or the overwrite directory of either.
	DirectoryTable   DirectoryKind = "table"
	DirectoryScratch DirectoryKind = "scratch"
	DirectoryMeta    DirectoryKind = "meta"
)

func (fs *FS) lookupResultFile(ctx context.Context, dir Dir) Node {
	return generatedFile{path: mountpath.Join(dir.Path(), ResultFileName), render: func(ctx context.Context) ([]byte, error) {
		return json.Marshal(OperationResult{fs.activity.GetResult(ctx), classifyDirectory(ctx, dir)})
	}}
}

func classifyDirectory(ctx context.Context, dir Dir) DirectoryKind {
	switch dir := dir.(type) {
	case scratchNode:
		return DirectoryScratch
	case metaDir:
		return DirectoryMeta
	case catalogDir:
		switch {
		case dir.isRoot():
			return DirectoryRoot
		case !dir.isNamespace(ctx):
		// After any other failure the client's next request fails too, and reports the cause.
		case errors.Is(dir.ingester.CheckCanBecomeTable(ctx), ingest.ErrIsNamespace):
			return DirectoryNamespace
		default:
			return DirectoryPendingTable
		}
	}
	return DirectoryTable
}
