package manifest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/format/avro"
)

// unknownCount marks a count that a format v1 manifest list omits.
const unknownCount = -1

// ReadList returns the manifests of snapshot, which may be nil. The result is shared.
func (r *Reader) ReadList(ctx context.Context, snapshot *table.Snapshot) ([]Manifest, error) {
	if snapshot == nil {
		return nil, nil
	}
	return r.store.lists.GetOrCompute(ctx, r.getListKey(snapshot), func() ([]Manifest, error) {
		read := r.readListFile
		if snapshot.ManifestList == "" {
			read = r.readEmbeddedList
		}
		list, err := read(ctx, snapshot)
		for i := 0; i < len(list) && err == nil; i++ {
			err = r.fillCounts(ctx, &list[i])
		}
		return list, err
	})
}

// getListKey uses the snapshot id as the length, because early v1 snapshots have no manifest list path.
func (r *Reader) getListKey(snapshot *table.Snapshot) fileKey {
	return fileKey{r.tableUUID, snapshot.ManifestList, snapshot.SnapshotID}
}

func (r *Reader) readListFile(ctx context.Context, snapshot *table.Snapshot) (list []Manifest, err error) {
	key := r.getListKey(snapshot).String()
	file, cached := r.store.disk.Get(key)
	if !cached {
		file, err = r.storage.ReadFile(ctx, snapshot.ManifestList)
	}
	if err == nil {
		list, err = decodeList(file)
	}
	if err == nil && len(list) == 0 && hasDataFiles(snapshot) {
		err = errors.New("the file is truncated: it has no manifests, but the snapshot summary counts data files")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the manifest list %s: %w", snapshot.ManifestList, err)
	}
	if !cached {
		r.store.disk.Put(key, file)
	}
	return list, nil
}

func hasDataFiles(snapshot *table.Snapshot) bool {
	summary := snapshot.Summary
	return summary != nil && (summary.Properties.GetInt("added-data-files", 0) > 0 || summary.Properties.GetInt("total-data-files", 0) > 0)
}

func decodeList(file []byte) (list []Manifest, err error) {
	container, err := avro.ParseContainer(file)
	if err != nil {
		return nil, err
	}
	if err := requireFields(container.Schema, idManifestPath, idManifestLength, idSpecID); err != nil {
		return nil, err
	}
	err = container.DecodeBlocks(container.Blocks, func(c *avro.Cursor) error {
		m := decodeManifest(c, container.Schema)
		if m.Content != iceberg.ManifestContentData && m.Content != iceberg.ManifestContentDeletes {
			return fmt.Errorf("the manifest %s has the unknown content %d", m.Path, m.Content)
		}
		list = append(list, m)
		return nil
	})
	return list, err
}

func newUncountedManifest() Manifest {
	return Manifest{
		AddedFiles: unknownCount, ExistingFiles: unknownCount, DeletedFiles: unknownCount,
		AddedRows: unknownCount, ExistingRows: unknownCount, DeletedRows: unknownCount,
	}
}

func decodeManifest(c *avro.Cursor, schema *avro.Type) Manifest {
	m := newUncountedManifest()
	for _, field := range schema.Fields {
		t := c.ResolveUnion(field.Type)
		if t == nil {
			continue
		}
		switch field.ID {
		case idManifestPath:
			m.Path = string(c.ReadBytes())
		case idManifestLength:
			m.Length = c.ReadLong()
		case idSpecID:
			m.SpecID = c.ReadInt()
		case idManifestContent:
			m.Content = iceberg.ManifestContent(c.ReadLong())
		case idSequence:
			m.Sequence = c.ReadLong()
		case idMinSequence:
			m.MinSequence = c.ReadLong()
		case idAddedSnapshot:
			m.SnapshotID = c.ReadLong()
		case idAddedFiles:
			m.AddedFiles = c.ReadLong()
		case idExistingFiles:
			m.ExistingFiles = c.ReadLong()
		case idDeletedFiles:
			m.DeletedFiles = c.ReadLong()
		case idAddedRows:
			m.AddedRows = c.ReadLong()
		case idExistingRows:
			m.ExistingRows = c.ReadLong()
		case idDeletedRows:
			m.DeletedRows = c.ReadLong()
		case idSummaries:
			m.Partitions = decodeSummaries(c, t.Items)
		case idManifestKeyMetadata:
			m.KeyMetadata = bytes.Clone(c.ReadBytes())
		case idManifestFirstRowID:
			m.FirstRowID = new(c.ReadLong())
		default:
			c.SkipValue(t)
		}
	}
	return m
}

func decodeSummaries(c *avro.Cursor, item *avro.Type) []FieldSummary {
	summaries := []FieldSummary{}
	for n := c.ReadItemCount(); n > 0; n = c.ReadItemCount() {
		for range n {
			s := FieldSummary{ContainsNull: true, ContainsNaN: true}
			for _, field := range c.ResolveUnion(item).Fields {
				switch t := c.ResolveUnion(field.Type); {
				case t == nil:
				case field.ID == idContainsNull:
					s.ContainsNull = c.ReadBoolean()
				case field.ID == idContainsNaN:
					s.ContainsNaN = c.ReadBoolean()
				case field.ID == idSummaryLower:
					s.Lower = bytes.Clone(c.ReadBytes())
				case field.ID == idSummaryUpper:
					s.Upper = bytes.Clone(c.ReadBytes())
				default:
					c.SkipValue(t)
				}
			}
			summaries = append(summaries, s)
		}
	}
	return summaries
}

// readEmbeddedList reads the manifests that an early v1 snapshot lists in its "manifests" field.
func (r *Reader) readEmbeddedList(ctx context.Context, snapshot *table.Snapshot) (list []Manifest, err error) {
	if snapshot.ManifestLocations == nil {
		return nil, fmt.Errorf("snapshot %d has no manifest list", snapshot.SnapshotID)
	}
	for _, path := range snapshot.ManifestLocations {
		file, err := r.storage.ReadFile(ctx, path)
		if err != nil {
			return nil, newReadError(path, err)
		}
		m := newUncountedManifest()
		m.Path, m.Length, m.SnapshotID = path, int64(len(file)), snapshot.SnapshotID
		container, err := avro.ParseContainer(file)
		if err == nil {
			m.SpecID, err = strconv.Atoi(cmp.Or(string(container.Metadata["partition-spec-id"]), "0"))
		}
		if err != nil {
			return nil, newReadError(path, err)
		}
		list = append(list, m)
	}
	return list, nil
}

func (r *Reader) fillCounts(ctx context.Context, m *Manifest) error {
	if min(m.AddedFiles, m.ExistingFiles, m.DeletedFiles, m.AddedRows, m.ExistingRows, m.DeletedRows) >= 0 {
		return nil
	}
	index, err := r.loadIndex(ctx, m)
	if err != nil {
		return err
	}
	m.AddedFiles, m.ExistingFiles, m.DeletedFiles, m.AddedRows, m.ExistingRows, m.DeletedRows = 0, 0, 0, 0, 0, 0
	for i := range index.groupCount() {
		for g := index.getGroup(i); !g.entries.IsAtEnd(); {
			e := g.readEntry()
			m.countEntry(e.status, e.rowCount)
		}
	}
	return nil
}

func (m *Manifest) countEntry(status iceberg.ManifestEntryStatus, rows int64) {
	switch status {
	case iceberg.EntryStatusADDED:
		m.AddedFiles++
		m.AddedRows += rows
	case iceberg.EntryStatusEXISTING:
		m.ExistingFiles++
		m.ExistingRows += rows
	default:
		m.DeletedFiles++
		m.DeletedRows += rows
	}
}
