package vfs_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"icefs/fusefs/procfs"
	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

// writerProcess is a running child that an upload takes for the process that writes it.
type writerProcess struct {
	*exec.Cmd
	upload vfs.Upload
	thread procfs.Thread
	// standardOutput is a local file, which the upload takes for its own.
	standardOutput procfs.FileID
}

func (d *driver) startWriterProcess(file *openFile) *writerProcess {
	d.t.Helper()
	output, err := os.Create(filepath.Join(d.t.TempDir(), "output"))
	d.must(err)
	defer output.Close()
	writer := &writerProcess{Cmd: exec.CommandContext(d.t.Context(), "sleep", "600"), upload: file.Writer.(vfs.Upload)}
	writer.Stdout = output
	writer.standardOutput, err = procfs.ReadFileID(output.Name())
	d.must(errors.Join(err, writer.Start()))
	writer.thread = procfs.Thread(writer.Process.Pid)
	writer.upload.AddWriter(writer.thread.ReadProcess(), writer.standardOutput)
	return writer
}

func (d *driver) killWriterProcess(writer *writerProcess) {
	d.t.Helper()
	d.must(writer.Process.Kill())
	// The zombie stays until the watch has read its status, which then needs no kernel support.
	_, err := procfs.WatchExit(writer.thread.ReadProcess()).WaitForStatus()
	d.must(err)
	_ = writer.Wait()
}

func TestRerunOfFailedWriterIsSkippedOnce(t *testing.T) {
	d := newTableDriver(t)
	content := formatCSV("1,x", "2,x")
	file := d.mustOpen("db/t/a.csv", truncateAccess)
	writer := d.startWriterProcess(file)
	d.must(errors.Join(file.writeAt(content, 0), file.close()))
	d.killWriterProcess(writer)

	d.assertKind(d.writeFile("db/t/a.csv", formatCSV("1,x")), errkind.NotPermitted)
	d.must(d.writeFile("db/t/a.csv", content))
	d.assertRows("db/t", "1,x", "2,x")
	d.must(d.writeFile("db/t/a.csv", content))
	d.assertRows("db/t", "1,x", "1,x", "2,x", "2,x")
}

func TestWriterThatFailsAfterClosingItsOutputAbortsUpload(t *testing.T) {
	d := newTableDriver(t)
	file := d.mustOpen("db/t/a.csv", truncateAccess)
	writer := d.startWriterProcess(file)
	d.must(file.writeAt(formatCSV("1,x"), 0))
	writer.upload.RecordClose(writer.thread, procfs.State{PID: writer.thread}, writer.standardOutput)
	d.killWriterProcess(writer)
	d.assertKind(file.close(), errkind.NotPermitted)
	d.assertRows("db/t")
}

func TestProvisionalCommitStaysIfWriterFailsAfterItIsRead(t *testing.T) {
	d := newTableDriver(t)
	file := d.mustOpen("db/t/a.csv", truncateAccess)
	writer := d.startWriterProcess(file)
	d.must(file.writeAt(formatCSV("1,x"), 0))
	writer.upload.RecordClose(writer.thread, procfs.State{PID: writer.thread}, writer.standardOutput)
	d.must(file.close())
	d.assertRows("db/t", "1,x")
	d.killWriterProcess(writer)
	d.restart().assertRows("db/t", "1,x")
}
