package metadata

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/tidwall/gjson"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/partition"
	"icefs/test/must"
)

func newDefinition(properties iceberg.Properties) TableDefinition {
	return TableDefinition{
		Schema:     iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}),
		Properties: properties,
	}
}

// newAppendUpdates returns the updates that add a snapshot to the main branch of m.
func newAppendUpdates(m table.Metadata, id int64) []table.Update {
	snapshot := &table.Snapshot{
		SnapshotID: id, SequenceNumber: m.LastSequenceNumber() + 1, TimestampMs: m.LastUpdatedMillis(),
		ManifestList: fmt.Sprintf("%s/metadata/snap-%d.avro", m.Location(), id),
		Summary:      &table.Summary{Operation: table.OpAppend},
	}
	if parent := m.CurrentSnapshot(); parent != nil {
		snapshot.ParentSnapshotID = &parent.SnapshotID
	}
	if m.Version() >= 3 {
		snapshot.FirstRowID, snapshot.AddedRows = new(m.NextRowID()), new(int64(10))
	}
	return []table.Update{table.NewAddSnapshotUpdate(snapshot), table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0)}
}

func mustApply(m table.Metadata, updates ...table.Update) table.Metadata {
	return must.Get(ApplyUpdates(&Version{Location: "/t/metadata/old.metadata.json", Metadata: m}, nil, updates))
}

func encodeJSON(m table.Metadata) string { return string(must.Get(json.Marshal(m))) }

const metadataWithUnknownFields = `{
  "format-version": 3, "table-uuid": "9c12d441-03fe-4693-9a96-a0705ddf69c1", "location": "/t", "vendor": {"a": [1]},
  "last-sequence-number": 1, "next-row-id": 5, "last-updated-ms": 1000, "last-column-id": 2, "current-schema-id": 0,
  "schemas": [{"type": "struct", "schema-id": 0, "vendor": "schema", "fields": [
    {"id": 1, "name": "id", "required": false, "type": "long", "initial-default": 9007199254740993, "write-default": -9007199254740995},
    {"id": 2, "name": "s", "required": false, "type": "string"}]}],
  "default-spec-id": 0, "partition-specs": [{"spec-id": 0, "fields": []}], "last-partition-id": 999,
  "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
  "current-snapshot-id": 7, "refs": {"main": {"snapshot-id": 7, "type": "branch"}, "a.b": {"snapshot-id": 7, "type": "tag", "vendor": "ref"}},
  "snapshots": [{"snapshot-id": 7, "sequence-number": 1, "timestamp-ms": 1000, "manifest-list": "/t/l.avro", "key-id": "k",
    "first-row-id": 0, "added-rows": 5, "summary": {"operation": "append"}}],
  "statistics": [{"snapshot-id": 7, "statistics-path": "/t/s.puffin", "file-size-in-bytes": 9, "file-footer-size-in-bytes": 4, "blob-metadata": []}],
  "snapshot-log": [{"timestamp-ms": 1000, "snapshot-id": 7}]
}`

func TestUnknownFieldsArePreserved(t *testing.T) {
	m := must.Get(Parse([]byte(metadataWithUnknownFields), nil))
	extendedSchema := iceberg.NewSchema(1, append(m.CurrentSchema().Fields(), iceberg.NestedField{ID: 3, Name: "n", Type: iceberg.PrimitiveTypes.Int32})...)
	m = mustApply(m, append(newAppendUpdates(m, 8), table.NewAddSchemaUpdate(extendedSchema), table.NewSetCurrentSchemaUpdate(-1),
		table.NewSetPropertiesUpdate(iceberg.Properties{`a."b"`: "c"}))...)
	text := encodeJSON(m)
	for path, expected := range map[string]string{
		"vendor": `{"a":[1]}`, "schemas.0.vendor": `"schema"`, `refs.a\.b.vendor`: `"ref"`, "snapshots.0.key-id": `"k"`,
		"statistics.0.statistics-path": `"/t/s.puffin"`, "schemas.1.fields.0.initial-default": "9007199254740993",
		"schemas.1.fields.0.write-default": "-9007199254740995", "next-row-id": "15", "last-column-id": "3",
		"current-snapshot-id": "8", "metadata-log.0.timestamp-ms": "1000", "properties": `{"a.\"b\"":"c"}`,
	} {
		if got := gjson.Get(text, path).Raw; got != expected {
			t.Errorf("%s is %s, expected %s", path, got, expected)
		}
	}
}

func TestIcebergGoParsesEachFormatVersion(t *testing.T) {
	m := must.Get(New("/t", newDefinition(iceberg.Properties{"format-version": "1"})))
	for version := 1; version <= 3; version++ {
		m = mustApply(m, table.NewUpgradeFormatVersionUpdate(version))
		m = mustApply(m, newAppendUpdates(m, int64(version))...)
		text := encodeJSON(m)
		reference, err := table.ParseMetadataString(text)
		if err != nil {
			t.Fatalf("v%d: %v", version, err)
		}
		if !reference.CurrentSnapshot().Equals(*m.CurrentSnapshot()) || reference.LastSequenceNumber() != int64(version-1) {
			t.Errorf("v%d reads back as %v", version, reference.CurrentSnapshot())
		}
		for _, onlyInV1 := range []string{"schema", "partition-spec"} {
			if gjson.Get(text, onlyInV1).Exists() != (version == 1) {
				t.Errorf("v%d: %s is wrongly present or absent", version, onlyInV1)
			}
		}
		if reparsed := must.Get(Parse([]byte(text), nil)); encodeJSON(reparsed) != text {
			t.Errorf("v%d changes when it is read back:\n%s\n%s", version, text, encodeJSON(reparsed))
		}
	}
}

func TestMinimalV1MetadataCanBeUpgraded(t *testing.T) {
	m := must.Get(Parse([]byte(`{"format-version": 1, "location": "/t", "last-updated-ms": 1, "last-column-id": 1,
		"schema": {"type": "struct", "fields": [{"id": 1, "name": "id", "required": false, "type": "long"}]},
		"partition-spec": [{"name": "id", "transform": "identity", "source-id": 1}],
		"current-snapshot-id": 4, "snapshots": [{"snapshot-id": 4, "timestamp-ms": 1, "manifests": ["/t/m.avro"]}]}`), nil))
	reference := must.Get(table.ParseMetadataString(encodeJSON(mustApply(m, table.NewUpgradeFormatVersionUpdate(2)))))
	if fields := partition.GetUnboundFields(reference.PartitionSpec()); len(fields) != 1 || fields[0].FieldID != 1000 || reference.CurrentSnapshot().SnapshotID != 4 {
		t.Errorf("upgraded to %v at %v", fields, reference.CurrentSnapshot())
	}
}

func TestNewAssignsFieldIDsInJavaOrder(t *testing.T) {
	long := iceberg.PrimitiveTypes.Int64
	m := must.Get(New("/t", TableDefinition{
		Schema: iceberg.NewSchema(5,
			iceberg.NestedField{ID: 10, Name: "s", Type: &iceberg.StructType{FieldList: []iceberg.NestedField{{ID: 11, Name: "x", Type: long}}}},
			iceberg.NestedField{ID: 12, Name: "m", Type: &iceberg.MapType{KeyID: 13, KeyType: long, ValueID: 14, ValueType: &iceberg.ListType{ElementID: 15, Element: long}}},
			iceberg.NestedField{ID: 16, Name: "id", Type: long}),
		Spec: iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{11}, FieldID: 1007, Name: "s.x", Transform: iceberg.IdentityTransform{}}),
	}))
	for name, expected := range map[string]int{"s": 1, "m": 2, "id": 3, "s.x": 4, "m.key": 5, "m.value": 6, "m.value.element": 7} {
		if field, _ := m.CurrentSchema().FindFieldByName(name); field.ID != expected {
			t.Errorf("%s has id %d, expected %d", name, field.ID, expected)
		}
	}
	if field := partition.GetUnboundFields(m.PartitionSpec())[0]; field.SourceID() != 4 || field.FieldID != 1000 || m.Version() != 2 || m.LastColumnID() != 7 {
		t.Errorf("got %s", encodeJSON(m))
	}
}

func TestParseReusesUnchangedValues(t *testing.T) {
	known := must.Get(Parse([]byte(metadataWithUnknownFields), nil))
	known = must.Get(Parse([]byte(encodeJSON(known)), nil))
	next := must.Get(Parse([]byte(encodeJSON(mustApply(known, newAppendUpdates(known, 8)...))), known))
	if next.SnapshotByID(7) != known.SnapshotByID(7) || next.CurrentSchema() != known.CurrentSchema() {
		t.Error("what was unchanged has been decoded again")
	}
}

func TestApplyUpdatesDoesNotModifyOtherVersions(t *testing.T) {
	base := must.Get(New("/t", newDefinition(nil)))
	for id := range int64(3) {
		base = mustApply(base, newAppendUpdates(base, id+1)...)
	}
	first := mustApply(base, newAppendUpdates(base, 10)...)
	baseDocument, firstText := encodeJSON(base), encodeJSON(first)
	mustApply(base, append(newAppendUpdates(base, 20), table.NewRemoveSnapshotsUpdate([]int64{1}, false))...)
	if encodeJSON(base) != baseDocument || encodeJSON(first) != firstText {
		t.Error("a version has changed")
	}
}

func TestRemoveSnapshotsTruncatesLogAndRemovesStatistics(t *testing.T) {
	m := must.Get(Parse([]byte(metadataWithUnknownFields), nil))
	for id := int64(8); id <= 10; id++ {
		m = mustApply(m, newAppendUpdates(m, id)...)
	}
	_, err := ApplyUpdates(&Version{Metadata: m}, nil, []table.Update{table.NewRemoveSnapshotsUpdate([]int64{7}, false)})
	if !errors.Is(err, errkind.Invalid) {
		t.Errorf("removing a tagged snapshot: %v", err)
	}
	m = mustApply(m, table.NewRemoveSnapshotRefUpdate("a.b"), table.NewRemoveSnapshotsUpdate([]int64{7, 9}, false))
	if log := slices.Collect(m.SnapshotLogs()); len(log) != 1 || log[0].SnapshotID != 10 {
		t.Errorf("the log is %v", log)
	}
	if remaining := slices.Collect(m.Statistics()); len(remaining) != 0 || len(m.Snapshots()) != 2 {
		t.Errorf("left %v and %v", remaining, m.Snapshots())
	}
}

func TestParseRejectsCorruptMetadata(t *testing.T) {
	for name, text := range map[string]string{
		"empty":            "",
		"truncated":        metadataWithUnknownFields[:len(metadataWithUnknownFields)/2],
		"not an object":    "[]",
		"no fields":        "{}",
		"deep nesting":     strings.Repeat("[", 1<<24),
		"future format":    strings.Replace(metadataWithUnknownFields, `"format-version": 3`, `"format-version": 9`, 1),
		"missing snapshot": strings.Replace(metadataWithUnknownFields, `[{"snapshot-id": 7, "sequence`, `[{"snapshot-id": 6, "sequence`, 1),
		"main differs":     strings.Replace(metadataWithUnknownFields, `"current-snapshot-id": 7`, `"current-snapshot-id": -1`, 1),
		"no manifest list": strings.Replace(metadataWithUnknownFields, `"manifest-list": "/t/l.avro",`, "", 1),
		"no next row id":   strings.Replace(metadataWithUnknownFields, `"next-row-id": 5,`, "", 1),
		"missing schema":   strings.Replace(metadataWithUnknownFields, `"current-schema-id": 0`, `"current-schema-id": 4`, 1),
	} {
		if _, err := Parse([]byte(text), nil); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
