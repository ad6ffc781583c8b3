package fusefs

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/ttlmap"
)

// dentry is a name in a directory, as the kernel caches it.
type dentry struct {
	parent *dirNode
	name   string
}

func (d dentry) isRemoved(ctx context.Context) bool {
	_, err := d.parent.getDir().Lookup(ctx, d.name)
	return errkind.GetKind(err) == errkind.NotFound
}

// dentryTracker records the subdirectory entries whose entry timeout has not expired, so that a
// statement that drops a table or deletes a partition can invalidate them at once.
type dentryTracker struct{ ttlmap.Map[dentry, struct{}] }

// entryTimeoutMargin allows for the kernel starting its timeout when it receives the reply.
const entryTimeoutMargin = 500 * time.Millisecond

// invalidateRemoved invalidates the entries whose path isAffected and no longer resolves.
// The others must stay: invalidating a shell's working directory detaches it from the tree.
func (t *dentryTracker) invalidateRemoved(ctx context.Context, isAffected func(path string) bool) {
	byPath, isRemoved := map[string][]dentry{}, map[string]bool{}
	for _, entry := range t.ListKeys() {
		if entryPath := path.Join(entry.parent.vfsNode.Path(), entry.name); isAffected(entryPath) {
			byPath[entryPath] = append(byPath[entryPath], entry)
		}
	}
	// Parents sort first, so the children of a removed directory need no lookup.
	for _, entryPath := range slices.Sorted(maps.Keys(byPath)) {
		for _, entry := range byPath[entryPath] {
			if isRemoved[path.Dir(entryPath)] || entry.isRemoved(ctx) {
				isRemoved[entryPath] = true
				t.Delete(entry)
				_ = entry.parent.NotifyEntry(entry.name) // It fails if the kernel has already dropped the entry.
			}
		}
	}
}
