package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/test/mounttest"
	"icefs/test/must"
)

var (
	codeBlockPattern  = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	snapshotIDPattern = regexp.MustCompile(`snapshot \d+`)
)

func TestReadmeExamples(t *testing.T) { runExamples(t, "README.md", "sh", "", "console") }

func TestPipelineGuide(t *testing.T) { runExamples(t, "docs/pipeline.md", "console") }

// runExamples runs the code blocks of a page's sections verbatim. They must produce the output and the trees that it shows.
func runExamples(t *testing.T, page string, expectedLanguages ...string) {
	_, examples, _ := strings.Cut(string(must.Get(os.ReadFile(filepath.Join(mounttest.FindSourceRoot(), page)))), "\n## ")
	script, expected := ". \"$0\"\n", ""
	var languages []string
	for _, block := range codeBlockPattern.FindAllStringSubmatch(examples, -1) {
		language, text := block[1], block[2]
		languages = append(languages, language)
		switch language {
		case "sh":
			script += text
		case "":
			script += "list_partitions $T\nlist_partitions $T@stored\n"
			expected += parseTreeDiagram(text)
		case "console":
			for _, step := range strings.Split("\n"+strings.TrimSuffix(text, "\n"), "\n$ ")[1:] {
				command, output, _ := strings.Cut(step+"\n", "\n")
				if strings.HasPrefix(output, "icefs: ") {
					command = "assert_status 1 " + command
				}
				script, expected = script+command+"\n", expected+output
			}
		}
	}
	require.Subset(t, languages, expectedLanguages)

	m := mounttest.New(t)
	shell := exec.Command("bash", "-c", script, filepath.Join(mounttest.FindSourceRoot(), "test/testdata/prelude.sh"))
	shell.Dir = filepath.Dir(m.MountPoint)
	binaryDir := t.TempDir()
	require.NoError(t, os.Symlink(mounttest.RequireFUSE(t), filepath.Join(binaryDir, "icefs")))
	shell.Env = append(os.Environ(), "LC_ALL=C", "WORK="+shell.Dir, "PATH="+binaryDir+":"+os.Getenv("PATH"))
	actual, err := shell.CombinedOutput()
	require.NoError(t, err, "%s", actual)
	require.Equal(t, snapshotIDPattern.ReplaceAllString(expected, "snapshot ID"), snapshotIDPattern.ReplaceAllString(string(actual), "snapshot ID"))
	m.Stop()
}

// parseTreeDiagram converts two side-by-side trees to the output of list_partitions for the left one, then the right one.
func parseTreeDiagram(diagram string) string {
	header, rows, _ := strings.Cut(diagram, "\n")
	secondTreeOffset := strings.Index(header, "mytbl@stored")
	var trees [2]string
	for row := range strings.Lines(rows) {
		for treeIndex, cell := range []string{row[:secondTreeOffset], row[secondTreeOffset:]} {
			if fields := strings.Fields(cell); len(fields) > 0 {
				trees[treeIndex] += strings.TrimSuffix(fields[0], "/") + " " + strings.Join(fields[1:], " ") + "\n"
			}
		}
	}
	return trees[0] + trees[1]
}
