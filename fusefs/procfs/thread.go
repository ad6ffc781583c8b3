// Package procfs reads the state of other processes: their identity, program, open descriptors
// and exit status.
//
// A process is invisible if it is outside the daemon's PID namespace, or if the daemon has no
// ptrace access to it. Without that access the kernel reports an exit status of 0 and no error,
// so every read of a status follows an access check.
package procfs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Thread is the thread ID in a FUSE request, or a PID. It is 0 for a caller outside the daemon's PID namespace.
type Thread uint32

// Errors of a thread whose state cannot be read.
var (
	ErrNotFound = errors.New("the process is outside the daemon's PID namespace or has exited")
	ErrNoAccess = errors.New("the daemon has no ptrace access to the process")
)

func (t Thread) buildPath(name string) string {
	return "/proc/" + strconv.FormatUint(uint64(t), 10) + "/" + name
}

// isProcInOwnNamespace is false if /proc was mounted in another PID namespace.
var isProcInOwnNamespace = sync.OnceValue(func() bool {
	self, err := os.Readlink("/proc/self")
	return err == nil && self == strconv.Itoa(os.Getpid())
})

// readFile returns nil for a thread that does not exist.
func (t Thread) readFile(name string) []byte {
	if t == 0 || !isProcInOwnNamespace() {
		return nil
	}
	text, _ := os.ReadFile(t.buildPath(name))
	return text
}

// findField returns the value of a "Name:\tvalue" line after the first line.
func findField(text []byte, name string) (string, bool) {
	_, rest, found := bytes.Cut(text, []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte{'\n'})
	return string(bytes.TrimSpace(value)), found
}

func parseNumberField(text []byte, name string, base int) uint64 {
	value, _ := findField(text, name)
	number, _ := strconv.ParseUint(value, base, 64)
	return number
}

// Fields of /proc/PID/stat, numbered as in proc(5).
const (
	statStartTime = 22
	statExitCode  = 52
)

func (t Thread) readStatField(number int) (uint64, error) {
	text := t.readFile("stat")
	// The second field is the command in parentheses, and may contain any byte.
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if number-3 >= len(fields) {
		return 0, ErrNotFound
	}
	return strconv.ParseUint(fields[number-3], 10, 64)
}

// readCPUTime returns nanoseconds, or 0 for a process that does not exist or has not run yet.
func (t Thread) readCPUTime() int64 {
	const schedulerClock = 2 // CPUCLOCK_SCHED, in a clock ID as clock_getcpuclockid(3) builds it.
	var cpuTime unix.Timespec
	_ = unix.ClockGettime(^int32(t)<<3|schedulerClock, &cpuTime)
	return cpuTime.Nano()
}

// State is a snapshot of a thread's exit progress.
type State struct {
	// PID is the ID of the thread's process.
	PID Thread
	// IsExiting is set once the thread has released its memory, which precedes closing its files.
	IsExiting bool
	// ExitStatus is 0 unless IsExiting is set.
	ExitStatus syscall.WaitStatus
}

// ReadState does not block on a thread that is in exec, which reading /proc/PID/stat can.
func (t Thread) ReadState() (State, error) {
	text := t.readFile("status")
	_, hasMemory := findField(text, "VmSize")
	state := State{PID: Thread(parseNumberField(text, "Tgid", 10)), IsExiting: !hasMemory}
	switch {
	case state.PID == 0:
		return State{}, ErrNotFound
	case !state.IsExiting:
		return state, nil
	}
	if err := t.CheckAccess(); err != nil {
		return state, err
	}
	code, err := t.readStatField(statExitCode)
	state.ExitStatus = syscall.WaitStatus(code)
	return state, err
}

// CheckAccess returns ErrNoAccess unless the daemon may read the thread's descriptors and exit
// status. The kernel applies the same ptrace check to the exe link, before it resolves it.
func (t Thread) CheckAccess() error {
	if _, err := os.Readlink(t.buildPath("exe")); errors.Is(err, fs.ErrPermission) {
		return ErrNoAccess
	}
	return nil
}

// The kernel adds SIGKILL to every thread of a process that any signal is about to terminate.
const terminationSignals = 1<<(unix.SIGHUP-1) | 1<<(unix.SIGINT-1) | 1<<(unix.SIGQUIT-1) |
	1<<(unix.SIGKILL-1) | 1<<(unix.SIGALRM-1) | 1<<(unix.SIGTERM-1)

// HasPendingTerminationSignal is also true for a thread that is not found, whose signals are unknown.
func (t Thread) HasPendingTerminationSignal() bool {
	text := t.readFile("status")
	pending := parseNumberField(text, "SigPnd", 16) | parseNumberField(text, "ShdPnd", 16)
	return len(text) == 0 || pending&^parseNumberField(text, "SigBlk", 16)&terminationSignals != 0
}
