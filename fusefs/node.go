package fusefs

import (
	"context"
	iofs "io/fs"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/xxh3"

	"icefs/fusefs/vfs"
)

// baseNode is the common part of dirNode and fileNode.
type baseNode struct {
	fs.Inode
	server   *Server
	vfsNode  vfs.Node
	identity string
	// isStale is set on the directories of a table that has been renamed.
	isStale atomic.Bool
}

var (
	_ fs.NodeGetattrer = (*baseNode)(nil)
	_ fs.NodeSetattrer = (*baseNode)(nil)
	_ fs.NodeStatfser  = (*baseNode)(nil)
)

const (
	blockSize     = 4096
	maxNameLength = 1024
)

// computeInodeNumber gives a file the same number at every lookup, also after a FORGET. For an
// empty identity it returns 0, for which go-fuse allocates a number with the top bit set.
func computeInodeNumber(identity string) uint64 {
	if identity == "" {
		return 0
	}
	return max(xxh3.HashString(identity)>>1, 2)
}

func (s *Server) fillAttr(out *fuse.Attr, attr vfs.Attr) {
	out.Mode = uint32(attr.Mode.Perm())
	out.Size = uint64(attr.Size)
	out.Blocks = (out.Size + 511) / 512
	out.Blksize = maxTransferSize
	// For find, a directory with one link has an unknown number of subdirectories.
	out.Nlink = 1
	out.Owner = s.owner
	out.SetTimes(&attr.ModTime, &attr.ModTime, &attr.ModTime)
	if attr.Mode.IsDir() {
		out.Blksize = blockSize // Readers size their readdir buffers by it.
	}
}

func (n *baseNode) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	if n.isStale.Load() {
		return syscall.ESTALE
	}
	attr := n.vfsNode.Attr()
	n.server.fillAttr(&out.Attr, attr)
	out.Ino = n.StableAttr().Ino
	out.SetTimeout(attr.CacheTimeout)
	return 0
}

// Setattr ignores a change of the owner, which is always the mounting user.
func (n *baseNode) Setattr(request context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	var change vfs.AttrChange
	if mode, ok := in.GetMode(); ok {
		change.Mode = new(iofs.FileMode(mode).Perm())
	}
	if modTime, ok := in.GetMTime(); ok {
		change.ModTime = &modTime
	}
	if size, ok := in.GetSize(); ok {
		change.Size = new(int64(size))
	}
	errno := n.serveRequest(request, opSetAttr, "", func(ctx context.Context) error {
		return n.vfsNode.SetAttr(ctx, change)
	})
	if errno != 0 {
		return errno
	}
	return n.Getattr(request, nil, out)
}

func (n *baseNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	total, free := n.server.fileSystem.GetSpace()
	*out = fuse.StatfsOut{
		Bsize: blockSize, Frsize: blockSize, NameLen: maxNameLength,
		Blocks: total / blockSize, Bfree: free / blockSize, Bavail: free / blockSize,
	}
	return 0
}
