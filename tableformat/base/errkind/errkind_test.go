package errkind

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func panicWithTwoLines() { panic("first\npanic: second") }

func callWithRecover(call func() error) (err error) {
	defer Recover(&err)
	return call()
}

func TestRecoverLogsTheStackOnceAndReturnsOneLine(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	err := callWithRecover(func() error {
		return callWithRecover(func() error {
			panicWithTwoLines()
			return nil
		})
	})

	require.EqualError(t, err, "damaged input or internal error: first panic: second")
	require.Equal(t, 1, strings.Count(log.String(), "errkind.panicWithTwoLines"), log.String())
	require.Equal(t, 1, strings.Count(log.String(), "\n"), log.String())
}
