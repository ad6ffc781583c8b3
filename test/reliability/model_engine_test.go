package reliability

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"icefs/test/must"
)

// engineTable is one version of a table as another engine loads it from a Hadoop catalog.
// It commits directly to the warehouse, with iceberg-go's writers and no code of icefs.
type engineTable struct {
	engineMetadata
	metadataPath string
	version      int
	// document has every key of the metadata file, so that a commit keeps those that it does not change.
	document  map[string]json.RawMessage
	manifests []engineManifest
	// schema has every column that the table ever had, since old specs and equality deletes use dropped ones.
	schema *iceberg.Schema
}

type engineMetadata struct {
	FormatVersion      int                      `json:"format-version"`
	Location           string                   `json:"location"`
	LastUpdatedMillis  int64                    `json:"last-updated-ms"`
	LastSequenceNumber int64                    `json:"last-sequence-number"`
	NextRowID          int64                    `json:"next-row-id"`
	SchemaID           int                      `json:"current-schema-id"`
	Schemas            []*iceberg.Schema        `json:"schemas"`
	SpecID             int                      `json:"default-spec-id"`
	Specs              []*iceberg.PartitionSpec `json:"partition-specs"`
	Properties         map[string]string        `json:"properties"`
	SnapshotID         int64                    `json:"current-snapshot-id"`
	Snapshots          []table.Snapshot         `json:"snapshots"`
}

type engineManifest struct {
	file        iceberg.ManifestFile
	liveEntries []iceberg.ManifestEntry
}

func loadEngineTable(location string) *engineTable {
	e := &engineTable{}
	for _, file := range must.Get(os.ReadDir(filepath.Join(location, "metadata"))) {
		var version int
		if _, err := fmt.Sscanf(file.Name(), "v%d.metadata.json", &version); err == nil && version > e.version {
			e.version, e.metadataPath = version, filepath.Join(location, "metadata", file.Name())
		}
	}
	text := must.Get(os.ReadFile(e.metadataPath))
	must.Do(json.Unmarshal(text, &e.document))
	must.Do(json.Unmarshal(text, &e.engineMetadata))
	e.schema = mergeSchemas(e.Schemas, e.SchemaID)
	for _, snapshot := range e.Snapshots {
		if snapshot.SnapshotID != e.SnapshotID {
			continue
		}
		for _, file := range must.Get(snapshot.Manifests(icebergio.LocalFS{})) {
			manifest := engineManifest{file: file}
			for entry, err := range file.Entries(icebergio.LocalFS{}, true) {
				manifest.liveEntries = append(manifest.liveEntries, must.Get(entry, err))
			}
			e.manifests = append(e.manifests, manifest)
		}
	}
	return e
}

// mergeSchemas gives each field its newest type, and a unique name if the current schema lacks it.
func mergeSchemas(schemas []*iceberg.Schema, currentID int) *iceberg.Schema {
	fields := map[int]iceberg.NestedField{}
	var current []iceberg.NestedField
	for _, schema := range schemas {
		for _, field := range schema.Fields() {
			field.Name = fmt.Sprintf("dropped_%d", field.ID)
			fields[field.ID] = field
		}
		if schema.ID == currentID {
			current = schema.Fields()
		}
	}
	for _, field := range current {
		fields[field.ID] = field
	}
	return iceberg.NewSchema(currentID, slices.SortedFunc(maps.Values(fields), func(a, b iceberg.NestedField) int { return a.ID - b.ID })...)
}

func (e *engineTable) getSpec(id int) *iceberg.PartitionSpec {
	return e.Specs[slices.IndexFunc(e.Specs, func(spec *iceberg.PartitionSpec) bool { return spec.ID() == id })]
}

func (e *engineTable) listEntries(content iceberg.ManifestEntryContent) (entries []iceberg.ManifestEntry) {
	for _, manifest := range e.manifests {
		for _, entry := range manifest.liveEntries {
			if entry.DataFile().ContentType() == content {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

func (e *engineTable) newPath(directory, suffix string) string {
	must.Do(os.MkdirAll(filepath.Join(e.Location, directory), 0o755))
	return filepath.Join(e.Location, directory, uuid.NewString()+suffix)
}

// engineChange is the content of one snapshot.
type engineChange struct {
	operation      table.Operation
	added, removed []iceberg.DataFile
	// sequenceNumber is the data sequence number of the added files. If it is nil they inherit the snapshot's.
	sequenceNumber *int64
}

func (e *engineTable) commitChange(change engineChange) {
	snapshot := table.Snapshot{
		SnapshotID: 1 + rand.Int64N(1<<62), TimestampMs: time.Now().UnixMilli(), SchemaID: &e.SchemaID,
		ManifestList: e.newPath("metadata", "-list.avro"), Summary: e.buildSummary(change),
	}
	if e.SnapshotID > 0 {
		snapshot.ParentSnapshotID = &e.SnapshotID
	}
	var list bytes.Buffer
	var writer *iceberg.ManifestListWriter
	if e.FormatVersion > 1 {
		snapshot.SequenceNumber = e.LastSequenceNumber + 1
		e.setKey("last-sequence-number", snapshot.SequenceNumber)
	}
	switch e.FormatVersion {
	case 1:
		writer = must.Get(iceberg.NewManifestListWriterV1(&list, snapshot.SnapshotID, snapshot.ParentSnapshotID))
	case 2:
		writer = must.Get(iceberg.NewManifestListWriterV2(&list, snapshot.SnapshotID, snapshot.SequenceNumber, snapshot.ParentSnapshotID))
	default:
		writer = must.Get(iceberg.NewManifestListWriterV3(&list, snapshot.SnapshotID, snapshot.SequenceNumber, e.NextRowID, snapshot.ParentSnapshotID))
	}
	must.Do(writer.AddManifests(e.writeManifests(snapshot.SnapshotID, change)))
	must.Do(writer.Close())
	must.Do(os.WriteFile(snapshot.ManifestList, list.Bytes(), 0o644))
	if nextRowID := writer.NextRowID(); nextRowID != nil {
		snapshot.FirstRowID, snapshot.AddedRows = &e.NextRowID, new(*nextRowID-e.NextRowID)
		e.setKey("next-row-id", *nextRowID)
	}
	e.publishSnapshot(snapshot)
}

// writeManifests returns the manifests of the new snapshot: one for each added file, and the parent's without the removed files.
func (e *engineTable) writeManifests(snapshotID int64, change engineChange) (files []iceberg.ManifestFile) {
	for _, file := range change.added {
		entry := iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &snapshotID, change.sequenceNumber, nil, file)
		files = append(files, e.writeManifest(snapshotID, file, func(writer *iceberg.ManifestWriter) { must.Do(writer.Add(entry)) }))
	}
	isRemoved := func(entry iceberg.ManifestEntry) bool { return slices.Contains(change.removed, entry.DataFile()) }
	for _, manifest := range e.manifests {
		switch {
		case slices.ContainsFunc(manifest.liveEntries, isRemoved):
			files = append(files, e.writeManifest(snapshotID, manifest.liveEntries[0].DataFile(), func(writer *iceberg.ManifestWriter) {
				for _, entry := range manifest.liveEntries {
					if isRemoved(entry) {
						must.Do(writer.Delete(entry))
					} else {
						must.Do(writer.Existing(entry))
					}
				}
			}))
		case len(manifest.liveEntries) > 0:
			files = append(files, manifest.file)
		}
	}
	return files
}

// writeManifest writes a manifest with the spec and content type of firstFile.
func (e *engineTable) writeManifest(snapshotID int64, firstFile iceberg.DataFile, addEntries func(*iceberg.ManifestWriter)) iceberg.ManifestFile {
	content := iceberg.ManifestContentDeletes
	if firstFile.ContentType() == iceberg.EntryContentData {
		content = iceberg.ManifestContentData
	}
	var encoded bytes.Buffer
	writer := must.Get(iceberg.NewManifestWriter(e.FormatVersion, &encoded, *e.getSpec(int(firstFile.SpecID())), e.schema, snapshotID,
		iceberg.WithManifestWriterContent(content)))
	addEntries(writer)
	must.Do(writer.Close())
	path := e.newPath("metadata", "-m0.avro")
	must.Do(os.WriteFile(path, encoded.Bytes(), 0o644))
	return must.Get(writer.ToManifestFile(path, int64(encoded.Len())))
}

func (e *engineTable) buildSummary(change engineChange) *table.Summary {
	counts := map[string]int64{"total-data-files": 0, "total-records": 0, "total-delete-files": 0}
	countFile := func(file iceberg.DataFile, prefix string, sign int64) {
		if file.ContentType() == iceberg.EntryContentData {
			counts[prefix+"-data-files"] += sign
			counts[prefix+"-records"] += sign * file.Count()
		} else if prefix != "deleted" {
			counts[prefix+"-delete-files"] += sign
		}
	}
	for _, manifest := range e.manifests {
		for _, entry := range manifest.liveEntries {
			countFile(entry.DataFile(), "total", 1)
		}
	}
	for _, file := range change.added {
		countFile(file, "added", 1)
		countFile(file, "total", 1)
	}
	for _, file := range change.removed {
		countFile(file, "deleted", 1)
		countFile(file, "total", -1)
	}
	summary := &table.Summary{Operation: change.operation, Properties: iceberg.Properties{}}
	for name, value := range counts {
		summary.Properties[name] = strconv.FormatInt(value, 10)
	}
	return summary
}

// publishSnapshot creates the next metadata file exclusively, with snapshot as the head of main.
func (e *engineTable) publishSnapshot(snapshot table.Snapshot) {
	refs := map[string]table.SnapshotRef{}
	if encoded, exists := e.document["refs"]; exists {
		must.Do(json.Unmarshal(encoded, &refs))
	}
	refs[table.MainBranch] = table.SnapshotRef{SnapshotID: snapshot.SnapshotID, SnapshotRefType: table.BranchRef}
	e.setKey("refs", refs)
	e.setKey("current-snapshot-id", snapshot.SnapshotID)
	e.setKey("last-updated-ms", snapshot.TimestampMs)
	e.setKey("properties", e.Properties)
	e.appendToKey("snapshots", &snapshot)
	e.appendToKey("snapshot-log", table.SnapshotLogEntry{SnapshotID: snapshot.SnapshotID, TimestampMs: snapshot.TimestampMs})
	e.appendToKey("metadata-log", table.MetadataLogEntry{MetadataFile: e.metadataPath, TimestampMs: e.LastUpdatedMillis})
	directory, temporaryPath := filepath.Dir(e.metadataPath), e.newPath("metadata", ".tmp")
	must.Do(os.WriteFile(temporaryPath, must.Get(json.Marshal(e.document)), 0o644))
	must.Do(os.Link(temporaryPath, filepath.Join(directory, fmt.Sprintf("v%d.metadata.json", e.version+1))))
	must.Do(os.Remove(temporaryPath))
	must.Do(os.WriteFile(temporaryPath, []byte(strconv.Itoa(e.version+1)), 0o644))
	must.Do(os.Rename(temporaryPath, filepath.Join(directory, "version-hint.text")))
}

func (e *engineTable) setKey(key string, value any) { e.document[key] = must.Get(json.Marshal(value)) }

func (e *engineTable) appendToKey(key string, value any) {
	var values []json.RawMessage
	if encoded, exists := e.document[key]; exists {
		must.Do(json.Unmarshal(encoded, &values))
	}
	e.setKey(key, append(values, must.Get(json.Marshal(value))))
}
