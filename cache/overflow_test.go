package cache

import (
	"os"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/test/must"
)

// newRetainingStore returns a Store with a bound of 200 bytes, and ten retained files of 100, on a disk of diskBytes.
func newRetainingStore(t *testing.T, diskBytes int64) *Store {
	s := &Store{files: openDiskLRU(t.TempDir(), 200)}
	s.files.overflow.getFreeBytes = func() int64 { return minFreeBytes + diskBytes - s.files.overflow.sizeBytes }
	for i := range 10 {
		f := buildTestFile(t, s, strconv.Itoa(i), 100)
		f.Retain()
		f.Close()
	}
	return s
}

func assertFileCount(t *testing.T, s *Store, expected int) {
	t.Helper()
	entries, err := os.ReadDir(s.files.dir)
	require.NoError(t, err)
	assert.Len(t, entries, expected)
	assert.EqualValues(t, 100*expected, s.GetUsage().Bytes)
}

func TestRetainedFilesExceedTheBoundUntilTheScanEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newRetainingStore(t, 1<<20)
		for i := range 10 {
			time.Sleep(scanTimeout / 2)
			assert.Equal(t, makeContent(strconv.Itoa(i), 100), readAndClose(t, must.Get(s.OpenOrBuild(t.Context(), strconv.Itoa(i), nil))))
		}
		assertFileCount(t, s, 10)
		time.Sleep(scanTimeout + 2*overflowCheckInterval)
		assertFileCount(t, s, 2)
	})
}

func TestRetainedFilesThatNoScanUsesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newRetainingStore(t, 1<<20)
		for range maxRetention/time.Minute + 1 {
			time.Sleep(time.Minute)
			require.True(t, hasFile(s, "9"))
		}
		assertFileCount(t, s, 2)
	})
}

func TestOverflowTakesAtMostHalfOfTheFreeSpace(t *testing.T) {
	s := newRetainingStore(t, 600)
	assertFileCount(t, s, 2+3)
	s.files.clearOverflow()
	assertFileCount(t, s, 2)
}

func TestOtherFilesKeepTheWholeBoundBesideRetainedOnes(t *testing.T) {
	s := newRetainingStore(t, 1<<20)
	defer s.files.clearOverflow()
	for _, key := range []string{"a", "b", "c"} {
		buildTestFile(t, s, key, 100).Close()
	}
	assertFileCount(t, s, 12)
	assert.Equal(t, []bool{false, true, true}, []bool{hasFile(s, "a"), hasFile(s, "b"), hasFile(s, "c")})
}
