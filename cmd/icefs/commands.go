package main

import (
	"context"
	"math"
	"strings"

	"github.com/urfave/cli/v3"

	"icefs/cmd/icefs/internal/client"
)

func newUnmountCommand() *cli.Command {
	return &cli.Command{
		Name:      "unmount",
		Aliases:   []string{"umount"},
		Usage:     "unmount after the commits in progress have finished",
		ArgsUsage: "MOUNTPOINT",
		Description: `Waits for copies and commits in progress, and then for the daemon to exit, so the
mount point can be mounted again immediately. Also removes a mount whose daemon
has died. For example:

    icefs unmount mnt`,
		Action: requireArguments(1, 1, func(_ context.Context, c *cli.Command) error { return client.Unmount(c.Args().First()) }),
	}
}

func newStatusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "show a mount's configuration and counters",
		ArgsUsage: "MOUNTPOINT",
		Description: `The exit status is 0 only if the daemon responds. For example:

    icefs status mnt
    icefs status mnt --json | jq .commits`,
		Flags: []cli.Flag{newBoolFlag("json", "print .meta/status.json")},
		Action: requireArguments(1, 1, func(_ context.Context, c *cli.Command) error {
			return client.PrintStatus(c.Writer, c.Args().First(), c.Bool("json"))
		}),
	}
}

func newVersionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print the version",
		Description: `Prints the version of this program. icefs status shows that of a mount. For example:

    icefs version | cut -d' ' -f3`,
		Action: requireArguments(0, 0, func(_ context.Context, c *cli.Command) error {
			cli.ShowVersion(c.Root())
			return nil
		}),
	}
}

func newCtlCommand() *cli.Command {
	return &cli.Command{
		Name:      "ctl",
		Usage:     "run a statement in a namespace or table",
		ArgsUsage: "DIR STATEMENT",
		Description: `Like echo STATEMENT > DIR/.ctl, but shows progress, the result and the full error
message. The statement help lists the others. For example:

    icefs ctl mnt/db 'create table t (id int, ts timestamp) partitioned by (days(ts))'
    icefs ctl mnt/db/t 'replace days(ts) with hours(ts)'
    icefs ctl mnt/db/t compact`,
		Action: requireArguments(2, math.MaxInt, func(_ context.Context, c *cli.Command) error {
			return client.ExecuteStatements(c.Writer, c.Args().First(), strings.Join(c.Args().Tail(), " "))
		}),
	}
}
