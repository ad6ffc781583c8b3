package ttlmap

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEntriesExpireIndividually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Map[string, int]
		m.Put("short", 1, time.Second)
		m.Put("long", 2, time.Minute)
		time.Sleep(time.Second)

		value, isLive := m.Get("short")
		assert.False(t, isLive)
		assert.Zero(t, value)
		m.Update("short", time.Second, func(previous int) int { return previous + 10 })
		m.Update("long", time.Second, func(previous int) int { return previous + 10 })
		for key, expected := range map[string]int{"short": 10, "long": 12} {
			value, isLive = m.Delete(key)
			assert.True(t, isLive)
			assert.Equal(t, expected, value)
		}
		assert.Empty(t, m.ListKeys())
	})
}

func TestRenameKeepsTheExpiryTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Map[string, int]
		m.Rename("missing", "b")
		m.Put("a", 1, 2*time.Second)
		time.Sleep(time.Second)
		m.Rename("a", "b")
		assert.Equal(t, []string{"b"}, m.ListKeys())
		time.Sleep(time.Second)
		assert.Empty(t, m.ListKeys())
	})
}

func TestMemoryIsBoundedByTheLiveEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Map[int, int]
		for key := range 10_000 {
			m.Put(key, key, 10*time.Second)
			time.Sleep(time.Second)
		}
		assert.Less(t, len(m.entries), 50)
		time.Sleep(10 * time.Second)
		m.RemoveExpired()
		assert.Nil(t, m.entries)
	})
}
