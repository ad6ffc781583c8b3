package procfs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"icefs/test/mounttest"
	"icefs/test/must"
)

func startProcess(t *testing.T, command *exec.Cmd) Process {
	require.NoError(t, command.Start())
	t.Cleanup(func() { _ = errors.Join(command.Process.Kill(), command.Wait()) })
	return Thread(command.Process.Pid).ReadProcess()
}

// newSleepCommand returns a command that runs a copy of sleep with the given file name.
func newSleepCommand(t *testing.T, name string) *exec.Cmd {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, exec.Command("cp", must.Get(exec.LookPath("sleep")), path).Run())
	return &exec.Cmd{Path: path, Args: []string{"sleep", "600"}}
}

func waitForZombie(t *testing.T, p Process) {
	require.NoError(t, unix.Waitid(unix.P_PID, int(p.PID), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
}

func TestStateIsReadWhateverTheProcessName(t *testing.T) {
	const name = "a) S 1 (b"
	command := newSleepCommand(t, name)
	process := startProcess(t, command)
	assert.Equal(t, State{PID: Thread(command.Process.Pid)}, must.Get(process.PID.ReadState()))

	require.NoError(t, os.Remove(command.Path))
	assert.Equal(t, name, process.ReadCommand().Executable)
	assert.Contains(t, process.ListMappedFiles(), name)

	require.NoError(t, command.Process.Kill())
	waitForZombie(t, process)
	assert.Equal(t, syscall.SIGKILL, must.Get(process.PID.ReadState()).ExitStatus.Signal())
}

func TestThreadZeroIsNotFound(t *testing.T) {
	_, err := Thread(0).ReadState()
	assert.ErrorIs(t, err, ErrNotFound)
	assert.False(t, Thread(0).ReadProcess().Exists())
	assert.True(t, Thread(0).HasPendingTerminationSignal())
}

func TestOnlyAWritableDescriptorKeepsAFileOpen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte("12345"), 0o600))
	file := must.Get(ReadFileID(path))
	var scanner Scanner
	for _, c := range []struct {
		flag     int
		expected OpenState
		inputs   []InputFile
	}{{os.O_RDONLY, Closed, []InputFile{{Size: 5, Offset: 2}}}, {os.O_WRONLY, Open, nil}} {
		opened := must.Get(os.OpenFile(path, c.flag, 0))
		must.Get(opened.Seek(2, 0))
		command := exec.Command("cat")
		command.Stdout = opened
		must.Get(command.StdinPipe())
		process := startProcess(t, command)
		require.NoError(t, opened.Close())
		// The second scan finds the process idle.
		for range 2 {
			assert.Equal(t, c.expected, must.Get(scanner.FindOpenState(file, nil)))
		}
		assert.True(t, process.PID.HasStandardOutput(file))
		assert.False(t, process.PID.HasClosedStandardOutput())
		assert.Subset(t, process.ListInputFiles(), c.inputs)
	}
}

// Each process passes the descriptor to its child and exits, so the process that has it open is always new.
func TestAFileStaysOpenThroughAChainOfForks(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	opened := must.Get(os.Create(path))
	command := exec.Command("perl", "-e", `for (1 .. 20000) { exit if fork; exit unless -e $ARGV[0] } sleep 30`, path)
	command.Stdout, command.SysProcAttr = opened, &syscall.SysProcAttr{Setpgid: true}
	startProcess(t, command)
	t.Cleanup(func() { _ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) })
	require.NoError(t, opened.Close())
	var scanner Scanner
	for range 100 {
		require.Equal(t, Open, must.Get(scanner.FindOpenState(must.Get(ReadFileID(path)), nil)))
	}
}

func startFailingProcess(t *testing.T) (command *exec.Cmd, process Process, triggerExit func()) {
	command = exec.Command("sh", "-c", "read line; exit 3")
	input := must.Get(command.StdinPipe())
	return command, startProcess(t, command), func() { require.NoError(t, input.Close()) }
}

func TestExitStatusIsKnownBeforeAndAfterReaping(t *testing.T) {
	for _, isReaped := range []bool{false, true} {
		command, process, triggerExit := startFailingProcess(t)
		watch := WatchExit(process)
		assert.Same(t, watch, WatchExit(process))
		assert.False(t, watch.IsDone())
		triggerExit()
		if isReaped {
			require.Error(t, command.Wait())
		} else {
			waitForZombie(t, process)
		}
		assert.True(t, watch.IsDone())
		assert.Equal(t, 3, must.Get(watch.WaitForStatus()).ExitStatus())
	}
}

func TestTheProcConnectorGivesTheStatusOfAReapedProcess(t *testing.T) {
	events, err := openConnector()
	mounttest.RequireDependency(t, err)
	command, process, triggerExit := startFailingProcess(t)
	readStatus := events.subscribe(process.PID)
	triggerExit()
	require.Error(t, command.Wait())
	assert.Equal(t, 3, must.Get(readStatus(nil)).ExitStatus())
}

func BenchmarkFindOpenState(b *testing.B) {
	var scanner Scanner
	for b.Loop() {
		must.Get(scanner.FindOpenState(FileID{Device: 1, Inode: 1}, nil))
	}
}

func TestScanFindsAProcessThatWasIdleAtThePreviousScan(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	command := exec.Command("sh", "-c", `echo; read line; exec 3>"$0"; echo; read line`, path)
	input, output := must.Get(command.StdinPipe()), must.Get(command.StdoutPipe())
	startProcess(t, command)
	var scanner Scanner
	for _, expected := range []OpenState{Closed, Open} {
		must.Get(output.Read(make([]byte, 1)))
		for range 2 {
			assert.Equal(t, expected, must.Get(scanner.FindOpenState(must.Get(ReadFileID(path)), nil)))
		}
		must.Get(input.Write([]byte("\n")))
	}
}
