package backends

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
)

func TestStorageConformance(t *testing.T) {
	for target, config := range listStorageTargets(t) {
		t.Run(target, func(t *testing.T) {
			s := storage.New(config.Properties, newCache(t))
			for name, test := range map[string]func(storageFixture){
				"files of any size read back":        storageFixture.testFileRoundTrip,
				"names are literal":                  storageFixture.testLiteralNames,
				"missing names":                      storageFixture.testMissingFiles,
				"an aborted file leaves nothing":     storageFixture.testAbort,
				"concurrent publish":                 storageFixture.testConcurrentPublish,
				"replace swaps the content":          storageFixture.testReplace,
				"list, walk and remove directories":  storageFixture.testDirectories,
				"a cancelled call publishes nothing": storageFixture.testCancelledPublish,
			} {
				t.Run(name, func(t *testing.T) {
					test(storageFixture{T: t, Storage: s, ctx: t.Context(), root: storage.Join(config.Warehouse, newUniqueName())})
				})
			}
		})
	}
}

// storageFixture is a new directory for one test.
type storageFixture struct {
	*testing.T
	storage.Storage
	ctx  context.Context
	root string
}

func (s storageFixture) getLocation(names ...string) string { return storage.Join(s.root, names...) }

func (s storageFixture) writeFile(location string, content []byte) {
	s.Helper()
	w, err := s.Create(s.ctx, location)
	require.NoError(s, err)
	for part := range slices.Chunk(content, 100_000) {
		_, err := w.Write(part)
		require.NoError(s, err)
	}
	require.NoError(s, w.Close())
	w.Abort()
	require.NoError(s, s.Sync(s.ctx, []string{location}))
}

func (s storageFixture) expectContent(location string, expected []byte) {
	s.Helper()
	got, err := s.ReadFile(s.ctx, location)
	require.NoError(s, err)
	if !bytes.Equal(got, expected) {
		s.Fatalf("%s holds %.20q (%d bytes), expected %.20q (%d bytes)", location, got, len(got), expected, len(expected))
	}
}

func (s storageFixture) expectNames(dir string, expected ...string) {
	s.Helper()
	entries, err := s.List(s.ctx, dir)
	require.NoError(s, err)
	var got []string
	for _, entry := range entries {
		if entry.IsDir {
			entry.Name += "/"
		}
		got = append(got, entry.Name)
	}
	expectEqual(s, got, expected)
}

func expectEqual(t testing.TB, got, expected []string) {
	t.Helper()
	if !slices.Equal(got, expected) {
		t.Fatalf("got %q, expected %q", got, expected)
	}
}

func expectError(t testing.TB, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got the error %v, expected %v", err, expected)
	}
}

func generateBytes(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(content)
	return content
}

func (s storageFixture) testFileRoundTrip() {
	sizes := []int{0, 1, 1 << 20, 3<<20 + 17}
	if *warehouseFlag != "" {
		sizes = append(sizes, 40<<20+1) // several HDFS blocks, several S3 parts
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range sizes {
		location, content := s.getLocation("new", "parents", fmt.Sprint(size)), generateBytes(size)
		s.writeFile(location, content)
		s.expectContent(location, content)
		info, err := s.Stat(s.ctx, location)
		require.NoError(s, err)
		if info.Size != int64(size) || info.IsDir || info.Name != fmt.Sprint(size) || time.Since(info.ModTime).Abs() > time.Hour {
			s.Fatalf("a file of %d bytes is described as %+v", size, info)
		}
		if listed, err := s.List(s.ctx, s.getLocation("new", "parents")); !slices.Contains(listed, info) {
			s.Fatalf("%+v is not among %+v, %v", info, listed, err)
		}
		for _, knownSize := range []int64{-1, int64(size), int64(size)} {
			f, err := s.Open(s.ctx, location, knownSize)
			require.NoError(s, err)
			for range 10 {
				off, got := random.IntN(size+1), make([]byte, 1+random.IntN(2<<20))
				expected := content[off:min(size, off+len(got))]
				n, err := f.ReadAt(s.ctx, got, int64(off))
				if !bytes.Equal(got[:n], expected) || (n < len(got)) != (err == io.EOF) {
					s.Fatalf("%d bytes at %d of %d: got %d and %v, or the wrong ones", len(got), off, size, n, err)
				}
			}
			all, err := io.ReadAll(io.NewSectionReader(storage.NewReaderAt(s.ctx, f), 0, f.Size()))
			if require.NoError(s, err); !bytes.Equal(all, content) {
				s.Fatalf("a file of %d bytes reads back differently", size)
			}
			require.NoError(s, f.Close())
		}
	}
}

func (s storageFixture) testLiteralNames() {
	names := []string{"a b", "a#b?c=d&e", "a%20b", "a+b", "loc=a%2Fb%3A", "地"}
	for _, name := range names {
		s.writeFile(s.getLocation(name, name), []byte(name))
	}
	var dirs []string
	for _, name := range names {
		s.expectContent(s.getLocation(name, name), []byte(name))
		s.expectNames(s.getLocation(name), name)
		dirs = append(dirs, name+"/")
	}
	s.expectNames(s.root, dirs...)
}

func (s storageFixture) testMissingFiles() {
	s.writeFile(s.getLocation("file"), []byte("x"))
	for _, location := range []string{s.getLocation("fil"), s.getLocation("no", "parent"), s.getLocation("file", "below")} {
		_, statErr := s.Stat(s.ctx, location)
		_, readErr := s.ReadFile(s.ctx, location)
		_, listErr := s.List(s.ctx, location)
		f, openErr := s.Open(s.ctx, location, 10)
		if openErr == nil {
			_, openErr = f.ReadAt(s.ctx, make([]byte, 1), 0)
			require.NoError(s, f.Close())
		}
		for _, err := range []error{statErr, readErr, listErr, openErr} {
			if expectError(s, err, fs.ErrNotExist); errors.Is(err, errkind.NotFound) {
				s.Fatalf("%v would let a reader skip the file", err)
			}
		}
		require.NoError(s, s.Remove(s.ctx, location))
	}
}

func (s storageFixture) testAbort() {
	s.writeFile(s.getLocation("kept"), nil)
	w, err := s.Create(s.ctx, s.getLocation("aborted"))
	require.NoError(s, err)
	_, err = w.Write(generateBytes(1 << 20))
	require.NoError(s, err)
	if w.Abort(); w.Close() == nil {
		s.Fatal("Close succeeded after Abort")
	}
	s.expectNames(s.root, "kept")
}

func (s storageFixture) testConcurrentPublish() {
	var published []string
	for round := range 5 {
		name := fmt.Sprint("v", round)
		errs := make([]error, 6)
		var workers sync.WaitGroup
		for i := range errs {
			workers.Go(func() { errs[i] = s.Publish(s.ctx, s.getLocation("new", name), generateBytes(1000+i)) })
		}
		workers.Wait()
		winner := slices.Index(errs, nil)
		for i, err := range errs {
			if i != winner {
				expectError(s, err, fs.ErrExist)
			}
		}
		s.expectContent(s.getLocation("new", name), generateBytes(1000+winner))
		expectError(s, s.Publish(s.ctx, s.getLocation("new", name), generateBytes(1000+winner)), fs.ErrExist)
		published = append(published, name)
	}
	s.expectNames(s.getLocation("new"), published...)
}

func (s storageFixture) testReplace() {
	for _, content := range []string{"10", "9"} {
		require.NoError(s, s.Replace(s.ctx, s.getLocation("hint"), []byte(content)))
		s.expectContent(s.getLocation("hint"), []byte(content))
	}
	s.expectNames(s.root, "hint")
}

func (s storageFixture) testDirectories() {
	for range 2 {
		require.NoError(s, s.MkdirAll(s.ctx, s.getLocation("a", "empty")))
	}
	s.expectNames(s.getLocation("a", "empty"))
	for _, name := range []string{"a/x", "a.b", "a0", "b/c/d", "c"} {
		s.writeFile(s.getLocation(name), []byte(name))
	}
	s.expectNames(s.root, "a/", "a.b", "a0", "b/", "c")
	for _, dir := range []string{"a/empty", "b", "b/c"} {
		if info, err := s.Stat(s.ctx, s.getLocation(dir)); err != nil || !info.IsDir {
			s.Fatalf("%s is described as %+v, %v", dir, info, err)
		}
	}
	var walked []string
	require.NoError(s, storage.Walk(s.ctx, s, s.root, func(location string, _ storage.FileInfo) error {
		walked = append(walked, location[len(s.root)+1:])
		return nil
	}))
	expectEqual(s, walked, []string{"a", "a/empty", "a/x", "a.b", "a0", "b", "b/c", "b/c/d", "c"})

	expectError(s, s.Remove(s.ctx, s.getLocation("a")), errkind.NotEmpty)
	require.NoError(s, s.Remove(s.ctx, s.getLocation("a", "empty")))
	s.expectNames(s.getLocation("a"), "x")
	require.NoError(s, storage.RemoveAll(s.ctx, s, s.getLocation("a")))
	require.NoError(s, storage.RemoveAll(s.ctx, s, s.getLocation("b")))
	s.expectNames(s.root, "a.b", "a0", "c")
}

func (s storageFixture) testCancelledPublish() {
	s.writeFile(s.getLocation("kept"), nil)
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	expectError(s, s.Publish(ctx, s.getLocation("v1"), []byte("x")), context.Canceled)
	s.expectNames(s.root, "kept")
}
