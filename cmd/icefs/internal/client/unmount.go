package client

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"icefs/cmd/icefs/internal/daemon"
	"icefs/cmd/icefs/internal/mountpoint"
	"icefs/fusefs/vfs"
)

// busyTimeout is how long Unmount retries a busy mount that has no upload or commit in progress.
const busyTimeout = 2 * time.Second

// Unmount waits for uploads and commits, unmounts path, and returns after the daemon has exited.
func Unmount(path string) error {
	mountPoint, err := mountpoint.ResolvePath(path)
	if err != nil {
		return err
	}
	isMounted, err := mountpoint.IsMounted(mountPoint)
	switch {
	case err != nil:
		return err
	case !isMounted:
		return fmt.Errorf("%s is not mounted by icefs, or is not the root of its mount", path)
	case mountpoint.IsDisconnected(mountPoint):
		return mountpoint.Unmount(mountPoint, unix.MNT_DETACH)
	}
	// Root can unmount another user's mount, but cannot read its status.
	status, _ := ReadStatus(mountPoint)
	return daemon.UnmountAndStop(filepath.Dir(status.StateDir), func() error {
		if err := unmountWhenIdle(mountPoint, status); err != nil {
			return fmt.Errorf("cannot unmount %s: %w", path, err)
		}
		return nil
	})
}

func unmountWhenIdle(mountPoint string, previous vfs.Status) error {
	for lastActive := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := mountpoint.Unmount(mountPoint, 0); !errors.Is(err, unix.EBUSY) {
			return err
		}
		status, _ := ReadStatus(mountPoint)
		if status.CommitsInFlight > 0 || status.BytesReceived != previous.BytesReceived {
			lastActive, previous = time.Now(), status
		}
		if time.Since(lastActive) > busyTimeout {
			return fmt.Errorf("it is busy: a process has a file open or its working directory there (`fuser -vm %s` lists them)", mountPoint)
		}
	}
}
