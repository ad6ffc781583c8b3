package vfs_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
)

func TestPeersShareRowsAndLoadRecords(t *testing.T) {
	d := newTableDriver(t)
	peer := d.startPeer()
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	peer.assertRows("db/t", "1,x")
	peer.must(peer.writeFile("db/t/a.csv", formatCSV("1,x", "2,y")))
	d.assertRows("db/t", "1,x", "2,y")
	peer.must(peer.execute("db", "drop table t purge"))
	d.assertNotFound("db/t")
}

func TestStaleMountKeepsPeerCommitAndSeesItsOwn(t *testing.T) {
	d := newTableDriver(t, func(config *vfs.Config) { config.Refresh = time.Hour })
	d.must(d.writeFile("db/t/a.csv", formatCSV("1,x")))
	d.must(d.startPeer().writeFile("db/t/b.csv", formatCSV("2,y")))
	d.must(d.writeFile("db/t/c.csv", formatCSV("3,z")))
	d.assertRows("db/t", "1,x", "2,y", "3,z")
}

func TestExclusiveCreateHasOneWinnerAmongPeers(t *testing.T) {
	d := newTableDriver(t)
	winner, loser := d.mustOpen("db/t/a.csv", exclusiveAccess), d.startPeer().mustOpen("db/t/a.csv", exclusiveAccess)
	d.must(errors.Join(winner.writeAt(formatCSV("1,x"), 0), loser.writeAt(formatCSV("2,x"), 0), winner.close()))
	d.assertKind(loser.close(), errkind.Exists)
	d.assertRows("db/t", "1,x")
}

func TestConcurrentFirstFilesCreateOneTable(t *testing.T) {
	d := newDriver(t)
	d.must(errors.Join(d.mkdir("db"), d.mkdir("db/t")))
	var writers sync.WaitGroup
	expected := []string{"1,x", "2,x", "3,x", "4,x"}
	for i, line := range expected {
		writers.Go(func() {
			if err := d.writeFile(fmt.Sprintf("db/t/%d.csv", i), formatCSV(line)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	d.assertTextRows("db/t", expected...)
}

// Each file has one row in loc=x and one in loc=y, so an odd row count is a partly visible commit.
func TestReadersSeeWholeCommitsDuringConcurrentUploads(t *testing.T) {
	const writerCount, filesPerWriter = 4, 5
	d := newTableDriver(t)
	mounts := []*driver{d, d.startPeer()}
	var expected []string
	var writers, readers sync.WaitGroup
	committed := make(chan struct{}, writerCount*filesPerWriter)
	for writer := range writerCount {
		mount, firstID := mounts[writer%len(mounts)], 1+writer*filesPerWriter
		for id := firstID; id < firstID+filesPerWriter; id++ {
			expected = append(expected, testRow{int64(id), "x"}.String(), testRow{int64(id), "y"}.String())
		}
		writers.Go(func() {
			for id := firstID; id < firstID+filesPerWriter; id++ {
				filePath, content := fmt.Sprintf("db/t/%d.csv", id), fmt.Sprintf("id,loc\n%d,x\n%[1]d,y\n", id)
				var err error
				if id%2 == 0 {
					err = mount.writeFile(filePath, content)
				} else {
					err = errors.Join(mount.writeFile(filePath+".tmp", content), mount.rename(filePath+".tmp", filePath))
				}
				if err != nil {
					t.Errorf("%s: %v", filePath, err)
				}
				committed <- struct{}{}
			}
		})
	}
	for _, mount := range mounts {
		readers.Go(func() {
			previousCount := 0
			for range committed {
				rows, textErr := mount.readRows("db/t")
				paths, listErr := mount.listDataFiles("db/t")
				_, readErr := mount.readDataFiles(paths)
				if err := errors.Join(textErr, listErr, readErr); err != nil || len(rows)%2 != 0 || len(rows) < previousCount {
					t.Errorf("read %d rows after %d, with error %v", len(rows), previousCount, err)
				}
				previousCount = len(rows)
			}
		})
	}
	writers.Wait()
	close(committed)
	readers.Wait()
	for _, mount := range mounts {
		mount.assertRows("db/t", expected...)
		mount.assertSnapshotCount("db/t", writerCount*filesPerWriter)
	}
}
