package test

import (
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"icefs/test/mounttest"
)

func TestSystemdIsNotifiedOfReadyAndStopping(t *testing.T) {
	m := mounttest.NewUnstarted(t)
	address := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(t.TempDir(), "s")}
	socket, err := net.ListenUnixgram(address.Net, address)
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.SetDeadline(time.Now().Add(2*time.Minute)))
	readNotification := func() string {
		message := make([]byte, 100)
		n, err := socket.Read(message)
		require.NoError(t, err)
		return string(message[:n])
	}

	m.Env = []string{"NOTIFY_SOCKET=" + address.Name, "HOME="}
	m.Start()
	require.Equal(t, "READY=1", readNotification())
	require.NoError(t, syscall.Kill(m.PID(), syscall.SIGTERM))
	require.Equal(t, "STOPPING=1", readNotification())
}

func TestMetricsCountOperations(t *testing.T) {
	m := mounttest.New(t, "--metrics", "127.0.0.1:0")
	require.NoError(t, os.Mkdir(m.JoinPath("db"), 0o755))
	require.NoError(t, m.RunCtl("db", "create table t (id int)"))
	require.NoError(t, os.WriteFile(m.JoinPath("db/t/rows.csv"), []byte("id\n1\n2\n3\n"), 0o644))
	require.ErrorIs(t, m.RunCtl("db/t", "nonsense"), syscall.EINVAL)

	metricsText := m.FetchMetrics()
	for _, sample := range []string{
		"icefs_commits_total 1", "icefs_statements_total 1", "icefs_inserted_rows_total 3", "icefs_failures_total 1",
		"icefs_commits_in_flight 0", "# TYPE go_goroutines gauge",
	} {
		require.Contains(t, metricsText, "\n"+sample+"\n")
	}
}
