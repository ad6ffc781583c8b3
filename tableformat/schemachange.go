package tableformat

import (
	"slices"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/metadata"
)

// MergeSchemaProperty makes every write to a table add and widen the columns that its input needs.
const MergeSchemaProperty = "icefs.merge-schema"

// ErrSchemaChanged means that a SchemaChange must be planned again, and its rows converted again.
var ErrSchemaChanged = errkind.Conflict.Errorf("other writers keep changing the table's schema: try again later")

// SchemaChange is a new schema that is committed together with rows that were written under it.
// Those rows have its field IDs, so it applies only while no other writer has assigned any.
type SchemaChange struct {
	// Metadata is the table after the change.
	Metadata table.Metadata

	edits        []evolve.Edit
	requirements []table.Requirement
}

// PlanSchemaChange returns nil if edits change nothing in state.
func PlanSchemaChange(state *State, edits []evolve.Edit) (*SchemaChange, error) {
	requirements, updates, err := evolve.Plan(state.Metadata, edits)
	if err != nil || len(updates) == 0 {
		return nil, err
	}
	change := &SchemaChange{edits: slices.Clone(edits), requirements: requirements}
	change.Metadata, err = metadata.ApplyUpdates(state.Version, nil, updates)
	return change, err
}

// applySchemaChange plans change again for state, whose properties and schema IDs may be newer. A nil change has no effect.
func (t *Table) applySchemaChange(state *State, change *SchemaChange) (update commit.SchemaUpdate, err error) {
	if change == nil {
		return commit.SchemaUpdate{State: state}, nil
	}
	if slices.ContainsFunc(change.requirements, func(r table.Requirement) bool { return r.Validate(state.Metadata) != nil }) {
		return update, ErrSchemaChanged
	}
	if update.Requirements, update.Updates, err = evolve.Plan(state.Metadata, change.edits); err != nil {
		return update, err
	}
	version := *state.Version
	if version.Metadata, err = metadata.ApplyUpdates(state.Version, nil, update.Updates); err == nil {
		update.State = t.warehouse.NewUncachedState(state.Name, &version).GetBranch(state.BranchName())
	}
	return update, err
}
