package loadhistory

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/test/must"
)

func (f *fixture) getBranch(name string) *fixture {
	branch := *f
	branch.table, branch.history = f.table.GetBranch(name), f.history.GetBranch(name)
	return &branch
}

// setBranch creates or replaces a branch at the head of the branch source, as another engine does.
func (f *fixture) setBranch(name, source string) *fixture {
	require.NoError(f, f.table.SetRef(f.Context(), tableformat.RefDefinition{
		Name: name, Settings: table.SnapshotRef{SnapshotRefType: table.BranchRef}, Snapshot: source, MayExist: true,
	}))
	return f.getBranch(name)
}

// assertBranchPaths checks this mount and a new one.
func (f *fixture) assertBranchPaths(expected map[string]string) {
	f.Helper()
	for _, mount := range []*fixture{f, f.openMount(f.TempDir())} {
		actual := map[string]string{}
		for name := range expected {
			actual[name] = mount.getBranch(name).listPaths()
		}
		require.Equal(f, expected, actual)
	}
}

func TestRecordsFollowRandomCommitsToBranches(t *testing.T) {
	runForEachFormat(t, func(f *fixture) {
		random := rand.New(rand.NewPCG(uint64(f.table.State().Metadata.Version()), 1))
		f.commitLoad("first")
		f.setBranch("a", "main").setBranch("b", "main")
		expected := map[string]string{"main": "first", "a": "first", "b": "first"}
		names := slices.Sorted(maps.Keys(expected))
		for step := range 30 {
			name, source, path := names[random.IntN(3)], names[random.IntN(3)], fmt.Sprint("p", step)
			branch, paths := f.getBranch(name), strings.Fields(expected[name])
			switch choice := random.IntN(10); {
			case choice < 3:
				branch.commitLoad(Path(path))
				paths = append(paths, path)
			case choice == 3:
				branch.insertForeign()
			case choice == 4:
				f.setBranch(name, source)
				paths = strings.Fields(expected[source])
			case choice == 5:
				f.expireSnapshots(1)
			case choice == 6 && len(paths) > 0:
				must.Get(branch.history.TruncateTable(f.Context()))
				paths = nil
			case name == "main" || len(paths) == 0:
			case choice == 7:
				require.NoError(f, branch.history.RemoveRecords(f.Context(), []Path{Path(paths[0])}))
				paths = paths[1:]
			default:
				require.NoError(f, branch.history.RenameRecords(f.Context(), []Path{Path(paths[0])}, path))
				require.Nil(f, must.Get(branch.history.FindNewest(f.Context(), []Path{Path(paths[0])})))
				require.NotNil(f, must.Get(branch.history.FindNewest(f.Context(), []Path{Path(path)})))
				paths[0] = path
			}
			expected[name] = strings.Join(paths, " ")
			f.assertBranchPaths(expected)
		}
	})
}

func TestChangeWithoutRowsOnBranchReachesMainOnlyByFastForward(t *testing.T) {
	f := newFixture(t, 2)
	f.commitLoad("k=1/a")
	f.commitLoad("k=2/b")
	f.insertForeign()
	branch := f.setBranch("b", "main")
	require.NoError(t, branch.history.ClearDirectory(t.Context(), "k=1"))
	require.NoError(t, branch.history.CommitChange(t.Context(), Change{Records: []Record{{Path: "header"}}}, nil))
	f.assertBranchPaths(map[string]string{"main": "k=1/a k=2/b", "b": "k=2/b header"})
	require.Zero(t, must.Get(branch.history.FindNewest(t.Context(), []Path{"header"})).SnapshotID)

	require.NoError(t, f.history.ClearDirectory(t.Context(), "k=2"))
	must.Get(f.table.FastForward(t.Context(), "main", "b"))
	f.assertPaths("header")
}

func TestForeignFastForwardIsFoundWithoutEarlierMetadata(t *testing.T) {
	runForEachFormat(t, func(f *fixture) {
		f.commitLoad("a")
		f.setBranch("abandoned", "main").commitLoad("x")
		branch := f.setBranch("b", "main")
		branch.commitLoad("b")
		must.Get(f.table.FastForward(f.Context(), "main", "b"))
		branch.commitLoad("c")
		time.Sleep(2 * time.Millisecond) // Format v1 orders by time.
		for range 2 {
			f.insertForeign()
			branch.insertForeign()
		}
		require.NoError(f, f.table.DropRef(f.Context(), "abandoned", table.BranchRef))
		f.expireSnapshots(1)
		f.removeEarlierMetadata()
		f.openMount(f.TempDir()).assertBranchPaths(map[string]string{"main": "a b", "b": "a b c"})
	})
}

func TestBranchKeepsItsRecordsWhenAMissingSegmentIsRestored(t *testing.T) {
	f := newFixture(t, 2)
	f.commitLoad("a")
	f.setBranch("b", "main").commitLoad("b")
	f.commitLoad("c")
	f.assertBranchPaths(map[string]string{"main": "a c", "b": "a b"})
	for _, path := range f.listSegmentFiles() {
		require.NoError(t, os.Remove(path))
	}
	f.openMount(t.TempDir()).getBranch("b").commitLoad("d")
	f.openMount(f.stateDirectory).assertBranchPaths(map[string]string{"main": "a c", "b": "a b d"})
}
