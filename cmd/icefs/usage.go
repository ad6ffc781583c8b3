package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
)

// usageError is an invalid command line.
type usageError struct{ command, message string }

func (e usageError) Error() string {
	return fmt.Sprintf("%s; see `%s --help`", e.message, strings.TrimSpace("icefs "+e.command))
}

func newUsageError(command, format string, args ...any) error {
	return usageError{command, fmt.Sprintf(format, args...)}
}

func wrapUsageError(_ context.Context, c *cli.Command, err error, _ bool) error {
	return newUsageError(strings.TrimPrefix(c.Name, "icefs"), "%v", err)
}

// requireArguments wraps action with a check of the argument count. Its error omits the arguments, which may contain a secret.
func requireArguments(minCount, maxCount int, action cli.ActionFunc) cli.ActionFunc {
	return func(ctx context.Context, c *cli.Command) error {
		if c.NArg() < minCount || c.NArg() > maxCount || slices.Contains(c.Args().Slice(), "") {
			return newUsageError(c.Name, "expected `%s`", strings.TrimSpace(c.FullName()+" "+c.ArgsUsage))
		}
		return action(ctx, c)
	}
}

// checkMissingFlagValues rejects `--refresh --property=KEY=SECRET`, whose error would print the secret.
func checkMissingFlagValues(args []string) error {
	command := newMountCommand()
	for i := 1; i < len(args); i++ {
		name, isFlag := strings.CutPrefix(args[i-1], "--")
		if isFlag && takesValue(findFlag(command, name)) && strings.HasPrefix(args[i], "--property") {
			return newUsageError(command.Name, "--%s needs a value", name)
		}
	}
	return nil
}

// findFlag returns nil if command has no such flag.
func findFlag(command *cli.Command, name string) cli.Flag {
	for _, flag := range command.Flags {
		if slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	return nil
}

func takesValue(flag cli.Flag) bool {
	documented, ok := flag.(cli.DocGenerationFlag)
	return ok && documented.TakesValue()
}

func newBoolFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, HideDefault: true}
}
