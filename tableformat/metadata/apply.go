package metadata

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/partition"
)

// ApplyUpdates returns the successor of base. A failed requirement is errkind.Conflict, and an update that does not apply is
// errkind.Invalid.
func ApplyUpdates(base *Version, requirements []table.Requirement, updates []table.Update) (_ table.Metadata, err error) {
	defer errkind.Recover(&err)
	for _, requirement := range requirements {
		if err := requirement.Validate(base.Metadata); err != nil {
			return nil, errkind.Conflict.Errorf("the table has changed: %w", err)
		}
	}
	previous, err := toDocument(base.Metadata)
	if err != nil {
		return nil, err
	}
	b := newBuilder(previous)
	for _, update := range updates {
		if err := b.applyUpdate(update); err != nil {
			return nil, err
		}
	}
	if base.Location != "" {
		b.appendMetadataLog(base.Location, previous)
	}
	return b.document, nil
}

// builder applies updates in their JSON form, as a REST catalog does.
type builder struct {
	*document
	isSnapshotAdded                    map[int64]bool
	lastAddedSchemaID, lastAddedSpecID int
	lastAddedSortOrderID               int
}

func newBuilder(base *document) *builder {
	next := *base
	// Readers reject a table whose timestamps decrease, so a writer's clock skew must not lower last-updated-ms.
	next.lastUpdatedMs = max(time.Now().UnixMilli(), base.lastUpdatedMs)
	next.snapshots = slices.Clip(base.snapshots)
	next.snapshotLog = slices.Clip(base.snapshotLog)
	next.metadataLog = slices.Clip(base.metadataLog)
	next.snapshotByID = maps.Clone(base.snapshotByID)
	next.refs = maps.Clone(base.refs)
	return &builder{document: &next, isSnapshotAdded: map[int64]bool{}, lastAddedSchemaID: -1, lastAddedSpecID: -1, lastAddedSortOrderID: -1}
}

var updateHandlers = map[string]func(*builder, gjson.Result) error{
	table.UpdateAddSnapshot:          (*builder).addSnapshot,
	table.UpdateSetSnapshotRef:       (*builder).setRef,
	table.UpdateRemoveSnapshotRef:    (*builder).removeRef,
	table.UpdateRemoveSnapshots:      (*builder).removeSnapshots,
	table.UpdateAddSchema:            (*builder).addSchema,
	table.UpdateSetCurrentSchema:     (*builder).setCurrentSchema,
	table.UpdateAddSpec:              (*builder).addSpec,
	table.UpdateSetDefaultSpec:       (*builder).setDefaultSpec,
	table.UpdateAddSortOrder:         (*builder).addSortOrder,
	table.UpdateSetDefaultSortOrder:  (*builder).setDefaultSortOrder,
	table.UpdateSetProperties:        (*builder).setProperties,
	table.UpdateRemoveProperties:     (*builder).removeProperties,
	table.UpdateUpgradeFormatVersion: (*builder).upgradeFormatVersion,
}

func (b *builder) applyUpdate(update table.Update) error {
	apply := updateHandlers[update.Action()]
	if apply == nil {
		return errkind.Unsupported.Errorf("the metadata update %s is not supported", update.Action())
	}
	text, err := json.Marshal(update)
	if err == nil {
		err = apply(b, gjson.ParseBytes(text))
	}
	if err != nil {
		return errkind.Invalid.Errorf("%s: %w", update.Action(), err)
	}
	return nil
}

func (b *builder) addSnapshot(update gjson.Result) error {
	fields := parseObject(update.Get("snapshot"))
	if b.Version() == 1 {
		fields.removeValue("sequence-number")
	}
	entry, err := parseRawValue[table.Snapshot](fields.String())
	if err != nil {
		return err
	}
	snapshot := &entry.value
	if b.snapshotByID[snapshot.SnapshotID] != nil {
		return fmt.Errorf("snapshot %d already exists", snapshot.SnapshotID)
	}
	if b.Version() >= 2 {
		if snapshot.SequenceNumber <= b.lastSequenceNumber {
			return fmt.Errorf("sequence-number %d is not greater than last-sequence-number %d", snapshot.SequenceNumber, b.lastSequenceNumber)
		}
		b.lastSequenceNumber = snapshot.SequenceNumber
	}
	if b.Version() >= 3 {
		if snapshot.FirstRowID == nil || snapshot.AddedRows == nil || *snapshot.FirstRowID < b.nextRowID {
			return fmt.Errorf("the snapshot needs added-rows, and a first-row-id of at least next-row-id %d", b.nextRowID)
		}
		b.nextRowID = *snapshot.FirstRowID + *snapshot.AddedRows
	}
	b.lastUpdatedMs = max(b.lastUpdatedMs, snapshot.TimestampMs)
	b.snapshots = append(b.snapshots, &entry)
	b.snapshotByID[snapshot.SnapshotID] = &entry
	b.isSnapshotAdded[snapshot.SnapshotID] = true
	return nil
}

func (b *builder) setRef(update gjson.Result) error {
	fields := parseObject(update)
	fields.removeValue("action")
	name := fields.removeValue("ref-name").Str
	ref, err := parseRawValue[table.SnapshotRef](fields.String())
	if err != nil {
		return err
	}
	id := ref.value.SnapshotID
	snapshot := b.SnapshotByID(id)
	if snapshot == nil {
		return fmt.Errorf("the table has no snapshot %d", id)
	}
	if name == table.MainBranch {
		if ref.value.SnapshotRefType != table.BranchRef {
			return fmt.Errorf("%s must be a branch", name)
		}
		if b.CurrentSnapshot() != snapshot {
			sinceMs := b.lastUpdatedMs
			if b.isSnapshotAdded[id] {
				sinceMs = snapshot.TimestampMs
			}
			b.snapshotLog = append(b.snapshotLog, &rawValue[table.SnapshotLogEntry]{
				value:   table.SnapshotLogEntry{SnapshotID: id, TimestampMs: sinceMs},
				rawJSON: fmt.Sprintf(`{"timestamp-ms":%d,"snapshot-id":%d}`, sinceMs, id),
			})
		}
	}
	b.refs[name] = ref
	return nil
}

func (b *builder) removeRef(update gjson.Result) error {
	delete(b.refs, update.Get("ref-name").Str)
	return nil
}

func (b *builder) removeSnapshots(update gjson.Result) error {
	for _, id := range update.Get("snapshot-ids").Array() {
		delete(b.snapshotByID, id.Int())
	}
	isRemoved := func(id int64) bool { return b.snapshotByID[id] == nil }
	for name, ref := range b.refs {
		if isRemoved(ref.value.SnapshotID) {
			return fmt.Errorf("snapshot %d is still in use by %q", ref.value.SnapshotID, name)
		}
	}
	b.snapshots = slices.DeleteFunc(slices.Clone(b.snapshots), func(s *rawValue[table.Snapshot]) bool {
		return isRemoved(s.value.SnapshotID)
	})
	// Drop the log up to the last removed snapshot: across a gap, time travel would return the snapshot before the gap.
	for i, entry := range slices.Backward(b.snapshotLog) {
		if isRemoved(entry.value.SnapshotID) {
			b.snapshotLog = b.snapshotLog[i+1:]
			break
		}
	}
	return b.editConfig(func(fields *jsonObject) {
		for _, key := range []string{"statistics", "partition-statistics"} {
			if files := splitArray(fields.getValue(key)); len(files) > 0 {
				fields.setValue(key, formatArray(slices.DeleteFunc(files, func(file string) bool {
					return isRemoved(gjson.Get(file, "snapshot-id").Int())
				})))
			}
		}
	})
}

// editConfig edits the JSON fields of the tableConfig and decodes them again, which also validates them.
func (b *builder) editConfig(edit func(*jsonObject)) error {
	fields := slices.Clone(b.fields)
	if err := b.addV1Defaults(&fields); err != nil {
		return err
	}
	edit(&fields)
	if fields.getValue("format-version").Int() == 1 {
		fields.setValue("schema", findByID(fields.getValue("schemas"), "schema-id", fields.getValue("current-schema-id")).Raw)
		fields.setValue("partition-spec", findByID(fields.getValue("partition-specs"), "spec-id", fields.getValue("default-spec-id")).Get("fields").Raw)
	} else {
		fields.removeValue("schema")
		fields.removeValue("partition-spec")
	}
	config, err := b.withFields(fields)
	if err != nil {
		return err
	}
	b.tableConfig = config
	return nil
}

// addV1Defaults adds the fields that are optional in format version 1.
func (b *builder) addV1Defaults(fields *jsonObject) error {
	if b.Version() > 1 {
		return nil
	}
	var errs []error
	setDefault := func(key string, value any) {
		if fields.getValue(key).Type == gjson.Null {
			text, err := json.Marshal(value)
			fields.setValue(key, string(text))
			errs = append(errs, err)
		}
	}
	if first := fields.getValue("partition-specs").Get("0.fields.0"); first.Exists() && !first.Get("field-id").Exists() {
		fields.removeValue("partition-specs")
	}
	setDefault("table-uuid", uuid.New())
	setDefault("schemas", b.schemas)
	setDefault("current-schema-id", b.currentSchema.ID)
	var specs []iceberg.PartitionSpec
	for _, spec := range b.PartitionSpecs() {
		specs = append(specs, partition.PrepareForJSON(spec))
	}
	setDefault("partition-specs", specs)
	setDefault("default-spec-id", b.DefaultPartitionSpec())
	setDefault("last-partition-id", b.LastPartitionSpecID())
	setDefault("sort-orders", b.SortOrders())
	setDefault("default-sort-order-id", b.DefaultSortOrder())
	return errors.Join(errs...)
}

func findByID(list gjson.Result, key string, id gjson.Result) gjson.Result {
	for _, item := range list.Array() {
		if item.Get(key).Int() == id.Int() {
			return item
		}
	}
	return gjson.Result{}
}

// appendWithID appends item to the list under listKey, with id as its idKey.
func appendWithID(fields *jsonObject, listKey string, item gjson.Result, idKey string, id int) {
	numbered := parseObject(item)
	numbered.setValue(idKey, strconv.Itoa(id))
	fields.setValue(listKey, formatArray(append(splitArray(fields.getValue(listKey)), numbered.String())))
}

func (b *builder) addSchema(update gjson.Result) error {
	text := update.Get("schema")
	schema := new(iceberg.Schema)
	if err := json.Unmarshal([]byte(text.Raw), schema); err != nil {
		return err
	}
	schema = withExactDefaults(schema, text)
	id := 0
	for _, existing := range b.schemas {
		if existing.Equals(schema) {
			b.lastAddedSchemaID = existing.ID
			return nil
		}
		id = max(id, existing.ID+1)
	}
	if err := checkSchema(schema, b.Version()); err != nil {
		return err
	}
	b.lastAddedSchemaID = id
	return b.editConfig(func(fields *jsonObject) {
		appendWithID(fields, "schemas", text, "schema-id", id)
		fields.setValue("last-column-id", strconv.Itoa(max(b.LastColumnID(), schema.HighestFieldID())))
	})
}

// checkSchema rejects the types and default values that formatVersion does not support.
func checkSchema(schema *iceberg.Schema, formatVersion int) error {
	validator, err := table.NewMetadataBuilder(formatVersion)
	if err != nil {
		return err
	}
	return validator.AddSchema(schema)
}

func (b *builder) setCurrentSchema(update gjson.Result) error {
	return b.setSelectedID("current-schema-id", update.Get("schema-id"), b.lastAddedSchemaID)
}

func (b *builder) addSpec(update gjson.Result) error {
	text := update.Get("spec")
	var spec iceberg.UnboundPartitionSpec // accepts the source id 0
	if err := json.Unmarshal([]byte(text.Raw), &spec); err != nil {
		return err
	}
	id := 0
	for _, existing := range b.PartitionSpecs() {
		if slices.EqualFunc(partition.GetUnboundFields(existing), partition.GetUnboundFields(spec.PartitionSpec), iceberg.PartitionField.Equals) {
			b.lastAddedSpecID = existing.ID()
			return nil
		}
		id = max(id, existing.ID()+1)
	}
	b.lastAddedSpecID = id
	return b.editConfig(func(fields *jsonObject) {
		appendWithID(fields, "partition-specs", text, "spec-id", id)
		fields.setValue("last-partition-id", strconv.Itoa(max(*b.LastPartitionSpecID(), spec.LastAssignedFieldID())))
	})
}

func (b *builder) setDefaultSpec(update gjson.Result) error {
	return b.setSelectedID("default-spec-id", update.Get("spec-id"), b.lastAddedSpecID)
}

// addSortOrder keeps the id in the update, which must be unused.
func (b *builder) addSortOrder(update gjson.Result) error {
	text := update.Get("sort-order")
	id := int(text.Get("order-id").Int())
	if slices.ContainsFunc(b.SortOrders(), func(existing table.SortOrder) bool { return existing.OrderID() == id }) {
		return fmt.Errorf("sort order %d already exists", id)
	}
	b.lastAddedSortOrderID = id
	return b.editConfig(func(fields *jsonObject) { appendWithID(fields, "sort-orders", text, "order-id", id) })
}

func (b *builder) setDefaultSortOrder(update gjson.Result) error {
	return b.setSelectedID("default-sort-order-id", update.Get("sort-order-id"), b.lastAddedSortOrderID)
}

// setSelectedID sets the field key to id. The id -1 means lastAdded, which is negative if this commit has added none.
func (b *builder) setSelectedID(key string, id gjson.Result, lastAdded int) error {
	selectedID := int(id.Int())
	if selectedID == -1 {
		selectedID = lastAdded
	}
	if selectedID < 0 {
		return fmt.Errorf("%s is -1 (last added), but this commit adds no schema, partition spec or sort order", key)
	}
	return b.editConfig(func(fields *jsonObject) { fields.setValue(key, strconv.Itoa(selectedID)) })
}

func (b *builder) setProperties(update gjson.Result) error {
	changes := parseObject(update.Get("updates"))
	for _, change := range changes {
		if err := checkPropertyName(change.key); err != nil {
			return err
		}
	}
	return b.editProperties(func(properties *jsonObject) {
		for _, change := range changes {
			properties.setValue(change.key, change.rawJSON)
		}
	})
}

func checkPropertyName(name string) error {
	if slices.Contains(table.ReservedProperties[:], name) {
		return fmt.Errorf("the property name %q is reserved", name)
	}
	return nil
}

func (b *builder) removeProperties(update gjson.Result) error {
	return b.editProperties(func(properties *jsonObject) {
		for _, key := range update.Get("removals").Array() {
			properties.removeValue(key.Str)
		}
	})
}

func (b *builder) editProperties(edit func(*jsonObject)) error {
	return b.editConfig(func(fields *jsonObject) {
		properties := parseObject(fields.getValue("properties"))
		edit(&properties)
		fields.setValue("properties", properties.String())
	})
}

func (b *builder) upgradeFormatVersion(update gjson.Result) error {
	version := int(update.Get("format-version").Int())
	if version < b.Version() || version > maxFormatVersion {
		return fmt.Errorf("cannot change format-version from %d to %d; it can only be raised, up to %d", b.Version(), version, maxFormatVersion)
	}
	return b.editConfig(func(fields *jsonObject) { fields.setValue("format-version", strconv.Itoa(version)) })
}
