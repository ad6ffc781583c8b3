package vfs_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"icefs/fusefs/loader"
	"icefs/fusefs/vfs"
)

// replyStream reads the replies of an open vfs.LoadFileName.
type replyStream struct{ vfs.Reader }

func (r replyStream) Read(p []byte) (int, error) { return r.ReadAt(context.Background(), p, 0) }

// load behaves as `icefs load DIR a.csv` without --rejects.
func (d *driver) load(dirPath string, request loader.Request, content string) error {
	file, err := d.open(dirPath+"/"+vfs.LoadFileName, vfs.OpenFlags{Write: true})
	if err != nil {
		return err
	}
	defer file.close()
	var messages bytes.Buffer
	encoder := gob.NewEncoder(&messages)
	d.must(encoder.Encode(loader.Message{Command: loader.CommandStart, Request: &request}))
	d.must(encoder.Encode(loader.Message{Command: loader.CommandSource, Source: &loader.Source{Path: "a.csv", Name: "a.csv"}}))
	d.must(encoder.Encode(loader.Message{Command: loader.CommandData, DataSize: int64(len(content))}))
	messages.WriteString(content)
	d.must(encoder.Encode(loader.Message{Command: loader.CommandCommit}))
	go func() { _ = file.writeAt(messages.String(), 0) }() // The last reply has the cause of a failed write.
	for decoder := gob.NewDecoder(replyStream{file.Writer.(vfs.Reader)}); ; {
		var reply loader.Reply
		if err := decoder.Decode(&reply); err != nil || reply.Status == loader.StatusSucceeded {
			return err
		} else if reply.Status == loader.StatusFailed {
			return errors.New(reply.Error)
		}
	}
}

func TestLoadSkipsLoadedFileUnlessForced(t *testing.T) {
	d := newTableDriver(t)
	d.must(d.load("db/t", loader.Request{}, formatCSV("1,x")))
	d.must(d.load("db/t", loader.Request{}, formatCSV("1,x")))
	d.assertFileContains("db/t/.icefs-outcome", "already loaded")
	d.assertRows("db/t", "1,x")
	d.must(d.load("db/t", loader.Request{IsForced: true}, formatCSV("1,x")))
	d.assertRows("db/t", "1,x", "1,x")
}

func TestConcurrentSchemaMergesKeepEachValueInItsColumn(t *testing.T) {
	first := newTableDriver(t)
	mounts := []*driver{first, first.startPeer()}
	columns := []string{"a", "b", "a", "c", "d", "b"}
	var loads sync.WaitGroup
	for i, column := range columns {
		loads.Go(func() {
			content := fmt.Sprintf("id,loc,%s\n%d,x,in-%[1]s\n", column, i)
			assert.NoError(t, mounts[i%2].load("db/t", loader.Request{MergesSchema: true, IsForced: true}, content))
		})
	}
	loads.Wait()
	d := first.restart()
	d.assertSnapshotCount("db/t", len(columns))
	lines := strings.Fields(d.mustReadFile("db/t/.rows.csv"))
	header := strings.Split(lines[0], ",")
	assert.ElementsMatch(t, []string{"id", "loc", "a", "b", "c", "d"}, header)
	var expected []string
	for i, column := range columns {
		row := make([]string, len(header))
		row[0], row[1], row[slices.Index(header, column)] = fmt.Sprint(i), "x", "in-"+column
		expected = append(expected, strings.Join(row, ","))
	}
	assert.ElementsMatch(t, expected, lines[1:])
}
