package scratch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/fusefs/warehousetest"
	"icefs/test/must"
)

// commitJobUntilCrash ends the commit at crashStep. There is a step before and after each fsync and removal.
func (f *fixture) commitJobUntilCrash(crashStep int) (hasCrashed bool) {
	step := 0
	wrap := func(operation func(string) error) func(string) error {
		nextStep := func() {
			if step++; step > crashStep {
				runtime.Goexit() // This also stops any deferred clean-up at its first disk operation.
			}
		}
		return func(path string) error {
			nextStep()
			defer nextStep()
			return operation(path)
		}
	}
	f.store.syncPath, f.store.removeAll = wrap(f.store.syncPath), wrap(f.store.removeAll)
	var commit sync.WaitGroup
	commit.Go(func() { assert.NoError(f.t, f.commitJob()) })
	commit.Wait()
	return step > crashStep
}

func TestRowsAreInsertedOnceAfterCrashAtAnyStep(t *testing.T) {
	var committedCount, uncommittedCount int
	for crashStep, hasCrashed := 0, true; hasCrashed; crashStep++ {
		isPassed := t.Run(fmt.Sprint("step ", crashStep), func(t *testing.T) {
			f := newFixture(t)
			f.writeJob()
			hasCrashed = f.commitJobUntilCrash(crashStep)
			wasCommitted := len(f.ReadRows(warehousetest.TableName)) > 0

			f.reopen()
			f.store.RecoverIntents(t.Context())
			assert.Empty(t, f.listIntents())
			require.Equal(t, wasCommitted, f.findJob() == nil, "the scratch must be gone exactly if its rows are committed")
			if wasCommitted {
				committedCount++
			} else {
				uncommittedCount++
				f.writeFile(f.findJob(), "_metadata", "") // It is unsealed.
				require.NoError(t, f.commitJob())
			}
			f.assertRows(jobRows...)
			assert.Empty(t, f.store.ListMountPaths(""))
		})
		require.True(t, isPassed)
	}
	assert.Greater(t, committedCount, 1)
	assert.Greater(t, uncommittedCount, 1)
}

func TestRecoveryFinishesPartialRemoval(t *testing.T) {
	f := newFixture(t)
	f.writeJob()
	f.store.removeAll = func(path string) error {
		return errors.Join(os.Remove(filepath.Join(path, "a.csv")), errors.New("injected I/O error"))
	}
	require.NoError(t, f.commitJob(), "an error would cause a retry that inserts them again")
	assert.Contains(t, string(f.store.activity.ReadLog("")), "removing inserted scratch failed")
	_, err := f.findJob().Mkdir("more", 0o755)
	assert.ErrorIs(t, err, errInDoubt)

	f.reopen()
	f.store.RecoverIntents(t.Context())
	assert.Nil(t, f.findJob())
	f.assertRows(jobRows...)
}

func TestRetryOfDirectoryInDoubtInsertsOnce(t *testing.T) {
	for _, isCommitted := range []bool{false, true} {
		t.Run(fmt.Sprint("committed ", isCommitted), func(t *testing.T) {
			f := newFixture(t)
			job := f.writeJob()
			if isCommitted {
				f.store.removeAll = func(string) error { return errors.New("injected I/O error") }
				require.NoError(t, f.commitJob())
			} else {
				must.Get(f.store.writeIntent(job, warehousetest.TableName))
			}
			f.reopen()
			assert.ErrorIs(t, f.findJob().Move(f.newRoot(), "_other"), errInDoubt)
			require.NoError(t, f.commitJob())
			f.assertRows(jobRows...)
			assert.Nil(t, f.findJob())
			assert.Empty(t, f.listIntents())
		})
	}
}

func TestDirectoryStaysInDoubtUntilFenceSucceeds(t *testing.T) {
	f := newFixture(t)
	must.Get(f.store.writeIntent(f.writeJob(), warehousetest.TableName))
	f.reopen()
	f.InterceptNext("Publish", func(func() error) error { return errors.New("injected I/O error") })
	f.store.RecoverIntents(t.Context())
	assert.Equal(t, inDoubt, f.findJob().state)
	assert.Len(t, f.listIntents(), 1)
	assert.Contains(t, string(f.store.activity.ReadLog("db/t/_job")), "injected I/O error")

	f.store.RecoverIntents(t.Context())
	assert.Equal(t, unsealed, f.findJob().state)
	assert.Empty(t, f.listIntents())
}

func TestIntentOutlastsRunningRemoval(t *testing.T) {
	f := newFixture(t)
	must.Get(f.store.writeIntent(f.writeJob(), warehousetest.TableName))
	f.reopen()
	f.store.removeAll = func(string) error {
		f.store.RecoverIntents(t.Context())
		return errors.New("injected I/O error")
	}
	require.Error(t, f.findJob().removeSubtree())
	assert.Equal(t, inDoubt, f.findJob().state)
	assert.Len(t, f.listIntents(), 1)
}

func TestIncompleteFilesOfCrashAreIgnored(t *testing.T) {
	f := newFixture(t)
	i := must.Get(f.store.writeIntent(f.writeJob(), warehousetest.TableName))
	must.Do(os.Truncate(f.store.getIntentPath(i.token), 10))
	withoutMountPath, truncatedMountPath := f.store.getRootDir("db/a"), f.store.getRootDir("db/b")
	must.Do(errors.Join(os.Mkdir(withoutMountPath, 0o700), os.Mkdir(truncatedMountPath, 0o700)))
	must.Do(os.WriteFile(filepath.Join(truncatedMountPath, mountPathFile), []byte("db"), 0o600))

	f.reopen()
	assert.Equal(t, []string{"db/t"}, f.store.ListMountPaths(""))
	assert.Empty(t, f.listIntents())
	assert.Equal(t, unsealed, f.findJob().state)
}
