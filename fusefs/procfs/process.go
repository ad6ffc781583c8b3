package procfs

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Process identifies one process, also after its PID is reused. It is zero for one that is not found.
type Process struct {
	PID       Thread
	StartTime uint64
}

// ReadProcess returns the process that t belongs to.
func (t Thread) ReadProcess() Process {
	pid := Thread(parseNumberField(t.readFile("status"), "Tgid", 10))
	startTime, err := pid.readStatField(statStartTime)
	if err != nil {
		return Process{}
	}
	return Process{PID: pid, StartTime: startTime}
}

// Exists reports whether the process was found.
func (p Process) Exists() bool { return p.PID != 0 }

// HasExited reports whether the PID is unused. It is false for a zombie, and after the PID is reused.
func (p Process) HasExited() bool { return unix.Kill(int(p.PID), 0) == unix.ESRCH }

// ListAncestors returns the PID of the process's parent, then of its parent, and so on.
func (p Process) ListAncestors() (pids []Thread) {
	for pid := p.PID; ; pids = append(pids, pid) {
		// A PID that is reused during the loop could form a cycle.
		if pid = Thread(parseNumberField(pid.readFile("status"), "PPid", 10)); pid == 0 || slices.Contains(pids, pid) {
			return pids
		}
	}
}

// Command has the names under which a process runs.
type Command struct {
	// Executable is the base name of the binary. It is empty without ptrace access.
	Executable string
	// Name is the kernel's comm, which for a script is the script's name.
	Name      string
	Arguments []string
}

// ReadCommand returns the zero Command for a process that is not found.
func (p Process) ReadCommand() Command {
	if !p.Exists() {
		return Command{}
	}
	link, _ := os.Readlink(p.PID.buildPath("exe"))
	return Command{
		Executable: getBaseName(link),
		Name:       string(bytes.TrimSuffix(p.PID.readFile("comm"), []byte{'\n'})),
		Arguments:  strings.Split(strings.TrimSuffix(string(p.PID.readFile("cmdline")), "\x00"), "\x00"),
	}
}

// getBaseName also removes the suffix that /proc adds to an unlinked file, as after a package upgrade.
func getBaseName(path string) string {
	_, name := filepath.Split(strings.TrimSuffix(path, " (deleted)"))
	return name
}

// ListMappedFiles returns the base names of the executable and its shared libraries.
func (p Process) ListMappedFiles() (names []string) {
	for line := range strings.Lines(string(p.PID.readFile("maps"))) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6); len(fields) == 6 && strings.Contains(fields[1], "x") {
			names = append(names, getBaseName(strings.TrimSpace(fields[5])))
		}
	}
	return slices.Compact(names)
}

// FileID identifies a file, as stat does.
type FileID struct{ Device, Inode uint64 }

// statCached sends no request to any filesystem, so it cannot block on a stalled one, including this mount.
func statCached(directory int, name string) (stat unix.Statx_t, err error) {
	const mask = unix.STATX_INO | unix.STATX_TYPE | unix.STATX_SIZE
	err = unix.Statx(directory, name, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, mask, &stat)
	return stat, err
}

func readFileIDAt(directory int, name string) (FileID, error) {
	stat, err := statCached(directory, name)
	return FileID{Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: stat.Ino}, err
}

// ReadFileID identifies the file at path.
func ReadFileID(path string) (FileID, error) { return readFileIDAt(unix.AT_FDCWD, path) }

// HasStandardOutput reports whether descriptor 1 is file.
func (t Thread) HasStandardOutput(file FileID) bool {
	output, err := ReadFileID(t.buildPath("fd/1"))
	return err == nil && output == file
}

// HasClosedStandardOutput does not follow the link, which can block on a thread that is in exec.
func (t Thread) HasClosedStandardOutput() bool {
	_, err := os.Lstat(t.buildPath("fd/1"))
	return errors.Is(err, unix.ENOENT)
}

// InputFile is a regular file that a process has open read-only.
type InputFile struct{ Size, Offset int64 }

// ListInputFiles returns nothing for a process that is invisible.
func (p Process) ListInputFiles() (files []InputFile) {
	descriptors, _ := os.ReadDir(p.PID.buildPath("fd"))
	for _, descriptor := range descriptors {
		stat, err := statCached(unix.AT_FDCWD, p.PID.buildPath("fd/"+descriptor.Name()))
		if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if info, exists := p.PID.readFDInfo(descriptor.Name()); exists && info.flags&unix.O_ACCMODE == unix.O_RDONLY {
			files = append(files, InputFile{Size: int64(stat.Size), Offset: info.offset})
		}
	}
	return files
}

type fdInfo struct {
	flags  uint64
	offset int64
}

func (t Thread) readFDInfo(number string) (info fdInfo, exists bool) {
	text := append([]byte{'\n'}, t.readFile("fdinfo/"+number)...)
	return fdInfo{flags: parseNumberField(text, "flags", 8), offset: int64(parseNumberField(text, "pos", 10))}, len(text) > 1
}
