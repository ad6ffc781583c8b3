package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/test/mounttest"
)

// runWithPrelude runs script in a directory that contains an empty directory, a corrupt table and a symlink loop.
func runWithPrelude(t *testing.T, script string) (output string, err error) {
	t.Helper()
	directory := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(directory, "empty"), 0o700))
	require.NoError(t, os.Mkdir(filepath.Join(directory, "corrupt"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(directory, "corrupt/1.parquet"), []byte("text\n"), 0o600))
	require.NoError(t, os.Symlink("loop", filepath.Join(directory, "loop")))
	shell := exec.Command("bash", "-c", ". \"$0\"\n"+script, filepath.Join(mounttest.FindSourceRoot(), "test/testdata/prelude.sh"))
	shell.Dir = directory
	shell.Env = append(os.Environ(), "LC_ALL=C", "WORK="+directory)
	combined, err := shell.CombinedOutput()
	return string(combined), err
}

func TestPreludeFailsScriptOnHiddenFailure(t *testing.T) {
	for script, expectedOutput := range map[string]string{
		`assert_equal "$(list_ids corrupt)" ''`:                  "1.parquet",
		`assert_equal "$(list_ids missing)" ''`:                  "failed: ",
		`assert_equal "$(list_ids corrupt)$(list_ids empty)" ''`: "1.parquet",
		`assert_equal "$(list_partitions corrupt)" '. '`:         "1.parquet",
		`assert_equal "$(count_snapshots missing)" -1`:           "snapshots.csv",
		`assert_equal "$(list_ids $unset)" ''`:                   "unbound variable",
		`assert_equal "$(cd missing && ls)" ''`:                  "exit status 1",
		`assert_equal "$(ls empty/*.parquet | wc -l)" 0`:         "*.parquet",
		`assert_equal "$(count_matches x empty)" 0`:              "Is a directory",
		`[ -z "$(cat missing 2>/dev/null)" ]`:                    "failed: cat missing",
		`for name in $(ls missing); do :; done`:                  "failed: ls missing",
		`cat <(cat missing)`:                                     "failed: cat missing",
		`{ cat missing; } 2>/dev/null & wait`:                    "failed: cat missing",
		`false & first=$!; true & wait_for_jobs $first $!`:       "failed: ",
		`set_exit_command 'echo cleanup'; : "$(false)"; exit 0`:  "cleanup",
		`assert_no_match secret corrupt/1.parquet missing`:       "exit status 2",
		`assert_no_match text corrupt/1.parquet`:                 "exit status 0",
		`assert_not_exists loop/file`:                            "symbolic links",
		`assert_not_exists empty`:                                "exit status 0",
		`assert_fails '' false`:                                  "needs a pattern",
		`assert_fails 'No such file' ./missing`:                  "exit status 127",
		`assert_fails 'Permission denied' cat missing`:           "No such file",
	} {
		t.Run(script, func(t *testing.T) {
			output, err := runWithPrelude(t, script)
			require.Error(t, err, output)
			require.Contains(t, output, expectedOutput)
		})
	}
}

func TestPreludeAcceptsExpectedFailures(t *testing.T) {
	output, err := runWithPrelude(t, `
		assert_equal "$(list_ids empty)" ''
		assert_equal "$(count_matches secret corrupt/1.parquet)" 0
		assert_fails 1.parquet list_ids corrupt
		assert_no_match secret corrupt/1.parquet
		assert_not_exists missing
		false &
		assert_status 1 wait $!
		is_second_attempt() { [ "$(cat ready)" = yes ] || { echo yes >ready; false; }; }
		wait_until is_second_attempt`)
	require.NoError(t, err, output)
}

// Bash runs no ERR trap for these constructs, so the prelude cannot detect their failures.
func TestScriptsDoNotDiscardExitStatus(t *testing.T) {
	replacements := map[*regexp.Regexp]string{
		regexp.MustCompile(`(^\s*|[;{(] ?|\b(do|then|else) )! `): "assert_fails or assert_status",
		regexp.MustCompile(`\|\| (true|:)`):                      "assert_status or count_matches",
		regexp.MustCompile(`\[ ! -[edf] `):                       "assert_not_exists",
		regexp.MustCompile(`(^\s*|; )wait($|;)`):                 "wait_for_jobs",
		regexp.MustCompile(`^trap .*(EXIT|ERR)$`):                "set_exit_command",
		regexp.MustCompile(` && `):                               "separate commands",
	}
	commentOrConditionPattern := regexp.MustCompile(`^\s*(#|(if|elif|while|until) |(is|has)_\w+\(\) )`)
	singleQuotedPattern := regexp.MustCompile(`'[^']*'`)
	paths, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		archive, err := os.ReadFile(path)
		require.NoError(t, err)
		// The testscript commands precede the first file.
		_, scripts, _ := strings.Cut(string(archive), "\n-- ")
		for line := range strings.SplitSeq(scripts, "\n") {
			if commentOrConditionPattern.MatchString(line) {
				continue
			}
			for pattern, replacement := range replacements {
				assert.False(t, pattern.MatchString(singleQuotedPattern.ReplaceAllString(line, "''")), "%s: use %s in: %s", path, replacement, line)
			}
		}
	}
}
