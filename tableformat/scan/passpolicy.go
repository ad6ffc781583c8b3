package scan

import (
	"slices"
	"strings"
	"time"

	"icefs/cache"
	"icefs/tableformat/partition"
)

// A table scan returns to a data file once for each of its splits, and each cache miss costs a whole pass.
// Most scans visit directories in name order. So the first pass keeps the splits that sort first, as many
// as fit the cache, and the second pass builds the rest. If those cannot fit either, or the scan has no
// order, the second pass retains all its splits past the cache's size limit, so that there is no third.

const (
	// scanTTL is how long after a pass the next one counts as part of the same table scan.
	scanTTL = time.Hour
	// retainingTTL is how long one retaining pass decides for the other files of its table.
	retainingTTL = 2 * time.Minute
	// maxTwoPassRatio is the largest size of a table, relative to the cache, that two passes serve within the limit.
	maxTwoPassRatio = 1.7
	// lagDivisor gives the fraction of a file's splits by which one thread of a reader may trail another.
	lagDivisor = 8
)

// passPolicy says how long the cache keeps the splits of one pass.
type passPolicy struct {
	kind passKind
	// requestedKey is the sort key of the split that caused the pass.
	requestedKey string
	// Splits that sort before firstNeededKey are not built.
	firstNeededKey string
}

type passKind int

const (
	firstPass passKind = iota
	// remainderPass is for a scan that has read the splits before the requested one.
	remainderPass
	// retainingPass is for an unordered scan, or a table above maxTwoPassRatio.
	retainingPass
)

// getSortKey orders splits as their directories are listed.
func (p *fileSplit) getSortKey() string {
	var key strings.Builder
	for _, term := range p.selection.directoryFilter {
		if i := slices.IndexFunc(p.selection.Filter, func(own partition.Term) bool { return own.Field.IsEquivalent(term.Field) }); i >= 0 {
			term.Value = p.selection.Filter[i].Value
		}
		key.WriteString(term.FormatDirectoryName())
		key.WriteByte(0)
	}
	return key.String()
}

// choosePolicyLocked needs the lock of passKey. The first of splits is the requested one.
func (r *Reader) choosePolicyLocked(passKey string, splits []*fileSplit) passPolicy {
	policy := passPolicy{requestedKey: splits[0].getSortKey()}
	var earlierSplits []*fileSplit
	var earlierKeys []string
	for _, sibling := range splits[1:] {
		if key := sibling.getSortKey(); key < policy.requestedKey {
			earlierSplits, earlierKeys = append(earlierSplits, sibling), append(earlierKeys, key)
		}
	}
	tableUUID := r.getHistory().tableUUID
	passCount, isCounted := r.store.passCounts.Get(passKey)
	if len(earlierSplits) == 0 {
		passCount = 0
	}
	r.store.passCounts.Put(passKey, passCount+1, scanTTL)
	var scannedBytes int64
	r.store.scannedBytes.Update(tableUUID, scanTTL, func(previous int64) int64 {
		if scannedBytes = previous; !isCounted {
			scannedBytes += splits[0].selection.Task.File.Size
		}
		return scannedBytes
	})
	if passCount == 0 {
		return policy
	}
	// The order of a scan is clearest at its first miss, so that decision holds for the table's other files.
	_, isRetaining := r.store.retainingTables.Get(tableUUID)
	isTooLarge := float64(scannedBytes) > maxTwoPassRatio*float64(r.store.cache.Limit())
	if passCount > 1 || isRetaining || isTooLarge || !r.areMostlyRead(earlierSplits) {
		policy.kind = retainingPass
		r.store.retainingTables.Put(tableUUID, struct{}{}, retainingTTL)
		return policy
	}
	slices.Sort(earlierKeys)
	policy.kind = remainderPass
	policy.firstNeededKey = append(earlierKeys, policy.requestedKey)[max(len(earlierKeys)-len(splits)/lagDivisor, 0)]
	return policy
}

// areMostlyRead tolerates some unread splits, because a reader's threads keep the order only approximately.
func (r *Reader) areMostlyRead(splits []*fileSplit) bool {
	var readCount, unreadCount int
	for _, split := range splits {
		s, err := r.simplifyFilter(split.selection)
		if err != nil {
			return false
		}
		if exists, isPrefetched := r.store.cache.Probe(r.getFileCacheKey(s)); isPrefetched {
			unreadCount++
		} else if exists {
			readCount++
		}
	}
	return readCount > 0 && 4*unreadCount <= len(splits)
}

// markUnread sets the eviction priority of a split that the scan has yet to read.
func (p passPolicy) markUnread(file *cache.File, sortKey string) {
	switch {
	case p.kind == retainingPass:
		file.Retain()
	case sortKey >= p.requestedKey:
		file.MarkPrefetched(sortKey, p.kind == remainderPass)
	case p.kind == firstPass:
		file.MarkPrefetched("\xff"+sortKey, false) // Only another scan will need it.
	}
}
