package mountpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"

	"golang.org/x/sys/unix"
)

const fuseDevice = "/dev/fuse"

var userAllowOtherPattern = regexp.MustCompile(`(?m)^\s*user_allow_other\b`)

// CheckRequirements returns an error, with the remedy, if this user cannot mount a FUSE file system.
func CheckRequirements(allowOther bool) error {
	if _, err := os.Stat(fuseDevice); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no %[1]s: run `modprobe fuse`, or start the container with --device %[1]s --cap-add SYS_ADMIN", fuseDevice)
	}
	if os.Geteuid() == 0 {
		return nil
	}
	if _, err := findFusermount(); err != nil {
		return err
	}
	if err := unix.Access(fuseDevice, unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("cannot open %[1]s (%[2]w): mount as root, or run `chmod 666 %[1]s` as root", fuseDevice, err)
	}
	if config, err := os.ReadFile("/etc/fuse.conf"); allowOther && !errors.Is(err, fs.ErrPermission) && !userAllowOtherPattern.Match(config) {
		return errors.New("--allow-other needs root, or the line user_allow_other in /etc/fuse.conf")
	}
	return nil
}

// findFusermount searches the same paths as go-fuse.
func findFusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("users other than root need fusermount3: install the fuse3 package (`apt install fuse3` or `dnf install fuse3`)")
}
