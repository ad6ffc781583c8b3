package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openStore(t *testing.T, dir string, limit int64) *Store {
	t.Helper()
	s, err := Open(dir, limit)
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func makeContent(key string, size int) []byte {
	return bytes.Repeat([]byte(key+"|"), size)[:size]
}

func newBuildFunc(data []byte) func(context.Context, *os.File) error {
	return func(_ context.Context, w *os.File) error {
		_, err := w.Write(data)
		return err
	}
}

func buildTestFile(t *testing.T, s *Store, key string, size int) *File {
	t.Helper()
	f, err := s.OpenOrBuild(t.Context(), key, newBuildFunc(makeContent(key, size)))
	require.NoError(t, err)
	return f
}

func readAndClose(t *testing.T, f *File) []byte {
	t.Helper()
	defer f.Close()
	data, err := io.ReadAll(f)
	require.NoError(t, err)
	return data
}

func hasFile(s *Store, key string) bool {
	f, ok := s.Lookup(key)
	if ok {
		f.Close()
	}
	return ok
}

var testSizes = []int{0, 1, 500, minLargeValueBytes - 1, minLargeValueBytes, 300_000}

func fillStore(t *testing.T, s *Store) {
	for _, size := range testSizes {
		key := strconv.Itoa(size)
		s.Put(key, makeContent("value"+key, size))
		require.Equal(t, makeContent(key, size), readAndClose(t, buildTestFile(t, s, key, size)))
	}
}

// countIntactEntries counts the entries of fillStore that remain, and checks their content.
func countIntactEntries(t *testing.T, s *Store) (n int) {
	for _, size := range testSizes {
		key := strconv.Itoa(size)
		if value, ok := s.Get(key); ok {
			require.Equal(t, makeContent("value"+key, size), value)
			n++
		}
		if f, ok := s.Lookup(key); ok {
			require.Equal(t, makeContent(key, size), readAndClose(t, f))
			n++
		}
	}
	return n
}

func TestContentSurvivesRestarts(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, 1<<20)
	fillStore(t, s)
	for range 3 {
		require.NoError(t, s.Close())
		s = openStore(t, dir, 1<<20)
		assert.Equal(t, 2*len(testSizes), countIntactEntries(t, s))
	}
}

func listRegularFiles(t *testing.T, dir string) (paths []string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestCorruptionCausesOnlyMisses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for digest, damage := range map[string]func(path string, data []byte) error{
		"flipped bit": func(path string, data []byte) error {
			if len(data) > 0 {
				data[random.IntN(len(data))] ^= 4
			}
			return os.WriteFile(path, data, 0o600)
		},
		"cut":     func(path string, data []byte) error { return os.Truncate(path, int64(len(data)/2)) },
		"zeroed":  func(path string, data []byte) error { return os.WriteFile(path, make([]byte, len(data)), 0o600) },
		"removed": func(path string, _ []byte) error { return os.Remove(path) },
		"a directory": func(path string, _ []byte) error {
			return errors.Join(os.Remove(path), os.Mkdir(path, 0o700))
		},
	} {
		t.Run(digest, func(t *testing.T) {
			dir := t.TempDir()
			for round := range 4 {
				s := openStore(t, dir, 1<<20)
				countIntactEntries(t, s)
				fillStore(t, s)
				require.Equal(t, 2*len(testSizes), countIntactEntries(t, s), "the cache has all entries again")
				require.NoError(t, s.Close())
				for _, path := range listRegularFiles(t, dir) {
					if round == 0 || random.IntN(3) == 0 {
						data, err := os.ReadFile(path)
						require.NoError(t, err)
						require.NoError(t, damage(path, data))
					}
				}
			}
		})
	}
}

func TestFileDamagedWhileRunningIsRebuilt(t *testing.T) {
	s := openStore(t, t.TempDir(), 1<<20)
	f := buildTestFile(t, s, "a", 100)
	require.NoError(t, os.WriteFile(f.Name(), makeContent("b", 100), 0o600))
	require.NoError(t, syscall.UtimesNano(f.Name(), make([]syscall.Timespec, 2)))
	f.Close()
	assert.Equal(t, makeContent("a", 100), readAndClose(t, buildTestFile(t, s, "a", 100)))
	assert.EqualValues(t, 100, s.GetUsage().Bytes)
}

func TestDatabaseCorruptedWhileRunningIsResetAtRestart(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, 1<<20)
	fillStore(t, s)
	require.NoError(t, s.Close())
	s = openStore(t, dir, 1<<20)
	tables, err := filepath.Glob(filepath.Join(dir, versionDirectory, "badger", "*.sst"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(tables[0], 0))
	assert.Less(t, countIntactEntries(t, s), 2*len(testSizes))
	require.NoError(t, s.Close())

	s = openStore(t, dir, 1<<20)
	fillStore(t, s)
	assert.Equal(t, 2*len(testSizes), countIntactEntries(t, s))
}

// Badger keeps each of its tables open.
func TestDatabaseHoldsABoundedNumberOfDescriptors(t *testing.T) {
	descriptors := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(open)
	}
	s := openStore(t, t.TempDir(), 1<<20)
	value := makeContent("value", minLargeValueBytes/2)
	idle, most := descriptors(), 0
	for i := range (maxDatabaseBytes + 8<<20) / len(value) {
		s.Put(strconv.Itoa(i), value)
		if i%256 == 0 {
			most = max(most, descriptors()-idle)
		}
	}
	t.Logf("at most %d descriptors", most)
	assert.LessOrEqual(t, most, 200)
	assert.LessOrEqual(t, descriptors()-idle, 8, "after the database was reset")
}

func TestOnlyOtherVersionsAreRemoved(t *testing.T) {
	dir := t.TempDir()
	for _, digest := range []string{"icefs-cache-0", "files", "notes"} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, digest), 0o700))
	}
	openStore(t, dir, 1)
	assert.NoDirExists(t, filepath.Join(dir, "icefs-cache-0"))
	assert.DirExists(t, filepath.Join(dir, "files"))
	assert.DirExists(t, filepath.Join(dir, "notes"))
}

func TestDirectoryServesOneStore(t *testing.T) {
	dir := t.TempDir()
	openStore(t, dir, 1)
	_, err := Open(dir, 1)
	assert.ErrorContains(t, err, "in use by another mount")
}

func TestLeastRecentlyUsedIsEvictedUnlessOpen(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, 300)
	held := buildTestFile(t, s, "held", 100)
	buildTestFile(t, s, "old", 100).Close()
	buildTestFile(t, s, "new", 100).Close()
	require.True(t, hasFile(s, "old"))
	buildTestFile(t, s, "newest", 100).Close()
	assert.False(t, hasFile(s, "new"))
	assert.True(t, hasFile(s, "old"))

	big := buildTestFile(t, s, "big", 300)
	assert.EqualValues(t, 400, s.GetUsage().Bytes, "open files may exceed the bound")
	assert.True(t, hasFile(s, "held"))
	held.Close()
	big.Close()
	assert.EqualValues(t, 300, s.GetUsage().Bytes)
	assert.Len(t, listRegularFiles(t, filepath.Join(dir, versionDirectory, "files")), 1)

	require.NoError(t, s.Close())
	assert.Zero(t, openStore(t, dir, 200).GetUsage().Files, "a lower bound applies at once")
}

func TestRemovedFileStaysReadable(t *testing.T) {
	s := openStore(t, t.TempDir(), 300)
	f := buildTestFile(t, s, "a", 100)
	s.Remove("a")
	assert.False(t, hasFile(s, "a"))
	assert.Equal(t, makeContent("a", 100), readAndClose(t, f))
	assert.Zero(t, s.GetUsage().Bytes)
}

func TestFailedBuildLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, 10)
	_, err := s.OpenOrBuild(t.Context(), "a", newBuildFunc(makeContent("a", 11)))
	assert.ErrorIs(t, err, ErrTooLarge)
	_, err = s.OpenOrBuild(t.Context(), "a", func(context.Context, *os.File) error { return io.ErrUnexpectedEOF })
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Panics(t, func() {
		_, _ = s.OpenOrBuild(t.Context(), "a", func(context.Context, *os.File) error { panic("damaged input") })
	})
	assert.Empty(t, listRegularFiles(t, filepath.Join(dir, versionDirectory, "files")))
	assert.Equal(t, makeContent("a", 10), readAndClose(t, buildTestFile(t, s, "a", 10)))
}

func TestInterruptedBuilderFailsNoWaiter(t *testing.T) {
	s := openStore(t, t.TempDir(), 1<<20)
	ctx, interrupt := context.WithCancel(t.Context())
	started := make(chan struct{})
	var all sync.WaitGroup
	all.Go(func() {
		_, err := s.OpenOrBuild(ctx, "a", func(ctx context.Context, w *os.File) error {
			_, _ = w.WriteString("half")
			close(started)
			<-ctx.Done()
			return ctx.Err()
		})
		assert.ErrorIs(t, err, context.Canceled)
	})
	<-started

	impatient, giveUp := context.WithCancel(t.Context())
	go giveUp()
	_, err := s.OpenOrBuild(impatient, "a", newBuildFunc(nil))
	assert.ErrorIs(t, err, context.Canceled, "a waiter can be cancelled while the builder continues")

	var builds atomic.Int32
	for range 16 {
		all.Go(func() {
			f, err := s.OpenOrBuild(t.Context(), "a", func(ctx context.Context, w *os.File) error {
				builds.Add(1)
				return newBuildFunc([]byte("whole"))(ctx, w)
			})
			if assert.NoError(t, err) {
				assert.Equal(t, "whole", string(readAndClose(t, f)))
			}
		})
	}
	interrupt()
	all.Wait()
	assert.EqualValues(t, 1, builds.Load())
}

func TestReadersRacingEvictionGetTheirBytes(t *testing.T) {
	s := openStore(t, t.TempDir(), 2000)
	var all sync.WaitGroup
	for seed := range uint64(8) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 200 {
				key := strconv.Itoa(random.IntN(10))
				f, err := s.OpenOrBuild(t.Context(), key, newBuildFunc(makeContent(key, 700)))
				if assert.NoError(t, err) {
					assert.Equal(t, makeContent(key, 700), readAndClose(t, f))
				}
			}
		})
	}
	all.Wait()
	assert.LessOrEqual(t, s.GetUsage().Bytes, int64(2000))
}

func TestFullDiskFailsBuildsAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", minFreeBytes+8<<20)); err != nil {
		t.Skip("cannot mount a small disk:", err)
	}
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	s := openStore(t, dir, 1<<30)
	fillStore(t, s)
	require.Equal(t, 2*len(testSizes), countIntactEntries(t, s))
	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", syscall.MS_REMOUNT, "size=2m"))
	ballast := filepath.Join(dir, "ballast")
	require.ErrorIs(t, os.WriteFile(ballast, make([]byte, 2<<20), 0o600), syscall.ENOSPC)

	for range 2 {
		for i := range 2000 {
			s.Put(fmt.Sprint("more", i), makeContent("more", 5000))
		}
		_, err := s.OpenOrBuild(t.Context(), "big", newBuildFunc(make([]byte, 2<<20)))
		assert.ErrorIs(t, err, syscall.ENOSPC)
		countIntactEntries(t, s)
		require.NoError(t, s.Close())
		s = openStore(t, dir, 1<<30)
	}

	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", syscall.MS_REMOUNT, fmt.Sprint("size=", 2*minFreeBytes)))
	fillStore(t, s)
	assert.Equal(t, 2*len(testSizes), countIntactEntries(t, s), "the cache recovers when there is free space")
}

func TestLRUEvictsDownToItsMaxWeight(t *testing.T) {
	m := NewLRU[string](10, func(n int64) int64 { return n })
	kept := func(key string) bool {
		_, ok := m.Get(key)
		return ok
	}
	m.Put("a", 4)
	m.Put("b", 4)
	require.True(t, kept("a"))
	m.Put("c", 4)
	assert.False(t, kept("b"))
	assert.True(t, kept("a"))

	_, err := m.GetOrCompute(t.Context(), "d", func() (int64, error) { return 0, io.EOF })
	assert.ErrorIs(t, err, io.EOF)
	n, err := m.GetOrCompute(t.Context(), "d", func() (int64, error) { return 99, nil })
	require.NoError(t, err)
	assert.EqualValues(t, 99, n, "an error is not kept")
	assert.True(t, kept("d"), "the newest stays regardless of its weight")
	assert.False(t, kept("a"))
}

func BenchmarkOpenAndClose(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		s, err := Open(dir, 1<<20)
		require.NoError(b, err)
		require.NoError(b, s.Close())
	}
}
