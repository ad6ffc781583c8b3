// Package metadata parses, updates and writes Iceberg table metadata, for every kind of catalog.
//
// A Version is one immutable metadata file. ApplyUpdates derives the next metadata from it, and a catalog makes that
// current. Each file lists its predecessors in its metadata log (log.go). Files that the log does not list are classified
// (listing.go) before anything is deleted, since they may belong to another table or another catalog (fork.go).
package metadata

import (
	"bytes"
	"iter"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/storage"
)

// document implements table.Metadata so that the cost of a commit depends on its changes, not on the length of the table's
// history. The tableConfig (schemas, specs, properties) rarely changes and is decoded by iceberg-go. The history (snapshots,
// logs, refs) is shared between versions. Both keep their original JSON and are written back from it, which preserves
// unknown fields.
type document struct {
	*tableConfig
	// storage resolves the table's locations. NewVersion sets it.
	storage storage.Storage

	lastUpdatedMs      int64
	lastSequenceNumber int64
	nextRowID          int64
	snapshots          []*rawValue[table.Snapshot]
	snapshotByID       map[int64]*rawValue[table.Snapshot]
	refs               map[string]rawValue[table.SnapshotRef]
	snapshotLog        []*rawValue[table.SnapshotLogEntry]
	metadataLog        []*rawValue[table.MetadataLogEntry]
}

var _ table.Metadata = (*document)(nil)

// rawValue is a decoded value and the JSON that it was decoded from.
type rawValue[T any] struct {
	value   T
	rawJSON string
}

func iterateValues[T any](entries []*rawValue[T]) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, entry := range entries {
			if !yield(entry.value) {
				return
			}
		}
	}
}

func (m *document) LastUpdatedMillis() int64  { return m.lastUpdatedMs }
func (m *document) LastSequenceNumber() int64 { return m.lastSequenceNumber }
func (m *document) NextRowID() int64          { return m.nextRowID }

func (m *document) Snapshots() []table.Snapshot {
	snapshots := make([]table.Snapshot, len(m.snapshots))
	for i, snapshot := range m.snapshots {
		snapshots[i] = snapshot.value
	}
	return snapshots
}

func (m *document) SnapshotByID(id int64) *table.Snapshot {
	if snapshot := m.snapshotByID[id]; snapshot != nil {
		return &snapshot.value
	}
	return nil
}

func (m *document) SnapshotByName(name string) *table.Snapshot {
	if ref, ok := m.refs[name]; ok {
		return m.SnapshotByID(ref.value.SnapshotID)
	}
	return nil
}

func (m *document) CurrentSnapshot() *table.Snapshot { return m.SnapshotByName(table.MainBranch) }
func (m *document) Ref() table.SnapshotRef           { return m.refs[table.MainBranch].value }

func (m *document) Refs() iter.Seq2[string, table.SnapshotRef] {
	return func(yield func(string, table.SnapshotRef) bool) {
		for name, ref := range m.refs {
			if !yield(name, ref.value) {
				return
			}
		}
	}
}

func (m *document) SnapshotLogs() iter.Seq[table.SnapshotLogEntry] {
	return iterateValues(m.snapshotLog)
}
func (m *document) PreviousFiles() iter.Seq[table.MetadataLogEntry] {
	return iterateValues(m.metadataLog)
}

func (m *document) Equals(other table.Metadata) bool {
	o, err := toDocument(other)
	return err == nil && bytes.Equal(m.appendJSON(nil), o.appendJSON(nil))
}

// MarshalJSON returns the text of the metadata file.
func (m *document) MarshalJSON() ([]byte, error) { return m.appendJSON(nil), nil }
