package manifest

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/format/avro"
	"icefs/tableformat/storage"
)

// WriteList writes snapshot.ManifestList without syncing it, and returns what ReadList will return. It does not modify manifests,
// so a retry can reuse them.
//
// New manifests get the snapshot's sequence number. In format v3, data manifests without a FirstRowID are assigned row ids from
// snapshot.FirstRowID (default: the table's next-row-id), and snapshot.AddedRows is set.
func (r *Reader) WriteList(ctx context.Context, snapshot *table.Snapshot, manifests []Manifest) ([]Manifest, error) {
	version, err := r.getWritableVersion()
	if err != nil {
		return nil, err
	}
	firstRow := r.metadata.NextRowID()
	if snapshot.FirstRowID != nil {
		firstRow = *snapshot.FirstRowID
	}
	nextRow := firstRow
	list := slices.Clone(manifests)
	for i := range list {
		m := &list[i]
		if m.Sequence == UnassignedSequence {
			if m.SnapshotID != snapshot.SnapshotID {
				return nil, fmt.Errorf("the manifest %s was written for snapshot %d, not %d", m.Path, m.SnapshotID, snapshot.SnapshotID)
			}
			m.Sequence = snapshot.SequenceNumber
		}
		if m.MinSequence == UnassignedSequence {
			m.MinSequence = m.Sequence
		}
		if version > 2 && m.Content == iceberg.ManifestContentData && m.FirstRowID == nil {
			m.FirstRowID = new(nextRow)
			nextRow += m.AddedRows + m.ExistingRows
		}
	}
	file, err := avro.EncodeContainer(listSchemas[version], buildListHeader(snapshot, version, firstRow), len(list),
		func(dst []byte, i int) []byte { return appendManifest(dst, &list[i], version) })
	if err == nil {
		err = storage.WriteFile(ctx, r.storage, snapshot.ManifestList, file)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write the manifest list %s: %w", snapshot.ManifestList, err)
	}
	if version > 2 {
		snapshot.FirstRowID, snapshot.AddedRows = &firstRow, new(nextRow-firstRow)
	}
	r.store.lists.Put(r.getListKey(snapshot), list)
	return list, nil
}

func buildListHeader(snapshot *table.Snapshot, version int, firstRow int64) map[string][]byte {
	header := map[string][]byte{
		"snapshot-id":        fmt.Append(nil, snapshot.SnapshotID),
		"parent-snapshot-id": []byte("null"),
		"format-version":     fmt.Append(nil, version),
	}
	if snapshot.ParentSnapshotID != nil {
		header["parent-snapshot-id"] = fmt.Append(nil, *snapshot.ParentSnapshotID)
	}
	if version > 1 {
		header["sequence-number"] = fmt.Append(nil, snapshot.SequenceNumber)
	}
	if version > 2 {
		header["first-row-id"] = fmt.Append(nil, firstRow)
	}
	return header
}

func appendManifest(dst []byte, m *Manifest, version int) []byte {
	dst = avro.AppendLong(avro.AppendLong(avro.AppendBytes(dst, m.Path), m.Length), m.SpecID)
	if version > 1 {
		dst = avro.AppendLong(avro.AppendLong(avro.AppendLong(dst, m.Content), m.Sequence), m.MinSequence)
	}
	dst = avro.AppendLong(dst, m.SnapshotID)
	for _, count := range [...]int64{m.AddedFiles, m.ExistingFiles, m.DeletedFiles, m.AddedRows, m.ExistingRows, m.DeletedRows} {
		if version == 1 {
			dst = append(dst, avro.ValueBranch)
		}
		dst = avro.AppendLong(dst, count)
	}
	dst = avro.AppendOptionalBytes(appendSummaries(dst, m.Partitions), m.KeyMetadata)
	if version > 2 {
		dst = avro.AppendOptionalLong(dst, m.FirstRowID)
	}
	return dst
}

func appendSummaries(dst []byte, summaries []FieldSummary) []byte {
	if summaries == nil {
		return append(dst, avro.NullBranch)
	}
	dst = append(dst, avro.ValueBranch)
	if len(summaries) > 0 {
		dst = avro.AppendLong(dst, len(summaries))
	}
	for _, s := range summaries {
		dst = avro.AppendBoolean(dst, s.ContainsNull)
		dst = avro.AppendBoolean(append(dst, avro.ValueBranch), s.ContainsNaN)
		dst = avro.AppendOptionalBytes(avro.AppendOptionalBytes(dst, s.Lower), s.Upper)
	}
	return append(dst, 0)
}
