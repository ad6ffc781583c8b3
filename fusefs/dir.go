package fusefs

import (
	"context"
	iofs "io/fs"
	"log/slog"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"icefs/fusefs/activity"
	"icefs/fusefs/mountpath"
	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

type dirNode struct {
	baseNode
	readdirCache readdirCache
	pruner       dentryPruner
}

var (
	_ fs.NodeLookuper       = (*dirNode)(nil)
	_ fs.NodeMkdirer        = (*dirNode)(nil)
	_ fs.NodeCreater        = (*dirNode)(nil)
	_ fs.NodeUnlinker       = (*dirNode)(nil)
	_ fs.NodeRmdirer        = (*dirNode)(nil)
	_ fs.NodeRenamer        = (*dirNode)(nil)
	_ fs.NodeLinker         = (*dirNode)(nil)
	_ fs.NodeSymlinker      = (*dirNode)(nil)
	_ fs.NodeMknoder        = (*dirNode)(nil)
	_ fs.NodeOpendirHandler = (*dirNode)(nil)
)

func (n *dirNode) getDir() vfs.Dir { return n.vfsNode.(vfs.Dir) }

// getOrCreateInode returns the existing inode of name if it has the identity of child, and otherwise a new one.
func (n *dirNode) getOrCreateInode(ctx context.Context, name string, child vfs.Node, out *fuse.EntryOut) *fs.Inode {
	n.pruner.recordLookup(&n.Inode, name)
	attr := child.Attr()
	n.server.fillAttr(&out.Attr, attr)
	out.SetEntryTimeout(attr.CacheTimeout)
	out.SetAttrTimeout(attr.CacheTimeout)
	if attr.Mode.IsDir() && attr.CacheTimeout > 0 {
		n.server.dentries.Put(dentry{n, name}, struct{}{}, attr.CacheTimeout+entryTimeoutMargin)
	}
	if existing := n.GetChild(name); existing != nil && attr.Identity != "" && existing.IsDir() == attr.Mode.IsDir() {
		if dir, isDir := existing.Operations().(*dirNode); isDir && dir.identity == attr.Identity && !dir.isStale.Load() {
			return existing
		}
		if file, isFile := existing.Operations().(*fileNode); isFile && file.identity == attr.Identity {
			file.latestLookup.Store(new(child))
			return existing
		}
	}
	// The generation is new because the kernel may still hold a removed inode with this number.
	id := fs.StableAttr{Ino: computeInodeNumber(attr.Identity), Gen: n.server.lastGeneration.Add(1), Mode: fuse.S_IFREG}
	if attr.Mode.IsDir() {
		id.Mode = fuse.S_IFDIR
		return n.NewInode(ctx, &dirNode{server: n.server, vfsNode: child, identity: attr.Identity}, id)
	}
	return n.NewInode(ctx, &fileNode{server: n.server, vfsNode: child, identity: attr.Identity}, id)
}

func (n *dirNode) Lookup(request context.Context, name string, out *fuse.EntryOut) (inode *fs.Inode, errno syscall.Errno) {
	errno = n.serveRequest(request, opLookup, name, func(ctx context.Context) error {
		child, err := n.getDir().Lookup(ctx, name)
		if err == nil {
			inode = n.getOrCreateInode(ctx, name, child, out)
		}
		return err
	})
	return inode, errno
}

func (n *dirNode) Mkdir(request context.Context, name string, mode uint32, out *fuse.EntryOut) (inode *fs.Inode, errno syscall.Errno) {
	errno = n.serveRequest(request, opMkdir, name, func(ctx context.Context) error {
		child, err := n.getDir().Mkdir(ctx, name, iofs.FileMode(mode).Perm())
		if err == nil {
			n.RmChild(name)
			inode = n.getOrCreateInode(ctx, name, child, out)
		}
		return err
	})
	return inode, errno
}

func (n *dirNode) Create(request context.Context, name string, flags, mode uint32,
	out *fuse.EntryOut) (inode *fs.Inode, handle fs.FileHandle, openFlags uint32, errno syscall.Errno) {
	errno = n.serveRequest(request, opCreate, name, func(ctx context.Context) error {
		child, opened, err := n.getDir().Create(ctx, name, iofs.FileMode(mode).Perm(), parseOpenFlags(flags))
		if err == nil {
			inode = n.getOrCreateInode(ctx, name, child, out)
			handle, openFlags = inode.Operations().(*fileNode).newHandle(request, opened)
		}
		return err
	})
	return inode, handle, openFlags, errno
}

func (n *dirNode) Unlink(request context.Context, name string) syscall.Errno {
	return n.serveRequest(request, opUnlink, name, func(ctx context.Context) error {
		return n.getDir().Unlink(ctx, name)
	})
}

func (n *dirNode) Rmdir(request context.Context, name string) syscall.Errno {
	return n.serveRequest(request, opRmdir, name, func(ctx context.Context) error {
		return n.getDir().Rmdir(ctx, name)
	})
}

func (n *dirNode) Rename(request context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	toNode := newParent.(*dirNode)
	if n.isStale.Load() || toNode.isStale.Load() {
		return syscall.ESTALE
	}
	to, op := toNode.getDir(), opRename
	op.logAttrs = []slog.Attr{slog.String(activity.SourcePathKey, mountpath.Join(n.vfsNode.Path(), name))}
	// The kernel enforces RENAME_NOREPLACE before it sends the request.
	unsupportedFlags := flags &^ unix.RENAME_NOREPLACE
	errno := n.server.serveRequest(request, op, to, newName, func(ctx context.Context) error {
		if unsupportedFlags != 0 {
			return errkind.Invalid.Errorf("the renameat2 flags %#x, such as RENAME_EXCHANGE, are not supported", unsupportedFlags)
		}
		return n.server.fileSystem.Rename(ctx, n.getDir(), name, to, newName)
	})
	if moved := n.GetChild(name); errno == 0 && moved != nil {
		if dir, isDir := moved.Operations().(*dirNode); isDir && vfs.IsCatalogDir(dir.vfsNode) {
			dir.handleTableRename(dentry{toNode, newName})
		}
	}
	if errno == syscall.EINVAL && unsupportedFlags == 0 {
		return syscall.EBADMSG // mv reports EINVAL as a directory moved into itself.
	}
	return errno
}

func (n *dirNode) Link(request context.Context, _ fs.InodeEmbedder, name string, _ *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, n.refuseFileType(request, opLink, name, "hard links")
}

func (n *dirNode) Symlink(request context.Context, _, name string, _ *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, n.refuseFileType(request, opLink, name, "symbolic links")
}

func (n *dirNode) Mknod(request context.Context, name string, _, _ uint32, _ *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, n.refuseFileType(request, opCreate, name, "pipes, sockets or devices")
}

// refuseFileType has the errno of go-fuse's default, which logs nothing.
func (n *dirNode) refuseFileType(request context.Context, op operation, name, fileType string) syscall.Errno {
	return n.serveRequest(request, op, name, func(context.Context) error {
		return errkind.Unsupported.Errorf("a mount has no %s: write a regular file, as with cp -L or rsync --copy-links", fileType)
	})
}
