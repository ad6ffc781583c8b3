package predicate

import (
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// maxFilterCount is low because each filter costs one pass over the manifests that it does not exclude.
const maxFilterCount = 8

// ListPartitionFilters returns filters for pruning manifests: each matching row satisfies at least one. A nil
// filter matches all rows. The result is empty if the predicate matches no row.
func (p Predicate) ListPartitionFilters() []partition.Filter { return p.root.listFilters() }

func (n node) listFilters() []partition.Filter {
	matchAll := []partition.Filter{nil}
	if n.leaf != nil {
		terms, isComplete := n.leaf.listTerms()
		if !isComplete {
			return matchAll
		}
		return slices.Collect(slices.Chunk(partition.Filter(terms), 1))
	}
	if n.isOr {
		var filters []partition.Filter
		for _, child := range n.children {
			filters = append(filters, child.listFilters()...)
			if len(filters) > maxFilterCount || slices.ContainsFunc(filters, func(f partition.Filter) bool { return f == nil }) {
				return matchAll
			}
		}
		return filters
	}
	filters := matchAll
	for _, child := range n.children {
		factors := child.listFilters()
		if len(filters)*len(factors) > maxFilterCount {
			continue
		}
		var products []partition.Filter
		for _, filter := range filters {
			for _, factor := range factors {
				products = append(products, slices.Concat(filter, factor))
			}
		}
		filters = products
	}
	return filters
}

// listTerms returns a few terms of which each matching row satisfies one.
func (l *leaf) listTerms() (terms []partition.Term, isComplete bool) {
	if _, isNested := l.valueType.(iceberg.NestedType); isNested || l.castParser != nil || l.values.hasMinimum {
		return nil, false
	}
	field := l.column
	values, isComplete := l.values.listValues(l.valueType, maxFilterCount)
	for _, transform := range []iceberg.Transform{iceberg.DayTransform{}, iceberg.MonthTransform{}, iceberg.YearTransform{}} {
		if !isComplete && batch.GetUnitsPerDay(l.valueType) > 0 {
			field.Transform = transform
			values, isComplete = l.values.listPeriods(field)
		}
	}
	if l.values.hasNull {
		values = append(values, batch.Value{})
	}
	for _, value := range values {
		terms = append(terms, partition.Term{Field: field, Value: value})
	}
	return terms, isComplete
}

// listPeriods returns the values of a time transform from the lowest to the highest value of a set without hasMinimum.
func (s valueSet) listPeriods(field partition.Field) (periods []batch.Value, isComplete bool) {
	// Partition values before 1970 are unreliable; see getSourceInterval.
	if len(s.boundaries)%2 == 1 || s.boundaries[0].Int() < 0 {
		return nil, false
	}
	first, firstErr := field.Apply(s.boundaries[0])
	last, lastErr := field.Apply(batch.Int(s.boundaries[len(s.boundaries)-1].Int() - 1))
	if firstErr != nil || lastErr != nil {
		return nil, false
	}
	return valueSet{boundaries: []batch.Value{first, batch.Int(last.Int() + 1)}}.listValues(iceberg.PrimitiveTypes.Int64, maxFilterCount)
}
