package manifest

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/avro"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
)

// WriteManifest writes a manifest for snapshotID to location, without syncing it.
//
// ADDED entries inherit their sequence numbers, so the manifest is valid in every commit attempt. A DataSequence above 0 is
// written explicitly, as a rewrite requires.
func (r *Reader) WriteManifest(ctx context.Context, location string, snapshotID int64, specID int, content iceberg.ManifestContent, entries []Entry) (Manifest, error) {
	m := Manifest{
		Path: location, SpecID: specID, Content: content,
		Sequence: UnassignedSequence, MinSequence: UnassignedSequence, SnapshotID: snapshotID,
	}
	file, err := r.encodeManifest(&m, entries)
	if err == nil {
		m.Length = int64(len(file))
		err = storage.WriteFile(ctx, r.storage, location, file)
	}
	if err != nil {
		return Manifest{}, fmt.Errorf("cannot write the manifest %s: %w", location, err)
	}
	// Indexing is an optimization: after an error, the first reader decodes the manifest.
	if index, err := r.buildIndex(ctx, &m, file, func(chunkID, []byte) {}); err == nil {
		r.store.indexes.Put(r.getManifestKey(&m), index)
	}
	return m, nil
}

func (r *Reader) getWritableVersion() (int, error) {
	version := r.metadata.Version()
	if version < 1 || version >= len(entrySchemas) {
		return 0, errkind.Unsupported.Errorf("format version %d cannot be written", version)
	}
	return version, nil
}

// encodeManifest returns the bytes of a manifest, and fills in m's counts and summaries.
func (r *Reader) encodeManifest(m *Manifest, entries []Entry) ([]byte, error) {
	version, err := r.getWritableVersion()
	if err != nil {
		return nil, err
	}
	spec, err := r.GetSpec(m.SpecID)
	if err != nil {
		return nil, err
	}
	types, err := getPartitionTypes(spec)
	if err != nil {
		return nil, err
	}
	header, err := r.buildManifestHeader(m, version)
	if err != nil {
		return nil, err
	}
	encoder := entryEncoder{version: version, manifest: m, partitionTypes: types}
	for _, e := range entries {
		if err := encoder.validateEntry(e); err != nil {
			return nil, err
		}
		m.countEntry(e.Status, e.File.RowCount)
		if sequence := getExplicitSequence(e); sequence != nil && e.Status != iceberg.EntryStatusDELETED &&
			(m.MinSequence == UnassignedSequence || *sequence < m.MinSequence) {
			m.MinSequence = *sequence
		}
	}
	m.Partitions = summarizePartitions(types, entries)
	schema := strings.Replace(entrySchemas[version], partitionPlaceholder, buildPartitionSchema(spec, types), 1)
	return avro.EncodeContainer(schema, header, len(entries), func(dst []byte, i int) []byte { return encoder.appendEntry(dst, entries[i]) })
}

func (r *Reader) buildManifestHeader(m *Manifest, version int) (map[string][]byte, error) {
	fields := partition.GetUnboundFields(partition.PrepareForJSON(*r.metadata.PartitionSpecByID(m.SpecID)))
	specJSON, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	schema := r.findSchemaWithSources(fields)
	schemaJSON, err := schema.MarshalJSON()
	if err != nil {
		return nil, err
	}
	header := map[string][]byte{
		"schema": schemaJSON, "schema-id": fmt.Append(nil, schema.ID),
		"partition-spec": specJSON, "partition-spec-id": fmt.Append(nil, m.SpecID),
		"format-version": fmt.Append(nil, version),
	}
	if version > 1 {
		header["content"] = []byte(m.Content.String())
	}
	return header, nil
}

// findSchemaWithSources returns the newest schema that has the source columns of all fields.
func (r *Reader) findSchemaWithSources(fields []iceberg.PartitionField) *iceberg.Schema {
	hasSources := func(schema *iceberg.Schema) bool {
		return !slices.ContainsFunc(fields, func(f iceberg.PartitionField) bool {
			_, ok := schema.FindTypeByID(f.SourceID())
			return !ok
		})
	}
	if !hasSources(r.currentSchema()) {
		if i := slices.IndexFunc(r.schemaHistory(), hasSources); i >= 0 {
			return r.schemaHistory()[i]
		}
	}
	return r.currentSchema()
}

// getExplicitSequence returns the data sequence number to write for e, or nil if e inherits it.
func getExplicitSequence(e Entry) *int64 {
	if e.Status == iceberg.EntryStatusADDED && e.File.DataSequence <= 0 {
		return nil
	}
	return &e.File.DataSequence
}

func summarizePartitions(types []iceberg.Type, entries []Entry) []FieldSummary {
	nan := batch.Float(math.NaN())
	summaries := make([]FieldSummary, len(types))
	for i, t := range types {
		var lower, upper batch.Value
		for _, e := range entries {
			switch v := e.File.Partition[i]; {
			case v.IsNull():
				summaries[i].ContainsNull = true
			case v == nan:
				summaries[i].ContainsNaN = true
			case lower.IsNull():
				lower, upper = v, v
			case batch.Compare(v, lower) < 0:
				lower = v
			case batch.Compare(v, upper) > 0:
				upper = v
			}
		}
		if t.Equals(iceberg.PrimitiveTypes.UUID) && lower != upper {
			// Readers disagree on the order of UUIDs, and take missing bounds to
			// mean all null. Only a manifest without summaries is safe for all.
			return nil
		}
		summaries[i].Lower, summaries[i].Upper = batch.EncodeBound(t, lower), batch.EncodeBound(t, upper)
	}
	return summaries
}
