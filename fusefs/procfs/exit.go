package procfs

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// ExitWatch obtains the exit status of a process that is not the daemon's child.
type ExitWatch struct {
	pidfd *os.File
	done  chan struct{}
	// status and err are set before done is closed.
	status syscall.WaitStatus
	err    error
}

// exitWatches has the watch of each running process, so that each costs one descriptor.
var exitWatches = struct {
	sync.Mutex
	byProcess map[Process]*ExitWatch
}{byProcess: map[Process]*ExitWatch{}}

// WatchExit must be called while p cannot exit, as during one of its requests.
func WatchExit(p Process) *ExitWatch {
	exitWatches.Lock()
	defer exitWatches.Unlock()
	if watch := exitWatches.byProcess[p]; watch != nil {
		return watch
	}
	watch := &ExitWatch{done: make(chan struct{})}
	if watch.pidfd, watch.err = openPidfd(p.PID); watch.err != nil {
		close(watch.done)
		return watch
	}
	exitWatches.byProcess[p] = watch
	readReapedStatus := selectStatusSubscriber()(p.PID)
	go func() {
		watch.status, watch.err = waitForExit(p, watch.pidfd, readReapedStatus)
		close(watch.done)
		_ = watch.pidfd.Close()
		exitWatches.Lock()
		defer exitWatches.Unlock()
		delete(exitWatches.byProcess, p)
	}()
	return watch
}

func openPidfd(pid Thread) (*os.File, error) {
	descriptor, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	// A non-blocking descriptor joins Go's poller, so that waiting takes no thread.
	if err := unix.SetNonblock(descriptor, true); err != nil {
		return nil, errors.Join(err, unix.Close(descriptor))
	}
	return os.NewFile(uintptr(descriptor), "pidfd"), nil
}

func isReadable(descriptor uintptr) bool {
	for {
		count, err := unix.Poll([]unix.PollFd{{Fd: int32(descriptor), Events: unix.POLLIN}}, 0)
		if err != unix.EINTR {
			return count > 0
		}
	}
}

// statusReader returns the exit status of a process that has exited, once its parent has reaped it.
type statusReader func(pidfd *os.File) (syscall.WaitStatus, error)

// selectStatusSubscriber returns the function that subscribes to the status of a running process.
var selectStatusSubscriber = sync.OnceValue(func() func(pid Thread) statusReader {
	var system unix.Utsname
	var major, minor int
	if unix.Uname(&system) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	}
	if major < 6 || major == 6 && minor < 15 {
		if connector, err := openConnector(); err == nil {
			return connector.subscribe
		}
	}
	return func(Thread) statusReader { return readPidfdStatus }
})

func readPidfdStatus(pidfd *os.File) (syscall.WaitStatus, error) {
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if unix.IoctlPidfdInfo(int(pidfd.Fd()), &info) != nil || info.Mask&unix.PIDFD_INFO_EXIT == 0 {
		return 0, errors.New("the kernel offers neither PIDFD_INFO_EXIT (Linux 6.15) nor the proc connector")
	}
	return syscall.WaitStatus(info.Exit_code), nil
}

func waitForExit(p Process, pidfd *os.File, readReapedStatus statusReader) (syscall.WaitStatus, error) {
	connection, err := pidfd.SyscallConn()
	if err == nil {
		err = connection.Read(isReadable)
	}
	if err != nil {
		return 0, err
	}
	status, err := readReapedStatus(pidfd)
	if err == nil {
		return status, nil
	}
	// A zombie still has its entry in /proc, but may be reaped while that is read.
	if state, err := p.PID.ReadState(); err == nil && state.IsExiting && p.PID.ReadProcess() == p {
		return state.ExitStatus, nil
	}
	return readReapedStatus(pidfd)
}

// Done is closed when the process has exited, or cannot be watched.
func (w *ExitWatch) Done() <-chan struct{} { return w.done }

// IsDone reports whether Done is closed. It polls the pidfd, so it is true as soon as the parent can observe the exit.
func (w *ExitWatch) IsDone() bool {
	isRunning := false
	if connection, err := w.pidfd.SyscallConn(); err == nil {
		_ = connection.Control(func(descriptor uintptr) { isRunning = !isReadable(descriptor) })
	}
	if !isRunning {
		<-w.done
	}
	return !isRunning
}

// WaitForStatus blocks until Done. An error means that the status is unknown.
func (w *ExitWatch) WaitForStatus() (syscall.WaitStatus, error) {
	<-w.done
	return w.status, w.err
}

// IsFailure reports whether status is a non-zero exit, or a signal other than SIGPIPE,
// which only means that the reader of a pipe has finished.
func IsFailure(status syscall.WaitStatus) bool {
	return status != 0 && status.Signal() != syscall.SIGPIPE
}

// DescribeExit returns a phrase such as "process 7 exited with status 1".
func DescribeExit(pid Thread, status syscall.WaitStatus) string {
	if status.Signaled() {
		return fmt.Sprintf("process %d was terminated by signal %d (%v)", pid, status.Signal(), status.Signal())
	}
	return fmt.Sprintf("process %d exited with status %d", pid, status.ExitStatus())
}
