package fusefs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"icefs/fusefs/caller"
	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

type fileNode struct {
	baseNode
	// latestLookup has the current attributes of a file whose content is generated at each lookup.
	latestLookup atomic.Pointer[vfs.Node]
	// pageCacheHandleCount counts the handles that use the page cache. While one is open, the kernel rejects passthrough.
	pageCacheHandleCount atomic.Int32
	// excessGetattrCount counts the GETATTR requests beyond getattrsPerOpen for each passthrough open.
	excessGetattrCount atomic.Int64
}

var (
	_ fs.NodeOpener    = (*fileNode)(nil)
	_ fs.NodeGetattrer = (*fileNode)(nil)
)

func (n *fileNode) Getattr(ctx context.Context, handle fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	n.excessGetattrCount.Add(1)
	if file, ok := n.vfsNode.(vfs.StatWatcher); ok {
		file.RecordStat(caller.WithThread(ctx, getThread(ctx)))
	}
	errno := n.baseNode.Getattr(ctx, handle, out)
	if latest := n.latestLookup.Load(); latest != nil {
		n.server.fillAttr(&out.Attr, (*latest).Attr())
	}
	return errno
}

func parseOpenFlags(flags uint32) vfs.OpenFlags {
	return vfs.OpenFlags{
		Write:     flags&syscall.O_ACCMODE != syscall.O_RDONLY,
		Truncate:  flags&syscall.O_TRUNC != 0,
		Append:    flags&syscall.O_APPEND != 0,
		Exclusive: flags&syscall.O_EXCL != 0,
	}
}

func (n *fileNode) Open(request context.Context, flags uint32) (handle fs.FileHandle, openFlags uint32, errno syscall.Errno) {
	access, op := parseOpenFlags(flags), opOpen
	op.isMutation = access.Write
	errno = n.server.serveRequest(request, op, n.vfsNode, "", func(ctx context.Context) error {
		opened, err := n.vfsNode.(vfs.File).Open(ctx, access)
		if err == nil {
			handle, openFlags = n.newHandle(request, opened)
		}
		return err
	})
	return handle, openFlags, errno
}

// newHandle selects the type of handle for opened, and the FOPEN flags that go with it.
func (n *fileNode) newHandle(request context.Context, opened vfs.Handle) (fs.FileHandle, uint32) {
	base := fileHandle{node: n, vfsHandle: opened}
	switch opened := opened.(type) {
	case vfs.Writer:
		// With direct I/O each write is one request, so its error reaches the call that caused it.
		return n.server.writeHandles.acquire(base, opened, getThread(request)), fuse.FOPEN_DIRECT_IO
	case vfs.ImmutableReader:
		return &immutableHandle{fileHandle: base, content: opened}, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH
	}
	return &base, fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NOFLUSH
}

// fileHandle serves each read by a call of vfs.Reader.ReadAt.
type fileHandle struct {
	node      *fileNode
	vfsHandle vfs.Handle
}

var (
	_ fs.FileReader   = (*fileHandle)(nil)
	_ fs.FileFsyncer  = (*fileHandle)(nil)
	_ fs.FileReleaser = (*fileHandle)(nil)
)

func (f *fileHandle) serveRequest(request context.Context, op operation, handle func(context.Context) error) syscall.Errno {
	return f.node.server.serveRequest(request, op, f.node.vfsNode, "", handle)
}

func (f *fileHandle) Read(request context.Context, dest []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	var n int
	errno := f.serveRequest(request, opRead, func(ctx context.Context) (err error) {
		reader, isReadable := f.vfsHandle.(vfs.Reader)
		if !isReadable {
			return errkind.NotPermitted.Errorf("a file that is being inserted cannot be read back: close it, then read .rows.csv")
		}
		if n, err = reader.ReadAt(ctx, dest, off); !errors.Is(err, io.EOF) {
			return err
		}
		// The kernel treats a short read as the end of the file.
		if content, hasSize := reader.(vfs.ImmutableReader); hasSize && off+int64(n) < content.Size() {
			return fmt.Errorf("unexpected EOF at offset %d: the expected size is %d bytes", off+int64(n), content.Size())
		}
		return nil
	})
	return fuse.ReadResultData(dest[:n]), errno
}

func (f *fileHandle) Fsync(context.Context, uint32) syscall.Errno { return 0 }

func (f *fileHandle) Release(request context.Context) syscall.Errno {
	return f.serveRequest(request, opClose, func(context.Context) error { return f.vfsHandle.Close() })
}

// immutableHandle serves reads by passthrough where possible, else by splicing a local file, else as fileHandle does.
type immutableHandle struct {
	fileHandle
	content       vfs.ImmutableReader
	usesPageCache bool
}

var _ fs.FilePassthroughFder = (*immutableHandle)(nil)

const (
	// bytesPerGetattr is the number of bytes that can be copied to the page cache in the time of one GETATTR request.
	bytesPerGetattr = 128 << 10
	getattrsPerOpen = 2
)

// PassthroughFd is called under go-fuse's lock, when no handle of the file has passthrough.
//
// Each passthrough read invalidates the kernel's cached attributes. DuckDB calls fstat between reads,
// so once those requests have cost as much as a copy of the file, new handles use the page cache.
func (f *immutableHandle) PassthroughFd() (int, bool) {
	n := f.node
	f.usesPageCache = n.server.options.NoPassthrough || f.content.LocalFile() == nil || n.pageCacheHandleCount.Load() > 0 ||
		n.excessGetattrCount.Load() > f.content.Size()/bytesPerGetattr
	if f.usesPageCache {
		n.pageCacheHandleCount.Add(1)
		return 0, false
	}
	n.excessGetattrCount.Add(-getattrsPerOpen)
	return int(f.content.LocalFile().Fd()), true
}

func (f *immutableHandle) Read(request context.Context, dest []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	if n := int(min(int64(len(dest)), f.content.Size()-off)); n > 0 {
		if local, localOffset, ok := f.content.GetLocalRange(off, n); ok {
			return fuse.ReadResultFd(local.Fd(), localOffset, n), 0
		}
	}
	return f.fileHandle.Read(request, dest, off)
}

func (f *immutableHandle) Release(request context.Context) syscall.Errno {
	if f.usesPageCache {
		// After Release, go-fuse drops a passthrough reference of the inode, even one that a newer handle owns.
		time.AfterFunc(500*time.Millisecond, func() { f.node.pageCacheHandleCount.Add(-1) })
	}
	return f.fileHandle.Release(request)
}
