// Package manifest reads and writes manifests and manifest lists.
//
// A manifest is decoded from Avro once, and cached in two parts. Its index has the fields that a listing needs, about 70 bytes for
// each file, sorted by partition and queried without parsing. Its details (mostly statistics) are in chunks that are loaded on
// demand. Neither part contains inherited values, so both are valid in every snapshot and in every retry of a commit.
//
// LiveFiles is the live files of one snapshot. It applies a filter in three stages of increasing cost: to the partition summaries
// of the manifest list, to the indexes, and to the details.
package manifest

import (
	"github.com/apache/iceberg-go"

	"icefs/tableformat/datafile"
)

// UnassignedSequence is the sequence number of a manifest that is not yet in a manifest list.
const UnassignedSequence = -1

// Manifest is one entry of a manifest list.
type Manifest struct {
	Path    string
	Length  int64
	SpecID  int
	Content iceberg.ManifestContent

	Sequence, MinSequence int64
	// SnapshotID is the snapshot that added the manifest.
	SnapshotID int64

	AddedFiles, ExistingFiles, DeletedFiles int64
	AddedRows, ExistingRows, DeletedRows    int64

	// Partitions has a summary for each field of the spec, or is nil.
	Partitions  []FieldSummary
	KeyMetadata []byte
	FirstRowID  *int64
}

// LiveFileCount counts the entries whose status is not DELETED.
func (m Manifest) LiveFileCount() int64 { return m.AddedFiles + m.ExistingFiles }

// FieldSummary bounds the values of one partition field in a manifest.
type FieldSummary struct {
	ContainsNull bool
	// ContainsNaN is true also when it is unknown.
	ContainsNaN  bool
	Lower, Upper []byte
}

// Entry is a manifest entry: a file and its status in the snapshot that wrote the manifest.
type Entry struct {
	Status iceberg.ManifestEntryStatus
	File   *datafile.File
}
