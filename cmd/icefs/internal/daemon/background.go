package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"icefs/tableformat/base/redact"
)

const (
	// ChildVariable is set in the environment of the child of StartInBackground, which must call ServeAsChild.
	ChildVariable = "ICEFS_DAEMON"
	// reportDescriptor is the pipe to which the child writes readyReport or its start-up error.
	reportDescriptor = 3
	readyReport      = "ready"
)

// StartInBackground executes this program again, detached, and waits until it has mounted or
// failed. options are passed on standard input, so that ps shows no secret.
func StartInBackground(options *Options) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	encodedOptions, err := json.Marshal(options)
	if err != nil {
		return err
	}
	// An inherited pipe or lock must not stay open for the lifetime of the mount.
	_ = unix.CloseRange(reportDescriptor, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	reportReader, reportWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reportReader.Close()

	child := exec.Command(program, "mount", redact.URIs(options.Warehouse), options.MountPoint)
	child.Env = buildChildEnvironment()
	child.Stdin = bytes.NewReader(encodedOptions)
	child.ExtraFiles = []*os.File{reportWriter}
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(child.Start(), reportWriter.Close()); err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}

	report, err := io.ReadAll(reportReader)
	if err != nil || string(report) == readyReport {
		return err
	}
	exitErr := child.Wait()
	if len(report) > 0 {
		return errors.New(string(report))
	}
	return fmt.Errorf("the daemon exited during start-up (%v); see %s", exitErr, filepath.Join(options.StateDir, logName))
}

// pathVariables name files that are read after the daemon has changed its working directory to /.
var pathVariables = []string{"HADOOP_CONF_DIR", "HADOOP_HOME", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE"}

func buildChildEnvironment() []string {
	env := append(os.Environ(), ChildVariable+"=1")
	for _, name := range pathVariables {
		if path, err := filepath.Abs(os.Getenv(name)); err == nil && os.Getenv(name) != "" {
			env = append(env, name+"="+path)
		}
	}
	return env
}

// ServeAsChild reads the options of StartInBackground, serves the mount, and returns after the unmount.
func ServeAsChild() error {
	syscall.CloseOnExec(reportDescriptor)
	reportWriter := os.NewFile(reportDescriptor, "report")
	var options Options
	err := errors.Join(os.Unsetenv(ChildVariable), json.NewDecoder(os.Stdin).Decode(&options))
	if err == nil {
		err = serve(&options, openLogFile, func() error {
			// If this fails, the user has interrupted `icefs mount`, and expects no mount.
			_, err := reportWriter.WriteString(readyReport)
			return errors.Join(err, reportWriter.Close(), os.Chdir("/"))
		})
	}
	if err != nil {
		_, _ = reportWriter.WriteString(err.Error()) // After readiness the pipe is closed, and only the log has the error.
	}
	return err
}
