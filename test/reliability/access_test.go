package reliability

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const nobodyUID = 65534

// mutatingCommands are shell commands, run in the mount point, that each modify the warehouse or the mount's state.
var mutatingCommands = []string{
	`printf 'id,part,note\n9,1,x\n' > db/t/new.csv`,
	`printf 'id,note\n9,x\n' > db/t/part=1/new.csv`,
	`printf 'id,part,note\n9,1,x\n' > db/t/.overwrite/new.csv`,
	`printf 'id,part,note\n' > db/t/.overwrite-all/new.csv`,
	`echo truncate > db/t/.ctl`,
	`echo truncate >> db/t/.ctl`,
	`echo 'expire older than 0s' > db/t/.ctl`,
	`echo 'remove orphans older than 0s' > db/t/.ctl`,
	`echo 'drop table t purge' > db/.ctl`,
	`echo x > db/t/.scratch`,
	`mkdir db/t/_other`,
	`mkdir db/t/part=77`,
	`mkdir db/new`,
	`mkdir other`,
	`rmdir empty`,
	`rm -f db/t/part=1/*.parquet`,
	`truncate -s 0 db/t/part=1/*.parquet`,
	`rm -f db/t/1.csv`,
	`mv db/t/1.csv db/t/renamed.csv`,
	`touch -c -d 2001-01-01 db/t/1.csv`,
	`chmod 777 db/t/1.csv`,
	`mv db/t/_job db/t/job`,
	`echo 9,1,x >> db/t/_job/a.csv`,
	`rm -f db/t/_job/a.csv`,
}

// newPopulatedMount returns a stopped mount with all the files and directories that mutatingCommands use.
func newPopulatedMount(t *testing.T) (m testMount, ids []int) {
	m = newUnstartedMount(t).startWithNamespace()
	table, ids := createEvolvedTable(m, "t")
	m.requireNoError(os.Mkdir(m.JoinPath("empty"), 0o755))
	// A mode set by mkdir or chmod must not give other users write access.
	m.requireNoError(os.Mkdir(m.JoinPath(table, "_job"), 0o777))
	m.requireNoError(m.writeFile(table+"/_job/a.csv", formatSimpleRows([]int{500})))
	m.requireNoError(os.Chmod(m.JoinPath(table, "_job"), 0o777))
	m.requireNoError(os.Chmod(m.JoinPath(table, "_job/a.csv"), 0o666))
	m.requireNoError(os.WriteFile(path.Join(m.Warehouse, table, "data/orphan"), nil, 0o644))
	m.Stop()
	return m, ids
}

func (m testMount) runShellAs(uid int, command string) (string, error) {
	cmd := exec.Command("bash", "-ec", `cd "$0"; `+command, m.MountPoint)
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "LC_ALL=C")
	if uid != os.Geteuid() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

var deniedPattern = regexp.MustCompile("Permission denied|Operation not permitted|Read-only file system")

// assertDenied expects command to fail with EACCES, EPERM or EROFS.
func (m testMount) assertDenied(uid int, command string) {
	m.t.Helper()
	if output, err := m.runShellAs(uid, command); err == nil || !deniedPattern.MatchString(output) {
		m.t.Errorf("%s as uid %d: the error is %v, expected a denial; output: %.200s", command, uid, err, output)
	}
}

// listFileAttributes returns the path, mode, size and mtime of each entry under dir, except excludedPaths and their contents.
func listFileAttributes(t *testing.T, dir string, excludedPaths ...string) (lines []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if slices.Contains(excludedPaths, name) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := entry.Info()
		if err == nil {
			lines = append(lines, fmt.Sprint(name, info.Mode(), info.Size(), info.ModTime()))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return lines
}

func (m testMount) assertMutationsDenied(uid int, ids []int) {
	before := listFileAttributes(m.t, m.Warehouse)
	for _, command := range mutatingCommands {
		m.assertDenied(uid, command)
	}
	if after := listFileAttributes(m.t, m.Warehouse); !slices.Equal(before, after) {
		m.t.Errorf("the warehouse changed from\n%s\nto\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
	m.requireIDs("db/t", ids)
}

func TestOtherUsersReadOnlyWithAllowOtherAndNeverWrite(t *testing.T) {
	requireRoot(t)
	m, ids := newPopulatedMount(t)
	for dir := path.Dir(m.MountPoint); dir != path.Clean(os.TempDir()); dir = path.Dir(dir) {
		m.requireNoError(os.Chmod(dir, 0o755))
	}
	m.Flags = []string{"--allow-delete"}
	m.Start()
	m.requireIDs("db/t", ids) // Fills the kernel's caches, which must not bypass the permission check.
	for _, command := range []string{"ls", "cat db/t/.rows.csv", "cat .meta/log"} {
		m.assertDenied(nobodyUID, command)
	}
	m.Stop()

	m.Flags = append(m.Flags, "--allow-other")
	m.Start()
	output, err := m.runShellAs(nobodyUID, "cat db/t/*/*.parquet db/t/.ctl db/t/.meta/files.csv > /dev/null; wc -l < db/t/.rows.csv")
	if expected := fmt.Sprintln(len(ids) + 1); err != nil || output != expected {
		t.Errorf("with --allow-other, reading returned error %v and output %q, expected %q", err, output, expected)
	}
	m.assertMutationsDenied(nobodyUID, ids)
	for _, privateDir := range []string{m.CacheDir, m.StateDir} {
		m.assertDenied(nobodyUID, "ls "+privateDir)
	}
	m.requireNoError(m.writeFile("db/t/own.csv", formatSimpleRows([]int{200})))
}

func TestReadOnlyMountChangesNothing(t *testing.T) {
	m, ids := newPopulatedMount(t)
	m.requireNoError(os.Remove(path.Join(m.Warehouse, "db/t/metadata/version-hint.text"))) // A reader must not recreate it.
	before := listFileAttributes(t, m.Warehouse)
	m.Flags = []string{"--read-only", "--allow-delete"}
	m.Start()
	m.requireIDs("db/t", ids)
	m.assertMutationsDenied(os.Geteuid(), ids)
	m.Stop()
	if !slices.Equal(before, listFileAttributes(t, m.Warehouse)) {
		t.Error("mounting and reading changed the warehouse")
	}
}

func TestNamesAndValuesCannotEscapeTableDirectory(t *testing.T) {
	m := newUnstartedMount(t, "--allow-delete").startWithNamespace()
	otherTable, ids := createEvolvedTable(m, "victim")
	m.mustRunCtl("db", "create table t (id bigint, s string) partitioned by (s)")
	workDir := path.Dir(m.MountPoint)
	listOutsideTable := func() []string {
		return listFileAttributes(t, workDir, m.MountPoint, m.CacheDir, m.StateDir, path.Join(workDir, "daemon.log"), path.Join(m.Warehouse, "db/t"))
	}
	before := listOutsideTable()
	names := []string{
		"..", ".", "../victim", "../../victim/data", "../../../../escaped", "a/../../../x", "%2E%2E%2Fvictim", `..\victim`,
		workDir + "/escaped", "file:" + workDir + "/escaped",
	}
	for i, name := range names {
		quoted := "`" + name + "`"
		m.requireNoError(m.writeFile(fmt.Sprintf("db/t/%d.csv", i), fmt.Sprintf("id,s\n%d,%s\n", i, name)))
		dir := "db/t/s=" + escapePathValue(name)
		m.requireNoError(m.writeFile(dir+"/path.csv", fmt.Sprintf("id\n%d\n", i)))
		m.requireNoError(m.writeFile(dir+"/.scratch", "x"))
		m.requireIDs(dir, []int{i, i})
		// Each statement may be rejected. One that is accepted must modify only the table's directory.
		for _, statement := range []string{"tag " + quoted, "add bucket(2, id) as " + quoted, "add column " + quoted + " string; add " + quoted} {
			if m.RunCtl("db/t", statement) == nil && strings.HasPrefix(statement, "add") {
				_ = m.writeFile("db/t/more.csv", fmt.Sprintf("id,s,%s\n-1,x,%s\n", name, name))
				_ = m.writeFile("db/t/more.csv", "id,s\n-1,x\n")
				m.mustRunCtl("db/t", "drop "+quoted)
			}
		}
		_ = m.RunCtl("db/t", "delete "+name)
		_ = m.RunCtl("db/t", "compact "+name)
		if strings.Contains(name, "/") || strings.Trim(name, ".") == "" {
			for _, statement := range []string{
				"create table " + quoted + " (id int)", "drop table " + quoted + " purge", "drop table " + quoted + ".victim purge",
			} {
				if m.RunCtl("db", statement) == nil {
					t.Errorf("%q succeeded, expected an error", statement)
				}
			}
		}
	}
	for _, statement := range []string{"compact", "truncate", "expire older than 0s", "remove orphans older than 0s"} {
		m.mustRunCtl("db/t", statement)
	}
	// write.data.path may be any directory, but orphan removal must not delete another table's files there.
	m.mustRunCtl("db/t", "set write.data.path="+path.Join(m.Warehouse, otherTable, "data"))
	backdateFiles(t, path.Join(m.Warehouse, "db/t"))
	m.mustRunCtl("db/t", "remove orphans older than 0s")
	if after := listOutsideTable(); !slices.Equal(before, after) {
		t.Errorf("outside the table,\n%s\nbecame\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
	m.mustRunCtl("db", "drop table t purge")
	m.Stop()
	m.requireNoError(os.RemoveAll(m.CacheDir))
	m.Start()
	m.requireIDs(otherTable, ids)
}
