// Package storage reads and writes the files of a warehouse, on any supported file system or object store.
//
// A location is a path or scheme://authority/path. It is a literal string: as in Java, "%3A" is three characters of a name
// and a space is a space. Build one with Join, never with net/url or path.Join. To the Storage from New, a path without a
// scheme is local. A table's Storage resolves it against the table's file system (see WithDefaultRoot).
//
// Iceberg files are immutable, so Open may cache them. A commit is Create for each new file, one Sync, and then Publish of
// the metadata file. Only Publish is exclusive between concurrent writers.
//
// A missing file is fs.ErrNotExist and never errkind.NotFound, so that a reader cannot mistake a lost data file for a
// nonexistent name.
//
// Package local calls RegisterLocal. Remote stores implement RemoteClient and call Register, and this package adds their
// caching, read-ahead and retries.
package storage

import (
	"context"
	"io"
	"os"
	"time"
)

// MaxConcurrentRequests bounds the requests that one operation on many files has in flight.
const MaxConcurrentRequests = 16

// Storage is safe for concurrent use.
type Storage interface {
	// Open opens a file that never changes. size is its length if known, else -1.
	// A remote file of known size is not contacted until a read misses the cache.
	Open(ctx context.Context, location string, size int64) (File, error)
	// ReadFile reads a whole file, never from the cache.
	ReadFile(ctx context.Context, location string) ([]byte, error)
	// Create starts a file under a unique name, and creates its parent directories. ctx must stay valid until the Writer is
	// closed.
	Create(ctx context.Context, location string) (Writer, error)
	// Sync makes closed files, and the directories that lead to them, durable.
	Sync(ctx context.Context, locations []string) error
	// Publish creates a file atomically, exclusively and durably, with its parent directories. The error is fs.ErrExist if
	// the name exists, and errkind.CommitStateUnknown if the file may have been published. After any other error it was not.
	Publish(ctx context.Context, location string, data []byte) error
	// Replace overwrites a small file atomically but not durably, and removes its Hadoop checksum file.
	Replace(ctx context.Context, location string, data []byte) error
	// Stat describes a file or a directory.
	Stat(ctx context.Context, location string) (FileInfo, error)
	// List returns the entries of a directory, sorted by name.
	List(ctx context.Context, dir string) ([]FileInfo, error)
	// MkdirAll makes a directory and its parents.
	MkdirAll(ctx context.Context, dir string) error
	// Remove deletes a file or an empty directory. A missing one is not an error, and a non-empty directory is
	// errkind.NotEmpty.
	Remove(ctx context.Context, location string) error
}

// FileInfo describes a file or a directory.
type FileInfo struct {
	Name    string
	Size    int64
	ModTime time.Time
	// Tag is the ETag, in a store whose ModTime is too coarse to distinguish two contents.
	Tag   string
	IsDir bool
	// IsLink is set by List for a symbolic link. The other fields describe its target.
	IsLink bool
}

// File is an open file. Concurrent reads are safe.
type File interface {
	// ReadAt follows io.ReaderAt.
	ReadAt(ctx context.Context, p []byte, off int64) (int, error)
	Size() int64
	// LocalFile returns a local file with the whole content, which is valid until Close, or nil.
	LocalFile() *os.File
	Close() error
}

// Writer is a file being written. If a Write fails, so does Close.
type Writer interface {
	io.Writer
	// Close finishes the file. If it fails, the file is removed.
	Close() error
	// Abort removes an unfinished file. It does nothing after Close.
	Abort()
}

// WriteFile creates a file with data, and does not sync it. If it fails, no file is left.
func WriteFile(ctx context.Context, s Storage, location string, data []byte) error {
	file, err := s.Create(ctx, location)
	if err != nil {
		return err
	}
	if _, err := file.Write(data); err != nil {
		file.Abort()
		return err
	}
	return file.Close()
}

// NewReaderAt returns an io.ReaderAt that reads f with ctx.
func NewReaderAt(ctx context.Context, f File) io.ReaderAt {
	return readerAtFunc(func(p []byte, off int64) (int, error) { return f.ReadAt(ctx, p, off) })
}

type readerAtFunc func(p []byte, off int64) (int, error)

func (read readerAtFunc) ReadAt(p []byte, off int64) (int, error) { return read(p, off) }
