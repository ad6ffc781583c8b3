package fusefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"

	"icefs/fusefs/vfs"
)

var (
	_ fs.FileIoctler = (*fileHandle)(nil)

	opQuery = operation{name: "query", isNonIdempotent: true}
)

// Ioctl receives a part of the query of a [vfs.QueryReader].
func (f *fileHandle) Ioctl(request context.Context, command uint32, _ uint64, input, _ []byte) (int32, syscall.Errno) {
	reader, acceptsQuery := f.vfsHandle.(vfs.QueryReader)
	if !acceptsQuery || command != vfs.QueryIoctl || len(input) != vfs.QueryPartBytes {
		return 0, syscall.ENOTTY
	}
	return 0, f.serveRequest(request, opQuery, func(context.Context) error { return reader.AppendQuery(input) })
}
