// Package datafile describes a table's files as manifests record them, and evaluates filters on that metadata alone.
//
// Every result is conservative: InferValue returns a value, and Match returns MatchNone or MatchAll, only if that holds for every
// row.
package datafile

import (
	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

// File is a data file or a delete file. A File that was read from a manifest may be shared: copy it before changing it.
type File struct {
	Content iceberg.ManifestEntryContent
	Path    string
	Format  iceberg.FileFormat
	SpecID  int
	// Partition has one value for each field of the spec, in its order.
	Partition      []batch.Value
	RowCount, Size int64

	// SnapshotID is the snapshot that added the file or, in a manifest entry
	// that deletes it, the one that did so.
	SnapshotID                 int64
	DataSequence, FileSequence int64
	FirstRowID                 *int64

	Stats        Stats
	SplitOffsets []int64
	KeyMetadata  []byte
	SortOrderID  *int

	// EqualityIDs are the columns that an equality delete file compares.
	EqualityIDs []int
	// ReferencedFile is the one data file that position deletes apply to, if recorded.
	ReferencedFile string
	// ContentOffset and ContentSize locate a deletion vector in its Puffin file.
	ContentOffset, ContentSize int64
}

// Task is a live data file with the delete files that apply to it.
type Task struct {
	File    *File
	Deletes []*File
}

// IsDeletionVector reports whether f is a blob of a Puffin file, which it may
// share with other deletion vectors.
func (f *File) IsDeletionVector() bool {
	return f.Content == iceberg.EntryContentPosDeletes && f.Format == iceberg.PuffinFile
}

// DeletedPathID is the field id of file_path in a position delete file.
const DeletedPathID = 2147483546

// GetOnlyReferencedPath returns the only data file that a position delete file or deletion vector applies to, or "" if there may
// be several.
func (f *File) GetOnlyReferencedPath() string {
	if f.Content != iceberg.EntryContentPosDeletes {
		return ""
	}
	if f.ReferencedFile != "" {
		return f.ReferencedFile
	}
	if paths, ok := f.Stats.FindColumn(DeletedPathID); ok && string(paths.Lower) == string(paths.Upper) {
		return string(paths.Lower)
	}
	return ""
}
