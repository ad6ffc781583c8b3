package cache

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPrefetchedFilesAreEvictedInReverseOrderUntilTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Store{files: openDiskLRU(t.TempDir(), 400)}
		listPrefetched := func() (keys string) {
			for _, key := range "abcde" {
				if _, isPrefetched := s.Probe(string(key)); isPrefetched {
					keys += string(key)
				}
			}
			return keys
		}
		for _, key := range []string{"b", "d", "a", "e", "c"} {
			f := buildTestFile(t, s, key, 100)
			f.MarkPrefetched(key, false)
			f.Close()
		}
		assert.Equal(t, "abcd", listPrefetched())

		assert.True(t, hasFile(s, "a"))
		buildTestFile(t, s, "other", 100).Close()
		assert.Equal(t, "bcd", listPrefetched())
		assert.False(t, hasFile(s, "a"), "a file that has been read goes first")

		time.Sleep(prefetchTimeout + time.Second)
		buildTestFile(t, s, "another", 100).Close()
		assert.Empty(t, listPrefetched())
		assert.True(t, hasFile(s, "other"))
		assert.EqualValues(t, 400, s.GetUsage().Bytes)
	})
}
