package procfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// OpenState indicates whether any process has a file open for writing. A scan returns the maximum over all processes.
type OpenState int

// The results of a scan.
const (
	Closed OpenState = iota
	// OpenUntilExec is a close-on-exec descriptor in a process that is not a known user of the file.
	OpenUntilExec
	Open
)

// scanTimeout bounds a scan that blocks in /proc, or that keeps finding new processes.
const scanTimeout = 10 * time.Second

// Scanner finds the processes that have a file of one mount open. The zero value is ready, and safe for concurrent use.
//
// A process must run to get a descriptor. So a scan skips a process that had none in the mount at the
// previous scan and has used no CPU time since, at the cost of one system call instead of one for each
// descriptor. The CPU clock may lag by a scheduler tick. That affects only a descriptor just received
// over a socket, which no scan can see while it is in transit either.
type Scanner struct {
	// lastCPUTimes is descriptorScan.cpuTimes of the last complete scan, and is never modified.
	lastCPUTimes atomic.Pointer[map[Thread]int64]
}

// FindOpenState scans users, the processes known to have used file, and then every other process.
// It returns ErrNoAccess if a user's descriptors cannot be read. After any error the state is unknown.
func (s *Scanner) FindOpenState(file FileID, users []Thread) (OpenState, error) {
	if !isProcInOwnNamespace() {
		return Closed, ErrNotFound
	}
	lastCPUTimes := *cmp.Or(s.lastCPUTimes.Load(), new(map[Thread]int64))
	scan := &descriptorScan{
		file: file, users: users, deadline: time.Now().Add(scanTimeout), buffer: make([]byte, 16<<10),
		lastCPUTimes: lastCPUTimes, cpuTimes: make(map[Thread]int64, len(lastCPUTimes)),
	}
	scan.cpuTimes[Thread(os.Getpid())] = 0 // The daemon never opens its own files.
	done := make(chan error, 1)
	go func() { done <- scan.scanAllProcesses() }()
	select {
	case err := <-done:
		if err == nil && scan.state != Open {
			s.lastCPUTimes.Store(new(scan.cpuTimes))
		}
		return scan.state, err
	case <-time.After(scanTimeout):
		return Closed, errScanTimeout
	}
}

var errScanTimeout = fmt.Errorf("the scan of /proc did not finish in %s", scanTimeout)

type descriptorScan struct {
	file     FileID
	users    []Thread
	deadline time.Time
	buffer   []byte
	state    OpenState
	// cpuTimes has every scanned process, with its CPU time from just before its scan, or 0 if it must be scanned again.
	cpuTimes, lastCPUTimes map[Thread]int64
}

func (s *descriptorScan) scanAllProcesses() error {
	// A process may fork and close its descriptor during the scan, so the scan ends only when /proc lists no new process.
	for processes := s.users; time.Now().Before(s.deadline); {
		err := s.scanProcesses(processes)
		if err != nil || s.state == Open {
			return err
		}
		if processes, err = s.listUnscanned(); len(processes) == 0 || err != nil {
			return err
		}
	}
	return errScanTimeout
}

func (s *descriptorScan) listUnscanned() ([]Thread, error) {
	directory, names, err := s.listDirectory("/proc")
	if err != nil {
		return nil, err
	}
	var processes []Thread
	for _, name := range names {
		id, err := strconv.ParseUint(name, 10, 32)
		if _, isScanned := s.cpuTimes[Thread(id)]; err == nil && !isScanned {
			processes = append(processes, Thread(id))
		}
	}
	slices.Reverse(processes) // A process that has the file open is usually recent, with a high PID.
	return processes, unix.Close(directory)
}

func (s *descriptorScan) scanProcesses(processes []Thread) error {
	for _, process := range processes {
		cpuTime, isUser := process.readCPUTime(), slices.Contains(s.users, process)
		s.cpuTimes[process] = cpuTime
		if !isUser && cpuTime != 0 && cpuTime == s.lastCPUTimes[process] {
			continue
		}
		result, err := s.scanProcess(process, isUser)
		if err == nil && result.hasChanged && result.state == Closed {
			// If the closed descriptor was for s.file, the process is now blocked in FLUSH and its descriptors are stable.
			result, err = s.scanProcess(process, isUser)
		}
		if err != nil {
			return err
		}
		if result.usesMount || result.hasChanged {
			s.cpuTimes[process] = 0
		}
		if s.state = max(s.state, result.state); s.state == Open {
			break
		}
	}
	return nil
}

// scanResult describes the descriptors of one process.
type scanResult struct {
	state OpenState
	// hasChanged is set if a descriptor was closed during the scan, perhaps after a dup.
	hasChanged bool
	// usesMount is set if any descriptor is on the file's device.
	usesMount bool
}

func (s *descriptorScan) scanProcess(process Thread, isUser bool) (result scanResult, err error) {
	directory, descriptors, err := s.listDirectory(process.buildPath("fd"))
	if err != nil {
		return result, filterScanError(process, isUser, err)
	}
	defer func() { _ = unix.Close(directory) }()
	for _, descriptor := range descriptors {
		file, err := readFileIDAt(directory, descriptor)
		// EACCES may also come from the filesystem of the descriptor's file, so the access to the process is checked separately.
		if isUser && errors.Is(err, fs.ErrPermission) && process.CheckAccess() != nil {
			return result, ErrNoAccess
		}
		result.hasChanged = result.hasChanged || errors.Is(err, unix.ENOENT)
		result.usesMount = result.usesMount || file.Device == s.file.Device
		if err != nil || file != s.file {
			continue
		}
		switch info, exists := process.readFDInfo(descriptor); {
		case !exists:
			result.hasChanged = true
		case info.flags&unix.O_ACCMODE == unix.O_RDONLY:
		case info.flags&unix.O_CLOEXEC != 0 && !isUser:
			result.state = OpenUntilExec
		default:
			result.state = Open
			return result, nil
		}
	}
	return result, nil
}

// filterScanError drops the errors that mean that process has no descriptor of interest.
func filterScanError(process Thread, isUser bool, err error) error {
	switch {
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE), errors.Is(err, unix.ENOMEM):
		return err
	case isUser && errors.Is(err, fs.ErrPermission):
		// The directory of an exiting process belongs to root.
		if state, err := process.ReadState(); err == nil && !state.IsExiting {
			return ErrNoAccess
		}
	}
	return nil
}

// listDirectory opens a directory and reads its names, in a third of the system calls of package os.
func (s *descriptorScan) listDirectory(path string) (directory int, names []string, err error) {
	if directory, err = unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return 0, nil, err
	}
	for {
		n, err := unix.ReadDirent(directory, s.buffer)
		if err != nil {
			return 0, nil, errors.Join(err, unix.Close(directory))
		}
		if n == 0 {
			return directory, names, nil
		}
		_, _, names = unix.ParseDirent(s.buffer[:n], -1, names)
	}
}
