package vfs

import (
	"os"
	"runtime"
	"time"

	"icefs/tableformat/storage"
)

// Status is what .meta/status.json and the metrics show.
type Status struct {
	Version     string    `json:"version"`
	PID         int       `json:"pid"`
	Started     time.Time `json:"started"`
	Warehouse   string    `json:"warehouse"`
	Catalog     string    `json:"catalog"`
	StateDir    string    `json:"state_dir"`
	ReadOnly    bool      `json:"read_only"`
	AllowDelete bool      `json:"allow_delete"`

	LoadedTables    int   `json:"loaded_tables"`
	OpenUploads     int   `json:"open_uploads"`
	CommitsInFlight int64 `json:"commits_in_flight"`
	Commits         int64 `json:"commits"`
	Statements      int64 `json:"statements"`
	RowsInserted    int64 `json:"rows_inserted"`
	BytesInserted   int64 `json:"bytes_inserted"`
	BytesReceived   int64 `json:"bytes_received"`
	Failures        int64 `json:"failures"`
	Goroutines      int   `json:"goroutines"`

	CacheBytes  int64 `json:"cache_bytes"`
	CacheLimit  int64 `json:"cache_limit"`
	CacheFiles  int64 `json:"cache_files"`
	CacheHits   int64 `json:"cache_hits"`
	CacheMisses int64 `json:"cache_misses"`
}

// GetStatus reports the mount's settings and what it has done since it started.
func (fs *FS) GetStatus() Status {
	usage := fs.config.Cache.GetUsage()
	return Status{
		Version:     fs.config.Version,
		PID:         os.Getpid(),
		Started:     fs.catalog.CreatedAt,
		Warehouse:   fs.config.Location,
		Catalog:     fs.config.CatalogName,
		StateDir:    fs.config.StateDir,
		ReadOnly:    fs.config.ReadOnly,
		AllowDelete: fs.config.AllowDelete,

		LoadedTables:    len(fs.catalog.ListLoaded()),
		OpenUploads:     int(fs.activity.OpenUploads.Load()),
		CommitsInFlight: int64(len(fs.activity.ListCommits())),
		Commits:         fs.activity.Commits.Load(),
		Statements:      fs.activity.Statements.Load(),
		RowsInserted:    fs.activity.RowsInserted.Load(),
		BytesInserted:   fs.activity.BytesInserted.Load(),
		BytesReceived:   fs.activity.BytesReceived.Load(),
		Failures:        fs.activity.Failures.Load(),
		Goroutines:      runtime.NumGoroutine(),

		CacheBytes:  usage.Bytes,
		CacheLimit:  fs.config.Cache.Limit(),
		CacheFiles:  usage.Files,
		CacheHits:   usage.Hits,
		CacheMisses: usage.Misses,
	}
}

// GetSpace returns the warehouse's size and free space in bytes. For a store that
// does not report them it returns a large constant, since tools check before they copy.
func (fs *FS) GetSpace() (total, free uint64) {
	if total, free, isKnown := storage.GetDiskSpace(fs.config.Location); isKnown {
		return total, free
	}
	const pebibyte = 1 << 50
	return pebibyte, pebibyte
}
