package fusefs

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"icefs/fusefs/caller"
	"icefs/fusefs/procfs"
	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

// operation describes a type of request: its name in the log, and how its errors are handled.
type operation struct {
	name string
	// isMutation restricts the operation to the user who mounted the filesystem.
	isMutation bool
	// probeErrnos are the errors that are not logged, because programs make the request in order to
	// learn whether a name exists or a directory is empty. Every other error is logged.
	probeErrnos []syscall.Errno
	// logAttrs are added to the log line of a failure.
	logAttrs []slog.Attr
	// isNonIdempotent forbids EINTR, after which the caller would repeat the operation.
	isNonIdempotent bool
}

var (
	opLookup  = operation{name: "lookup", probeErrnos: []syscall.Errno{syscall.ENOENT}}
	opList    = operation{name: "list"}
	opOpen    = operation{name: "open"}
	opRead    = operation{name: "read"}
	opClose   = operation{name: "close", isNonIdempotent: true}
	opWrite   = operation{name: "write", isMutation: true, isNonIdempotent: true}
	opCreate  = operation{name: "create", isMutation: true}
	opSetAttr = operation{name: "set attributes", isMutation: true}
	opMkdir   = operation{name: "mkdir", isMutation: true, probeErrnos: []syscall.Errno{syscall.EEXIST}}
	opUnlink  = operation{name: "remove", isMutation: true, probeErrnos: []syscall.Errno{syscall.ENOENT}}
	opRmdir   = operation{name: "rmdir", isMutation: true, probeErrnos: []syscall.Errno{syscall.ENOENT, syscall.ENOTEMPTY}}
	opRename  = operation{name: "rename", isMutation: true}
	opLink    = operation{name: "link", isMutation: true}
)

func getCaller(request context.Context) fuse.Caller {
	if caller, ok := fuse.FromContext(request); ok {
		return *caller
	}
	return fuse.Caller{}
}

func getThread(request context.Context) procfs.Thread { return procfs.Thread(getCaller(request).Pid) }

// serveRequest calls handle for an operation on name in target, and logs its error and converts it to an errno.
func (s *Server) serveRequest(request context.Context, op operation, target vfs.Node, name string,
	handle func(context.Context) error) syscall.Errno {
	requestCtx := newRequestContext(request)
	defer requestCtx.finish()
	ctx := caller.WithThread(requestCtx, requestCtx.caller)
	err := func() (err error) {
		defer errkind.Recover(&err)
		if uid := getCaller(request).Uid; op.isMutation && uid != s.owner.Uid {
			return errkind.AccessDenied.Errorf("only the user who mounted the warehouse (uid %d) may change it, not uid %d", s.owner.Uid, uid)
		}
		return handle(ctx)
	}()
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled) && !op.isNonIdempotent:
		return syscall.EINTR
	case !slices.Contains(op.probeErrnos, convertToErrno(err)):
		s.fileSystem.ReportFailure(ctx, op.name, target, name, err, op.logAttrs...)
	}
	return convertToErrno(err)
}
