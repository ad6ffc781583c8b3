package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"icefs/cmd/icefs/internal/daemon"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v3"
)

// parseCommandLine returns the command that line would run.
func parseCommandLine(t *testing.T, line ...string) (parsed *cli.Command) {
	app := newApp()
	app.Command(line[0]).Action = func(_ context.Context, c *cli.Command) error {
		parsed = c
		return nil
	}
	require.NoError(t, app.Run(t.Context(), append([]string{"icefs"}, line...)))
	return parsed
}

func TestFlagsMayFollowArguments(t *testing.T) {
	options, err := parseMountOptions(parseCommandLine(t, strings.Fields("mount w --read-only --property --x=1 -catalog=c m --refresh 2s")...))
	require.NoError(t, err)
	require.Equal(t, &daemon.Options{
		Warehouse: "w", MountPoint: "m", Catalog: "c", Properties: map[string]string{"--x": "1"},
		ReadOnly: true, Refresh: 2 * time.Second, CacheSize: 10 << 30,
	}, options)

	load := parseCommandLine(t, strings.Fields("load help --overwrite a -- -b --c")...)
	require.True(t, load.Bool("overwrite"))
	require.Equal(t, []string{"help", "a", "-b", "--c"}, load.Args().Slice())
}

func TestPropertyKeepsCommasAndSpaces(t *testing.T) {
	options, err := parseMountOptions(parseCommandLine(t, "mount", "w", "m", "--property", "a= b, c=d ", "--property=e=f "))
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": " b, c=d ", "e": "f "}, options.Properties)
}

func TestMissingFlagValueErrorOmitsProperty(t *testing.T) {
	for _, flag := range []string{"--refresh", "--cache-size", "--property-file"} {
		err := runApp([]string{"icefs", "mount", flag, "--property=token=secret"})
		require.EqualError(t, err, flag+" needs a value; see `icefs mount --help`")
	}
}

func TestEveryCommandHelpHasExample(t *testing.T) {
	completion := &cli.Command{Name: "completion", Commands: []*cli.Command{{Name: "bash"}, {Name: "zsh"}, {Name: "fish"}}}
	configureCompletionCommand(completion)
	for _, command := range append(newApp().VisibleCommands(), completion) {
		require.Regexp(t, `\n    .*icefs `+command.Name+" ", command.Description)
	}
}

func TestFstabOptionsConvertToFlags(t *testing.T) {
	parsed, err := parseHelperArgs([]string{"w", "m", "-n", "-o", `ro,noauto,x-a.b=c,allow_other,cache-size=1G,property="a=b,c"`, "-t", "icefs"})
	require.NoError(t, err)
	require.Equal(t, helperArgs{
		operands: []string{"w", "m"},
		flags:    []string{"--read-only", "--allow-other", "--cache-size=1G", "--property=a=b,c"},
	}, parsed)

	for option, message := range map[string]string{"catalog": "needs a value", "remount": "cannot be changed", "nosuch": "no mount option"} {
		_, err := parseHelperArgs([]string{"w", "m", "-o", option})
		require.ErrorContains(t, err, message)
	}
	parsed, err = parseHelperArgs([]string{"w", "m", "-sf", "-o", "nosuch"})
	require.NoError(t, err)
	require.True(t, parsed.isDryRun)
}

func captureOutput(t *testing.T, args ...string) string {
	var output strings.Builder
	app := newApp()
	app.Writer = &output
	originalArgs := os.Args
	defer func() { os.Args = originalArgs }()
	os.Args = append([]string{"icefs"}, args...)
	require.NoError(t, app.Run(t.Context(), os.Args))
	return output.String()
}

func TestCompletionLeavesArgumentsToTheShell(t *testing.T) {
	const request = "--generate-shell-completion"
	require.Contains(t, captureOutput(t, request), "\nunmount:")
	require.Contains(t, captureOutput(t, "load", "--over", request), "--overwrite-all:")
	for _, line := range []string{"load", "load mnt/db/t", "load --overwrite", "mount --property", "mount --cache-dir"} {
		require.Empty(t, captureOutput(t, append(strings.Fields(line), request)...), line)
	}
}

func TestBashCompletionDoesNotEvaluateTheCommandLine(t *testing.T) {
	bash := exec.Command("bash", "-c", captureOutput(t, "completion", "bash")+`
icefs() { echo "$*" >>requests; }
COMP_WORDS=(icefs ctl '$(touch evaluated)' truncate '>' '') COMP_CWORD=5
_icefs icefs ''
cat requests; ls`)
	bash.Dir = t.TempDir()
	output, err := bash.CombinedOutput()
	require.NoError(t, err)
	require.Equal(t, "ctl --generate-shell-completion\nrequests\n", string(output))
}

func TestUnknownShellIsUsageError(t *testing.T) {
	require.ErrorAs(t, runApp([]string{"icefs", "completion", "tcsh"}), new(usageError))
	require.ErrorAs(t, runApp([]string{"icefs", "completion"}), new(usageError))
}
