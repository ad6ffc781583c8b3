package compat

import (
	"slices"
	"strings"
	"sync/atomic"

	"icefs/fusefs/procfs"
)

// HasDuckDB reports whether the DuckDB command or library is loaded in process.
func HasDuckDB(process procfs.Process) bool {
	return slices.ContainsFunc(process.ListMappedFiles(), func(name string) bool { return strings.Contains(name, "duckdb") })
}

// DuckDBCopyDetector recognises a failed COPY, after which DuckDB 2 closes its incomplete file and
// only then removes it. DuckDB creates with O_EXCL, truncates, calls fstat and writes. It calls
// fstat again only if the file is complete. The zero value matches nothing.
type DuckDBCopyDetector struct{ state atomic.Int32 }

const (
	copyUnmatched int32 = iota
	copyCreated
	copyTruncated
	copyOpened
	copyIncomplete
	copyComplete
)

// RecordExclusiveCreate starts the match.
func (d *DuckDBCopyDetector) RecordExclusiveCreate() { d.state.Store(copyCreated) }

// RecordTruncate records an ftruncate.
func (d *DuckDBCopyDetector) RecordTruncate() {
	if !d.state.CompareAndSwap(copyCreated, copyTruncated) {
		d.state.Store(copyUnmatched)
	}
}

// RecordStat records an fstat. It calls isWriter only in the states that an fstat advances.
func (d *DuckDBCopyDetector) RecordStat(isWriter func() bool) {
	if state := d.state.Load(); (state == copyTruncated || state == copyIncomplete) && isWriter() {
		d.state.CompareAndSwap(state, state+1)
	}
}

// RecordWrite records a write.
func (d *DuckDBCopyDetector) RecordWrite() {
	if d.state.Load() < copyOpened {
		d.state.Store(copyUnmatched)
	} else {
		d.state.Store(copyIncomplete)
	}
}

// RecordSync ends the match, because a writer that calls fsync intends to keep the file.
func (d *DuckDBCopyDetector) RecordSync() { d.state.Store(copyUnmatched) }

// IsFailedCopy reports whether the calls so far are those of a failed COPY.
func (d *DuckDBCopyDetector) IsFailedCopy() bool { return d.state.Load() == copyIncomplete }
