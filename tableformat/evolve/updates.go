package evolve

import (
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/partition"
)

// lastAddedID refers to the id that the catalog assigns to the schema, spec or sort order that this commit adds.
const lastAddedID = -1

// planDefinitionUpdates validates the draft's schema, spec and sort order, and returns the updates that set them.
func (d *draft) planDefinitionUpdates() ([]table.Update, error) {
	beforeSchema, afterSchema, err := d.planSortOrderUpdates()
	if err != nil {
		return nil, err
	}
	updates := slices.Concat(beforeSchema, d.planSchemaUpdates(), d.planSpecUpdates(), afterSchema)
	if len(updates) == 0 {
		return nil, nil
	}
	if err := checkSchema(d.columns, d.formatVersion); err != nil {
		return nil, err
	}
	return updates, checkPartitionNames(d.columns, slices.Concat(d.partitionFields, d.listHistoricalFields()))
}

// planSchemaUpdates reuses an equal historical schema.
func (d *draft) planSchemaUpdates() []table.Update {
	current, nextID := d.base.CurrentSchema(), 0
	for _, old := range d.base.Schemas() {
		nextID = max(nextID, old.ID+1)
	}
	requested := iceberg.NewSchemaWithIdentifiers(nextID, d.identifierFieldIDs, d.columns.toChildFields()...)
	if isSameSchema(requested, current) {
		return nil
	}
	for _, old := range d.base.Schemas() {
		if isSameSchema(requested, old) {
			return []table.Update{table.NewSetCurrentSchemaUpdate(old.ID)}
		}
	}
	return []table.Update{table.NewAddSchemaUpdate(requested), table.NewSetCurrentSchemaUpdate(lastAddedID)}
}

// planSpecUpdates reuses a historical spec with the same sources, transforms and names.
func (d *draft) planSpecUpdates() []table.Update {
	current, nextID := d.base.PartitionSpec(), 0
	for _, old := range d.base.PartitionSpecs() {
		nextID = max(nextID, old.ID()+1)
	}
	requested := iceberg.NewPartitionSpecID(nextID, d.partitionFields...)
	if requested.CompatibleWith(&current) {
		return nil
	}
	for _, old := range d.base.PartitionSpecs() {
		if requested.CompatibleWith(&old) {
			return []table.Update{table.NewSetDefaultSpecUpdate(old.ID())}
		}
	}
	addSpec := table.NewAddPartitionSpecUpdate(new(partition.PrepareForJSON(requested)), false)
	return []table.Update{addSpec, table.NewSetDefaultSpecUpdate(lastAddedID)}
}
