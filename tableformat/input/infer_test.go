package input

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

func TestPanicInTypeInferenceReleasesTheColumnLock(t *testing.T) {
	sink := &inferenceSink{inferrers: []*text.TypeInferrer{{}}, locks: make([]sync.Mutex, 1)}
	require.Panics(t, func() { sink.observeColumn(0, &batch.Vector{Len: 1}) })
	require.True(t, sink.locks[0].TryLock())
}

func TestColumnNamesDoNotDependOnWriteBoundaries(t *testing.T) {
	tokens := []string{"id", "name", "1", ",", ",", ",", ";", "\t", " ", `"`, "#", "sep=;", "\n", "\n", "\n", "\r\n", "\r"}
	random := rand.New(rand.NewPCG(1, 2))
	format := mustGetFormat("x.csv").text.(delimitedFormat)
	parseNames := func(head string, atEnd bool) ([]string, error) {
		buffer := append(newBuffer(chunkSize), head...)
		defer freeBuffer(buffer)
		return format.parseColumnNames(buffer, atEnd)
	}
	earlyResultCount := 0
	for range 20_000 {
		var data string
		for range random.IntN(30) {
			data += tokens[random.IntN(len(tokens))]
		}
		expectedNames, expectedErr := parseNames(data+"\n", true)
		for end := findLastLineEnd([]byte(data)); end > 0; end = findLastLineEnd([]byte(data[:end-1])) {
			if names, err := parseNames(data[:end], false); !errors.Is(err, errIncomplete) {
				earlyResultCount++
				require.Equal(t, expectedNames, names, "first %d bytes of %q", end, data)
				require.Equal(t, expectedErr == nil, err == nil, "first %d bytes of %q", end, data)
			}
		}
	}
	require.Greater(t, earlyResultCount, 1000)
}

func TestValidatorFailsTheWriteThatCompletesABadRecord(t *testing.T) {
	for _, example := range []struct{ name, header, goodRecord, badRecord, expectedError string }{
		{"x.csv", "Report\n\nid,name\n", "1,\"a\nb\"\n", "1,2,3\n", "should have 2 fields"},
		{"x.csv.gz", "id,name\n", "1,a\n", "1,2,3\n", "should have 2 fields"},
		{"x.jsonl", "", `{"id":1}` + "\n", "{\"id\":\n", "line"},
	} {
		for _, recordCount := range []int{1, syncCheckedBytes} {
			validator := NewValidatorWithProperties(t.Context(), mustGetFormat(example.name), nil)
			defer validator.Abort()
			records := strings.Repeat(example.goodRecord, recordCount)
			for _, data := range append(strings.SplitAfter(example.header, "\n"), records, example.goodRecord) {
				_, err := validator.Write([]byte(compress(t, example.name, data)))
				require.NoError(t, err, example.name)
			}
			_, err := validator.Write([]byte(compress(t, example.name, example.badRecord)))
			require.ErrorContains(t, err, example.expectedError, example.name)
		}
	}
}
