package rewrite

import (
	"context"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/predicate"
	"icefs/tableformat/tablestate"
)

// OverwriteMode selects the rows of a scope that an Overwrite replaces.
type OverwriteMode int

const (
	// OverwritePartitions replaces the rows that have the same values of Keys as a new row.
	OverwritePartitions OverwriteMode = iota + 1
	// OverwriteAll replaces all rows.
	OverwriteAll
)

// Overwrite is a tableformat.Overwriter.
type Overwrite struct {
	Mode OverwriteMode
	// Scope limits the rows to replace.
	Scope partition.Filter
	// Where limits the rows that OverwriteAll replaces, which it then deletes in the
	// table's write.delete.mode. The overwrite fails unless every new row matches it.
	Where predicate.Predicate
	// Keys define the partitions of OverwritePartitions.
	Keys []partition.Field
	// ListGuardSpecs, if set, is called for each attempt of OverwritePartitions. The overwrite fails if it
	// would remove a live row that it would keep with the fields of those specs added to Keys.
	// The fields must be bound to the state's current schema, and not void.
	ListGuardSpecs func(context.Context, *tablestate.State) ([]partition.Spec, error)
	// IsProtected, if set, reports the data files whose rows must not be replaced.
	IsProtected func(location string) bool
}

// NewPlanner implements tableformat.Overwriter.
func (o Overwrite) NewPlanner(
	t *tableformat.Table, pending *commit.PendingSnapshot, w tableformat.Write, added []*datafile.File,
) (commit.Planner, error) {
	summary, isByPartition := map[string]string{}, o.Mode != OverwriteAll
	maps.Copy(summary, w.Summary)
	switch {
	case isByPartition && !o.Where.IsAlwaysTrue():
		return nil, errkind.Invalid.Errorf("an overwrite selects rows by their partitions or by a predicate, not by both")
	case isByPartition && len(o.Keys) == 0:
		return nil, tableformat.ErrNoPartitionKeys
	case isByPartition:
		summary["replace-partitions"] = "true"
	case !slices.ContainsFunc(w.Inputs, func(s *tableformat.StagedFiles) bool { return !s.IsBlank }):
		return nil, tableformat.ErrBlankOverwrite
	}
	var deletion *deletePlanner
	guard := &overwriteGuard{listSpecs: o.ListGuardSpecs, input: added}
	return func(ctx context.Context, state *tablestate.State) (_ commit.Change, err error) {
		if err := w.CheckAddable(state); err != nil {
			return commit.Change{}, err
		}
		if deletion == nil {
			if err := checkAllRowsMatch(ctx, state, added, o.Where); err != nil {
				return commit.Change{}, err
			}
			rows := rowSet{scope: o.Scope, where: o.Where}
			if isByPartition {
				rows.keys = o.Keys
				if rows, err = rows.selectTuples(ctx, state, added); err != nil || len(rows.tuples) == 0 {
					return commit.Change{}, err
				}
			}
			deletion = newDeletePlanner(t, pending, rows)
			deletion.isProtected = o.IsProtected
		}
		if isByPartition {
			if err := guard.checkRemoval(ctx, state, deletion.rows); err != nil {
				return commit.Change{}, err
			}
		}
		change, err := deletion.planTable(ctx, state)
		change.Added, change.Summary = slices.Concat(added, change.Added), summary
		if len(added) > 0 {
			change.Operation = table.OpOverwrite
		}
		return change, err
	}, nil
}
