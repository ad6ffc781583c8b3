package datafile

import (
	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// Match says how many of a file's rows satisfy a filter.
type Match int

const (
	// MatchNone means that no row does.
	MatchNone Match = iota
	// MatchSome means that the metadata is inconclusive.
	MatchSome
	// MatchAll means that every row does.
	MatchAll
)

// InferValue returns the value of key in every row of f, if the partition values or column bounds determine it. spec is the
// partition spec of f.
func (f *File) InferValue(spec partition.Spec, key partition.Field) (batch.Value, bool) {
	if v, ok := InferValueFromPartition(spec, f.Partition, key); ok {
		return v, true
	}
	return f.getKeyRange(spec, key).getSingleValue()
}

// InferValueFromPartition is InferValue from partition values alone.
func InferValueFromPartition(spec partition.Spec, values []batch.Value, key partition.Field) (batch.Value, bool) {
	if key.IsVoid() {
		return batch.Value{}, true
	}
	for i, field := range spec.Fields {
		if field.IsEquivalent(key) {
			return values[i], true
		}
	}
	for i, field := range spec.Fields {
		v, ok := deriveValue(field, values[i], key)
		if !ok {
			continue
		}
		if first, _ := deriveValue(field, getLowestActualValue(field, values[i]), key); first == v {
			return v, true
		}
	}
	return batch.Value{}, false
}

// Match evaluates filter on the metadata of f, whose partition spec is spec.
func (f *File) Match(spec partition.Spec, filter partition.Filter) Match {
	result := MatchAll
	for _, term := range filter {
		match := matchPartitionTerm(spec, f.Partition, term)
		if match == MatchSome {
			match = f.getKeyRange(spec, term.Field).matchValue(term.Value)
		}
		result = min(result, match)
	}
	return result
}

// MatchPartition is File.Match from partition values alone.
func MatchPartition(spec partition.Spec, values []batch.Value, filter partition.Filter) Match {
	result := MatchAll
	for _, term := range filter {
		result = min(result, matchPartitionTerm(spec, values, term))
	}
	return result
}

func matchPartitionTerm(spec partition.Spec, values []batch.Value, term partition.Term) Match {
	if v, ok := InferValueFromPartition(spec, values, term.Field); ok {
		if v == term.Value {
			return MatchAll
		}
		return MatchNone
	}
	for i, field := range spec.Fields {
		if !newSingleValueRange(values[i]).MayMatch(field, term) {
			return MatchNone
		}
	}
	return MatchSome
}

func (f *File) getKeyRange(spec partition.Spec, key partition.Field) ValueRange {
	if key.Source == nil {
		return unknownRange
	}
	column := partition.Field{SourceID: key.SourceID, Source: key.Source, Transform: iceberg.IdentityTransform{}}
	return f.GetColumnRange(spec, key.SourceID, key.Source).projectToField(column, key)
}
