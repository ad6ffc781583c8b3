// Package memory tunes the garbage collector when it is imported.
//
// It is a package with few imports so that it is initialized early: iceberg-go
// allocates heavily at start-up, which is most of a short command's time.
package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minMemoryLimit leaves space within 512 MB for the program's text, and for the rows that inserts keep outside the heap.
	minMemoryLimit = 192 << 20
	// Below the limit, collect rarely: most of the heap is short-lived buffers.
	gcPercent = 400
)

func init() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(gcPercent)
		updateMemoryLimit(struct{}{})
	}
}

// updateMemoryLimit runs after every collection. Under a fixed limit the collector
// would run continuously once the live heap approached it, as it may with many cores or tables.
func updateMemoryLimit(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(max(minMemoryLimit, int64(live[0].Value.Uint64())*3/2))
	runtime.AddCleanup(new(*byte), updateMemoryLimit, struct{}{})
}
