package metadata

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/storage"
)

// Version is one immutable state of a table.
type Version struct {
	// Location is the metadata file's location.
	Location string
	// Metadata shares memory with other versions: do not modify what its methods return.
	Metadata table.Metadata
	// Storage accesses the table's files.
	Storage storage.Storage
	// ReadOnly is the reason why the table rejects commits, or nil.
	ReadOnly error

	// FileID is set only by the Hadoop catalog.
	FileID FileID
	// NextListingAt is when the Hadoop catalog next lists the metadata directory. Successive versions share it.
	NextListingAt *atomic.Pointer[time.Time]
}

// GetMetadata returns v.Metadata, or nil if v is nil.
func (v *Version) GetMetadata() table.Metadata { return cmp.Or(v, &Version{}).Metadata }

// FileID distinguishes a metadata file from a later one with the same name, as in a Hadoop
// table that was dropped and created again. The zero value means that the file does not exist.
type FileID struct {
	Name      string
	Number    int // N of vN.metadata.json, or 0 for a file that another catalog named
	Size      int64
	ModTimeNs int64
	Tag       string
}

// NewFileID returns the ID of the file that info describes.
func NewFileID(info storage.FileInfo) FileID {
	return FileID{info.Name, ParseHadoopNumber(info.Name), info.Size, info.ModTime.UnixNano(), info.Tag}
}

// Exists reports whether f is not the zero value.
func (f FileID) Exists() bool { return f.Name != "" }

// NewVersion returns the version whose metadata file is at location. Its Storage and its Metadata
// resolve a location without a scheme against the table's file system.
func NewVersion(s storage.Storage, location string, m table.Metadata) *Version {
	if doc, ok := m.(*document); ok {
		// A metadata file inside the table's location identifies the table's file system. One under write.metadata.path does
		// not.
		if _, _, name := storage.SplitLocation(location); storage.IsWithin(doc.tableConfig.Location(), name) {
			s = storage.WithDefaultRoot(s, location)
		}
		resolved := *doc
		resolved.storage = storage.WithDefaultRoot(s, doc.tableConfig.Location())
		s, m = resolved.storage, &resolved
	}
	return &Version{Location: location, Metadata: m, Storage: s}
}

// IsSuperseded reports whether m proves that snapshot was never committed to a branch and cannot be, because its
// parent has another successor there. A snapshot that is merely absent may have expired, or its commit may still be in
// progress.
func IsSuperseded(m table.Metadata, branchName string, snapshot *table.Snapshot) bool {
	head, parentID := m.SnapshotByName(branchName), snapshot.ParentSnapshotID
	if head == nil || m.SnapshotByID(snapshot.SnapshotID) != nil {
		return false
	}
	if branchName == table.MainBranch && parentID != nil {
		// The snapshot log has no gaps: expiry drops every entry up to the last expired snapshot.
		for entry := range m.SnapshotLogs() {
			if entry.SnapshotID == *parentID {
				return head.SnapshotID != *parentID
			}
		}
		return false
	}
	return slices.ContainsFunc(table.AncestorsOf(head.SnapshotID, m.SnapshotByID), func(s table.Snapshot) bool {
		return s.ParentSnapshotID == parentID || s.ParentSnapshotID != nil && parentID != nil && *s.ParentSnapshotID == *parentID
	})
}
