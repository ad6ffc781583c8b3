package activity

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadLogSelectsPathSubtreeAndViews(t *testing.T) {
	var output strings.Builder
	r := NewRecorder(&output)
	for _, path := range []string{"db/t", "db/t/a.csv", "db/t@stored", "db/t2"} {
		r.Log(slog.LevelInfo, "event", path)
	}
	assert.Equal(t, output.String(), string(r.ReadLog("")))
	assert.Equal(t, 3, strings.Count(string(r.ReadLog("db/t")), "\n"))
	assert.NotContains(t, string(r.ReadLog("db/t")), "db/t2")
}

func TestLogKeepsNewestLines(t *testing.T) {
	r := NewRecorder(nil)
	for i := range maxLogLines + 1 {
		r.Log(slog.LevelInfo, "event", fmt.Sprint(i))
	}
	assert.Empty(t, r.ReadLog("0"))
	assert.Equal(t, maxLogLines, strings.Count(string(r.ReadLog("")), "\n"))
}

func TestReadLogProceedsWhileOutputIsBlocked(t *testing.T) {
	reader, writer := io.Pipe()
	defer reader.Close()
	r := NewRecorder(writer)
	go r.Log(slog.LevelInfo, "event", "db/t")
	_, err := reader.Read(make([]byte, 1)) // The rest of the line stays unread, so Log cannot return.
	require.NoError(t, err)
	assert.Contains(t, string(r.ReadLog("db/t")), "msg=event")
}

func TestStickyErrorIsReportedOnce(t *testing.T) {
	r, first := NewRecorder(nil), errors.New("first")
	var sticky StickyError
	require.NoError(t, sticky.Err())
	for _, cause := range []error{first, errors.New("second"), nil} {
		sticky.Set(cause)
		err := sticky.Err()
		require.ErrorIs(t, err, first)
		r.ReportFailure(t.Context(), "write", "db/t/a.csv", err)
	}
	assert.EqualValues(t, 1, r.Failures.Load())
	assert.Equal(t, 1, strings.Count(string(r.ReadLog("")), `msg="write failed"`))
	assert.Equal(t, Result{Error: "first"}, r.GetResult(t.Context()))
}

func TestCommitIsListedUntilItEnds(t *testing.T) {
	r := NewRecorder(nil)
	end := r.BeginCommit()
	commits := r.ListCommits()
	require.Len(t, commits, 1)
	end()
	<-commits[0]
	assert.Empty(t, r.ListCommits())
}
