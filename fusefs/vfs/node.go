package vfs

import (
	"context"
	"io/fs"
	"strings"
	"time"

	"github.com/google/uuid"

	"icefs/fusefs/ingest"
	"icefs/fusefs/procfs"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/scan"
)

// Node is a file or a directory.
type Node interface {
	// Path is the node's path from the mount point.
	Path() string
	Attr() Attr
	SetAttr(ctx context.Context, change AttrChange) error
}

// Attr is what stat shows, and how long the kernel may cache it.
type Attr struct {
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	// Identity is equal for two nodes that are the same file. A node without
	// one is a new file at every lookup.
	Identity string
	// CacheTimeout is the entry and attribute timeout.
	CacheTimeout time.Duration
}

func newAttr(attr ingest.FileAttr, identity string) Attr {
	return Attr{Mode: attr.Mode, Size: attr.Size, ModTime: attr.ModTime, Identity: identity}
}

type (
	// AttrChange is a chmod, utimes or truncate.
	AttrChange = ingest.AttrChange
	// OpenFlags says how a file is opened.
	OpenFlags = ingest.OpenFlags
	// DirEntry is a listed name.
	DirEntry = layout.Entry
)

// Dir is a directory. A rename takes two, so it is [FS.Rename].
type Dir interface {
	Node
	Lookup(ctx context.Context, name string) (Node, error)
	List(ctx context.Context) Listing
	Mkdir(ctx context.Context, name string, mode fs.FileMode) (Dir, error)
	Create(ctx context.Context, name string, mode fs.FileMode, flags OpenFlags) (File, Handle, error)
	Unlink(ctx context.Context, name string) error
	Rmdir(ctx context.Context, name string) error
}

// Listing is a directory as it was when it was opened.
type Listing struct {
	// Version, unless zero, is equal for listings with equal entries.
	Version ListingVersion
	// ReadEntries may return entries together with an error. Both must reach the reader.
	ReadEntries func(ctx context.Context) ([]DirEntry, error)
}

// ListingVersion is equal for directories at one path that show the same rows under the same names.
type ListingVersion struct {
	tableUUID        uuid.UUID
	metadataLocation string
	treeVersion      layout.TreeVersion
	emptyDirs        string
}

func newListingVersion(resolved ingest.ResolvedDir, emptyDirs []string) ListingVersion {
	return ListingVersion{resolved.State.Metadata.TableUUID(), resolved.State.Location, resolved.Tree.Version(), strings.Join(emptyDirs, "/")}
}

// File is a node that can be opened.
type File interface {
	Node
	Open(ctx context.Context, flags OpenFlags) (Handle, error)
}

// StatWatcher is a File that needs to know who calls fstat on it.
type StatWatcher interface {
	RecordStat(ctx context.Context)
}

// Handle is an open file. It is also a Reader, a Writer or both. Opens that
// return the same Writer share it, and it is closed once, after the last.
type Handle interface {
	Close() error
}

// Reader is a handle that can be read. A short read means the end of the file.
type Reader interface {
	ReadAt(ctx context.Context, p []byte, offset int64) (int, error)
}

// ImmutableReader is a Reader whose bytes never change, so the kernel may cache them
// or read them from their local file itself.
type ImmutableReader = scan.Content

// Writer is a handle that can be written, and that acts once writing has ended.
type Writer interface {
	WriteAt(ctx context.Context, p []byte, offset int64) error
	// Sync serves fsync, which may come before the file is complete.
	Sync() error
	// NeedsFinish reports whether Finish has anything to do or to report.
	NeedsFinish() bool
	// Finish acts on the complete file. Called again, it gives the same result.
	Finish(ctx context.Context) error
}

// Transaction is a Writer whose Finish changes a table, and so must never see part of a file.
type Transaction interface {
	Writer
	// Fail drops what was written. Later calls return cause.
	Fail(cause error)
}

// Upload is a Transaction whose result depends on the processes that use the file. See [ingest.Upload].
type Upload interface {
	Transaction
	AddWriter(process procfs.Process, file procfs.FileID)
	RecordClose(thread procfs.Thread, state procfs.State, file procfs.FileID)
	RecordInvisibleProcess()
}

// Invalidator is a Writer whose writes may remove directories that the kernel has cached.
type Invalidator interface {
	// NeedsInvalidation reports whether that may have happened since the last call.
	NeedsInvalidation() bool
	// AffectsPath reports whether the directory at path can be one of them.
	AffectsPath(path string) bool
}

const (
	dirMode  = fs.ModeDir | 0o755
	fileMode = fs.FileMode(0o644)
)

var errNoSuchName = errkind.NotFound.Errorf("no such file or directory")

func isNotFound(err error) bool { return errkind.GetKind(err) == errkind.NotFound }

func newConstantListing(entries []DirEntry, err error) Listing {
	return Listing{ReadEntries: func(context.Context) ([]DirEntry, error) { return entries, err }}
}

func toEntries(names []string, isDir bool) (entries []DirEntry) {
	for _, name := range names {
		entries = append(entries, DirEntry{Name: name, IsDir: isDir})
	}
	return entries
}

var errImmutable = errkind.NotPermitted.Errorf("files that show a table cannot be changed or moved: " +
	"insert a file, use .overwrite/, or write a statement to .ctl")

// readOnlyNode and readOnlyDir are embedded by nodes that refuse every change.
type (
	readOnlyNode struct{}
	readOnlyDir  struct{ readOnlyNode }
)

func (readOnlyNode) SetAttr(context.Context, AttrChange) error              { return errImmutable }
func (readOnlyDir) Mkdir(context.Context, string, fs.FileMode) (Dir, error) { return nil, errImmutable }
func (readOnlyDir) Unlink(context.Context, string) error                    { return errImmutable }
func (readOnlyDir) Rmdir(context.Context, string) error                     { return errImmutable }
func (readOnlyDir) Create(context.Context, string, fs.FileMode, OpenFlags) (File, Handle, error) {
	return nil, nil, errImmutable
}
