package daemon

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"icefs/cmd/icefs/internal/mountpoint"
)

// baseDirectory is an XDG base directory, with the flag that overrides it.
type baseDirectory struct{ variable, pathInHome, flag string }

var (
	cacheHome = baseDirectory{"XDG_CACHE_HOME", ".cache", "--cache-dir"}
	stateHome = baseDirectory{"XDG_STATE_HOME", ".local/state", "--state-dir"}
)

// resolveDirectory returns flagValue if it is set, and otherwise the default directory of mountPoint in b.
func (b baseDirectory) resolveDirectory(flagValue, mountPoint string) (string, error) {
	if flagValue != "" {
		return mountpoint.ResolvePath(flagValue)
	}
	base := os.Getenv(b.variable)
	if !filepath.IsAbs(base) {
		home, err := getHomeDirectory()
		if err != nil {
			return "", fmt.Errorf("cannot find the home directory (%w); set %s", err, b.flag)
		}
		base = filepath.Join(home, b.pathInHome)
	}
	return mountpoint.ResolvePath(filepath.Join(base, "icefs", formatMountDirName(mountPoint)))
}

func (b baseDirectory) createDirectory(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("%w; choose another directory with %s", err, b.flag)
	}
	return nil
}

// getHomeDirectory also works under mount(8) and systemd, which set no HOME.
func getHomeDirectory() (string, error) {
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return home, nil
	}
	account, err := user.LookupId(strconv.Itoa(os.Getuid()))
	if err != nil {
		return "", err
	}
	return account.HomeDir, nil
}
