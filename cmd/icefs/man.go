package main

import (
	"context"
	_ "embed"
	"io"
	"strings"

	docs "github.com/urfave/cli-docs/v3"
	"github.com/urfave/cli/v3"
)

// manTemplate adds each command's description and the sections that cli-docs's own template lacks.
//
//go:embed man.md.tmpl
var manTemplate string

// newManCommand returns the command that generates the manual page from the text of --help.
func newManCommand() *cli.Command {
	return &cli.Command{
		Name:   "man",
		Usage:  "print the manual page's source",
		Hidden: true,
		Action: func(_ context.Context, c *cli.Command) error {
			docs.MarkdownDocTemplate = manTemplate
			// A flag's help line is "--name VALUE\tusage". Make it an item of a Markdown definition list.
			formatHelpLine := cli.FlagStringer
			cli.FlagStringer = func(flag cli.Flag) string { return "**" + strings.Replace(formatHelpLine(flag), "\t", "**\n: ", 1) }
			page, err := docs.ToManWithSection(c.Root(), 1)
			if err == nil {
				_, err = io.WriteString(c.Writer, strings.ReplaceAll(page, "…", "..."))
			}
			return err
		},
	}
}
