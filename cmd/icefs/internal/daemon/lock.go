package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"icefs/cmd/icefs/internal/mountpoint"

	"golang.org/x/sys/unix"
)

const (
	// lockName is a file in the state directory. It contains the mount point, and is locked until the
	// daemon exits. It is an fcntl lock, because F_GETLK reports the owner's pid in the caller's pid namespace.
	lockName = "icefs.lock"
	// exitTimeout is how long a daemon may take to exit after its unmount.
	exitTimeout = 2 * time.Minute
)

// stateLock stays open until the process exits. Closing any descriptor of the file would release the lock.
var stateLock *os.File

// lockStateDir locks dir. It waits for a previous daemon that is unmounted but still running, as after umount(8).
func lockStateDir(dir, mountPoint string) (err error) {
	if stateLock, err = os.OpenFile(filepath.Join(dir, lockName), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	err = waitForExit(func() (bool, error) {
		err := unix.FcntlFlock(stateLock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return true, err
		}
		content, _ := io.ReadAll(io.NewSectionReader(stateLock, 0, unix.PathMax))
		switch isMounted, _ := mountpoint.IsMounted(string(content)); {
		case !isMounted || mountpoint.IsDisconnected(string(content)):
			return false, nil
		case string(content) == mountPoint:
			return false, fmt.Errorf("%s %w", mountPoint, mountpoint.ErrMounted)
		}
		return false, fmt.Errorf("the state directory %s is in use by the mount at %s: give each its own --state-dir", dir, content)
	})
	// The content is only for the errors above, so a full disk does not fail the mount.
	if err == nil && stateLock.Truncate(0) == nil {
		_, _ = stateLock.WriteString(mountPoint)
	}
	return err
}

// UnmountAndStop calls unmount, and then terminates the daemon that had locked stateDir before the call.
// It returns after that daemon has released its cache and state directories.
func UnmountAndStop(stateDir string, unmount func() error) error {
	lock, err := os.Open(filepath.Join(stateDir, lockName))
	if err != nil || !filepath.IsAbs(stateDir) {
		return unmount() // The daemon runs in another container, or stateDir is unknown or was removed.
	}
	defer lock.Close()
	pid, _ := getLockOwner(lock)
	hasExited := func() (bool, error) {
		ownerPID, isLocked := getLockOwner(lock)
		return !isLocked || ownerPID != pid, nil
	}
	if err := unmount(); err != nil {
		return err
	}
	// The daemon does not observe the unmount while another mount namespace has a copy of the mount.
	if exited, _ := hasExited(); !exited && pid > 0 {
		_ = unix.Kill(pid, unix.SIGTERM)
	}
	return waitForExit(hasExited)
}

// getLockOwner returns pid 0 for an owner that is not visible in this pid namespace.
func getLockOwner(lock *os.File) (pid int, isLocked bool) {
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(lock.Fd(), unix.F_GETLK, &probe)
	return int(probe.Pid), err == nil && probe.Type != unix.F_UNLCK
}

func waitForExit(hasExited func() (bool, error)) error {
	for deadline := time.Now().Add(exitTimeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if exited, err := hasExited(); exited || err != nil {
			return err
		}
	}
	return errors.New("the previous daemon of this mount still serves an open file or a container's copy of it; send it SIGTERM")
}
