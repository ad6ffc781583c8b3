package metadata

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/partition"
)

// TableDefinition describes a table to create. New reassigns its field ids. The property format-version defaults to 2.
type TableDefinition struct {
	Schema     *iceberg.Schema
	Spec       iceberg.PartitionSpec
	SortFields []table.SortField
	Properties iceberg.Properties
}

// New returns the first metadata of a table at location, with the ids that Java would assign.
func New(location string, definition TableDefinition) (_ table.Metadata, err error) {
	defer func() {
		if err != nil {
			err = errkind.Invalid.Errorf("cannot create the table: %w", err)
		}
	}()
	defer errkind.Recover(&err)
	// Java also sets this property, since older writers default to gzip.
	properties := iceberg.Properties{"write.parquet.compression-codec": "zstd"}
	maps.Copy(properties, definition.Properties)
	version, err := strconv.Atoi(properties.Get(table.PropertyFormatVersion, "2"))
	if err != nil || version < 1 || version > maxFormatVersion {
		return nil, fmt.Errorf("format-version is %q, not 1, 2 or 3", properties[table.PropertyFormatVersion])
	}
	delete(properties, table.PropertyFormatVersion)
	for name := range properties {
		if err := checkPropertyName(name); err != nil {
			return nil, err
		}
	}

	ids := fieldIDAssigner{newIDByOldID: map[int]int{}}
	columns := ids.assignFieldIDs(definition.Schema.Fields())
	var identifiers []int
	for _, id := range definition.Schema.IdentifierFieldIDs {
		identifiers = append(identifiers, ids.newIDByOldID[id])
	}
	schema := iceberg.NewSchemaWithIdentifiers(0, identifiers, columns...)
	if err := checkSchema(schema, version); err != nil {
		return nil, err
	}
	partitions := partition.GetUnboundFields(definition.Spec)
	for i, field := range partitions {
		source, ok := ids.newIDByOldID[field.SourceID()]
		if !ok {
			return nil, fmt.Errorf("partition field %q has no source column", field.Name)
		}
		partitions[i].SourceIDs, partitions[i].FieldID = []int{source}, iceberg.PartitionDataIDStart+i
	}

	order, err := ids.buildSortOrder(definition.SortFields)
	if err != nil {
		return nil, err
	}

	text, err := json.Marshal(struct {
		Version       int                     `json:"format-version"`
		UUID          uuid.UUID               `json:"table-uuid"`
		Location      string                  `json:"location"`
		LastColumn    int                     `json:"last-column-id"`
		CurrentSchema int                     `json:"current-schema-id"`
		Schemas       []*iceberg.Schema       `json:"schemas"`
		DefaultSpec   int                     `json:"default-spec-id"`
		Specs         []iceberg.PartitionSpec `json:"partition-specs"`
		LastPartition int                     `json:"last-partition-id"`
		DefaultOrder  int                     `json:"default-sort-order-id"`
		Orders        []table.SortOrder       `json:"sort-orders"`
		Properties    iceberg.Properties      `json:"properties"`
	}{
		Version: version, UUID: uuid.New(), Location: location,
		LastColumn: ids.lastID, Schemas: []*iceberg.Schema{schema},
		Specs:         []iceberg.PartitionSpec{iceberg.NewPartitionSpec(partitions...)},
		LastPartition: iceberg.PartitionDataIDStart - 1 + len(partitions),
		DefaultOrder:  order.OrderID(), Orders: []table.SortOrder{order}, Properties: properties,
	})
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(parseObject(gjson.ParseBytes(text)))
	if err != nil {
		return nil, err
	}
	b := newBuilder(&document{tableConfig: config, snapshotByID: map[int64]*rawValue[table.Snapshot]{}, refs: map[string]rawValue[table.SnapshotRef]{}})
	return b.document, b.editConfig(func(*jsonObject) {}) // adds v1's schema and partition-spec fields
}

// fieldIDAssigner assigns field ids in Java's order: a struct's fields before any of their children.
type fieldIDAssigner struct {
	lastID       int
	newIDByOldID map[int]int
}

func (r *fieldIDAssigner) allocateID() int {
	r.lastID++
	return r.lastID
}

func (r *fieldIDAssigner) assignFieldIDs(old []iceberg.NestedField) []iceberg.NestedField {
	fields := slices.Clone(old)
	for i := range fields {
		fields[i].ID = r.allocateID()
		r.newIDByOldID[old[i].ID] = fields[i].ID
	}
	for i := range fields {
		fields[i].Type = r.assignNestedIDs(fields[i].Type)
	}
	return fields
}

func (r *fieldIDAssigner) buildSortOrder(old []table.SortField) (table.SortOrder, error) {
	if len(old) == 0 {
		return table.UnsortedSortOrder, nil
	}
	fields := slices.Clone(old)
	for i, field := range fields {
		fields[i].SourceIDs = []int{r.newIDByOldID[field.SourceID()]}
	}
	return table.NewSortOrder(table.InitialSortOrderID, fields)
}

func (r *fieldIDAssigner) assignNestedIDs(t iceberg.Type) iceberg.Type {
	switch t := t.(type) {
	case *iceberg.StructType:
		return &iceberg.StructType{FieldList: r.assignFieldIDs(t.FieldList)}
	case *iceberg.ListType:
		list := *t
		list.ElementID = r.allocateID()
		list.Element = r.assignNestedIDs(t.Element)
		return &list
	case *iceberg.MapType:
		entries := *t
		entries.KeyID, entries.ValueID = r.allocateID(), r.allocateID()
		entries.KeyType, entries.ValueType = r.assignNestedIDs(t.KeyType), r.assignNestedIDs(t.ValueType)
		return &entries
	}
	return t
}
