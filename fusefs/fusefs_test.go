package fusefs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/fusefs/procfs"
	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
	"icefs/test/must"
)

func TestErrorsConvertToErrnos(t *testing.T) {
	for cause, expected := range map[error]syscall.Errno{
		errkind.Invalid: syscall.EINVAL, errkind.NotFound: syscall.ENOENT, errkind.Exists: syscall.EEXIST,
		errkind.NotEmpty: syscall.ENOTEMPTY, errkind.ReadOnly: syscall.EROFS, errkind.NotPermitted: syscall.EPERM,
		errkind.AccessDenied: syscall.EACCES, errkind.Unsupported: syscall.EOPNOTSUPP, errkind.TooLarge: syscall.EFBIG,
		errkind.Conflict: syscall.EBUSY, errkind.CommitStateUnknown: syscall.EIO,

		cache.ErrTooLarge: syscall.EFBIG, context.DeadlineExceeded: syscall.ETIMEDOUT, io.ErrUnexpectedEOF: syscall.EIO,

		syscall.ENOSPC: syscall.ENOSPC, syscall.EDQUOT: syscall.EDQUOT, syscall.EFBIG: syscall.EFBIG, syscall.EACCES: syscall.EACCES,
		syscall.EROFS: syscall.EROFS, syscall.ENOTEMPTY: syscall.ENOTEMPTY, syscall.ENAMETOOLONG: syscall.ENAMETOOLONG,

		// A file that is missing from storage is damage, which a reader must not skip.
		syscall.ENOENT: syscall.EIO, fs.ErrNotExist: syscall.EIO,
		// The outermost kind has precedence over any cause.
		errkind.CommitStateUnknown.Errorf("%w", syscall.ENOSPC): syscall.EIO,
		errkind.ReadOnly.Errorf("%w", errkind.Unsupported):      syscall.EROFS,
	} {
		assert.Equal(t, expected, convertToErrno(fmt.Errorf("wrapped: %w", cause)), cause)
	}
}

const ownerUID = 1000

// newServer returns a Server that is not mounted and has no warehouse, and the log of its vfs.FS.
func newServer(t *testing.T) (*Server, *strings.Builder) {
	log := new(strings.Builder)
	fileSystem := must.Get(vfs.New(vfs.Config{StateDir: t.TempDir(), Log: log}))
	t.Cleanup(func() { assert.NoError(t, fileSystem.Close()) })
	return &Server{fileSystem: fileSystem, owner: fuse.Owner{Uid: ownerUID}}, log
}

// newRequest returns the context of a request by thread, and the function that sends its INTERRUPT.
func newRequest(uid uint32, thread procfs.Thread) (request context.Context, interrupt func()) {
	cancel := make(chan struct{})
	return &fuse.Context{Caller: fuse.Caller{Owner: fuse.Owner{Uid: uid}, Pid: uint32(thread)}, Cancel: cancel}, func() { close(cancel) }
}

func TestOnlyOwnerMayMutate(t *testing.T) {
	server, _ := newServer(t)
	for _, test := range []struct {
		uid      uint32
		op       operation
		expected syscall.Errno
	}{{ownerUID, opMkdir, 0}, {0, opMkdir, syscall.EACCES}, {0, opWrite, syscall.EACCES}, {0, opLookup, 0}} {
		request, _ := newRequest(test.uid, 0)
		isCalled := false
		errno := server.serveRequest(request, test.op, server.fileSystem.Root(), "name", func(context.Context) error {
			isCalled = true
			return nil
		})
		assert.Equal(t, test.expected, errno, test)
		assert.Equal(t, test.expected == 0, isCalled, test)
	}
}

func TestErrorsAndPanicsAreLoggedUnlessExpected(t *testing.T) {
	server, log := newServer(t)
	request, _ := newRequest(ownerUID, 0)
	root := server.fileSystem.Root()
	failWithNotFound := func(context.Context) error { return errkind.NotFound.Errorf("first cause") }

	assert.Equal(t, syscall.ENOENT, server.serveRequest(request, opLookup, root, "name", failWithNotFound))
	assert.Equal(t, syscall.ENOENT, server.serveRequest(request, opUnlink, root, "name", failWithNotFound))
	assert.Empty(t, log.String())
	assert.Equal(t, syscall.ENOENT, server.serveRequest(request, opCreate, root, "name", failWithNotFound))
	assert.Contains(t, log.String(), "first cause")
	assert.Equal(t, syscall.EIO, server.serveRequest(request, opRead, root, "name", func(context.Context) error { panic("second cause") }))
	assert.Contains(t, log.String(), "second cause")
}

func TestOnlyIdempotentRequestsReturnEINTR(t *testing.T) {
	server, _ := newServer(t)
	for op, expected := range map[*operation]syscall.Errno{&opLookup: syscall.EINTR, &opWrite: syscall.EIO, &opClose: syscall.EIO} {
		// Thread 0 always counts as having a termination signal.
		request, interrupt := newRequest(ownerUID, 0)
		interrupt()
		assert.Equal(t, expected, server.serveRequest(request, *op, server.fileSystem.Root(), "", func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}), op.name)
	}
}

func TestRequestIsCancelledOnlyByInterruptWithTerminationSignal(t *testing.T) {
	for name, test := range map[string]struct {
		caller        procfs.Thread
		isInterrupted bool
		expected      error
	}{
		"no interrupt":          {0, false, nil},
		"no termination signal": {procfs.Thread(os.Getpid()), true, nil},
		"termination signal":    {0, true, context.Canceled},
	} {
		synctest.Test(t, func(t *testing.T) {
			request, interrupt := newRequest(ownerUID, test.caller)
			// One handler only polls Err, and the other waits on a derived context.
			polled, parent := newRequestContext(request), newRequestContext(request)
			derived, cancel := context.WithCancel(parent)
			defer cancel()
			if test.isInterrupted {
				interrupt()
			}
			assert.NoError(t, polled.Err(), name)
			time.Sleep(10 * signalPollInterval)
			assert.Equal(t, test.expected, polled.Err(), name)
			assert.Equal(t, test.expected, derived.Err(), name)

			polled.finish()
			parent.finish()
			assert.Equal(t, context.Canceled, derived.Err(), name)
			time.Sleep(2 * signalPollInterval) // synctest fails if a watcher is still running after this.
		})
	}
}

func TestListingReturnsEntriesBeforeItsError(t *testing.T) {
	server, _ := newServer(t)
	request, _ := newRequest(ownerUID, 0)
	for cause, expected := range map[error]syscall.Errno{nil: 0, errors.New("damaged"): syscall.EIO, errkind.NotFound: syscall.ESTALE} {
		handle := &dirHandle{node: &dirNode{server: server, vfsNode: server.fileSystem.Root()}}
		handle.listing.ReadEntries = func(context.Context) ([]vfs.DirEntry, error) {
			return []vfs.DirEntry{{Name: "dir", IsDir: true}, {Name: "file"}}, cause
		}
		readAll := func() (names []string) {
			for {
				entry, errno := handle.Readdirent(request)
				if entry == nil {
					assert.Equal(t, expected, errno)
					return names
				}
				assert.Equal(t, entry.Name == "file", entry.Mode == fuse.S_IFREG, entry.Name)
				names = append(names, entry.Name)
			}
		}
		assert.Equal(t, []string{".", "..", "dir", "file"}, readAll())
		require.Zero(t, handle.Seekdir(request, 3))
		assert.Equal(t, []string{"file"}, readAll())
	}
}

// stubContent has a size that may exceed the length of its text.
type stubContent struct {
	vfs.ImmutableReader
	text string
	size int64
}

func (c stubContent) Size() int64 { return c.size }

func (c stubContent) ReadAt(_ context.Context, p []byte, off int64) (int, error) {
	return strings.NewReader(c.text).ReadAt(p, off)
}

func TestReadFailsIfContentEndsBeforeItsSize(t *testing.T) {
	server, _ := newServer(t)
	request, _ := newRequest(ownerUID, 0)
	for size, expected := range map[int64]syscall.Errno{4: 0, 5: syscall.EIO} {
		handle := &fileHandle{node: &fileNode{server: server, vfsNode: server.fileSystem.Root()}, vfsHandle: stubContent{text: "text", size: size}}
		result, errno := handle.Read(request, make([]byte, 10), 1)
		assert.Equal(t, expected, errno)
		assert.Equal(t, 3, result.Size())
	}
}

func TestOpenFlagsConvertToAccess(t *testing.T) {
	for flags, expected := range map[uint32]vfs.OpenFlags{
		syscall.O_RDONLY:                   {},
		syscall.O_WRONLY | syscall.O_TRUNC: {Write: true, Truncate: true},
		syscall.O_RDWR | syscall.O_APPEND:  {Write: true, Append: true},
		syscall.O_WRONLY | syscall.O_EXCL:  {Write: true, Exclusive: true},
	} {
		assert.Equal(t, expected, parseOpenFlags(flags), flags)
	}
}

func TestInodeNumbersAvoidRootAndAutomaticRange(t *testing.T) {
	assert.Zero(t, computeInodeNumber(""))
	for i := range 100 {
		number := computeInodeNumber(fmt.Sprint("db/t/", i))
		assert.True(t, number > 1 && number < 1<<63, number)
	}
}

func BenchmarkServeRequest(b *testing.B) {
	server := &Server{owner: fuse.Owner{Uid: ownerUID}}
	request, _ := newRequest(ownerUID, 0)
	for b.Loop() {
		_ = server.serveRequest(request, opLookup, nil, "name", func(ctx context.Context) error { return ctx.Err() })
	}
}
