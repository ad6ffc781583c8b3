// Package cpu has the degree of parallelism for CPU-bound work.
package cpu

import "runtime"

// Count is the number of processors that the program may use.
var Count = runtime.GOMAXPROCS(0)

// RaiseGOMAXPROCS sets GOMAXPROCS to Count+2, so that FUSE handlers are scheduled by the
// kernel instead of waiting for Go's 10 ms preemption behind CPU-bound workers.
func RaiseGOMAXPROCS() { runtime.GOMAXPROCS(Count + 2) }
