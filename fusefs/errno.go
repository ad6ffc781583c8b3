package fusefs

import (
	"context"
	"errors"
	"syscall"

	"icefs/cache"
	"icefs/tableformat/base/errkind"
)

var errnoByKind = map[errkind.Kind]syscall.Errno{
	errkind.Invalid:            syscall.EINVAL,
	errkind.NotFound:           syscall.ENOENT,
	errkind.Exists:             syscall.EEXIST,
	errkind.NotEmpty:           syscall.ENOTEMPTY,
	errkind.ReadOnly:           syscall.EROFS,
	errkind.NotPermitted:       syscall.EPERM,
	errkind.AccessDenied:       syscall.EACCES,
	errkind.Unsupported:        syscall.EOPNOTSUPP,
	errkind.TooLarge:           syscall.EFBIG,
	errkind.Conflict:           syscall.EBUSY,
	errkind.CommitStateUnknown: syscall.EIO,
}

// propagatedErrnos are the errnos of the underlying storage that reach the caller unchanged.
// ENOENT is not one of them: readers would skip a table's missing file, and lose its rows.
var propagatedErrnos = []syscall.Errno{
	syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EACCES, syscall.EROFS,
	syscall.ENOTEMPTY, syscall.ENAMETOOLONG,
}

func convertToErrno(err error) syscall.Errno {
	if errno, known := errnoByKind[errkind.GetKind(err)]; known {
		return errno
	}
	if errors.Is(err, cache.ErrTooLarge) {
		return syscall.EFBIG
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return syscall.ETIMEDOUT
	}
	for _, errno := range propagatedErrnos {
		if errors.Is(err, errno) {
			return errno
		}
	}
	return syscall.EIO
}
