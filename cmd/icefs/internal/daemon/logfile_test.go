package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLogRotatesAtMaxBytes(t *testing.T) {
	dir := t.TempDir()
	log := &rotatingLog{path: filepath.Join(dir, logName), maxBytes: 20, onOpen: func(*os.File) error { return nil }}
	require.NoError(t, log.reopenLocked())
	defer func() { log.file.Close() }()
	for i := range 9 {
		_, err := fmt.Fprintf(log, "line %d\n", i)
		require.NoError(t, err)
	}
	for name, expected := range map[string]string{logName + ".1": "line 6\nline 7\n", logName: "line 8\n"} {
		actual, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, expected, string(actual))
	}
}
