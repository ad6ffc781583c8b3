package client

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"icefs/cmd/icefs/internal/mountpoint"
	"icefs/fusefs/vfs"
)

// PrintStatus prints the status of the mount that contains path.
func PrintStatus(output io.Writer, path string, asJSON bool) error {
	mountPoint, err := mountpoint.FindEnclosing(path)
	if err != nil {
		return err
	}
	status, err := ReadStatus(mountPoint)
	if err != nil {
		return err
	}
	if asJSON {
		encoder := json.NewEncoder(output)
		encoder.SetIndent("", "  ")
		return encoder.Encode(status)
	}
	_, err = io.WriteString(output, formatStatus(mountPoint, status))
	return err
}

// ReadStatus reads .meta/status.json.
func ReadStatus(mountPoint string) (vfs.Status, error) {
	return readJSON[vfs.Status](filepath.Join(mountPoint, ".meta", "status.json"))
}

func formatStatus(mountPoint string, s vfs.Status) string {
	access := "read and write; rm is refused"
	if s.ReadOnly {
		access = "read-only"
	} else if s.AllowDelete {
		access = "read and write; rm deletes rows"
	}
	var text strings.Builder
	addRow := func(name, format string, args ...any) {
		fmt.Fprintf(&text, "%-12s %s\n", name, fmt.Sprintf(format, args...))
	}
	addRow("mount point", "%s", mountPoint)
	addRow("warehouse", "%s", s.Warehouse)
	addRow("catalog", "%s", s.Catalog)
	addRow("access", "%s", access)
	addRow("daemon", "icefs %s, pid %d, up %s", s.Version, s.PID, time.Since(s.Started).Round(time.Second))
	addRow("state", "%s", filepath.Dir(s.StateDir))
	addRow("commits", "%d done, %d in flight, %d uploads open", s.Commits, s.CommitsInFlight, s.OpenUploads)
	addRow("inserted", "%s rows from %s", humanize.Comma(s.RowsInserted), formatBytes(s.BytesInserted))
	addRow("statements", "%d", s.Statements)
	addRow("failures", "%d (causes are in %s)", s.Failures, filepath.Join(mountPoint, ".meta", "log"))
	addRow("cache", "%s of %s in %d files, %d hits, %d misses",
		formatBytes(s.CacheBytes), formatBytes(s.CacheLimit), s.CacheFiles, s.CacheHits, s.CacheMisses)
	return text.String()
}
