package commit

import (
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/tablestate"
)

// Change is what one snapshot does to the state that it was planned on.
type Change struct {
	Operation table.Operation
	// Added has data files and delete files.
	Added []*datafile.File
	// Removed has data files, the delete files that applied only to them, and those that Added supersedes.
	Removed         []*datafile.File
	RemovedByFilter DeleteByFilter
	Summary         map[string]string
	// Replacements maps each file that lost rows to the added files that have its remaining rows.
	Replacements map[tablestate.FileID][]*datafile.File
	// CopiedRowCount is the number of rows in Added that were copied from the removed files.
	CopiedRowCount int64
	// NewlyDeletedRowCount is the number of live rows that the delete files in Added remove.
	NewlyDeletedRowCount int64
	// AlreadyDeletedRowCount is the number of rows in the removed files that delete files had deleted.
	// It is a lower bound if HasUnreadableDeletes is set.
	AlreadyDeletedRowCount int64
	HasUnreadableDeletes   bool
}

func (c Change) IsEmpty() bool { return len(c.Added) == 0 && !c.hasRemovals() }

func (c Change) hasRemovals() bool {
	return len(c.Removed) > 0 || c.RemovedByFilter.counts.countAllFiles() > 0
}

func (c Change) CountRemovedFiles() FileCounts { return c.RemovedByFilter.counts.withFiles(c.Removed) }

// ListRemovedSamples returns at least one file of each content type and partition that c removes from.
func (c Change) ListRemovedSamples() []*datafile.File {
	return slices.AppendSeq(slices.Clip(c.Removed), maps.Values(c.RemovedByFilter.samples))
}

// DeleteByFilter removes files by a predicate and does not list them, since they may be
// all files of a large table. The zero value removes none.
type DeleteByFilter struct {
	// matches may also be true for files in Change.Removed.
	matches func(*datafile.File) bool
	counts  FileCounts
	// samples has files with only a content type and a partition.
	samples map[sampleKey]*datafile.File
}

type sampleKey struct {
	kind         manifestKind
	partitionKey string
}

func NewDeleteByFilter(matches func(*datafile.File) bool) DeleteByFilter {
	return DeleteByFilter{matches: matches, samples: map[sampleKey]*datafile.File{}}
}

// RecordFile must be called for each live file that matches and is not in Change.Removed.
func (d *DeleteByFilter) RecordFile(f *datafile.File) {
	d.counts.addFile(f)
	if key := (sampleKey{getFileKind(f), partition.EncodeKey(f.Partition)}); d.samples[key] == nil {
		d.samples[key] = &datafile.File{Content: f.Content, SpecID: f.SpecID, Partition: f.Partition}
	}
}

// CheckSameTable fails if the table has been replaced. Files and filters identify columns
// by IDs, which mean nothing in another table.
func CheckSameTable(before, current table.Metadata) error {
	if before.TableUUID() != current.TableUUID() {
		return errkind.Conflict.Errorf("the table was concurrently dropped and created again, with UUID %s", current.TableUUID())
	}
	return nil
}

// CheckAddable fails if files written under origin cannot be added to current. Other changes
// are compatible: columns are found by ID, and each file records its partition spec.
func CheckAddable(origin, current table.Metadata) error {
	const suffix = " while the rows were being written"
	if err := CheckSameTable(origin, current); err != nil {
		return err
	}
	spec := current.PartitionSpecByID(origin.DefaultPartitionSpec())
	if spec == nil || !spec.Equals(origin.PartitionSpec()) {
		return errkind.Conflict.Errorf("partition spec %d was removed"+suffix, origin.DefaultPartitionSpec())
	}
	writtenSchema, currentSchema := origin.CurrentSchema(), current.CurrentSchema()
	if writtenSchema.ID == currentSchema.ID {
		return nil
	}
	for _, field := range partition.Bind(*spec, currentSchema).Fields {
		if field.Source == nil && !field.IsVoid() {
			return errkind.Conflict.Errorf("the source column of partition field %q was dropped"+suffix, field.Name)
		}
	}
	if name := findNewlyRequiredField(writtenSchema, currentSchema.Fields()); name != "" {
		return errkind.Conflict.Errorf("column %q became required"+suffix, name)
	}
	return nil
}

// findNewlyRequiredField returns the path of a required field that may be null in rows of writtenSchema, or "".
func findNewlyRequiredField(writtenSchema *iceberg.Schema, fields []iceberg.NestedField) string {
	for _, field := range fields {
		before, existed := writtenSchema.FindFieldByID(field.ID)
		if field.Required && !before.Required && (existed || field.InitialDefault == nil) {
			return field.Name
		}
		if nested, ok := field.Type.(iceberg.NestedType); ok && existed {
			if name := findNewlyRequiredField(writtenSchema, nested.Fields()); name != "" {
				return field.Name + "." + name
			}
		}
	}
	return ""
}
