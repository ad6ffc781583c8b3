package hdfs

import (
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"github.com/colinmarc/hdfs/v2"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
)

// fakeException is a NameNode exception with the given Java class name.
type fakeException string

func (e fakeException) Error() string     { return string(e) }
func (e fakeException) Exception() string { return string(e) }
func (fakeException) Method() string      { return "" }
func (fakeException) Desc() string        { return "" }
func (fakeException) Message() string     { return "" }

func TestPermanentErrorsAreNotTransient(t *testing.T) {
	errLogin := fmt.Errorf("no available namenodes: SASL handshake: %w", fakeException("javax.security.sasl.SaslException"))
	for cause, expected := range map[error]errkind.Kind{errLogin: errkind.AccessDenied, hdfs.ErrErasureCoded: errkind.Unsupported} {
		err := classifyError(&fs.PathError{Err: cause})
		require.Equal(t, expected, errkind.GetKind(err))
		require.False(t, retry.IsTransient(err))
	}
	require.ErrorIs(t, classifyError(&fs.PathError{Err: syscall.ENOTDIR}), fs.ErrNotExist)
	require.True(t, retry.IsTransient(classifyError(fmt.Errorf("no available namenodes: %w", fakeException("org.apache.hadoop.ipc.StandbyException")))))
}
