package compat

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"icefs/fusefs/procfs"
)

func identifyProgram(executable, name, commandLine string) Tool {
	return identifyCommand(procfs.Command{Executable: executable, Name: name, Arguments: strings.Fields(commandLine)})
}

func TestShellsAreRecognisedUnderAnyOfTheirNames(t *testing.T) {
	for _, c := range [][3]string{
		{"bash", "job.sh", "/bin/bash ./job.sh"}, {"bash", "rsync", "bash /usr/local/bin/rsync"},
		{"busybox", "busybox", "busybox sh -c true"}, {"busybox", "job.sh", "/bin/sh job.sh"},
		{"", "job.sh", "-bash"}, {"zsh-5.9", "", ""}, {"ksh93", "", ""},
	} {
		assert.Equal(t, Tool{IsShell: true}, identifyProgram(c[0], c[1], c[2]), c)
	}
	assert.Equal(t, Tool{}, identifyProgram("python3.15", "python", "python sh"))
	assert.Equal(t, Tool{}, identifyProgram("busybox", "busybox", "busybox"))
	assert.Equal(t, Tool{}, IdentifyTool(procfs.Process{}))
}

func TestEachToolHasItsRule(t *testing.T) {
	copier := Tool{IsTransfer: true, HoldsSource: true, CopiesTrees: true, Clobbers: true, WalksOnce: true}
	sftpServer := Tool{ClosesWhenComplete: true, RewritesInPlace: true}
	for program, expected := range map[string]Tool{
		"cp": copier, "mv": copier, "install": copier, "tar": {CopiesTrees: true, Clobbers: true, WalksOnce: true},
		"find": {WalksOnce: true}, "du": {WalksOnce: true}, "grep": {WalksOnce: true}, "ls": {WalksOnce: true},
		"curl": {IsTransfer: true}, "wget": {IsTransfer: true}, "wget2": {IsTransfer: true},
		"rsync": {IsTransfer: true, TruncatesWhenComplete: true, RewritesInPlace: true, IsSynchronizer: true, FillsReadErrors: true, WalksOnce: true},
		"scp":   {IsTransfer: true, RewritesInPlace: true}, "sftp": {TruncatesWhenIncomplete: true},
		"sftp-server": sftpServer, "sshd": sftpServer, "sshd-session": sftpServer,
	} {
		assert.Equal(t, expected, identifyProgram(program, "", ""), program)
		assert.Equal(t, expected, identifyProgram("busybox", "busybox", "busybox "+program+" a b"), program)
		assert.Equal(t, expected, identifyProgram("busybox", program, "sh job.sh"), program)
	}
}

func TestOnlyStandaloneFiltersCloseStandardOutput(t *testing.T) {
	for program := range strings.FieldsSeq("cat cut dd gzip head sed sort tail tr") {
		assert.Equal(t, Tool{ClosesStandardOutput: true}, identifyProgram(program, "", ""), program)
		assert.Equal(t, Tool{}, identifyProgram("busybox", program, program), program)
	}
}

func TestOptionsDecideWhetherAToolClobbers(t *testing.T) {
	for commandLine, expected := range map[string]bool{
		"cp in.csv t": true, "cp -rp --no-target-directory a t": true, "tar -xf a.tar": true,
		"cp -n a t": false, "cp -rn a t": false, "cp a t --no-clobber": false, "mv --update=none a t": false,
		"busybox cp -n a t": false, "tar -xkf a.tar": false, "tar xkf a.tar": false, "tar x --skip-old-files": false,
	} {
		assert.Equal(t, expected, identifyProgram("", "", commandLine).Clobbers, commandLine)
	}
}

func TestAssessTransfer(t *testing.T) {
	unterminated := Transfer{Size: 10, MayBeTruncated: true}
	synced, sized := unterminated, unterminated
	synced.IsSynced, sized.IsSizeSet = true, true
	for _, c := range []struct {
		program  string
		file     Transfer
		inputs   []procfs.InputFile
		expected Completeness
	}{
		{"python", unterminated, nil, Complete},
		{"curl", Transfer{Size: 10}, nil, Complete},
		{"curl", unterminated, nil, CompleteUnlessFailed},
		{"curl", synced, nil, Complete},
		{"scp", sized, nil, CompleteUnlessFailed},
		{"sftp", unterminated, nil, Complete},
		{"sftp", sized, nil, Incomplete},
		{"rsync", sized, nil, Complete},
		{"mv", unterminated, []procfs.InputFile{{Size: 10, Offset: 10}}, Complete},
		{"cp", unterminated, []procfs.InputFile{{Size: 20, Offset: 10}}, Incomplete},
		{"cp", unterminated, []procfs.InputFile{{Size: 20, Offset: 3}}, CompleteUnlessFailed},
	} {
		actual := identifyProgram(c.program, "", "").AssessTransfer(c.file, func() []procfs.InputFile { return c.inputs })
		assert.Equal(t, c.expected, actual, "%+v", c)
	}
}

func TestOnlyDuckDBCallSequenceIsFailedCopy(t *testing.T) {
	for calls, expected := range map[string]bool{
		"create truncate stat write write":      true,
		"create truncate stat write other-stat": true,
		"create truncate stat write stat":       false,
		"create truncate stat write sync":       false,
		"create truncate stat sync write":       false,
		"create truncate write":                 false,
		"truncate stat write":                   false,
	} {
		var detector DuckDBCopyDetector
		for call := range strings.FieldsSeq(calls) {
			recordStat := func() { detector.RecordStat(func() bool { return call == "stat" }) }
			map[string]func(){
				"create": detector.RecordExclusiveCreate, "truncate": detector.RecordTruncate,
				"write": detector.RecordWrite, "sync": detector.RecordSync, "stat": recordStat, "other-stat": recordStat,
			}[call]()
		}
		assert.Equal(t, expected, detector.IsFailedCopy(), calls)
	}
	assert.False(t, HasDuckDB(procfs.Thread(os.Getpid()).ReadProcess()))
}

func TestFileNamesOfToolsAreParsed(t *testing.T) {
	for _, name := range []string{"a.csv.tmp", "a.csv.part", "a.csv.partial", "a.csv.filepart", "a.csv.crdownload", "a.csv._COPYING_", "a.csv"} {
		assert.Equal(t, "a.csv", TrimTemporarySuffix(name))
	}
	assert.Equal(t, "a.csv", TrimDuckDBPrefix("tmp_a.csv"))
	assert.True(t, IsMarker("_SUCCESS"))
	assert.False(t, IsMarker("a.csv"))

	subject, isChecksum := ParseChecksumName(".a.csv.crc")
	assert.True(t, isChecksum)
	assert.Equal(t, "a.csv", subject)

	target, isTemporary := ParseRsyncName(".a.csv.Ab12Cd")
	assert.True(t, isTemporary)
	assert.Equal(t, "a.csv", target)
	assert.True(t, IsRsyncPartial(".a.csv.Ab12Cd", time.Unix(0, 0)))
	assert.False(t, IsRsyncPartial(".a.csv.Ab12Cd", time.Now()))
	assert.False(t, IsRsyncPartial("a.csv.tmp", time.Unix(0, 0)))
}
