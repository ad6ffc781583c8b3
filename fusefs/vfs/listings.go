package vfs

import (
	"slices"
	"sync/atomic"
	"time"

	"icefs/fusefs/mountpath"
	"icefs/layout"
	"icefs/tableformat/base/ttlmap"
)

const (
	// gracePeriod is how long a listed name still opens after a commit has replaced it.
	gracePeriod = time.Hour
	// maxVersionsPerDir bounds the search for such a name in a directory that is listed after every commit.
	maxVersionsPerDir = 4096
)

// recentListings remembers at which tree versions a table's directories were listed, by mount path.
// Readers list first and open later, and must find what they were shown.
type recentListings struct {
	dirs       ttlmap.Map[string, listedDir]
	unlinkedAt ttlmap.Map[string, time.Time]
	// failures are the files that represent failed listings. See unreadable.go.
	failures ttlmap.Map[string, unreadableNode]
	// epoch is incremented by a statement that removes rows. Older listings then no longer keep an empty directory resolving.
	epoch atomic.Int64
	// sweptAt is used only by FS.runSweeper.
	sweptAt time.Time
}

type listedDir struct {
	// epoch is that of the last listing of this directory or one below it.
	epoch         int64
	newestListing listedVersion
	// olderListings is in order of time. Its elements never change, so it is read without a lock.
	olderListings []listedVersion
}

type listedVersion struct {
	version  layout.TreeVersion
	listedAt time.Time
}

// recordListing notes a listing of dir, which lies depth directories below its table.
func (r *recentListings) recordListing(dir string, depth int, version layout.TreeVersion) {
	now, epoch := time.Now(), r.epoch.Load()
	r.dirs.Update(dir, gracePeriod, func(d listedDir) listedDir {
		if !d.newestListing.listedAt.IsZero() && d.newestListing.version != version {
			d.olderListings = append(d.olderListings, d.newestListing)
		}
		for len(d.olderListings) >= maxVersionsPerDir || len(d.olderListings) > 0 && now.Sub(d.olderListings[0].listedAt) > gracePeriod {
			d.olderListings = d.olderListings[1:]
		}
		return listedDir{epoch, listedVersion{version, now}, d.olderListings}
	})
	for range depth {
		dir, _ = mountpath.Split(dir)
		r.dirs.Update(dir, gracePeriod, func(d listedDir) listedDir { return listedDir{epoch, d.newestListing, d.olderListings} })
	}
}

// wasListed reports whether dir, or one below it, was listed within gracePeriod, and whether that was in the current epoch.
func (r *recentListings) wasListed(dir string) (inGracePeriod, inCurrentEpoch bool) {
	d, exists := r.dirs.Get(dir)
	return exists, exists && d.epoch == r.epoch.Load()
}

// listVersions returns, newest first, the tree versions at which dir may have shown name.
func (r *recentListings) listVersions(dir, name string) (versions []layout.TreeVersion) {
	d, exists := r.dirs.Get(dir)
	if !exists {
		return nil
	}
	oldest, isUnlinked := r.unlinkedAt.Get(mountpath.Join(dir, name))
	if !isUnlinked {
		oldest = time.Now().Add(-gracePeriod)
	}
	if d.newestListing.listedAt.After(oldest) {
		versions = append(versions, d.newestListing.version)
	}
	for _, listed := range slices.Backward(d.olderListings) {
		if listed.listedAt.After(oldest) {
			versions = append(versions, listed.version)
		}
	}
	return versions
}

// removeExpired scans every directory, so it skips most calls.
func (r *recentListings) removeExpired() {
	if time.Since(r.sweptAt) > gracePeriod/10 {
		r.sweptAt = time.Now()
		r.dirs.RemoveExpired()
		r.unlinkedAt.RemoveExpired()
		r.failures.RemoveExpired()
	}
}
