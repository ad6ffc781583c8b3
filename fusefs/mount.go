// Package fusefs adapts package vfs to go-fuse. Each inode (dirNode, fileNode) and each handle wraps
// one vfs value, and each request that can fail runs in Server.serveRequest, which checks the caller,
// recovers panics, logs the error and converts it to an errno. Four kernel behaviours shape the rest:
//
//   - No request marks the last close. Every close sends FLUSH, also in a forked child or a killed
//     process, and the error of RELEASE reaches no caller. So writeHandle consults /proc at each FLUSH.
//   - INTERRUPT is sent for any signal. requestContext is cancelled only by a termination signal.
//   - The kernel caches entries, attributes, listings and pages by inode. So an inode is reused only for
//     an equal vfs.Attr.Identity, and dentryTracker, readdirCache and dentryPruner invalidate the caches.
//   - Programs give some errnos a meaning of their own: ENOENT from readdir is the end of the listing,
//     and EINTR causes a retry, which must not repeat a write or a commit.
//
// A process must not use a mount that it serves, which can deadlock. The tests here mount nothing.
package fusefs

import (
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"icefs/fusefs/procfs"
	"icefs/fusefs/vfs"
)

// Options are the mount settings that concern the kernel.
type Options struct {
	// AllowOther lets other users read.
	AllowOther bool
	// NoPassthrough disables FUSE passthrough, so that the daemon also serves the reads of local files.
	NoPassthrough bool
}

// Server is a live mount.
type Server struct {
	fileSystem *vfs.FS
	options    Options
	owner      fuse.Owner
	fuseServer *fuse.Server
	// device is the mount's st_dev, which identifies its files among the descriptors in /proc.
	device atomic.Uint64

	lastGeneration atomic.Uint64
	dentries       dentryTracker
	writeHandles   writeHandleTable
	scanner        procfs.Scanner
}

// maxTransferSize limits a read or write. To be spliced, a reply and its header must fit in a 1 MiB pipe.
const maxTransferSize = 512 << 10

// Mount serves fileSystem at mountPoint, and returns once the mount answers requests.
func Mount(mountPoint string, fileSystem *vfs.FS, options Options) (*Server, error) {
	s := &Server{fileSystem: fileSystem, options: options, owner: fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}}
	s.writeHandles.byWriter = map[vfs.Writer]*writeHandle{}
	logger := slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn)
	fuseServer, err := fs.Mount(mountPoint, &dirNode{server: s, vfsNode: fileSystem.Root()}, &fs.Options{
		MountOptions:    s.buildMountOptions(logger),
		NullPermissions: true,
		RootStableAttr:  &fs.StableAttr{Ino: 1},
		Logger:          logger,
	})
	if err != nil {
		return nil, fmt.Errorf("mounting %s: %w", mountPoint, err)
	}
	s.fuseServer = fuseServer
	root, err := procfs.ReadFileID(mountPoint)
	if err != nil {
		_ = fuseServer.Unmount()
		return nil, fmt.Errorf("mounting %s: %w", mountPoint, err)
	}
	s.device.Store(root.Device)
	return s, nil
}

func (s *Server) buildMountOptions(logger *log.Logger) fuse.MountOptions {
	options := fuse.MountOptions{
		FsName:            "icefs",
		Name:              "icefs",
		AllowOther:        s.options.AllowOther,
		DirectMountStrict: s.owner.Uid == 0,
		MaxWrite:          maxTransferSize,
		MaxReadAhead:      maxTransferSize,
		MaxBackground:     64,
		DisableXAttrs:     true,
		// READDIRPLUS looks up every listed name, and a lookup may have to materialize the file.
		DisableReadDirPlus: true,
		// Cacheable files are immutable, so the kernel need not check their mtime before a read.
		ExplicitDataCacheControl: true,
		// O_TRUNC must arrive with the open, where it starts a new upload. Scratch files use direct I/O, and may be mapped.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		Logger:            logger,
	}
	if s.options.AllowOther {
		options.Options = append(options.Options, "default_permissions")
	}
	if s.fileSystem.IsReadOnly() && options.DirectMountStrict {
		options.DirectMountFlags = syscall.MS_NOSUID | syscall.MS_NODEV | syscall.MS_RDONLY
	} else if s.fileSystem.IsReadOnly() {
		options.Options = append(options.Options, "ro")
	}
	return options
}

// Wait returns when the filesystem has been unmounted.
func (s *Server) Wait() { s.fuseServer.Wait() }
