// Package mounttest runs the real icefs binary on real kernel mounts, for tests.
//
// The daemon always runs in a separate process, because a process that both
// serves a mount and accesses it can deadlock.
package mounttest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// FindSourceRoot returns the root directory of the repository.
func FindSourceRoot() string {
	_, sourceFile, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(sourceFile), "..", "..")
}

var buildDir string

// GetBinary returns $ICEFS_BIN, or builds icefs once for the test process.
var GetBinary = sync.OnceValues(func() (string, error) {
	if configuredPath := os.Getenv("ICEFS_BIN"); configuredPath != "" {
		return configuredPath, nil
	}
	// go test caches a result until a file that the test accessed changes, so stat every source file.
	err := filepath.WalkDir(FindSourceRoot(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "mnt") {
			return filepath.SkipDir
		}
		if err == nil && strings.HasSuffix(path, ".go") {
			_, err = os.Stat(path)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	if buildDir, err = os.MkdirTemp("", "icefs-build-"); err != nil {
		return "", err
	}
	binary := filepath.Join(buildDir, "icefs")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "./cmd/icefs")
	build.Dir = FindSourceRoot()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building icefs: %w\n%s", err, output)
	}
	return binary, nil
})

// RunTests is called by TestMain. It runs the tests, and then removes the binary that GetBinary built.
func RunTests(m *testing.M) int {
	defer func() {
		if buildDir != "" {
			_ = os.RemoveAll(buildDir)
		}
	}()
	return m.Run()
}

// RequireDependency skips the test if lookupErr is not nil. With CI=true it fails the test instead.
func RequireDependency(t testing.TB, lookupErr error) {
	t.Helper()
	switch {
	case lookupErr == nil:
	case os.Getenv("CI") == "true":
		t.Fatal(lookupErr)
	default:
		t.Skip(lookupErr)
	}
}

// RequireFUSE returns the path of the icefs binary, and requires read and write access to /dev/fuse.
func RequireFUSE(t testing.TB) string {
	t.Helper()
	RequireDependency(t, syscall.Access("/dev/fuse", 6))
	binary, err := GetBinary()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// Mount is a foreground daemon and its directories. A test may stop, kill and restart it.
type Mount struct {
	MountPoint, Warehouse, CacheDir, StateDir string
	// Flags and Env extend the daemon's arguments and environment. Wrapper is a command prefix, such as strace.
	Flags, Env, Wrapper []string

	t       testing.TB
	logFile string
	daemon  *exec.Cmd
	exited  chan struct{}
}

// NewUnstarted returns a Mount of a new warehouse. The daemon is killed and unmounted when the test ends.
func NewUnstarted(t testing.TB, flags ...string) *Mount {
	t.Helper()
	RequireFUSE(t)
	workDir := t.TempDir()
	m := &Mount{
		MountPoint: filepath.Join(workDir, "mnt"), Warehouse: filepath.Join(workDir, "warehouse"),
		CacheDir: filepath.Join(workDir, "cache"), StateDir: filepath.Join(workDir, "state"),
		Flags: flags, t: t, logFile: filepath.Join(workDir, "daemon.log"),
	}
	t.Cleanup(func() {
		if m.daemon != nil {
			m.Kill()
		}
		DetachMount(m.MountPoint)
	})
	return m
}

// New calls NewUnstarted and Start.
func New(t testing.TB, flags ...string) *Mount {
	t.Helper()
	m := NewUnstarted(t, flags...)
	m.Start()
	return m
}

// Start launches the daemon, and waits until the mount responds to requests.
func (m *Mount) Start() {
	m.t.Helper()
	args := append([]string{}, m.Wrapper...)
	args = append(args, RequireFUSE(m.t), "mount", "--foreground", "--cache-dir", m.CacheDir, "--state-dir", m.StateDir)
	args = append(append(args, m.Flags...), m.Warehouse, m.MountPoint)
	logFile, err := os.OpenFile(m.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		m.t.Fatal(err)
	}
	defer logFile.Close()
	daemon, exited := exec.Command(args[0], args[1:]...), make(chan struct{})
	daemon.Env = append(append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true"), m.Env...)
	daemon.Stdout, daemon.Stderr = logFile, logFile
	if err := daemon.Start(); err != nil {
		m.t.Fatal(err)
	}
	go func() {
		_ = daemon.Wait()
		close(exited)
	}()
	m.daemon, m.exited = daemon, exited
	for timeout := time.After(2 * time.Minute); ; {
		if _, err := os.Stat(m.JoinPath(".meta")); err == nil {
			return
		}
		select {
		case <-exited:
			m.t.Fatalf("icefs mount exited before it was ready:\n%s", m.ReadLog())
		case <-timeout:
			m.t.Fatalf("timeout waiting for icefs mount to be ready:\n%s", m.ReadLog())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Stop runs icefs unmount, and waits for the daemon to exit.
func (m *Mount) Stop() {
	m.t.Helper()
	if output, err := exec.Command(RequireFUSE(m.t), "unmount", m.MountPoint).CombinedOutput(); err != nil {
		m.t.Fatalf("icefs unmount: %v\n%s", err, output)
	}
	<-m.exited
	m.daemon = nil
}

// Kill sends SIGKILL to the daemon, which leaves the mount point disconnected (ENOTCONN).
func (m *Mount) Kill() {
	_ = m.daemon.Process.Kill()
	<-m.exited
	m.daemon = nil
}

// PID is the process id of the daemon, or of its wrapper.
func (m *Mount) PID() int { return m.daemon.Process.Pid }

// JoinPath joins names to the mount point.
func (m *Mount) JoinPath(names ...string) string {
	return filepath.Join(append([]string{m.MountPoint}, names...)...)
}

// ReadLog returns the output of all daemon processes of this Mount.
func (m *Mount) ReadLog() string {
	text, err := os.ReadFile(m.logFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // Start creates the file.
		m.t.Errorf("cannot read the daemon's log: %v", err)
	}
	return string(text)
}

// FetchMetrics returns the /metrics response of a daemon that was started with --metrics.
func (m *Mount) FetchMetrics() string {
	m.t.Helper()
	addressMatches := regexp.MustCompile(`"serving metrics" address=(\S+)`).FindAllStringSubmatch(m.ReadLog(), -1)
	if addressMatches == nil {
		m.t.Fatalf("the daemon has not logged a metrics address:\n%s", m.ReadLog())
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + addressMatches[len(addressMatches)-1][1] + "/metrics")
	if err != nil {
		m.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		m.t.Fatal(err)
	}
	return string(body)
}

// RunCtl writes statement to the .ctl file in dir, which is relative to the mount point.
func (m *Mount) RunCtl(dir, statement string) error {
	return os.WriteFile(m.JoinPath(dir, ".ctl"), []byte(statement+"\n"), 0o644)
}

// DetachMount lazily unmounts mountPoint, whether or not its daemon is running.
func DetachMount(mountPoint string) {
	if errors.Is(syscall.Unmount(mountPoint, syscall.MNT_DETACH), syscall.EPERM) {
		_ = exec.Command("fusermount3", "-uzq", mountPoint).Run()
	}
}
