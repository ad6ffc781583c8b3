package metadata

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/partition"
)

// placeholderSourceID is reserved for a metadata column, so no partition field has it as its source-id.
const placeholderSourceID = math.MaxInt32

var (
	sourceIDsPattern = regexp.MustCompile(`"source-ids?"\s*:\s*(\d+|\[[^\]]*\])`)
	zeroPattern      = regexp.MustCompile(`\b0\b`)
)

// decodeConfig is table.ParseMetadataBytes for tables that may be partitioned or sorted by the
// column with field id 0. Java allows that, and iceberg-go rejects it. It modifies fields.
func decodeConfig(fields jsonObject) (table.Metadata, error) {
	hasZero := false
	for _, key := range []string{"partition-spec", "partition-specs"} {
		if text, isReplaced := replaceZeroSourceIDs(fields.getValue(key).Raw); isReplaced {
			fields.setValue(key, text)
			hasZero = true
		}
	}
	restored := &zeroSourceIDMetadata{}
	if _, isReplaced := replaceZeroSourceIDs(fields.getValue("sort-orders").Raw); isReplaced {
		// iceberg-go looks up a sort order's sources in the schema, so a placeholder would fail too.
		if err := restored.extractSortOrders(&fields); err != nil {
			return nil, err
		}
	}
	decoded, err := table.ParseMetadataBytes(append(fields.appendUnclosed(nil), '}'))
	if err != nil || !hasZero && restored.sortOrders == nil {
		return decoded, err
	}
	restored.Metadata = decoded
	if restored.sortOrders == nil {
		restored.sortOrders, restored.sortOrder = decoded.SortOrders(), decoded.SortOrder()
	}
	for _, spec := range decoded.PartitionSpecs() {
		restored.specs = append(restored.specs, restoreZeroSourceIDs(spec))
	}
	return restored, nil
}

func replaceZeroSourceIDs(text string) (_ string, isReplaced bool) {
	replaced := sourceIDsPattern.ReplaceAllStringFunc(text, func(ids string) string {
		return zeroPattern.ReplaceAllString(ids, strconv.Itoa(placeholderSourceID))
	})
	return replaced, replaced != text
}

func restoreZeroSourceIDs(spec iceberg.PartitionSpec) iceberg.PartitionSpec {
	fields := partition.GetUnboundFields(spec)
	for i := range fields {
		fields[i].SourceIDs = slices.Clone(fields[i].SourceIDs)
		for j, id := range fields[i].SourceIDs {
			if id == placeholderSourceID {
				fields[i].SourceIDs[j] = 0
			}
		}
	}
	return iceberg.NewPartitionSpecID(spec.ID(), fields...)
}

// zeroSourceIDMetadata overrides the specs and sort orders that iceberg-go was given.
type zeroSourceIDMetadata struct {
	table.Metadata
	specs      []iceberg.PartitionSpec
	sortOrders []table.SortOrder
	sortOrder  table.SortOrder
}

// extractSortOrders decodes the sort orders of fields, and leaves only the unsorted order there.
func (m *zeroSourceIDMetadata) extractSortOrders(fields *jsonObject) error {
	var orders []table.UnboundSortOrder
	if err := json.Unmarshal([]byte(fields.getValue("sort-orders").Raw), &orders); err != nil {
		return err
	}
	defaultID := int(fields.getValue("default-sort-order-id").Int())
	m.sortOrder = table.UnsortedSortOrder
	for _, order := range orders {
		if m.sortOrders = append(m.sortOrders, order.SortOrder); order.OrderID() == defaultID {
			m.sortOrder = order.SortOrder
		}
	}
	if m.sortOrder.OrderID() != defaultID {
		return fmt.Errorf("default-sort-order-id %d is not in sort-orders", defaultID)
	}
	fields.setValue("sort-orders", `[{"order-id":0,"fields":[]}]`)
	fields.setValue("default-sort-order-id", "0")
	return nil
}

func (m *zeroSourceIDMetadata) PartitionSpecs() []iceberg.PartitionSpec { return slices.Clone(m.specs) }
func (m *zeroSourceIDMetadata) SortOrders() []table.SortOrder           { return slices.Clone(m.sortOrders) }
func (m *zeroSourceIDMetadata) SortOrder() table.SortOrder              { return m.sortOrder }
func (m *zeroSourceIDMetadata) DefaultSortOrder() int                   { return m.sortOrder.OrderID() }

func (m *zeroSourceIDMetadata) PartitionSpec() iceberg.PartitionSpec {
	return *m.PartitionSpecByID(m.DefaultPartitionSpec())
}

func (m *zeroSourceIDMetadata) PartitionSpecByID(id int) *iceberg.PartitionSpec {
	for _, spec := range m.specs {
		if spec.ID() == id {
			return &spec
		}
	}
	return nil
}
