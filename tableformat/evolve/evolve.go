// Package evolve converts edits of a table's columns, partition spec, sort order and properties into
// the requirements and updates of one commit. It does no I/O.
//
// Edits are applied in order to a draft, which is then compared with the table. So any number of
// edits adds at most one spec, and edits that cancel out commit nothing.
//
// Ids, names and validation follow Iceberg's Java library. Java validates every historical spec against
// the current schema when it loads a table, so a change that it would reject can make the table unreadable in Spark.
package evolve

import (
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/partition"
)

// Edit is one change to a table's definition.
type Edit interface {
	apply(*draft) error
}

// draft is a table's definition while it is being edited.
type draft struct {
	base                 table.Metadata
	formatVersion        int
	columns              *schemaNode
	lastColumnID         int
	partitionFields      []iceberg.PartitionField
	lastPartitionFieldID int
	identifierFieldIDs   []int
	sortFields           []table.SortField
	properties           iceberg.Properties
}

// Plan returns the commit that applies edits to metadata. It has no updates if the edits change nothing.
func Plan(metadata table.Metadata, edits []Edit) (_ []table.Requirement, _ []table.Update, err error) {
	defer errkind.Recover(&err)
	d := newDraft(metadata)
	for _, edit := range edits {
		if err := edit.apply(d); err != nil {
			return nil, nil, err
		}
	}

	var updates []table.Update
	if d.formatVersion != metadata.Version() {
		updates = append(updates, table.NewUpgradeFormatVersionUpdate(d.formatVersion))
	}
	definitionUpdates, err := d.planDefinitionUpdates()
	if err != nil {
		return nil, nil, err
	}
	updates = slices.Concat(updates, definitionUpdates, d.planPropertyUpdates())

	requirements := []table.Requirement{table.AssertTableUUID(metadata.TableUUID())}
	if len(definitionUpdates) > 0 {
		// The schema, the spec and the sort order were validated against each other, so none may change concurrently.
		requirements = append(requirements,
			table.AssertCurrentSchemaID(metadata.CurrentSchema().ID),
			table.AssertLastAssignedFieldID(metadata.LastColumnID()),
			table.AssertDefaultSortOrderID(metadata.DefaultSortOrder()),
			table.AssertDefaultSpecID(metadata.DefaultPartitionSpec()))
		if lastID := metadata.LastPartitionSpecID(); lastID != nil {
			requirements = append(requirements, table.AssertLastAssignedPartitionID(*lastID))
		}
	}
	return requirements, updates, nil
}

func newDraft(metadata table.Metadata) *draft {
	d := &draft{
		base:                 metadata,
		formatVersion:        metadata.Version(),
		columns:              newSchemaTree(metadata.CurrentSchema().Fields()),
		lastColumnID:         metadata.LastColumnID(),
		partitionFields:      partition.GetUnboundFields(metadata.PartitionSpec()),
		lastPartitionFieldID: iceberg.PartitionDataIDStart - 1,
		identifierFieldIDs:   slices.Clone(metadata.CurrentSchema().IdentifierFieldIDs),
		sortFields:           ListSortFields(metadata.SortOrder()),
		properties:           iceberg.Properties{},
	}
	maps.Copy(d.properties, metadata.Properties())
	if lastID := metadata.LastPartitionSpecID(); lastID != nil {
		d.lastPartitionFieldID = max(d.lastPartitionFieldID, *lastID)
	}
	for _, field := range d.listHistoricalFields() {
		d.lastPartitionFieldID = max(d.lastPartitionFieldID, field.FieldID)
	}
	return d
}

// listHistoricalFields returns the fields of every committed spec, with duplicates.
func (d *draft) listHistoricalFields() []iceberg.PartitionField {
	var fields []iceberg.PartitionField
	for _, spec := range d.base.PartitionSpecs() {
		fields = append(fields, partition.GetUnboundFields(spec)...)
	}
	return fields
}
