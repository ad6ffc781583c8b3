package evolve

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// SortTerm is one field of a sort order.
type SortTerm struct {
	Term      Term
	Direction table.SortDirection
	NullOrder table.NullOrder
}

// GetDefaultNullOrder follows Spark, in which null is the smallest value.
func GetDefaultNullOrder(direction table.SortDirection) table.NullOrder {
	if direction == table.SortDESC {
		return table.NullsLast
	}
	return table.NullsFirst
}

// String formats t as in a statement, without the defaults.
func (t SortTerm) String() string {
	text := t.Term.String()
	if t.Direction == table.SortDESC {
		text += " desc"
	}
	if t.NullOrder != GetDefaultNullOrder(t.Direction) {
		text += " " + strings.ReplaceAll(string(t.NullOrder), "-", " ")
	}
	return text
}

// SetSortOrder replaces the table's sort order. Without terms, it makes the table unsorted.
type SetSortOrder struct{ Terms []SortTerm }

func (e SetSortOrder) apply(d *draft) (err error) {
	d.sortFields, err = bindSortTerms(d.columns, e.Terms)
	return err
}

// DefineSortOrder returns the sort fields of a new table.
func DefineSortOrder(schema *iceberg.Schema, terms []SortTerm) ([]table.SortField, error) {
	return bindSortTerms(newSchemaTree(schema.Fields()), terms)
}

func bindSortTerms(root *schemaNode, terms []SortTerm) (fields []table.SortField, err error) {
	for _, t := range terms {
		source, err := findTermSource(root, t.Term, "sort")
		if err != nil {
			return nil, err
		}
		fields = append(fields, table.SortField{SourceIDs: []int{source.ID}, Transform: t.Term.Transform, Direction: t.Direction, NullOrder: t.NullOrder})
	}
	return fields, nil
}

// ListSortTerms describes the table's sort order with the current column names.
func ListSortTerms(m table.Metadata) (terms []SortTerm) {
	for _, field := range m.SortOrder().Fields() {
		term, _ := FindTerm(iceberg.PartitionField{SourceIDs: field.SourceIDs, Transform: field.Transform}, m.CurrentSchema())
		terms = append(terms, SortTerm{term, field.Direction, field.NullOrder})
	}
	return terms
}

// ListSortFields returns a copy of the fields of order.
func ListSortFields(order table.SortOrder) (fields []table.SortField) {
	for _, field := range order.Fields() {
		fields = append(fields, field)
	}
	return fields
}

// planSortOrderUpdates returns the updates that precede a change of the schema, and those that follow it. Each update
// must leave a default sort order whose columns exist.
func (d *draft) planSortOrderUpdates() (before, after []table.Update, err error) {
	current := ListSortFields(d.base.SortOrder())
	if slices.EqualFunc(d.sortFields, current, table.SortField.Equals) {
		return nil, nil, nil
	}
	schema := iceberg.NewSchema(0, d.columns.toChildFields()...)
	hasDroppedSource := slices.ContainsFunc(current, func(field table.SortField) bool {
		_, exists := schema.FindTypeByID(field.SourceID())
		return !exists
	})
	if len(d.sortFields) == 0 || hasDroppedSource {
		before, err = d.planDefaultSortOrder(nil)
	}
	if len(d.sortFields) > 0 && err == nil {
		after, err = d.planDefaultSortOrder(d.sortFields)
	}
	return before, after, err
}

// planDefaultSortOrder reuses an equal historical order.
func (d *draft) planDefaultSortOrder(fields []table.SortField) ([]table.Update, error) {
	nextID := table.InitialSortOrderID
	for _, old := range d.base.SortOrders() {
		if slices.EqualFunc(fields, ListSortFields(old), table.SortField.Equals) {
			return []table.Update{table.NewSetDefaultSortOrderUpdate(old.OrderID())}, nil
		}
		nextID = max(nextID, old.OrderID()+1)
	}
	var order table.UnboundSortOrder // Unlike table.NewSortOrder, its decoder accepts the source id 0.
	if order.SortOrder = table.UnsortedSortOrder; len(fields) > 0 {
		text, err := json.Marshal(struct {
			ID     int               `json:"order-id"`
			Fields []table.SortField `json:"fields"`
		}{nextID, fields})
		if err == nil {
			err = json.Unmarshal(text, &order)
		}
		if err != nil {
			return nil, err
		}
	}
	return []table.Update{table.NewAddSortOrderUpdate(&order.SortOrder), table.NewSetDefaultSortOrderUpdate(lastAddedID)}, nil
}
