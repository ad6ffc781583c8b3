package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v3"
)

// bashCompletion replaces urfave/cli's script, which passes the command line to eval: with that
// script, a tab after `icefs ctl DIR truncate >` runs the statement. This one passes only the command and a flag.
const bashCompletion = `_icefs() {
  local request=("${COMP_WORDS[@]:1:COMP_CWORD > 1}")
  [[ $2 != -* ]] || request+=("$2")
  mapfile -t COMPREPLY < <(compgen -W "$(icefs "${request[@]}" --generate-shell-completion 2>/dev/null | cut -d: -f1)" -- "$2")
}
complete -o default -F _icefs icefs
`

// configureCompletionCommand adapts the command that urfave/cli adds.
func configureCompletionCommand(command *cli.Command) {
	command.Hidden, command.HideHelpCommand = false, true
	command.Usage, command.ArgsUsage = "print a shell's completion script", "bash|zsh|fish"
	command.UsageText = "icefs completion " + command.ArgsUsage
	command.Description = `The .deb installs the scripts. To install them manually:

    source <(icefs completion bash)
    icefs completion zsh > "${fpath[1]}/_icefs"
    icefs completion fish > ~/.config/fish/completions/icefs.fish`
	command.Action = func(context.Context, *cli.Command) error {
		return newUsageError("completion", "the shell must be bash, zsh or fish")
	}
	command.Command("bash").Action = func(_ context.Context, c *cli.Command) error {
		_, err := io.WriteString(c.Writer, bashCompletion)
		return err
	}
	printFishScript := command.Command("fish").Action
	command.Command("fish").Action = func(ctx context.Context, c *cli.Command) error {
		// The script disables the completion of file names, which --force-files overrides.
		err := printFishScript(ctx, c)
		fmt.Fprintln(c.Writer, "complete -c icefs -n 'not __fish_use_subcommand' --force-files")
		return err
	}
	command.Commands = []*cli.Command{command.Command("bash"), command.Command("zsh"), command.Command("fish")}
	for _, shell := range command.Commands {
		shell.Action = requireArguments(0, 0, shell.Action)
	}
}

// completeFlags suggests nothing after a complete flag, so that the shell completes file names.
// The default would suggest --overwrite-all as the argument after --overwrite.
func completeFlags(ctx context.Context, c *cli.Command) {
	if previous := os.Args[len(os.Args)-2]; findFlag(c, strings.TrimLeft(previous, "-")) == nil {
		cli.DefaultCompleteWithFlags(ctx, c)
	}
}
