package rewrite

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/tablestate"
)

// rowClassifier maps each row to the tuple of its values of keys.
type rowClassifier struct {
	keys []partition.Field
	// zone, unless nil, replaces UTC in each key that has local periods.
	zone *time.Location
}

func (c rowClassifier) equals(other rowClassifier) bool {
	return c.zone.String() == other.zone.String() &&
		slices.EqualFunc(c.keys, other.keys, func(a, b partition.Field) bool { return a.IsEquivalent(b) && a.Source.Equals(b.Source) })
}

func (c rowClassifier) formatTuple(tuple []batch.Value, separator string) string {
	terms := make([]string, len(c.keys))
	for i, key := range c.keys {
		if periods := c.newLocalPeriods(i); periods != nil && !tuple[i].IsNull() {
			terms[i] = "the local " + periods.Format(tuple[i])
		} else {
			terms[i] = partition.Term{Field: key, Value: tuple[i]}.FormatDirectoryName()
		}
	}
	return strings.Join(terms, separator)
}

// newLocalPeriods returns nil unless the key at index is evaluated in c.zone.
func (c rowClassifier) newLocalPeriods(index int) *partition.LocalPeriods {
	if c.zone == nil || !c.keys[index].HasLocalPeriods() {
		return nil
	}
	return partition.NewLocalPeriods(c.keys[index], c.zone)
}

// decideTuple returns the tuple of every row of file, if its partition values and bounds determine it.
func (c rowClassifier) decideTuple(spec partition.Spec, file *datafile.File) (tuple []batch.Value, isDecided bool) {
	tuple = make([]batch.Value, len(c.keys))
	for i, key := range c.keys {
		tuple[i], isDecided = file.InferValue(spec, key)
		if periods := c.newLocalPeriods(i); periods != nil && (!isDecided || !tuple[i].IsNull()) {
			span := file.GetColumnRange(spec, key.SourceID, key.Source)
			// A key that is decided and not null excludes nulls, even without a null count.
			if span.MayHaveNull && !isDecided || span.Lower.IsNull() {
				return nil, false
			}
			tuple[i], isDecided = periods.FindCommonPeriod(span.Lower, span.Upper)
		}
		if !isDecided {
			return nil, false
		}
	}
	return tuple, true
}

// scanTuples reads the key columns of a task, and visits the tuples of its live rows that
// are in rows. It may visit a tuple more than once.
func (c rowClassifier) scanTuples(
	ctx context.Context, state *tablestate.State, task datafile.Task, rows rowSet, visit func(key string, tuple []batch.Value) error,
) error {
	var (
		markRows   rowMarker
		groupRows  batchGrouper
		isSelected []bool
	)
	fields := slices.Concat(c.keys, rows.keys, rows.scope.Fields())
	visitBatch := func(schema *iceberg.Schema, b *batch.Batch, liveRows []int32) (err error) {
		if markRows == nil {
			if markRows, err = rows.newMarker(schema); err != nil {
				return err
			}
			if groupRows, err = c.newGrouper(schema); err != nil {
				return err
			}
		}
		isInSet, err := markRows(b)
		if err != nil {
			return err
		}
		isSelected = append(isSelected[:0], make([]bool, b.Len)...)
		for _, row := range liveRows {
			isSelected[row] = isInSet[row]
		}
		groups, err := groupRows(b)
		for _, group := range groups {
			if slices.ContainsFunc(group.Rows, func(row int32) bool { return isSelected[row] }) {
				if err := visit(group.Key, group.Values); err != nil {
					return err
				}
			}
		}
		return err
	}
	return state.Scanner.ScanSourceColumns(ctx, task, state.Metadata.CurrentSchema(), fields, visitBatch)
}

// batchGrouper groups the rows of a batch by tuple. The groups are valid until its next call.
type batchGrouper func(*batch.Batch) ([]partition.Group, error)

// newGrouper computes each local period as an extra column, because other keys may need its source column unchanged.
func (c rowClassifier) newGrouper(schema *iceberg.Schema) (batchGrouper, error) {
	type periodColumn struct {
		sourceID int
		periods  *partition.LocalPeriods
		vector   *batch.Vector
	}
	var periodColumns []periodColumn
	keys, fields := slices.Clone(c.keys), schema.Fields()
	for i, key := range c.keys {
		if periods := c.newLocalPeriods(i); periods != nil {
			field := iceberg.NestedField{ID: -1 - i, Name: key.Name, Type: iceberg.PrimitiveTypes.Int64}
			fields = append(fields, field)
			keys[i] = partition.Field{SourceID: field.ID, Source: field.Type, Transform: iceberg.IdentityTransform{}}
			periodColumns = append(periodColumns, periodColumn{key.SourceID, periods, batch.NewVector(field.Type)})
		}
	}
	grouper, err := partition.NewGrouper(iceberg.NewSchema(0, fields...), keys)
	return func(b *batch.Batch) ([]partition.Group, error) {
		extended := &batch.Batch{Len: b.Len, Columns: slices.Clone(b.Columns)}
		for _, column := range periodColumns {
			source, vector := b.FindLeaf(schema, column.sourceID), column.vector
			vector.Len, vector.Nulls, vector.Int64 = b.Len, source.Nulls, append(vector.Int64[:0], source.Int64...)
			column.periods.ApplyInts(vector.Int64)
			extended.Columns = append(extended.Columns, vector)
		}
		return grouper.Group(extended)
	}, err
}
