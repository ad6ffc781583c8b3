// Package test runs shell tools against real mounts.
//
// Each file in testdata is a testscript. It starts in a temporary directory
// with icefs and parquet-rows on the PATH, and has one more command:
//
//	bash FILE    runs FILE after testdata/prelude.sh, which stops it at the first failure
//
// A script's mounts are unmounted when it ends. The condition
// [requires:PROGRAM] is like [exec:PROGRAM], but fails the test with CI=true.
package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"icefs/test/mounttest"
)

type testRunner struct{ *testing.M }

func (t testRunner) Run() int { return mounttest.RunTests(t.M) }

func TestMain(m *testing.M) {
	testscript.Main(testRunner{m}, map[string]func(){"parquet-rows": printParquetRows})
}

func TestScripts(t *testing.T) {
	binary := mounttest.RequireFUSE(t)
	prelude, err := filepath.Abs("testdata/prelude.sh")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:       "testdata",
		Condition: evaluateCondition,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+":"+env.Getenv("PATH"))
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("LC_ALL", "C")
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			env.Setenv("SOURCE", mounttest.FindSourceRoot())
			env.Setenv("ICEFS_TEST_TABLES", os.Getenv("ICEFS_TEST_TABLES"))
			env.Defer(func() { unmountAllUnder(binary, env.WorkDir, env.Vars) })
			return os.Mkdir(env.Getenv("HOME"), 0o700)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"bash": func(ts *testscript.TestScript, isNegated bool, args []string) {
				if isNegated || len(args) == 0 {
					ts.Fatalf("usage: bash FILE [ARGUMENT...]")
				}
				ts.Check(ts.Exec("bash", append([]string{"-c", `. "$0"; . "./$1" "${@:2}"`, prelude}, args...)...))
			},
		},
	})
}

func evaluateCondition(name string) (bool, error) {
	program, isRequirement := strings.CutPrefix(name, "requires:")
	if !isRequirement {
		return false, fmt.Errorf("unknown condition %q", name)
	}
	_, err := exec.LookPath(program)
	if program == "root" {
		if err = nil; os.Geteuid() != 0 {
			err = os.ErrPermission
		}
	}
	if err != nil && os.Getenv("CI") == "true" {
		return false, fmt.Errorf("%s is required: %w", program, err)
	}
	return err == nil, nil
}

func unmountAllUnder(binary, dir string, env []string) {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if mountPoint := strings.ReplaceAll(strings.Fields(line)[1], `\040`, " "); strings.HasPrefix(mountPoint, dir+"/") {
			unmount := exec.Command(binary, "unmount", mountPoint)
			if unmount.Env = env; unmount.Run() != nil {
				mounttest.DetachMount(mountPoint)
			}
		}
	}
}
