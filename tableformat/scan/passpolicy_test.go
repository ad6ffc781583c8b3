package scan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"

	"icefs/tableformat/batch"
	"icefs/test/must"
)

const sourceCount = 6

// splitTable has sourceCount files, and their splits in the order of their directories.
type splitTable struct {
	*fixture
	splits    []Selection
	peakBytes int64
}

// newSplitTable returns a table whose splits take sizeRatio times the cache's bound.
func newSplitTable(t *testing.T, sizeRatio float64, getKey func(source, row int) int) *splitTable {
	const rowCount = 4000
	schema := parseSchema(t, "1:key:int", "2:value:long")
	table := &splitTable{fixture: newFixture(t, []*iceberg.Schema{schema}, nil, newIdentityField(schema, 1))}
	random := rand.New(rand.NewPCG(1, 2))
	splitsByKey := make([][]Selection, 100)
	for source := range sourceCount {
		b, keys := batch.New(schema), map[int]bool{}
		for ; b.Len < rowCount; b.Len++ {
			key := 10 + getKey(source, b.Len) // Two digits sort as numbers do.
			keys[key] = true
			b.Columns[0].AppendValue(batch.Int(int64(key)))
			b.Columns[1].AppendValue(batch.Int(random.Int64()))
		}
		whole := newSelection(table.writeGroups(schema, b), schema)
		for key := range keys {
			splitsByKey[key] = append(splitsByKey[key], selectSplit(whole, 1, key))
		}
	}
	table.splits = slices.Concat(splitsByKey...)
	table.resetCache(int64(float64(table.statAll()) / sizeRatio))
	for _, split := range table.splits { // as a listing does
		must.Get(table.ReadPartitionTuples(t.Context(), split.Task.File, schema, split.Filter.Fields()))
	}
	table.peakBytes = 0
	return table
}

func (s *splitTable) statAll() (size int64) {
	for _, split := range s.splits {
		size += must.Get(s.GetSize(s.Context(), split))
		s.peakBytes = max(s.peakBytes, s.cache.GetUsage().Bytes)
	}
	return size
}

// scan opens each of splits twice, as readers do, and returns how often it has opened a source file.
func (s *splitTable) scan(splits []Selection) (openCount int64) {
	before := s.disk.opens.Load()
	s.statAll()
	for _, split := range splits {
		for range 2 {
			assert.NoError(s, must.Get(s.Open(s.Context(), split)).Close())
			s.peakBytes = max(s.peakBytes, s.cache.GetUsage().Bytes)
		}
	}
	return s.disk.opens.Load() - before
}

func TestScansInOrderReadEachSourceTwiceWithinTheBound(t *testing.T) {
	for name, getKey := range map[string]func(source, row int) int{
		"all keys in each file":   func(_, row int) int { return row % 20 },
		"three keys":              func(_, row int) int { return row % 3 },
		"other keys in each file": func(source, row int) int { return 10*source + row%10 },
	} {
		t.Run(name, func(t *testing.T) {
			table := newSplitTable(t, 1.5, getKey)
			for range 3 {
				assert.LessOrEqual(t, table.scan(table.splits), int64(2*sourceCount))
			}
			assert.LessOrEqual(t, table.peakBytes, table.cache.Limit())
		})
	}
}

// DuckDB opens each file twice, on threads that trail each other by up to two directories.
func TestScansWithTrailingThreadsReadEachSourceTwice(t *testing.T) {
	for _, sizeRatio := range []float64{1.5, 3} {
		for seed := range uint64(10) {
			table := newSplitTable(t, sizeRatio, func(_, row int) int { return row % 20 })
			random := rand.New(rand.NewPCG(seed, 0))
			const maxLag = 2 * sourceCount
			opensByTime := make([][]Selection, len(table.splits)+maxLag)
			for index, split := range table.splits {
				for range 2 {
					time := index + random.IntN(maxLag)
					opensByTime[time] = append(opensByTime[time], split)
				}
			}
			assert.LessOrEqual(t, table.scan(slices.Concat(opensByTime...)), int64(2*sourceCount), "ratio %v, seed %d", sizeRatio, seed)
		}
	}
}

func TestOtherScansReadEachSourceTwice(t *testing.T) {
	getKey := func(_, row int) int { return row % 20 }
	large := newSplitTable(t, 4, getKey)
	assert.LessOrEqual(t, large.scan(large.splits), int64(2*sourceCount), "a table of four times the bound")
	for seed := range uint64(5) {
		table := newSplitTable(t, 1.5, getKey)
		shuffled := slices.Clone(table.splits)
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		assert.LessOrEqual(t, table.scan(shuffled), int64(2*sourceCount), "in the random order %d", seed)
	}
}
