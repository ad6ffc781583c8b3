package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"icefs/cmd/icefs/internal/client"
	"icefs/cmd/icefs/internal/daemon"
	"icefs/tableformat/base/redact"
)

// genericOptions are for mount(8) and systemd, or have no effect on icefs.
var genericOptions = strings.Fields(`defaults rw auto noauto nofail _netdev user users nouser owner group comment
	dev nodev suid nosuid exec noexec async atime noatime relatime norelatime strictatime nodiratime`)

// fstabOptionPattern matches one option. Commas within double quotes belong to it.
var fstabOptionPattern = regexp.MustCompile(`(?:[^,"]|"[^"]*")+`)

// mountFromFstab is mount.icefs: WAREHOUSE MOUNTPOINT [-sfnv] [-o OPTIONS] [-t TYPE].
func mountFromFstab(args []string) error {
	parsed, err := parseHelperArgs(args)
	if err != nil || parsed.isDryRun {
		return err
	}
	// mount -a runs the helper again for an entry that is already mounted.
	if parsed.isMounted() {
		return nil
	}
	return runApp(slices.Concat([]string{"icefs", "mount"}, parsed.flags, []string{"--"}, parsed.operands))
}

type helperArgs struct {
	operands, flags []string
	isDryRun        bool
}

func parseHelperArgs(args []string) (parsed helperArgs, err error) {
	var options []string
	ignoreUnknown := false
	for ; len(args) > 0; args = args[1:] {
		switch arg := args[0]; {
		case !strings.HasPrefix(arg, "-"):
			parsed.operands = append(parsed.operands, arg)
		case arg == "-o" && len(args) > 1:
			options, args = append(options, fstabOptionPattern.FindAllString(args[1], -1)...), args[1:]
		case arg == "-t" && len(args) > 1:
			args = args[1:]
		case strings.Trim(arg[1:], "sfnv") == "":
			ignoreUnknown = ignoreUnknown || strings.Contains(arg, "s")
			parsed.isDryRun = parsed.isDryRun || strings.Contains(arg, "f")
		default:
			return parsed, errHelperUsage
		}
	}
	if len(parsed.operands) != 2 {
		return parsed, errHelperUsage
	}
	parsed.flags, err = convertMountOptions(options, ignoreUnknown)
	return parsed, err
}

var errHelperUsage = errors.New("expected `mount.icefs WAREHOUSE MOUNTPOINT [-sfnv] [-o OPTIONS]`; " +
	"the options are those of `icefs mount`, as in ro,allow_other,cache_size=1GiB")

// convertMountOptions converts mount options to the flags of `icefs mount`.
func convertMountOptions(options []string, ignoreUnknown bool) ([]string, error) {
	var flags []string
	command := newMountCommand()
	for _, option := range options {
		name, value, hasValue := strings.Cut(strings.ReplaceAll(option, `"`, ""), "=")
		flagName := strings.ReplaceAll(name, "_", "-")
		if name == "ro" {
			flagName = "read-only"
		}
		switch flag := findFlag(command, flagName); {
		case flag != nil && hasValue:
			flags = append(flags, "--"+flagName+"="+value)
		case takesValue(flag):
			return nil, fmt.Errorf("the mount option %s needs a value", name)
		case flag != nil:
			flags = append(flags, "--"+flagName)
		case name == "remount":
			return nil, errors.New("a mount's options cannot be changed: unmount it and mount it again")
		case !ignoreUnknown && !slices.Contains(genericOptions, name) && !strings.HasPrefix(strings.ToLower(name), "x-"):
			return nil, fmt.Errorf("there is no mount option %s; the options are the flags of `icefs mount`", name)
		}
	}
	return flags, nil
}

func (parsed helperArgs) isMounted() bool {
	expected := daemon.Options{Warehouse: parsed.operands[0]}
	status, err := client.ReadStatus(parsed.operands[1])
	return err == nil && expected.ResolveWarehouse() == nil && status.Warehouse == redact.URIs(expected.Warehouse)
}
