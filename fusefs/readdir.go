package fusefs

import (
	"context"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"icefs/fusefs/vfs"
)

// readdirCache tracks the version of a listing that the kernel may have cached. All handles of a
// directory share that cache, so it serves one version at a time: otherwise a listing would mix two snapshots.
type readdirCache struct {
	mu          sync.Mutex
	version     vfs.ListingVersion
	handleCount int
	isPopulated bool
}

// acquire reports whether a handle with this version may use the kernel's cache. If so, the handle must call release.
func (c *readdirCache) acquire(n *dirNode, version vfs.ListingVersion) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if version == (vfs.ListingVersion{}) {
		return false
	}
	if version != c.version {
		if c.handleCount > 0 || c.isPopulated && n.NotifyContent(0, 0) != 0 {
			return false
		}
		c.version = version
	}
	c.handleCount++
	c.isPopulated = true
	return true
}

// invalidate makes the next acquire discard the partial entries of a failed listing.
func (c *readdirCache) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version = vfs.ListingVersion{}
}

func (c *readdirCache) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handleCount--
}

// dirHandle is an open directory. It loads its entries at the first READDIR, which a cached listing never sends.
type dirHandle struct {
	node      *dirNode
	listing   vfs.Listing
	usesCache bool

	isLoaded     bool
	pathPrefix   string
	entries      []vfs.DirEntry
	errno        syscall.Errno
	nextOffset   int
	currentEntry fuse.DirEntry
}

var (
	_ fs.FileReaddirenter = (*dirHandle)(nil)
	_ fs.FileSeekdirer    = (*dirHandle)(nil)
	_ fs.FileReleasedirer = (*dirHandle)(nil)
	_ fs.FileFsyncdirer   = (*dirHandle)(nil)
)

var dotEntries = []vfs.DirEntry{{Name: ".", IsDir: true}, {Name: "..", IsDir: true}}

func (n *dirNode) OpendirHandle(request context.Context, _ uint32) (fs.FileHandle, uint32, syscall.Errno) {
	d := &dirHandle{node: n}
	errno := n.serveRequest(request, opList, "", func(ctx context.Context) error {
		d.listing = n.getDir().List(ctx)
		return ctx.Err()
	})
	if errno != 0 {
		return nil, 0, errno
	}
	if d.usesCache = n.readdirCache.acquire(n, d.listing.Version); d.usesCache {
		return d, fuse.FOPEN_CACHE_DIR, 0
	}
	return d, 0, 0
}

func (d *dirHandle) loadEntries(request context.Context) syscall.Errno {
	d.errno = d.node.server.serveRequest(request, opList, d.node.vfsNode, "", func(ctx context.Context) (err error) {
		d.entries, err = d.listing.ReadEntries(ctx)
		return err
	})
	if d.errno == syscall.EINTR {
		return d.errno
	}
	if d.errno == syscall.ENOENT {
		d.errno = syscall.ESTALE // readdir(3) treats ENOENT as the end of the listing.
	}
	if d.errno != 0 && d.usesCache {
		d.node.readdirCache.invalidate()
	}
	if d.isLoaded, d.pathPrefix = true, d.node.vfsNode.Path(); d.pathPrefix != "" {
		d.pathPrefix += "/"
	}
	return 0
}

func (d *dirHandle) Readdirent(request context.Context) (*fuse.DirEntry, syscall.Errno) {
	if !d.isLoaded {
		if errno := d.loadEntries(request); errno != 0 {
			return nil, errno
		}
	}
	var entry vfs.DirEntry
	switch i := d.nextOffset - len(dotEntries); {
	case i < 0:
		entry = dotEntries[d.nextOffset]
	case i < len(d.entries):
		entry = d.entries[i]
	default:
		return nil, d.errno
	}
	d.nextOffset++
	inodeNumber := computeInodeNumber(d.pathPrefix + entry.Name)
	d.currentEntry = fuse.DirEntry{Name: entry.Name, Mode: fuse.S_IFREG, Off: uint64(d.nextOffset), Ino: inodeNumber}
	if entry.IsDir {
		d.currentEntry.Mode = fuse.S_IFDIR
	}
	return &d.currentEntry, 0
}

func (d *dirHandle) Seekdir(_ context.Context, off uint64) syscall.Errno {
	if d.nextOffset = int(off); d.nextOffset < 0 {
		d.nextOffset = 0
		return syscall.EINVAL
	}
	return 0
}

// Fsyncdir does nothing, because a rename that inserts rows is durable when it returns.
func (d *dirHandle) Fsyncdir(context.Context, uint32) syscall.Errno { return 0 }

func (d *dirHandle) Releasedir(context.Context, uint32) {
	if d.usesCache {
		d.node.readdirCache.release()
	}
}
