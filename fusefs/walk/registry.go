package walk

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"icefs/fusefs/compat"
	"icefs/fusefs/procfs"
)

// maxWalksPerProcess bounds the pins of a process that walks many tables or partitions in turn.
const maxWalksPerProcess = 64

// Options configure a Registry.
type Options struct {
	// MaxPinAge is the age at which a new walk no longer inherits the pin of the previous walk.
	MaxPinAge time.Duration
	// Retention is how long a walk that has ended still counts for HasVisited.
	Retention time.Duration
	// Identify is compat.IdentifyTool, except in tests.
	Identify func(procfs.Process) compat.Tool
}

// Registry holds the walks of all processes. It is safe for concurrent use.
type Registry[Pin any] struct {
	options Options

	mu sync.Mutex
	// walks has the walks of each process, oldest first.
	walks map[procfs.Process][]*walk[Pin]
}

// NewRegistry returns an empty Registry. The caller must call Sweep periodically.
func NewRegistry[Pin any](options Options) *Registry[Pin] {
	return &Registry[Pin]{options: options, walks: map[procfs.Process][]*walk[Pin]{}}
}

// OpenDirectory records that caller opens dir, and returns the pin to list it from. current is the table's newest
// state. hasDirectory reports whether dir exists in a pin, and listsDirectory whether its parent's listing has it.
func (r *Registry[Pin]) OpenDirectory(caller Caller, dir Directory, current Pin, hasDirectory, listsDirectory func(Pin) bool) Pin {
	if !caller.Process.Exists() {
		return current
	}
	r.detachThread(caller, dir, listsDirectory)
	pin, mayBeOutsidePin := r.continueWalk(caller, dir)
	if pin != nil && (!mayBeOutsidePin || hasDirectory(*pin)) {
		return *pin
	}
	return r.startWalk(caller, dir, current, pin == nil)
}

// detachThread detaches the calling thread from an older walk whose pin does not list dir. The path
// then came from a newer walk, which a goroutine or a thread pool's worker continues on this thread.
func (r *Registry[Pin]) detachThread(caller Caller, dir Directory, listsDirectory func(Pin) bool) {
	var pin *Pin
	r.mu.Lock()
	newest, threadWalk := r.findLocked(caller, dir, time.Now())
	if threadWalk != nil && threadWalk != newest {
		if _, isKnown := threadWalk.getVisitCount(dir.Path); !isKnown {
			pin = threadWalk.pin
		}
	}
	r.mu.Unlock()
	if pin != nil && !listsDirectory(*pin) {
		r.mu.Lock()
		defer r.mu.Unlock()
		threadWalk.thread = 0
	}
}

// continueWalk returns nil if the open is not part of a running walk. mayBeOutsidePin is set for
// an open after a pause, whose path may not have come from the walk's listings.
func (r *Registry[Pin]) continueWalk(caller Caller, dir Directory) (pin *Pin, mayBeOutsidePin bool) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.findForOpenLocked(caller, dir, now)
	if w == nil {
		return nil, false
	}
	_, isKnown := w.getVisitCount(dir.Path)
	visitCount := w.countRecentVisits(dir.Path)
	isPaused, isRoot := w.hasPaused(now, r.options.MaxPinAge), dir.Path == w.root
	isSameVisit := w.continuesVisit(dir.Path, now, r.options.MaxPinAge)
	switch {
	case w.tool.WalksOnce:
		isPaused = false
	case isRoot && caller.Thread != w.thread:
		return nil, false
	case isSameVisit:
	case w.tool.IsShell && !isPaused && dir.Path == w.resumePath:
		w.resumePath = "" // The second pass of a ** has the pin of its first.
	case visitCount >= maxVisits, isRoot && (!w.tool.IsShell || isPaused), r.hasNewerWalkBelowLocked(caller, w, dir, now):
		return nil, false
	case isPaused:
		w.resumePath = dir.Path
	}
	w.recordOpen(dir.Path, !isSameVisit, now)
	return w.pin, isPaused && !isKnown
}

// hasNewerWalkBelowLocked reports whether caller, by descending from dir, would leave w for a walk with another pin.
// The walk of another thread counts only once w has paused, since the two may be concurrent.
func (r *Registry[Pin]) hasNewerWalkBelowLocked(caller Caller, w *walk[Pin], dir Directory, now time.Time) bool {
	walks := r.walks[caller.Process]
	return slices.ContainsFunc(walks[slices.Index(walks, w)+1:], func(newer *walk[Pin]) bool {
		return newer.table == dir.Table && strings.HasPrefix(newer.root, dir.Path+"/") && newer.isRunning(now) &&
			(newer.thread == caller.Thread || w.hasPaused(now, threadTimeout))
	})
}

// startWalk inherits the pin of the previous walk if mayInherit is set and the pin is recent enough.
func (r *Registry[Pin]) startWalk(caller Caller, dir Directory, current Pin, mayInherit bool) Pin {
	w := &walk[Pin]{
		table: dir.Table, root: dir.Path, thread: caller.Thread, tool: r.options.Identify(caller.Process),
		pin: &current, pinnedAt: time.Now(), directories: map[uint64]directoryVisits{},
	}
	if w.tool.WalksOnce {
		w.root = dir.ViewRoot // so that `find t/loc=*` is one walk
	}
	now := w.pinnedAt
	r.mu.Lock()
	defer r.mu.Unlock()
	previous := r.findForOpenLocked(caller, dir, now)
	w.recordOpen(dir.Path, true, now)
	switch {
	case previous == nil || !mayInherit:
	case previous.continuesVisit(dir.Path, now, r.options.MaxPinAge): // on another thread
		w.pin, w.pinnedAt, w.lastVisit = previous.pin, previous.pinnedAt, previous.lastVisit
		w.recordOpen(dir.Path, false, now)
	case now.Sub(previous.pinnedAt) < r.options.MaxPinAge && !previous.lastVisit.isFollowedByRead:
		w.pin, w.pinnedAt = previous.pin, previous.pinnedAt
	}
	r.addLocked(caller.Process, w)
	return *w.pin
}

func (r *Registry[Pin]) addLocked(process procfs.Process, added *walk[Pin]) {
	walks := slices.DeleteFunc(r.walks[process], func(w *walk[Pin]) bool {
		return w.table == added.table && w.root == added.root && w.thread == added.thread
	})
	if _, isKnown := r.walks[process]; !isKnown {
		// A loop of cp and ls would otherwise hold one pin for each iteration until the next Sweep.
		r.removeExitedLocked()
	}
	if len(walks) >= maxWalksPerProcess {
		leastRecent := slices.MinFunc(walks, func(a, b *walk[Pin]) int { return a.progressedAt.Compare(b.progressedAt) })
		walks = slices.DeleteFunc(walks, func(w *walk[Pin]) bool { return w == leastRecent })
	}
	r.walks[process] = append(walks, added)
}

// findLocked returns the process's newest running walk that contains dir, and the newest such
// walk that the calling thread has started and that has not paused for threadTimeout.
func (r *Registry[Pin]) findLocked(caller Caller, dir Directory, now time.Time) (newest, threadWalk *walk[Pin]) {
	for _, w := range r.walks[caller.Process] {
		if w.contains(dir) && w.isRunning(now) {
			if newest = w; w.thread == caller.Thread && !w.hasPaused(now, threadTimeout) {
				threadWalk = w
			}
		}
	}
	return newest, threadWalk
}

// findForOpenLocked separates the concurrent walks of two threads. A thread whose walk is not expected
// to open dir next is a thread pool's worker or runs a goroutine, and joins the newest walk.
func (r *Registry[Pin]) findForOpenLocked(caller Caller, dir Directory, now time.Time) *walk[Pin] {
	newest, threadWalk := r.findLocked(caller, dir, now)
	if threadWalk != nil && !threadWalk.lastVisit.isFollowedByRead {
		visitCount, _ := threadWalk.getVisitCount(dir.Path)
		if visitCount == 0 && threadWalk.lastVisit.path != threadWalk.root || threadWalk.continuesVisit(dir.Path, now, r.options.MaxPinAge) {
			return threadWalk
		}
	}
	return newest
}

// RequestKind is the type of a request in a directory.
type RequestKind int

// The requests other than the open of a directory.
const (
	LookUpDirectory RequestKind = iota
	LookUpFile
	ReadDirectory
	OpenFile
)

// BeginRequest returns the pin of caller's walk through dir, or nil. The walk does not count as paused until end is called.
func (r *Registry[Pin]) BeginRequest(caller Caller, dir Directory, kind RequestKind) (pin *Pin, end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	newest, threadWalk := r.findLocked(caller, dir, time.Now())
	w := cmp.Or(threadWalk, newest)
	if w == nil {
		return nil, func() {}
	}
	w.runningRequestCount++
	w.lastVisit.isFollowedByRead = w.lastVisit.isFollowedByRead || kind == OpenFile
	return w.pin, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		w.runningRequestCount--
		if w.respondedAt = time.Now(); kind != LookUpDirectory {
			w.progressedAt = w.respondedAt
		}
	}
}

// AddEmptyDirectories records that a listing of dir has returned these subdirectories to caller, although its pin lacks them.
func (r *Registry[Pin]) AddEmptyDirectories(caller Caller, dir Directory, names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.walks[caller.Process] {
		if w.contains(dir) {
			for _, name := range names {
				w.addKnownDirectory(dir.Path + "/" + name)
			}
		}
	}
}

// HasVisited reports whether a walk of process, running or ended, has opened dir or a directory below it.
func (r *Registry[Pin]) HasVisited(process procfs.Process, dir Directory) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.walks[process], func(w *walk[Pin]) bool {
		_, isKnown := w.getVisitCount(dir.Path)
		return w.table == dir.Table && isKnown
	})
}

// RemoveForCommitter removes the walks through table of committer and its ancestors, which expect to see the commit.
func (r *Registry[Pin]) RemoveForCommitter(committer procfs.Process, table uuid.UUID) {
	isOfTable := func(w *walk[Pin]) bool { return w.table == table }
	r.mu.Lock()
	var walkers []procfs.Process
	for process, walks := range r.walks {
		if slices.ContainsFunc(walks, isOfTable) {
			walkers = append(walkers, process)
		}
	}
	r.mu.Unlock()
	if len(walkers) == 0 {
		return
	}
	committerAndAncestors := append(committer.ListAncestors(), committer.PID)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, process := range walkers {
		if slices.Contains(committerAndAncestors, process.PID) {
			r.removeLocked(process, isOfTable)
		}
	}
}

// Sweep releases the pins of walks that have ended.
func (r *Registry[Pin]) Sweep() {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeExitedLocked()
	for process := range r.walks {
		r.removeLocked(process, func(w *walk[Pin]) bool {
			if !w.isRunning(now) {
				w.pin = nil
			}
			return w.pin == nil && now.Sub(w.progressedAt) > r.options.Retention
		})
	}
}

func (r *Registry[Pin]) removeLocked(process procfs.Process, isRemoved func(*walk[Pin]) bool) {
	if r.walks[process] = slices.DeleteFunc(r.walks[process], isRemoved); len(r.walks[process]) == 0 {
		delete(r.walks, process)
	}
}

func (r *Registry[Pin]) removeExitedLocked() {
	maps.DeleteFunc(r.walks, func(process procfs.Process, _ []*walk[Pin]) bool { return process.HasExited() })
}
