package fusefs

import (
	"context"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
)

// After the rename of a table, the kernel has its directories' inodes under the new name, while their vfs nodes address
// the old one. They become stale: on ESTALE the kernel looks up the whole path again and repeats the system call.
// Invalidating the dentry instead would race with the next call, since that must wait until the rename has returned.

// markStale marks inode and the directories below it.
func markStale(inode *fs.Inode) {
	if dir, isDir := inode.Operations().(*dirNode); isDir {
		dir.isStale.Store(true)
		for _, child := range inode.Children() {
			markStale(child)
		}
	}
}

// serveRequest is Server.serveRequest for an operation on name in n.
func (n *baseNode) serveRequest(request context.Context, op operation, name string, handle func(context.Context) error) syscall.Errno {
	if n.isStale.Load() {
		return syscall.ESTALE
	}
	return n.server.serveRequest(request, op, n.vfsNode, name, handle)
}

// handleTableRename precedes the reply to a rename of the table whose directory is n.
func (n *dirNode) handleTableRename(newEntry dentry) {
	markStale(&n.Inode)
	n.server.dentries.Put(newEntry, struct{}{}, n.vfsNode.Attr().CacheTimeout+entryTimeoutMargin)
	viewPrefix := n.vfsNode.Path() + "@"
	// A notification waits for the directory locks that the rename holds.
	go n.server.dentries.invalidateRemoved(context.Background(), func(path string) bool { return strings.HasPrefix(path, viewPrefix) })
}
