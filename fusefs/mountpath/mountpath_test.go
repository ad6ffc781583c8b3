package mountpath

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestJoinSkipsEmptyPartsAndDoesNotClean(t *testing.T) {
	assert.Equal(t, "db/../k=.", Join("", "db", "..", "", "k=."))
	assert.Empty(t, Join("", ""))
}

func TestSplitInvertsJoin(t *testing.T) {
	for _, expectedParent := range []string{"", "db", "db/t"} {
		parent, name := Split(Join(expectedParent, "k=1"))
		assert.Equal(t, []string{expectedParent, "k=1"}, []string{parent, name})
	}
}

func TestContainsComparesWholeNames(t *testing.T) {
	assert.True(t, Contains("", "db"))
	assert.True(t, Contains("db/t", "db/t"))
	assert.True(t, Contains("db/t", "db/t/k=1"))
	assert.False(t, Contains("db/t", "db/t2"))
	assert.False(t, Contains("db/t", "db"))
}

func TestAppendNameDoesNotShareMemory(t *testing.T) {
	parent := append(make([]string, 0, 4), "db")
	first, second := AppendName(parent, "a"), AppendName(parent, "b")
	assert.Equal(t, [][]string{{"db", "a"}, {"db", "b"}}, [][]string{first, second})
}
