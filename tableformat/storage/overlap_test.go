package storage

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOverlapCheckerAgreesWithMayContain(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	paths := []string{t.TempDir()}
	pickPath := func() string { return paths[random.IntN(len(paths))] }
	for i := range 30 {
		path := filepath.Join(pickPath(), string(rune('a'+i%26))+string(rune('a'+i/26)))
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
		if i%4 == 3 {
			require.NoError(t, os.Symlink(pickPath(), path))
		} else {
			require.NoError(t, os.Mkdir(path, 0o777))
		}
		paths = append(paths, path)
	}
	for range 5 {
		paths = append(paths, pickPath()+"/missing", "file://"+pickPath(), "hdfs://cluster"+pickPath())
	}
	for _, root := range paths {
		checker := NewOverlapChecker([]string{root})
		for _, directory := range paths {
			require.Equal(t, MayContain(root, directory) || MayContain(directory, root), checker.MayOverlap(directory), "root %s, directory %s", root, directory)
		}
	}
}
