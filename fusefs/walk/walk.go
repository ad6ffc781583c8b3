// Package walk gives each process that walks a table one snapshot of it.
//
// The kernel does not indicate which directory reads belong together, so a walk is inferred. It starts
// when a process opens a directory, its root, and it pins the table's state. Directories below the
// root are listed from that pinned state, the pin. The difficulty is to distinguish a walk that reopens
// a directory from a new walk, which must see new commits. These are the sequences of opens of real
// programs, with R for the root, d for another directory and f for a data file:
//
//	R d d f f          pyarrow, polars, Spark, os.walk
//	R R d d d d f f    DuckDB and Python's glob, which open each directory twice
//	R d d R d d        a shell's **, in two passes
//	R d d R d R        find, which returns from a deep directory through ".."
//	R R R R            a poller
//
// Consecutive opens of one directory are one visit. A later visit to the root is a new walk, and
// so is the third visit to any other directory since the last visit to one of its ancestors. A new walk
// takes a new pin if the old one has reached Options.MaxPinAge, or if its files have been read.
package walk

import (
	"path"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"icefs/fusefs/compat"
	"icefs/fusefs/procfs"
)

const (
	// idleTimeout is the pause that ends a walk.
	idleTimeout = 30 * time.Second
	// threadTimeout is the pause after which a thread may be working for another thread's walk.
	threadTimeout = time.Second
	// minPause is the shortest interval between two opens in which a program could have waited for a commit.
	minPause = 2 * time.Millisecond
	// maxVisits is the number of times that one walk may visit a directory below its root.
	maxVisits = 2
)

// Caller is the thread that makes a request.
type Caller struct {
	Process procfs.Process
	Thread  procfs.Thread
}

// Directory is a directory of a table.
type Directory struct {
	Table uuid.UUID
	// Path starts with ViewRoot, which is the path of the table's view.
	Path, ViewRoot string
}

// walk is guarded by its Registry's mutex.
type walk[Pin any] struct {
	table  uuid.UUID
	root   string
	thread procfs.Thread
	tool   compat.Tool

	// pin is nil once the walk has ended.
	pin      *Pin
	pinnedAt time.Time
	// directories is keyed by the hash of a path. A directory that is known but not visited has the zero value.
	directories map[uint64]directoryVisits
	lastVisit   visit
	// resumePath is the first directory that was visited after the last pause.
	resumePath string

	runningRequestCount int
	// respondedAt is the end of the last request. progressedAt excludes directory lookups,
	// with which a poller would keep its pin indefinitely.
	respondedAt, progressedAt time.Time
}

type directoryVisits struct {
	count uint8
	// lastSequence is the sequence number of the last visit.
	lastSequence uint32
}

type visit struct {
	path      string
	sequence  uint32
	startedAt time.Time
	openCount int
	// isFollowedByRead is set when a data file is opened.
	isFollowedByRead bool
}

func (w *walk[Pin]) contains(dir Directory) bool {
	rest, hasPrefix := strings.CutPrefix(dir.Path, w.root)
	return w.table == dir.Table && hasPrefix && (rest == "" || rest[0] == '/')
}

func (w *walk[Pin]) isRunning(now time.Time) bool {
	return w.pin != nil && (w.tool.WalksOnce || w.runningRequestCount > 0 || now.Sub(w.progressedAt) <= idleTimeout)
}

func (w *walk[Pin]) hasPaused(now time.Time, duration time.Duration) bool {
	return w.runningRequestCount == 0 && now.Sub(w.respondedAt) >= max(duration, minPause)
}

func (w *walk[Pin]) getVisitCount(path string) (count uint8, isKnown bool) {
	visits, isKnown := w.directories[xxh3.HashString(path)]
	return visits.count, isKnown
}

// countRecentVisits is 0 if a directory between the root and directory was visited after it.
// A scan of that subtree would otherwise change its pin at a directory that earlier scans have visited.
func (w *walk[Pin]) countRecentVisits(directory string) uint8 {
	visits := w.directories[xxh3.HashString(directory)]
	for parent := path.Dir(directory); visits.count > 0 && len(parent) > len(w.root); parent = path.Dir(parent) {
		if w.directories[xxh3.HashString(parent)].lastSequence > visits.lastSequence {
			return 0
		}
	}
	return visits.count
}

// continuesVisit reports whether an open of path belongs to the last visit. The second open does,
// however long the first listing took. Later opens do only within maxAge, so that a poller sees new commits.
func (w *walk[Pin]) continuesVisit(path string, now time.Time, maxAge time.Duration) bool {
	last := w.lastVisit
	if path != last.path || last.isFollowedByRead && path == w.root {
		return false
	}
	return now.Sub(last.startedAt) < maxAge || last.openCount == 1 && !w.hasPaused(now, maxAge)
}

func (w *walk[Pin]) recordOpen(directory string, isNewVisit bool, now time.Time) {
	w.respondedAt, w.progressedAt = now, now
	if !isNewVisit {
		w.lastVisit.openCount++
		return
	}
	w.lastVisit = visit{path: directory, sequence: w.lastVisit.sequence + 1, startedAt: now, openCount: 1}
	w.directories[xxh3.HashString(directory)] = directoryVisits{min(w.countRecentVisits(directory)+1, maxVisits), w.lastVisit.sequence}
	for parent := path.Dir(directory); parent != "." && w.addKnownDirectory(parent); {
		parent = path.Dir(parent)
	}
}

func (w *walk[Pin]) addKnownDirectory(path string) (isNew bool) {
	key := xxh3.HashString(path)
	if _, isKnown := w.directories[key]; isKnown {
		return false
	}
	w.directories[key] = directoryVisits{}
	return true
}
