// Command icefs mounts an Apache Iceberg warehouse, and is the client of such a mount.
//
// This package defines the commands and flags. internal/daemon implements `icefs mount`, and
// internal/client the other commands. Under the name mount.icefs, the program is the
// helper that mount(8) runs for a line of /etc/fstab (fstab.go).
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v3"

	"icefs/cmd/icefs/internal/daemon"
	"icefs/tableformat/base/redact"
)

// Exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	var err error
	switch {
	case os.Getenv(daemon.ChildVariable) != "":
		err = daemon.ServeAsChild()
	case strings.HasPrefix(filepath.Base(os.Args[0]), "mount."):
		err = mountFromFstab(os.Args[1:])
	default:
		err = runApp(os.Args)
	}
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "icefs:", redact.URIs(err.Error()))
	if errors.As(err, new(usageError)) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func runApp(args []string) error {
	if err := checkMissingFlagValues(args); err != nil {
		return err
	}
	err := newApp().Run(context.Background(), args)
	if _, isUnknownHelpTopic := err.(cli.ExitCoder); isUnknownHelpTopic { // A wrapped ExitCoder is from a child process.
		return newUsageError("", "%v", err)
	}
	return err
}

func newApp() *cli.Command {
	app := &cli.Command{
		Name:      "icefs",
		Usage:     "mount an Apache Iceberg warehouse as a file system",
		UsageText: "icefs COMMAND [OPTIONS] ARGUMENTS",
		Version:   daemon.Version,
		Description: `Tables are partition directories, copying a file in is an insert, and a line
written to .ctl is an ALTER TABLE. For example:

    icefs mount warehouse mnt
    mkdir mnt/db
    echo 'create table t (id int, loc string, ts timestamp)' > mnt/db/.ctl
    echo 'add years(ts)' > mnt/db/t/.ctl
    cp rows.csv mnt/db/t/
    cat mnt/db/t/ts_year=2021/.rows.csv
    icefs unmount mnt`,
		Commands: []*cli.Command{
			newMountCommand(), newUnmountCommand(), newStatusCommand(), newCtlCommand(), newLoadCommand(), newCatCommand(),
			newManCommand(), newVersionCommand(),
		},
		ConfigureShellCompletionCommand: configureCompletionCommand,

		Action:         reportMissingCommand,
		OnUsageError:   wrapUsageError,
		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // main prints the error
	}
	for _, command := range app.Commands {
		command.HideHelpCommand = true // "help" may be an argument
		command.ShellComplete = completeFlags
	}
	return app
}

func reportMissingCommand(_ context.Context, c *cli.Command) error {
	if c.NArg() > 0 {
		return newUsageError("", "unknown command %q", c.Args().First())
	}
	if err := cli.ShowRootCommandHelp(c); err != nil {
		return err
	}
	return newUsageError("", "expected a command")
}
