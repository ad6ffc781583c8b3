package fusefs

import (
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
)

// dentryPruner asks the kernel to drop the entries of one directory that were not looked up for a prunePeriod.
//
// The kernel keeps entries until memory is low, and each keeps an inode alive in the daemon. In a table they
// accumulate, because commits replace data files and the names of inserted files are seldom looked up again.
type dentryPruner struct {
	mu          sync.Mutex
	periodStart time.Time
	usedNames   map[string]bool
}

// prunePeriod exceeds every entry timeout, so a name that is in use is looked up in every period.
const prunePeriod = 90 * time.Second

// recordLookup also starts the next period, and prunes dir, if the current period has ended.
func (p *dentryPruner) recordLookup(dir *fs.Inode, name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.periodStart) > prunePeriod {
		if used := p.usedNames; used != nil {
			used[name] = true
			go pruneUnusedChildren(dir, used)
		}
		p.periodStart, p.usedNames = time.Now(), map[string]bool{}
	}
	p.usedNames[name] = true
}

// pruneUnusedChildren is safe at any time: the kernel keeps open files and working directories.
func pruneUnusedChildren(dir *fs.Inode, used map[string]bool) {
	var unused []*fs.Inode
	for name, child := range dir.Children() {
		if !used[name] {
			unused = appendSubtree(unused, child)
		}
	}
	const nodesPerMessage = 4096
	for nodes := range slices.Chunk(unused, nodesPerMessage) {
		if dir.NotifyPrune(nodes) != 0 {
			return // The kernel lacks FUSE_NOTIFY_PRUNE.
		}
	}
}

// appendSubtree appends in post-order, because a cached child keeps its directory from being pruned.
func appendSubtree(nodes []*fs.Inode, root *fs.Inode) []*fs.Inode {
	if root.IsDir() {
		for _, child := range root.Children() {
			nodes = appendSubtree(nodes, child)
		}
	}
	return append(nodes, root)
}
