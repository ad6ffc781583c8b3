package procfs

import (
	"time"

	"icefs/tableformat/base/ttlmap"
)

// processCacheTTL is far shorter than the time that the kernel takes to reuse a thread ID.
const processCacheTTL = 250 * time.Millisecond

// ProcessCache saves two reads of /proc in each request of a busy thread. The zero value is empty.
type ProcessCache struct{ byThread ttlmap.Map[Thread, Process] }

// ReadProcess returns a result of thread.ReadProcess that is at most processCacheTTL old.
func (c *ProcessCache) ReadProcess(thread Thread) Process {
	process, isCached := c.byThread.Get(thread)
	if !isCached {
		process = thread.ReadProcess()
		c.byThread.Put(thread, process, processCacheTTL)
	}
	return process
}
