package localfile

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSyncPathRequiresAnExistingPath(t *testing.T) {
	directory := t.TempDir()
	assert.NoError(t, SyncPath(directory))
	assert.ErrorIs(t, SyncPath(filepath.Join(directory, "missing")), fs.ErrNotExist)
}
