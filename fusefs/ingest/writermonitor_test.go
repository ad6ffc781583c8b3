package ingest

import (
	"context"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/fusefs/caller"
	"icefs/fusefs/procfs"
	"icefs/test/must"
)

// startWriter returns a process that runs until exit is called, and then has the exit status status.
func startWriter(t *testing.T, status string) (writer writerProcess, exit func()) {
	command := exec.CommandContext(t.Context(), "sh", "-c", `read line; exit "$0"`, status)
	stdin := must.Get(command.StdinPipe())
	must.Do(command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	process := procfs.Thread(command.Process.Pid).ReadProcess()
	writer = writerProcess{process, procfs.WatchExit(process)}
	return writer, func() {
		must.Do(stdin.Close())
		must.Get(writer.exit.WaitForStatus())
	}
}

func TestProvisionalCommitIsHiddenUntilItsWriterExits(t *testing.T) {
	for status, expectedRows := range map[string][]string{"0": {"1,x"}, "3": nil} {
		t.Run("status "+status, func(t *testing.T) {
			f := newFixture(t)
			monitor := &f.target.Ingester.writers
			writer, exit := startWriter(t, status)
			file := f.newInputFile(f.target, "a.csv", formatCSV("1,x"), InsertUnlessRerun)
			provisional := monitor.beginProvisional([]writerProcess{writer}, file)
			result := must.Get(Commit(f.ctx, f.target, []*InputFile{file}, CommitOptions{snapshotID: provisional.snapshotID}))

			// A cancelled context shows who would wait.
			cancelled, cancel := context.WithCancel(f.ctx)
			cancel()
			table := must.Get(f.target.Resolve(f.ctx)).Table
			_, err := f.target.Ingester.WaitForFinalState(cancelled, table)
			assert.ErrorIs(t, err, context.Canceled)
			_, err = f.target.Ingester.WaitForFinalState(caller.WithProcess(cancelled, writer.Process), table)
			assert.NoError(t, err)

			exit()
			monitor.keepOrRevert(provisional, committedUpload{Result: result}, provisional.writers, func() {})
			must.Get(f.target.ResolveForRead(f.ctx))
			f.assertRows(expectedRows...)
			assert.Equal(t, expectedRows != nil, must.Get(f.target.FindFile(f.ctx, "a.csv")) != nil)
		})
	}
}

func TestLaterFailureMarksLoadRecord(t *testing.T) {
	f := newFixture(t)
	writer, exit := startWriter(t, "3")
	u := f.startUpload("a.csv", truncateFlags)
	u.AddWriter(writer.Process, procfs.FileID{})
	require.NoError(t, f.write(u, formatCSV("1,x"), 0))
	require.NoError(t, u.Finish(f.ctx))
	exit()
	must.Get(u.writers.processes[0].exit.WaitForStatus())
	f.target.Ingester.writers.waitForExited()

	f.assertRows("1,x")
	assert.True(t, must.Get(f.target.findLoadRecord(f.ctx, must.Get(f.target.Resolve(f.ctx)), "a.csv")).HasWriterFailed)
}
