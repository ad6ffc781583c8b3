// Package compat holds every rule about a particular tool: the behaviour of each program
// (tools.go), the file names that programs use (names.go), and DuckDB's system calls (duckdb.go).
//
// The zero Tool is an unrecognised program, and false is the safe default for each of its fields.
package compat

import (
	"path"
	"slices"
	"strings"

	"icefs/fusefs/procfs"
)

// Tool describes how a program uses files.
type Tool struct {
	// IsShell: it ignores an error from close, each redirection is a separate command, and its ** walks a tree twice.
	IsShell bool
	// ClosesStandardOutput: it closes its standard output before it exits, and fails if that does.
	ClosesStandardOutput bool
	// IsTransfer: it also closes its output after a failure, so a close does not prove completion.
	IsTransfer bool
	// HoldsSource: it still has the source file open when it closes the copy.
	HoldsSource bool
	// TruncatesWhenComplete: it calls ftruncate with the final size only after a whole transfer.
	TruncatesWhenComplete bool
	// TruncatesWhenIncomplete: it calls ftruncate after an interrupted transfer, and only then.
	TruncatesWhenIncomplete bool
	// ClosesWhenComplete: a file that is open at its exit is incomplete, also with status 0.
	ClosesWhenComplete bool
	// RewritesInPlace: it replaces a file by writing from offset 0, without O_TRUNC.
	RewritesInPlace bool
	// IsSynchronizer: it sends a file again to make the target equal, and deletes names that its source lacks.
	IsSynchronizer bool
	// FillsReadErrors: it writes zeros in place of unreadable data, and may still complete the file.
	FillsReadErrors bool
	// CopiesTrees: it creates each file with O_EXCL, after making its directory or removing its name.
	CopiesTrees bool
	// Clobbers: its O_EXCL does not mean that the user asked to keep an existing file.
	Clobbers bool
	// WalksOnce: all the directories that it opens are one walk, also when it opens one again or pauses.
	WalksOnce bool
}

// UnlinksToReplace reports whether the tool removes a name only in order to write it again.
func (t Tool) UnlinksToReplace() bool { return t.CopiesTrees || t.IsSynchronizer }

type toolRule struct {
	programs []string
	tool     Tool
	// With one of these short or long options, the tool keeps existing files.
	noClobberLetters string
	noClobberOptions []string
	// hasDashlessOptions is set if the first argument has option letters also without a dash.
	hasDashlessOptions bool
}

var toolRules = []toolRule{
	{programs: []string{"sh", "ash", "bash", "csh", "dash", "fish", "hush", "ksh", "mksh", "tcsh", "zsh"}, tool: Tool{IsShell: true}},
	{
		programs:         []string{"cp", "mv", "install"},
		tool:             Tool{IsTransfer: true, HoldsSource: true, CopiesTrees: true, Clobbers: true, WalksOnce: true},
		noClobberLetters: "niu", noClobberOptions: []string{"--no-c", "--interactive", "--update"},
	},
	{
		programs:         []string{"tar"},
		tool:             Tool{CopiesTrees: true, Clobbers: true, WalksOnce: true},
		noClobberLetters: "k", noClobberOptions: []string{"--keep-old", "--keep-newer", "--skip-old"}, hasDashlessOptions: true,
	},
	{programs: []string{"du", "find", "grep", "ls"}, tool: Tool{WalksOnce: true}},
	{programs: []string{"cat", "cut", "dd", "gzip", "head", "sed", "sort", "tail", "tr"}, tool: Tool{ClosesStandardOutput: true}},
	{programs: []string{"curl", "wget"}, tool: Tool{IsTransfer: true}},
	{
		programs: []string{"rsync"},
		tool: Tool{IsTransfer: true, TruncatesWhenComplete: true, RewritesInPlace: true,
			IsSynchronizer: true, FillsReadErrors: true, WalksOnce: true},
	},
	{programs: []string{"scp"}, tool: Tool{IsTransfer: true, RewritesInPlace: true}},
	{programs: []string{"sftp"}, tool: Tool{TruncatesWhenIncomplete: true}},
	// sshd runs internal-sftp in its own process.
	{programs: []string{"sftp-server", "sshd", "sshd-session"}, tool: Tool{ClosesWhenComplete: true, RewritesInPlace: true}},
}

// multiCallBinaries take the name of the program to run as their first argument.
var multiCallBinaries = []string{"busybox", "toybox", "coreutils"}

// IdentifyTool returns the zero Tool for a process that is not recognised or not found.
func IdentifyTool(process procfs.Process) Tool {
	return identifyCommand(process.ReadCommand())
}

func identifyCommand(command procfs.Command) Tool {
	arguments := command.Arguments
	if len(arguments) > 0 && slices.Contains(multiCallBinaries, path.Base(arguments[0])) {
		arguments = arguments[1:]
	}
	// The executable comes first, because for a script the other names are the script's, not its shell's.
	names := []string{command.Executable, command.Name}
	if len(arguments) > 0 {
		names, arguments = append(names, path.Base(arguments[0])), arguments[1:]
	}
	for _, name := range names {
		// A login shell is -bash, and a name may carry a version, as ksh93, zsh-5.9 and wget2 do.
		name = strings.TrimRight(strings.TrimPrefix(name, "-"), "-.0123456789")
		for _, rule := range toolRules {
			if slices.Contains(rule.programs, name) {
				if rule.hasDashlessOptions && len(arguments) > 0 && !strings.HasPrefix(arguments[0], "-") {
					arguments = slices.Concat([]string{"-" + arguments[0]}, arguments[1:])
				}
				rule.tool.Clobbers = rule.tool.Clobbers && !slices.ContainsFunc(arguments, rule.isNoClobberOption)
				rule.tool.ClosesStandardOutput = rule.tool.ClosesStandardOutput && !slices.Contains(multiCallBinaries, command.Executable)
				return rule.tool
			}
		}
	}
	return Tool{}
}

func (r toolRule) isNoClobberOption(argument string) bool {
	if strings.HasPrefix(argument, "--") {
		return slices.ContainsFunc(r.noClobberOptions, func(option string) bool { return strings.HasPrefix(argument, option) })
	}
	return strings.HasPrefix(argument, "-") && strings.ContainsAny(argument, r.noClobberLetters)
}

// Completeness is the result of AssessTransfer.
type Completeness int

// The values of Completeness.
const (
	Complete Completeness = iota
	// CompleteUnlessFailed means that the file is complete if the tool exits with status 0.
	CompleteUnlessFailed
	Incomplete
)

// Transfer describes a file at its last close.
type Transfer struct {
	Size int64
	// MayBeTruncated is set for plain text without a final line terminator.
	MayBeTruncated bool
	// IsSynced and IsSizeSet record an fsync and an ftruncate after the last write.
	IsSynced, IsSizeSet bool
}

// AssessTransfer decides whether a file that the tool has closed is complete. listInputs returns the files that the tool has open.
func (t Tool) AssessTransfer(file Transfer, listInputs func() []procfs.InputFile) Completeness {
	if t.TruncatesWhenIncomplete && file.IsSizeSet {
		return Incomplete
	}
	if !t.IsTransfer || !file.MayBeTruncated || file.IsSynced || t.TruncatesWhenComplete && file.IsSizeSet {
		return Complete
	}
	inputs := listInputs()
	isPartlyCopied := func(input procfs.InputFile) bool { return input.Offset == file.Size && input.Size > file.Size }
	switch {
	case slices.ContainsFunc(inputs, func(input procfs.InputFile) bool { return input.Size == file.Size }):
		return Complete
	case t.HoldsSource && slices.ContainsFunc(inputs, isPartlyCopied):
		return Incomplete
	}
	return CompleteUnlessFailed
}
