package commit_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/tabletest"
	"icefs/test/must"
)

func TestAppendsAreGroupedOnlyWithinTheirBranch(t *testing.T) {
	f := tabletest.NewFixture(t, 3, nil)
	f.InsertRows("1,A,us")
	branch := f.CreateBranch("b")
	unlock := must.Get(f.Table.LockCommits(t.Context()))
	var writers sync.WaitGroup
	for i, rows := range []string{"2,A,us", "3,A,us", "4,A,us", "5,A,us"} {
		target := []*tabletest.Fixture{f, branch}[i%2]
		writers.Go(func() { target.InsertRows(rows) })
		waitForQueueLength(target, i/2+1)
	}
	unlock()
	writers.Wait()
	assert.Equal(t, "1,0,1 2,1,2 4,2,3", f.ReadLineage())
	assert.Equal(t, "1,0,1 3,3,4 5,4,5", branch.ReadLineage())
	assert.Equal(t, 5, f.Refresh().FileID.Number, "the create, an insert, the branch, and a version for each group")
	f.AssertNoOrphanOrMissingFiles()
}

func TestCommitToAnotherBranchTakesSequenceNumberAndRowIDs(t *testing.T) {
	f := tabletest.NewFixture(t, 3, nil)
	f.InsertRows("1,A,us")
	branch, other := f.CreateBranch("b"), f.OpenOtherClient()
	f.RunBeforePublish(func() { other.InsertRows("2,A,us 3,A,us") })
	branch.InsertRows("4,A,us")
	f.RunBeforePublish(func() { other.GetBranch("b").InsertRows("5,A,us") })
	f.InsertRows("6,A,us")
	assert.Equal(t, "1,0,1 2,1,2 3,2,2 6,5,5", f.ReadLineage())
	assert.Equal(t, "1,0,1 4,3,3 5,4,4", branch.ReadLineage())
	f.AssertNoOrphanOrMissingFiles()
}

func TestRefChangeDuringBranchCommitNeverSendsRowsToMain(t *testing.T) {
	dropBranch := func(f *tabletest.Fixture) error { return f.Table.DropRef(f.Context(), "b", table.BranchRef) }
	for name, c := range map[string]struct {
		change               func(*tabletest.Fixture) error
		expectedKind         errkind.Kind
		mainRows, branchRows string
	}{
		"drop": {change: dropBranch, expectedKind: errkind.NotFound, mainRows: "1,A,us"},
		"replace by a tag": {expectedKind: errkind.ReadOnly, mainRows: "1,A,us", change: func(f *tabletest.Fixture) error {
			tag := tableformat.RefDefinition{Name: "b", Settings: table.SnapshotRef{SnapshotRefType: table.TagRef}}
			return errors.Join(dropBranch(f), f.Table.SetRef(f.Context(), tag))
		}},
		"fast-forward": {mainRows: "1,A,us 2,A,us", branchRows: "1,A,us 2,A,us 3,A,us", change: func(f *tabletest.Fixture) error {
			_, err := f.Table.FastForward(f.Context(), table.MainBranch, "b")
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, nil)
			f.InsertRows("1,A,us")
			branch := f.CreateBranch("b")
			branch.InsertRows("2,A,us")
			staged := branch.StageRows("3,A,us")
			f.RunBeforePublish(func() { require.NoError(t, c.change(f.OpenOtherClient())) })
			_, err := branch.Table.Commit(t.Context(), tableformat.Write{Inputs: staged})
			staged[0].Discard()
			if f.AssertRows(c.mainRows); c.expectedKind != "" {
				f.AssertErrorKind(err, c.expectedKind)
			} else {
				require.NoError(t, err)
				branch.AssertRows(c.branchRows)
			}
			f.AssertNoOrphanOrMissingFiles()
		})
	}
}

func TestFastForwardIsCheckedAgainAfterConflict(t *testing.T) {
	f := tabletest.NewFixture(t, 2, nil)
	f.CreateBranch("b").InsertRows("1,A,us")
	f.RunBeforePublish(func() { f.OpenOtherClient().InsertRows("2,A,us") })
	_, err := f.Table.FastForward(t.Context(), table.MainBranch, "b")
	assert.Equal(t, &tableformat.NotAncestorError{Branch: table.MainBranch, Source: "b"}, err)
	f.AssertRows("2,A,us")
}

func TestLostReplyOnBranchNeverDuplicatesRows(t *testing.T) {
	for name, c := range map[string]struct {
		isApplied bool
		// competitor is the branch that another client writes before the retry.
		competitor, branchRows string
	}{
		"applied, and main moves":       {true, table.MainBranch, "1,A,us 2,A,us"},
		"applied, and the branch moves": {true, "b", "1,A,us 2,A,us 3,A,us"},
		"lost, and main moves":          {false, table.MainBranch, "1,A,us 2,A,us"},
		"lost, and the branch moves":    {false, "b", "1,A,us 2,A,us 3,A,us"},
	} {
		t.Run(name, func(t *testing.T) {
			f := tabletest.NewFixture(t, 2, nil)
			f.InsertRows("1,A,us")
			branch := f.CreateBranch("b")
			// The failed read keeps the catalog from finding the outcome itself.
			isReplyLost, isReadFailed := false, false
			f.Storage.SetHook(func(call tabletest.StorageCall, proceed func() error) error {
				switch {
				case call.Method == "Publish" && !isReplyLost:
					if isReplyLost = true; c.isApplied {
						require.NoError(t, proceed())
					}
					f.OpenOtherClient().GetBranch(c.competitor).InsertRows("3,A,us")
					return errkind.CommitStateUnknown.Errorf("no reply")
				case call.Method == "ReadFile" && isReplyLost && !isReadFailed:
					isReadFailed = true
					return tabletest.ErrInjected
				}
				return proceed()
			})
			branch.InsertRows("2,A,us")
			branch.AssertRows(c.branchRows)
			assert.NotContains(t, f.ReadRows(), "2,A,us")
		})
	}
}
