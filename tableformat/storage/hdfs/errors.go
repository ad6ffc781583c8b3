package hdfs

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"syscall"

	"github.com/colinmarc/hdfs/v2"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/kerberos"
)

var errShortFile = errors.New("the file is shorter than the table's metadata says")

// classifyError converts an error of the HDFS library to those of package storage. An unrecognized error counts as a network
// failure.
func classifyError(err error) error {
	if errkind.GetKind(err) != "" || retry.IsTransient(err) || errors.Is(err, errShortFile) {
		return err
	}
	if pathErr := (*fs.PathError)(nil); errors.As(err, &pathErr) {
		err = pathErr.Err
	}
	var remote hdfs.Error
	switch text := err.Error(); {
	// The library has no type for a handshake error.
	case strings.Contains(text, "SASL handshake") && !strings.Contains(text, "EOF") && !strings.Contains(text, " tcp "):
		return kerberos.ClassifyError(fmt.Errorf("the NameNode did not accept the Kerberos login: %s", text))
	case errors.As(err, &remote):
		return classifyException(remote)
	case errors.As(err, new(*net.OpError)):
		return retry.MarkTransient(errors.New(text))
	case errors.Is(err, syscall.ENOTEMPTY):
		return errkind.NotEmpty.Errorf("the directory is not empty")
	case errors.Is(err, syscall.ENOTDIR):
		return fs.ErrNotExist
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrExist), errors.Is(err, fs.ErrInvalid):
		return err
	case errors.Is(err, fs.ErrPermission):
		return errkind.AccessDenied.Errorf("HDFS denies access; check HADOOP_USER_NAME or the Kerberos login")
	case errors.Is(err, hdfs.ErrErasureCoded):
		return errkind.Unsupported.Errorf("%w", err)
	case strings.HasPrefix(text, "kerberos enabled"):
		return errkind.Invalid.Errorf("%s; set dfs.namenode.kerberos.principal", text)
	default:
		return retry.MarkTransient(errors.New(text))
	}
}

func classifyException(remote hdfs.Error) error {
	class := remote.Exception()
	class = class[strings.LastIndexByte(class, '.')+1:]
	message, _, _ := strings.Cut(remote.Message(), "\n")
	err := fmt.Errorf("%s: %s", class, message)
	switch class {
	case "FileNotFoundException", "ParentNotDirectoryException":
		return fs.ErrNotExist
	case "FileAlreadyExistsException":
		return fs.ErrExist
	case "AccessControlException", "AuthorizationException":
		return errkind.AccessDenied.Errorf("%w", err)
	case "DSQuotaExceededException", "NSQuotaExceededException", "QuotaByStorageTypeExceededException":
		return fmt.Errorf("%w: %w", syscall.EDQUOT, err)
	case "StandbyException", "ObserverRetryOnActiveException", "RetriableException", "SafeModeException",
		"NotReplicatedYetException", "LeaseExpiredException", "IOException":
		// A NameNode throws a plain IOException if no DataNode has registered yet.
		return retry.MarkTransient(err)
	}
	return err
}
